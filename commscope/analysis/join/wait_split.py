"""Splits each matched communication event into waiting for peers and moving data."""

from __future__ import annotations

import numpy as np

from commscope.analysis.join.clocks import SIGMAS
from commscope.analysis.join.late_exits import late_exits_ns
from commscope.analysis.join.matching.by_end_time import JITTER_NS
from commscope.analysis.join.matching.collectives import Matching
from commscope.analysis.join.run_tables import RunTables
from commscope.columnar.columns import Columns, lean
from commscope.columnar.groupby import (
    NONE,
    Array,
    argmin_by,
    count_by,
    group_ids,
    max_by,
    min_by,
    percentiles_by,
    sum_by,
)
from commscope.model.vocabulary import ALL_TO_ALL, BARRIER, POINT_TO_POINT, RECV, SEND

_TIE_NS = 3000  # arrivals this close cannot be ordered
_LEAST_LINGER_NS = 2_000_000  # a thread may need this long to get a core
_NEGLIGIBLE_LAG = 20  # 1 in so many of the longest member's duration


class Collectives(Columns, frozen=True):
    """One row a collective or send. An unmatched event is a collective of one."""

    last: Array  # the event that arrived last
    members: Array  # recorded
    size: Array  # of its group, or 2 for a send; NONE if unknown
    complete: Array  # no member is known to be missing. Otherwise `transfer_ns` is only an upper bound
    synchronises: Array  # matched, and of an operation that nobody leaves before all have arrived
    transfer_ns: Array
    delay_ns: Array
    bytes: Array  # the most that any member states
    hosts: Array  # 1 within a host, 2 between hosts, NONE if unknown


class Waits(Columns, frozen=True):
    """Row for row beside the communication events."""

    collective: Array
    matched: Array
    early_ns: Array  # how long before the last member it arrived
    held: Array  # whether it stayed until then; a buffered send does not
    exposed_wait_ns: Array
    linger_ns: Array  # how long it stayed after the collective was over

    @property
    def wait_ns(self) -> Array:
        waits: Array = self.early_ns * self.held
        return waits


def split_waits(run: RunTables, matching: Matching) -> tuple[Collectives, Waits]:
    comms, matched = run.tables.comms, matching.match >= 0
    collective, count = group_ids(
        np.where(matched, matching.match, matching.match.max(initial=0) + np.cumsum(~matched))
    )
    end = _relative_ends(run, matching, collective, count)
    arrival = end - comms.duration_ns
    last_arrival = max_by(collective, arrival, count)[collective]
    early, held = last_arrival - arrival, end >= last_arrival
    held |= (comms.op == RECV) & matched
    early = np.where(held, np.minimum(early, comms.duration_ns), early)
    wait = early * held
    # gloo's send is done once the socket has the data, or stays open until it is waited for. Its receive tells.
    tells = held & ~(matched & (comms.op == SEND) & run.by_comm.on_cpu)
    moving = np.where(comms.op == ALL_TO_ALL, comms.duration_ns, comms.duration_ns - wait)
    transfer = min_by(collective[tells], moving[tells], count)

    # Of members that arrive together, one that sat idle first was waiting too, only outside the collective.
    tied = early <= _TIE_NS
    last = argmin_by(collective, np.where(tied, run.tables.nodes.gap_ns[run.tables.places.node] + early, 2**62), count)
    members, op = count_by(collective, count), comms.op[last]
    listed = np.where(matching.group >= 0, matching.membership.sizes[matching.group], NONE)
    size = np.where(np.isin(op, POINT_TO_POINT), 2, max_by(collective, np.maximum(comms.group_size, listed), count))
    assumed = matching.group[last] == matching.membership.assumed
    size = np.where((size < 0) & assumed & (members > 1), run.numbering.world_size or NONE, size)
    host = run.hosts.codes[run.by_comm.rank_index]
    low, high = min_by(collective, host, count), max_by(collective, host, count)
    complete = np.where(size > 0, members >= size, (members > 1) & (not run.lacks_ranks))
    collectives = Collectives(
        last=last,
        members=members.astype(np.int32),
        size=np.where((size < 0) & (members > 1), members, size).astype(np.int32),
        complete=complete,
        synchronises=(members > 1) & (op <= BARRIER),
        transfer_ns=transfer,
        delay_ns=max_by(collective, wait, count),
        bytes=max_by(collective, comms.bytes, count),
        hosts=np.select([(low >= 0) & (low != high), (low >= 0) & complete], [2, 1], NONE).astype(np.int8),
    )
    # Such a send may still be open while its thread does other things, or waits for something else.
    over = np.maximum(comms.duration_ns - wait - transfer[collective], 0) * (held & ~tells)
    linger = late_exits_ns(run, matching, collective, transfer) + over * (over > _LEAST_LINGER_NS)
    pieces = run.tables.pieces
    exposed = np.clip(wait[pieces.comm] - pieces.offset_ns, 0, pieces.duration_ns)
    exposed += np.clip(
        pieces.offset_ns + pieces.duration_ns - (comms.duration_ns - over)[pieces.comm], 0, pieces.duration_ns
    )
    exposed = sum_by(pieces.comm, exposed, len(comms))
    return collectives, Waits(collective.astype(np.int32), matched, early, held, exposed, lean(linger))


def _relative_ends(run: RunTables, matching: Matching, collective: Array, count: int) -> Array:
    """Each event's end, from some instant common to its collective.

    Members of a synchronising collective end together, so no clock is needed. Others go by the aligned clocks.
    """
    comms, clocks = run.tables.comms, matching.clocks
    relative = _uneven_ends(run, matching, collective)
    rows = np.flatnonzero((matching.match >= 0) & (comms.op > BARRIER))
    ids, rank_index, op = collective[rows], run.by_comm.rank_index[rows], comms.op[rows]
    end = clocks.align(rank_index, comms.start_ns[rows]) + comms.duration_ns[rows]
    origin = argmin_by(ids, op != SEND, count)[ids]
    lag = end - end[origin]
    tied = (min_by(ids, clocks.island[rank_index], count) == max_by(ids, clocks.island[rank_index], count))[ids]
    # Between clocks that nothing ties: a receive that was waiting ends with its send, so the least lags are zero.
    loose = np.flatnonzero(~tied & (op == RECV))
    pair, pairs = group_ids(rank_index[origin[loose]], rank_index[loose])
    loose_lag = np.maximum(lag[loose] - percentiles_by(pair, lag[loose], pairs, 10)[0][pair], 0)
    lag[~tied] = 0
    lag[loose] = loose_lag
    # A lag within the clocks' error is none, as is one that is small beside a wait. No receive ends before its send.
    error = max_by(
        ids, np.maximum(SIGMAS * clocks.error_ns[rank_index], comms.duration_ns[rows] // _NEGLIGIBLE_LAG), count
    )[ids]
    exact = run.by_comm.on_cpu[rows] & tied & np.isin(op, POINT_TO_POINT)
    relative[rows] = np.where(~exact & ((np.abs(lag) <= error) | ((lag < 0) & (op == RECV))), 0, lag)
    return relative


def _uneven_ends(run: RunTables, matching: Matching, collective: Array) -> Array:
    """An all-to-all's members may move different amounts. Where they end apart on one clock, how long after the first.

    Otherwise 0, as if they had ended together. So too if one ends before another starts, since it waited for nobody.
    """
    comms, clocks = run.tables.comms, matching.clocks
    rows = np.flatnonzero((matching.match >= 0) & (comms.op == ALL_TO_ALL))
    (ids, count), rank_index = group_ids(collective[rows]), run.by_comm.rank_index[rows]
    start = clocks.align(rank_index, comms.start_ns[rows])
    end, island = start + comms.duration_ns[rows], clocks.island[rank_index]
    first_end = min_by(ids, end, count)
    is_uneven = (max_by(ids, end, count) - first_end > JITTER_NS) & (max_by(ids, start, count) <= first_end)
    is_uneven &= min_by(ids, island, count) == max_by(ids, island, count)
    relative = np.zeros(len(comms), np.int64)
    relative[rows] = (end - first_end[ids]) * is_uneven[ids]
    return relative
