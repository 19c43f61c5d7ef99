"""Finds where a series of runs changed: at once, by a slow drift, or in one run alone.

It is stepwise regression on those three shapes. A shape stays only if Student's test finds it beyond chance, allowing
for all of the places where it was looked for.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Literal

import numpy as np

from commscope.base.student import student_t
from commscope.columnar.groupby import Array

LEAST_RUNS = 4  # fewer leave nothing to measure noise by, once a change is taken out
_FALSE_ALARM = 0.01  # for one figure of one history; `trend` has three figures
_LEAST_DRIFT_RUNS = 4  # over fewer it is a jump
_DRIFT_COST = 1.3  # times a jump's, since a drift has two ends to fit by
_KNOWN_COST = 0.4  # likewise; about that of a test at one place, which a known shape is
_TIE_BREAK = 1e-6  # a run; more than rounding, and too little to decide anything else
_DRIFT_ENDS = 40  # places tried for them, evenly spread over a longer history
_MEDIAN_STEP_TO_SIGMA = 1.048  # for the differences between neighbours in normal noise
_PLAIN_JUMP = 4  # times the noise, between neighbours: worth a try as a jump
_MOST_SHAPES = 40  # more is no history that anyone could read
_ROUNDS = 4  # of fitting and measuring the noise again; two nearly always suffice
_NEGLIGIBLE = 1e-9  # of a shape's length, once those already chosen are taken out of it


@dataclass(frozen=True)
class Shape:
    kind: Literal["jump", "drift", "outlier"]
    first: int  # the first run that it moves
    last: int  # the run at which it is complete

    def column(self, runs: int) -> Array:
        since = np.arange(runs) - self.first + 1
        shares: Array = since == 1 if self.kind == "outlier" else np.clip(since / (self.last - self.first + 1), 0, 1)
        return shares.astype(float)


@dataclass(frozen=True)
class Fit:
    sizes: dict[Shape, float]  # in the order of the runs
    levels: Array  # each run's value without noise and outliers
    noise: float  # the standard deviation of a run


def fit_series(
    values: Sequence[float], errors: Sequence[float], least_noise: float, known: Collection[Shape] = ()
) -> Fit:
    """`errors` are each run's own standard error. A run is never taken to be surer than that, or than `least_noise`.

    `known` shapes were found in another figure of the same runs, so they need less evidence here.
    """
    if not values:
        return Fit({}, np.zeros(0), 0.0)
    search = _Search(np.array(values, float), np.array(errors, float), least_noise, known)
    steps = np.diff(search.values)
    noise = _MEDIAN_STEP_TO_SIGMA * float(np.median(np.abs(steps - np.median(steps)))) if len(steps) else 0.0
    chosen: list[int] = []
    for _ in range(_ROUNDS if len(values) >= LEAST_RUNS else 0):
        before, chosen = chosen, search.best(noise, chosen)
        noise = search.fit(chosen, noise).noise
        if before == chosen and chosen:
            break
    return search.fit(chosen, noise)


@dataclass(frozen=True)
class _Search:
    values: Array
    errors: Array
    least_noise: float
    known: Collection[Shape]

    @cached_property
    def shapes(self) -> list[Shape]:
        """An odd first or last run is a jump, since nothing shows that it will pass."""
        runs = len(self.values)
        ends = np.unique(np.linspace(0, runs - 1, _DRIFT_ENDS).round().astype(int)).tolist()
        return [
            *(Shape("jump", run, run) for run in range(1, runs)),
            *(Shape("outlier", run, run) for run in range(1, runs - 1)),
            *(
                Shape("drift", start + 1, end)
                for start, end in combinations(ends, 2)
                if end - start >= _LEAST_DRIFT_RUNS
            ),
        ]

    @cached_property
    def _columns(self) -> Array:
        return np.array([shape.column(len(self.values)) for shape in self.shapes]).reshape(-1, len(self.values))

    @cached_property
    def _squares(self) -> Array:
        return self._columns**2

    @cached_property
    def _costs(self) -> Array:
        """Of two drifts that fit equally well, the shorter wins."""
        lengths = np.array([shape.last - shape.first for shape in self.shapes])
        costs = np.where(lengths > 0, _DRIFT_COST + _TIE_BREAK * lengths, 1)
        return np.where([shape in self.known for shape in self.shapes], _KNOWN_COST, costs)

    def _weights(self, noise: float) -> Array:
        weights: Array = 1 / np.maximum(self.errors, max(noise, self.least_noise))
        return weights

    def _design(self, chosen: Sequence[int]) -> Array:
        return np.column_stack([np.ones(len(self.values)), *self._columns[list(chosen)]])

    def fit(self, chosen: Sequence[int], noise: float) -> Fit:
        chosen = sorted(chosen, key=lambda index: self.shapes[index].first)
        design, weights = self._design(chosen), self._weights(noise)
        sizes = np.linalg.lstsq(design * weights[:, None], self.values * weights, rcond=None)[0]
        lasting = np.array([True, *(self.shapes[index].kind != "outlier" for index in chosen)])
        squares = np.average((self.values - design @ sizes) ** 2, weights=weights**2) * len(self.values)
        noise = math.sqrt(squares / max(len(self.values) - len(sizes), 1))
        shapes = (self.shapes[index] for index in chosen)
        return Fit(dict(zip(shapes, sizes[1:].tolist(), strict=True)), design @ (sizes * lasting), noise)

    def _threshold(self, shapes: int) -> float:
        """How much the last of so many shapes must explain, in variances of the noise."""
        runs = len(self.values)
        degrees = runs - 1 - shapes
        is_allowed = degrees >= max(LEAST_RUNS - 2, shapes) and shapes <= _MOST_SHAPES
        return student_t(_FALSE_ALARM / 2 / runs, degrees) ** 2 if is_allowed else math.inf

    def _left(self, chosen: Sequence[int], weights: Array) -> tuple[float, Array]:
        """What these shapes leave unexplained, and how much of it each other shape would explain."""
        basis = np.linalg.qr(self._design(chosen) * weights[:, None])[0]
        rest = self.values * weights - basis @ (basis.T @ (self.values * weights))
        whole = self._squares @ weights**2
        lengths = whole - ((self._columns @ (basis * weights[:, None])) ** 2).sum(axis=1)
        explained = (self._columns @ (rest * weights)) ** 2 / np.where(lengths > _NEGLIGIBLE * whole, lengths, np.inf)
        return float(rest @ rest), explained

    def _improved(self, chosen: list[int], weights: Array) -> list[int]:
        """Each shape in turn is dropped or gives way to the best one, and one more is tried, until nothing changes."""
        for _ in range(_MOST_SHAPES + _ROUNDS):
            before = sorted(chosen)
            for shape in [*before, None]:
                others = [index for index in chosen if index != shape]
                threshold = self._threshold(len(others) + 1)
                gains = self._left(others, weights)[1] - threshold * self._costs
                chosen = [*others, int(gains.argmax())] if gains.max() > 0 else others
            if sorted(chosen) == before:
                break
        return sorted(chosen)

    def best(self, noise: float, start: list[int]) -> list[int]:
        """A regression and its fix hide each other, and two jumps look like a drift, so it also starts from jumps."""
        weights = self._weights(noise)
        steps = np.abs(np.diff(self.values)) * np.minimum(weights[1:], weights[:-1])
        largest = np.argsort(-steps)[: min(_MOST_SHAPES, (len(steps) - 1) // 2)]
        starts = [start, [], largest[steps[largest] > _PLAIN_JUMP].tolist()]  # a jump's index is that of its step

        def cost(chosen: list[int]) -> float:
            prices = (self._threshold(count) * self._costs[index] for count, index in enumerate(chosen, 1))
            return self._left(chosen, weights)[0] + float(sum(prices))

        return min((self._improved(own, weights) for own in starts), key=cost)
