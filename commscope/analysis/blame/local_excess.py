"""Compares each block of local work with the same work on the other ranks, in the same step."""

from __future__ import annotations

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from commscope.analysis.blame.peer_classes import Blocks, find_blocks
from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.join.run_tables import RunTables
from commscope.analysis.metrics.slow_steps import StepTimes
from commscope.analysis.reduce.tables import WaitKind
from commscope.columnar.columns import Columns, constant, lean
from commscope.columnar.groupby import (
    NONE,
    Array,
    count_by,
    group_ids,
    max_by,
    median_by,
    min_by,
    percentile,
    percentiles_by,
    sum_by,
)

# An excess counts if it is past both the noise and a least share of the same work. Past the most share it always does.
_LEAST_SHARE, _LEAST_IDLE_SHARE, MOST_SHARE = 0.04, 0.10, 0.30
_LEAST_NS = 10_000  # about the jitter of one launch
_LEAST_BLOCKS = 6  # to estimate a device's own noise
_TELLING_STEPS = 4  # more of the same steps make a device no more surely slow, since its noise may recur too
_FEW_PEERS = 4  # with fewer, one straggler distorts their spread
_LEAST_STEPS_FOR_NOISE = 3  # to tell how much a rank varies from step to step
_MOSTLY = 0.5  # of the steps, and of the ranks
_PPM = 1_000_000  # shares as whole numbers, for the integer percentiles
_MOST_NOISE_SAMPLES = 500_000  # more would cost time and change nothing


class PeerExcess(Columns, frozen=True):
    """By node. Each figure is the node's part of its block's."""

    peer_class: Array  # nodes of the same work share this; NONE if there is none
    # How much longer it took than the peers' median, where that is more than noise.
    compute_ns: Array
    copy_ns: Array
    idle_ns: Array
    faint_ns: Array  # extra compute that is within the noise, and so counts only on a device that is slow throughout
    # What to add to its work, and what share to its idle time: with stragglers levelled, and cut to the peers' median.
    levelled_ns: Array
    levelled_idling: Array
    fixed_ns: Array
    fixed_idling: Array

    @property
    def excess_ns(self) -> Array:
        total: Array = self.compute_ns + self.copy_ns + self.idle_ns
        return total

    def with_slow_devices(self, run: RunTables, slow_devices: Array) -> PeerExcess:
        if not len(slow_devices):
            return self
        is_slow = np.isin(run.by_rank_step.rank_index, slow_devices)[run.tables.nodes.rank_step]
        return self.replace(compute_ns=self.compute_ns + self.faint_ns * is_slow)


class Paces(Columns, frozen=True):
    """By rank: sums over its blocks of their compute over the usual, of the usual, and of their products."""

    rank_index: Array
    blocks: Array
    over: Array
    usual: Array
    over_over: Array
    over_usual: Array
    usual_usual: Array

    @staticmethod
    def of(rank_index: Array, over_ns: Array, usual_ns: Array, count: int) -> Paces:
        rows = np.flatnonzero(usual_ns > 0)
        own, over, usual = rank_index[rows], over_ns[rows].astype(float), usual_ns[rows].astype(float)
        products = (
            np.bincount(own, a * b, count)
            for a, b in ((over, 1), (usual, 1), (over, over), (over, usual), (usual, usual))
        )
        return Paces(np.arange(count), count_by(own, count), *products)

    def slow_devices(self, count: int, steps: int) -> Array:
        """An excess that noise hides in each block stands out in their sum, if it is steady."""
        sums = Paces(*(sum_by(self.rank_index, column, count) for column in astuple(self)))
        total, known = np.maximum(sums.usual, 1), sums.blocks > 0
        share = sums.over / total
        error = (
            np.sqrt((sums.over_over - 2 * share * sums.over_usual + share**2 * sums.usual_usual).clip(min=0)) / total
        )
        error *= np.sqrt(max(steps / _TELLING_STEPS, 1))
        lead = share - (percentile(share[known], 50) if known.any() else 0)
        return np.flatnonzero((sums.blocks >= _LEAST_BLOCKS) & (lead > np.maximum(_LEAST_SHARE, sigmas(count) * error)))


def sigmas(comparisons: int) -> float:
    """How far out the worst of so many healthy samples may lie, with room to spare: 4 for 100, 6.7 for 10 million."""
    return float(np.sqrt(2 * np.log(max(comparisons, 2))) + 1)


def compare_with_peers(job: MatchedJob, times: StepTimes) -> tuple[PeerExcess, Paces]:
    run, nodes = job.run, job.run.tables.nodes
    blocks = find_blocks(job, times)
    block, count, peer_class, classes, kind = (
        blocks.of_node,
        len(blocks),
        blocks.peer_class,
        blocks.classes,
        blocks.kind,
    )
    sizes, rank_index = count_by(peer_class, classes), run.by_rank_step.rank_index[blocks.rank_step]
    noise = _Noise(rank_index, kind, (sizes < _FEW_PEERS)[peer_class], len(run.steps_here), run.step_count)
    levelled, levelled_idling, fixed, fixed_idling = np.zeros((4, len(nodes)), np.float32)
    usual_so_far, excesses = np.zeros(classes, np.int64), []
    for measure in ("compute", "copy", "idle"):
        within, before = _parts(job, measure)
        if measure == "copy" and not within.any():
            excesses.append(constant(0, len(nodes), np.float32))
            continue
        total = sum_by(block, within + before, count)
        whole = np.maximum(total, 1).astype(np.float32)
        if measure == "idle":
            total = np.maximum(total - _common_loader_waits(run, blocks), 0)
        usual = median_by(peer_class, total, classes)
        usual_so_far += usual
        # Compute can be rebalanced but not removed; a fault in a copy vanishes; and any gap may itself be a wait.
        if measure == "compute":
            ideal = sum_by(peer_class, total, classes) / sizes
        else:
            ideal = usual if measure == "copy" else min_by(peer_class, total, classes)
        over = (total - usual[peer_class]).astype(np.float32)
        if measure == "compute":
            over = _beside_other_stages(run, blocks, total, over)
        scale, least = (usual_so_far, _LEAST_IDLE_SHARE) if measure == "idle" else (usual, _LEAST_SHARE)
        counted = noise.stands_out(over, scale.astype(np.float32)[peer_class], least)
        within, before = within.astype(np.float32), np.asarray(before, np.float32)
        excesses.append(lean((over * counted / whole)[block] * (within + before)))
        if measure == "compute":
            paces = Paces.of(rank_index, over, (usual * (sizes > 1))[peer_class], len(run.ranks))
            faint = (np.maximum(over, 0) * ~counted / whole)[block] * within
        for work, idling, change in (
            (levelled, levelled_idling, (ideal[peer_class] - total).astype(np.float32)),
            (fixed, fixed_idling, -np.maximum(over, 0)),
        ):
            share = (change / whole)[block]
            if measure == "idle":
                idling += share
            else:
                work += share * within
    node_class = np.where((sizes > 1)[peer_class], peer_class, NONE)[block]
    peer_excess = PeerExcess(
        node_class, excesses[0], excesses[1], excesses[2], faint, levelled, levelled_idling, fixed, fixed_idling
    )
    return peer_excess, paces


def _beside_other_stages(run: RunTables, blocks: Blocks, compute_ns: Array, over_ns: Array) -> Array:
    """Work that no other role has in that form is judged by its step's total, beside ranks with the same kernels."""
    own, rank_step, role = blocks.peer_class, blocks.rank_step, blocks.role
    if not np.any(role[run.by_rank_step.step_index >= 0] != role[0]):
        return over_ns
    unique = (min_by(own, role[rank_step], blocks.classes) == max_by(own, role[rank_step], blocks.classes))[own]
    steps, nodes = len(run.tables.rank_steps), run.tables.nodes
    same, count = group_ids(
        run.by_rank_step.step_index, sum_by(nodes.rank_step, nodes.signature * ~nodes.is_comm, steps)
    )
    total = sum_by(rank_step, compute_ns, steps)
    mixed = (min_by(same, role, count) != max_by(same, role, count))[same] & (run.by_rank_step.step_index >= 0)
    left = total - median_by(same, total, count)[same] - sum_by(rank_step, over_ns, steps)
    share = np.maximum(left, 0) * mixed / np.maximum(sum_by(rank_step, compute_ns * unique, steps), 1)
    result: Array = over_ns + (share[rank_step] * compute_ns * unique).astype(np.float32)
    return result


def _parts(job: MatchedJob, measure: str) -> tuple[Array, Array | int]:
    """How much of a measure lies within each node, and how much in the gap before it."""
    nodes = job.run.tables.nodes
    if measure == "idle":
        return job.inner_idle_ns, np.maximum(nodes.gap_ns, 0)
    return nodes.compute_ns if measure == "compute" else nodes.copy_ns, 0


def _common_loader_waits(run: RunTables, blocks: Blocks) -> Array | int:
    """By block. A quicker loader would fill its queue and never be waited for, so if most wait, none is slower."""
    waits = run.tables.host_waits
    waits = waits.take((waits.kind == WaitKind.LOADER) & (waits.waited_ns > 0))
    rank_index = run.by_rank_step.rank_index[run.tables.nodes.rank_step[waits.next_node]]
    is_bound = count_by(rank_index, len(run.ranks)) >= _MOSTLY * len(run.steps_here)
    if np.count_nonzero(is_bound) <= _MOSTLY * len(run.ranks):
        return 0
    usual = median_by(rank_index, waits.waited_ns, len(run.ranks))[rank_index]
    return sum_by(blocks.of_node[waits.next_node], np.minimum(waits.waited_ns, usual), len(blocks))


class _Noise(Struct, frozen=True):
    """By block."""

    rank_index: Array
    kind: Array
    few_peers: Array
    steps: int  # that the blocks are of
    run_steps: int

    def stands_out(self, excess_ns: Array, scale_ns: Array, least_share: float) -> Array:
        share = excess_ns / np.maximum(scale_ns, 1)
        suspects: Array = (excess_ns > _LEAST_NS) & (share > least_share)
        doubtful = np.flatnonzero(suspects & (share <= MOST_SHARE))
        if len(doubtful):
            bar = sigmas(len(share) * max(self.run_steps, 1) // max(self.steps, 1))
            suspects[doubtful] = share[doubtful] > bar * self._spread(share)[self.kind[doubtful]]
        return suspects

    def _spread(self, share: Array) -> Array:
        """One standard deviation for each kind of work, by the lesser of two measures.

        A lasting straggler widens the spread among few peers, but not that of each rank from step to step.
        """
        rows = np.flatnonzero(self.rank_index % (len(share) // _MOST_NOISE_SAMPLES * 2 + 1) == 0)
        kind, kinds = self.kind[rows], int(self.kind.max()) + 1
        ppm = (share[rows].clip(-1, 1) * _PPM).astype(np.int64)
        (spread,) = percentiles_by(kind, np.abs(ppm), kinds, 68)
        few_peers = sum_by(kind, self.few_peers[rows], kinds) > 0
        if self.steps < _LEAST_STEPS_FOR_NOISE:
            return np.where(few_peers, 0, spread) / _PPM
        own, count = group_ids(kind, self.rank_index[rows])
        (over_steps,) = percentiles_by(kind, np.abs(ppm - median_by(own, ppm, count)[own]), kinds, 68)
        least: Array = np.minimum(spread, over_steps) / _PPM
        return least
