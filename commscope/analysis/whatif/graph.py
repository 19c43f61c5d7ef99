"""The graph that is replayed: the device's nodes, then the host's waits, and the edges between them.

An edge has a slack: how much later its source could have ended without holding its target back.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.join.run_tables import RunTables
from commscope.analysis.reduce.tables import HostRecord, WaitKind, without_loose_ends
from commscope.columnar.columns import Columns
from commscope.columnar.groupby import (
    NONE,
    Array,
    argmin_by,
    count_by,
    distinct,
    first_by,
    gather,
    group_ids,
    max_by,
    min_by,
    order_by,
    run_starts,
    sum_by,
)

_MOST_DEPTH = 4000  # a timeline with more nodes is replayed in independent parts, side by side
_MOST_STEP_DEPTH = 2  # times _MOST_DEPTH; a step is cut only if it is well past it


class Edges(Columns, frozen=True):
    """At most one for each target. A source of NONE stays where it was recorded."""

    target: Array
    source: Array
    slack_ns: Array


class HostOrder(Columns, frozen=True):
    """The launches and waits of each part of a timeline, as the host came to them."""

    vertex: Array
    ran_ns: Array  # the host's own time since the one before
    anchor: Array  # the row of the last wait before it, or of the row before the part's first


class ReplayGraph(Struct, frozen=True):
    """By vertex, except where a table says otherwise."""

    after: Array  # the dependency that ended last, or NONE
    slack_ns: Array  # of that edge
    others: Sequence[Edges]
    host: Edges  # row for row beside `host_order`: from the host's last wait to each launch or wait
    host_order: HostOrder
    collective: Array  # NONE unless it is matched
    held: Array  # it ends a transfer after the last member has arrived
    early_ns: Array  # how long before that member it did
    collectives: int
    part: Array  # by node
    finish: Array  # by part: a number that it shares with those whose latest end it must wait for
    end_ns: Array  # by node, on the common clock
    is_cut: bool  # some capture is replayed in several parts, here or elsewhere
    batches: Array  # the vertices at which the host takes a batch from a data loader


def replay_graph(job: MatchedJob) -> ReplayGraph:
    run, nodes, waits = job.run, job.run.tables.nodes, job.run.tables.host_waits
    links, timeline = job.links, run.tables.rank_steps.timeline[nodes.rank_step]
    ends = job.matching.clocks.align(run.by_rank_step.rank_index[nodes.rank_step], nodes.start_ns + nodes.duration_ns)
    part, parts, after = timeline, len(run.numbering.timelines), nodes.after
    epoch, at_step_ends = _epochs(run, timeline, ends)
    if epoch is not None:
        part, parts = group_ids(timeline, epoch)
        after = without_loose_ends(np.where(epoch[after] == epoch[:, None], after, NONE))

    # A transfer that queued for its link counts as starting when it got it.
    node, count = run.tables.places.node, len(nodes) + len(waits)
    queued = np.zeros(len(nodes), np.float32)
    queued[node[links.comm]] = links.queued_ns

    def edges(rows: Array, source: Array) -> Edges:
        slack = ends[after[rows, 0]] - ends[source] + nodes.late_ns[rows] + gather(nodes.inner_late_ns, source, 0)
        return Edges(rows.astype(np.int32), source, slack.astype(np.float32) + queued[rows])

    others = [edges(rows := np.flatnonzero(after[:, column] >= 0), after[rows, column]) for column in (1, 2)]
    link = Edges(node[links.comm], node[links.after], links.slack_ns.astype(np.float32))
    first = edges(np.arange(len(nodes)), after[:, 0])
    awaited = np.where(gather(part, waits.awaited) == part[waits.next_node, None], waits.awaited, NONE)
    first.slack_ns[nodes.coincides] = np.inf
    also = Edges(len(nodes) + np.arange(len(waits)), awaited[:, 1], waits.slack_ns[:, 1].astype(np.float32))
    host, order = _host_edges(run, part, queued)

    events = np.flatnonzero(job.waits.matched)
    collective, held, early = np.full(count, NONE, np.int32), np.zeros(count, bool), np.zeros(count, np.float32)
    collective[node[events]], held[node[events]] = job.waits.collective[events], job.holds[events]
    early[node[events]] = (job.waits.early_ns + links.delayed_ns)[events] - queued[node[events]]
    return ReplayGraph(
        after=np.concatenate([first.source, awaited[:, 0]]).astype(np.int32),
        slack_ns=np.concatenate([first.slack_ns, waits.slack_ns[:, 0].astype(np.float32)]),
        others=[*others, also.take(also.source >= 0), link.take(part[link.target] == part[link.source])],
        host=host,
        host_order=order,
        collective=collective,
        held=held,
        early_ns=early,
        collectives=len(job.collectives),
        part=part,
        finish=_finishes(job, timeline, part, parts, epoch if at_step_ends else None),
        end_ns=ends,
        is_cut=epoch is not None or not (run.by_timeline.opens & run.by_timeline.closes).all(),
        batches=len(nodes) + np.flatnonzero(waits.kind == WaitKind.LOADER),
    )


def _finishes(job: MatchedJob, timeline: Array, part: Array, parts: int, epoch: Array | None) -> Array:
    """A rank that ends its steps early spends its lead waiting in the next, where the replay cannot see it."""
    own, node = job.run.by_timeline, first_by(part, parts)
    rows = np.flatnonzero(node >= 0)
    line = timeline[node[rows]]
    is_last = np.roll(run_starts(line), -1)
    goes_on = np.where(is_last, ~own.closes[line], epoch is not None)
    turn = np.where(is_last, NONE, 0 if epoch is None else epoch[node[rows]])
    together = group_ids(job.matching.clocks.island[own.rank_index[line]], own.capture[line], turn)[0]
    finish = np.arange(parts)
    finish[rows[goes_on]] = parts + together[goes_on]
    return group_ids(finish)[0]


def _epochs(run: RunTables, timeline: Array, ends: Array) -> tuple[Array | None, bool]:
    """By node, the part that it is replayed in, or None if all are one; and whether the parts are whole steps."""
    depth, count, timelines = int(count_by(timeline, 1).max()), len(run.steps_here), len(run.numbering.timelines)
    if depth > _MOST_STEP_DEPTH * _MOST_DEPTH * count:  # the steps are too long
        length = np.median((max_by(timeline, ends, timelines) - min_by(timeline, ends, timelines))[distinct(timeline)])
        return ends // max(int(length * _MOST_DEPTH / depth), 1), False
    steps = 1 if run.steps_selected else max(count * _MOST_DEPTH // max(depth, 1), 1)
    if steps >= count:
        return None, False
    index = run.by_rank_step.step_index[run.tables.nodes.rank_step]
    # Work outside the steps goes with the step before it, and what comes before the first step with that one.
    opens, known = run_starts(timeline), index >= 0
    index = index[np.maximum.accumulate(np.where(known | opens, np.arange(len(index)), 0))]
    return np.where(
        index >= 0, index, min_by(timeline[known], index[known], timelines).clip(max=run.step_count)[timeline]
    ) // steps, True


def _host_edges(run: RunTables, part: Array, queued_ns: Array) -> tuple[Edges, HostOrder]:
    """Between two waits the host runs as recorded, so each launch moves as the last wait before it does."""
    nodes, waits = run.tables.nodes, run.tables.host_waits
    launched = np.flatnonzero(nodes.host_ns != NONE)
    vertex = np.concatenate([launched, len(nodes) + np.arange(len(waits))])
    node, is_wait = np.concatenate([launched, waits.next_node]), vertex >= len(nodes)
    times = np.concatenate([nodes.host_ns[launched], waits.host_ns])
    slack = np.concatenate([nodes.lead_ns[launched] + queued_ns[launched], waits.waited_ns]).astype(np.float32)
    order = order_by(part[node], times, is_wait)
    vertex, node, is_wait, times = vertex[order], node[order], is_wait[order], times[order]

    rows, opens = np.arange(len(vertex)), run_starts(part[node])
    anchor = np.maximum.accumulate(np.where(opens | np.roll(is_wait, 1), rows, 0)) - 1
    source = np.where(opens[anchor + 1], NONE, vertex[anchor])
    # In a CPU run the host's time is in the gaps between the nodes.
    apart = ~opens & (run.tables.rank_steps.host_record[nodes.rank_step[node]] != HostRecord.INLINE)
    ran = np.diff(times, prepend=0) * apart
    return Edges(vertex, source, slack[order]), HostOrder(vertex, ran.astype(np.float32), anchor)


def host_slack_ns(run: RunTables) -> Array:
    """By timeline: how much sooner it could end with its host as it is. That adds up over slices.

    It is the time that the host waited for the device, and the device's lag after the capture's last launch.
    """
    nodes, waits, rank_steps = run.tables.nodes, run.tables.host_waits, run.tables.rank_steps
    timeline, count = rank_steps.timeline[nodes.rank_step], len(run.numbering.timelines)
    rows = np.flatnonzero(nodes.host_ns != NONE)
    last = gather(rows, argmin_by(timeline[rows], -nodes.host_ns[rows], count))
    launch = gather(nodes.start_ns - nodes.gap_ns - nodes.lead_ns, last)
    lag = np.where(last >= 0, max_by(timeline, nodes.start_ns + nodes.duration_ns, count).clip(min=launch) - launch, 0)
    waited = sum_by(timeline[waits.next_node], waits.waited_ns * (waits.kind != WaitKind.LOADER), count)
    has_host = np.isin(rank_steps.host_record, (HostRecord.CALLS, HostRecord.LAUNCHES))
    return np.where(count_by(rank_steps.timeline[~has_host], count) > 0, np.inf, waited + lag * run.by_timeline.closes)
