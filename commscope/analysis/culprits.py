"""Describes the origins that blame has named: who each is, and what they have in common."""

import numpy as np

from commscope.analysis.critical_path import CAUSES, Bookings
from commscope.analysis.joined import Joined
from commscope.analysis.membership import recorded_members
from commscope.arrays import Array, count_by, distinct, sum_by
from commscope.schema import Culprit

_MOST_SUSPECTS = 64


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
