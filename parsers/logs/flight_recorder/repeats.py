"""Loads only those entries of a pickled dump that differ from all before them in more than their numbers.

A ring holds the same few calls over and over, each time with another sequence number and other times. Those are read
straight from the bytes. Nothing is refused here: whatever is unusual is left to be loaded whole.
"""

import pickle
from collections import defaultdict
from itertools import count
from typing import Any

import numpy as np
from msgspec import Struct

from commscope.columnar.groupby import NONE, Array, first_by
from commscope.parsers.common.limits import WHOLE_NUMBER_LIMIT
from commscope.parsers.logs.flight_recorder.opcodes import Opcodes, among
from commscope.parsers.logs.flight_recorder.unpickle import load_plain

_LEAST_BYTES = 16 << 10  # a smaller dump is loaded before its repeats are found
_MOST_BYTES = 64 << 20  # finding them takes ten times as much memory
_MOST_KEPT = 0.75  # of the entries; with more, leaving out the rest costs more than it saves
_ENTRY_DEPTH = 2  # open marks: those of the dump and of its list of entries
_TAG = "#"  # a key added to each entry that is loaded: its place in the file, and the keys of its numbers
_TAG_OPENING = pickle.SHORT_BINUNICODE + b"\x01" + _TAG.encode() + pickle.MARK + pickle.BININT

_GETS, _PUTS = pickle.BINGET + pickle.LONG_BINGET, pickle.BINPUT + pickle.LONG_BINPUT
_NUMBERS = pickle.BININT1 + pickle.BININT2 + pickle.BININT + pickle.LONG1 + pickle.BINFLOAT
_CLOSERS = pickle.SETITEMS + pickle.APPENDS + pickle.TUPLE


class Repeats(Struct, frozen=True):
    like: Array  # by entry: which of those that were loaded it repeats
    keys: list[tuple[str, ...]]  # by loaded entry: the keys whose numbers may differ in its repeats
    values: Array  # those numbers, entry after entry; NONE for a float
    first: Array  # by entry: where its numbers begin

    def numbers(self, key: str) -> tuple[Array, Array]:
        """The entries in which this key's number may differ, and what it is there."""
        place = np.array([keys.index(key) if key in keys else NONE for keys in self.keys])[self.like]
        rows = np.flatnonzero(place >= 0)
        return rows, self.values[self.first[rows] + place[rows]]


def load_distinct(data: bytes) -> tuple[dict[str, Any], Repeats] | None:
    """The dump with only its distinct entries, and how they make up all of them."""
    opcodes = Opcodes.of(data) if _LEAST_BYTES <= len(data) <= _MOST_BYTES else None
    if opcodes is None:
        return None
    begins, ends, numbers, values = _dictionaries(opcodes)
    like = _first_alike(opcodes, begins, ends, numbers)
    is_kept = like == np.arange(len(like))
    is_kept[1:] |= begins[1:] != ends[:-1] + 1  # so that one left out lies in the same list as the one before it
    kept, first = np.flatnonzero(is_kept), np.searchsorted(numbers, begins)
    if len(kept) >= _MOST_KEPT * len(like):
        return None
    try:
        content = load_plain(_shortened(opcodes, begins, ends, is_kept, numbers))
        tags = [entry.pop(_TAG) for entry in content["entries"]]
        places, keys = [tag[0] for tag in tags], [tag[1:] for tag in tags]
        low, high = places[0], np.append(kept, len(like))[np.searchsorted(kept, places[-1]) + 1]
        if places != kept[(kept >= low) & (kept < high)].tolist() or like[low:high].min() < low:
            return None
        for entry, place, own in zip(content["entries"], places, keys, strict=True):
            loaded = [NONE if type(entry[key]) is float else entry[key] for key in dict.fromkeys(own)]
            if loaded != values[first[place] : first[place] + len(own)].tolist():
                return None
    except (ValueError, EOFError, LookupError, TypeError, AttributeError):
        return None
    return content, Repeats(np.searchsorted(places, like[low:high]), keys, values, first[low:high])


def _dictionaries(opcodes: Opcodes) -> tuple[Array, Array, Array, Array]:
    """Of those as deep as entries: their first and last opcodes, the opcodes of their own numbers, and the values."""
    codes = opcodes.codes
    marks = np.flatnonzero(among(codes, pickle.MARK + _CLOSERS))
    opens = codes[marks] == ord(pickle.MARK)
    depth = np.cumsum(np.where(opens, 1, -1))
    edges = marks[depth - opens == _ENTRY_DEPTH]
    opening, ends = edges[: len(edges) - 1 : 2], edges[1::2]
    begins = opening - 1 - among(codes[opening - 1], _PUTS + pickle.MEMOIZE)
    chosen = (codes[begins] == ord(pickle.EMPTY_DICT)) & (codes[ends] == ord(pickle.SETITEMS))
    after_key = among(codes[:-2], _GETS) & among(codes[1:-1], _NUMBERS)
    is_own = np.repeat(np.append(0, depth) == _ENTRY_DEPTH + 1, np.diff(marks, prepend=0, append=len(codes)))
    numbers = np.flatnonzero(is_own[1:-1] & after_key & among(codes[2:], _GETS + pickle.SETITEMS)) + 1
    values, is_float = opcodes.integers(numbers), codes[numbers] == ord(pickle.BINFLOAT)
    plain = is_float | ((values >= 0) & (values < WHOLE_NUMBER_LIMIT))
    return begins[chosen], ends[chosen], numbers[plain], np.where(is_float, NONE, values)[plain]


def _first_alike(opcodes: Opcodes, begins: Array, ends: Array, numbers: Array) -> Array:
    """For each dictionary, the first with the same bytes but for its numbers and its places in the memo."""
    text = opcodes.blanked(np.concatenate([numbers, np.flatnonzero(among(opcodes.codes, _PUTS))]))
    seen: defaultdict[bytes, int] = defaultdict(count().__next__)
    bounds = zip(opcodes.at[begins].tolist(), opcodes.at[ends].tolist(), strict=True)
    ids = np.array([seen[text[begin:end]] for begin, end in bounds], np.int64)
    first: Array = first_by(ids, len(seen))[ids]
    return first


def _shortened(opcodes: Opcodes, begins: Array, ends: Array, is_kept: Array, numbers: Array) -> bytes:
    """The pickle with the other dictionaries cut out, and those that are kept tagged."""
    data, at = opcodes.data, opcodes.at
    runs = np.flatnonzero(np.diff(~is_kept, prepend=False, append=False))
    cut_from, cut_to = at[begins[runs[::2]]], at[ends[runs[1::2] - 1] + 1]
    edits = [(begin, end, b"") for begin, end in zip(cut_from.tolist(), cut_to.tolist(), strict=True)]
    # MEMOIZE takes the next free place, which the cuts would change.
    puts = at[np.flatnonzero(opcodes.codes == ord(pickle.MEMOIZE))]
    for place in np.flatnonzero(np.searchsorted(cut_from, puts) == np.searchsorted(cut_to, puts)).tolist():
        edits.append((int(puts[place]), int(puts[place]) + 1, pickle.LONG_BINPUT + place.to_bytes(4, "little")))
    kept = np.flatnonzero(is_kept)
    columns = (kept, at[ends[kept]], np.searchsorted(numbers, begins[kept]), np.searchsorted(numbers, ends[kept]))
    key_from, key_to = at[numbers - 1], at[numbers]
    for place, end, low, high in zip(*(column.tolist() for column in columns), strict=True):
        keys = [data[a:b] for a, b in zip(key_from[low:high].tolist(), key_to[low:high].tolist(), strict=True)]
        edits.append((end, end, b"".join([_TAG_OPENING, place.to_bytes(4, "little"), *keys, pickle.TUPLE])))
    parts: list[bytes] = []
    done = 0
    for begin, end, text in sorted(edits):
        parts += (data[done:begin], text)
        done = end
    return b"".join([*parts, data[done:]])
