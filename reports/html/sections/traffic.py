"""What is communicated: operations, groups, the most exposed collectives, and what changing them would save."""

from commscope.model.codes import Concern
from commscope.model.kernels.classify import function_name
from commscope.reports.html.components import caveats, tables
from commscope.reports.html.components.parts import Figure, Figures, Section, Table, section, sentences
from commscope.reports.html.components.timeline import link_to
from commscope.result import units
from commscope.result.phrases import no_step_phrases, per, step_share
from commscope.result.schema import Document, Tails, WhatIf
from commscope.result.timelines import ExposedCollective

_COLUMNS = (
    tables.time("Exposed", "exposed_comm_ns", "exposed_comm"),
    tables.time("Exposed: waiting", "exposed_wait_ns"),
    tables.time("Exposed: transfer", "exposed_transfer_ns"),
    tables.time("Total time", "comm_ns"),
    tables.count("Calls a rank", "count"),
    tables.size("Bytes", "bytes"),
    tables.rate("Bus bandwidth", "busbw_gb_s"),
)


def operation_section(document: Document, most_exposed: list[ExposedCollective]) -> Section | None:
    """Not for a job that hung: its totals tell only how far it got, and how long its timeout is."""
    if document.hang:
        return None
    operation = tables.words("Operation", "op")
    means = "Totals over the capture" + (", as means over ranks." if len(document.ranks) > 1 else ".")
    if document.summary.start_skew_ns or no_step_phrases(document):
        means += " They hold the time that is in no step too."
    if len(document.ops) > 1 and document.summary.exposed_comm_ns:
        means += " Where two run at once, Exposed counts the time for each"
        means += "." if document.summary.exposed_wait_ns is None else "; waiting and transfer count it once."
    means += " Total time adds up the calls, even those that run at once."
    if document.summary.exposed_comm_ns and any(rank.exposed_comm_ns is None for rank in document.ranks):
        means += " Exposed times cover only the ranks where they are known, so they can exceed the total."
    return section(
        "operations",
        "Operations",
        _collective_table(most_exposed, document.stragglers.tails),
        tables.table("By operation", document.ops, operation, *_COLUMNS, caption=means),
        _group_table(document),
        caveats.partial_counts(document),
        caveats.beside(document, Concern.BANDWIDTH),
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
        kept="the most exposed",
        caption="Means over each group's recorded ranks.",
        folded=len(document.groups) == len(document.ops) and not any(row.algorithms for row in document.groups),
    )


def _collective_table(rows: list[ExposedCollective], stragglers: Tails) -> Table | None:
    return tables.table(
        "The most exposed collectives",
        rows,
        tables.words("Site", "site", lambda row: link_to(row.spot)),
        tables.number("Rank", "rank"),
        tables.Column("Step", "step", str, absent="outside"),
        tables.time("Exposed", "exposed_ns", "exposed_comm"),
        tables.time("Waiting", "wait_ns"),
        tables.number("Late rank", "late_rank"),
        tables.time("Duration", "duration_ns"),
        tables.size("Bytes", "bytes"),
        tables.words("Group", "group"),
        tables.words("Kernel", lambda row: function_name(row.name)),
        caption=sentences(
            "Each on the rank where it is most exposed. Click one to see it in the timeline.", _tail(stragglers)
        ),
    )


def _tail(stragglers: Tails) -> str:
    if stragglers.tail_ratio is None:
        return ""
    return (
        f"Tail ratio: the slowest 1% of calls last at least {tables.times(stragglers.tail_ratio)} as long as the "
        f"median call of the same operation and size (maximum {tables.times(stragglers.tail_max)}, "
        f"{tables.sample_size(stragglers.tail_n)}). One small call that waits for a late peer can make that large."
    )


def what_if_section(document: Document) -> Section | None:
    error, step = document.stragglers.replay_error, document.lead

    def in_step(row: WhatIf) -> int | None:
        """What a few steps save is no saving of each."""
        return None if row.steps and step.unit else row.step_saving_ns

    caption = "" if error is None else f"With no change, the replay is {units.percent(error)} off the recording. "
    return section(
        "what-if",
        "What if",
        tables.table(
            "Savings",
            document.what_if,
            tables.words("Change", "description"),
            tables.words("--what-if", "scenario"),
            tables.Column(f"Saving{per(step) and ','}{per(step)}", in_step, units.duration, absent=""),
            tables.words("Share", lambda row: None if (ns := in_step(row)) is None else step_share(step, ns)),
            *[tables.time("In all", "saving_ns", "plain")] * bool(step.unit or not document.phases),
            tables.words("Nearly all in step", lambda row: units.number_list(n for n in row.steps if n is not None)),
            tables.words("Caveat", "caveat"),
            caption=caption + "Savings overlap, so they do not add up.",
        ),
        _efficiency(document),
        caveats.beside(document, Concern.SAVINGS),
    )


def _efficiency(document: Document) -> Figures | None:
    efficiency, figures = document.efficiency, []
    if efficiency.effective_fraction is not None and efficiency.lost_ns:
        detail = f"{units.duration(efficiency.lost_ns)} lost to slow steps and stalls."
        figures.append(Figure("Effective time", units.percent(efficiency.effective_fraction), detail))
    if efficiency.mfu is not None:
        detail = f"{units.percent(efficiency.mfu_comm_hidden)} with all communication hidden."
        figures.append(Figure("Model FLOPs utilisation", units.percent(efficiency.mfu), detail))
    return Figures(figures) if figures else None
