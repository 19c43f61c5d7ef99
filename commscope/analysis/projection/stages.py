"""Reads a pipeline's schedule off its sends, and each stage's times off a replay."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn, get_args

import numpy as np

from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.projection.axes import Axes
from commscope.analysis.projection.schedule import Pipeline, Schedule, in_flight
from commscope.base.errors import CommscopeError
from commscope.columnar.groupby import Array, count_by, distinct, max_by, min_by, order_by, ordinals, sum_by
from commscope.columnar.intervals import Axis
from commscope.model.vocabulary import RECV, SEND

_FORWARD_SHARES = (0.1, 0.9)  # outside these, a send was not where its pass ended
_LEAST_FIRST_PASS = 0.7  # of the mean; with two chunks on each stage, the first is only a forward pass and takes half
_INTERLEAVED = "its last stage feeds its first, as in an interleaved schedule; only 1F1B and GPipe are modelled"


def refuse(why: str) -> NoReturn:
    raise CommscopeError(f"other stages or micro-batches cannot be projected from this run: {why}")


class Stages:
    def __init__(self, job: MatchedJob, axes: Axes, weights: Array) -> None:
        """`weights` are by step, with a last entry for what lies outside the steps."""
        run, layout, count = job.run, axes.layout, len(job.run.tables.rank_steps)
        self._job, self._count, self._stages = job, count, layout.size("pp")
        self._weight = weights[run.by_rank_step.step_index]
        self._stage = layout.stage_of(run.by_rank_step.rank_index)
        self._works = ~run.tables.nodes.is_comm
        self._works[run.tables.places.node] = axes.along("dp", "tp", "ep", "cp", "edp")[job.waits.collective]

        rows = np.flatnonzero(job.is_pair & (self._weight > 0)[run.tables.places.rank_step])
        op, collective, rank = run.tables.comms.op[rows], job.waits.collective[rows], run.by_comm.rank_index[rows]
        if not np.isin(op, (SEND, RECV)).all():
            refuse("its sends and receives are batched in one kernel, which does not show their direction")
        if np.any(job.collectives.members[collective] != 2):
            refuse("some of its sends were not matched with their receives")
        peer = sum_by(collective, rank, len(job.collectives))[collective] - rank
        if np.any(np.abs(peer - rank) != layout.stride("pp")):
            refuse(_INTERLEAVED)
        is_forward, node = (peer > rank) == (op == SEND), run.tables.places.node[rows]
        self._sends, self._takes, self._back_sends, self._back_takes = (
            node[(op == own) & (is_forward == forward)] for forward in (True, False) for own in (SEND, RECV)
        )
        self.micro_batches, self.schedule = self._read_schedule()
        if (self._stages, self.schedule) == (2, "1F1B"):
            self._check_not_interleaved()

    def _check_not_interleaved(self) -> None:
        """On two stages, its sends come in the same order as those of 1F1B."""
        nodes = self._job.run.tables.nodes
        starts, ends = nodes.start_ns, nodes.start_ns + nodes.duration_ns
        first = self._mean(self._fold(min_by, self._back_sends, starts), self._fold(min_by, self._takes, ends))[1]
        if first < _LEAST_FIRST_PASS * self.pipeline(starts, ends, np.zeros(1)).pass_ns[1]:
            refuse(_INTERLEAVED)

    def _read_schedule(self) -> tuple[int, Schedule]:
        nodes, senders = self._job.run.tables.nodes, (self._weight > 0) & (self._stage < self._stages - 1)
        counts = [count_by(nodes.rank_step[own], self._count)[senders] for own in (self._sends, self._back_takes)]
        if not counts[1].any():
            refuse("it has no backward pass")
        if len(found := distinct(np.concatenate(counts))) > 1:
            refuse("its stages or steps differ in how many sends they make")
        if (count := int(found[0])) < 2:
            refuse("one micro-batch does not tell a stage's passes from the rest of its step")
        turn = self._fold(min_by, self._back_takes, nodes.start_ns + nodes.duration_ns)
        early = self._sends[nodes.start_ns[self._sends] < turn[nodes.rank_step[self._sends]]]
        ahead = count_by(nodes.rank_step[early], self._count)[senders]
        for schedule in get_args(Schedule):
            expected = np.array([in_flight(schedule, self._stages, stage, count) for stage in range(self._stages)])
            if np.all(ahead == expected[self._stage[senders]]):
                return count, schedule
        refuse("the order of its sends is that of neither 1F1B nor GPipe")

    def _fold(self, fold: Callable[[Array, Array, int], Array], rows: Array, times: Array) -> Array:
        """By rank step."""
        return fold(self._job.run.tables.nodes.rank_step[rows], times[rows], self._count)

    def pipeline(self, starts: Array, ends: Array, hop_ns: Array) -> Pipeline:
        """From replayed times. A stage's clock runs while it works, and not while it waits for another."""
        run, count, works = self._job.run, self.micro_batches, np.flatnonzero(self._works)
        nodes, timelines = run.tables.nodes, len(run.numbering.timelines)
        timeline = run.tables.rank_steps.timeline[nodes.rank_step]
        ready = starts - np.maximum(nodes.gap_ns, 0) * (nodes.after[:, 0] >= 0)
        axis = Axis.of(timeline, ready, ends, timelines)
        cover = axis.cover(timeline[works], ready[works], ends[works])
        readied, begun, ended = (cover.before(axis.clip(timeline, times)) for times in (ready, starts, ends))

        sends = self._sends[order_by(starts[self._sends])]
        second = sends[ordinals(nodes.rank_step[sends]) == 1]
        opening, closing = self._fold(min_by, works, readied), self._fold(max_by, works, ended)
        first_send, second_send = (self._fold(min_by, own, begun) for own in (sends, second))
        is_first = self._stage == 0
        # The first stage has no receive before its passes and no send after them, so one micro-batch lies outside.
        low = np.where(is_first, first_send, self._fold(min_by, self._takes, ended))
        high = np.where(
            is_first, self._fold(max_by, self._back_takes, ended), self._fold(max_by, self._back_sends, begun)
        )
        passes = self._mean(high, low) / np.where(np.arange(self._stages), count, count - 1)
        share = float(np.clip(self._mean(second_send, first_send)[0] / max(passes[0], 1), *_FORWARD_SHARES))
        before, after = self._mean(low, opening), self._mean(closing, high)
        before[0] -= share * passes[0]
        after[0] -= (1 - share) * passes[0]
        return Pipeline(self.schedule, count, share, passes, before.clip(min=0), after.clip(min=0), hop_ns)

    def _mean(self, later: Array, earlier: Array) -> Array:
        """By stage: the time between them in the mean step."""
        rows = np.flatnonzero(self._weight)
        stage, weight = self._stage[rows], self._weight[rows]
        apart = later[rows].astype(float) - earlier[rows]
        means: Array = np.bincount(stage, apart * weight, self._stages) / np.bincount(stage, weight, self._stages)
        return means
