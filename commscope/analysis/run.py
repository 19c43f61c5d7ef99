"""All sources' reductions side by side, with the lookups that every cross-rank analysis needs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from commscope.analysis.reduction import OUTSIDE, Reduction
from commscope.arrays import NONE, Array, distinct, first_by, group_ids, order_by, ordinals, scramble, sum_by
from commscope.columns import Labels
from commscope.identity import Identity
from commscope.vocabulary import OPS


@dataclass(frozen=True)
class Run:
    """Arrays name a rank by its `member` index, 0 to len(ranks) - 1; `ranks[member]` is its number."""

    identity: Identity
    tables: Reduction
    steps_selected: bool = False

    @cached_property
    def _timeline_ranks(self) -> Array:
        return np.array([timeline.rank for timeline in self.identity.timelines], np.int64)

    @cached_property
    def ranks(self) -> Array:
        return distinct(self._timeline_ranks)

    @cached_property
    def least_world_size(self) -> int:
        """As stated, or else as the largest group and the holes among the ranks' numbers imply."""
        traced, largest = self.identity.traced_ranks, int(self.tables.comms.group_size.max(initial=0))
        return self.identity.world_size or max(max(traced) - min(traced) + 1, largest)

    @cached_property
    def lacks_ranks(self) -> bool:
        return self.least_world_size > len(self.ranks)

    @cached_property
    def timeline_member(self) -> Array:
        return np.searchsorted(self.ranks, self._timeline_ranks).astype(np.int32)

    @cached_property
    def timeline_capture(self) -> Array:
        return np.array([timeline.capture for timeline in self.identity.timelines], np.int32)

    @cached_property
    def hosts(self) -> Labels:
        """By member."""
        named = {timeline.rank: timeline.host for timeline in self.identity.timelines if timeline.host}
        return Labels.of(named.get(rank) for rank in self.ranks.tolist())

    @cached_property
    def has_exposure(self) -> Array:
        """By timeline: whether all of its device work was recorded."""
        return np.array([timeline.coverage == "full" for timeline in self.identity.timelines], bool)

    @cached_property
    def has_comm(self) -> Array:
        """By timeline: whether its communication was timed."""
        return np.array([timeline.coverage != "none" for timeline in self.identity.timelines], bool)

    @cached_property
    def exposed_ranks(self) -> int:
        """How many ranks have known exposure."""
        return len(distinct(self.timeline_member[self.has_exposure]))

    @cached_property
    def comm_ranks(self) -> int:
        return len(distinct(self.timeline_member[self.has_comm]))

    @cached_property
    def window_ns(self) -> float:
        """The mean window."""
        return float(self.tables.segments.window_ns[self.segment_known].sum(dtype=float)) / max(self.exposed_ranks, 1)

    @cached_property
    def segment_member(self) -> Array:
        members: Array = self.timeline_member[self.tables.segments.timeline]
        return members

    @cached_property
    def segment_known(self) -> Array:
        known: Array = self.has_exposure[self.tables.segments.timeline]
        return known

    @cached_property
    def segment_own_ns(self) -> Array:
        """Its time outside exposed communication, which is all that cannot be a wait in a collective."""
        own: Array = self.tables.segments.window_ns - self.tables.segments.exposed_comm_ns
        return own

    @cached_property
    def comm_member(self) -> Array:
        members: Array = self.timeline_member[self.tables.comms.timeline]
        return members

    @cached_property
    def comm_known(self) -> Array:
        known: Array = self.has_exposure[self.tables.comms.timeline]
        return known

    @cached_property
    def segment_slot(self) -> Array:
        """Each segment's row in the result's `steps`, or NONE. A number that recurs in a later capture is a new row."""
        segments = self.tables.segments
        rows = order_by(segments.timeline)
        rows = rows[segments.step[rows] != OUTSIDE]
        slot = np.full(len(segments), NONE, np.int32)
        slot[rows] = group_ids(ordinals(self.segment_member[rows], segments.step[rows]), segments.step[rows])[0]
        return slot

    @cached_property
    def slots(self) -> int:
        return int(self.segment_slot.max(initial=NONE)) + 1

    @cached_property
    def slot_segment(self) -> Array:
        """One segment of each step."""
        rows = np.flatnonzero(self.segment_slot >= 0)
        segments: Array = rows[first_by(self.segment_slot[rows], self.slots)]
        return segments

    @cached_property
    def comm_slot(self) -> Array:
        slots: Array = self.segment_slot[self.tables.places.segment]
        return slots

    @cached_property
    def segment_program(self) -> Array:
        """A hash of the operations that each segment calls, in order. Ranks of one role have the same."""
        segment, count = self.tables.places.segment, len(self.tables.segments)
        return sum_by(segment, scramble(len(OPS) * ordinals(segment) + self.tables.comms.op), count)

    @cached_property
    def segment_first_node(self) -> Array:
        return first_by(self.tables.nodes.segment, len(self.tables.segments))

    def step_number(self, slot: int) -> int | None:
        return optional(self.tables.segments.step[self.slot_segment[slot]])


def optional(value: float | np.number) -> int | None:
    """A number for the result: whole, and None for NONE or NaN."""
    return None if value == NONE or value != value else round(float(value)) if isinstance(value, float) else int(value)


def ratio(part: float | None, whole: float | None) -> float | None:
    return None if part is None or not whole else float(part) / float(whole)
