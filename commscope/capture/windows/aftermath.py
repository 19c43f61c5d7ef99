"""The steps around the window: their times for `diff`, and whether the profiler has left a cost behind."""

from __future__ import annotations

import json
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path

from commscope.base.labels import KINETO_SUFFIX, STEPS_KEY, STEPS_SUFFIX
from commscope.base.safe_write import write_text
from commscope.capture import environment
from commscope.capture.windows.kept_traces import Shelf

_LEAST_BEFORE = 3  # steps; the default window leaves as many
_SETTLING_STEPS = 2  # in these, ranks wait for the one that wrote its trace last
_LEAST_AFTER, _ENOUGH_AFTER = 10, 30
_NOTICEABLE = 1.05  # times the step before; less is drift
_CUPTI = " On CUDA that can be the profiler, which stays attached. Restart the job without commscope to be rid of it."


class Aftermath:
    def __init__(self, before_ns: Sequence[int], shelf: Shelf | None = None) -> None:
        self._shelf = shelf
        self._before_ns = before_ns[-_ENOUGH_AFTER:]
        self._after_ns: list[int] = []
        self._is_judged = False

    def add(self, step_ns: int) -> None:
        if not self._is_judged:
            self._after_ns.append(step_ns)
            if len(self._after_ns) == _SETTLING_STEPS + _ENOUGH_AFTER:
                self.judge()

    def judge(self) -> None:
        """Nearly every step since must be slower than the usual one before, so that jitter and pauses say nothing."""
        after_ns = sorted(self._after_ns[_SETTLING_STEPS:])
        is_judged, self._is_judged = self._is_judged, True
        if is_judged:
            return
        for trace in self._shelf.paths if self._shelf else ():
            self._keep_beside(trace)
        if len(self._before_ns) < _LEAST_BEFORE or len(after_ns) < _LEAST_AFTER:
            return
        before, after = statistics.median_high(self._before_ns), statistics.median_low(after_ns)
        if after_ns[len(after_ns) // _LEAST_AFTER] > _NOTICEABLE * before:
            cuda = sys.modules.get("torch.cuda")
            environment.say(
                f"a step has taken {after / 1e6:.2f} ms since the window, against {before / 1e6:.2f} ms before it "
                f"({after / before - 1:+.0%}).{_CUPTI if cuda and cuda.is_initialized() else ''}"
            )

    def _keep_beside(self, trace: Path) -> None:
        steps = {"before": list(self._before_ns), "after": self._after_ns[_SETTLING_STEPS:]}
        if trace.name.endswith(KINETO_SUFFIX) and sum(map(len, steps.values())) >= _LEAST_AFTER:
            path = trace.with_name(trace.name.removesuffix(KINETO_SUFFIX) + STEPS_SUFFIX)
            write_text(path, json.dumps({STEPS_KEY: steps}) + "\n")
