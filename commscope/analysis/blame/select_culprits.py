"""From delays attributed on the critical path to the few origins worth naming, and their pattern."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from commscope.analysis.blame.critical_path import Cause, Delays, attribute, walk_back
from commscope.analysis.blame.local_excess import PeerExcess
from commscope.analysis.blame.rules import (
    MOST_STEPS,
    StepCosts,
    apply_rules,
    cost_of_origin,
    device_excess,
    in_most_steps,
    masked_excess,
    slow_in_a_step,
)
from commscope.analysis.blame.transfer_excess import Transfers, compare_transfers
from commscope.analysis.blame.unmatched_waits import find_unmatched_waits, without_echoes
from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.metrics.slow_steps import LEAST_COMPARABLE_STEPS, StepTimes
from commscope.columnar.groupby import Array, argmin_by, distinct, group_ids, median_by, sum_by
from commscope.result.schema import Pattern, RuleName

_MINOR_WORK = 0.02  # of a rank's longest piece of work; a shorter one is mostly noise
_NEARLY_ALL = 0.9  # of its pieces of work
_ALIKE = 0.4  # of the worst culprit's cost
_FEW_STEPS = 1 / 3  # delays in no more of the steps than this are one-offs
_EXPLAINS_STEP = 0.25  # of a slow step's excess, for an origin to be named as its culprit
_EXPLAINS_NEXT_STEP = 0.5  # more is asked where the delay was carried over from the step before
_TWO_STALLS_SHARE = 0.8  # of all delay; if two stalls make up this much, the rest is no pattern
_LEADING_SHARE = 0.5  # of all delay, for the worst origin to be the fixed one


@dataclass(frozen=True)
class Observations:
    """What the rules need of some steps. It is small, so those of many slices can be put together."""

    delays: Delays  # on the critical path
    is_inferred: Array  # by delay: it was found behind unmatched collectives
    slow_origins: Array  # one for each step in which it is slow
    slow_devices: Array  # likewise
    device_excess: Delays

    @staticmethod
    def merged(parts: Sequence[Observations]) -> Observations:
        columns = ([getattr(part, name) for part in parts] for name in vars(parts[0]))
        joined: list[Any] = [
            Delays.concat(same) if isinstance(same[0], Delays) else np.concatenate(same) for same in columns
        ]
        return Observations(*joined)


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


@dataclass(frozen=True)
class Blame(Named):
    peer_excess: PeerExcess
    transfers: Transfers
    path: Array
    observations: Observations

    def without_tables(self) -> Named:
        return Named(*(getattr(self, field.name) for field in fields(Named)))


def assign_blame(job: MatchedJob, peer_excess: PeerExcess, slow_devices: Array, steps: StepTimes) -> Blame:
    transfers, path = compare_transfers(job), walk_back(job)
    delays = attribute(job, peer_excess, transfers, path)
    unmatched = find_unmatched_waits(job, peer_excess, steps, delays)
    delays = without_echoes(Delays.concat([delays.take(~np.isin(delays.node, unmatched.node)), unmatched]))
    seen = Observations(
        delays=delays,
        is_inferred=np.isin(delays.node, unmatched.node),
        slow_origins=slow_in_a_step(job, peer_excess, transfers, steps.usual_ns),
        slow_devices=np.repeat(slow_devices, max(int(np.count_nonzero(steps.usual_ns)), 1)),
        device_excess=device_excess(job, peer_excess, slow_devices),
    )
    named = name_culprits(seen, steps, len(job.run.ranks))
    return Blame(**vars(named), peer_excess=peer_excess, transfers=transfers, path=path, observations=seen)


def name_culprits(seen: Observations, steps: StepTimes, ranks: int) -> Named:
    delays, count = seen.delays, int(np.count_nonzero(steps.usual_ns))
    slow_devices = in_most_steps(seen.slow_devices, count)
    often_slow = in_most_steps(seen.slow_origins[: None if count >= LEAST_COMPARABLE_STEPS else 0], count)
    counted = apply_rules(delays, slow_devices, often_slow, steps)
    is_kept, lasts = np.any([*counted.values()], axis=0), counted["slow_device"] | counted["most_steps"]
    kept = delays.take(is_kept)
    own_excess = masked_excess(seen.device_excess.take(np.isin(seen.device_excess.origin, slow_devices)), kept)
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


def with_hot_experts(job: MatchedJob, blame: Blame, hot_ranks: Sequence[int]) -> Blame:
    """A rank with hot experts computes for longer in those alone, whereas a slow device does so in everything."""
    run, nodes, rules = job.run, job.run.tables.nodes, dict(blame.rules)
    for origin in set(np.searchsorted(run.ranks, hot_ranks).tolist()) & set(blame.origins):
        rows = np.flatnonzero((run.by_rank_step.rank_index == origin)[nodes.rank_step])
        pieces = nodes.compute_ns[rows]
        # Experts can dwarf all other work, and only that other work can show a slow device.
        rows = rows[pieces >= min(_MINOR_WORK * pieces.max(), np.median(pieces[pieces > 0]) if pieces.any() else 0)]
        delays = blame.delays_of(origin)
        is_compute = 2 * delays.cost_ns[delays.cause == Cause.COMPUTE].sum() > delays.cost_ns.sum()
        if is_compute and np.mean(blame.peer_excess.compute_ns[rows] > 0) < _NEARLY_ALL:
            rules[origin] = "hot_expert"
    return replace(blame, rules=rules)
