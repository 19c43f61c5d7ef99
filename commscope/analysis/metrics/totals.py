"""The times of the job, of each rank and of each step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from commscope.analysis.join.run_tables import RunTables, optional, ratio
from commscope.analysis.join.suspected_comm import Suspect, suspected_ns
from commscope.analysis.metrics.step_waits import StepWaits
from commscope.columnar.groupby import Array, count_by, count_distinct_by, sum_by
from commscope.model.vocabulary import BUCKETS
from commscope.result.schema import Rank, Step, Summary
from commscope.result.units import wall_clock


def _means(ids: Array, values: Array, chosen: Array, ranks: Array) -> Array:
    """Rounded in whole numbers, since a sum over one rank must stay exact. NONE where there are no ranks."""
    means: Array = np.where(
        ranks > 0, (sum_by(ids[chosen], values[chosen], len(ranks)) + ranks // 2) // np.maximum(ranks, 1), -1
    )
    return means


class Totals(Struct, frozen=True):
    run: RunTables
    waits: StepWaits
    suspects: Sequence[Suspect]

    def _ranks_in(self, ids: Array, count: int, chosen: Array) -> Array:
        return count_distinct_by(ids[chosen], self.run.by_rank_step.rank_index[chosen], count)

    def _times(self, ids: Array, count: int, with_doubts: bool) -> list[dict[str, Any]]:
        """The Times of groups of rank steps, as means over the ranks where they are known."""
        run, waits, rank_steps = self.run, self.waits, self.run.tables.rank_steps
        known, timed = run.by_rank_step.has_exposure, run.by_timeline.has_comm[rank_steps.timeline]
        ranks, timed_ranks = self._ranks_in(ids, count, known), self._ranks_in(ids, count, timed)
        columns = {name: _means(ids, getattr(rank_steps, name), known, ranks) for name in ("window_ns", *BUCKETS)}
        columns["comm_ns"] = _means(ids, rank_steps.comm_ns, timed, timed_ranks)

        split_ranks = ranks * (sum_by(ids[known], waits.matched[known], count) > 0)
        wait = np.minimum(_means(ids, waits.exposed_wait_ns, known, split_ranks), columns["exposed_comm_ns"])
        transfer = _means(ids, waits.exposed_transfer_ns, known, split_ranks)
        # A collective may begin while the step before is still at work, and then part of it lies in that step.
        columns["exposed_wait_ns"] = wait
        columns["exposed_transfer_ns"] = np.minimum(transfer, columns["exposed_comm_ns"] - np.maximum(wait, 0))
        if with_doubts:
            skew = _means(ids, waits.start_skew_ns, known, ranks * waits.matched.any())
            columns["start_skew_ns"] = np.minimum(skew, columns["exposed_comm_ns"])
            suspected = suspected_ns(run, self.suspects)
            columns["suspected_comm_ns"] = _means(ids, suspected, known, ranks * bool(self.suspects))

        exposed, window, comm = (
            sum_by(ids[known], column[known].astype(float), count).tolist()
            for column in (rank_steps.exposed_comm_ns, rank_steps.window_ns, rank_steps.comm_ns)
        )
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        return [
            {
                **{name: None if value < 0 else value for name, value in zip(columns, row, strict=True)},
                "exposed_fraction": ratio(exposed[index], window[index]),
                "overlap_fraction": ratio(comm[index] - exposed[index], comm[index]),
            }
            for index, row in enumerate(rows)
        ]

    def summary(self, steps: Sequence[Step]) -> Summary:
        durations = sorted(step.duration_ns for step in steps if step.duration_ns)
        (times,) = self._times(np.zeros(len(self.run.tables.rank_steps), np.int64), 1, True)
        return Summary(**times, step_ns=durations[(len(durations) - 1) // 2] if durations else None)

    def ranks(self) -> list[Rank]:
        run, count, rank_index = self.run, len(self.run.ranks), self.run.by_rank_step.rank_index
        calls, wait = (
            sum_by(rank_index, own, count) for own in (self.waits.synchronising, self.waits.synchronising_wait_ns)
        )
        waits = np.where(calls > 0, wait, -1).tolist()
        captures, hosts = count_by(run.by_timeline.rank_index, count).tolist(), run.hosts.tolist()
        return [
            Rank(rank=rank, host=hosts[index], captures=captures[index], wait_ns=optional(waits[index]), **times)
            for index, (rank, times) in enumerate(
                zip(run.ranks.tolist(), self._times(rank_index, count, False), strict=True)
            )
        ]

    def steps(self) -> list[Step]:
        """And last, what lies outside them. They lack their phases, `slow` and `culprit`."""
        run, count = self.run, self.run.step_count + 1
        ranks = run.ranks_by_step(np.ones(len(run.tables.rank_steps), bool)).tolist()
        sample = run.tables.rank_steps.take(run.steps.sample)
        numbers = [*map(optional, run.steps.numbers.tolist()), None]
        began = [*(wall_clock(ns, "milliseconds") for ns in sample.start_ns.tolist()), None]
        return [
            Step(step=numbers[at], duration_ns=times["window_ns"], ranks=ranks[at], began_at=began[at], **times)
            for at, times in enumerate(self._times(run.by_rank_step.step_index % count, count, True))
        ]
