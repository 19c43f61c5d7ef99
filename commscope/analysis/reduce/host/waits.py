"""Finds where the host stood still until the device, a collective or a data loader let it go on."""

from __future__ import annotations

import numpy as np

from commscope.analysis.reduce.buckets import Work
from commscope.analysis.reduce.host.activity import Activity
from commscope.analysis.reduce.tables import HostRecord, WaitKind
from commscope.columnar.columns import Columns
from commscope.columnar.groupby import NONE, Array, gather, last_at_or_before, max_by, min_by, order_by
from commscope.columnar.intervals import Axis, reach_before
from commscope.model.host_spans import (
    BACKGROUND_LOADER,
    BLOCKING_CALL,
    DRAINING_CALL,
    FREEING_CALL,
    READS_SHAPE,
    READS_VALUE,
)
from commscope.model.vocabulary import CALL, COMM, COPY, D2H, H2D

_CLOCK_SLACK_NS = 20_000  # by this much a call can seem to return before the work that it waited for ends
_WAKE_NS = 50_000  # a host that waits for a device goes on within this time
_LEAST_BLOCKED_LAUNCH_NS = 25_000  # a launch that finds room in the queue takes 3 to 10 microseconds
_LEAST_QUEUE = 16  # launches still waiting to run; no driver's queue is full with fewer
_LEAST_LOADER_WAIT_NS = 5_000_000  # taking a batch that is ready can cost a few milliseconds of unpickling
_LEAST_SILENCE_NS = 100_000  # Python takes about as long between two calls
_THREAD_WAKE_NS = 2_000_000  # a thread that waits for gloo may need a turn on a core to go on
_LEAST_BULK_BYTES = 1 << 20  # a larger copy to the host is data to work on, and no value to log
_RAGGED_END = 4  # and gloo's own thread may close its span late, by up to 1 in so many of it or of the wait


class Waits(Columns, frozen=True):
    """Sorted by timeline and start."""

    timeline: Array
    start_ns: Array
    end_ns: Array
    awaited: Array  # the work event that it waited for; NONE for a loader
    waited_ns: Array  # until that ended. The rest of the call is the host's own time
    kind: Array  # a WaitKind
    launched: Array  # the work event whose launch call this is, or NONE
    drains: Array  # it waits for every stream
    ready_ns: Array  # how long a batch had been there

    @staticmethod
    def of(timeline: Array, start: Array, end: Array, kind: int, awaited: Array, waited: Array) -> Waits:
        none, zero = np.full(len(start), NONE), np.zeros(len(start), np.int64)
        return Waits(timeline, start, end, awaited, waited, zero + kind, none, zero > 0, zero)


def find_waits(work: Work, activity: Activity) -> Waits:
    parts = [
        _syncs(work, activity),
        *_blocked_launches(work, activity),
        _calls_that_communicate(work),
        _loaders(work, activity),
        _silences(work, activity),
    ]
    waits = Waits.concat(parts)
    waits = waits.take((waits.awaited >= 0) | (waits.kind == WaitKind.LOADER))
    waits = waits.take(order_by(waits.timeline, waits.start_ns, waits.launched < 0))
    # One call may show as a span and as a launch, and two threads may wait at once. Each instant counts once.
    axis = Axis.of(waits.timeline, waits.start_ns, waits.end_ns, len(work.axis.begins))
    starts = axis.place(waits.timeline, waits.start_ns)
    overlap = np.maximum(reach_before(starts, axis.place(waits.timeline, waits.end_ns)) - starts, 0)
    kept = (overlap == 0) | (waits.waited_ns > overlap)
    waits = waits.replace(start_ns=waits.start_ns + overlap, waited_ns=waits.waited_ns - overlap).take(kept)
    return _with_purposes(work, activity, waits)


def _with_purposes(work: Work, activity: Activity, waits: Waits) -> Waits:
    """What each sync is for. The first after a large copy to the host is needed, as by an optimizer that runs there."""
    rows = np.flatnonzero(np.isin(waits.kind, (WaitKind.SYNC, WaitKind.DRAIN)))
    if not len(rows):
        return waits
    kind, events, timeline, end = waits.kind.copy(), work.events, waits.timeline[rows], waits.end_ns[rows]
    copy = np.where(waits.launched >= 0, waits.launched, waits.awaited)[rows]
    kind[rows[(events.direction[copy] == H2D) & ~waits.drains[rows]]] = WaitKind.UPLOAD
    for purpose, pattern in ((WaitKind.ITEM, READS_VALUE), (WaitKind.SHAPE, READS_SHAPE)):
        spans = activity.spans.take(np.flatnonzero(activity.spans.name.test(pattern.search)))
        spans = spans.take(activity.drives[spans.thread])
        span = last_at_or_before(spans.timeline, spans.start_ns, timeline, waits.start_ns[rows])
        kind[rows[(span >= 0) & (end <= gather(spans.end_ns, span))]] = purpose
    bulk = np.flatnonzero(events.direction == D2H)
    bulk = bulk[events.bytes[bulk] >= _LEAST_BULK_BYTES]
    needed = last_at_or_before(timeline, -end, events.timeline[bulk], _CLOCK_SLACK_NS - events.end_ns[bulk])
    kind[rows[needed[needed >= 0]]] = WaitKind.SYNC
    return waits.replace(kind=kind)


def _last_ended(work: Work, rows: Array, timeline: Array, times: Array) -> Array:
    events = work.events
    return gather(rows, last_at_or_before(events.timeline[rows], events.end_ns[rows], timeline, times))


def also_awaited(work: Work, waits: Waits) -> Array:
    """What each wait would have waited for, had its awaited work been quicker; or NONE.

    That is the last compute if it waited for communication. The reverse holds only for a wait on every stream.
    """
    events, found = work.events, np.full(len(waits), NONE)
    on_comm, is_comm = gather(events.kind, waits.awaited) == COMM, events.kind == COMM
    for asked, rows in (
        (on_comm & (waits.kind != WaitKind.QUEUE), events.kind < COMM),
        (~on_comm & waits.drains, is_comm),
    ):
        if asked.any():
            found[asked] = _last_ended(
                work, np.flatnonzero(rows), waits.timeline[asked], events.end_ns[waits.awaited[asked]]
            )
    return np.where(gather(events.launch_ns, found) <= waits.start_ns, found, NONE)


def _waits_for_work(work: Work, timeline: Array, start: Array, end: Array, kind: int, launched: Array) -> Waits:
    """Each waited for the last work that was launched before it and that ended before it did."""
    events, rows = work.events, np.arange(len(work.events) if len(start) else 0)
    awaited = _last_ended(work, rows, timeline, end + _CLOCK_SLACK_NS)
    later = np.flatnonzero(gather(events.launch_ns, awaited) > start)
    awaited[later] = _last_ended(work, rows if len(later) else later, timeline[later], end[later])
    waited = np.clip(gather(events.end_ns, awaited) - start, 0, end - start)
    waits = Waits.of(timeline, start, end, kind, awaited, waited).replace(launched=launched)
    return waits.replace(awaited=np.where(gather(events.launch_ns, awaited) <= start, awaited, NONE))


def _syncs(work: Work, activity: Activity) -> Waits:
    spans = activity.spans
    spans = spans.take(np.flatnonzero(spans.name.test(BLOCKING_CALL.search) & (spans.kind == CALL)))
    spans = spans.take(activity.drives[spans.thread])
    waits = _waits_for_work(
        work, spans.timeline, spans.start_ns, spans.end_ns, WaitKind.SYNC, np.full(len(spans), NONE)
    )
    drains, frees = (spans.name.compact().test(call.search) for call in (DRAINING_CALL, FREEING_CALL))
    return waits.replace(drains=drains, kind=np.select([frees, drains], [WaitKind.FREE, WaitKind.DRAIN], WaitKind.SYNC))


def _blocked_launches(work: Work, activity: Activity) -> tuple[Waits, Waits]:
    """Copies that the call itself waits for, as with pageable memory; and launches that found the queue full."""
    events = work.events
    long = (events.launch_duration_ns >= _LEAST_BLOCKED_LAUNCH_NS) & gather(activity.drives, activity.thread, False)
    long &= ~activity.is_handed_on
    returned = events.launch_ns + events.launch_duration_ns

    def waits(rows: Array, kind: int) -> Waits:
        return _waits_for_work(work, events.timeline[rows], events.launch_ns[rows], returned[rows], kind, rows)

    copies = waits(np.flatnonzero(long & (events.kind == COPY) & (events.start_ns < returned)), WaitKind.SYNC)
    queued = waits(np.flatnonzero(long & (events.start_ns >= returned)), WaitKind.QUEUE)
    woke = queued.end_ns - events.end_ns[queued.awaited] < _WAKE_NS
    turn = np.argsort(order_by(events.timeline, events.launch_ns)) if woke.any() else np.zeros(len(events), int)
    is_full = (queued.waited_ns > 0) & woke & (turn[queued.launched] - turn[queued.awaited] >= _LEAST_QUEUE)
    return copies.take(copies.waited_ns > 0), queued.take(is_full)


def _calls_that_communicate(work: Work) -> Waits:
    """Communication that is its own launch call, as MPI's is, holds its thread for as long as it lasts."""
    events = work.events
    is_call = (events.launch_ns == events.start_ns) & (events.launch_duration_ns == events.duration_ns)
    rows = np.flatnonzero(is_call & (events.kind == COMM) & (events.duration_ns > 0))
    start, took = events.start_ns[rows], events.duration_ns[rows]
    return Waits.of(events.timeline[rows], start, start + took, WaitKind.CALL, rows, took).replace(launched=rows)


def _loaders(work: Work, activity: Activity) -> Waits:
    """Where the host waited for a batch, that is when it came. After the last such wait, they came at the same rate."""
    spans = activity.spans.take(np.flatnonzero(activity.spans.name.test(BACKGROUND_LOADER.search)))
    spans = spans.take(activity.drives[spans.thread])
    spans = spans.take(order_by(spans.timeline, spans.start_ns))
    timeline, count, rows = spans.timeline, len(activity.record), np.arange(len(spans))
    if np.any(inline := activity.record[timeline] == HostRecord.INLINE):  # the operators that unpack a batch are work
        events = work.events
        first = last_at_or_before(events.timeline, -events.start_ns, timeline, -(spans.start_ns + spans.end_ns) // 2)
        unpacks = np.minimum(gather(events.start_ns, first, spans.end_ns), spans.end_ns)
        spans = spans.replace(end_ns=np.where(inline, unpacks, spans.end_ns))
    waited = (spans.end_ns - spans.start_ns) * (spans.end_ns - spans.start_ns >= _LEAST_LOADER_WAIT_NS)
    first, last = (fold(timeline[waited > 0], rows[waited > 0], count)[timeline] for fold in (min_by, max_by))
    later = np.flatnonzero((first < last) & (rows > last))
    first, last = first[later], last[later]
    came = spans.end_ns[last] + (spans.end_ns[last] - spans.end_ns[first]) * (later - last) // (last - first)
    ready = np.zeros(len(spans), np.int64)
    ready[later] = np.maximum(spans.start_ns[later] - came, 0)
    waits = Waits.of(timeline, spans.start_ns, spans.end_ns, WaitKind.LOADER, np.full(len(spans), NONE), waited)
    return waits.replace(ready_ns=ready).take((waited > 0) | np.isin(rows, later))


def _silences(work: Work, activity: Activity) -> Waits:
    """Where the host's calls are not recorded, it waited if it did nothing until just after some work had ended."""
    events, spans = work.events, activity.spans
    inline = activity.record == HostRecord.INLINE
    unrecorded = inline | (activity.record == HostRecord.LAUNCHES)
    rows = np.flatnonzero(unrecorded[events.timeline] & (events.launch_ns != NONE))
    spans = spans.take(np.flatnonzero(unrecorded[spans.timeline] & activity.drives[spans.thread]))
    ran = rows[inline[events.timeline[rows]] & (events.kind[rows] < COMM)]
    timeline = np.concatenate([events.timeline[rows], events.timeline[ran], spans.timeline, spans.timeline])
    times = np.concatenate([events.launch_ns[rows], events.end_ns[ran], spans.start_ns, spans.end_ns])
    order = order_by(timeline, times)
    timeline, times = timeline[order], times[order]
    quiet = np.flatnonzero((timeline[1:] == timeline[:-1]) & (np.diff(times) >= _LEAST_SILENCE_NS))
    timeline, start, end = timeline[quiet], times[quiet], times[quiet + 1]

    rows = rows[~inline[events.timeline[rows]] | (events.kind[rows] == COMM)]
    soon = gather(rows, last_at_or_before(events.timeline[rows], -events.end_ns[rows], timeline, -end))
    lateness = _RAGGED_END * (gather(events.end_ns, soon) - end)
    is_ragged = inline[timeline] & (soon >= 0) & (lateness <= np.minimum(end - start, gather(events.duration_ns, soon)))
    awaited = np.where(is_ragged, soon, _last_ended(work, rows, timeline, end))
    waited = np.minimum(gather(events.end_ns, awaited), end) - start
    wake = np.where(inline[timeline], np.maximum(_THREAD_WAKE_NS, waited // _RAGGED_END), _WAKE_NS)
    found = (awaited >= 0) & (waited > 0) & (end - start - waited <= wake)
    found &= gather(events.launch_ns, awaited) <= start
    return Waits.of(timeline, start, end, WaitKind.SILENCE, awaited, waited).take(found)
