"""Columns to Arrow and back, sharing memory. Built from buffers, since `pyarrow.array` would import pandas."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import asdict

from commscope.columnar.columns import Columns, Labels, constant
from commscope.columnar.groupby import NONE, Array
from commscope.model.events import COLUMNS, STORED_COLUMNS, TEXT_COLUMNS, TIMELINE_COLUMNS, WORDS, Column, Events
from commscope.model.trace import Trace

_NEVER_NULL = ("rank", "start_ns", "duration_ns")  # a start may be -1 ns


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


def columns_to_arrow(table: Columns, cell: Callable[[str], str] = str) -> Any:
    """Of whole numbers, flags and text."""
    columns = {}
    for name, column in asdict(table).items():
        if isinstance(column, Labels):
            columns[name] = labels_to_arrow(column.compact().rename(cell))
        else:
            numbers = numbers_to_arrow(column.astype(np.int64, copy=False), nullable=name not in _NEVER_NULL)
            columns[name] = numbers.cast(pa.bool_()) if column.dtype == bool else numbers
    return pa.Table.from_arrays(list(columns.values()), list(columns))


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
    values = np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]
    return np.where(valid_rows(array), values, NONE) if array.null_count else values


def valid_rows(column: Any) -> Array:
    """Which rows are not null, in a column where some are."""
    array = _whole(column)
    bits = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")
    return bits[array.offset : array.offset + len(array)].view(bool)


def labels_from_arrow(column: Any) -> Labels:
    """A column of text, plain or dictionary-encoded."""
    array = _whole(column if pa.types.is_dictionary(column.type) else column.dictionary_encode())
    return Labels.of(array.dictionary.to_pylist()).gather(numbers_from_arrow(array.indices))


def _arrow_type(column: Column) -> Any:
    kind = pa.type_for_alias(column.type)
    return pa.dictionary(pa.int32(), kind) if column.type == "string" else kind


EVENT_SCHEMA = pa.schema({name: _arrow_type(column) for name, column in STORED_COLUMNS.items()})
"""The event table as users see it."""


def _column_to_arrow(events: Events, name: str) -> Any:
    if name in WORDS or name in TEXT_COLUMNS:
        return labels_to_arrow(events.labels(name))
    return numbers_to_arrow(getattr(events, name), nullable=name in COLUMNS and not COLUMNS[name].required)


def trace_to_arrow(trace: Trace) -> Any:
    """With each timeline spelled out as its rank, capture and host."""
    timelines, row = trace.header.timelines, trace.events.timeline
    columns = {name: _column_to_arrow(trace.events, name) for name in COLUMNS}
    for name, column in TIMELINE_COLUMNS.items():
        values = [getattr(timeline, name) for timeline in timelines]
        is_text = column.type == "string"
        columns[name] = (
            labels_to_arrow(Labels.of(values)[row])
            if is_text
            else numbers_to_arrow(np.array(values, column.dtype)[row])
        )
    return pa.Table.from_arrays([columns[name] for name in EVENT_SCHEMA.names], schema=EVENT_SCHEMA)
