"""What can be changed in the graph: transfers, the host's speed, and a rank's work beside its peers'."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from msgspec import Struct

from commscope.analysis.blame.critical_path import felt_in, transfer_origins
from commscope.analysis.blame.observe import Blame
from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.joined_slice import JoinedSlice
from commscope.analysis.reduce.tables import Chore, HostRecord, WaitKind
from commscope.analysis.whatif.graph import replay_graph
from commscope.analysis.whatif.replay import Change, Replay, Replayed
from commscope.columnar.columns import Labels
from commscope.columnar.groupby import NONE, Array
from commscope.model.vocabulary import BROADCAST, OPS
from commscope.options.scenarios import Scenario


class Recipe(Struct, frozen=True, eq=False):
    """How to make one change in any slice. It travels to where the slices are."""

    change: Callable[[Changes], Change]
    slice: int | None = None  # the only one that it changes
    within: Hashable = None  # the key of a wider change, whose saving it cannot exceed


def is_chosen(scenario: Scenario, op: Array, roles: Labels, names: Labels) -> Array:
    """The calls that a scenario speeds up. `names` are their groups' for a group, and otherwise their sites'."""
    chosen: Array = np.ones(len(op), bool)
    if scenario.kind == "op":
        chosen = op == OPS.index(scenario.target)
    elif scenario.kind == "group":
        chosen = names.test(scenario.target.__eq__) | roles.test(scenario.target.__eq__)
    elif scenario.kind == "site":
        chosen = names.test(re.compile(scenario.target).search)
    return chosen


@dataclass(frozen=True)
class Changes:
    """Of one slice. Their `calls` are keys of classes of calls, which are the same in every slice."""

    joined: JoinedSlice
    blame: Blame | None

    @property
    def job(self) -> MatchedJob:
        return self.joined.job

    @cached_property
    def replay(self) -> Replay:
        return Replay(self.job.run, replay_graph(self.job))

    def unchanged(self) -> Change:
        """A host that stood at a barrier which the trace does not record is free to go on when its peer arrives."""
        change = Change.none(self.replay.vertices, len(self.replay.host_order))
        if self.job.hidden_waits is not None:
            self._add_to_host(change, self.job.hidden_waits.node, -self.job.hidden_waits.waited_ns)
        return change

    def replayed(self, recipes: Sequence[Recipe], has_loader: bool) -> Replayed | None:
        """With no change, and then with each of these."""
        if not (recipes and len(self.job.run.tables.nodes)):
            return None
        changes = [
            partial(recipe.change, self) if recipe.slice in (None, self.joined.number) else None for recipe in recipes
        ]
        return self.replay.savings([self.unchanged, *changes], has_loader)

    def of_scenario(self, scenario: Scenario) -> Change:
        """For one that changes transfers."""
        job = self.job
        chosen = is_chosen(
            scenario,
            job.run.tables.comms.op,
            job.roles,
            job.groups if scenario.kind == "group" else self.joined.sites.labels,
        )
        return self._faster(chosen, np.inf if scenario.kind == "hide-comm" else scenario.factor)

    def faster(self, calls: Array, factor: float) -> Change:
        return self._faster(self.joined.calls.among(calls), factor)

    def _faster(self, chosen: Array, factor: float) -> Change:
        """`chosen` says which communication events."""
        change = self.unchanged()
        self._add_to_transfers(
            change,
            self.job.links.faster_by(factor) * (chosen & ~self.job.is_fused & (self.job.holds | ~self.job.waits.held)),
        )
        # A broadcast's root is done once its data has left. The receivers' further time is on the link too.
        job, comms = self.job, self.job.run.tables.comms
        rows = np.flatnonzero(chosen & (comms.op == BROADCAST))
        rest_ns = (comms.duration_ns - job.waits.wait_ns - job.links.delayed_ns - job.links.transfer_ns)[rows]
        change.longer[job.run.tables.places.node[rows]] -= rest_ns.clip(min=0) * (1 - 1 / factor)
        return change

    def without_calls(self, calls: Array) -> Change:
        """Unlike transfers that take no time, these no longer make ranks wait for each other."""
        change = self.faster(calls, np.inf)
        change.alone[self.job.run.tables.places.node] = self.joined.calls.among(calls)
        return change

    def longer_transfers(self, change_ns: Array) -> Change:
        """By communication event."""
        change = self.unchanged()
        self._add_to_transfers(change, change_ns)
        return change

    def without_waits(self, kinds: Sequence[WaitKind]) -> Change:
        change, tables = self.unchanged(), self.job.run.tables
        change.freed[len(tables.nodes) :] = np.isin(tables.host_waits.kind, kinds)
        return change

    def without_chore(self, chore: Chore, calls: Array | None = None, share: float = 1) -> Change:
        """`calls` go with it, and `share` is how much of it goes."""
        change, tables = self.unchanged() if calls is None else self.without_calls(calls), self.job.run.tables
        chores = tables.chores.take(tables.chores.kind == chore)
        chores = chores.replace(ns=share * chores.ns)
        inline = tables.rank_steps.host_record[tables.nodes.rank_step[chores.node]] == HostRecord.INLINE
        own = tables.nodes.take(chores.node[inline])
        change.longer[chores.node[inline]] -= np.minimum(chores.ns[inline], own.duration_ns + own.gap_ns.clip(min=0))
        self._add_to_host(change, chores.node[~inline], -chores.ns[~inline])
        np.maximum(
            change.host_longer,
            np.minimum(-self.replay.host_order.ran_ns, self.unchanged().host_longer),
            out=change.host_longer,
        )
        return change

    def faster_host(self, factor: float) -> Change:
        change, run = self.unchanged(), self.job.run
        change.host_longer[:] += self.replay.host_order.ran_ns * (1 / factor - 1)
        nodes = run.tables.nodes
        is_inline = run.tables.rank_steps.host_record[nodes.rank_step] == HostRecord.INLINE
        change.inside[: len(nodes)] = (
            np.minimum(nodes.inner_late_ns, nodes.inner_idle_ns) * ~is_inline * (1 / factor - 1)
        )
        rows = np.flatnonzero(is_inline)
        self._scale_idling(change, rows, np.full(len(rows), 1 / factor - 1), with_lateness=False)
        return change

    def balanced(self) -> Change:
        change = self.unchanged()
        if self.blame:
            change.longer[: len(self.blame.peer_excess)] += self.blame.peer_excess.levelled_ns
        return change

    def levelled(self) -> Change:
        if not (blame := self.blame):
            return self.unchanged()
        change, waits, excess = self.balanced(), self.job.waits, blame.peer_excess
        self._scale_idling(change, np.arange(len(excess)), excess.levelled_idling)
        change.longer[self.job.run.tables.places.node] -= waits.linger_ns * ~self.job.is_pair
        usual = blame.transfers.usual_ns - self.job.collectives.transfer_ns
        self._add_to_transfers(change, usual[waits.collective] * waits.held)
        return change

    def fixed(self, origins: Sequence[int], step_index: int | None = None) -> Change:
        """The origins' work and transfers cut to those of their peers, in every step or in one."""
        change, job, run = self.unchanged(), self.job, self.job.run
        if not (blame := self.blame):
            return change
        rows = np.flatnonzero(np.isin(run.by_rank_step.rank_index, origins)[run.tables.nodes.rank_step])
        collectives = np.flatnonzero(blame.transfers.excess_ns)
        collectives = collectives[np.isin(transfer_origins(blame.transfers, collectives), origins)]
        if step_index is not None:
            rows = rows[felt_in(job, rows) == step_index]
            collectives = collectives[run.by_comm.step_index[job.collectives.last[collectives]] == step_index]
        change.longer[rows] += blame.peer_excess.fixed_ns[rows]
        self._scale_idling(change, rows, blame.peer_excess.fixed_idling[rows])
        events = job.node_comm[rows[job.node_comm[rows] >= 0]]
        change.longer[run.tables.places.node[events]] -= (job.waits.linger_ns * ~job.is_pair)[events]
        if len(collectives):
            saved = np.zeros(len(job.collectives))
            saved[collectives] = blame.transfers.excess_ns[collectives]
            self._add_to_transfers(change, -saved[job.waits.collective] * job.waits.held)
        return change

    def _add_to_transfers(self, change: Change, change_ns: Array) -> None:
        change.longer[self.job.run.tables.places.node] += np.maximum(change_ns, -self.job.links.transfer_ns)

    def _scale_idling(self, change: Change, rows: Array, share: Array, with_lateness: bool = True) -> None:
        """Adds a share of these nodes' idle time. Where a node waited for its launch, that falls to the host."""
        nodes = self.job.run.tables.nodes
        late, inner_late = nodes.late_ns[rows], nodes.inner_late_ns[rows]
        change.later[rows] += share * (np.maximum(nodes.gap_ns[rows], 0) - late)
        change.longer[rows] += share * np.maximum(self.job.inner_idle_ns[rows] - inner_late, 0)
        if with_lateness and len(self.replay.host_order):
            self._add_to_host(change, rows, share * late)
            self._add_to_host(change, rows, share * inner_late, after_launch=True)

    @cached_property
    def _host_row(self) -> Array:
        rows = np.full(self.replay.vertices, NONE, np.int32)
        rows[self.replay.host_order.vertex] = np.arange(len(self.replay.host_order))
        return rows

    def _add_to_host(self, change: Change, nodes: Array, change_ns: Array, after_launch: bool = False) -> None:
        rows = self._host_row[nodes]
        kept = (rows >= 0) & (rows + after_launch < len(self.replay.host_order))
        change.host_longer[rows[kept] + after_launch] += change_ns[kept]
