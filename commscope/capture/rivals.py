"""Other profilers in the job. A process can run only one, and PyTorch answers a second with an error or a crash."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from commscope.capture.patches import Patches

_TORCH, _ASCEND = "torch.autograd.profiler", "torch_npu.profiler.profiler_interface"


class Rivals:
    def __init__(self, give_way: Callable[[], bool]) -> None:
        """`give_way` is called before any profiler starts. It returns whether it had to stop ours."""
        self._give_way = give_way
        self._patches = Patches()
        self._begun = False
        self.calls_are_ours = False

    def watch(self) -> None:
        if self._patches:
            return
        torch, ascend = sys.modules.get(_TORCH), sys.modules.get(_ASCEND)
        for module, begin, end in (
            (torch, "_prepare_profiler", "_disable_profiler"),
            (ascend, "_init_profiler", "_finalize_profiler"),
        ):
            self._patches.wrap(module, begin, self._beginning)
            self._patches.wrap(module, end, self._ending)
        self._patches.wrap(torch, "_enable_profiler", self._enabling)

    def remove(self) -> None:
        self._patches.undo()

    def any_running(self) -> bool:
        torch = sys.modules.get("torch")
        on_any_thread = getattr(sys.modules.get(_TORCH), "_is_profiler_enabled", False)
        return bool(self._begun or on_any_thread or (torch and torch.autograd._profiler_enabled()))

    def _make_room(self) -> bool:
        if self.calls_are_ours:
            return False
        self._begun = True
        return self._give_way()

    def _beginning(self, original: Any) -> Any:
        def begin(*args: Any, **options: Any) -> Any:
            self._make_room()
            return original(*args, **options)

        return begin

    def _enabling(self, original: Any) -> Any:
        def enable(*args: Any, **options: Any) -> Any:
            if self._make_room():  # it was prepared before we watched, and ours has used that up
                sys.modules[_TORCH]._prepare_profiler(*args, **options)
            return original(*args, **options)

        return enable

    def _ending(self, original: Any) -> Any:
        def end(*args: Any, **options: Any) -> Any:
            self._begun = self._begun and self.calls_are_ours
            return original(*args, **options)

        return end
