"""What only single events can show of the culprits and the explained steps. One fetch serves all of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from commscope.analysis.blame.critical_path import Delays
from commscope.analysis.blame.describe import common_ground, identified
from commscope.analysis.blame.observe import Blame
from commscope.analysis.detail.cases import Case
from commscope.analysis.detail.evidence import Detail, EvidenceQuery, fetch_events, find_evidence, is_more_work
from commscope.analysis.detail.postmortem import Draft
from commscope.analysis.detail.slow_transfers import slow_transfers, slowest_transfers
from commscope.analysis.detail.timelines.draw import draw_timelines
from commscope.analysis.detail.timelines.plan import PhaseSteps, Plan, plan_timelines
from commscope.analysis.detail.wait_chain import describe_hop, wait_chain
from commscope.analysis.join.run_tables import RunTables
from commscope.analysis.joined_slice import JoinedSlice
from commscope.analysis.metrics.slow_steps import StepTimes
from commscope.columnar.groupby import Array, distinct
from commscope.columnar.merging import Mergeable
from commscope.result.schema import Culprit, Evidence, Postmortem
from commscope.result.timelines import Timelines

MOST_CULPRITS = 16  # keeps the result small
MOST_EXAMINED = 3  # culprits that get a saving and evidence


class Answers(Mergeable, frozen=True):
    """Each slice gives those that lie in it."""

    culprits: dict[int, Culprit]  # by place among the inquiry's cases
    evidence: dict[int, list[Evidence]]  # likewise
    more_work: list[int]
    transfers: list[tuple[int, Evidence]]
    postmortems: dict[int, Postmortem]  # by step, without their culprits
    shared: str | None
    timelines: Timelines | None

    def culprit(self, place: int) -> Culprit:
        """Cut back to what its evidence shows."""
        culprit = self.culprits[place]
        if place not in self.evidence:
            return replace(culprit, evidence=slowest_transfers([item for at, item in self.transfers if at == place]))
        culprit = replace(culprit, evidence=self.evidence[place])
        if culprit.cause == "device" and not culprit.evidence:
            return replace(culprit, cause="unknown")
        return (
            replace(culprit, rule="more_work") if place in self.more_work and culprit.rule != "hot_expert" else culprit
        )


def examined(culprits: Sequence[Case], drafts: Sequence[Draft]) -> list[Case]:
    """The most telling first."""
    in_steps = [draft.case for draft in drafts]
    return [*filter(None, (*in_steps[:1], *culprits[:MOST_EXAMINED], *in_steps[1:]))]


class Inquiry(Struct, frozen=True):
    culprits: Sequence[Case]
    drafts: Sequence[Draft]
    origins: list[int]  # the main ones
    copying: list[int]  # the ranks that copies stall most
    queries: Mapping[Case, EvidenceQuery]  # of those that are examined
    times: StepTimes
    phases: PhaseSteps
    slice_of_step: Array
    detail: Detail

    @property
    def cases(self) -> list[Case]:
        return [*self.culprits, *(draft.case for draft in self.drafts if draft.case)]

    @property
    def examined(self) -> list[Case]:
        return examined(self.culprits, self.drafts)

    def _named_delays(self, run: RunTables, case: Case) -> Delays:
        """Those in the steps that its evidence is of, or else that it names."""
        numbers = self.queries[case].steps if case in self.queries else case.culprit.steps
        steps = [step for step in distinct(case.delays.step_index).tolist() if run.step_number(step) in numbers]
        return case.delays.take(np.isin(case.delays.step_index, steps)) if steps else case.delays

    def answer(self, joined: JoinedSlice, blame: Blame | None) -> Answers:
        job, is_here = joined.job, self.slice_of_step == joined.number
        drafts = {d.postmortem.step_index: d for d in self.drafts if is_here[d.postmortem.step_index]}
        chains = {step: _chain(joined, blame, draft) for step, draft in drafts.items()}
        draws = bool(is_here[self.drafts[0].postmortem.step_index]) if self.drafts else not joined.number
        delays = [self._named_delays(job.run, case) for case in self.examined]
        plan = Plan()
        if draws:
            plan = plan_timelines(job, joined.sites, self.times, self.phases, is_here, chains, delays, self.copying)
        # The slice that draws fetches for all, since events are fetched by their times.
        queries = {at: self.queries[case] for at, case in enumerate(self.cases) if draws and case in self.queries}
        asked = [*queries.values(), *filter(None, (draft.query for draft in drafts.values()))]
        events = fetch_events(plan.along_with(self.detail), asked)
        evidence = {at: find_evidence(query, events) for at, query in queries.items()}
        more_work = [at for at, query in queries.items() if is_more_work(query, events)]
        transfers = [
            (at, item)
            for at, case in enumerate(self.cases)
            if blame and case in self.examined and case not in self.queries
            for item in slow_transfers(job, blame, case.every_delay.take(case.every_delay.slice == joined.number))
        ]
        culprits = {
            at: identified(job, case.culprit, case.delays)
            for at, case in enumerate(self.cases)
            if case.slice == joined.number
        }
        postmortems = {
            step: replace(
                draft.postmortem,
                chain=[describe_hop(job, collective) for collective in chains[step]],
                evidence=find_evidence(draft.query, events) if draft.query else [],
            )
            for step, draft in drafts.items()
        }
        shown = [replace(self.cases[at].culprit, evidence=own) for at, own in evidence.items()]
        timelines = draw_timelines(job, joined.sites, plan, events, shown) if draws else None
        return Answers(
            culprits, evidence, more_work, transfers, postmortems, common_ground(job, self.origins), timelines
        )


def _chain(joined: JoinedSlice, blame: Blame | None, draft: Draft) -> list[int]:
    """A route is known by its collectives, so its chain cannot begin in another slice."""
    case = draft.case
    if not (blame and case) or (case.slice != joined.number and np.any(case.delays.origin < 0)):
        return []
    return wait_chain(joined.job, blame, case.delays, draft.postmortem.step_index)
