"""A pipeline as a few numbers a stage, and the step that its schedule makes of them."""

from __future__ import annotations

from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from commscope.columnar.groupby import Array

Schedule = Literal["1F1B", "GPipe"]

_STEADY = 2  # times the stages; from so many micro-batches on, each adds the same time


class Pipeline(Struct, frozen=True):
    schedule: Schedule
    micro_batches: int
    forward_share: float  # of a micro-batch's time on a stage
    # By stage.
    pass_ns: Array  # one micro-batch, forward and backward
    before_ns: Array  # until it can begin its first
    after_ns: Array  # past its last: the gradients and the optimizer
    hop_ns: Array  # by boundary: one send

    @property
    def stages(self) -> int:
        return len(self.pass_ns)

    @property
    def slots(self) -> int:
        return self.micro_batches + self.stages - 1

    @property
    def work_ns(self) -> float:
        """Of the mean stage."""
        return float((self.micro_batches * self.pass_ns + self.before_ns + self.after_ns).mean())

    @property
    def end_extras_ns(self) -> tuple[float, float]:
        """What the first and the last stage have over the others, such as an embedding and a loss."""
        usual = np.median(self.pass_ns[1:-1]) if self.stages > 2 else self.pass_ns.min()
        return float(max(self.pass_ns[0] - usual, 0)), float(max(self.pass_ns[-1] - usual, 0))

    def resized(self, hop_ns: Array, micro_batches: int, fixed_share: float = 0, ends_divide: bool = False) -> Pipeline:
        """On one more stage than there are hops. `fixed_share` of a stage's time is the same on any number."""
        stages, (first, last) = len(hop_ns) + 1, (0, 0) if ends_divide else self.end_extras_ns
        layers = self.pass_ns - np.bincount([0, self.stages - 1], [first, last])
        cuts = np.interp(np.linspace(0, self.stages, stages + 1), np.arange(self.stages + 1), np.cumsum([0, *layers]))
        like, ratio = np.rint(np.linspace(0, self.stages - 1, stages)).astype(int), self.stages / stages
        kept = 1 - fixed_share + fixed_share / ratio
        return replace(
            self,
            micro_batches=micro_batches,
            pass_ns=np.diff(cuts) * kept + np.bincount([0, stages - 1], [first, last]),
            before_ns=self.before_ns[like] * (ratio if ends_divide else 1),
            after_ns=self.after_ns[like] * ratio * kept,
            hop_ns=hop_ns,
        )

    def step_ns(self) -> float:
        steady = _STEADY * self.stages
        if self.micro_batches <= 2 * steady:
            return self._played(self.micro_batches)
        short, long = self._played(steady), self._played(2 * steady)
        return long + (long - short) / steady * (self.micro_batches - 2 * steady)

    def _played(self, count: int) -> float:
        """A pass starts one hop after its stage is free and its input has been made."""
        stages, free, hops = self.stages, self.before_ns.tolist(), self.hop_ns.tolist()
        took = [(self.pass_ns * share).tolist() for share in (self.forward_share, 1 - self.forward_share)]
        ends: list[list[list[float]]] = [[[] for _ in range(stages)] for _ in took]  # by direction and stage
        movable = [0]
        while movable:
            stage = movable.pop()
            while (backs := len(ends[1][stage])) < count:
                forwards = len(ends[0][stage])
                is_back = forwards >= min(backs + in_flight(self.schedule, stages, stage, count), count)
                source, done = (stage + 1, backs) if is_back else (stage - 1, forwards)
                if 0 <= source < stages:
                    if len(ends[is_back][source]) <= done:
                        break
                    free[stage] = max(free[stage], ends[is_back][source][done]) + hops[min(source, stage)]
                free[stage] += took[is_back][stage]
                ends[is_back][stage].append(free[stage])
                if 0 <= (onward := 2 * stage - source) < stages:
                    movable.append(onward)
        return float((self.after_ns + free).max())


def in_flight(schedule: Schedule, stages: int, stage: int, micro_batches: int) -> int:
    """How many forward passes a stage makes before its first backward one."""
    return micro_batches if schedule == "GPipe" else min(stages - stage, micro_batches)
