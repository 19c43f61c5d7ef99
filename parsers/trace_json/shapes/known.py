"""The shapes that a trace has shown so far, and the rows that a block of them gives.

Events that differ only in their digits have one layout, which tells where their holes are. Those that differ only in
the holes have one shape. A new shape takes the ordinary way through the decoder, with a mark in each hole. So it is
checked as any event is, and the marks in its row tell which hole belongs in which column.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import repeat

import msgspec
import numpy as np

from commscope.columnar.groupby import NONE, Array
from commscope.parsers.common.limits import WHOLE_NUMBER_LIMIT
from commscope.parsers.trace_json.scanner import RawEvent, decode_each
from commscope.parsers.trace_json.shapes.block import Block, text_of, thousandths
from commscope.parsers.trace_json.shapes.holes import Holes
from commscope.parsers.trace_json.spans import Rows
from commscope.parsers.trace_json.times import FLOAT_HOLDS_NS, FLOAT_HOLDS_US, durations_ns, timestamps_ns

Convert = Callable[[list[RawEvent]], tuple[Rows, Array] | None]
"""The rows of the events that are needed, and which those are; None if any had to be repaired."""
_ReadTimes = Callable[[list[memoryview]], Array]

# Learning a shape takes as long as decoding five events, so it is done only while shapes repeat.
_FREE_SHAPES, _EVENTS_A_SHAPE = 8000, 10
_MOST_SHAPE_BYTES = 16 << 20  # bounds the memory
_EXACT_DECIMALS = 3  # of a microsecond
_OBJECT = re.compile(rb'\{\s*"')

# The table's columns. Those that may be read from a hole come first, and at the end the three numbers that place each.
_START, _DURATION, _LINK, _SEQ, _SITE, _RANK, _ARGS, _PLACES = range(8)
_FROM_HOLES = _SITE


class KnownShapes:
    def __init__(self, convert: Convert) -> None:
        self._convert, self._block, self._allowance = convert, Block(), _FREE_SHAPES
        self._forget()

    def _forget(self) -> None:
        self._masks: dict[bytes, bytes] = {}
        self._ids: dict[bytes, int] = {}
        self._table, self._bytes = np.zeros((0, _PLACES + 3 * _FROM_HOLES), np.int64), 0

    def rows(self, text: memoryview) -> Rows | None:
        """None if the text is anything but whole, valid events that repeat. It then takes the ordinary way."""
        if self._bytes > _MOST_SHAPE_BYTES:
            self._forget()
        if (masks := self._masks_of(*self._block.layouts(text))) is None:
            return None
        codes, shapes = self._block.shapes(masks)
        ids = np.fromiter(map(self._ids.get, shapes, repeat(NONE)), np.intp, len(shapes))
        if len(new := np.flatnonzero(ids == NONE)):
            ids[new] = np.arange(len(new)) + len(self._ids)
            if not self._learn([shapes[code] for code in new.tolist()]):
                return None
        table = np.ascontiguousarray(self._table.take(ids, axis=0).T)
        events = np.flatnonzero((table[_SITE] != NONE).take(codes))
        try:
            return self._rows(table, codes.take(events), self._block.starts.take(events))
        except ValueError:
            return None

    def _masks_of(self, codes: Array, layouts: Sequence[bytes]) -> list[bytes] | None:
        self._allowance += len(codes) // _EVENTS_A_SHAPE
        masks = np.fromiter(map(self._masks.get, layouts), object, len(layouts))
        if new := [code for code, mask in enumerate(masks.tolist()) if mask is None]:
            if len(new) > self._allowance:
                return None
            for code, mask in zip(new, Holes([text_of(layouts[code]) for code in new]).masks(), strict=True):
                self._masks[layouts[code]] = masks[code] = mask
                self._bytes += len(mask)
        by_event: list[bytes] = masks.take(codes).tolist()
        return by_event

    def _learn(self, shapes: Sequence[bytes]) -> bool:
        texts = list(map(text_of, shapes))
        # A mark within an argument's own object would become part of that argument.
        if len(texts) > self._allowance or any(t.count(b"{") > 2 and len(_OBJECT.findall(t)) > 2 for t in texts):
            return False
        self._allowance -= len(texts)
        holes = Holes(texts)
        distinct: dict[bytes, int] = {}  # most shapes differ from another only in the lengths of their numbers
        same = [distinct.setdefault(text, len(distinct)) for text in holes.marked()]
        if (decoded := decode_each(distinct)) is None or (converted := self._convert(decoded)) is None:
            return False
        rows, needed = converted
        values = np.full((_PLACES, len(distinct)), NONE)
        values[:, needed] = rows.start_ns, rows.duration_ns, rows.link, rows.seq, rows.site, rows.rank, rows.args
        values = values[:, same]
        marks = values[_START] // 1000, values[_DURATION] // 1000, values[_LINK], values[_SEQ]
        learned = np.vstack([values, *(numbers for own in marks for numbers in holes.places(own))])
        self._table, self._bytes = np.concatenate([self._table, learned.T]), self._bytes + sum(map(len, texts))
        self._ids.update(zip(shapes, range(len(self._ids), len(self._table)), strict=True))
        return True

    def _rows(self, table: Array, codes: Array, starts: Array) -> Rows:
        columns, places = [], table[_PLACES:].reshape(_FROM_HOLES, 3, -1)
        readers: list[Callable[[Array, Array, Array], Array]] = [
            partial(self._ns, FLOAT_HOLDS_US, lambda texts: timestamps_ns([*map(msgspec.Raw, texts)])),
            partial(self._ns, FLOAT_HOLDS_NS, lambda texts: durations_ns([*map(float, texts)])),
            self._whole_numbers,
            self._whole_numbers,
        ]
        for values, (points, digits, decimals), read in zip(table[:_FROM_HOLES], places, readers, strict=True):
            rows, column = np.flatnonzero((digits > 0).take(codes)), values.take(codes)
            if len(rows):
                chosen = slice(None) if len(rows) == len(codes) else rows
                own = codes[chosen]
                column[chosen] = read(points.take(own) + starts[chosen], digits.take(own), decimals.take(own))
            columns.append(column)
        site, rank, args = table[_SITE:_PLACES].astype(np.int32).take(codes, axis=1)
        start, duration, link, seq = columns
        return Rows(site, start, duration, link, rank, seq, args).lean()

    def _whole_numbers(self, points: Array, digits: Array, decimals: Array) -> Array:
        numbers, _ = self._block.numbers(points, digits)
        if decimals.any() or int(numbers.max()) >= WHOLE_NUMBER_LIMIT:
            raise ValueError
        return numbers.view(np.int64)

    def _ns(self, limit_us: int, slowly: _ReadTimes, points: Array, digits: Array, decimals: Array) -> Array:
        """Times that must be rounded, or are past the limit, are left to the one function that says how."""
        us, following = self._block.numbers(points, digits)
        ns: Array = us.view(np.int64) * 1000 + thousandths(following, decimals)
        if len(odd := np.flatnonzero((decimals > _EXACT_DECIMALS) | (us >= limit_us))):
            ends = points[odd] + decimals[odd] + (decimals[odd] > 0)
            ns[odd] = slowly(self._block.texts(points[odd] - digits[odd], ends))
        return ns
