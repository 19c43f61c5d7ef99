"""The join, a few steps at a time. Each slice has all ranks."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from commscope.analysis.join.rank_numbering import RankNumbering, number_ranks, windows_of
from commscope.analysis.join.run_tables import RunTables, StepIndex
from commscope.analysis.reduce.per_source import reduce_events
from commscope.analysis.reduce.tables import OUTSIDE, Reduction
from commscope.base.errors import CommscopeError
from commscope.base.memory import available_bytes
from commscope.columnar.groupby import Array, group_ids, lookup, sum_by
from commscope.model.events import Events
from commscope.model.trace import Header
from commscope.options.request import Request
from commscope.options.selection import NO_SUCH_STEPS
from commscope.result.units import plural, size

SLICE_BYTES = 460_000_000  # for the join; a slice has at least one step, however much that needs
_MANY_RANKS = 12_000  # more get larger slices, since each rank has a fixed cost in each slice
_BYTES_A_RANK = 8000  # that cost
_BASE_BYTES = 200_000_000  # the interpreter, its libraries and the replay's buffers


class Layout(Struct, frozen=True):
    """How the batches' reductions become one."""

    numbering: RankNumbering
    sources: Sequence[range]  # by batch
    steps_selected: bool
    token_bytes: int | None

    def places(self, batch: int) -> list[int]:
        return [place for source in self.sources[batch] for place in self.numbering.places[source]]

    def whole(self, reductions: list[Reduction]) -> RunTables:
        """Of all steps, with their nodes or without."""
        tables = self._tables(reductions)
        if self.steps_selected and not np.any(tables.rank_steps.step != OUTSIDE):
            raise CommscopeError(NO_SUCH_STEPS)
        return RunTables.of(self.numbering, tables, self.steps_selected, self.token_bytes)

    def part(self, reductions: list[Reduction], keys: tuple[Array, Array], steps: StepIndex) -> RunTables:
        """Of a slice. `keys` has the timeline and the step of each rank step of the whole run."""
        tables = self._tables(reductions)
        rows = lookup(keys, (tables.rank_steps.timeline, tables.rank_steps.step))
        return RunTables(self.numbering, tables, self.steps_selected, steps.take(rows), self.token_bytes)

    def _tables(self, reductions: list[Reduction]) -> Reduction:
        """Empties the list, so that the reductions are not held twice."""
        for batch, part in enumerate(reductions):
            reductions[batch] = self._renamed(batch, part).move_timelines(self.places(batch))
        del part
        return Reduction.concat(reductions)

    def _renamed(self, batch: int, part: Reduction) -> Reduction:
        numbering, sources = self.numbering, self.sources[batch]
        if not any(numbering.group_names[source] or source in numbering.jobs for source in sources):
            return part
        ends = np.searchsorted(part.comms.timeline, np.cumsum([len(numbering.places[source]) for source in sources]))
        own = (part.comms.take(slice(start, end)) for start, end in zip([0, *ends], ends, strict=False))
        renamed = [numbering.renaming(source)(comms) for source, comms in zip(sources, own, strict=True)]
        return replace(part, comms=Events.concat(renamed))


class Slice(Struct, frozen=True):
    steps: int
    rank_steps: Sequence[Array]  # by batch, and by its rank step: whether it is in the slice
    join_bytes: int


def run_of(header: Header, events: Events, request: Request) -> RunTables:
    """Of one source that is in memory."""
    count = len(header.timelines)
    numbering = number_ranks([header], [""], [windows_of(events, count)]).select(request.ranks)
    return Layout(numbering, [range(1)], request.steps is not None, request.token_bytes).whole(
        [reduce_events(events, count, request.steps)]
    )


def plan_slices(outline: RunTables, layout: Layout, timelines: Sequence[Array]) -> list[Slice]:
    """`timelines` has each batch's column of that name, for its rank steps. The plan depends on the traces alone."""
    step_index, table = outline.by_rank_step.step_index, outline.tables.rank_steps
    comms, sizes = (sum_by(step_index + 1, own, outline.step_count + 1)[1:] for own in (table.comms, table.join_bytes))
    of_step, count = _even_slices(sizes * (comms > 0), SLICE_BYTES * max(len(outline.ranks) / _MANY_RANKS, 1))
    of_rank_step = np.append(of_step, 0)[step_index]
    by_batch, first = [], 0
    for batch, own in enumerate(timelines):
        kept, slices = np.array(layout.places(batch), int)[own] >= 0, np.full(len(own), -1)
        slices[kept] = of_rank_step[first : (first := first + int(kept.sum()))]
        by_batch.append(slices)
    return [
        Slice(
            int(np.count_nonzero(of_step == index)),
            [slices == index for slices in by_batch],
            int(sizes[of_step == index].sum()),
        )
        for index in range(count)
    ]


def _even_slices(sizes: Array, most: float) -> tuple[Array, int]:
    """Each step's slice, and their number. Slices of about equal size keep the cores equally busy."""
    count, held = 1, 0
    for own in sizes.tolist():
        count, held = (count + 1, own) if held and own and held + own > most else (count, held + own)
    # A step with no communication goes with the one before it.
    middle = np.maximum.accumulate(np.where(sizes > 0, np.cumsum(sizes) - sizes / 2, 0))
    middle = np.maximum(middle, middle[sizes > 0].min(initial=np.inf)) if sizes.any() else middle
    return group_ids((middle * count / max(sizes.sum(), 1)).astype(int))


def slices_at_once(plan: Sequence[Slice], run: RunTables, jobs: int) -> int:
    """How many of these slices the memory holds. If it is none, say so before it runs out."""
    largest, available = max(plan, key=lambda each: each.join_bytes), available_bytes()
    by_ranks = _BYTES_A_RANK * len(run.ranks)
    if (need := _BASE_BYTES + by_ranks + largest.join_bytes) <= available:
        return int(min(jobs, available // need)) if available < need * jobs else jobs
    a_step = by_ranks + largest.join_bytes / max(largest.steps, 1)
    fitting = max(int(len(run.ranks) * (available - _BASE_BYTES) / a_step), 1)
    flags = [f"--ranks with at most {plural(fitting, 'rank')}"] if fitting < len(run.ranks) else []
    if np.all(run.tables.rank_steps.step < 0):
        advice = f"it has no steps to take in turn, so give {', or '.join(['--step-marker', *flags])}"
    else:
        if available < _BASE_BYTES + by_ranks + SLICE_BYTES:  # fewer ranks would only bring more steps into a slice
            flags.append("--steps with one step")
        advice = f"give {' and '.join(flags or ['fewer --steps'])}, or --scheduler with workers that have that much"
    raise CommscopeError(f"joining this run needs about {size(need)}, and {size(int(available))} is free; {advice}")
