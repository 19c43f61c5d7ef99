"""Matches collectives by which ends coincide, for those that order cannot match or whose group is not named."""

import numpy as np

from commscope.analysis.clocks import Clocks
from commscope.analysis.membership import Membership
from commscope.analysis.run import Run
from commscope.arrays import (
    NONE,
    Array,
    argmin_by,
    count_by,
    first_by,
    gather,
    group_ids,
    max_by,
    min_by,
    order_by,
    run_starts,
    spans_of,
    sum_by,
)
from commscope.vocabulary import POINT_TO_POINT, RECV, SEND

_JITTER_NS = 30_000  # the ends of one collective on real devices are about this far apart at most


def match_by_ends(
    run: Run, membership: Membership, rows: Array, sameness: Array, clocks: Clocks
) -> tuple[Array, Array, float]:
    """For each of these events its match and its group, or NONE; and the median spread of the matches' ends."""
    comms = run.tables.comms
    own, group = _candidates(run, membership, rows)
    member, duration = run.comm_member[rows[own]], comms.duration_ns[rows[own]]
    end = clocks.align(member, comms.start_ns[rows[own]]) + duration
    order = order_by(group, sameness[own], end)
    own, group, member, duration, end = (column[order] for column in (own, group, member, duration, end))

    # A rank's next collective ends at least its own duration later, so half of that tells neighbours apart.
    apart = np.diff(end, prepend=0) > np.minimum(duration, np.roll(duration, 1)) // 2 + 2000
    cluster = np.cumsum(run_starts(group, sameness[own]) | apart) - 1
    count = int(cluster.max(initial=NONE)) + 1
    size, spread = count_by(cluster, count), max_by(cluster, end, count) - min_by(cluster, end, count)
    distinct = count_by(cluster[first_by(*group_ids(cluster, member))], count)
    op = comms.op[rows[own]]
    is_pair = np.isin(op, POINT_TO_POINT)
    paired = (size == 2) & (sum_by(cluster, op == SEND, count) == sum_by(cluster, op == RECV, count))
    valid = ((size > 1) & (distinct == size))[cluster] & (~is_pair | paired[cluster])

    inferred = membership.group[rows[own]] < 0
    tight = (spread <= np.maximum(_JITTER_NS, min_by(cluster, duration, count) // 4))[cluster]
    valid &= tight | ~(inferred | (group == membership.assumed))
    valid &= ~inferred | is_pair | (size[cluster] == membership.recorded[group])
    choice = _choose(run, rows, own, group, valid, spread[cluster], np.where(is_pair, -1, 1) * membership.sizes[group])
    chosen = choice[choice >= 0]
    unanimous = count_by(cluster[chosen], count) == size
    choice = np.where(gather(unanimous[cluster], choice, False), choice, NONE)
    typical = float(np.median(spread[unanimous])) if unanimous.any() else np.inf
    return gather(cluster, choice), gather(group, choice), typical


def _candidates(run: Run, membership: Membership, rows: Array) -> tuple[Array, Array]:
    """Pairs of an index into `rows` and a group that it may belong to."""
    group = membership.group[rows]
    named, unnamed = np.flatnonzero(group >= 0), np.flatnonzero(group < 0)
    member = run.comm_member[rows[unnamed]]
    begins = np.searchsorted(membership.candidate_member, member)
    counts = np.searchsorted(membership.candidate_member, member, "right") - begins
    candidates = membership.candidate_group[spans_of(begins, counts)]
    return np.concatenate([named, np.repeat(unnamed, counts)]), np.concatenate([group[named], candidates])


def _choose(run: Run, rows: Array, own: Array, group: Array, valid: Array, spread: Array, weight: Array) -> Array:
    """For each event, the heaviest candidate whose ends coincide about as well as any.

    Sibling groups in lockstep coincide now and then by chance, so a candidate that fits nearly all of the
    events of that name on that stream comes first.
    """
    comms = run.tables.comms
    best = min_by(own[valid], spread[valid], len(rows)).clip(max=2**60)
    fits = valid & (spread <= np.maximum(3 * best[own], _JITTER_NS))
    events = rows[own]
    lane, lanes = group_ids(
        comms.timeline[events], comms.stream.codes[events], comms.name.codes[events], comms.op[events], group
    )
    steady = (10 * sum_by(lane, fits, lanes) >= 9 * count_by(lane, lanes))[lane]
    fitting = np.flatnonzero(fits)
    return gather(fitting, argmin_by(own[fitting], -(steady[fitting] * 2**40 + weight[fitting]), len(rows)))
