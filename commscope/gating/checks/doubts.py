"""What keeps a check from being conclusive. A doubt overrides only the verdicts that it could change."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from commscope.comparison import comparability
from commscope.comparison.runs import NamedRun
from commscope.gating.schema import Check
from commscope.model.codes import NoteCode
from commscope.model.notes import find_note

FUSED = "The limit holds only if fused kernels count as compute, and a trace cannot split them."
_MAY_BE_CUT = (
    "{} has one event a line and may be cut short: it does not end with a whole step like its first. "
    "Save the trace as a JSON array or object, which has an end."
)
_NEARLY_ALL = 0.9  # of a like step's compute
_MISSING_DATA = (
    NoteCode.MISSING_KERNELS,
    NoteCode.CAPPED_TRACE,
    NoteCode.COMM_ONLY,
    NoteCode.NO_DEVICE_WORK,
    NoteCode.VENDOR_TOTALS,
)


def doubted(check: Check, reasons: Iterable[str]) -> Check:
    reasons = list(dict.fromkeys(reasons))
    if not reasons:
        return check
    return replace(check, verdict="inconclusive", reasons=reasons, moved=[], sites=[], holdups=[], runs_needed=None)


def either_way(runs: Sequence[NamedRun]) -> list[str]:
    return [note.message for run in runs for note in comparability.incomplete(run)]


def _warnings(runs: Sequence[NamedRun], *codes: NoteCode) -> list[tuple[NamedRun, str]]:
    return [(run, n.message) for run in runs for n in run.document.notes if n.code in codes and n.severity == "warning"]


def missing_data(runs: Sequence[NamedRun]) -> list[str]:
    """No check passes on a run that lacks part of its work."""
    return [
        *(f"Part of the work of {run.name} was not recorded. {text}" for run, text in _warnings(runs, *_MISSING_DATA)),
        *(
            _MAY_BE_CUT.format(run.name)
            for run in runs
            if find_note(run.document.notes, NoteCode.OPEN_ENDED) and not _ends_as_it_began(run)
        ),
    ]


def _ends_as_it_began(run: NamedRun) -> bool:
    """Whether every step is there, and the last is like one of the first half. Lost lines would show in that."""
    steps = run.document.steps
    if not (run.has_markers and run.document.summary.comm_ns) or run.steady.partial:
        return False
    last = steps[-1]
    alike = [
        step.compute_ns or 0 for step in steps[: len(steps) // 2] if (step.phase, step.kind) == (last.phase, last.kind)
    ]
    return bool(alike) and (last.compute_ns or 0) >= _NEARLY_ALL * min(alike)


def suspected(runs: Sequence[NamedRun]) -> list[str]:
    """For a verdict that would turn if the kernels that are suspected of communicating do so."""
    opening = "The verdict holds only if the suspected kernels of {} are compute."
    found = [f"{opening.format(run.name)} {text}" for run, text in _warnings(runs, NoteCode.SUSPECTED_COMM)]
    return found or [opening.format(run.name) for run in runs if run.document.summary.suspected_comm_ns]


def unseen_communication(runs: Sequence[NamedRun]) -> list[str]:
    """Signs that there is more communication than the figures hold. A failure stands, but a pass does not."""
    reasons = []
    for run in runs:
        document = run.document
        world = max(document.run.world_size or 0, len(run.ranks))
        notes = {note.code: note.message for note in document.notes}
        if unseen := notes.get(NoteCode.NO_COMM_KERNELS) or notes.get(NoteCode.UNSEEN_WAITS):
            reasons.append(f"In {run.name}: {unseen}")
        elif NoteCode.SUSPECTED_COMM in notes and document.summary.suspected_comm_ns is None:
            reasons += suspected([run])  # with no figure, they could turn any verdict
        elif world > 1 and not (document.summary.comm_ns or document.summary.fused_ns):
            reasons.append(
                f"{run.name} is a job of {world:,} ranks, yet shows no communication. "
                "Name its kernels with --comm REGEX."
            )
    return reasons
