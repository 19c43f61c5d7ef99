"""With data-parallel attention each rank has a batch of its own, and all wait for the one with most work."""

from __future__ import annotations

import numpy as np

from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.join.step_batches import batch_order, has_one_batch
from commscope.columnar.columns import Columns
from commscope.columnar.groupby import Array, first_by, group_ids, max_by, min_by, sum_by
from commscope.model.batches import EMPTY, by_batch, work_class


class BatchWaits(Columns, frozen=True):
    """By step and late rank: how long its larger batch held up ranks that had requests of their own."""

    step_index: Array
    rank_index: Array
    prefills: Array  # and some of those only decoded
    cost_ns: Array  # the longest waits for it, as far as its extra compute explains them
    extra_compute_ns: Array

    @staticmethod
    def of(job: MatchedJob) -> BatchWaits:
        run, table, collective = job.run, job.run.tables.rank_steps, job.waits.collective
        if (is_even := has_one_batch(run)).all():
            return BatchWaits(*np.zeros((5, 0), np.int64))
        own = run.tables.places.rank_step
        late, wait = own[job.collectives.last[collective]], (job.waits.exposed_wait_ns - job.start_skew_ns).clip(min=0)
        order, kind = batch_order(table.marker), table.marker.rename(work_class).codes
        has_requests = by_batch(table.marker, lambda batch: batch.phase != EMPTY, bool)
        has_prefill = by_batch(table.marker, lambda batch: batch.has_prefill, bool)
        rows = np.flatnonzero(
            job.collectives.synchronises[collective]
            & (wait > 0)
            & (has_requests & ~is_even)[own]
            & (order[late] > order[own])
            & (kind[late] != kind[own])
        )
        own, late = own[rows], late[rows]
        (ids, count), (call, calls) = group_ids(late), group_ids(collective[rows])
        waited = sum_by(ids[first_by(call, calls)], max_by(call, wait[rows], calls), count)
        first = late[first_by(ids, count)]
        extra = (table.compute_ns[first] - min_by(ids, table.compute_ns[own], count)).clip(min=0)
        prefills = has_prefill[first] & (sum_by(ids, ~has_prefill[own], count) > 0)
        by_rank_step = run.by_rank_step
        cost = np.minimum(waited, extra)
        return BatchWaits(by_rank_step.step_index[first], by_rank_step.rank_index[first], prefills, cost, extra)
