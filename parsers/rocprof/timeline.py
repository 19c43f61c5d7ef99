"""rocprofv3's records, as the Spans of a PyTorch profile: they hold the same kernels, copies, calls and ranges."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from commscope.base.errors import InputError
from commscope.columnar.columns import Labels
from commscope.columnar.groupby import NONE, Array, count_by, first_by, group_ids, lookup
from commscope.model.codes import NoteCode
from commscope.model.notes import Note, noted
from commscope.model.trace import Trace
from commscope.model.vocabulary import UNKNOWN_OP, operation
from commscope.options.read_options import ReadOptions
from commscope.parsers.common.limits import BARELY_USED
from commscope.parsers.kineto.owners import MERGED_PID_STRIDE
from commscope.parsers.kineto.reader import read_kineto
from commscope.parsers.rocprof.advice import COMMAND
from commscope.parsers.rocprof.records import Agent, Process, Records, read_processes
from commscope.parsers.span_builder import Arguments, Texts, Timed, build_spans
from commscope.parsers.trace_json.scanner import Id
from commscope.parsers.trace_json.spans import Spans

_GPU = 2  # the type of an agent


def read_results(path: Path, label: str, options: ReadOptions) -> Trace:
    spans, notes = _read_spans(path, label)
    trace = read_kineto(spans, options)
    header = replace(trace.header, format="rocprofv3", notes=[*notes, *trace.header.notes])
    return replace(trace, header=header)


def _read_spans(path: Path, label: str) -> tuple[Spans, list[Note]]:
    processes = read_processes(path, label)
    builder = _Builder()
    for index, process in enumerate(processes):
        builder.add_process(index * MERGED_PID_STRIDE, process)
    if not builder.kernels:
        raise InputError(label, f"holds no kernels; record with `{COMMAND}`")
    names = [{"id": index, "name": gpu.product_name} for index, gpu in enumerate(_gpus(processes[0]))]
    header = {"host_name": processes[0].host, "deviceProperties": names}
    return build_spans(Timed.concat(builder.parts), builder.lanes, builder.arguments, header=header), builder.notes


def _gpus(process: Process) -> list[Agent]:
    return sorted((agent for agent in process.agents if agent.type == _GPU), key=lambda gpu: gpu.logical_node_type_id)


def _labels(name_of: Callable[..., str | None], *keys: Array) -> Labels:
    ids, count = group_ids(*keys)
    return Labels.of(map(name_of, *(key[first_by(ids, count)].tolist() for key in keys)))[ids]


class _Builder:
    def __init__(self) -> None:
        self.arguments = Arguments(Texts())
        self.parts: list[Timed] = []
        self.lanes: list[tuple[Id, Id]] = []
        self.notes: list[Note] = []
        self.kernels = self._rows = 0

    def _add(self, records: Records, category: str, names: Labels, pid: Array, tid: Labels) -> None:
        kept = np.flatnonzero((names.codes >= 0) & (pid >= 0))
        records, pid, tid = records.take(kept), pid[kept], tid[kept]
        lane, count = group_ids(pid, tid.codes)
        rows, first = self._rows + np.arange(len(kept)), first_by(lane, count)
        columns = (Labels.repeat(category, len(kept)), names[kept], records.start_ns, records.end_ns - records.start_ns)
        self.parts.append(Timed(rows, lane + len(self.lanes), *columns, records.correlation))
        self.lanes += zip(pid[first].tolist(), tid[first].tolist(), strict=True)
        self.arguments.add_numbers("bytes", rows, records.bytes)
        self._rows += len(kept)

    def add_process(self, offset: int, process: Process) -> None:
        self._add_device_work(offset, process)

        def called(kind: int, number: int) -> str | None:
            names = process.operations[kind] if 0 <= kind < len(process.operations) else []
            return names[number] if 0 <= number < len(names) else None

        def collective(name: str) -> str | None:
            return f"rccl:{name}" if operation(name) != UNKNOWN_OP else None

        pid = offset + process.pid % MERGED_PID_STRIDE
        calls, rccl, ranges = (process.records[name] for name in ("hip_api", "rccl_api", "marker_api"))
        for records, category, names in (
            (calls, "cuda_runtime", _labels(called, calls.kind, calls.operation)),
            (rccl, "user_annotation", _labels(called, rccl.kind, rccl.operation).rename(collective)),
            (ranges, "user_annotation", _labels(process.messages.get, ranges.correlation)),
        ):
            self._add(records, category, names, np.full(len(records), pid), _labels(str, records.thread))

    def _add_device_work(self, offset: int, process: Process) -> None:
        kernels, copies = process.records["kernel_dispatch"], process.records["memory_copy"]
        handles = np.array([gpu.id.handle for gpu in _gpus(process)], np.int64)
        on, source, target = (lookup((handles,), (agent,)) for agent in (kernels.agent, copies.source, copies.target))
        message = "Kernels that name no GPU were dropped."
        self.notes.append(noted(NoteCode.DROPPED_EVENTS, message, int(np.count_nonzero(on < 0))))
        self.kernels += int(np.count_nonzero(on >= 0))
        # Many a process opens device 0 by accident, and any may copy to or from the devices of its peers.
        counts = count_by(on[on >= 0], len(handles))
        is_own = np.append((counts > 0) & (counts * BARELY_USED >= counts.max(initial=0)), False)
        copier = np.where(is_own[source], source, target)
        touched = np.count_nonzero((on >= 0) & ~is_own[on]) + np.count_nonzero(
            (np.maximum(source, target) >= 0) & ~is_own[copier]
        )
        message = "Events on a device that a process only touched, besides its own, were left out."
        self.notes.append(noted(NoteCode.OTHER_DEVICE, message, int(touched)))
        for records, category, names, device in (
            (
                kernels,
                "kernel",
                _labels(lambda id_: process.kernel_names.get(id_) or f"kernel {id_}", kernels.kernel),
                on,
            ),
            (copies, "gpu_memcpy", _labels(_copy_name, source, target), copier),
        ):
            streams = _labels(_stream, records.stream, records.queue)
            self._add(records, category, names, np.where(is_own[device], offset + device, NONE), streams)


def _copy_name(source: int, target: int) -> str:
    return "Memcpy " + ("HtoD" if source < 0 else "DtoH" if target < 0 else "DtoD" if source == target else "PtoP")


def _stream(stream: int, queue: int) -> str:
    """HIP's stream, which older releases do not record. Several of those share each queue of the hardware."""
    return str(stream) if stream > 0 else f"queue {queue}" if queue >= 0 else "copies"
