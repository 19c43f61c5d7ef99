"""The slowest of many.

The recorded ranks stand for all. Each one's difference from its peers is stretched until the slowest of the few is as
late as the slowest of the many would be. The replay then tells how much of that the step feels.
"""

from __future__ import annotations

import math
from statistics import NormalDist

import numpy as np
from msgspec import Struct

from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.projection.axes import Axes
from commscope.analysis.projection.layout import Layout
from commscope.analysis.reduce.tables import WaitKind
from commscope.columnar.groupby import (
    Array,
    count_by,
    distinct,
    first_by,
    group_ids,
    max_by,
    median_by,
    min_by,
    ordinals,
    sum_by,
)
from commscope.result.units import percent, plural, rank_list

_MAD_TO_SIGMA = 1.4826
_FAULTY = (3.5, 0.02)  # a rank's median step is over its peers' by so many sigmas, and by this share
_STALLED = (5, 0.1)  # likewise for one step of one rank
_LEAST_STEPS = 3  # to tell a faulty rank, or a stall, from the usual variation
_SPREAD_ERROR = 1.5  # over the root of the degrees of freedom: twice the standard error of a mean absolute deviation
_EULER = 0.5772156649


def expected_most(samples: Array, count: int) -> float:
    """The mean, over every choice of so many samples, of the largest's excess over the mean of all."""
    above = np.arange(len(samples), count, -1)
    weights = count / len(samples) * np.cumprod(np.concatenate([[1], (above - count) / (above - 1)]))
    return float(np.sort(samples)[::-1][: len(weights)] @ weights - samples.mean())


def _normal_most(count: int) -> float:
    """Blom's approximation."""
    return NormalDist().inv_cdf((count - 0.375) / (count + 0.25))


def _exponential_most(count: int) -> float:
    return math.log(count) + _EULER + 1 / (2 * count) - 1


def stretches(samples: Array, few: int, many: int) -> Array:
    """From low to high: how many times as far ahead of the mean the slowest of `many` is as that of `few`.

    The samples tell that up to half their number. Past it the tail ends, is normal, or is exponential.
    """
    if many == few or few < 2 or len(samples) < few or (own := expected_most(samples, few)) <= 0:
        return np.ones(3)
    reach = min(many, max(few, len(samples) // 2))
    seen = expected_most(samples, reach) / own
    if many == 1:
        return np.zeros(3)
    likely = seen * _normal_most(many) / _normal_most(reach)
    heavy = max(seen * _exponential_most(many) / _exponential_most(reach), likely)
    heavy = max(heavy, _exponential_most(many) / _exponential_most(few))
    error = min(_SPREAD_ERROR / math.sqrt(len(samples) * (few - 1) / few), 1)
    bounds = 1 + np.outer(np.array([seen, heavy]) - 1, [1 - error, 1 + error])
    return np.array([max(bounds.min(), 0), likely, bounds.max()])


class Stretched(Struct, frozen=True):
    """(LOW to HIGH, the nodes of `Variation.rows`): the shares to add."""

    work: Array
    idling: Array
    assumptions: list[str]


class Variation:
    """Of blocks: a rank's own time between two collective launches."""

    def __init__(self, job: MatchedJob, axes: Axes, kind_of_step: Array) -> None:
        """`kind_of_step` is NONE for the steps that are not projected, and for what lies outside the steps."""
        run, nodes, self._layout = job.run, job.run.tables.nodes, axes.layout
        by_step, waits = run.by_rank_step, run.tables.host_waits
        rows = np.flatnonzero(
            ~nodes.is_comm & ~nodes.is_side & (kind_of_step[by_step.step_index] >= 0)[nodes.rank_step]
        )
        self.rows, own = rows, nodes.take(rows)
        position = np.where(own.position < 0, ordinals(own.rank_step), own.position)
        self._block, blocks = group_ids(own.rank_step, position)
        first = first_by(self._block, blocks)

        # Neither a capture's late start nor a wait for a loader's batch is a rank's own doing.
        loading = sum_by(waits.next_node, waits.waited_ns * (waits.kind == WaitKind.LOADER), len(nodes))[rows]
        gap = np.maximum(own.gap_ns, 0)
        own_gap = np.maximum(gap - loading, 0) * (own.after[:, 0] >= 0)
        self._work, idle, self._whole_idle = (
            sum_by(self._block, ns, blocks)
            for ns in (own.compute_ns + own.copy_ns, own.inner_idle_ns + own_gap, own.inner_idle_ns + gap)
        )
        self._ns = self._work + idle

        rank_step = own.rank_step[first]
        rank, step = by_step.rank_index[rank_step], by_step.step_index[rank_step]
        stage = axes.layout.stage_of(rank)
        role = group_ids(stage, by_step.program[rank_step].astype(np.int64) >> 32, kind_of_step[step])[0]
        self._peers, self._team = group_ids(role, step, position[first])[0], _teams(job, axes)[rank]
        self._turn, turns = group_ids(rank_step)
        at = first_by(self._turn, turns)
        self._total, self._turn_peers = sum_by(self._turn, self._ns, turns), group_ids(role[at], step[at])[0]
        self._faulty, self._stalled = _set_apart(self._total, role[at], rank[at], self._turn_peers)
        self._faulty_ranks = run.ranks[distinct(rank[at][self._faulty])].tolist()
        self._stall = [(int(run.ranks[rank[row]]), run.step_number(step[row])) for row in at[self._stalled].tolist()]
        self._lost_teams = len(self._faulty_ranks) if axes.layout.lockstep == 1 == axes.layout.size("pp") else 0

        off_work, off_idle = (np.abs(ns - _mean_by(self._peers, ns, ns >= 0)) for ns in (self._work, idle))
        self._idle_part = off_idle / np.maximum(off_work + off_idle, 1) * (idle > 0)

    def _added(self, apart: Array, target: Layout) -> tuple[Array, Array]:
        """(LOW to HIGH, blocks); and each rank step's difference from its peers."""
        old, usual = self._layout, ~apart[self._turn]
        samples = (self._total - _mean_by(self._turn_peers, self._total, ~apart))[~apart]
        crew, crews = group_ids(self._peers, self._team)
        within = self._ns - _mean_by(crew, self._ns, usual)
        slowest, first = max_by(crew, self._ns * usual, crews), first_by(crew, crews)
        between = (slowest - _mean_by(self._peers[first], slowest, slowest > 0))[crew]
        few, many = (max(_team_count(layout) - self._lost_teams, 1) for layout in (old, target))
        added = np.outer(stretches(samples, old.lockstep, target.lockstep) - 1, within)
        added += np.outer(stretches(samples, few, many) - 1, between)
        return added * usual, samples

    def at(self, target: Layout) -> Stretched:
        added, samples = self._added(self._faulty | self._stalled, target)
        if self._stall and target.world_size > self._layout.world_size:
            added[-1] = self._added(self._faulty, target)[0][-1]
        work = np.maximum(added * (1 - self._idle_part) / np.maximum(self._work, 1), -1)
        idling = np.maximum(added * self._idle_part / np.maximum(self._whole_idle, 1), -1)
        return Stretched(work[:, self._block], idling[:, self._block], self._assumptions(samples, target))

    def doubts(self, target: Layout) -> list[str]:
        recorded = _team_count(self._layout)
        said = (
            "How much replicas differ is unknown: that needs two with no faulty rank, which share no tensor- or "
            "expert-parallel group. Waiting for the slowest replica is left out, of the range too."
        )
        return [said] * (recorded - self._lost_teams < 2 and _team_count(target) > recorded)

    def _assumptions(self, samples: Array, target: Layout) -> list[str]:
        old, said = self._layout, []
        if (old.lockstep, _team_count(old)) == (target.lockstep, _team_count(target)):
            return []
        if samples.any():
            compared = count_by(self._turn_peers[~(self._faulty | self._stalled)], 1)
            spread = math.sqrt(samples @ samples / np.maximum(compared - 1, 0).sum()) / self._total.mean()
            said.append(
                f"Ranks differ as they do in the {plural(len(samples), 'recorded rank step')}, by {percent(spread)} of "
                "their own time (standard deviation). Past what those show, the tail is normal, and at the top of "
                "the range exponential."
            )
        if self._faulty_ranks:
            several = len(self._faulty_ranks) > 1
            said.append(
                f"{rank_list(self._faulty_ranks).capitalize()} {'are' if several else 'is'} slow in most steps. "
                f"{'They stay' if several else 'It stays'} as slow, and no added rank is faulty."
            )
        for rank, step in self._stall:
            said.append(
                f"Rank {rank} stalled once, in step {step}. That stays one stall; the top of the range lets every rank "
                "stall as often."
            )
        return said


def _team_count(layout: Layout) -> int:
    return max(layout.world_size // (layout.size("pp") * layout.lockstep), 1)


def _mean_by(ids: Array, values: Array, counted: Array) -> Array:
    """By row: the mean of the counted rows of its group."""
    count = int(ids.max(initial=-1)) + 1
    means: Array = (sum_by(ids, values * counted, count) / np.maximum(sum_by(ids, counted, count), 1))[ids]
    return means


def _teams(job: MatchedJob, axes: Axes) -> Array:
    """By rank: the lowest of those that it waits for inside each layer."""
    team = np.arange(len(job.run.ranks))
    for axis in ("tp", "ep"):
        rows = np.flatnonzero(axes.along(axis)[job.waits.collective])
        rank, collective = job.run.by_comm.rank_index[rows], job.waits.collective[rows]
        lowest = min_by(collective, team[rank], len(job.collectives))[collective]
        team = np.minimum(team, min_by(rank, lowest, len(team)))
    return team


def _set_apart(total: Array, role: Array, rank: Array, peers: Array) -> tuple[Array, Array]:
    """By rank step: whether its rank is faulty, and whether it is the only stall of the others."""
    roles, ranks = int(role.max(initial=-1)) + 1, int(rank.max(initial=-1)) + 1
    usual = median_by(role, total, roles)[role]
    sigma = _MAD_TO_SIGMA * median_by(role, np.abs(total - usual), roles)[role]
    excess = total - median_by(peers, total, int(peers.max(initial=-1)) + 1)[peers]
    over, far_over = (excess > np.maximum(sigmas * sigma, share * usual) for sigmas, share in (_FAULTY, _STALLED))
    steps = count_by(rank, ranks)[rank]
    faulty = (2 * sum_by(rank, over, ranks)[rank] > steps) & (steps >= _LEAST_STEPS)
    stalled = far_over & ~faulty & (steps >= _LEAST_STEPS)
    return faulty, stalled & (stalled.sum() == 1)
