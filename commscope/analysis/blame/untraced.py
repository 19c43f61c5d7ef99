"""The rank with no trace. All that shows of it is that collectives which it belongs to take longer.

So it is modelled as a route: the collectives that lack it are measured against their usual length, their excess is
its delay, of unknown cause, and the missing members are the suspects.
"""

from __future__ import annotations

import numpy as np

from commscope.analysis.join.matched_job import MatchedJob
from commscope.columnar.groupby import NONE, Array, count_by, group_ids, median_by, ordinals, sum_by
from commscope.columnar.samples import Classes

_NEARLY_ALWAYS = 2 / 3  # of a rank's calls; a partner that is late less often shows beside the rank's own steps
_MOST_ECHO = 1.5  # times a traced rank's delay


def lacks_a_trace(job: MatchedJob) -> Array:
    """By collective: whether it has members with no trace, as opposed to events that were not matched."""
    membership, group = job.matching.membership, job.matching.group[job.collectives.last]
    listed = (group >= 0) & (membership.sizes[group] > 0)
    lacking = np.where(listed, membership.recorded[group] < membership.sizes[group], job.run.lacks_ranks)
    untraced: Array = lacking & ~job.collectives.complete
    return untraced


def absent_ranks(job: MatchedJob, lead: Array) -> Array:
    """By collective: the one rank that it lacks, or NONE. All that lack the same rank are one route."""
    membership, traced = job.matching.membership, set(job.run.ranks.tolist())
    absent = np.full(len(membership.groups) + 1, NONE)
    for index in np.flatnonzero(membership.sizes - membership.recorded == 1).tolist():
        absent[index] = min(set(membership.groups[index].ranks) - traced, default=NONE)
    own = np.where(job.is_pair[lead], job.run.tables.comms.peer[lead], absent[job.matching.group[lead]])
    return np.where(lacks_a_trace(job), own, NONE)


def suspects_of(job: MatchedJob, events: Array) -> list[int]:
    """The members that one collective lacks."""
    group, peers = job.matching.group[events[0]], job.run.tables.comms.peer[events]
    listed = job.matching.membership.groups[group].ranks if group >= 0 else ()
    present = set(job.run.ranks[job.run.by_comm.rank_index[events]].tolist())
    return [rank for rank in (peers[peers >= 0].tolist() or listed) if rank not in present]


def lone_places(job: MatchedJob, events: Array, kind: Array, least_share: float) -> tuple[Classes, Array]:
    """For events whose partners have no trace: their places, and their peers' length if they always exceed it.

    Such an event holds its wait too, and how much of a wait is normal depends on its place in the step.
    """
    run, comms, rank_step = job.run, job.run.tables.comms, job.run.tables.places.rank_step
    if not len(events):
        return Classes.of(events), events
    place = (run.by_rank_step.program[rank_step], ordinals(rank_step), comms.bytes)
    # A partner that is always late shows only beside the ranks of this role whose partners are all there.
    there, count = group_ids(*place, run.by_comm.step_index)
    peers = np.flatnonzero(~job.is_unsure)
    theirs = median_by(there[peers], comms.duration_ns[peers], count)[there[events]]
    longer = (theirs >= 0) & (comms.duration_ns[events] > (1 + least_share) * theirs)
    lane, lanes = group_ids(run.by_comm.rank_index[events], job.matching.group[events], comms.op[events])
    always = (sum_by(lane, longer, lanes) > _NEARLY_ALWAYS * count_by(lane, lanes))[lane]
    places = Classes.of(*(column[events] for column in place), run.by_comm.rank_index[events], kind)
    return places, np.where(always, theirs, NONE)


def is_echo(cost_ns: Array, traced_cost_ns: Array) -> Array:
    """A traced rank's delay comes back through ranks with no trace. It is one delay, whose origin is known."""
    echo: Array = cost_ns <= _MOST_ECHO * traced_cost_ns
    return echo
