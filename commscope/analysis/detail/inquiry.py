"""What only single events can show of the culprits and the explained steps. One fetch serves all of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from commscope.analysis.blame.describe import common_ground, identified
from commscope.analysis.blame.observe import Blame
from commscope.analysis.detail.cases import Case
from commscope.analysis.detail.evidence import Detail, fetch_events, find_evidence, query_for, transfer_evidence
from commscope.analysis.detail.postmortem import Draft
from commscope.analysis.detail.timelines.draw import draw_timelines
from commscope.analysis.detail.timelines.plan import Plan, plan_timelines
from commscope.analysis.detail.wait_chain import describe_hop, wait_chain
from commscope.analysis.joined_slice import JoinedSlice
from commscope.analysis.metrics.slow_steps import StepTimes
from commscope.columnar.groupby import Array
from commscope.result.schema import Culprit, Postmortem
from commscope.result.timelines import Timelines

MOST_CULPRITS = 16  # keeps the result small
MOST_EXAMINED = 3  # culprits that get a saving and evidence


@dataclass(frozen=True)
class Answers:
    """Each slice gives those that lie in it."""

    culprits: dict[int, Culprit]  # by place among the inquiry's cases
    postmortems: dict[int, Postmortem]  # by step, without their culprits
    shared: str | None
    timelines: Timelines | None


@dataclass(frozen=True)
class Inquiry:
    culprits: Sequence[Case]
    drafts: Sequence[Draft]
    origins: list[int]
    times: StepTimes
    slice_of_step: Array
    detail: Detail

    @property
    def cases(self) -> list[Case]:
        return [*self.culprits, *(draft.case for draft in self.drafts if draft.case)]

    @property
    def examined(self) -> list[Case]:
        """The most telling first."""
        in_steps = [draft.case for draft in self.drafts]
        return [*filter(None, (*in_steps[:1], *self.culprits[:MOST_EXAMINED], *in_steps[1:]))]

    def answer(self, joined: JoinedSlice, blame: Blame | None) -> Answers:
        job, is_here = joined.job, self.slice_of_step == joined.number
        drafts = {d.postmortem.step_index: d for d in self.drafts if is_here[d.postmortem.step_index]}
        examined = [case for case in self.examined if case.slice == joined.number]
        chains = {step: _chain(joined, blame, draft) for step, draft in drafts.items()}
        draws = bool(is_here[self.drafts[0].postmortem.step_index]) if self.drafts else not joined.number
        delays = [case.delays for case in self.examined]
        plan = plan_timelines(job, joined.sites, self.times, is_here, chains, delays) if draws else Plan()
        queries = {
            case: query_for(job, blame, self.times, case.delays, case.culprit.cause) for case in examined if blame
        }
        asked = [*filter(None, (*queries.values(), *(draft.query for draft in drafts.values())))]
        events = fetch_events(plan.along_with(self.detail), asked)

        def described(case: Case) -> Culprit:
            culprit = identified(job, case.culprit, case.delays)
            if query := queries.get(case):
                return replace(culprit, evidence=find_evidence(query, events))
            return (
                replace(culprit, evidence=transfer_evidence(job, blame, case.delays))
                if blame and case in queries
                else culprit
            )

        culprits = {at: described(case) for at, case in enumerate(self.cases) if case.slice == joined.number}
        postmortems = {
            step: replace(
                draft.postmortem,
                chain=[describe_hop(job, collective) for collective in chains[step]],
                evidence=find_evidence(draft.query, events) if draft.query else [],
            )
            for step, draft in drafts.items()
        }
        timelines = draw_timelines(job, joined.sites, plan, events, culprits.values()) if draws else None
        return Answers(culprits, postmortems, common_ground(job, self.origins), timelines)


def _chain(joined: JoinedSlice, blame: Blame | None, draft: Draft) -> list[int]:
    """A route is known by its collectives, so its chain cannot begin in another slice."""
    case = draft.case
    if not (blame and case) or (case.slice != joined.number and np.any(case.delays.origin < 0)):
        return []
    return wait_chain(joined.job, blame, case.delays, draft.postmortem.step_index)
