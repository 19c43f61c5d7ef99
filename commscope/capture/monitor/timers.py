"""What each step spends on its loader, the collector and checkpoints, and waiting for a core."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
import threading
from collections import deque
from functools import partial
from itertools import accumulate
from time import monotonic_ns
from typing import Any

from commscope.capture.guard import Part, Patches
from commscope.capture.profiler.annotations import SAVERS
from commscope.steplog.slots import EVALUATED, SAVED


class _Timer:
    """Calls may lie inside one another. Only those on the stepping thread hold the step up."""

    def __init__(self) -> None:
        self.thread = threading.get_ident()
        self.depth = self.total_ns = self._began_ns = 0

    def begin(self, *_: object) -> None:
        if threading.get_ident() == self.thread:
            self.depth += 1
            if self.depth == 1:
                self._began_ns = monotonic_ns()

    def end(self, *_: object) -> None:
        if threading.get_ident() == self.thread and self.depth:
            self.depth -= 1
            if not self.depth:
                self.total_ns += monotonic_ns() - self._began_ns

    def take_us(self) -> float:
        total_ns, self.total_ns = self.total_ns, 0
        return total_ns / 1000


class _Collections:
    """Times the collector on any thread, since it holds the GIL.

    The callback runs no Python. If it did, a signal that came during a collection would have its handler run there, and
    what that raised would be lost: the job would ignore Ctrl-C, or its scheduler.
    """

    def __init__(self) -> None:
        self._sums = {"start": deque([0], 1), "stop": deque([0], 1)}  # of the clock at each
        ticks = {phase: map(own.append, accumulate(iter(monotonic_ns, None))) for phase, own in self._sums.items()}
        phases = type("Phases", (), {phase: property(partial(next, own)) for phase, own in ticks.items()})
        self.callback: Any = partial(getattr, phases())  # it is given the name of the phase
        self._taken_ns = 0

    def take_us(self) -> float:
        taken_ns = self._taken_ns
        # While another thread is in a collection, the total is below zero.
        self._taken_ns = max(self._sums["stop"][0] - self._sums["start"][0], taken_ns)
        return (self._taken_ns - taken_ns) / 1000


class Timers:
    """Made, read and removed on the stepping thread."""

    def __init__(self) -> None:
        self.part = Part("loaders, collections and checkpoints are not timed", self.remove)
        self._patches = Patches(self.part)
        self._loader, self._checkpoint = _Timer(), _Timer()
        self._collections = _Collections()
        self._has_evaluated = False
        self._wrapped: set[tuple[str, str]] = set()
        self._modules = 0
        self._schedule: int | None = None  # Linux's account of this thread
        self._starved_ns = 0

    def install(self) -> None:
        gc.callbacks.append(self._collections.callback)
        with contextlib.suppress(OSError, ValueError, IndexError):
            schedule = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
            self._starved_ns, self._schedule = _starved_ns(schedule), schedule
        self._wrap_what_is_imported()

    def remove(self) -> None:
        self._patches.undo()
        if self._collections.callback in gc.callbacks:
            gc.callbacks.remove(self._collections.callback)

    @property
    def flags(self) -> int:
        """Of the step so far. Any thread may ask."""
        return SAVED * bool(self._checkpoint.total_ns or self._checkpoint.depth) | EVALUATED * self._has_evaluated

    def take(self) -> tuple[int, tuple[float, float, float, float]]:
        """The step's flags, and its times in the order of the log."""
        flags, starved_ns, self._has_evaluated = self.flags, self._starved_ns, False
        if self._schedule is not None:
            self._starved_ns = _starved_ns(self._schedule)
        if len(sys.modules) != self._modules:
            self._wrap_what_is_imported()
        starved_us = (self._starved_ns - starved_ns) / 1000
        return flags, (self._loader.take_us(), self._collections.take_us(), self._checkpoint.take_us(), starved_us)

    def _wrap_what_is_imported(self) -> None:
        self._modules = len(sys.modules)
        loading = {"before": self._loader.begin, "always": self._loader.end}
        saving = {"before": self._checkpoint.begin, "always": self._checkpoint.end}
        for module, path, hooks in (
            ("torch.utils.data.dataloader", "DataLoader.__iter__", loading),
            ("torch.utils.data.dataloader", "_BaseDataLoaderIter.__next__", loading),
            ("torch.nn.modules.module", "Module.eval", {"before": self._on_evaluation}),
            ("transformers.modeling_utils", "PreTrainedModel.eval", {"before": self._on_evaluation}),  # has its own
            *((module, name, saving) for module, name in SAVERS),
        ):
            if (module, path) not in self._wrapped and (owner := sys.modules.get(module)):
                self._wrapped.add((module, path))
                kind, _, name = path.rpartition(".")
                self._patches.wrap(getattr(owner, kind, None) if kind else owner, name, **hooks)

    def _on_evaluation(self, *_: object) -> None:
        self._has_evaluated = True


def _starved_ns(schedule: int) -> int:
    return int(os.pread(schedule, 128, 0).split()[1])
