"""A gate's verdict as a pull-request comment or a job summary."""

from commscope.gating.schema import Report
from commscope.reports import gate_text
from commscope.reports.ci.markdown import inert, list_lines, table_lines

_NAMES_SHOWN = 8  # of runs; a comment on a pull request should stay short


def _names(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if names[_NAMES_SHOWN:] else ""
    return ", ".join(map(inert, names[:_NAMES_SHOWN])) + more


def render_markdown(report: Report) -> str:
    columns, rows = gate_text.used_columns(report), []
    for check in report.checks:
        verdict, *cells = map(inert, gate_text.cells(check))
        cells.insert(0, verdict if check.verdict == "pass" else f"**{verdict}**")
        rows.append([cells[column] for column in columns])
    lines = [f"### commscope gate: {report.verdict}", "", inert(report.headline)]
    lines += table_lines([gate_text.HEADINGS[column] for column in columns], rows, gate_text.WORD_COLUMNS)
    for title, items in [*gate_text.explanations(report.checks), ("notes", [note.message for note in report.notes])]:
        lines += list_lines(title, items)
    against = f", against {_names(report.baselines)}" if report.baselines else ""
    return "\n".join([*lines, "", f"Judged {_names(report.runs)}{against}.", ""])
