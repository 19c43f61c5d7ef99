"""The one sentence that leads: how much, where, and who holds up the others."""

from collections.abc import Sequence

from commscope.analysis.findings.claim import Claim
from commscope.analysis.findings.stakes import MUCH, SLIVER, WORTH_FLAGGING, Stakes, matters_to_run
from commscope.model.codes import Concern, FindingCode, NoteCode
from commscope.model.notes import find_note
from commscope.result.phase_names import SERVING
from commscope.result.phrases import CLEARLY_MORE, per, sentence, share_first
from commscope.result.schema import Document, Phase
from commscope.result.units import duration

_WORTH_A_NAME = 0.02  # of the run, that fixing the culprits must save for the verdict to name them
_MOSTLY_KV = 0.9  # of the exposed copies, for the verdict to speak of KV traffic in their place
_WAITS = (FindingCode.STRAGGLER, FindingCode.IMBALANCE, FindingCode.EXPERT_IMBALANCE, FindingCode.UNEVEN_BATCHES)


def verdict(stakes: Stakes, claims: Sequence[Claim]) -> tuple[str, list[Claim]]:
    """With the claims that it names. Where copies or the host cost more than communication, they come first."""
    document = stakes.document
    if document.hang:
        return document.hang.message, []
    failed = "The logs hold an error that commscope cannot explain, so the job may have failed."
    parts = [failed * bool(find_note(document.notes, NoteCode.UNKNOWN_ERROR))]
    if document.summary.exposed_fraction is None:
        return " ".join([*filter(None, parts), f"Exposed communication is unknown: {_why_unknown(document)}."]), []
    larger, late = _larger_cost(stakes, claims), _who_is_late(stakes, claims)
    kv = _kv_traffic(stakes)
    if larger and larger.code.concern == Concern.COPIES and kv.get(stakes.step.phase, 0) >= _MOSTLY_KV * larger.cost_ns:
        parts += [_kv_sentence(document, kv), _communication(stakes, late)]
    else:
        parts += [sentence(larger.headline or "") if larger else "", _communication(stakes, late)]
        parts += [_kv_sentence(document, kv)]
    passing = [own for own in claims if own.code == FindingCode.KV_TRANSFER and not own.stakes.step.unit]
    parts += [sentence(own.known) for own in passing]
    named = [*filter(None, (larger, late)), *passing]
    return " ".join(filter(None, (*parts, _outside(document), _doubt(document)))), named


def _why_unknown(document: Document) -> str:
    if find_note(document.notes, NoteCode.MISSING_KERNELS):
        return "most of the device's work was not recorded"
    if (note := find_note(document.notes, NoteCode.VENDOR_TOTALS)) and note.severity == "warning":
        return "the events and the profiler's own totals differ widely"
    return f"the input has no {'compute' if document.summary.comm_ns else 'device'} timings"


def _communication(stakes: Stakes, late: Claim | None) -> str:
    document, step = stakes.document, stakes.step
    if not document.summary.comm_ns:
        if find_note(document.notes, NoteCode.NO_COMM_KERNELS):
            return "No kernel was recognised as communication, although the host called collectives."
        fused = f" outside fused kernels, which take {duration(step.fused_ns)}{per(step)}" if step.fused_ns else ""
        return f"There is no communication in {'this trace' if len(document.ranks) == 1 else 'these traces'}{fused}."
    shown = [step, *(own for own in document.phases[1:] if own.phase in SERVING)]
    shares = _listed([share_first(own, own.exposed_comm_ns or 0) + _in_collectives(document, own) for own in shown])
    who = "" if not late else f"; {late.headline}" if shown[1:] else f", and {late.headline}"
    return sentence(f"communication is exposed for {shares}{who}")


def _in_collectives(document: Document, step: Phase) -> str:
    """KV copies between devices are communication too, and one burst of them can outweigh every step's own."""
    rows = (row for row in (document.serving.phases if document.serving else []) if row.phase == step.phase)
    own = next((row.exposed_collective_ns for row in rows), None)
    is_less = own is not None and (step.exposed_comm_ns or 0) > CLEARLY_MORE * own
    return f", {duration(own) if own else 'none'} of it in collectives" * is_less


def _listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))


def _kv_traffic(stakes: Stakes) -> dict[str | None, int]:
    """Exposed, by phase, where it matters and comes in most iterations."""
    rows = stakes.document.serving.phases if stakes.document.serving else []
    rows = [row for row in rows if 2 * row.kv_iterations >= row.iterations]
    return {row.phase: ns for row in rows if (ns := row.exposed_kv_ns) and ns >= WORTH_FLAGGING * row.duration_ns}


def _kv_sentence(document: Document, kv: dict[str | None, int]) -> str:
    shares = [share_first(document.phase_named(name), ns) for name, ns in kv.items()]
    return f"KV traffic is exposed for {_listed(shares)}." if shares else ""


def _outside(document: Document) -> str:
    in_steps = sum(step.steps * (step.duration_ns or 0) for step in document.phases)
    outside = (document.outside_steps.window_ns or 0) - document.outside_steps.request_wait_ns
    return "Most of the capture lies outside the steps." * (outside > in_steps > 0)


def _who_is_late(stakes: Stakes, claims: Sequence[Claim]) -> Claim | None:
    """One of several culprits is not named if fixing it alone would leave most of their loss."""
    late = next((claim for claim in claims if claim.code in _WAITS and claim.headline), None)
    if late is None or not matters_to_run(stakes.document, late.gain_ns, _WORTH_A_NAME):
        return None
    return late if late.gain_ns >= SLIVER * (stakes.joint_saving_ns or 0) else None


def _larger_cost(stakes: Stakes, claims: Sequence[Claim]) -> Claim | None:
    """Of the leading phase's idling and copies."""
    own = [claim for claim in claims if claim.stakes is stakes and claim.headline and claim.code not in _WAITS]
    larger = max(own, key=lambda claim: claim.cost_ns, default=None)
    is_larger = larger and stakes.matters(larger.cost_ns, MUCH) and larger.cost_ns > (stakes.step.exposed_comm_ns or 0)
    return larger if is_larger else None


def _doubt(document: Document) -> str:
    """Warnings that could overturn the figure belong beside it."""
    doubts = {
        NoteCode.VENDOR_TOTALS: "The profiler's own totals differ widely, so do not rely on this.",
        NoteCode.SUSPECTED_COMM: "It may be far more: some kernels that count as compute look like communication.",
        NoteCode.UNSEEN_WAITS: "It may be far more: the host also waits for collectives that this leaves out.",
    }
    found = ((find_note(document.notes, code), text) for code, text in doubts.items())
    return " ".join(text for note, text in found if note and note.severity == "warning")
