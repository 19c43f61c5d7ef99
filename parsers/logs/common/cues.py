"""Tells which of many short texts a block holds, in one pass. A search for each takes several times as long."""

from functools import cache

import numpy as np

from commscope.columnar.groupby import Array

_WORD = 4  # bytes that are hashed together, at every second byte; a shorter cue than 5 bytes is always searched for
_BITS = 17  # of a hash: the table fits the processor's cache, and a block of a log fills little of it
_MIXER = np.uint32(2654435761)  # Knuth's multiplicative hash
_PIECE_BYTES = 1 << 15  # its temporary arrays are small enough for malloc to reuse; less is simply searched


def _hashes(text: bytes | memoryview, offset: int) -> Array:
    words = np.frombuffer(text[offset:], np.uint32, max(len(text) - offset, 0) // _WORD) * _MIXER
    words >>= 32 - _BITS
    return words.astype(np.intp)


@cache
def _signatures(cue: bytes) -> list[list[int]]:
    """The hashes that it leaves if it starts at an even byte, and at an odd one."""
    return [[*_hashes(cue, odd).tolist(), *_hashes(cue, odd + 2).tolist()] for odd in (0, 1)]


def _seen(block: bytes) -> bytes:
    view, seen = memoryview(block), np.zeros(1 << _BITS, bool)
    for start in range(0, len(block), _PIECE_BYTES):
        for offset in (0, 2):
            seen[_hashes(view[start : start + _PIECE_BYTES + 2], offset)] = True
    return seen.tobytes()


class Cues:
    """`cue in Cues(block)` is `cue in block`."""

    def __init__(self, block: bytes) -> None:
        self.block = block
        self._seen = _seen(block) if len(block) > _PIECE_BYTES else b""

    def __contains__(self, cue: bytes) -> bool:
        seen = self._seen
        return (
            not seen or any(all(map(seen.__getitem__, hashes)) for hashes in _signatures(cue))
        ) and cue in self.block
