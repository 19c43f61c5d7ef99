"""Two runs side by side in the terminal."""

from rich.console import Console

from commscope.comparison.phrases import signed_duration, signed_percent, telling_sites, with_exposure
from commscope.comparison.schema import Change, Diff, Movement, Side
from commscope.reports.terminal.comparison_layout import print_lines, print_notes, print_whole
from commscope.reports.terminal.console import LABEL_CELL_WIDTH, make_console, table, text
from commscope.result.units import duration, plural, shorten

_ROWS_SHOWN = 8  # the rest are summed in one row, to keep the table on the screen
_DEVICES_SHOWN = 2  # enough to show that a run mixes models
_WORTH_A_REASON = 0.1  # of the largest change; explaining smaller ones would bury it


def _side(role: str, side: Side) -> str:
    facts = [plural(side.ranks, "rank"), plural(side.steps, "step"), *side.run.devices[:_DEVICES_SHOWN]]
    return f"{role}  {side.name} ({', '.join(facts)})"


def _times(row: Change | Movement) -> list[str]:
    return [duration(row.base_ns), duration(row.new_ns), signed_duration(row.change_ns)]


def _change_row(label: str, change: Change) -> list[str]:
    return [
        label,
        *_times(change),
        signed_percent(change.change_fraction) if change.base_ns else "",
        f"±{duration(change.noise_ns)}" if change.noise_ns else "",
    ]


def _print_movements(console: Console, title: str, rows: list[Movement]) -> None:
    if not (rows := with_exposure(rows)):
        return
    grid = table(title, "base", "new", "change")
    for row in rows[:_ROWS_SHOWN]:
        grid.add_row(text(_shortened(row.label)), *map(text, _times(row)))
    if rest := rows[_ROWS_SHOWN:]:
        grid.add_row(f"{len(rest):,} more", "", "", signed_duration(sum(row.change_ns or 0 for row in rest)))
    print_whole(console, grid)


def _is_told(row: Movement, ops: list[Movement], sites: list[Movement]) -> bool:
    """An operation that its sites speak for needs no line of its own, unless its groups may differ."""
    return any(site.op == row.op for site in sites) and sum(other.op == row.op for other in ops) == 1


def _shortened(label: str) -> str:
    """In the middle, since a site's layer comes first and its operation last."""
    half = LABEL_CELL_WIDTH // 2
    return label if len(label) <= LABEL_CELL_WIDTH else f"{shorten(label, half)}{label[-half:]}"


def print_diff(diff: Diff, html_path: str | None) -> None:
    console = make_console()
    console.print(text(diff.headline, "bold"))
    console.print()
    console.print(text(_side("base", diff.base)), soft_wrap=True)
    console.print(text(_side("new ", diff.new)), soft_wrap=True)

    grid = table("mean step", "base", "new", "change", "", "noise" * bool(diff.step.noise_ns))
    for part in diff.parts:
        if part.base_ns != 0 or part.new_ns != 0 or part.name == "exposed_comm":
            grid.add_row(*map(text, _change_row(part.label, part)))
    grid.add_row(*(text(cell, "bold") for cell in _change_row(diff.step.label, diff.step)))
    print_whole(console, grid)

    if diff.phases:
        grid = table("by phase", "base", "new", "change", "", "noise" * bool(diff.step.noise_ns))
        for phase in diff.phases:
            for change in (phase.step, phase.exposed_comm):
                grid.add_row(*map(text, _change_row(f"{phase.phase or 'ordinary'}: {change.label}", change)))
        print_whole(console, grid)

    places = telling_sites(diff.sites, diff.ops)
    _print_movements(console, "exposed, by operation", diff.ops)
    _print_movements(console, "exposed, by site", diff.sites if places else [])
    least = _WORTH_A_REASON * max((abs(row.change_ns or 0) for row in diff.ops), default=0)
    sites, ops = (
        [row for row in rows if row.message and abs(row.change_ns or 0) >= least] for rows in (places, diff.ops)
    )
    ops = [row for row in ops if not _is_told(row, diff.ops, sites)]
    moved = [f"{row.label} {row.message}." for rows in (sites, ops) for row in rows[:_ROWS_SHOWN]]
    print_lines(console, "what moved", [*(holdup.message for holdup in diff.holdups), *moved])

    print_notes(console, diff.notes)
    if html_path:
        console.print()
        console.print(text(f"Report: {html_path}"), soft_wrap=True)
