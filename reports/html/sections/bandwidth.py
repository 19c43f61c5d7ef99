"""Bus bandwidth against message size, beside the cluster's own benchmark if one was given."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from commscope.model.codes import Concern
from commscope.reports.html.components import caveats, charts, tables
from commscope.reports.html.components.palette import SERIES
from commscope.reports.html.components.parts import Chart, Section, Swatch, Table, section, sentences
from commscope.result import units
from commscope.result.schema import BandwidthFit, Document, ReferenceCurve, Topology

_MOST_POINTS = 64  # one for each power of two; a stored result may state any number
_BEYOND = 100  # times the run's sizes, each way; a benchmark starts at 8 bytes, which would squeeze them to one side
_WIDEST_JOIN = 16  # times a size; a line across a wider gap would claim rates that nobody measured
_POINT_TO_POINT = ("send", "recv")  # a benchmark calls both send_recv


class _Point(NamedTuple):
    bytes: int
    gb_s: float
    remark: str = ""


class _Line(NamedTuple):
    name: str
    series: str  # a key of SERIES
    points: list[_Point]
    is_benchmark: bool = False


def bandwidth_section(document: Document) -> Section | None:
    topology = document.topology or Topology()
    fits = [fit for fit in topology.fits if any(bin.busbw_gb_s for bin in fit.bins)]
    fits = tables.largest(fits, lambda fit: sum(bin.count * bin.transfer_ns for bin in fit.bins))
    return section(
        "bandwidth",
        "Bandwidth",
        caveats.beside(document, Concern.BANDWIDTH),
        _reference_table(document, topology),
        _size_chart(fits, topology.references),
        _fit_table(fits),
    )


def _fit_name(fit: BandwidthFit) -> str:
    parts = (fit.op, fit.size and f"{fit.size:,} ranks", fit.algorithm, fit.reach and fit.reach.replace("_", " "))
    return ", ".join(part for part in parts if part)


def _measured_line(fit: BandwidthFit, series: str) -> _Line:
    points = [
        _Point(bin.bytes, bin.busbw_gb_s, units.plural(bin.count, "collective"))
        for bin in fit.bins
        if bin.busbw_gb_s and bin.bytes > 0
    ]
    return _Line(_fit_name(fit), series, points[:_MOST_POINTS])


def _is_of(curve: ReferenceCurve, fit: BandwidthFit) -> bool:
    if curve.op == "send_recv":
        return fit.op in (*_POINT_TO_POINT, curve.op)
    return (fit.op, fit.size) == (curve.op, curve.ranks)


def _lines(fits: Sequence[BandwidthFit], references: Sequence[ReferenceCurve]) -> list[_Line]:
    """A benchmark has the colour of what it is compared with, or else one of its own while any is left."""
    lines = [_measured_line(fit, series) for fit, series in zip(fits, SERIES, strict=False)]
    sizes, spare = [point.bytes for line in lines for point in line.points], iter(list(SERIES)[len(lines) :])
    low, high = (min(sizes) / _BEYOND, max(sizes) * _BEYOND) if sizes else (1, math.inf)
    for curve in references[: len(SERIES)]:
        alike = (series for fit, series in zip(fits, SERIES, strict=False) if _is_of(curve, fit))
        if series := next(alike, None) or next(spare, None):
            measured = zip(curve.sizes, curve.busbw_gb_s, strict=False)
            points = [_Point(size, rate, curve.name) for size, rate in measured if low <= size <= high]
            stride = math.ceil(len(points) / _MOST_POINTS) or 1
            lines.append(_Line(f"benchmark: {curve.op}, {curve.ranks:,} ranks", series, points[::stride], True))
    return [line for line in lines if line.points]


def _traces(line: _Line) -> Iterator[charts.Spec]:
    """One for each run of nearby sizes."""
    ink, symbol = SERIES[line.series]
    breaks = [at + 1 for at, (a, b) in enumerate(pairwise(line.points)) if b.bytes > _WIDEST_JOIN * a.bytes]
    for first, last in pairwise([0, *breaks * (not line.is_benchmark), len(line.points)]):
        points = line.points[first:last]
        titles = [(f"{units.size(p.bytes)} at {units.bandwidth(p.gb_s)}", line.name, p.remark) for p in points]
        yield {
            "type": "scatter",
            "mode": "lines+markers",
            "x": [point.bytes for point in points],
            "y": [point.gb_s for point in points],
            "hoverinfo": "text",
            "hovertext": [charts.tooltip(*title) for title in titles],
            "marker": {"color": ink, "symbol": symbol, "size": 3 if line.is_benchmark else 9},
            "line": {"color": ink, "width": 1.5, "dash": "dash" if line.is_benchmark else "solid"},
        }


def _size_chart(fits: Sequence[BandwidthFit], references: Sequence[ReferenceCurve]) -> Chart | None:
    lines = _lines(fits, references)
    sizes = [point.bytes for line in lines for point in line.points]
    if len(sizes) < 2:
        return None
    low, high = math.log10(min(sizes)) - 0.3, math.log10(max(sizes)) + 0.3
    ticks = charts.log_ticks(low, high)
    layout = {
        "xaxis": {
            "type": "log",
            "range": [low, high],
            "tickvals": ticks,
            "ticktext": [charts.round_label(units.size(tick)) for tick in ticks],
            "showgrid": True,
            "title": charts.axis_title("message size"),
        },
        "yaxis": {"ticksuffix": " GB/s", "rangemode": "tozero", "showgrid": True},
    }
    caption = sentences(
        "Over transfer time, with waiting left out." if fits else "The run's own transfer times are unknown.",
        f"Showing the {len(SERIES)} busiest of {len(fits):,} kinds." if len(fits) > len(SERIES) else "",
    )
    legend = [
        Swatch(f"{line.series} {'dashed' if line.is_benchmark else SERIES[line.series][1]}", line.name)
        for line in lines
    ]
    spec = {"data": [trace for line in lines for trace in _traces(line)], "layout": layout}
    return Chart("Bus bandwidth against size", spec, 260, caption, legend)


def _reference_table(document: Document, topology: Topology) -> Table | None:
    gaps = {gap.op: gap for gap in topology.reference_gaps}
    rows = [(op, gaps.get(op.op)) for op in document.ops if op.reference_gb_s]
    caption = sentences(
        f"At the run's own sizes, from {', '.join(dict.fromkeys(curve.name for curve in topology.references))}.",
        "Compute may hide some of the extra time." * bool(gaps),
        "With members missing, a transfer cannot be told from a wait." * any(gap is None for _, gap in rows),
    )
    return tables.table(
        "Against the benchmark",
        rows,
        tables.words("Operation", lambda row: row[0].op),
        tables.rate("This run", lambda row: row[1] and row[1].busbw_gb_s),
        tables.rate("Benchmark", lambda row: (row[1] or row[0]).reference_gb_s),
        tables.share("Reached", lambda row: row[1] and row[1].busbw_gb_s / row[1].reference_gb_s),
        tables.time("Extra time in all", lambda row: row[1] and row[1].lost_ns, "plain"),
        caption=caption,
    )


def _fit_table(fits: list[BandwidthFit]) -> Table | None:
    fitted = any(fit.half_rate_bytes is not None for fit in fits)
    return tables.table(
        "Like collectives",
        fits,
        tables.words("Kind", _fit_name),
        tables.count("Count", lambda fit: sum(bin.count for bin in fit.bins)),
        tables.size("Largest", "largest_bytes"),
        tables.rate("Best median rate", lambda fit: max(bin.busbw_gb_s or 0 for bin in fit.bins)),
        tables.time("Fitted latency", "latency_ns"),
        tables.rate("Fitted peak", "peak_busbw_gb_s"),
        tables.size("Half rate at", "half_rate_bytes"),
        tables.count("Too small", "too_small"),
        caption="Below the half-rate size, a collective spends most of its time on latency." if fitted else "",
        kept="the busiest",
    )
