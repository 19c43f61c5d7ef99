"""Columns to Arrow and back, sharing memory. Built from buffers, since `pyarrow.array` would import pandas."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from commscope.arrays import NONE, Array
from commscope.columns import Labels, constant, is_null
from commscope.events import TEXT_COLUMNS, WORDS, Events
from commscope.trace import Trace

_NEVER_NULL = ("timeline", "start_ns", "duration_ns")


def numbers_to_arrow(values: Array, nullable: bool = True) -> Any:
    values = np.ascontiguousarray(values)
    valid = pa.py_buffer(np.packbits(values != NONE, bitorder="little")) if nullable else None
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [valid, pa.py_buffer(values)])


def _strings(texts: Sequence[str]) -> Any:
    encoded = [text.encode(errors="replace") for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.Array.from_buffers(
        pa.string(), len(texts), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    )


def labels_to_arrow(labels: Labels) -> Any:
    codes = numbers_to_arrow(labels.codes.astype(np.int32, copy=False))
    return pa.DictionaryArray.from_arrays(codes, _strings(labels.values), safe=False)


def _whole(column: Any) -> Any:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def numbers_from_arrow(column: Any) -> Array:
    """A column of signed integers or floats, with NONE for null."""
    array = _whole(column)
    dtype = np.dtype(f"{'f' if pa.types.is_floating(array.type) else 'i'}{array.type.bit_width // 8}")
    if array.null_count == len(array):
        return constant(NONE, len(array), dtype)
    valid, data = array.buffers()
    rows = slice(array.offset, array.offset + len(array))
    values = np.frombuffer(data, dtype, rows.stop)[rows]
    if array.null_count:
        return np.where(np.unpackbits(np.frombuffer(valid, np.uint8), bitorder="little")[rows], values, NONE)
    return values


def labels_from_arrow(column: Any) -> Labels:
    """A column of text, plain or dictionary-encoded."""
    array = _whole(column if pa.types.is_dictionary(column.type) else column.dictionary_encode())
    return Labels.of(array.dictionary.to_pylist()).gather(numbers_from_arrow(array.indices))


def events_to_arrow(events: Events, names: Iterable[str] | None = None) -> Any:
    columns = {}
    for name in names or vars(events):
        column = getattr(events, name)
        if name in WORDS:
            columns[name] = labels_to_arrow(Labels(column, WORDS[name]))
        elif name in TEXT_COLUMNS:
            columns[name] = labels_to_arrow(column)
        else:
            columns[name] = numbers_to_arrow(column, nullable=name not in _NEVER_NULL)
    return pa.Table.from_arrays(list(columns.values()), list(columns))


def trace_to_arrow(trace: Trace) -> Any:
    """The event table as users see it, with each timeline spelled out as its rank, capture and host."""
    timelines, row = trace.header.timelines, trace.events.timeline
    table = events_to_arrow(trace.events).drop_columns("timeline")
    ranks, captures = (np.array([getattr(t, name) for t in timelines], np.int32) for name in ("rank", "capture"))
    table = table.add_column(0, "rank", numbers_to_arrow(ranks[row], nullable=False))
    table = table.append_column("capture", numbers_to_arrow(captures[row], nullable=False))
    return table.append_column("host", labels_to_arrow(Labels.of(t.host for t in timelines)[row]))


def events_from_arrow(table: Any) -> Events:
    """The inverse of `events_to_arrow`. It checks nothing: users' tables go through their parser."""
    columns: dict[str, Any] = {}
    for name in table.column_names:
        if name in WORDS:
            columns[name] = labels_from_arrow(table[name]).map(WORDS[name].index)
        else:
            columns[name] = (labels_from_arrow if name in TEXT_COLUMNS else numbers_from_arrow)(table[name])
    return Events.make(len(table), **columns)


def write_events(events: Events, path: Path) -> None:
    """As an Arrow file, for `read_events` in the same run. Columns with nothing in them are left out."""
    filled = [name for name, column in vars(events).items() if not is_null(column)]
    table = events_to_arrow(events, filled)
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table)
    pa.default_memory_pool().release_unused()


def read_events(path: Path, timelines: Sequence[int]) -> Events:
    """Only these timelines' rows are read from the disk."""
    with pa.memory_map(str(path)) as file:
        table = pa.ipc.open_file(file).read_all()
        rows = np.flatnonzero(np.isin(numbers_from_arrow(table["timeline"]), timelines))
        return events_from_arrow(table.take(numbers_to_arrow(rows, nullable=False)))
