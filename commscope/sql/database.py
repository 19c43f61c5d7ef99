"""Runs a query on DuckDB, which can reach nothing but the run's tables: no other file, no server, no extension."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from commscope.base.errors import BadQuery, MissingExtra
from commscope.base.memory import release_freed_memory
from commscope.model.notes import Note
from commscope.options.request import PathLike, Progress, Request
from commscope.pipeline.analyze import joined_run
from commscope.reports.answer import ANSWER, Answer, TableListing
from commscope.result.units import shorten
from commscope.sql.tables import TABLES

_MEMORY_LIMIT_MB, _MB_A_THREAD = 1000, 250  # what does not fit waits on disk; each thread needs room of its own
_DETAIL_CHARACTERS = 300  # DuckDB's cause, with the names that it suggests


@contextmanager
def answered(
    paths: Sequence[PathLike],
    sql: str,
    request: Request,
    progress: Progress | None = None,
    outputs: Sequence[str | None] = (),
    most_rows: int | None = None,
) -> Iterator[Answer]:
    """Its rows can be read until the end of the block."""
    with tempfile.TemporaryDirectory(prefix="commscope-") as scratch:
        folder = Path(scratch).resolve()
        with _connected(folder, {}, 1) as empty:  # a slip of the pen should not wait for the traces
            kinds = [statement.type.name for statement in empty.extract_statements(sql)]
            if kinds[-1:] not in (["SELECT"], ["MULTI"]):  # DuckDB 2 has that name for a PIVOT
                raise BadQuery("--sql: gives no table; end it with a SELECT, and save its rows with --csv or --json")
            if kinds == ["SELECT"]:
                empty.sql(sql)
        named = [name for name in TABLES if re.search(rf"(?i)\b{name}\b", sql)] or list(TABLES)
        files, notes = _write_tables(paths, named, folder, request, progress, outputs)
        release_freed_memory()
        with _connected(folder, files, request.read.jobs) as connection:
            rows = connection.sql(sql)
            connection.execute(f"CREATE SCHEMA {ANSWER.partition('.')[0]}")
            (rows if most_rows is None else rows.limit(most_rows)).create(ANSWER)
            yield Answer(connection, notes)


def list_tables() -> list[TableListing]:
    with tempfile.TemporaryDirectory(prefix="commscope-") as scratch, _connected(Path(scratch), {}, 1) as empty:
        return [
            TableListing(name, table.row, dict(zip(own.columns, map(str, own.types), strict=True)))
            for name, table in TABLES.items()
            for own in [empty.table(name)]
        ]


def _write_tables(
    paths: Sequence[PathLike],
    names: Sequence[str],
    folder: Path,
    request: Request,
    progress: Progress | None,
    outputs: Sequence[str | None],
) -> tuple[dict[str, list[Path]], list[Note]]:
    """Nothing else of the analysis stays in memory."""
    with joined_run(paths, replace(request, with_events="events" in names), progress, outputs) as run:
        document = run.analysis().document
        return {name: TABLES[name].write(run, document, folder) for name in names}, document.notes


@contextmanager
def _connected(folder: Path, files: Mapping[str, Sequence[Path]], jobs: int) -> Iterator[Any]:
    """With these tables, or with no `files`, with all of them empty."""
    try:
        import duckdb
    except ImportError:
        raise MissingExtra("a query needs DuckDB; install commscope with its [query] extra") from None
    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        "temp_directory": str(folder / "overflow"),
        "memory_limit": f"{_MEMORY_LIMIT_MB}MB",
        "threads": min(jobs, _MEMORY_LIMIT_MB // _MB_A_THREAD),
    }
    try:
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET enable_progress_bar = false")
            for name in files or TABLES:
                if own := files.get(name):
                    connection.read_parquet([*map(str, own)], hive_partitioning=False).create_view(name)
                else:
                    connection.from_arrow(TABLES[name].schema.empty_table()).create(name)
            connection.execute("SET allowed_directories = ?", [[str(folder)]])
            connection.execute("SET enable_external_access = false; SET lock_configuration = true")
            yield connection
    except duckdb.OutOfMemoryException:
        advice = "group by less, select fewer --steps or --ranks, or give --jobs 1"
        raise BadQuery(f"--sql: needs more than {_MEMORY_LIMIT_MB:,} MB, or more room in TMPDIR; {advice}") from None
    except duckdb.PermissionException:
        raise BadQuery("--sql: may use the run's tables, and no file or extension; save rows with --csv") from None
    except duckdb.Error as error:
        detail = shorten(" ".join(str(error).partition("\nLINE ")[0].split()), _DETAIL_CHARACTERS)
        raise BadQuery(f"--sql: {detail.rstrip('.')}; `commscope query` alone lists the tables") from None
