"""Walks back from the end of the run to where each delay began, and attributes the delay there.

At a collective the walk jumps to the member that arrived last; on a rank, to the dependency that ended last.
"""

from __future__ import annotations

from enum import IntEnum
from typing import cast

import numpy as np

from commscope.analysis.blame.local_excess import PeerExcess
from commscope.analysis.blame.transfer_excess import Transfers
from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.reduce.tables import HostRecord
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
    last_at_or_before,
    max_by,
    min_by,
    order_by,
    sum_by,
)
from commscope.result.schema import CauseName

_FEW_WALKS = 8  # up to so many, a plain loop is quicker than numpy


class Cause(IntEnum):
    COMPUTE, COPY, HOST, DEVICE, NETWORK, UNKNOWN, LATE_EXIT, BESIDE_COPY = range(8)

    @property
    def word(self) -> CauseName:
        return cast(CauseName, {"LATE_EXIT": "unknown", "BESIDE_COPY": "copy"}.get(self.name, self.name.lower()))


class Delays(Columns, frozen=True):
    """Excess time on the critical path."""

    origin: Array  # a rank index; or where only the route is known, -1 - route
    cause: Array
    cost_ns: Array
    step_index: Array  # the step in which the others waited for it
    node: Array
    collective: Array  # NONE unless it is a transfer
    slice: Array  # that `node` and `collective` are of
    # What its evidence needs, wherever that is gathered.
    rank_step: Array  # a row of the whole run's
    start_ns: Array  # of its node, with the gap before it
    end_ns: Array
    peer: Array  # a rank index whose same work was usual, or NONE

    @staticmethod
    def of(
        origin: Array, cause: Array, cost_ns: Array, step_index: Array, node: Array, collective: Array | None = None
    ) -> Delays:
        none = np.full(len(node), NONE)
        return Delays(origin, cause, cost_ns, step_index, node, none if collective is None else collective, *[none] * 5)


def walk_back(job: MatchedJob) -> Array:
    """The nodes whose start is on the path. A collective is represented by its last member."""
    run, nodes, waits = job.run, job.run.tables.nodes, job.waits
    node = run.tables.places.node
    entry = np.arange(len(nodes), dtype=np.int32)
    entry[node[job.holds]] = node[job.collectives.last[waits.collective[job.holds]]]
    step_back = np.append(nodes.after[entry, 0], np.int32(NONE))

    # From each timeline's last matched event, since only what precedes one can have held up another rank.
    last = max_by(run.tables.comms.timeline[waits.matched], node[waits.matched], len(run.numbering.timelines))
    visited = np.zeros(len(nodes) + 1, bool)
    visited[NONE] = True
    frontier = np.append(last[(last >= 0) & run.by_timeline.closes], _last_to_go_on(job)[0])
    while len(frontier) > _FEW_WALKS:
        visited[frontier] = True
        frontier = distinct(step_back[frontier])
        frontier = frontier[~visited[frontier]]
    for current in frontier.tolist():  # the walks soon merge, and a few are quicker one node at a time
        while not visited[current]:
            visited[current] = True
            current = step_back[current]
    late = node[waits.linger_ns > 0]
    return distinct(np.append(entry[visited[:-1]], late[visited[late]]))


def _last_to_go_on(job: MatchedJob) -> tuple[Array, Array]:
    """Where a slice ends, the path comes from the work that ends last. Gives that node, and how long others wait."""
    run, nodes, clocks = job.run, job.run.tables.nodes, job.matching.clocks
    timeline, count = run.tables.rank_steps.timeline[nodes.rank_step], len(run.numbering.timelines)
    goes_on = ~run.by_timeline.closes & (count_by(run.tables.comms.timeline[job.waits.matched], count) > 0)
    rows = np.flatnonzero(goes_on[timeline] & (run.by_rank_step.step_index[nodes.rank_step] >= 0))
    rows = gather(rows, argmin_by(timeline[rows], -(nodes.start_ns + nodes.duration_ns)[rows], count))
    rows = rows[rows >= 0]
    rank_index = run.by_rank_step.rank_index[nodes.rank_step[rows]]
    ends = clocks.align(rank_index, nodes.start_ns[rows] + nodes.duration_ns[rows])
    ids, count = group_ids(clocks.island[rank_index])
    return rows[argmin_by(ids, -ends, count)], max_by(ids, ends, count) - min_by(ids, ends, count)


def felt_in(job: MatchedJob, rows: Array) -> Array:
    """The step of each node; but what follows a step's last collective is felt by the others in the next."""
    run = job.run
    shared = job.waits.matched | ~job.is_alone
    rank_steps, rank_step = run.tables.rank_steps, run.tables.nodes.rank_step[rows]
    last = max_by(run.tables.places.rank_step[shared], run.tables.places.node[shared], len(rank_steps))
    steps = np.flatnonzero(run.by_rank_step.step_index >= 0)
    steps = steps[order_by(rank_steps.timeline[steps], rank_steps.start_ns[steps])]
    # The first step with a collective still to come.
    steps = steps[last[steps] >= 0]
    found = last_at_or_before(rank_steps.timeline[steps], -last[steps], rank_steps.timeline[rank_step], -rows)
    own = run.by_rank_step.step_index[rank_step]
    beyond = own + ((own >= 0) & (own + 1 < run.step_count) & ~run.by_timeline.closes[rank_steps.timeline[rank_step]])
    following = gather(run.by_rank_step.step_index[steps], found, beyond)
    return np.where((rows <= last[rank_step]) & (own >= 0), own, following)


def local_excess(job: MatchedJob, peer_excess: PeerExcess, chosen: Array) -> Delays:
    """What these nodes took over the same work on other ranks, with `step_index` not yet filled."""
    run, parts = job.run, []
    queued = peer_excess.idle_ns[chosen] * _queued_share(job, chosen)
    for cause, excess in (
        (Cause.COMPUTE, peer_excess.compute_ns[chosen]),
        (Cause.COPY, peer_excess.copy_ns[chosen]),
        (Cause.HOST, peer_excess.idle_ns[chosen] - queued),
        (Cause.DEVICE, queued),
    ):
        rows, excess = chosen[excess > 0], excess[excess > 0]
        rank_step = run.tables.nodes.rank_step[rows]
        causes = np.where(run.by_rank_step.has_exposure[rank_step], cause, Cause.UNKNOWN)
        origin, cost = run.by_rank_step.rank_index[rank_step].astype(np.int64), excess.astype(np.int64)
        parts.append(Delays.of(origin, causes, cost, rows, rows))
    return Delays.concat(parts)


def _queued_share(job: MatchedJob, rows: Array) -> Array:
    """How much of these nodes' idle time their work had been launched for. Only a device has a queue."""
    nodes = job.run.tables.nodes.take(rows)
    known = (nodes.host_ns != NONE) & (job.run.tables.rank_steps.host_record[nodes.rank_step] != HostRecord.INLINE)
    idle = nodes.inner_idle_ns + np.maximum(nodes.gap_ns, 0)
    share: Array = np.clip(idle - nodes.late_ns - nodes.inner_late_ns, 0, None) / np.maximum(idle, 1) * known
    return share


def attribute(job: MatchedJob, peer_excess: PeerExcess, transfers: Transfers, path: Array) -> Delays:
    nodes, parts = job.run.tables.nodes, [local_excess(job, peer_excess, path)]
    rows = path[nodes.is_comm[path]]
    late = job.node_comm[rows][(job.waits.linger_ns * ~job.is_pair)[job.node_comm[rows]] > 0]
    node = job.run.tables.places.node[late]
    origin, causes = job.run.by_comm.rank_index[late].astype(np.int64), np.full(len(late), Cause.LATE_EXIT)
    parts.append(Delays.of(origin, causes, job.waits.linger_ns[late], node, node))
    collective = job.waits.collective[job.node_comm[rows]]
    slow = np.flatnonzero(transfers.excess_ns[collective] > 0)
    once = first_by(collective[slow], len(job.collectives))
    rows, collective = rows[slow[once[once >= 0]]], collective[slow[once[once >= 0]]]
    # With members missing, a long transfer may as well be a wait for one of them.
    causes = np.where(job.collectives.complete[collective], Cause.NETWORK, Cause.UNKNOWN)
    causes[transfers.beside_copy[collective]] = Cause.BESIDE_COPY
    parts.append(
        Delays.of(
            transfer_origins(transfers, collective), causes, transfers.excess_ns[collective], rows, rows, collective
        )
    )
    delays = Delays.concat(parts)
    delays = delays.replace(step_index=felt_in(job, delays.node))
    return _within_waits(job, delays.take(delays.step_index >= 0), path)


def _within_waits(job: MatchedJob, delays: Delays, path: Array) -> Delays:
    """A rank cannot have cost a step more than others waited in it: along the path, or for that rank itself."""
    run, collectives, events = job.run, job.collectives, job.node_comm[path]
    events = events[events >= 0]
    along = sum_by(
        run.by_comm.step_index[events] + 1, collectives.delay_ns[job.waits.collective[events]], run.step_count + 1
    )[1:]
    node, waited = _last_to_go_on(job)
    along += sum_by(felt_in(job, node), waited * ~job.run.tables.nodes.is_comm[node], run.step_count)
    if (hidden := job.hidden_waits) is not None:
        step_index = run.by_rank_step.step_index[run.tables.nodes.rank_step[hidden.node]]
        along += sum_by(step_index + 1, hidden.waited_ns, run.step_count + 1)[1:]
    rows = np.flatnonzero(np.isin(run.by_comm.rank_index[collectives.last], delays.origin))
    late, size = collectives.last[rows], len(delays)
    ids, count = group_ids(
        np.append(delays.origin, run.by_comm.rank_index[late]),
        np.append(delays.step_index, run.by_comm.step_index[late]),
    )
    own, is_local = ids[:size], delays.collective < 0
    local, for_origin = delays.cost_ns * is_local, sum_by(ids[size:], collectives.delay_ns[rows], count)
    waited = np.maximum(along[delays.step_index], for_origin[own])
    share = np.minimum(waited / np.maximum(sum_by(own, local, count)[own], 1), 1)
    # Nor can several together.
    first = first_by(own, count)
    for_any = sum_by(delays.step_index[first[first >= 0]], for_origin[first >= 0], run.step_count)
    together = np.maximum(along, for_any) / np.maximum(sum_by(delays.step_index, local * share, run.step_count), 1)
    share *= np.minimum(together, 1)[delays.step_index]
    cost = np.where(is_local, delays.cost_ns * share, delays.cost_ns).astype(np.int64)
    return delays.replace(cost_ns=cost).take(cost > 0)


def transfer_origins(transfers: Transfers, collective: Array) -> Array:
    return np.where(transfers.blamed[collective] >= 0, transfers.blamed[collective], -1 - transfers.route[collective])
