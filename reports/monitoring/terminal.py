"""A monitored run in the terminal."""

from rich.console import Console

from commscope.monitoring.schema import Incident, Status
from commscope.reports.monitoring import words
from commscope.reports.terminal.comparison_layout import print_lines, print_notes
from commscope.reports.terminal.console import make_console, table, text
from commscope.reports.terminal.summary import paragraph

_MOST_INCIDENTS = 8  # a screen's worth; the page and the JSON have all
_MOST_CAPTURES = 6
_QUIET_REFRESHES = 12  # after which a followed run shows its headline again


def print_status(status: Status, html_path: str | None = None) -> None:
    console = make_console()
    _print(console, status.headline, style="bold")
    _print(console, "; ".join(words.run_facts(status)), style="dim")
    if rows := words.time_table(status):
        grid = table(*rows[0])
        for row in rows[1:]:
            grid.add_row(*map(text, row))
        console.print()
        console.print(grid)
    shown = words.costliest(status, _MOST_INCIDENTS)
    if len(shown) < len(status.incidents):
        console.print()
        _print(console, f"The {len(shown)} costliest of {len(status.incidents):,} incidents:", style="dim")
    for incident in shown:
        _print_incident(console, incident)
    print_lines(console, "routine", [words.schedule_phrase(own) for own in status.schedules])
    print_lines(console, "traces", [words.capture_phrase(own) for own in status.captures[-_MOST_CAPTURES:]])
    print_notes(console, status.notes)
    if html_path:
        console.print()
        console.print(text(f"Report: {html_path}"), soft_wrap=True)


def _print(console: Console, content: str, label: str = "", style: str = "") -> None:
    for line in paragraph(content, console.width, label, style):
        console.print(line)


def _print_incident(console: Console, incident: Incident) -> None:
    console.print()
    _print(console, words.incident_title(incident), style="cyan")
    _print(console, incident.message, "  ")


class Screen:
    """Shows everything once, and from then on what is new, so that it also suits a log file."""

    def __init__(self) -> None:
        self._shown: set[tuple[object, ...]] | None = None
        self._state, self._quiet = "", 0

    def show(self, status: Status) -> None:
        news = {(own.id, own.last_step, own.rank, own.cause): own for own in status.incidents}
        shown, self._shown, self._quiet = self._shown, set(news), self._quiet + 1
        if shown is None:
            print_status(status)
        else:
            console = make_console()
            for key in (key for key in news if key not in shown):
                _print_incident(console, news[key])
            if status.state != self._state or (status.state == "running" and not self._quiet % _QUIET_REFRESHES):
                console.print()
                _print(console, status.headline, style="bold")
        self._state = status.state
