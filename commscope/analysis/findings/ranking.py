"""All findings, the costliest first."""

from msgspec.structs import replace

from commscope.analysis.findings import diagnoses, stragglers
from commscope.analysis.findings.exposure import exposure_findings, overlap_findings
from commscope.analysis.findings.idling import idle_findings
from commscope.analysis.findings.stakes import Stakes, Views
from commscope.model.codes import FindingCode
from commscope.result.advice_phrases import advice_phrase
from commscope.result.phase_names import SERVING
from commscope.result.phrases import NOTHING_TO_CHANGE
from commscope.result.schema import Document, Finding, Hang

_BESIDE_A_HANG = (FindingCode.STRAGGLER, FindingCode.SLOW_LINK)
_CLEARLY_WORSE = 1.5  # times the leading phase's share, for another phase's like finding to be told too


def findings(views: Views, of_lead_alone: bool) -> list[Finding]:
    document, (lead, *others) = views.totals.document, views.phases
    found = _of_phase(lead)
    said = {own.code: (own.step_cost_ns or 0) / (lead.step.duration_ns or 1) for own in found}
    for stakes in () if of_lead_alone else others:
        bar = 0 if stakes.step.phase in SERVING else _CLEARLY_WORSE * (stakes.step.duration_ns or 0)
        found += [own for own in _of_phase(stakes) if (own.step_cost_ns or 0) >= bar * said.get(own.code, 0)]
    # The experts' load is one fact of the run, told for the phase in which it costs most.
    uneven = [own for stakes in ([lead] if of_lead_alone else views.phases) for own in diagnoses.experts(stakes)]
    found[:0] = sorted(uneven, key=lambda own: -(own.cost_ns or 0))[:1]
    found[:0] = [*stragglers.culprits(views), *stragglers.slow_steps(views.totals), *diagnoses.slow_links(views)]
    found = [with_advice(document, finding) for finding in found]
    found.sort(key=lambda finding: -(finding.cost_ns or 0))
    if document.hang:  # its waits are no cost to tune away
        return [hang_finding(document.hang), *(finding for finding in found if finding.code in _BESIDE_A_HANG)]
    return found


def hang_finding(hang: Hang) -> Finding:
    advice = hang.next_step or ("Read the suspects' own logs." if hang.suspects else "Collect the logs of every rank.")
    return Finding(code=FindingCode.HANG.value, message=hang.message, cost_ns=None, next_step=advice)


def _of_phase(stakes: Stakes) -> list[Finding]:
    makers = (
        *(diagnoses.below_reference, diagnoses.copies, diagnoses.small_collectives),
        *(exposure_findings, overlap_findings, idle_findings),
    )
    return [finding for make in makers for finding in make(stakes)]


def with_advice(document: Document, finding: Finding) -> Finding:
    """Exposure that no setting of its own would cut is answered by whatever sets the pace instead."""
    own = [advice for advice in document.advice if advice.phase == finding.phase and finding.step_cost_ns is not None]
    fitting = [advice for advice in own if advice.finding == finding.code]
    if not fitting and finding.code == FindingCode.EXPOSED_COMM:  # its cost leaves the pipeline's bubbles out
        fitting = [advice for advice in own if advice.finding != FindingCode.PIPELINE_BUBBLE]
    if fitting:
        return replace(finding, next_step=advice_phrase(document.phase_named(finding.phase), fitting[0]))
    # Settings were tried on the leading phase, and on others only where that had no use for them.
    is_tried = finding.phase == document.lead.phase and finding.step_cost_ns is not None
    return finding if is_tried or finding.next_step != NOTHING_TO_CHANGE else replace(finding, next_step="")
