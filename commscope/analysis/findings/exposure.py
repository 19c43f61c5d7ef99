"""Where communication is exposed and why, apart from what the culprits account for."""

from collections.abc import Iterator

from commscope.analysis.diagnoses.topology import shares
from commscope.analysis.findings.stakes import WORTH_FLAGGING, WORTH_SAYING, Stakes
from commscope.analysis.whatif.scenarios import HIDE_COMM
from commscope.model.codes import FindingCode, NoteCode
from commscope.model.notes import find_note
from commscope.result.phrases import (
    CLEARLY_MORE,
    NOTHING_TO_CHANGE,
    REASON_PHRASES,
    saving_phrase,
    sentence,
    short_source,
    with_share,
)
from commscope.result.schema import Finding
from commscope.result.site_families import Family, site_families, within_family
from commscope.result.units import duration, percent

_SAVES_LITTLE = 0.5  # of the exposed time; if hiding it saves less, the reader must be told why
_RECORD_LAUNCHES = "Record the host's launches too (`commscope record`), to see why nothing runs beside it."
_NEARLY_ALL = 0.98  # the rest would not show in three digits of a share


def exposure_findings(stakes: Stakes) -> Iterator[Finding]:
    document, step, flows = stakes.document, stakes.step, stakes.costs.scenarios.by_site
    explained, all_waits = stakes.delay_ns, step.exposed_wait_ns or 0
    slow_transfers = sum(
        stakes.cost_ns(own.delays)
        for own in stakes.costs.culprits
        if own.culprit.cause in ("network", "unknown") and own.culprit.rule != "late_exit"
    )
    piped = sum(axis.exposed_wait_ns or 0 for axis in shares(flows, flows.role, stakes.basis) if axis.name == "pp")
    bubbles = min(piped, all_waits - min(max(explained - slow_transfers, 0), all_waits))
    bubbles *= stakes.matters(bubbles, WORTH_SAYING)
    if bubbles:
        yield stakes.finding(
            FindingCode.PIPELINE_BUBBLE,
            f"Pipeline stages wait for each other for {with_share(step, bubbles)}.",
            bubbles,
            "Use more micro-batches or an interleaved schedule, and balance the stages.",
        )
    waits = all_waits if explained > slow_transfers + len(stakes.costs.culprits) else bubbles
    if find_note(document.notes, NoteCode.CULPRIT_INFERRED):  # so the others' waits are not all counted
        waits = max(waits, explained - explained // len(document.ranks) - slow_transfers)
    cost = (step.exposed_comm_ns or 0) - waits - slow_transfers
    if stakes.matters(cost, WORTH_SAYING) and step.sites:
        apart = "waiting for peers" if waits > bubbles else "pipeline bubbles" if bubbles else ""
        apart = " and ".join(filter(None, (apart, "what the culprits cost" * bool(slow_transfers))))
        yield _exposed(stakes, cost, apart, bool(waits))


def _exposed(stakes: Stakes, cost: int, apart: str, without_waits: bool) -> Finding:
    def own(family: Family) -> int:
        return min(family.total("exposed_comm_ns") - without_waits * family.total("exposed_wait_ns"), cost)

    family = max(site_families(stakes.step.sites), key=own)
    part = "all" if own(family) >= _NEARLY_ALL * cost else duration(own(family))
    where = family.label + (f" ({short_source(family.source)})" if family.source else "")
    text = f"communication is exposed for {with_share(stakes.step, cost)}, {part} of it in {where}"
    text = sentence((f"apart from {apart}, {text}" if apart else text) + _why(family))
    if site := family.outlier(without_waits):
        text += f" Of these, {within_family(site)} stands out, with {duration(own(Family([site])))}."
    return stakes.finding(
        FindingCode.EXPOSED_COMM,
        text + _saving(stakes, cost),
        cost,
        _RECORD_LAUNCHES if family.reason == "unknown" else NOTHING_TO_CHANGE,
        sites=[site.label for site in family.sites],
    )


def _saving(stakes: Stakes, cost: int) -> str:
    if (saving := stakes.saving(HIDE_COMM)) is None:
        return ""
    text = f" Hiding every transfer saves {saving_phrase(saving, stakes.costs.scenarios.caveat_of(HIDE_COMM))}"
    transfers = (stakes.step.exposed_comm_ns or 0) - (stakes.step.exposed_wait_ns or 0)
    if saving < _SAVES_LITTLE * min(cost, transfers):
        return f"{text}, since {'the host sets the pace' if stakes.host_sets_pace(saving) else 'other waits remain'}."
    if saving < _SAVES_LITTLE * cost:
        return f"{text}; the rest is waiting for peers."
    if saving <= CLEARLY_MORE * cost:
        return f"{text}."
    slow_links = any(culprit.cause == "network" for culprit in stakes.document.stragglers.culprits)
    return f"{text}, {'including what the slow links cost' if slow_links else 'since waits for peers shrink too'}."


def _why(family: Family) -> str:
    return "" if family.reason == "unknown" else f": {REASON_PHRASES[family.reason]}"


def overlap_findings(stakes: Stakes) -> Iterator[Finding]:
    cost = stakes.step.overlap_cost
    if cost and stakes.matters(cost.lost_ns, WORTH_FLAGGING):
        yield stakes.finding(
            FindingCode.OVERLAP_COST,
            f"Overlap costs {with_share(stakes.step, cost.lost_ns)}: kernels run "
            f"{percent(cost.lost_ns / cost.alone_ns)} longer beside a collective than the same kernels alone.",
            cost.lost_ns,
            "Leave the collectives less of the device, as NCCL_MAX_CTAS does, or move them to copy engines.",
        )
