"""Which notes stand beside which figures. Every note is also listed at the end of the page."""

from msgspec.structs import replace

from commscope.notes import Note
from commscope.reports.html.parts import Notes
from commscope.schema import Document

_CODES = {
    "exposure": {
        *("async_collectives", "comm_only", "cpu_run", "fused", "gloo_on_device", "hidden_transfers", "logs_only"),
        *("no_comm_kernels", "no_compute", "no_device_work", "opaque_graphs", "unknown_names"),
    },
    "delay": {
        *("ambiguous_group", "culprit_inferred", "group_assumed", "missing_ranks", "shared_group_name"),
        *("start_skew", "unexplained_idling", "unmatched"),
    },
    "steps": {"no_step_marker"},
    "clocks": {"unaligned_clocks"},
    "bandwidth": {"unknown_sizes"},
    "savings": {"mfu", "replay_error"},
    "experts": {"hidden_transfers"},
    "links": {"links_assumed", "links_left_out"},
    "skew": {"enqueue_skew"},
}
_COUNT_IN_MESSAGE = {"missing_ranks"}


def notes_on(document: Document, topic: str) -> list[Note]:
    notes = [note for note in document.notes if note.code in _CODES[topic]]
    return [replace(note, count=1) if note.code in _COUNT_IN_MESSAGE else note for note in notes]


def warnings_on(document: Document, topic: str) -> list[Note]:
    return [note for note in notes_on(document, topic) if note.severity == "warning"]


def beside(document: Document, topic: str) -> Notes | None:
    notes = notes_on(document, topic)
    return Notes(notes) if notes else None


def general_warnings(document: Document) -> Notes | None:
    """Those with no figure of their own may weaken any, and stand under all the headline figures."""
    placed = set().union(*_CODES.values())
    notes = [note for note in document.notes if note.severity == "warning" and note.code not in placed]
    return Notes(notes) if notes else None
