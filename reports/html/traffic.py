"""What is communicated: operations, groups, the most exposed collectives, and what changing them would save."""

from commscope import units
from commscope.reports.html import caveats, tables
from commscope.reports.html.parts import Figure, Figures, Section, Table, section
from commscope.schema import Document, Op
from commscope.visuals import ExposedCollective

_COLUMNS = (
    tables.count("Calls", "count"),
    tables.size("Bytes", "bytes"),
    tables.time("Total time", "comm_ns"),
    tables.time("Exposed", "exposed_comm_ns", "exposed_comm"),
    tables.time("of which waiting", "exposed_wait_ns", "exposed_wait"),
    tables.time("of which transfer", "exposed_transfer_ns", "exposed_transfer"),
    tables.rate("Bus bandwidth", "busbw_gb_s"),
)


def _weight(row: Op) -> float:
    """Exposed time. Logs have none, and their rows go by bytes."""
    return row.exposed_comm_ns if row.exposed_comm_ns is not None else (row.bytes or row.count) - 1e30


def operation_section(document: Document, most_exposed: list[ExposedCollective]) -> Section | None:
    operation = tables.words("Operation", "op")
    means = "Totals over the capture" + (", as means over ranks." if len(document.ranks) > 1 else ".")
    return section(
        "operations",
        "Operations",
        tables.table("By operation", document.ops, operation, *_COLUMNS, by=_weight, caption=means),
        caveats.beside(document, "bandwidth"),
        _group_table(document),
        _collective_table(most_exposed),
    )


def _group_table(document: Document) -> Table | None:
    if not any(row.group or row.size or row.algorithms for row in document.groups):
        return None
    return tables.table(
        "By group",
        document.groups,
        tables.words("Group", lambda row: row.group or "not named"),
        tables.words("Axis", "role"),
        tables.count("Ranks", "size"),
        tables.words("Operation", "op"),
        tables.words("Algorithm", lambda row: ", ".join(row.algorithms)),
        *_COLUMNS,
        by=_weight,
        kept="the most exposed",
        caption="Means over each group's recorded ranks.",
    )


def _collective_table(rows: list[ExposedCollective]) -> Table | None:
    return tables.table(
        "The most exposed collectives",
        rows,
        tables.number("Rank", "rank"),
        tables.number("Step", "step"),
        tables.words("Operation", "op"),
        tables.words("Group", "group"),
        tables.words("Launched by", "annotation"),
        tables.size("Bytes", "bytes"),
        tables.time("Duration", "duration_ns"),
        tables.time("Exposed", "exposed_ns", "exposed_comm"),
        tables.time("Waiting", "wait_ns"),
        tables.number("Late rank", "late_rank"),
        tables.words("Kernel", "name"),
        kept="the most exposed",
    )


def what_if_section(document: Document) -> Section | None:
    error = document.stragglers.replay_error
    caption = "" if error is None else f"With no change, the replay is within {units.percent(error)} of the recording. "
    return section(
        "what-if",
        "What if",
        tables.table(
            "Savings over the capture",
            document.what_if,
            tables.words("Change", "description"),
            tables.words("--what-if", "scenario"),
            tables.time("Saving", "saving_ns", "plain"),
            tables.share("Share of the run", "saving_fraction"),
            tables.words("Caveat", "caveat"),
            caption=caption + "Savings overlap, so they do not add up.",
        ),
        _efficiency(document),
    )


def _efficiency(document: Document) -> Figures | None:
    efficiency, figures = document.efficiency, []
    if efficiency.effective_fraction is not None:
        detail = f"{units.duration(efficiency.lost_ns)} lost to slow steps and stalls. Well tuned: over 92%."
        figures.append(Figure("Effective time", units.percent(efficiency.effective_fraction), detail))
    if efficiency.mfu is not None:
        detail = f"{units.percent(efficiency.mfu_comm_hidden)} with all communication hidden."
        figures.append(Figure("Model FLOPs utilisation", units.percent(efficiency.mfu), detail))
    return Figures(figures) if figures else None
