"""A gate's verdict in the terminal."""

from commscope.gating.schema import Report
from commscope.reports import gate_text
from commscope.reports.terminal.comparison_layout import print_lines, print_notes, print_whole
from commscope.reports.terminal.console import make_console, table, text

_STYLES = {"pass": "green", "fail": "bold red", "inconclusive": "yellow"}


def print_gate(report: Report) -> None:
    console = make_console()
    console.print(text(report.verdict.upper(), _STYLES[report.verdict]) + text(f": {report.headline}"), soft_wrap=True)
    columns = gate_text.used_columns(report)
    grid = table(*(gate_text.HEADINGS[column] for column in columns), names=2)
    for check in report.checks:
        cells = gate_text.cells(check)
        grid.add_row(*(text(cells[column], "" if column else _STYLES[check.verdict]) for column in columns))
    print_whole(console, grid)
    for title, lines in gate_text.explanations(report.checks):
        print_lines(console, title, lines)
    print_notes(console, report.notes)
