"""Which blocks of local work are the same work on different ranks."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.join.run_tables import RunTables
from commscope.analysis.metrics.slow_steps import StepTimes, lone_stalls
from commscope.analysis.reduce.tables import Nodes
from commscope.columnar.groupby import (
    Array,
    argmin_by,
    count_by,
    first_by,
    group_ids,
    max_by,
    median_by,
    order_by,
    ordinals,
    run_starts,
    scramble,
    sum_by,
)
from commscope.model.batches import work_class

_OTHER_TIER = 1.3  # times as long; a backward pass takes about twice its forward, and noise far less


class Blocks(Struct, frozen=True):
    """The local work between two collective launches is one block, however many nodes it has."""

    of_node: Array
    rank_step: Array
    peer_class: Array  # blocks of one step that are the same work share this
    classes: int
    kind: Array  # likewise, but the same in every step
    role: Array  # by rank step: those that call the same collectives share this

    def __len__(self) -> int:
        return len(self.rank_step)


def find_blocks(job: MatchedJob, times: StepTimes) -> Blocks:
    run, nodes, role = job.run, job.run.tables.nodes, _roles(job)
    block, count = _blocks(nodes)
    first = first_by(block, count)
    rank_step = nodes.rank_step[first]
    step_index, kind = run.by_rank_step.step_index[rank_step], _kinds(run, role, block, first)
    # A rank that prefills is no peer of one that decodes meanwhile, nor is one with a larger batch.
    phase = run.tables.rank_steps.marker.rename(work_class).codes[rank_step]
    peer_class, classes = group_ids(np.where(step_index >= 0, step_index, -1 - rank_step), kind, phase)
    if len(stalls := lone_stalls(run, times)):
        peer_class, classes = group_ids(_or_other_steps(run, stalls, times, first, peer_class, kind))
    return Blocks(block, rank_step, peer_class.astype(np.int32), classes, kind, role)


def _roles(job: MatchedJob) -> Array:
    """Two middle stages of a pipeline may send and receive in the same order, but in other directions."""
    run, rows = job.run, np.flatnonzero(job.is_pair)
    rank, collective = run.ranks[run.by_comm.rank_index[rows]], job.waits.collective[rows]
    partner = np.where(
        job.waits.matched[rows],
        sum_by(collective, rank, len(job.collectives))[collective] - rank,
        run.tables.comms.peer[rows],
    )
    rank_step = run.tables.places.rank_step[rows]
    directions = sum_by(rank_step, scramble(2 * ordinals(rank_step) + (partner > rank)), len(run.tables.rank_steps))
    return group_ids(run.by_rank_step.program + directions)[0].astype(np.int32)


def _blocks(nodes: Nodes) -> tuple[Array, int]:
    alone = nodes.is_comm | (nodes.position < 0)
    if alone.all():
        return np.arange(len(nodes), dtype=np.int32), len(nodes)
    block, count = group_ids(
        nodes.rank_step, alone, nodes.is_side, np.where(alone, np.arange(len(nodes)), nodes.position)
    )
    return block.astype(np.int32), count


def _kinds(run: RunTables, role: Array, block: Array, first: Array) -> Array:
    """Blocks are alike if they hold the same kernels for the same time in their step.

    So are those at the same place among the same collectives, whatever they hold: a straggler may run other kernels.
    """
    nodes, count = run.tables.nodes, len(first)
    rank_step, position = nodes.rank_step[first], nodes.position[first]
    step_index = run.by_rank_step.step_index[rank_step]
    # Where compute was not recorded, a gap is all of the work between two collectives, and depends on the role.
    signature, _ = group_ids(
        sum_by(block, nodes.signature, count) + (scramble(role) * ~run.by_rank_step.has_exposure)[rank_step]
    )
    in_step = run.by_rank_step.step_index >= 0
    if group_ids(run.by_rank_step.step_index[in_step], role[in_step])[1] > run.step_count:
        signature = _in_tiers(role[rank_step], rank_step, signature, sum_by(block, nodes.compute_ns, count))
    kind, _ = group_ids(signature, ordinals(rank_step, signature))
    del signature
    placed = np.flatnonzero(position >= 0)
    if len(placed):
        sort = 2 * nodes.is_comm[first[placed]] + nodes.is_side[first[placed]]
        place, places = group_ids(step_index[placed], role[rank_step[placed]], sort, position[placed])
        variant, variants = group_ids(place, kind[placed])
        commonest = argmin_by(place, -count_by(variant, variants)[variant] * (kind.max() + 1) + kind[placed], places)
        kind[placed] = kind[placed][commonest][place]
    return kind.astype(np.int32)


def _in_tiers(rank_role: Array, rank_step: Array, signature: Array, compute_ns: Array) -> Array:
    """Signatures split by how long their blocks usually take, for ranks that do their work in different orders.

    Forward and backward may run kernels of the same names, and each pipeline stage interleaves them in its own way.
    Only stages with as many blocks in each tier are known to do the same work.
    """
    role, _ = group_ids(rank_role, signature)
    place, places = group_ids(role, ordinals(rank_step, signature))
    first, usual = first_by(place, places), median_by(place, compute_ns, places)
    order = order_by(role[first], usual)
    own, usual = role[first[order]], usual[order]
    opens = run_starts(own)
    steps_up = np.cumsum(~opens & (usual > _OTHER_TIER * np.roll(usual, 1)))
    tier = np.empty(places, np.int64)
    tier[order] = steps_up - np.maximum.accumulate(steps_up * opens)
    roles = int(role.max()) + 1
    profile = sum_by(role[first], scramble(tier + 1), roles) * (max_by(role[first], tier, roles) > 0)
    return group_ids(signature, group_ids(profile)[0][role], tier[place])[0]


def _or_other_steps(
    run: RunTables, stalls: Array, times: StepTimes, first: Array, peer_class: Array, kind: Array
) -> Array:
    """A rank with a role of its own, such as a pipeline's only first stage, has no peer for some of its work.

    Where it alone made a step slow, that work is set beside the same in its usual steps.
    """
    step_index, rank_index, nodes = run.by_rank_step.step_index, run.by_rank_step.rank_index, run.tables.nodes
    pooled = (
        np.isin(rank_index, rank_index[stalls]) & (step_index >= 0) & times.judged[step_index] & ~times.slow[step_index]
    )
    pooled[stalls] = True
    rows = np.flatnonzero((np.bincount(peer_class)[peer_class] == 1) & pooled[nodes.rank_step[first]])
    own = nodes.take(first[rows])
    place = np.where(own.position < 0, -1 - kind[rows], 4 * own.position + 2 * own.is_comm + own.is_side)
    peer_class = peer_class.copy()
    peer_class[rows] = (
        len(peer_class) + group_ids(rank_index[own.rank_step], times.typical[step_index[own.rank_step]], place)[0]
    )
    return peer_class
