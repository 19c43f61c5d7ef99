"""The join stage: ranks side by side, their collectives matched and their clocks aligned."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from commscope.analysis.join.matching.collectives import Matching, match_collectives
from commscope.analysis.join.run_tables import RunTables
from commscope.analysis.join.shared_links import SharedLinks
from commscope.analysis.join.start_skew import start_skews_ns
from commscope.analysis.join.step_batches import with_sizes_from_tokens
from commscope.analysis.join.wait_split import Collectives, Waits, split_waits
from commscope.columnar.columns import Columns, Labels, lean
from commscope.columnar.groupby import NONE, Array
from commscope.columnar.intervals import Axis
from commscope.model.vocabulary import FUSED, KV_ROLE, P2P, POINT_TO_POINT, RECV, SEND, parallel_role


class HiddenWaits(Columns, frozen=True):
    """Waits at barriers that the trace does not record."""

    node: Array  # that came next
    waited_ns: Array


@dataclass(frozen=True)
class MatchedJob:
    run: RunTables
    matching: Matching
    collectives: Collectives
    waits: Waits
    typical_ns: Array  # by step of the whole run: the length of a like one, or 0
    sized_by_tokens: int  # communication events
    hidden_waits: HiddenWaits | None = None

    @staticmethod
    def of(run: RunTables, typical_ns: Array) -> MatchedJob:
        matching = match_collectives(run)
        run, sized = with_sizes_from_tokens(run)  # only now, since members must agree on their size to match
        return MatchedJob(run, matching, *split_waits(run, matching), typical_ns, sized)

    @cached_property
    def groups(self) -> Labels:
        """By communication event: its group, stated or inferred."""
        return self.matching.membership.labels(self.matching.group)

    @cached_property
    def roles(self) -> Labels:
        """By communication event: its parallel axis, from its group's description or the first word of its name.

        A plain send or receive in a group of no known role is taken for a pipeline's. A KV copy's is `kv`.
        """
        groups = self.matching.membership.groups
        roles = Labels.of(
            parallel_role(group.description or re.split(r"[^a-zA-Z_]", group.name)[0]) for group in groups
        )
        piped = np.where(np.isin(self.run.tables.comms.op, (SEND, RECV)), 0, NONE).astype(np.int32)
        roles, is_kv = roles.gather(self.matching.group).otherwise(Labels(piped, ["pp"])), self.run.tables.places.is_kv
        return Labels(is_kv.astype(np.int32) - 1, [KV_ROLE]).otherwise(roles) if is_kv.any() else roles

    @cached_property
    def is_pair(self) -> Array:
        """By communication event: whether it is a send or a receive."""
        return np.isin(self.run.tables.comms.op, POINT_TO_POINT)

    @cached_property
    def is_fused(self) -> Array:
        """By communication event. A fused kernel's waits count for blame, but its time is no traffic."""
        fused: Array = self.run.tables.comms.kind == FUSED
        return fused

    @cached_property
    def holds(self) -> Array:
        """By communication event: whether its end follows from the last member's arrival."""
        holds: Array = self.waits.held & ~((self.waits.linger_ns > 0) & self.is_pair)
        return holds

    @property
    def inner_idle_ns(self) -> Array:
        """By node. A send that is open for nothing counts as idle for as long as nothing else runs."""
        tables, idle = self.run.tables, self.run.tables.nodes.inner_idle_ns
        rows = np.flatnonzero((self.waits.linger_ns > 0) & self.is_pair)
        if len(rows):
            idle[tables.places.node[rows]] = self._alone_ns(rows)
        return idle

    def _alone_ns(self, rows: Array) -> Array:
        """How much of these events' lingering had no work beside it but other sends."""
        nodes, comms, table = self.run.tables.nodes, self.run.tables.comms, self.run.tables.rank_steps
        timeline, ends = table.timeline[nodes.rank_step], nodes.start_ns + nodes.duration_ns
        axis = Axis.of(timeline, nodes.start_ns, ends, len(self.run.numbering.timelines))
        ends[self.run.tables.places.node[rows]] -= self.waits.linger_ns[rows]
        end, linger = axis.place(comms.timeline[rows], comms.end_ns[rows]), self.waits.linger_ns[rows]
        alone: Array = linger - axis.cover(timeline, nodes.start_ns, ends).within(end - linger, end)
        return alone

    @cached_property
    def is_alone(self) -> Array:
        """By communication event: whether it can have no partner to wait for."""
        comms = self.run.tables.comms
        alone: Array = (comms.direction == P2P) | (comms.group_size == 1)
        return alone

    @cached_property
    def links(self) -> SharedLinks:
        return SharedLinks.of(self.run, self.matching, self.collectives, self.waits)

    @cached_property
    def start_skew_ns(self) -> Array:
        return lean(start_skews_ns(self.run, self.collectives, self.waits, self.typical_ns))

    @cached_property
    def node_comm(self) -> Array:
        """By node: its communication event, or NONE."""
        comm = np.full(len(self.run.tables.nodes), NONE, np.int32)
        comm[self.run.tables.places.node] = np.arange(len(self.run.tables.comms))
        return comm

    @property
    def is_unsure(self) -> Array:
        """By communication event: whether its collective lacks members, so that its transfer may hold a wait."""
        unsure: Array = ~self.collectives.complete[self.waits.collective]
        return unsure

    def members_of(self, collective: int) -> Array:
        """The communication events of one collective."""
        return np.flatnonzero(self.waits.collective == collective)
