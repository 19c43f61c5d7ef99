"""The terminal, as every command uses it."""

import sys

from rich.console import Console
from rich.table import Table
from rich.text import Text

from commscope.reports.escaping import plain_text

_MOST_WIDTH = 100  # longer lines of prose are hard to read
LABEL_CELL_WIDTH = 44  # of a name in a table, which leaves three figures room in 80 columns


def make_console(to_stderr: bool = False) -> Console:
    """Nothing printed is read as markup, since much of it comes from traces."""
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="replace")
    console = Console(stderr=to_stderr, markup=False, emoji=False, highlight=False)
    console.width = min(console.width, _MOST_WIDTH)
    return console


def text(content: str, style: str = "") -> Text:
    return Text(plain_text(content), style)


def table(*headings: str, names: int = 1) -> Table:
    """Without borders. The first `names` columns hold text, and the rest figures."""
    grid = Table(box=None, header_style="dim", pad_edge=False)
    for index, heading in enumerate(headings):
        grid.add_column(heading, justify="left" if index < names else "right", no_wrap=True)
    return grid
