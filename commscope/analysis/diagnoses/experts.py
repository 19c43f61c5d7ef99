"""Expert parallelism: what all-to-all costs, and whether some ranks' experts get more than their share."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from enum import IntEnum

import numpy as np

from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.join.run_tables import RunTables, ratio
from commscope.analysis.join.step_batches import has_one_batch
from commscope.analysis.metrics.basis import Basis
from commscope.analysis.metrics.flows import SiteFlows
from commscope.analysis.metrics.traffic import mean_traffic
from commscope.columnar.columns import Columns, Labels
from commscope.columnar.groupby import (
    NONE,
    Array,
    count_by,
    distinct,
    first_by,
    group_ids,
    max_by,
    min_by,
    ordinals,
    sum_by,
)
from commscope.model.batches import by_batch
from commscope.model.vocabulary import ALL_TO_ALL, OPS
from commscope.result.schema import ExpertPhase, Experts, GroupOp, Op, Summary

HOT_LOAD = 1.15  # times the group's mean
_MOST_HOT_RANKS = 16  # keeps the result small
_UNEVEN = 1.01  # times the least size; closer sizes differ only by padding


def _phase_in(name: str) -> str | None:
    match = re.search("notify", name.lower()) or re.search("dispatch|combine", name.lower())
    return match[0] if match else None


def exchanges(job: MatchedJob) -> Labels:
    """By communication event: which exchange of tokens an all-to-all is, where a name tells."""
    comms = job.run.tables.comms
    chosen = (comms.op == ALL_TO_ALL) & ~job.is_fused
    if not chosen.any():
        return Labels.repeat(None, len(comms))
    phase = comms.phase.otherwise(comms.name.rename(_phase_in)).otherwise(comms.annotation.rename(_phase_in))
    return phase.gather(np.where(chosen, np.arange(len(comms)), NONE)).compact()


class _Measure(IntEnum):
    """Of a load, the most telling first."""

    UNEVEN_SIZES, STATED_SIZES, COMPUTE = range(3)


class Loads(Columns, frozen=True):
    """By rank and step, summed over its exchanges of tokens: its load, and its group's mean and peak."""

    measure: Array
    rank_index: Array
    step_index: Array
    load: Array
    mean: Array
    peak: Array

    @staticmethod
    def of(job: MatchedJob, exchange: Labels) -> Loads:
        rows = np.flatnonzero((job.run.tables.comms.op == ALL_TO_ALL) & ~job.is_fused)
        return Loads.concat([*_loads_by_size(job, rows, exchange[rows]), _loads_by_compute(job, rows, exchange[rows])])

    def hot_rank_indexes(self, count: int) -> Array:
        heat = sum_by(self.rank_index, self.load, count) / np.maximum(sum_by(self.rank_index, self.mean, count), 1)
        hottest: Array = np.argsort(-heat, kind="stable")[: min(np.count_nonzero(heat >= HOT_LOAD), _MOST_HOT_RANKS)]
        return hottest


def diagnose_experts(
    run: RunTables, flows: SiteFlows, loads: Loads, summary: Summary, ops: Sequence[Op], groups: Sequence[GroupOp]
) -> Experts | None:
    total = next((op for op in ops if op.op == "all_to_all"), None)
    if total is None:
        return None
    own, window = flows.take(flows.op == ALL_TO_ALL), Basis.window(run)
    names = own.exchange.compact()
    traffic = mean_traffic(own, window, names.codes + 1, len(names.values) + 1)
    phases = [
        ExpertPhase(phase=name, comm_ns=row["comm_ns"], exposed_comm_ns=row["exposed_comm_ns"])
        for name, row in zip([None, *names.values], traffic, strict=True)
        if row["count"] and names.values
    ]
    best, exposed = loads.take(loads.measure == loads.measure.min(initial=len(_Measure))), total.exposed_comm_ns
    return Experts(
        share=ratio(total.comm_ns, summary.window_ns),
        exposed_share=ratio(exposed, summary.window_ns),
        phases=sorted(phases, key=lambda row: -row.comm_ns),
        imbalance=(ratio(best.peak.sum(), best.mean.sum()) or 1.0) if len(best) else None,
        imbalance_basis=("compute" if best.measure[0] == _Measure.COMPUTE else "split_sizes") if len(best) else None,
        hot_ranks=run.ranks[best.hot_rank_indexes(len(run.ranks))].tolist(),
        imbalance_cost_ns=imbalance_cost_ns(flows, loads, window),
        hidden_transfers=any(row.op == total.op and "low_latency" in row.algorithms for row in groups),
        most_exposed_ns=None if exposed is None else exposed + (summary.fused_ns or 0),
    )


def imbalance_cost_ns(flows: SiteFlows, loads: Loads, basis: Basis) -> int | None:
    """What the busiest rank computes beyond the mean; or where that is unknown, the waits in all-to-all."""
    if len(own := loads.take(loads.measure == _Measure.COMPUTE)):
        return round(basis.of_ranks(own.step_index, own.peak - own.mean))
    waits: int | None = mean_traffic(flows, basis, flows.op, len(OPS))[ALL_TO_ALL]["exposed_wait_ns"]
    return waits if len(loads) else None


def _summed(job: MatchedJob, measure: _Measure, events: Array, exchange: Array, load: Array) -> Loads:
    (ids, count), load = group_ids(exchange), load.astype(float)
    mean, peak = (sum_by(ids, load, count) / count_by(ids, count))[ids], max_by(ids, load, count)[ids]
    rank_index, step_index = job.run.by_comm.rank_index[events], job.run.by_comm.step_index[events]
    ids, count = group_ids(rank_index, step_index)
    first, sums = first_by(ids, count), (sum_by(ids, column, count) for column in (load, mean, peak))
    return Loads(np.full(count, measure, np.int8), rank_index[first], step_index[first], *sums)


def _loads_by_size(job: MatchedJob, rows: Array, phase: Labels) -> Iterator[Loads]:
    """What each rank receives. On the way back every rank receives what it sent, so only uneven exchanges count."""
    comms = job.run.tables.comms
    rows = rows[job.waits.matched[rows] & ~phase.test("notify".__eq__)]
    stated = comms.received_bytes[rows] >= 0
    size = np.where(stated, comms.received_bytes[rows], comms.bytes[rows])
    is_even = has_one_batch(job.run)[job.run.tables.places.rank_step[rows]]  # or else it sends more by design
    ids, count = group_ids(job.waits.collective[rows])
    least, most = min_by(ids, size, count)[ids], max_by(ids, size, count)[ids]
    for measure, chosen in ((_Measure.UNEVEN_SIZES, most > _UNEVEN * least), (_Measure.STATED_SIZES, stated)):
        own = chosen & (least >= 0) & (stated | is_even)
        yield _summed(job, measure, rows[own], ids[own], size[own])


def _loads_by_compute(job: MatchedJob, rows: Array, phase: Labels) -> Loads:
    """The compute between a dispatch and its combine. Other models use all-to-all too, so it must be known as MoE."""
    run, nodes = job.run, job.run.tables.nodes
    kept = ~phase.test("notify".__eq__) & run.by_comm.has_exposure[rows]
    # What runs beside the experts, such as a shared one, follows the rank's own batch, and a prefill's is far larger.
    prefills = run.ranks_by_step(by_batch(run.tables.rank_steps.marker, lambda batch: batch.has_prefill, bool)) > 0
    kept &= (is_even := has_one_batch(run))[run.tables.places.rank_step[rows]] | ~prefills[run.by_comm.step_index[rows]]
    rows, phase = rows[kept], phase[kept]
    rank_step = run.tables.places.rank_step[rows]
    place = ordinals(rank_step)
    in_turn = job.roles[rows].test("ep".__eq__) & (phase.codes < 0) & (count_by(rank_step, 1)[rank_step] % 2 == 0)
    opens = phase.test("dispatch".__eq__) | (in_turn & (place % 2 == 0))
    closes = phase.test("combine".__eq__) | (in_turn & (place % 2 == 1))
    first = np.flatnonzero(opens[:-1] & closes[1:] & (rank_step[:-1] == rank_step[1:]))
    rank_index = run.by_comm.rank_index[rows[first]]
    if len(distinct(rank_index)) < 2:
        return _summed(job, _Measure.COMPUTE, first[:0], first[:0], first[:0])
    done, node = np.cumsum(nodes.compute_ns), run.tables.places.node[rows]
    load = np.maximum(done[node[first + 1]] - done[node[first]], 0)
    # A device that is slow at everything has no hot experts. Only steps in which all have one batch can show that.
    count = len(run.ranks)
    other = sum_by(run.by_rank_step.rank_index[nodes.rank_step], nodes.compute_ns * is_even[nodes.rank_step], count)
    other -= sum_by(rank_index, load * is_even[rank_step[first]], count)
    pace = np.maximum(other / np.median(other[rank_index]), 1)[rank_index] if np.median(other[rank_index]) > 0 else 1
    matched = job.waits.matched[rows[first]]
    unmatched, _ = group_ids(
        run.by_comm.step_index[rows[first]], place[first], run.by_rank_step.program[rank_step[first]]
    )
    exchange = np.where(matched, job.waits.collective[rows[first]], -1 - unmatched)
    return _summed(job, _Measure.COMPUTE, rows[first], exchange, load / pace)
