"""The stretch of each rank's timeline that a view shows."""

from __future__ import annotations

import numpy as np

from commscope.analysis.detail.evidence import StepSpans
from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.join.run_tables import RunTables
from commscope.columnar.columns import Columns
from commscope.columnar.groupby import Array
from commscope.model.events import Events, rows_touching

_MARGIN = 25  # 1 in so many of a step, on each side: the kernels next to its first and last collective lie there
_LEAST_MARGIN_NS = 2_000_000  # around a single call


class Windows(Columns, frozen=True):
    """One row a lane, on its rank's own clock."""

    timeline: Array
    rank_index: Array
    start_ns: Array
    end_ns: Array
    step_start_ns: Array  # the part that is the view's step
    step_end_ns: Array
    zero_ns: Array  # where the view's axis begins
    aligned: Array

    def rows_of(self, events: Events) -> list[Array]:
        """By lane: the events that touch it."""
        return rows_touching(events, self.timeline, self.start_ns, self.end_ns)


def step_windows(job: MatchedJob, ranks: Array, step_index: int) -> Windows:
    """Ranks begin a step at different times, so each lane runs from the earliest start to the latest end."""
    run, clocks = job.run, job.matching.clocks
    rows = np.flatnonzero((run.by_rank_step.step_index == step_index) & (run.tables.rank_steps.window_ns > 0))
    rows = rows[np.isin(run.by_rank_step.rank_index[rows], ranks)]
    rows = rows[np.argsort(run.by_rank_step.rank_index[rows])]
    rank_index, spans = run.by_rank_step.rank_index[rows], StepSpans.of(run, rows)
    starts, ends = spans.start_ns, spans.end_ns
    aligned = clocks.island[rank_index] == clocks.island[rank_index[:1]]
    on_clock = clocks.align(rank_index, starts)
    # A rank whose clock is not tied to the others' is drawn from the left edge.
    zero = starts - np.where(aligned, on_clock - on_clock[aligned].min(initial=np.iinfo(np.int64).max), 0)
    length, own = (ends - zero).max(initial=0), ends - starts
    low = np.maximum(zero - length // _MARGIN, starts - own)
    high = np.minimum(zero + length + length // _MARGIN, ends + own)
    low, high = _recorded(run, rows, low, high, starts, ends)
    return Windows(run.tables.rank_steps.timeline[rows], rank_index, low, high, starts, ends, zero, aligned)


def call_windows(job: MatchedJob, row: int) -> Windows:
    """Around one communication event, and at the same time on the rank that came last."""
    run, clocks, comms = job.run, job.matching.clocks, job.run.tables.comms
    rows = np.array(list(dict.fromkeys([row, job.collectives.last[job.waits.collective[row]]])))
    rows = rows[clocks.island[run.by_comm.rank_index[rows]] == clocks.island[run.by_comm.rank_index[row]]]
    return close_windows(job, run.tables.places.rank_step[rows], comms.start_ns[rows], comms.duration_ns[rows])


def close_windows(job: MatchedJob, rank_steps: Array, starts: Array, durations: Array) -> Windows:
    """A lane for each of these events, all around the first. Their clocks must be tied."""
    run, rank_index = job.run, job.run.by_rank_step.rank_index[rank_steps]
    on_clock = job.matching.clocks.align(rank_index, starts)
    began = starts - (on_clock - on_clock[0])
    margin = max(int(durations[0]) // 2, _LEAST_MARGIN_NS)
    low, high = _recorded(run, rank_steps, began - margin, began + durations[0] + margin, starts, starts + durations)
    in_step = run.by_rank_step.step_index[rank_steps[0]] >= 0
    zero = began - (on_clock[0] - _step_began_ns(job, rank_steps[0]) if in_step else starts[0] - low[0])
    timeline = run.tables.rank_steps.timeline[rank_steps]
    return Windows(timeline, rank_index, low, high, low, high, zero, np.ones(len(starts), bool))


def _step_began_ns(job: MatchedJob, rank_step: int) -> int:
    """On the aligned clock: its step's earliest start among the ranks that share its clock, as in a view of that."""
    run, own, clocks = job.run, job.run.by_rank_step, job.matching.clocks
    is_tied = clocks.island[own.rank_index] == clocks.island[own.rank_index[rank_step]]
    is_drawn = (own.step_index == own.step_index[rank_step]) & (run.tables.rank_steps.window_ns > 0)
    rows = np.append(np.flatnonzero(is_tied & is_drawn), rank_step)
    return int(clocks.align(own.rank_index[rows], StepSpans.of(run, rows).start_ns).min())


def _recorded(
    run: RunTables, rank_steps: Array, low: Array, high: Array, starts: Array, ends: Array
) -> tuple[Array, Array]:
    """Cut to what was recorded and selected, since the rest would look idle. `starts` to `ends` always stays."""
    table = run.tables.rank_steps
    if run.steps_selected:
        spans = StepSpans.of(run, rank_steps)
        first, last = spans.start_ns, spans.end_ns
    else:
        own = [table.timeline == timeline for timeline in table.timeline[rank_steps]]
        first = np.array([table.start_ns[rows].min() for rows in own], np.int64)
        last = first + np.array([table.window_ns[rows].sum() for rows in own], np.int64)
        last = np.maximum(last, [(table.start_ns + table.window_ns)[rows].max() for rows in own] or 0)
    return np.minimum(np.maximum(low, first), starts), np.maximum(np.minimum(high, last), ends)
