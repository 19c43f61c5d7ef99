"""What the host was doing while the device idled: its stacks in the steps that are drawn, and its spans in all."""

from collections.abc import Iterator, Sequence
from typing import Any

from commscope.model.codes import FindingCode
from commscope.model.host_spans import BACKWARD_NODE
from commscope.reports.html.components import tables
from commscope.reports.html.components.palette import SPAN_KINDS
from commscope.reports.html.components.parts import (
    LONGEST_NAME,
    Panel,
    Section,
    Swatch,
    Table,
    Tabs,
    Text,
    Tree,
    clean,
    section,
    sentences,
)
from commscope.reports.html.components.timeline import link_to, view_name, view_title
from commscope.reports.html.sections.steps import view_of_culprit
from commscope.result import units
from commscope.result.phrases import per, with_share
from commscope.result.schema import Document, Phase, WhyIdle
from commscope.result.timelines import IdleNode, View

_WORTH_A_TREE = 0.01  # of a step; every device idles a little between its kernels
_MOST_TREES = 4
_NEARLY_ALL = 0.97  # of a Python frame; if one call takes that much, the frame adds a row and says little
_MOSTLY = 0.7  # likewise, of a built-in function: the operator that it calls has the better name
_BUILT_IN = "<built-in "
_LEAST_SPAN = 0.01  # of the waiting, for a row in the table
_REASONS = {
    "host": ("Waiting for the host", "host_busy"),
    "queued": ("Work is queued", "queued"),
    "unknown": ("Unknown: the next work has no launch event", "unknown"),
}


def _waiting(nodes: Sequence[IdleNode]) -> IdleNode | None:
    return next((node for node in nodes if node.kind == "host" and node.children), None)


def views_with_trees(document: Document, views: Sequence[View]) -> list[int]:
    """First the one that stands for the most idling: a typical step does so for all that are not slow."""
    usual = sum(not step.slow for step in document.steps)
    stands_for = {}
    for at, view in enumerate(views):
        if view.step_index is not None and (node := _waiting(view.idle)):
            step, ranks = document.steps[view.step_index], sum(lane.has_exposure for lane in view.lanes)
            if node.idle_ns * ranks * node.rank_share >= _WORTH_A_TREE * (step.duration_ns or 0):
                stands_for[at] = node.idle_ns * (usual if view.role == "typical" else 1)
    return sorted(stands_for, key=lambda at: -stands_for[at])[:_MOST_TREES]


def culprit_trees(document: Document, views: Sequence[View]) -> dict[int, int]:
    """By the rank of a culprit whose host is late: the view in which its own tree is shown."""
    return {
        culprit.rank: view
        for culprit in document.stragglers.culprits
        if culprit.rank is not None and (view := view_of_culprit(document, views, culprit)) is not None
        if _waiting(views[view].own_idle.get(culprit.rank, ()))
    }


def tree_id(view: int, rank: int | None = None) -> str:
    return f"idle-{view}" + ("" if rank is None else f"-rank-{rank}")


def idle_section(document: Document, views: Sequence[View]) -> Section | None:
    why, shown = document.lead.why_idle, views_with_trees(document, views)
    has_finding = any(finding.code in (FindingCode.IDLE, FindingCode.QUEUED_WORK) for finding in document.findings)
    panels = [Panel(tree_id(at), view_title(document, views[at]), [_tree(document, views[at])]) for at in shown]
    panels += [
        Panel(tree_id(at, rank), f"Rank {rank} in {view_name(document, views[at])}", [_tree(document, views[at], rank)])
        for rank, at in culprit_trees(document, views).items()
    ]
    if why is None or not (panels or (has_finding and why.spans)):
        return None
    return section(
        "idle",
        "What the host did while the device idled",
        Text(_account(why, document.lead, len(document.ranks))),
        Tabs("Step", panels) if panels else None,
        _span_table(why, document.lead, folded=bool(panels)),
        short_title="Idling",
    )


def _account(why: WhyIdle, step: Phase, ranks: int) -> str:
    parts = {"waiting for its host": why.host_ns, "with work queued": why.queued_ns}
    parts["for an unknown reason, since the next work has no launch event"] = why.unknown_ns
    total = sum(parts.values())
    listed = ", ".join(f"{units.duration(ns)} {words}" for words, ns in parts.items() if ns > _LEAST_SPAN * total)
    return f"The {'mean ' * (ranks > 1)}device is idle for {with_share(step, total)}: {listed}."


def _passes_on(node: IdleNode) -> bool:
    if node.children and node.name == BACKWARD_NODE + node.children[0].name:
        return node.children[0].idle_ns >= _NEARLY_ALL * node.idle_ns
    if node.kind != "python" or not node.children or node.name.startswith("nn.Module"):
        return False
    return node.children[0].idle_ns >= (_MOSTLY if node.name.startswith(_BUILT_IN) else _NEARLY_ALL) * node.idle_ns


def _paths(node: dict[str, Any], path: list[int]) -> Iterator[tuple[list[int], dict[str, Any]]]:
    for at, child in enumerate(node["children"]):
        yield [*path, at], child
        yield from _paths(child, [*path, at])


def _tree(document: Document, view: View, rank: int | None = None) -> Tree:
    """Of one rank, or of the mean of those drawn."""
    nodes = view.idle if rank is None else view.own_idle[rank]
    ranks = sum(lane.has_exposure for lane in view.lanes) if rank is None else 1
    total = sum(node.idle_ns for node in nodes) or 1
    kinds: set[str] = set()

    def packed(node: IdleNode) -> dict[str, Any]:
        caller = None
        while _passes_on(node):
            caller, node = caller if node.name.startswith((_BUILT_IN, BACKWARD_NODE)) else node.name, node.children[0]
        own_ns = node.idle_ns - sum(child.idle_ns for child in node.children)
        kinds.add(node.kind)
        name, colour = _REASONS.get(node.kind, (node.name, node.kind))
        facts = {
            "Idle": f"{units.duration(node.idle_ns)}, {units.percent(node.idle_ns / total)} of this step's idling",
            "Most on": ranks > 1 and f"rank {node.rank}, which has {node.rank_share:.0%} of it",
            "Of that": node.children and f"{units.duration(max(own_ns, 0))} is outside the boxes under it",
            "Called from": caller,
        }
        return {
            "name": clean(name, LONGEST_NAME),
            "ns": node.idle_ns,
            "colour": colour,
            "facts": [(term, clean(text, LONGEST_NAME)) for term, text in facts.items() if text],
            "link": link_to(node.example),
            "children": [packed(child) for child in node.children],
        }

    reasons = [packed(node) for node in nodes]
    subject = "Idle" if rank is None else f"Rank {rank} idle"
    root = {"name": f"{subject} in {view_name(document, view)}", "ns": total, "colour": "unknown", "children": reasons}
    root["facts"] = [("Idle", units.duration(total))]
    # The box that is described first: the costliest of those that the findings name, or else of all.
    named = {clean(span.name, LONGEST_NAME) for span in why.causes} if (why := document.lead.why_idle) else set()
    if rank is not None:
        own = (culprit.evidence[:1] for culprit in document.stragglers.culprits if culprit.rank == rank)
        named = {clean(item.name, LONGEST_NAME) for items in own for item in items}
    first, _ = max(_paths(reasons[0], [0]), key=lambda item: (item[1]["name"] in named, item[1]["ns"]))
    top = [0] if reasons[0]["ns"] > total / 2 else []
    caption = sentences(
        f"The mean of the {ranks} ranks in the timeline." if ranks > 1 else "",
        "Each box is a span of the thread that then launched the next work, inside the box above it.",
        "Library frames and slivers are left out. Click a box to zoom to it.",
    )
    legend = [Swatch(kind, name) for kind, name in SPAN_KINDS.items() if kind in kinds]
    return Tree("", {"root": root, "first": first, "top": top, "example": "A typical gap under it."}, caption, legend)


def _span_table(why: WhyIdle, step: Phase, folded: bool) -> Table | None:
    each = per(step) and f",{per(step)}"
    return tables.table(
        "Host spans",
        [span for span in why.spans if span.idle_ns >= _LEAST_SPAN * why.host_ns],
        tables.words("Span", "name"),
        tables.words("Kind", lambda span: SPAN_KINDS[span.kind].lower()),
        tables.time(f"Idle in it alone{each}", "self_ns", "plain"),
        tables.time("With what it calls", "idle_ns"),
        tables.words("Within", "within"),
        tables.source(),
        by="self_ns",
        caption="How long the device waited while its host was in each span, as means over all ranks.",
        folded=folded,
    )
