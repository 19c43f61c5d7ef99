"""The steps of one phase in the baselines and in the new runs, as series to judge."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from commscope.comparison.changes.step_change import StepChange, step_change
from commscope.comparison.mean_step import Mix, levelled, step_mix
from commscope.comparison.runs import NamedRun
from commscope.gating.statistics.decision import Decision, decide
from commscope.gating.statistics.estimate import Estimate, Series, estimate_change
from commscope.result.mean_step import own_figure

Figure = Callable[[NamedRun, int], float]
"""Of a run's step, by its index."""


def total_of(*fields: str) -> Figure:
    return lambda run, index: sum(own_figure(run.document.steps[index], field) or 0 for field in fields)


@dataclass(frozen=True)
class Trial:
    base: Sequence[NamedRun]
    new: Sequence[NamedRun]
    phase: str | None
    margin: float
    least_change_ns: float

    @cached_property
    def _mix(self) -> Mix:
        return step_mix(self.base, self.new, self.phase)

    @cached_property
    def change(self) -> StepChange:
        return step_change(self.base, self.new, self.phase)

    def series(self, figure: Figure, mix: Mix | None = None) -> tuple[list[Series], list[Series]]:
        """For the baselines and for the new runs: each run's steps."""
        every: list[Series] = [levelled(run, mix or self._mix, partial(figure, run)) for run in (*self.base, *self.new)]
        return every[: len(self.base)], every[len(self.base) :]

    def estimate(self, *fields: str) -> Estimate:
        return estimate_change(*self.series(total_of(*fields)))

    def decide(self, *fields: str) -> Decision:
        decision = decide(*self.series(total_of(*fields)), self.margin, self.least_change_ns)
        if decision.verdict != "fail" or not self._has_lone_step:
            return decision
        # The only step of its kind, such as one that saves a checkpoint, has no measure of noise to fail by.
        as_recorded = decide(
            *self.series(total_of(*fields), Mix(self.phase, is_plain=True)), self.margin, self.least_change_ns
        )
        return decision if as_recorded.verdict == "fail" else replace(decision, verdict="inconclusive")

    @property
    def _has_lone_step(self) -> bool:
        kinds = [kind for run in (*self.base, *self.new) for kind in run.kinds[self.phase]]
        return len(kinds) > 2 and len(self.base) == len(self.new) == 1 and any(len(k.indexes) == 1 for k in kinds)

    def at_limit(self, limit_ns: float) -> "Trial":
        return replace(self, margin=0, least_change_ns=limit_ns)

    def without(self, set_aside: Sequence[tuple[int, int]]) -> "Trial":
        """So that what moved is told from the very steps that were judged. Each pair is a run and a place in it."""
        if not set_aside:
            return self
        runs = [*self.base, *self.new]
        for index in {own for own, _ in set_aside}:
            steps = runs[index].steady.by_phase[self.phase]
            runs[index] = replace(runs[index], set_aside=frozenset(steps[at] for own, at in set_aside if own == index))
        return replace(self, base=runs[: len(self.base)], new=runs[len(self.base) :])

    def step_number(self, run: NamedRun, place: int) -> int:
        return run.document.steps[run.steady.by_phase[self.phase][place]].step or 0
