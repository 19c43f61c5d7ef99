"""All findings, the most to gain first, and the verdict above them."""

from msgspec.structs import replace

from commscope.analysis.detail.examples import Example
from commscope.analysis.findings import diagnoses, serving, stragglers
from commscope.analysis.findings.claim import Claim
from commscope.analysis.findings.exposure import exposure_claims, overlap_claims
from commscope.analysis.findings.idling import idle_claims
from commscope.analysis.findings.stakes import Stakes, Views
from commscope.analysis.findings.verdict import verdict
from commscope.model.codes import FindingCode
from commscope.result.advice_phrases import advice_phrase
from commscope.result.phase_names import SERVING
from commscope.result.phrases import NOTHING_TO_CHANGE
from commscope.result.schema import Document, Finding, FindingEvidence, Hang

_BESIDE_A_HANG = (FindingCode.STRAGGLER, FindingCode.SLOW_LINK)
_CLEARLY_WORSE = 1.5  # times the leading phase's share, for another phase's like finding to be told too
_MOST_LINES = 5  # of a hang's evidence


def with_findings(views: Views, of_lead_alone: bool) -> tuple[Document, dict[int, Example]]:
    """And by each finding's place, how to find an example of it."""
    document, claims = views.totals.document, _claims(views, of_lead_alone)
    if document.hang:  # its waits are no cost to tune away
        claims = [claim for claim in claims if claim.code in _BESIDE_A_HANG]
    said, named = verdict(views.phases[0], claims)
    found = [replace(with_advice(document, claim.worded()), in_verdict=claim in named) for claim in claims]
    hangs = [hang_finding(document.hang)] if document.hang else []
    examples = {at: claim.example for at, claim in enumerate(claims, len(hangs)) if claim.example}
    return replace(document, verdict=said, findings=[*hangs, *found]), examples


def _claims(views: Views, of_lead_alone: bool) -> list[Claim]:
    lead, *others = views.phases
    found = _of_phase(lead)
    said = {own.code: own.cost_ns / (lead.step.duration_ns or 1) for own in found}
    for stakes in () if of_lead_alone else others:
        bar = 0 if stakes.step.phase in SERVING else _CLEARLY_WORSE * (stakes.step.duration_ns or 0)
        found += [own for own in _of_phase(stakes) if own.cost_ns >= bar * said.get(own.code, 0)]
    # The experts' load is one fact of the run, told for the phase in which it costs most.
    uneven = [own for stakes in ([lead] if of_lead_alone else views.phases) for own in diagnoses.experts(stakes)]
    found[:0] = sorted(uneven, key=lambda own: -own.gain_ns)[:1]
    found[:0] = [*stragglers.culprits(views), *stragglers.slow_steps(views.totals), *diagnoses.slow_links(views)]
    found += serving.kv_transfers(views)
    return sorted(found, key=lambda claim: -claim.gain_ns)


def _of_phase(stakes: Stakes) -> list[Claim]:
    makers = (
        *(diagnoses.below_reference, diagnoses.copies, diagnoses.small_collectives),
        serving.uneven_batches,
        *(exposure_claims, overlap_claims, idle_claims),
    )
    return [claim for make in makers for claim in make(stakes)]


def hang_finding(hang: Hang) -> Finding:
    advice = hang.next_step or ("Read the suspects' own logs." if hang.suspects else "Collect the logs of every rank.")
    return Finding(
        code=FindingCode.HANG.value,
        message=hang.message,
        cost_ns=None,
        next_step=advice,
        evidence=[FindingEvidence(name=line) for line in hang.evidence[:_MOST_LINES] or [hang.message]],
        in_verdict=True,
    )


def with_advice(document: Document, finding: Finding) -> Finding:
    """Advice answers a finding if it is for that kind of cost, in that phase, and at a site that the finding names."""
    own = [advice for advice in document.advice if advice.phase == finding.phase and finding.step_cost_ns is not None]
    for advice in own:
        at_its_sites = not (finding.sites and advice.sites) or set(finding.sites) & set(advice.sites)
        if advice.finding == finding.code and at_its_sites:
            return replace(finding, next_step=advice_phrase(document.phase_named(finding.phase), advice))
    # Settings were tried on the leading phase, and on others only where that had no use for them.
    is_tried = finding.phase == document.lead.phase and finding.step_cost_ns is not None and not own
    return finding if is_tried or finding.next_step != NOTHING_TO_CHANGE else replace(finding, next_step="")
