"""How long work takes, and how communication ties ranks together."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from .faults import FasterOp, HostStall, SlowCopy, SlowDevice, Slowdown, SlowLink
from .kernels import AXIS_STREAMS, COMPUTE_STREAM, RECV, SEND, Kernel
from .layout import Axis, Floats, Hosts, Ints
from .spec import Job, Serving
from .stage import Span, Stage, Work


@dataclass(frozen=True)
class Collective:
    """One collective, or one send with its receive, in each of several sibling groups."""

    op: str
    axis: Axis
    step: int
    seq: int
    last_rank: Ints
    transfer_ns: Ints  # the shortest member's duration
    delay_ns: Ints  # the longest, less the shortest


class Engine:
    """Runs work in program order.

    How many random numbers are drawn, and in what order, never depends on a fault or on a time. So a job
    without one of its faults is the exact counterfactual.
    """

    def __init__(self, spec: Job | Serving, axes: dict[str, Axis], stages: int) -> None:
        self.spec = spec
        self.axes = axes
        self.hosts = Hosts(spec, spec.world_size)
        self.stages = [Stage(ranks, spec) for ranks in np.arange(spec.world_size).reshape(stages, -1)]
        self.collectives: list[Collective] = []
        self.waits: list[tuple[Ints, Ints, Ints]] = []  # each collective's members, their starts and their waits
        # Unlike Generator, RandomState gives the same numbers in every numpy release.
        self._random = np.random.RandomState([spec.seed, 0])
        self._seq: Counter[tuple[str, int]] = Counter()
        self._run_factor = self._step_factor = float(self._draw(spec.run_noise, 1)[0])
        self._step = 0
        self._slowdowns: dict[type[Slowdown], Floats] = {}

    @contextmanager
    def step(self, number: int, marker: str | None) -> Iterator[None]:
        self._step = number
        self._step_factor = self._run_factor * float(self._draw(self.spec.step_noise, 1)[0])
        self._slowdowns.clear()
        starts_ns = [stage.host_ns for stage in self.stages] if marker else []
        for stage in self.stages:
            stage.step = number
        for fault in self.spec.faults:
            if isinstance(fault, HostStall) and fault.holds_in(number):
                stage = self.stage_of(fault.rank)
                stage.hold_host(fault.span, stage.host_ns + (stage.ranks == fault.rank) * int(fault.duration_ns))
        yield
        for stage, start_ns in zip(self.stages, starts_ns, strict=False):
            stage.spans.append(Span(marker or "", "step", number, start_ns, stage.host_ns))

    def stage_of(self, rank: int) -> Stage:
        return self.stages[rank // len(self.stages[0].ranks)]

    def slowdown(self, kind: type[Slowdown]) -> Floats:
        """Each rank's factor in this step for one kind of fault."""
        if kind not in self._slowdowns:
            factors = self._slowdowns[kind] = np.ones(self.spec.world_size)
            for fault in self.spec.faults:
                if isinstance(fault, kind) and fault.holds_in(self._step):
                    factors[fault.rank] *= fault.factor
        return self._slowdowns[kind]

    def members(self, axis: Axis, stage: Stage) -> Ints:
        """The groups of an axis that lie within a stage."""
        count = len(stage.ranks) // axis.size
        first = axis.group_of[stage.ranks[0]]
        return axis.members[first : first + count]

    def between_hosts(self, members: Ints) -> Ints:
        """Whether each group, given as a sorted row, spans hosts."""
        spans: Ints = self.hosts.of_rank[members[:, 0]] != self.hosts.of_rank[members[:, -1]]
        return spans

    def compute(self, stage: Stage, kernel: Kernel, duration_ns: Floats | float) -> None:
        work = stage.launch(kernel, COMPUTE_STREAM)
        scale = self.spec.compute_scale * self.slowdown(SlowDevice)[stage.ranks]
        stage.finish(work, work.start_ns + self._noisy(duration_ns * scale))

    def copy(self, stage: Stage, kernel: Kernel, size_bytes: int, stream: int, rate_scale: float = 1.0) -> None:
        work = stage.launch(kernel, stream)
        work.size_bytes = size_bytes
        duration_ns = self.spec.copy_latency_ns + size_bytes / (self.spec.copy_gb_s * rate_scale)
        stage.finish(work, work.start_ns + self._noisy(duration_ns * self.slowdown(SlowCopy)[stage.ranks]))

    def collective(
        self,
        stage: Stage,
        kernel: Kernel,
        axis: Axis,
        size_bytes: Ints | int,
        *,
        blocking: bool = True,
        stream: int | None = None,
    ) -> Work:
        """One collective in each of the stage's groups. A group is as slow as its largest member's bytes."""
        work = stage.launch(kernel, AXIS_STREAMS[axis.name] if stream is None else stream)
        self._meet([(stage, work)], str(kernel.op), axis, self.members(axis, stage), size_bytes)
        if blocking:
            stage.join(work.stream)
        return work

    def world_collective(self, kernel: Kernel, size_bytes: int) -> None:
        axis = self.axes["world"]
        parts = [(stage, stage.launch(kernel, AXIS_STREAMS["world"])) for stage in self.stages]
        self._meet(parts, str(kernel.op), axis, axis.members, size_bytes)
        for stage, work in parts:
            stage.join(work.stream)

    def send_recv(self, source: Stage, target: Stage, size_bytes: int) -> None:
        """A rendezvous between neighbouring stages: neither side goes on until the data has moved."""
        send = source.launch(SEND, AXIS_STREAMS["pp"])
        self.receive(source, send, target, size_bytes)
        source.join(send.stream)

    def receive(self, source: Stage, send: Work, target: Stage, size_bytes: int) -> None:
        """Takes a send that has been launched. It runs until then, on a stream that must be its own."""
        recv = target.launch(RECV, AXIS_STREAMS["pp"])
        send.peer_offset = int(target.ranks[0] - source.ranks[0])
        recv.peer_offset = -send.peer_offset
        parts = sorted([(source, send), (target, recv)], key=lambda part: int(part[0].ranks[0]))
        pairs = np.stack([stage.ranks for stage, _ in parts], axis=1)
        self._meet(parts, "send_recv", self.axes["pp"], pairs, size_bytes)
        target.join(recv.stream)

    def _meet(
        self, parts: Sequence[tuple[Stage, Work]], op: str, axis: Axis, members: Ints, size_bytes: Ints | int
    ) -> None:
        """End launched work, on stages in order, at each group's last arrival plus its transfer."""
        first_rank = int(parts[0][0].ranks[0])
        places = np.searchsorted(np.concatenate([stage.ranks for stage, _ in parts]), members)
        starts_ns = np.concatenate([work.start_ns for _, work in parts])[places]
        group_bytes = size_bytes if isinstance(size_bytes, int) else size_bytes[places].max(axis=1)
        done_ns = starts_ns.max(axis=1) + self._transfer_ns(op, axis, members, group_bytes)
        jitter_ns = (self._random.random_sample(places.shape) * self.spec.jitter_ns).astype(np.int64)
        ends_ns = np.empty(places.size, np.int64)
        ends_ns[places] = done_ns[:, None] + jitter_ns

        counter = (axis.name, 0 if op == "send_recv" else first_rank)  # a pipeline group spans the stages
        self._seq[counter] += 1
        for (stage, work), end_ns in zip(parts, ends_ns.reshape(len(parts), -1), strict=True):
            work.axis, work.seq, work.size_bytes = axis, self._seq[counter], size_bytes
            stage.finish(work, end_ns)

        durations_ns = ends_ns[places] - starts_ns
        shortest_ns = durations_ns.min(axis=1)
        waits_ns = durations_ns - shortest_ns[:, None]
        if op != "send_recv":
            self.waits.append((members, starts_ns, waits_ns))
        last_rank = members[np.arange(len(members)), starts_ns.argmax(axis=1)]
        collective = Collective(op, axis, self._step, self._seq[counter], last_rank, shortest_ns, waits_ns.max(axis=1))
        self.collectives.append(collective)

    def _transfer_ns(self, op: str, axis: Axis, members: Ints, size_bytes: Ints | int) -> Ints:
        spec = self.spec
        rate = np.where(self.between_hosts(members), spec.inter_host_gb_s, spec.intra_host_gb_s) * spec.bandwidth_scale
        duration_ns = (spec.latency_ns + size_bytes / rate) * self.slowdown(SlowLink)[members].max(axis=1)
        for fault in spec.faults:
            if isinstance(fault, FasterOp) and fault.holds_in(self._step):
                duration_ns /= fault.factor if fault.op == op and fault.axis in (None, axis.name) else 1
        return self._noisy(duration_ns)

    def _noisy(self, duration_ns: Floats) -> Ints:
        factors = self._step_factor * self._draw(self.spec.noise, len(duration_ns))
        return np.rint(duration_ns * factors).astype(np.int64)

    def _draw(self, deviation: float, count: int) -> Floats:
        return np.maximum(1 + deviation * self._random.standard_normal(count), 0.05)
