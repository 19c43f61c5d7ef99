"""From delays booked on the critical path to the few origins worth naming, and their pattern."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from commscope.analysis.critical_path import CAUSES, Bookings, book, transfer_origins, walk_back
from commscope.analysis.joined import Joined
from commscope.analysis.membership import recorded_members
from commscope.analysis.peers import Comparison
from commscope.analysis.slow_steps import StepTimes
from commscope.analysis.transfers import Transfers, compare_transfers
from commscope.arrays import Array, argmin_by, count_by, distinct, first_by, group_ids, sum_by
from commscope.schema import Culprit, Pattern

MOST_CULPRITS = 16
_MOST_SUSPECTS = 64
# As shares of a step. The bar is lowest for what recurs, since noise does not.
_LASTING_SHARE, _SLOW_STEP_SHARE, _ONE_STEP_SHARE = 0.02, 0.05, 0.10
_MOST_STEPS = 0.6  # "in most steps"
_FEW_STEPS = 0.25
_LEAST_STEPS = 3  # fewer cannot show that something recurs


@dataclass(frozen=True)
class Blame:
    comparison: Comparison
    transfers: Transfers
    path: Array
    bookings: Bookings  # the culprits' alone
    origins: list[int]  # worst first
    step_origins: dict[int, int]  # by slot
    pattern: Pattern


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


def assign_blame(joined: Joined, comparison: Comparison, steps: StepTimes) -> Blame:
    transfers, path = compare_transfers(joined), walk_back(joined)
    bookings = book(joined, comparison, transfers, path)
    ledger = _Ledger.of(bookings.origin, bookings.slot, bookings.cost_ns)
    origins, who = np.unique(ledger.origin, return_inverse=True)
    usual = steps.duration_ns - np.maximum(steps.excess_ns, 0)
    share, count = ledger.cost_ns / np.maximum(usual[ledger.slot], 1), int(np.count_nonzero(steps.duration_ns))
    cost = sum_by(who, ledger.cost_ns, len(origins))

    lasting = np.isin(origins, _lasting_origins(joined, comparison, transfers, usual)) & (count >= _LEAST_STEPS)
    lasting &= cost[lasting].sum() >= _LASTING_SHARE * steps.duration_ns.sum()
    lasting &= 20 * cost >= cost[lasting].max(initial=0)
    # In a slow step, what an origin always costs explains nothing.
    unusual = ledger.cost_ns - lasting[who] * (cost[who] / max(count, 1))
    bar = np.where(steps.slow[ledger.slot] | (count < _LEAST_STEPS), _SLOW_STEP_SHARE, _ONE_STEP_SHARE)
    notable = lasting[who] | (share >= bar)
    passing = notable & ~lasting[who] & ~steps.slow[ledger.slot]
    if count >= _LEAST_STEPS and ledger.cost_ns[passing].sum() < _SLOW_STEP_SHARE * steps.duration_ns.sum():
        notable &= ~passing  # now and then, in steps that were no slower for it

    named = distinct(who[notable])
    named = named[np.argsort(-cost[named], kind="stable")]
    rows = np.flatnonzero(notable)
    worst = argmin_by(ledger.slot[rows], -np.where(steps.slow[ledger.slot], unusual, ledger.cost_ns)[rows], len(usual))
    worst = rows[worst[worst >= 0]]
    # A slow step is put down to an origin only if that explains a good part of it.
    worst = worst[~steps.slow[ledger.slot[worst]] | (4 * unusual[worst] >= steps.excess_ns[ledger.slot[worst]])]
    step_origins = dict(zip(ledger.slot[worst].tolist(), ledger.origin[worst].tolist(), strict=True))
    rows = rows[~lasting[who[rows]]]
    pattern = _pattern(ledger.slot[rows], who[rows] == named[0], lasting[named[0]], count) if len(named) else "none"
    kept = bookings.take(np.isin(bookings.origin, origins[named]))
    return Blame(comparison, transfers, path, kept, origins[named].tolist(), step_origins, pattern)


def _lasting_origins(joined: Joined, comparison: Comparison, transfers: Transfers, step_ns: Array) -> Array:
    """Those that are slow in most steps, on the critical path or not: equally slow ranks take turns on it."""
    run, excess = joined.run, comparison.excess_ns
    rows, meetings = np.flatnonzero(excess > 0), np.flatnonzero(transfers.excess_ns > 0)
    segment = run.tables.nodes.segment[rows]
    ledger = _Ledger.of(
        np.concatenate([run.segment_member[segment], transfer_origins(transfers, meetings)]),
        np.concatenate([run.segment_slot[segment], run.comm_slot[joined.meetings.last[meetings]]]),
        np.concatenate([excess[rows].astype(np.int64), transfers.excess_ns[meetings]]),
    )
    slow = (ledger.slot >= 0) & (ledger.cost_ns >= _LASTING_SHARE * np.append(step_ns, 0)[ledger.slot])
    origins, steps = np.unique(ledger.origin[slow], return_counts=True)
    lasting: Array = origins[steps >= _MOST_STEPS * np.count_nonzero(step_ns)]
    return lasting


def _pattern(slot: Array, is_worst: Array, worst_lasts: bool, steps: int) -> Pattern:
    """That of the worst origin, given the steps that the origins which do not last were felt in."""
    hit = len(distinct(slot))
    if worst_lasts:
        return "fixed"
    if steps < _LEAST_STEPS:
        return "fixed" if is_worst.mean() >= 0.5 else "rotating"
    if hit <= max(1, _FEW_STEPS * steps):
        return "one_off"
    return "fixed" if np.count_nonzero(is_worst) >= _MOST_STEPS * hit else "rotating"


def describe_origin(joined: Joined, bookings: Bookings) -> Culprit:
    """From the bookings of one origin. Its saving and evidence are added later."""
    run, origin = joined.run, int(bookings.origin[0])
    cause = CAUSES[int(np.argmax(sum_by(bookings.cause, bookings.cost_ns, len(CAUSES))))]
    by_step = sum_by(bookings.slot, bookings.cost_ns, run.slots)
    steps = [run.step_number(slot) for slot in np.flatnonzero(10 * by_step >= by_step.max()).tolist()]
    cost = int(bookings.cost_ns.sum())
    if origin >= 0:
        return Culprit(rank=int(run.ranks[origin]), cost_ns=cost, cause=cause, host=run.hosts.at(origin), steps=steps)
    events = joined.members_of(int(bookings.meeting[np.argmax(bookings.cost_ns)]))
    members, group = run.comm_member[events], joined.matching.group[events[0]]
    suspects, hosts = run.ranks[members].tolist(), set(run.hosts[members].tolist())
    if cause == "unknown":
        listed = joined.matching.membership.groups[group].ranks if group >= 0 else ()
        peers = run.tables.comms.peer[events]
        present = set(suspects)
        suspects, hosts = [r for r in (peers[peers >= 0].tolist() or listed) if r not in present], {None}
    host = hosts.pop() if len(hosts) == 1 else None
    suspects = sorted(suspects)[:_MOST_SUSPECTS]
    return Culprit(
        rank=None,
        cost_ns=cost,
        cause=cause,
        host=host,
        group=joined.groups.at(events[0]),
        suspects=suspects,
        steps=steps,
    )


def common_ground(joined: Joined, origins: list[int]) -> str | None:
    """The host or pipeline stage that several culprits share, where not every rank does."""
    run, members = joined.run, np.array([origin for origin in origins if origin >= 0], np.int64)
    if len(members) < 2:
        return None
    shared = []
    hosts = run.hosts.codes
    if hosts[members[0]] >= 0 and np.all(hosts[members] == hosts[members[0]]) and np.any(hosts != hosts[members[0]]):
        shared.append(f"host {run.hosts.at(members[0])}")
    stage = _stages(joined)
    if stage is not None and np.all(stage[members] == stage[members[0]]) and np.any(stage != stage[members[0]]):
        shared.append("a pipeline stage")
    return " and ".join(shared) or None


def _stages(joined: Joined) -> Array | None:
    """By member, a number that ranks of one stage share: its place in its pipeline group, or its order of calls."""
    run = joined.run
    piped = joined.roles.test("pp".__eq__) & joined.is_pair
    if not piped.any():
        return None
    stage = np.full(len(run.ranks), -1, np.int64)
    groups = [joined.matching.membership.groups[index] for index in distinct(joined.matching.group[piped]).tolist()]
    for group in groups:
        if len(group.ranks) > 1:
            members = recorded_members(run, group.ranks)
            stage[members] = [group.ranks.index(rank) for rank in run.ranks[members].tolist()]
    if (
        np.all(stage >= 0)
        and count_by(np.concatenate([recorded_members(run, g.ranks) for g in groups if g.ranks]), 1).max() == 1
    ):
        return stage
    last = run.segment_slot == run.comm_slot[piped].max()
    return sum_by(run.segment_member[last], run.segment_program[last], len(run.ranks))
