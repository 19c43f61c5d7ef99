"""What a given noise between runs allows: the smallest limit, and the runs that a limit needs."""

import math
from statistics import NormalDist

from commscope.gating.statistics.estimate import STEADY_NOISE, t_95, t_sure

MOST_RUNS = 100  # of each; nobody records more for one verdict
_LEAST_RUNS = 3  # of each, for the spread between runs to mean anything
_Z_PASSING = NormalDist().inv_cdf(0.95)  # unchanged code should pass 19 times in 20


def smallest_limit(noise: float, baselines: int, runs: int) -> float:
    """That unchanged code passes. Both it and `noise`, the standard deviation of a run, are shares of the figure."""
    reach = 1.0 if noise <= STEADY_NOISE else t_95(max(baselines + runs - 2, 1))
    return (_Z_PASSING + reach) * noise * math.sqrt(1 / baselines + 1 / runs)


def runs_to_pass(noise: float, limit: float) -> int | None:
    """Of the baseline and of the new code alike, for unchanged code. None if it takes more than MOST_RUNS."""
    return next((runs for runs in range(1, MOST_RUNS + 1) if smallest_limit(noise, runs, runs) <= limit), None)


def runs_to_settle(noise: float, distance: float, more_than: int) -> int | None:
    """Likewise, for an interval to clear the limit when the change lies `distance` from it."""
    counts = range(max(_LEAST_RUNS, more_than + 1), MOST_RUNS + 1)
    return next((runs for runs in counts if t_sure(2 * runs - 2) * noise * math.sqrt(2 / runs) < distance), None)
