"""A text log as blocks of whole lines, and the times on them."""

import re
from collections.abc import Iterator
from datetime import datetime, timezone
from functools import lru_cache
from pathlib import PurePath

from commscope.base.errors import InputError
from commscope.base.text import decode_field
from commscope.columnar.groupby import NONE
from commscope.model.codes import NoteCode
from commscope.model.notes import Note, noted
from commscope.parsers.io.bytestream import ByteStream
from commscope.parsers.io.sources import File

LONGEST_LINE = 1 << 14  # of a longer one, such as a progress bar's, only the end is sure to be read
_LONGEST_FIELD = 256  # bytes; real names of hosts and groups are shorter, and a garbled one must not flood a note
_YEARS = range(1970, 2100)  # any other is garbled, and might overflow as nanoseconds
_LONGEST_QUOTE = 300  # bytes of an error line; what follows is advice, or addresses
_COLOUR = re.compile(rb"\x1b\[[0-9;]{0,16}[A-Za-z]")


class Lines:
    """Iterate once. Afterwards `cut` tells whether the file ends before the log did."""

    def __init__(self, file: File, notes: list[Note]) -> None:
        self._file, self._notes = file, notes
        self.cut = False

    def blocks(self) -> Iterator[bytes]:
        """Each ends in a newline, but for a last line that has none."""
        stream, rest = ByteStream(self._file.path, self._file.label), b""
        try:
            for block in stream.blocks():
                whole, newline, rest = (rest + block.replace(b"\r", b"\n")).rpartition(b"\n")
                rest = rest[-LONGEST_LINE:]
                yield _plain(whole + newline)
        except InputError as error:
            name = PurePath(error.source).name
            self._notes.append(noted(NoteCode.UNREADABLE, f"Read only the start of {name}: {error.cause}."))
            self.cut = True
        yield _plain(rest)
        if stream.cut_short:
            self.mark_cut()

    def mark_cut(self) -> None:
        if not self.cut:
            name = PurePath(self._file.label).name
            self._notes.append(
                noted(NoteCode.TRUNCATED, f"{name} is cut short; it was read up to its last whole line.")
            )
        self.cut = True


def _plain(text: bytes) -> bytes:
    return _COLOUR.sub(b"", text) if b"\x1b" in text else text


def damaged_note(count: int) -> Note:
    message = "Left out damaged log lines; the later calls of their ranks were counted but not matched."
    return noted(NoteCode.DROPPED_EVENTS, message, count)


@lru_cache(maxsize=4096)
def _seconds(stamp: bytes) -> int | None:
    try:
        year, month, day, hour, minute, second = map(int, re.findall(rb"\d+", stamp))
        moment = datetime(year, month, day, hour, minute, second, tzinfo=timezone.utc)
    except ValueError:
        return None
    return int(moment.timestamp()) if year in _YEARS else None


def time_ns(stamp: bytes, fraction: bytes) -> int:
    """From a date and time, or seconds since 1970, and the digits of a second. Logs give no zone, so none applies."""
    seconds = int(stamp) if stamp.isdigit() else _seconds(stamp)
    return NONE if seconds is None else seconds * 10**9 + int(fraction.ljust(9, b"0"))


def quote(line: bytes) -> str:
    return " ".join(decode_field(line[:_LONGEST_QUOTE]).split())


def line_start(block: bytes, within: int) -> int:
    least = max(within - LONGEST_LINE, 0)
    return block.rfind(b"\n", least, within) + 1 or least


def before(block: bytes, start: int, most: int) -> bytes:
    """What precedes `start` on its line."""
    return block[max(start - most, 0) : start].rpartition(b"\n")[2]


def text(value: bytes) -> str:
    return decode_field(value[:_LONGEST_FIELD])
