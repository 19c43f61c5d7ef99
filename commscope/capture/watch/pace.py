"""How long this job's steps usually take, and so when one is overdue.

The stepping thread writes and the watchdog reads. Each of those is a single operation, so there is no lock.
"""

from __future__ import annotations

import statistics
from collections import deque
from time import monotonic_ns, time_ns

from commscope.steplog.routine import HISTORY_STEPS

# A false alarm costs one file, which the next step deletes. So the limit errs on the early side.
_LEAST_LIMIT_NS = 5 * 10**9
_TIMES_USUAL = 10
_TIMES_LONGEST = 2  # of the pauses that the job has come through, such as its checkpoints
_MOST_MARGIN_NS = 60 * 10**9  # past two usual steps; well short of the 10 minutes after which NCCL aborts a rank


class Pace:
    def __init__(self, hang_after: float | None, is_patient: bool = False) -> None:
        """A job that is watched for weeks should not write evidence at each pause that is a little longer."""
        self._least_ns = _MOST_MARGIN_NS if is_patient else _LEAST_LIMIT_NS
        self._fixed_ns = None if hang_after is None else round(hang_after * 1e9)
        self._steps_ns: deque[int] = deque(maxlen=HISTORY_STEPS)
        self._ends_ns: deque[tuple[int, int]] = deque(maxlen=HISTORY_STEPS)
        self._longest_ns = 0
        self.step = 0
        self.began_ns = monotonic_ns()

    def end_step(self) -> None:
        now_ns = monotonic_ns()
        if self.step:  # the first pays for compiling and connecting
            self._steps_ns.append(took_ns := now_ns - self.began_ns)
            self._longest_ns = max(self._longest_ns, took_ns)
        self._ends_ns.append((self.step, time_ns()))
        self.began_ns, self.step = now_ns, self.step + 1

    def resume(self) -> None:
        """What commscope has just done on the stepping thread is no part of the step."""
        self.began_ns = monotonic_ns()

    @property
    def steps_ns(self) -> list[int]:
        return list(self._steps_ns.copy())

    @property
    def latest_ns(self) -> int:
        return self._steps_ns[-1] if self._steps_ns else 0

    @property
    def usual_ns(self) -> int | None:
        steps_ns = self._steps_ns.copy()
        return statistics.median_low(steps_ns) if steps_ns else None

    @property
    def limit_ns(self) -> int:
        """How long a rank may show no progress before it counts as stalled."""
        usual_ns = self.usual_ns
        if self._fixed_ns is not None or usual_ns is None:
            return self._fixed_ns or _MOST_MARGIN_NS
        expected_ns = max(self._least_ns, _TIMES_USUAL * usual_ns, _TIMES_LONGEST * self._longest_ns)
        return min(expected_ns, 2 * usual_ns + _MOST_MARGIN_NS)

    @property
    def step_ends_ns(self) -> list[tuple[int, int]]:
        """The latest steps, each with its end on the flight recorder's clock."""
        return list(self._ends_ns.copy())
