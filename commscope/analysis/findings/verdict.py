"""The one sentence that leads: how much, where, and who holds up the others."""

from commscope.analysis.findings.stakes import MUCH, SLIVER, Stakes
from commscope.model.codes import NoteCode
from commscope.model.notes import find_note
from commscope.result.phrases import culprit_name, per, ranks_phrase, sentence, share_first, steps_phrase
from commscope.result.schema import Document
from commscope.result.units import duration


def verdict(stakes: Stakes) -> str:
    """Where copies or the host cost more than communication, they come first."""
    if stakes.document.hang:
        return stakes.document.hang.message
    if find_note(stakes.document.notes, NoteCode.UNKNOWN_ERROR):
        return f"The logs hold an error that commscope cannot explain, so the job may have failed. {_figures(stakes)}"
    return _figures(stakes)


def _figures(stakes: Stakes) -> str:
    document, summary = stakes.document, stakes.document.summary
    if summary.exposed_fraction is None:
        if find_note(document.notes, NoteCode.MISSING_KERNELS):
            return "Exposed communication is unknown: most of the device's work was not recorded."
        if (note := find_note(document.notes, NoteCode.VENDOR_TOTALS)) and note.severity == "warning":
            return "Exposed communication is unknown: the events and the profiler's own totals differ widely."
        lacking = "compute" if summary.comm_ns else "device"
        return f"Exposed communication is unknown: the input has no {lacking} timings."
    return " ".join(filter(None, (_larger_cost(stakes), _communication(stakes), _outside(document), _doubt(document))))


def _communication(stakes: Stakes) -> str:
    document, step = stakes.document, stakes.step
    if not document.summary.comm_ns:
        if find_note(document.notes, NoteCode.NO_COMM_KERNELS):
            return "No kernel was recognised as communication, although the host called collectives."
        fused = f" outside fused kernels, which take {duration(step.fused_ns)}{per(step)}" if step.fused_ns else ""
        return f"There is no communication in {'this trace' if len(document.ranks) == 1 else 'these traces'}{fused}."
    return sentence(f"communication is exposed for {share_first(step, step.exposed_comm_ns or 0)}{_who(stakes)}")


def _outside(document: Document) -> str:
    in_steps = sum(step.steps * (step.duration_ns or 0) for step in document.phases)
    outside = (document.outside_steps.window_ns or 0) - document.outside_steps.request_wait_ns
    return "Most of the capture lies outside the steps." * (outside > in_steps > 0)


def _who(stakes: Stakes) -> str:
    document, stragglers = stakes.document, stakes.document.stragglers
    if stakes.is_imbalance:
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
    if stragglers.shared or (ranks[1:] and (worst.saving_ns or 0) < SLIVER * (stakes.joint_saving_ns or 0)):
        return f", and {ranks_phrase(ranks)} hold up the others"
    return f", and {culprit_name(worst)} holds up the others{when}"


def _larger_cost(stakes: Stakes) -> str:
    step, idle = stakes.step, stakes.step.why_idle
    cost, words = max(
        (step.exposed_copy_ns or 0, "Copies are exposed for {}."),
        (idle.host_ns if idle else 0, "The device waits for its host for {}."),
        (idle.queued_ns if idle else 0, "The device is idle with work queued for {}."),
    )
    return words.format(share_first(step, cost)) * (stakes.matters(cost, MUCH) and cost > (step.exposed_comm_ns or 0))


def _doubt(document: Document) -> str:
    """Warnings that could overturn the figure belong beside it."""
    doubts = {
        NoteCode.VENDOR_TOTALS: "The profiler's own totals differ widely, so do not rely on this.",
        NoteCode.SUSPECTED_COMM: "It may be far more: some kernels that count as compute look like communication.",
        NoteCode.UNSEEN_WAITS: "It may be far more: the host also waits for collectives that this leaves out.",
    }
    found = ((find_note(document.notes, code), text) for code, text in doubts.items())
    return " ".join(text for note, text in found if note and note.severity == "warning")
