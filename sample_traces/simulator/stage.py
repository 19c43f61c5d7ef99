"""The hosts and streams of ranks that run one program. Every array has one entry a rank, in true nanoseconds."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from .kernels import COMPUTE_STREAM, Kernel
from .layout import Axis, Ints
from .spec import Cluster

LAUNCH_NS = 5_000  # what one launch costs the host; the work cannot start before that


@dataclass(frozen=True)
class Routing:
    """An uneven all-to-all: every member of a group has `tokens[i]` tokens for the experts of the stage's rank i."""

    tokens: Ints
    returning: bool  # combine, rather than dispatch


@dataclass(slots=True)
class Work:
    """One kernel or copy on each rank of a stage."""

    kernel: Kernel
    step: int
    stream: int
    launch_ns: Ints
    start_ns: Ints
    end_ns: Ints
    size_bytes: Ints | int | None = None
    axis: Axis | None = None
    seq: int | None = None
    peer_offset: int = 0  # from a rank to the other end of its send or receive
    routing: Routing | None = None
    returned_ns: Ints | None = None  # when its launch call did


@dataclass(frozen=True)
class Span:
    """A span of host time. Ranks on which it is empty do not have it."""

    name: str
    kind: str  # "step", "host" or "sync"
    step: int
    start_ns: Ints
    end_ns: Ints


class Stage:
    def __init__(self, ranks: Ints, spec: Cluster) -> None:
        self.ranks = ranks
        self.work: list[Work] = []
        self.spans: list[Span] = []
        self.step = 0
        self.host_ns: Ints = np.zeros_like(ranks)
        self._gap_ns, self._host_op_ns, self._queue_depth = spec.gap_ns, spec.host_op_ns, spec.queue_depth
        self._free_ns: dict[int, Ints] = {COMPUTE_STREAM: np.zeros_like(ranks)}

    @property
    def compute_free_ns(self) -> Ints:
        return self._free_ns[COMPUTE_STREAM]

    def launch(self, kernel: Kernel, stream: int) -> Work:
        """Start work once it is launched, its stream is free and the compute that it reads from is done."""
        launch_ns = accepted_ns = self.host_ns + self._host_op_ns
        if self._queue_depth and len(self.work) >= self._queue_depth:
            accepted_ns = np.maximum(launch_ns, self.work[-self._queue_depth].end_ns)
        self.host_ns = accepted_ns + LAUNCH_NS
        start_ns = np.maximum(self.host_ns, self.compute_free_ns + self._gap_ns)
        start_ns = np.maximum(start_ns, self._free_ns.get(stream, 0))
        self.work.append(Work(kernel, self.step, stream, launch_ns, start_ns, start_ns, returned_ns=self.host_ns))
        return self.work[-1]

    def finish(self, work: Work, end_ns: Ints) -> None:
        work.end_ns = self._free_ns[work.stream] = end_ns
        if work.kernel.blocks_host:
            self.host_ns = work.returned_ns = end_ns

    def join(self, stream: int) -> None:
        """Make the compute stream wait for another."""
        self._free_ns[COMPUTE_STREAM] = np.maximum(self.compute_free_ns, self._free_ns.get(stream, 0))

    def hold_host(self, name: str, until_ns: Ints, kind: str = "host") -> None:
        start_ns, self.host_ns = self.host_ns, np.maximum(self.host_ns, until_ns)
        self.spans.append(Span(name, kind, self.step, start_ns, self.host_ns))

    @contextmanager
    def annotation(self, name: str | None) -> Iterator[None]:
        start_ns = self.host_ns
        yield
        if name:
            self.spans.append(Span(name, "host", self.step, start_ns, self.host_ns))

    def synchronize(self, until_ns: Ints | None = None) -> None:
        """Block the host until the compute stream has drained, or has reached an earlier point."""
        self.hold_host("cudaStreamSynchronize", self.compute_free_ns if until_ns is None else until_ns, "sync")
