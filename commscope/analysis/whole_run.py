"""A run's merged facts, and the figures that are queries on them alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from commscope.analysis.diagnoses.copies import copy_rows
from commscope.analysis.diagnoses.experts import diagnose_experts
from commscope.analysis.diagnoses.serving.iterations import diagnose_serving
from commscope.analysis.facts import Facts
from commscope.analysis.join.clocks import Clocks
from commscope.analysis.join.run_tables import RunTables
from commscope.analysis.join.step_batches import step_batches
from commscope.analysis.join.suspected_comm import Suspect, find_suspects
from commscope.analysis.joined_slice import EachSlice
from commscope.analysis.metrics import traffic
from commscope.analysis.metrics.basis import Basis
from commscope.analysis.metrics.idling import overlap_cost, why_idle
from commscope.analysis.metrics.phases import Signs, phase_rows, with_phases
from commscope.analysis.metrics.sites import site_rows, with_step_figures
from commscope.analysis.metrics.slow_steps import StepTimes, steps_doing, time_steps
from commscope.analysis.metrics.step_waits import StepWaits
from commscope.analysis.metrics.totals import Totals
from commscope.analysis.reduce.tables import Doing
from commscope.columnar.groupby import NONE, max_by
from commscope.result.mean_step import mean_times, phase_weights
from commscope.result.phase_names import CHECKPOINT, EVAL
from commscope.result.schema import Document, OutsideSteps, Phase, Step, Stragglers


@dataclass(frozen=True)
class WholeRun:
    run: RunTables  # its totals; it need have no nodes
    facts: Facts
    clocks: Clocks
    each: EachSlice

    @cached_property
    def waits(self) -> StepWaits:
        return self.facts.waits.beside(self.run)

    @cached_property
    def times(self) -> StepTimes:
        return time_steps(self.run, self.waits)

    @cached_property
    def suspects(self) -> Sequence[Suspect]:
        return find_suspects(self.run, self.clocks)

    @cached_property
    def _each_step(self) -> Basis:
        return Basis.each_step(self.run)

    def mean_steps(self, document: Document) -> list[tuple[Phase, Basis]]:
        """Of each phase; or where no step was timed, the whole run."""
        own = [(step, self._each_step.mean_step(phase_weights(document.steps, step.phase))) for step in document.phases]
        return own or [(document.lead, Basis.window(self.run))]

    def _explained(self, step: Phase, basis: Basis) -> Phase:
        """With where its time goes, and why."""
        sites, why_exposed = site_rows(self.facts.by_site, self.facts.sites, basis, step.exposed_comm_ns)
        return replace(
            step,
            sites=sites,
            why_exposed=why_exposed,
            why_idle=why_idle(self.run, basis, step.idle_ns),
            overlap_cost=overlap_cost(self.run, basis),
            ops=traffic.step_ops(self.run, self.facts.by_site, basis),
        )

    def _signs(self) -> list[Signs]:
        evaluates, saves, optimizes = (
            steps_doing(self.run, doing).tolist() for doing in (Doing.EVALUATION, Doing.CHECKPOINT, Doing.OPTIMIZER)
        )
        leads = max_by(self.run.by_rank_step.step_index + 1, self.run.tables.rank_steps.lead_ns, len(saves) + 1)[1:]
        return [
            Signs(
                batch.phase if batch else EVAL if evaluates[at] else CHECKPOINT if saves[at] else None,
                design,
                optimizes[at],
                int(leads[at]),
            )
            for at, (batch, design) in enumerate(zip(step_batches(self.run), self.times.design.tolist(), strict=True))
        ]

    def _outside(self, row: Step) -> OutsideSteps:
        run, basis = self.run, self._each_step.mean_step({NONE: 1})
        paused = basis.of_ranks(run.by_rank_step.step_index, run.tables.rank_steps.request_wait_ns)
        ops = (own.op for own in traffic.step_ops(run, self.facts.by_site, basis)[:1] if own.op != "unknown")
        return OutsideSteps(**mean_times([row], {0: 1}), request_wait_ns=round(paused), most_exposed_op=next(ops, None))

    def figures(self, first_phase: str | None) -> Document:
        """All of the result that needs no blame and no replay."""
        run, facts, window = self.run, self.facts, Basis.window(self.run)
        totals, by_step = Totals(run, self.waits, self.suspects), traffic.step_traffic(facts.by_group, self._each_step)
        *steps, outside = totals.steps()
        steps = with_phases(steps, by_step, signs := self._signs())
        summary, ops, groups = (
            totals.summary(steps),
            traffic.op_rows(run, facts.by_site),
            traffic.group_rows(run, facts.by_group),
        )
        sites, why_exposed = site_rows(facts.by_site, facts.sites, window, summary.exposed_comm_ns)
        tails = facts.lengths.whole()
        document = Document(
            summary=summary,
            phases=phase_rows(steps, first_phase, signs),
            outside_steps=self._outside(outside),
            why_exposed=why_exposed,
            why_idle=why_idle(run, window, summary.idle_ns),
            sites=sites,
            overlap_cost=overlap_cost(run, window),
            stragglers=Stragglers(
                **{name: getattr(tails, name) for name in tails.__struct_fields__},
                matched=facts.counts.collectives,
                unmatched=facts.counts.single,
                in_steps=facts.lengths.in_steps(),
            ),
            ranks=totals.ranks(),
            steps=[replace(step, slow=slow) for step, slow in zip(steps, self.times.slow.tolist(), strict=True)],
            ops=facts.reference.with_rates(ops) if facts.reference else ops,
            groups=groups,
            traffic=by_step,
            clocks=self.clocks.records(run.ranks),
            copies=copy_rows(run),
            experts=diagnose_experts(run, facts.by_site, facts.loads, summary, ops, groups),
            serving=diagnose_serving(run, steps, facts.all_reduces),
            hang=facts.hang,
        )
        means = self.mean_steps(document)
        document = replace(document, phases=[self._explained(*own) for own in means[: len(document.phases)]])
        return replace(document, sites=with_step_figures(sites, document.lead.sites))
