"""How rows that are keyed by step add up to a figure: of the whole window, or of a phase's mean step."""

from __future__ import annotations

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from commscope.analysis.join.run_tables import RunTables
from commscope.columnar.groupby import Array
from commscope.result.mean_step import Weights

NOTABLE_SHARE = 0.1  # of the worst step
_LASTING = 0.5  # of the steps


def notable_steps(by_step: Array) -> Array:
    """Those that hold enough of some cost to be listed for it."""
    return np.flatnonzero((by_step > 0) & (by_step >= NOTABLE_SHARE * by_step.max(initial=0)))


class Basis(Struct, frozen=True):
    """Weights by step. A last entry is for what lies outside the steps, so the index NONE finds it."""

    steps: Array  # for a figure of the whole job, such as a delay
    comm: Array  # for a sum over the ranks whose communication was timed
    exposure: Array  # and over those whose exposure is known
    with_skew: bool

    @staticmethod
    def sums(run: RunTables) -> Basis:
        ones = np.ones(run.step_count + 1)
        return Basis(ones, ones, ones, True)

    @staticmethod
    def window(run: RunTables) -> Basis:
        """The whole window of the mean rank."""
        ones = np.ones(run.step_count + 1)
        return Basis(ones, ones / max(run.comm_ranks, 1), ones / max(run.exposed_ranks, 1), True)

    @staticmethod
    def each_step(run: RunTables) -> Basis:
        """Each step on its own mean rank."""
        timed = run.by_timeline.has_comm[run.tables.rank_steps.timeline]
        comm, exposure = (1 / run.ranks_by_step(own).clip(min=1) for own in (timed, run.by_rank_step.has_exposure))
        return Basis(np.ones(run.step_count + 1), comm, exposure, True)

    def mean_step(self, weights: Weights) -> Basis:
        """From `each_step`."""
        own = np.zeros(len(self.steps))
        own[list(weights)] = list(weights.values())
        return replace(self, steps=own, comm=self.comm * own, exposure=self.exposure * own, with_skew=False)

    def of_job(self, step_index: Array, values: Array) -> float:
        return float((self.steps[step_index] * values).sum())

    def of_ranks(self, step_index: Array, values: Array) -> float:
        """The values must be of ranks whose exposure is known."""
        return float((self.exposure[step_index] * values).sum())

    def lasts(self, by_step: Array) -> bool:
        """Whether a cost comes in enough of these steps to be told as one of their mean."""
        own = np.flatnonzero(self.steps[:-1])
        return bool(len(own) and np.isin(own, notable_steps(by_step[: len(self.steps) - 1])).mean() >= _LASTING)
