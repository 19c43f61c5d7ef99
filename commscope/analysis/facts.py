"""The join's first pass over a slice: the tables that it hands on. They add up, so merging is concatenation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from commscope.analysis.advice.traits import HostTimes, call_traits
from commscope.analysis.blame.observe import Compared, Measures
from commscope.analysis.diagnoses.experts import Loads, exchanges
from commscope.analysis.diagnoses.hang import find_hang_in_trace
from commscope.analysis.diagnoses.reference import Comparison
from commscope.analysis.diagnoses.serving.batch_waits import BatchWaits
from commscope.analysis.diagnoses.serving.pass_calls import AllReduces
from commscope.analysis.diagnoses.topology import SizedTransfers
from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.join.pipeline_stages import pipeline_stages
from commscope.analysis.join.run_tables import RunTables
from commscope.analysis.join.step_alignment import Fit
from commscope.analysis.joined_slice import JoinedSlice
from commscope.analysis.metrics.delay_percentiles import Lengths
from commscope.analysis.metrics.flows import GroupFlows, SiteFlows, sum_flows
from commscope.analysis.metrics.match_counts import MatchCounts
from commscope.analysis.metrics.sites import Sites
from commscope.analysis.metrics.slow_steps import StepTimes
from commscope.analysis.metrics.step_waits import StepWaits
from commscope.columnar.columns import Columns
from commscope.columnar.groupby import Array, argmin_by, count_by, gather
from commscope.columnar.merging import Mergeable
from commscope.columnar.samples import Classes
from commscope.model.reference import Curve
from commscope.result.schema import Hang


class Holdings(Columns, frozen=True):
    """How many of a step's communication events a slice has."""

    step_index: Array
    slice: Array
    events: Array

    def slice_of_step(self, count: int) -> Array:
        return gather(self.slice, argmin_by(self.step_index, -self.events, count), 0)


class Facts(Mergeable, frozen=True):
    """Of some steps. Nothing in it grows with the steps that it is not of."""

    holdings: Holdings
    counts: MatchCounts
    waits: StepWaits
    by_site: SiteFlows
    by_group: GroupFlows
    sites: dict[str, dict[str, Any]]  # by label: the fields of Site that are no figures
    lengths: Lengths
    sized: SizedTransfers
    measures: Measures | None
    loads: Loads
    all_reduces: AllReduces
    batch_waits: BatchWaits
    host_waits: HostTimes
    chores: HostTimes
    reference: Comparison | None
    hang: Hang | None
    stages: tuple[int, ...] | None  # of a pipeline, by rank; the first slice that tells them stands


def join_slice(
    run: RunTables, number: int, times: StepTimes, curves: Sequence[Curve]
) -> tuple[tuple[Facts, Fit], JoinedSlice]:
    """`times` are the whole run's, as far as its totals tell them."""
    job, tables, compared, measures = (
        MatchedJob.of(run, times.duration_ns[times.typical] * times.judged),
        run.tables,
        None,
        None,
    )
    fit, sites, exchange = Fit.of(run, job.matching), Sites.of(job), exchanges(job)
    if len(run.ranks) > 1 and len(tables.comms):
        job, compared, measures = Compared.of(job, times)
    traits = call_traits(job, sites)
    calls, steps, waits = Classes.of(sites.labels, traits), run.steps_here, tables.host_waits
    by_site, by_group = sum_flows(job, sites.labels, traits, calls, exchange)
    events = count_by(run.by_comm.step_index + 1, run.step_count + 1)[steps + 1]
    facts = Facts(
        holdings=Holdings(steps, np.full(len(steps), number), events),
        counts=MatchCounts.of(job),
        waits=StepWaits.of(job),
        by_site=by_site,
        by_group=by_group,
        sites={site["label"]: site for site in sites.facts},
        lengths=Lengths.of(job),
        sized=SizedTransfers.of(job),
        measures=measures,
        loads=Loads.of(job, exchange),
        all_reduces=AllReduces.of(job),
        batch_waits=BatchWaits.of(job),
        host_waits=HostTimes.of(run, waits.next_node, waits.kind, waits.waited_ns),
        chores=HostTimes.of(run, tables.chores.node, tables.chores.kind, tables.chores.ns),
        reference=Comparison.of(job, curves) if curves else None,
        hang=find_hang_in_trace(job, times),
        stages=None if (stages := pipeline_stages(job)) is None else tuple(stages.tolist()),
    )
    return (facts, fit), JoinedSlice(number, job, sites, calls, compared)
