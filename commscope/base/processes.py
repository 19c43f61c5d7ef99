"""Runs functions on local processes, and ends them cleanly on a signal."""

import io
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from commscope.base.errors import CommscopeError

Item = TypeVar("Item")
Value = TypeVar("Value")

_ENDING_SIGNALS = ("SIGTERM", "SIGHUP", "SIGQUIT", "SIGXCPU")
_CAN_FORK = sys.platform == "linux"
_inherited: list[Callable[[], Any]] = []  # in a fork: what it was given without pickling
_for_a_wait: list[Callable[[], object]] = []


def usable_cores() -> int:
    """The cores that this process may use, within its affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        with open("/sys/fs/cgroup/cpu.max", encoding="ascii") as file:
            quota, period = map(int, file.read().split())
    except (OSError, ValueError):
        return cores
    return max(1, min(cores, -(-quota // period)))


def _handle_ending_signals(handler: Any) -> None:
    """One that is ignored, as under nohup, stays so."""
    for name in _ENDING_SIGNALS:
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)


def unwind_on_signals() -> None:
    """Unwinding removes scratch files and stops workers, as on Ctrl-C. The exit status is a shell's for the signal."""

    def leave(number: int, _: object) -> None:
        # A closing terminal sends SIGHUP twice, and the second would cut the clean-up short.
        _handle_ending_signals(signal.SIG_IGN)
        sys.exit(128 + number)

    _handle_ending_signals(leave)


def _follow_parent(scratch: str, inherited: Sequence[Callable[[], Any]]) -> None:
    """The parent handles Ctrl-C and clears a killed worker's files. If the parent is killed, its workers go too."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _handle_ending_signals(signal.SIG_DFL)
    tempfile.tempdir = scratch
    _inherited.extend(inherited)
    # The progress bar's thread may have held the streams' locks at the fork, and a worker flushes them as it exits.
    sys.stdout = sys.stderr = io.StringIO()
    parent = os.getppid()

    def watch() -> None:
        never = threading.Event()
        while os.getppid() == parent:
            never.wait(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def run_in_processes(function: Callable[[Item], Value], items: Sequence[Item], jobs: int) -> Iterator[Value]:
    """The function's values, in the items' order. No worker outlives the iteration, however it ends."""
    jobs = min(jobs, len(items))
    if jobs <= 1 or multiprocessing.current_process().daemon:
        yield from map(function, items)
        return
    with _pool(jobs) as pool:
        futures = deque(pool.submit(function, item) for item in items)
        if len(items) == jobs and _for_a_wait:
            # No worker can make up for one that shares its core with this process, so the rest waits for a free core.
            _for_a_wait.pop()()
            wait(futures, return_when=FIRST_COMPLETED)
        _prepare_during(futures)
        while futures:
            yield futures.popleft().result()


def _prepare_during(futures: Iterable[Future[Any]]) -> None:
    while _for_a_wait and not all(future.done() for future in futures):
        _for_a_wait.pop()()


@contextmanager
def while_waiting(*preparations: Callable[[], object]) -> Iterator[None]:
    """Calls them in turn when this process waits for workers. They must only do early what is later done anyway."""
    _for_a_wait.extend(reversed(preparations))
    try:
        yield
    finally:
        _for_a_wait[:] = [each for each in _for_a_wait if each not in preparations]


@contextmanager
def in_background(function: Callable[[], Value], jobs: int) -> Iterator[Callable[[], Value]]:
    """Gives what waits for the value. A fork works it out from this process's data, if there is a core for one."""
    if jobs <= 1 or not _CAN_FORK or multiprocessing.current_process().daemon:
        value = function()
        yield lambda: value
        return
    with _pool(1, function) as pool:
        yield partial(_awaited, pool.submit(_run_inherited))


def _awaited(future: Future[Value]) -> Value:
    _prepare_during([future])
    return future.result()


def _run_inherited() -> Any:
    return _inherited[-1]()


@contextmanager
def _pool(jobs: int, *inherited: Callable[[], Any]) -> Iterator[ProcessPoolExecutor]:
    # Forked workers start at once, and do not run a user's script again.
    context = multiprocessing.get_context("fork" if _CAN_FORK else "spawn")
    scratch = tempfile.TemporaryDirectory(prefix="commscope-")
    pool = ProcessPoolExecutor(jobs, context, initializer=_follow_parent, initargs=(scratch.name, inherited))
    workers: dict[int, Any] = pool._processes  # type: ignore[assignment]  # no public way to stop them before 3.14
    try:
        yield pool
    except BaseException as error:
        for worker in list(workers.values()):
            worker.kill()
        if isinstance(error, BrokenProcessPool):
            raise CommscopeError("a worker process was killed, perhaps for lack of memory; try --jobs 1") from None
        raise
    finally:
        with scratch:
            pool.shutdown(cancel_futures=True)
