"""Other profilers in the job. A process can run only one, and PyTorch answers a second with an error or a crash."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from commscope.base.errors import CommscopeError
from commscope.capture.guard import Part, Patches

_TORCH, _ASCEND = "torch.autograd.profiler", "torch_npu.profiler.profiler_interface"
ALREADY_RUNNING = "another profiler is already running; turn it off to record with commscope"


def has_been_used() -> bool:
    """Whether this process has made a profiler before."""
    torch = sys.modules.get(_TORCH)
    return bool(torch and "ProfilerStep" in torch.KinetoStepTracker._step_dict)


def forget_ours() -> None:
    """After a window in a process that has made no other profiler, so that the next window knows that too."""
    sys.modules[_TORCH].KinetoStepTracker.erase_step_count("ProfilerStep")


class Rivals:
    def __init__(self, part: Part, give_way: Callable[[], None]) -> None:
        """`give_way` is called before any profiler but ours starts."""
        self._give_way = give_way
        self._patches = Patches(part)
        self._begun = False
        self.calls_are_ours = False

    def watch(self) -> None:
        if self._patches:
            return
        torch, ascend = sys.modules.get(_TORCH), sys.modules.get(_ASCEND)
        if has_been_used():
            _prepare_again_when_used_up(torch)
        for module, begin, end in (
            (torch, "_prepare_profiler", "_disable_profiler"),
            (ascend, "_init_profiler", "_finalize_profiler"),
        ):
            self._patches.wrap(module, begin, before=self._beginning, even_if_off=True)
            self._patches.wrap(module, end, before=self._ending)
        self._patches.wrap(torch, "_enable_profiler", before=self._beginning, even_if_off=True)

    def remove(self) -> None:
        self._patches.undo()

    def check_none_running(self) -> None:
        torch = sys.modules.get("torch")
        on_any_thread = getattr(sys.modules.get(_TORCH), "_is_profiler_enabled", False)
        if self._begun or on_any_thread or (torch and torch.autograd._profiler_enabled()):
            raise CommscopeError(ALREADY_RUNNING)

    def _beginning(self, *_: object) -> None:
        if not self.calls_are_ours:
            self._begun = True
            self._give_way()

    def _ending(self, *_: object) -> None:
        self._begun = self._begun and self.calls_are_ours


@functools.cache
def _prepare_again_when_used_up(torch: Any) -> None:
    """Nothing shows a profiler that was warming up before we watched. Ours uses up its preparation, and PyTorch
    crashes when it starts with none. That may be long after ours has closed, so these wrappers stay.
    """
    used_up = False

    def note(is_used_up: bool) -> None:
        nonlocal used_up
        used_up = is_used_up

    def enabling(config: Any, activities: Any, *_: object) -> None:
        if used_up:
            prepare(config, activities)
            note(False)

    prepare, patches = torch._prepare_profiler, Patches(Part("the job's own profiler is not looked after"))
    patches.wrap(torch, "_prepare_profiler", before=lambda *_: note(False))
    patches.wrap(torch, "_enable_profiler", before=enabling)
    patches.wrap(torch, "_disable_profiler", before=lambda *_: note(True))
