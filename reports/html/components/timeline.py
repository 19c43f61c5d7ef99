"""The timelines' data, packed for assets/timeline/model.js, and the links that lead into it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from commscope.columnar.columns import Labels
from commscope.columnar.groupby import NONE, Array, max_by, order_by, run_starts
from commscope.model.kernels.classify import function_name
from commscope.model.program_places import is_wrapper
from commscope.model.vocabulary import HOST, KINDS
from commscope.reports.html.components.palette import BUCKETS, COLOURS, DARK, SPAN_KINDS, bucket_names
from commscope.reports.html.components.parts import LONGEST_NAME, Swatch, Timeline, clean, sentences
from commscope.result import units
from commscope.result.phrases import REASON_PHRASES
from commscope.result.schema import Document
from commscope.result.timelines import BAR_KINDS, EXPOSED_WAIT, Bars, Spot, View

_TEXT_BYTES = 600_000  # of names on a page
_LONGEST_NAME, _SHORTEST_NAME = 500, 40  # characters; the more names there are, the shorter they are cut
_PYTHON = BAR_KINDS.index("python")
_UNNAMED_STREAMS = dict(zip(KINDS, ("compute", "compute", "communication", "copies"), strict=False))
_LEGEND = {
    **{kind: BUCKETS[kind] for kind in ("exposed_wait", "exposed_transfer", "exposed_comm", "compute", "fused")},
    "copy": "Copy",
    "comm": "Communication, hidden or not",
    **{kind: f"Host: {name if kind == 'python' else name.lower()}" for kind, name in SPAN_KINDS.items()},
}
_HOW_TO = (
    "Click a rank to open its streams and its host's stacks, and a bar or a gap for its details. Drag to zoom, or hold "
    "Ctrl and scroll; hold Shift to pan. Faded parts belong to the steps before and after."
)


def link_to(spot: Spot) -> str:
    return f"at.{spot.view}.{spot.lane}.{spot.kind}.{spot.start_ns}.{spot.end_ns}"


def link_to_rank(views: Sequence[View], view: int, rank: int | None) -> str | None:
    """To its whole step in that view, if it is drawn there."""
    return next((f"rank.{view}.{at}" for at, lane in enumerate(views[view].lanes) if lane.rank == rank), None)


def timeline(views: Sequence[View], shown: list[int]) -> Timeline:
    kinds = {BAR_KINDS[kind] for at in shown for kind in np.flatnonzero(np.bincount(views[at].bars.kind)).tolist()}
    names = _LEGEND | bucket_names(kinds & BUCKETS.keys())
    legend = [Swatch(_colour(kind), name) for kind, name in names.items() if kind in kinds]
    legend += [Swatch("idle", BUCKETS["idle"])] * any(lane.has_exposure for at in shown for lane in views[at].lanes)
    legend += [Swatch("chain", "A wait, pointing to the rank that came late")] * any(views[at].arrows for at in shown)
    return Timeline(shown, _HOW_TO, legend)


def _colour(kind: str) -> str:
    return "exposed_copy" if kind == "copy" else kind


def view_name(document: Document, view: View) -> str:
    """For the middle of a sentence."""
    if view.step_index is None:
        return "a stretch outside the steps"
    step = document.steps[view.step_index].step
    return "the capture" if step is None else f"step {step}"


def view_title(document: Document, view: View) -> str:
    name = view_name(document, view)
    if view.role == "close_up" or view.step_index is None:
        return f"Close-up of rank {view.lanes[0].rank} in {name}"
    step, is_typical = document.steps[view.step_index], view.role == "typical" and len(document.steps) > 1
    remark = f", a typical {step.phase or 'one'}" if is_typical else ""
    return f"{'Whole capture' if step.step is None else name.capitalize()}{remark}: {units.duration(step.duration_ns)}"


def timeline_data(document: Document, views: Sequence[View], site_nodes: Mapping[str, str]) -> dict[str, Any] | None:
    """`site_nodes` has the link to each site's box in the tree."""
    if not views:
        return None
    texts = _Texts(views)
    packed = [_view(document, view, texts) for view in views]
    return {
        "views": packed,
        "texts": texts.shown,
        "library_frames": texts.library_frames,
        "site_nodes": {texts.known[label]: node for label, node in site_nodes.items() if label in texts.known},
        "kinds": BAR_KINDS,
        "colours": {kind: COLOURS[_colour(kind)] for kind in (*BAR_KINDS, "idle")},
        "dark_kinds": [kind for kind in BAR_KINDS if _colour(kind) in DARK],
    }


class _Texts:
    """Every text once. If the bars' names do not all fit, those that links lead to come first, then the device's,
    then the longest bars'."""

    def __init__(self, views: Sequence[View]) -> None:
        self.shown: list[str] = []
        self.known: dict[str, int] = {}
        self.library_frames: list[int] = []
        names = Labels.concat([view.bars.name for view in views])
        kind, length = (np.concatenate([getattr(view.bars, c) for view in views]) for c in ("kind", "duration_ns"))
        on_device, longest, is_frame = (
            max_by(names.codes, column, len(names.values)) for column in (kind < HOST, length, kind == _PYTHON)
        )
        key_names = frozenset[str]().union(*(view.key_names for view in views))
        is_key, room = np.array([name in key_names for name in names.values], bool), _TEXT_BYTES
        most = min(max(room // max(len(names.values), 1), _SHORTEST_NAME), _LONGEST_NAME)
        for code in np.lexsort((longest, on_device, is_key))[::-1].tolist():
            name = names.values[code]
            text = clean(f"{function_name(name)} [{name}]" if name.startswith("_Z") else name, most)
            room -= len(text.encode()) + len("u003c") * text.count("<")
            if room < 0:
                break
            if is_frame[code] and is_wrapper(name):
                self.library_frames.append(len(self.shown))
            self._add(name, text)

    def _add(self, whole: str, text: str) -> int:
        self.known[whole] = len(self.shown)
        self.shown.append(text)
        return self.known[whole]

    def of(self, labels: Labels) -> Array:
        """For texts of which a page has few: streams, threads, groups and sites."""
        return labels.compact().map(
            lambda t: self.known[t] if t in self.known else self._add(t, clean(t, LONGEST_NAME))
        )

    def of_names(self, names: Labels) -> Array:
        return names.map(lambda name: self.known.get(name, NONE))


def _view(document: Document, view: View, texts: _Texts) -> dict[str, Any]:
    calls, is_host = view.calls, (view.bars.kind >= HOST) & (view.bars.kind < EXPOSED_WAIT)
    postmortem = next((p for p in document.postmortems if p.step_index == view.step_index and p.culprit), None)
    step = None if view.step_index is None else document.steps[view.step_index].step
    blamed = [postmortem.culprit] if postmortem else [c for c in document.stragglers.culprits if step in c.steps]
    culprits = {culprit.rank for culprit in blamed if culprit}
    lanes = [
        {"rank": lane.rank, "host": lane.host and clean(lane.host, LONGEST_NAME), "aligned": lane.aligned}
        | {"has_exposure": lane.has_exposure, "is_culprit": lane.rank in culprits}
        | {"drawn": lane.drawn_ns, "step": lane.step_ns}
        for lane in view.lanes
    ]
    columns = {name: texts.of(getattr(calls, name)) for name in ("op", "site", "group")}
    columns |= {"exposed": calls.exposed_ns, "wait": calls.wait_ns, "transfer": calls.transfer_ns}
    columns |= {"late_rank": calls.late_rank, "collective": calls.collective}
    columns["reason"] = texts.of(calls.reason.rename(REASON_PHRASES.__getitem__))
    columns["held_by_host"] = calls.reason.test(lambda reason: reason.startswith("host")).astype(np.int8)
    return {
        "name": view_name(document, view),
        "title": view_title(document, view),
        "is_close_up": view.role == "close_up",
        "caption": _caption(view, len(document.ranks)),
        "lanes": lanes,
        "calls": {name: column.tolist() for name, column in columns.items()},
        "device": _device_bars(view.bars.take(~is_host), texts),
        "host": _bars(_by_track(view.bars.take(is_host), Labels.repeat("host", int(is_host.sum()))), texts),
        "arrows": [(arrow.late_rank, arrow.waiting_rank, arrow.since_ns, arrow.until_ns) for arrow in view.arrows],
    }


def _by_track(bars: Bars, unnamed: Labels) -> Bars:
    """Track by track, and outer spans before those inside them."""
    bars = bars.replace(track=bars.track.otherwise(unnamed))
    return bars.take(order_by(bars.lane, bars.track.sort_keys(), bars.start_ns, -bars.duration_ns, bars.kind))


def _bars(bars: Bars, texts: _Texts) -> dict[str, Any]:
    first = np.flatnonzero(run_starts(bars.lane, bars.track.codes))
    tracks = (bars.lane[first], texts.of(bars.track[first]), np.diff(first, append=len(bars)))
    return {
        "tracks": np.column_stack(tracks).tolist(),
        "kind": np.frombuffer(b"0123456789abcdef", np.uint8)[bars.kind].tobytes().decode(),
        "name": texts.of_names(bars.name).tolist(),
        "start": np.diff(bars.start_ns, prepend=0).tolist(),
        "length": bars.duration_ns.tolist(),
    }


def _device_bars(bars: Bars, texts: _Texts) -> dict[str, Any]:
    """Exposed stretches are on a track with no name. Columns that few bars fill are lists of [row, value]."""
    bars = bars.replace(track=bars.track.rename(lambda name: f"stream {name}" if name.isdigit() else name))
    bars = _by_track(bars, Labels(bars.kind.astype(np.int32), BAR_KINDS).rename(_UNNAMED_STREAMS.get))

    def sparse(filled: Array, *columns: Array) -> Any:
        return np.column_stack([np.flatnonzero(filled), *(column[filled] for column in columns)]).tolist()

    return _bars(bars, texts) | {
        "lead": bars.lead_ns.tolist(),
        "thread": texts.of(bars.thread).tolist(),
        "bytes": sparse(bars.bytes > 0, bars.bytes),
        "merged": sparse(bars.count > 1, bars.count, bars.busy_ns),
        "call": sparse(bars.call >= 0, bars.call),
    }


def _caption(view: View, ranks: int) -> str:
    lanes, bars = view.lanes, view.bars
    blind = [lane.rank for lane in lanes if not lane.has_exposure]
    merged = bars.count[(bars.count > 1) & (bars.kind < HOST)]
    left_out = sum(lane.spans_left_out for lane in lanes)
    longest = units.duration(max(lane.longest_left_out_ns for lane in lanes))
    return sentences(
        f"Showing {len(lanes)} of {ranks:,} ranks." if len(lanes) < ranks else "",
        f"Only communication was recorded on {units.rank_list(blind)}, so a gap there may be compute or idling."
        * bool(blind),
        f"{int(merged.sum()):,} short kernels, copies or calls are merged into {len(merged):,} striped bars."
        * bool(len(merged)),
        f"{left_out:,} host spans, none longer than {longest}, are left out." * bool(left_out),
        "Detail is fullest around the places that links lead to." * bool(len(merged) or left_out),
        "* This clock could not be aligned with the others." * (not all(lane.aligned for lane in lanes)),
    )
