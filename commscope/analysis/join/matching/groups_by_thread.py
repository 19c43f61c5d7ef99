"""Tells which group each of gloo's threads serves.

gloo names no group, and its spans end whenever their thread next gets a core, so coinciding ends mislead. But a thread
serves one group, and on a common clock all members of a collective are inside it at some instant. Where the
recorded clocks leave a thread with no group, they are aligned first.
"""

from dataclasses import dataclass

import numpy as np

from commscope.analysis.join.clocks import fit_clocks
from commscope.analysis.join.matching.by_end_time import candidate_groups
from commscope.analysis.join.matching.groups import Membership
from commscope.analysis.join.run_tables import RunTables
from commscope.columnar.groupby import (
    NONE,
    Array,
    count_by,
    distinct,
    first_by,
    group_ids,
    max_by,
    median_by,
    min_by,
    ordinals,
    sum_by,
)
from commscope.model.vocabulary import BARRIER, POINT_TO_POINT

_LEAST_WAITS = 5  # fewer can fall together by chance
_FAR = 4  # times as far apart
_RAGGED_NS = 2_000_000  # a thread may need this long to get a core
_MOSTLY_WAITING = 0.5  # of the longest member's duration, at most, were all members in it


def groups_of_threads(run: RunTables, membership: Membership) -> Array:
    """`membership.group`, filled in where one group fits a thread best."""
    comms, found = run.tables.comms, membership.group.copy()
    on_gloo = comms.name.test(lambda name: name.startswith("gloo:")) & (comms.stream.codes >= 0)
    rows = np.flatnonzero(on_gloo & (found < 0) & ~np.isin(comms.op, POINT_TO_POINT))

    # Where all ranks run one program, the nth call of a step is the same on each, in one group or in its siblings.
    rank_step = run.tables.places.rank_step[rows]
    call, calls = group_ids(
        run.by_comm.step_index[rows], np.bincount(rank_step)[rank_step], ordinals(rank_step), comms.op[rows]
    )
    alike = (count_by(call, calls) == len(run.ranks))[call]
    rows, call = rows[alike], call[alike]
    # So the first rank's thread stands for all of theirs, and their evidence adds up.
    first = rows[first_by(call, calls)[call]]
    thread, threads = group_ids(run.by_comm.rank_index[rows], comms.timeline[first], comms.stream.codes[first])

    tested = np.flatnonzero(comms.op[rows] <= BARRIER)
    own, group = candidate_groups(run, membership, rows[tested])
    options = _Options(rows[tested[own]], thread[tested[own]], group, group_ids(call[tested[own]], group)[0], threads)

    def placed(offset_ns: Array) -> Array:
        found[rows] = options.best_groups(run, membership, offset_ns)[thread]
        return found.copy() if _ties_hosts(run, found, rows[found[rows] >= 0]) else membership.group.copy()

    as_recorded = placed(np.zeros(len(run.ranks), np.int64))
    if not len(own) or np.all(as_recorded[rows] >= 0):
        return as_recorded
    aligned = placed(fit_clocks(run, options.steadiest(run, membership)).offset_ns)
    return aligned if np.all(aligned[rows] >= 0) else as_recorded


@dataclass(frozen=True)
class _Options:
    """Each row is an event in a group that it may belong to."""

    event: Array
    thread: Array
    group: Array
    collective: Array
    threads: int

    def best_groups(self, run: RunTables, membership: Membership, offset_ns: Array) -> Array:
        """By thread, or NONE."""
        collective, count = self.collective, int(self.collective.max(initial=NONE)) + 1
        duration = run.tables.comms.duration_ns[self.event]
        end = run.tables.comms.end_ns[self.event] - offset_ns[run.by_comm.rank_index[self.event]]
        together = min_by(collective, end, count) - max_by(collective, end - duration, count)
        has_wait = first_by(collective, count)[together < _MOSTLY_WAITING * max_by(collective, duration, count)]
        spread = max_by(collective, end, count) - min_by(collective, end, count)
        fits = _fits(self.thread, self.threads, self.group, together[collective], spread[collective])
        return _best_groups(self.thread, self.threads, self.group, membership.recorded, fits, has_wait)

    def steadiest(self, run: RunTables, membership: Membership) -> Array:
        """A match by event, from which to tie clocks: whatever their offsets, members end a steady time apart."""
        collective, count = self.collective, int(self.collective.max()) + 1
        end = run.tables.comms.end_ns[self.event]
        ahead = end - end[first_by(collective, count)[collective]]
        option, options = group_ids(self.thread, self.group)
        varies = max_by(collective, np.abs(ahead - median_by(option, ahead, options)[option]), count)[collective]
        unsteady = (sum_by(option, varies, options) // count_by(option, options))[option]
        rows = np.flatnonzero(membership.recorded[self.group] > 1)
        rows = rows[unsteady[rows] == min_by(self.thread[rows], unsteady[rows], self.threads)[self.thread[rows]]]
        match = np.full(len(run.tables.comms), NONE, np.int64)
        match[self.event[rows]] = collective[rows]
        return match


def _ties_hosts(run: RunTables, group: Array, placed: Array) -> bool:
    """Hosts are known to keep the same time only if each has a group that fits and reaches beyond it."""
    hosts = run.hosts.codes
    host = np.where(hosts >= 0, hosts, len(hosts) + np.arange(len(hosts)))
    own, (ids, count) = host[run.by_comm.rank_index[placed]], group_ids(group[placed])
    crosses = (min_by(ids, own, count) != max_by(ids, own, count))[ids]
    return bool(len(distinct(host)) == 1 or np.isin(host, own[crosses]).all())


def _fits(thread: Array, threads: int, group: Array, together_ns: Array, end_spread_ns: Array) -> Array:
    """Each row is an event in a group that it may belong to, with how long all members were in it.

    Siblings of which one is slow are all inside at some instant too, but they leave far further apart than each alone.
    """
    option, options = group_ids(thread, group)
    fits = (min_by(option, together_ns, options) > 0)[option]
    spread, together = (median_by(option, ns, options)[option] for ns in (end_spread_ns, together_ns))
    closest = min_by(thread[fits], spread[fits], threads)[thread]
    fitting: Array = fits & (spread // _FAR <= np.maximum(np.maximum(closest, together // _FAR**2), _RAGGED_NS))
    return fitting


def _best_groups(thread: Array, threads: int, group: Array, recorded: Array, fits: Array, waits: Array) -> Array:
    """By thread, or NONE. `waits` has a row for each collective in which a member waited longer than it transferred."""
    fits = fits & (recorded[group] > 1)
    # A group's subgroups fit too, so the largest wins.
    largest = fits & (recorded[group] == max_by(thread[fits], recorded[group[fits]], threads)[thread])
    best = min_by(thread[largest], group[largest], threads)
    # Siblings in lockstep fit their parent as well. That is no doubt if members often wait longer than they transfer.
    seldom = count_by(group[waits[largest[waits]]], len(recorded)) < _LEAST_WAITS
    doubtful = largest & (count_by(thread[fits & ~largest], threads) > 0)[thread] & seldom[group]
    sure = (best == max_by(thread[largest], group[largest], threads)) & (count_by(thread[doubtful], threads) == 0)
    return np.where(sure, best, NONE)
