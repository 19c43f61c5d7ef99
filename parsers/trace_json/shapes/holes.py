"""Cuts the numbers of some keys out of a block of events. That leaves holes, and what remains of an event is its shape.

Nothing here parses JSON. It only guesses where events and numbers are, and the guess holds if each shape decodes.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from commscope.columnar.groupby import Array, distinct, spans_of
from commscope.model.arrow_io import numbers_from_arrow, numbers_to_arrow

KEY_BYTES = 8  # a key is known by so many of its last bytes, quotes included, which compare as one word
_NUMBER_BYTES = 24  # epoch microseconds with three decimals take 20; a longer number stays in its shape
_COLON, _BRACE, _QUOTE, _SPACE, _POINT, _SLASH, _NINE = b':{" ./9'


def _table(members: bytes) -> Array:
    return np.isin(np.arange(256), list(members))


_ENDS_NUMBER, _OPENS_OBJECT, _PRECEDES_VALUE = _table(b",} \t\r\n"), _table(b'" \t\r\n'), _table(b":[")


def key_end(key: bytes) -> bytes:
    return (b'"%b"' % key)[-KEY_BYTES:]


@dataclass(frozen=True)
class Holes:
    text: bytes  # the block, padded at both ends
    bounds: Array  # in `text`: the block's start, each hole's start and end, and the block's end
    events: Array  # where each starts, and the block's end
    first: Array  # the first hole of each event, and the number of holes

    @staticmethod
    def cut(block: memoryview, keys: Iterable[bytes]) -> Holes:
        """`keys` are as `key_end` gives them."""
        text, end = b"".join((b" " * KEY_BYTES, block, b" " * 2 * _NUMBER_BYTES)), KEY_BYTES + len(block)
        chars = np.frombuffer(text, np.uint8)
        starts, ends = _numbers(text, _values_of(keys, text))
        bounds = np.empty(2 * len(starts) + 2, np.int32)
        bounds[0], bounds[1:-1:2], bounds[2:-1:2], bounds[-1] = KEY_BYTES, starts, ends, end
        events = np.concatenate([[KEY_BYTES], _later_events(chars), [end]])
        return Holes(text, bounds, events, np.searchsorted(starts, events))

    def shapes(self) -> tuple[Array, list[bytes]]:
        """Each event's code, and the distinct shapes in the order of their first events."""
        around = self._pieces(np.arange(0, len(self.bounds) - 1, 2))
        offsets = np.frombuffer(around.buffers()[1], np.int32)[self.first] + self.events - self.bounds[2 * self.first]
        coded = _strings(offsets.astype(np.int32), around.buffers()[2]).dictionary_encode()
        return numbers_from_arrow(coded.indices), coded.dictionary.to_pylist()

    def lacks_a_value(self) -> bool:
        """Such an event has the shape of one that has it."""
        starts = self.bounds[1:-1:2]
        return any(self.text[start - 1] != _QUOTE for start in starts[starts == self.bounds[2:-1:2]].tolist())

    def filled(self, events: Array, first_number: int) -> list[bytes]:
        """These events, each with its holes numbered in order."""
        counts, text = np.diff(self.first)[events], self.text
        holes, first = spans_of(self.first[events], counts + 1), np.cumsum(counts + 1) - counts - 1
        starts, ends = self.bounds[2 * holes], self.bounds[2 * holes + 1]
        starts[first], ends[first + counts] = self.events[events], self.events[events + 1]
        pieces = [text[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
        forms = {count: _numbered(count, first_number) for count in distinct(counts).tolist()}
        return [
            forms[n] % tuple(pieces[at : at + n + 1]) for at, n in zip(first.tolist(), counts.tolist(), strict=True)
        ]

    def numbers(self, holes: Array) -> Any:
        """As Arrow text."""
        return self._pieces(2 * holes + 1)

    def _pieces(self, indexes: Array) -> Any:
        return _strings(self.bounds, pa.py_buffer(self.text)).take(numbers_to_arrow(indexes, nullable=False))


def _numbered(holes: int, first_number: int) -> bytes:
    return b"%b" + b"".join(b"%d%%b" % (first_number + hole) for hole in range(holes))


def _strings(offsets: Array, buffer: Any) -> Any:
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), buffer])


def _at_every_byte(text: bytes, dtype: str) -> Array:
    return np.ndarray((len(text) - np.dtype(dtype).itemsize + 1,), dtype, text, strides=(1,))


def _values_of(keys: Iterable[bytes], text: bytes) -> Array:
    chars = np.frombuffer(text, np.uint8)
    before_colons = np.flatnonzero(chars[KEY_BYTES:] == _COLON)
    words, found = _at_every_byte(text, "<u8")[before_colons], np.zeros(len(before_colons), bool)
    for key in keys:
        unused_bits = np.uint64(8 * (KEY_BYTES - len(key)))
        found |= (words >> unused_bits if unused_bits else words) == np.uint64(int.from_bytes(key, "little"))
    starts: Array = before_colons.take(np.flatnonzero(found)) + (KEY_BYTES + 1)
    starts += chars.take(starts) == _SPACE
    return starts


def _numbers(text: bytes, values: Array) -> tuple[Array, Array]:
    """The starts and ends of those values that have only digits and points, in quotes or not."""
    chars = np.frombuffer(text, np.uint8)
    quoted = chars.take(values) == _QUOTE
    starts = values + quoted
    window = _at_every_byte(text, f"V{_NUMBER_BYTES}")[starts].view(np.uint8)
    stops = (window - np.uint8(_POINT) > _NINE - _POINT) | (window == _SLASH)
    ends = starts + stops.reshape(-1, _NUMBER_BYTES).argmax(axis=1)
    following = chars.take(ends)
    whole = np.where(quoted, following == _QUOTE, _ENDS_NUMBER.take(following))
    return (starts, ends) if whole.all() else (starts[whole], ends[whole])


def _later_events(chars: Array) -> Array:
    """Each brace after the first that seems to open an object which is no key's value."""
    braces = np.flatnonzero(chars[KEY_BYTES + 1 :] == _BRACE) + (KEY_BYTES + 1)
    before = chars.take(braces - 1 - (chars.take(braces - 1) == _SPACE))
    events: Array = braces[_OPENS_OBJECT.take(chars.take(braces + 1)) & ~_PRECEDES_VALUE.take(before)]
    return events
