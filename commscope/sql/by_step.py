"""The facts by step that the result is made of, with ranks and steps by their numbers. An unknown number is NONE."""

from __future__ import annotations

import numpy as np

from commscope.analysis.whole_run import WholeRun
from commscope.columnar.columns import Columns, Labels
from commscope.columnar.groupby import NONE, Array, first_by, gather, group_ids, sum_by
from commscope.model.vocabulary import BUCKETS, OPS
from commscope.result.site_families import REASONS


class RankStepRows(Columns, frozen=True):
    rank: Array
    capture: Array
    step: Array
    step_index: Array
    window_ns: Array
    compute_ns: Array
    fused_ns: Array
    exposed_comm_ns: Array
    exposed_copy_ns: Array
    idle_ns: Array
    comm_ns: Array
    wait_ns: Array
    start_skew_ns: Array

    @staticmethod
    def of(whole: WholeRun) -> RankStepRows:
        run, waits, table = whole.run, whole.waits, whole.run.tables.rank_steps
        own, timed = run.by_rank_step, run.by_timeline.has_comm[table.timeline]
        return RankStepRows(
            rank=run.ranks[own.rank_index],
            capture=run.by_timeline.capture[table.timeline],
            step=gather(run.steps.numbers, own.step_index),
            step_index=own.step_index,
            **{name: np.where(own.has_exposure, getattr(table, name), NONE) for name in ("window_ns", *BUCKETS)},
            comm_ns=np.where(timed, table.comm_ns, NONE),
            wait_ns=np.where(waits.synchronising > 0, waits.synchronising_wait_ns, NONE),
            start_skew_ns=np.where(own.has_exposure & waits.matched.any(), waits.start_skew_ns, NONE),
        ).take((own.step_index >= 0) | (table.window_ns > 0))


class SiteStepRows(Columns, frozen=True):
    site: Labels
    op: Labels
    step: Array
    step_index: Array
    count: Array
    bytes: Array
    exposed_comm_ns: Array
    exposed_wait_ns: Array
    start_skew_ns: Array
    blocking_ns: Array
    outlasted_ns: Array
    host_blocked_ns: Array
    host_busy_ns: Array
    unknown_ns: Array

    @staticmethod
    def of(whole: WholeRun) -> SiteStepRows:
        flows = whole.facts.by_site
        ids, count = group_ids(flows.step_index, flows.site.codes, flows.op)
        first = first_by(ids, count)

        def total(column: Array, known: Array | bool = True) -> Array:
            return np.where(known, np.round(sum_by(ids, column, count)).astype(np.int64), NONE)

        exposed, split = total(flows.known) > 0, total(flows.split) > 0
        return SiteStepRows(
            site=flows.site[first],
            op=Labels(flows.op[first], OPS),
            step=gather(whole.run.steps.numbers, flows.step_index[first]),
            step_index=flows.step_index[first],
            count=total(flows.count),
            bytes=total(flows.bytes, total(flows.unsized) == 0),
            exposed_comm_ns=total(flows.exposed_ns, exposed),
            exposed_wait_ns=total(flows.exposed_wait_ns, split),
            start_skew_ns=total(flows.exposed_ns * flows.is_skew, split),
            **{f"{name}_ns": total(flows.reasons_ns[:, at], exposed) for at, name in enumerate(REASONS)},
        )
