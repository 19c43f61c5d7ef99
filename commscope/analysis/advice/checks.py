"""The checks that all advice passes. What fails one is withheld, or cut back to what the trace shows."""

from __future__ import annotations

from typing import Literal

import numpy as np
from msgspec import Struct

from commscope.analysis.advice.doubts import Assumption, Risk
from commscope.analysis.advice.proposal import Proposal, Situation
from commscope.analysis.reduce.tables import Reason
from commscope.analysis.whatif.savings import Savings
from commscope.columnar.groupby import Array, distinct
from commscope.model.frameworks.catalog import Setting, conditions, frameworks_with

_LEAST_REPEATS = 3  # within one step, for a wait or a chore to count as part of the program
_MOST_IN_DOUBT = 0.2  # of a saving that is stated as sure
_MOSTLY = 0.5  # of a saving; if one step holds more beyond what the next best does, that step was an accident


class Fit(Struct, frozen=True):
    framework: str | None
    needs: list[str]  # the conditions that the trace cannot settle, in words


class Candidate(Struct, frozen=True, eq=False):
    situation: Situation
    setting: Setting
    fit: Fit
    proposal: Proposal


class Claim(Struct, frozen=True):
    """A saving a step, and how sure it is. The weightiest doubts come first."""

    saving_ns: int
    assumptions: list[str]
    risks: list[str]

    @property
    def basis(self) -> Literal["replay", "estimate", "bound"]:
        return "bound" if self.risks else "estimate" if self.assumptions else "replay"


def fit_of(setting: Setting, marks: frozenset[str]) -> Fit | None:
    """None unless the run shows its framework and vendor, it is not on already, and no condition is broken."""
    framework = next((name for name in frameworks_with(marks) if name in setting.frameworks), None)
    own = [conditions()[name] for name in setting.conditions]
    against = [*setting.unless, *setting.on, *(mark for condition in own for mark in condition.broken_by)]
    if (setting.frameworks and not framework) or (setting.vendors and marks.isdisjoint(setting.vendors)):
        return None
    if not marks.issuperset(setting.needs) or marks.intersection(against):
        return None
    return Fit(framework, [condition.words for condition in own if marks.isdisjoint(condition.met_by)])


def recurs(situation: Situation, proposal: Proposal) -> bool:
    """Whether all that it changes is in the trace, and in more than one step if there are several."""
    flows, counts = situation.flows, []
    if proposal.calls is not None:
        counts.append((flows.step_index[proposal.calls], (flows.count * situation.weights)[proposal.calls]))
    if (host := proposal.host) is not None:
        counts.append((host.step_index, host.count * situation.basis.exposure[host.step_index]))
    if not situation.step.unit:  # figures are totals, so only the calls' number can tell
        return all(count.sum() > 1 for _, count in counts)
    return all(len(distinct(steps[count > 0])) >= min(situation.step.steps, 2) for steps, count in counts)


def claim_of(candidate: Candidate, savings: Savings) -> Claim:
    situation, setting, proposal = candidate.situation, candidate.setting, candidate.proposal
    saving = min(ns for ns in (savings.ns(candidate, situation.basis), proposal.saving_ns) if ns is not None)
    if proposal.drops_calls and proposal.calls is not None:
        saving += situation.slowdown_ns(proposal.calls)
    saving = round(saving * _lasting_share(situation, savings.by_change.get(candidate)))
    assumed = [proposal.assumes, _lone(situation, proposal)]
    assumed += [check(situation, proposal, saving) for check in (_profiled, _beside)]
    assumptions = [*dict.fromkeys(own.value for own in assumed if own), *filter(None, [setting.assumes])]
    risks = [setting.risk or proposal.risk.value] if proposal.risk else []
    return Claim(saving, assumptions, risks + ([unseen.value] if (unseen := _unseen(situation, proposal)) else []))


def _lone(situation: Situation, proposal: Proposal) -> Assumption | None:
    is_few = proposal.host is not None and situation.host_step(proposal.host)[0] < _LEAST_REPEATS
    return Assumption.ONE_STEP if is_few and situation.step.steps <= 1 else None


def _profiled(situation: Situation, proposal: Proposal, saving_ns: int) -> Assumption | None:
    """While the host is busy, a call costs nothing in the replay. But the profiler is much of what keeps it busy."""
    if proposal.calls is None or proposal.change is None:
        return None
    busy_ns = situation.a_step(situation.flows.reasons_ns[:, Reason.HOST_BUSY], proposal.calls)
    return Assumption.HOST_IS_SLOW if busy_ns > _MOST_IN_DOUBT * saving_ns else None


def _beside(situation: Situation, proposal: Proposal, saving_ns: int) -> Assumption | None:
    """Compute speeds up once the calls beside it are gone. Only kernels that also ran alone tell by how much."""
    if not proposal.drops_calls or proposal.calls is None:
        return None
    hidden_ns = situation.a_step(situation.flows.link_ns, proposal.calls) - situation.exposed_ns(proposal.calls)
    compared_ns = situation.step.overlap_cost.alone_ns if situation.step.overlap_cost else 0
    return Assumption.SAME_PACE if hidden_ns - compared_ns > _MOSTLY * saving_ns else None


def _lasting_share(situation: Situation, by_step: Array | None) -> float:
    """Of a saving: all of it, or if it comes mostly from one step, what is left with that step like the next best."""
    if by_step is None or situation.step.steps <= 1:
        return 1
    own = np.sort((by_step * situation.basis.exposure)[situation.basis.exposure > 0])
    if len(own) <= 1 or own.sum() <= 0:
        return 1
    share = float(1 - (own[-1] - own[-2]) / own.sum())
    return 1 if share >= _MOSTLY else max(share, 0)


def _unseen(situation: Situation, proposal: Proposal) -> Risk | None:
    """What the trace lacks that a replay of these calls needs."""
    calls, flows, scenarios = proposal.calls, situation.flows, situation.scenarios
    if calls is None or proposal.change is None:
        return None
    caveat = scenarios.caveat(flows.link_ns[calls].sum(), flows.unsure_ns[calls].sum())
    return None if not caveat else Risk.NO_LAUNCHES if caveat == scenarios.caveat() else Risk.NO_PEERS
