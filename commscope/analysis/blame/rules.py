"""The rules by which a delay on the critical path makes its origin a culprit. docs/postmortem.md lists them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from commscope.analysis.blame.critical_path import Cause, Delays, transfer_origins
from commscope.analysis.blame.local_excess import PeerExcess
from commscope.analysis.blame.transfer_excess import Transfers
from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.join.run_tables import RunTables
from commscope.analysis.metrics.slow_steps import LEAST_COMPARABLE_STEPS, StepTimes
from commscope.columnar.columns import Columns
from commscope.columnar.groupby import Array, argmin_by, first_by, group_ids, median_by, sum_by
from commscope.result.schema import RuleName

MOST_STEPS = 0.6  # an origin that is slow in so many of the steps lasts
# As shares of a step. The bar is lowest for what recurs, since noise does not.
_LASTING_SHARE, _PASSING_SHARE = 0.02, 0.05
_MINOR_LASTING = 0.05  # of the worst lasting origin's cost; a lesser one would only distract
_MINOR_PASSING = 0.1  # likewise, of the worst passing delay
_JITTER_WEIGHT = 0.5  # hosts and networks jitter more than kernels, so it takes twice as much of theirs
_LEAST_MASKED_SHARE = 0.25  # of the worst culprit's cost
_JITTER_NS = 1_000_000  # any host is late by this much now and then, which a step or two cannot tell from a fault
_PLAIN_SHARE = 0.2  # of the step; so much is a fault even in less time than that


@dataclass(frozen=True)
class StepCosts(Columns):
    """Cost by origin and step."""

    origin: Array
    step_index: Array
    cost_ns: Array

    @staticmethod
    def of(origin: Array, step_index: Array, cost_ns: Array) -> StepCosts:
        ids, count = group_ids(origin, step_index)
        first = first_by(ids, count)
        return StepCosts(origin[first], step_index[first], sum_by(ids, cost_ns, count))


def cost_of_origin(delays: Delays) -> Array:
    ids, count = group_ids(delays.origin)
    cost: Array = sum_by(ids, delays.cost_ns, count)[ids]
    return cost


def apply_rules(delays: Delays, slow_devices: Array, often_slow: Array, steps: StepTimes) -> dict[RuleName, Array]:
    """For each rule, the delays that it counts. None is counted twice."""
    usual = steps.usual_ns
    is_device, lasts = (
        np.isin(delays.origin, slow_devices),
        np.isin(delays.origin, np.union1d(slow_devices, often_slow)),
    )
    if delays.cost_ns[~lasts & ~steps.slow[delays.step_index]].sum() > delays.cost_ns[lasts].sum():
        lasts &= is_device  # where delays wander, some ranks are hit often by chance
    # Beside lasting origins, only those that matter; and none of them if together they hardly do.
    cost = cost_of_origin(delays)
    lasts &= (cost >= _MINOR_LASTING * cost[lasts].max(initial=0)) & (
        delays.cost_ns[lasts].sum() >= _LASTING_SHARE * usual.sum()
    )

    ids, count = group_ids(delays.origin, delays.step_index)
    in_step, step_ns = sum_by(ids, delays.cost_ns * ~lasts, count)[ids], np.maximum(usual[delays.step_index], 1)
    share, weight = in_step / step_ns, np.where(delays.cause < Cause.HOST, 1, _JITTER_WEIGHT)
    adds_up = (delays.cost_ns * weight)[~lasts].sum() >= _PASSING_SHARE * usual.sum()
    adds_up = adds_up & (share >= _MINOR_PASSING * share.max(initial=0))
    slow_step, stall = steps.slow[delays.step_index] & (share >= _PASSING_SHARE), np.zeros(len(delays), bool)
    if np.count_nonzero(usual) < LEAST_COMPARABLE_STEPS:
        # No step can be called slow, and one "step" may be a whole run, so a single long stall is enough.
        stall = (share * weight >= _LASTING_SHARE) | (
            sum_by(ids, delays.cost_ns >= _LASTING_SHARE * step_ns, count)[ids] > 0
        )
        is_plain = (in_step >= _JITTER_NS) | (share >= _PLAIN_SHARE)
        stall, adds_up = stall & is_plain, adds_up & is_plain
    return {
        "slow_device": lasts & is_device,
        "most_steps": lasts & ~is_device,
        "slow_step": slow_step & ~lasts,
        "stall": stall & ~lasts,
        "adds_up": adds_up & ~(lasts | slow_step | stall),
    }


@dataclass(frozen=True)
class Excesses:
    """On the critical path or not, since equal ranks take turns on it."""

    rows: Array  # of the whole run's rank steps
    local_ns: Array
    of_transfers: StepCosts

    @staticmethod
    def of(job: MatchedJob, peer_excess: PeerExcess, transfers: Transfers) -> Excesses:
        run, slow = job.run, np.flatnonzero(transfers.excess_ns > 0)
        local = sum_by(run.tables.nodes.rank_step, peer_excess.excess_ns, len(run.tables.rank_steps)).astype(np.int64)
        step_index = run.by_comm.step_index[job.collectives.last[slow]]
        of_transfers = StepCosts.of(transfer_origins(transfers, slow), step_index, transfers.excess_ns[slow])
        return Excesses(run.steps.row[local > 0], local[local > 0], of_transfers)

    def slow_in_most_steps(self, run: RunTables, step_ns: Array) -> Array:
        """Where every rank has its turn within a step, none is slower than the rest."""
        rows, routes = np.flatnonzero(run.by_rank_step.step_index >= 0), self.of_transfers
        local, step_index = (
            sum_by(self.rows, self.local_ns, len(run.steps.row))[rows],
            run.by_rank_step.step_index[rows],
        )
        costs = StepCosts.of(
            np.append(run.by_rank_step.rank_index[rows], routes.origin),
            np.append(step_index, routes.step_index),
            np.append(local - median_by(step_index, local, run.step_count)[step_index], routes.cost_ns),
        )
        slow = (costs.step_index >= 0) & (costs.cost_ns > _LASTING_SHARE * np.append(step_ns, 0)[costs.step_index])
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
