"""Replays the recorded steps with another layout's work and transfers."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from commscope.analysis.metrics.basis import Basis
from commscope.analysis.projection.axes import Axes
from commscope.analysis.reduce.tables import WaitKind
from commscope.analysis.whatif.changes import Changes, Recipe
from commscope.analysis.whatif.graph import Edges, ReplayGraph, replay_graph
from commscope.analysis.whatif.replay import Change, Replay
from commscope.analysis.whatif.savings import Savings
from commscope.columnar.groupby import Array, argmin_by, gather, group_ids, last_at_or_before, max_by, ordinals
from commscope.columnar.intervals import Axis
from commscope.model.vocabulary import ALL_REDUCE, REDUCE_SCATTER


class Outcome(Struct, frozen=True):
    """Of one change."""

    longer_ns: float  # the mean step, over the replay with no change
    starts: Array  # by node
    ends: Array


def _given(change: Change, _: Changes) -> Change:
    return change


@dataclass(frozen=True)
class Replayer(Changes):
    """A trace shows no dependency on a collective that ended in time, but a slower one must hold something back.

    That is at the earliest the next work to start after it, and at the latest its step's last work, where gradients
    are needed. With `is_lenient`, all are taken to be needed only then.
    """

    axes: Axes
    basis: Basis
    is_lenient: bool

    @cached_property
    def _graph(self) -> ReplayGraph:
        graph = replay_graph(self.job)
        return replace(graph, others=[*graph.others, *self._unseen_edges(graph)])

    @cached_property
    def replay(self) -> Replay:
        return Replay(self.job.run, self._graph)

    @cached_property
    def _reduces_gradients(self) -> Array:
        """By communication event."""
        reduces = np.isin(self.job.run.tables.comms.op, (ALL_REDUCE, REDUCE_SCATTER))
        found: Array = reduces & self.axes.along("dp", "edp")[self.job.waits.collective]
        return found

    def _unseen_edges(self, graph: ReplayGraph) -> list[Edges]:
        nodes, rank_steps = self.job.run.tables.nodes, len(self.job.run.tables.rank_steps)
        events, main = np.flatnonzero(~self.job.is_pair), np.flatnonzero(~nodes.is_comm & ~nodes.is_side)
        source = self.job.run.tables.places.node[events]
        ended = nodes.start_ns[source] + nodes.duration_ns[source]
        target = gather(main, last_at_or_before(graph.part[main], -nodes.start_ns[main], graph.part[source], -ended))
        last = max_by(nodes.rank_step[main], main, rank_steps).clip(min=-1)[nodes.rank_step[source]]
        waits = (self._reduces_gradients[events] | self.is_lenient) & (gather(graph.part, last) == graph.part[source])
        target = np.where(waits & (target >= 0), np.maximum(target, last), target)
        # A group's collectives end in order, so the last that a node needs stands for the others.
        rows = np.flatnonzero(target >= 0)
        ids, count = group_ids(target[rows], self.job.matching.group[events[rows]])
        rows = rows[argmin_by(ids, -ended[rows], count)]
        slack = np.maximum((nodes.start_ns - nodes.gap_ns + nodes.late_ns)[target[rows]] - ended[rows], 0)
        edges, turn = Edges(target[rows], source[rows], slack.astype(np.float32)), ordinals(target[rows])
        return [edges.take(turn == number) for number in range(int(turn.max(initial=-1)) + 1)]

    @cached_property
    def after_gradients(self) -> Array:
        """By node: whether it is local work that follows its step's last reduction of gradients."""
        tables, nodes = self.job.run.tables, self.job.run.tables.nodes
        own = tables.places.node[self._reduces_gradients]
        done = max_by(nodes.rank_step[own], nodes.start_ns[own] + nodes.duration_ns[own] // 2, len(tables.rank_steps))
        found: Array = ~nodes.is_comm & (nodes.start_ns >= done[nodes.rank_step]) & (done[nodes.rank_step] >= 0)
        return found

    def with_work(self, factor: Array) -> Change:
        """By node: how many times as long its compute takes."""
        change, nodes = self.unchanged(), self.job.run.tables.nodes
        change.longer[: len(nodes)] += nodes.compute_ns * (factor - 1) * ~nodes.is_comm
        return change

    def add_transfers(self, change: Change, longer_ns: Array, alone: Array) -> None:
        """By collective. Those that shared a link get their fair parts of it first."""
        job, links = self.job, self.job.links
        longer = longer_ns[job.waits.collective]
        longer = (longer + (links.fair_ns - links.transfer_ns) * (longer != 0)) * (job.holds | ~job.waits.held)
        self._add_to_transfers(change, longer)
        change.alone[job.run.tables.places.node] = alone[job.waits.collective]

    def add_shares(self, change: Change, rows: Array, work: Array, idling: Array) -> None:
        """Of these nodes' work, as the change has it so far, and of their idle time."""
        nodes = self.job.run.tables.nodes
        change.longer[rows] += work * (nodes.compute_ns[rows] + nodes.copy_ns[rows] + change.longer[rows])
        self._scale_idling(change, rows, idling)

    def outcomes(self, changes: Sequence[Change]) -> list[Outcome]:
        """With no change, and then with each of these."""
        run, nodes, every = self.job.run, self.job.run.tables.nodes, [self.unchanged(), *changes]
        has_loader = bool(np.any(run.tables.host_waits.kind == WaitKind.LOADER))
        recipes: dict[Hashable, Recipe] = {at: Recipe(partial(_given, own)) for at, own in enumerate(changes)}
        savings = Savings.of(run, recipes, self.replayed([*recipes.values()], has_loader), in_lockstep=True)
        longer = [0, *(-float(self.basis.exposure @ own) for own in savings.by_change.values())]
        starts, ends = (np.rint(own[: len(nodes)].T).astype(np.int64) for own in self.replay.moved(every))
        return [
            Outcome(own, nodes.start_ns + start, nodes.start_ns + nodes.duration_ns + end)
            for own, start, end in zip(longer, starts, ends, strict=True)
        ]

    @property
    def cuts_steps(self) -> bool:
        """Whether steps are so long that they are replayed in parts, whose times do not follow on."""
        rank_step = self.job.run.tables.nodes.rank_step
        stepped = self.job.run.by_rank_step.step_index[rank_step] >= 0
        return group_ids(rank_step[stepped], self._graph.part[stepped])[1] > group_ids(rank_step[stepped])[1]

    def exposed_ns(self, outcome: Outcome) -> float:
        """Communication with no local work beside it, in the mean step. Only its change means anything."""
        run, nodes = self.job.run, self.job.run.tables.nodes
        lane, lanes = group_ids(nodes.rank_step, self._graph.part)
        axis = Axis.of(lane, outcome.starts, np.maximum(outcome.starts, outcome.ends), lanes)
        comm, local = (
            axis.cover(lane[own], outcome.starts[own], outcome.ends[own]) for own in (nodes.is_comm, ~nodes.is_comm)
        )
        step_index = max_by(lane, run.by_rank_step.step_index[nodes.rank_step], lanes)
        return self.basis.of_ranks(step_index, (comm - local).within(axis.begins, axis.ends))
