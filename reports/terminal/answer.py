"""What `commscope query` prints."""

from collections.abc import Sequence
from itertools import islice

from rich.cells import cell_len

from commscope.reports.answer import Answer, TableListing
from commscope.reports.escaping import plain_text
from commscope.reports.terminal.console import make_console, text
from commscope.reports.terminal.names import print_warnings
from commscope.result.units import shorten

MOST_ROWS = 100  # more would scroll the heading out of reach
_MOST_CELL_WIDTH = 60  # a kernel's name can fill a screen


def print_answer(answer: Answer) -> None:
    console = make_console()
    found = list(islice(answer.rows(), MOST_ROWS + 1))
    rows = [[*map(plain_text, answer.columns)], *([*map(_cell, row)] for row in found[:MOST_ROWS])]
    if console.is_terminal:
        rows = [[shorten(cell, _MOST_CELL_WIDTH) for cell in row] for row in rows]
    are_numbers = answer.are_numbers
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for at, row in enumerate(rows):
        cells = (
            " " * (width - cell_len(cell)) + cell if is_number else cell + " " * (width - cell_len(cell))
            for cell, width, is_number in zip(row, widths, are_numbers, strict=True)
        )
        console.print(text("  ".join(cells).rstrip(), "" if at else "dim"), soft_wrap=True)
    if not found:
        console.print(text("No rows."))
    if len(found) > MOST_ROWS:
        console.print(text(f"These are the first {MOST_ROWS} rows; --csv and --json write all."))
    print_warnings(answer.notes)


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "null" if value is None else plain_text(str(value))


def print_tables(tables: Sequence[TableListing]) -> None:
    console = make_console()
    for table in tables:
        console.print(text(table.name, "bold") + text(f": a row is {table.row}"))
        console.print(text(", ".join(table.columns), "dim"), end="\n\n")
    console.print(text('Ask with --sql "SELECT …". Unknown is null, and "group" needs its quotes.'))
