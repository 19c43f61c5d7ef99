"""Group-by on numpy arrays. Group ids are dense: 0 to count - 1."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

NONE = -1
"""An unknown or absent whole number. It becomes null on the way out."""

_KEY_ROOM = 2**62  # packed keys stay below this, so that they cannot overflow
_MOST_SPARSE = 4  # possible keys a row; past that, sorting is quicker than a table of them all
_FEW_KINDS = 4096  # a search among so few stays in the cache
_FEW_RUNS = 64  # of sorted keys; merging so few is quicker than sorting anew
_SMALL_TABLE = 1024  # always quicker


def pack(*columns: Array) -> Array:
    """One non-negative int64 a row that sorts as the columns do, the first being the most significant."""
    return _packed(columns)[0]


def _packed(columns: Sequence[Array]) -> tuple[Array, int]:
    """And a number above every key."""
    key, room = np.zeros(len(columns[0]), np.int64), 1
    if not len(key):
        return key, room
    for column in columns:
        low = int(column.min())
        width = int(column.max()) - low + 1
        if width == 1:
            continue
        if room * width > _KEY_ROOM and room > len(key):
            key, room = _dense(key)
        if room * width > _KEY_ROOM:
            (column, width), low = _dense_by_sorting(column), 0
        if room > 1:
            key *= width
        np.add(key, column, out=key, dtype=np.int64)  # this may wrap around, and the next line then wraps back
        if low:
            key -= low
        room *= width
    return key, room


def _stable_order(key: Array, room: int) -> Array:
    """numpy's stable sort is quick on short numbers and on a few sorted runs. Its other sort is ten times quicker."""
    descents = np.count_nonzero(key[1:] < key[:-1])
    if not descents:
        return np.arange(len(key))
    bits = len(key).bit_length()
    if room <= 1 << 16:
        key = key.astype(np.uint8 if room <= 1 << 8 else np.uint16)
    elif descents > _FEW_RUNS and room << bits <= _KEY_ROOM:
        key = key << bits
        key |= np.arange(len(key))
        key.sort()
        key &= (1 << bits) - 1
        return key
    return np.argsort(key, kind="stable")


def _dense_by_sorting(values: Array, room: int = _KEY_ROOM) -> tuple[Array, int]:
    is_narrow = room << len(values).bit_length() <= _KEY_ROOM
    if not is_narrow and len(kinds := distinct(values)) <= _FEW_KINDS:  # as hashes of kernels are
        return np.searchsorted(kinds, values), len(kinds)
    order = _stable_order(values, room) if is_narrow else np.argsort(values)
    numbers = np.cumsum(run_starts(values[order])) - 1
    ids = np.empty(len(values), np.int64)
    ids[order] = numbers
    return ids, int(numbers[-1]) + 1


def _dense(key: Array) -> tuple[Array, int]:
    top = int(key.max())
    if top > _MOST_SPARSE * len(key) + _SMALL_TABLE:
        return _dense_by_sorting(key, top + 1)
    used = np.zeros(top + 1, bool)
    used[key] = True
    taken = np.flatnonzero(used)
    if len(taken) == len(used):
        return key, len(taken)
    numbers = np.empty(len(used), np.int64)
    numbers[taken] = np.arange(len(taken))
    return numbers[key], len(taken)


def group_ids(*columns: Array) -> tuple[Array, int]:
    """Each row's group, numbered in sorted order of the columns, and the number of groups."""
    key = pack(*columns)
    return _dense(key) if len(key) else (key, 0)


def order_by(*columns: Array) -> Array:
    """The stable sorting order."""
    return _stable_order(*_packed(columns))


def run_starts(*columns: Array) -> Array:
    """True where a row differs from the one before it."""
    starts = np.zeros(len(columns[0]), bool)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return starts


def distinct(values: Array) -> Array:
    """Sorted. Several times quicker than `np.unique`, which hashes."""
    ordered = values.copy()
    ordered.sort()
    differs = ordered[1:] != ordered[:-1]
    found: Array = ordered if np.count_nonzero(differs) == len(differs) else ordered[np.concatenate([[True], differs])]
    return found


def ordinals(*columns: Array) -> Array:
    """For each row, how many equal rows come before it."""
    key, room = _packed(columns)
    order = _stable_order(key, room)
    index = np.arange(len(key))
    result = np.empty(len(key), np.int64)
    result[order] = index - np.maximum.accumulate(np.where(run_starts(key[order]), index, 0))
    return result


def count_by(ids: Array, count: int) -> Array:
    return np.bincount(ids, minlength=count)


def _fold(fold: np.ufunc, ids: Array, values: Array, count: int, start: float) -> Array:
    values = values.astype(np.float64 if values.dtype.kind == "f" else np.int64, copy=False)
    if count == 1 and values.dtype.kind == "i":
        return np.array([fold.reduce(values, initial=start)])
    result = np.full(count, start, values.dtype)
    fold.at(result, ids, values)
    return result


def sum_by(ids: Array, values: Array, count: int) -> Array:
    """Exact for integers, unlike `bincount` with weights."""
    return _fold(np.add, ids, values, count, 0)


def min_by(ids: Array, values: Array, count: int) -> Array:
    """An empty group gets the largest int64."""
    return _fold(np.minimum, ids, values, count, np.iinfo(np.int64).max)


def max_by(ids: Array, values: Array, count: int) -> Array:
    """An empty group gets the smallest int64."""
    return _fold(np.maximum, ids, values, count, np.iinfo(np.int64).min)


def first_by(ids: Array, count: int) -> Array:
    """The first row of each group, or NONE."""
    first = min_by(ids, np.arange(len(ids)), count)
    return np.where(first < len(ids), first, NONE)


def count_distinct_by(ids: Array, values: Array, count: int) -> Array:
    """How many different values each group has."""
    return count_by(ids[first_by(*group_ids(ids, values))], count)


def argmin_by(ids: Array, values: Array, count: int) -> Array:
    """The first row that holds each group's least value, or NONE."""
    least = np.flatnonzero(values == min_by(ids, values, count)[ids])
    return gather(least, first_by(ids[least], count))


def percentiles_by(ids: Array, values: Array, count: int, *percents: int) -> list[Array]:
    """Nearest-rank percentiles of each group's integer values; NONE for an empty group."""
    sizes = count_by(ids, count)
    ordered = _sorted_by(ids, values, count)
    begins = np.cumsum(sizes) - sizes
    return [gather(ordered, np.where(sizes > 0, begins + nearest_rank(sizes, p), NONE)) for p in percents]


def _sorted_by(ids: Array, values: Array, count: int) -> Array:
    low = int(values.min(initial=0))
    bits = (int(values.max(initial=0)) - low).bit_length()
    if count << bits > _KEY_ROOM:
        return values[np.argsort(pack(ids, values))]
    key = np.left_shift(ids, bits, dtype=np.int64)  # sorting the keys themselves is quicker than finding their order
    key += values - low
    key.sort()
    key &= (1 << bits) - 1
    ordered: Array = key + low
    return ordered


def median_by(ids: Array, values: Array, count: int) -> Array:
    """Of two middle values this is the lower, so one slow rank of two is measured against the other."""
    return percentiles_by(ids, values, count, 50)[0]


def nearest_rank(size: Any, percent: int) -> Any:
    """The index of a percentile among `size` sorted values."""
    return np.maximum((size * percent + 99) // 100 - 1, 0)


def percentile(values: Array, percent: int) -> Any:
    index = nearest_rank(len(values), percent)
    return np.partition(values, index)[index].item()


def gather(values: Array, rows: Array, missing: Any = NONE) -> Array:
    """`values[rows]`, with `missing` where a row is NONE."""
    if not len(values):
        return np.full(rows.shape, missing, values.dtype)
    return np.where(rows >= 0, values.take(rows, axis=0) if values.flags.c_contiguous else values[rows], missing)


def last_at_or_before(groups: Array, values: Array, query_groups: Array, query_values: Array) -> Array:
    """For each query, the row of its group with the greatest value not above its own, or NONE. Ties give the last."""
    if not len(groups) or not len(query_groups):
        return np.full(len(query_groups), NONE)
    key, room = _packed([np.concatenate([groups, query_groups]), np.concatenate([values, query_values])])
    known, asked = key[: len(groups)], key[len(groups) :]
    order = _stable_order(known, room)
    rows = gather(order, np.searchsorted(known[order], asked, "right") - 1)
    return np.where(gather(groups, rows) == query_groups, rows, NONE)


def lookup(keys: tuple[Array, ...], queries: tuple[Array, ...]) -> Array:
    """For each query, the first row with equal keys, or NONE."""
    if not len(keys[0]) or not len(queries[0]):
        return np.full(len(queries[0]), NONE)
    ids, count = group_ids(*(np.concatenate(pair) for pair in zip(keys, queries, strict=True)))
    size = len(keys[0])
    found: Array = first_by(ids[:size], count)[ids[size:]]
    return found


def spans_of(begins: Array, sizes: Array) -> Array:
    """`arange(begin, begin + size)` for each pair, end to end."""
    rows: Array = (begins + sizes - sizes.cumsum()).repeat(sizes)
    rows += np.arange(len(rows))
    return rows


def scramble(values: Array) -> Array:
    """A 64-bit hash of each integer. Sums of these identify a multiset."""
    mixed = (values.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed ^= mixed >> np.uint64(31)
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> np.uint64(29)
    return mixed.view(np.int64)
