"""Protobuf's wire format, decoded for many messages at once.

Its own library makes a Python object of each message, and reading those costs ten times as much. Here each pass of
numpy reads the next field of every message.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from commscope.base.errors import InputError
from commscope.base.text import decode_field
from commscope.columnar.columns import Labels
from commscope.columnar.groupby import NONE, Array, distinct
from commscope.parsers.io.slices import distinct_slices

VARINT, FIXED64, LENGTH, FIXED32 = 0, 1, 2, 5
MOST_FIELDS = 1 << 23  # held at once, which takes 300 MB; messages that go on past that count as broken
_MOST_VARINT_BYTES = 10
_FEW_MESSAGES = 48  # a pass of numpy costs as much as walking this many fields in Python
_BATCH_BYTES = 8 << 20  # spreads the cost of each pass and of each distinct name; smaller batches measured slower
_FEW_TAGS = 12
_IS_SHORT_LENGTH_TAG = [tag & 0x87 == LENGTH and tag > LENGTH for tag in range(256)]
_MOST_TAG = 2**15 - 1  # fields numbered higher than this allows are extensions, which nothing here reads

_Pass = tuple[Array, Array, Array, Array]
"""A field of each of some messages: its message, and what `_fields` gives."""


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for index in range(_MOST_VARINT_BYTES):
        value |= (data[at + index] & 0x7F) << 7 * index
        if data[at + index] < 0x80:
            return value, at + index + 1
    raise ValueError("not a number")


def field_at(data: bytes, at: int) -> tuple[int, int, int]:
    """Its tag, and where its content lies, perhaps past the data. IndexError if cut short, ValueError if no field."""
    tag, at = _varint(data, at)
    if tag < 8 or tag & 7 not in (VARINT, FIXED64, LENGTH, FIXED32):
        raise ValueError("not a field")
    if tag & 7 in (FIXED64, FIXED32):
        return tag, at, at + (8 if tag & 7 == FIXED64 else 4)
    value, after = _varint(data, at)
    return (tag, after, after + value) if tag & 7 == LENGTH else (tag, at, after)


def _walk(data: bytes, at: int, end: int) -> tuple[list[int], int]:
    """Where the whole fields of the next batch begin, and where the last of them ends."""
    starts: list[int] = []
    add, stop, is_short = starts.append, min(end, at + _BATCH_BYTES), _IS_SHORT_LENGTH_TAG
    try:
        while at < stop:
            if is_short[data[at]] and (length := data[at + 1]) < 0x80:
                add(at)
                at += length + 2
            elif is_short[data[at]] and data[at + 2] < 0x80:
                add(at)
                at += length - 0x80 + (data[at + 2] << 7) + 3
            else:
                after = field_at(data, at)[2]
                add(at)
                at = after
    except (IndexError, ValueError):
        pass
    return (starts, at) if at <= end else (starts[:-1], starts[-1])


def _varints(octets: Array, at: Array) -> tuple[Array, Array]:
    """As int64, and where each ends. One that is too long ends past the data."""
    byte = octets.take(at, mode="clip")
    values, after = byte.astype(np.int64), at + 1
    rows = np.flatnonzero(byte > 0x7F)
    at, value = at.take(rows), values.take(rows) & 0x7F
    for index in range(1, _MOST_VARINT_BYTES):
        if not len(rows):
            break
        at += 1
        byte = octets.take(at, mode="clip")
        value |= np.left_shift(byte & 0x7F, 7 * index, dtype=np.int64)
        if not (more := byte > 0x7F).all():  # neighbours are mostly as long as each other
            values[rows], after[rows] = value, at + 1
            kept = np.flatnonzero(more)
            rows, at, value = rows.take(kept), at.take(kept), value.take(kept)
    after[rows] = len(octets) + 1
    return values, after


def _fields(octets: Array, at: Array) -> tuple[Array, Array, Array]:
    """Each one's tag, its value or where its content begins, and its end. What is no field ends past the data."""
    byte, content, past = octets.take(at, mode="clip"), at + 1, len(octets) + 1
    tags, kind = byte.astype(np.int16), byte & 7
    if len(rows := np.flatnonzero(byte > 0x7F)):
        long, content[rows] = _varints(octets, at.take(rows))
        tags[rows] = long.clip(0, _MOST_TAG)
    values, after = _varints(octets, content)
    if (has_length := kind == LENGTH).any():
        lengths = np.minimum(values.view(np.uint64), np.uint64(past)).view(np.int64)
        lengths *= has_length
        values = np.where(has_length, after, values)
        after += lengths
    rows = np.flatnonzero(((kind & FIXED32) != 0) | (kind > LENGTH) | (tags < 8))
    if len(rows):
        values[rows] = octets.take(content[rows, None] + np.arange(8), mode="clip").view("<i8")[:, 0]
        size = np.select([tags[rows] < 8, kind[rows] == FIXED64, kind[rows] == FIXED32], [past, 8, 4], past)
        after[rows] = content[rows] + size
    return tags, values, after


def _distinct_tags(tags: Array) -> Iterator[int]:
    """A pass seldom has more than a few, and comparing with each of those is quicker than sorting."""
    left = np.ones(len(tags), bool)
    for _ in range(_FEW_TAGS):
        if not left.any():
            return
        yield (tag := int(tags[left.argmax()]))
        left &= tags != tag
    yield from distinct(tags[left]).tolist()


class Messages:
    """Messages of one type in one buffer. Each method gives one field of them all; numbers are signed."""

    def __init__(self, data: bytes, begins: Array, ends: Array, starts: Array | None = None) -> None:
        """`starts` are those of a lone message's fields, if they are known."""
        self.data, self.begins, self.ends = data, begins, ends
        self.broken = np.zeros(len(begins), bool)
        self._octets = np.frombuffer(data, np.uint8)
        parts = list(self._read()) if starts is None else [(np.zeros_like(starts), *_fields(self._octets, starts))]
        self._passes: defaultdict[int, list[_Pass]] = defaultdict(list)  # by each tag that it holds
        for part in parts:
            for tag in _distinct_tags(part[1]):
                self._passes[tag].append(part)

    def _read(self) -> Iterator[_Pass]:
        owner = np.flatnonzero(self.begins < self.ends)
        at, end, room = self.begins[owner], self.ends[owner], MOST_FIELDS
        while _FEW_MESSAGES < len(owner) <= room:
            tags, values, after = _fields(self._octets, at)
            room -= len(owner)
            if (overrun := after > end).any():
                self.broken[owner[overrun]] = True
                tags[overrun] = 0
            yield owner, tags, values, after
            more = np.flatnonzero(after < end)
            owner, at, end = (own if len(more) == len(own) else own.take(more) for own in (owner, after, end))
        starts: list[int] = []
        sizes = []
        for row, begin, stop in zip(owner.tolist(), at.tolist(), end.tolist(), strict=True):
            before, found = len(starts), [begin]
            while found and begin < stop and len(starts) < room:
                found, begin = _walk(self.data, begin, stop)
                starts += found
            self.broken[row] = begin != stop
            sizes.append(len(starts) - before)
        yield np.repeat(owner, np.array(sizes, np.int64)), *_fields(self._octets, np.array(starts, np.int64))

    def __len__(self) -> int:
        return len(self.begins)

    def all_of(self, field: int, kind: int) -> tuple[Array, Array, Array]:
        """Of a repeated field: each one's message, its value or where it begins, and its end. In order within each."""
        found = [(owner[rows], values[rows], ends[rows]) for (owner, _, values, ends), rows in self._found(field, kind)]
        if len(found) == 1:
            return found[0]
        owner, values, ends = map(np.concatenate, zip(*found, strict=True)) if found else np.zeros((3, 0), np.int64)
        return owner, values, ends

    def _found(self, field: int, kind: int) -> Iterator[tuple[_Pass, Array | slice]]:
        tag = field << 3 | kind
        for part in self._passes.get(tag, ()):
            yield part, slice(None) if (same := part[1] == tag).all() else np.flatnonzero(same)

    def has(self, field: int, kind: int = LENGTH) -> Array:
        found = np.zeros(len(self), bool)
        for (owner, *_), rows in self._found(field, kind):
            found[owner[rows]] = True
        return found

    def number(self, field: int, missing: Array | int = 0, kind: int = VARINT) -> Array:
        """Of a repeated field, the last."""
        numbers = np.full(len(self), missing, np.int64)
        for (owner, _, values, _), rows in self._found(field, kind):
            numbers[owner[rows]] = values[rows]
        return numbers

    def first_number(self, field: int) -> Array:
        """Of a repeated field, packed or not; 0 if there is none."""
        owner, values, _ = self.all_of(field, VARINT)
        packed, begins, ends = self.all_of(field, LENGTH)
        numbers = np.zeros(len(self), np.int64)
        numbers[packed] = _varints(self._octets, begins)[0] * (begins < ends)
        numbers[owner[::-1]] = values[::-1]
        return numbers

    def bounds(self, field: int, first: bool = False) -> tuple[Array, Array]:
        """Where a string or a message lies; NONE to NONE if there is none."""
        owner, begin, end = (column[:: -1 if first else 1] for column in self.all_of(field, LENGTH))
        begins, ends = np.full((2, len(self)), NONE)
        begins[owner], ends[owner] = begin, end
        return begins, ends

    def text(self, field: int, rows: Array | slice = slice(None), first: bool = False) -> Labels:
        if field << 3 | LENGTH not in self._passes:
            return Labels.repeat(None, len(self.begins[rows]))
        begins, ends = (column[rows] for column in self.bounds(field, first))
        codes, values = distinct_slices(self.data, begins, ends)
        return Labels(codes, [decode_field(value) for value in values])

    def child(self, field: int, rows: Array | slice = slice(None)) -> Messages:
        """One for each of these messages, empty where it has none."""
        begins, ends = self.bounds(field)
        return Messages(self.data, begins[rows], ends[rows])

    def children(self, field: int, chosen: Array | None = None) -> tuple[Array, Messages]:
        """Those of a repeated field, and which message holds each. `chosen` is a mask of the messages to look in."""
        owner, begins, ends = self.all_of(field, LENGTH)
        kept = slice(None) if chosen is None or chosen.all() else np.flatnonzero(chosen[owner])
        return owner[kept], Messages(self.data, begins[kept], ends[kept])

    def content(self, row: int) -> bytes:
        return self.data[self.begins[row] : self.ends[row]]


def in_batches(data: bytes, begin: int, end: int, tags: list[int] | None = None) -> Iterator[Messages]:
    """A message of any length, as several that each hold some of its fields.

    They stop before a field that is not whole, or that has none of `tags`.
    """
    while True:
        found, stop = _walk(data, begin, end)
        starts = np.array(found, np.int64)
        if tags and len(strange := np.flatnonzero(~np.isin(np.frombuffer(data, np.uint8)[starts], tags))):
            starts, stop = starts[: strange[0]], int(starts[strange[0]])
        if not len(starts):
            return
        yield Messages(data, np.array([begin]), np.array([stop]), starts)
        begin = stop


class Records:
    """The strings or messages at the top of a file, which is never held whole. Iterate once, then see `cut_short`.

    It stops at a field whose number is not in `numbers`: nothing marks where a later one starts.
    """

    def __init__(self, blocks: Iterable[bytes], numbers: Iterable[int], most_bytes: int, too_long: InputError) -> None:
        self._blocks, self._most_bytes, self._too_long = blocks, most_bytes, too_long
        self._tags = [number << 3 | LENGTH for number in numbers]
        self.cut_short = False

    def __iter__(self) -> Iterator[Messages]:
        """Batches, as `in_batches` gives them."""
        held: list[bytes] = []
        size, wanted = 0, _BATCH_BYTES // 2
        for block in chain(self._blocks, [None]):
            held.append(block or b"")
            if (size := size + len(held[-1])) < wanted and block is not None:
                continue
            data, used = b"".join(held), 0
            held.clear()
            for batch in in_batches(data, 0, len(data), self._tags):
                yield batch
                used = int(batch.ends[0])
            held.append(rest := data[used:])
            if (size := len(rest)) > self._most_bytes:
                raise self._too_long
            if (length := self._length(rest)) is None:
                break
            wanted = max(_BATCH_BYTES // 2, min(length, self._most_bytes + 1))
        self.cut_short = size > 0

    def _length(self, start: bytes) -> int | None:
        """Of a record with its frame; 0 if too little of it is there to tell, and None if it is no record."""
        try:
            return field_at(start, 0)[2] if start[0] in self._tags else None
        except IndexError:
            return 0
        except ValueError:
            return None
