"""Chosen columns of a table, whichever way it was stored."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Literal

import numpy as np
from msgspec import Struct

from commscope.base.errors import InputError
from commscope.columnar.columns import Labels
from commscope.columnar.groupby import Array
from commscope.model.notes import Note
from commscope.parsers.io.quoting import quoted_value

BLANK = int(np.iinfo(np.int64).min)
"""An empty cell in a column of numbers. Not NONE, so that a -1 in the file can be told from it."""


NS_PER_UNIT = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}
COARSEST_NS = 1000  # times less exact than a microsecond blur which kernels overlap

# A clock since 1970 has 19 digits in nanoseconds, of which a spreadsheet keeps 15 or 16.
NINETEEN_DIGITS_NS, SIXTEENTH_DIGIT_NS, FIFTEENTH_DIGIT_NS = 10**18, 10**3, 10**4
ENOUGH_TO_JUDGE = 8  # rows; so many start times do not all end in zeros by chance
ROUNDED = (
    "has start times that a spreadsheet rounded to 15 digits, which is 10 µs; "
    "use the original file, or format the column as text before saving it"
)


ColumnType = Literal["text", "verbatim", "whole", "ns", "us", "ms", "s"]
"""Text is trimmed and N/A is null, unless it is verbatim. A unit asks for times in that unit, as nanoseconds."""


Chooser = Callable[[list[str]], Mapping[str, ColumnType] | None]
"""Given the `column_key` of each cell of a row: the columns to read, or None if the row is not the header.

Columns that the file lacks are ignored.
"""


@lru_cache(maxsize=256)
def column_key(title: str) -> str:
    """`Start Time(us)` gives `start_time_us`."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z][a-z])", "_", re.sub("(?i)\u03bc", "u", title))
    return re.sub(r"[\W_]+", "_", spaced.lower()).strip("_")


class Sheet(Struct, frozen=True):
    """The chosen columns, by key. Numbers are int64 with BLANK for none; `cells.nulls_as_none` turns that to NONE."""

    length: int
    texts: dict[str, Labels]
    numbers: dict[str, Array]
    notes: list[Note]
    where: Callable[[int], str]  # "line 12" for a row


def has_fifteen_digits(start_ns: Array, duration_ns: Array) -> bool:
    """Whether the starts end at their 15th digit, neither sooner nor later, though most durations are finer."""
    if len(start_ns) < ENOUGH_TO_JUDGE or start_ns.min() < NINETEEN_DIGITS_NS or np.any(start_ns % FIFTEENTH_DIGIT_NS):
        return False
    finer = int(np.count_nonzero(duration_ns % FIFTEENTH_DIGIT_NS))
    return bool(np.any(start_ns % (10 * FIFTEENTH_DIGIT_NS))) and 2 * finer >= len(duration_ns)


def bad_value(label: str, where: str, key: str, value: object, cause: str) -> InputError:
    return InputError(label, f"has {key} {quoted_value(value)} on {where}, {cause}")
