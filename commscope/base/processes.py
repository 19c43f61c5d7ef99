"""Runs functions on local processes, and ends them cleanly on a signal."""

import io
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager, suppress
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
    if _CAN_FORK:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _held_signals())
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
        values = pool.map(function, items)
        # With one item a core, no worker could make up for the one that had to share its core with this process.
        if len(items) > jobs or jobs < usable_cores():
            _prepare()
        yield from values


def run_beside_processes(function: Callable[[Item], Value], items: Sequence[Item]) -> list[Value]:
    """One item a process. This one takes the first, whose value then need not be sent."""
    if multiprocessing.current_process().daemon:
        return list(map(function, items))
    with _pool(len(items) - 1) as pool:
        others = pool.map(function, items[1:])
        return [function(items[0]), *others]


def _prepare() -> None:
    while _for_a_wait:
        _for_a_wait.pop()()


@contextmanager
def while_waiting(prepare: Callable[[], object]) -> Iterator[None]:
    """Calls it if this process comes to wait for workers. It must only do early what is later done anyway."""
    _for_a_wait.append(prepare)
    try:
        yield
    finally:
        if prepare in _for_a_wait:
            _for_a_wait.remove(prepare)


@contextmanager
def _spare_process(jobs: int, *inherited: Callable[[], Any]) -> Iterator[ProcessPoolExecutor | None]:
    """None if there is no core for one, or the machine gives none. This process can do its work, only later."""
    with ExitStack() as stack:
        pool = None
        if jobs > 1 and _CAN_FORK and not multiprocessing.current_process().daemon:
            with suppress(OSError):
                pool = stack.enter_context(_pool(1, *inherited))
        yield pool


@contextmanager
def on_standby(prepare: Callable[[], object], jobs: int) -> Iterator[Callable[[Callable[[], Value]], Value]]:
    """Gives what calls a function in a process that has meanwhile prepared for it, if there is a core for one."""
    with _spare_process(jobs) as pool:

        def call(function: Callable[[], Value]) -> Value:
            with suppress(BrokenProcessPool):  # it held nothing that this process lacks
                if pool:
                    return _awaited(pool.submit(function))
            return function()

        if pool:
            pool.submit(prepare)
        yield call


@contextmanager
def in_background(function: Callable[[], Value], jobs: int) -> Iterator[Callable[[], Value]]:
    """Gives what waits for the value. A fork works it out from this process's data, if there is a core for one."""
    with _spare_process(jobs, function) as pool:
        if pool:
            yield partial(_awaited, pool.submit(_run_inherited))
        else:
            value = function()
            yield lambda: value


def _awaited(future: Future[Value]) -> Value:
    _prepare()
    return future.result()


def _run_inherited() -> Any:
    return _inherited[-1]()


@contextmanager
def _pool(jobs: int, *inherited: Callable[[], Any]) -> Iterator[ProcessPoolExecutor]:
    # Forked workers start at once, and do not run a user's script again.
    context = multiprocessing.get_context("fork" if _CAN_FORK else "spawn")
    with tempfile.TemporaryDirectory(prefix="commscope-") as scratch:
        pool = ProcessPoolExecutor(jobs, context, initializer=_follow_parent, initargs=(scratch, inherited))
        private: Any = pool  # there is no public way to stop its workers before Python 3.14
        workers, calls = private._processes, private._call_queue
        try:
            if _CAN_FORK:
                with _signals_held():
                    pool.submit(int)  # forks them all
            yield pool
        except BaseException as error:
            for worker in list(workers.values()):
                worker.kill()
            calls._reader.close()  # or Python 3.10 waits for ever to send the rest of a call
            if isinstance(error, BrokenProcessPool):
                raise CommscopeError("a worker process was killed, perhaps for lack of memory; try --jobs 1") from None
            raise
        finally:
            pool.shutdown(cancel_futures=True)


@contextmanager
def _signals_held() -> Iterator[None]:
    """A fork has its parent's handlers until `_follow_parent` has run, and would print their traceback."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _held_signals())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _held_signals() -> list[int]:
    return [getattr(signal, name) for name in ("SIGINT", *_ENDING_SIGNALS)]
