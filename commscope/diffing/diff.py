"""Splits the change in step time between two runs into parts that add up."""

from collections.abc import Sequence
from dataclasses import replace
from math import isclose

from commscope.comparison import comparability
from commscope.comparison.changes.op_changes import main_movements
from commscope.comparison.changes.step_change import StepChange, step_change
from commscope.comparison.mean_step import Mix, leading_phase, shared_phases, step_weights
from commscope.comparison.measured import measured_change, measured_sentence
from commscope.comparison.phrases import signed_duration, signed_percent, telling_sites
from commscope.comparison.runs import NamedRun
from commscope.comparison.schema import Change, Diff, Movement, PhaseChange, Side
from commscope.diffing.noise import with_noise, without_noisy_reasons
from commscope.model.notes import Note
from commscope.result.units import duration

_NEARLY_ALL = 0.05  # of the change in exposed time may be elsewhere, and one figure stand for both
_VISIBLE = 0.0005  # a smaller change reads as 0.0%


def diff_runs(base: NamedRun, new: NamedRun, notes: Sequence[Note] = ()) -> Diff:
    runs, phases = [base, new], shared_phases([base, new])
    lead = leading_phase(runs)
    change, by_phase = (
        _weighed_change(base, new, lead),
        [_phase_change(base, new, phase) for phase in phases if any(phases)],
    )
    units = {phase.phase: phase.unit for phase in base.document.phases if base.document.phases[1:]}
    subject = (
        f"The time of {units[lead]}"
        if lead in units
        else "Step time"
        if base.has_markers or new.has_markers
        else "The capture's time"
    )
    others = [f"{_told(own.step, f'That of {units[own.phase]}')}." for own in by_phase[1:] if own.phase in units]
    doubts = [
        *(comparability.unknown_exposure(run) for run in runs if not run.steady.by_phase),
        *(note for run in runs for note in comparability.incomplete(run)),
        *comparability.differences(base, new),
        *comparability.other_prompts(base, new),
    ]
    cut = comparability.same_length(base, new)
    closing = [note.message for note in cut] + ["The runs may not be comparable: see the warnings."] * bool(doubts)
    if measured := measured_change(base, new):
        others.append(measured_sentence(measured))
    return Diff(
        headline=" ".join([*_account(change, subject), *others, *closing]),
        base=_side(base, lead),
        new=_side(new, lead),
        step=change.step,
        measured=measured,
        parts=list(change.parts.values()),
        ops=change.ops,
        sites=change.sites,
        holdups=change.holdups,
        phases=by_phase,
        notes=[
            *dict.fromkeys(doubts),
            *cut,
            *notes,
            *comparability.carried_warnings([run for run in runs if run.steady.by_phase]),
            *comparability.start_skew_notes(runs),
            *comparability.step_notes(runs, compared=True),
        ],
    )


def _weighed_change(base: NamedRun, new: NamedRun, phase: str | None) -> StepChange:
    change = step_change([base], [new], phase)
    exposed = with_noise(change.parts["exposed_comm"], base, new, phase, "exposed_comm_ns")
    return replace(
        change,
        step=with_noise(change.step, base, new, phase, "duration_ns"),
        parts=change.parts | {"exposed_comm": exposed},
        ops=without_noisy_reasons(change.ops, exposed),
        sites=without_noisy_reasons(change.sites, exposed),
    )


def _side(run: NamedRun, phase: str | None) -> Side:
    return Side(
        name=run.name,
        run=run.document.run,
        ranks=len(run.ranks),
        steps=len(step_weights(run, Mix(phase))) if run.steady.by_phase else 0,
        warmup_steps=[run.document.steps[index].step for index in run.steady.warmup],
        summary=run.document.summary,
    )


def _phase_change(base: NamedRun, new: NamedRun, phase: str | None) -> PhaseChange:
    change = _weighed_change(base, new, phase)
    return PhaseChange(
        phase=phase,
        base_steps=len(base.steady.by_phase[phase]),
        new_steps=len(new.steady.by_phase[phase]),
        step=change.step,
        exposed_comm=change.parts["exposed_comm"],
    )


def _told(step: Change, subject: str) -> str:
    if abs(step.change_fraction or 0) < _VISIBLE:
        return f"{subject} is {'about the same' if step.change_ns else 'unchanged'} at {duration(step.base_ns)}"
    verb = "went" if step.is_noise else "rose" if (step.change_ns or 0) > 0 else "fell"
    return (
        f"{subject} {verb} from {duration(step.base_ns)} to {duration(step.new_ns)} "
        f"({signed_duration(step.change_ns)}, {signed_percent(step.change_fraction)})"
        + f", which is within what noise could give (±{duration(step.noise_ns)})"
        * step.is_noise
    )


def _account(change: StepChange, subject: str) -> list[str]:
    step, exposed = change.step, change.parts["exposed_comm"]
    if step.change_ns is None:
        return ["The change in step time is unknown."]
    text = _told(step, subject)
    has_parts = change.main_parts and not (step.is_noise and exposed.is_noise)
    opening = [f"{text}: {change.listed_parts}." if has_parts else f"{text}.", *_certainty(change)]
    if change.holdups:
        return [*opening, change.holdups[0].message]
    ops, sites = (main_movements(rows, change.exposure_sign, most=1) for rows in (change.ops, change.sites))
    places = [site for site in telling_sites(sites, change.ops) if site.op == ops[0].op] if ops else []
    return [*opening, *(_what_moved(row, change) for row in places or ops if row.reason or not exposed.is_noise)]


def _certainty(change: StepChange) -> list[str]:
    """Of the step, where its own sentence does not tell, and of exposed time, where that is a main part."""
    step, exposed, said = change.step, change.parts["exposed_comm"], []
    if step.noise_ns is None:
        return ["Whether that is noise is unknown: it takes several like steps in each run."] * bool(change.main_parts)
    if step.noise_ns and abs(step.change_ns or 0) > step.noise_ns:
        said.append(f"That is beyond what noise could give (±{duration(step.noise_ns)}).")
    if change.exposure_sign and exposed.noise_ns and (step.is_noise or exposed.is_noise or not said):
        said.append(
            f"The change in exposed communication ({signed_duration(exposed.change_ns)}) is "
            f"{'within' if exposed.is_noise else 'beyond'} its noise (±{duration(exposed.noise_ns)})."
        )
    return said


def _what_moved(row: Movement, change: StepChange) -> str:
    is_all = isclose(row.change_ns or 0, change.parts["exposed_comm"].change_ns or 0, rel_tol=_NEARLY_ALL)
    share = "" if is_all else f", for {signed_duration(row.change_ns)} exposed"
    return f"What moved most: {row.label} {row.message}".rstrip() + f"{share}."
