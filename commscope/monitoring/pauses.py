"""Tells routine pauses from stalls: checkpoints, evaluations and whatever else comes on a schedule."""

from __future__ import annotations

import statistics
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

import numpy as np

from commscope.columnar.groupby import Array
from commscope.monitoring.attempt import Attempt
from commscope.steplog import slots
from commscope.steplog.changes import LEAST_STALL_NS
from commscope.steplog.routine import ALIKE, are_alike

_REMEMBERED = 5  # like pauses
_COMMON, _COMMON_STEPS = 0.4, 50  # what is done in this share of so many steps is part of the step
_LEAST_ON_SCHEDULE = 3  # pauses, if none has failed to come since
_SURELY_ON_SCHEDULE = 5  # in a row, after which one may fail to come
_MOST_BETWEEN = 16  # other stalls between two that are on a schedule
_UNDECIDED_STEPS = 10  # at the end of a log that still grows

RoutineKind = Literal["checkpoint", "evaluation", "scheduled"]


@dataclass
class Pause:
    first: int
    last: int
    cost_ns: int
    usual_ns: float
    is_long: bool
    flags: int
    kind: RoutineKind | None = None
    routine_ns: int = 0  # the part of the cost that is no incident
    every_steps: int | None = None


def find_pauses(attempt: Attempt, earlier: dict[int, list[int]]) -> list[Pause]:
    """`earlier` has the costs of checkpoints and evaluations by their flags, and lasts from attempt to attempt."""
    pauses = _pauses(attempt)
    for pause in pauses:
        if pause.flags:
            pause.kind = "evaluation" if pause.flags & slots.EVALUATED else "checkpoint"
            is_whole = not _is_traced(attempt, pause.first, pause.last + 1)
            _excuse(pause, earlier.setdefault(pause.flags, []), is_whole)
    _find_schedules(attempt, pauses)
    return pauses


def excess_ns(attempt: Attempt) -> Array:
    """Of each of the lead's steps. The first few are held to the pace that was found after them."""
    known = attempt.usual_ns[attempt.usual_ns > 0]
    usual_ns = np.where(attempt.usual_ns > 0, attempt.usual_ns, known[0] if len(known) else np.inf)
    excess: Array = np.maximum(1000 * attempt.steps["duration_us"].astype(float) - usual_ns, 0)
    return excess


def _pauses(attempt: Attempt) -> list[Pause]:
    if not len(attempt.steps):
        return []
    numbers = attempt.steps["step"].astype(np.int64)
    flags = attempt.folded("flags", attempt.origin, attempt.count - 1)[numbers - attempt.origin]
    is_judged = (attempt.usual_ns > 0) & (attempt.steps["flags"] & slots.TRACED == 0)
    routine = _routine_flags(flags)
    routine[1:] |= routine[:-1].copy()  # a peer's pause after its last collective reaches the lead a step later
    is_long = np.isin(numbers, [long.step for long in attempt.changes.long_steps])
    edges = np.flatnonzero(np.diff(is_judged & (is_long | (routine > 0)), prepend=False, append=False))
    excess, pauses = excess_ns(attempt), []
    for start, stop in edges.reshape(-1, 2).tolist():
        long = start + np.flatnonzero(is_long[start:stop])
        first, last = numbers[[long[0], long[-1]] if len(long) else [start, stop - 1]].tolist()
        cost_ns, own = round(excess[start:stop].sum()), int(np.bitwise_or.reduce(routine[start:stop]))
        pauses.append(Pause(first, last, cost_ns, float(attempt.usual_ns[start]), bool(len(long)), own))
    return pauses


def routine_steps(attempt: Attempt, first: int, last: int) -> list[int]:
    """Those that saved or evaluated."""
    since = max(first - _COMMON_STEPS, attempt.origin)
    steps = since + np.flatnonzero(_routine_flags(attempt.folded("flags", since, last)))
    return [step for step in steps.tolist() if step >= first]


def _routine_flags(flags: Array) -> Array:
    rare: Array = slots.SAVED * _rare(flags & slots.SAVED != 0) | slots.EVALUATED * _rare(flags & slots.EVALUATED != 0)
    return rare


def _rare(is_done: Array) -> Array:
    done, at = np.append(0, np.cumsum(is_done)), np.arange(len(is_done))
    since = np.maximum(at - _COMMON_STEPS, 0)
    rare: Array = is_done & (done[at] - done[since] <= _COMMON * (at - since))
    return rare


def _is_traced(attempt: Attempt, first: int, last: int) -> bool:
    return bool((attempt.folded("flags", first, last) & slots.TRACED).any())


def _excuse(pause: Pause, costs_ns: list[int], is_whole: bool = True) -> None:
    """The first of its kind has nothing to be held to."""
    like_ns = statistics.median_high(costs_ns[-_REMEMBERED:] or [pause.cost_ns])
    has_grown = pause.is_long and pause.cost_ns > max(ALIKE * like_ns, like_ns + LEAST_STALL_NS)
    pause.routine_ns = like_ns if has_grown else pause.cost_ns
    costs_ns += [pause.cost_ns] * is_whole


def _find_schedules(attempt: Attempt, pauses: list[Pause]) -> None:
    stalls = {pause.first: pause for pause in pauses if not pause.flags}
    firsts, hidden = list(stalls), {step for own in pauses if own.flags for step in range(own.first - 1, own.last + 2)}
    for at, first in enumerate(firsts):
        for second in firsts[at + 1 : at + 1 + _MOST_BETWEEN]:
            if stalls[first].kind:
                break
            if stalls[second].kind or not are_alike(stalls[second].cost_ns, stalls[first].cost_ns):
                continue
            terms, costs_ns = range(first, attempt.count, second - first), list[int]()
            for step in terms if _is_kept(attempt, terms, stalls, hidden) else ():
                if (pause := stalls.get(step)) and not pause.kind:
                    pause.kind, pause.every_steps = "scheduled", terms.step
                    _excuse(pause, costs_ns)


def _is_kept(attempt: Attempt, terms: range, stalls: dict[int, Pause], hidden: set[int]) -> bool:
    """A pause cannot be told from a checkpoint or a trace in the same step."""
    count = 0
    for step in terms:
        if step in stalls:
            count += 1
            if count == _SURELY_ON_SCHEDULE:
                return True
        elif step < attempt.count - _UNDECIDED_STEPS and step not in hidden and not _is_traced(attempt, step, step):
            return False
    # Among many stalls, a few lie at even gaps by chance.
    others = (
        sum(terms.start < step < terms[-1] and step not in terms for step in stalls)
        if count >= _LEAST_ON_SCHEDULE
        else 0
    )
    return count >= _LEAST_ON_SCHEDULE + others


def by_schedule(pauses: list[Pause]) -> dict[tuple[RoutineKind, int | None], list[int]]:
    """The routine costs, by kind and period."""
    found = defaultdict(list)
    for pause in pauses:
        if pause.kind:
            found[pause.kind, pause.every_steps].append(pause.routine_ns)
    return found
