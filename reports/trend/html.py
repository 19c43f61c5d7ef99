"""A trend as a self-contained page."""

from operator import itemgetter

from commscope.reports.html.components import charts, tables
from commscope.reports.html.components.palette import COLOURS
from commscope.reports.html.components.parts import (
    Chart,
    Figure,
    Figures,
    Items,
    Notes,
    Page,
    Swatch,
    Table,
    present,
    section,
)
from commscope.reports.html.page import render_page
from commscope.reports.html.sections import appendix
from commscope.reports.trend import words
from commscope.result import units
from commscope.trending import schema
from commscope.trending.names import told_apart
from commscope.trending.schema import Trend

_COLOURS = {"step": "compute", "exposed_comm": "exposed_comm", "straggler_p99": "caused"}
_CHART_HEIGHT = 200
_TICK_LENGTH = 20  # of a run's name under the axis
_LEAST_SPAN = 0.1  # of the largest value; on a tighter axis, noise would look like a change


def render_html(trend: Trend) -> str:
    warnings = [note for note in trend.notes if note.severity == "warning"]
    changes = [Items(change.message, change.reasons, "chain") for change in reversed(trend.changes)]
    sections = [
        section("history", "Over the runs", *(_chart(trend, figure) for figure in trend.figures)),
        section("changes", "What changed", *changes),
        section("noise", "Noise", _noise_table(trend)),
        section("runs", "The runs", _run_table(trend)),
        appendix.note_section(trend.notes),
        appendix.definition_section(),
    ]
    dates = sorted(words.recorded(point) for point in trend.runs if point.recorded_at)
    facts = [units.plural(len(trend.runs), "run"), *([f"{dates[0]} to {dates[-1]} UTC"] if dates else [])]
    opening = present(Figures([_latest(trend, own) for own in trend.figures]), Notes(warnings) if warnings else None)
    return render_page(Page(facts, trend.headline, opening, [part for part in sections if part]))


def _title(figure: schema.Figure) -> str:
    return figure.label[:1].upper() + figure.label[1:]


def _latest(trend: Trend, figure: schema.Figure) -> Figure:
    value = units.duration(words.value_ns(trend.runs[-1], figure))
    return Figure(f"{_title(figure)}, last run", value, f"Noise between runs: {units.percent(figure.noise)}")


def _chart(trend: Trend, figure: schema.Figure) -> Chart | None:
    known = {at: ns for at, point in enumerate(trend.runs) if (ns := words.value_ns(point, figure)) is not None}
    if not known:
        return None
    names, (unit_ns, unit) = words.short_names(trend), charts.time_unit(max(known.values()))
    points, labels = [trend.runs[at] for at in known], words.label_lists(trend)
    runs = {
        "x": [*known],
        "y": [ns / unit_ns for ns in known.values()],
        "hovertext": [
            charts.tooltip(names[at], units.duration(ns), words.recorded(point), labels[at])
            for (at, ns), point in zip(known.items(), points, strict=True)
        ],
        "marker": {
            "color": COLOURS[_COLOURS[figure.name]],
            "size": 8,
            "symbol": ["circle-open" if point.run in figure.outliers else "circle" for point in points],
        },
    }
    levels = {"x": [*known], "y": [(figure.levels_ns[at] or 0) / unit_ns for at in known]}
    line = {"color": COLOURS["plain"], "width": 1.5}
    begins = [change.index for change in trend.changes if any(own.name == figure.name for own in change.figures)]
    low, high = min(known.values()) / unit_ns, max(known.values()) / unit_ns
    margin = max(_LEAST_SPAN * (high - low), (_LEAST_SPAN * high - (high - low)) / 2) or 1
    stems = [name.removesuffix(".json") for name in names]
    spec = {
        "data": [
            {"type": "scatter", "mode": "lines", "hoverinfo": "skip", "line": line, **levels},
            {"type": "scatter", "mode": "markers", "hoverinfo": "text", "cliponaxis": False, **runs},
        ],
        "layout": {
            "xaxis": {"range": [-0.5, len(names) - 0.5]},
            "yaxis": charts.time_axis(unit, range=[max(low - margin, 0), high + 2 * margin]),
            "annotations": [charts.mark(at, 1, yref="paper", yanchor="top") for at in begins],
        },
        "ticks": [charts.label(name, _TICK_LENGTH) for name in told_apart(stems, _TICK_LENGTH)],
    }
    legend = [Swatch(_COLOURS[figure.name], "Each run"), Swatch("plain", "Level without noise")]
    caption = ["▼ marks where a change began."] * bool(begins) + ["A hollow run is an outlier."] * bool(figure.outliers)
    return Chart(_title(figure), spec, _CHART_HEIGHT, " ".join(caption), legend)


def _noise_table(trend: Trend) -> Table | None:
    headings, *rows = words.noise_table(trend) or [[]]
    return tables.table(
        "What these runs can support",
        rows,
        *(tables.words(heading[:1].upper() + heading[1:], itemgetter(at)) for at, heading in enumerate(headings)),
        caption="A limit is the gate's --max-regression. Unchanged code passes the smallest one 19 times in 20.",
    )


def _run_table(trend: Trend) -> Table | None:
    rows = list(zip(trend.runs, words.short_names(trend), words.marks(trend), strict=True))

    def time(figure: schema.Figure) -> tables.Column:
        return tables.time(_title(figure), lambda row: words.value_ns(row[0], figure))

    return tables.table(
        "Latest first",
        rows[::-1],
        tables.words("Run", itemgetter(1)),
        tables.words("Recorded (UTC)", lambda row: words.recorded(row[0])),
        tables.words("Labels", lambda row: " ".join(f"{key}={value}" for key, value in row[0].labels.items())),
        tables.words("Event", itemgetter(2)),
        *map(time, trend.figures),
        kept="the latest",
    )
