"""The findings and the advice, each with links to its own evidence."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from commscope.model.codes import Concern, FindingCode
from commscope.reports.html.components.parts import Claim, Findings, Link, Section, sentences
from commscope.reports.html.components.timeline import link_to, link_to_rank
from commscope.reports.html.sections import idle, steps
from commscope.reports.html.sections.sites import SiteTree
from commscope.result import units
from commscope.result.phrases import per, step_share
from commscope.result.schema import Advice, Culprit, Document, Finding
from commscope.result.timelines import IdleNode, Timelines

_MOST_FINDINGS = 12  # the costliest; nobody acts on more at once
_MOST_LINKS = 3  # as many as fit beside a finding

# Where a finding has no evidence of its own: the sections that hold its figure, best first.
_SECTIONS = {
    Concern.HANG: ("hang",),
    Concern.DELAY: ("stragglers", "heat"),
    Concern.STEPS: ("steps", "time"),
    Concern.EXPOSURE: ("sites", "operations", "time"),
    Concern.COPIES: ("copies",),
    Concern.LINKS: ("links", "stragglers", "operations"),
    Concern.EXPERTS: ("experts",),
    Concern.BANDWIDTH: ("bandwidth", "operations"),
    Concern.IDLE: ("idle", "time", "steps"),
}
_CONCERNS = {code.value: code.concern for code in FindingCode}
_DIRECTIONS: dict[str, str] = {FindingCode.EXPOSED_H2D.value: "h2d", FindingCode.EXPOSED_D2H.value: "d2h"}
_EXAMPLES: dict[str, str] = {  # any other is a wait
    FindingCode.EXPOSED_COMM.value: "A call",
    FindingCode.SLOW_LINK.value: "A slow transfer",
    FindingCode.BELOW_REFERENCE.value: "A slow call",
    FindingCode.SMALL_COLLECTIVES.value: "A small call",
    FindingCode.KV_TRANSFER.value: "A copy",
    FindingCode.OVERLAP_COST.value: "A slowed kernel",
}
_ADVICE_TITLE = "What to change"
_BASES = {  # the sign before a saving, and what is said of one that has no caveat
    "replay": ("", "From replaying the trace with this change."),
    "estimate": ("≈ ", "An estimate, not a replay."),
    "bound": ("≤ ", "An upper bound."),
}


class Evidence(Struct, frozen=True):
    """What the rest of the page holds."""

    document: Document
    timelines: Timelines
    sites: SiteTree
    sections: Sequence[Section]

    def of_finding(self, finding: Finding) -> list[Link]:
        concern = _CONCERNS.get(finding.code)
        if finding.code in (FindingCode.KV_TRANSFER, FindingCode.UNEVEN_BATCHES):
            return self._example(finding) + [Link("Serving", "serving")] * bool(self.document.serving)
        if concern == Concern.IDLE:
            return self._of_idling(finding)
        example = self._example(finding)
        links = self.of_sites(finding.sites, finding.phase, with_call=not example) + example or self._own(finding)
        if concern == Concern.COPIES:
            serving = self.document.serving
            links += [Link("Prefills", "prefills")] * bool(serving and serving.prefills and "h2d" in finding.code)
            links += self._of_copies(finding)
        has_section = concern in (None, Concern.STEPS, Concern.EXPOSURE) and links
        return [*links, *([] if has_section else self._section(concern))][:_MOST_LINKS]

    def of_sites(self, labels: Sequence[str], phase: str | None, with_call: bool = True) -> list[Link]:
        """The tree is of the leading phase."""
        name = self.document.phase_named(phase).phase
        spots = self.timelines.sites.get(name, {}) if with_call else {}
        node = self.sites.node_of(labels) if name == self.document.lead.phase else None
        targets = {"The site" if len(labels) == 1 else "The sites": node}
        calls = round(sum(site.count for site in self.document.phase_named(phase).sites if site.label in labels))
        text = f"One of {calls:,} calls in the timeline" if calls > 1 else "A call in the timeline"
        targets[text] = next((link_to(spot) for label, spot in spots.items() if label in labels), None)
        return [Link(text, target) for text, target in targets.items() if target]

    def _example(self, finding: Finding) -> list[Link]:
        place = next((at for at, own in enumerate(self.document.findings) if own is finding), -1)
        if (spot := self.timelines.examples.get(place)) is None:
            return []
        return [Link(f"{_EXAMPLES.get(finding.code, 'A wait')} in the timeline", link_to(spot))]

    def _own(self, finding: Finding) -> list[Link]:
        document = self.document
        if finding.code in (FindingCode.STRAGGLER, FindingCode.EXPERT_IMBALANCE):
            named = (own for own in document.stragglers.culprits if _is_about(finding, own))
            return next(map(self._of_culprit, named), [])
        if finding.code == FindingCode.HANG:
            return [Link("The most exposed call", link_to(call.spot)) for call in self.timelines.most_exposed[:1]]
        if finding.code == FindingCode.PIPELINE_BUBBLE:
            step = document.phase_named(finding.phase)
            waits = sorted((s for s in step.sites if s.role == "pp"), key=lambda site: -(site.exposed_wait_ns or 0))
            has_stages = document.topology and document.topology.stages and step.phase == document.lead.phase
            links = self.of_sites([site.label for site in waits[:1]], finding.phase)
            return links + [Link("The stages", "stages")] * bool(has_stages)
        if finding.code == FindingCode.SLOW_STEP:
            panels = steps.panel_ids(document)
            slow = [p for p in document.postmortems if p.slow and not p.culprit and p.step_index in panels]
            return [Link(f"Step {p.step}", panels[p.step_index]) for p in slow]
        return []

    def _of_culprit(self, culprit: Culprit) -> list[Link]:
        document, views = self.document, self.timelines.views
        if (view := steps.view_of_culprit(document, views, culprit)) is None:
            return []
        if culprit.rank is None:
            return [Link("The step in the timeline", steps.panel_of(document, views, view))]
        spots = (steps.evidence_link(views[view], culprit, item) for item in culprit.evidence)
        target = next(filter(None, spots), None) or link_to_rank(views, view, culprit.rank)
        links = [Link(f"Rank {culprit.rank} in the timeline", target)] if target else []
        if culprit.rank in idle.culprit_trees(document, views):
            links.append(Link("What its host was doing", idle.tree_id(view, culprit.rank)))
        return links

    def _of_copies(self, finding: Finding) -> list[Link]:
        views, direction = self.timelines.views, _DIRECTIONS.get(finding.code)
        rank = finding.evidence[0].rank if finding.evidence else None
        small = {row.direction for row in self.document.copies if row.rank == rank and row.limit == "small_copies"}
        spots = [
            spot
            for view in steps.views_of_phase(self.document, views, finding.phase)
            for (own, way), spot in views[view].copies.items()
            if rank in (None, own) and (way == direction if direction else {way} == small)
        ]
        return [Link("A copy in the timeline", link_to(spot)) for spot in spots[:1]]

    def _of_idling(self, finding: Finding) -> list[Link]:
        """In a usual step of its phase: the tree, and a gap under the span that it names, if it names one."""
        document, views, links = self.document, self.timelines.views, self._section(Concern.IDLE)
        is_queued, names = finding.code == FindingCode.QUEUED_WORK, [item.name for item in finding.evidence[:1]]
        for view in steps.views_of_phase(document, views, finding.phase):
            if roots := [node for node in views[view].idle if (node.kind == "queued") == is_queued]:
                named = [node for node in _walk(roots) if node.name in names]
                gap = max(named or roots, key=lambda node: node.idle_ns).example
                if links and view in idle.views_with_trees(document, views):
                    links = [Link(links[0].text, idle.tree_id(view))]
                return [*links, Link("A gap in the timeline", link_to(gap))]
        return links

    def _section(self, concern: Concern | None) -> list[Link]:
        titles = {section.id: section.title for section in self.sections}
        return [Link(titles[id], id) for id in (_SECTIONS.get(concern, ()) if concern else ()) if id in titles][:1]


def _is_about(finding: Finding, culprit: Culprit) -> bool:
    """A finding of uneven work has no one rank's evidence, though there may be culprits."""
    if not finding.evidence:  # it stands in for one that was too small to list
        return finding.code == FindingCode.STRAGGLER
    first = finding.evidence[0]
    is_route = culprit.cost_ns == first.ns or any(item.name == first.name for item in culprit.evidence)
    return first.rank == culprit.rank and (culprit.rank is not None or is_route)


def _walk(nodes: Sequence[IdleNode]) -> Iterator[IdleNode]:
    for node in nodes:
        yield node
        yield from _walk(node.children)


def finding_list(evidence: Evidence) -> Findings | None:
    document = evidence.document

    def claim(finding: Finding) -> Claim:
        cost, unit = ("", "") if finding.cost_ns is None else (units.duration(finding.cost_ns), "in all")
        if finding.step_cost_ns is not None:
            step = document.phase_named(finding.phase)
            cost, unit = step_share(step, finding.step_cost_ns), f"of {step.unit or 'the time'}"
        # A hang is both the verdict and a finding, and is said once.
        message = "" if finding.message == document.verdict and finding.next_step else finding.message
        next_step = [f"Next: {finding.next_step}"] * bool(finding.next_step)
        return Claim(cost, unit, message, next_step, evidence.of_finding(finding))

    claims = [claim(finding) for finding in document.findings[:_MOST_FINDINGS]]
    if rest := len(document.findings) - len(claims):
        claims.append(Claim("", "", f"The JSON result has {units.plural(rest, 'smaller finding')}."))
    return Findings("Findings", claims) if claims else None


def advice_list(evidence: Evidence) -> Findings | None:
    document = evidence.document
    if not document.advice:
        # A finding has a next step of its own, which this would seem to deny.
        is_judged = document.summary.exposed_comm_ns is not None and not document.findings
        return Findings(_ADVICE_TITLE, [Claim("", "", "No setting was found worth changing.")]) if is_judged else None

    def claim(advice: Advice) -> Claim:
        saving = advice.step_saving_ns
        sign, basis = _BASES.get(advice.basis or "", ("", ""))
        cost = "" if saving is None else sign + units.duration(saving)
        doubt = sentences("It is unknown.", advice.caveat) if saving is None else advice.caveat or basis
        remarks = {"Why": advice.evidence, "Price": advice.price, "Saving": doubt}
        # What it answers may be too small to be listed, and still have evidence.
        unlisted = Finding(code=advice.finding or "", message="", cost_ns=None, phase=advice.phase)
        answered = next(
            (own for own in document.findings if (own.code, own.phase) == (advice.finding, advice.phase)), unlisted
        )
        links = evidence.of_sites(advice.sites, advice.phase) or evidence.of_finding(answered)
        unit = "" if saving is None else f"saved{per(document.phase_named(advice.phase))}"
        lines = [f"{label}: {text}" for label, text in remarks.items() if text]
        return Claim(cost, unit, advice.change or advice.message, lines, links)

    return Findings(_ADVICE_TITLE, [claim(advice) for advice in document.advice[:_MOST_FINDINGS]])
