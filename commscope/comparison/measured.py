"""The change in the steps that `record` timed without the profiler, which is what a user of the job will see."""

import math
from statistics import fmean, variance

from commscope.base.student import student_t
from commscope.comparison.phrases import signed_duration, signed_percent
from commscope.comparison.runs import NamedRun
from commscope.comparison.schema import Measured
from commscope.result.units import duration

_LEAST_STEPS = 10  # of each run
_TAIL = 0.025  # on each side of the interval


def measured_change(base: NamedRun, new: NamedRun) -> Measured | None:
    """By Welch's method. The steps before a window may be warming up, so they count only if too few follow it."""
    old, now = base.document.run.unprofiled, new.document.run.unprofiled
    if not (old and now) or base.only is not None:  # their phases are unknown
        return None
    has_enough = min(len(old.after_ns), len(now.after_ns)) >= _LEAST_STEPS
    sides = [own.after_ns + ([] if has_enough else own.before_ns) for own in (old, now)]
    if min(map(len, sides)) < _LEAST_STEPS:
        return None
    errors, (before, after) = [variance(own) / len(own) for own in sides], (round(fmean(own)) for own in sides)
    spread = sum(error**2 / (len(own) - 1) for error, own in zip(errors, sides, strict=True))
    reach = round(student_t(_TAIL, sum(errors) ** 2 / spread) * math.sqrt(sum(errors))) if spread else 0
    return Measured(
        base_steps=len(sides[0]),
        new_steps=len(sides[1]),
        base_ns=before,
        new_ns=after,
        change_ns=after - before,
        low_ns=after - before - reach,
        high_ns=after - before + reach,
    )


def measured_sentence(own: Measured) -> str:
    times = f"from {duration(own.base_ns)} to {duration(own.new_ns)}"
    interval = f"95% interval {signed_duration(own.low_ns)} to {signed_duration(own.high_ns)}"
    interval += f", over {own.base_steps} and {own.new_steps} steps"
    if own.low_ns <= 0 <= own.high_ns:
        return f"Without the profiler, the mean step went {times}, which is within its noise ({interval})."
    change = f"{signed_duration(own.change_ns)}, {signed_percent(own.change_ns / (own.base_ns or 1))}"
    verb = "rose" if own.change_ns > 0 else "fell"
    return f"Without the profiler, the mean step {verb} {times} ({change}; {interval})."
