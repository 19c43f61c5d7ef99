"""Which notes stand beside which figures. Every note is also listed at the end of the page."""

from commscope.notes import Note
from commscope.reports.html.parts import Notes
from commscope.schema import Document

# A warning that is not here may weaken anything, and stands under all the headline figures.
_CODES = {
    "exposure": {"no_device_work", "no_comm_kernels", "unknown_names", "async_collectives", "gloo_on_device"},
    "delay": {"missing_ranks", "unmatched", "start_skew", "group_assumed"},
    "steps": {"no_step_marker"},
    "clocks": set(),
    "bandwidth": {"unknown_sizes"},
    "experts": set(),
    "copies": set(),
}


def notes_on(document: Document, topic: str) -> list[Note]:
    return [note for note in document.notes if note.code in _CODES[topic]]


def warnings_on(document: Document, topic: str) -> list[Note]:
    return [note for note in notes_on(document, topic) if note.severity == "warning"]


def beside(document: Document, topic: str) -> Notes | None:
    notes = notes_on(document, topic)
    return Notes(notes) if notes else None


def general_warnings(document: Document) -> Notes | None:
    placed = set().union(*_CODES.values())
    notes = [note for note in document.notes if note.severity == "warning" and note.code not in placed]
    return Notes(notes) if notes else None
