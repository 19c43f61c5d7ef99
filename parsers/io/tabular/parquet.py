"""Chosen columns of a Parquet file, one at a time, so that little more than the result is ever in memory."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from pyarrow.parquet import ParquetFile, read_metadata

from commscope.base.errors import InputError, NotATrace
from commscope.base.text import decode_field
from commscope.columnar.columns import Labels
from commscope.columnar.groupby import Array
from commscope.model.codes import NoteCode
from commscope.model.notes import Note, noted
from commscope.parsers.io.bytestream import GZIP, ZSTD, ByteStream
from commscope.parsers.io.quoting import library_detail
from commscope.parsers.io.tabular import cells
from commscope.parsers.io.tabular.sheet import BLANK, COARSEST_NS, Chooser, ColumnType, Sheet, bad_value, column_key
from commscope.result.units import duration

if TYPE_CHECKING:
    from commscope.parsers.io.remote import Remote

# Real tables take about 8 bytes a row. A file is refused only when it is past both limits.
MOST_ROWS_A_BYTE = 25
ROW_ALLOWANCE = 50_000_000  # a few gigabytes in memory
_SMALL_BYTES, _SMALL_ROWS = 4 << 20, 200_000  # so much is read at once, since a job may have thousands of such files


def read_parquet(path: Path, label: str, choose: Chooser, metadata_key: str) -> tuple[Sheet, str | None]:
    """The columns, and the file's metadata under a key. If that is there, the text is ours and is left as it is."""
    try:
        with _open(path, label) as stored:
            file = ParquetFile(stored)
            titles = {column_key(title): title for title in reversed(file.schema_arrow.names)}
            types = choose(list(titles))
            if types is None:
                cause = "is a Parquet file, but not an event table; see docs/event-table.md for the columns"
                raise NotATrace(label, cause)
            # A few bytes can state any number of equal rows.
            if file.metadata.num_rows > max(ROW_ALLOWANCE, MOST_ROWS_A_BYTE * path.stat().st_size):
                cause = f"has more than {MOST_ROWS_A_BYTE} rows for each of its bytes, which is the limit"
                raise InputError(label, f"{cause}; if it is a real trace, split it by rank")
            metadata = (file.metadata.metadata or {}).get(metadata_key.encode())
            chosen = {key: titles[key] for key in titles if key in types}
            flat = {file.schema.column(index).path for index in range(len(file.schema))}
            texts = [title for key, title in chosen.items() if types[key] in ("text", "verbatim") and title in flat]
            file = ParquetFile(
                stored, metadata=file.metadata, read_dictionary=texts, pre_buffer=False, page_checksum_verification=True
            )
            return _sheet(file, label, chosen, types, metadata is not None), metadata and decode_field(metadata)
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, UnicodeDecodeError, IndexError) as error:
        detail = library_detail(error)
        raise InputError(label, f"is a Parquet file that is damaged or cut short ({detail}); copy it again") from None


def stated_range(path: "Path | Remote", key: str) -> range | None:
    """From the least to the greatest whole number of a column, if it is a Parquet file whose footer tells."""
    try:
        with path.open("rb") as stored:
            footer = read_metadata(stored)
        column = list(map(column_key, footer.schema.names)).index(key)
        parts = [footer.row_group(index).column(column).statistics for index in range(footer.num_row_groups)]
        bounds = [bound for part in parts for bound in (part.min, part.max)]
    except (pa.ArrowException, OSError, ValueError, AttributeError):
        return None
    return range(min(bounds), max(bounds) + 1) if set(map(type, bounds)) == {int} else None


def _open(path: Path, label: str) -> Any:
    with path.open("rb") as file:
        is_compressed = file.read(len(ZSTD)).startswith((GZIP, ZSTD))
    if is_compressed or path.stat().st_size <= _SMALL_BYTES:
        return pa.BufferReader(b"".join(ByteStream(path, label).raw_blocks()))
    return path.open("rb")


def _where(row: int) -> str:
    return f"row {row + 1}"


def _sheet(file: Any, label: str, titles: Mapping[str, str], types: Mapping[str, ColumnType], verbatim: bool) -> Sheet:
    sheet = Sheet(file.metadata.num_rows, {}, {}, [], _where)
    is_small = sheet.length <= _SMALL_ROWS
    whole = file.read(list(titles.values()), use_threads=False) if is_small else None
    for key, title in titles.items():
        table = file.read([title]) if whole is None else whole
        column = table.column(table.schema.get_all_field_indices(title)[0])
        column.validate(full=True)
        if len(column) != sheet.length:
            raise pa.ArrowInvalid(f"{title} lacks rows")
        try:
            if types[key] in ("text", "verbatim"):
                labels = cells.to_labels(column)
                sheet.texts[key] = labels if verbatim else _cleaned(labels)
            else:
                sheet.numbers[key] = cells.to_numbers(column, None if types[key] == "whole" else types[key])
        except cells.BadCell as bad:
            raise bad_value(label, _where(bad.row), key, bad.value, bad.cause) from None
        except pa.ArrowNotImplementedError:
            raise InputError(label, f"has {title} of type {column.type}; store it as numbers or text") from None
        if pa.types.is_floating(column.type) and types[key] not in ("text", "verbatim", "whole"):
            sheet.notes.append(_rounding_note(sheet.numbers[key], key, column.type))
        del column, table
        if not is_small:
            pa.default_memory_pool().release_unused()
    return sheet


def _cleaned(labels: Labels) -> Labels:
    is_clean = all(cells.clean_text(value) == value for value in labels.values)
    return labels if is_clean else labels.rename(cells.clean_text)


def _rounding_note(times_ns: Array, key: str, kind: Any) -> Note:
    grain = float(np.abs(times_ns[times_ns != BLANK]).max(initial=0)) * float(np.finfo(f"f{kind.bit_width // 8}").eps)
    message = f"{key} is stored as {kind.bit_width}-bit floats, exact only to {duration(grain)}. Store whole numbers."
    return noted(NoteCode.ROUNDED_TIMES, message, grain > COARSEST_NS)
