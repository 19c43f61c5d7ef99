"""The whole life of a monitored run, on one page."""

from bisect import bisect_right

from commscope.monitoring.schema import Course, Incident, Status
from commscope.reports.html.components import charts, tables
from commscope.reports.html.components.palette import COLOURS, ramp
from commscope.reports.html.components.parts import (
    Chart,
    Figure,
    Figures,
    Items,
    Notes,
    Page,
    Panel,
    Part,
    Section,
    Stack,
    Swatch,
    Table,
    Tabs,
    Terms,
    Text,
    present,
    section,
    sentences,
)
from commscope.reports.html.page import render_page
from commscope.reports.html.sections import appendix
from commscope.reports.monitoring import words
from commscope.result import units

_COLOURS = {
    "effective_ns": "compute",
    "stalls_ns": "exposed_wait",
    "stragglers_ns": "caused",
    "slowdowns_ns": "exposed_comm",
    "checkpoints_ns": "exposed_copy",
    "evaluations_ns": "operator",
    "scheduled_ns": "outlasted",
    "restarts_ns": "fused",
    "start_ns": "host",
    "traces_ns": "unknown",
}
_MEASURES = (
    ("caused_ns", "Delay caused", "caused", "Strong cells are the ranks that incidents name."),
    ("host_ns", "Loader, collector and checkpoints", "exposed_copy", "The stepping thread's time in those three."),
    ("starved_ns", "Waiting for a core", "exposed_wait", "The stepping thread was ready to run, and had no CPU core."),
)
_DEFINITIONS = [
    ("Effective time", "What the steps would have taken at their healthy pace. Its share is of the whole run."),
    ("Stall", "A step that was a quarter longer than usual, by 200 ms or more, and beyond the job's own noise."),
    ("Slowdown", "Eight steps or more that were a tenth longer than those before them, and beyond the noise."),
    ("Drift", "The mean step has crept up by a tenth from the best that it has been."),
    ("Routine", "A checkpoint, an evaluation or a pause on a schedule. It is an incident only if it doubles."),
    ("Unknown", "The logs and traces cannot tell. It never means zero."),
]
_CHART_HEIGHT, _ROW_PIXELS, _MAP_PIXELS, _LABELLED_ROWS = 260, 22, 400, 16
_HEADROOM = 4  # times the slowest median; a longer stall would flatten all else
_DAY_NS, _HOUR_NS = 86_400 * 10**9, 3600 * 10**9


def render_html(status: Status, course: Course | None, first: Incident | None = None) -> str:
    """`first` is the incident to lead with."""
    shown = words.costliest(status, tables.MOST_ROWS)
    shown += [first] if first and first not in shown else []
    panels = {own.id: f"incident-{at}" for at, own in enumerate(shown)}
    order = sorted(shown, key=lambda own: (own is not first, -own.lost_ns))
    links = _links(course, order, panels) if course else []
    warnings = [note for note in status.notes if note.severity == "warning"]
    swatches = [
        Swatch(_COLOURS[key], label.capitalize(), f"{words.length(ns)} ({units.percent(share)})", share)
        for key, label, ns, share in words.time_rows(status)
    ]
    opening = present(
        _figures(status), Notes(warnings) if warnings else None, Stack(swatches, "The run's time") if swatches else None
    )
    details = [Panel(panels[own.id], f"Step {own.first_step:,}", _details(own), listed=False) for own in order]
    routine = [words.schedule_phrase(own) for own in status.schedules]
    traces = [words.capture_phrase(own) for own in status.captures]
    sections = [
        section("pace", "Step time", _step_chart(status, course, shown, links) if course else None),
        section("evidence", "Evidence", Tabs("Incident", details) if details else None),
        section("incidents", "Incidents", _incident_table(status, shown, panels)),
        section("heat", "Ranks by time", _heat(course, links) if course else None, short_title="Heat map"),
        section(
            "run",
            "The run",
            Items("Routine pauses", routine, "chain") if routine else None,
            Items("Traces, each a folder for commscope analyze", traces, "log") if traces else None,
            _attempt_table(status),
        ),
        appendix.note_section(status.notes),
        Section("definitions", "Definitions", [Terms(_DEFINITIONS)]),
    ]
    facts = [*words.run_facts(status), *(f"{key}={value}" for key, value in status.labels.items())]
    return render_page(Page(facts, first.message if first else status.headline, opening, [*filter(None, sections)]))


def _figures(status: Status) -> Figures:
    efficiency, lost_ns = status.efficiency, sum(own.lost_ns for own in status.incidents)
    of = f"{words.length(efficiency.effective_ns)} of {words.length(efficiency.wall_ns - efficiency.unlogged_ns)}."
    healthy = f"Healthy: {units.duration(status.healthy_step_ns)}." * (status.healthy_step_ns != status.step_ns)
    return Figures(
        [
            Figure("Effective time", units.percent(efficiency.effective_fraction), of * bool(efficiency.effective_ns)),
            Figure("Latest usual step", units.duration(status.step_ns), healthy),
            Figure("Incidents", f"{len(status.incidents):,}", f"They cost {words.length(lost_ns)}." * bool(lost_ns)),
        ]
    )


def _columns(course: Course, incident: Incident) -> range:
    def column(ns: int) -> int:
        return min(max(bisect_right(course.edges_ns, ns) - 1, 0), len(course.steps) - 1)

    return range(column(incident.began_ns), column(incident.ended_ns or course.edges_ns[-1]) + 1)


def _links(course: Course, incidents: list[Incident], panels: dict[str, str]) -> list[str | None]:
    """A short incident inside a long one can still be reached."""
    links: list[str | None] = [None] * len(course.steps)
    for incident in sorted(incidents, key=lambda own: (-len(_columns(course, own)), own.lost_ns)):
        for column in _columns(course, incident):
            links[column] = panels[incident.id]
    return links


def _ticks(course: Course) -> list[str]:
    length_ns = course.edges_ns[-1] - course.edges_ns[0]
    shown = slice(5, 16) if length_ns > _DAY_NS else slice(11, 16 if length_ns > _HOUR_NS else 19)
    return [(units.wall_clock(ns, "seconds") or "")[shown].replace("T", " ") for ns in course.edges_ns[:-1]]


def _column_names(course: Course) -> list[str]:
    def name(ns: int, steps: tuple[int, int] | None) -> str:
        span = "no step" if steps is None else "step " + " to ".join(f"{own:,}" for own in sorted(set(steps)))
        return f"{words.clock(units.wall_clock(ns, 'seconds'))}, {span}"

    return [*map(name, course.edges_ns, course.steps)]


def _step_chart(status: Status, course: Course, incidents: list[Incident], links: list[str | None]) -> Chart:
    longest_ns = max(filter(None, course.longest_ns), default=1)
    usual = sorted(filter(None, course.median_ns)) or [1]
    top_ns = min(longest_ns, _HEADROOM * max(usual[len(usual) // 2], status.step_ns or 0))
    (unit_ns, unit), x = charts.time_unit(top_ns), [*range(len(links))]
    tooltips = [
        charts.tooltip(name, *([f"Median {units.duration(mid)}, longest {words.length(most)}"] if mid else []))
        for name, mid, most in zip(_column_names(course), course.median_ns, course.longest_ns, strict=True)
    ]

    def bars(values_ns: list[int | None], colour: str) -> charts.Spec:
        return charts.bars(x, [min(ns or 0, top_ns) / unit_ns for ns in values_ns], COLOURS[colour], tooltips, width=1)

    spans = [_columns(course, own) for own in incidents]
    band = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "line": {"width": 0}, "layer": "below", "opacity": 0.22}
    marks = {
        "type": "scatter",
        "mode": "markers",
        "x": [own[len(own) // 2] for own in spans],
        "y": [1.06 * top_ns / unit_ns] * len(spans),
        "marker": {"symbol": "triangle-down", "size": 11, "color": COLOURS["exposed_wait"]},
        "hovertext": [charts.tooltip(words.incident_title(own), f"Rank: {words.who(own)}") for own in incidents],
        "hoverinfo": "text",
    }
    layout = {
        "barmode": "overlay",
        "xaxis": {"range": [-0.5, len(x) - 0.5], "title": charts.axis_title("UTC")},
        "yaxis": charts.time_axis(unit, range=[0, 1.12 * top_ns / unit_ns]),
        "shapes": [
            band | {"x0": own[0] - 0.5, "x1": own[-1] + 0.5, "fillcolor": COLOURS["exposed_wait"]} for own in spans
        ],
    }
    data = [bars(course.longest_ns, "plain"), bars(course.median_ns, "compute"), marks]
    legend = [Swatch("compute", "Median step"), Swatch("plain", "Longest step")]
    legend += [Swatch("triangle-down exposed_wait", "Incident")] * bool(spans)
    caption = sentences(
        "Click an incident for its evidence." * bool(spans),
        "Long steps with no mark are routine pauses, traces or a start." * (longest_ns > _HEADROOM * usual[0]),
        f"Bars are cut at {units.duration(top_ns)}." * (top_ns < longest_ns),
        "Where there is no bar, no step was under way." * (None in course.steps),
    )
    spec = {"data": data, "layout": layout, "ticks": _ticks(course), "links": links}
    return Chart("Step time over the clock", spec, _CHART_HEIGHT, caption, legend)


def _details(incident: Incident) -> list[Part]:
    files = words.files(incident)
    return present(
        Text(incident.message, "lead"),
        Terms(words.facts(incident), "facts"),
        Items("What shows it", incident.evidence, "chain") if incident.evidence else None,
        Items("Stack, outermost first", incident.stack, "log") if incident.stack else None,
        Text(sentences(incident.next_step, files)) if incident.next_step or files else None,
    )


def _incident_table(status: Status, shown: list[Incident], panels: dict[str, str]) -> Table | None:
    cut = f"Showing the {len(shown)} costliest of {len(status.incidents):,}. The JSON has all."
    return tables.table(
        "In order of time",
        shown,
        tables.words("Began", lambda own: words.clock(own.began_at), lambda own: panels[own.id]),
        tables.words("Kind", "kind"),
        tables.number("First step", "first_step"),
        tables.number("Last step", "last_step"),
        tables.Column("Lost", "lost_ns", words.length, "exposed_wait"),
        tables.words("Rank", words.who),
        tables.words("Cause", lambda own: own.cause or units.UNKNOWN),
        tables.words("Function", "function"),
        caption=cut * (len(shown) < len(status.incidents)),
    )


def _heat(course: Course, links: list[str | None]) -> Tabs | None:
    if course.heat is None:
        return None
    rows, tabs = course.heat.rows, []
    names = [f"rank {first}" if first == last else f"ranks {first}-{last}" for first, last in rows]
    labelled = range(0, len(rows), -(-len(rows) // _LABELLED_ROWS))
    layout = {
        "xaxis": {"title": charts.axis_title("UTC")},
        "yaxis": {
            "range": [len(rows) - 0.5, -0.5],
            "tickvals": [*labelled],
            "ticktext": [names[at] for at in labelled],
        },
    }
    pooled = "A row of several ranks shows the largest of their values." * any(first != last for first, last in rows)
    for field, name, colour, reading in _MEASURES:
        values = getattr(course.heat, field)
        if top_ns := max((ns or 0 for row in values for ns in row), default=0):
            heat = {"z": values, "label": name, "zmin": 0, "zmax": top_ns, "colorscale": ramp(colour), "gap": 0}
            heat |= {"rows": names, "columns": _column_names(course)}
            spec = {"layout": layout, "heat": heat, "ticks": _ticks(course), "links": links}
            height, scale = min(_ROW_PIXELS * len(rows), _MAP_PIXELS) + 64, f"0 to {words.length(top_ns)} a step"
            chart = Chart(
                f"{name}, by rank", spec, height, sentences(reading, pooled), [Swatch(f"ramp {colour}", scale)]
            )
            tabs.append(Panel(f"heat-{colour}", name, [chart]))
    return Tabs("Measure", tabs) if tabs else None


def _attempt_table(status: Status) -> Table | None:
    return tables.table(
        "Starts of the job",
        status.attempts if len(status.attempts) > 1 else [],
        tables.words("Began", lambda own: words.clock(own.began_at)),
        tables.words("Folder", "name"),
        tables.number("First step", "first_step"),
        tables.count("Steps", "steps"),
        tables.count("Ranks with a log", "ranks"),
        caption="The run's step numbers go on across restarts. Traces and evidence count from each start.",
    )
