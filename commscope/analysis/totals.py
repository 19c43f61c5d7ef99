"""The times of the job, of each rank and of each step."""

from typing import Any

import numpy as np

from commscope.analysis.joined import Joined
from commscope.analysis.run import optional, ratio
from commscope.arrays import Array, count_by, count_distinct_by, sum_by
from commscope.schema import Rank, Step, Summary
from commscope.steps import serving_phase
from commscope.vocabulary import BUCKETS


def _ranks_in(joined: Joined, ids: Array, count: int, chosen: Array) -> Array:
    return count_distinct_by(ids[chosen], joined.run.segment_member[chosen], count)


def _means(ids: Array, values: Array, chosen: Array, ranks: Array) -> Array:
    """Rounded in whole numbers, since a sum over one rank must stay exact. NONE where there are no ranks."""
    means: Array = np.where(
        ranks > 0, (sum_by(ids[chosen], values[chosen], len(ranks)) + ranks // 2) // np.maximum(ranks, 1), -1
    )
    return means


def mean_times(joined: Joined, ids: Array, count: int) -> list[dict[str, Any]]:
    """The Times of groups of segments, as means over the ranks where they are known. An id of NONE is in no group."""
    run, segments = joined.run, joined.run.tables.segments
    known, timed = run.segment_known & (ids >= 0), run.has_comm[segments.timeline] & (ids >= 0)
    ranks, timed_ranks = _ranks_in(joined, ids, count, known), _ranks_in(joined, ids, count, timed)
    columns = {name: _means(ids, getattr(segments, name), known, ranks) for name in ("window_ns", *BUCKETS)}
    columns["comm_ns"] = _means(ids, segments.comm_ns, timed, timed_ranks)

    segment, waits = run.tables.places.segment, joined.waits
    wait = sum_by(segment, waits.exposed_wait_ns, len(segments))
    transfer = sum_by(segment, run.tables.places.exposed_ns * waits.matched, len(segments)) - wait
    has_matches = sum_by(ids[known], sum_by(segment, waits.matched, len(segments))[known], count) > 0
    wait = np.minimum(_means(ids, wait, known, ranks * has_matches), columns["exposed_comm_ns"])
    transfer = _means(ids, transfer, known, ranks * has_matches)
    # A collective may begin while the step before is still at work, and then part of it lies in that step.
    columns["exposed_wait_ns"], columns["exposed_transfer_ns"] = (
        wait,
        np.minimum(transfer, columns["exposed_comm_ns"] - np.maximum(wait, 0)),
    )

    exposed, window, comm = (
        sum_by(ids[known], column[known].astype(float), count).tolist()
        for column in (segments.exposed_comm_ns, segments.window_ns, segments.comm_ns)
    )
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [
        {
            **{name: None if value < 0 else value for name, value in zip(columns, row, strict=True)},
            "exposed_fraction": ratio(exposed[index], window[index]),
            "overlap_fraction": ratio(comm[index] - exposed[index], comm[index]),
        }
        for index, row in enumerate(rows)
    ]


def summary(joined: Joined, steps: list[Step]) -> Summary:
    durations = sorted(step.duration_ns for step in steps if step.duration_ns)
    (times,) = mean_times(joined, np.zeros(len(joined.run.tables.segments), np.int64), 1)
    return Summary(**times, step_ns=durations[(len(durations) - 1) // 2] if durations else None)


def rank_rows(joined: Joined, caused_ns: Array | None) -> list[Rank]:
    run, count = joined.run, len(joined.run.ranks)
    synchronises = joined.meetings.synchronises[joined.waits.meeting]
    member = run.comm_member[synchronises]
    wait = np.where(count_by(member, count) > 0, sum_by(member, joined.waits.wait_ns[synchronises], count), -1)
    captures, hosts = count_by(run.timeline_member, count).tolist(), run.hosts.tolist()
    return [
        Rank(
            rank=rank,
            host=hosts[index],
            captures=captures[index],
            wait_ns=optional(wait[index]),
            delay_caused_ns=None if caused_ns is None else int(caused_ns[index]),
            **times,
        )
        for index, (rank, times) in enumerate(
            zip(run.ranks.tolist(), mean_times(joined, run.segment_member, count), strict=True)
        )
    ]


def step_rows(joined: Joined) -> list[Step]:
    """Without `slow` and `culprit`, which take the steps' durations to work out."""
    run = joined.run
    ranks = _ranks_in(joined, run.segment_slot, run.slots, run.segment_slot >= 0).tolist()
    markers = run.tables.segments.marker[run.slot_segment].tolist()
    phases: list[Any] = [serving_phase(marker or "")[0] for marker in markers]
    return [
        Step(step=run.step_number(slot), duration_ns=times["window_ns"], ranks=ranks[slot], phase=phases[slot], **times)
        for slot, times in enumerate(mean_times(joined, run.segment_slot, run.slots))
    ]
