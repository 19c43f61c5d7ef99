"""Tries each setting that the run's frameworks offer, and keeps those that would save enough."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from commscope.analysis.advice import gradients, host, transfers
from commscope.analysis.advice.proposal import Lever, Proposal, Situation
from commscope.analysis.whatif.savings import Savings
from commscope.model.frameworks.catalog import Setting, frameworks_with, settings
from commscope.result.phrases import advised_saving
from commscope.result.schema import Advice

LEVERS: dict[str, Lever] = {
    lever.__name__: lever
    for lever in (
        *(gradients.split_buckets, gradients.overlap_gradients, gradients.skip_syncs, gradients.halve_gradients),
        *(transfers.drop, transfers.prefetch, transfers.halve, transfers.hide, transfers.hide_the_rest),
        *(transfers.microbatches, transfers.balance_experts),
        *(host.more_workers, host.load_in_background, host.collect_garbage, host.keep_buffers),
        *(host.drop_syncs, host.capture_graphs),
    )
}
_MOST_SITES = 20  # keeps the result small
_DISCOUNT = 0.5  # for a saving that is only a bound or is paid for in precision, and again for a bound with no setting


@dataclass(frozen=True, eq=False)
class Candidate:
    situation: Situation
    setting: Setting
    framework: str | None
    proposal: Proposal


def propose(situations: Sequence[Situation]) -> list[Candidate]:
    """A setting is proposed for the first phase that has a use for it."""
    found: dict[Setting, Candidate] = {}
    for candidate in (candidate for situation in situations for candidate in _propose(situation)):
        found.setdefault(candidate.setting, candidate)
    return list(found.values())


def _propose(situation: Situation) -> list[Candidate]:
    """A lever is pulled once for any call: by the first setting that has a use for it."""
    found, frameworks = list[Candidate](), frameworks_with(situation.marks)
    for setting in settings():
        framework = next((name for name in frameworks if name in setting.frameworks), None)
        if (setting.frameworks and not framework) or situation.marks.intersection(setting.unless):
            continue
        rivals = [c.proposal.calls for c in found if setting.lever in (c.setting.lever, "hide_the_rest")]
        if setting.lever != "hide_the_rest" and any(calls is None for calls in rivals):
            continue
        chosen = situation.select(setting)
        for calls in rivals:
            chosen &= True if calls is None else ~calls
        if proposal := LEVERS[setting.lever](situation, chosen):
            found.append(Candidate(situation, setting, framework, proposal))
    return found


def advise(candidates: Sequence[Candidate], savings: Savings) -> list[Advice]:
    """Best first, by what each saves over the capture."""
    ranked = []
    for candidate in candidates:
        situation, proposal = candidate.situation, candidate.proposal
        saving = min(ns for ns in (savings.ns(candidate, situation.basis), proposal.saving_ns) if ns is not None)
        if proposal.drops_calls and proposal.calls is not None:
            saving += situation.slowdown_ns(proposal.calls)
        worth = saving * (_DISCOUNT if proposal.basis == "bound" or proposal.alters_numerics else 1)
        if situation.matters(worth):
            is_vague = candidate.setting.name is None and proposal.basis == "bound"
            worth *= situation.step.steps * (_DISCOUNT if is_vague else 1)
            ranked.append((worth, _advice(candidate, saving)))
    return [advice for _, advice in sorted(ranked, key=lambda pair: -pair[0])]


def _advice(candidate: Candidate, saving_ns: int) -> Advice:
    situation, setting, proposal, flows = (
        candidate.situation,
        candidate.setting,
        candidate.proposal,
        candidate.situation.flows,
    )
    values, labels, bound = dict(proposal.values), [], None
    if (calls := proposal.calls) is not None:
        values["op"] = situation.op_of(calls)
        bound = situation.scenarios.caveat(flows.link_ns[calls].sum(), flows.unsure_ns[calls].sum())
        exposed, ordered = situation.stakes(flows.site.sort_keys(), calls), sorted(flows.site.values)
        order = np.argsort(-exposed.round(), kind="stable")
        labels = [ordered[code] for code in order[exposed[order] > 0][:_MOST_SITES].tolist()]
    basis = "bound" if bound and proposal.basis == "replay" else proposal.basis
    change, price = setting.change.format_map(values).strip(), setting.price.format_map(values)
    return Advice(
        sites=labels,
        framework=candidate.framework,
        setting=setting.name,
        message=f"{change}. {advised_saving(situation.step, saving_ns, basis)} {proposal.evidence} Price: {price}",
        step_saving_ns=saving_ns,
        phase=situation.step.phase,
        caveat=" ".join(filter(None, (proposal.caveat, bound))) or None,
        change=change,
        evidence=proposal.evidence,
        price=price,
        basis=basis,
        finding=proposal.finding.value,
    )
