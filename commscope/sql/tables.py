"""The tables that a query can name: their columns, which are known before any trace is read, and their rows."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, get_type_hints

import msgspec
import pyarrow as pa
from msgspec import inspect
from pyarrow.parquet import write_table

from commscope.base.errors import CommscopeError
from commscope.columnar.columns import Columns, Labels
from commscope.model.arrow_io import EVENT_SCHEMA, columns_to_arrow, trace_to_arrow
from commscope.model.events import INSTANT_COLUMNS
from commscope.pipeline.joining import JoinedRun, each_slice_of_calls
from commscope.pipeline.load import SourceEvents, each_source
from commscope.result.calls import Calls
from commscope.result.schema import Document
from commscope.sql.by_step import RankStepRows, SiteStepRows

_FLAGS = ("aligned", "fused")  # of Calls; its other arrays are numbers
_SCALARS = {
    inspect.IntType: pa.int64(),
    inspect.FloatType: pa.float64(),
    inspect.BoolType: pa.bool_(),
    inspect.StrType: pa.string(),
    inspect.LiteralType: pa.string(),
}
_GROUP_ROWS = 1 << 17  # each of DuckDB's threads holds one group of a file's rows

Rows = Callable[[JoinedRun, Document, Path], list[Path]]
"""Writes a table into the folder, as Parquet files."""


@dataclass(frozen=True)
class Table:
    row: str  # what one is, for the user
    schema: Any
    write: Rows


def _written(table: Any, folder: Path) -> Path:
    path, times = folder / f"{uuid.uuid4().hex}.parquet", [n for n in table.column_names if n in INSTANT_COLUMNS]
    try:
        write_table(
            table,
            path,
            row_group_size=_GROUP_ROWS,
            use_dictionary=[name for name in table.column_names if name not in times],
            column_encoding=dict.fromkeys(times, "DELTA_BINARY_PACKED"),
            store_schema=False,
        )
    except OSError as error:
        advice = "a query's tables wait there; set TMPDIR to a folder with more room"
        raise CommscopeError(f"{folder.parent}: {error.strerror or error}; {advice}") from None
    return path


def _write_source(folder: Path, source: SourceEvents) -> Path:
    return _written(trace_to_arrow(source.trace()), folder)


def _write_columns(folder: Path, columns: Columns) -> Path:
    return _written(columns_to_arrow(columns), folder)


def _schema_of(columns: type[Columns]) -> Any:
    return pa.schema(
        (name, pa.string() if hint is Labels else pa.bool_() if name in _FLAGS else pa.int64())
        for name, hint in get_type_hints(columns).items()
    )


def _facts(row: str, columns: type[RankStepRows | SiteStepRows]) -> Table:
    return Table(row, _schema_of(columns), lambda run, _, folder: [_write_columns(folder, columns.of(run.whole))])


def _arrow_type(kind: inspect.Type) -> Any:
    """None for a nested record, which is left to the JSON."""
    if isinstance(kind, inspect.UnionType):
        return _arrow_type(next(own for own in kind.types if not isinstance(own, inspect.NoneType)))
    if isinstance(kind, inspect.ListType):
        return (item := _arrow_type(kind.item_type)) and pa.list_(item)
    return _SCALARS.get(type(kind))


def _of_result(row: str, key: str, leading: Collection[str], index: str | None = None) -> Table:
    """A list of the JSON result. `index` names a column for a row's place in it."""
    record: Any = inspect.type_info(get_type_hints(Document)[key])
    types = {index: pa.int64()} if index else {}
    types |= {field.name: kind for field in record.item_type.fields if (kind := _arrow_type(field.type)) is not None}
    schema = pa.schema({name: types[name] for name in (*leading, *types)})

    def write(run: JoinedRun, document: Document, folder: Path) -> list[Path]:
        rows = [own | {index: at} for at, own in enumerate(msgspec.to_builtins(getattr(document, key)))]
        mended = [{k: v.encode(errors="replace") if isinstance(v, str) else v for k, v in own.items()} for own in rows]
        return [_written(pa.Table.from_pylist(mended, schema), folder)]

    return Table(row, schema, write)


TABLES = {
    "events": Table(
        "a kernel, copy, host span or step marker, on its rank's own clock",
        EVENT_SCHEMA,
        lambda run, _, folder: [*each_source(run, partial(_write_source, folder))],
    ),
    "collectives": Table(
        "one rank's call to a collective",
        _schema_of(Calls),
        lambda run, _, folder: each_slice_of_calls(run.whole.each, partial(_write_columns, folder)),
    ),
    "rank_steps": _facts("one rank in one step, or outside the steps", RankStepRows),
    "site_steps": _facts("one site in one step, as sums over ranks", SiteStepRows),
    "steps": _of_result("a step, as means over ranks", "steps", ["step", "step_index"], "step_index"),
    "sites": _of_result("a site over the whole capture, as means over ranks", "sites", ["label", "op"]),
    "ranks": _of_result("a rank over the whole capture", "ranks", ["rank"]),
    "ops": _of_result("an operation, as means over ranks", "ops", ["op"]),
    "groups": _of_result("an operation in one group, as means over its ranks", "groups", ["group", "op"]),
    "copies": _of_result("one rank's copies in one direction", "copies", ["rank"]),
    "clocks": _of_result("one rank's clock", "clocks", ["rank"]),
    "notes": _of_result("something that was repaired, dropped, guessed or missing", "notes", ["code"]),
}
