"""Each transfer beside the cluster's own benchmark of the same operation, size, ranks and hosts."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import PurePath

import numpy as np
from msgspec.structs import replace

from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.metrics.basis import Basis
from commscope.analysis.metrics.flows import bus_factor
from commscope.analysis.whatif.changes import Changes
from commscope.analysis.whatif.replay import Change
from commscope.analysis.whatif.scenarios import Scenarios
from commscope.columnar.columns import Columns
from commscope.columnar.groupby import NONE, Array, count_distinct_by, distinct, first_by, group_ids, min_by, sum_by
from commscope.columnar.merging import Mergeable
from commscope.model.codes import NoteCode
from commscope.model.notes import Note, noted
from commscope.model.reference import Curve
from commscope.model.vocabulary import OPS, POINT_TO_POINT, SEND_RECV
from commscope.result.schema import Op, ReferenceCurve, ReferenceGap
from commscope.result.units import number_list, plural

_BEYOND = 2  # times the largest size or a part of the smallest; a benchmark says nothing of sizes further out


class _Sums(Columns, frozen=True):
    """By step and operation, of the transfers that a benchmark covers."""

    step_index: Array
    op: Array
    bus_bytes: Array
    reference_ns: Array
    # Of the complete collectives alone: any other holds an unknown wait.
    own_bus_bytes: Array
    own_reference_ns: Array
    own_ns: Array
    # Over ranks.
    lost_ns: Array
    link_ns: Array
    unsure_ns: Array


class Comparison(Mergeable, frozen=True):
    """It adds up over steps. The dicts go by a curve's place among those given."""

    sums: _Sums
    used: dict[int, list[str]]  # with the doubts about each
    unused: dict[int, list[str]]  # with the reason

    @staticmethod
    def of(job: MatchedJob, curves: Sequence[Curve]) -> Comparison:
        time, used, unused = _benchmark_times(job, curves)
        collectives, rows = job.collectives, np.flatnonzero(time > 0)
        last, complete = collectives.last[rows], collectives.complete[rows]
        op, step_index = job.run.tables.comms.op[last], job.run.by_comm.step_index[last]
        moved, (ids, count) = (
            collectives.bytes[rows] * bus_factor(op, collectives.size[rows]),
            group_ids(step_index, op),
        )
        link, lost = (
            sum_by(job.waits.collective, ns, len(time))[rows] for ns in (job.links.transfer_ns, -_change_ns(job, time))
        )
        columns = (
            moved,
            time[rows],
            *(own * complete for own in (moved, time[rows], job.links.busy_ns[last], lost)),
            link,
            link * ~complete,
        )
        first = first_by(ids, count)
        return Comparison(
            _Sums(step_index[first], op[first], *(sum_by(ids, own.astype(float), count) for own in columns)),
            used,
            unused,
        )

    @property
    def notes(self) -> list[Note]:
        messages = [message for _, own in sorted((self.unused | self.used).items()) for message in own]
        if not (self.used or messages):
            messages = ["The reference has none of this run's operations."]
        return [noted(NoteCode.REFERENCE, message) for message in dict.fromkeys(messages)]

    def caveat(self, scenarios: Scenarios) -> str | None:
        return scenarios.caveat(self.sums.link_ns.sum(), self.sums.unsure_ns.sum())

    def _rates(self, moved: Array, took: Array) -> Array:
        """Bus bandwidth by operation, or NaN."""
        moved, took = (sum_by(self.sums.op, column, len(OPS)) for column in (moved, took))
        return np.where(took > 0, moved / np.maximum(took, 1), np.nan)

    def with_rates(self, ops: list[Op]) -> list[Op]:
        rates = self._rates(self.sums.bus_bytes, self.sums.reference_ns).tolist()
        return [replace(row, reference_gb_s=rate) if (rate := rates[OPS.index(row.op)]) > 0 else row for row in ops]

    def gaps(self, basis: Basis) -> list[ReferenceGap]:
        sums = self.sums
        own, theirs = (self._rates(sums.own_bus_bytes, ns) for ns in (sums.own_ns, sums.own_reference_ns))
        lost = sum_by(sums.op, sums.lost_ns * basis.comm[sums.step_index], len(OPS))
        return [
            ReferenceGap(op=OPS[i], busbw_gb_s=float(own[i]), reference_gb_s=float(theirs[i]), lost_ns=round(lost[i]))
            for i in np.argsort(-lost, kind="stable").tolist()
            if own[i] > 0
        ]

    def records(self, curves: Sequence[Curve]) -> list[ReferenceCurve]:
        return [
            ReferenceCurve(
                op=OPS[curve.op],
                name=PurePath(curve.label).name,
                ranks=curve.ranks,
                sizes=curve.bytes.tolist(),
                busbw_gb_s=(
                    curve.bytes / curve.time_ns * bus_factor(np.array(curve.op), np.array(curve.ranks))
                ).tolist(),
            )
            for index, curve in enumerate(curves)
            if index in self.used and curve.op is not None and curve.ranks is not None
        ]


def at_benchmark_speed(changes: Changes, curves: Sequence[Curve]) -> Change:
    return changes.longer_transfers(-beyond_benchmark_ns(changes.job, curves))


def beyond_benchmark_ns(job: MatchedJob, curves: Sequence[Curve]) -> Array:
    """By communication event."""
    return -_change_ns(job, _benchmark_times(job, curves)[0])


def _change_ns(job: MatchedJob, time_ns: Array) -> Array:
    """By communication event: from its transfer to the benchmark's, where that is quicker."""
    own = time_ns[job.waits.collective]
    change: Array = np.minimum(own - job.links.transfer_ns, 0) * (own > 0)
    return change


def _benchmark_times(
    job: MatchedJob, curves: Sequence[Curve]
) -> tuple[Array, dict[int, list[str]], dict[int, list[str]]]:
    """By collective, or 0; and what to say of the curves that were used, and of the others."""
    collectives, run = job.collectives, job.run
    op, host = _operations(job), run.hosts.codes[run.by_comm.rank_index]
    hosts = count_distinct_by(job.waits.collective, host, len(collectives))
    hosts[(min_by(job.waits.collective, host, len(collectives)) < 0) | ~collectives.complete] = NONE
    time, used, unused = np.zeros(len(collectives)), {}, {}
    for index, curve in enumerate(curves):
        same_op = (op == curve.op) & ~job.is_fused[collectives.last]
        same_ranks = same_op & ((collectives.size == curve.ranks) | (op == SEND_RECV))
        fits = same_ranks & ((hosts == curve.hosts) | (hosts < 0) | (curve.hosts is None))
        rows = fits & (collectives.bytes * _BEYOND >= curve.bytes[0]) & (collectives.bytes <= _BEYOND * curve.bytes[-1])
        if curve.op is not None and curve.ranks is not None and rows.any():
            time[rows & (time == 0)] = curve_time_ns(curve, collectives.bytes[rows & (time == 0)])
            used[index] = _doubts(curve, bool(np.any(hosts[rows] < 0)))
        elif why := _why_unused(curve, collectives.size[same_op], hosts[same_ranks], bool(fits.any())):
            unused[index] = why
    return time, used, unused


def _operations(job: MatchedJob) -> Array:
    op = job.run.tables.comms.op[job.collectives.last]
    return np.where(np.isin(op, POINT_TO_POINT), SEND_RECV, op)


def curve_time_ns(curve: Curve, sizes: Array) -> Array:
    """Straight between the measured sizes, on logarithmic scales. Past the largest, at its rate."""
    within = np.exp(np.interp(np.log(sizes), np.log(curve.bytes), np.log(curve.time_ns)))
    times: Array = within * np.maximum(sizes / curve.bytes[-1], 1)
    return times


def _doubts(curve: Curve, hosts_unknown: bool) -> list[str]:
    name = PurePath(curve.label).name
    named = " and ".join(
        what for what, source in (("operation", curve.op_from), ("ranks", curve.ranks_from)) if source == "name"
    )
    lacking = "It does not say" if curve.hosts is None else "The trace does not say"
    return [
        *curve.caveats,
        *[f"Only its name gives the {named} of {name}."] * bool(named),
        *[f"Check that {name} spans as many hosts as the job's groups. {lacking}."]
        * (hosts_unknown or curve.hosts is None),
    ]


def _why_unused(curve: Curve, sizes: Array, hosts: Array, fits: bool) -> list[str]:
    """Nothing if the run merely lacks its operation."""
    name = PurePath(curve.label).name
    lacking = [words for words, value in ((",op=all_reduce", curve.op), (",ranks=8", curve.ranks)) if value is None]
    if curve.op is None or curve.ranks is None:
        return [
            f"{name} was not used: it does not say what was run. State that, as in --reference FILE{''.join(lacking)}."
        ]
    if not len(sizes):
        return []
    if fits:
        why = "the run's sizes are unknown, or outside the benchmark's"
    elif len(hosts):
        why = (
            f"it spans {plural(curve.hosts or 0, 'host')}, and the run's groups {number_list(distinct(hosts).tolist())}"
        )
    else:
        theirs = number_list(distinct(sizes[sizes > 0]).tolist()) if np.any(sizes > 0) else "an unknown number"
        why = f"it has {plural(curve.ranks, 'rank')}, and the run's groups {theirs}"
    return [f"{name} was not used for {OPS[curve.op]}: {why}."]
