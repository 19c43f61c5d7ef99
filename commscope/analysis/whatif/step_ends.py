"""The saving a step, measured between the ends of the first step and the last."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from commscope.analysis.join.run_tables import RunTables
from commscope.analysis.whatif.graph import ReplayGraph
from commscope.columnar.groupby import NONE, Array, count_by, distinct, max_by, min_by

_LEAST_STEPS = 3  # to leave the first one out


@dataclass(frozen=True)
class StepEnds:
    """The nodes of each timeline's first and last step. What lies between their ends is free of the capture's edges."""

    places: Array
    step: Array  # twice the timeline, and one more for its last step
    lead_ns: Array  # from the step's end
    steps: int  # on all timelines
    between: int  # of those; 0 if there are too few, or the replay is in parts
    run_steps: int  # with those of the run's other slices

    @staticmethod
    def of(run: RunTables, graph: ReplayGraph, place: Array) -> StepEnds:
        table, own, count = run.tables.rank_steps, run.tables.nodes.rank_step, len(run.numbering.timelines)
        timed = (
            run.by_rank_step.has_exposure
            & run.joined_steps[run.by_rank_step.step_index]
            & (run.by_rank_step.first_node >= 0)
        )
        rows = np.flatnonzero(timed)
        steps = count_by(table.timeline[rows], count)
        rows = rows[(steps >= _LEAST_STEPS)[table.timeline[rows]] & (not graph.is_cut)]
        step = np.full(len(table), NONE)
        for index, fold in enumerate((min_by, max_by)):
            chosen = rows[fold(table.timeline[rows], rows, count)[table.timeline[rows]] == rows]
            step[chosen] = 2 * table.timeline[chosen] + index
        nodes = np.flatnonzero(step[own] >= 0)
        step, ends = step[own[nodes]], graph.end_ns[nodes]
        between = len(rows) - len(distinct(table.timeline[rows]))
        lead = ends - max_by(step, ends, 2 * count)[step]
        in_run = np.count_nonzero(run.by_rank_step.has_exposure & (run.by_rank_step.step_index >= 0))
        return StepEnds(place[nodes], step, lead, int(steps.sum()), between, int(in_run))

    def saving_ns(self, shifts: Array, total_ns: float, ceiling_ns: float) -> int:
        if not self.between:
            return round(min(total_ns / max(self.steps, 1), ceiling_ns / max(self.run_steps, 1)))
        ends = max_by(self.step, self.lead_ns + shifts[self.places], int(self.step.max()) + 1).reshape(-1, 2)
        ends = ends[ends[:, 0] > np.iinfo(np.int64).min]
        return round(float((ends[:, 0] - ends[:, 1]).sum()) / self.between)
