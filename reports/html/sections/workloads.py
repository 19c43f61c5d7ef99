"""Sections for particular workloads: mixtures of experts, and host copies."""

from commscope.model.codes import Concern, FindingCode
from commscope.reports.html.components import caveats, tables
from commscope.reports.html.components.parts import Figure, Figures, Section, section
from commscope.result import units
from commscope.result.phrases import step_share
from commscope.result.schema import Copies, Document, Experts, Phase, Traffic

_RUNS_OF_RANKS = 4  # as many as fit a figure
_BASES = {"split_sizes": "by split sizes", "compute": "by compute between dispatch and combine", None: ""}
_DIRECTIONS = {"h2d": "host to device", "d2h": "device to host", "d2d": "within the device", None: units.UNKNOWN}
_LIMITS = {
    "link": "the link",
    "small_copies": "small copies",
    "submission": "slow submission",
    "pageable": "pageable memory",
    None: None,
}


def expert_section(document: Document) -> Section | None:
    if (experts := document.experts) is None:
        return None
    return section(
        "experts",
        "Experts",
        _expert_figures(experts, document.lead),
        caveats.beside(document, Concern.EXPERTS),
        tables.table(
            "All-to-all by phase",
            experts.phases if any(phase.phase for phase in experts.phases) else [],
            tables.words("Phase", lambda phase: phase.phase or "other"),
            tables.time("Total time", "comm_ns"),
            tables.time("Exposed", "exposed_comm_ns", "exposed_comm"),
            caption="Totals over the capture."
            + " Notify is mostly waiting." * any(phase.phase == "notify" for phase in experts.phases),
        ),
    )


def _expert_figures(experts: Experts, step: Phase) -> Figures:
    own = next((op for op in step.ops if op.op == "all_to_all"), Traffic(op="", count=0, comm_ns=0, exposed_comm_ns=0))
    took, exposed = (units.UNKNOWN if ns is None else step_share(step, ns) for ns in (own.comm_ns, own.exposed_comm_ns))
    imbalance = "It needs split sizes, or the traces of a group's other ranks."
    if experts.imbalance is not None:
        imbalance = f"The hottest rank over its group's mean {_BASES[experts.imbalance_basis]}".strip() + "."
    figures = [
        Figure("All-to-all", took, f"of {step.unit or 'the time'}, hidden or not."),
        Figure("Exposed all-to-all", exposed, f"of {step.unit or 'the time'}, with no compute beside it."),
        Figure("Load imbalance", tables.times(experts.imbalance), imbalance),
    ]
    if experts.hot_ranks:
        cost = f"They cost {units.duration(experts.imbalance_cost_ns)} in all." if experts.imbalance_cost_ns else ""
        figures.append(Figure("Hot ranks", units.number_list(experts.hot_ranks, _RUNS_OF_RANKS), cost))
    if step.fused_ns and experts.most_exposed_ns is not None:
        detail = "In all, if fused kernels did nothing but communicate."
        figures.append(Figure("Exposed at most", units.duration(experts.most_exposed_ns), detail))
    return Figures(figures)


def copy_section(document: Document) -> Section | None:
    found = [finding.code for finding in document.findings]
    return section(
        "copies",
        "Copies",
        tables.table(
            "By rank and direction",
            document.copies,
            tables.number("Rank", "rank"),
            tables.words("Direction", lambda copies: _DIRECTIONS[copies.direction]),
            tables.time("Exposed", "exposed_ns", "exposed_copy"),
            tables.count("Copies", "count"),
            tables.size("Bytes", "bytes"),
            tables.size("Median size", "median_bytes"),
            tables.size("Largest", "max_bytes"),
            tables.words("Memory", _memory),
            tables.time("Busy", "busy_ns"),
            tables.rate("While busy", "busy_gb_s"),
            tables.rate("Over the burst", "burst_gb_s"),
            tables.words("Limited by", lambda copies: _LIMITS[copies.limit]),
            by="exposed_ns",
            kept="the most exposed",
            folded=not any(code.concern == Concern.COPIES and code in found for code in FindingCode),
        ),
    )


def _memory(copies: Copies) -> str | None:
    if copies.pinned and copies.pageable:
        return f"{copies.pinned:,} pinned, {copies.pageable:,} pageable"
    return "pinned" if copies.pinned else "pageable" if copies.pageable else None
