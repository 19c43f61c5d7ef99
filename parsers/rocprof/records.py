"""The records in rocprofv3's JSON results, read as a stream into columns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Struct

from commscope.base.errors import InputError
from commscope.columnar.columns import Columns
from commscope.columnar.groupby import NONE, Array
from commscope.parsers.common.limits import LATEST_STAMP_NS
from commscope.parsers.io.bytestream import ByteStream
from commscope.parsers.io.json_stream import CutShort, JsonStream, Malformed
from commscope.parsers.io.quoting import library_detail

T = TypeVar("T")
_Whole = Annotated[int, Meta(ge=NONE, lt=LATEST_STAMP_NS)]


class _Handle(Struct, frozen=True, gc=False):
    handle: _Whole = NONE


class _Correlation(Struct, frozen=True, gc=False):
    internal: _Whole = NONE


class _Dispatch(Struct, frozen=True, gc=False):
    agent_id: _Handle = _Handle()
    queue_id: _Handle = _Handle()
    kernel_id: _Whole = NONE


class _Record(Struct, gc=False):
    """A kernel, a copy or a call. Each has only some of these."""

    start_timestamp: _Whole
    end_timestamp: _Whole
    kind: _Whole = NONE
    operation: _Whole = NONE
    thread_id: _Whole = NONE
    correlation_id: _Correlation = _Correlation()
    stream_id: _Handle = _Handle()
    dispatch_info: _Dispatch = _Dispatch()
    src_agent_id: _Handle = _Handle()
    dst_agent_id: _Handle = _Handle()
    bytes: _Whole = NONE


class Agent(Struct):
    id: _Handle
    type: int
    product_name: str = ""
    logical_node_type_id: int = 0


class _Node(Struct):
    hostname: str = ""


class _Metadata(Struct):
    pid: _Whole = 0
    node: _Node = msgspec.field(default_factory=_Node)


class _Symbol(Struct, gc=False):
    kernel_id: int
    formatted_kernel_name: str = ""
    demangled_kernel_name: str = ""
    kernel_name: str = ""


class _Kind(Struct):
    operations: list[str] = []


class _Message(Struct, gc=False):
    key: int
    value: str


class Records(Columns, frozen=True):
    start_ns: Array
    end_ns: Array
    kind: Array
    operation: Array
    thread: Array
    correlation: Array
    stream: Array
    agent: Array  # of a kernel
    queue: Array
    kernel: Array
    source: Array  # the agents of a copy
    target: Array
    bytes: Array

    @staticmethod
    def of(records: list[_Record]) -> "Records":
        rows = [
            (
                *(r.start_timestamp, r.end_timestamp, r.kind, r.operation, r.thread_id, r.correlation_id.internal),
                *(r.stream_id.handle, (d := r.dispatch_info).agent_id.handle, d.queue_id.handle, d.kernel_id),
                *(r.src_agent_id.handle, r.dst_agent_id.handle, r.bytes),
            )
            for r in records
        ]
        return Records(*np.array(rows, np.int64).reshape(-1, len(Records.__annotations__)).T)


RECORD_LISTS = ("kernel_dispatch", "memory_copy", "hip_api", "rccl_api", "marker_api")


@dataclass
class Process:
    host: str = ""
    pid: int = 0
    agents: list[Agent] = field(default_factory=list)
    kernel_names: dict[int, str] = field(default_factory=dict)
    operations: list[list[str]] = field(default_factory=list)  # by kind
    messages: dict[int, str] = field(default_factory=dict)  # of ranges, by correlation
    records: dict[str, Records] = field(default_factory=lambda: dict.fromkeys(RECORD_LISTS, Records.of([])))


def read_processes(path: Path, label: str) -> list[Process]:
    """A cut is refused: each sort of record has a list of its own, so what was lost is no mere end of the run."""
    source = ByteStream(path, label)
    stream, processes = JsonStream(source.blocks()), []
    try:
        for _ in _chosen(stream, "rocprofiler-sdk-tool"):
            processes += [_read_process(stream) for _ in (stream.items() if stream.peek() == b"[" else [None])]
        if stream.peek():
            raise Malformed("something follows its end")
    except CutShort:
        raise InputError(label, "is cut short; copy it again, or wait for rocprofv3 to finish writing") from None
    except (Malformed, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        cause = f"is not the JSON that rocprofv3 writes ({library_detail(error)}); copy or record it again"
        raise InputError(label, cause) from None
    return processes


def _chosen(stream: JsonStream, *keys: str) -> Iterator[str]:
    for key in stream.members():
        if key in keys:
            yield key
        else:
            stream.skip()


def _each(stream: JsonStream, item: type[T]) -> Iterator[list[T]]:
    decode: Callable[[bytes], Any] = msgspec.json.Decoder(list[item]).decode  # type: ignore[valid-type]
    return map(decode, stream.batches())


def _read_process(stream: JsonStream) -> Process:
    process = Process()
    for key in _chosen(stream, "metadata", "agents", "kernel_symbols", "strings", "buffer_records"):
        if key == "metadata":
            metadata = msgspec.json.decode(stream.value(), type=_Metadata)
            process.host, process.pid = metadata.node.hostname, metadata.pid
        elif key == "agents":
            process.agents = [agent for batch in _each(stream, Agent) for agent in batch]
        elif key == "kernel_symbols":
            process.kernel_names = {
                symbol.kernel_id: symbol.formatted_kernel_name or symbol.demangled_kernel_name or symbol.kernel_name
                for batch in _each(stream, _Symbol)
                for symbol in batch
            }
        elif key == "strings":
            _read_strings(stream, process)
        else:
            for name in _chosen(stream, *RECORD_LISTS):
                process.records[name] = Records.concat([Records.of(batch) for batch in _each(stream, _Record)])
    return process


def _read_strings(stream: JsonStream, process: Process) -> None:
    for key in _chosen(stream, "buffer_records", "marker_api"):
        if key == "buffer_records":
            process.operations = [kind.operations for batch in _each(stream, _Kind) for kind in batch]
        else:
            process.messages = {each.key: each.value for batch in _each(stream, _Message) for each in batch}
