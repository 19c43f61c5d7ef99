"""What the library takes for a run: paths, URLs, or an event table in memory."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict

from commscope.base.errors import CommscopeError, InputError
from commscope.options.request import Numbers, PathLike
from commscope.parsers.io.quoting import library_detail

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

_LABEL = "the table"


@dataclass(frozen=True)
class Tables:
    """A run as Arrow tables."""

    events: pa.Table
    groups: pa.Table
    notes: pa.Table


Paths = PathLike | Iterable[PathLike]
Traces: TypeAlias = "Paths | Tables | pa.Table | pd.DataFrame"


class Reading(TypedDict, total=False):
    """The options that every command has."""

    steps: Numbers | None
    ranks: Numbers | None
    step_marker: str | None
    comm: str | Sequence[str]
    compute: str | Sequence[str]
    config: PathLike | None
    jobs: int | None


class Analyzing(Reading, total=False):
    phase: str | None
    scheduler: str | None


def is_table(given: object) -> bool:
    """Without importing pandas or Arrow for whoever gave a path."""
    return isinstance(given, Tables) or hasattr(given, "__arrow_c_stream__") or hasattr(given, "to_parquet")


def path_list(paths: object) -> list[PathLike]:
    is_many = isinstance(paths, Iterable) and not isinstance(paths, str | bytes | Mapping)
    listed: list[Any] = list(paths) if is_many else [paths]  # type: ignore[call-overload]
    if not listed:
        raise CommscopeError("no path was given; give a trace or a folder of traces")
    for wrong in (path for path in listed if not isinstance(path, str | os.PathLike)):
        advice = "give paths or URLs, or one table: what commscope.load gave, an Arrow table or a DataFrame"
        raise CommscopeError(f"cannot read traces from a value of type {type(wrong).__name__}; {advice}")
    return listed


@contextmanager
def as_paths(traces: Traces) -> Iterator[list[PathLike]]:
    """A table goes through a file, until the end of the block, so that one reader checks every event table."""
    if not is_table(traces):
        yield path_list(traces)
        return
    with tempfile.TemporaryDirectory(prefix="commscope-") as scratch:
        path = Path(scratch, "table")
        _write(traces.events if isinstance(traces, Tables) else traces, path)
        try:
            yield [path]
        except InputError as error:
            raise InputError(_LABEL, error.cause.replace("is a Parquet file, but", "is")) from None


def _write(table: object, path: Path) -> None:
    import pyarrow as pa
    from pyarrow.parquet import write_table

    try:
        write_table(pa.table(table), path)
    except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
        cause = f"has no form in Arrow ({library_detail(error)}); give each column one name and one type"
        raise InputError(_LABEL, cause) from None
