"""What the step logs alone say of why some steps were long.

A rank is named only if it was seen at work of its own for half of the time lost, while every other rank waited
in a collective for that long.
"""

from __future__ import annotations

import statistics
from collections import Counter
from typing import Any

import numpy as np

from commscope.columnar.groupby import Array
from commscope.monitoring.attempt import Attempt
from commscope.monitoring.schema import Blame
from commscope.result.units import duration
from commscope.steplog.changes import CONTENDS, RUN_STEPS

EXPLAINS = 0.5  # of the cost
_BEFORE_STEPS = 20  # that show what is usual for a rank
_TIMERS = {"loader_us": "its data loader", "collector_us": "garbage collection", "checkpoint_us": "saving a checkpoint"}
_CORES = "Look for other processes on that host, and at how many cores the job may use."


def rank_name(attempt: Attempt, rank: int) -> str:
    host = attempt.logs[rank].host if rank in attempt.logs else None
    return f"rank {rank}" + (f" ({host})" if host else "")


def blame_stall(attempt: Attempt, first: int, last: int, cost_ns: float, usual_ns: float, routine_ns: float) -> Blame:
    """A rank that stalls after its last collective holds the others up in their next step.

    For `routine_ns` of the cost, another rank may have been busy with a checkpoint.
    """
    first, last, half_ns = max(first - 1, attempt.origin), last + 1, EXPLAINS * cost_ns
    rank = _late_rank(attempt, first, last, cost_ns, usual_ns, routine_ns)
    if rank is not None and (blame := _blame_rank(attempt, rank, first, last, cost_ns, usual_ns, per=1)):
        return blame
    if starved := blame_cores(attempt, first, last, cost_ns, lasts=False):
        return starved
    if attempt.folded("ranks", first, last).max() < 2 and attempt.header.world_size > 1:
        return Blame(message="Only one rank has logged it, so the rank and the cause are unknown.")
    if 1000 * attempt.folded("own_us", first, last).max() - usual_ns < half_ns <= _waited_ns(attempt, first, last):
        message = "Every rank on record had a collective under way. The log cannot tell a slow link from a slow device."
        return Blame(message=message, next_step="Check the links' error counters, and the devices' clocks and errors.")
    assert attempt.lead
    doing = _activity(attempt, attempt.lead.rank, first, last, cost_ns, usual_ns, per=1)
    if doing is None:
        return Blame(message="The log does not show which rank was late, or why.")
    message = f"No one rank stands out. Rank {attempt.lead.rank} {doing.message}"
    return Blame(message=message, cause=doing.cause, function=doing.function, stack=doing.stack)


def blame_onset(attempt: Attempt, first: int, added_ns: float, usual_ns: float) -> Blame | None:
    """By the first steps of a slowdown, in which the ranks still took each for overdue."""
    steps = range(first + 1, first + RUN_STEPS)
    ((rank, count),) = Counter(_late_rank(attempt, own, own, added_ns, usual_ns) for own in steps).most_common(1)
    if rank is None or count < len(steps) - 1:
        return None
    return _blame_rank(attempt, rank, steps[0], steps[-1], len(steps) * added_ns, usual_ns, per=len(steps))


def blame_cores(attempt: Attempt, first: int, last: int, cost_ns: float, *, lasts: bool) -> Blame | None:
    """Whichever rank loses its core is late, through no fault of its own. If it `lasts`, the cost is of one step."""
    starved_us = attempt.folded("starved_us", first, last)
    before_us = attempt.folded("starved_us", first - _BEFORE_STEPS, first - 1)
    grown_us = starved_us - (np.median(before_us) if len(before_us) else 0)
    grown_ns = 1000 * float(np.median(grown_us) if lasts else grown_us.sum())
    if grown_ns < CONTENDS * cost_ns:
        return None
    rank = int(np.bincount(attempt.folded("starved_rank", first, last), starved_us).argmax())
    waited = f"waited {duration(grown_ns)}{' a step' * lasts} longer for a CPU core"
    most = f", most of all {rank_name(attempt, rank)}" * (len(attempt.logs) > 1)
    if grown_ns < EXPLAINS * cost_ns:
        return Blame(
            message=f"The cause is unknown. The job {waited}{most}, which explains only part.", next_step=_CORES
        )
    host = attempt.logs[rank].host if rank in attempt.logs else None
    return Blame(message=f"The job {waited}{most}.", cause="host", host=host, next_step=_CORES)


def _late_rank(
    attempt: Attempt, first: int, last: int, cost_ns: float, usual_ns: float, routine_ns: float = 0
) -> int | None:
    own_us, ranks = attempt.folded("own_us", first, last), attempt.folded("own_rank", first, last)
    if not len(own_us):
        return None
    rank = int(ranks[own_us.argmax()])
    if attempt.folded("ranks", first, last)[own_us.argmax()] < min(2, attempt.header.world_size):
        return None
    rivals_us = np.where(ranks == rank, attempt.folded("next_us", first, last), own_us)
    ahead_ns, rivals_ns = (
        np.maximum(1000 * times_us.astype(float) - usual_ns, 0).sum() for times_us in (own_us[ranks == rank], rivals_us)
    )
    return rank if ahead_ns - max(rivals_ns - routine_ns, 0) >= EXPLAINS * cost_ns and rank in attempt.logs else None


def _between(steps: Array, first: int, last: int) -> Array:
    own: Array = steps[(steps["step"] >= first) & (steps["step"] <= last)]
    return own


def _waited_ns(attempt: Attempt, first: int, last: int) -> float:
    return 1000 * float(_between(attempt.steps, first, last)["waiting_us"].sum())


def _blame_rank(
    attempt: Attempt, rank: int, first: int, last: int, cost_ns: float, usual_ns: float, per: int
) -> Blame | None:
    busy_ns = 1000 * float(_between(attempt.whole(rank).steps, first, last)["busy_us"].sum())
    doing = _activity(attempt, rank, first, last, cost_ns, usual_ns, per)
    if doing is None and busy_ns < EXPLAINS * cost_ns:
        return None
    name, has_peers = f"R{rank_name(attempt, rank)[1:]}", len(attempt.logs) > 1
    if doing is None:
        doing = Blame(message="was busy; the log does not show with what.")
    late = "was late, and its peers waited. It " * has_peers
    seen = (
        f"Once overdue, rank {rank} was not waiting for its peers for {duration(busy_ns / per)}{' a step' * (per > 1)}."
    )
    return Blame(
        message=f"{name} {late}{doing.message}",
        rank=rank,
        host=attempt.logs[rank].host,
        cause=doing.cause,
        function=doing.function,
        stack=doing.stack,
        evidence=[seen, "Every other rank on record waited in a collective for over half of the time lost."]
        * has_peers,
        next_step=doing.next_step,
    )


def _activity(
    attempt: Attempt, rank: int, first: int, last: int, cost_ns: float, usual_ns: float, per: int
) -> Blame | None:
    """Its message goes on from the rank's name. A function must have outlasted a whole usual step."""
    steps, each = attempt.whole(rank).steps, " a step" * (per > 1)
    own, before = _between(steps, first, last), _between(steps, first - _BEFORE_STEPS, first - 2)
    sampled = attempt.sampled(rank, first, last)
    if sampled and sampled.seen_ns < max(EXPLAINS * cost_ns / per, usual_ns):
        sampled = None
    place: dict[str, Any] = {"function": sampled.function, "stack": sampled.stack} if sampled else {}
    for column, what in _TIMERS.items():
        usual_us = statistics.median(before[column].tolist() or [0])
        if (grown_ns := 1000 * (float(own[column].sum()) - len(own) * usual_us)) >= EXPLAINS * cost_ns:
            where = f", in {sampled.function}" if sampled else ""
            message = f"spent {duration(grown_ns / per)}{each} longer on {what}{where}."
            return Blame(message=message, cause="host", next_step=f"Look at {what} on that rank.", **place)
    if sampled is None:
        return None
    doubt = "" if sampled.on_host else " The log cannot tell whether its host or its device held it there."
    message = f"was in {sampled.function} for at least {duration(sampled.seen_ns)}{each}.{doubt}"
    next_step = "Look at what that function does there, and what it waits for."
    return Blame(message=message, cause="host" if sampled.on_host else None, next_step=next_step, **place)
