"""All sources' reductions side by side, with the lookups that every cross-rank analysis needs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from commscope.analysis.join.rank_numbering import RankNumbering
from commscope.analysis.reduce.tables import OUTSIDE, HostRecord, RankSteps, Reduction
from commscope.columnar.columns import Labels
from commscope.columnar.groupby import (
    NONE,
    Array,
    argmin_by,
    count_by,
    count_distinct_by,
    distinct,
    group_ids,
    order_by,
    ordinals,
)


class ByTimeline(Struct, frozen=True):
    rank_index: Array
    capture: Array
    has_exposure: Array  # all of its device work was recorded
    has_comm: Array  # its communication was timed
    opens: Array  # the start of its capture is here
    closes: Array  # and its end


class ByRankStep(Struct, frozen=True):
    rank_index: Array
    step_index: Array
    has_exposure: Array
    own_ns: Array  # its time outside exposed communication, which is all that cannot be a wait in a collective
    program: Array  # a hash of the operations that it calls, in order. Ranks of one role have the same


class ByComm(Struct, frozen=True):
    rank_index: Array
    step_index: Array
    has_exposure: Array
    on_cpu: Array  # of a CPU run


class StepIndex(Struct, frozen=True):
    """Which step of the run each rank step is."""

    of_rank_step: Array  # NONE outside the steps. A number that recurs in a later capture has a new index
    row: Array  # by rank step: its row in the table of the whole run
    sample: Array  # by step: such a row, of the lowest rank that has it
    numbers: Array  # by step: as that rank numbers it
    is_by_time: bool  # since ranks number their steps differently

    @staticmethod
    def of(table: RankSteps, step_index: Array, is_by_time: bool) -> StepIndex:
        """Timelines are in order of rank."""
        rows = np.flatnonzero(step_index >= 0)
        sample = rows[argmin_by(step_index[rows], table.timeline[rows], int(step_index.max(initial=NONE)) + 1)]
        return StepIndex(step_index, np.arange(len(table)), sample, table.step[sample], is_by_time)

    def take(self, rows: Array) -> StepIndex:
        return replace(self, of_rank_step=self.of_rank_step[rows], row=self.row[rows])


@dataclass(frozen=True)
class RunTables:
    """Of a whole run, or of some of its steps.

    Arrays name a rank by its index into `ranks`, and a step by its index into the result's `steps`.
    """

    numbering: RankNumbering
    tables: Reduction
    steps_selected: bool
    steps: StepIndex
    token_bytes: int | None = None  # of a token's hidden state, if the user gave the model

    @staticmethod
    def of(numbering: RankNumbering, tables: Reduction, steps_selected: bool, token_bytes: int | None) -> RunTables:
        """With the steps lined up by their numbers."""
        table, timelines = tables.rank_steps, numbering.timelines
        rows = order_by(table.timeline)
        rows = rows[table.step[rows] != OUTSIDE]
        timeline, step_index = table.timeline[rows], np.full(len(table), NONE, np.int32)
        job, rank = Labels.of(each.job for each in timelines).codes, np.array([each.rank for each in timelines], int)
        step_index[rows] = group_ids(job[timeline], ordinals(rank[timeline], table.step[rows]), table.step[rows])[0]
        return RunTables(numbering, tables, steps_selected, StepIndex.of(table, step_index, False), token_bytes)

    @cached_property
    def ranks(self) -> Array:
        return distinct(np.array([timeline.rank for timeline in self.numbering.timelines], np.int64))

    @cached_property
    def on_cpu(self) -> bool:
        return bool(np.any(self.tables.rank_steps.host_record == HostRecord.INLINE))

    @cached_property
    def by_timeline(self) -> ByTimeline:
        timelines, table = self.numbering.timelines, self.tables.rank_steps
        stepped, opens, closes = (
            count_by(table.timeline[rows], len(timelines)) > 0
            for rows in ((table.step != OUTSIDE) & (table.window_ns > 0), table.is_first, table.is_last)
        )
        return ByTimeline(
            rank_index=np.searchsorted(self.ranks, np.array([each.rank for each in timelines])).astype(np.int32),
            capture=np.array([each.capture for each in timelines], np.int32),
            has_exposure=np.array([each.coverage == "full" for each in timelines], bool),
            has_comm=np.array([each.coverage != "none" for each in timelines], bool),
            opens=opens | ~stepped,
            closes=closes | ~stepped,
        )

    @cached_property
    def by_rank_step(self) -> ByRankStep:
        table = self.tables.rank_steps
        return ByRankStep(
            rank_index=self.by_timeline.rank_index[table.timeline],
            step_index=self.steps.of_rank_step,
            has_exposure=self.by_timeline.has_exposure[table.timeline],
            own_ns=table.window_ns - table.exposed_comm_ns,
            program=table.program,
        )

    @cached_property
    def by_comm(self) -> ByComm:
        own, rows = self.by_rank_step, self.tables.places.rank_step
        on_cpu = (self.tables.rank_steps.host_record == HostRecord.INLINE)[rows]
        return ByComm(own.rank_index[rows], own.step_index[rows], own.has_exposure[rows], on_cpu)

    @cached_property
    def least_world_size(self) -> int:
        """As stated, or else as the largest group and the holes among the ranks' numbers imply."""
        traced, largest = self.numbering.traced_ranks, self.tables.largest_group
        return self.numbering.world_size or max(max(traced) - min(traced) + 1, largest)

    @cached_property
    def lacks_ranks(self) -> bool:
        return self.least_world_size > len(self.ranks)

    @cached_property
    def hosts(self) -> Labels:
        """By rank."""
        named = {timeline.rank: timeline.host for timeline in self.numbering.timelines if timeline.host}
        return Labels.of(named.get(rank) for rank in self.ranks.tolist())

    @cached_property
    def exposed_ranks(self) -> int:
        """How many ranks have known exposure."""
        return len(distinct(self.by_timeline.rank_index[self.by_timeline.has_exposure]))

    @cached_property
    def comm_ranks(self) -> int:
        return len(distinct(self.by_timeline.rank_index[self.by_timeline.has_comm]))

    @cached_property
    def window_ns(self) -> float:
        """The mean window."""
        windows = self.tables.rank_steps.window_ns[self.by_rank_step.has_exposure]
        return float(windows.sum(dtype=float)) / max(self.exposed_ranks, 1)

    @property
    def step_count(self) -> int:
        return len(self.steps.numbers)

    @cached_property
    def steps_here(self) -> Array:
        step_index = self.by_rank_step.step_index
        return distinct(step_index[step_index >= 0])

    def ranks_by_step(self, chosen: Array) -> Array:
        """How many ranks have some of these rank steps in each step, and in a last entry, outside the steps."""
        own, count = self.by_rank_step, self.step_count + 1
        return count_distinct_by(own.step_index[chosen] % count, own.rank_index[chosen], count)

    def step_number(self, step_index: int) -> int | None:
        return optional(self.steps.numbers[step_index])


def optional(value: float | np.number) -> int | None:
    """A number for the result: whole, and None for NONE or NaN."""
    return None if value == NONE or value != value else round(float(value)) if isinstance(value, float) else int(value)


def ratio(part: float | None, whole: float | None) -> float | None:
    return None if part is None or not whole else float(part) / float(whole)
