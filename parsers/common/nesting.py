"""Spans that hold other spans on their thread: which of them are work, so that no time counts twice or is lost."""

import numpy as np

from commscope.columnar.groupby import NONE, Array, count_by, group_ids, order_by, run_starts
from commscope.columnar.intervals import Axis, parents
from commscope.model.events import Events
from commscope.model.vocabulary import COMM, COMPUTE, HOST

ROUNDING_NS = 2
"""How far apart two equal times can come out, if they were recorded in picoseconds as a start and a length."""


def parents_on_threads(events: Events) -> Array:
    """For each span, the innermost other one of its thread that holds it, or NONE. An instant has none.

    Rounding can put a short neighbour just inside a span, or the end of a true child just outside it.
    So times that close count as one, and a span no longer than that is an instant.
    """
    count = len(events)
    lane, _ = group_ids(events.timeline, np.where(events.stream.codes >= 0, events.stream.codes, -1 - np.arange(count)))
    lanes, times = np.tile(lane, 2), np.concatenate([events.start_ns, events.end_ns])
    order, ticks = order_by(lanes, times), np.empty(2 * count, np.int64)
    ticks[order] = np.cumsum(run_starts(lanes[order]) | (np.diff(times[order], prepend=0) > ROUNDING_NS))
    start, end = ticks[:count], ticks[count:]
    # Of spans with the same times the first holds the others, which must be the context or the compute around them.
    rows = np.flatnonzero(end > start)
    rows = rows[order_by(np.where(events.kind[rows] < HOST, events.kind[rows], NONE))]
    found, parent = parents(lane[rows], start[rows], end[rows]), np.full(count, NONE)
    parent[rows[found >= 0]] = rows[found[found >= 0]]
    return parent


def innermost_work(events: Events) -> Events:
    """A span that holds other work on its thread is context, not work on top of it.

    But compute that holds no compute keeps the time that its children leave.
    And communication that holds no communication stays whole, with what it holds running beside it.
    """
    rows = np.flatnonzero(events.kind < HOST)
    work = events.take(rows)
    parent = parents_on_threads(work)
    children = np.flatnonzero(parent >= 0)
    if not len(children):
        return events
    holds_work = count_by(parent[children], len(work)) > 0
    holds_compute = count_by(parent[children[work.kind[children] == COMPUTE]], len(work)) > 0
    split = np.flatnonzero(holds_work & ~holds_compute & (work.kind == COMPUTE))
    stays = holds_work & (work.kind == COMM) & ~_holds_any(parent, work.kind == COMM)
    kind, on_stream = events.kind.copy(), np.arange(len(events))
    kind[rows[holds_work & ~stays]] = HOST
    on_stream[rows[stays]] = NONE  # on one stream, the compute would be taken to wait for it
    events = events.replace(kind=kind, stream=events.stream.gather(on_stream))
    return Events.concat([events, _own_time(work, split, children, parent)])


def _holds_any(parent: Array, chosen: Array) -> Array:
    """Which spans hold a chosen one, at any depth."""
    holds, above = np.zeros(len(parent), bool), parent[chosen]
    while len(above := above[(above >= 0) & ~holds[above]]):
        holds[above] = True
        above = parent[above]
    return holds


def _own_time(work: Events, split: Array, children: Array, parent: Array) -> Events:
    children = children[np.isin(parent[children], split)]
    lanes, child_lanes = np.arange(len(split)), np.searchsorted(split, parent[children])
    start, end = work.start_ns, work.end_ns
    axis = Axis.of(lanes, start[split], end[split], len(split))
    left = axis.cover(lanes, start[split], end[split]) - axis.cover(child_lanes, start[children], end[children])
    lanes = axis.lanes_of(left.starts)
    return work.take(split[lanes]).replace(
        start_ns=left.starts - axis.shift[lanes], duration_ns=left.ends - left.starts
    )
