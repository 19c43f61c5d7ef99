"""From the steps of two sets of runs to a verdict on one figure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from commscope.comparison.steady_state import usual_range
from commscope.gating.schema import Verdict
from commscope.gating.statistics.estimate import Estimate, Series, estimate_change

_LEAST_STEPS_FOR_OUTLIERS = 4  # fewer have no usual range to lie outside
_RUNS_PER_HICCUP = 3  # slow steps in more than one run of so many belong to the job
_SURE_WITHOUT_INTERVAL = 2  # times the limit; with no measure of noise, only so large a change fails


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    estimate: Estimate
    limit: float
    set_aside: tuple[tuple[int, int], ...] = ()  # a run, counting the baselines first, and a place in its series
    reasons: tuple[str, ...] = ()  # for a verdict that the interval does not show by itself
    runs_needed: int | None = None


def decide(base: Sequence[Series], new: Sequence[Series], margin: float, least_change: float) -> Decision:
    """It judges the mean step, since a median is blind to a regression in a minority of steps.

    The mean is in turn at the mercy of a hiccup, so one slow step that does not recur is set aside.
    """
    runs = [*base, *new]
    slow = [_slow_places(run, least_change) for run in runs]

    def without(places: list[list[int]]) -> Decision:
        kept = [
            [value for place, value in enumerate(run) if place not in own]
            for run, own in zip(runs, map(set, places), strict=True)
        ]
        decision = _judge(estimate_change(kept[: len(base)], kept[len(base) :]), margin, least_change)
        return replace(decision, set_aside=tuple((run, place) for run, own in enumerate(places) for place in own))

    recurs = sum(map(bool, slow)) > max(1, len(runs) // _RUNS_PER_HICCUP)
    decision = without([places if len(places) == 1 and not recurs else [] for places in slow])
    if decision.verdict == "inconclusive" and decision.estimate.change > decision.limit:
        # Hiccups widen the interval, but cannot excuse a run whose ordinary steps are all too slow.
        ordinary = without(slow)
        if ordinary.verdict == "fail":
            return ordinary
    return decision


def _slow_places(run: Series, least_change: float) -> list[int]:
    if len(run) < _LEAST_STEPS_FOR_OUTLIERS:
        return []
    highest = usual_range(run, least_change)[1]
    return [place for place, value in enumerate(run) if value > highest]


def _judge(estimate: Estimate, margin: float, least_change: float) -> Decision:
    limit = max(margin * estimate.base, least_change)
    lower, upper = estimate.interval or (estimate.change / _SURE_WITHOUT_INTERVAL, estimate.change)
    return Decision("fail" if lower > limit else "pass" if upper <= limit else "inconclusive", estimate, limit)
