"""A stored record as a Python object: each key is an attribute, and each list of rows a DataFrame."""

from __future__ import annotations

import typing
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

import msgspec

from commscope.reports.json import render_json

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")


class Stored:
    def __init__(self, record: msgspec.Struct) -> None:
        self._record = record

    def to_dict(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self._record))

    def to_json(self) -> str:
        """What the command's --json writes."""
        return render_json(self._record)


def frame(rows: Sequence[msgspec.Struct], row_type: type[msgspec.Struct]) -> pd.DataFrame:
    """Whole numbers stay exact beside missing values, and an empty table keeps its columns."""
    import pandas as pd

    dtypes = {int: "Int64", int | None: "Int64", float: "float64", float | None: "float64", bool: "bool"}
    hints, records = typing.get_type_hints(row_type), msgspec.to_builtins(rows)
    names = sorted(row_type.__struct_fields__, key=lambda name: name not in ("rank", "step", "op", "group"))
    return pd.DataFrame({n: pd.Series([row[n] for row in records], dtype=dtypes.get(hints[n], object)) for n in names})


def frame_of_arrow(table: Any) -> pd.DataFrame:
    """Likewise."""
    import pandas as pd
    import pyarrow as pa

    rows: pd.DataFrame = table.to_pandas(
        types_mapper=lambda own: pd.Int64Dtype() if pa.types.is_signed_integer(own) else None
    )
    return rows.astype(dict.fromkeys(rows.select_dtypes("category"), object))


class Key(Generic[T]):
    """A key of the record, as plain Python values. Each reading gives a fresh copy."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, stored: Stored | None, owner: type) -> T:
        return cast(T, self if stored is None else self._convert(getattr(stored._record, self._name)))

    def _convert(self, value: Any) -> Any:
        return msgspec.to_builtins(value)


class Rows(Key["pd.DataFrame"]):
    """A key that holds a list."""

    def __init__(self, row_type: type[msgspec.Struct]) -> None:
        self._row_type = row_type

    def _convert(self, value: Any) -> pd.DataFrame:
        return frame(value, self._row_type)
