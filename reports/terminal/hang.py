"""A hang, written up for an incident report."""

from commscope.model.codes import NoteCode
from commscope.reports.hang_text import alike_waits, stack_lines, stack_title, whereabouts
from commscope.reports.terminal.write_up import Section, WriteUp
from commscope.result.schema import Document, Hang
from commscope.result.units import UNKNOWN, number_list, plural, rank_list

_MOST_ROWS = 16  # of the waits; those with a suspect come first
_MOST_STACKS = 4  # likewise
# Notes that tell which ranks or lines the account may lack, or may have misnumbered.
_LIMITS = (
    *(NoteCode.MISSING_RANKS, NoteCode.RANK_GUESSED, NoteCode.MIXED_RUNS, NoteCode.DUPLICATE_CAPTURE),
    *(NoteCode.TRUNCATED, NoteCode.UNREADABLE, NoteCode.DROPPED_EVENTS),
)


def hang_write_up(document: Document, hang: Hang) -> WriteUp:
    stacks = [stack for stack in hang.stacks if stack.frames][:_MOST_STACKS]
    limits = [note.message for note in document.notes if note.code in _LIMITS and note.severity == "warning"]
    sections = [
        Section("Facts", _facts(document, hang)),
        Section("Evidence", hang.evidence),
        Section("Who waited for whom", rows=_wait_rows(hang), names=4),
        *(Section(stack_title(stack), stack_lines(stack)) for stack in stacks),
        Section("Next step", [hang.next_step] if hang.next_step else []),
        Section("Limits", limits),
    ]
    return WriteUp("Postmortem of a hung or failed job", hang.message, sections)


def _facts(document: Document, hang: Hang) -> list[str]:
    suspects, where = set(hang.suspects), whereabouts(document, hang)
    size, behind = document.run.world_size, set(hang.behind) - suspects
    facts = {
        "Suspect": rank_list(suspects) + f", {where}" * bool(where) if suspects else UNKNOWN,
        "First timeout": hang.timed_out_at and f"{hang.timed_out_at}, by the log's clock",
        "Function": hang.function,
        "Also behind": behind and rank_list(behind),
        "On record": f"{len(document.ranks):,} of {plural(size, 'known rank')}" if size else None,
    }
    return [f"{name}: {value}" for name, value in facts.items() if value]


def _wait_rows(hang: Hang) -> list[list[str]]:
    rows = [
        [
            number_list(wait.rank for wait in waits),
            number_list(waits[0].waits_for) or "not logged",
            (waits[0].op or "") + ("" if waits[0].seq is None else f" #{waits[0].seq}"),
            waits[0].group or "",
        ]
        for waits in alike_waits(hang)
    ]
    more = [[f"{len(rows) - _MOST_ROWS:,} more rows", "", "", ""]] * (len(rows) > _MOST_ROWS)
    return [["Ranks", "Waited for", "In", "Group"], *rows[:_MOST_ROWS], *more] if rows else []
