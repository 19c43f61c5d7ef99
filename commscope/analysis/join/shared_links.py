"""Transfers that run at once share their link. A busy link moves as much either way, so they are put in a queue."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from commscope.analysis.join.matching.collectives import Matching
from commscope.analysis.join.run_tables import RunTables
from commscope.analysis.join.wait_split import Collectives, Waits
from commscope.columnar.columns import lean
from commscope.columnar.groupby import NONE, Array, count_by, group_ids, max_by, min_by, order_by, run_starts, sum_by
from commscope.columnar.intervals import Axis
from commscope.model.vocabulary import ALL_TO_ALL, P2P, POINT_TO_POINT

_SLIGHT = 0.05  # of its duration; a shorter overlap is only a ragged end


class SharedLinks(Struct, frozen=True):
    # Pairs of communication events on one link, in the order that they ended.
    comm: Array
    after: Array
    queued_ns: Array  # from the later one's start to the earlier one's end, if they overlapped
    slack_ns: Array  # or else from that end to its start
    # By communication event.
    delayed_ns: Array  # how long its collective queued after the last member had arrived
    transfer_ns: Array  # the time that it had the link, in that queue
    fair_ns: Array  # or its part by size of the time that it shared
    busy_ns: Array  # likewise, by its own rank's spans. gloo's members end apart, and the queue then adds up to less
    is_shared: Array

    @staticmethod
    def of(run: RunTables, matching: Matching, collectives: Collectives, waits: Waits) -> SharedLinks:
        """A rank's collectives in one group use one link, and in a CPU run all do. Sends go both ways at once."""
        comms = run.tables.comms
        link, links = group_ids(comms.timeline, np.where(run.by_comm.on_cpu, NONE, matching.group))
        uses = ~np.isin(comms.op, POINT_TO_POINT) & (comms.direction != P2P) & waits.held
        # On one stream they queue already.
        streams = max_by(link[uses], comms.stream.codes[uses], links) + max_by(
            link[uses], -comms.stream.codes[uses], links
        )
        rows = np.flatnonzero(uses & ((streams > 0) & (count_by(link[uses], links) > 1))[link])
        last = collectives.last[waits.collective[rows]]
        ended = matching.clocks.align(run.by_comm.rank_index[last], comms.start_ns[last] + comms.duration_ns[last])
        rows = rows[order_by(link[rows], ended, waits.collective[rows])]
        follows = np.flatnonzero(~run_starts(link[rows]))
        comm, after = rows[follows], rows[follows - 1]
        overlap = np.minimum(comms.end_ns[after] - comms.start_ns[comm], comms.duration_ns[comm])
        delayed = max_by(waits.collective[comm], overlap - waits.wait_ns[comm], len(collectives)).clip(min=0)
        delayed = np.minimum(delayed, collectives.transfer_ns)[waits.collective]
        queued = np.clip(overlap, 0, waits.wait_ns[comm] + delayed[comm])
        transfer = np.maximum(comms.duration_ns - waits.wait_ns - delayed, 0)
        is_even = waits.matched & (comms.op != ALL_TO_ALL)  # the members of an all-to-all each have their own transfer
        transfer = np.where(is_even, np.minimum(transfer, collectives.transfer_ns[waits.collective]), transfer)

        # Transfers that overlap, one after another, keep the link busy. They shared that time by their sizes.
        joins = np.zeros(len(comms), bool)
        joins[comm] = delayed[comm] > _SLIGHT * comms.duration_ns[comm]
        busy, size = np.cumsum(~joins[rows]) - 1, comms.bytes[rows].astype(float)
        count = int(busy.max(initial=NONE)) + 1
        fair, is_shared = transfer.astype(float), np.zeros(len(comms), bool)
        is_shared[rows] = count_by(busy, count)[busy] > 1
        by_size = sum_by(busy, transfer[rows], count)[busy] * size / np.maximum(sum_by(busy, size, count), 1)[busy]
        fair[rows] = np.where(min_by(busy, size, count)[busy] > 0, by_size, transfer[rows])
        fair = fair if is_shared.any() else transfer
        spans = _by_own_spans(run, waits, link, np.flatnonzero(is_shared), fair) if is_shared.any() else fair
        slack = np.maximum(-overlap, 0)
        return SharedLinks(comm, after, queued, slack, lean(delayed), transfer, fair, spans, is_shared)

    def faster_by(self, factor: float) -> Array:
        """The change in each transfer. The faster a link, the less is shared, and the more each takes its fair part."""
        fairness = min(max(factor - 1, 0), 1)
        change: Array = (self.fair_ns * fairness + self.transfer_ns * (1 - fairness)) / factor - self.transfer_ns
        return change


def _by_own_spans(run: RunTables, waits: Waits, link: Array, rows: Array, fair_ns: Array) -> Array:
    """These events ran at once. They share, by size, the time from their first start to their last end."""
    comms, ns, (link, links) = run.tables.comms, fair_ns.astype(float), group_ids(link[rows])
    starts, ends, sizes = (comms.start_ns + waits.wait_ns)[rows], comms.end_ns[rows], comms.bytes[rows]
    axis = Axis.of(link, starts, ends, links)
    busy = axis.cover(link, starts, ends)
    own = np.searchsorted(busy.ends, axis.place(link, ends)).clip(max=len(busy.ends) - 1)
    total, least = sum_by(own, sizes, len(busy.ends)), min_by(own, sizes, len(busy.ends))
    ns[rows] = np.where(least[own] > 0, ((busy.ends - busy.starts) / np.maximum(total, 1))[own] * sizes, ns[rows])
    return ns
