"""Reads each rank's dependencies off its timing, and merges runs of local work into nodes.

An event depends on the one before it on its stream, and on the event of its rank that ended last before it started.
Where launches are known, a collective also depends on the last kernel launched before it. Where the trace
records what an event waited for, that takes its place.
"""

import re
import zlib

import numpy as np
from msgspec import Struct

from commscope.analysis.reduce.buckets import Work
from commscope.analysis.reduce.host.activity import launch_returned_ns
from commscope.analysis.reduce.host.launches import Launches
from commscope.analysis.reduce.host.waits import also_awaited
from commscope.analysis.reduce.tables import HostWaits, Nodes
from commscope.columnar.columns import constant, lean
from commscope.columnar.groupby import (
    NONE,
    Array,
    argmin_by,
    count_by,
    first_by,
    gather,
    group_ids,
    last_at_or_before,
    lookup,
    max_by,
    order_by,
    pack,
    run_starts,
    scramble,
    sum_by,
)
from commscope.model.vocabulary import COMM, COPY, SEND

_MOST_OVERLAP_NS = 200_000  # timers let an event seem to start this long before the one that it waited for ends
_STREAM_OVERLAP_NS = 10_000  # neighbours on a stream overlap by a few microseconds in real traces
_LAUNCH_LATENCY_NS = 100_000  # the longest that a launch or a wake-up takes on a healthy host
_SLIGHT = 4  # an overlap of 1 in so many of the event, or of the pause before it, is the timers' doing
_LEAST_STALL_NS = 20_000  # a shorter pause on a stream is not taken for a wait on another stream's local work
_MOST_COARSE_EVENTS = 1024  # a step with no launches and no more events than this is compared event by event


class _Order(Struct, frozen=True):
    by_lane: Array
    previous: Array  # on the stream
    by_launch: Array
    turn: Array  # place in that order
    has_launches: Array
    is_side: Array


class Graph(Struct, frozen=True):
    nodes: Nodes
    host_waits: HostWaits
    node: Array  # of each event
    by_launch: Array  # the events in order of launch


def build_graph(work: Work, rank_step: Array, rank_steps: int, lead_ns: Array, launches: Launches) -> Graph:
    """`lead_ns` is the gap before each timeline's first work."""
    events = work.events
    is_comm = work.communicates
    order = _orders(work, is_comm)
    by_launch, by_lane = order.by_launch, order.by_lane
    position = _positions(rank_step, rank_steps, is_comm, by_launch)
    position[~order.has_launches & (count_by(rank_step[~is_comm], rank_steps) <= _MOST_COARSE_EVENTS)[rank_step]] = NONE
    after = _dependencies(work, is_comm, order, by_launch)
    previous, waits = after[:, 0], launches.waits
    opening = work.starts - lead_ns[events.timeline] * run_starts(events.timeline)
    awaited = np.zeros(len(events) + 1, bool)
    also = also_awaited(work, waits)
    awaited[after[:, 1:]] = awaited[waits.awaited] = awaited[also] = True
    begins = (previous < 0) | (after[:, 1] >= 0) | (after[:, 2] >= 0) | is_comm | (position < 0)
    begins |= is_comm[previous] | awaited[previous] | (position != position[previous])
    begins |= rank_step != rank_step[previous]

    held = launches.host_ns != NONE
    host = dict.fromkeys(("lead_ns", "late_ns", "inner_late_ns"), constant(0, len(events)))
    if held.any():
        free = np.maximum.reduce([gather(work.ends, column) for column in after.T])
        free = np.where(free == NONE, opening, free)
        lead = (free - launches.ready_ns) * held
        begins |= (launches.waits_before != launches.waits_before[previous]) | (held & ~held[previous])
        begins[_binding_launches(_runs(begins, by_lane), lead, held)] = True
        host = {"lead_ns": np.maximum(lead, 0), "late_ns": np.maximum(-lead, 0)}
    node, first = _runs(begins, by_lane), np.flatnonzero(begins)
    count = len(first)
    # Where waits are recorded, work that merely ended before a late launch is known to be no dependency.
    coincides = constant(False, count, bool)
    if held.any() and np.any(events.after_ns != NONE):
        records = count_by(events.timeline[events.after_ns != NONE], len(lead_ns))[events.timeline[first]] > 0
        timed = after[first, 1]
        coincides = records & (host["late_ns"][first] > 0) & (timed >= 0) & (work.ends[timed] == free[first])
        coincides &= (events.after_ns[first] != events.end_ns[timed]) & ~is_comm[first]
    times = {name: column[first] if held.any() else column[:count] for name, column in host.items()}
    if held.any():
        times["inner_late_ns"] = sum_by(node, host["late_ns"], count) - times["late_ns"]

    starts, ends = work.starts[first], max_by(node, work.ends, count)
    after = _last_to_end_first(gather(node, after.take(first, axis=0)), ends)
    is_copy = events.kind == COPY
    copy_ns = np.minimum(sum_by(node, events.duration_ns * is_copy, count), ends - starts)
    compute_ns = np.minimum(sum_by(node, events.duration_ns * ~(is_copy | is_comm), count), ends - starts - copy_ns)
    nodes = Nodes(
        rank_step=rank_step[first],
        start_ns=events.start_ns[first],
        duration_ns=ends - starts,
        gap_ns=starts - gather(ends, after[:, 0], opening[first]),
        after=after.astype(np.int32),
        is_comm=is_comm[first],
        compute_ns=compute_ns,
        copy_ns=lean(copy_ns),
        position=position[first].astype(np.int32),
        is_side=order.is_side[first],
        signature=sum_by(node, _name_hashes(work, is_comm), count),
        host_ns=launches.host_ns[first] if held.any() else constant(NONE, count),
        coincides=coincides,
        **times,
    )
    return Graph(nodes, _host_waits(work, launches, also, node, first), node, by_launch)


def _runs(begins: Array, by_lane: Array) -> Array:
    """Each event's node: that of the last event on its stream that begins one."""
    node = np.empty(len(begins), np.int32)
    latest_begin = np.maximum.accumulate(np.where(begins[by_lane], np.arange(len(begins)), 0))
    node[by_lane] = (np.cumsum(begins) - 1)[by_lane[latest_begin]]
    return node


def _binding_launches(node: Array, lead_ns: Array, held: Array) -> Array:
    """In each run of work, the launch that bounds its end: the last that came late, or else the one that nearly did.

    With a node begun there too, only the launch of each node's first work matters, however the device's times change.
    """
    rows = np.flatnonzero(held)
    tightness = np.where(lead_ns[rows] < 0, -rows - 1, lead_ns[rows])
    binding = gather(rows, argmin_by(node[rows], tightness, int(node.max()) + 1))
    found: Array = binding[binding >= 0]
    return found


def _host_waits(work: Work, launches: Launches, also: Array, node: Array, first: Array) -> HostWaits:
    """A wait with no launch after it holds nothing back."""
    waits, rows = launches.waits, first[launches.host_ns[first] != NONE]
    following = last_at_or_before(
        work.events.timeline[rows], -launches.host_ns[rows], waits.timeline, -launches.wait_host_ns - 1
    )
    awaited, resumed = np.stack([waits.awaited, also], axis=1), (waits.start_ns + waits.waited_ns)[:, None]
    slack = np.maximum(resumed - gather(work.events.end_ns, awaited, resumed), 0)
    slack[:, 0] = np.where(waits.waited_ns > 0, 0, slack[:, 0] + waits.ready_ns)
    next_node = gather(node[rows], following)
    table = HostWaits(gather(node, awaited), next_node, launches.wait_host_ns, waits.waited_ns, slack, waits.kind)
    return table.take(following >= 0)


def _orders(work: Work, is_comm: Array) -> _Order:
    events, index = work.events, np.arange(len(work.events))
    timelines = len(work.axis.begins)
    # With no streams given, local work is one queue and each group's communication another.
    unnamed = np.where(is_comm, -3 - events.group.codes, -1)
    lane, lanes = group_ids(events.timeline, np.where(events.stream.codes >= 0, events.stream.codes, unnamed))
    by_lane = order_by(lane)
    opens = run_starts(lane[by_lane])
    previous = np.empty(len(events), np.int64)
    previous[by_lane] = np.where(opens, NONE, np.roll(by_lane, 1))

    launched = events.launch_ns != NONE
    has_launches = (count_by(events.timeline[launched], timelines) > 0)[events.timeline]
    by_launch = turn = index
    if launched.any():
        # A stream runs work in the order in which it was queued. So work whose call seems to have begun before that
        # of the work ahead of it goes with that work, and so does work with no launch.
        when, key = events.launch_ns.copy(), pack(lane, events.launch_ns)[by_lane]
        when[by_lane] = when[by_lane][np.maximum.accumulate(np.where(key == np.maximum.accumulate(key), index, 0))]
        by_launch, turn = order_by(events.timeline, when), np.empty(len(events), np.int64)
        turn[by_launch] = index

    load = sum_by(lane, events.duration_ns * (events.kind < COMM), lanes)
    main = argmin_by(events.timeline[first_by(lane, lanes)], -load, timelines)
    return _Order(by_lane, previous, by_launch, turn, has_launches, ~is_comm & (lane != main[events.timeline]))


def _positions(rank_step: Array, rank_steps: int, is_comm: Array, by_launch: Array) -> Array:
    order = by_launch[order_by(rank_step[by_launch])]
    earlier = np.cumsum(is_comm[order]) - is_comm[order]
    position = np.empty(len(rank_step), np.int64)
    position[order] = earlier - earlier[first_by(rank_step[order], rank_steps)[rank_step[order]]]
    return position


def _dependencies(work: Work, is_comm: Array, order: _Order, by_launch: Array) -> Array:
    """For each event: the one before it on its stream, one by timing, and one as recorded or by launch."""
    events, starts, ends = work.events, work.starts, work.ends
    slight = events.duration_ns // _SLIGHT
    slack = np.minimum(slight, _MOST_OVERLAP_NS)
    done = np.maximum(ends - slack, starts + 1)

    previous = order.previous
    previous = np.where((previous >= 0) & (done[previous] - _STREAM_OVERLAP_NS <= starts), previous, NONE)

    # One that seems to end just after the start counts, if the stream had stood still for much longer than that.
    ended = _last_ended(work, np.maximum(ends, starts + 1))
    timed, pause = ended, starts - gather(ends, ended, starts)
    is_queued = (events.launch_ns != NONE) & (events.launch_ns < events.start_ns)
    pause = np.where(is_queued, np.minimum(pause, events.start_ns - launch_returned_ns(events)), pause)
    for nearly in (_next_to_end(work, is_comm), _last_ended(work, np.maximum(ends - slight, starts + 1))):
        overlap = gather(ends, nearly) - starts
        timed = np.where((overlap > 0) & (overlap <= slight[nearly]) & (_SLIGHT * overlap <= pause), nearly, timed)
    stall = np.where(previous >= 0, ends[timed] - ends[previous], np.iinfo(np.int64).max)
    real = (timed >= 0) & (events.timeline[timed] == events.timeline) & (timed != previous)
    real &= stall > np.where(is_comm | is_comm[timed], 0, _LEAST_STALL_NS)
    timed = np.where(real, timed, NONE)

    feeds = (~is_comm & ~order.is_side)[by_launch]
    fed = np.empty(len(events), np.int64)
    fed[by_launch] = gather(by_launch, np.maximum.accumulate(np.where(feeds, np.arange(len(events)), NONE)))
    # With no launches, what a queued collective needed is unknown, except that the last in the queue needs it all.
    queue_goes_on = np.zeros(len(events) + 1, bool)
    queue_goes_on[previous[is_comm & (starts - ends[previous] < _LAUNCH_LATENCY_NS)]] = True
    real = (
        is_comm
        & (order.has_launches | ~queue_goes_on[:-1])
        & (events.timeline[fed] == events.timeline)
        & (done[fed] <= starts)
    )
    fed = np.where(real & (fed != previous), fed, NONE)

    # What was launched later merely happened to end first, unless nothing else accounts for the time.
    accounted = ends[timed] - np.maximum(gather(ends, previous), gather(ends, fed)) < _LAUNCH_LATENCY_NS
    accounted |= is_comm & (events.launch_ns == events.start_ns)[timed]  # in a CPU run it never holds gloo back
    timed[(order.turn[timed] > order.turn) & accounted] = NONE
    if len(rows := np.flatnonzero(events.after_ns != NONE)):
        stated = lookup((events.timeline, events.end_ns), (events.timeline[rows], events.after_ns[rows]))
        real = (stated >= 0) & (stated != previous[rows]) & (done[stated] <= starts[rows])
        fed[rows[real]] = stated[real]
    return np.stack([previous, timed, np.where(fed == timed, NONE, fed)]).T


def _last_ended(work: Work, ends: Array) -> Array:
    """For each event, the last to end before it starts. Of a send and a receive that end together, the receive."""
    by_end = order_by(ends, work.events.op != SEND)
    return gather(by_end, np.searchsorted(ends[by_end], work.starts, "right") - 1)


def _next_to_end(work: Work, chosen: Array) -> Array:
    """For each event, the first of the chosen ones to end after it starts."""
    rows = np.flatnonzero(chosen)
    rows = rows[np.argsort(work.ends[rows], kind="stable")]
    found: Array = np.append(rows, NONE)[np.searchsorted(work.ends[rows], work.starts, "right")]
    return found


def _last_to_end_first(after: Array, ends: Array) -> Array:
    for column in (1, 2):
        later = gather(ends, after[:, column]) > gather(ends, after[:, 0])
        after[later, 0], after[later, column] = after[later, column], after[later, 0]
    return after


def _name_hashes(work: Work, is_comm: Array) -> Array:
    names = work.events.name.compact()
    plain = names.map(lambda name: zlib.crc32(name.encode(errors="replace")))
    # Some libraries number each collective, or name it after its group.
    unnumbered = names.map(lambda name: zlib.crc32(re.sub(r"\d+", "", name).encode(errors="replace")))
    return scramble(np.where(is_comm, unnumbered + (work.events.op.astype(np.int64) + 1 << 32), plain))
