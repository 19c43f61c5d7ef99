"""Changes that no noise on the machine can make: in bytes, calls and sites, and a new stall of the host."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from statistics import fmean

from commscope.comparison.changes.op_changes import main_movements, paired_flows
from commscope.comparison.mean_step import Flow
from commscope.gating.evidence.trial import Trial, total_of
from commscope.gating.statistics.estimate import error_variance
from commscope.result.units import size

_LEAST_CHANGE = 0.01  # in bytes or calls; less is padding, or the rounding of a mean
_SURE_ERRORS = 3  # where sizes or counts follow the data, their mean must move by so many standard errors
_IN_EVERY_STEP = 0.5  # of a stall must show even between the idlest step before it and the least idle after
_LATENCY_BOUND_BYTES = 256_000  # a smaller message may grow and take no longer, so its calls are counted
_LIKE_CALL = 0.75  # of the time that a call took before


@dataclass(frozen=True)
class Growth:
    """What the change in bytes or calls adds to a step, at the baseline's rates."""

    what: str  # grew most, in words
    least_ns: float  # if as much of it is hidden as before, or as now where the calls were rearranged
    most_ns: float  # if none is


def _has_changed(trial: Trial, op: str, field: str) -> bool:
    """Whether the operation's `bytes` or `count` a step differs by more than it varies from step to step."""
    totals: dict[tuple[int, int], float] = defaultdict(float)
    for run in (*trial.base, *trial.new):
        for row in run.document.traffic:
            totals[id(run), row.step_index] += (getattr(row, field) or 0) * (row.op == op)
    sides = trial.series(lambda run, index: totals[id(run), index])
    base, new = ([value for run in side for value in run] for side in sides)
    error = math.sqrt(error_variance(base) + error_variance(new))
    return abs(fmean(new) - fmean(base)) > max(_SURE_ERRORS * error, _LEAST_CHANGE * fmean(base))


def _resized(trial: Trial) -> Iterator[tuple[Flow, Flow, float, str]]:
    """Each flow that moves more or less: before, after, by what factor, and in words."""
    has_changed = cache(partial(_has_changed, trial))
    for (op, _), (before, after) in paired_flows(trial.change.base, trial.change.new).items():
        if not before.count:
            continue
        if before.bytes and after.bytes is not None and before.bytes >= _LATENCY_BOUND_BYTES * before.count:
            if before.bytes != after.bytes and has_changed(op, "bytes"):
                yield (
                    before,
                    after,
                    after.bytes / before.bytes,
                    f"bytes grew from {size(before.bytes)} to {size(after.bytes)}",
                )
        elif before.count != after.count and has_changed(op, "count") and _are_like_calls(before, after):
            calls = f"calls grew from {round(before.count, 2):,g} to {round(after.count, 2):,g}"
            yield before, after, after.count / before.count, calls


def _transfer_ns(flow: Flow) -> float:
    return (flow.comm_ns or 0) - (flow.wait_ns or 0)


def _exposed_share(flow: Flow) -> float:
    return ((flow.exposed_ns or 0) - (flow.exposed_wait_ns or 0)) / (_transfer_ns(flow) or 1)


def _are_like_calls(before: Flow, after: Flow) -> bool:
    """With no sizes, more calls may be the same data in smaller pieces. Then each takes far less time."""
    is_sized = bool(before.bytes) and after.bytes is not None
    return is_sized or _transfer_ns(after) * before.count >= _LIKE_CALL * _transfer_ns(before) * after.count


def growth(trial: Trial) -> Growth:
    priced = []
    for before, after, factor, what in _resized(trial):
        took, share = _transfer_ns(before), _exposed_share(before)
        now = share if round(before.count) == round(after.count) else min(share, _exposed_share(after))
        least_ns = took * (factor * now - share)
        priced.append((least_ns, least_ns if factor < 1 else took * (factor - 1), what))
    return Growth(max(priced)[2] if priced else "", sum(row[0] for row in priced), sum(row[1] for row in priced))


def calls_changed(trial: Trial) -> bool:
    """Of an operation that is behind the rise in exposed time. One more barrier elsewhere explains nothing."""
    ops = {row.op for row in main_movements(trial.change.ops, 1) if row.op}
    return trial.change.exposure_sign > 0 and any(_has_changed(trial, op, "count") for op in ops)


def sites_changed(trial: Trial) -> bool:
    return trial.change.exposure_sign > 0 and any(r.reason == "presence" for r in main_movements(trial.change.sites, 1))


def has_new_stall(trial: Trial) -> bool:
    """In one place, in every step, and longer than the step may grow. A busy machine stalls a host now and then."""
    stall_ns = max((row.new_ns for row in trial.change.holdups if row.kind == "host_stall" and row.is_new), default=0)
    if stall_ns <= max(trial.margin * (trial.change.step.base_ns or 0), trial.least_change_ns):
        return False
    base, new = trial.series(total_of("idle_ns"))
    return min(map(min, new)) - max(map(max, base)) > _IN_EVERY_STEP * stall_ns
