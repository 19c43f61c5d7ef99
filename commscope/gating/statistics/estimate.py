"""How much a figure changed between two sets of runs, and how sure that is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from commscope.base.student import student_t

Series = Sequence[float]
"""One run: a figure for each of its steps."""

_USUAL_CHANCE = 0.05  # on one side
_LEAST_DEGREES = 2  # at one, t is 6.3, and a second baseline would make the gate miss what one baseline catches
STEADY_NOISE = 0.03  # a standard deviation, as a share of the baseline
_SURE_CHANCE = 0.005  # of a false alarm on a noisy machine: its tails are heavy, and a gate has several checks
_LEAST_SURE_DEGREES = 3  # with fewer, no change at all would be sure
_SURE_STEP_SPREADS = 4  # between two lone runs on a noisy machine, whose means differ as much as their steps do
_LEAST_PAIRED_STEPS = 4  # fewer can rise and fall together by chance
_PATTERN_LEFT = 0.1  # the share of variance that pairing may leave, for two runs to have one pattern


@dataclass(frozen=True)
class Estimate:
    base: float
    new: float
    interval: tuple[float, float] | None  # of the change; None if there is nothing to measure noise by
    sure_reach: float = 0.0  # half of the interval that holds on a noisy machine too
    run_noise: float = 0.0  # the standard deviation of a run's mean; between lone runs, that of a step stands in
    step_spreads: tuple[float, float] = (0.0, 0.0)  # standard deviations between steps, in the baselines and the runs

    @property
    def unsteadiness(self) -> float:
        """The spread between steps, as a share of the figure."""
        shares = [
            spread / mean for spread, mean in zip(self.step_spreads, (self.base, self.new), strict=True) if mean > 0
        ]
        return _root_mean_square(shares)

    @property
    def change(self) -> float:
        return self.new - self.base


@dataclass(frozen=True)
class _Noise:
    """The change's variance is `variance` times `weight`, plus `extra`."""

    variance: float
    degrees: int
    weight: float
    extra: float = 0.0
    is_paired: bool = False


def estimate_change(base: Sequence[Series], new: Sequence[Series]) -> Estimate:
    """The difference of the means of run means. The interval's lower end is a one-sided 95% bound."""
    old, now = fmean(map(fmean, base)), fmean(map(fmean, new))
    if base == new:
        return Estimate(old, now, (0.0, 0.0))
    is_lone = len(base) == len(new) == 1
    noise = _between_steps(base[0], new[0]) if is_lone else _between_runs(base, new)
    if noise is None:
        return Estimate(old, now, None)
    error = math.sqrt(noise.variance * noise.weight + noise.extra)
    reach = t_95(noise.degrees) * error
    # With few steps or runs, a 95% upper bound leaves steady, unchanged code inconclusive one time in five or more.
    # One standard error is enough to pass such runs: so little noise cannot hide a large regression.
    steady = error**2 <= noise.weight * (STEADY_NOISE * old) ** 2
    interval = now - old - reach, now - old + (error if steady else reach)
    spreads = (math.sqrt(noise.variance / 2),) * 2 if noise.is_paired else (_step_spread(base), _step_spread(new))
    if is_lone:
        run_noise = _root_mean_square(spreads)
        sure_reach = _SURE_STEP_SPREADS * run_noise
    else:
        # A few runs can agree by chance, but their means are no surer than their steps make them.
        run_noise = math.sqrt(max(noise.variance, fmean(map(error_variance, [*base, *new]))))
        sure_reach = t_sure(noise.degrees) * max(error, run_noise * math.sqrt(noise.weight))
    return Estimate(old, now, interval, max(sure_reach, reach), run_noise, (spreads[0], spreads[1]))


def t_95(degrees: int) -> float:
    return student_t(_USUAL_CHANCE, max(degrees, _LEAST_DEGREES))


def t_sure(degrees: int) -> float:
    return student_t(_SURE_CHANCE, max(degrees, _LEAST_SURE_DEGREES))


def _root_mean_square(values: Sequence[float]) -> float:
    return math.sqrt(fmean(value**2 for value in values)) if values else 0.0


def _step_spread(runs: Sequence[Series]) -> float:
    return math.sqrt(fmean(error_variance(run) * len(run) for run in runs))


def _squares(values: Series) -> float:
    mean = fmean(values)
    return sum((value - mean) ** 2 for value in values)


def _pooled(base: Series, new: Series, extra: float = 0.0) -> _Noise | None:
    degrees = len(base) + len(new) - 2
    if not degrees:
        return None
    return _Noise((_squares(base) + _squares(new)) / degrees, degrees, 1 / len(base) + 1 / len(new), extra)


def _between_steps(base: Series, new: Series) -> _Noise | None:
    noise = _pooled(base, new)
    if noise and len(base) == len(new) >= _LEAST_PAIRED_STEPS and any(base):
        # Steps that differ by design, as with gradient accumulation, differ alike in both runs. That is not noise.
        scale = sum(new) / sum(base)
        left = _squares([after - scale * before for before, after in zip(base, new, strict=True)]) / (len(base) - 1)
        if left < _PATTERN_LEFT * 2 * noise.variance:
            return _Noise(left, len(base) - 1, 1 / len(base), is_paired=True)
    if noise and min(len(base), len(new)) > 1:
        # Pooling would understate the noise of a short, unsteady run beside a long, steady one.
        apart = error_variance(base) + error_variance(new)
        return _Noise(noise.variance, noise.degrees, noise.weight, max(apart - noise.variance * noise.weight, 0))
    return noise


def error_variance(steps: Series) -> float:
    """Of their mean."""
    return _squares(steps) / (len(steps) - 1) / len(steps) if len(steps) > 1 else 0.0


def _between_runs(base: Sequence[Series], new: Sequence[Series]) -> _Noise | None:
    """A lone run is taken to vary as the other side's runs do, and by more if its own steps are less steady."""
    few, many = sorted((base, new), key=len)
    extra = max(error_variance(few[0]) - fmean(map(error_variance, many)), 0) if len(few) == 1 else 0.0
    return _pooled([fmean(run) for run in base], [fmean(run) for run in new], extra)
