"""Why the device idled: its next work was not launched yet, or was and did not start. And what the host ran then."""

from __future__ import annotations

import numpy as np

from commscope.analysis.reduce.buckets import Buckets, Work
from commscope.analysis.reduce.host.activity import Activity, Spans, launch_returned_ns
from commscope.analysis.reduce.host.stacks import stacks_at
from commscope.analysis.reduce.rank_steps import rank_steps_at
from commscope.analysis.reduce.tables import OUTSIDE, IdleSpans, IdleTotals, RankSteps
from commscope.columnar.columns import Labels
from commscope.columnar.groupby import (
    NONE,
    Array,
    argmin_by,
    count_by,
    distinct,
    first_by,
    gather,
    group_ids,
    median_by,
    order_by,
    ordinals,
    pack,
    sum_by,
)
from commscope.columnar.intervals import Axis, Cover, outer_spans, reach_before, self_times
from commscope.model.batches import batch_of
from commscope.model.events import LATEST_NS
from commscope.model.host_spans import without_addresses
from commscope.model.program_places import enclosing_name, is_opaque, is_wrapper, user_source, without_counters
from commscope.model.vocabulary import ANNOTATION, CALL, OPERATOR

STALL_NS = 1_000_000  # a longer gap is a stall; launching a kernel takes a hundredth of this
_MOST_SPANS = 40  # of each kind on each timeline: twice what the result lists, so that its means are right
_MOST_SORTS = 8  # of step on a timeline; each costs a pass over its host spans
_LEAST_SHARE = 0.08  # of the time that the device waited for its host, for a span to explain some of it
_MOSTLY = 0.5  # of a span's idle time; if others inside it explain as much, they are named instead


def explain_idling(
    work: Work, buckets: Buckets, activity: Activity, rank_steps: RankSteps, kept: Array
) -> tuple[IdleTotals, IdleSpans]:
    """`kept` says which rank steps to look at."""
    events, axis, count = work.events, work.axis, len(rank_steps)
    has_launches = np.any(events.launch_ns != NONE)  # with none, no idling has a known reason
    idle = Cover.of(axis.begins, axis.ends if has_launches else axis.begins) - buckets.busy
    # A server's pause for want of requests ends where its step begins, so that gap lies in two rank steps.
    edges = axis.place(rank_steps.timeline, rank_steps.start_ns)
    edges = distinct(edges[idle.within(edges - 1, edges + 1) == 2])
    idle = Cover(*(np.sort(np.append(times, edges), kind="stable") for times in (idle.starts, idle.ends)))
    rank_step = rank_steps_at(work, rank_steps, idle.starts)
    timeline = axis.lanes_of(idle.starts)
    rows = np.flatnonzero(events.duration_ns > 0)
    following = np.append(rows, NONE)[np.searchsorted(work.starts[rows], idle.ends)]
    following[gather(events.timeline, following) != timeline] = NONE
    returned = gather(launch_returned_ns(events), following)
    known = returned != NONE
    launch = np.where(known, np.clip(axis.place(timeline, returned), idle.starts, idle.ends), idle.starts)
    late = launch - idle.starts
    totals = IdleTotals(
        rank_step=np.arange(count),
        host_ns=sum_by(rank_step, late, count),
        queued_ns=sum_by(rank_step, (idle.ends - launch) * known, count),
        gaps=count_by(rank_step[late > 0], count),
        stalls=count_by(rank_step[late >= STALL_NS], count),
        stall_ns=sum_by(rank_step, late * (late >= STALL_NS), count),
    )
    thread, starts = gather(activity.thread, following), idle.starts - axis.shift[timeline]
    sort, parts = _sorts(rank_steps, kept & (totals.host_ns > 0)), []
    for number in range(max(int(sort.max(initial=0)), 0) + 1):
        steps = np.flatnonzero(sort == number)
        rows = np.flatnonzero((late > 0) & (thread >= 0) & (sort[rank_step] == number))
        # The middle step stands for them all, since the first and the last may be cut short, and so of no phase's mean.
        middle = median_by(rank_steps.timeline[steps], steps, len(axis.begins))
        host_ns = sum_by(rank_steps.timeline[steps], totals.host_ns[steps], len(middle))
        parts.append(_spans_over(activity, thread[rows], starts[rows], starts[rows] + late[rows], host_ns, middle))
    return totals, IdleSpans.concat(parts)


def _sorts(rank_steps: RankSteps, chosen: Array) -> Array:
    """By rank step, a number from 0 that it shares with the steps of its timeline that are sure to be of its phase."""
    own, sort = rank_steps.take(chosen), np.full(len(rank_steps), NONE)
    phase = own.marker.rename(lambda name: batch.phase if (batch := batch_of(name)) else None).codes
    ids, count = group_ids(own.timeline, own.step != OUTSIDE, phase, own.doing, own.comms)
    sort[chosen] = np.minimum(ordinals(own.timeline[first_by(ids, count)]), _MOST_SORTS - 1)[ids]
    return sort


def _spans_over(
    activity: Activity, thread: Array, starts: Array, ends: Array, host_ns: Array, rank_step: Array
) -> IdleSpans:
    """From the intervals in which each thread kept its device waiting. `host_ns` and `rank_step` are by timeline."""
    axis = Axis.of(thread, starts, ends, activity.threads)
    waiting, spans = axis.cover(thread, starts, ends), activity.spans
    low, high = axis.clip(spans.thread, spans.start_ns), axis.clip(spans.thread, spans.end_ns)
    following = np.append(waiting.starts, LATEST_NS).take(np.searchsorted(waiting.ends, low, "right"))
    rows = np.flatnonzero(np.maximum(following, low) < high)
    rows = rows[order_by(low[rows], -(spans.end_ns - spans.start_ns)[rows])]
    spans, low, high = spans.take(rows), low[rows], high[rows]
    before, after = waiting.before(low), waiting.before(high)  # on a clock that runs only while the device waits
    name = _plain_names(spans)
    ids, count = group_ids(spans.timeline, spans.kind, name.codes)
    first = first_by(ids, count)
    under = _union_by(ids, count, before, after)
    order = order_by(spans.timeline[first], spans.kind[first], -under)
    specific = _most_specific(
        ids,
        name[first],
        spans.kind[first],
        under >= _LEAST_SHARE * host_ns[spans.timeline[first]],
        after - before,
        low,
        high,
        under,
    )
    kept = order[(ordinals(spans.timeline[first][order], spans.kind[first][order]) < _MOST_SPANS) | specific[order]]
    costliest = argmin_by(ids, pack(before - after, spans.start_ns), count)[kept]
    stack, stacks = stacks_at(spans, spans.thread[costliest], spans.start_ns[costliest], spans.end_ns[costliest])
    own = name[first[kept]].compact()
    return IdleSpans(
        rank_step=rank_step[spans.timeline[first[kept]]],
        name=own,
        kind=spans.kind[first[kept]],
        idle_ns=under[kept],
        self_ns=sum_by(ids, self_times(before, after), count)[kept],
        specific=specific[kept],
        source=Labels.of(map(user_source, stacks)).gather(stack),
        within=Labels.of(map(enclosing_name, (stacks[index] for index in stack.tolist()), own.tolist())),
    )


def _plain_names(spans: Spans) -> Labels:
    """Without what differs from call to call or from rank to rank."""
    names = spans.name.compact().rename(without_addresses)
    return (
        names.gather(np.where(spans.kind == ANNOTATION, np.arange(len(spans)), NONE))
        .compact()
        .rename(without_counters)
        .otherwise(names)
    )


def _union_by(ids: Array, count: int, low: Array, high: Array) -> Array:
    """The time under each group's spans, which are sorted by start. A span inside its own kind counts once."""
    order = order_by(ids)
    ids, low, high = ids[order], low[order], high[order]
    axis = Axis.of(ids, low, high, count)
    low, high = axis.place(ids, low), axis.place(ids, high)
    return sum_by(ids, np.maximum(high - np.maximum(low, reach_before(low, high)), 0), count)


def _most_specific(
    ids: Array, name: Labels, kind: Array, heavy: Array, idle: Array, low: Array, high: Array, under: Array
) -> Array:
    """By group. A heavy one is specific, unless heavy ones inside it explain most of it or an operator holds it."""
    count, name = len(heavy), name.gather(np.where(heavy, np.arange(len(heavy)), NONE)).compact()
    heavy = heavy & ~name.test(is_wrapper)
    rows = np.flatnonzero(heavy[ids])
    operators = rows[((kind == OPERATOR) & name.test(is_opaque))[ids[rows]]]
    # What an operator calls is its own business, unless it is the driver that takes the time.
    outer = operators[high[operators] > reach_before(low[operators], high[operators])]
    around = gather(outer, np.searchsorted(low[outer], low[rows], "right") - 1)
    inside = (around >= 0) & (around < rows) & (high[rows] <= high[around]) & (kind[ids[rows]] != CALL)
    rows = rows[~inside]
    ids, idle = ids[rows], idle[rows]
    parent = outer_spans(np.zeros(len(rows), np.int8), high[rows])
    inner = np.flatnonzero((parent >= 0) & (gather(ids, parent) != ids))
    explained = sum_by(ids[parent[inner]], idle[inner], count)
    specific: Array = heavy & (sum_by(ids, idle, count) > _MOSTLY * under) & (explained < _MOSTLY * under)
    return specific
