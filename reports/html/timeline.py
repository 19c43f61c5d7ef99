"""The timeline of one step. charts.js expands its compact spans into bars."""

import heapq
from collections import defaultdict

from commscope import units
from commscope.reports.html import charts
from commscope.reports.html.palette import BUCKETS, COLOURS
from commscope.reports.html.parts import Chart, Swatch, sentences
from commscope.visuals import Lane, Span, StepView

# Each kind of span: its name, and the top and height of its band, where lanes are 1 apart. Later ones are drawn on top.
_TRACKS = {
    "host": ("Host span", -0.44, 0.3),
    "comm": ("All communication, hidden or not", 0.3, 0.1),
    **{key: (BUCKETS[key], -0.12, 0.4) for key in reversed(BUCKETS)},
}
_MIDDLE = 0.08  # of the buckets' band
_MOST_ARROWS = 60
_MOST_NAMES = 400


def length_ns(view: StepView) -> int:
    return max((span.start_ns + span.duration_ns for lane in view.lanes for span in lane.spans), default=0)


def timeline_chart(
    title: str, view: StepView, *, axis_ns: int, ranks: int, culprit: int | None, most_spans: int
) -> Chart | None:
    """`axis_ns` lets two timelines share a scale; `ranks` is how many the run has."""
    spans = [(at, span) for at, lane in enumerate(view.lanes) for span in lane.spans if span.kind in _TRACKS]
    if not spans or not axis_ns:
        return None
    kept = spans if len(spans) <= most_spans else heapq.nlargest(most_spans, spans, lambda item: item[1].duration_ns)
    unit_ns, unit = charts.time_unit(axis_ns)
    tracks, names = _tracks(kept)
    waits, arrows = _chain(view, unit_ns)
    lanes = list(range(len(view.lanes)))
    layout = {
        "barmode": "overlay",
        "dragmode": "zoom",
        "uniformtext": {"mode": "hide", "minsize": 9},
        "xaxis": charts.time_axis(unit, range=[0, axis_ns / unit_ns], fixedrange=False),
        "yaxis": {
            "range": [len(lanes) - 0.5, -0.5],
            "tickvals": [at + _MIDDLE for at in lanes],
            "ticktext": [_tick(lane, culprit) for lane in view.lanes],
        },
        "shapes": waits,
        "annotations": arrows,
    }
    lane_names = [charts.label(f"Rank {lane.rank}" + (f" on {lane.host}" if lane.host else "")) for lane in view.lanes]
    timeline = {"tracks": tracks, "names": names, "lanes": lane_names, "unit_ns": unit_ns}
    legend = [Swatch(track["kind"], track["label"]) for track in reversed(tracks)]
    legend += [Swatch("chain", "A wait, pointing to the rank that came late")] * bool(arrows)
    caption = sentences(
        "Drag to zoom.",
        f"Showing {len(lanes)} of {ranks:,} ranks." if len(lanes) < ranks else "",
        "* This clock could not be aligned with the others." if not all(lane.aligned for lane in view.lanes) else "",
        f"Stretches under {units.duration(view.resolution_ns)} are merged." if view.resolution_ns else "",
        f"Only the longest {len(kept):,} of {len(spans):,} stretches are drawn." if len(kept) < len(spans) else "",
    )
    height = len(lanes) * (64 if len(lanes) <= 2 else 40) + 36
    return Chart(title, {"layout": layout, "timeline": timeline}, height, caption, legend, zoomable=True)


def _tracks(spans: list[tuple[int, Span]]) -> tuple[list[charts.Spec], list[str]]:
    """Spans as [lane, start, length, name], longest first so that nested ones stay visible, and the names."""
    names: dict[str | None, int] = {None: 0}
    by_kind = defaultdict(list)
    for at, span in sorted(spans, key=lambda item: -item[1].duration_ns):
        name = names.setdefault(span.name, len(names)) if len(names) < _MOST_NAMES else names.get(span.name, 0)
        by_kind[span.kind].append((at, span.start_ns, span.duration_ns, name))
    tracks = [
        {"kind": kind, "label": name, "colour": COLOURS[kind], "offset": top, "width": height, "spans": by_kind[kind]}
        for kind, (name, top, height) in _TRACKS.items()
        if kind in by_kind
    ]
    return tracks, [charts.label(name or "") for name in names]


def _tick(lane: Lane, culprit: int | None) -> str:
    name = f"rank {lane.rank}" + ("" if lane.aligned else "*")
    return f"<b>{name}<br>culprit</b> " if lane.rank == culprit else f"{name} "


def _chain(view: StepView, unit_ns: int) -> tuple[list[charts.Spec], list[charts.Spec]]:
    """A line along each wait, and from its end an arrow to the rank that it waited for."""
    y = {lane.rank: at + _MIDDLE for at, lane in enumerate(view.lanes)}
    drawable = [arrow for arrow in view.arrows if arrow.late_rank in y and arrow.waiting_rank in y]
    waits, arrows = [], []
    for arrow in heapq.nlargest(_MOST_ARROWS, drawable, lambda arrow: arrow.until_ns - arrow.since_ns):
        since, until, waiting = arrow.since_ns / unit_ns, arrow.until_ns / unit_ns, y[arrow.waiting_rank]
        waits.append({"type": "line", "x0": since, "x1": until, "y0": waiting, "y1": waiting, "line": {"width": 1.2}})
        tail = {"ax": until, "ay": waiting, "axref": "x", "ayref": "y"}
        arrows.append({"x": until, "y": y[arrow.late_rank], "text": "", "arrowhead": 2, "arrowwidth": 1.4, **tail})
    return waits, arrows
