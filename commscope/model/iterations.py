"""A server marks only its model's pass. This gives the work between two markers to the iteration that it is part of."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from commscope.columnar.groupby import (
    NONE,
    Array,
    argmin_by,
    count_by,
    gather,
    last_at_or_before,
    max_by,
    median_by,
    min_by,
    order_by,
    ordinals,
    run_starts,
)
from commscope.columnar.intervals import Axis, enclosing, reach_before
from commscope.model.batches import DRAFT_PASS, SGLANG_MARKER, by_batch
from commscope.model.events import Events
from commscope.model.vocabulary import COMM, HOST, P2P

LEAST_REQUEST_WAIT_NS = 10_000_000  # a scheduler needs less between the chunks of one prompt
_LEAST_GAPS = 3  # for their median to be a usual one
_NEVER = np.iinfo(np.int64).max


def draft_spans(events: Events, host: Events | None) -> Events:
    """`host` has the spans that the parser kept apart."""
    names = ("timeline", "name", "start_ns", "duration_ns")
    tables = [events] if host is None else [events, host]
    return Events.concat(
        [own.only(*names).take((own.kind == HOST) & own.name.test(DRAFT_PASS.search)) for own in tables]
    )


def is_draft_pass(events: Events, drafts: Events) -> Array:
    """By event. Some releases mark a draft model's passes as they do the target's."""
    found = np.zeros(len(events), bool)
    if len(drafts):
        rows = np.flatnonzero((events.kind == HOST) & events.name.test(SGLANG_MARKER.search))
        last_instant, asked = drafts.end_ns - 1, (events.timeline[rows], events.start_ns[rows])
        found[rows] = enclosing(drafts.timeline, drafts.start_ns, last_instant, *asked) >= 0
    return found


class _Gaps(Struct, frozen=True):
    """Gap `g` follows marker `g`. After those comes one for each timeline, which leads up to its first marker."""

    markers: Events  # in order
    previous: Array  # by gap: a marker, or NONE
    following: Array
    before: Array  # by marker: the gap that leads up to it

    @staticmethod
    def of(markers: Events, timelines: int) -> _Gaps:
        markers, own = markers.take(order_by(markers.timeline, markers.start_ns)), np.arange(len(markers))
        before = np.where(run_starts(markers.timeline), len(markers) + markers.timeline, own - 1)
        following = np.full(len(markers) + timelines, NONE)
        following[before] = own
        return _Gaps(markers, np.append(own, np.full(timelines, NONE)), following, before)

    def __len__(self) -> int:
        return len(self.previous)

    def at(self, timeline: Array, when_ns: Array) -> Array:
        found = last_at_or_before(self.markers.timeline, self.markers.start_ns, timeline, when_ns)
        return np.where(found >= 0, found, len(self.markers) + timeline)


def steps_between_markers(
    work: Events, when_ns: Array, step: Array, markers: Events, drafts: Events, timelines: int
) -> Array:
    """`step` is by work event, as the markers alone give it, and `when_ns` is its launch.

    What follows vLLM's marker is its sampling and drafting. SGLang also drafts and prepares a batch before its marker.
    """
    gaps, order = _Gaps.of(markers, timelines), order_by(work.timeline, when_ns, work.start_ns)
    work, when_ns, is_loose = work.take(order), when_ns[order], step[order] < 0
    gap, place, names = gaps.at(work.timeline, when_ns), np.arange(len(work)), gaps.markers.name
    is_call = (work.kind == COMM) & (work.direction != P2P)
    marked_calls = count_by(gap[~is_loose & is_call], len(gaps))
    # A marker's first work closes the gap before it.
    closes = ~is_loose & run_starts(gap, is_loose)
    gap = np.where(is_loose, gap, gather(gaps.before, np.where(closes, gap, NONE)))

    # With requests in flight a pause is a stall, and lies within an iteration.
    in_flight = gather(by_batch(names, lambda batch: batch.decodes != 0, bool), gaps.following, False)
    pauses = (gap >= 0) & (_idle_before_ns(work, timelines) >= LEAST_REQUEST_WAIT_NS) & ~in_flight[gap]
    opening = _openings(gaps, gap, when_ns, pauses, is_call & is_loose)
    opening = np.where((drafted := _draft_starts(gaps, drafts)[gap]) < _NEVER, when_ns >= drafted, opening)
    closing = is_loose & ~opening & (place < min_by(gap[pauses], place[pauses], len(gaps))[gap])
    closing &= ~_holds_dummy_batch(gaps, count_by(gap[closing & is_call], len(gaps)), marked_calls, timelines)[gap]

    marker = np.select([closing, is_loose & opening], [gaps.previous[gap], gaps.following[gap]], NONE)
    whole = step.copy()
    whole[order[is_loose]] = gather(gaps.markers.step, marker[is_loose])
    return whole


def _idle_before_ns(work: Events, timelines: int) -> Array:
    axis = Axis.of(work.timeline, work.start_ns, work.end_ns, timelines)
    starts = axis.place(work.timeline, work.start_ns)
    idle: Array = starts - reach_before(starts, starts + work.duration_ns)
    return idle


def _openings(gaps: _Gaps, gap: Array, when_ns: Array, pauses: Array, is_call: Array) -> Array:
    """By event: whether it prepares SGLang's next batch.

    That is what follows a wait for requests, or else the host's longest pause. Only what follows the gap's last
    collective is split by the host's timing, so that every rank counts a collective in the same step.
    """
    place, count = np.arange(len(gap)), len(gaps)
    rows = np.flatnonzero((gap >= 0) & (place > max_by(gap[is_call], place[is_call], count)[gap]))
    longest = gather(rows, argmin_by(gap[rows], -np.diff(when_ns, prepend=when_ns[:1])[rows], count), _NEVER)
    last_pause = max_by(gap[pauses], place[pauses], count)
    prepares = gather(by_batch(gaps.markers.name, lambda batch: not batch.is_whole, bool), gaps.following, False)
    cut = np.where(prepares & (gaps.previous >= 0), np.where(last_pause >= 0, last_pause, longest), _NEVER)
    opens: Array = place >= cut[gap]
    return opens


def _draft_starts(gaps: _Gaps, drafts: Events) -> Array:
    """By gap: when the drafting began that the next marker verifies."""
    drafts = drafts.take(order_by(drafts.timeline, drafts.start_ns))
    gap, names = gaps.at(drafts.timeline, drafts.start_ns), gaps.markers.name
    is_stage, is_pass = drafts.name.test("draft".__eq__), drafts.name.test(lambda name: "extend" not in name.lower())
    # After a prefill, the draft model's first pass is a prefill too.
    is_pass &= ordinals(gap) >= gather(
        by_batch(names, lambda batch: batch.has_prefill, bool), gaps.previous[gap], False
    )
    stage, first = (min_by(gap[rows], drafts.start_ns[rows], len(gaps)) for rows in (is_stage, is_pass))
    verifies = gather(by_batch(names, lambda batch: batch.speculates, bool), gaps.following, False)
    return np.where(stage < _NEVER, stage, np.where(verifies, first, _NEVER))


def _holds_dummy_batch(gaps: _Gaps, calls: Array, marked_calls: Array, timelines: int) -> Array:
    """By gap. An idle vLLM rank joins its peers' collectives in whole passes that it does not mark.

    A draft model may make as many calls, but it does so after every iteration.
    """
    timeline, count = gaps.markers.timeline, len(gaps.markers)
    usual = median_by(timeline, calls[:count], timelines) * (count_by(timeline, timelines) >= _LEAST_GAPS)
    is_vllm = by_batch(gaps.markers.name, lambda batch: batch.is_whole, bool)
    found = is_vllm & (calls[:count] >= marked_calls[:count]) & (calls[:count] > usual[timeline])
    return np.append(found, np.zeros(timelines, bool))
