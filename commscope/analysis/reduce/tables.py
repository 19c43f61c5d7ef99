"""What leaves a worker: steps, collectives and the blocks of work between them, but no kernels."""

from __future__ import annotations

import json
from collections.abc import Sequence
from enum import IntEnum, IntFlag
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import asdict, replace

from commscope.analysis.reduce.copy_tables import CopyTotals, KvCopies
from commscope.analysis.reduce.gradient_calls import GradientCalls
from commscope.base.memory import release_freed_memory
from commscope.columnar.columns import Columns, Labels
from commscope.columnar.groupby import NONE, Array, gather
from commscope.model.events import Events

_MANY_NODES = 500_000  # with fewer, giving memory back costs more time than it is worth

OUTSIDE = -2
"""The `step` of the rank step that holds what lies outside every step. NONE is the one step of an unmarked timeline."""


class HostRecord(IntEnum):
    """How much a timeline tells of its host."""

    NONE = 0
    LAUNCHES = 1  # when it launched its work
    CALLS = 2  # and its calls to the driver, the blocking ones among them
    INLINE = 3  # a CPU run, where the host is the device


class WaitKind(IntEnum):
    SYNC = 0  # a call that waits for the device, unless it is one of those from ITEM on
    QUEUE = 1  # a launch that found the queue full
    LOADER = 2  # for a batch from other processes
    SILENCE = 3  # not recorded, but told from when the host went on
    CALL = 4  # a call that is the communication itself, as MPI's are
    ITEM = 5  # to read one value
    SHAPE = 6  # to learn the size of an operator's result
    DRAIN = 7  # the program asked to wait for the whole device
    FREE = 8  # the driver waits before it takes memory back
    UPLOAD = 9  # a blocking copy to the device


class Chore(IntEnum):
    LOADING, GARBAGE, BUFFER_SYNC, BUCKETING = range(4)
    REGATHERING = 4  # the device's time, not the host's: FSDP2's copies around the backward pass's all-gathers


class Doing(IntFlag):
    """What a rank step does, by the names of its host spans."""

    EVALUATION = 1
    CHECKPOINT = 2
    OPTIMIZER = 4


class Reason(IntEnum):
    """Why time was exposed. docs/metrics.md has the definitions."""

    BLOCKING, OUTLASTED, HOST_BLOCKED, HOST_BUSY, UNKNOWN = range(5)


class CallPlace(msgspec.Struct, frozen=True, array_like=True):
    """Where a collective was called. It travels as text, so that a column of Labels can hold it."""

    path: tuple[str, ...]
    stage: str | None
    source: str | None
    call: int | None  # which of the step's `calls` under that path, from 1, where that tells sites apart
    calls: int | None
    is_bucket: bool  # of DDP's gradients
    is_one: bool  # or else it stands for the later calls of its size too
    was_launched: bool  # False if the trace has launches, but not this one

    def encode(self) -> str:
        return json.dumps(msgspec.to_builtins(self))

    @staticmethod
    def decode(text: str) -> CallPlace:
        return msgspec.convert(json.loads(text), CallPlace)


class RankSteps(Columns, frozen=True):
    """The parts of each timeline's window, which add up to it: its steps in order, then what is outside them."""

    timeline: Array
    step: Array
    marker: Labels
    start_ns: Array
    window_ns: Array
    compute_ns: Array
    fused_ns: Array
    exposed_comm_ns: Array
    exposed_copy_ns: Array
    idle_ns: Array
    comm_ns: Array
    exposed_load_ns: Array  # the host-to-device part of exposed_copy_ns
    exposed_store_ns: Array  # and the device-to-host part
    lead_ns: Array  # how long its timeline had run before it with no work, if it is the first
    request_wait_ns: Array  # outside the steps: the part of idle_ns in which a server had no request
    marked_ns: Array  # of a server's iteration: when its marker began
    marker_ns: Array  # and how long that lasted
    is_first: Array  # of its capture, whichever steps were selected
    is_last: Array
    doing: Array
    host_record: Array  # its timeline's
    comms: Array  # how many communication events it has
    join_bytes: Array  # the memory that the join needs for it
    program: Array  # a hash of the operations that it calls, in order. Ranks of one role have the same
    signature: Array  # a hash of the names of all its work


class CommPlaces(Columns, frozen=True):
    """Row for row beside the communication events."""

    rank_step: Array
    node: Array
    exposed_ns: Array  # where several run at once, an exposed instant goes to one of them
    call_place: Labels  # encoded
    is_early: Array  # it may be its capture's first collective
    in_pass: Array  # it was launched within a server's marker, and so not by sampling or a draft
    is_kv: Array  # it is a peer copy of a server's KV cache


class ExposedPieces(Columns, frozen=True):
    """Where in each communication event its exposed time lies, for splitting it once the wait is known."""

    comm: Array
    offset_ns: Array
    duration_ns: Array
    reason: Array


class Chores(Columns, frozen=True):
    node: Array
    kind: Array
    ns: Array


class Nodes(Columns, frozen=True):
    """The dependency graph of each timeline, in order of start.

    A node is a communication event, or a run of local work on one stream that nothing else depends on halfway.
    """

    rank_step: Array
    start_ns: Array
    duration_ns: Array
    gap_ns: Array  # since the last of its dependencies ended
    after: Array  # (rows, 3): the nodes that it waits for, the last to end first, padded with NONE
    is_comm: Array
    compute_ns: Array
    copy_ns: Array
    position: Array  # how many collectives the step had launched before it; NONE if each event stands alone
    is_side: Array  # local work off the busiest stream
    signature: Array  # hash of the names in it
    host_ns: Array  # when its first work was launched, on the host's own clock; NONE if no launch holds it back
    lead_ns: Array  # how long that launch came before its dependencies had ended
    late_ns: Array  # or how long after: the part of `gap_ns` in which it waited for the host
    inner_late_ns: Array  # how long its later work waited for the host; the next node on its stream then did too
    coincides: Array  # its last dependency to end is known to be none

    @property
    def inner_idle_ns(self) -> Array:
        idle: Array = (self.duration_ns - self.compute_ns - self.copy_ns) * ~self.is_comm
        return idle


class HostWaits(Columns, frozen=True):
    """Where the host stood still, in order. Each passes on to the host what happens to the work that it waited for."""

    awaited: Array  # (rows, 2): the node that let it go on, NONE for a loader; and another that it needed, or NONE
    next_node: Array  # the first that was launched after it
    host_ns: Array  # on the host's own clock
    waited_ns: Array
    slack_ns: Array  # (rows, 2): how long those had been done when it went on
    kind: Array


class IdleTotals(Columns, frozen=True):
    rank_step: Array
    host_ns: Array
    queued_ns: Array
    gaps: Array  # in which the device waited for the host
    stalls: Array  # the long ones of those
    stall_ns: Array


class IdleSpans(Columns, frozen=True):
    """What the host ran while its device waited for it, by name. A timeline's like steps are taken together."""

    rank_step: Array  # the first of them
    name: Labels
    kind: Array
    idle_ns: Array
    self_ns: Array
    specific: Array  # it explains much, and no span inside it does
    source: Labels
    within: Labels  # the annotation around it


class OverlapCosts(Columns, frozen=True):
    """Over the kernels that ran both beside a collective and alone."""

    rank_step: Array
    alone_ns: Array  # what those beside one would have taken alone
    lost_ns: Array
    # Of one that is typical of that loss.
    typical_start_ns: Array
    typical_duration_ns: Array


class KernelTotals(Columns, frozen=True):
    """Of some kernels that no rule knows, by name."""

    rank_step: Array
    name: Labels
    count: Array
    alone_ns: Array  # with no other kernel running
    called: Array  # how many were launched by a call to a collective that launched no known communication
    sole: Array  # and as its only kernel
    op: Array  # of that call


class KernelRuns(Columns, frozen=True):
    """A few runs of the costliest of them."""

    rank_step: Array
    name: Labels
    number: Array  # among that name's runs in the step
    start_ns: Array
    duration_ns: Array


class OpTotals(Columns, frozen=True):
    timeline: Array
    op: Array
    comm_ns: Array
    exposed_ns: Array


_STEP_TOTALS = ("kv", "idle", "idle_spans", "overlap", "kernels", "kernel_runs")
_TIMELINE_TOTALS = ("ops", "copies")


def _renumbering(kept: Array) -> Array:
    numbers, rows = np.full(len(kept), NONE, np.int32), np.flatnonzero(kept)
    numbers[rows] = np.arange(len(rows))
    return numbers


class Reduction(Struct, frozen=True):
    rank_steps: RankSteps
    comms: Events  # each timeline's in order of launch, with the fused kernels whose operation is known
    places: CommPlaces
    pieces: ExposedPieces
    nodes: Nodes
    ops: OpTotals
    copies: CopyTotals
    host_waits: HostWaits
    idle: IdleTotals
    idle_spans: IdleSpans
    overlap: OverlapCosts
    kernels: KernelTotals
    kernel_runs: KernelRuns
    gradient_calls: GradientCalls
    chores: Chores
    kv: KvCopies
    marks: frozenset[str]  # of frameworks and their settings
    largest_group: int

    @staticmethod
    def concat(parts: list[Reduction]) -> Reduction:
        """Empties the list, and frees each table once it is copied: together they are most of the memory in use."""
        if len(parts) == 1:
            return parts.pop()
        tables: dict[str, list[Any]] = {name: [] for name in Reduction.__struct_fields__}
        rank_steps = nodes = comms = 0
        parts.reverse()
        while parts:
            part = parts.pop()._shifted(rank_steps, nodes, comms)
            rank_steps, nodes, comms = (
                rank_steps + len(part.rank_steps),
                nodes + len(part.nodes),
                comms + len(part.comms),
            )
            for name, table in asdict(part).items():
                tables[name].append(table)
        whole: dict[str, Any] = {
            "marks": frozenset().union(*tables.pop("marks")),
            "largest_group": max(tables.pop("largest_group")),
        }
        for name in list(tables):
            whole[name] = type(tables[name][0]).concat(tables.pop(name))
            if nodes > _MANY_NODES:
                release_freed_memory()
        return Reduction(**whole)

    def _shifted(self, rank_steps: int, nodes: int, comms: int) -> Reduction:
        after, waits = self.nodes.after, self.host_waits
        totals = {name: getattr(self, name) for name in _STEP_TOTALS}
        return replace(
            self,
            **{name: table.replace(rank_step=table.rank_step + rank_steps) for name, table in totals.items()},
            places=self.places.replace(rank_step=self.places.rank_step + rank_steps, node=self.places.node + nodes),
            pieces=self.pieces.replace(comm=self.pieces.comm + comms),
            gradient_calls=self.gradient_calls.replace(comm=self.gradient_calls.comm + comms),
            chores=self.chores.replace(node=self.chores.node + nodes),
            host_waits=waits.replace(
                awaited=np.where(waits.awaited < 0, NONE, waits.awaited + nodes), next_node=waits.next_node + nodes
            ),
            nodes=self.nodes.replace(
                rank_step=self.nodes.rank_step + rank_steps, after=np.where(after < 0, after, after + nodes)
            ),
        )

    def keep_nodes(self, kept: Array) -> Reduction:
        """And all that refers to them. The totals stay whole."""
        comms_kept = kept.take(self.places.node)
        node, comm = _renumbering(kept), _renumbering(comms_kept)
        nodes, places = self.nodes.take(kept), self.places.take(comms_kept)
        pieces, waits = (
            self.pieces.take(comms_kept.take(self.pieces.comm)),
            self.host_waits.take(kept[self.host_waits.next_node]),
        )
        calls, chores = (
            self.gradient_calls.take(comms_kept[self.gradient_calls.comm]),
            self.chores.take(kept[self.chores.node]),
        )
        return replace(
            self,
            comms=self.comms.take(comms_kept),
            places=places.replace(node=node[places.node]),
            pieces=pieces.replace(comm=comm[pieces.comm]),
            nodes=nodes.replace(after=without_loose_ends(gather(node, nodes.after))),
            host_waits=waits.replace(awaited=gather(node, waits.awaited), next_node=node[waits.next_node]),
            gradient_calls=calls.replace(comm=comm[calls.comm]),
            chores=chores.replace(node=node[chores.node]),
        )

    def without_totals(self) -> Reduction:
        names = (*_STEP_TOTALS, *_TIMELINE_TOTALS)
        return replace(self, **{name: getattr(self, name).take(np.zeros(0, np.intp)) for name in names})

    def keep_rank_steps(self, kept: Array) -> Reduction:
        if kept.all():
            return self
        nodes, rank_step = kept[self.nodes.rank_step], _renumbering(kept)
        own = self if nodes.all() else self.keep_nodes(nodes)
        moved: dict[str, Any] = {}
        for name in ("places", "nodes", *_STEP_TOTALS):
            table = getattr(own, name)
            table = table if name in ("places", "nodes") else table.take(kept[table.rank_step])
            moved[name] = table.replace(rank_step=rank_step[table.rank_step])
        return replace(own, rank_steps=self.rank_steps.take(kept), **moved)

    def move_timelines(self, places: Sequence[int]) -> Reduction:
        """Renumbers the timelines, and drops those whose place is NONE."""
        place = np.array(places, np.int32)
        kept = self.keep_rank_steps(place[self.rank_steps.timeline] >= 0)
        moved: dict[str, Any] = {}
        for name in ("rank_steps", "comms", *_TIMELINE_TOTALS):
            table = getattr(kept, name)
            table = table.replace(timeline=place[table.timeline])
            moved[name] = table if np.all(table.timeline >= 0) else table.take(table.timeline >= 0)
        return replace(kept, **moved)


def without_loose_ends(after: Array) -> Array:
    """A node that has lost the dependency that set its start must not be pulled earlier by the others."""
    return np.where(after[:, :1] < 0, NONE, after).astype(np.int32)
