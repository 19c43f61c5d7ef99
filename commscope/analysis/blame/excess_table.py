"""Excess time by origin, step and cause: on the critical path, and off it."""

from __future__ import annotations

import numpy as np

from commscope.analysis.blame.critical_path import Cause, Delays, transfer_origins
from commscope.analysis.blame.local_excess import PeerExcess
from commscope.analysis.blame.transfer_excess import Transfers
from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.join.run_tables import RunTables
from commscope.analysis.metrics.slow_steps import LEAST_COMPARABLE_STEPS
from commscope.columnar.columns import Columns
from commscope.columnar.groupby import Array, argmin_by, first_by, group_ids, median_by, sum_by
from commscope.columnar.merging import Mergeable

LEAST_SHARE = 0.02  # of some steps' time; a smaller excess is not worth a name
MOST_STEPS = 0.6  # an origin that is slow in so many of the steps lasts
_LEAST_MASKED_SHARE = 0.25  # of the worst culprit's cost


class ExcessTable(Columns, frozen=True):
    origin: Array
    step_index: Array
    cause: Array
    cost_ns: Array

    @staticmethod
    def of(origin: Array, step_index: Array, cause: Array, cost_ns: Array) -> tuple[ExcessTable, Array]:
        """With the row that each of these went into."""
        ids, count = group_ids(origin, step_index, cause)
        first = first_by(ids, count)
        return ExcessTable(origin[first], step_index[first], cause[first], sum_by(ids, cost_ns, count)), ids

    @staticmethod
    def by_step(origin: Array, step_index: Array, cost_ns: Array) -> ExcessTable:
        """With all causes in one."""
        return ExcessTable.of(origin, step_index, np.full(len(origin), Cause.UNKNOWN), cost_ns)[0]

    def total_by(self, *keys: Array) -> Array:
        """For each row, the cost of all that share its keys."""
        ids, count = group_ids(*keys)
        total: Array = sum_by(ids, self.cost_ns, count)[ids]
        return total


def cost_of_origin(delays: Delays) -> Array:
    ids, count = group_ids(delays.origin)
    cost: Array = sum_by(ids, delays.cost_ns, count)[ids]
    return cost


class Excesses(Mergeable, frozen=True):
    """On the critical path or not, since equal ranks take turns on it."""

    rows: Array  # of the whole run's rank steps
    local_ns: Array
    of_transfers: ExcessTable

    @staticmethod
    def of(job: MatchedJob, peer_excess: PeerExcess, transfers: Transfers) -> Excesses:
        run, slow = job.run, np.flatnonzero(transfers.excess_ns > 0)
        local = sum_by(run.tables.nodes.rank_step, peer_excess.excess_ns, len(run.tables.rank_steps)).astype(np.int64)
        step_index = run.by_comm.step_index[job.collectives.last[slow]]
        of_transfers = ExcessTable.by_step(transfer_origins(transfers, slow), step_index, transfers.excess_ns[slow])
        return Excesses(run.steps.row[local > 0], local[local > 0], of_transfers)

    def slow_in_most_steps(self, run: RunTables, step_ns: Array) -> Array:
        """Where every rank has its turn within a step, none is slower than the rest."""
        rows, routes = np.flatnonzero(run.by_rank_step.step_index >= 0), self.of_transfers
        local, step_index = (
            sum_by(self.rows, self.local_ns, len(run.steps.row))[rows],
            run.by_rank_step.step_index[rows],
        )
        costs = ExcessTable.by_step(
            np.append(run.by_rank_step.rank_index[rows], routes.origin),
            np.append(step_index, routes.step_index),
            np.append(local - median_by(step_index, local, run.step_count)[step_index], routes.cost_ns),
        )
        slow = (costs.step_index >= 0) & (costs.cost_ns > LEAST_SHARE * np.append(step_ns, 0)[costs.step_index])
        origins, hits = np.unique(costs.origin[slow], return_counts=True)
        steps = np.count_nonzero(step_ns)
        lasting: Array = origins[(hits >= MOST_STEPS * steps) & (steps >= LEAST_COMPARABLE_STEPS)]
        return lasting


def device_excess(job: MatchedJob, peer_excess: PeerExcess, slow_devices: Array) -> Delays:
    """All of these devices' extra compute, on the critical path or not: each step's, at its costliest node."""
    own, rank_step = job.run.by_rank_step, job.run.tables.nodes.rank_step
    chosen = np.isin(own.rank_index, slow_devices) & (own.step_index >= 0)
    rows = np.flatnonzero(chosen[rank_step] & (peer_excess.compute_ns > 0))
    (ids, count), cost = group_ids(rank_step[rows]), peer_excess.compute_ns[rows].astype(np.int64)
    node = rows[argmin_by(ids, -cost, count)]
    origin, step_index = own.rank_index[rank_step[node]].astype(np.int64), own.step_index[rank_step[node]]
    return Delays.of(origin, np.full(count, Cause.COMPUTE), sum_by(ids, cost, count), step_index, node)


def masked_excess(own: Delays, named: Delays) -> Delays:
    """A device nearly as slow as the worst is never waited for, yet would set the pace once that one is fixed."""
    total, is_named = cost_of_origin(own), np.isin(own.origin, named.origin)
    return own.take(is_named | (is_named.any() & (total >= _LEAST_MASKED_SHARE * total[is_named].max(initial=0))))
