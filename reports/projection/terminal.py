"""Projections in the terminal."""

from commscope.reports.projection import words
from commscope.reports.terminal.comparison_layout import print_lines, print_notes, print_whole
from commscope.reports.terminal.console import make_console, table, text
from commscope.result.projection import Projections, StepAt, layout_name
from commscope.result.units import duration, percent


def _cells(row: StepAt, step_range: str, efficiency: float) -> list[str]:
    figures = (duration(row.step_ns), step_range, percent(row.exposed_fraction), percent(efficiency))
    return [layout_name(row), f"{row.world_size:,}", *figures]


def print_projections(result: Projections, html_path: str | None) -> None:
    console, is_ranked = make_console(), bool(result.rankings)
    console.print(text(result.headline, "bold"), soft_wrap=True)
    grid = table("layout", "ranks", "step", "range", "exposed", "efficiency", *["place"] * is_ranked)
    grid.add_row(*map(text, _cells(result.recorded, "recorded", 1)), style="dim")
    for row in words.in_order(result):
        place = [str(row.place or "")] * is_ranked
        grid.add_row(*map(text, [*_cells(row, words.step_range(row), row.efficiency), *place]))
    print_whole(console, grid)
    console.print(text(words.basis(result), "dim"), soft_wrap=True)
    print_lines(console, "layouts of one size", result.rankings)
    print_notes(console, result.notes)
    print_lines(console, "assumptions", words.assumptions(result))
    if html_path:
        console.print()
        console.print(text(f"Report: {html_path}"), soft_wrap=True)
