"""What the numbers of gloo's threads say of their groups.

A group starts its workers one after another when it is made, and before them a thread for its sockets. So workers with
neighbouring numbers are one pool, and a rank's pools are in the order in which PyTorch has numbered its groups.
"""

import numpy as np

from commscope.analysis.join.matching.groups import Membership
from commscope.analysis.join.run_tables import RunTables
from commscope.columnar.groupby import NONE, Array, count_by, first_by, group_ids, min_by, ordinals

_WRAPPED = 2**14  # half of the fewest numbers that Linux uses; threads further apart may be numbered from 0 again
_LAST = 2**40  # after every group


def pools_of(run: RunTables, rows: Array) -> Array | None:
    """For each of these events, which of its rank's pools ran it. None unless all ranks have the same pools."""
    comms = run.tables.comms
    number = comms.stream.map(_number, dtype=np.int64)[rows]
    if not len(rows) or number.min() < 0:
        return None
    timeline, timelines = group_ids(comms.timeline[rows])
    thread, threads = group_ids(timeline, number)
    first, each = first_by(thread, threads), threads // timelines
    if np.any(count_by(timeline[first], timelines) != each):
        return None
    numbers = number[first].reshape(timelines, each)
    gaps = np.diff(numbers).min(axis=0)  # another process may have taken a number in between, but not on every rank
    apart = gaps > 1
    # A pool has two workers or more. Two that each seem alone may be one pool after all.
    alone = np.append(True, apart) & np.append(apart, True)
    if np.ptp(numbers, axis=1).max() > _WRAPPED or np.any(alone[:-1] & alone[1:]):
        return None
    pool: Array = np.append(0, np.cumsum(apart))[ordinals(timeline[first])[thread]]
    return pool


def in_order(membership: Membership, owner: Array, pool: Array, group: Array, fits: Array) -> Array:
    """`fits`, less the groups that were made too early or too late, given those that fit the rank's other pools.

    Each row is a pool of the timeline `owner`, with a group that it may serve.
    """
    made: dict[object, list[int]] = {}
    for own in membership.groups[:-1]:
        made.setdefault(own.ranks, []).append(_number(own.name))
    if not fits.any() or min(map(min, made.values())) < 0:
        return fits
    # Several groups may have the same members.
    first, last = (np.array([end(made[own.ranks]) for own in membership.groups[:-1]])[group] for end in (min, max))
    late_enough = _after_earlier_pools(owner, pool, first, last, fits)
    early_enough = _after_earlier_pools(owner, pool.max() - pool, _LAST - last, _LAST - first, fits)
    ordered: Array = fits & late_enough & early_enough
    return ordered


def _after_earlier_pools(owner: Array, pool: Array, first: Array, last: Array, fits: Array) -> Array:
    owners = int(owner.max()) + 1
    taken, possible = np.full(owners, NONE, np.int64), np.ones(len(fits), bool)
    for index in range(int(pool.max()) + 1):
        rows = np.flatnonzero(pool == index)
        possible[rows] = last[rows] > taken[owner[rows]]
        rows = rows[fits[rows] & possible[rows]]
        earliest = min_by(owner[rows], np.maximum(first[rows], taken[owner[rows]] + 1), owners)
        taken = np.where(count_by(owner[rows], owners) > 0, earliest, taken)
    return possible


def _number(text: str) -> int:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else NONE
