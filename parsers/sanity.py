"""Removes what a profiler cannot have measured. Not for users' own tables, which may start at zero and overlap."""

import numpy as np

from commscope.arrays import NONE, gather, group_ids, last_at_or_before, order_by
from commscope.events import Events
from commscope.notes import Note, warning
from commscope.vocabulary import HOST

_FAR_FROM_ZERO = 10  # times the length of the trace
_MANY_EVENTS = 5  # real overlaps on a stream are slight, and reach one or two neighbours


def clean_device_events(events: Events, zero_ns: int = 0) -> tuple[Events, list[Note]]:
    """`zero_ns` is what a time stamp of 0 became, if a base has been added."""
    is_work = events.kind < HOST
    at_zero = events.start_ns == zero_ns
    timed = events.take(is_work & ~at_zero & (events.duration_ns >= 0))
    far = False
    if len(timed) and at_zero.any():
        length = max(int(np.ptp(timed.start_ns)) + int(np.median(timed.duration_ns)), 10**8)
        far = int(timed.start_ns.min()) - zero_ns > _FAR_FROM_ZERO * length or timed.start_ns.min() > zero_ns + 10**12
    impossible = (events.duration_ns < 0) | (at_zero & far)
    dropped = np.count_nonzero(impossible & is_work)
    events, clipped = _clip(events.take(~impossible) if impossible.any() else events)
    return events, [
        warning(
            "dropped_events", "Device events with a negative length or a zero time stamp were dropped.", int(dropped)
        ),
        warning("clipped_events", "Device events that ran past many later ones on their stream were clipped.", clipped),
    ]


def _clip(events: Events) -> tuple[Events, int]:
    rows = np.flatnonzero((events.kind < HOST) & (events.stream.codes >= 0))
    stream, _ = group_ids(events.timeline[rows], events.stream.codes[rows])
    order = order_by(stream, events.start_ns[rows], -events.duration_ns[rows])
    rows, stream = rows[order], stream[order]
    start, end, launch = events.start_ns[rows], events.end_ns[rows], events.launch_ns[rows]
    suspects = np.flatnonzero((stream[1:] == stream[:-1]) & (start[1:] < end[:-1]))
    if not len(suspects):
        return events, 0
    last_spanned = last_at_or_before(stream, start, stream[suspects], end[suspects] - 1)
    # The branches of one graph launch do run side by side, and may all be drawn on the launching stream.
    same_launch = (launch[suspects] != NONE) & (gather(launch, last_spanned) == launch[suspects])
    suspects = suspects[(last_spanned - suspects >= _MANY_EVENTS) & ~same_launch]
    duration = events.duration_ns.copy()
    duration[rows[suspects]] = start[suspects + 1] - start[suspects]
    return events.replace(duration_ns=duration), len(suspects)
