"""Signs that the machine was noisy, and how large a change must then be.

A neighbour, a clock or a placement lasts for a whole run, so the mean of its steps is no surer than one of them.
"""

from dataclasses import dataclass

from commscope.gating.evidence.trial import Trial
from commscope.gating.statistics.estimate import STEADY_NOISE, Estimate
from commscope.result.units import percent

_COMPUTE_MOVED = 0.05  # of itself; equal runs on a quiet device differ by less
_COMPUTE_EXPLAINS = 0.25  # of the change that is judged; a busy machine slows compute by at least so much of it
_ROUGHER = 2  # times the baselines' spread between steps, for a run to have met noise that they did not


@dataclass(frozen=True)
class MachineNoise:
    signs: str  # in words
    is_unsteady: bool
    is_unbounded: bool  # a lone run whose compute is slower, and unsteady or not all that is: any change may be noise


def machine_noise(trial: Trial, estimate: Estimate) -> MachineNoise | None:
    """`estimate` is of the figure that is judged."""
    step, compute = trial.estimate("duration_ns"), trial.estimate("compute_ns", "fused_ns")
    spread = max(step.unsteadiness, estimate.unsteadiness)
    compute_moved = compute.change > max(_COMPUTE_MOVED * compute.base, _COMPUTE_EXPLAINS * estimate.change, 0)
    signs = [f"it varies by {percent(spread)} from step to step"] * (spread > STEADY_NOISE)
    signs += [f"compute is {percent(compute.change / compute.base)} slower"] if compute_moved and compute.base else []
    comm = trial.estimate("comm_ns")
    all_slower = len(trial.new) == 1 and compute_moved and comm.change > _COMPUTE_MOVED * comm.base > 0
    # Several runs measure the noise in compute by themselves.
    if not signs or (spread <= STEADY_NOISE and len(trial.base) + len(trial.new) > 2 and not all_slower):
        return None
    is_rough = step.unsteadiness > STEADY_NOISE
    if len(trial.base) > 1:  # several baselines show what their own unsteadiness does to a run's mean
        is_rough = step.step_spreads[1] > max(_ROUGHER * step.step_spreads[0], STEADY_NOISE * step.new)
    is_unbounded = all_slower or (len(trial.new) == 1 and compute_moved and is_rough)
    return MachineNoise(" and ".join(signs), spread > STEADY_NOISE, is_unbounded)
