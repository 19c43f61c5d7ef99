"""Timelines of single steps for the report: a few ranks, on aligned clocks, at a bounded number of spans."""

import numpy as np

from commscope.analysis.buckets import Buckets, Work
from commscope.analysis.evidence import Closeup, segment_bounds
from commscope.analysis.joined import Joined
from commscope.analysis.wording import in_group
from commscope.arrays import Array, distinct
from commscope.events import Events
from commscope.intervals import Cover
from commscope.units import shorten
from commscope.visuals import Arrow, Lane, Span, StepView
from commscope.vocabulary import ANNOTATION_RULE, COMM, HOST, OPS

_MOST_LANES = 12
_MOST_SPANS = 300  # of one kind on one lane
_MOST_HOST_SPANS = 8
_MOST_ARROWS = 3  # a meeting


def choose_lanes(joined: Joined, origins: list[int], meetings: list[int]) -> Array:
    """Culprits, the ranks in the chains of waits, and then ranks from all over the job."""
    run = joined.run
    wanted = [origin for origin in origins[:4] if origin >= 0]
    for meeting in meetings:
        events = joined.members_of(meeting)
        wanted += run.comm_member[
            [joined.meetings.last[meeting], events[np.argmax(joined.waits.wait_ns[events])]]
        ].tolist()
    timed = distinct(run.timeline_member[run.has_comm])
    wanted += timed[np.linspace(0, len(timed) - 1, min(len(timed), _MOST_LANES)).round().astype(int)].tolist()
    return np.array(sorted(list(dict.fromkeys(wanted))[:_MOST_LANES]), np.int64)


def lane_segments(joined: Joined, lanes: Array, slot: int) -> Array:
    run = joined.run
    rows = np.flatnonzero((run.segment_slot == slot) & (run.tables.segments.window_ns > 0))
    rows = rows[np.isin(run.segment_member[rows], lanes)]
    ordered: Array = rows[np.argsort(run.segment_member[rows])]
    return ordered


def step_view(
    joined: Joined, closeup: Closeup, lanes: Array, slot: int, meetings: list[int], typical: bool
) -> StepView:
    run, clocks, segments = joined.run, joined.matching.clocks, lane_segments(joined, lanes, slot)
    members, (starts, _) = run.segment_member[segments], segment_bounds(run, segments)
    aligned = clocks.island[members] == clocks.island[members[:1]]
    on_clock = clocks.align(members, starts)
    # A rank whose clock is not tied to the others' is drawn from the left edge.
    zero = starts - np.where(aligned, on_clock - on_clock[aligned].min(initial=np.iinfo(np.int64).max), 0)
    drawn, resolution = [], 0
    for segment, member, is_aligned, origin in zip(
        segments.tolist(), members.tolist(), aligned.tolist(), zero, strict=True
    ):
        events = closeup.during(segment)
        spans, merged_ns = _spans(events.replace(start_ns=events.start_ns - origin), bool(run.segment_known[segment]))
        drawn.append(Lane(int(run.ranks[member]), run.hosts.at(member), is_aligned, spans))
        resolution = max(resolution, merged_ns)
    zero_of = dict(zip(members.tolist(), zero.tolist(), strict=True))
    return StepView(
        slot, typical, drawn, [a for meeting in meetings for a in _arrows(joined, meeting, zero_of)], resolution
    )


def _spans(events: Events, has_exposure: bool) -> tuple[list[Span], int]:
    work = events.take(events.kind < HOST)
    placed = Work.of(work.replace(timeline=np.zeros(len(work), np.int32)), 1)
    buckets, shift = Buckets.of(placed), int(placed.axis.shift[0])
    spans, resolution = [], 0
    for kind in ("compute", "fused", "exposed_comm", "exposed_copy") if has_exposure else ():
        cover, merged_ns = _coarsen(getattr(buckets, kind))
        spans += [Span(kind, a - shift, b - a) for a, b in zip(cover.starts.tolist(), cover.ends.tolist(), strict=True)]
        resolution = max(resolution, merged_ns)
    # A host span is of interest for the idling that it covers, more so if the job named it or it covers little else.
    idle_ns = events.duration_ns - buckets.busy.within(events.start_ns + shift, events.end_ns + shift)
    telling = (
        idle_ns * (idle_ns / np.maximum(events.duration_ns, 1)) * (1 + 9 * events.rule.test(ANNOTATION_RULE.__eq__))
    )
    interest = np.where(events.kind == HOST, telling, events.duration_ns)
    for kind, code, most in (("comm", COMM, _MOST_SPANS), ("host", HOST, _MOST_HOST_SPANS)):
        rows = np.flatnonzero(events.kind == code)
        for row in rows[np.argsort(-interest[rows], kind="stable")[:most]].tolist():
            name = in_group(OPS[events.op[row]], events.group.at(row)) if code == COMM else str(events.name.at(row))
            spans.append(Span(kind, int(events.start_ns[row]), int(events.duration_ns[row]), shorten(name, 80)))
    return spans, resolution


def _coarsen(cover: Cover) -> tuple[Cover, int]:
    """Joins spans across the shortest holes until few enough are left. A joined span has their total length."""
    if len(cover.starts) <= _MOST_SPANS:
        return cover, 0
    holes = cover.starts[1:] - cover.ends[:-1]
    longest_closed = int(np.sort(holes)[-_MOST_SPANS])
    first = np.flatnonzero(np.concatenate([[True], holes > longest_closed]))
    return Cover(
        cover.starts[first], cover.starts[first] + np.add.reduceat(cover.ends - cover.starts, first)
    ), longest_closed


def _arrows(joined: Joined, meeting: int, zero_of: dict[int, int]) -> list[Arrow]:
    run, comms, last = joined.run, joined.run.tables.comms, joined.meetings.last[meeting]
    events, wait = joined.members_of(meeting), joined.waits.wait_ns
    events = events[
        np.isin(run.comm_member[events], list(zero_of)) & (4 * wait[events] >= joined.meetings.delay_ns[meeting])
    ]
    arrows = []
    for event in events[:_MOST_ARROWS].tolist() if run.comm_member[last] in zero_of else ():
        since = int(comms.start_ns[event]) - zero_of[int(run.comm_member[event])]
        late, waiting = run.ranks[run.comm_member[[last, event]]].tolist()
        arrows.append(Arrow(late, waiting, since, since + int(wait[event]), OPS[comms.op[event]]))
    return arrows
