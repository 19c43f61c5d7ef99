"""Tells which group each of gloo's threads serves.

gloo names no group, and its spans end whenever their thread next gets a core, so coinciding ends mislead. But a thread
serves one group, and on a common clock all members of a collective are inside it at some instant. Where the
recorded clocks leave a thread with no group, they are aligned first.
"""

import numpy as np
from msgspec import Struct

from commscope.analysis.join.clocks import fit_clocks
from commscope.analysis.join.matching.by_end_time import candidate_groups
from commscope.analysis.join.matching.groups import Membership
from commscope.analysis.join.matching.thread_pools import in_order, pools_of
from commscope.analysis.join.run_tables import RunTables
from commscope.columnar.groupby import (
    NONE,
    Array,
    argmin_by,
    count_by,
    count_distinct_by,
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
_MOSTLY_WAITING = 0.5  # of a subgroup's time in a collective


def groups_of_threads(run: RunTables, membership: Membership) -> tuple[Array, Array]:
    """By event: `membership.group`, filled in where one group fits a thread best; and whether several fit alike."""
    comms, found = run.tables.comms, membership.group.copy()
    on_gloo = comms.name.test(lambda name: name.startswith("gloo:")) & (comms.stream.codes >= 0)
    rows = np.flatnonzero(on_gloo & (found < 0) & ~np.isin(comms.op, POINT_TO_POINT))

    pools = pools_of(run, rows)
    pool = np.zeros(len(rows), np.int64) if pools is None else pools

    # Where all ranks run one program, the nth call of a step is the same on each, in one group or in its siblings.
    queue, _ = group_ids(run.tables.places.rank_step[rows], pool)
    call, calls = group_ids(
        run.by_comm.step_index[rows], pool, np.bincount(queue)[queue], ordinals(queue), comms.op[rows]
    )
    alike = (count_by(call, calls) == len(run.ranks))[call]
    rows, call, pool = rows[alike], call[alike], pool[alike]
    # So the first rank's thread, or its pool, stands for all of theirs, and their evidence adds up.
    first = rows[first_by(call, calls)[call]]
    owner, _ = group_ids(run.by_comm.rank_index[rows], comms.timeline[first])
    thread, threads = group_ids(owner, comms.stream.codes[first] if pools is None else pool)

    tested = np.flatnonzero(comms.op[rows] <= BARRIER)
    own, group = candidate_groups(run, membership, rows[tested])
    at = tested[own]
    place = None if pools is None else (owner[at], pool[at])
    options = _Options(rows[at], thread[at], group, group_ids(call[at], group)[0], threads, place)

    def placed(fits: Array) -> Array:
        found[rows] = options.best_groups(fits)[thread]
        return found.copy() if _ties_hosts(run, found, rows[found[rows] >= 0]) else membership.group.copy()

    fits, in_doubt = options.fitting(run, membership, np.zeros(len(run.ranks), np.int64)), np.zeros(len(comms), bool)
    as_recorded = placed(fits)
    if not len(own) or np.all(as_recorded[rows] >= 0):
        return as_recorded, in_doubt
    aligned = placed(options.fitting(run, membership, fit_clocks(run, options.steadiest(run, membership)).offset_ns))
    if np.all(aligned[rows] >= 0):
        return aligned, in_doubt
    in_doubt[rows] = (count_distinct_by(options.thread[fits], options.group[fits], threads) > 1)[thread]
    return as_recorded, in_doubt & (as_recorded < 0)


class _Options(Struct, frozen=True):
    """Each row is an event in a group that it may belong to."""

    event: Array
    thread: Array
    group: Array
    collective: Array
    threads: int
    place: tuple[Array, Array] | None  # the timeline and its pool, where pools are known

    def fitting(self, run: RunTables, membership: Membership, offset_ns: Array) -> Array:
        """The rows whose group the thread may serve."""
        if not len(self.event):
            return np.zeros(0, bool)
        collective, count = self.collective, int(self.collective.max()) + 1
        end = run.tables.comms.end_ns[self.event] - offset_ns[run.by_comm.rank_index[self.event]]
        last_start = max_by(collective, end - run.tables.comms.duration_ns[self.event], count)[collective]
        first_end, last_end = (fold(collective, end, count)[collective] for fold in (min_by, max_by))
        size, spread = membership.recorded[self.group], last_end - first_end
        fits = _fits(self.thread, self.threads, self.group, first_end - last_start, spread)
        fits = self._in_order(membership, fits) & (size > 1)
        fits &= ~self._ends_in_parts(fits, size, spread, self._wander_ns(run))
        return self._in_order(membership, fits & ~self._waits_for_others(fits, size, last_start, last_end))

    def best_groups(self, fits: Array) -> Array:
        """By thread, or NONE. A member that is left with one group tells the others, and all must then agree."""
        told = fits & (self._members(self._only_group(fits)[self.thread] == self.group) > 0)
        best = self._only_group(told)
        agreed = told & (self._members(best[self.thread] != self.group) == 0)
        return np.where(count_by(self.thread[agreed], self.threads) > 0, best, NONE)

    def _only_group(self, fits: Array) -> Array:
        low, high = (fold(self.thread[fits], self.group[fits], self.threads) for fold in (min_by, max_by))
        return np.where(low == high, low, NONE)

    def _members(self, holds: Array) -> Array:
        """For each row, of how many members of its collective this holds."""
        return sum_by(self.collective, holds, int(self.collective.max(initial=NONE)) + 1)[self.collective]

    def _in_order(self, membership: Membership, fits: Array) -> Array:
        return fits if self.place is None else in_order(membership, *self.place, self.group, fits)

    def _of_larger(self, fits: Array, size: Array) -> Array:
        """For each row, that of its event in the largest group that fits."""
        event, events = group_ids(self.event)
        return argmin_by(event, -size * fits, events)[event]

    def _waits_for_others(self, fits: Array, size: Array, last_start: Array, last_end: Array) -> Array:
        """A group's subgroups fit too. But one whose members often stay on until others have come is not the whole."""
        larger = self._of_larger(fits, size)
        waited, left_early = last_start[larger] - last_start, last_end[larger] - last_end
        waits = (size < size[larger]) & (waited > _MOSTLY_WAITING * (last_end - last_start))
        waits &= left_early <= np.maximum(_MOSTLY_WAITING * waited, _RAGGED_NS)
        option, options = group_ids(self.thread, self.group)
        often: Array = (sum_by(option, waits, options) >= _LEAST_WAITS)[option]
        return often

    def _ends_in_parts(self, fits: Array, size: Array, spread_ns: Array, wander_ns: Array) -> Array:
        """Siblings in lockstep fit their parent as well. But each ends together, at a time of its own."""
        option, options = group_ids(self.thread, self.group)
        spread, wander = (median_by(option, ns, options)[option] for ns in (spread_ns, wander_ns))
        larger = self._of_larger(fits, size)
        is_part = fits & (size < size[larger]) & (count_by(option, options) >= _LEAST_WAITS)[option]
        is_part &= (_FAR * spread < spread[larger]) & (_FAR * wander < wander[larger])
        in_parts: Array = self._members(count_by(larger[is_part], len(fits)) == 0) == 0
        return in_parts

    def _wander_ns(self, run: RunTables) -> Array:
        """How far the members' ends are from their usual distances. No clock's offset changes that."""
        collective, count = self.collective, int(self.collective.max()) + 1
        end = run.tables.comms.end_ns[self.event]
        ahead = end - end[first_by(collective, count)[collective]]
        option, options = group_ids(self.thread, self.group)
        return max_by(collective, np.abs(ahead - median_by(option, ahead, options)[option]), count)[collective]

    def steadiest(self, run: RunTables, membership: Membership) -> Array:
        """A match by event, from which to tie clocks: whatever their offsets, members end a steady time apart."""
        option, options = group_ids(self.thread, self.group)
        unsteady = (sum_by(option, self._wander_ns(run), options) // count_by(option, options))[option]
        rows = np.flatnonzero(membership.recorded[self.group] > 1)
        rows = rows[unsteady[rows] == min_by(self.thread[rows], unsteady[rows], self.threads)[self.thread[rows]]]
        match = np.full(len(run.tables.comms), NONE, np.int64)
        match[self.event[rows]] = self.collective[rows]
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
