"""The shapes that a trace has shown so far, and the rows that a block of them gives.

A new shape takes the ordinary way through the decoder, with a mark in each hole. So it is checked as any event is, and
the marks that come out in its row tell which hole belongs in which column.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from commscope.columnar.groupby import NONE, Array, first_by
from commscope.model.arrow_io import numbers_from_arrow
from commscope.parsers.common.limits import WHOLE_NUMBER_LIMIT
from commscope.parsers.trace_json import fields
from commscope.parsers.trace_json.scanner import RawEvent, decode_each
from commscope.parsers.trace_json.shapes.holes import Holes, key_end
from commscope.parsers.trace_json.spans import Rows
from commscope.parsers.trace_json.times import durations_ns, exact_from_floats

Convert = Callable[[list[RawEvent]], tuple[Rows, Array] | None]
"""The rows of the events that are needed, and which those are; None if any had to be repaired."""

_MARK = 7_654_321_000_000  # in the first hole; as microseconds, a float still holds it to the nanosecond
_COLUMN_KEYS = (b"ts", b"dur", b"id", b"correlation", b"connection_id", b"Seq")
_SHAPE_KEYS = {key_end(key.encode()) for key in fields.SHARED_KEYS}
_NUMBER_FIELD = re.compile(rb'"([\w ()/]{1,40})": ?"?([\d.]+)[,}\s"]')
_OBJECT = re.compile(rb'\{\s*"')
_MOST_KEYS = 24  # each is one more pass over the colons; real traces need up to 12
_FEW_NEW = 0.04  # of a block's events; with more new shapes than that, look for another key that varies
_SAMPLE_SHAPES = 100
_VARIES = 16  # values of one key in the sample
_MOST_SHAPE_BYTES = 32 << 20  # bounds the memory

# The table's columns. Those that may be read from a hole come first, and then again as the number of that hole.
_START, _DURATION, _LINK, _SEQ, _SITE, _RANK, _ARGS, _HOLE = range(8)
_FROM_HOLES = _SITE


class KnownShapes:
    def __init__(self, convert: Convert) -> None:
        self._convert, self._keys = convert, {key_end(key) for key in _COLUMN_KEYS}
        self._forget()

    def _forget(self) -> None:
        self._ids: dict[bytes, int] = {}
        self._table, self._bytes = np.zeros((_HOLE + _FROM_HOLES, 0), np.int64), 0

    def rows(self, block: memoryview) -> Rows | None:
        """None if the block is anything but whole, valid events. It then takes the ordinary way."""
        if self._bytes > _MOST_SHAPE_BYTES:
            self._forget()
        while True:
            holes = Holes.cut(block, self._keys)
            codes, shapes = holes.shapes()
            new = [code for code, shape in enumerate(shapes) if shape not in self._ids]
            if len(new) <= _FEW_NEW * len(codes) or not self._learn_keys([shapes[code] for code in new]):
                break
        if holes.lacks_a_value():
            return None
        if new and not self._learn_shapes(holes, first_by(codes, len(shapes))[new], [shapes[code] for code in new]):
            return None
        ids = np.fromiter(map(self._ids.__getitem__, shapes), np.intp, len(shapes)).take(codes)
        events = np.flatnonzero(self._table[_SITE].take(ids) != NONE)
        try:
            return self._rows(holes, events, ids.take(events))
        except (pa.ArrowInvalid, OverflowError):
            return None

    def _learn_keys(self, shapes: Sequence[bytes]) -> bool:
        """Each release of a profiler numbers its events under other keys, which no dialect reads."""
        sample = b"".join(shapes[:: len(shapes) // _SAMPLE_SHAPES + 1])
        values = Counter(key_end(key) for key, _ in dict.fromkeys(_NUMBER_FIELD.findall(sample)))
        varying = [key for key, count in values.most_common() if count >= _VARIES]
        found = [key for key in varying if key not in _SHAPE_KEYS | self._keys][: _MOST_KEYS - len(self._keys)]
        self._keys.update(found)
        return bool(found)

    def _learn_shapes(self, holes: Holes, events: Array, shapes: Sequence[bytes]) -> bool:
        # A mark within an argument's own object would become part of that argument.
        if any(shape.count(b"{") > 2 and len(_OBJECT.findall(shape)) > 2 for shape in shapes):
            return False
        decoded = decode_each(holes.filled(events, _MARK))
        if decoded is None or (converted := self._convert(decoded)) is None:
            return False
        rows, needed = converted
        table = np.full((len(self._table), len(shapes)), NONE)
        table[:_HOLE, needed] = rows.start_ns, rows.duration_ns, rows.link, rows.seq, rows.site, rows.rank, rows.args
        hole = table[:_FROM_HOLES] // np.array([[1000], [1000], [1], [1]]) - _MARK
        table[_HOLE:] = np.where((hole >= 0) & (hole < np.diff(holes.first)[events]), hole, NONE)
        self._ids.update(zip(shapes, range(len(self._ids), len(self._ids) + len(shapes)), strict=True))
        self._table, self._bytes = np.hstack([self._table, table]), self._bytes + sum(map(len, shapes))
        return True

    def _rows(self, holes: Holes, events: Array, ids: Array) -> Rows:
        first, columns = holes.first.take(events), []
        for column, read in enumerate((_starts_ns, _durations_ns, _whole_numbers, _whole_numbers)):
            hole = self._table[_HOLE + column].take(ids)
            values, cut = self._table[column].take(ids), np.flatnonzero(hole != NONE)
            if len(cut):
                values[cut] = read(holes.numbers((first + hole).take(cut)))
            columns.append(values)
        site, rank, args = (self._table[column].take(ids).astype(np.int32) for column in (_SITE, _RANK, _ARGS))
        start, duration, link, seq = columns
        return Rows(site, start, duration, link, rank, seq, args).lean()


def _floats(texts: pa.Array) -> Array:
    return numbers_from_arrow(texts.cast(pa.float64()))


def _starts_ns(texts: pa.Array) -> Array:
    _, offsets, chars = texts.buffers()
    ns = exact_from_floats(_floats(texts), chars.to_pybytes(), np.frombuffer(offsets, np.int32, len(texts) + 1))
    if ns is None:
        raise OverflowError
    return ns


def _durations_ns(texts: pa.Array) -> Array:
    return durations_ns(_floats(texts))


def _whole_numbers(texts: pa.Array) -> Array:
    numbers = numbers_from_arrow(texts.cast(pa.int64()))
    if numbers.max() >= WHOLE_NUMBER_LIMIT:
        raise OverflowError
    return numbers
