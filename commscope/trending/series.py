"""Each figure over the runs, and the shapes fitted to it."""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from statistics import fmean, median

from commscope.comparison import comparability
from commscope.comparison.mean_step import Mix, leading_phase, levelled, step_mix, step_weights
from commscope.comparison.runs import NamedRun
from commscope.gating.evidence.trial import total_of
from commscope.gating.limits import Limits
from commscope.gating.statistics.estimate import error_variance
from commscope.result.mean_step import mean_figure
from commscope.trending.change_points import Fit, Shape, fit_series

_LEAST_CHANGE = 0.02  # of step time or exposed time; nobody would bisect for less
_LEAST_NOISE = 0.001  # even runs that agree to the nanosecond are taken to differ by so much
_REPEATED = 0.1  # of the noise that steps imply; runs that agree so well have steps that differ by design
_LEAST_P99_CHANGE = 0.5  # a P99 is one of the few longest delays, and often differs by a third in equal runs
_LEAST_P99_SHARE = 0.01  # of the step; a shorter delay holds nobody up
_LEAST_P99_RUNS = 2  # on either side of a change; one long delay in one run is a hiccup
_P99_FLOOR_NS = 1_000  # profilers time no finer
_Reading = tuple[float, float]
"""A figure and its standard error."""


@dataclass(frozen=True)
class Move:
    """A lasting change of one figure. `first` and `last` count all runs of the history."""

    series: "Series"
    shape: Shape
    first: int
    last: int
    base_ns: int
    new_ns: int


@dataclass(frozen=True)
class Series:
    """It is fitted in logarithms, since noise grows with the figure."""

    name: str
    label: str
    readings: Mapping[int, _Reading]  # by the run's index, where it is known
    floor_ns: float  # a smaller figure counts as this much
    least_change_ns: float
    is_gated: bool = True  # by --max-regression
    stand_ins: Sequence["Series"] = ()  # the gate also passes this figure if all of these hold
    known: Sequence[Move] = ()  # of other figures

    @cached_property
    def values(self) -> dict[int, int]:
        return {index: round(value) for index, (value, _) in self.readings.items()}

    @cached_property
    def _errors(self) -> list[float]:
        return [error / max(value, self.floor_ns) for value, error in self.readings.values()]

    @cached_property
    def _fit(self) -> Fit:
        logs = [math.log(max(value, self.floor_ns)) for value, _ in self.readings.values()]
        indexes = [*self.readings]
        places = ((bisect_left(indexes, move.first), bisect_left(indexes, move.last), move) for move in self.known)
        known = {Shape(move.shape.kind, first, last) for first, last, move in places}
        return fit_series(logs, self._errors, _LEAST_NOISE, known)

    @property
    def clarity(self) -> float:
        """Its largest change, in times the noise."""
        sizes = (abs(self._fit.sizes[move.shape]) for move in self.moves)
        return max(sizes, default=0) / max(self._fit.noise, _LEAST_NOISE)

    @property
    def noise(self) -> float | None:
        """As a share of the figure. None if that is mostly too small to have been fitted."""
        return self._fit.noise if self.values and median(self.values.values()) > self.floor_ns else None

    @property
    def gate_noise(self) -> float | None:
        """What the gate's intervals would rest on, at the latest level. A few runs may agree by chance."""
        if self.noise is None or not self.is_gated:
            return None
        of_steps = math.sqrt(fmean(error**2 for error in self._errors))
        own = self.noise if self.noise < _REPEATED * of_steps else max(self.noise, of_steps)
        others_ns = [(other.gate_noise or 0) * math.exp(other._fit.levels[-1]) for other in self.stand_ins]
        return min(own, max(others_ns, default=math.inf) / math.exp(self._fit.levels[-1]))

    @property
    def levels(self) -> dict[int, int]:
        return {index: self._time_ns(level) for index, level in zip(self.values, self._fit.levels, strict=True)}

    @property
    def outliers(self) -> list[int]:
        shapes = (shape for shape in self._fit.sizes if shape.kind == "outlier")
        return [move.first for shape in shapes if (move := self._move(shape))]

    @property
    def moves(self) -> list[Move]:
        moves = [move for shape in self._fit.sizes if shape.kind != "outlier" and (move := self._move(shape))]
        return [
            move
            for move in moves
            if self.is_gated
            or min(move.shape.last, len(self.values) - move.shape.first) >= _LEAST_P99_RUNS
            or any(other.first == move.first for other in self.known)
        ]

    def _move(self, shape: Shape) -> Move | None:
        """None if it is too small to matter."""
        indexes, level, size = [*self.values], self._fit.levels[shape.first - 1], self._fit.sizes[shape]
        base_ns, new_ns = self._time_ns(level), self._time_ns(level + size)
        least_share = _LEAST_CHANGE if self.is_gated else _LEAST_P99_CHANGE
        if math.expm1(abs(size)) < least_share or abs(new_ns - base_ns) < self.least_change_ns:
            return None
        return Move(self, shape, indexes[shape.first], indexes[shape.last], base_ns, new_ns)

    def _time_ns(self, level: float) -> int:
        """The fit says nothing below the floor, so there the runs' own median stands."""
        small = [value for value in self.values.values() if value <= self.floor_ns]
        is_small = small and math.exp(level) <= (1 + _LEAST_CHANGE) * self.floor_ns
        return round(median(small) if is_small else math.exp(level))


def is_usable(run: NamedRun) -> bool:
    return bool(run.steady.by_phase) and not comparability.incomplete(run)


def all_series(runs: Sequence[NamedRun]) -> list[Series]:
    usable = {index: run for index, run in enumerate(runs) if is_usable(run)}
    mix = step_mix([*usable.values()], [], leading_phase([*usable.values()]))
    least_ns = Limits().min_change_ns

    def readings(read: Callable[[NamedRun], _Reading | None]) -> dict[int, _Reading]:
        return {index: reading for index, run in usable.items() if (reading := read(run))}

    def of_steps(name: str, label: str, field: str) -> Series:
        return Series(name, label, readings(partial(_in_mean_step, field, mix)), least_ns, least_ns)

    step, comm = of_steps("step", "step time", "duration_ns"), of_steps("comm", "communication", "comm_ns")
    exposed = replace(of_steps("exposed_comm", "exposed time", "exposed_comm_ns"), stand_ins=(step, comm))
    least_delay_ns = max(_LEAST_P99_SHARE * median([*step.values.values()] or [0]), least_ns)
    p99 = Series("straggler_p99", "straggler P99", readings(_straggler_p99), _P99_FLOOR_NS, least_delay_ns, False)
    return _agreeing([step, exposed, p99])


def _agreeing(series: Sequence[Series]) -> list[Series]:
    """A faint change is placed a run or two off. So the clearest figure goes first, and the others lean to its runs."""
    known: list[Move] = []
    fitted = {}
    for own in sorted(series, key=lambda own: -own.clarity):
        fitted[own.name] = replace(own, known=tuple(known)) if known else own
        known += fitted[own.name].moves
    return [fitted[own.name] for own in series]


def _in_mean_step(field: str, mix: Mix, run: NamedRun) -> _Reading:
    figure = partial(total_of(field), run)
    mean = mean_figure(run.document.steps, step_weights(run, mix), field) or 0
    return mean, math.sqrt(error_variance(levelled(run, mix, figure)))


def _straggler_p99(run: NamedRun) -> _Reading | None:
    p99 = run.document.stragglers.tails.delay_ns.p99
    return None if p99 is None else (p99, 0.0)
