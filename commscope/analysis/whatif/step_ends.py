"""From how a replay moves each node's end to what it saves in each step."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from commscope.analysis.join.run_tables import RunTables
from commscope.analysis.reduce.tables import OUTSIDE
from commscope.analysis.whatif.graph import ReplayGraph
from commscope.columnar.groupby import Array, first_by, gather, group_ids, last_at_or_before, max_by, run_starts


class StepEnds(Struct, frozen=True):
    """Each replayed part of a timeline, cut into stretches: its steps, and the work before, between and after them.

    A stretch ends when all work up to it has. It saves what that end gains on the end before it.
    """

    # By node that may end a stretch.
    nodes: Array
    stretch: Array
    lead_ns: Array  # from the end of its part
    # By stretch, in order.
    part: Array  # numbered anew
    step_index: Array
    # By part.
    timeline: Array
    finish: Array
    finish_lead_ns: Array  # from the latest end among those that it must wait for

    @staticmethod
    def of(run: RunTables, graph: ReplayGraph) -> StepEnds:
        table, nodes, ends = run.tables.rank_steps, run.tables.nodes, graph.end_ns
        place, loose = 2 * nodes.rank_step + 1, np.flatnonzero((table.step == OUTSIDE)[nodes.rank_step])
        steps = np.flatnonzero((table.step != OUTSIDE) & (table.window_ns > 0))
        own, ended = nodes.rank_step[loose], nodes.start_ns[loose] + nodes.duration_ns[loose]
        following = last_at_or_before(table.timeline[steps], -table.start_ns[steps], table.timeline[own], -ended)
        place[loose] = 2 * gather(steps, following, own)

        # A stretch can end only with a node that no later node of its own is sure to wait for.
        after, may_end = graph.after[: len(nodes)], run.by_rank_step.has_exposure[nodes.rank_step]
        is_sure = (after >= 0) & (graph.slack_ns[: len(nodes)] == 0) & (ends[after] <= ends)
        may_end[after[is_sure & (graph.part[after] == graph.part) & (place[after] == place)]] = False
        rows = np.flatnonzero(may_end)
        part, parts = group_ids(graph.part[rows])
        stretch, stretches = group_ids(part, place[rows])
        first, sample = first_by(stretch, stretches), rows[first_by(part, parts)]
        part_end, (finish, finishes) = max_by(part, ends[rows], parts), group_ids(graph.finish[graph.part[sample]])
        return StepEnds(
            nodes=rows,
            stretch=stretch,
            lead_ns=(ends[rows] - part_end[part]).astype(float),
            part=part[first],
            step_index=run.by_rank_step.step_index[nodes.rank_step[rows[first]]],
            timeline=table.timeline[nodes.rank_step[sample]],
            finish=finish,
            finish_lead_ns=part_end - max_by(finish, part_end, finishes)[finish],
        )

    @property
    def last(self) -> Array:
        """By part: its last stretch."""
        return np.flatnonzero(np.roll(run_starts(self.part), -1))

    def _reach(self, shifts: Array | int) -> Array:
        """By stretch: the latest end so far in its part."""
        ends = max_by(self.stretch, self.lead_ns + shifts, len(self.part))
        apart = self.part * (np.ptp(ends) + 1 if len(ends) else 0)
        reach: Array = np.maximum.accumulate(ends + apart) - apart
        return reach

    def gained_by_part(self, shifts: Array) -> Array:
        """How much earlier each ends. `shifts` are of `nodes`."""
        part = self.part[self.stretch]
        late = self.finish_lead_ns[part] + self.lead_ns + shifts
        gained: Array = -max_by(self.finish[part], late, len(self.finish))[self.finish]
        return gained

    def saved(self, shifts: Array, start_shifts: Array) -> Array:
        """By stretch. `start_shifts` say how much later each timeline's window begins."""
        gained = self._reach(0) - self._reach(shifts)
        gained[self.last] = self.gained_by_part(shifts)
        before = np.roll(gained, 1)
        before[run_starts(self.part)] = -start_shifts[self.timeline] * run_starts(self.timeline)
        saved: Array = gained - before
        return saved
