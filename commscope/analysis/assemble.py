"""Runs the cross-rank analyses in order, on a whole run or on a slice of its steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from dataclasses import replace as changed
from functools import partial

import numpy as np

from commscope.analysis.advice.advise import advise, changes_of, propose
from commscope.analysis.advice.proposal import Situation
from commscope.analysis.blame.describe import common_ground
from commscope.analysis.blame.hidden_barriers import with_hidden_barriers
from commscope.analysis.blame.local_excess import compare_with_peers
from commscope.analysis.blame.select_culprits import Named, Observations, assign_blame, with_hot_experts
from commscope.analysis.detail.calls import every_call
from commscope.analysis.detail.evidence import Detail
from commscope.analysis.detail.explain import explain
from commscope.analysis.detail.postmortem import choose_steps, draft_postmortem
from commscope.analysis.diagnoses.copies import copy_rows, diagnose_serving
from commscope.analysis.diagnoses.experts import diagnose_experts
from commscope.analysis.diagnoses.hang import find_hang_in_trace
from commscope.analysis.diagnoses.reference import Comparison, add_reference
from commscope.analysis.diagnoses.topology import diagnose_topology
from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.join.step_alignment import Fit
from commscope.analysis.join.suspected_comm import Suspect
from commscope.analysis.metrics import delay_percentiles, totals, traffic
from commscope.analysis.metrics.idling import overlap_cost, why_idle
from commscope.analysis.metrics.sites import Sites, site_rows
from commscope.analysis.metrics.slow_steps import StepTimes, StepWaits, time_steps
from commscope.analysis.whatif.graph import HostBound, host_bound
from commscope.analysis.whatif.replay import Saving
from commscope.analysis.whatif.savings import Savings
from commscope.columnar.groupby import Array
from commscope.model.codes import NoteCode
from commscope.model.notes import Note, noted
from commscope.model.reference import Curve
from commscope.options.request import Request
from commscope.result.calls import Calls
from commscope.result.schema import Culprit, Document, Stragglers
from commscope.result.timelines import Timelines

_BARRIER = "Ranks sat idle until a peer caught up. That was taken for a barrier which the trace does not record."


@dataclass(frozen=True)
class Context:
    """What every slice of a run is told."""

    request: Request
    detail: Detail
    curves: Sequence[Curve] = ()
    times: StepTimes | None = None  # as far as the run's totals tell them, if it is in slices
    jobs: int = 1  # the processes that one slice may use

    @property
    def typical_step(self) -> int:
        """Of the steps that most others are compared with."""
        assert self.times
        known = self.times.typical[self.times.typical >= 0]
        return int(np.argmax(np.bincount(known))) if len(known) else 0


@dataclass(frozen=True)
class SliceResult:
    """Of a few steps, or of the whole run. It holds nothing by event, except `calls` and the delays."""

    document: Document  # without what `conclude` adds
    own_steps: Array
    times: StepTimes
    waits: StepWaits
    tails: delay_percentiles.Tails
    observations: Observations | None
    named: Named | None
    culprits: dict[int, Culprit]  # by origin
    savings: dict[str, Saving]  # by scenario
    host_bound: HostBound
    fit: Fit | None  # of a slice
    suspects: Sequence[Suspect]
    notes: Sequence[Note]
    refusals: dict[str, str]
    timelines: Timelines
    calls: Callable[[], Calls] | None


def analyze_slice(job: MatchedJob, context: Context) -> SliceResult:
    run, request, detail, curves = job.run, context.request, context.detail, context.curves
    fit = None if run.own_steps is None else Fit.of(run, job.matching)
    waits, joined = StepWaits.of(job), run.joined_steps[:-1]
    times = changed(context.times, joined=joined) if context.times else time_steps(run, waits)
    ops, by_step = traffic.op_rows(job), traffic.step_traffic(job)
    blame, barriers = None, 0
    if len(run.ranks) > 1 and len(run.tables.comms):
        peer_excess, slow_devices = compare_with_peers(job, times)
        job, barriers = with_hidden_barriers(job, peer_excess)
        peer_excess = compare_with_peers(job, times)[0] if barriers else peer_excess
        blame = assign_blame(job, peer_excess, slow_devices, times)
        blame = blame if job.any_matched or blame.inferred_steps else None
    steps = totals.step_rows(job)
    summary = totals.summary(job, steps)
    experts = diagnose_experts(job, summary, ops)
    blame = with_hot_experts(job, blame, experts.hot_ranks) if blame and experts else blame

    # Which steps are the run's worst is known only after the merge, so every slice explains its own.
    step_indexes = choose_steps(run, times, request.explain_step, joined)
    drafts = [draft_postmortem(job, blame, steps, by_step, times, step_index) for step_index in step_indexes]
    sites = Sites.of(job)
    what_if = Savings(job, blame, sites)
    scenarios = list(dict.fromkeys([*request.what_if, *what_if.default_scenarios(ops[0].op if ops else None)]))
    situation = Situation(what_if, why_idle(run, summary.idle_ns), experts)
    hang, reference = find_hang_in_trace(job), Comparison.of(job, curves) if curves else None
    is_typical = not context.times or bool(joined[context.typical_step])
    candidates = propose(situation) if is_typical else []
    also = changes_of(candidates)
    if reference and reference.curves:
        also["reference"] = partial(what_if.changes.longer_transfers, reference.change_ns)
    draws = is_typical or bool(joined[choose_steps(run, times, request.explain_step)[:1]].any())
    explanations = explain(what_if, times, drafts, scenarios, detail, also, draws, context.jobs)
    by_site, why_exposed = site_rows(job, sites, summary.exposed_comm_ns)

    document = Document(
        summary=summary,
        why_exposed=why_exposed,
        why_idle=situation.why_idle,
        advice=advise(situation, candidates, explanations.savings),
        sites=by_site,
        overlap_cost=overlap_cost(run),
        stragglers=Stragglers(
            matched=int(np.count_nonzero(job.collectives.members > 1)),
            unmatched=int(np.count_nonzero(~job.waits.matched)),
            pattern=blame.pattern if blame else None,
            slowdown=explanations.slowdown,
            replay_error=explanations.replay_error,
            imbalance_ns=explanations.imbalance_ns,
            culprits=explanations.culprits,
            shared=common_ground(job, blame.origins) if blame else None,
        ),
        ranks=totals.rank_rows(job),
        steps=steps,
        ops=ops,
        groups=traffic.group_rows(job),
        traffic=by_step,
        clocks=job.matching.clocks.records(run.ranks),
        copies=copy_rows(run),
        what_if=explanations.what_if,
        postmortems=explanations.postmortems,
        experts=experts,
        serving=diagnose_serving(run, steps),
        topology=diagnose_topology(job, blame.transfers if blame else None),
        hang=hang,
    )
    if reference:
        document = add_reference(document, reference, what_if, explanations.savings.get("reference"))
    notes = [*(reference.notes if reference else ()), *delay_percentiles.matching_notes(job)]
    calls = partial(every_call, job, sites)
    return SliceResult(
        document=document,
        own_steps=joined,
        times=times,
        waits=waits,
        tails=delay_percentiles.Tails.of(job),
        observations=blame.observations if blame else None,
        named=blame.without_tables() if blame else None,
        culprits=dict(zip(blame.origins if blame else (), explanations.culprits, strict=False)),
        savings=explanations.savings,
        host_bound=host_bound(run),
        fit=fit,
        suspects=job.suspects,
        notes=[*notes, noted(NoteCode.HIDDEN_BARRIER, _BARRIER, barriers)],
        refusals=what_if.refusals,
        timelines=explanations.timelines,
        calls=calls if run.own_steps is None else partial(Calls.concat, [calls()]) if request.with_calls else None,
    )
