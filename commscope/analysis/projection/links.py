"""Where each link's rate and latency come from: the recording, else a benchmark or a stated rate. Never a default."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

import numpy as np
from msgspec import Struct

from commscope.analysis.diagnoses.reference import curve_time_ns
from commscope.analysis.projection.collective_model import Algorithm, Link, Load, Timings, fit_link, time_ns
from commscope.analysis.projection.layout import Placement
from commscope.base.errors import CommscopeError
from commscope.columnar.groupby import Array
from commscope.model.reference import Curve
from commscope.model.vocabulary import OPS, POINT_TO_POINT, SEND_RECV
from commscope.result.units import duration, plural, size

RECORDING, NETWORK = "the recording", "--network"


class Measured(Struct, frozen=True):
    """Transfers of one operation at one placement."""

    op: int
    placed: Placement
    bytes: Array
    ns: Array


@dataclass(frozen=True)
class Source:
    """Of one link."""

    name: str
    measured: Sequence[Measured] = ()
    curve: Curve | None = None
    stated_gb_s: float = 0
    _fitted: dict[tuple[Algorithm, Link | None], Link] = field(default_factory=dict, compare=False)

    def link(self, on_cpu: bool, algorithm: Algorithm, inner: Link | None = None) -> Link:
        if not self.measured:
            return Link(self.stated_gb_s)
        if (algorithm, inner) not in self._fitted:
            timings = [Timings(Load.of(m.op, m.placed, on_cpu, algorithm), m.bytes, m.ns) for m in self.measured]
            self._fitted[algorithm, inner] = fit_link(timings, inner, self.curve is not None)
        return self._fitted[algorithm, inner]


class Route(Struct, frozen=True):
    """The links of one collective."""

    inner: Source | None
    outer: Source | None
    on_cpu: bool

    @property
    def main(self) -> Source:
        source = self.outer or self.inner
        assert source
        return source

    def links(self, algorithm: Algorithm = Algorithm.USUAL) -> tuple[Link | None, Link | None]:
        inner = self.inner.link(self.on_cpu, algorithm) if self.inner else None
        return inner, self.outer.link(self.on_cpu, algorithm, inner) if self.outer else None

    def time_ns(self, op: int, placed: Placement, sizes: Array, algorithm: Algorithm = Algorithm.USUAL) -> Array:
        """What a benchmark took over the model at these sizes, it is taken to do at any placement."""
        links = self.links(algorithm)
        times = time_ns(Load.of(op, placed, self.on_cpu, algorithm), sizes, *links)
        if (curve := self.main.curve) and _same_op(curve, op):
            within = np.clip(sizes, curve.bytes[0], curve.bytes[-1])
            own = time_ns(Load.of(op, self.main.measured[0].placed, self.on_cpu, algorithm), within, *links)
            times = times + np.maximum(curve_time_ns(curve, within) - own, 0)
        return times

    def assumptions(self, op: int, placed: Placement) -> list[str]:
        inner, outer = self.links()
        said = []
        for source, link, where in ((self.inner, inner, "Within a host"), (self.outer, outer, "Between hosts")):
            if source and link and (source is self.main or placed.per_host > 1):
                whose = "a host's link, which its ranks share," if source is self.outer else "a rank"
                if source.curve:
                    said.append(f"{where}, transfers are priced from {source.name} ({_setup(source.curve)}).")
                    said += source.curve.caveats
                    said += [f"{source.name} does not time {OPS[op]}, which is taken to move bytes as fast."] * (
                        not _same_op(source.curve, op)
                    )
                else:
                    hop = "" if link.hop_ns is None else f", and a hop takes {duration(link.hop_ns)}"
                    said.append(f"{where}, {whose} moves {size(link.gb_s * 1e9)}/s{hop}, by {source.name}.")
        if (outer or inner or Link(0)).hop_ns is None:
            said.append(
                f"Nothing measures the latency {'between hosts' if outer else 'within a host'}, so the step may lack "
                "some. Only the top of its range allows for it, at NCCL's 3 to 28 µs a hop."
            )
        if outer:
            said.append("The network between hosts is not oversubscribed, however many there are.")
            if placed.per_host > 1 and not inner:
                said.append("Nothing describes the links within a host. They are taken not to be the slower ones.")
        return said


def _setup(curve: Curve) -> str:
    device = f", {curve.device}" if curve.device else ""
    return f"{plural(curve.ranks or 0, 'rank')} on {plural(curve.hosts or 0, 'host')}{device}"


def _same_op(curve: Curve, op: int) -> bool:
    return curve.op == (SEND_RECV if op in POINT_TO_POINT else op)


def is_usable(curve: Curve) -> bool:
    return bool(curve.op is not None and curve.ranks and curve.hosts and curve.ranks > 1)


class Fabric(Struct, frozen=True):
    """All that is known of the links."""

    recorded: dict[bool, Source]  # by whether it is the one between hosts
    recorded_per_host: int
    benchmarks: Sequence[Source]
    network: Source | None
    on_cpu: bool

    @staticmethod
    def of(
        measured: Sequence[Measured], per_host: int, curves: Sequence[Curve], network_gb_s: float | None, on_cpu: bool
    ) -> Fabric:
        by_link = {crosses: [m for m in measured if m.placed.crosses == crosses] for crosses in (False, True)}
        return Fabric(
            {crosses: Source(RECORDING, own) for crosses, own in by_link.items() if own},
            per_host,
            [_benchmark(curve) for curve in curves if is_usable(curve)],
            Source(NETWORK, stated_gb_s=network_gb_s) if network_gb_s else None,
            on_cpu,
        )

    def as_recorded(self, placed: Placement) -> Route | None:
        if placed.crosses not in self.recorded:
            return None
        return Route(self.recorded.get(False), self.recorded[True] if placed.crosses else None, self.on_cpu)

    def route(self, op: int, placed: Placement, per_host: int) -> Route:
        inner = self.recorded.get(False) or self._nearest(op, placed, [b for b in self.benchmarks if _hosts(b) == 1])
        if not placed.crosses:
            if not inner:
                raise CommscopeError(
                    f"nothing describes the links within a host, which {OPS[op]} would use; give --reference with the "
                    "output of nccl-tests on one host"
                )
            return Route(inner, None, self.on_cpu)
        # Each device may have a network card of its own, so a host's rate holds only for as many devices.
        between = [own for own in self.benchmarks if _hosts(own) > 1]
        fitting = [own for own in between if self.on_cpu or _per_host(own) == per_host]
        recorded = self.recorded.get(True) if self.on_cpu or per_host == self.recorded_per_host else None
        if outer := recorded or self._nearest(op, placed, fitting) or self.network:
            return Route(inner, outer, self.on_cpu)
        why = "nothing describes the links between hosts"
        if between or True in self.recorded:
            why = (
                f"the links between hosts were not measured with {plural(per_host, 'rank')} on each, and a device may "
                "or may not have a network card of its own"
            )
        raise CommscopeError(
            f"{why}; give --network with the rate of all of one host's cards, such as 400Gbit/s, or --reference with "
            f"the output of nccl-tests on two or more hosts of {plural(per_host, 'rank')}"
        )

    @staticmethod
    def _nearest(op: int, placed: Placement, sources: Sequence[Source]) -> Source | None:
        def distance(source: Source) -> tuple[bool, bool, float]:
            assert source.curve
            ratio = abs(np.log(source.measured[0].placed.size / placed.size))
            return not _same_op(source.curve, op), source.curve.op == SEND_RECV, ratio

        return min(sources, key=distance, default=None)


def _hosts(source: Source) -> int:
    return source.measured[0].placed.hosts


def _per_host(source: Source) -> int:
    placed = source.measured[0].placed
    return placed.per_host * placed.sharing


def benchmark_placement(curve: Curve) -> Placement:
    assert curve.ranks and curve.hosts
    per_host = -(-curve.ranks // curve.hosts)
    if curve.op == SEND_RECV:
        return Placement(2, 1, per_host) if curve.hosts > 1 else Placement(2, 2)
    return Placement(curve.ranks, per_host)


def _benchmark(curve: Curve) -> Source:
    assert curve.op is not None
    measured = Measured(curve.op, benchmark_placement(curve), curve.bytes, curve.time_ns)
    return Source(PurePath(curve.label).name, [measured], curve)
