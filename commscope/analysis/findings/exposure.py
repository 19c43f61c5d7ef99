"""Where communication is exposed and why, apart from what the culprits account for."""

from collections.abc import Iterator, Sequence
from functools import partial

from commscope.analysis.detail import examples
from commscope.analysis.diagnoses.stage_loads import stage_loads
from commscope.analysis.diagnoses.topology import shares
from commscope.analysis.findings import next_steps
from commscope.analysis.findings.claim import Because, Claim
from commscope.analysis.findings.serving import batch_wait_ns, kv_transfer_ns
from commscope.analysis.findings.stakes import SLIVER, WORTH_FLAGGING, WORTH_SAYING, Stakes
from commscope.analysis.whatif.scenarios import HIDE_COMM
from commscope.model.codes import FindingCode, NoteCode
from commscope.model.notes import find_note
from commscope.model.vocabulary import KV_ROLE
from commscope.result.phrases import (
    CLEARLY_MORE,
    NOTHING_TO_CHANGE,
    REASON_PHRASES,
    per,
    saving_phrase,
    short_source,
    stage_ranks,
    with_share,
)
from commscope.result.schema import StageLoad
from commscope.result.serving_phrases import latency_remark
from commscope.result.site_families import Family, site_families, within_family
from commscope.result.units import duration, percent, plural

_SAVES_LITTLE = 0.5  # of the exposed time; if hiding it saves less, the reader must be told why
_NEARLY_ALL = 0.98  # the rest would not show in three digits of a share


def exposure_claims(stakes: Stakes) -> Iterator[Claim]:
    document, step, flows = stakes.document, stakes.step, stakes.costs.scenarios.by_site
    explained, all_waits = stakes.delay_ns + batch_wait_ns(stakes), step.exposed_wait_ns or 0
    slow_transfers = sum(
        stakes.cost_ns(own.delays)
        for own in stakes.costs.culprits
        if (own.culprit.cause in ("network", "unknown") and own.culprit.rule != "late_exit")
        or own.culprit.rule == "beside_copy"
    )
    piped = sum(axis.exposed_wait_ns or 0 for axis in shares(flows, flows.role, stakes.basis) if axis.name == "pp")
    bubbles = min(piped, all_waits - min(max(explained - slow_transfers, 0), all_waits))
    bubbles *= stakes.matters(bubbles, WORTH_SAYING)
    if bubbles:
        yield _bubbles(stakes, bubbles, piped)
    waits = all_waits if explained > slow_transfers + len(stakes.costs.culprits) else bubbles
    if find_note(document.notes, NoteCode.CULPRIT_INFERRED):  # so the others' waits are not all counted
        waits = max(waits, explained - explained // len(document.ranks) - slow_transfers)
    cost = (step.exposed_comm_ns or 0) - waits - slow_transfers - (kv := kv_transfer_ns(stakes))
    if stakes.matters(cost, WORTH_SAYING) and step.sites:
        apart = "waiting for peers" if waits > bubbles else "pipeline bubbles" if bubbles else ""
        apart = " and ".join(
            filter(None, (apart, "what the culprits cost" * bool(slow_transfers), "KV copies" * bool(kv)))
        )
        yield _exposed(stakes, cost, apart, bool(waits), slow_transfers)


def _bubbles(stakes: Stakes, cost: int, piped_ns: int) -> Claim:
    run = stakes.costs.scenarios.run
    stages = stage_loads(run, stakes.costs.stages, stakes.basis)
    return Claim(
        FindingCode.PIPELINE_BUBBLE,
        stakes,
        f"pipeline stages wait for each other for {with_share(stakes.step, cost)}",
        cost,
        [stakes.shown("waiting in sends and receives between stages", piped_ns)],
        "Use more micro-batches or an interleaved schedule, and balance the stages.",
        remarks=[_heaviest(stages, cost, per(stakes.step), run.lacks_ranks)],
    )


def _heaviest(stages: Sequence[StageLoad], cost: int, each: str, lacks_ranks: bool) -> str:
    """Only where its extra work is large enough to be behind much of the waiting."""
    if not (heavy := sorted((stage for stage in stages if stage.is_heaviest), key=lambda stage: -stage.compute_ns)):
        return ""
    lightest, others = min(stages, key=lambda stage: stage.compute_ns), len(heavy) - 1
    if heavy[0].compute_ns - lightest.compute_ns < SLIVER * cost:
        return ""
    timed, size = heavy[0].timed + lightest.timed, heavy[0].size + lightest.size
    return (
        f"The heaviest {'recorded ' * lacks_ranks}stage ({stage_ranks(heavy[0])}) computes for "
        f"{duration(heavy[0].compute_ns)}{each}, and the lightest ({stage_ranks(lightest)}) for "
        f"{duration(lightest.compute_ns)}"
        + (f". Compute is known for {timed} of these {size} ranks." if timed < size else ".")
        + f" {plural(others, 'other stage')} {'are' if others > 1 else 'is'} about as heavy." * bool(others)
    )


def _exposed(stakes: Stakes, cost: int, apart: str, without_waits: bool, slow_ns: int) -> Claim:
    def own(family: Family) -> int:
        if family.sites[0].role == KV_ROLE:
            return 0
        return min(family.total("exposed_comm_ns") - without_waits * family.total("exposed_wait_ns"), cost)

    family = max(site_families(stakes.step.sites), key=own)
    # With KV copies set apart, "all of it" would read as all of the phase's exposed communication.
    is_all = own(family) >= _NEARLY_ALL * cost
    part = f"{duration(own(family))} of it " if not is_all else "" if kv_transfer_ns(stakes) else "all of it "
    where = family.label + (f" ({short_source(family.source)})" if family.source else "")
    text = f"communication is exposed for {with_share(stakes.step, cost)}"
    # Which sites the slow transfers are in is not known here, so no part of the rest can be given.
    text += f"; the most exposed site is {where}" if slow_ns else f", {part}in {where}"
    outlier, saving = family.outlier(without_waits), stakes.saving(HIDE_COMM)
    share = family.total(f"{family.reason}_ns") / max(family.total("exposed_comm_ns"), 1)
    phases = stakes.document.serving.phases if stakes.document.serving else ()
    calls = next((row.all_reduce for row in phases if row.phase == stakes.step.phase), None)
    labels = [site.label for site in family.sites]
    plain = partial(examples.plain_transfers, labels, stakes.costs.norms if slow_ns else None)
    record = f"{next_steps.record_launches(stakes.marks)}, to see why nothing runs beside it."
    return Claim(
        FindingCode.EXPOSED_COMM,
        stakes,
        f"apart from {apart}, {text}" if apart else text,
        cost,
        [stakes.shown(family.label, own(family))],
        record if family.reason == "unknown" else NOTHING_TO_CHANGE,
        because=[Because(REASON_PHRASES[family.reason], share)] * (family.reason != "unknown"),
        remarks=[
            f"Of these, {within_family(outlier)} stands out, with {duration(own(Family([outlier])))}."
            if outlier
            else "",
            _saving(stakes, cost, slow_ns),
            latency_remark(calls) if family.sites[0].op == "all_reduce" else "",
        ],
        saving_ns=saving and min(saving, cost),
        sites=labels,
        example=stakes.example(plain) if without_waits or slow_ns else None,
    )


def _saving(stakes: Stakes, cost: int, slow_ns: int) -> str:
    if (saving := stakes.saving(HIDE_COMM)) is None:
        return ""
    text = f"Hiding every transfer saves {saving_phrase(saving, stakes.costs.scenarios.caveat_of(HIDE_COMM))}"
    transfers = (stakes.step.exposed_comm_ns or 0) - (stakes.step.exposed_wait_ns or 0)
    if saving < _SAVES_LITTLE * min(cost, transfers):
        return f"{text}, since {'the host sets the pace' if stakes.host_sets_pace(saving) else 'other waits remain'}."
    if saving < _SAVES_LITTLE * cost:
        return f"{text}, since ranks would still wait for each other."
    if saving <= CLEARLY_MORE * min(cost, transfers):
        return f"{text}."
    if kv_transfer_ns(stakes):
        return f"{text}, including the KV copies."
    if slow_ns and slow_ns >= _SAVES_LITTLE * (saving - cost):
        return f"{text}, including what the slow transfers cost."
    is_waiting = (stakes.step.exposed_wait_ns or 0) >= _SAVES_LITTLE * (saving - transfers)
    return f"{text}, since {'waits for peers shrink' if is_waiting else 'other gaps close'} too."


def overlap_claims(stakes: Stakes) -> Iterator[Claim]:
    cost = stakes.step.overlap_cost
    if cost and stakes.matters(cost.lost_ns, WORTH_FLAGGING):
        yield Claim(
            FindingCode.OVERLAP_COST,
            stakes,
            f"overlap costs {with_share(stakes.step, cost.lost_ns)}: kernels run "
            f"{percent(cost.lost_ns / cost.alone_ns)} longer beside a collective than the same kernels alone",
            cost.lost_ns,
            [stakes.shown("kernels beside a collective", cost.alone_ns + cost.lost_ns)],
            next_steps.spare_the_device(stakes.marks),
            example=stakes.example(examples.slowed_kernels(stakes.costs.scenarios.run)),
        )
