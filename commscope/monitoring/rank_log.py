"""Reads one rank's step log, which may still be growing."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Literal

import msgspec
import numpy as np

from commscope.base.errors import InputError
from commscope.columnar.groupby import Array
from commscope.steplog import slots

_TIMES = slots.Slot._fields[4:]
SLOT = np.dtype(
    [("kind", "u1"), ("flags", "u1"), ("", "V2"), ("step", "<u4"), ("end_ns", "<i8"), *((n, "<f4") for n in _TIMES)]
)
_LATEST_NS = 2**62  # the year 2116
_LONGEST_US = 10**14  # three years
_Count = Annotated[int, msgspec.Meta(ge=0, le=_LATEST_NS)]


class Header(msgspec.Struct):
    rank: _Count
    world_size: _Count
    began_ns: _Count
    host: str | None = None
    hang_after: float | None = None
    labels: dict[str, str] = {}


class Sampled(msgspec.Struct):
    """The function that took longest once a step was overdue."""

    step: _Count
    seen_ns: _Count
    on_host: bool = False
    function: str | None = None
    stack: list[str] = []


class Ordered(msgspec.Struct):
    first: _Count
    steps: _Count
    reason: Literal["healthy", "slowdown", "asked"]
    request: str | None = None


class Counted(msgspec.Struct):
    """What a rank's TCP connections sent in some steps around a window."""

    first: _Count  # of the window
    steps: Annotated[int, msgspec.Meta(ge=1, le=_LATEST_NS)]
    sent: dict[str, tuple[_Count, _Count]]  # by connection: bytes, and the microseconds that they took


class Line(msgspec.Struct):
    header: Header | None = None
    overdue: Sampled | None = None
    window: Ordered | None = None
    connections: Counted | None = None
    error: str | None = None


_decode = msgspec.json.Decoder(Line).decode


@dataclass
class Piece:
    """Some whole slots."""

    steps: Array
    last: slots.Slot | None  # of any kind but text
    text: bytes
    damaged: int

    @staticmethod
    def of(content: bytes) -> Piece:
        rows = np.frombuffer(content, SLOT, len(content) // slots.SLOT_BYTES)
        cells = rows.view(np.uint8).reshape(-1, slots.SLOT_BYTES)
        kind, ends = cells[:, 0].copy(), rows["end_ns"].copy()
        is_text = kind == slots.TEXT
        is_whole = (kind >= slots.STEP) & (kind <= slots.END) & (ends > 0) & (ends < _LATEST_NS)
        # As whole numbers, floats keep their order, and negative ones and NaN are the largest.
        bits = rows.view("<u4").reshape(len(rows), slots.SLOT_BYTES // 4)[:, -len(_TIMES) :]
        is_whole[np.flatnonzero(bits > np.float32(_LONGEST_US).view(np.uint32)) // len(_TIMES)] = False
        whole = np.flatnonzero(is_whole)
        kind_, flags, _, *rest = rows[whole[-1]].item() if len(whole) else (0, 0, 0)
        return Piece(
            cells.take(whole[kind[whole] == slots.STEP], axis=0).reshape(-1).view(SLOT),
            slots.Slot(kind_, flags, *rest) if rest else None,
            cells[is_text, 1:].tobytes().replace(b"\0", b""),
            len(rows) - len(whole) - int(is_text.sum()),
        )


def lines_of(text: bytes) -> Iterator[Line]:
    """Those that are whole."""
    for line in text.split(b"\n")[:-1]:
        with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            yield _decode(line)


def _read(path: str, offset: int) -> bytes:
    """The whole slots from there on. Empty if the file is gone, as the oldest part of a log may be."""
    try:
        with open(path, "rb") as file:
            file.seek(offset)
            content = file.read()
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise InputError(path, f"cannot be read ({error.strerror})") from None
    return content[: len(content) - len(content) % slots.SLOT_BYTES]


def _after_magic(path: str, content: bytes) -> bytes:
    first = content[: slots.SLOT_BYTES].rstrip(b"\0\n")
    if first != b"%b%d" % (slots.MAGIC, slots.VERSION):
        later = first.startswith(slots.MAGIC)
        raise InputError(path, "is from a later release; upgrade commscope" if later else "is not a step log")
    return content[slots.SLOT_BYTES :]


@dataclass(slots=True)
class RankLog:
    rank: int
    header: Header | None = None
    last: slots.Slot | None = None
    offsets: dict[str, int] = field(default_factory=dict)  # by the path of each part, oldest first
    _text: bytes = b""  # the start of a line

    def read_new(self, path: str, size: int) -> tuple[Piece, list[Line]] | None:
        """Only rank 0's lines are all read at once, since it gives the orders."""
        offset = self.offsets.get(path, 0)
        if size - offset < slots.SLOT_BYTES or not (content := _read(path, offset)):
            return None
        piece = Piece.of(content if offset else _after_magic(path, content))
        self.offsets[path], self.last, lines = offset + len(content), piece.last or self.last, []
        if self.header is None or not self.rank:
            text = self._text * bool(offset) + piece.text
            lines = list(lines_of(b"".join(text.partition(b"\n")[:2]) if self.rank else text))
            self._text = text.rpartition(b"\n")[2]
            self.header = self.header or next((line.header for line in lines if line.header), None)
        return piece, lines

    def read_all(self) -> Piece:
        return Piece.of(b"".join(_read(path, slots.SLOT_BYTES) for path in self.offsets))

    @property
    def host(self) -> str | None:
        return self.header.host if self.header else None
