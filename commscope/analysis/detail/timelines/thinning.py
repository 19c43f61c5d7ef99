"""Fits the bars into the page. Those near the places that matter stay, as do the longest; the others are merged."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from commscope.columnar.columns import Labels
from commscope.columnar.groupby import (
    NONE,
    Array,
    argmin_by,
    count_by,
    distinct,
    first_by,
    gather,
    group_ids,
    max_by,
    min_by,
    order_by,
    ordinals,
    sum_by,
)
from commscope.model.vocabulary import HOST
from commscope.result.timelines import EXPOSED_WAIT, Bars

WORK, CALLS, STRETCHES, SPANS = range(4)
"""Sorts of bar. Each has room of its own, so that a flood of one does not drive out another."""
_ROOM = (45_000, 8_000, 14_000, 60_000)  # on a page: together about 3 MB

_MOST_TRACKS = 16  # streams, and threads, of one rank; a CUDA graph may use hundreds of streams
_FIRST_TRY = 0.6  # of a lane's room goes to single bars, and the rest is left for the merged ones between them
_SLICES = 0.2  # likewise: the number of slices of time, which no merged bar may straddle
_LESSER_PLACE = 20  # detail reaches so many times less far around a place that is not among the costliest
_TRIES = 5  # each halves the single bars


@dataclass(frozen=True)
class Focus:
    """The instants of one lane around which detail matters."""

    costly: Array
    lesser: Array


def share_room(sizes: Array, weights: Array) -> Array:
    """By lane and sort, how many bars it may have. What a small lane does not need goes to the others."""
    room = np.zeros_like(sizes)
    for sort, left in enumerate(_ROOM):
        weight = int(weights.sum())
        for lane in np.argsort(sizes[:, sort] / weights).tolist():
            room[lane, sort] = min(sizes[lane, sort], left * weights[lane] // weight)
            left, weight = left - room[lane, sort], weight - weights[lane]
    return room


def sort_of(bars: Bars) -> Array:
    return np.select([bars.kind >= EXPOSED_WAIT, bars.kind >= HOST, bars.call >= 0], [STRETCHES, SPANS, CALLS], WORK)


def thin(bars: Bars, room: Array, focus_of: Callable[[int], Focus]) -> tuple[Bars, Bars]:
    """What is drawn, and the host spans that are left out. Work is never left out, so the totals stay true."""
    sort = sort_of(bars)
    bars = _with_few_tracks(bars, sort)
    is_span, cell = sort == SPANS, bars.lane * room.shape[1] + sort
    crowded = np.flatnonzero(count_by(cell, room.size) > room.ravel())
    if not len(crowded):
        return bars, bars.take(slice(0))
    by_cell = np.split(order_by(cell), np.cumsum(count_by(cell, room.size)))
    rows = {at: by_cell[at] for at in crowded.tolist()}
    focus = {lane: focus_of(lane) for lane in distinct(crowded // room.shape[1]).tolist()}
    starts, ends, on_device = bars.start_ns, bars.end_ns, _Tracks.of(bars.take(~is_span))
    distance = {at: _distances(starts[own], ends[own], focus[at // room.shape[1]]) for at, own in rows.items()}
    for attempt in range(_TRIES):
        kept = np.ones(len(bars), bool)
        for at, own in rows.items():
            lane, own_sort = divmod(at, room.shape[1])
            most = room[lane, own_sort] * (1 if own_sort == SPANS else _FIRST_TRY / 2**attempt)
            least = 0 if own_sort == SPANS else len(focus[lane].costly) + len(focus[lane].lesser)
            kept[own] = _chosen(distance[at], bars.duration_ns[own], int(most), least)
        singles = kept[~is_span]
        ids, count = on_device.neighbours(~singles, room[:, :SPANS].sum(axis=1) * _SLICES / 2**attempt)
        if np.count_nonzero(singles) + count <= room[:, :SPANS].sum():
            break
    device = [on_device.bars.take(singles), _merged(on_device.bars, np.flatnonzero(~singles), ids, count)]
    return Bars.concat([*device, bars.take(is_span & kept)]), bars.take(is_span & ~kept)


def _with_few_tracks(bars: Bars, sort: Array) -> Bars:
    """The least busy streams of a lane share a track, and so do its least busy threads."""
    if len(bars.track.values) <= _MOST_TRACKS:
        return bars
    is_span = sort == SPANS
    track, count = group_ids(bars.lane, is_span, bars.track.codes)
    first = first_by(track, count)
    order = order_by(-sum_by(track, np.where(is_span, 1, bars.duration_ns), count))
    minor = np.empty(count, bool)
    minor[order] = ordinals(bars.lane[first[order]], is_span[first[order]]) >= _MOST_TRACKS
    pooled = np.where(minor[track] & (sort != STRETCHES), is_span, NONE).astype(np.int32)
    return bars.replace(track=Labels(pooled, ["other streams", "other threads"]).otherwise(bars.track))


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
    return np.argpartition(values, count)[:count] if count < len(values) else np.arange(len(values))


@dataclass(frozen=True)
class _Tracks:
    bars: Bars
    track: Array
    count: int
    order: Array  # by track and start

    @staticmethod
    def of(bars: Bars) -> _Tracks:
        track, count = group_ids(bars.lane, bars.track.codes, bars.kind >= EXPOSED_WAIT)
        return _Tracks(bars, track, count, order_by(track, bars.start_ns))

    def neighbours(self, is_short: Array, slices: Array) -> tuple[Array, int]:
        """Groups the short bars of one kind with no other between them on a track. `slices` is by lane."""
        run, rows = np.empty(len(is_short), np.int64), np.flatnonzero(is_short)
        run[self.order] = np.cumsum(~is_short[self.order])
        track, lane, start = self.track[rows], self.bars.lane[rows], self.bars.start_ns[rows]
        # A lane's slices are shared out among its tracks, by their number of bars.
        share = count_by(track, self.count)[track] / count_by(lane, len(slices)).take(lane)
        since = start - min_by(track, start, self.count)[track]
        part = (since / (max_by(track, since, self.count)[track] + 1) * slices.take(lane) * share).astype(np.int64)
        return group_ids(track, run[rows], part, self.bars.kind[rows])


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
