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
    count_distinct_by,
    group_ids,
    max_by,
    median_by,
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
    meetings, comms = joined.meetings, joined.run.tables.comms
    count = len(meetings)
    lead = argmin_by(joined.waits.meeting, comms.op == RECV, count)
    kind, kinds = _like_transfers(joined, lead)
    like, classes = group_ids(kind, meetings.hosts, meetings.complete)
    low, usual = (column[like] for column in percentiles_by(like, meetings.transfer_ns, classes, 16, 50))
    # A group with members missing is measured against complete siblings, if any: the slowest, as its reach is unknown.
    untraced, whole = _lacks_a_trace(joined), meetings.complete
    sibling = max_by(kind[whole], usual[whole], kinds)[kind]
    borrowed = untraced & (sibling >= 0)
    low, usual = np.where(borrowed, sibling, low), np.where(borrowed, sibling, usual)
    judged = whole | borrowed | (untraced & (count_by(like, classes)[like] >= _LEAST_LIKE_IF_INCOMPLETE))
    lone = np.flatnonzero(untraced & (meetings.members == 1))
    judged[lone] &= ~joined.is_pair[lead[lone]]  # most of a send or receive may be a pipeline's bubble
    low_there, usual_there = _at_the_same_place(joined, lead[lone], kind[lone])
    lone, known = lone[usual_there >= 0], usual_there >= 0
    low[lone], usual[lone], judged[lone] = low_there[known], usual_there[known], True
    # Noise is judged from the fast side, which slow links cannot reach.
    margin = np.clip(sigmas(count) * (usual - low), _LEAST_SHARE * usual, _MOST_SHARE * usual)
    excess = meetings.transfer_ns - usual
    excess *= (excess > np.maximum(margin, _LEAST_NS)) & judged

    route = _routes(joined, lead, untraced)
    has_siblings = (min_by(like, route, classes) != max_by(like, route, classes))[like]
    return Transfers(usual, excess, has_siblings, route, _common_member(joined, route, (excess > 0) & whole))


def _at_the_same_place(joined: Joined, events: Array, kind: Array) -> tuple[Array, Array]:
    """A low and a usual length for events whose partners have no trace, or NONE.

    Such an event holds its wait too, and how much of a wait is normal depends on its place in the step.
    """
    run, comms, segment = joined.run, joined.run.tables.comms, joined.run.tables.places.segment
    if not len(events):
        return events, events
    place, _ = group_ids(run.segment_program[segment], ordinals(segment), comms.bytes)
    own, count = group_ids(place[events], run.comm_member[events], kind)
    low, usual = (column[own] for column in percentiles_by(own, comms.duration_ns[events], count, 16, 50))
    usual[count_by(own, count)[own] < _LEAST_LIKE_IF_INCOMPLETE] = NONE

    # A partner that is always late shows only beside the ranks of this role whose partners are all there.
    there, count = group_ids(place, run.comm_slot)
    peers = np.flatnonzero(joined.meetings.complete[joined.waits.meeting])
    theirs = median_by(there[peers], comms.duration_ns[peers], count)[there[events]]
    longer = (theirs >= 0) & (comms.duration_ns[events] > (1 + _LEAST_SHARE) * theirs)
    lane, lanes = group_ids(run.comm_member[events], joined.matching.group[events], comms.op[events])
    always = (theirs >= 0) & (3 * sum_by(lane, longer, lanes) > 2 * count_by(lane, lanes))[lane]
    return np.where(always, theirs, low), np.where(always, theirs, usual)


def _routes(joined: Joined, lead: Array, untraced: Array) -> Array:
    """All meetings that lack the same one rank are one route, since a delay in any of them is probably its doing."""
    run, membership, member = joined.run, joined.matching.membership, joined.run.comm_member
    group, is_pair = joined.matching.group[lead], joined.is_pair[lead]
    absent = np.full(len(membership.groups) + 1, NONE)
    traced = set(run.ranks.tolist())
    for index in np.flatnonzero(membership.sizes - membership.recorded == 1).tolist():
        absent[index] = min(set(membership.groups[index].ranks) - traced, default=NONE)
    absent = np.where(untraced, np.where(is_pair, run.tables.comms.peer[lead], absent[group]), NONE)
    ends = (fold(joined.waits.meeting, member, len(lead)) * is_pair for fold in (min_by, max_by))
    keys = (np.where(group >= 0, group, -1 - member[lead]), *ends)
    return group_ids(absent, *(key * (absent < 0) for key in keys))[0]


def _lacks_a_trace(joined: Joined) -> Array:
    """Whether a meeting has members with no trace, as opposed to events that were not matched."""
    membership, group = joined.matching.membership, joined.matching.group[joined.meetings.last]
    listed = (group >= 0) & (membership.sizes[group] > 0)
    lacking = np.where(listed, membership.recorded[group] < membership.sizes[group], joined.run.lacks_ranks)
    untraced: Array = lacking & ~joined.meetings.complete
    return untraced


def _like_transfers(joined: Joined, lead: Array) -> tuple[Array, int]:
    """The same operation, size and group size. With no size, the same place in the same role's step."""
    run, meetings, comms = joined.run, joined.meetings, joined.run.tables.comms
    signature = run.tables.nodes.signature[run.tables.places.node[lead]]
    keys = [signature, meetings.size, meetings.bytes, joined.roles.codes[lead]]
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
    routes = count_distinct_by(own, route[meeting], count)[own]
    most = routes == max_by(meeting, routes, len(route))[meeting]
    is_unique = (sum_by(meeting, most, len(route)) == 1)[meeting] & most & (routes > 1)
    blamed = np.full(len(route), NONE, np.int32)
    blamed[meeting[is_unique]] = member[is_unique]
    return blamed
