"""The one sentence that leads: how much, where, and who holds up the others."""

from commscope.analysis.findings.stakes import MUCH, SLIVER, is_imbalance, joint_saving_ns, matters
from commscope.model.codes import NoteCode
from commscope.model.notes import find_note
from commscope.result.per_step import PerStep
from commscope.result.phrases import culprit_name, ranks_phrase, sentence, steps_phrase
from commscope.result.schema import Document
from commscope.result.units import duration, percent


def verdict(document: Document) -> str:
    """Where copies or the host cost more than communication, they come first."""
    summary = document.summary
    if document.hang:
        return document.hang.message
    if summary.exposed_fraction is None:
        if find_note(document.notes, NoteCode.MISSING_KERNELS):
            return "Exposed communication is unknown: most of the device's work was not recorded."
        lacking = "compute" if summary.comm_ns else "device"
        return f"Exposed communication is unknown: the input has no {lacking} timings."
    return " ".join(filter(None, (_larger_cost(document), _communication(document), _doubt(document))))


def _communication(document: Document) -> str:
    summary, pace = document.summary, PerStep.of(document)
    if not summary.comm_ns:
        if find_note(document.notes, NoteCode.NO_COMM_KERNELS):
            return "No kernel was recognised as communication, although the host called collectives."
        fused = f" outside fused kernels, which take {pace.time(summary.fused_ns)}" if summary.fused_ns else ""
        return f"There is no communication in {'this trace' if len(document.ranks) == 1 else 'these traces'}{fused}."
    exposed = (summary.exposed_comm_ns or 0) - (summary.start_skew_ns or 0)
    amount = pace.time(exposed) if pace.steps else f"{duration(exposed)} of {duration(pace.window_ns)}"
    share = percent(exposed / (pace.window_ns or 1))
    return sentence(f"communication is exposed for {share} of the time ({amount}){_who(document)}")


def _who(document: Document) -> str:
    stragglers = document.stragglers
    if is_imbalance(document):
        return ", and ranks wait for each other because their work is uneven"
    if stragglers.pattern == "rotating":
        return ", and a different rank is late from step to step"
    if not stragglers.culprits:
        return ""
    worst, steps = stragglers.culprits[0], sum(bool(s.step is not None and s.duration_ns) for s in document.steps)
    when = steps_phrase(worst.steps, steps) if stragglers.pattern == "one_off" else ""
    if worst.rank is None and worst.cause == "unknown":
        return f", and the waits{when} lead to {culprit_name(worst).rstrip(',')}"
    if find_note(document.notes, NoteCode.UNEXPLAINED_IDLING):
        return f", and the waits{when} lead to {culprit_name(worst)}, which sits idle"
    if worst.rule == "hot_expert":
        return f", and the others wait for the hot experts of {culprit_name(worst)}"
    ranks = [culprit.rank for culprit in stragglers.culprits if culprit.rank is not None]
    if stragglers.shared or (ranks[1:] and (worst.saving_ns or 0) < SLIVER * (joint_saving_ns(document) or 0)):
        return f", and {ranks_phrase(ranks)} hold up the others"
    return f", and {culprit_name(worst)} holds up the others{when}"


def _larger_cost(document: Document) -> str:
    summary, idle = document.summary, document.why_idle
    costs = [
        (summary.exposed_copy_ns or 0, "exposed_copy_ns", "Copies are exposed for {}."),
        (idle.host_ns if idle else 0, "idle_ns", "The device waits for its host for {}."),
        (idle.queued_ns if idle else 0, "idle_ns", "The device is idle with work queued for {}."),
    ]
    cost, bucket, words = max(costs)
    if not matters(document, cost, MUCH) or cost <= (summary.exposed_comm_ns or 0) - (summary.start_skew_ns or 0):
        return ""
    pace = PerStep.of(document, bucket)
    return words.format(f"{percent(cost / (pace.window_ns or 1))} of the time ({pace.time(cost)})")


def _doubt(document: Document) -> str:
    """Warnings that could overturn the figure belong beside it."""
    doubts = {
        NoteCode.VENDOR_TOTALS: "The profiler's own totals differ widely, so do not rely on this.",
        NoteCode.SUSPECTED_COMM: "It may be far more: some kernels that count as compute look like communication.",
        NoteCode.UNSEEN_WAITS: "It may be far more: the host also waits for collectives that this leaves out.",
    }
    found = ((find_note(document.notes, code), text) for code, text in doubts.items())
    return " ".join(text for note, text in found if note and note.severity == "warning")
