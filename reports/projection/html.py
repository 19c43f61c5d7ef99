"""Projections as a self-contained page."""

from collections.abc import Callable
from typing import Any

from commscope.reports.html.components import charts, tables
from commscope.reports.html.components.palette import COLOURS
from commscope.reports.html.components.parts import Chart, Items, Notes, Page, Swatch, Table, pair, present, section
from commscope.reports.html.page import render_page
from commscope.reports.html.sections import appendix
from commscope.reports.projection import words
from commscope.result import units
from commscope.result.projection import LEAST_EFFICIENCY, Cause, Projection, Projections, StepAt, layout_name

_CHART_HEIGHT = 240
_CAUSES: dict[Cause, str] = {"transfers": "Transfers", "slowest_rank": "Slowest rank", "undivided": "Undivided time"}

_Point = tuple[float, float, float]  # low, likely and high


def render_html(result: Projections) -> str:
    warnings = [note for note in result.notes if note.severity == "warning"]
    sections = [
        section("sizes", "Against size", pair(_step_chart(result), _efficiency_chart(result)), _exposed_chart(result)),
        section("losses", "Where efficiency goes", _loss_table(result)),
        section("assumptions", "Assumptions", Items("What the figures rest on", words.assumptions(result), "chain")),
        appendix.note_section([note for note in result.notes if note not in warnings]),
    ]
    opening = present(
        _layout_table(result),
        Items("Layouts of one size", result.rankings, "chain") if result.rankings else None,
        Notes(warnings) if warnings else None,
    )
    facts = ["Projection", f"from {units.plural(result.recorded.world_size, 'rank')}", layout_name(result.recorded)]
    return render_page(Page(facts, result.headline, opening, [part for part in sections if part]))


def _layout_table(result: Projections) -> Table | None:
    return tables.table(
        "Layouts",
        [result.recorded, *words.in_order(result)],
        tables.words("Layout", layout_name),
        tables.count("Ranks", "world_size"),
        tables.time("Step", "step_ns"),
        tables.words("Range", lambda row: words.step_range(row) if isinstance(row, Projection) else "recorded"),
        tables.share("Exposed", "exposed_fraction", "exposed_comm"),
        tables.share("Efficiency", lambda row: getattr(row, "efficiency", 1)),
        tables.number("Place", lambda row: getattr(row, "place", None)),
        caption=words.basis(result),
    )


def _loss_table(result: Projections) -> Table | None:
    def column(cause: Cause) -> tables.Column:
        return tables.Column(
            _CAUSES[cause], lambda row: next(loss.ns for loss in row.losses if loss.cause == cause), tables.signed
        )

    return tables.table(
        "What a step takes over one at the recording's efficiency",
        words.in_order(result),
        tables.words("Layout", layout_name),
        tables.count("Ranks", "world_size"),
        *map(column, _CAUSES),
        caption="Undivided time does not shrink with a rank's work: a pipeline's fill and drain, and the recorded "
        "communication and host time. A negative figure is a gain.",
    )


def _step_chart(result: Projections) -> Chart:
    unit_ns, unit = charts.time_unit(max(row.high_ns for row in result.projections))

    def point(row: Projection) -> _Point:
        return row.low_ns / unit_ns, row.step_ns / unit_ns, row.high_ns / unit_ns

    return _chart(result, "Step time", "compute", result.recorded.step_ns / unit_ns, point, charts.time_axis(unit))


def _efficiency_chart(result: Projections) -> Chart:
    def point(row: Projection) -> _Point:
        return row.low_efficiency, row.efficiency, row.high_efficiency

    line = {"color": COLOURS["plain"], "width": 1, "dash": "dot"}
    limit = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": LEAST_EFFICIENCY, "y1": LEAST_EFFICIENCY}
    title = f"Efficiency, with a line at {LEAST_EFFICIENCY:.0%}"
    return _chart(result, title, "compute", 1, point, {"tickformat": ".0%"}, shapes=[limit | {"line": line}])


def _exposed_chart(result: Projections) -> Chart:
    def point(row: Projection) -> _Point:
        return row.exposed_fraction, row.exposed_fraction, row.exposed_fraction

    recorded = result.recorded.exposed_fraction
    return _chart(result, "Exposed share of the step", "exposed_comm", recorded, point, {"tickformat": ".0%"})


def _tooltip(row: StepAt) -> str:
    lines = [f"Step: {units.duration(row.step_ns)}", f"Exposed: {units.percent(row.exposed_fraction)}"]
    if isinstance(row, Projection):
        lines += [f"Range: {words.step_range(row)}", f"Efficiency: {units.percent(row.efficiency)}"]
    return charts.tooltip(layout_name(row), *lines)


def _chart(
    result: Projections,
    title: str,
    colour: str,
    recorded: float,
    point: Callable[[Projection], _Point],
    axis: charts.Spec,
    **layout: Any,
) -> Chart:
    rows, dots = (
        words.in_order(result),
        {"type": "scatter", "mode": "markers", "hoverinfo": "text", "cliponaxis": False},
    )
    points, sizes = [*map(point, rows)], sorted({row.world_size for row in (result.recorded, *rows)})
    above, below = [high - likely for _, likely, high in points], [likely - low for low, likely, _ in points]
    projected = {
        "x": [row.world_size for row in rows],
        "y": [likely for _, likely, _ in points],
        "hovertext": [*map(_tooltip, rows)],
        "marker": {"color": COLOURS[colour], "size": 9},
        "error_y": {"array": above, "arrayminus": below, "color": COLOURS[colour], "visible": any(above)},
    }
    own = {
        "x": [result.recorded.world_size],
        "y": [recorded],
        "hovertext": [_tooltip(result.recorded)],
        "marker": {"color": COLOURS["host"], "size": 9, "symbol": "square"},
    }
    ticks = {"tickvals": sizes, "ticktext": [f"{size:,}" for size in sizes]}
    layout |= {
        "xaxis": {"type": "log", "title": charts.axis_title("Ranks"), **ticks},
        "yaxis": {"rangemode": "tozero", "showgrid": True, **axis},
    }
    legend = [Swatch("host", "Recorded"), Swatch(colour, "Projected, with its range" if any(above) else "Projected")]
    return Chart(title, {"data": [dots | projected, dots | own], "layout": layout}, _CHART_HEIGHT, legend=legend)
