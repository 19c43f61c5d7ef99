"""Bounded summaries of the whole run for the report: the heat map, the delays and the most exposed collectives."""

import numpy as np

from commscope.analysis.blame import Blame
from commscope.analysis.joined import Joined
from commscope.analysis.run import optional
from commscope.analysis.slow_steps import StepTimes
from commscope.arrays import Array, argmin_by, count_by, distinct, first_by, group_ids, order_by, sum_by
from commscope.units import shorten
from commscope.visuals import Bin, ExposedCollective, HeatMap, HeatRow
from commscope.vocabulary import OPS

_MOST_ROWS, _OUTLIER_ROWS, _MOST_COLUMNS = 64, 12, 120
_DELAY_BINS = 30
_MOST_EXPOSED = 25


def heat_map(joined: Joined, blame: Blame | None, times: StepTimes) -> HeatMap | None:
    run, segments = joined.run, joined.run.tables.segments
    if not (run.exposed_ranks and run.slots):
        return None
    slots = np.arange(run.slots)
    if run.slots > _MOST_COLUMNS:
        slow = np.argsort(-times.excess_ns)[: min(np.count_nonzero(times.slow), _MOST_COLUMNS // 2)]
        slots = np.union1d(slow, np.linspace(0, run.slots - 1, _MOST_COLUMNS - len(slow)).astype(int))
    row, rows = _rows(joined, blame)
    shown = np.flatnonzero(np.isin(run.segment_slot, slots))
    cell = row[run.segment_member[shown]] * len(slots) + np.searchsorted(slots, run.segment_slot[shown])

    def means(values: Array, known: Array) -> list[list[int | None]]:
        ranks = sum_by(cell, known[shown], rows * len(slots))
        mean = np.where(ranks > 0, sum_by(cell, (values * known)[shown], len(ranks)) // np.maximum(ranks, 1), -1)
        return [[optional(value) for value in line] for line in mean.reshape(rows, -1).tolist()]

    segment = run.tables.places.segment
    matched = sum_by(segment, joined.waits.matched, len(segments)) > 0
    caused = np.zeros(len(segments), np.int64)
    if blame:
        own = blame.bookings.take(blame.bookings.origin >= 0)
        cells, count = group_ids(
            np.concatenate([own.origin, run.segment_member]), np.concatenate([own.slot, run.segment_slot])
        )
        caused = sum_by(cells[: len(own)], own.cost_ns, count)[cells[len(own) :]]
    exposed = means(segments.exposed_comm_ns, run.segment_known)
    waited = means(sum_by(segment, joined.waits.wait_ns, len(segments)), matched)
    delays = means(caused, np.full(len(segments), blame is not None))
    first, last, sizes = first_by(row, rows), len(row) - 1 - first_by(row[::-1], rows), count_by(row, rows)
    lines = [
        HeatRow(
            int(run.ranks[first[i]]),
            int(run.ranks[last[i]]),
            int(sizes[i]),
            run.hosts.at(first[i]) if run.hosts.at(first[i]) == run.hosts.at(last[i]) else None,
            exposed[i],
            waited[i],
            delays[i],
        )
        for i in range(rows)
    ]
    return HeatMap(slots.tolist(), lines)


def _rows(joined: Joined, blame: Blame | None) -> tuple[Array, int]:
    """Each member's row. With many ranks, culprits and the least and most exposed keep rows of their own."""
    run, count = joined.run, len(joined.run.ranks)
    host, hosts = group_ids(run.hosts.codes)
    place = np.argsort(order_by(first_by(host, hosts)[host]))
    if count <= _MOST_ROWS:
        return place, count
    exposed = np.argsort(sum_by(run.segment_member, run.tables.segments.exposed_comm_ns, count))
    culprits = [origin for origin in blame.origins if origin >= 0] if blame else []
    own = np.zeros(count, bool)
    own[[*culprits[:_OUTLIER_ROWS], *exposed[:2], *exposed[-2:]]] = True
    per_host = max(count // hosts, 1) if hosts > 1 else 1
    width = -(-count // (_MOST_ROWS - _OUTLIER_ROWS - 4) // per_host) * per_host
    return group_ids(place // width, np.where(own, place + 1, 0))


def delay_bins(delays_ns: Array) -> list[Bin]:
    if not len(delays_ns):
        return []
    high = int(delays_ns.max()) + 1
    low = min(max(int(delays_ns.min()), 1000), high // 2 + 1)
    edges = distinct(np.geomspace(low, high, _DELAY_BINS + 1).round().astype(np.int64))
    edges = np.concatenate([[0], edges]) if delays_ns.min() < edges[0] else edges
    counts = np.histogram(delays_ns, edges)[0]
    return [Bin(*values) for values in zip(edges[:-1].tolist(), edges[1:].tolist(), counts.tolist(), strict=True)]


def most_exposed(joined: Joined) -> list[ExposedCollective]:
    """One row a collective: its member with the most exposed time."""
    run, comms, waits = joined.run, joined.run.tables.comms, joined.waits
    exposed = run.tables.places.exposed_ns * run.comm_known
    worst = argmin_by(waits.meeting, -exposed, len(joined.meetings))
    worst = worst[exposed[worst] > 0]
    return [
        ExposedCollective(
            rank=int(run.ranks[run.comm_member[row]]),
            step=run.step_number(run.comm_slot[row]) if run.comm_slot[row] >= 0 else None,
            op=OPS[comms.op[row]],
            name=shorten(str(comms.name.at(row)), 200),
            group=joined.groups.at(row),
            annotation=comms.annotation.at(row),
            bytes=optional(comms.bytes[row]),
            duration_ns=int(comms.duration_ns[row]),
            exposed_ns=int(exposed[row]),
            wait_ns=int(waits.early_ns[row] * waits.held[row]) if waits.matched[row] else None,
            late_rank=int(run.ranks[run.comm_member[joined.meetings.last[waits.meeting[row]]]])
            if waits.matched[row]
            else None,
        )
        for row in worst[np.argsort(-exposed[worst], kind="stable")[:_MOST_EXPOSED]].tolist()
    ]
