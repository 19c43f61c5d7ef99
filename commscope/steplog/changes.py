"""Finds long steps, lasting slowdowns and drift in one rank's step times.

Each step is judged by those before it and never again, so an answer stands as the log grows. The job runs this to know
when to record, and its readers to know what happened.
"""

from __future__ import annotations

import math
import statistics
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from commscope.steplog.routine import HISTORY_STEPS

LEAST_STALL_NS = 200 * 10**6  # a scheduler or a collector takes less from any job now and then
LEAST_TRACED_LOSS_NS = 10**9  # a change must have cost this much to be worth a trace, which costs about the same
CONTENDS = 0.25  # of a cost; only the stepping thread's wait for a core is known, and other threads wait too
RUN_STEPS = 8  # slow steps that make a slowdown; one of them may be quick
_WARM_UP_STEPS = 3  # they compile, tune and connect
_LEAST_HISTORY = 10
_LATELY_STEPS = 50  # a slowdown is held to these, so that an earlier change of pace does not count as noise
_STALL_SHARE, _SLOWDOWN_SHARE = 0.25, 0.1  # of the usual step
_STALL_SPREADS, _SLOWDOWN_SPREADS = 4, 1.5  # times the distance from the median to P90, where steps vary
_LEAST_SLOWDOWN_NS = 10**6  # a step; less is a matter of caches and clocks
_ONSET_SHARE = 0.3  # of what a slowdown adds; a step before it that was less slow is only jitter
_SETTLED_SHARE = 0.02  # of the best mean; a drift began when the mean was last this near it
_DRIFT_ERRORS = 6  # standard errors of the mean; the best of very many means lies about four below the true one


@dataclass(frozen=True)
class LongStep:
    step: int
    excess_ns: float
    usual_ns: float


@dataclass
class Change:
    kind: Literal["slowdown", "drift"]
    first_step: int
    noticed_step: int
    base_ns: float
    level_ns: float
    lost_ns: float = 0
    last_step: int | None = None


class _Level:
    """A pace of the job, and the change that led to it."""

    def __init__(self, steps_ns: Iterable[float] = (), change: Change | None = None) -> None:
        self.steps_ns, self.change = deque(steps_ns, HISTORY_STEPS), change
        self.usual_ns = self.mean_ns = self.margin_ns = self.stall_ns = self.error_ns = 0.0
        self._added = 0
        if self.steps_ns:
            self._measure()

    def add(self, step_ns: float) -> None:
        self.steps_ns.append(step_ns)
        self._added += 1
        if len(self.steps_ns) <= _LEAST_HISTORY or not self._added % RUN_STEPS:
            self._measure()

    def _measure(self) -> None:
        steps_ns = list(self.steps_ns)
        self.usual_ns, _, spread_ns = _summary(steps_ns[-_LATELY_STEPS:])
        self.margin_ns = max(_SLOWDOWN_SHARE * self.usual_ns, _SLOWDOWN_SPREADS * spread_ns, _LEAST_SLOWDOWN_NS)
        _, self.mean_ns, spread_ns = _summary(steps_ns)
        self.stall_ns = max(_STALL_SHARE * self.usual_ns, _STALL_SPREADS * spread_ns, LEAST_STALL_NS)
        self.error_ns = spread_ns / len(steps_ns) ** 0.5

    def is_slow(self, step_ns: float) -> bool:
        return step_ns > self.usual_ns + self.margin_ns


def _summary(steps_ns: list[float]) -> tuple[float, float, float]:
    """The median; the mean up to P90, which leaves out checkpoints and stalls; and how far P90 is above the median."""
    ordered, last = sorted(steps_ns), len(steps_ns) - 1
    most = ordered[: last * 9 // 10 + 1]
    return ordered[last // 2], sum(most) / len(most), most[-1] - ordered[last // 2]


class Changes:
    def __init__(self) -> None:
        self.long_steps: list[LongStep] = []
        self.lasting: list[Change] = []
        self._levels = [_Level()]  # the healthy one, and then one for each slowdown that has not ended
        self._undecided: list[tuple[int, float]] = []
        self._recent: deque[tuple[int, float]] = deque(maxlen=RUN_STEPS)
        self._seen = 0
        self._best_ns = 0.0
        self._drift = Change("drift", 0, 0, 0, 0)  # the one that may be under way
        self._is_drifting = False

    @property
    def usual_ns(self) -> float:
        """The present pace, or 0 until that is known."""
        return self._levels[-1].usual_ns if self._seen >= _WARM_UP_STEPS + _LEAST_HISTORY else 0

    @property
    def healthy_ns(self) -> float:
        return self._drift.base_ns if self._is_drifting else self._levels[0].usual_ns

    @property
    def unended(self) -> list[Change]:
        return [self._drift] * self._is_drifting + [level.change for level in self._levels if level.change]

    def add(self, step: int, step_ns: float, is_traced: bool) -> None:
        """A step that a profiler has slowed says nothing of the job."""
        level = self._levels[-1]
        if is_traced:
            self._charge(level.usual_ns)
        elif not self.usual_ns:
            self._seen += 1
            if self._seen > _WARM_UP_STEPS:
                level.add(step_ns)
        elif self._undecided or level.is_slow(step_ns):
            self._undecided.append((step, step_ns))
            self._decide()
        else:
            self._settle(step, step_ns)

    def finish(self) -> None:
        """No more steps will come to show whether the last slow ones were the start of a slowdown."""
        while self._undecided:
            self._settle(*self._undecided.pop(0))

    def _decide(self) -> None:
        run = self._undecided
        while run:
            slow = [self._levels[-1].is_slow(step_ns) for _, step_ns in run]
            if slow[0] and slow.count(False) <= 1:
                break
            self._settle(*run.pop(0))
        if len(run) < RUN_STEPS:
            return
        base_ns, level_ns = self._levels[-1].usual_ns, statistics.median_low(step_ns for _, step_ns in run)
        if run[0][1] - base_ns < _ONSET_SHARE * (level_ns - base_ns):
            self._settle(*run.pop(0))
            self._decide()
        elif len(run) * (level_ns - base_ns) >= LEAST_STALL_NS:
            self.lasting.append(change := Change("slowdown", run[0][0], run[-1][0], base_ns, level_ns))
            self._levels.append(_Level((step_ns for _, step_ns in run), change))
            self._recent.clear()
            self.finish()
        elif len(run) >= HISTORY_STEPS:
            self.finish()

    def _settle(self, step: int, step_ns: float) -> None:
        level = self._levels[-1]
        usual_ns, is_long = level.usual_ns, step_ns - level.usual_ns >= level.stall_ns
        level.add(step_ns)  # a long one too, so that steps which are often this long stop counting as long
        if is_long:
            self.long_steps.append(LongStep(step, step_ns - usual_ns, usual_ns))
            step_ns = usual_ns
        self._charge(step_ns)
        if level.change:
            self._recent.append((step, step_ns))
            self._look_for_recovery()
        else:
            self._look_for_drift(step, level)

    def _charge(self, step_ns: float) -> None:
        """Each change pays for what it adds to the pace before it."""
        for level in reversed(self._levels):
            if level.change:
                level.change.lost_ns += step_ns - level.change.base_ns
                step_ns = min(step_ns, level.change.base_ns)
        if self._best_ns:
            self._drift.lost_ns += step_ns - self._drift.base_ns

    def _look_for_recovery(self) -> None:
        if len(self._recent) < RUN_STEPS:
            return
        middle_ns = statistics.median_high(step_ns for _, step_ns in self._recent)
        ceiling_ns = math.inf
        while (change := self._levels[-1].change) and middle_ns < change.base_ns + self._levels[-2].margin_ns / 2:
            self._levels.pop()
            back = next(step for step, step_ns in self._recent if not self._levels[-1].is_slow(step_ns))
            since_ns = [min(step_ns, ceiling_ns) for step, step_ns in self._recent if step >= back]
            change.lost_ns -= sum(since_ns) - len(since_ns) * change.base_ns  # those were charged before this was known
            change.last_step, ceiling_ns = max(back - 1, change.first_step), change.base_ns

    def _look_for_drift(self, step: int, level: _Level) -> None:
        """By the mean, which also shows steps that are slow by turns."""
        if 2 * len(level.steps_ns) < HISTORY_STEPS:
            return
        self._best_ns = min(self._best_ns or level.mean_ns, level.mean_ns)
        margin_ns = max(_SLOWDOWN_SHARE * self._best_ns, _DRIFT_ERRORS * level.error_ns, _LEAST_SLOWDOWN_NS)
        drift, rise_ns = self._drift, level.mean_ns - self._best_ns
        if rise_ns <= (margin_ns / 2 if self._is_drifting else _SETTLED_SHARE * self._best_ns):
            drift.last_step, self._is_drifting = step, False
            self._drift = Change("drift", step + 1, step + 1, self._best_ns, self._best_ns)
        elif rise_ns > margin_ns:
            drift.level_ns = max(drift.level_ns, level.mean_ns)
            if not self._is_drifting:
                drift.noticed_step, self._is_drifting = step, True
                self.lasting.append(drift)
