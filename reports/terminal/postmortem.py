"""A step's postmortem, as sections of text and tables."""

from commscope.model.codes import NoteCode
from commscope.reports.terminal.write_up import Section, WriteUp
from commscope.result.phrases import evidence_phrase, hop_phrase
from commscope.result.schema import Document, Excess, Postmortem
from commscope.result.units import duration, percent

_EVIDENCE_NAME_WIDTH = 100  # a ticket needs enough of a name to search the code for it


def _comparison(title: str, first: str, rows: list[Excess], compared: bool) -> Section:
    cells = [[first, "This step", "Typical", "Change"]]
    for row in rows:
        change = row.time_ns - row.typical_ns
        cells.append(
            [row.name, duration(row.time_ns), duration(row.typical_ns), f"{'+' * (change > 0)}{duration(change)}"]
        )
    return Section(title, [], [line if compared else line[:2] for line in cells] if rows else [])


def step_write_up(document: Document, postmortem: Postmortem) -> WriteUp:
    culprit, compared = postmortem.culprit, postmortem.typical_ns is not None
    buckets = [
        Excess(name=row.name.replace("_", " "), time_ns=row.time_ns, typical_ns=row.typical_ns)
        for row in postmortem.buckets
        if row.time_ns or row.typical_ns
    ]
    limits = [
        note.message for note in document.notes if note.severity == "warning" or note.code == NoteCode.SINGLE_RANK
    ]
    if culprit and culprit.saving_ns is not None:
        error = percent(document.stragglers.replay_error)
        limits.append(f"The saving comes from a replay, which unchanged is {error} off the recording.")
    beside = f", beside step {postmortem.typical_step}" if compared else ""
    sections = [
        Section("When", [f"It began at {postmortem.began_at}."] * bool(postmortem.began_at), []),
        Section(
            "Evidence",
            [
                evidence_phrase(item, _EVIDENCE_NAME_WIDTH) + "."
                for item in (culprit.evidence if culprit else postmortem.evidence)
            ],
            [],
        ),
        Section("Chain of waits", [hop_phrase(hop) for hop in postmortem.chain], []),
        _comparison(f"Where the time went (mean over ranks{beside})", "Bucket", buckets, compared),
        _comparison("Exposed communication", "Operation", postmortem.ops, compared),
        _comparison("Ranks whose own time grew (communication left out)", "Rank", postmortem.ranks, compared),
        Section("Next step", [culprit.next_step] if culprit and culprit.next_step else [], []),
        Section("Limits", limits, []),
    ]
    title = f"Postmortem of {'the run' if postmortem.step is None else f'step {postmortem.step}'}"
    return WriteUp(title, postmortem.verdict, sections)
