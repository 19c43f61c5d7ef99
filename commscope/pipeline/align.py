"""Every event of a run on one clock, with what a timeline viewer should show beside them."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from commscope.analysis.join.matching.collectives import match_collectives
from commscope.analysis.join.run_tables import RunTables
from commscope.analysis.reduce.buckets import Buckets, Work
from commscope.columnar.columns import Columns, Labels
from commscope.columnar.groupby import NONE, Array, gather, lookup, ordinals
from commscope.model.events import Events
from commscope.model.trace import Trace
from commscope.model.vocabulary import COMM, HOST
from commscope.options.request import Request
from commscope.pipeline.slices import run_of


class Intervals(Columns, frozen=True):
    timeline: Array
    start_ns: Array
    end_ns: Array


class Aligned(Struct, frozen=True):
    trace: Trace  # on each rank's own clock
    events: Intervals  # row for row beside the trace's events, on the common clock
    collective: Array  # by event: a number that the members of one collective share, or NONE
    exposed: Intervals  # exposed communication, on the common clock
    unaligned_ranks: list[int]  # those that no collective ties to the lowest rank's clock


def align(trace: Trace) -> Aligned:
    """`trace` is a whole run, as `load_paths` gives it."""
    events, run = trace.events, run_of(trace.header, trace.events, Request())
    matching = match_collectives(run)
    clocks = matching.clocks

    def on_one_clock(own: Intervals) -> Intervals:
        rank_index = run.by_timeline.rank_index[own.timeline]
        return Intervals(own.timeline, clocks.align(rank_index, own.start_ns), clocks.align(rank_index, own.end_ns))

    collective, is_comm = np.full(len(events), NONE), events.kind == COMM
    collective[is_comm] = gather(matching.match, _same_rows(run.tables.comms, events.take(is_comm)))
    return Aligned(
        trace,
        on_one_clock(Intervals(events.timeline, events.start_ns, events.end_ns)),
        collective,
        on_one_clock(_exposed(events, run)),
        run.ranks[clocks.island != clocks.island[0]].tolist(),
    )


def _same_rows(reordered: Events, events: Events) -> Array:
    """For each event, its row among the same events in another order."""
    groups = np.split(Labels.concat([reordered.group, events.group]).codes, [len(reordered)])
    keys = [
        (own.timeline, own.start_ns, own.duration_ns, own.op, own.seq, group)
        for own, group in zip((reordered, events), groups, strict=True)
    ]
    return lookup((*keys[0], ordinals(*keys[0])), (*keys[1], ordinals(*keys[1])))


def _exposed(events: Events, run: RunTables) -> Intervals:
    work = Work.of(
        events.take((events.kind < HOST) & run.by_timeline.has_exposure[events.timeline]),
        len(run.by_timeline.has_exposure),
    )
    cover = Buckets.of(work).exposed_comm
    timeline = work.axis.lanes_of(cover.starts)
    return Intervals(timeline, cover.starts - work.axis.shift[timeline], cover.ends - work.axis.shift[timeline])
