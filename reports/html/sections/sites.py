"""Where communication is exposed: a tree from stage to module to site, and the sites as a table."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from commscope.reports.html.components import tables
from commscope.reports.html.components.palette import REASONS
from commscope.reports.html.components.parts import (
    LONGEST_NAME,
    Section,
    Swatch,
    Table,
    Tree,
    clean,
    section,
    sentences,
)
from commscope.reports.html.components.timeline import link_to
from commscope.result import units
from commscope.result.phrases import REASON_PHRASES, per
from commscope.result.schema import Document, Phase, Site
from commscope.result.site_families import Family, family_label, site_families, within_family
from commscope.result.timelines import Spot

_LEAST_SHARE = 0.005  # of a box's time, for a reason to be named
_DEEPEST_PATH = 6  # modules; the innermost say the most
_OPEN_ROWS = 12  # a longer table starts folded, since the tree has it all


@dataclass
class _Node:
    name: str
    sites: list[Site] = field(default_factory=list)
    children: dict[str, _Node] = field(default_factory=dict)
    title: str | None = None  # of a site or a family: its label
    id: str = ""

    @property
    def ns(self) -> int:
        return sum(site.exposed_comm_ns or 0 for site in self.sites)

    def child(self, key: str, name: str, sites: Sequence[Site]) -> _Node:
        """Where several names have one key, the key is shown."""
        node = self.children.setdefault(key, _Node(name))
        node.name = name if node.name == name else key
        node.sites += sites
        return node

    def ordered(self) -> list[_Node]:
        return sorted(self.children.values(), key=lambda node: -node.ns)

    def walk(self) -> Iterator[_Node]:
        yield self
        for node in self.ordered():
            yield from node.walk()


@dataclass(frozen=True)
class SiteTree:
    """Of the sites that are exposed in the mean step."""

    document: Document
    spots: Mapping[str, Spot]

    @cached_property
    def root(self) -> _Node:
        exposed = [site for site in self.document.lead.sites if (site.exposed_comm_ns or 0) > 0]
        root = _Node("All exposed communication", exposed)
        for family in site_families(exposed):
            first = family.sites[0]
            node = root.child(first.stage, first.stage, family.sites) if first.stage else root
            for depth in range(-min(len(first.path), _DEEPEST_PATH), 0):
                key = family_label(replace(first, label=first.path[depth]))
                alike = all(site.path[depth:][:1] == [first.path[depth]] for site in family.sites)
                node = node.child(key, first.path[depth] if alike else key, family.sites)
            node = node.child(family.label, _own_words(family), family.sites)
            node.title = family.label
            for site in family.sites if len(family.sites) > 1 else ():
                node.child(site.label, within_family(site), [site]).title = site.label
        for number, node in enumerate(root.walk()):
            node.id = f"site-{number}"
        return root

    @cached_property
    def nodes(self) -> dict[str, str]:
        """By label: the id of its box. The innermost comes last, and so stays."""
        return {site.label: node.id for node in self.root.walk() for site in node.sites}

    def node_of(self, labels: Iterable[str]) -> str | None:
        """The innermost box that holds all of these sites."""
        wanted = self.nodes.keys() & set(labels)
        around = [node.id for node in self.root.walk() if wanted and wanted <= {site.label for site in node.sites}]
        return around[-1] if around else None

    def call_of(self, label: str) -> str | None:
        """The link to a typical call, if a timeline has one."""
        return link_to(self.spots[label]) if label in self.spots else None


def _own_words(family: Family) -> str:
    """Its label without the path and the stage, which the boxes above it show."""
    site = family.sites[0]
    start = family.label.rfind(", " + (site.stage or site.role or site.op)) + 2 if site.path else 0
    return family.label[start if start > 1 else 0 :].removeprefix(f"{site.stage} ")


def site_section(tree: SiteTree) -> Section | None:
    step = tree.document.lead
    if not any(site.comm_ns for site in step.sites) or step.exposed_comm_ns is None:
        return None
    drawn = _tree(tree, step)
    table = _site_table(tree, step, drawn is not None)
    return section("sites", "Where communication is exposed", drawn, table, short_title="Sites")


def _reasons(sites: Sequence[Site]) -> dict[str, float]:
    """The share of each, the largest first."""
    times = {reason: sum(getattr(site, f"{reason}_ns") or 0 for site in sites) for reason in REASONS}
    total = sum(times.values()) or 1
    shares = {reason: ns / total for reason, ns in sorted(times.items(), key=lambda item: -item[1])}
    return {reason: share for reason, share in shares.items() if share >= _LEAST_SHARE} or {"unknown": 1}


def _tree(tree: SiteTree, step: Phase) -> Tree | None:
    root = tree.root
    if not root.sites:
        return None
    first, node = [], root
    while node.title is None:  # down to the most exposed family
        family = max((each for each in node.walk() if each.title), key=lambda each: each.ns)
        first.append(next(at for at, child in enumerate(node.ordered()) if any(n is family for n in child.walk())))
        node = node.ordered()[first[-1]]
    legend = [
        Swatch(reason, f"{REASONS[reason]}: {REASON_PHRASES[reason]}", f"{share:.0%}")
        for reason, share in _reasons(root.sites).items()
    ]
    caption = sentences(
        f"Exposed time{per(step)}{', as a mean over ranks' * (len(tree.document.ranks) > 1)}.",
        "Click a box to zoom to it, and one above it to go back.",
    )
    spec = {"root": _packed(tree, root, step), "first": first, "top": [], "example": "A typical call."}
    return Tree("", spec, caption, legend)


def _packed(tree: SiteTree, node: _Node, step: Phase) -> dict[str, Any]:
    sites = sorted(node.sites, key=lambda site: -(site.exposed_comm_ns or 0))
    family, reasons, each = Family(sites), _reasons(sites), per(step)
    calls = sum(site.count for site in sites)
    sized = all(site.bytes is not None for site in sites)
    sources = {site.source for site in sites}
    facts = {
        "Exposed": f"{units.duration(node.ns)}{each}, {units.percent(node.ns / tree.root.ns)} of all that is exposed",
        "Waiting": sites[0].exposed_wait_ns is not None
        and f"{units.duration(family.total('exposed_wait_ns'))} of that is waiting for peers",
        "Why": ", ".join(f"{REASON_PHRASES[reason]} ({share:.0%})" for reason, share in reasons.items()),
        "Calls": f"{tables.whole_count(calls)} a rank{each}"
        + (f", of {units.size(family.total('bytes') / calls)} on average" if sized and calls else ""),
        "Sites": len(sites) > 1 and f"{len(sites):,}; the most exposed is {sites[0].label}",
        "Source": len(sources) == 1 and sites[0].source,
    }
    return {
        "name": clean(node.name, LONGEST_NAME),
        "title": node.title and clean(node.title, 2 * LONGEST_NAME),
        "ids": [node.id],
        "ns": node.ns,
        "colour": next(iter(reasons)),
        "parts": [] if node.children else [(reason, round(share, 2)) for reason, share in reasons.items()],
        "facts": [(term, clean(text, 2 * LONGEST_NAME)) for term, text in facts.items() if text],
        "link": tree.call_of(sites[0].label),
        "example": "A typical call of the most exposed site." if len(sites) > 1 else None,
        "children": [_packed(tree, child, step) for child in node.ordered()],
    }


def _site_table(tree: SiteTree, step: Phase, has_tree: bool) -> Table | None:
    sites, each = step.sites, per(step) and f",{per(step)}"
    return tables.table(
        "Sites as a table",
        sites,
        tables.words("Site", "label", lambda site: tree.call_of(site.label)),
        tables.time(f"Exposed{each}", "exposed_comm_ns", "exposed_comm"),
        tables.time("Of that, waiting", "exposed_wait_ns"),
        tables.words("Why", lambda site: site.reason and REASONS[site.reason].lower()),
        tables.count(f"Calls a rank{each}", "count"),
        tables.size("Mean size", lambda site: site.bytes / site.count if site.bytes and site.count else None),
        tables.time("Mean duration", lambda site: site.comm_ns / site.count if site.comm_ns and site.count else None),
        tables.source(),
        by="exposed_comm_ns",
        kept="the most exposed",
        caption="Click a site for a typical call in the timeline." if tree.spots else "",
        folded=has_tree and len(sites) > _OPEN_ROWS,
    )
