"""Tables as structs of equally long columns, which the type checker can follow."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeGuard, TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple, replace

from commscope.columnar.groupby import NONE, Array, gather

T = TypeVar("T", bound="Columns")


def constant(value: int, length: int, dtype: Any = np.int64) -> Array:
    """A read-only column of one value that takes no memory, and takes none after `take` or `concat` either."""
    return np.ndarray((length,), dtype, np.array(value, dtype).tobytes(), strides=(0,))  # broadcast_to is slower


def lean(column: Array) -> Array:
    """The same values, taking no memory if they are all zero."""
    return column if column.any() else constant(0, len(column), column.dtype)


def _is_constant(column: Array) -> bool:
    return column.strides == (0,) and len(column) > 0


def is_null(column: Array | Labels) -> bool:
    """Whether it is the constant that stands for a column that the input lacks."""
    values = column.codes if isinstance(column, Labels) else column
    return _is_constant(values) and bool(values[0] == NONE)


class _PickledConstant:
    """Unpickles as the constant column, which pickle would write out row by row."""

    def __init__(self, column: Array) -> None:
        self._arguments = (column[0], len(column), column.dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return constant, self._arguments


def _pickled(table: Struct) -> tuple[Any, ...]:
    columns = astuple(table)
    return type(table), (
        *(_PickledConstant(c) if isinstance(c, np.ndarray) and _is_constant(c) else c for c in columns),
    )


def _take(column: Array, rows: Array | slice) -> Array:
    if isinstance(rows, np.ndarray) and _is_constant(column):
        return constant(column[0], int(np.count_nonzero(rows)) if rows.dtype == bool else len(rows), column.dtype)
    return column.take(rows, axis=0) if column.ndim > 1 and _are_indexes(rows) else column[rows]


def _are_indexes(rows: Array | slice) -> TypeGuard[Array]:
    return isinstance(rows, np.ndarray) and rows.dtype != bool


def _concat(parts: Sequence[Array]) -> Array:
    filled = [part for part in parts if len(part)] or parts[:1]
    if all(_is_constant(part) and part[0] == filled[0][0] for part in filled):
        return constant(filled[0][0], sum(map(len, filled)), filled[0].dtype)
    return filled[0] if len(filled) == 1 else np.concatenate(filled)


class Labels(Struct, frozen=True):
    """A column of text, as codes into distinct values. The code NONE is null."""

    codes: Array
    values: Sequence[str]

    __reduce__ = _pickled

    @staticmethod
    def of(texts: Iterable[str | None]) -> Labels:
        index: dict[str, int] = {}
        codes = [NONE if text is None else index.setdefault(text, len(index)) for text in texts]
        return Labels(np.array(codes, np.int32), list(index))

    @staticmethod
    def repeat(text: str | None, length: int) -> Labels:
        return Labels(constant(NONE if text is None else 0, length, np.int32), [] if text is None else [text])

    @staticmethod
    def concat(parts: Sequence[Labels]) -> Labels:
        if all(part.values is parts[0].values for part in parts):
            return Labels(_concat([part.codes for part in parts]), parts[0].values)
        merged = Labels.of(value for part in parts for value in part.values)
        tables = np.split(merged.codes, np.cumsum([len(part.values) for part in parts])[:-1])
        recoded = [_take_or_null(table, part.codes) for table, part in zip(tables, parts, strict=True)]
        return Labels(_concat(recoded), merged.values)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Array | slice) -> Labels:
        return Labels(_take(self.codes, rows), self.values)

    def gather(self, rows: Array) -> Labels:
        """Like indexing, with null where a row is NONE."""
        return Labels(_take_or_null(self.codes, rows), self.values)

    def at(self, row: Any) -> str | None:
        code = self.codes[row]
        return self.values[code] if code >= 0 else None

    def tolist(self) -> list[str | None]:
        return [self.values[code] if code >= 0 else None for code in self.codes.tolist()]

    def map(self, function: Callable[[str], Any], null: Any = NONE, dtype: Any = np.int64) -> Array:
        """A number for each row, at one call for each distinct value."""
        table = np.array([*map(function, self.values), null], dtype)
        if _is_constant(self.codes) or (table.dtype != object and np.all(table == table[-1])):
            return np.full(len(self), table[self.codes[0] if len(self) else -1], dtype)
        return table.take(self.codes)

    def test(self, predicate: Callable[[str], object]) -> Array:
        return self.map(lambda value: bool(predicate(value)), False, bool)

    def rename(self, function: Callable[[str], str | None]) -> Labels:
        return Labels.of(map(function, self.values)).gather(self.codes)

    def otherwise(self, other: Labels) -> Labels:
        """These labels, and the other's where these are null."""
        if is_null(self) or is_null(other):
            return other if is_null(self) else self
        both = Labels.concat([self, other])
        return Labels(np.where(self.codes >= 0, both.codes[: len(self)], both.codes[len(self) :]), both.values)

    def sort_keys(self) -> Array:
        """Numbers that sort as the texts do."""
        return gather(np.argsort(np.argsort(np.array(self.values, object))), self.codes)

    def compact(self) -> Labels:
        """Without the values that no row uses."""
        used = np.zeros(len(self.values) + 1, bool)
        used[self.codes[:1] if _is_constant(self.codes) else self.codes] = True
        if (used := used[:-1]).all():
            return self
        values = [self.values[code] for code in np.flatnonzero(used).tolist()]
        return Labels(_take_or_null(np.cumsum(used) - 1, self.codes), values)


def _take_or_null(codes: Array, rows: Array) -> Array:
    table = np.concatenate([codes, [NONE]], dtype=np.int32, casting="unsafe")
    if not (table >= 0).any() or _is_constant(rows):
        return constant(table[rows[0]] if len(rows) else NONE, len(rows), np.int32)
    is_identity = len(codes) < len(rows) and np.array_equal(codes, np.arange(len(codes)))
    return rows.astype(np.int32, copy=False) if is_identity else table.take(rows)


class Columns(Struct, frozen=True):
    """Base of a table. Each field is an Array or Labels."""

    __reduce__ = _pickled

    def __len__(self) -> int:
        return len(getattr(self, self.__struct_fields__[0]))

    def take(self: T, rows: Array | slice) -> T:
        """The rows at these indexes, or where a mask is true."""
        if isinstance(rows, np.ndarray):  # numpy would do this for each column
            rows = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.intp, copy=False)
        return type(self)(*(c[rows] if isinstance(c, Labels) else _take(c, rows) for c in astuple(self)))

    def replace(self: T, **columns: Any) -> T:
        return replace(self, **columns)

    @classmethod
    def concat(cls: type[T], parts: Sequence[T]) -> T:
        """At least one table, end to end."""
        columns = zip(*map(astuple, parts), strict=True)
        return cls(*(Labels.concat(same) if isinstance(same[0], Labels) else _concat(same) for same in columns))
