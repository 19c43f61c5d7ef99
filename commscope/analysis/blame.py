"""From delays booked on the critical path to the few origins worth naming, and their pattern."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from commscope.analysis.critical_path import COMPUTE, HOST, Bookings, book, transfer_origins, walk_back
from commscope.analysis.joined import Joined
from commscope.analysis.peers import Comparison
from commscope.analysis.slow_steps import LEAST_LIKE_STEPS, StepTimes
from commscope.analysis.transfers import Transfers, compare_transfers
from commscope.analysis.unmatched_waits import find_unmatched_waits, without_echoes
from commscope.arrays import NONE, Array, argmin_by, distinct, first_by, group_ids, median_by, sum_by
from commscope.schema import Pattern

# As shares of a step. The bar is lowest for what recurs, since noise does not.
_LASTING_SHARE, _PASSING_SHARE = 0.02, 0.05
_MOST_STEPS, _FEW_STEPS = 0.6, 1 / 3
_LEAST_MASKED_SHARE = 0.25  # of the worst culprit's cost


@dataclass(frozen=True)
class Blame:
    comparison: Comparison
    transfers: Transfers
    path: Array
    bookings: Bookings  # the culprits' alone
    charged: Bookings  # the same, but with all of a slow device's excess, on the path or masked by another's
    origins: list[int]  # worst first
    step_origins: dict[int, tuple[int, int]]  # by slot: an origin, and the slot that its delay was booked to
    pattern: Pattern
    inferred_steps: int  # in which a culprit was found behind unmatched collectives

    def bookings_of(self, origin: int) -> Bookings:
        return self.charged.take(self.charged.origin == origin)


@dataclass(frozen=True)
class _Ledger:
    """Cost by origin and step."""

    origin: Array
    slot: Array
    cost_ns: Array

    @staticmethod
    def of(origin: Array, slot: Array, cost_ns: Array) -> _Ledger:
        ids, count = group_ids(origin, slot)
        first = first_by(ids, count)
        return _Ledger(origin[first], slot[first], sum_by(ids, cost_ns, count))


def assign_blame(joined: Joined, comparison: Comparison, slow_devices: Array, steps: StepTimes) -> Blame:
    transfers, path = compare_transfers(joined), walk_back(joined)
    bookings = book(joined, comparison, transfers, path)
    unmatched = find_unmatched_waits(joined, comparison, steps, bookings)
    bookings = without_echoes(Bookings.concat([bookings.take(~np.isin(bookings.node, unmatched.node)), unmatched]))
    usual = steps.duration_ns - np.maximum(steps.excess_ns, 0)
    lasting = np.union1d(slow_devices, _slow_in_most_steps(joined, comparison, transfers, usual))
    lasts = np.isin(bookings.origin, lasting)
    if bookings.cost_ns[~lasts & ~steps.slow[bookings.slot]].sum() > bookings.cost_ns[lasts].sum():
        lasts &= np.isin(bookings.origin, slow_devices)  # where delays wander, some ranks are hit often by chance
    # Beside lasting origins, only those that matter; and none of them if together they hardly do.
    cost = _cost_of_origin(bookings)
    lasts &= (20 * cost >= cost[lasts].max(initial=0)) & (bookings.cost_ns[lasts].sum() >= _LASTING_SHARE * usual.sum())
    passing = _passing(bookings, ~lasts, steps, usual)
    kept = bookings.take(lasts | passing)
    own_excess = _own_excess(joined, comparison, slow_devices, kept)
    charged = Bookings.concat(
        [own_excess, kept.take(~((kept.cause == COMPUTE) & np.isin(kept.origin, own_excess.origin)))]
    )
    origins = list(dict.fromkeys(charged.origin[np.argsort(-_cost_of_origin(charged), kind="stable")].tolist()))
    is_fixed = bool(origins) and origins[0] in np.union1d(bookings.origin[lasts], own_excess.origin)
    pattern: Pattern = "fixed" if is_fixed else _pattern(bookings.take(passing), int(np.count_nonzero(usual)))
    inferred = len(distinct(kept.slot[np.isin(kept.node, unmatched.node)]))
    by_step = _step_origins(kept, lasting, steps)
    return Blame(comparison, transfers, path, kept, charged, origins, by_step, pattern, inferred)


def _cost_of_origin(bookings: Bookings) -> Array:
    ids, count = group_ids(bookings.origin)
    cost: Array = sum_by(ids, bookings.cost_ns, count)[ids]
    return cost


def _slow_in_most_steps(joined: Joined, comparison: Comparison, transfers: Transfers, step_ns: Array) -> Array:
    """On the critical path or not, since equally slow ranks take turns on it."""
    run, excess, steps = joined.run, comparison.excess_ns, np.count_nonzero(step_ns)
    by_segment = sum_by(run.tables.nodes.segment, excess, len(run.tables.segments)).astype(np.int64)
    rows, meetings = np.flatnonzero(run.segment_slot >= 0), np.flatnonzero(transfers.excess_ns > 0)
    # Where every rank has its turn within a step, none is slower than the rest.
    by_segment = (
        by_segment[rows] - median_by(run.segment_slot[rows], by_segment[rows], run.slots)[run.segment_slot[rows]]
    )
    ledger = _Ledger.of(
        np.concatenate([run.segment_member[rows], transfer_origins(transfers, meetings)]),
        np.concatenate([run.segment_slot[rows], run.comm_slot[joined.meetings.last[meetings]]]),
        np.concatenate([by_segment, transfers.excess_ns[meetings]]),
    )
    slow = (ledger.slot >= 0) & (ledger.cost_ns > _LASTING_SHARE * np.append(step_ns, 0)[ledger.slot])
    origins, hits = np.unique(ledger.origin[slow], return_counts=True)
    lasting: Array = origins[(hits >= _MOST_STEPS * steps) & (steps >= LEAST_LIKE_STEPS)]
    return lasting


def _passing(bookings: Bookings, chosen: Array, steps: StepTimes, step_ns: Array) -> Array:
    """Delays that come and go count where they made a step slow, or where they add up over the run."""
    ids, count = group_ids(bookings.origin, bookings.slot)
    share = sum_by(ids, bookings.cost_ns * chosen, count)[ids] / np.maximum(step_ns[bookings.slot], 1)
    # Hosts and networks jitter more than kernels, so it takes twice as much of theirs.
    weight = np.where(bookings.cause < HOST, 1, 0.5)
    adds_up = (bookings.cost_ns * weight)[chosen].sum() >= _PASSING_SHARE * step_ns.sum()
    if np.count_nonzero(step_ns) < LEAST_LIKE_STEPS:
        # No step can be called slow, and one "step" may be a whole run, so a single long stall is enough.
        is_stall = bookings.cost_ns >= _LASTING_SHARE * step_ns[bookings.slot]
        notable = (share * weight >= _LASTING_SHARE) | (sum_by(ids, is_stall, count)[ids] > 0)
    else:
        notable = steps.slow[bookings.slot] & (share >= _PASSING_SHARE)
    passing: Array = chosen & (notable | (adds_up & (10 * share >= share.max(initial=0))))
    return passing


def _own_excess(joined: Joined, comparison: Comparison, slow_devices: Array, named: Bookings) -> Bookings:
    """A device nearly as slow as the worst is never waited for, yet would set the pace once that one is fixed."""
    run = joined.run
    rows = np.flatnonzero(comparison.compute_ns > 0)
    segment = run.tables.nodes.segment[rows]
    member, slot = run.segment_member[segment].astype(np.int64), run.segment_slot[segment]
    cost = comparison.compute_ns[rows].astype(np.int64)
    own = Bookings(member, np.full(len(rows), COMPUTE), cost, slot, rows, np.full(len(rows), NONE))
    own = own.take(np.isin(member, slow_devices) & (slot >= 0))
    total, is_named = _cost_of_origin(own), np.isin(own.origin, named.origin)
    return own.take(is_named | (is_named.any() & (total >= _LEAST_MASKED_SHARE * total[is_named].max(initial=0))))


def _step_origins(bookings: Bookings, lasting: Array, steps: StepTimes) -> dict[int, tuple[int, int]]:
    ledger, slots = _Ledger.of(bookings.origin, bookings.slot, bookings.cost_ns), len(steps.slow)
    who, count = group_ids(ledger.origin)
    # In a slow step, what an origin always costs explains nothing.
    always = np.isin(ledger.origin, lasting) * median_by(who, ledger.cost_ns, count)[who]
    telling = ledger.cost_ns - always * steps.slow[ledger.slot]
    worst = argmin_by(ledger.slot, -telling, slots)
    worst = worst[worst >= 0]
    worst = worst[~steps.slow[ledger.slot[worst]] | (4 * telling[worst] >= steps.excess_ns[ledger.slot[worst]])]
    found = {int(ledger.slot[row]): (int(ledger.origin[row]), int(ledger.slot[row])) for row in worst}
    for row in worst:
        # Ranks outside a step's last collective feel its delay only in the next step.
        slot = int(ledger.slot[row])
        unfelt = ledger.cost_ns[row] - always[row] - steps.excess_ns[slot]
        if slot + 1 < slots and steps.slow[slot + 1] and 2 * unfelt >= steps.excess_ns[slot + 1]:
            found.setdefault(slot + 1, found[slot])
    return found


def _pattern(passing: Bookings, steps: int) -> Pattern:
    """Where the worst origin does not last."""
    if not len(passing):
        return "none"
    cost = _cost_of_origin(passing)
    is_worst = passing.origin == passing.origin[np.argmax(cost)]
    if steps < LEAST_LIKE_STEPS:  # so go by the single delays
        if np.sort(passing.cost_ns)[-2:].sum() >= 0.8 * passing.cost_ns.sum():
            return "one_off"
        return "fixed" if cost.max() >= _MOST_STEPS * passing.cost_ns.sum() else "rotating"
    hit = len(distinct(passing.slot))
    if hit <= _FEW_STEPS * steps:
        return "one_off"
    leads = len(distinct(passing.slot[is_worst])) >= _MOST_STEPS * hit and 2 * cost.max() > passing.cost_ns.sum()
    return "fixed" if leads else "rotating"
