"""A trend in the terminal."""

from rich.console import Console

from commscope.reports.terminal.comparison_layout import print_lines, print_notes, print_whole
from commscope.reports.terminal.console import make_console, table, text
from commscope.reports.trend import words
from commscope.trending.schema import Trend


def _print_table(console: Console, rows: words.Rows, names: int) -> None:
    if rows:
        grid = table(*rows[0], names=names)
        for row in rows[1:]:
            grid.add_row(*map(text, row))
        print_whole(console, grid)


def print_trend(trend: Trend, html_path: str | None) -> None:
    console = make_console()
    console.print(text(trend.headline, "bold"), soft_wrap=True)
    _print_table(console, *words.run_table(trend))
    for change in trend.changes:
        if len(trend.changes) == 1:  # the headline has told of it
            print_lines(console, "what moved", change.reasons)
        else:
            print_lines(console, change.message, change.reasons or ["Nothing in the mean step moved with it."])
    _print_table(console, words.noise_table(trend), 1)
    print_notes(console, trend.notes)
    if html_path:
        console.print()
        console.print(text(f"Report: {html_path}"), soft_wrap=True)
