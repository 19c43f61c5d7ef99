"""Finds the step markers of a trace and gives each piece of work the step that launched it."""

import re
from functools import lru_cache

import numpy as np

from commscope.columnar.groupby import (
    NONE,
    Array,
    count_by,
    gather,
    group_ids,
    last_at_or_before,
    min_by,
    order_by,
    ordinals,
)
from commscope.columnar.intervals import enclosing
from commscope.model.batches import DRAFT_MARKER, SGLANG_MARKER, VLLM_MARKER, by_batch
from commscope.model.codes import NoteCode
from commscope.model.events import Events
from commscope.model.iterations import draft_spans, is_draft_pass, steps_between_markers
from commscope.model.notes import Note, noted
from commscope.model.vocabulary import HOST, STEP

# The first of these that a rank has marks its steps. The flag says whether the name holds the step's number.
_MARKERS = ((re.compile(r"^ProfilerStep#\d"), True), (VLLM_MARKER, False), (SGLANG_MARKER, False))


@lru_cache(maxsize=16384)
def may_mark_steps(name: str, marker: re.Pattern[str] | None) -> bool:
    """Whether a parser must keep a host span of this name, however short it is."""
    patterns = [marker] if marker else [DRAFT_MARKER, *(pattern for pattern, _ in _MARKERS)]
    return any(pattern.search(name) for pattern in patterns)


def assign_steps(
    events: Events, timelines: int, marker: re.Pattern[str] | None, host: Events | None = None
) -> tuple[Events, list[Note]]:
    """Steps that the input states are kept, unless `marker` asks for others. `host` has further spans."""
    is_work = events.kind < HOST
    stated = bool(np.any(events.step[is_work] >= 0))
    if stated and not marker and not np.any(events.kind == STEP):
        return events, []
    if marker:
        kind = np.where(is_work, events.kind, HOST).astype(np.int8)
        events, stated = events.replace(kind=kind, step=np.full(len(events), NONE)), False
    may_draft = not marker and any(map(SGLANG_MARKER.search, events.name.values))
    drafts = draft_spans(events, host) if may_draft else Events.make(0)
    patterns = ((marker, True),) if marker else () if stated else _MARKERS
    events = _promote_markers(events, timelines, patterns, is_draft_pass(events, drafts))
    markers = events.take(events.kind == STEP)
    if marker and not len(markers):
        return events, [noted(NoteCode.NO_STEP_MARKER, f"No host span matches the step marker {marker.pattern!r}.")]
    if stated or not len(markers):
        return events, []
    iterations = markers.take(by_batch(markers.name, lambda _: not marker, bool))
    more = ("duration_ns", "kind", "direction") if len(iterations) else ()
    step, work = events.step.copy(), events.only("timeline", "stream", "start_ns", "launch_ns", *more).take(is_work)
    step[is_work], unlaunched, adopted = _steps_by_launch(work, markers, iterations, drafts, timelines)
    between = (
        "Work that was launched between a server's markers, such as sampling and drafts, counts with an iteration."
    )
    message = "Device events have no launch call; each takes the step of the work before it on its stream, if any."
    return events.replace(step=step), [
        noted(NoteCode.NO_LAUNCH, message, unlaunched),
        noted(NoteCode.BETWEEN_MARKERS, between, adopted),
    ]


def _promote_markers(
    events: Events, timelines: int, patterns: tuple[tuple[re.Pattern[str], bool], ...], barred: Array
) -> Events:
    kind, step = events.kind.copy(), events.step.copy()
    context = np.flatnonzero((kind >= HOST) & ~barred)
    context = context[order_by(events.start_ns[context])]
    names, timeline = events.name[context].compact(), events.timeline[context]
    numbered = kind[context] == STEP
    for pattern, has_number in patterns:
        unmarked = count_by(timeline[kind[context] == STEP], timelines) == 0
        found = names.test(pattern.search) & unmarked[timeline]
        kind[context[found]] = STEP
        numbered |= found & has_number
    is_marker = kind[context] == STEP
    rows, timeline = context[is_marker], timeline[is_marker]
    number = np.where(numbered, names.map(_last_number), NONE)[is_marker]
    number = np.where(step[rows] >= 0, step[rows], number)
    # Numbers in names are used only if they tell a rank's steps apart.
    usable = (number >= 0) & ((ordinals(timeline, number) == 0) | (step[rows] >= 0))
    counted = count_by(timeline[~usable], timelines) > 0
    step[rows] = np.where(counted[timeline], ordinals(timeline), number)
    return events.replace(kind=kind, step=step)


def _last_number(name: str) -> int:
    match = re.search(r"(\d{1,15})\W*$", name)
    return int(match[1]) if match else NONE


def _steps_by_launch(
    work: Events, markers: Events, iterations: Events, drafts: Events, timelines: int
) -> tuple[Array, int, int]:
    """With how many have no launch, and how many lie between the markers of a server's `iterations`."""
    launched = work.launch_ns != NONE
    # Where no launch was recorded at all, the work's own start is all there is to go by.
    placed = launched | (count_by(work.timeline[launched], timelines) == 0)[work.timeline]
    when = np.where(launched, work.launch_ns, work.start_ns)
    last_instant = markers.end_ns - 1
    step = gather(markers.step, enclosing(markers.timeline, markers.start_ns, last_instant, work.timeline, when))
    adopted = 0
    if len(iterations):
        rows = np.flatnonzero(placed & np.isin(work.timeline, iterations.timeline))
        whole = steps_between_markers(work.take(rows), when[rows], step[rows], iterations, drafts, timelines)
        adopted, step[rows] = int(np.count_nonzero(whole != step[rows])), whole
    if not placed.all():
        stream, streams = group_ids(work.timeline, work.stream.codes)
        has_launches = min_by(stream[placed], work.start_ns[placed], streams) <= work.start_ns.max()
        rest, starts = ~placed, work.start_ns
        on_stream = last_at_or_before(stream[placed], starts[placed], stream[rest], starts[rest])
        on_device = last_at_or_before(work.timeline[placed], starts[placed], work.timeline[rest], starts[rest])
        step[rest] = gather(step[placed], np.where(has_launches[stream[rest]], on_stream, on_device))
    return step, int(np.count_nonzero(~placed)), adopted
