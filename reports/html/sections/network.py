"""Parallel axes and links."""

import math

from commscope.model.codes import Concern
from commscope.reports.html.components import caveats, charts, tables
from commscope.reports.html.components.palette import ramp
from commscope.reports.html.components.parts import Chart, Section, Swatch, Table, Text, pair, section
from commscope.result import units
from commscope.result.phrases import per, stage_ranks
from commscope.result.schema import Document, LinkRate, Share, Topology
from commscope.result.schema.diagnoses import LEAST_LINK_BYTES

_MOST_TICKS = 16  # as many ranks as fit along the matrix
_LONGEST_TRANSPORT = 20  # characters; real ones are a word
_MOST_MATRIX_RANKS = 64  # with more, a cell is too small to point at
_TOO_LITTLE = f"Under {units.size(LEAST_LINK_BYTES)}, a link's time is mostly latency, so its bandwidth is unknown."


def link_section(document: Document) -> Section | None:
    topology = document.topology or Topology()
    pipelined = any(share.name == "pp" for share in topology.axes)
    transport = tables.words("Type", "transport")
    rate = tables.rate("Bandwidth", lambda link: link.gb_s if link.tells_speed else None, "plain")
    volume = (tables.size("Bytes", "bytes"), tables.time("Busy", "busy_ns"))
    return section(
        "links",
        "Axes and links",
        caveats.beside(document, Concern.LINKS),
        tables.table(
            "Slower than the same transfers elsewhere",
            topology.slow,
            tables.words("Path", "name"),
            tables.words("Ranks", lambda path: units.number_list(path.ranks)),
            tables.Column("Slower by", "factor", tables.times),
            tables.time("Cost", "cost_ns", "caused"),
            kept="the costliest",
            by="cost_ns",
        ),
        pair(
            _share_table(
                "By parallel axis", "Axis", topology.axes, "Waiting in pp is the pipeline's bubble." * pipelined
            ),
            _share_table("Within and between hosts", "Reach", topology.reach if len(topology.reach) > 1 else []),
        ),
        tables.table(
            "Pipeline stages",
            topology.stages,
            tables.words("Stage", stage_ranks),
            tables.time(f"Compute{per(document.lead)}", "compute_ns", "compute"),
            tables.words("Load", lambda stage: "heaviest" * stage.is_heaviest),
            caption="Means over each stage's ranks whose compute is known.",
            id="stages",
        ),
        _no_slow_link(topology),
        pair(tables.table("By link type", topology.transports, transport, *volume, rate), _matrix(topology.links)),
        tables.table(
            "Links as a table",
            topology.links,
            tables.number("From", "source"),
            tables.number("To", "target"),
            transport,
            *volume,
            rate,
            by=lambda link: -link.gb_s if link.tells_speed else None,
            caption=f"Slowest first. {_TOO_LITTLE}" * (not all(link.tells_speed for link in topology.links)),
            kept="the slowest",
            folded=True,
        ),
    )


def _no_slow_link(topology: Topology) -> Text | None:
    if topology.slow or not topology.links or topology.compared_links is None:
        return None
    if not topology.compared_links:
        return Text("Whether a link is slow is unknown: too few of one type carried enough data to be compared.")
    rest = len(topology.links) - topology.compared_links
    return Text(
        f"No link is slow for its type and load, of the {topology.compared_links:,} that could be compared."
        + f" The other {rest:,} carried too little, or have too few like them." * bool(rest)
    )


def _share_table(title: str, heading: str, shares: list[Share], caption: str = "") -> Table | None:
    if not any(share.name for share in shares):
        return None
    return tables.table(
        title,
        shares,
        tables.words(heading, lambda share: (share.name or units.UNKNOWN).replace("_", " ")),
        tables.time("Total time", "comm_ns"),
        tables.time("Exposed", "exposed_comm_ns", "exposed_comm"),
        tables.time("Waiting", "exposed_wait_ns"),
        tables.time("Transfer", "exposed_transfer_ns"),
        tables.rate("Bus bandwidth", "busbw_gb_s"),
        caption=caption,
    )


def _matrix(links: list[LinkRate]) -> Chart | None:
    """Each pair of ranks by its busiest link. Copies within a device are far faster, and would flatten the scale."""
    between = [link for link in links if link.tells_speed and link.source != link.target]
    busiest = {(link.source, link.target): link for link in sorted(between, key=lambda link: link.bytes)}
    ranks = sorted({rank for ends in busiest for rank in ends if rank is not None})
    if len(busiest) < 2 or len(ranks) > _MOST_MATRIX_RANKS:
        return None
    grid = [[busiest.get((source, target)) for target in ranks] for source in ranks]
    top = max(link.gb_s or 0 for link in busiest.values())
    trace = {
        "type": "heatmap",
        "z": [[link and link.gb_s for link in row] for row in grid],
        "hovertext": [[_link_tooltip(link) if link else "" for link in row] for row in grid],
        "hoverinfo": "text",
        "hoverongaps": False,
        "colorscale": ramp("plain"),
        "showscale": False,
        "zmin": 0,
        "zmax": top,
        "xgap": 1,
        "ygap": 1,
    }
    shown = range(0, len(ranks), math.ceil(len(ranks) / _MOST_TICKS))
    rows = {"tickvals": list(shown), "ticktext": [str(ranks[at]) for at in shown], "autorange": "reversed"}
    layout = {
        "xaxis": {"title": charts.axis_title("to rank")},
        "yaxis": rows | {"title": charts.axis_title("from rank")},
    }
    spec = {"data": [trace], "layout": layout, "ticks": [str(rank) for rank in ranks]}
    legend = [Swatch("ramp plain", f"0 to {units.bandwidth(top)}")]
    return Chart("Bandwidth from rank to rank", spec, min(380, 28 * len(ranks) + 70), legend=legend)


def _link_tooltip(link: LinkRate) -> str:
    title = f"Rank {link.source} to {link.target}: {units.bandwidth(link.gb_s)}"
    return charts.tooltip(title, f"{units.size(link.bytes)} over {units.shorten(link.transport, _LONGEST_TRANSPORT)}")
