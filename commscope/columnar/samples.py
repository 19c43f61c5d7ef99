"""Classes of rows that keep their names from table to table, and samples whose percentiles survive being merged."""

from __future__ import annotations

import zlib

import numpy as np
from msgspec import Struct

from commscope.columnar.columns import Columns, Labels
from commscope.columnar.groupby import (
    NONE,
    Array,
    count_by,
    first_by,
    gather,
    group_ids,
    nearest_rank,
    order_by,
    scramble,
    sum_by,
)

_MOST_EXACT = 200_000  # values; of more, those that are nearly equal are replaced by their mean
_BINS_AN_OCTAVE = 256  # so those are within 0.3% of each other


class Classes(Struct, frozen=True):
    """Rows that agree in some columns."""

    ids: Array  # by row, dense
    keys: Array  # by class: a hash of its values, and so the same in any table

    @staticmethod
    def of(*columns: Array | Labels) -> Classes:
        ids, count = group_ids(*(own.codes if isinstance(own, Labels) else own for own in columns))
        first, keys = first_by(ids, count), np.zeros(count, np.int64)
        for column in columns:
            own = column[first]
            keys = scramble(keys + (own.map(_checksum) if isinstance(own, Labels) else own))
        return Classes(ids.astype(np.int32), keys)

    def among(self, keys: Array) -> Array:
        """By row: whether its class is one of these."""
        chosen: Array = np.isin(self.keys, keys)[self.ids]
        return chosen


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


class Samples(Columns, frozen=True):
    """How often each class had each value. Those of several tables are merged by `concat`."""

    key: Array
    tag: Array  # tells apart some of one class
    value: Array
    count: Array

    @staticmethod
    def of(classes: Classes, tag: Array, values: Array) -> Samples:
        is_exact = len(values) <= _MOST_EXACT
        bins = values if is_exact else (np.log2(np.maximum(values, 0.5)) * _BINS_AN_OCTAVE).astype(np.int64)
        ids, count = group_ids(classes.ids, tag, bins)
        first, counts = first_by(ids, count), count_by(ids, count)
        means = values[first] + sum_by(ids, values - values[first][ids], count) // counts
        return Samples(classes.keys[classes.ids[first]], tag[first], means, counts)

    def percentiles(self, ids: Array, count: int, *percents: int) -> list[Array]:
        """Nearest-rank, of groups of its rows; NONE for an empty group."""
        order, sizes = order_by(ids, self.value), sum_by(ids, self.count, count)
        reached, before = np.cumsum(self.count[order]), np.cumsum(sizes) - sizes
        places = (np.searchsorted(reached, before + nearest_rank(sizes, percent), "right") for percent in percents)
        return [gather(self.value[order], np.where(sizes > 0, place, NONE)) for place in places]
