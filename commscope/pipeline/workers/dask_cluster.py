"""Reads and joins on a Dask cluster. Workers read the traces from shared storage, and Dask keeps the reductions."""

import logging
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from commscope.analysis.reduce.slicing import Sliceable
from commscope.analysis.reduce.tables import Reduction
from commscope.base.errors import CommscopeError, MissingExtra
from commscope.base.version import __version__
from commscope.columnar.groupby import Array
from commscope.pipeline.workers.local import Joined, SliceJob, Workers
from commscope.pipeline.workers.tasks import Batch, Fetch, ReducedBatch, reduce_batch

CONNECT_TIMEOUT_S = 10  # a scheduler that is up answers at once
WORKER_TIMEOUT_S = 60  # long enough for a killed worker to be restarted


def _on_worker(function: Callable[[Any], Any], version: str, item: Batch | Fetch) -> Any:
    """A file that only this machine sees would otherwise pass for one lost rank."""
    if version != __version__:
        return CommscopeError(f"a Dask worker has commscope {__version__}, not {version}; install the same everywhere")
    for file in (
        file for task in ([item.task] if isinstance(item, Fetch) else item.tasks) for file in task.source.files
    ):
        if not (file.remote or file.path.exists()):
            advice = "put the traces, unpacked, on storage that every worker has at the same path"
            return CommscopeError(f"{file.label}: the Dask workers cannot see it; {advice}")
    return function(item)


def _without_reduction(reduced: ReducedBatch | CommscopeError) -> ReducedBatch | CommscopeError:
    return replace(reduced, stored=None) if isinstance(reduced, ReducedBatch) else reduced


def _outline_of(reduced: ReducedBatch) -> Reduction:
    return Sliceable.of(reduced.stored).outline()


def _slice_of(reduced: ReducedBatch, chosen: Array) -> Reduction:
    return Sliceable.of(reduced.stored).slice(chosen)


def _facts_of(joined: tuple[Any, Any]) -> Any:
    return joined[0]


def _on_tables(function: Callable[[Any], Any], joined: tuple[Any, Any]) -> Any:
    return function(joined[1])


def _on_slice(function: Callable[[list[Reduction]], Any], *reductions: Reduction) -> Any:
    return function(list(reductions))


class _Cluster(Struct, frozen=True):
    """Everything is a task that Dask can run again, so a lost worker costs only time."""

    client: Any
    address: str

    def _results(self, futures: list[Any]) -> Iterator[Any]:
        futures.reverse()
        while futures:
            value = _result(self.client, self.address, futures.pop())
            if type(value) is CommscopeError:
                raise value
            yield value

    def _submit(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        return list(self.client.map(partial(_on_worker, function, __version__), items, key="commscope", pure=False))

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        return self._results(self._submit(function, items))

    def reduce(self, batches: Sequence[Batch]) -> Iterator[ReducedBatch]:
        futures = self._submit(reduce_batch, batches)
        small = self._results(self.client.map(_without_reduction, futures))
        return (replace(reduced, stored=future) for reduced, future in zip(small, futures, strict=True))

    def whole(self, stored: list[Any]) -> list[Reduction]:
        return [reduced.stored for reduced in self._results(stored)]

    def outlines(self, stored: list[Any]) -> list[Reduction]:
        return list(self._results(self.client.map(_outline_of, stored)))

    def join(self, stored: list[Any], slices: Sequence[SliceJob], at_once: Callable[[], int]) -> Joined:
        submit, futures = self.client.submit, []
        for index, (function, chosen) in enumerate(slices):
            parts = self.client.map(_slice_of, stored, list(chosen), pure=False, priority=-index)
            futures.append(submit(partial(_on_slice, function), *parts, key=f"join-{uuid.uuid4()}", priority=-index))

        def each(function: Callable[[Any], Any]) -> list[Any]:
            return list(self._results(self.client.map(function, futures, key="commscope", pure=False)))

        return each(_facts_of), lambda function: each(partial(_on_tables, function))


@contextmanager
def cluster(address: str) -> Iterator[Workers]:
    try:
        from distributed import Client
    except ImportError:
        raise MissingExtra("--scheduler needs Dask; install commscope with its [dask] extra") from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # its retries log tracebacks
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError):
        raise CommscopeError(
            f"{address}: no Dask scheduler answers there; check the address, as tcp://HOST:PORT"
        ) from None
    with client:
        yield _Cluster(client, address)


def _result(client: Any, address: str, future: Any) -> Any:
    import asyncio
    from concurrent.futures import CancelledError

    from distributed import KilledWorker

    staffed = time.monotonic()
    try:
        while True:
            try:
                return future.result(timeout=1)
            except (TimeoutError, asyncio.TimeoutError):
                if client.nthreads():
                    staffed = time.monotonic()
                elif time.monotonic() - staffed > WORKER_TIMEOUT_S:
                    raise CommscopeError(f"{address}: has no workers; start some with `dask worker`") from None
    except KilledWorker:
        raise CommscopeError(f"{address}: one trace or step kept killing its workers; give each more memory") from None
    except ImportError as error:
        raise CommscopeError(f"{address}: the workers cannot load commscope ({error}); install it there") from None
    except (OSError, CancelledError, asyncio.CancelledError):
        raise CommscopeError(f"{address}: the scheduler went away; check that it and its workers run") from None
