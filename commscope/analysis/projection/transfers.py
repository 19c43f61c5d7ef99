"""Each recorded transfer's time at another layout, with its range."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np
from msgspec import Struct

from commscope.analysis.joined_slice import JoinedSlice
from commscope.analysis.projection.axes import Axes, in_forward_pass
from commscope.analysis.projection.collective_model import Algorithm, Load
from commscope.analysis.projection.layout import AXIS_WORDS, Layout, Placement
from commscope.analysis.projection.links import RECORDING, Fabric, Measured, Route
from commscope.base.errors import CommscopeError
from commscope.columnar.groupby import Array, first_by, group_ids, sum_by
from commscope.model.reference import Curve
from commscope.model.vocabulary import ALL_GATHER, ALL_REDUCE, BARRIER, OPS, REDUCE_SCATTER
from commscope.result.units import percent

LOW, LIKELY, HIGH = range(3)

_MOST_UNKNOWN = 0.05  # of the transfer time may stay as recorded because it cannot be priced
_CHANGE_ERROR = 0.15  # of the change to a transfer on a link that the recording used
# Times a transfer on another link. A job seldom beats a benchmark or a card's stated rate. On devices, the top is what
# the worst operation needs in benchmarks/collective_model_accuracy.py.
_LEAST_ON_NEW_LINK, _MOST_ON_CPU, _MOST_ON_DEVICES = 0.85, 1.35, 1.7
_SHARDING_MARKS = frozenset({"fsdp1", "fsdp2", "deepspeed"})


class _Calls(Struct, frozen=True):
    """The collectives of one operation on one axis, or the sends across one boundary between stages."""

    axis: str
    op: int
    stage: int
    is_forward: bool
    rows: Array


@dataclass
class Priced:
    """Filled in while one layout is priced."""

    ns: Array  # (LOW to HIGH, collectives)
    alone: Array  # by collective: its group has shrunk to one rank
    assumptions: list[str] = field(default_factory=list)
    sources: set[str] = field(default_factory=set)
    growth: Counter[str] = field(default_factory=Counter)  # by what it is called


class Transfers:
    def __init__(
        self, joined: JoinedSlice, axes: Axes, counted: Array, curves: Sequence[Curve], network_gb_s: float | None
    ) -> None:
        """`counted` says which collectives are in the steps that are projected."""
        job, last = joined.job, joined.job.collectives.last
        self._job, self._axes, self._layout, self._counted = job, axes, axes.layout, counted
        self.on_cpu, op = job.run.on_cpu, job.run.tables.comms.op[last]
        mean = sum_by(job.waits.collective, job.links.busy_ns, len(last)) / job.collectives.members
        self.ns: Array = np.where(job.is_pair[last], job.collectives.transfer_ns, mean)
        self._bytes = np.where(op == BARRIER, 0, job.collectives.bytes).astype(float)
        rows, forward = np.flatnonzero(axes.axis.codes >= 0), in_forward_pass(joined) & (op == ALL_GATHER)
        stage = axes.stage * axes.along("pp")
        kind, kinds = group_ids(axes.axis.codes[rows], op[rows], stage[rows], forward[rows])
        self._calls = [
            _Calls(str(axes.axis.at(row)), int(op[row]), int(stage[row]), bool(forward[row]), rows[kind == number])
            for number, row in enumerate(rows[first_by(kind, kinds)].tolist())
        ]
        self.is_sharded = bool(job.run.tables.marks & _SHARDING_MARKS) or any(
            calls.axis == "dp" and calls.op == REDUCE_SCATTER for calls in self._calls
        )
        rated = job.collectives.complete & (self._bytes > 0) & (self.ns > 0) & ~job.is_fused[last]
        measured = [
            Measured(calls.op, self._placed(calls, self._layout), self._bytes[own], self.ns[own])
            for calls in self._calls
            if len(own := calls.rows[rated[calls.rows]])
        ]
        self._fabric = Fabric.of(measured, self._layout.host_ranks, curves, network_gb_s, self.on_cpu)

    def _placed(self, calls: _Calls, layout: Layout) -> Placement:
        return layout.boundary(calls.stage, self.on_cpu) if calls.axis == "pp" else layout.placement(calls.axis)

    def at(self, target: Layout, with_sends: bool) -> Priced:
        priced, job = Priced(np.tile(self.ns, (3, 1)), np.zeros(len(self.ns), bool)), self._job
        moves = (target.grid, target.host_ranks) != (self._layout.grid, self._layout.host_ranks)
        stray = (self._axes.axis.codes < 0) & ~job.is_alone[job.collectives.last] & moves
        partial, stray = stray & ~job.collectives.complete, stray & job.collectives.complete
        unsized, fused = np.zeros((2, len(self.ns)), bool)
        for calls in self._calls:
            if calls.axis == "pp" and not with_sends:
                continue
            if (times := self._price(calls, calls.rows, self._placed(calls, target), target, priced)) is None:
                continue
            rows = calls.rows
            partial[rows], unsized[rows] = ~job.collectives.complete[rows], np.isnan(times[LIKELY])
            fused[rows] = job.is_fused[job.collectives.last[rows]]
            priced.ns[:, rows] = np.where(unsized[rows] | fused[rows], self.ns[rows], times)
            priced.alone[rows] = target.size(calls.axis) == 1
            grown = (priced.ns[LIKELY] - self.ns)[rows] @ self._counted[rows]
            priced.growth[f"{AXIS_WORDS[calls.axis]} {OPS[calls.op]}"] += round(grown)
        for rows, what, remedy in (
            (partial, "that were not matched across all their ranks", "`commscope analyze` says why"),
            (stray, "on no known axis", "name the groups dp, tp, pp and ep"),
            (unsized, "of unknown size", "record the sizes, as PyTorch's profiler does with record_shapes=True"),
            (fused, "fused with compute", "record the job with that fusion off"),
        ):
            if (share := self.ns @ (rows & self._counted) / max(self.ns @ self._counted, 1)) > _MOST_UNKNOWN:
                raise CommscopeError(
                    f"{percent(share)} of the transfer time is in collectives {what}, so their time at another "
                    f"layout is unknown; {remedy}"
                )
            if share and rows is not partial:
                priced.assumptions.append(f"Collectives {what} stay as recorded: {percent(share)} of transfer time.")
        return priced

    def hops(self, target: Layout, priced: Priced) -> Array:
        """(LOW to HIGH, boundaries between the target's stages): a send's time."""
        sends, times = [calls for calls in self._calls if calls.axis == "pp"], {}
        places = [target.boundary(stage, self.on_cpu) for stage in range(target.size("pp") - 1)]
        for placed in dict.fromkeys(places):
            like = [own for own in sends if self._placed(own, self._layout).crosses == placed.crosses] or sends
            rows = np.concatenate([own.rows for own in like])
            row = rows[np.argsort(self.ns[rows])[[len(rows) // 2]]]
            own = self._price(like[0], row, placed, target, priced)
            if own is not None and np.isnan(own).any():
                raise CommscopeError(
                    "the sends between stages would use other links, and their size is unknown; record the sizes, as "
                    "PyTorch's profiler does with record_shapes=True"
                )
            times[placed] = np.repeat(self.ns[row], 3) if own is None else own[:, 0]
        return np.array([times[placed] for placed in places]).reshape(-1, 3).T

    def _size_factors(self, calls: _Calls, target: Layout) -> tuple[float, ...]:
        """The likely one first. More stages divide a stage's gradients too, but that is the pipeline's to model."""
        old, factor = self._layout, 1.0
        if calls.axis in ("dp", "edp") and calls.op in (ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER):
            factor = old.size("tp") / target.size("tp")
            factor *= old.size("ep") / target.size("ep") if calls.axis == "edp" else 1
        growth = target.size(calls.axis) / old.size(calls.axis)
        gathers_state = calls.axis in ("tp", "cp", "edp") or (calls.axis == "dp" and self.is_sharded)
        if calls.op == ALL_GATHER and not gathers_state and growth != 1:
            return (growth, factor) if calls.is_forward or calls.axis != "dp" else (factor, growth)
        return (factor,)

    def _price(self, calls: _Calls, rows: Array, new: Placement, target: Layout, priced: Priced) -> Array | None:
        """None if nothing changes for them, and NaN where a size is unknown."""
        old, factors, op = self._placed(calls, self._layout), self._size_factors(calls, target), calls.op
        if new == old and factors == (1,):
            return None
        if new.size == 1:
            return np.zeros((3, len(rows)))
        took, sizes, recorded = self.ns[rows], self._bytes[rows], self._fabric.as_recorded(old)
        if recorded:  # a transfer of unknown size had the bytes that its time allows
            least, rate = np.diff(recorded.time_ns(op, old, np.array([0, 1e9])), prepend=0)
            sizes = np.where(sizes < 0, np.maximum(took - least, 0) / rate * 1e9, sizes)
        if np.all(sizes < 0):
            return np.full((3, len(rows)), np.nan)
        route = self._fabric.route(op, new, target.host_ranks)
        priced.assumptions += route.assumptions(op, new)
        priced.sources |= {source.name for source in (route.inner, route.outer) if source}
        if len(factors) > 1:
            how = "grows with its group" if factors[0] == target.size(calls.axis) / old.size else "keeps its total size"
            priced.assumptions.append(f"An all-gather outside sharded training {how}; the range allows the opposite.")

        scaled = [sizes * factor for factor in factors]
        if recorded and route.main.name == RECORDING and new.crosses == old.crosses:
            times = _on_same_link(recorded, route, Measured(op, old, sizes, took), new, scaled)
        else:
            times = _on_new_link(route, op, new, scaled)
            if new.crosses and not old.crosses and new.size >= old.size:  # what held it up on one host still does
                times[LIKELY:] = np.maximum(times[LIKELY:], took * factors[0])
                times[LOW] = np.maximum(times[LOW], took * min(factors) * (new.per_host >= old.per_host))
        return np.where(sizes < 0, np.nan, times)


def _on_new_link(route: Route, op: int, placed: Placement, sizes: Sequence[Array]) -> Array:
    """(LOW to HIGH, transfers). `sizes` are those that they may have, the likely ones first."""
    every = np.array([route.time_ns(op, placed, own, algorithm) for own in sizes for algorithm in Algorithm])
    most = _MOST_ON_CPU if route.on_cpu else _MOST_ON_DEVICES
    return np.stack([every.min(axis=0) * _LEAST_ON_NEW_LINK, every[0], every.max(axis=0) * most])


def _on_same_link(recorded: Route, route: Route, was: Measured, placed: Placement, sizes: Sequence[Array]) -> Array:
    """What a transfer took over the model may stay as it is, or grow with the rest. It is likely between the two."""
    loads = [Load.of(was.op, own, route.on_cpu) for own in (was.placed, placed)]
    hops_before, hops_after = (load.inner_hops + load.outer_hops for load in loads)
    every = []
    for own, algorithm in product(sizes, Algorithm):
        before = recorded.time_ns(was.op, was.placed, was.bytes, algorithm)
        after = route.time_ns(was.op, placed, own, algorithm)
        ratio = np.divide(after, before, out=np.full(len(own), hops_after / hops_before), where=before > 0)
        every += [np.maximum(was.ns + after - before, np.minimum(was.ns, after)), was.ns * ratio]
    likely = (every[0] + every[1]) / 2
    margin = _CHANGE_ERROR * np.abs(likely - was.ns)
    return np.stack([np.maximum(np.min(every, axis=0) - margin, 0), likely, np.max(every, axis=0) + margin])
