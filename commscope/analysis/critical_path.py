"""Walks back from the end of the run to where each delay began, and books the delay there.

At a collective the walk jumps to the member that arrived last; on a rank, to the dependency that ended last.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from commscope.analysis.joined import Joined
from commscope.analysis.peers import Comparison
from commscope.analysis.transfers import Transfers
from commscope.arrays import (
    NONE,
    Array,
    distinct,
    first_by,
    gather,
    group_ids,
    last_at_or_before,
    max_by,
    order_by,
    sum_by,
)
from commscope.columns import Columns
from commscope.schema import Cause

CAUSES: tuple[Cause, ...] = ("compute", "copy", "host", "network", "unknown")
COMPUTE, COPY, HOST, NETWORK, UNKNOWN = range(len(CAUSES))


@dataclass(frozen=True)
class Bookings(Columns):
    """Excess time on the critical path."""

    origin: Array  # a member; or where only the route is known, -1 - route
    cause: Array
    cost_ns: Array
    slot: Array  # the step in which the others waited for it
    node: Array
    meeting: Array  # NONE unless it is a transfer


def walk_back(joined: Joined) -> Array:
    """The nodes whose start is on the path. A meeting is represented by its last member."""
    run, nodes, waits = joined.run, joined.run.tables.nodes, joined.waits
    node = run.tables.places.node
    entry = np.arange(len(nodes), dtype=np.int32)
    entry[node[waits.held]] = node[joined.meetings.last[waits.meeting[waits.held]]]
    step_back = np.append(nodes.after[entry, 0], np.int32(NONE))

    # From each timeline's last matched event, since only what precedes one can have held up another rank.
    last = max_by(run.tables.comms.timeline[waits.matched], node[waits.matched], len(run.identity.timelines))
    visited = np.zeros(len(nodes) + 1, bool)
    visited[NONE] = True
    frontier = last[last >= 0]
    while len(frontier) > 8:
        visited[frontier] = True
        frontier = distinct(step_back[frontier])
        frontier = frontier[~visited[frontier]]
    for current in frontier.tolist():  # the walks soon merge, and a few are quicker one node at a time
        while not visited[current]:
            visited[current] = True
            current = step_back[current]
    return distinct(entry[visited[:-1]])


def felt_in(joined: Joined, rows: Array) -> Array:
    """The step of each node; but what follows a step's last collective is felt by the others in the next."""
    run = joined.run
    shared = joined.waits.matched | ~joined.is_alone
    segments, segment = run.tables.segments, run.tables.nodes.segment[rows]
    last = max_by(run.tables.places.segment[shared], run.tables.places.node[shared], len(segments))
    steps = np.flatnonzero(run.segment_slot >= 0)
    steps = steps[order_by(segments.timeline[steps], segments.start_ns[steps])]
    # The first step with a collective still to come.
    steps = steps[last[steps] >= 0]
    found = last_at_or_before(segments.timeline[steps], -last[steps], segments.timeline[segment], -rows)
    own = run.segment_slot[segment]
    return np.where((rows <= last[segment]) & (own >= 0), own, gather(run.segment_slot[steps], found, own))


def local_excess(joined: Joined, comparison: Comparison, chosen: Array) -> Bookings:
    """What these nodes took over their like, with `slot` not yet filled."""
    run, parts = joined.run, []
    for cause, excess in ((COMPUTE, comparison.compute_ns), (COPY, comparison.copy_ns), (HOST, comparison.idle_ns)):
        rows = chosen[excess[chosen] > 0]
        segment = run.tables.nodes.segment[rows]
        causes = np.where(run.segment_known[segment], cause, UNKNOWN)
        origin, cost = run.segment_member[segment].astype(np.int64), excess[rows].astype(np.int64)
        parts.append(Bookings(origin, causes, cost, rows, rows, np.full(len(rows), NONE)))
    return Bookings.concat(parts)


def book(joined: Joined, comparison: Comparison, transfers: Transfers, path: Array) -> Bookings:
    nodes, parts = joined.run.tables.nodes, [local_excess(joined, comparison, path)]
    rows = path[nodes.is_comm[path]]
    meeting = joined.waits.meeting[joined.node_comm[rows]]
    slow = np.flatnonzero(transfers.excess_ns[meeting] > 0)
    once = first_by(meeting[slow], len(joined.meetings))
    rows, meeting = rows[slow[once[once >= 0]]], meeting[slow[once[once >= 0]]]
    # With members missing, a long transfer may as well be a wait for one of them.
    causes = np.where(joined.meetings.complete[meeting], NETWORK, UNKNOWN)
    parts.append(
        Bookings(transfer_origins(transfers, meeting), causes, transfers.excess_ns[meeting], rows, rows, meeting)
    )
    bookings = Bookings.concat(parts)
    bookings = bookings.replace(slot=felt_in(joined, bookings.node))
    return _within_waits(joined, bookings.take(bookings.slot >= 0), path)


def _within_waits(joined: Joined, bookings: Bookings, path: Array) -> Bookings:
    """A rank cannot have cost a step more than others waited in it: along the path, or for that rank itself."""
    run, meetings, events = joined.run, joined.meetings, joined.node_comm[path]
    events = events[events >= 0]
    along = sum_by(run.comm_slot[events] + 1, meetings.delay_ns[joined.waits.meeting[events]], run.slots + 1)[1:]
    rows = np.flatnonzero(np.isin(run.comm_member[meetings.last], bookings.origin))
    late, size = meetings.last[rows], len(bookings)
    ids, count = group_ids(
        np.append(bookings.origin, run.comm_member[late]), np.append(bookings.slot, run.comm_slot[late])
    )
    own, is_local = ids[:size], bookings.meeting < 0
    waited = np.maximum(
        (along + joined.unrecorded_waits_ns)[bookings.slot], sum_by(ids[size:], meetings.delay_ns[rows], count)[own]
    )
    share = np.minimum(waited / np.maximum(sum_by(own, bookings.cost_ns * is_local, count)[own], 1), 1)
    cost = np.where(is_local, bookings.cost_ns * share, bookings.cost_ns).astype(np.int64)
    return bookings.replace(cost_ns=cost).take(cost > 0)


def transfer_origins(transfers: Transfers, meeting: Array) -> Array:
    return np.where(transfers.blamed[meeting] >= 0, transfers.blamed[meeting], -1 - transfers.route[meeting])
