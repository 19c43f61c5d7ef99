"""The findings and the advice, each with links to its own evidence."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from commscope.model.codes import Concern, FindingCode
from commscope.reports.html.components.parts import Claim, Findings, Link, Section, sentences
from commscope.reports.html.components.timeline import link_to
from commscope.reports.html.sections import idle, steps, stragglers
from commscope.reports.html.sections.sites import SiteTree
from commscope.result import units
from commscope.result.phrases import per, step_share
from commscope.result.schema import Advice, Culprit, Document, Finding
from commscope.result.timelines import ExposedCollective, Spot, View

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
_ADVICE_TITLE = "What to change"
_BASES = {  # the sign before a saving, and what is said of one that has no caveat
    "replay": ("", "From replaying the trace with this change."),
    "estimate": ("≈ ", "An estimate, not a replay."),
    "bound": ("≤ ", "An upper bound."),
}


@dataclass(frozen=True)
class Evidence:
    """What the rest of the page holds."""

    document: Document
    views: Sequence[View]
    most_exposed: Sequence[ExposedCollective]
    sites: SiteTree
    sections: Sequence[Section]

    def of_finding(self, finding: Finding) -> list[Link]:
        concern = _CONCERNS.get(finding.code)
        links = self.of_sites(finding.sites) or self._own(finding)
        if finding.code in (FindingCode.KV_TRANSFER, FindingCode.UNEVEN_BATCHES):
            return [Link("Serving", "serving")] * bool(self.document.serving)
        if concern == Concern.COPIES:
            serving = self.document.serving
            links += [Link("Prefills", "prefills")] * bool(serving and serving.prefills and "h2d" in finding.code)
            links += self._longest("A copy in the timeline", (view.longest_copy for view in self.views))
        elif concern == Concern.IDLE:
            gaps = [n for view in self.views for n in view.idle if (n.kind == "queued") == (finding.code != "idle")]
            most = max(gaps, key=lambda node: node.idle_ns, default=None)
            links += self._section(concern)
            links += self._longest("A gap in the timeline", (n.longest for n in gaps if most and n.kind == most.kind))
        has_section = concern in (None, Concern.IDLE, Concern.STEPS, Concern.EXPOSURE) and links
        return [*links, *([] if has_section else self._section(concern))][:_MOST_LINKS]

    def of_sites(self, labels: Sequence[str]) -> list[Link]:
        targets = {"The site" if len(labels) == 1 else "The sites": self.sites.node_of(labels)}
        targets["A call in the timeline"] = self.sites.call_of(labels)
        return [Link(text, target) for text, target in targets.items() if target]

    def _own(self, finding: Finding) -> list[Link]:
        document, culprits = self.document, self.document.stragglers.culprits
        if finding.code == FindingCode.STRAGGLER and culprits:
            return self._of_culprit(next((c for c in culprits if c.cost_ns == finding.cost_ns), culprits[0]))
        if finding.code == FindingCode.HANG:
            return [Link("The most exposed call", link_to(call.spot)) for call in self.most_exposed[:1]]
        if finding.code == FindingCode.PIPELINE_BUBBLE:
            waits = sorted(
                (s for s in document.phase_named(finding.phase).sites if s.role == "pp"),
                key=lambda site: -(site.exposed_wait_ns or 0),
            )
            return self.of_sites([site.label for site in waits[:1]])
        if finding.code == FindingCode.SLOW_STEP:
            panels = steps.panel_ids(document)
            slow = [p for p in document.postmortems if p.slow and not p.culprit and p.step_index in panels]
            return [Link(f"Step {p.step}", panels[p.step_index]) for p in slow]
        return []

    def _of_culprit(self, culprit: Culprit) -> list[Link]:
        view = steps.view_of_culprit(self.document, self.views, culprit)
        if view is None:
            return []
        name = stragglers.culprit_name(culprit).capitalize() if culprit.rank is not None else "The step"
        spot = next(filter(None, (steps.evidence_link(self.views[view], culprit, e) for e in culprit.evidence)), None)
        links = [Link(f"{name} in the timeline", spot or steps.panel_of(self.document, self.views, view))]
        if culprit.cause == "host" and view in idle.views_with_trees(self.document, self.views):
            links.append(Link("What its host was doing", idle.tree_id(view)))
        return links

    def _longest(self, text: str, spots: Iterable[Spot | None]) -> list[Link]:
        spot = max(filter(None, spots), key=lambda spot: spot.end_ns - spot.start_ns, default=None)
        return [Link(text, link_to(spot))] if spot else []

    def _section(self, concern: Concern | None) -> list[Link]:
        titles = {section.id: section.title for section in self.sections}
        return [Link(titles[id], id) for id in (_SECTIONS.get(concern, ()) if concern else ()) if id in titles][:1]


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
        unlisted = Finding(code=advice.finding or "", message="", cost_ns=None)
        answered = next((finding for finding in document.findings if finding.code == advice.finding), unlisted)
        links = evidence.of_sites(advice.sites) or evidence.of_finding(answered)
        unit = "" if saving is None else f"saved{per(document.phase_named(advice.phase))}"
        lines = [f"{label}: {text}" for label, text in remarks.items() if text]
        return Claim(cost, unit, advice.change or advice.message, lines, links)

    return Findings(_ADVICE_TITLE, [claim(advice) for advice in document.advice[:_MOST_FINDINGS]])
