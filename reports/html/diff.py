"""Two runs side by side."""

import re
from collections.abc import Callable
from operator import itemgetter

from msgspec.structs import replace

from commscope.comparison.phrases import noise_phrase, with_exposure
from commscope.comparison.schema import Change, Diff, Side
from commscope.reports.html.components import tables
from commscope.reports.html.components.palette import BUCKETS
from commscope.reports.html.components.parts import (
    LONGEST_NAME,
    Figure,
    Figures,
    Items,
    Notes,
    Page,
    Section,
    Stack,
    Swatch,
    Table,
    pair,
    present,
    section,
)
from commscope.reports.html.sections import appendix, breakdown
from commscope.result import units
from commscope.result.schema import Document

_MOST_FINDINGS = 5  # of each run, as context; its own report has the rest
_NOISE = " Noise is measured between steps, as the gate does. Runs can differ by more: give the gate several of each."
_TIMES = (
    tables.time("Base", "base_ns"),
    tables.time("New", "new_ns"),
    tables.Column("Change", "change_ns", tables.signed),
)


def diff_page(diff: Diff, base: Document, new: Document) -> Page:
    diff = _without_shared_folders(diff)
    warnings = [note for note in diff.notes if note.severity == "warning"]
    opening = present(_figures(diff, base, new), Notes(warnings) if warnings else None, *_stacks(diff))
    runs = {"Base": base, "New": new}
    step_ns = max((step.window_ns or 0 for run in runs.values() for step in run.steps), default=0)
    rank_ns = max((rank.window_ns or 0 for run in runs.values() for rank in run.ranks), default=0)
    sections = [
        _change_section(diff),
        section(
            "time",
            "Where the time goes",
            pair(*(breakdown.step_chart(run, {}, f"{side}, by step", step_ns) for side, run in runs.items())),
            pair(*(breakdown.rank_chart(run, f"{side}, by rank", rank_ns) for side, run in runs.items())),
        ),
        section(
            "runs", "The two runs", _run_table(diff, base, new), pair(_findings("Base", base), _findings("New", new))
        ),
        appendix.note_section(diff.notes),
        appendix.definition_section(),
    ]
    facts = [
        f"Base: {units.shorten(diff.base.name, LONGEST_NAME)}",
        f"New: {units.shorten(diff.new.name, LONGEST_NAME)}",
    ]
    return Page(facts, diff.headline, opening, [part for part in sections if part])


def _without_shared_folders(diff: Diff) -> Diff:
    """They tell the runs apart no better, and often hold a user's name."""
    folders = (diff.base.name[: slash.end()] for slash in re.finditer(r"[/\\](?=.)", diff.base.name))
    start = max((len(f) for f in folders if diff.new.name[:-1].startswith(f)), default=0)
    base, new = (replace(side, name=side.name[start:]) for side in (diff.base, diff.new))
    return replace(diff, base=base, new=new)


def _change_figure(label: str, change: Change) -> Figure:
    fraction = "" if change.change_fraction is None else f" ({change.change_fraction:+.1%})"
    detail = f"{units.duration(change.base_ns)} → {units.duration(change.new_ns)}{fraction}"
    return Figure(label, tables.signed(change.change_ns), ", ".join(filter(None, (detail, noise_phrase(change)))))


def _figures(diff: Diff, base: Document, new: Document) -> Figures:
    def both(label: str, show: Callable[[Document], str]) -> Figure:
        return Figure(label, show(new), f"was {show(base)}")

    exposed = [part for part in diff.parts if part.name == "exposed_comm"]
    return Figures(
        [
            _change_figure("Step time", diff.step),
            *(_change_figure("Exposed, a step", part) for part in exposed),
            both("Overlap", lambda run: units.percent(run.summary.overlap_fraction)),
            both("Straggler P99", lambda run: units.duration(run.stragglers.delay_ns.p99)),
        ]
    )


def _stacks(diff: Diff) -> list[Stack]:
    """The mean step of each run, on one scale."""
    longest_ns = max(diff.step.base_ns or 0, diff.step.new_ns or 0)
    parts = {part.name: part for part in diff.parts}
    stacks = []
    for side, field in (("Base", "base_ns"), ("New", "new_ns")):
        times = {key: getattr(parts[key], field) for key in BUCKETS if key in parts}
        swatches = [Swatch(k, BUCKETS[k], units.duration(ns), ns / longest_ns) for k, ns in times.items() if ns]
        if swatches:
            stacks.append(Stack(swatches, f"{side}: {units.duration(getattr(diff.step, field))} a step"))
    return stacks


def _change_section(diff: Diff) -> Section | None:
    parts = [part for part in diff.parts if part.base_ns or part.new_ns]
    return section(
        "changes",
        "What changed",
        Items("Culprits and host stalls", [row.message for row in diff.holdups], "chain") if diff.holdups else None,
        tables.table(
            "The mean step",
            [*parts, diff.step] if parts else [],
            tables.words("Part", "label"),
            *_TIMES,
            tables.Column("Relative", "change_fraction", "{:+.1%}".format, absent=""),
            tables.words("Noise", noise_phrase),
            caption="The parts add up to the step." + _NOISE * bool(diff.step.noise_ns),
        ),
        tables.table(
            "Exposed communication, a step",
            with_exposure(diff.ops),
            tables.words("Operation", "label"),
            *_TIMES,
            tables.words("Why", "message"),
            kept="the largest changes",
        ),
        tables.table(
            "Exposed communication by site, a step",
            with_exposure(diff.sites),
            tables.words("Site", "label"),
            *_TIMES,
            tables.words("Why", "message"),
            kept="the largest changes",
        ),
        tables.table(
            "By phase",
            diff.phases,
            tables.words("Phase", lambda phase: phase.phase or "ordinary"),
            tables.count("Base steps", "base_steps"),
            tables.count("New steps", "new_steps"),
            tables.time("Base step", "step.base_ns"),
            tables.time("New step", "step.new_ns"),
            tables.Column("Change", "step.change_ns", tables.signed),
            tables.words("Noise", lambda phase: noise_phrase(phase.step)),
            tables.Column("Change in exposed", "exposed_comm.change_ns", tables.signed),
        ),
    )


def _run_table(diff: Diff, base: Document, new: Document) -> Table | None:
    rows = zip(_describe(diff.base, base).items(), _describe(diff.new, new).values(), strict=True)
    return tables.table(
        "Each run as a whole",
        [(name, left, right) for (name, left), right in rows if left or right],
        *(tables.words(heading, itemgetter(at)) for at, heading in enumerate(("Fact", "Base", "New"))),
    )


def _describe(side: Side, document: Document) -> dict[str, str]:
    warmup = [step for step in side.warmup_steps if step is not None]
    return {
        "Name": side.name,
        "Files": appendix.describe_inputs(side.run),
        "Devices": ", ".join(side.run.devices),
        "Ranks recorded": f"{side.ranks:,}" + (f" of {side.run.world_size:,}" if side.run.world_size else ""),
        "Steps compared": f"{side.steps:,}",
        "Warm-up left out": f"step{'s' * (len(warmup) > 1)} {units.number_list(warmup)}" * bool(warmup),
        "Exposed communication": units.percent(side.summary.exposed_fraction),
        "Overlap": units.percent(side.summary.overlap_fraction),
        "Tail ratio": tables.times(document.stragglers.tail_ratio),
    }


def _findings(side: str, document: Document) -> Items | None:
    messages = [finding.message for finding in document.findings[:_MOST_FINDINGS]] or [document.verdict]
    return Items(f"{side}: findings", messages, "chain") if any(messages) else None
