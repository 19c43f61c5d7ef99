"""A trend as a job summary or a comment."""

from commscope.reports.ci.markdown import inert, list_lines, table_lines
from commscope.reports.trend import words
from commscope.trending.schema import Trend


def _table(rows: words.Rows, names: int) -> list[str]:
    return table_lines(rows[0], [[*map(inert, row)] for row in rows[1:]], names) if rows else []


def render_markdown(trend: Trend) -> str:
    lines = ["### commscope trend", "", inert(trend.headline)]
    for change in trend.changes:
        if len(trend.changes) == 1:  # the headline has told of it
            lines += list_lines("What moved", change.reasons)
        else:
            lines += list_lines(change.message, change.reasons or ["Nothing in the mean step moved with it."])
    lines += [*_table(*words.run_table(trend)), *_table(words.noise_table(trend), 1)]
    return "\n".join([*lines, *list_lines("Notes", [note.message for note in trend.notes]), ""])
