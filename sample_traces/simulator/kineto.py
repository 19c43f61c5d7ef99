"""One rank of a run as the JSON that the PyTorch profiler writes."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .engine import Engine
from .kernels import TOKEN_BYTES
from .layout import BASE_NS, Axis, Ints
from .spec import Serving
from .stage import Span, Work

ELEMENT_BYTES = 2
NEST_NS = 400  # how far a host call lies inside its caller
DEVICE = {"name": "NVIDIA H100 80GB HBM3", "totalGlobalMem": 85_029_158_912, "computeMajor": 9, "numSms": 132}


class RankTrace:
    def __init__(self, engine: Engine, rank: int, collective_args: bool, seq: bool) -> None:
        self._engine = engine
        self._rank = rank
        self._collective_args = collective_args
        self._seq = seq
        self._stage = engine.stage_of(rank)
        self._place = rank - int(self._stage.ranks[0])
        self._device = rank % engine.spec.ranks_per_host
        self._pid = 4100 + self._device
        self._calls: Counter[Axis] = Counter()

    def text(self) -> str:
        header = "".join(f'  "{key}": {json.dumps(value)},\n' for key, value in self._header().items())
        events = ",\n".join([*self._host_spans(), *self._work(), *self._row_names()])
        return f'{{\n{header}  "traceEvents": [\n{events}\n  ],\n  "traceName": "rank{self._rank}.pt.trace.json"\n}}\n'

    def _header(self) -> dict[str, Any]:
        engine = self._engine
        role = engine.spec.role if isinstance(engine.spec, Serving) else "both"
        groups = [
            {
                "pg_name": self._group_name(axis),
                "pg_desc": axis.description,
                "backend_config": "cuda:nccl",
                "pg_size": axis.size,
                "ranks": self._members(axis).tolist(),
            }
            for axis in engine.axes.values()
        ]
        return {
            "schemaVersion": 1,
            "deviceProperties": [{"id": index} | DEVICE for index in range(engine.spec.ranks_per_host)],
            "cuda_runtime_version": 12080,
            "distributedInfo": {
                "backend": "nccl",
                "rank": self._rank,
                "world_size": engine.spec.world_size,
                "pg_count": sum(len(axis.members) for axis in engine.axes.values()),
                "pg_config": groups,
                "nccl_version": "2.27.5",
            },
            "host_name": ("" if role == "both" else f"{role}-") + engine.hosts.names[engine.hosts.of_rank[self._rank]],
            "simulated": True,
            "displayTimeUnit": "ms",
            "baseTimeNanoseconds": BASE_NS,
        }

    def _host_spans(self) -> Iterator[str]:
        spans: list[Span] = self._stage.spans
        starts, ends = self._read([span.start_ns for span in spans]), self._read([span.end_ns for span in spans])
        for span, start, end in zip(spans, starts, ends, strict=True):
            if end > start:
                yield self._host(
                    "cuda_runtime" if span.kind == "sync" else "user_annotation", span.name, start, end, {}
                )

    def _work(self) -> Iterator[str]:
        work = self._stage.work
        times = zip(
            self._read([one.launch_ns for one in work]),
            self._read([one.launch_ns if one.returned_ns is None else one.returned_ns for one in work]),
            self._read([one.start_ns for one in work]),
            self._read([one.end_ns for one in work]),
            strict=True,
        )
        for number, (one, (called, returned, start, end)) in enumerate(zip(work, times, strict=True), start=1):
            yield from self._launch_and_run(one, number, called, returned, start, end)

    def _launch_and_run(
        self, work: Work, number: int, called: int, returned: int, start: int, end: int
    ) -> Iterator[str]:
        kernel, correlation = work.kernel, 1000 + number
        link: dict[str, Any] = {"External id": number}
        collective = self._collective(work) if kernel.nccl_name and self._collective_args else {}
        calls = [("cpu_op", kernel.host_op, link)]
        if kernel.nccl_name:
            calls += [
                ("cpu_op", "record_param_comms", link | collective),
                ("user_annotation", f"nccl:{kernel.op}", link),
            ]
        api = "cudaMemcpyAsync" if kernel.is_memcpy else "cuLaunchKernelEx" if kernel.op else "cudaLaunchKernel"
        category = "cuda_runtime" if api.startswith("cuda") else "cuda_driver"
        calls.append((category, api, link | {"correlation": correlation}))
        for depth, (category, name, args) in enumerate(calls, start=1):
            yield self._host(category, name, called + depth * NEST_NS, returned - depth * NEST_NS, args)

        args = link | {"device": self._device, "stream": work.stream, "correlation": correlation} | collective
        if kernel.is_memcpy:
            args |= {"bytes": work.size_bytes, "memory bandwidth (GB/s)": round(self._size(work) / (end - start), 3)}
        category = "gpu_memcpy" if kernel.is_memcpy else "kernel"
        yield _complete(category, kernel.name, self._device, work.stream, start, end, args)
        yield _arrow('"ph": "s"', correlation, self._pid, self._pid, called + len(calls) * NEST_NS)
        yield _arrow('"ph": "f", "bp": "e"', correlation, self._device, work.stream, start)

    def _collective(self, work: Work) -> dict[str, Any]:
        assert work.axis
        members = self._members(work.axis)
        sent: Sequence[int] = []
        received: Sequence[int] = []
        elements_in = elements_out = self._size(work) // ELEMENT_BYTES
        if work.routing:
            sent = work.routing.tokens[members - self._stage.ranks[0]].tolist()
            received = [int(work.routing.tokens[self._place])] * len(members)
            if work.routing.returning:
                sent, received = received, sent
            elements_in, elements_out = (sum(tokens) * TOKEN_BYTES // ELEMENT_BYTES for tokens in (sent, received))
        args = {
            "Collective name": work.kernel.nccl_name,
            "In msg nelems": elements_in,
            "Out msg nelems": elements_out,
            "Group size": len(members),
            "dtype": "BFloat16",
            "In split size": _list_text(sent),
            "Out split size": _list_text(received),
            "Process Group Name": self._group_name(work.axis),
            "Process Group Description": work.axis.description,
            "Process Group Ranks": _list_text(members),
        }
        if work.peer_offset:
            args["Dst Rank" if work.kernel.op == "send" else "Src Rank"] = self._rank + work.peer_offset
        if self._seq:
            # Each rank counts its own calls, so the two ends of a send agree only in a pipeline of two stages.
            self._calls[work.axis] += 1
            args["Seq"] = self._calls[work.axis]
        return args

    def _row_names(self) -> Iterator[str]:
        rows = [
            ("process_name", self._pid, 0, {"name": "python3"}),
            ("process_labels", self._pid, 0, {"labels": "CPU"}),
            ("thread_name", self._pid, self._pid, {"name": f"thread {self._pid} (python3)"}),
            ("process_name", self._device, 0, {"name": "python3"}),
            ("process_labels", self._device, 0, {"labels": f"GPU {self._device}"}),
        ]
        for stream in sorted({work.stream for work in self._stage.work}):
            rows.append(("thread_name", self._device, stream, {"name": f"stream {stream} "}))
        for name, pid, tid, args in rows:
            yield "  " + json.dumps({"name": name, "ph": "M", "pid": pid, "tid": tid, "args": args})

    def _read(self, arrays: list[Ints]) -> list[int]:
        """This rank's entries, by its own clock, in nanoseconds after the base."""
        true_ns = np.array([array[self._place] for array in arrays], np.int64)
        times: list[int] = (self._engine.hosts.read_clock(self._rank, true_ns) - BASE_NS).tolist()
        return times

    def _host(self, category: str, name: str, start: int, end: int, args: dict[str, Any]) -> str:
        return _complete(category, name, self._pid, self._pid, start, end, args)

    def _size(self, work: Work) -> int:
        return int(work.size_bytes[self._place]) if isinstance(work.size_bytes, np.ndarray) else work.size_bytes or 0

    def _members(self, axis: Axis) -> Ints:
        members: Ints = axis.members[axis.group_of[self._rank]]
        return members

    def _group_name(self, axis: Axis) -> str:
        return str(axis.first_id + axis.group_of[self._rank])


def _complete(category: str, name: str, pid: int, tid: int, start: int, end: int, args: dict[str, Any]) -> str:
    return (
        f'  {{\n    "ph": "X", "cat": "{category}", "name": {json.dumps(name)}, "pid": {pid}, "tid": {tid},\n'
        f'    "ts": {_microseconds(start)}, "dur": {_microseconds(end - start)},\n'
        f'    "args": {json.dumps(args)}\n  }}'
    )


def _arrow(phase: str, correlation: int, pid: int, tid: int, time: int) -> str:
    return (
        f'  {{\n    {phase}, "id": {correlation}, "pid": {pid}, "tid": {tid}, "ts": {_microseconds(time)},\n'
        f'    "cat": "ac2g", "name": "ac2g"\n  }}'
    )


def _microseconds(time_ns: int) -> str:
    return f"{time_ns // 1000}.{time_ns % 1000:03d}"


def _list_text(values: Sequence[int] | Ints) -> str:
    """A list as PyTorch prints it: cut short beyond 30 items."""
    shown = [*values[:29], "...", values[-1]] if len(values) > 30 else list(values)
    return f"[{', '.join(map(str, shown))}]"
