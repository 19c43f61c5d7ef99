"""A block of events as an array of bytes, in which all events are compared and their numbers read at once.

Nothing here parses JSON. It only guesses where events begin, and the guess holds if each of them decodes.
"""

import numpy as np
import pyarrow as pa
from pyarrow._compute import call_function  # pyarrow.compute, which passes it on, takes seven times as long to import

from commscope.columnar.groupby import Array
from commscope.model.arrow_io import numbers_from_arrow

_ZERO, _BRACE, _SPACE = b"0{ "
WORD = 8  # bytes that are compared, or digits that are read, as one number
_CACHED_BYTES = 256 << 10  # passes over the text go by pieces that stay in the cache
_NINES = np.full(_CACHED_BYTES, 9, np.uint8)  # numpy's maximum is slow with a scalar
_MARGIN = 3 * WORD  # before the text, for the words that end in its first number

# The text is kept with "0" taken off each byte, so that a digit is its own value and every other byte is above 9.
_AS_TEXT = bytes((byte + _ZERO) % 256 for byte in range(256))

_LAST_BYTES = np.array([2**64 - 2 ** (64 - 8 * count) for count in range(WORD + 1)], np.uint64)
_FIRST_DECIMALS = np.array([0, 0xFF00, 0xFFFF00, 0xFFFFFF00])
_HIGHEST_BIT = np.array([byte.bit_length() - 1 for byte in range(256)])


def byte_set(members: bytes) -> Array:
    return np.isin(np.arange(256), list(members))


_OPENS_OBJECT, _PRECEDES_VALUE = byte_set(b'" \t\r\n'), byte_set(b":[")


def text_of(key: bytes) -> bytes:
    """Of a layout or a shape."""
    return key.translate(_AS_TEXT)


def at_each_byte(chars: Array, dtype: str) -> Array:
    """The value of that type which starts there."""
    return np.ndarray((len(chars) - np.dtype(dtype).itemsize + 1,), dtype, chars, strides=(1,))


class Block:
    """It is filled again and again, since fresh memory costs more than the work done in it."""

    def __init__(self) -> None:
        self._reserve(0)

    def _reserve(self, size: int) -> None:
        self._memory, self._scratch = np.zeros(_MARGIN + size + WORD, np.uint8), np.empty(size, np.uint8)

    def layouts(self, text: memoryview) -> tuple[Array, list[bytes]]:
        """Takes in the text. Gives each event's code, and the distinct events once every digit is a 9."""
        chars, braces = np.frombuffer(text, np.uint8), []
        if len(chars) > len(self._scratch):
            self._reserve(len(chars) + len(chars) // 8)
        self._text, self._values, self._work = text, self._memory[_MARGIN:][: len(chars)], self._scratch[: len(chars)]
        for start in range(0, len(chars), _CACHED_BYTES):
            own, values, work = (each[start : start + _CACHED_BYTES] for each in (chars, self._values, self._work))
            braces.append(np.packbits(own == _BRACE, bitorder="little"))
            np.maximum(np.subtract(own, np.uint8(_ZERO), out=values), _NINES[: len(own)], out=work)
        self.starts = np.concatenate([[0], _later_events(chars, np.concatenate(braces)), [len(chars)]], dtype=np.int32)
        return self._distinct()

    def shapes(self, masks: list[bytes]) -> tuple[Array, list[bytes]]:
        """Each event's code, and the distinct events once the digits that its mask clears are 0."""
        events = max(len(masks) * _CACHED_BYTES // len(self._work), 1)
        for first in range(0, len(masks), events):
            mask = np.frombuffer(b"".join(masks[first : first + events]), np.uint8)
            own = slice(start := int(self.starts[first]), start + len(mask))
            np.bitwise_and(self._values[own], mask, out=self._work[own])
        return self._distinct()

    def _distinct(self) -> tuple[Array, list[bytes]]:
        buffers = [None, pa.py_buffer(self.starts), pa.py_buffer(self._work)]
        coded = call_function("dictionary_encode", [pa.Array.from_buffers(pa.binary(), len(self.starts) - 1, buffers)])
        return numbers_from_arrow(coded.indices).astype(np.intp), coded.dictionary.to_pylist()

    def texts(self, starts: Array, ends: Array) -> list[memoryview]:
        return [self._text[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]

    def numbers(self, points: Array, digits: Array) -> tuple[Array, Array]:
        """The unsigned numbers of up to 19 digits that end at these places, and the word that follows each."""
        count = -(-int(digits.max()) // WORD)
        found = at_each_byte(self._memory[_MARGIN - WORD * count :], f"V{WORD * (count + 1)}")[points]
        *leading, following = found.view("<u8").reshape(len(points), -1).T
        total = np.zeros(len(points), np.uint64)
        for place, word in enumerate(reversed(leading)):
            word = word & _LAST_BYTES.take(digits - WORD * place, mode="clip")
            for width, lanes in ((1, 0x00FF00FF00FF00FF), (2, 0x0000FFFF0000FFFF), (4, 0xFFFFFFFF)):
                word *= np.uint64(1 + (10**width << 8 * width))  # joins neighbours into numbers of twice the digits
                word >>= np.uint64(8 * width)
                word &= np.uint64(lanes)
            total += word * np.uint64(10 ** (WORD * place))
        return total, following


def _later_events(chars: Array, brace_bits: Array) -> Array:
    """Each brace after the first that seems to open an object which is no key's value. Of 8 bytes, only the last."""
    groups = np.flatnonzero(brace_bits[1:] != 0) + 1
    braces = 8 * groups + _HIGHEST_BIT.take(brace_bits.take(groups))
    before, after = chars.take(braces - 1), chars.take(braces + 1, mode="clip")
    before = np.where(before == _SPACE, chars.take(braces - 2), before)
    events: Array = braces.compress(_OPENS_OBJECT.take(after) & ~_PRECEDES_VALUE.take(before))
    return events


def thousandths(following: Array, decimals: Array) -> Array:
    """From the word that starts at each number's point. Decimals past the third are left out."""
    word = following.view(np.int64) & _FIRST_DECIMALS.take(decimals, mode="clip")
    found: Array = (word >> 8 & 0xFF) * 100 + (word >> 16 & 0xFF) * 10 + (word >> 24)
    return found
