"""The debug annotations of track events, which are what Chrome's JSON calls args."""

from collections.abc import Container
from typing import Any

import msgspec
import numpy as np
from google.protobuf.message import DecodeError
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import DebugAnnotation

from commscope.columnar.groupby import NONE, Array, gather
from commscope.parsers.io.protobuf import FIXED64, VARINT, Messages
from commscope.parsers.io.slices import distinct_slices
from commscope.parsers.perfetto.sequences import ARGUMENT_NAMES, STRINGS, Context, text_of
from commscope.parsers.span_builder import JSON, NUMBER, TEXT, Texts

_FLOAT_HOLDS_WHOLE = 2**53


def read_annotations(
    annotations: Messages, context: Context, texts: Texts, wanted: Container[str]
) -> tuple[Array, Array, Array]:
    """The code of each one's name, the form of its value, and the value. What is not wanted has the form NONE."""
    names = context.interned(ARGUMENT_NAMES, annotations.number(DebugAnnotation.NAME_IID_FIELD_NUMBER))
    written = np.flatnonzero(names < 0)
    names[written] = texts.codes(annotations.text(DebugAnnotation.NAME_FIELD_NUMBER, written))
    is_wanted = texts.among(names, wanted)
    forms, values = np.full(len(names), NONE, np.int8), np.zeros(len(names), np.int64)

    def put(rows: Array, form: int, found: Array) -> None:
        forms[rows], values[rows] = form, found

    def having(field: int, kind: int) -> tuple[Array, Array]:
        rows, found, _ = annotations.all_of(field, kind)
        return (rows, found) if (kept := is_wanted[rows]).all() else (rows[kept], found[kept])

    rows, found = having(DebugAnnotation.INT_VALUE_FIELD_NUMBER, VARINT)
    put(rows, NUMBER, found)
    rows, found = having(DebugAnnotation.UINT_VALUE_FIELD_NUMBER, VARINT)
    put(rows[found >= 0], NUMBER, found[found >= 0])
    rows, found = having(DebugAnnotation.DOUBLE_VALUE_FIELD_NUMBER, FIXED64)
    whole = _whole(found.view(np.float64))
    put(rows[whole], NUMBER, found.view(np.float64)[whole].astype(np.int64))
    rows, found = having(DebugAnnotation.BOOL_VALUE_FIELD_NUMBER, VARINT)
    put(rows, JSON, np.where(found, texts.code("true"), texts.code("false")))
    rows, found = having(DebugAnnotation.STRING_VALUE_IID_FIELD_NUMBER, VARINT)
    found = context.take(rows).interned(STRINGS, found)
    put(rows[found >= 0], TEXT, found[found >= 0])
    for field, form in (
        (DebugAnnotation.STRING_VALUE_FIELD_NUMBER, TEXT),
        (DebugAnnotation.LEGACY_JSON_VALUE_FIELD_NUMBER, JSON),
    ):
        rows = np.flatnonzero(annotations.has(field) & is_wanted)
        put(rows, form, texts.codes(annotations.text(field, rows)))
    rows = np.flatnonzero(annotations.has(DebugAnnotation.ARRAY_VALUES_FIELD_NUMBER) & is_wanted)
    codes, arrays = distinct_slices(annotations.data, annotations.begins[rows], annotations.ends[rows])
    put(rows, JSON, gather(np.array([texts.code(_as_json(array)) for array in arrays], np.int64), codes))
    return names, forms, values


def _whole(numbers: Array) -> Array:
    """A converter written in JavaScript has no other kind of number."""
    with np.errstate(invalid="ignore"):
        whole: Array = (np.abs(numbers) < _FLOAT_HOLDS_WHOLE) & (numbers == np.floor(numbers))
    return whole


def _as_json(serialized: bytes) -> str:
    def value(annotation: Any) -> Any:
        holder = annotation.WhichOneof("value")
        if holder in ("int_value", "uint_value", "double_value", "bool_value"):
            return getattr(annotation, holder)
        return text_of(annotation.string_value) if holder else [value(each) for each in annotation.array_values]

    try:
        return msgspec.json.encode(value(DebugAnnotation.FromString(serialized))).decode()
    except DecodeError:
        return "null"
