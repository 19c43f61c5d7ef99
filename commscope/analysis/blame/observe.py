"""What blame needs of some steps, before and after the whole run has shown what is usual."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from commscope.analysis.blame.critical_path import Delays, attribute, walk_back
from commscope.analysis.blame.excess_table import Excesses, device_excess
from commscope.analysis.blame.hidden_barriers import with_hidden_barriers
from commscope.analysis.blame.local_excess import Paces, PeerExcess, compare_with_peers
from commscope.analysis.blame.transfer_excess import (
    TransferClasses,
    Transfers,
    TransferTimes,
    UsualTransfers,
    compare_transfers,
)
from commscope.analysis.blame.unmatched_waits import find_unmatched_waits, without_echoes
from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.join.run_tables import RunTables
from commscope.analysis.metrics.slow_steps import StepTimes
from commscope.columnar.columns import Columns
from commscope.columnar.groupby import NONE, Array, argmin_by, gather, group_ids, median_by, min_by, sum_by
from commscope.columnar.merging import Mergeable

_MINOR_WORK = 0.02  # of a rank's longest piece of work; a shorter one is mostly noise


class Measures(Mergeable, frozen=True):
    """They add up over steps."""

    paces: Paces
    transfers: TransferTimes
    hidden_barriers: int


class Norms(Struct, frozen=True):
    """Decided once, over the whole run."""

    times: StepTimes
    slow_devices: Array
    transfers: UsualTransfers

    @staticmethod
    def of(run: RunTables, measures: Measures, times: StepTimes) -> Norms:
        return Norms(
            times, measures.paces.slow_devices(len(run.ranks), run.step_count), UsualTransfers.of(measures.transfers)
        )


class Blame(Struct, frozen=True):
    """Work and transfers beside their usual lengths."""

    peer_excess: PeerExcess
    transfers: Transfers
    path: Array


class Compared(Struct, frozen=True):
    """All of a Blame that needs no other step."""

    peer_excess: PeerExcess
    classes: TransferClasses
    path: Array

    @staticmethod
    def of(job: MatchedJob, times: StepTimes) -> tuple[MatchedJob, Compared, Measures]:
        """The job gains the barriers that its trace does not record."""
        peer_excess, paces = compare_with_peers(job, times)
        job, barriers = with_hidden_barriers(job, peer_excess)
        peer_excess = compare_with_peers(job, times)[0] if barriers else peer_excess
        classes, transfers = TransferClasses.of(job)
        return job, Compared(peer_excess, classes, walk_back(job)), Measures(paces, transfers, barriers)

    def judged(self, job: MatchedJob, norms: Norms) -> Blame:
        peer_excess = self.peer_excess.with_slow_devices(job.run, norms.slow_devices)
        return Blame(peer_excess, compare_transfers(job, self.classes, norms.transfers), self.path)


class WorkCounts(Columns, frozen=True):
    """Of ranks with hot experts."""

    rank_index: Array
    pieces: Array
    slow: Array  # how many of those took longer than on its peers


class Observations(Mergeable, frozen=True):
    """What the choice of culprits needs. They add up over steps."""

    delays: Delays  # on the critical path
    is_inferred: Array  # by delay: it was found behind unmatched collectives
    excesses: Excesses
    device_excess: Delays
    hot_work: WorkCounts


def observe(job: MatchedJob, blame: Blame, norms: Norms, hot: Sequence[int], number: int) -> Observations:
    """`hot` are rank indexes, and `number` is the slice's."""
    delays = attribute(job, blame.peer_excess, blame.transfers, blame.path)
    unmatched = find_unmatched_waits(job, blame.peer_excess, norms.times, delays)
    delays = without_echoes(Delays.concat([delays.take(~np.isin(delays.node, unmatched.node)), unmatched]))
    delays, of_devices = (
        _placed(job, blame.peer_excess, own, number)
        for own in (delays, device_excess(job, blame.peer_excess, norms.slow_devices))
    )
    counts = np.array([(origin, *_pieces_of_work(job, blame, origin)) for origin in hot], int).reshape(-1, 3)
    excesses = Excesses.of(job, blame.peer_excess, blame.transfers)
    return Observations(delays, np.isin(delays.node, unmatched.node), excesses, of_devices, WorkCounts(*counts.T))


def _placed(job: MatchedJob, peer_excess: PeerExcess, delays: Delays, number: int) -> Delays:
    """A delay's peer is the median one of those whose same work had the least excess."""
    run, nodes, own = job.run, job.run.tables.nodes, job.run.tables.nodes.take(delays.node)
    classes, wanted = np.unique(peer_excess.peer_class[delays.node], return_inverse=True)
    rows = np.flatnonzero(np.isin(peer_excess.peer_class, classes[classes >= 0]))
    ids, (block, blocks) = (
        np.searchsorted(classes, peer_excess.peer_class[rows]),
        group_ids(peer_excess.peer_class[rows], nodes.rank_step[rows]),
    )
    excess = sum_by(block, peer_excess.excess_ns[rows], blocks)[block].astype(np.int64)
    took = sum_by(block, nodes.duration_ns[rows] + nodes.gap_ns[rows], blocks)[block]
    usual = excess == min_by(ids, excess, len(classes))[ids]
    rows, ids, took = rows[usual], ids[usual], took[usual]
    nearest = argmin_by(ids, np.abs(took - median_by(ids, took, len(classes))[ids]), len(classes))
    peer = gather(run.by_rank_step.rank_index[nodes.rank_step[rows]], nearest)[wanted]
    return delays.replace(
        slice=np.full(len(delays), number),
        rank_step=run.steps.row[own.rank_step],
        start_ns=own.start_ns - own.gap_ns,
        end_ns=own.start_ns + own.duration_ns,
        peer=np.where(peer == delays.origin, NONE, peer),
    )


def _pieces_of_work(job: MatchedJob, blame: Blame, origin: int) -> tuple[int, int]:
    nodes = job.run.tables.nodes
    rows = np.flatnonzero((job.run.by_rank_step.rank_index == origin)[nodes.rank_step])
    if len(pieces := nodes.compute_ns[rows][nodes.compute_ns[rows] > 0]):
        # Experts can dwarf all other work, and only that other work can show a slow device.
        rows = rows[nodes.compute_ns[rows] >= min(_MINOR_WORK * pieces.max(), np.median(pieces))]
    return len(rows), int(np.count_nonzero(blame.peer_excess.compute_ns[rows] > 0))
