"""The top of the page: what was recorded, and the four headline figures, the costliest first."""

from msgspec.structs import replace

from commscope.model.codes import Concern, FindingCode
from commscope.reports.html.components import caveats, tables
from commscope.reports.html.components.parts import Figure, Figures, Text, sentences
from commscope.reports.html.sections import logs
from commscope.result import units
from commscope.result.mean_step import own_figure
from commscope.result.phrases import no_step_phrases, per, phase_phrase, step_share
from commscope.result.schema import Document, Phase

_DEVICES_SHOWN = 3  # enough to show that a run mixes models


def facts(document: Document) -> list[str]:
    run, recorded = document.run, len(document.ranks)
    ranks = units.plural(recorded, "rank")
    if run.world_size and run.world_size > recorded:
        ranks = f"{recorded:,} of {run.world_size:,} ranks"
    hosts = len({rank.host for rank in document.ranks} - {None})
    steps = sum(step.step is not None for step in document.steps)
    window_ns = document.summary.window_ns
    listed = [
        ranks,
        units.plural(hosts, "host") if hosts else "",
        ", ".join(run.devices[:_DEVICES_SHOWN]),
        units.plural(steps, "step") if steps else "",
        f"{units.duration(window_ns)} recorded" if window_ns else "",
    ]
    return [fact for fact in listed if fact]


def has_device_times(document: Document) -> bool:
    summary = document.summary
    return any(ns is not None for ns in (summary.exposed_comm_ns, summary.step_ns, document.stragglers.delay_ns.p99))


def headline(document: Document) -> Figures:
    """Logs alone would leave all four unknown, so they lead with what they do tell."""
    if not has_device_times(document):
        hang = logs.hang_figures(document, document.hang) if document.hang else []
        return Figures([figure for figure in (*hang, logs.skew_figure(document), _exposed(document)) if figure])
    larger = _larger_cost(document)
    first = [larger, _exposed(document)] if larger else [_exposed(document), _overlap(document)]
    return Figures([*first, _straggler_p99(document), _step_time(document)])


def leading_concern(document: Document) -> Concern:
    """Copies or idling, where that is the first finding and takes more time than exposed communication does."""
    step, first = document.lead, next(iter(document.findings), None)
    concern = next((code.concern for code in FindingCode if first and code == first.code), None)
    times = {Concern.COPIES: step.exposed_copy_ns, Concern.IDLE: step.idle_ns}
    return concern if concern in times and (times[concern] or 0) > (step.exposed_comm_ns or 0) else Concern.EXPOSURE


def _share_figure(label: str, ns: int, step: Phase, remark: str = "") -> Figure:
    amount = units.duration(ns) + (per(step) or f" of {units.duration(step.duration_ns)}")
    return Figure(label, step_share(step, ns), sentences(f"{amount}.", remark))


def _larger_cost(document: Document) -> Figure | None:
    step, why, concern = document.lead, document.lead.why_idle, leading_concern(document)
    if concern == Concern.COPIES:
        return _share_figure("Exposed copies", step.exposed_copy_ns or 0, step, "Only a copy is running then.")
    if concern != Concern.IDLE or why is None:
        return None
    idling = {"Waiting for the host": why.host_ns, "Idle with work queued": why.queued_ns, "Idle": why.unknown_ns}
    label = max(idling, key=idling.__getitem__)
    return _share_figure(label, idling[label], step, "Nothing runs on the device then.")


def _exposed(document: Document) -> Figure:
    step, label = document.lead, "Exposed communication"
    if step.exposed_fraction is None:
        figure = Figure(label, units.UNKNOWN, "The input does not show what the devices ran.")
    else:
        remark = "The job hung, so this is nothing to tune." * bool(document.hang)
        figure = _share_figure(label, step.exposed_comm_ns or 0, step, remark)
    return replace(figure, notes=caveats.notes_on(document, Concern.EXPOSURE))


def _overlap(document: Document) -> Figure:
    step = document.lead
    if step.overlap_fraction is not None:
        detail = f"of {units.duration(step.comm_ns)} of communication{per(step)} is hidden behind compute."
    else:
        none = (
            f"There is no communication in {step.unit}."
            if document.summary.comm_ns
            else "No communication was recorded."
        )
        detail = none if step.comm_ns == 0 else "It needs the devices' timelines."
    return Figure("Overlap", units.percent(step.overlap_fraction), detail)


def other_time(document: Document) -> Text | None:
    """What the figures of the leading phase leave out."""
    others = [
        f"{phase_phrase(step)}, {step_share(step, step.exposed_comm_ns or 0)} exposed" for step in document.phases[1:]
    ]
    parts = {"Other phases": others, "In no step": no_step_phrases(document)}
    said = sentences(*(f"{label}: {'; '.join(own)}." for label, own in parts.items() if own))
    return Text(said) if said else None


def _straggler_p99(document: Document) -> Figure:
    delay = document.stragglers.tails.delay_ns
    if delay.n:
        detail = tables.spread(delay)
    elif len(document.ranks) < 2:
        detail = "It needs the traces of two or more ranks."
    else:
        detail = "No collective was timed on two or more ranks."
    return Figure("Straggler P99", units.duration(delay.p99), detail, caveats.warnings_on(document, Concern.DELAY))


def _step_time(document: Document) -> Figure:
    steps, notes = document.steps, caveats.warnings_on(document, Concern.STEPS)
    step = document.lead
    if not step.unit:
        lasts = f"The capture lasts {units.duration(step.window_ns)}." if step.window_ns else ""
        is_marked = any(own.step is not None for own in steps)
        return Figure(
            "Step time",
            units.UNKNOWN,
            sentences("No steps were timed." if is_marked or not lasts else "No steps are marked.", lasts),
            notes,
        )
    detail = "The only step recorded."
    if len(steps) > 1:
        own = [row for row in steps if row.phase == step.phase]
        slow = sum(row.slow for row in own)
        longest_ns = max(own_figure(row, "duration_ns") or 0 for row in own)
        detail = f"Mean of {step.steps:,}, longest {units.duration(longest_ns)}." if step.steps > 1 else "The only one."
        detail = sentences(
            f"Of {step.unit}." * bool(step.phase and document.phases[1:]),
            detail,
            f"{units.plural(slow, 'slow step')}." * bool(slow),
        )
    return Figure("Step time", units.duration(step.duration_ns), detail, notes)
