"""From delays attributed on the critical path to the few origins worth naming, and their pattern."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from commscope.analysis.blame.critical_path import Cause, Delays
from commscope.analysis.blame.observe import Norms, Observations, WorkCounts
from commscope.analysis.blame.rules import MOST_STEPS, StepCosts, apply_rules, cost_of_origin, masked_excess
from commscope.analysis.join.run_tables import RunTables
from commscope.analysis.metrics.slow_steps import LEAST_COMPARABLE_STEPS, StepTimes
from commscope.columnar.groupby import Array, argmin_by, distinct, group_ids, median_by, sum_by
from commscope.result.schema import Pattern, RuleName

_NEARLY_ALL = 0.9  # of its pieces of work
_ALIKE = 0.4  # of the worst culprit's cost
_FEW_STEPS = 1 / 3  # delays in no more of the steps than this are one-offs
_EXPLAINS_STEP = 0.25  # of a slow step's excess, for an origin to be named as its culprit
_EXPLAINS_NEXT_STEP = 0.5  # more is asked where the delay was carried over from the step before
_TWO_STALLS_SHARE = 0.8  # of all delay; if two stalls make up this much, the rest is no pattern
_LEADING_SHARE = 0.5  # of all delay, for the worst origin to be the fixed one


@dataclass(frozen=True)
class Named:
    delays: Delays  # the culprits' alone
    charged: Delays  # the same, but with all of a slow device's excess, on the path or masked by another's
    origins: list[int]  # worst first
    rules: dict[int, RuleName]  # by origin: the one that named it
    step_origins: dict[int, tuple[int, int]]  # by step: an origin, and the step that its delay was attributed to
    pattern: Pattern
    inferred_steps: int  # in which a culprit was found behind unmatched collectives

    def delays_of(self, origin: int) -> Delays:
        return self.charged.take(self.charged.origin == origin)


def name_culprits(run: RunTables, seen: Observations, norms: Norms) -> Named:
    delays, steps, slow_devices, ranks = seen.delays, norms.times, norms.slow_devices, len(run.ranks)
    count, often_slow = int(np.count_nonzero(steps.usual_ns)), seen.excesses.slow_in_most_steps(run, steps.usual_ns)
    counted = apply_rules(delays, slow_devices, often_slow, steps)
    is_kept, lasts = np.any([*counted.values()], axis=0), counted["slow_device"] | counted["most_steps"]
    kept = delays.take(is_kept)
    own_excess = masked_excess(seen.device_excess, kept)
    charged = Delays.concat(
        [own_excess, kept.take(~((kept.cause == Cause.COMPUTE) & np.isin(kept.origin, own_excess.origin)))]
    )
    origins = list(dict.fromkeys(charged.origin[np.argsort(-cost_of_origin(charged), kind="stable")].tolist()))
    is_fixed = bool(origins) and origins[0] in np.union1d(delays.origin[lasts], own_excess.origin)
    pattern: Pattern = "fixed" if is_fixed else _pattern(delays.take(is_kept & ~lasts), count)
    costs = cost_of_origin(charged)[charged.origin >= 0]
    if sum(origin >= 0 for origin in origins) == ranks and costs.min() >= _ALIKE * costs.max():
        pattern = "rotating"  # every rank has its turn
    inferred = len(distinct(delays.step_index[is_kept & seen.is_inferred]))
    by_step = _step_origins(kept, np.union1d(slow_devices, often_slow), steps)
    counted = {"unmatched_waits": is_kept & seen.is_inferred, **counted}
    rules: dict[int, RuleName] = dict.fromkeys(origins, "masked")
    rules.update(_main_rules(delays, counted))
    rules.update((origin, "hot_expert") for origin in origins if _has_hot_experts(seen.hot_work, charged, origin))
    return Named(kept, charged, origins, rules, by_step, pattern, inferred)


def _main_rules(delays: Delays, counted: dict[RuleName, Array]) -> dict[int, RuleName]:
    """By origin, the rule that counted most of its cost; of several, the first."""
    origins, ids = np.unique(delays.origin, return_inverse=True)
    costs = np.array([sum_by(ids, delays.cost_ns * chosen, len(origins)) for chosen in counted.values()])
    named, names = costs.any(axis=0), list(counted)
    return {
        o: names[rule] for o, rule in zip(origins[named].tolist(), costs.argmax(axis=0)[named].tolist(), strict=True)
    }


def _step_origins(delays: Delays, lasting: Array, steps: StepTimes) -> dict[int, tuple[int, int]]:
    costs, step_count = StepCosts.of(delays.origin, delays.step_index, delays.cost_ns), len(steps.slow)
    who, count = group_ids(costs.origin)
    # In a slow step, what an origin always costs explains nothing.
    always = np.isin(costs.origin, lasting) * median_by(who, costs.cost_ns, count)[who]
    telling = costs.cost_ns - always * steps.slow[costs.step_index]
    worst = argmin_by(costs.step_index, -telling, step_count)
    worst = worst[worst >= 0]
    worst = worst[
        ~steps.slow[costs.step_index[worst]]
        | (telling[worst] >= _EXPLAINS_STEP * steps.excess_ns[costs.step_index[worst]])
    ]
    found = {int(costs.step_index[row]): (int(costs.origin[row]), int(costs.step_index[row])) for row in worst}
    for row in worst:
        # Ranks outside a step's last collective feel its delay only in the next step.
        step_index = int(costs.step_index[row])
        unfelt = costs.cost_ns[row] - always[row] - steps.excess_ns[step_index]
        if (
            step_index + 1 < step_count
            and steps.slow[step_index + 1]
            and unfelt >= _EXPLAINS_NEXT_STEP * steps.excess_ns[step_index + 1]
        ):
            found.setdefault(step_index + 1, found[step_index])
    return found


def _pattern(passing: Delays, steps: int) -> Pattern:
    """Where the worst origin does not last."""
    if not len(passing):
        return "none"
    cost = cost_of_origin(passing)
    is_worst = passing.origin == passing.origin[np.argmax(cost)]
    if steps < LEAST_COMPARABLE_STEPS:  # so go by the single delays
        if np.sort(passing.cost_ns)[-2:].sum() >= _TWO_STALLS_SHARE * passing.cost_ns.sum():
            return "one_off"
        return "fixed" if cost.max() >= MOST_STEPS * passing.cost_ns.sum() else "rotating"
    hit = len(distinct(passing.step_index))
    if hit <= _FEW_STEPS * steps:
        return "one_off"
    leads = (
        len(distinct(passing.step_index[is_worst])) >= MOST_STEPS * hit
        and cost.max() > _LEADING_SHARE * passing.cost_ns.sum()
    )
    return "fixed" if leads else "rotating"


def _has_hot_experts(work: WorkCounts, charged: Delays, origin: int) -> bool:
    """A rank with hot experts computes for longer in those alone, whereas a slow device does so in everything."""
    if not len(own := work.take(work.rank_index == origin)):
        return False
    delays = charged.take(charged.origin == origin)
    is_compute = 2 * delays.cost_ns[delays.cause == Cause.COMPUTE].sum() > delays.cost_ns.sum()
    return bool(is_compute and own.slow.sum() < _NEARLY_ALL * own.pieces.sum())
