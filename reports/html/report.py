"""Which sections make up the report of a run, and the postmortem of one step."""

from commscope.model.codes import Concern
from commscope.reports.html.components import caveats
from commscope.reports.html.components.parts import Figure, Figures, Page, Section, present, section
from commscope.reports.html.components.timeline import timeline_data
from commscope.reports.html.sections import (
    appendix,
    bandwidth,
    breakdown,
    findings,
    heat,
    idle,
    logs,
    network,
    overview,
    serving,
    sites,
    steps,
    stragglers,
    traffic,
    workloads,
)
from commscope.result import units
from commscope.result.mean_step import mean_times
from commscope.result.report_data import Analysis
from commscope.result.schema import Culprit, Document, Evidence, Postmortem, Times


def report_page(analysis: Analysis) -> Page:
    document, visuals = analysis.document, analysis.visuals
    views, site_tree = (
        visuals.timelines.views,
        sites.SiteTree(document, visuals.timelines.sites.get(document.lead.phase, {})),
    )
    panels = steps.panel_ids(document)
    timed = overview.has_device_times(document)

    def evidence_link(culprit: Culprit, evidence: Evidence) -> str | None:
        view = steps.view_of_culprit(document, views, culprit)
        return steps.evidence_link(None if view is None else views[view], culprit, evidence)

    causes = {
        Concern.EXPOSURE: [sites.site_section(site_tree)],
        Concern.IDLE: [idle.idle_section(document, views)],
        Concern.COPIES: [workloads.copy_section(document)],
    }
    sections = _finish(
        document,
        logs.hang_section(document, with_figures=timed),
        serving.serving_section(document),
        *causes.pop(overview.leading_concern(document)),
        *causes.pop(Concern.EXPOSURE, ()),
        *causes.pop(Concern.IDLE, ()),
        steps.steps_section(document, views),
        breakdown.time_section(document, panels),
        heat.heat_section(document, visuals.heat_map, panels),
        stragglers.straggler_section(document, visuals.delay_bins, evidence_link),
        logs.skew_section(document, with_figures=timed),
        traffic.operation_section(document, visuals.timelines.most_exposed),
        bandwidth.bandwidth_section(document),
        traffic.what_if_section(document),
        workloads.expert_section(document),
        *causes.pop(Concern.COPIES, ()),
        network.link_section(document),
    )
    evidence = findings.Evidence(document, visuals.timelines, site_tree, sections)
    opening = present(
        overview.headline(document),
        caveats.general_warnings(document),
        breakdown.stack(document.lead),
        overview.other_time(document),
        findings.finding_list(evidence),
        findings.advice_list(evidence),
    )
    timelines = timeline_data(document, views, site_tree.nodes)
    return Page(overview.facts(document), document.verdict, opening, sections, timelines)


def postmortem_page(analysis: Analysis, postmortem: Postmortem) -> Page:
    document, views = analysis.document, analysis.visuals.timelines.views
    views = [view for view in views if view.role != "close_up"]  # those come last, so the others keep their numbers
    timeline = steps.step_timeline(views, steps.view_of_step(views, postmortem.step_index))
    sections = _finish(
        document,
        section("origin", "Where it began", *steps.origin(postmortem, views)),
        section("timeline", "Timeline", timeline, caveats.beside(document, Concern.CLOCKS)),
        section("excess", "Breakdown", *steps.excesses(postmortem)),
        section("time", "Among the other steps", breakdown.step_chart(document, {})),
        heat.heat_section(document, analysis.visuals.heat_map, {}),
    )
    opening = present(
        _postmortem_figures(document, postmortem),
        caveats.general_warnings(document),
        breakdown.stack(_own_times(document, postmortem)),
    )
    return Page(overview.facts(document), postmortem.verdict, opening, sections, timeline_data(document, views, {}))


def _own_times(document: Document, postmortem: Postmortem) -> Times:
    return Times(**mean_times(document.steps, {postmortem.step_index: 1}))


def _finish(document: Document, *sections: Section | None) -> list[Section]:
    closing = (appendix.note_section(document.notes), appendix.input_section(document), appendix.definition_section())
    return [part for part in (*sections, *closing) if part]


def _postmortem_figures(document: Document, postmortem: Postmortem) -> Figures:
    step, culprit = _own_times(document, postmortem), postmortem.culprit
    typical = "" if postmortem.typical_ns is None else f"A typical step takes {units.duration(postmortem.typical_ns)}."
    typical += f" It began at {postmortem.began_at}." * bool(postmortem.began_at)
    exposed = "" if step.exposed_comm_ns is None else f"{units.duration(step.exposed_comm_ns)} a rank."
    figures = [
        Figure(breakdown.step_name(postmortem.step), units.duration(postmortem.duration_ns), typical.strip()),
        Figure(
            "Exposed communication",
            units.percent(step.exposed_fraction),
            exposed,
            caveats.notes_on(document, Concern.EXPOSURE),
        ),
    ]
    if culprit:
        cause = f"Cause: {culprit.cause}." + (f" On {culprit.host}." if culprit.host else "")
        figures.append(
            Figure("Culprit", stragglers.culprit_name(culprit), cause, caveats.warnings_on(document, Concern.DELAY))
        )
        figures.append(Figure("Saving if fixed", units.duration(culprit.saving_ns), "In this step, by replay."))
    return Figures(figures)
