"""How the host holds the device's work back: what the dependency graph needs to know of launches and waits."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from commscope.analysis.reduce.buckets import Work
from commscope.analysis.reduce.host.activity import Activity, launch_returned_ns
from commscope.analysis.reduce.host.waits import Waits
from commscope.analysis.reduce.tables import HostRecord, WaitKind
from commscope.columnar.groupby import (
    NONE,
    Array,
    first_by,
    gather,
    last_at_or_before,
    min_by,
    ordinals,
    run_starts,
    sum_by,
)

_LATENCY_NS = 5000  # from a launch call's return to its work's start on an idle device
_MERGED_WAITS_NS = 1_000_000  # a full queue holds more work than this, so the host may lag by so much unnoticed
_HAND_OVER_NS = 200_000  # a launch that stays longer in a task queue is behind one that waits for the device


class Launches(Struct, frozen=True):
    """The host's own clock stands still while it waits, and ticks once at each wait to keep them in order."""

    # By work event. NONE where no launch holds it back.
    ready_ns: Array  # when it could have started, had the device been free; on the work's axis
    host_ns: Array  # when it was launched, on the host's own clock
    waits_before: Array  # how many of `waits` come before its launch
    waits: Waits  # those that the graph has
    wait_host_ns: Array

    @staticmethod
    def of(work: Work, activity: Activity, waits: Waits) -> Launches:
        events, timelines = work.events, len(work.axis.begins)
        inline = activity.record == HostRecord.INLINE
        # In a CPU run the graph already has the thread's waits for collectives, as edges.
        waits = waits.take(~inline[waits.timeline] | ((waits.kind == WaitKind.LOADER) & (waits.waited_ns > 0)))
        rows = np.flatnonzero(events.launch_ns != NONE)
        timeline, launch = events.timeline[rows], np.minimum(events.launch_ns[rows], events.start_ns[rows])
        origin = min_by(np.append(timeline, waits.timeline), np.append(launch, waits.start_ns), timelines)
        # Another thread may launch during a wait. That counts as before it.
        before = last_at_or_before(waits.timeline, waits.start_ns + np.maximum(waits.waited_ns, 1), timeline, launch)

        ticks = waits.waited_ns - 1
        stood = np.cumsum(ticks)
        stood -= (stood - ticks)[first_by(waits.timeline, timelines)[waits.timeline]]
        wait_host = waits.start_ns - origin[waits.timeline] - (stood - ticks)
        host = np.maximum(launch - origin[timeline] - gather(stood, before, 0), gather(wait_host, before) + 1)
        begun = last_at_or_before(waits.timeline, waits.start_ns, timeline, launch)
        host = np.where(begun > before, gather(wait_host, begun), host)

        ready = launch_returned_ns(events)
        blocked = waits.launched[waits.launched >= 0]
        ready[blocked] = events.launch_ns[blocked]
        ready = np.where(activity.is_handed_on, np.minimum(ready, events.launch_ns + _HAND_OVER_NS), ready)
        ready = np.minimum(ready[rows] + _LATENCY_NS, events.start_ns[rows])
        # There the thread is the device too, and only the first work after a loader's wait is held from outside.
        held = ~inline[timeline] | ((before >= 0) & (ordinals(before) == 0))
        ready = np.where(inline[timeline], np.minimum(gather(waits.end_ns, before), ready), ready)

        waits, kept = _without_repeats(waits)
        columns = np.full((3, len(events)), NONE)
        columns[:2, rows[held]] = np.maximum(work.axis.place(timeline, ready), 0)[held], host[held]
        columns[2, rows] = gather(np.cumsum(kept), before, 0)
        return Launches(columns[0], columns[1], columns[2], waits, wait_host[kept])


def _without_repeats(waits: Waits) -> tuple[Waits, Array]:
    """A full queue blocks launch after launch. Of short waits in a row the last stands for all, with their sum."""
    is_queue = waits.kind == WaitKind.QUEUE
    earlier = np.cumsum(waits.waited_ns) - waits.waited_ns
    earlier = (earlier - earlier[np.searchsorted(waits.timeline, waits.timeline)]) // _MERGED_WAITS_NS
    run = np.cumsum(run_starts(waits.timeline, is_queue, earlier) | ~is_queue) - 1
    kept = np.diff(run, append=NONE) != 0
    return waits.take(kept).replace(waited_ns=sum_by(run, waits.waited_ns, int(kept.sum()))), kept
