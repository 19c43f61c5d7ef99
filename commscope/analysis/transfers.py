"""Compares each transfer with its like in sibling groups and in other steps."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from commscope.analysis.joined import Joined
from commscope.analysis.peers import sigmas
from commscope.arrays import (
    NONE,
    Array,
    argmin_by,
    count_by,
    first_by,
    group_ids,
    max_by,
    min_by,
    ordinals,
    percentiles_by,
    sum_by,
)
from commscope.columns import Columns
from commscope.steps import serving_phase
from commscope.vocabulary import ALL_TO_ALL, RECV

_LEAST_SHARE, _MOST_SHARE = 0.25, 1.0  # transfers vary more than kernels do
_LEAST_NS = 20_000
_LEAST_LIKE_IF_INCOMPLETE = 3


@dataclass(frozen=True)
class Transfers(Columns):
    """By meeting."""

    usual_ns: Array  # the median of its like
    excess_ns: Array  # over that, where it is more than noise
    has_siblings: Array  # its like include other routes
    route: Array  # its group, or for a send its pair of ranks
    blamed: Array  # the one member that all slow routes through it have in common, or NONE


def compare_transfers(joined: Joined) -> Transfers:
    run, meetings, comms = joined.run, joined.meetings, joined.run.tables.comms
    count = len(meetings)
    lead = argmin_by(joined.waits.meeting, comms.op == RECV, count)
    like, classes = _like_transfers(joined, lead)
    low, usual = (column[like] for column in percentiles_by(like, meetings.transfer_ns, classes, 16, 50))
    # Noise is judged from the fast side, which slow links cannot reach.
    margin = np.clip(sigmas(count) * (usual - low), _LEAST_SHARE * usual, _MOST_SHARE * usual)
    excess = meetings.transfer_ns - usual
    peers = count_by(like, classes)[like]
    excess *= (excess > np.maximum(margin, _LEAST_NS)) & (
        meetings.complete | (_lacks_a_trace(joined) & (peers >= _LEAST_LIKE_IF_INCOMPLETE))
    )

    is_pair, member = joined.is_pair[lead], run.comm_member
    ends = (fold(joined.waits.meeting, member, count) * is_pair for fold in (min_by, max_by))
    group = joined.matching.group[lead]
    route, _ = group_ids(np.where(group >= 0, group, -1 - member[lead]), *ends)
    blamed = _common_member(joined, route, (excess > 0) & meetings.complete)
    has_siblings = (min_by(like, route, classes) != max_by(like, route, classes))[like]
    return Transfers(usual, excess, has_siblings, route, blamed)


def _lacks_a_trace(joined: Joined) -> Array:
    """Whether a meeting's missing members may be ranks with no trace, as opposed to events that were not matched."""
    run, membership, meetings = joined.run, joined.matching.membership, joined.meetings
    group, world = joined.matching.group[meetings.last], run.identity.world_size
    listed = (group >= 0) & (membership.sizes[group] > 0)
    otherwise = world > len(run.ranks) if world else meetings.size > meetings.members
    return np.where(listed, membership.recorded[group] < membership.sizes[group], otherwise)


def _like_transfers(joined: Joined, lead: Array) -> tuple[Array, int]:
    """The same operation, size, group size and reach. With no size, the same place in the same role's step."""
    run, meetings, comms = joined.run, joined.meetings, joined.run.tables.comms
    signature = run.tables.nodes.signature[run.tables.places.node[lead]]
    keys = [signature, meetings.size, meetings.bytes, meetings.hosts, meetings.complete, joined.roles.codes[lead]]
    keys.append(comms.algorithm.codes[lead])
    unsized = meetings.bytes < 0
    if unsized.any():
        segment = run.tables.places.segment
        place = ordinals(segment, run.tables.nodes.signature[run.tables.places.node])[lead]
        # Sizes change from step to step in serving and in all-to-all.
        varies = run.tables.segments.marker.test(lambda name: serving_phase(name)[0])[segment[lead]]
        varies |= (comms.op[lead] == ALL_TO_ALL) | (run.comm_slot[lead] < 0)
        step = np.where(run.comm_slot[lead] >= 0, run.comm_slot[lead], -1 - segment[lead])
        keys += [place * unsized, run.segment_program[segment[lead]] * unsized, step * (unsized & varies)]
    return group_ids(*keys)


def _common_member(joined: Joined, route: Array, slow: Array) -> Array:
    """A slow route shows only that one of its members has a bad link. Where slow routes cross, that is the one."""
    rows = np.flatnonzero(slow[joined.waits.meeting])
    meeting, member = joined.waits.meeting[rows], joined.run.comm_member[rows]
    slot = joined.run.comm_slot[joined.meetings.last[meeting]]
    own, count = group_ids(member, slot)
    routes = count_by(own[first_by(*group_ids(own, route[meeting]))], count)[own]
    most = routes == max_by(meeting, routes, len(route))[meeting]
    is_unique = (sum_by(meeting, most, len(route)) == 1)[meeting] & most & (routes > 1)
    blamed = np.full(len(route), NONE, np.int32)
    blamed[meeting[is_unique]] = member[is_unique]
    return blamed
