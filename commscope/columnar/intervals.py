"""Interval arithmetic on integer nanoseconds. Intervals are half open: [start, end)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec import Struct

from commscope.base.errors import CommscopeError
from commscope.columnar.groupby import NONE, Array, gather, last_at_or_before, max_by, min_by, order_by, sum_by

_LONGEST_AXIS_NS = 2.0**62  # so that adding a duration cannot overflow


@dataclass(frozen=True)
class Cover:
    """A set of instants, as sorted intervals that neither overlap nor touch."""

    starts: Array
    ends: Array

    @staticmethod
    def of(starts: Array, ends: Array) -> Cover:
        """The union of any intervals."""
        if not (keep := ends > starts).all():
            starts, ends = starts[keep], ends[keep]
        starts, ends = np.sort(starts, kind="stable"), np.sort(ends, kind="stable")
        # With both sorted apart, the union has a hole exactly where the next start follows this end.
        holes = np.flatnonzero(starts[1:] > ends[:-1])
        return Cover(np.concatenate([starts[:1], starts[holes + 1]]), np.concatenate([ends[holes], ends[-1:]]))

    @cached_property
    def _covered_before(self) -> Array:
        return np.concatenate([[0], np.cumsum(self.ends - self.starts)])

    @cached_property
    def _next_start(self) -> Array:
        return np.append(self.starts, np.iinfo(np.int64).max)

    def before(self, times: Array) -> Array:
        """How much is covered up to each time."""
        ended = np.searchsorted(self.ends, times, "right")
        covered: Array = self._covered_before.take(ended) + (times - np.minimum(times, self._next_start.take(ended)))
        return covered

    def within(self, starts: Array, ends: Array) -> Array:
        """How much of each interval is covered."""
        covered: Array = np.maximum(self.before(ends) - self.before(starts), 0)
        return covered

    def __or__(self, other: Cover) -> Cover:
        if not len(self.starts) or not len(other.starts):
            return self if len(self.starts) else other
        return Cover.of(np.concatenate([self.starts, other.starts]), np.concatenate([self.ends, other.ends]))

    def __sub__(self, other: Cover) -> Cover:
        if not len(self.starts) or not len(other.starts):
            return self
        # What is left are the holes in the union of the other and of all that this one lacks.
        low, high = self.starts[:1], self.ends[-1:]
        blocked = other | Cover(np.concatenate([low - 1, self.ends]), np.concatenate([self.starts, high + 1]))
        starts, ends = blocked.ends[:-1], blocked.starts[1:]
        inside = (starts >= low) & (ends <= high)
        return Cover(starts[inside], ends[inside])


class Axis(Struct, frozen=True):
    """Many timelines laid end to end, so that one Cover serves them all and none touches another."""

    shift: Array
    begins: Array
    ends: Array

    @staticmethod
    def of(lanes: Array, starts: Array, ends: Array, count: int) -> Axis:
        low, high = min_by(lanes, starts, count), max_by(lanes, ends, count)
        empty = high < low
        low[empty] = high[empty] = 0
        if (high.astype(float) - low).sum() > _LONGEST_AXIS_NS:
            raise CommscopeError("the events span centuries: check the unit of the times, and for rows stamped zero")
        widths = high - low + 1
        begins = np.cumsum(widths) - widths
        return Axis(begins - low, begins, begins + widths - 1)

    def place(self, lanes: Array, times: Array) -> Array:
        placed: Array = times + self.shift.take(lanes)
        return placed

    def clip(self, lanes: Array, times: Array) -> Array:
        """Like `place`, for times that may lie outside their lane's."""
        placed: Array = times + self.shift.take(lanes)
        np.maximum(placed, self.begins.take(lanes), out=placed)
        np.minimum(placed, self.ends.take(lanes), out=placed)
        return placed

    def cover(self, lanes: Array, starts: Array, ends: Array) -> Cover:
        return Cover.of(self.clip(lanes, starts), self.clip(lanes, ends))

    def lanes_of(self, placed: Array) -> Array:
        return np.searchsorted(self.begins, placed, "right") - 1


def reach_before(starts: Array, ends: Array) -> Array:
    """For intervals sorted by start: the latest end among earlier ones, and for the first its own start."""
    return np.concatenate([starts[:1], np.maximum.accumulate(ends)[:-1]])


def outer_spans(lanes: Array, ends: Array) -> Array:
    """`parents`, for spans that are sorted by lane and start, the outermost first."""
    parent = np.arange(len(ends)) - 1
    parent[lanes != gather(lanes, parent)] = NONE
    open_ = np.flatnonzero(parent >= 0)
    while len(open_ := open_[(parent[open_] >= 0) & (ends[parent[open_]] < ends[open_])]):
        parent[open_] = parent[parent[open_]]
    return parent


def self_times(starts: Array, ends: Array) -> Array:
    """For spans sorted by start: how long each is the one that began last among those that are open."""
    parent, until, open_ = np.arange(len(ends)) - 1, ends.copy(), np.arange(1, len(ends))
    outer = parent[1:]
    while len(outlasts := np.flatnonzero(ends.take(outer) < ends.take(open_))):
        open_, outer = open_.take(outlasts), outer.take(outlasts)
        np.minimum.at(until, outer, starts.take(open_))  # a span that outlasts another takes over for good
        parent[open_] = outer = parent.take(outer)
        open_, outer = open_[outer >= 0], outer[outer >= 0]
    lengths: Array = until - starts
    return lengths - sum_by(parent + 1, lengths, len(ends) + 1)[1:]


def parents(lanes: Array, starts: Array, ends: Array) -> Array:
    """For each span, the innermost other span of its lane that holds it whole, or NONE."""
    order = order_by(lanes, starts, -ends)
    parent = outer_spans(lanes[order], ends[order])
    result = np.empty_like(parent)
    result[order] = gather(order, parent)
    return result


def enclosing(lanes: Array, starts: Array, ends: Array, query_lanes: Array, times: Array) -> Array:
    """For each instant, the innermost span of its lane that holds it, or NONE. A span holds its own end."""
    order = order_by(lanes, starts, -ends)
    found = gather(order, last_at_or_before(lanes[order], starts[order], query_lanes, times))
    parent = parents(lanes, starts, ends)
    open_ = np.flatnonzero(found >= 0)
    while len(open_ := open_[ends[found[open_]] < times[open_]]):
        found[open_] = parent[found[open_]]
        open_ = open_[found[open_] >= 0]
    return found
