"""Which steps are slow beside their like, and which step is typical."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from commscope.analysis.joined import Joined
from commscope.analysis.run import Run
from commscope.analysis.tails import start_skews_ns
from commscope.arrays import NONE, Array, argmin_by, count_by, group_ids, lookup, max_by, median_by, sum_by
from commscope.columns import Labels
from commscope.steps import serving_phase

# Noise alone passes a robust z-test in one short run of eight, so the excess must also matter.
_LEAST_Z, _LEAST_EXCESS, _LEAST_EXCESS_NS = 3.5, 0.10, 50_000
LEAST_LIKE_STEPS = 3


@dataclass(frozen=True)
class StepTimes:
    """By slot."""

    duration_ns: Array
    typical: Array  # the slot of the median step of its like; NONE if it is empty or has no like
    judged: Array  # whether it has enough like steps to be called slow
    slow: Array

    @property
    def excess_ns(self) -> Array:
        excess: Array = np.where(self.typical >= 0, self.duration_ns - self.duration_ns[self.typical], 0)
        return excess


def _level_shift(duration_ns: Array) -> int:
    """The first of the steps that, to the end, are all much slower than all before. Those would pass for typical."""
    before, after = np.maximum.accumulate(duration_ns)[:-1], np.minimum.accumulate(duration_ns[::-1])[-2::-1]
    shifts = np.flatnonzero(after > (1 + 2 * _LEAST_EXCESS) * before) + 1
    return int(shifts[shifts >= LEAST_LIKE_STEPS].min(initial=len(duration_ns)))


def time_steps(joined: Joined) -> StepTimes:
    """Prefills are like others of the same length only. Without any compute recorded, a step spans its collectives."""
    run, segments = joined.run, joined.run.tables.segments
    counted = (run.segment_slot >= 0) & (run.segment_known if run.exposed_ranks else run.has_comm[segments.timeline])
    slot = run.segment_slot[counted]
    ranks = count_by(slot, run.slots)
    duration = (sum_by(slot, segments.window_ns[counted], run.slots) + ranks // 2) // np.maximum(ranks, 1)
    phases = Labels.of(str(serving_phase(name or "")) for name in segments.marker[run.slot_segment].tolist())
    like, count = group_ids(np.where(duration > 0, phases.codes, -1 - np.arange(run.slots)))
    usual = np.arange(run.slots) < (_level_shift(duration) if count == 1 else run.slots)
    median, peers = median_by(like[usual], duration[usual], count)[like], count_by(like, count)[like]
    excess = duration - median
    sigma = 1.4826 * median_by(like[usual], np.abs(excess[usual]), count)[like]
    judged = peers >= LEAST_LIKE_STEPS
    skewed, wait = start_skews_ns(joined)
    real = excess - sum_by(run.comm_slot[skewed] + 1, wait, run.slots + 1)[1:] // np.maximum(ranks, 1)
    slow = judged & (real > _LEAST_Z * sigma) & (real > np.maximum(_LEAST_EXCESS * median, _LEAST_EXCESS_NS))
    return StepTimes(duration, np.where(peers > 1, argmin_by(like, np.abs(excess), count)[like], NONE), judged, slow)


def beside_typical(run: Run, times: StepTimes, own: Array) -> tuple[Array, Array]:
    """Of these segments, those whose rank has its typical step too; and that step's segment for each."""
    own = own[run.segment_known[own]]
    known = np.flatnonzero(run.segment_slot >= 0)
    wanted = (run.segment_member[own], times.typical[run.segment_slot[own]])
    usual = lookup((run.segment_member[known], run.segment_slot[known]), wanted)
    return own[usual >= 0], known[usual[usual >= 0]]


def lone_stalls(run: Run, times: StepTimes) -> Array:
    """The segments in which one rank's own time, and no other's, grew enough to make the step slow."""
    own, usual = beside_typical(run, times, np.flatnonzero(np.append(times.slow, False)[run.segment_slot]))
    slot, growth = run.segment_slot[own], run.segment_own_ns[own] - run.segment_own_ns[usual]
    grew = 4 * growth > max_by(slot, growth, run.slots)[slot]
    lone = grew & (count_by(slot[grew], run.slots) == 1)[slot] & (2 * growth >= times.excess_ns[slot])
    stalls: Array = own[lone]
    return stalls
