"""The reduce stage: from one source's events to its Reduction, vectorised over all of its timelines."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from commscope.analysis.reduce.buckets import Buckets, Work
from commscope.analysis.reduce.copy_tables import SMALL_COPY_BYTES, CopyTotals
from commscope.analysis.reduce.device_work import with_whole_collectives, without_early_starts
from commscope.analysis.reduce.graph import build_graph
from commscope.analysis.reduce.host.activity import Activity
from commscope.analysis.reduce.host.backward_passes import gradient_calls
from commscope.analysis.reduce.host.chores import find_chores
from commscope.analysis.reduce.host.collective_calls import collective_calls
from commscope.analysis.reduce.host.doings import doings
from commscope.analysis.reduce.host.launches import Launches
from commscope.analysis.reduce.host.sites import call_places
from commscope.analysis.reduce.host.waits import find_waits
from commscope.analysis.reduce.host.why_exposed import exposed_pieces
from commscope.analysis.reduce.host.why_idle import explain_idling
from commscope.analysis.reduce.kv_copies import is_kv_copy, kv_copies
from commscope.analysis.reduce.overlap_cost import overlap_costs
from commscope.analysis.reduce.rank_steps import cut_rank_steps
from commscope.analysis.reduce.slicing import join_bytes
from commscope.analysis.reduce.tables import OUTSIDE, CommPlaces, HostRecord, OpTotals, RankSteps, Reduction
from commscope.analysis.reduce.unknown_kernels import unknown_kernels
from commscope.base.processes import in_background
from commscope.columnar.columns import lean
from commscope.columnar.groupby import (
    NONE,
    Array,
    count_by,
    distinct,
    max_by,
    median_by,
    min_by,
    order_by,
    ordinals,
    scramble,
    sum_by,
)
from commscope.columnar.intervals import Cover, reach_before
from commscope.model.events import Events
from commscope.model.frameworks.catalog import marks_in
from commscope.model.vocabulary import COMM, COPY, FUSED, HOST, OPS, STEP
from commscope.options.selection import Selection

BATCH_EVENTS = 250_000  # bounds the working memory, and keeps it in the cache
_LEAST_SPANS_TO_FORK = 150_000  # idling under fewer is explained before a fork would have started
_NOT_FOR_THE_JOIN = ("step", "rule", "launch_ns", "launch_duration_ns", "thread", "after_ns", "grid")
_MOST_PAUSE_IN_BURST_NS = 50_000_000  # after a longer pause, the next copy is another request's
_MOSTLY_IDLE = 0.5  # of a pause, at most, may be other work


def reduce_events(events: Events, timelines: int, steps: Selection | None = None) -> Reduction:
    is_host = events.kind == HOST
    return Reduction.concat(reduce_in_batches(events.take(~is_host), events.take(is_host), timelines, steps, jobs=1))


def reduce_in_batches(
    events: Events, host: Events, timelines: int, steps: Selection | None, jobs: int
) -> list[Reduction]:
    """`host` has all the host spans. Threads suffice to use several cores, since numpy does the work."""
    if len(events) <= BATCH_EVENTS or timelines == 1:
        return [_reduce(events, host, timelines, steps, jobs if len(host) >= _LEAST_SPANS_TO_FORK else 1)]
    indexes = [
        (table, order_by(table.timeline), np.cumsum(count_by(table.timeline, timelines))) for table in (events, host)
    ]

    def reduce_batch(places: range) -> Reduction:
        own = [
            table.take(order[ends[places.start - 1] if places.start else 0 : ends[places.stop - 1]])
            for table, order, ends in indexes
        ]
        work, spans = (table.replace(timeline=table.timeline - places.start) for table in own)
        return _reduce(work, spans, len(places), steps, 1).move_timelines(places)

    with ThreadPoolExecutor(jobs) as pool:
        return list(pool.map(reduce_batch, _batches(indexes[0][2])))


def _batches(ends: Array) -> Iterator[range]:
    """The timelines of each batch, from the running count of their events."""
    low = row = 0
    while low < len(ends):
        high = max(int(np.searchsorted(ends, row + BATCH_EVENTS, "right")), low + 1)
        yield range(low, high)
        low, row = high, ends[high - 1]


def _reduce(events: Events, host: Events, timelines: int, steps: Selection | None, jobs: int) -> Reduction:
    markers = events.take(events.kind == STEP)
    work = Work.of(without_early_starts(events.take(events.kind < HOST)), timelines)
    buckets, (call, calls) = Buckets.of(work), collective_calls(work.events, host)
    if (whole := with_whole_collectives(work.events, call)) is not work.events:
        work = Work.of(whole, timelines)
        call = collective_calls(work.events, host)[0]
    activity = Activity.of(work, host, markers)
    lead = _lead_ns(work, host, markers, activity.record)
    rank_steps, rank_step = cut_rank_steps(work, markers, buckets, host, activity.record, lead)
    kept, count = steps.holds(rank_steps.step) if steps else np.ones(len(rank_steps), bool), len(rank_steps)
    rank_steps = rank_steps.replace(
        doing=doings(work, activity.spans, rank_steps, rank_step), comms=count_by(rank_step[work.communicates], count)
    )
    with in_background(partial(explain_idling, work, buckets, activity, rank_steps, kept), jobs) as idling:
        waits = find_waits(work, activity)
        graph = build_graph(work, rank_step, count, lead, Launches.of(work, activity, waits))

        rows = graph.by_launch[work.communicates[graph.by_launch]]
        pieces = exposed_pieces(work, buckets, waits, rows, graph.by_launch)
        called = call_places(work, activity, rows, rank_step[rows], rank_steps.step[rank_step[rows]] >= 0)
        comms, exposed = work.events.take(rows), sum_by(pieces.comm, pieces.duration_ns, len(rows))
        early = _is_early(comms, rank_step[rows], rank_steps, kept, timelines)
        is_kv, in_pass = is_kv_copy(work, rank_steps, call), _is_in_pass(comms, rank_steps, rank_step[rows])
        places = CommPlaces(rank_step[rows], graph.node[rows], exposed, called, early, lean(in_pass), lean(is_kv[rows]))
        unused = {name: getattr(Events.make(len(rows)), name) for name in _NOT_FOR_THE_JOIN}
        own = places.rank_step
        rank_steps = rank_steps.replace(
            join_bytes=join_bytes(graph.nodes, own[pieces.comm], count),
            program=sum_by(own, scramble(len(OPS) * ordinals(own) + comms.op), count),
            signature=sum_by(graph.nodes.rank_step, graph.nodes.signature, count),
        )
        kernels, kernel_runs = unknown_kernels(work, rank_step, call, calls)
        fused = [f"fused:{OPS[op]}" for op in distinct(comms.op[comms.kind == FUSED]).tolist()]
        marks = marks_in({*host.name.values, *events.name.values, *fused})
        gradients = gradient_calls(work, activity.spans, rows, graph.by_launch)
        chores = find_chores(work, activity, graph.nodes, graph.node)
        kv = kv_copies(work, buckets, is_kv, rank_step, rows, exposed)
        ops = _op_totals(work, buckets, (work.events.kind == COMM) & kept[rank_step])
        copies = _copy_totals(work, buckets, (work.events.kind == COPY) & kept[rank_step], rank_step)
        overlap = overlap_costs(work, buckets, rank_step, kept[rank_step])
        idle, idle_spans = idling()
    return Reduction(
        kernels=kernels,
        kernel_runs=kernel_runs,
        gradient_calls=gradients,
        chores=chores,
        kv=kv,
        marks=marks,
        largest_group=int(comms.group_size.max(initial=0)),
        rank_steps=rank_steps,
        comms=comms.replace(name=comms.name.compact(), **unused),
        places=places,
        pieces=pieces,
        nodes=graph.nodes,
        ops=ops,
        copies=copies,
        host_waits=graph.host_waits,
        idle=idle,
        idle_spans=idle_spans,
        overlap=overlap,
    ).keep_rank_steps(kept)


def _is_early(comms: Events, rank_step: Array, rank_steps: RankSteps, kept: Array, timelines: int) -> Array:
    """Those up to the end of the first step that has any, unless they follow one that `--steps` leaves out."""
    in_step, dropped = rank_steps.step[rank_step] != OUTSIDE, ~kept[rank_step]
    first = min_by(comms.timeline[in_step], rank_step[in_step], timelines)[comms.timeline]
    ends = max_by(comms.timeline[rank_step == first], comms.start_ns[rank_step == first], timelines)[comms.timeline]
    lost = min_by(comms.timeline[dropped], comms.start_ns[dropped], timelines)[comms.timeline]
    early: Array = ((comms.start_ns <= ends) | (first > len(rank_steps))) & (comms.start_ns < lost)
    return early


def _is_in_pass(comms: Events, rank_steps: RankSteps, rank_step: Array) -> Array:
    since = np.where(comms.launch_ns == NONE, comms.start_ns, comms.launch_ns) - rank_steps.marked_ns[rank_step]
    within: Array = (since >= 0) & (since < rank_steps.marker_ns[rank_step])
    return within


def _lead_ns(work: Work, host: Events, markers: Events, host_record: Array) -> Array:
    """How long each timeline's first step, or with no launches recorded its first host span, ran before any work.

    That tells a rank that stalled at the start from one whose profiler started late.
    """
    count = len(host_record)
    by_spans = (host_record == HostRecord.NONE) & (count_by(markers.timeline, count) == 0)
    first = np.where(by_spans, *(min_by(table.timeline, table.start_ns, count) for table in (host, markers)))
    began = work.axis.begins - work.axis.shift
    lead: Array = began - np.minimum(first, began)
    return lead


def _per_timeline(work: Work, cover: Cover, within: Cover | None = None) -> Array:
    lengths = within.within(cover.starts, cover.ends) if within else cover.ends - cover.starts
    return sum_by(work.axis.lanes_of(cover.starts), lengths, len(work.axis.begins))


def _op_totals(work: Work, buckets: Buckets, chosen: Array) -> OpTotals:
    parts = [OpTotals(*np.zeros((4, 0), np.int64))]
    for op in distinct(work.events.op[chosen]).tolist():
        rows = chosen & (work.events.op == op)
        cover, timeline = work.cover(rows), np.flatnonzero(np.bincount(work.events.timeline[rows]))
        total, exposed = _per_timeline(work, cover), _per_timeline(work, cover, buckets.exposed_comm)
        parts.append(OpTotals(timeline, np.full(len(timeline), op), total[timeline], exposed[timeline]))
    return OpTotals.concat(parts)


def _copy_totals(work: Work, buckets: Buckets, chosen: Array, rank_step: Array) -> CopyTotals:
    parts = [CopyTotals(*np.zeros((12, 0), np.int64))]
    count = len(work.axis.begins)
    for direction in distinct(work.events.direction[chosen]).tolist():
        rows = np.flatnonzero(chosen & (work.events.direction == direction))
        copies, cover = work.events.take(rows), work.cover(rows)
        timeline, size = copies.timeline, copies.bytes
        sized = min_by(timeline, size, count) >= 0
        totals = CopyTotals(
            timeline=np.arange(count),
            direction=np.full(count, direction),
            count=count_by(timeline, count),
            bytes=np.where(sized, sum_by(timeline, size, count), NONE),
            median_bytes=np.where(sized, median_by(timeline, size, count), NONE),
            max_bytes=np.where(sized, max_by(timeline, size, count), NONE),
            large_ns=sum_by(timeline, copies.duration_ns * (size >= SMALL_COPY_BYTES), count),
            pinned=sum_by(timeline, copies.memory.test("pinned".__eq__), count),
            pageable=sum_by(timeline, copies.memory.test("pageable".__eq__), count),
            busy_ns=_per_timeline(work, cover),
            burst_ns=_per_timeline(work, _bursts(work, buckets, rows, rank_step)),
            exposed_ns=_per_timeline(work, cover, buckets.exposed_copy),
        )
        parts.append(totals.take(totals.count > 0))
    return CopyTotals.concat(parts)


def _bursts(work: Work, buckets: Buckets, rows: Array, rank_step: Array) -> Cover:
    """Copies, with the pauses between them in which the device mostly did nothing else."""
    starts, ends = work.starts[rows], work.ends[rows]
    reach = reach_before(starts, ends)
    pause = starts - reach
    joins = (pause > 0) & (pause < _MOST_PAUSE_IN_BURST_NS) & (rank_step[rows] == np.roll(rank_step[rows], 1))
    joins &= buckets.busy.within(reach, starts) < _MOSTLY_IDLE * pause
    return Cover.of(np.where(joins, reach, starts), ends)
