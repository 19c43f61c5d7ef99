"""The rows that a query gave, as JSON or CSV, a batch at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import msgspec
import pyarrow as pa
from msgspec import Struct

from commscope.model.arrow_io import labels_from_arrow, labels_to_arrow
from commscope.model.notes import Note
from commscope.parsers.table.reader import inert_cell

QUERY_VERSION = 1
ANSWER = "commscope.answer"  # in a schema of its own, where SHOW TABLES does not look
_BATCH_ROWS = 1 << 14  # some megabytes of Python objects at a time
_WHOLE = ("tinyint", "smallint", "integer", "bigint", "hugeint")
_NUMBERS = (*_WHOLE, *(f"u{name}" for name in _WHOLE), "float", "double", "decimal")
_NESTED = ("list", "struct")


class TableListing(msgspec.Struct, frozen=True):
    name: str
    row: str
    columns: dict[str, str]  # each one's type


class Answer(Struct, frozen=True):
    connection: Any  # to DuckDB, whose table ANSWER has the rows
    notes: Sequence[Note]

    @property
    def table(self) -> Any:
        return self.connection.table(ANSWER)

    @property
    def columns(self) -> list[str]:
        return list(self.table.columns)

    @property
    def are_numbers(self) -> list[bool]:
        return [kind.id in _NUMBERS for kind in self.table.types]

    def _with_text_for_all_but(self, kinds: Sequence[str]) -> str:
        """Columns go by their places, since a name may be text from a trace."""
        cells = (f"#{at}" if kind.id in kinds else f"#{at}::VARCHAR" for at, kind in enumerate(self.table.types, 1))
        return f"SELECT {', '.join(cells)} FROM {ANSWER}"

    def rows(self) -> Iterator[tuple[Any, ...]]:
        cursor = self.connection.execute(self._with_text_for_all_but((*_NUMBERS, *_NESTED, "boolean")))
        while batch := cursor.fetchmany(_BATCH_ROWS):
            yield from batch

    def to_arrow(self) -> Any:
        """DuckDB's sums have 128 bits and its literals are decimals. pandas would hold both as objects."""
        plain = {"hugeint": "::BIGINT", "decimal": "::DOUBLE"}
        cells = (f"#{at}{plain.get(kind.id, '')}" for at, kind in enumerate(self.table.types, 1))
        return pa.table(self.table.project(", ".join(cells))).rename_columns(self.columns)

    def write_json(self, file: BinaryIO) -> None:
        """A row on each line. JSON has no NaN or infinity, so those are null."""
        encode, columns = msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode, self.columns
        file.write(b'{\n  "query_version": %d,\n  "columns": %b,\n  "rows": [' % (QUERY_VERSION, encode(columns)))
        for at, row in enumerate(self.rows()):
            file.write(b"%b\n    %b" % (b"," * (at > 0), encode(dict(zip(columns, row, strict=True)))))
        notes = [msgspec.structs.replace(n, message=n.message.encode(errors="replace").decode()) for n in self.notes]
        file.write(b'\n  ],\n  "notes": %b\n}\n' % encode(notes))

    def write_csv(self, file: BinaryIO) -> None:
        from pyarrow.csv import CSVWriter

        columns = self.columns
        table = self.connection.sql(self._with_text_for_all_but((*_NUMBERS, "boolean")))
        batches, names = pa.RecordBatchReader.from_stream(table), [*map(inert_cell, columns)]
        with CSVWriter(file, pa.schema(zip(names, batches.schema.types, strict=True))) as writer:
            for batch in batches:
                writer.write_batch(pa.RecordBatch.from_arrays([*map(_inert, batch.columns)], names))


def _inert(column: Any) -> Any:
    if not pa.types.is_string(column.type):
        return column
    return labels_to_arrow(labels_from_arrow(column).rename(inert_cell)).dictionary_decode()
