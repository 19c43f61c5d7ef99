"""The all-reduces of a model's pass: their size and rate, and whether their time is latency or bytes."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.join.run_tables import RunTables, ratio
from commscope.analysis.join.step_batches import has_one_batch, step_jobs
from commscope.columnar.columns import Columns
from commscope.columnar.groupby import Array, first_by, group_ids, sum_by
from commscope.model.batches import Batch
from commscope.model.vocabulary import ALL_REDUCE
from commscope.result.mean_step import Weights
from commscope.result.schema import PassCalls

# Of a call's time. Padding, or a kernel for small sizes, may move four times the bytes, and that is still under half.
_MOST_BYTES_SHARE = 0.125
_LARGER = 2  # times the size, for other calls to tell anything of the link's rate


class AllReduces(Columns, frozen=True):
    """By step, summed over ranks."""

    step_index: Array
    calls: Array
    unsized: Array  # how many of the calls
    unsure: Array  # lack members, so that their transfer may hold a wait
    uneven: Array  # are of ranks with different batches, whose tokens tell nothing of a size
    bytes: Array
    transfer_ns: Array

    @staticmethod
    def of(job: MatchedJob) -> AllReduces:
        run, comms = job.run, job.run.tables.comms
        rows = np.flatnonzero(run.tables.places.in_pass & (comms.op == ALL_REDUCE) & ~job.is_fused)
        (ids, count), collective = group_ids(run.by_comm.step_index[rows]), job.waits.collective[rows]
        size, is_even = job.collectives.bytes[collective], has_one_batch(run)[run.tables.places.rank_step[rows]]
        figures = (
            *(np.ones(len(rows)), size < 0, ~job.collectives.complete[collective], ~is_even),
            *(size.clip(min=0), job.collectives.transfer_ns[collective]),
        )
        step_index = run.by_comm.step_index[rows[first_by(ids, count)]]
        return AllReduces(step_index, *(sum_by(ids, own.astype(float), count) for own in figures))

    def in_mean_step(self, run: RunTables, batches: Mapping[int, Batch], weights: Weights) -> PassCalls | None:
        chosen = np.isin(self.step_index, list(weights))
        own = self.take(chosen)
        if not (len(own) and own.transfer_ns.sum()):
            return None
        calls, transfer_ns = own.calls.sum(), own.transfer_ns.sum()
        size, share = None if own.unsized.any() else own.bytes.sum(), self._bytes_share(run, batches, chosen)
        ranks = run.ranks_by_step(np.ones(len(run.tables.rank_steps), bool))[list(weights)].sum()
        return PassCalls(
            count=round(float(calls / ranks), 3),
            bytes=None if size is None else round(size / calls),
            transfer_ns=round(transfer_ns / calls),
            includes_wait=bool(own.unsure.any()),
            algbw_gb_s=ratio(size, transfer_ns),
            bytes_share=share,
            latency_bound=None if share is None else share <= _MOST_BYTES_SHARE,
        )

    def _bytes_share(self, run: RunTables, batches: Mapping[int, Batch], chosen: Array) -> float | None:
        """The same server's largest calls show a rate that its links reach. With no sizes, tokens stand for them."""
        jobs = step_jobs(run)[self.step_index]
        if self.unsure[chosen].any() or np.any(jobs[chosen] != jobs[chosen][0]):
            return None
        tokens = np.array([(batches[at].tokens if at in batches else 0) or 0 for at in self.step_index.tolist()], float)
        by_tokens, by_bytes = tokens * self.calls * (self.uneven == 0), self.bytes * (self.unsized == 0)
        amount = (by_bytes if by_bytes[chosen].all() else by_tokens) * (jobs == jobs[chosen][0])
        each = amount / self.calls
        if not amount[chosen].all() or each.max() < _LARGER * each[chosen].mean():
            return None
        largest = each * _LARGER > each.max()
        at_that_rate = amount[chosen].sum() * self.transfer_ns[largest].sum() / amount[largest].sum()
        return min(float(at_that_rate / self.transfer_ns[chosen].sum()), 1.0)
