"""The five buckets: every instant of a window falls in the first that applies."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec import Struct

from commscope.columnar.groupby import Array, order_by
from commscope.columnar.intervals import Axis, Cover
from commscope.model.events import Events
from commscope.model.vocabulary import BARRIER, COMM, COMPUTE, COPY, FUSED


@dataclass(frozen=True)
class Work:
    """Work events sorted by timeline and start, and their times on one axis."""

    events: Events
    axis: Axis
    starts: Array
    ends: Array

    @staticmethod
    def of(events: Events, timelines: int) -> Work:
        axis = Axis.of(events.timeline, events.start_ns, events.end_ns, timelines)
        starts = axis.place(events.timeline, events.start_ns)
        order = starts.argsort(kind="stable")
        # What starts at one instant is ordered by what it is, never by its row.
        same = np.diff(starts[order]) == 0
        if len(tied := np.flatnonzero(np.append(same, False) | np.append(False, same)) if same.any() else order[:0]):
            own = events.take(order[tied])
            texts = (labels.sort_keys() for labels in (own.stream, own.group, own.name))
            order[tied] = order[tied][
                order_by(starts[order[tied]], own.launch_ns, own.duration_ns, own.seq, own.op, own.peer, *texts)
            ]
        events, starts = events.take(order), starts[order]
        return Work(events, axis, starts, starts + events.duration_ns)

    @cached_property
    def communicates(self) -> Array:
        """Which events meet other ranks. A fused kernel waits for its peers as a collective does."""
        kind, op = self.events.kind, self.events.op
        meets: Array = (kind == COMM) | ((kind == FUSED) & (op >= 0) & (op <= BARRIER))
        return meets

    def cover(self, rows: Array) -> Cover:
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        return Cover.of(self.starts[rows], self.ends[rows])


class Buckets(Struct, frozen=True):
    compute: Cover
    fused: Cover
    exposed_comm: Cover
    exposed_copy: Cover
    comm: Cover  # hidden or not
    busy: Cover

    @staticmethod
    def of(work: Work) -> Buckets:
        compute, fused, comm, copy = (work.cover(work.events.kind == kind) for kind in (COMPUTE, FUSED, COMM, COPY))
        hiding = compute | fused
        active = hiding | comm
        return Buckets(compute, fused - compute, comm - hiding, copy - active, comm, active | copy)

    def measure(self, starts: Array, ends: Array) -> dict[str, Array]:
        """The times of a result, for each of these intervals."""
        named = ("compute", "fused", "exposed_comm", "exposed_copy")
        times = {f"{name}_ns": getattr(self, name).within(starts, ends) for name in named}
        window = ends - starts
        return {
            "window_ns": window,
            **times,
            "idle_ns": window - sum(times.values()),
            "comm_ns": self.comm.within(starts, ends),
        }
