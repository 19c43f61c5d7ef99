"""Checks our totals against the vendor's, and says why where they differ."""

from collections.abc import Sequence

import numpy as np

from commscope.columnar.groupby import Array
from commscope.columnar.intervals import Cover
from commscope.model.codes import NoteCode
from commscope.model.events import Events
from commscope.model.notes import Note, noted
from commscope.model.step_markers import assign_steps
from commscope.model.vocabulary import COMM, COMPUTE, FUSED, HOST
from commscope.parsers.ascend.common.operations import is_graph_collective
from commscope.parsers.ascend.common.recording import Totals
from commscope.result import units

_TOLERANCE_NS = 1000  # the vendor sums floats of microseconds
_WIDE = 0.02  # of a total; the vendor's own exports of one capture differ by up to 1%
_NEGLIGIBLE = 0.001  # of the device's busy time; less cannot move a percentage as it is shown
_OUTSIDE_STEPS = "the vendor leaves out work outside every step"
_BY_SUB_TASKS = "the vendor leaves out the pauses between the tasks of an operation"
_NAMES = ("compute", "communication", "exposed communication")
_REASONS = {
    "moe-dispatch": "MoE dispatch and combine kernels are all-to-all, which the vendor books as compute",
    "moe-combine": "MoE dispatch and combine kernels are all-to-all, which the vendor books as compute",
    "ascend-mc2": "MC2 kernels are fused, which the vendor books as compute",
    "ascend-fill": "memset counts as compute, which the vendor leaves out",
}


def compare_totals(events: Events, sub_tasks: Events, vendor: Totals, who: str, was_damaged: bool) -> list[Note]:
    """`events` are one device's, with `timeline` 0. A warning means that our totals are not to be shown."""
    work = events.take(events.kind < HOST)
    ours = _totals(work, work.kind)
    tolerance = _TOLERANCE_NS + len(work)  # each interval is rounded to a nanosecond

    def agrees(totals: Totals) -> bool:
        return all(abs(mine - theirs) <= tolerance for mine, theirs in zip(totals, vendor, strict=True))

    if agrees(ours):
        return []
    figures = "; ".join(
        f"{name} is {units.duration(abs(mine - theirs))} {'more' if mine > theirs else 'less'}"
        for name, mine, theirs in zip(_NAMES, ours, vendor, strict=True)
        if abs(mine - theirs) > tolerance
    )
    opening = f"Against the vendor's totals for {who}, {figures}"
    # The reasons are proved, not guessed: with them undone, the totals must agree.
    booked = _vendor_kinds(work)
    rules = work.rule[booked != work.kind].compact().values
    reasons = list(dict.fromkeys(map(_reason, rules)))
    undone = [(_totals(work, booked), reasons)]
    in_step = assign_steps(events, 1, None)[0].step[events.kind < HOST] >= 0
    if in_step.any() and not in_step.all():
        undone.append((_totals(work.take(in_step), booked[in_step]), [*reasons, _OUTSIDE_STEPS]))
    if len(sub_tasks):
        parts = np.concatenate([np.where(booked == COMM, HOST, booked), np.full(len(sub_tasks), COMM)])
        undone.append((_totals(Events.concat([work, sub_tasks]), parts), [*reasons, _BY_SUB_TASKS]))
    for totals, because in undone:
        if agrees(totals):
            return [noted(NoteCode.VENDOR_TOTALS, f"{opening}, because {_joined(because)}.", severity="info")]
    for totals, because in undone:
        if not _differ_widely(totals, vendor):
            cause = f"mostly because {_joined(because)}" if because else "which is too little to matter"
            return [noted(NoteCode.VENDOR_TOTALS, f"{opening}, {cause}.", severity="info")]
    cause = (
        "probably because events were lost or repaired"
        if was_damaged
        else f"which is {'only partly' if reasons else 'not'} explained{': ' * bool(reasons)}{_joined(reasons)}. "
        "Check that the files are whole and of one capture"
    )
    theirs = (
        f"The vendor has {units.duration(vendor.exposed_comm_ns)} exposed of {units.duration(vendor.comm_ns)}, "
        f"and {units.duration(vendor.compute_ns)} of compute."
    )
    message = f"The exposure of {who} is withheld. {theirs} By the events, {figures}, {cause}."
    return [noted(NoteCode.VENDOR_TOTALS, message, severity="warning")]


def _reason(rule: str) -> str:
    if rule.startswith(("--", "config", "user")):
        return "your own rules reclassify kernels"
    return _REASONS.get(rule, f"the rule {rule} takes kernels out of compute, where the vendor books them")


def _differ_widely(ours: Totals, vendor: Totals) -> bool:
    least_ns = _NEGLIGIBLE * (vendor.compute_ns + vendor.exposed_comm_ns)
    return any(abs(mine - theirs) > max(_WIDE * theirs, least_ns) for mine, theirs in zip(ours, vendor, strict=True))


def _joined(reasons: Sequence[str]) -> str:
    return ", and ".join(reasons)


def _vendor_kinds(work: Events) -> Array:
    """To the vendor, every kernel computes that is not one of HCCL's."""
    is_operation = work.name.test(lambda name: name.startswith("hcom_") or is_graph_collective(name))
    reclassified = (work.kind == FUSED) | work.rule.test(lambda rule: not rule.startswith("ascend-") and rule != "copy")
    kind = np.where(reclassified, np.where(is_operation, COMM, COMPUTE), work.kind)
    return np.where(work.rule.test("ascend-fill".__eq__), HOST, kind)


def _totals(work: Events, kind: Array) -> Totals:
    compute, fused, comm = (Cover.of(work.start_ns[kind == k], work.end_ns[kind == k]) for k in (COMPUTE, FUSED, COMM))
    return Totals(*(int((cover.ends - cover.starts).sum()) for cover in (compute, comm, comm - (compute | fused))))
