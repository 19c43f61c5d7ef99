"""The mean of some steps, as every command takes it. Start skew belongs to no step, so it is left out here."""

from collections.abc import Mapping, Sequence
from typing import Any

from commscope.model.vocabulary import BUCKETS
from commscope.result.schema import Step, StepTraffic
from commscope.result.sums import total

Weights = Mapping[int, float]
"""By index into the result's steps: each one's share of the mean step."""

_HOLDING_SKEW = ("window_ns", "duration_ns", "comm_ns", "exposed_comm_ns", "wait_ns", "exposed_wait_ns")
_TIMES = ("window_ns", *BUCKETS, "comm_ns", "exposed_wait_ns", "exposed_transfer_ns")


def own_figure(row: Step | StepTraffic, field: str) -> Any:
    value = getattr(row, field)
    return value and max(value - (row.start_skew_ns or 0) * (field in _HOLDING_SKEW), 0)


def mean_figure(steps: Sequence[Step], weights: Weights, field: str) -> int | None:
    values = ((own_figure(steps[index], field), weight) for index, weight in weights.items())
    mean = total(value and value * weight for value, weight in values)
    return None if mean is None else round(mean)


def mean_times(steps: Sequence[Step], weights: Weights) -> dict[str, Any]:
    """The fields of Times. The buckets add up to the window exactly."""
    times: dict[str, Any] = {field: mean_figure(steps, weights, field) for field in _TIMES}
    if None in (times[field] for field in ("window_ns", *BUCKETS)):
        return times | dict.fromkeys(BUCKETS)
    times[max(BUCKETS, key=times.__getitem__)] += times["window_ns"] - sum(times[field] for field in BUCKETS)
    exposed, window, comm = times["exposed_comm_ns"], times["window_ns"], times["comm_ns"]
    return times | {
        "exposed_fraction": exposed / window if window else None,
        "overlap_fraction": max(1 - exposed / comm, 0) if comm else None,
    }


def phase_weights(steps: Sequence[Step], phase: str | None) -> Weights:
    """A run with no markers speaks in totals, so its captures add."""
    own = {index: step.weight for index, step in enumerate(steps) if step.phase == phase and step.weight}
    return own if any(step.step is not None for step in steps) else dict.fromkeys(own, 1)
