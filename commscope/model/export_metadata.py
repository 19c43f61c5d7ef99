"""What an export carries beside its events, so that reading it gives the same result again."""

import json
import zlib
from collections.abc import Sequence

import msgspec

from commscope.base.errors import InputError
from commscope.model.codes import NoteCode
from commscope.model.notes import Note
from commscope.model.trace import Group, Header, Link, Program, Timeline, compact_ranks

VERSION = 1
KEY = "commscope"
"""Of the Parquet metadata, the CSV column and the Perfetto annotation that hold it."""
ROW = "row"
"""The Perfetto annotation that numbers an export's events. Slices without it are only there to be looked at."""
TRACK_BITS = 32  # the low bits of a Perfetto track's id; the rest tell its timeline

_FOUND_AGAIN = (NoteCode.CAPTURES,)  # notes that reading the export makes anew
_MOST_CELL_CHARACTERS = 30_000  # a spreadsheet's cell holds 32,767


class _Version(msgspec.Struct):
    version: int


class Exported(msgspec.Struct):
    version: int
    rows: int
    timelines: list[Timeline] = []
    world_size: int | None = None
    groups: list[Group] = []
    links: list[Link] = []
    notes: list[Note] = []
    program: Program = Program()


def encode(header: Header, rows: int) -> str:
    groups = [Group(group.name, list(group.ranks), group.description) for group in header.groups]
    notes = [note for note in header.notes if note.code not in _FOUND_AGAIN]
    facts = Exported(VERSION, rows, list(header.timelines), header.world_size, groups, list(header.links), notes)
    facts.program = header.program
    # Unlike msgspec, json takes the lone surrogates that a file's name can bring into a note.
    text = json.dumps(msgspec.to_builtins(facts), separators=(",", ":"), ensure_ascii=False)
    return text.encode(errors="replace").decode()


def decode(text: str | bytes, label: str) -> Exported:
    try:
        version = msgspec.json.decode(text, type=_Version).version
        if version > VERSION:
            cause = f"is an export of format version {version}, and this commscope reads up to {VERSION}"
            raise InputError(label, f"{cause}; upgrade commscope")
        facts = msgspec.json.decode(text, type=Exported)
        numbers = [facts.world_size or 0, *(n for t in facts.timelines for n in (t.rank, t.capture))]
        numbers += [limit(group.ranks, default=0) for group in facts.groups for limit in (min, max)]
        if not all(number is not None and 0 <= number < 2**31 for number in numbers):
            raise ValueError("a rank is out of range")
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InputError(label, f"has a damaged description of its run ({error}); export it again") from None
    facts.groups = [Group(group.name, compact_ranks(group.ranks), group.description) for group in facts.groups]
    return facts


def first_track(timeline: int) -> int:
    return (timeline + 1) << TRACK_BITS


def to_cells(text: str, rows: int) -> list[str]:
    """For a CSV column. The cells are numbered, so that the rows may be sorted, and hold a checksum."""
    width = max(_MOST_CELL_CHARACTERS, -(-len(text) // rows))
    pieces = [text[start : start + width] for start in range(0, len(text), width)]
    return [f"{index}/{_checksum(text)}/{piece}" for index, piece in enumerate(pieces)]


def from_cells(cells: Sequence[str]) -> str | None:
    """None if rows were removed, or those of two exports mixed."""
    parts = sorted((cell.split("/", 2) for cell in cells), key=lambda part: (len(part[0]), part[0]))
    text = "".join(part[-1] for part in parts)
    return text if parts and parts[0][1:2] == [_checksum(text)] else None


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"
