"""Shares the sources out among the workers, and collects what comes back."""

import dataclasses
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from commscope.analysis.join.rank_numbering import RankNumbering, number_ranks
from commscope.base.errors import InputError
from commscope.columnar.groupby import Array
from commscope.options.request import Request
from commscope.parsers.io.sources import File
from commscope.pipeline import slices
from commscope.pipeline.slices import Layout
from commscope.pipeline.workers.local import LocalWorkers, Workers
from commscope.pipeline.workers.tasks import Batch, Read, ReducedBatch, Task

_FEW_SOURCES = 16  # so many small ones are read before a pool would have started
_MANY_SOURCES = 64  # so many keep every core busy, however unequal they are
_BATCH_BYTES, _BATCH_SOURCES = 2_000_000, 64  # stored; about as many events as are reduced at once
_UNEVEN = 1.5  # times a core's fair share; a larger source would leave the other cores idle
_LEAST_BYTES_FOR_PROCESSES = 2_000_000  # stored; less is read before a pool would have started


def plan_reading(
    tasks: list[Task], request: Request, scratch: Path
) -> tuple[list[Batch], AbstractContextManager[Workers]]:
    """Many sources are spread over the cores. Few are read in turn, each on all of the cores."""
    jobs, one_core = request.read.jobs, replace(request.read, jobs=1)
    sizes = [task.source.stored_bytes for task in tasks]
    total, is_many = sum(sizes), len(tasks) >= _MANY_SOURCES
    small = total < _LEAST_BYTES_FOR_PROCESSES and len(tasks) <= _FEW_SOURCES
    hired: AbstractContextManager[Workers]
    if request.scheduler:
        from commscope.pipeline.workers.dask_cluster import cluster

        tasks = [replace(task, source=task.source.for_another_machine(), options=one_core) for task in tasks]
        return [Batch(own) for own in _batched(tasks, sizes, small or is_many)], cluster(request.scheduler)
    if small or len(tasks) == 1 or (max(sizes, default=0) * jobs > _UNEVEN * total and not is_many):
        tasks = [replace(task, keep=small or len(tasks) == 1, spill_folder=scratch) for task in tasks]
        hired = nullcontext(LocalWorkers(1, scratch))
    else:  # of many sources so few are looked at again that reading those twice is quicker than spilling all
        tasks = [replace(task, options=one_core, spill_folder=None if is_many else scratch) for task in tasks]
        hired = nullcontext(LocalWorkers(jobs, scratch))
    batched = _batched(tasks, sizes, small or is_many)
    return [Batch(own, scratch, slices.SLICE_BYTES / len(batched)) for own in batched], hired


def _batched(tasks: Sequence[Task], sizes: Sequence[int], together: bool) -> list[list[Task]]:
    """The same wherever they are read, so that the result is too. Small sources are quicker to reduce together."""
    batches: list[list[Task]] = []
    held = 0
    for task, size in zip(tasks, sizes, strict=True):
        if not (batches and together) or held + size > _BATCH_BYTES or len(batches[-1]) == _BATCH_SOURCES:
            batches.append([])
            held = 0
        batches[-1].append(task)
        held += size
    return batches


@dataclasses.dataclass
class Reading:
    refused: list[tuple[File, InputError]]
    sources: list[tuple[Task, Read]] = dataclasses.field(default_factory=list)
    # By batch.
    batches: list[range] = dataclasses.field(default_factory=list)
    stored: list[Any] = dataclasses.field(default_factory=list)
    timelines: list[Array] = dataclasses.field(default_factory=list)
    join_bytes: int = 0

    def add(self, batch: Batch, reduced: ReducedBatch) -> None:
        first = len(self.sources)
        for task, source in zip(batch.tasks, reduced.sources, strict=True):
            if isinstance(source, InputError):
                self.refused.append((task.source.files[0], source))
            else:
                self.sources.append((task, source))
        if len(self.sources) > first:
            self.batches.append(range(first, len(self.sources)))
            self.stored.append(reduced.stored)
            self.timelines.append(reduced.timelines)
            self.join_bytes += reduced.join_bytes

    @cached_property
    def numbering(self) -> RankNumbering:
        """Once all is read."""
        labels, read = [task.source.label for task, _ in self.sources], [own for _, own in self.sources]
        return number_ranks([own.header for own in read], labels, [own.windows for own in read])

    def layout(self, request: Request, unread_ranks: frozenset[int]) -> Layout:
        numbering = replace(self.numbering, traced_ranks=self.numbering.traced_ranks | unread_ranks)
        return Layout(numbering.select(request.ranks), self.batches, request.steps is not None, request.token_bytes)
