"""Removes what a profiler cannot have measured. Not for users' own tables, which may start at zero and overlap."""

import numpy as np

from commscope.columnar.groupby import NONE, Array, gather, group_ids, last_at_or_before, order_by, run_starts
from commscope.model.codes import NoteCode
from commscope.model.events import Events
from commscope.model.notes import Note, noted
from commscope.model.vocabulary import COMM, HOST
from commscope.parsers.common.limits import NAME_CHARACTERS_IN_NOTE
from commscope.result.units import duration, shorten

# An event stamped zero is false if the others start this many times the trace's length later.
_FAR_FROM_ZERO = 10
_LEAST_LENGTH_NS = 10**8  # so that a trace of a few events may still begin within a second of zero
_SURELY_FAR_NS = 1000 * 10**9  # no profiler records one event and then nothing for this long
_MANY_EVENTS = 5  # real overlaps on a stream are slight, and reach one or two neighbours
_DAY_NS = 86_400 * 10**9  # longer than any recording
_BULK = (0.1, 0.9)  # the quantiles of start times, which a few garbled ones cannot move
_ENOUGH_EVENTS = 50  # to tell how long a trace is
_FAR_LONGER = 100  # times the rest of the trace; no real kernel so outlasts all its neighbours together
_LEAST_REST_NS = 10**6  # events that all start at once say nothing of how long a kernel may be


def clean_device_events(events: Events, zero_ns: int = 0) -> tuple[Events, list[Note]]:
    """`zero_ns` is what a time stamp of 0 became, if a base has been added."""
    is_work = events.kind < HOST
    at_zero = events.start_ns == zero_ns
    far = False
    if at_zero.any() and len(timed := events.take(is_work & ~at_zero & (events.duration_ns >= 0))):
        length = max(int(np.ptp(timed.start_ns)) + int(np.median(timed.duration_ns)), _LEAST_LENGTH_NS)
        far = int(timed.start_ns.min()) - zero_ns > min(_FAR_FROM_ZERO * length, _SURELY_FAR_NS)
    impossible = (events.duration_ns < 0) | (at_zero & far)
    dropped = np.count_nonzero(impossible & is_work)
    events = events.take(~impossible) if impossible.any() else events
    strays = _strays(events)
    events, clipped = _clip(events.take(~strays) if strays.any() else events)
    return events, [
        *_overlong(events),
        noted(NoteCode.DROPPED_EVENTS, "Device events stamped days from all others were dropped.", int(strays.sum())),
        noted(
            NoteCode.DROPPED_EVENTS,
            "Device events with a negative length or a zero time stamp were dropped.",
            int(dropped),
        ),
        noted(
            NoteCode.CLIPPED_EVENTS,
            "Device events that ran past many later ones on their stream were clipped.",
            clipped,
        ),
    ]


def _strays(events: Events) -> Array:
    """One garbled time stamp would stretch the window to years, and turn every fraction to zero."""
    strays, is_work = np.zeros(len(events), bool), events.kind < HOST
    if not is_work.any() or np.ptp(events.start_ns[is_work]) < _DAY_NS:
        return strays
    for timeline in np.unique(events.timeline[is_work]):  # each may have a clock of its own
        rows = np.flatnonzero(is_work & (events.timeline == timeline))
        start = events.start_ns[rows]
        early, late = np.quantile(start, _BULK, method="nearest")
        reach = max(_DAY_NS, late - early)
        strays[rows] = (early - start > reach) | (start - late > reach)
    return strays


def _overlong(events: Events) -> list[Note]:
    """A runaway with too little after it on its stream to be clipped. A collective may truly wait that long."""
    rows = np.flatnonzero((events.kind < HOST) & (events.kind != COMM))
    if len(rows) < _ENOUGH_EVENTS:
        return []
    longest = rows[np.argmax(events.duration_ns[rows])]
    length_ns = int(events.duration_ns[longest])
    if length_ns <= _FAR_LONGER * max(int(np.ptp(events.start_ns[rows])), _LEAST_REST_NS):
        return []
    name = shorten(events.name.values[events.name.codes[longest]], NAME_CHARACTERS_IN_NOTE)
    message = (
        f"{name} lasts {duration(length_ns)}, far longer than the rest of the trace. It was kept, but may be false."
    )
    return [noted(NoteCode.OVERLONG_EVENT, message)]


def _clip(events: Events) -> tuple[Events, int]:
    rows = np.flatnonzero((events.kind < HOST) & (events.stream.codes >= 0))
    stream, _ = group_ids(events.timeline[rows], events.stream.codes[rows])
    order = order_by(stream, events.start_ns[rows])
    if not run_starts(stream[order], events.start_ns[rows[order]]).all():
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
    duration_ns = events.duration_ns.copy()
    duration_ns[rows[suspects]] = start[suspects + 1] - start[suspects]
    return events.replace(duration_ns=duration_ns), len(suspects)
