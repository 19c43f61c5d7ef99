"""Whether the job is slower after its window than it was before. A profiler can leave a cost behind."""

from __future__ import annotations

import statistics
import sys
from collections.abc import Sequence

from commscope.capture import environment

_LEAST_BEFORE = 3  # steps; the default window leaves as many
_SETTLING_STEPS = 2  # in these, ranks wait for the one that wrote its trace last
_LEAST_AFTER, _ENOUGH_AFTER = 10, 30
_NOTICEABLE = 1.05  # times the step before; less is drift
_CUPTI = " On CUDA that can be the profiler, which stays attached. Restart the job without commscope to be rid of it."


class Aftermath:
    def __init__(self, before_ns: Sequence[int]) -> None:
        self._before_ns = before_ns[-_ENOUGH_AFTER:]
        self._after_ns: list[int] = []
        self._is_judged = len(before_ns) < _LEAST_BEFORE

    def add(self, step_ns: int) -> None:
        if not self._is_judged:
            self._after_ns.append(step_ns)
            if len(self._after_ns) == _SETTLING_STEPS + _ENOUGH_AFTER:
                self.judge()

    def judge(self) -> None:
        """Nearly every step since must be slower than the usual one before, so that jitter and pauses say nothing."""
        after_ns = sorted(self._after_ns[_SETTLING_STEPS:])
        is_judged, self._is_judged = self._is_judged, True
        if is_judged or len(after_ns) < _LEAST_AFTER:
            return
        before, after = statistics.median_high(self._before_ns), statistics.median_low(after_ns)
        if after_ns[len(after_ns) // _LEAST_AFTER] > _NOTICEABLE * before:
            cuda = sys.modules.get("torch.cuda")
            environment.say(
                f"a step has taken {after / 1e6:.2f} ms since the window, against {before / 1e6:.2f} ms before it "
                f"({after / before - 1:+.0%}).{_CUPTI if cuda and cuda.is_initialized() else ''}"
            )
