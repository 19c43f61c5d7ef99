"""The timelines: each step that has a postmortem beside the typical one, and the other views that links lead to."""

from collections.abc import Sequence

from commscope.model.codes import Concern
from commscope.reports.html.components import caveats, tables
from commscope.reports.html.components.palette import BUCKETS
from commscope.reports.html.components.parts import (
    Items,
    Panel,
    Part,
    Section,
    Table,
    Tabs,
    Text,
    Timeline,
    first_lines,
    pair,
    present,
    section,
)
from commscope.reports.html.components.timeline import link_to, timeline, view_title
from commscope.reports.html.sections.breakdown import step_name
from commscope.reports.html.sections.stragglers import evidence_table
from commscope.result import units
from commscope.result.phrases import hop_phrase
from commscope.result.schema import Culprit, Document, Evidence, Excess, Postmortem
from commscope.result.timelines import View

_MOST_POSTMORTEMS = 12  # as many tabs as fit
_MOST_ROWS = 12  # of a postmortem's lists
_NO_TIMELINES = "A saved result holds no events, so there is no timeline. Analyze the traces to get one."


def panel_ids(document: Document) -> dict[int, str]:
    """By step index."""
    return {p.step_index: f"step-{p.step_index}" for p in document.postmortems[:_MOST_POSTMORTEMS]}


def view_of_step(views: Sequence[View], step_index: int) -> int | None:
    return next((at for at, v in enumerate(views) if v.step_index == step_index and v.role != "close_up"), None)


def view_of_culprit(document: Document, views: Sequence[View], culprit: Culprit) -> int | None:
    """One of a step that its evidence is of, or else that it names: best, one whose postmortem names it too."""
    numbers = (culprit.evidence[0].step_numbers if culprit.evidence else []) or culprit.steps
    named = [p.step_index for p in document.postmortems if p.culprit and p.culprit.rank == culprit.rank]
    own = [index for index, step in enumerate(document.steps) if step.step in numbers]
    found = (view_of_step(views, index) for index in sorted(own, key=lambda index: index not in named))
    return next((view for view in found if view is not None), None)


def views_of_phase(document: Document, views: Sequence[View], phase: str | None) -> list[int]:
    """Those of its whole steps: first the typical ones, and last the slow ones."""
    name = document.phase_named(phase).phase
    order = {
        at: (step.slow, view.role != "typical")
        for at, view in enumerate(views)
        if view.role != "close_up" and view.step_index is not None
        if (step := document.steps[view.step_index]).phase == name
    }
    return sorted(order, key=order.__getitem__)


def panel_of(document: Document, views: Sequence[View], view: int) -> str:
    """The id of a panel that shows this view."""
    ids = panel_ids(document)
    hosts = [own for at, own in enumerate(views) if own.role == "explained" and view in (at, own.beside)]
    first = next((own for own in hosts if own is views[view]), hosts[0] if hosts else None)
    return ids.get(first.step_index, "steps") if first and first.step_index is not None else f"view-{view}"


def evidence_link(view: View | None, culprit: Culprit | None, evidence: Evidence) -> str | None:
    spot = view.evidence.get((culprit.rank, evidence.name)) if view and culprit and culprit.rank is not None else None
    return link_to(spot) if spot else None


def steps_section(document: Document, views: Sequence[View]) -> Section | None:
    shown, ids = document.postmortems[:_MOST_POSTMORTEMS], panel_ids(document)
    panels = [
        Panel(
            ids[p.step_index],
            f"{step_name(p.step)}: {units.duration(p.duration_ns)}" + ", slow" * p.slow,
            present(
                Text(p.verdict, "lead") if p.typical_ns or p.culprit else None,
                step_timeline(views, view_of_step(views, p.step_index)),
                *origin(p, views),
                *(excesses(p, folded=not p.slow) if p.typical_ns else []),
            ),
        )
        for p in shown
    ]
    panels += [
        Panel(f"view-{at}", view_title(document, view), present(step_timeline(views, at)), view.role != "close_up")
        for at, view in enumerate(views)
        if panel_of(document, views, at) == f"view-{at}"
    ]
    slow = sum(step.slow for step in document.steps)
    more = f"The worst {len(shown)} of {slow:,} slow steps. For another, run commscope explain with --step."
    return section(
        "steps",
        "Timeline" if views else "Slow steps" if slow else "Longest step",
        Text(more, "caption") if 0 < len(shown) < slow else None,
        Text(_NO_TIMELINES, "caption") if shown and not views else None,
        Tabs("Step", panels) if panels else None,
        caveats.beside(document, Concern.CLOCKS),
    )


def step_timeline(views: Sequence[View], view: int | None) -> Timeline | None:
    """With its typical step on the same axis, so that lengths compare by eye."""
    if view is None:
        return None
    beside = views[view].beside
    return timeline(views, [view] if beside is None else [view, beside])


def origin(postmortem: Postmortem, views: Sequence[View]) -> list[Part]:
    """The chain of waits, and what the rank at its start was doing."""
    culprit, at = postmortem.culprit, view_of_step(views, postmortem.step_index)
    hops = first_lines([hop_phrase(hop) for hop in postmortem.chain], _MOST_ROWS)
    title = "What took longer" + (f" on rank {culprit.rank}" if culprit and culprit.rank is not None else "")
    evidence = evidence_table(
        title,
        culprit.evidence if culprit else postmortem.evidence,
        lambda item: evidence_link(None if at is None else views[at], culprit, item),
    )
    return present(evidence, Items("The chain of waits, from its origin", hops, "chain") if hops else None)


def excesses(postmortem: Postmortem, folded: bool = False) -> list[Part]:
    if postmortem.typical_ns is None:
        name, time = tables.words("Operation", "name"), tables.time("Exposed", "time_ns", "exposed_comm")
        return present(tables.table("Exposed time by operation", postmortem.ops, name, time))
    buckets = [row for row in postmortem.buckets if row.time_ns or row.typical_ns]
    return present(
        pair(
            _excess_table("The step against a typical one", "Bucket", buckets, folded),
            _excess_table("Exposed time by operation", "Operation", postmortem.ops, folded),
        ),
        _excess_table("Time outside exposed communication, by rank", "Rank", postmortem.ranks, folded=True),
    )


def _excess_table(title: str, heading: str, rows: list[Excess], folded: bool) -> Table | None:
    return tables.table(
        title,
        rows[:_MOST_ROWS],
        tables.words(heading, lambda row: BUCKETS.get(row.name.removesuffix("_ns"), row.name)),
        tables.time("This step", "time_ns"),
        tables.time("Typical", "typical_ns"),
        tables.Column("Excess", lambda row: row.time_ns - row.typical_ns, tables.signed, "plain"),
        caption=f"The first {_MOST_ROWS} of {len(rows):,}." if len(rows) > _MOST_ROWS else "",
        folded=folded,
    )
