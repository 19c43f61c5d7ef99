"""The rows of a CSV file, as `pyarrow.csv` splits them, with the line that each starts on."""

import re
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from commscope.base.errors import InputError
from commscope.base.text import decode
from commscope.columnar.groupby import Array
from commscope.parsers.io.bytestream import ByteStream
from commscope.parsers.io.tabular.cells import take_rows
from commscope.parsers.io.tabular.decimals import matches

MOST_ROW_BYTES = 64 << 20  # bounds the memory spent on a file with no line ends
_PIECE_BYTES = 2 << 20  # read at a time; Arrow's own streaming holds many blocks, each as long as the longest row
_LINE_END = re.compile(r"\r\n?|\n")


class Rows:
    """Read once. Afterwards `cut_short` and `recoded` tell what was dropped and guessed."""

    def __init__(self, stream: ByteStream, header: str, separator: str, header_line: int) -> None:
        self._stream, self._separator, self._line = stream, separator, header_line
        self.cut_short = self.recoded = False
        table = self._cells(self._unpadded(header.encode()).decode())
        self._names, self.titles = table.column_names, [cells[0].as_py() or "" for cells in table.columns]
        if any(_spanning(table)):
            raise self._stray_quote(header_line)
        self._line += 1

    def read(self, offset: int) -> Iterator[tuple[Any, Array]]:
        """Tables of text as wide as the header, without blank rows, comments and repeated headers."""
        for piece in self._pieces(offset):
            text = piece if piece.isascii() else decode(piece).encode()
            self.recoded |= len(text) > len(piece)
            text = self._unpadded(text.replace(b"\0", "\ufffd".encode())) + b"\r\n"  # for an open quote to take
            table, ragged = self._split(text, self._names)
            rows, lines = np.arange(len(table) + len(ragged)), self._lines(text, table, ragged)
            self._line = int(lines[-1])
            if places := [row.number - 1 for row in ragged]:
                mended = "".join(self._to_width(row, lines[row.number - 1]) + "\n" for row in ragged)
                table = pa.concat_tables([table, self._split(mended.encode(), self._names)[0]])
                table = take_rows(table, np.argsort(np.append(np.delete(rows, places), places)))
            rows = np.delete(rows, self._without_data(table))
            yield (table if len(rows) == len(table) else take_rows(table, rows)), lines[rows]

    def _split(self, text: bytes, names: list[str]) -> tuple[Any, list[Any]]:
        """The rows that are as wide as the header, and the others."""
        ragged: list[Any] = []

        def set_aside(row: Any) -> str:
            ragged.append(row)
            return "skip"

        reading = csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names)
        parsing = csv.ParseOptions(
            delimiter=self._separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=set_aside
        )
        types = dict.fromkeys(names, pa.string())
        as_text = csv.ConvertOptions(check_utf8=False, column_types=types, null_values=[""], strings_can_be_null=True)
        return csv.read_csv(pa.BufferReader(text), reading, parsing, as_text), ragged

    def _unpadded(self, text: bytes) -> bytes:
        """To Arrow, a quote after a space is part of the value."""
        edge = re.escape(self._separator) + r"\r\n"
        return re.sub(rf'(?<![^{edge}]) +(?="(?:[^"]|"[{edge}]))'.encode(), b"", text) if b' "' in text else text

    def _cells(self, row: str) -> Any:
        """Of one row, however wide."""
        text = f"{row}\n".encode()
        width = next((own.actual_columns for own in self._split(text, ["one"])[1]), 1)
        return self._split(text, [f"f{index}" for index in range(width)])[0]

    def _lines(self, text: bytes, table: Any, ragged: list[Any]) -> Array:
        """Where each row starts. Arrow lets a stray quote swallow rows, so a value that spans lines must be in the
        file as a writer of CSV would have put it."""
        spans = np.ones(len(table) + len(ragged), np.int64)
        if b'"' not in text or len(spans) == text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n"):
            return self._line + np.arange(len(spans))
        even = np.delete(np.arange(len(spans)), [row.number - 1 for row in ragged])
        found = [(int(even[row]), value) for row, value in _spanning(table)]
        quoting = (row for row in ragged if '"' in row.text)
        found += [(row.number - 1, value) for row in quoting for _, value in _spanning(self._cells(row.text))]
        lines, added = text.splitlines(keepends=True), 0
        for row, value in sorted(found, key=itemgetter(0)):
            first, breaks = row + added, len(_LINE_END.findall(value))
            written, source = value.replace('"', '""').encode(), b"".join(lines[first : first + breaks + 1])
            if not any(b'"%b"' % own in source for own in (written, written.rstrip(b" "))):  # Arrow keeps padding
                raise self._stray_quote(self._line + first)
            spans[row] += breaks
            added += breaks
        starts: Array = self._line + np.cumsum(spans) - spans
        return starts

    def _stray_quote(self, line: int) -> InputError:
        cause = f"has a stray or unclosed quote on line {line}"
        return InputError(self._stream.label, f"{cause}; double the quotes inside a quoted value")

    def _to_width(self, row: Any, line: int) -> str:
        if row.text.startswith("#"):
            return ""
        spare = row.actual_columns - row.expected_columns
        kept, *cut = row.text.rsplit(self._separator, max(spare, 0))
        if any(cell.strip() not in ("", '""') for cell in cut):
            cause = f"has {row.actual_columns} cells on line {line}, and {row.expected_columns} in its header"
            raise InputError(self._stream.label, f"{cause}; put quotes around values that hold the separator")
        return f"{kept}{self._separator * -spare}"

    def _without_data(self, table: Any) -> Array:
        """The rows in which each cell is blank or repeats its title, but for a comment in the first."""
        rows, comment = np.arange(len(table)), "|^#"
        for column, title in zip(table.columns, self.titles, strict=True):
            if len(rows):
                pattern = rf'^[\s\x{{feff}}"]*({re.escape(title.strip())})?[\s"]*${comment}'
                rows, comment = rows[matches(take_rows(column, rows), pattern, null=True)], ""
        return rows

    def _pieces(self, offset: int) -> Iterator[bytes]:
        """Whole rows: they end outside quotes, or where a lone quote has hidden that for too long."""
        data, wanted = bytearray(), _PIECE_BYTES
        for block in self._stream.blocks(offset):
            data += block
            if len(data) >= wanted:
                end = (data.rfind(b"\n") + 1) or (data.rfind(b"\r", 0, -1) + 1)
                if end and (data.count(b'"', 0, end) % 2 == 0 or len(data) > MOST_ROW_BYTES):
                    yield bytes(memoryview(data)[:end])
                    del data[:end]
                if len(data) > MOST_ROW_BYTES:
                    cause = f"has a row of more than {MOST_ROW_BYTES >> 20} MB at line {self._line}"
                    raise InputError(self._stream.label, f"{cause}; check that it is CSV")
                wanted = len(data) + _PIECE_BYTES
        yield from filter(None, [self._without_stump(bytes(data))])

    def _without_stump(self, data: bytes) -> bytes:
        """A last line with no end is whole if it has as many cells as the header or as the line before."""
        data = data.rstrip(b"\0\x1a")  # left by a crash, or by DOS
        end, separator = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1, self._separator.encode()
        last, before = data[end:], data[:end].rstrip(b"\r\n").rpartition(b"\n")[2]
        is_short = last.count(separator) < min(len(self.titles) - 1, before.count(separator) or len(last))
        is_open = last.count(b'"') % 2 and data.count(b'"') % 2
        self.cut_short = self._stream.cut_short or bool(last.strip() and last[:1] != b"#" and (is_short or is_open))
        return data[:end] if self.cut_short else data + b"\n"


def _spanning(table: Any) -> Iterator[tuple[int, str]]:
    """The values that hold a line end, each with its row."""
    for column in table.columns:
        rows = np.flatnonzero(matches(column, _LINE_END.pattern))
        yield from zip(rows.tolist(), take_rows(column, rows).to_pylist(), strict=True)
