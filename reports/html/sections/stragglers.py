"""Who makes the others wait: the culprits with their evidence, and the distribution of delays."""

import math
from collections.abc import Callable

from commscope.model.codes import Concern
from commscope.reports.html.components import caveats, charts, tables
from commscope.reports.html.components.palette import COLOURS
from commscope.reports.html.components.parts import Chart, Figure, Figures, Section, Table, section
from commscope.result import units
from commscope.result.report_data import Bin
from commscope.result.schema import Culprit, Distribution, Document, Evidence, Stragglers

_RUNS_OF_STEPS = 4  # as many as fit a cell
_LABEL_ROOM = 1 / 4  # of the axis, for a label to stand left of its line
_FEW_COLLECTIVES = 5  # below this, plotly would put ticks at fractions of one
_CULPRITS_WITH_EVIDENCE = 5  # the costliest; the table lists the others
_PATTERNS = {
    "none": ("None", "No rank holds up the others."),
    "one_off": ("One-off", "Isolated slow steps."),
    "fixed": ("Fixed", "The same ranks are late step after step."),
    "rotating": ("Rotating", "The late rank changes from step to step."),
}


def straggler_section(
    document: Document, bins: list[Bin], link: Callable[[Culprit, Evidence], str | None]
) -> Section | None:
    """`link` leads from a culprit's evidence to a timeline."""
    stragglers = document.stragglers
    figures = _figures(stragglers)
    if not (stragglers.delay_ns.n or stragglers.culprits or figures):
        return None
    return section(
        "stragglers",
        "Stragglers",
        figures,
        caveats.beside(document, Concern.DELAY),
        _culprit_table(stragglers.culprits),
        _culprit_evidence(stragglers.culprits[:_CULPRITS_WITH_EVIDENCE], link),
        _delay_chart(stragglers.tails.delay_ns, bins),
    )


def _figures(stragglers: Stragglers) -> Figures | None:
    figures = []
    if stragglers.pattern:
        name, meaning = _PATTERNS[stragglers.pattern]
        shared = f" The culprits share {stragglers.shared}." if stragglers.shared else ""
        figures.append(Figure("Pattern", name, meaning + shared))
    if stragglers.slowdown is not None:
        figures.append(Figure("Slowdown", tables.times(stragglers.slowdown), "Against a replay with no stragglers."))
    if stragglers.matched:
        detail = f"{units.plural(stragglers.unmatched, 'event')} found no partner." if stragglers.unmatched else ""
        figures.append(Figure("Collectives matched", f"{stragglers.matched:,}", detail or "Every event was matched."))
    return Figures(figures) if figures else None


def culprit_name(culprit: Culprit) -> str:
    if culprit.rank is not None:
        return f"rank {culprit.rank}"
    return f"one of ranks {units.number_list(culprit.suspects)}" if culprit.suspects else "a rank with no trace"


def _culprit_table(culprits: list[Culprit]) -> Table | None:
    return tables.table(
        "Where delays began",
        culprits,
        tables.words("Culprit", culprit_name),
        tables.words("Host", "host"),
        tables.words("Cause", "cause"),
        tables.words("Group", "group"),
        tables.words(
            "Steps", lambda culprit: units.number_list((s for s in culprit.steps if s is not None), _RUNS_OF_STEPS)
        ),
        tables.time("Cost", "cost_ns", "caused"),
        tables.time("Saving if fixed", "saving_ns"),
        kept="the costliest",
        caption="Totals over the capture.",
    )


def evidence_table(
    title: str, evidence: list[Evidence], link: Callable[[Evidence], str | None], *leading: tables.Column
) -> Table | None:
    return tables.table(
        title,
        evidence,
        *leading,
        tables.words("Name", "name", link),
        tables.words("Kind", lambda item: item.kind.replace("_", " ")),
        tables.time("Took", "time_ns"),
        tables.time("Usual", "reference_ns"),
        tables.count("Over steps", lambda item: item.steps if any(each.steps > 1 for each in evidence) else None),
        tables.words("Compared with", "reference"),
    )


def _culprit_evidence(culprits: list[Culprit], link: Callable[[Culprit, Evidence], str | None]) -> Table | None:
    owners = {id(item): culprit for culprit in culprits for item in culprit.evidence}
    evidence = [item for culprit in culprits for item in culprit.evidence]
    owner = tables.words("Culprit", lambda item: culprit_name(owners[id(item)]))
    return evidence_table("What took longer", evidence, lambda item: link(owners[id(item)], item), owner)


def _delay_chart(delay: Distribution, bins: list[Bin]) -> Chart | None:
    """On a logarithmic axis, drawn as a linear one over powers of ten so that bars have equal widths."""
    if not bins or not delay.max:
        return None
    highs = [math.log10(max(bin.high_ns, 1)) for bin in bins]
    first_width = highs[1] - highs[0] if len(bins) > 1 else 0.25
    lows = [math.log10(bin.low_ns) if bin.low_ns else high - first_width for bin, high in zip(bins, highs, strict=True)]
    tooltips = [
        charts.tooltip(
            units.plural(b.count, "collective"), f"{units.duration(b.low_ns)} to {units.duration(b.high_ns)}"
        )
        for b in bins
    ]
    widths = [max(high - low, 0.02) * 0.92 for low, high in zip(lows, highs, strict=True)]
    bars = charts.bars(lows, [b.count for b in bins], COLOURS["exposed_wait"], tooltips, offset=0, width=widths)
    low, high = lows[0] - 0.15, highs[-1] + 0.15
    lines, labels = [], []
    # Each label has a height of its own, since P99 and the maximum are often the same.
    for row, (name, ns) in enumerate((("P50", delay.p50), ("P99", delay.p99), ("maximum", delay.max))):
        x, y = max(math.log10(max(ns or 0, 1)), lows[0]), 0.76 + 0.08 * row
        line = {"width": 1, "dash": "dot"}
        lines.append({"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": y + 0.07, "line": line})
        side = "right" if x - low > _LABEL_ROOM * (high - low) else "left"
        labels.append(charts.mark(x, y, f"{name} {units.duration(ns)}", yref="paper", xanchor=side, borderpad=2))
    ticks = charts.log_ticks(low, high)
    tallest = max(bin.count for bin in bins)
    layout = {
        "xaxis": {
            "range": [low, high],
            "tickvals": [math.log10(tick) for tick in ticks],
            "ticktext": [charts.round_label(units.duration(tick)) for tick in ticks],
        },
        "yaxis": {"showgrid": True, "range": [0, tallest * 1.35], "title": charts.axis_title("collectives")}
        | ({"dtick": 1} if tallest < _FEW_COLLECTIVES else {}),
        "shapes": lines,
        "annotations": labels,
    }
    caption = f"How long each collective's earliest member waited for its last, on a log scale. n = {delay.n:,}."
    return Chart("Delay distribution", {"data": [bars], "layout": layout}, 240, caption)
