"""Which steps are slow beside comparable ones, and which step is typical."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from commscope.analysis.join.run_tables import RunTables
from commscope.analysis.join.step_batches import step_batches, step_jobs
from commscope.analysis.metrics.step_waits import StepWaits
from commscope.analysis.reduce.tables import Doing
from commscope.columnar.columns import Labels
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
    order_by,
    sum_by,
)

# Noise alone passes a robust z-test in one short run of eight, so the excess must also matter.
_LEAST_Z, _LEAST_EXCESS, _LEAST_EXCESS_NS = 3.5, 0.10, 50_000
LEAST_COMPARABLE_STEPS = 3  # for their median to be a usual one
_LEVEL_SHIFT = 1 + 2 * _LEAST_EXCESS  # so that each later step would count as slow, with room for noise
_SIGMAS_PER_MAD = 1.4826  # for normal noise
_ALSO_GREW = 0.25  # of the most that any rank grew
_EXPLAINS_STEP = 0.5  # of a slow step's excess


class StepTimes(Struct, frozen=True):
    """By step."""

    duration_ns: Array
    typical: Array  # the index of the median comparable step; NONE if it is empty or there is none
    judged: Array  # whether it has enough comparable steps to be called slow
    slow: Array
    design: Array  # 0, or a number that it shares with the steps that differ from the usual ones as it does
    more_work_ns: Array  # how much longer than a typical one it should take

    @property
    def excess_ns(self) -> Array:
        level = self.duration_ns - self.more_work_ns
        excess: Array = np.where(self.typical >= 0, level - level[self.typical], 0)
        return excess

    @property
    def usual_ns(self) -> Array:
        """What each would have taken, had it been no slower than typical."""
        usual: Array = self.duration_ns - np.maximum(self.excess_ns, 0)
        return usual


def steps_doing(run: RunTables, doing: Doing) -> Array:
    """By step: whether some rank does that in it."""
    found: Array = run.ranks_by_step(run.tables.rank_steps.doing & doing.value > 0)[:-1] > 0
    return found


def _level_shift(duration_ns: Array) -> int:
    """The first of the steps that, to the end, are all much slower than all before. Those would pass for typical."""
    before, after = np.maximum.accumulate(duration_ns)[:-1], np.minimum.accumulate(duration_ns[::-1])[-2::-1]
    shifts = np.flatnonzero(after > _LEVEL_SHIFT * before) + 1
    return int(shifts[shifts >= LEAST_COMPARABLE_STEPS].min(initial=len(duration_ns)))


def _designs(run: RunTables, waits: StepWaits, phase: Array, duration_ns: Array) -> Array:
    """By step: 0, or a number for steps that differ by design, as the last of several accumulating steps does.

    Such a step runs other work on every rank than most steps do, and spends its extra time on that work. Either it
    comes again with the very same work, or it has other collectives too.
    """
    table, count = run.tables.rank_steps, run.step_count
    rows = np.flatnonzero(run.by_rank_step.step_index >= 0)
    step_index = run.by_rank_step.step_index[rows]
    series, series_count = group_ids(run.by_rank_step.rank_index[rows], phase[step_index])
    work = table.signature[rows]
    variant, variants = group_ids(series, work)
    repeats = count_by(variant, variants)[variant]
    # Of variants that are as common as each other, the quickest.
    order = order_by(-repeats, duration_ns[step_index])
    usual = order[first_by(series[order], series_count)][series]

    def on_every_rank(holds: Array) -> Array:
        found: Array = count_by(step_index[~holds], count) == 0
        return found

    def growth(ns: Array) -> Array:
        return sum_by(step_index, ns[rows] - ns[rows[usual]], count)

    program = run.by_rank_step.program[rows]
    stalls = table.idle_ns + table.exposed_copy_ns + waits.exposed_wait_ns
    is_work = growth(stalls) <= _EXPLAINS_STEP * growth(table.window_ns)
    recurs = on_every_rank(repeats > 1)
    by_design = on_every_rank(work != work[usual]) & is_work & (recurs | on_every_rank(program != program[usual]))
    # Where no work recurs, as with changing shapes, only the collectives can tell.
    key = sum_by(step_index, np.where(recurs[step_index], work, program), count)
    return np.where(by_design, 1 + group_ids(key)[0], 0)


def time_steps(run: RunTables, waits: StepWaits) -> StepTimes:
    """Iterations are like others of as much work only. With no compute recorded, a step spans its collectives."""
    rank_steps = run.tables.rank_steps
    counted = (run.by_rank_step.step_index >= 0) & (
        run.by_rank_step.has_exposure if run.exposed_ranks else run.by_timeline.has_comm[rank_steps.timeline]
    )
    step_index = run.by_rank_step.step_index[counted]
    ranks = count_by(step_index, run.step_count)
    duration = (sum_by(step_index, rank_steps.window_ns[counted], run.step_count) + ranks // 2) // np.maximum(ranks, 1)
    batches = step_batches(run)
    phases = 2 * Labels.of(batch.work_class if batch else "" for batch in batches).codes
    phases += steps_doing(run, Doing.EVALUATION)
    phases = group_ids(phases, step_jobs(run))[0]
    design = _designs(run, waits, phases, duration)
    peer_class, count = group_ids(np.where(duration > 0, phases, -1 - np.arange(run.step_count)), design)
    # A later chunk of a prompt attends to more. If no marker says how much, what every rank computes is no delay.
    is_chunk = np.array([bool(batch and batch.has_prefill and batch.attention is None) for batch in batches], bool)
    work = np.where(is_chunk & (ranks > 0), min_by(step_index, rank_steps.compute_ns[counted], run.step_count), 0)
    work -= median_by(peer_class, work, count)[peer_class]
    level = duration - work
    usual = np.arange(run.step_count) < (_level_shift(level) if count == 1 else run.step_count)
    median, peers = (
        median_by(peer_class[usual], level[usual], count)[peer_class],
        count_by(peer_class, count)[peer_class],
    )
    excess = level - median
    sigma = _SIGMAS_PER_MAD * median_by(peer_class[usual], np.abs(excess[usual]), count)[peer_class]
    judged = peers >= LEAST_COMPARABLE_STEPS
    real = excess - sum_by(step_index, waits.start_skew_ns[counted], run.step_count) // np.maximum(ranks, 1)
    slow = judged & (real > _LEAST_Z * sigma) & (real > np.maximum(_LEAST_EXCESS * median, _LEAST_EXCESS_NS))
    typical = np.where(peers > 1, argmin_by(peer_class, np.abs(excess), count)[peer_class], NONE)
    return StepTimes(duration, typical, judged, slow, design, work)


def beside_typical(run: RunTables, times: StepTimes, own: Array) -> tuple[Array, Array]:
    """Of these rank steps, those whose rank has its typical step too; and that step's rank step for each."""
    own = own[run.by_rank_step.has_exposure[own]]
    known = np.flatnonzero(run.by_rank_step.step_index >= 0)
    wanted = (run.by_rank_step.rank_index[own], times.typical[run.by_rank_step.step_index[own]])
    usual = lookup((run.by_rank_step.rank_index[known], run.by_rank_step.step_index[known]), wanted)
    return own[usual >= 0], known[usual[usual >= 0]]


def lone_stalls(run: RunTables, times: StepTimes) -> Array:
    """The rank steps in which one rank's own time, and no other's, grew enough to make the step slow."""
    own, usual = beside_typical(run, times, np.flatnonzero(np.append(times.slow, False)[run.by_rank_step.step_index]))
    step_index, growth = run.by_rank_step.step_index[own], run.by_rank_step.own_ns[own] - run.by_rank_step.own_ns[usual]
    grew = growth > _ALSO_GREW * max_by(step_index, growth, run.step_count)[step_index]
    lone = (
        grew
        & (count_by(step_index[grew], run.step_count) == 1)[step_index]
        & (growth >= _EXPLAINS_STEP * times.excess_ns[step_index])
    )
    stalls: Array = own[lone]
    return stalls
