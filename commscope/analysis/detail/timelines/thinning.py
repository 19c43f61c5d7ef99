"""Fits the bars into the page. Those near the places that matter stay, as do the longest; the others are merged."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from msgspec import Struct

from commscope.columnar.columns import Labels
from commscope.columnar.groupby import (
    NONE,
    Array,
    argmin_by,
    count_by,
    first_by,
    gather,
    group_ids,
    max_by,
    min_by,
    order_by,
    ordinals,
    pack,
    run_starts,
    sum_by,
)
from commscope.result.timelines import EXPOSED_WAIT, Bars

WORK, CALLS, STRETCHES, SPANS = range(4)
"""Sorts of bar. Each has room of its own, so that a flood of one does not drive out another."""
_ROOM = (45_000, 8_000, 14_000, 60_000)  # on a page: together about 3 MB

_MOST_TRACKS = 16  # streams, and threads, of one rank; a CUDA graph may use hundreds of streams
_FIRST_TRY = 0.6  # of a lane's room goes to single bars, and the rest is left for the merged ones between them
_SLICES = 0.2  # likewise: the number of slices of time, which no merged bar may straddle
_LESSER_PLACE = 20  # detail reaches so many times less far around a place that is not among the costliest
_TRIES = 5  # each halves the single bars


class Focus(Struct, frozen=True):
    """The instants of one lane around which detail matters."""

    costly: Array
    lesser: Array


FocusOf = Callable[[int], Focus]


def share_room(sizes: Array, weights: Array, share_of_page: float) -> Array:
    """By lane and sort, how many bars it may have. What a small lane does not need goes to the others."""
    room = np.zeros_like(sizes)
    for sort, whole in enumerate(_ROOM):
        left, weight = round(whole * share_of_page), int(weights.sum())
        for lane in np.argsort(sizes[:, sort] / weights).tolist():
            room[lane, sort] = min(sizes[lane, sort], left * weights[lane] // weight)
            left, weight = left - room[lane, sort], weight - weights[lane]
    return room


def thin_spans(spans: Bars, room: Array, focus_of: FocusOf) -> tuple[Bars, Bars]:
    """The host spans that are drawn, and those that are left out."""
    spans, kept = _with_few_tracks(spans, spans.count, "other threads"), np.ones(len(spans), bool)
    for lane, rows, distance in _crowded(spans, spans.lane, room[:, SPANS:], focus_of):
        kept[rows] = _chosen(distance, spans.duration_ns[rows], int(room[lane, SPANS]), 0)
    return spans.take(kept), spans.take(~kept)


def thin_work(bars: Bars, room: Array, focus_of: FocusOf) -> Bars:
    """The device's bars are merged and never left out, so the totals stay true."""
    sort, room = np.select([bars.kind >= EXPOSED_WAIT, bars.call >= 0], [STRETCHES, CALLS], WORK), room[:, :SPANS]
    bars = _with_few_tracks(bars, bars.duration_ns, "other streams")
    if not (crowded := list(_crowded(bars, bars.lane * SPANS + sort, room, focus_of))):
        return bars
    tracks = _Tracks.of(bars)
    for attempt in range(_TRIES):
        kept = np.ones(len(bars), bool)
        for cell, rows, distance in crowded:
            focus, most = focus_of(cell // SPANS), int(room.flat[cell] * (_FIRST_TRY / 2**attempt))
            kept[rows] = _chosen(distance, bars.duration_ns[rows], most, len(focus.costly) + len(focus.lesser))
        short, ids, count = tracks.neighbours(kept, room.sum(axis=1) * _SLICES / 2**attempt)
        if np.count_nonzero(kept) + count <= room.sum():
            break
    return Bars.concat([bars.take(kept), _merged(bars, short, ids, count)])


def _crowded(bars: Bars, cell: Array, room: Array, focus_of: FocusOf) -> Iterator[tuple[int, Array, Array]]:
    """Each cell of `room` with too many bars: its number, its rows, and their distances from its lane's focus."""
    sizes = count_by(cell, room.size)
    by_cell = np.split(order_by(cell), np.cumsum(sizes))
    for at in np.flatnonzero(sizes > room.ravel()).tolist():
        rows, starts = by_cell[at], bars.start_ns[by_cell[at]]
        yield at, rows, _distances(starts, starts + bars.duration_ns[rows], focus_of(at // room.shape[1]))


def _with_few_tracks(bars: Bars, weight: Array, pool: str) -> Bars:
    """The lightest streams or threads of a lane share a track."""
    if len(bars.track.values) <= _MOST_TRACKS:
        return bars
    track, count = group_ids(bars.lane, bars.track.codes)
    order, minor = order_by(-sum_by(track, weight, count)), np.empty(count, bool)
    minor[order] = ordinals(bars.lane[first_by(track, count)[order]]) >= _MOST_TRACKS
    pooled = np.where(minor[track] & (bars.kind < EXPOSED_WAIT), 0, NONE).astype(np.int32)
    return bars.replace(track=Labels(pooled, [pool]).otherwise(bars.track))


def _distances(starts: Array, ends: Array, focus: Focus) -> Array:
    """From each bar to the nearest instant. A span is never further than those inside it, so stacks stay whole."""

    def to_nearest(instants: Array) -> Array:
        edged = np.concatenate([[-np.inf], np.sort(instants), [np.inf]])
        following = np.searchsorted(edged, starts)
        nearest: Array = np.minimum(np.maximum(edged[following] - ends, 0), starts - edged[following - 1])
        return nearest

    distances: Array = np.minimum(to_nearest(focus.costly), 1 + _LESSER_PLACE * to_nearest(focus.lesser))
    return distances


def touching(bars: Bars, instants: Array) -> Bars:
    return bars.take(_distances(bars.start_ns, bars.end_ns, Focus(instants, instants[:0])) == 0)


def _chosen(distance: Array, duration_ns: Array, most: int, least_near: int) -> Array:
    """Half go to the nearest, and the rest to the longest."""
    near = min(max(most // 2, least_near), int(np.isfinite(distance).sum()))
    kept = np.zeros(len(distance), bool)
    kept[_smallest(distance, near)] = True
    kept[_smallest(np.where(kept, 1, -duration_ns), max(most - near, 0))] = True
    return kept


def _smallest(values: Array, count: int) -> Array:
    if not 0 < count < len(values):
        return np.arange(min(count, len(values)))
    limit = np.partition(values, count - 1)[count - 1]  # several times quicker than argpartition
    return np.concatenate([np.flatnonzero(values < limit), np.flatnonzero(values == limit)])[:count]


class _Tracks(Struct, frozen=True):
    bars: Bars
    track: Array
    order: Array  # by track and start

    @staticmethod
    def of(bars: Bars) -> _Tracks:
        track = pack(bars.lane, bars.track.codes, bars.kind >= EXPOSED_WAIT)
        return _Tracks(bars, track, order_by(track, bars.start_ns))

    def neighbours(self, kept: Array, slices: Array) -> tuple[Array, Array, int]:
        """The rows not kept, and their groups: of one kind, with no kept bar between. `slices` is by lane."""
        places = np.flatnonzero(~kept[self.order])
        rows = self.order[places]
        track, start = self.track[rows], self.bars.start_ns[rows]
        first = np.flatnonzero(run_starts(track))
        sizes, lane = np.diff(first, append=len(rows)), self.bars.lane[rows[first]]
        # A lane's slices are shared out among its tracks, by their number of bars.
        share = slices[lane] * sizes / sum_by(lane, sizes, len(slices))[lane]
        length = start[first + sizes - 1] - start[first] + 1
        part = ((start - np.repeat(start[first], sizes)) * np.repeat(share / length, sizes)).astype(np.int64)
        together = np.cumsum(run_starts(track, places - np.arange(len(places)), part))
        return rows, *group_ids(together, self.bars.kind[rows])


def _merged(bars: Bars, rows: Array, ids: Array, count: int) -> Bars:
    """One bar for each group of these rows."""
    starts, durations, sizes = bars.start_ns[rows], bars.duration_ns[rows], count_by(ids, count)
    longest = bars.take(rows[argmin_by(ids, -durations, count)])
    start, alone = min_by(ids, starts, count), np.where(sizes == 1, np.arange(count), NONE)
    return longest.replace(
        start_ns=start,
        duration_ns=max_by(ids, starts + durations, count) - start,
        count=sizes,
        busy_ns=sum_by(ids, durations, count),
        thread=longest.thread.gather(alone),
        **{name: gather(getattr(longest, name), alone) for name in ("lead_ns", "bytes", "call")},
    )
