"""Where the work runs. This is the one machine; dask_cluster.py has the same methods for a cluster."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import attrgetter, methodcaller
from pathlib import Path
from typing import Any, Protocol

from msgspec import Struct

from commscope.analysis.reduce.slicing import Sliceable
from commscope.analysis.reduce.tables import Reduction
from commscope.base.errors import CommscopeError
from commscope.base.memory import release_freed_memory
from commscope.base.processes import run_in_processes, while_waiting
from commscope.base.spill import Spilled
from commscope.columnar.groupby import Array
from commscope.pipeline.workers.tasks import Batch, ReducedBatch, reduce_batch

SliceJob = tuple[Callable[[list[Reduction]], tuple[Any, Any]], Sequence[Array]]
"""What gives a slice's facts and its joined tables, and for each batch the rank steps that are in it."""

Joined = tuple[list[Any], Callable[[Callable[[Any], Any]], list[Any]]]
"""Each slice's facts, and what calls a function on each one's tables, which stay with the workers."""


class Workers(Protocol):
    """Each batch's `stored` is whatever the same workers can find its reduction by."""

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]: ...

    def reduce(self, batches: Sequence[Batch]) -> Iterator[ReducedBatch]: ...

    def whole(self, stored: list[Any]) -> list[Reduction]:
        """Empties the list."""

    def outlines(self, stored: list[Any]) -> list[Reduction]:
        """The totals of each, with no nodes."""

    def join(self, stored: list[Any], slices: Sequence[SliceJob], at_once: Callable[[], int]) -> Joined: ...


class LocalWorkers(Struct, frozen=True):
    jobs: int  # for reading
    scratch: Path

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        return run_in_processes(function, items, self.jobs)

    def reduce(self, batches: Sequence[Batch]) -> Iterator[ReducedBatch]:
        return self.map(reduce_batch, batches)

    def whole(self, stored: list[Any]) -> list[Reduction]:
        reductions = [each.read(attrgetter("reduction")) if isinstance(each, Spilled) else each for each in stored]
        stored.clear()
        return reductions

    def outlines(self, stored: list[Any]) -> list[Reduction]:
        """What is still in memory goes to disk, where the joining processes can read it."""
        try:
            for index, each in enumerate(stored):
                stored[index] = each if isinstance(each, Spilled) else Spilled.of(Sliceable.of(each), self.scratch)
        except OSError as error:
            advice = "so large a run is joined from disk; set TMPDIR to a folder with more room"
            raise CommscopeError(f"{tempfile.gettempdir()}: {error.strerror}; {advice}") from None
        return [each.read(methodcaller("outline")) for each in stored]

    def join(self, stored: list[Any], slices: Sequence[SliceJob], at_once: Callable[[], int]) -> Joined:
        jobs = at_once()
        parts = list(run_in_processes(partial(_join_and_keep, stored, self.scratch), slices, jobs))
        kept = [tables or job for (_, tables), job in zip(parts, slices, strict=True)]

        def each(function: Callable[[Any], Any]) -> list[Any]:
            # No slice is joined again, and deleting so much takes seconds, which can pass beside the workers' time.
            spent = [own.path for own in stored] * all(tables for _, tables in parts)
            with while_waiting(lambda: [path.unlink(missing_ok=True) for path in spent]):
                return [*run_in_processes(partial(_on_kept, stored, function), kept, jobs)]

        return [facts for facts, _ in parts], each


def _join(stored: Sequence[Spilled], job: SliceJob) -> tuple[Any, Any]:
    function, chosen = job
    return function([each.mapped().slice(own) for each, own in zip(stored, chosen, strict=True)])


def _join_and_keep(stored: Sequence[Spilled], scratch: Path, job: SliceJob) -> tuple[Any, Spilled | None]:
    facts, tables = _join(stored, job)
    try:
        return facts, Spilled.of(tables, scratch)
    except OSError:  # a full disk costs only the time to join the slice again
        return facts, None


def _on_kept(stored: Sequence[Spilled], function: Callable[[Any], Any], kept: Spilled | SliceJob) -> Any:
    release_freed_memory()  # of this process's last slice
    return function(kept.mapped() if isinstance(kept, Spilled) else _join(stored, kept)[1])
