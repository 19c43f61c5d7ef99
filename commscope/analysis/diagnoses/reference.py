"""Each transfer beside the cluster's own benchmark of the same operation, size, ranks and hosts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np
from msgspec.structs import replace

from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.join.run_tables import ratio
from commscope.analysis.metrics.traffic import bus_factor
from commscope.analysis.whatif.replay import Saving
from commscope.analysis.whatif.savings import Savings
from commscope.columnar.groupby import NONE, Array, count_distinct_by, distinct, min_by, sum_by
from commscope.model.codes import NoteCode
from commscope.model.notes import Note, noted
from commscope.model.reference import Curve
from commscope.model.vocabulary import OPS, POINT_TO_POINT, SEND_RECV
from commscope.result.schema import Document, Op, ReferenceCurve, ReferenceGap, WhatIf
from commscope.result.units import number_list, plural

_BEYOND = 2  # times the largest size or a part of the smallest; a benchmark says nothing of sizes further out


@dataclass(frozen=True)
class Comparison:
    job: MatchedJob
    curves: Sequence[Curve]  # those that were used
    time_ns: Array  # by collective: the benchmark's, or 0
    notes: Sequence[Note]

    @staticmethod
    def of(job: MatchedJob, curves: Sequence[Curve]) -> Comparison:
        collectives, run = job.collectives, job.run
        op, host = _operations(job), run.hosts.codes[run.by_comm.rank_index]
        hosts = count_distinct_by(job.waits.collective, host, len(collectives))
        hosts[(min_by(job.waits.collective, host, len(collectives)) < 0) | ~collectives.complete] = NONE
        time, used, messages = np.zeros(len(collectives)), [], []
        for curve in curves:
            same_op = (op == curve.op) & ~job.is_fused[collectives.last]
            same_ranks = same_op & ((collectives.size == curve.ranks) | (op == SEND_RECV))
            fits = same_ranks & ((hosts == curve.hosts) | (hosts < 0) | (curve.hosts is None))
            rows = (
                fits
                & (collectives.bytes * _BEYOND >= curve.bytes[0])
                & (collectives.bytes <= _BEYOND * curve.bytes[-1])
            )
            if curve.op is not None and curve.ranks is not None and rows.any():
                time[rows & (time == 0)] = _time_ns(curve, collectives.bytes[rows & (time == 0)])
                used.append(curve)
                messages += _doubts(curve, bool(np.any(hosts[rows] < 0)))
            else:
                messages += _why_unused(curve, collectives.size[same_op], hosts[same_ranks], bool(fits.any()))
        if curves and not used and not messages:
            messages = ["The reference has none of this run's operations."]
        return Comparison(job, used, time, [noted(NoteCode.REFERENCE, message) for message in dict.fromkeys(messages)])

    @property
    def compared(self) -> Array:
        """By communication event."""
        compared: Array = self.time_ns[self.job.waits.collective] > 0
        return compared

    @property
    def change_ns(self) -> Array:
        """By communication event: from its transfer to the benchmark's, where that is quicker."""
        job = self.job
        change: Array = np.minimum(self.time_ns[job.waits.collective] - job.links.transfer_ns, 0) * self.compared
        return change

    def _by_op(self, chosen: Array, times: Array) -> Array:
        """Bus bandwidth, or NaN."""
        collectives = self.job.collectives
        op = self.job.run.tables.comms.op[collectives.last[chosen]]
        moved = sum_by(op, collectives.bytes[chosen] * bus_factor(op, collectives.size[chosen]), len(OPS))
        took = sum_by(op, times[chosen].astype(float), len(OPS))
        return np.where(took > 0, moved / np.maximum(took, 1), np.nan)

    def with_rates(self, ops: list[Op]) -> list[Op]:
        rates = self._by_op(self.time_ns > 0, self.time_ns).tolist()
        return [replace(row, reference_gb_s=rate) if (rate := rates[OPS.index(row.op)]) > 0 else row for row in ops]

    def gaps(self) -> list[ReferenceGap]:
        """Over complete collectives alone: any other holds an unknown wait."""
        job, chosen = self.job, (self.time_ns > 0) & self.job.collectives.complete
        took = job.links.fair_ns[job.collectives.last]
        own, theirs = self._by_op(chosen, took), self._by_op(chosen, self.time_ns)
        op = job.run.tables.comms.op
        lost = sum_by(op, -self.change_ns * chosen[job.waits.collective], len(OPS)) / max(job.run.comm_ranks, 1)
        return [
            ReferenceGap(op=OPS[i], busbw_gb_s=float(own[i]), reference_gb_s=float(theirs[i]), lost_ns=round(lost[i]))
            for i in np.argsort(-lost, kind="stable").tolist()
            if own[i] > 0
        ]

    def records(self) -> list[ReferenceCurve]:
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
            for curve in self.curves
            if curve.op is not None and curve.ranks is not None
        ]


def _operations(job: MatchedJob) -> Array:
    op = job.run.tables.comms.op[job.collectives.last]
    return np.where(np.isin(op, POINT_TO_POINT), SEND_RECV, op)


def _time_ns(curve: Curve, sizes: Array) -> Array:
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


def add_reference(document: Document, reference: Comparison, savings: Savings, saving: Saving | None) -> Document:
    rows = document.what_if
    if saving:
        ns = max(savings.within_host_bound(saving), 0)
        row = WhatIf(
            scenario="reference",
            description="transfers as fast as the benchmark's",
            saving_ns=ns,
            saving_fraction=ratio(ns, savings.job.run.window_ns),
            caveat=savings.bound_caveat(reference.compared),
        )
        rows = [*rows, row]
    topology = document.topology and replace(
        document.topology, references=reference.records(), reference_gaps=reference.gaps()
    )
    return replace(document, ops=reference.with_rates(document.ops), topology=topology, what_if=rows)
