"""Where the opcodes of a pickle of plain data lie, found without running it."""

from __future__ import annotations

import pickle
from functools import reduce
from operator import or_

import numpy as np
from msgspec import Struct

from commscope.columnar.groupby import NONE, Array

# By size with the operand. Text and long integers are longer by the length that their operand states.
_SIZED = {1: b"(]})tN\x85\x86\x87\x88\x89eusa\x94", 2: b"hKq\x80\x8a\x8c", 3: b"M", 5: b"JjrX", 9: b"G\x95"}
_SIZES = bytes(next((size for size, codes in _SIZED.items() if code in codes), 0) for code in range(256))
_STATING_LENGTH = pickle.BINUNICODE + pickle.SHORT_BINUNICODE + pickle.LONG1
_WORD_BYTES = 8
_MASKS = np.array([(1 << 8 * size) - 1 for size in range(_WORD_BYTES + 1)], np.uint64).view(np.int64)
_FEW_WALKS = 100  # a step of numpy costs as much for fewer
_MOST_STEPS_A_BYTE = 4  # of all walks together; a dump takes one, unless some of its lists are far longer than others


def among(codes: Array, chosen: bytes) -> Array:
    """For so few, several times quicker than `np.isin`."""
    found: Array = reduce(or_, (codes == code for code in chosen))
    return found


def _words(buffer: bytes | bytearray) -> Array:
    """The eight bytes from each byte on."""
    return np.ndarray((len(buffer) - _WORD_BYTES + 1,), "<i8", buffer, strides=(1,))


class Opcodes(Struct, frozen=True):
    data: bytes  # padded, so that a word can be read at any opcode
    at: Array  # the last is STOP
    codes: Array

    @staticmethod
    def of(data: bytes) -> Opcodes | None:
        """None if it is cut short, has an opcode that plain data does not need, or has few dictionaries."""
        data += bytes(2 * _WORD_BYTES)
        octets = np.frombuffer(data, np.uint8)
        sizes = np.frombuffer(data.translate(_SIZES), np.uint8).astype(np.int32)  # as if each byte were an opcode
        rows = np.flatnonzero(among(octets, _STATING_LENGTH))
        lengths = _words(data)[rows + 1] & _MASKS[sizes[rows] - 1]
        sizes[rows] = np.where(rows + sizes[rows] + lengths < len(data), sizes[rows] + lengths, 0)
        at = _follow(sizes, np.append(0, np.flatnonzero(octets == ord(pickle.SETITEMS))))
        if at is None or octets[at[-1]] != ord(pickle.STOP):
            return None
        return Opcodes(data, at, octets.take(at))

    def _operands(self, opcodes: Array) -> tuple[Array, Array]:
        """Where those of numbers and memo places begin, and their sizes."""
        begins = self.at[opcodes] + 1 + (self.codes[opcodes] == ord(pickle.LONG1))
        return begins, self.at[opcodes + 1] - begins

    def integers(self, opcodes: Array) -> Array:
        """NONE for one that is negative, or longer than a word."""
        begins, sizes = self._operands(opcodes)
        is_signed = among(self.codes[opcodes], pickle.BININT + pickle.LONG1) & (sizes > 0)
        is_negative = is_signed & (np.frombuffer(self.data, np.int8)[begins + sizes - 1] < 0)
        values = _words(self.data)[begins] & _MASKS.take(sizes, mode="clip")
        return np.where(is_negative | (sizes > _WORD_BYTES), NONE, values)

    def blanked(self, opcodes: Array) -> bytes:
        """The pickle with zeros for the operands of these."""
        text, (begins, sizes) = np.frombuffer(self.data, np.uint8).copy(), self._operands(opcodes)
        for size in np.flatnonzero(np.bincount(sizes)[1:]) + 1:
            np.ndarray((len(text) - size + 1,), f"S{size}", text, strides=(1,))[begins[sizes == size]] = b""
        return text.tobytes()


def _follow(sizes: Array, starts: Array) -> Array | None:
    """The opcodes from the first start to one of size 0. The other starts are guesses at opcodes, in order.

    A walk from each goes on until it lands on another, all at once. A guess was right if a right walk landed on it.
    """
    steps = [starts, starts + sizes[starts]]
    sizes[starts] = 0
    while (size := sizes.take(steps[-1])).any():
        if len(steps) * max(len(starts), _FEW_WALKS) > _MOST_STEPS_A_BYTE * len(sizes):
            return None
        steps.append(steps[-1] + size)
    ends = steps[-1]
    following = np.searchsorted(starts, ends).clip(max=len(starts) - 1)
    leads_to, right = np.where((starts[following] == ends) & (ends > starts), following, NONE).tolist(), [0]
    while (walk := leads_to[right[-1]]) != NONE:
        right.append(walk)
    is_opcode, walks = np.zeros(len(sizes), bool), np.array(right)
    for step in steps:
        is_opcode[step.take(walks)] = True
    return np.flatnonzero(is_opcode)
