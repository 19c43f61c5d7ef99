"""The event table, as Parquet or CSV: an export of ours, or anyone's own timers."""

import re
from collections.abc import Sequence

from commscope.base.errors import InputError
from commscope.model import export_metadata
from commscope.model.codes import NoteCode
from commscope.model.events import STORED_COLUMNS, TEXT_COLUMNS, TIME_COLUMNS, WORDS
from commscope.model.notes import noted
from commscope.model.trace import Trace
from commscope.options.read_options import ReadOptions
from commscope.parsers.io.bytestream import ByteStream
from commscope.parsers.io.sources import HEAD_BYTES, File, Source
from commscope.parsers.io.tabular.csv import find_header, read_sheet
from commscope.parsers.io.tabular.sheet import NS_PER_UNIT, ROUNDED, ColumnType, Sheet, has_fifteen_digits

PARQUET = b"PAR1"
TIMES = tuple(name.removesuffix("_ns") for name in TIME_COLUMNS)
_UNITS: tuple[ColumnType, ...] = ("ns", "us", "ms", "s")
_WHOLE = tuple(name for name, column in STORED_COLUMNS.items() if column.type != "string" and name not in TIME_COLUMNS)
_REQUIRED = tuple(name.removesuffix("_ns") for name, column in STORED_COLUMNS.items() if column.required)
_LEAST_REQUIRED = 4  # with this many it is meant to be an event table, and what it lacks is worth saying
_JSON_OR_PICKLE = re.compile(rb"\s*(\{|\[\s*[{\]])|\x80[\x02-\x05]")
_FORMULA = re.compile(r"[=+\-@\s']|$")


def claim(files: Sequence[File]) -> list[Source]:
    return [Source.of(__name__, file) for file in files if file.head.startswith(PARQUET) or _is_csv(file.head)]


def _is_csv(head: bytes) -> bool:
    if _JSON_OR_PICKLE.match(head) or not re.search(rb"start|duration", head.lower()):
        return False
    return find_header(head, choose_columns) is not None


def choose_columns(keys: list[str]) -> dict[str, ColumnType] | None:
    """The columns to read of a table with these, or None if it is some other table."""
    stems = {key.partition("_")[0] if key.startswith(("start_", "duration_")) else key for key in keys}
    if len(stems.intersection(_REQUIRED)) < _LEAST_REQUIRED - ("kind" in stems):
        return None
    text: ColumnType = "verbatim" if export_metadata.KEY in keys else "text"
    types: dict[str, ColumnType] = dict.fromkeys((*TEXT_COLUMNS, "host", export_metadata.KEY), text)
    types |= dict.fromkeys(WORDS, "text")
    types |= dict.fromkeys(_WHOLE, "whole")
    for time in TIMES:  # of one time in several units, the finest
        unit = next((unit for unit in _UNITS if f"{time}_{unit}" in keys), _UNITS[0])
        types[f"{time}_{unit}"] = unit
    return types


def inert_cell(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running text as a formula. Reading an export takes it off again."""
    return "'" + text if _FORMULA.match(text) else text


def stated_ranks(source: Source) -> range | None:
    from commscope.parsers.io.tabular.parquet import stated_range

    return stated_range(source.files[0].content, "rank")


def read(source: Source, options: ReadOptions) -> Trace:
    from commscope.parsers.table.rows import trace_of_sheet

    path, label = source.files[0].path, source.label
    if is_parquet := next(ByteStream(path, label, HEAD_BYTES).raw_blocks(), b"").startswith(PARQUET):
        from commscope.parsers.io.tabular.parquet import read_parquet

        sheet, description = read_parquet(path, label, choose_columns, export_metadata.KEY)
    else:
        sheet = read_sheet(path, label, choose_columns)
        description = _unpack_export(sheet)
    facts = None if description is None else export_metadata.decode(description, label)
    if facts and facts.rows != sheet.length:
        sheet.notes.append(noted(NoteCode.EDITED_EXPORT, "An export has lost or gained rows since it was written."))
    _check_columns(sheet, label)
    trace = trace_of_sheet(sheet, facts, label, options, "table")
    if not is_parquet and has_fifteen_digits(trace.events.start_ns, trace.events.duration_ns):
        raise InputError(label, ROUNDED)
    return trace


def _unpack_export(sheet: Sheet) -> str | None:
    if export_metadata.KEY not in sheet.texts:
        return None
    description = export_metadata.from_cells(sheet.texts.pop(export_metadata.KEY).values)
    sheet.texts.update({key: text.rename(lambda cell: cell.removeprefix("'")) for key, text in sheet.texts.items()})
    message = "An edited export has lost its description of the run: groups, world size and what was recorded."
    sheet.notes.append(noted(NoteCode.EDITED_EXPORT, message, description is None))
    return description


def _check_columns(sheet: Sheet, label: str) -> None:
    present = {*sheet.texts, *sheet.numbers}
    present |= {time for time in TIMES for unit in NS_PER_UNIT if f"{time}_{unit}" in present}
    missing = [f"{name}_ns" if name in TIMES else name for name in _REQUIRED if name not in present]
    if missing:
        needs = "an event table needs rank, name, kind, start_ns and duration_ns (or the times in _us, _ms or _s)"
        raise InputError(label, f"has no column {' or '.join(missing)}; {needs}")
