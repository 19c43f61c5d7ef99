"""A grid of ranks, and where its groups fall on hosts."""

from __future__ import annotations

import math
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from commscope.columnar.groupby import Array

AXIS_WORDS = {
    "dp": "data-parallel",
    "tp": "tensor-parallel",
    "pp": "pipeline",
    "ep": "expert-parallel",
    "cp": "context-parallel",
    "edp": "expert data-parallel",  # the ranks that hold the same experts
    "world": "world-wide",
}


class Placement(Struct, frozen=True):
    """Of one group."""

    size: int
    per_host: int  # of its members
    sharing: int = 1  # the groups that use a host's link at once

    @property
    def hosts(self) -> int:
        return -(-self.size // self.per_host)

    @property
    def crosses(self) -> bool:
        return self.size > self.per_host


class Layout(Struct, frozen=True):
    grid: Mapping[str, int]  # sizes by axis. Neighbouring ranks differ along the first
    inner_ep: int | None = None  # where neighbouring replicas share the experts out, so that ep is no axis of the grid
    micro_batches: int | None = None
    ranks_per_host: int | None = None  # consecutive ranks fill a host

    @property
    def world_size(self) -> int:
        return math.prod(self.grid.values())

    @property
    def batches(self) -> int:
        """The work of a step, in micro-batches."""
        return self.grid.get("dp", 1) * self.grid.get("ep", 1) * (self.micro_batches or 1)

    @property
    def lockstep(self) -> int:
        """How many ranks wait for each other inside each layer."""
        return self.size("tp") * self.size("ep")

    def size(self, axis: str) -> int:
        if axis == "world":
            return self.world_size
        if self.inner_ep and axis in ("ep", "edp"):
            return self.inner_ep if axis == "ep" else self.grid["dp"] // self.inner_ep
        return self.grid.get(axis, 1)

    def stride(self, axis: str) -> int:
        """From one member of a group to the next, in ranks."""
        if self.inner_ep and axis in ("ep", "edp"):
            return self.stride("dp") * (1 if axis == "ep" else self.inner_ep)
        inner = list(self.grid).index(axis) if axis in self.grid else 0
        return math.prod(list(self.grid.values())[:inner])

    def stage_of(self, rank: Array) -> Array:
        stage: Array = rank // self.stride("pp") % self.size("pp")
        return stage

    def changed(self, counts: Mapping[str, int]) -> Layout:
        return replace(
            self,
            grid={axis: counts.get(axis, size) for axis, size in self.grid.items()},
            inner_ep=self.inner_ep and counts.get("ep", self.inner_ep),
            micro_batches=counts.get("micro_batches", self.micro_batches),
        )

    @property
    def host_ranks(self) -> int:
        return min(self.ranks_per_host or self.world_size, self.world_size)

    def placement(self, axis: str) -> Placement:
        """Where some groups straddle two hosts and others do not, that of the former, which set the pace."""
        size, stride, ranks = self.size(axis), self.stride(axis), self.host_ranks
        per_host = min(size, -(-ranks // stride))
        if per_host == size and ranks < self.world_size and ranks % (stride * size):
            per_host = -(-size // 2)
        return Placement(size, per_host, max(ranks // per_host, 1) if per_host < size else 1)

    def boundary(self, stage: int, on_cpu: bool) -> Placement:
        """Of a send from this stage to the next. A device may be held to its own part of the host's link."""
        stride, ranks = self.stride("pp"), self.host_ranks
        if stage * stride // ranks == ((stage + 2) * stride - 1) // ranks:
            return Placement(2, 2)
        return Placement(2, 1, min(stride, ranks) if on_cpu else ranks)
