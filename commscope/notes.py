"""Notes: all that was repaired, dropped, guessed or missing."""

from collections.abc import Iterable
from typing import Literal, SupportsInt

import msgspec

_MOST_PER_CODE = 4


class Note(msgspec.Struct, frozen=True):
    """A `warning` may change a figure; an `info` does not."""

    code: str
    severity: Literal["info", "warning"]
    count: int
    message: str


def info(code: str, message: str, count: SupportsInt = 1) -> Note:
    return Note(code, "info", int(count), message)


def warning(code: str, message: str, count: SupportsInt = 1) -> Note:
    return Note(code, "warning", int(count), message)


def merge_notes(notes: Iterable[Note]) -> list[Note]:
    """One note a code, warnings first. Counts add up, so a message should not repeat its own count."""
    by_code: dict[str, list[Note]] = {}
    for note in notes:
        if note.count:
            by_code.setdefault(note.code, []).append(note)
    merged = []
    for code, same in by_code.items():
        messages = list(dict.fromkeys(note.message for note in same))
        if len(messages) > _MOST_PER_CODE:
            messages[_MOST_PER_CODE - 1 :] = [f"And {len(messages) - _MOST_PER_CODE + 1} more."]
        make = warning if any(note.severity == "warning" for note in same) else info
        merged.append(make(code, " ".join(messages), sum(note.count for note in same)))
    return sorted(merged, key=lambda note: note.severity != "warning")
