"""The one owner of clocks. Members of a synchronising collective end together, so their ends tie clocks to each other.

Starts are never used: aligning on them would erase the straggler.
"""

from __future__ import annotations

import heapq
from collections import defaultdict

import numpy as np
from msgspec import Struct

from commscope.analysis.join.run_tables import RunTables
from commscope.columnar.groupby import (
    NONE,
    Array,
    argmin_by,
    count_by,
    first_by,
    group_ids,
    lookup,
    max_by,
    median_by,
    min_by,
    ordinals,
    percentiles_by,
    sum_by,
)
from commscope.model.vocabulary import ALL_TO_ALL, BARRIER, RECV, SEND
from commscope.result.schema import Clock

SIGMAS = 3  # a difference within so many of a clock's errors is taken for none
_LEAST_ERROR_NS = 1000  # older profilers write whole microseconds
_LEAST_SAMPLES_FOR_SPREAD = 3  # two lie on any line
_LEAST_SAMPLES_FOR_DRIFT = 6  # two in each third
_MOST_SKEW_ON_A_HOST_NS = 100_000  # further apart, the ranks only share a host name, as containers do
_MOST_SEND_ERROR_NS = 50_000  # a send and its receive end this close where neither is buffered
_MOST_DRIFT = 1e-3  # real clocks drift by tens of parts in a million, so more is a wrong match
_MOST_SAMPLES = 2_000_000  # more would cost time and change nothing
_LAST_RESORT = 10**6  # as a breadth


class Clocks(Struct, frozen=True):
    """By rank. Each island is a set of ranks whose clocks are tied; offsets lead to its lowest rank's clock."""

    island: Array
    offset_ns: Array  # at `pivot_ns`, the middle of the capture
    drift: Array
    pivot_ns: Array
    error_ns: Array

    def align(self, rank_index: Array, times: Array) -> Array:
        shifted: Array = times - self.offset_ns[rank_index]
        if self.drift.any():
            shifted -= np.rint(self.drift[rank_index] * (shifted - self.pivot_ns[rank_index])).astype(np.int64)
        return shifted

    def records(self, ranks: Array) -> list[Clock]:
        same = (self.offset_ns == 0) & (self.error_ns == self.error_ns[0])
        errors = np.hypot(self.error_ns, self.error_ns[0]).round().astype(np.int64) * ~same
        columns = (ranks, self.island == self.island[0], self.offset_ns, errors, (self.drift * 1e6).round(3))
        return [
            Clock(rank=rank, offset_ns=offset, error_ns=error, drift_ppm=drift)
            if tied
            else Clock(rank=rank, offset_ns=None, error_ns=None)
            for rank, tied, offset, error, drift in zip(*(column.tolist() for column in columns), strict=True)
        ]


class _Tie(Struct, frozen=True):
    """The second clock reads `offset_ns` ahead of the first when the first reads `pivot_ns`."""

    first: int
    second: int
    offset_ns: int
    drift: float
    pivot_ns: int
    error_ns: int
    breadth: int  # how many clocks its collectives span


def fit_clocks(run: RunTables, matched: Array) -> Clocks:
    """From the communication rows that `matched` groups; NONE is unmatched."""
    comms = run.tables.comms
    rows = np.flatnonzero((matched >= 0) & (comms.op <= BARRIER))
    match, count = group_ids(matched[rows])
    rank_index, end = run.by_comm.rank_index[rows], comms.start_ns[rows] + comms.duration_ns[rows]
    transfer = min_by(match, comms.duration_ns[rows], count)[match]
    # An all-to-all's members may end apart, by as much as the longest of them lasts.
    uneven = comms.op[rows] == ALL_TO_ALL
    leeway = np.where(uneven, max_by(match, comms.duration_ns[rows], count)[match], transfer)
    clock, clocks = _clock_of_ranks(run, match, rank_index, end, leeway)

    once = first_by(*group_ids(match, clock[rank_index]))
    match, own, end, transfer = match[once], clock[rank_index[once]], end[once], transfer[once]
    # A straggler's ends are the least to be trusted, so each collective is measured from a clock that waits much.
    waited = sum_by(clock[rank_index[once]], comms.duration_ns[rows[once]] - transfer, clocks) // np.maximum(
        count_by(own, clocks), 1
    )
    anchor = argmin_by(match, np.argsort(np.argsort(-waited, kind="stable"))[own], count)[match]
    others = np.flatnonzero(own != own[anchor])
    pair, pairs = group_ids(own[anchor[others]], own[others])
    is_even = ~uneven[once[others]]
    others = others[is_even | (count_by(pair[is_even], pairs) < _LEAST_SAMPLES_FOR_SPREAD)[pair]]
    anchor = anchor[others]
    ties = _ties(
        own[anchor],
        own[others],
        end[anchor],
        end[others] - end[anchor],
        transfer[others],
        count_by(match, count)[match[others]],
    )
    # Errors add up along the ties, so where they start must not depend on the ranks' numbers.
    roots = np.argsort(-waited, kind="stable").tolist()
    spread = _spread(ties, roots)
    if np.any(spread[0] != spread[0][0]) and (bridges := _ties_by_sends(run, matched, clock, spread[0])):
        spread = _spread([*ties, *bridges], roots)
    island, offset, drift, pivot, error = (column[clock] for column in spread)
    lowest = first_by(island, clocks)[island]
    return Clocks(lowest, offset - offset[lowest], drift - drift[lowest], pivot + offset[lowest], error)


def _ties_by_sends(run: RunTables, match: Array, clock: Array, island: Array) -> list[_Tie]:
    """A last resort between pipeline stages that share no collective.

    A receive ends with its send or later. So if sends in both directions give one offset, they do end together.
    """
    comms = run.tables.comms
    sends, receives = (np.flatnonzero((match >= 0) & (comms.op == op)) for op in (SEND, RECV))
    partner = lookup((match[receives],), (match[sends],))
    sends, receives = sends[partner >= 0], receives[partner[partner >= 0]]
    first, second = clock[run.by_comm.rank_index[sends]], clock[run.by_comm.rank_index[receives]]
    end, apart = comms.end_ns, island[first] != island[second]
    sends, receives = sends[apart], receives[apart]
    columns = (end[sends], end[receives] - end[sends], comms.duration_ns[sends], np.full(len(sends), _LAST_RESORT))
    ties = {(tie.first, tie.second): tie for tie in _ties(first[apart], second[apart], *columns)}

    def agree(out: _Tie, back: _Tie) -> bool:
        then = back.offset_ns + back.drift * (out.pivot_ns + out.offset_ns - back.pivot_ns)
        return max(abs(out.offset_ns + then), out.error_ns, back.error_ns) <= _MOST_SEND_ERROR_NS

    found = {(a, b): tie for (a, b), tie in ties.items() if a < b and (b, a) in ties and agree(tie, ties[b, a])}
    inline = run.by_comm.on_cpu[sends]
    flight = (end[receives] - comms.start_ns[sends])[inline]
    return [*(_ties_by_round_trips(first[apart][inline], second[apart][inline], flight) | found).values()]


def _ties_by_round_trips(sender: Array, receiver: Array, flight_ns: Array) -> dict[tuple[int, int], _Tie]:
    """gloo's sends end apart from their receives. But the quickest message takes as long either way."""
    route, count = group_ids(sender, receiver)
    first = first_by(route, count)
    routes = zip(sender[first].tolist(), receiver[first].tolist(), strict=True)
    least = dict(zip(routes, min_by(route, flight_ns, count).tolist(), strict=True))
    return {
        (a, b): _Tie(a, b, (out - least[b, a]) // 2, 0, 0, (out + least[b, a]) // 2, _LAST_RESORT)
        for (a, b), out in least.items()
        if a < b and (b, a) in least and out + least[b, a] > 0
    }


def _clock_of_ranks(run: RunTables, match: Array, rank_index: Array, end: Array, leeway: Array) -> tuple[Array, int]:
    """Ranks of one host share a clock, unless their ends show that they only share a host name."""
    count, host = len(run.ranks), run.hosts.codes
    rows = np.flatnonzero(host[rank_index] >= 0)
    rows = rows[match[rows] % (len(rows) // _MOST_SAMPLES + 1) == 0]
    together, groups = group_ids(match[rows], host[rank_index[rows]])
    apart = np.abs(end[rows] - end[rows[argmin_by(together, rank_index[rows], groups)[together]]])
    alone = (host < 0) | (median_by(rank_index[rows], apart - leeway[rows], count) > _MOST_SKEW_ON_A_HOST_NS)
    index = np.arange(count)
    same, groups = group_ids(np.where(alone, -1 - index, host))
    return group_ids(first_by(same, groups)[same])  # numbered in order of their lowest ranks


def _ties(first: Array, second: Array, time: Array, ahead: Array, transfer: Array, breadth: Array) -> list[_Tie]:
    """A resistant line through each pair of clocks' samples: the medians of the outer thirds give its slope."""
    order = np.argsort(time, kind="stable")
    first, second, time, ahead, transfer, breadth = (c[order] for c in (first, second, time, ahead, transfer, breadth))
    pair, pairs = group_ids(first, second)
    samples, pivot = count_by(pair, pairs), median_by(pair, time, pairs)
    third = 3 * pair + 3 * ordinals(pair) // samples[pair]
    times, aheads = (median_by(third, column, 3 * pairs).reshape(pairs, 3) for column in (time, ahead))
    rise = aheads[:, 2] - aheads[:, 0]
    slope = rise / np.maximum(times[:, 2] - times[:, 0], 1)

    def fit(drift: Array) -> tuple[Array, Array]:
        level = ahead - np.rint(drift[pair] * (time - pivot[pair])).astype(np.int64)
        offset = median_by(pair, level, pairs)
        return offset, percentiles_by(pair, np.abs(level - offset[pair]), pairs, 68)[0]

    slope = np.where((samples >= _LEAST_SAMPLES_FOR_DRIFT) & (np.abs(slope) < _MOST_DRIFT), slope, 0)
    drift = np.where(np.abs(rise) > SIGMAS * np.maximum(fit(slope)[1], _LEAST_ERROR_NS), slope, 0)
    offset, error = fit(drift)
    # Too few samples have no spread. All that is sure then is that the members ran at the same time.
    error = np.maximum(
        np.where(samples < _LEAST_SAMPLES_FOR_SPREAD, np.maximum(error, min_by(pair, transfer, pairs)), error),
        _LEAST_ERROR_NS,
    )
    row = first_by(pair, pairs)
    columns = (first[row], second[row], offset, drift, pivot, error, median_by(pair, breadth, pairs))
    return [_Tie(*values) for values in zip(*(column.tolist() for column in columns), strict=True)]


def _spread(ties: list[_Tie], roots: list[int]) -> tuple[Array, ...]:
    """From each island's first root along the chains of ties with the least error.

    Narrow collectives are preferred: the ends of a wide one can differ steadily, which no spread reveals.
    """
    touching: dict[int, list[_Tie]] = defaultdict(list)
    for tie in ties:
        touching[tie.first].append(tie)
        touching[tie.second].append(tie)
    found = [(NONE, 0, 0.0, 0, 0)] * len(roots)
    for root in roots:
        pivot = touching[root][0].pivot_ns if touching[root] else 0
        waiting = [(0, 0, root, 0, 0.0)]
        while waiting:
            doubt, variance, clock, offset, drift = heapq.heappop(waiting)
            if found[clock][0] != NONE:
                continue
            found[clock] = (root, offset, drift, pivot, round(variance**0.5))
            for tie in touching[clock]:
                sign, other = (1, tie.second) if tie.first == clock else (-1, tie.first)
                if found[other][0] == NONE:
                    now = pivot + offset - (tie.offset_ns if sign < 0 else 0)
                    ahead = tie.offset_ns + round(tie.drift * (now - tie.pivot_ns))
                    costs = (doubt + (tie.error_ns * tie.breadth) ** 2, variance + tie.error_ns**2)
                    heapq.heappush(waiting, (*costs, other, offset + sign * ahead, drift + sign * tie.drift))
    return tuple(np.array(column) for column in zip(*found, strict=True))
