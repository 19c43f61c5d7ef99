"""How much of the change between two runs the gate would put down to noise."""

from msgspec.structs import replace

from commscope.comparison.runs import NamedRun
from commscope.comparison.schema import Change, Movement
from commscope.gating.evidence.machine_noise import machine_noise
from commscope.gating.evidence.trial import Trial

_OF_THE_PROGRAM = ("bytes", "calls", "presence")  # these are counted and not timed, so they have no noise


def with_noise(change: Change, base: NamedRun, new: NamedRun, phase: str | None, field: str) -> Change:
    """`field` is the figure of a step that `change` is of. A fall is judged as the rise from `new` to `base`."""
    if change.change_ns is None or not all(phase in run.steady.by_phase for run in (base, new)):
        return change
    lower, higher = (base, new) if change.change_ns >= 0 else (new, base)
    trial = Trial([lower], [higher], phase, margin=0, least_change_ns=0)
    estimate = trial.estimate(field)
    if estimate.interval is None or len(base.steady.by_phase[phase]) == len(new.steady.by_phase[phase]) == 1:
        return change
    reach = estimate.sure_reach if machine_noise(trial, estimate) else estimate.change - estimate.interval[0]
    return replace(change, noise_ns=round(reach))


def without_noisy_reasons(rows: list[Movement], exposed: Change) -> list[Movement]:
    """Noise has no reason, so a row that moved no more than all exposed time may is given none."""
    return [
        replace(row, reason=None, message="")
        if abs(row.change_ns or 0) <= (exposed.noise_ns or 0) and row.reason not in _OF_THE_PROGRAM
        else row
        for row in rows
    ]
