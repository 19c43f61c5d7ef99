"""What compares steps is decided here, once: the culprits, the advice to try, and the steps to explain."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import partial

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from commscope.analysis.advice.advise import advise, propose
from commscope.analysis.advice.checks import Candidate
from commscope.analysis.advice.proposal import Situation
from commscope.analysis.advice.traits import marks_of
from commscope.analysis.blame.describe import STAGE
from commscope.analysis.blame.observe import Norms, Observations, observe
from commscope.analysis.blame.select_culprits import Named, name_culprits
from commscope.analysis.detail.cases import Case
from commscope.analysis.detail.evidence import Detail, query_for
from commscope.analysis.detail.inquiry import MOST_CULPRITS, Answers, Inquiry, examined
from commscope.analysis.detail.postmortem import choose_steps, draft_postmortem, with_verdict
from commscope.analysis.diagnoses.copies import most_stalled
from commscope.analysis.diagnoses.experts import imbalance_cost_ns
from commscope.analysis.diagnoses.reference import at_benchmark_speed
from commscope.analysis.diagnoses.slow_routes import Routes
from commscope.analysis.diagnoses.stage_loads import stage_loads
from commscope.analysis.diagnoses.topology import diagnose_topology
from commscope.analysis.findings.next_steps import culprit_next_step
from commscope.analysis.findings.stakes import BALANCED, Blamed, Costs
from commscope.analysis.join.run_tables import ratio
from commscope.analysis.joined_slice import JoinedSlice
from commscope.analysis.metrics.basis import Basis
from commscope.analysis.reduce.tables import WaitKind
from commscope.analysis.whatif.changes import Changes, Recipe
from commscope.analysis.whatif.replay import Replayed
from commscope.analysis.whatif.savings import Savings
from commscope.analysis.whatif.scenarios import CULPRITS, LEVEL, REFERENCE, Scenarios
from commscope.analysis.whole_run import WholeRun
from commscope.base.processes import in_background
from commscope.columnar.groupby import sum_by
from commscope.columnar.merging import Mergeable, merged
from commscope.model.reference import Curve
from commscope.options.request import Request
from commscope.result.phase_names import is_judged
from commscope.result.schema import Culprit, Document
from commscope.result.timelines import Timelines

_LEAST_NODES_TO_FORK = 1500  # fewer are replayed before a fork would have started


class Context(Struct, frozen=True):
    request: Request
    detail: Detail
    curves: Sequence[Curve] = ()
    jobs: int = 1  # the processes that one slice may use


class _Seen(Mergeable, frozen=True):
    observations: Observations
    routes: Routes


def _observe(norms: Norms, hot: Sequence[int], joined: JoinedSlice) -> _Seen | None:
    """The second pass over a slice."""
    if not (blame := joined.blame(norms)):
        return None
    return _Seen(observe(joined.job, blame, norms, hot, joined.number), Routes.of(joined.job, blame.transfers))


class _LastPass(Struct, frozen=True):
    norms: Norms | None
    recipes: Sequence[Recipe]
    has_loader: bool
    inquiry: Inquiry
    jobs: int

    def __call__(self, joined: JoinedSlice) -> tuple[Replayed | None, Answers]:
        """The replay runs beside the inquiry, if there is a core for it."""
        blame, cores = (
            joined.blame(self.norms),
            self.jobs if len(joined.job.run.tables.nodes) >= _LEAST_NODES_TO_FORK else 1,
        )
        with in_background(lambda: Changes(joined, blame).replayed(self.recipes, self.has_loader), cores) as replay:
            answers = self.inquiry.answer(joined, blame)
            return replay(), answers


def assemble(whole: WholeRun, context: Context) -> tuple[Document, Costs, Timelines]:
    """The result without its notes, verdict and findings."""
    run, facts, request = whole.run, whole.facts, context.request
    document = whole.figures(request.phase)
    lead = whole.mean_steps(document)[0][1]
    norms = Norms.of(run, facts.measures, whole.times) if facts.measures else None
    hot = np.searchsorted(run.ranks, document.experts.hot_ranks if document.experts else []).tolist()
    seen = merged(whole.each(partial(_observe, norms, hot))) if norms else None
    named = name_culprits(run, seen.observations, norms) if seen and norms else None
    named = named if named and (facts.counts.collectives or named.inferred_steps) else None

    scenarios = Scenarios(run, facts.by_site, facts.by_group, named, facts.counts.mostly_matched)
    in_step = {row.op for row in document.lead.ops} or {row.op for row in document.ops}
    top_op = next((row.op for row in document.ops if row.op in in_step), None)
    asked = list(dict.fromkeys([*request.what_if, *scenarios.defaults(top_op)]))
    inquiry, candidates = _inquiry(whole, document, named, context), _candidates(whole, document, scenarios, request)
    recipes: dict[Hashable, Recipe] = {own: recipe for own in asked if (recipe := scenarios.recipe(own))}
    recipes |= {
        own: Recipe(own.proposal.change, within=own.proposal.within) for own in candidates if own.proposal.change
    }
    if scenarios.follows_waits:
        recipes |= {case.key: case.fix for case in inquiry.examined if case.key not in recipes}
        recipes[BALANCED] = Recipe(Changes.balanced)
    if facts.reference and facts.reference.used and run.exposed_ranks:
        recipes[REFERENCE] = Recipe(partial(at_benchmark_speed, curves=context.curves))

    has_loader = bool(np.any(facts.host_waits.kind == WaitKind.LOADER))
    passes = whole.each(_LastPass(norms, [*recipes.values()], has_loader, inquiry, context.jobs))
    savings = Savings.of(run, recipes, merged([replayed for replayed, _ in passes]), scenarios.follows_waits)
    if scenarios.hides_fixes(savings):
        fixes = {
            LEVEL,
            CULPRITS,
            BALANCED,
            *(case.key for case in inquiry.examined),
            *(own for own in asked if own.kind == "rank"),
        }
        savings = savings.without(fixes)
    answers, routes = merged([own for _, own in passes]), seen.routes.slow(run.step_count) if seen and named else []

    rows = [scenarios.row(own, savings, lead, scenarios.caveat_of(own) if own in recipes else None) for own in asked]
    topology = diagnose_topology(run, facts.by_site, facts.sized, [route.path for route in routes])
    topology = replace(topology, stages=stage_loads(run, facts.stages, lead))
    if reference := facts.reference:
        topology = replace(
            topology, references=reference.records(context.curves), reference_gaps=reference.gaps(Basis.window(run))
        )
        rows += [scenarios.row(REFERENCE, savings, lead, reference.caveat(scenarios))] * (REFERENCE in recipes)
    document = replace(
        _with_blame(whole, document, scenarios, savings, inquiry, answers),
        advice=advise(candidates, savings),
        what_if=rows,
        topology=topology if facts.counts.events or topology.links else None,
    )
    blamed = [
        Blamed(culprit, case.every_delay, case.key)
        for culprit, case in zip(document.stragglers.culprits, inquiry.culprits, strict=True)
    ]
    costs = Costs(
        scenarios,
        savings,
        blamed,
        routes,
        facts.loads,
        facts.batch_waits,
        reference,
        facts.stages,
        norms,
        context.curves,
    )
    return document, costs, answers.timelines or Timelines()


def _inquiry(whole: WholeRun, document: Document, named: Named | None, context: Context) -> Inquiry:
    run, times, request, origins = whole.run, whole.times, context.request, named.origins if named else []
    among = np.array([request.phase is None or step.phase == document.lead.phase for step in document.steps], bool)
    culprits = [Case.of(run, named, named.delays_of(origin)) for origin in origins[:MOST_CULPRITS] if named]
    drafts = [
        draft_postmortem(run, named, document.steps, document.traffic, times, step_index)
        for step_index in choose_steps(run, times, request.explain_step, among)
    ]
    queries = {case: query_for(run, times, case.every_delay, case.culprit.cause) for case in examined(culprits, drafts)}
    return Inquiry(
        culprits,
        drafts,
        named.main_origins if named else [],
        np.searchsorted(run.ranks, [row.rank for row in most_stalled(document.copies)]).tolist(),
        {case: query for case, query in queries.items() if query},
        times,
        {step.phase: basis.steps > 0 for step, basis in whole.mean_steps(document)},
        whole.facts.holdings.slice_of_step(run.step_count),
        context.detail,
    )


def _candidates(whole: WholeRun, document: Document, scenarios: Scenarios, request: Request) -> list[Candidate]:
    facts, experts = whole.facts, document.experts
    return propose(
        [
            Situation(
                scenarios,
                step,
                basis,
                facts.sites,
                facts.host_waits,
                facts.chores,
                experts and replace(experts, imbalance_cost_ns=imbalance_cost_ns(facts.by_site, facts.loads, basis)),
                whole.each,
            )
            for place, (step, basis) in enumerate(whole.mean_steps(document))
            if step.duration_ns and (not place or (request.phase is None and is_judged(step.phase)))
        ]
    )


def _with_blame(
    whole: WholeRun, document: Document, scenarios: Scenarios, savings: Savings, inquiry: Inquiry, answers: Answers
) -> Document:
    run, named, window, cases = whole.run, scenarios.named, Basis.window(whole.run), inquiry.cases

    def culprit(case: Case) -> Culprit:
        saving = savings.ns(case.key, window) if case in inquiry.examined else None
        caveat = None if saving is None else scenarios.caveat()
        own = answers.culprit(cases.index(case))
        if own.rule in ("slow_device", "masked") and answers.shared == STAGE:  # its devices do not all fail at once
            own = replace(own, rule="more_work")
        return replace(
            own, saving_ns=saving, caveat=caveat, next_step=culprit_next_step(own, answers.shared, marks_of(run))
        )

    postmortems = (
        replace(answers.postmortems[draft.postmortem.step_index], culprit=draft.case and culprit(draft.case))
        for draft in inquiry.drafts
    )
    error = None if savings.error is None else float(window.exposure @ savings.error)
    stragglers = replace(
        document.stragglers,
        pattern=named and named.pattern,
        slowdown=_slowdown(whole, document, savings),
        replay_error=None if error is None else ratio(abs(round(error)), run.window_ns),
        imbalance_ns=savings.ns(BALANCED, window),
        culprits=[*map(culprit, inquiry.culprits)],
        shared=answers.shared,
    )
    document = replace(
        document, stragglers=stragglers, postmortems=[with_verdict(own, len(run.ranks)) for own in postmortems]
    )
    if named is None:
        return document
    late = {step: int(run.ranks[origin]) for step, (origin, _) in named.step_origins.items() if origin >= 0}
    own = named.delays.take(named.delays.origin >= 0)
    costs = ((own.origin, own.cost_ns), (whole.facts.batch_waits.rank_index, whole.facts.batch_waits.cost_ns))
    caused = np.sum([sum_by(*cost, len(run.ranks)) for cost in costs], axis=0).tolist()
    return replace(
        document,
        steps=[replace(row, culprit=late.get(index)) for index, row in enumerate(document.steps)],
        ranks=[replace(row, delay_caused_ns=ns) for row, ns in zip(document.ranks, caused, strict=True)],
    )


def _slowdown(whole: WholeRun, document: Document, savings: Savings) -> float | None:
    """Over all steps."""
    if savings.error is None or LEVEL not in savings.by_change:
        return None
    means = [(max(step.steps, 1), step, basis) for step, basis in whole.mean_steps(document)]
    replayed = sum(count * ((step.duration_ns or 0) + basis.exposure @ savings.error) for count, step, basis in means)
    return ratio(replayed, replayed - sum(count * (savings.ns(LEVEL, basis) or 0) for count, _, basis in means))
