"""Where events have holes: the numbers that differ from one to the next, such as times, ids and counters."""

import string
from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import numpy as np

from commscope.columnar.groupby import Array, gather, spans_of
from commscope.parsers.trace_json import fields
from commscope.parsers.trace_json.shapes.block import WORD, at_each_byte, byte_set

MARK = 7_654_321_000_000  # in an event's first hole; as microseconds, a float still holds it to the nanosecond

_MOST_DIGITS = 19
_ZERO, _POINT, _QUOTE, _SPACE, _COLON = b'0." :'
_ENDS_NUMBER = byte_set(b'",} \t\r\n')
_ENDS_KEY = byte_set(string.ascii_letters.encode() + b"_)%")  # none of these can precede a quote that opens a string
_SHARED_KEY_ENDS = tuple((b'"%b"' % key.encode())[-WORD:] for key in fields.SHARED_KEYS)


class Holes:
    """Of some events, each given as its text."""

    def __init__(self, events: Sequence[bytes]) -> None:
        self._text = b"".join((b" " * 2 * WORD, *events, b" "))
        self._bounds = np.cumsum([2 * WORD, *map(len, events)])
        self._starts, self._points, self._ends = _varying_numbers(np.frombuffer(self._text, np.uint8))
        self._first = np.searchsorted(self._starts, self._bounds)

    def masks(self) -> list[bytes]:
        """For each event, 0 for a digit in a hole and 255 for any other byte."""
        mask = np.full(len(self._text), 255, np.uint8)
        mask[spans_of(self._starts, self._ends - self._starts)], mask[self._points] = 0, 255
        text = mask.tobytes()
        return [text[start:end] for start, end in pairwise(self._bounds.tolist())]

    def marked(self) -> list[bytes]:
        """Each event with its holes numbered from MARK on."""
        starts, ends = np.sort(np.r_[self._bounds[:-1], self._ends]), np.sort(np.r_[self._starts, self._bounds[1:]])
        text, firsts = self._text, (self._first + np.arange(len(self._first))).tolist()
        pieces = tuple([text[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)])
        return [_marks(end - first - 1) % pieces[first:end] for first, end in pairwise(firsts)]

    def places(self, marks: Array) -> tuple[Array, Array, Array]:
        """For a mark in each event: where its hole's whole part ends, and the digits before and after the point.

        A number that is no mark has no digits.
        """
        hole = np.where((marks >= MARK) & (marks < MARK + np.diff(self._first)), self._first[:-1] + marks - MARK, -1)
        start, point, end = (gather(column, hole, 0) for column in (self._starts, self._points, self._ends))
        return point - self._bounds[:-1], point - start, np.maximum(end - point - 1, 0)


def _varying_numbers(chars: Array) -> tuple[Array, Array, Array]:
    """The start, point and end of each plain number, in quotes or not, whose key is not a shared one."""
    is_digit = chars - np.uint8(_ZERO) < 10
    starts, points = (np.flatnonzero(is_digit[1:] != is_digit[:-1]) + 1).reshape(-1, 2).T
    has_decimals = (chars[points] == _POINT) & (np.roll(starts, -1) == points + 1)
    ends = np.where(has_decimals, np.roll(points, -1), points)
    colon = starts - 1 - (chars[starts - 1] == _QUOTE)
    colon -= chars[colon] == _SPACE
    is_value = (chars[colon] == _COLON) & (chars[colon - 1] == _QUOTE) & _ENDS_KEY[chars[colon - 2]]
    rows = np.flatnonzero(is_value & _ENDS_NUMBER[chars[ends]] & (points - starts <= _MOST_DIGITS))
    keys, key = np.unique(at_each_byte(chars, "<u8")[colon[rows] - WORD], return_inverse=True)
    varies = [not text.to_bytes(WORD, "little").endswith(_SHARED_KEY_ENDS) for text in keys.tolist()]
    rows = rows[np.array(varies, bool)[key]]
    return starts[rows], points[rows], ends[rows]


@cache
def _marks(holes: int) -> bytes:
    return b"%b" + b"".join(b"%d%%b" % (MARK + hole) for hole in range(holes))
