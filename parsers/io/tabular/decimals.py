"""Numbers as people and spreadsheets write them: with either decimal mark, thousands separators, or an exponent."""

import re
from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import Any

from commscope.columnar.groupby import Array
from commscope.model.arrow_io import numbers_from_arrow
from commscope.model.events import LATEST_NS
from commscope.parsers.io.tabular.sheet import COARSEST_NS, NS_PER_UNIT

TOO_LARGE = "which is too large; check the unit"
NOT_WHOLE = "which is not a whole number; correct it"
_AMBIGUOUS = (
    "whose mark may be a decimal one or part thousands; save numbers with no thousands separator, or with four decimals"
)
_GROUPING = "[ '_\u00a0\u202f\u2009\u2019]"
_LONGEST_NUMBER = 100  # characters; the pattern of a number is slow to fail on a long cell
# 2e+05 is a round number as R writes it. 1.73641E+15 and 1.7E+18 are what a spreadsheet left of a clock.
_MOST_ROUND_DIGITS, _LEAST_CLOCK = 2, 10**12


def matches(column: Any, pattern: str, null: bool = False) -> Array:
    import pyarrow.compute as pc

    found = numbers_from_arrow(pc.match_substring_regex(column, pattern).cast("int8"))
    mask: Array = found != 0 if null else found == 1
    return mask


def characters(column: Any) -> bytes:
    """All that a chunked column of text holds, end to end."""
    return b"".join(chunk.buffers()[2] or b"" for chunk in column.chunks)


def parse(text: str, unit: str | None, mark: str | None) -> int:
    """One time in `unit` as nanoseconds, or with no unit a whole number. A ValueError says why not."""
    text = text.removeprefix("'").removeprefix('="').removesuffix('"').replace("\u2212", "-")  # kept as text in Excel
    if mark is None and re.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", text):
        raise ValueError(_AMBIGUOUS)
    thousands = f"(?:{_GROUPING}|[{'.' if mark == ',' else ','}])"
    whole = rf"[1-9]\d{{0,2}}(?:{thousands}\d{{2,3}})*{thousands}\d{{3}}|\d*"
    number = rf"([+-]?)({whole})(?:[{mark or '.'}](\d*))?(?:[eE]([+-]?\d{{1,3}}))?"
    match = len(text) < _LONGEST_NUMBER and re.fullmatch(number, text)
    if not match or not (match[2] or match[3]):
        raise ValueError(f"which is not a number; write digits only{f', in {unit}' if unit else ''}")
    digits = re.sub(r"\D", "", match[2]) + (match[3] or "")
    last_place = Decimal(10) ** (int(match[4] or 0) - len(match[3] or "")) * NS_PER_UNIT[unit or "ns"]
    value = int(match[1] + digits) * last_place
    if abs(value) >= LATEST_NS:
        raise ValueError(TOO_LARGE)
    is_round = len(digits) <= _MOST_ROUND_DIGITS and abs(value) < _LEAST_CLOCK
    if value and last_place > (COARSEST_NS if unit else 1) and not is_round:
        raise ValueError(
            "which has lost digits to scientific notation; use the original file, or format the column as text "
            "before saving it from a spreadsheet"
        )
    if not unit and value != round(value):
        raise ValueError(NOT_WHOLE)
    return round(value)


def proven_mark(column: Any) -> str | None:
    """The decimal mark of a column of text, if some value can be read only one way."""
    for mark, other in (".,", ",."):
        unlike_thousands = rf"[{mark}](\d{{1,2}}|\d{{4,}})([eE\s]|$)|(\d{{4}}|^\W*0)[{mark}]|[{mark}]\d+[eE]"
        if matches(column, rf"{unlike_thousands}|[{other}]\d{{3}}[.,]\d").any():
            return mark
    return None


class Marks:
    """The decimal mark of each column, as the file's values show it. No locale is guessed.

    Each column has its own, since a spreadsheet rewrites the columns that it took for numbers and leaves the others.
    """

    def __init__(self, separator: str, whole: Collection[str]) -> None:
        self._whole = whole
        self._standard = {"."} if separator == "," else set()  # where commas part the cells, a point parts no thousands
        self._proven: dict[str, str] = {}
        self._in_use: dict[str, str] = {}  # rows have been read by it, so it cannot change
        self._grouped = False  # some value surely has its thousands parted

    def of(self, columns: Mapping[str, Any]) -> dict[str, str | None]:
        """For the next rows. None where 1,234 could be read two ways."""
        texts = {key: characters(column) for key, column in columns.items()}
        seen = {key: {mark for mark in ".," if mark.encode() in text} for key, text in texts.items()}
        marked = [key for key in columns if seen[key]]
        self._proven |= {key: mark for key in marked if key not in self._proven and (mark := proven_mark(columns[key]))}
        if set(marked) - self._proven.keys():
            self._grouped |= any(matches(columns[key], r"[.,]\d{3}[.,]\d").any() for key in marked)
        shared = set(self._proven.values()) or (self._standard if all(own <= {"."} for own in seen.values()) else set())
        for key in marked:
            # The other columns' mark may settle that 1,234 is a fraction. To make it a thousand takes more evidence.
            is_settled = len(shared) == 1 and (seen[key] == shared or self._grouped or key in self._whole)
            if mark := self._proven.get(key) or (min(shared) if is_settled else None):
                self._in_use.setdefault(key, mark)
        return {key: self._in_use.get(key) for key in columns}
