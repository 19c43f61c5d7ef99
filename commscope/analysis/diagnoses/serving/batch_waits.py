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
        if not len(rows := np.flatnonzero(waits_for_batches(job))):
            return BatchWaits(*np.zeros((5, 0), np.int64))
        rank_step, wait = run.tables.places.rank_step, job.waits.exposed_wait_ns - job.start_skew_ns
        own, late = rank_step[rows], rank_step[job.collectives.last[collective[rows]]]
        has_prefill = by_batch(table.marker, lambda batch: batch.has_prefill, bool)
        (ids, count), (call, calls) = group_ids(late), group_ids(collective[rows])
        waited = sum_by(ids[first_by(call, calls)], max_by(call, wait[rows], calls), count)
        first = late[first_by(ids, count)]
        extra = (table.compute_ns[first] - min_by(ids, table.compute_ns[own], count)).clip(min=0)
        prefills = has_prefill[first] & (sum_by(ids, ~has_prefill[own], count) > 0)
        by_rank_step = run.by_rank_step
        cost = np.minimum(waited, extra)
        return BatchWaits(by_rank_step.step_index[first], by_rank_step.rank_index[first], prefills, cost, extra)


def waits_for_batches(job: MatchedJob) -> Array:
    """By communication event: it has requests of its own, and waits for a rank with a larger batch."""
    marker, own, collective = job.run.tables.rank_steps.marker, job.run.tables.places.rank_step, job.waits.collective
    if (is_even := has_one_batch(job.run)).all():
        return np.zeros(len(own), bool)
    late, order, kind = own[job.collectives.last[collective]], batch_order(marker), marker.rename(work_class).codes
    has_requests = by_batch(marker, lambda batch: batch.phase != EMPTY, bool)
    waits: Array = job.collectives.synchronises[collective] & (job.waits.exposed_wait_ns > job.start_skew_ns)
    waits &= (has_requests & ~is_even)[own] & (order[late] > order[own]) & (kind[late] != kind[own])
    return waits
