"""From delays attributed on the critical path to the few origins worth naming, and their pattern."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from commscope.analysis.blame.critical_path import Cause, Delays
from commscope.analysis.blame.excess_table import MOST_STEPS, ExcessTable, cost_of_origin, masked_excess
from commscope.analysis.blame.observe import Norms, Observations, WorkCounts
from commscope.analysis.blame.significance import EXPLAINS, significant
from commscope.analysis.join.run_tables import RunTables
from commscope.analysis.metrics.basis import NOTABLE_SHARE, notable_steps
from commscope.analysis.metrics.slow_steps import LEAST_COMPARABLE_STEPS, StepTimes
from commscope.columnar.groupby import (
    Array,
    argmin_by,
    count_by,
    distinct,
    group_ids,
    lookup,
    max_by,
    median_by,
    sum_by,
)
from commscope.result.schema import Pattern, RuleName

_NEARLY_ALL = 0.9  # of some pieces of work, or of some cost
_ALIKE = 0.4  # of the worst culprit's cost
_FEW_STEPS = 1 / 3  # delays in no more of the steps than this are one-offs
_TWO_STALLS_SHARE = 0.8  # of all delay; if two stalls make up this much, the rest is no pattern
_LEADING_SHARE = 0.5  # of all delay, for the worst origin to be the fixed one


class Named(Struct, frozen=True):
    delays: Delays  # the culprits' alone
    charged: Delays  # the same, but with all of a slow device's excess, on the path or masked by another's
    origins: list[int]  # worst first
    rules: dict[int, RuleName]  # by origin: how its excess shows
    step_origins: dict[int, tuple[int, int]]  # by step: an origin, and the step that its delay was attributed to
    pattern: Pattern
    inferred_steps: int  # in which a culprit was found behind unmatched collectives

    def delays_of(self, origin: int) -> Delays:
        return self.charged.take(self.charged.origin == origin)

    @property
    def main_origins(self) -> list[int]:
        """The worst, which have nearly all of the cost between them."""
        ids = lookup((np.array(self.origins, np.int64),), (self.charged.origin,))
        costs = sum_by(ids, self.charged.cost_ns, len(self.origins))
        return self.origins[: np.count_nonzero(np.cumsum(costs) - costs < _NEARLY_ALL * costs.sum())]

    def steps_of(self, delays: Delays) -> Array:
        """Those that these delays are told for: where they cost much, or are why a step has its culprit."""
        origins = set(distinct(delays.origin).tolist())
        named = [step for origin, step in self.step_origins.values() if origin in origins]
        own = np.intersect1d(np.array(named, int), delays.step_index)
        return np.union1d(
            notable_steps(sum_by(delays.step_index, delays.cost_ns, delays.step_index.max(initial=0) + 1)), own
        )


def name_culprits(run: RunTables, seen: Observations, norms: Norms) -> Named:
    delays, steps, slow_devices, ranks = seen.delays, norms.times, norms.slow_devices, len(run.ranks)
    count, often_slow = int(np.count_nonzero(steps.usual_ns)), seen.excesses.slow_in_most_steps(run, steps.usual_ns)
    table, row = ExcessTable.of(delays.origin, delays.step_index, delays.cause, delays.cost_ns)
    recurs = _recurring(table, slow_devices, often_slow, steps, ranks)
    over_run, in_slow_step = significant(table, recurs, steps, run.on_cpu)
    is_kept, lasts, is_device = (
        (over_run | in_slow_step)[row],
        (over_run & recurs)[row],
        np.isin(delays.origin, slow_devices),
    )
    kept = delays.take(is_kept)
    own_excess = masked_excess(seen.device_excess, kept)
    charged = Delays.concat(
        [own_excess, kept.take(~((kept.cause == Cause.COMPUTE) & np.isin(kept.origin, own_excess.origin)))]
    )
    origins = list(dict.fromkeys(charged.origin[np.argsort(-cost_of_origin(charged), kind="stable")].tolist()))
    is_fixed = bool(origins) and origins[0] in np.union1d(delays.origin[lasts], own_excess.origin)
    pattern: Pattern = "fixed" if is_fixed else _pattern(delays.take(is_kept & ~lasts), count)
    if _each_has_its_turn(charged.origin, cost_of_origin(charged), ranks):
        pattern = "rotating"
    inferred = len(distinct(delays.step_index[is_kept & seen.is_inferred]))
    by_step = _step_origins(kept, np.union1d(slow_devices, often_slow), steps)
    counted: dict[RuleName, Array] = {
        "unmatched_waits": is_kept & seen.is_inferred,
        "slow_device": lasts & is_device,
        "most_steps": lasts & ~is_device,
        "slow_step": in_slow_step[row],
        "stall" if count < LEAST_COMPARABLE_STEPS else "adds_up": is_kept & ~lasts & ~in_slow_step[row],
    }
    rules: dict[int, RuleName] = dict.fromkeys(origins, "masked")
    rules.update(_main_rules(delays, counted))
    rules.update((origin, "hot_expert") for origin in origins if _has_hot_experts(seen.hot_work, charged, origin))
    return Named(kept, charged, origins, rules, by_step, pattern, inferred)


def _recurring(table: ExcessTable, slow_devices: Array, often_slow: Array, steps: StepTimes, ranks: int) -> Array:
    """By row: whether its origin lasts. Where delays wander, some ranks are hit often by chance."""
    is_device, is_often = (np.isin(table.origin, origins) for origins in (slow_devices, often_slow))
    lasts: Array = is_device | is_often
    wanders = table.cost_ns[~lasts & ~steps.slow[table.step_index]].sum() > table.cost_ns[lasts].sum()
    return is_device if wanders or _each_has_its_turn(table.origin, table.total_by(table.origin), ranks) else lasts


def _each_has_its_turn(origin: Array, cost_of_origin_ns: Array, ranks: int) -> bool:
    costs = cost_of_origin_ns[origin >= 0]
    return len(distinct(origin[origin >= 0])) == ranks and bool(costs.min() >= _ALIKE * costs.max())


def _main_rules(delays: Delays, counted: dict[RuleName, Array]) -> dict[int, RuleName]:
    """By origin, the description that fits most of its cost; of several, the first."""
    origins, ids = np.unique(delays.origin, return_inverse=True)
    costs = np.array([sum_by(ids, delays.cost_ns * chosen, len(origins)) for chosen in counted.values()])
    named, names = costs.any(axis=0), list(counted)
    return {
        o: names[rule] for o, rule in zip(origins[named].tolist(), costs.argmax(axis=0)[named].tolist(), strict=True)
    }


def _step_origins(delays: Delays, lasting: Array, steps: StepTimes) -> dict[int, tuple[int, int]]:
    costs, step_count = ExcessTable.by_step(delays.origin, delays.step_index, delays.cost_ns), len(steps.slow)
    who, count = group_ids(costs.origin)
    # In a slow step, what an origin always costs explains nothing.
    in_most_steps = 2 * count_by(who, count)[who] > np.count_nonzero(steps.usual_ns)
    always = (np.isin(costs.origin, lasting) & in_most_steps) * median_by(who, costs.cost_ns, count)[who]
    telling = costs.cost_ns - always * steps.slow[costs.step_index]
    worst = argmin_by(costs.step_index, -telling, step_count)
    worst = worst[worst >= 0]
    is_notable = costs.cost_ns >= NOTABLE_SHARE * max_by(who, costs.cost_ns, count)[who]
    explains = telling >= EXPLAINS * steps.excess_ns[costs.step_index]
    worst = worst[np.where(steps.slow[costs.step_index], explains, is_notable)[worst]]
    found = {int(costs.step_index[row]): (int(costs.origin[row]), int(costs.step_index[row])) for row in worst}
    for row in worst:
        # Ranks outside a step's last collective feel its delay only in the next step.
        step_index = int(costs.step_index[row])
        unfelt = costs.cost_ns[row] - always[row] - steps.excess_ns[step_index]
        if (
            step_index + 1 < step_count
            and steps.slow[step_index + 1]
            and unfelt >= EXPLAINS * steps.excess_ns[step_index + 1]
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
