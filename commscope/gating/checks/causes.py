"""Sentences that say what is behind a broken limit."""

from collections import Counter

from msgspec.structs import replace

from commscope.comparison.changes.op_changes import main_movements
from commscope.comparison.changes.step_change import StepChange
from commscope.comparison.mean_step import Mix, mean_step
from commscope.comparison.runs import NamedRun
from commscope.gating.schema import Check
from commscope.result.phrases import REASON_PHRASES, per
from commscope.result.schema import Phase
from commscope.result.site_families import site_families
from commscope.result.units import duration, percent

_NAMED = 3  # operations in a reason; the rest are in the diff
_LEAST_SHARE = 0.1  # of the largest
_DIRECTIONS = {"h2d": "host to device", "d2h": "device to host", "d2d": "within a device", None: "direction unknown"}


def with_what_moved(check: Check, change: StepChange, of_step: bool, run: NamedRun) -> Check:
    """Since the baseline. `of_step` says whether the check is of the whole step, or of its exposed communication."""
    reasons = [f"The step changed by: {change.listed_parts}."] if of_step and change.main_parts else []
    sign = 1 if change.exposure_sign > 0 or not of_step else 0
    moved, sites = main_movements(change.ops, sign), main_movements(change.sites, sign)
    holdups = [row for row in change.holdups if row.new_ns > (row.base_ns or 0)]
    if any(row.reason == "wait" for row in moved) and not any(row.kind == "culprit" for row in holdups):
        reasons += culprit(run)
    return replace(check, reasons=[*check.reasons, *reasons], moved=moved, sites=sites, holdups=holdups)


def most_exposed(run: NamedRun, phase: str | None) -> list[str]:
    flows = sorted(mean_step([run], Mix(phase)).flows.items(), key=lambda item: -(item[1].exposed_ns or 0))[:_NAMED]
    return [
        f"{run.flow_label(*key)} is exposed for {duration(flow.exposed_ns)}{per(run.document.phase_named(phase))}"
        + (f", {percent(flow.exposed_wait_ns / flow.exposed_ns)} of it waiting." if flow.exposed_wait_ns else ".")
        for key, flow in flows
        if flow.exposed_ns and flow.exposed_ns >= _LEAST_SHARE * (flows[0][1].exposed_ns or 0)
    ] + _most_exposed_site(run.document.phase_named(phase))


def _most_exposed_site(step: Phase) -> list[str]:
    return [
        f"The most exposed site is {family.label}: {REASON_PHRASES[family.reason]}."
        for family in site_families(step.sites)[:1]
        if family.total("exposed_comm_ns") and (family.sites[0].path or family.sites[0].stage)
    ]


def operation(op: str, run: NamedRun, phase: str | None) -> list[str]:
    flows = [(key, flow) for key, flow in mean_step([run], Mix(phase)).flows.items() if key[0] == op]
    return [
        f"{run.flow_label(*key)} takes {duration(flow.comm_ns)}{per(run.document.phase_named(phase))}, "
        f"{duration(flow.exposed_ns)} of it exposed."
        for key, flow in sorted(flows, key=lambda item: -(item[1].comm_ns or 0))[:_NAMED]
    ]


def culprit(run: NamedRun) -> list[str]:
    return [
        f"Delays begin at rank {found.rank} (cause: {found.cause})."
        for found in run.document.stragglers.culprits[:1]
        if found.rank is not None
    ]


def _longest_wait(run: NamedRun) -> list[str]:
    worst = max(run.document.groups, key=lambda row: row.wait_ns or 0, default=None)
    return [f"Ranks wait longest at {run.flow_label(worst.op, worst.group)}."] if worst and worst.wait_ns else []


def stragglers(run: NamedRun) -> list[str]:
    delay = run.document.stragglers.tails.delay_ns
    spread = f"The longest delay is {duration(delay.max)} and the median {duration(delay.p50)} (n = {delay.n:,})."
    return [spread, *_longest_wait(run), *culprit(run)]


def tails(run: NamedRun) -> list[str]:
    found = run.document.stragglers.tails
    spread = (
        f"The worst collective takes {found.tail_max or 0:.2f} times the median for its size (n = {found.tail_n:,})."
    )
    return [spread, *_longest_wait(run), *culprit(run)]


def copies(run: NamedRun) -> list[str]:
    exposed: Counter[str] = Counter()
    for row in run.document.copies:
        exposed[_DIRECTIONS[row.direction]] += row.exposed_ns or 0
    return [
        f"{percent(time / exposed.total())} of exposed copying is {direction}."
        for direction, time in exposed.most_common(1)
        if time
    ]
