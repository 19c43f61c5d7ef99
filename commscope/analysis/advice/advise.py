"""Tries each setting that the run's frameworks offer, and keeps those that would save enough."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from commscope.analysis.advice import gradients, host, transfers
from commscope.analysis.advice.checks import Candidate, Claim, claim_of, fit_of, recurs
from commscope.analysis.advice.proposal import Lever, Situation
from commscope.analysis.whatif.savings import Savings
from commscope.model.frameworks.catalog import Setting, settings
from commscope.result.advice_phrases import advised_caveat, advised_change, advised_saving
from commscope.result.schema import Advice

LEVERS: dict[str, Lever] = {
    lever.__name__: lever
    for lever in (
        *(gradients.split_buckets, gradients.overlap_gradients, gradients.skip_syncs, gradients.halve_gradients),
        *(transfers.drop, transfers.prefetch, transfers.halve, transfers.microbatches, transfers.balance_experts),
        *(transfers.hide, transfers.split_batch, transfers.hide_the_rest, transfers.split_the_rest),
        *(host.more_workers, host.load_in_background, host.collect_garbage, host.keep_buffers),
        *(host.drop_syncs, host.keep_memory, host.capture_graphs),
    )
} | {"skip_replica_syncs": gradients.skip_syncs}  # a lever of its own, to be offered beside skipping all of them
_LAST_RESORTS = ("hide_the_rest", "split_the_rest")  # only for calls that no other lever is pulled for
_MOST_SITES = 20  # keeps the result small
_DISCOUNT = 0.5  # for a saving that is only a bound or is paid for in precision, and again for a bound with no setting


def propose(situations: Sequence[Situation]) -> list[Candidate]:
    """A setting is proposed for the first phase that has a use for it."""
    found: dict[Setting, Candidate] = {}
    for candidate in (candidate for situation in situations for candidate in _propose(situation)):
        found.setdefault(candidate.setting, candidate)
    return list(found.values())


def _propose(situation: Situation) -> list[Candidate]:
    """A lever is pulled once for any call: by the first setting that has a use for it."""
    found = list[Candidate]()
    for setting in settings():
        if not (fit := fit_of(setting, situation.marks)):
            continue
        own = [other.proposal.calls for other in found if other.setting.lever == setting.lever]
        if any(calls is None for calls in own):
            continue
        chosen = situation.select(setting)
        for calls in [other.proposal.calls for other in found] if setting.lever in _LAST_RESORTS else own:
            chosen &= True if calls is None else ~calls
        if (proposal := LEVERS[setting.lever](situation, chosen)) and recurs(situation, proposal):
            found.append(Candidate(situation, setting, fit, proposal))
    return found


def advise(candidates: Sequence[Candidate], savings: Savings) -> list[Advice]:
    """Best first, by what each saves over the capture."""
    ranked = []
    for candidate in candidates:
        situation, claim = candidate.situation, claim_of(candidate, savings)
        worth = claim.saving_ns * (_DISCOUNT if claim.risks or candidate.proposal.alters_numerics else 1)
        if situation.matters(worth):
            is_vague = candidate.setting.name is None and claim.risks
            worth *= situation.step.steps * (_DISCOUNT if is_vague else 1)
            ranked.append((worth, _advice(candidate, claim)))
    return [advice for _, advice in sorted(ranked, key=lambda pair: -pair[0])]


def _advice(candidate: Candidate, claim: Claim) -> Advice:
    situation, setting, proposal = candidate.situation, candidate.setting, candidate.proposal
    values, labels, site = dict(proposal.values), [], situation.flows.site
    if (calls := proposal.calls) is not None:
        values["op"] = situation.op_of(calls)
        exposed, ordered = situation.stakes(site.sort_keys(), calls), sorted(site.values)
        order = np.argsort(-exposed.round(), kind="stable")
        labels = [ordered[code] for code in order[exposed[order] > 0][:_MOST_SITES].tolist()]
    change = advised_change(setting.change, candidate.fit.needs).format_map(values)
    price, doubt = setting.price.format_map(values), next(iter(claim.risks + claim.assumptions), None)
    saving = advised_saving(situation.step, claim.saving_ns, claim.basis, doubt)
    return Advice(
        sites=labels,
        framework=candidate.fit.framework,
        setting=setting.name,
        message=f"{change}. {saving} {proposal.evidence} Price: {price}",
        step_saving_ns=claim.saving_ns,
        phase=situation.step.phase,
        caveat=advised_caveat(claim.assumptions, claim.risks),
        change=change,
        evidence=proposal.evidence,
        price=price,
        basis=claim.basis,
        doubt=doubt,
        finding=proposal.finding.value,
    )
