"""The lines of NCCL Inspector's logs: one JSON object for each operation on each rank."""

import re
from array import array
from collections.abc import Iterator
from pathlib import PurePath
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, Struct

from commscope.base.errors import InputError
from commscope.columnar.columns import Columns
from commscope.columnar.groupby import NONE, Array
from commscope.model.codes import NoteCode
from commscope.model.notes import Note, noted
from commscope.parsers.common.limits import LATEST_STAMP_NS
from commscope.parsers.io.bytestream import ByteStream
from commscope.parsers.io.sources import File
from commscope.parsers.span_builder import Texts

MOST_RECORD_BYTES = 1 << 20  # one with the times of 64 channels takes 15 kB
_MOST_RANKS = 1 << 20  # with _MOST_BYTES, so that a whole buffer's size cannot overflow
_MOST_BYTES = 1 << 42
_Rank = Annotated[int, Meta(ge=0, le=_MOST_RANKS)]
_Count = Annotated[int, Meta(ge=0, le=_MOST_BYTES)]
_Microseconds = Annotated[int, Meta(ge=0, lt=LATEST_STAMP_NS // 1000)]
_Duration = Annotated[float, Meta(ge=0, lt=86_400e6)]  # a day
_RECORD_START = re.compile(
    rb"[\r\n](?=\{)"
)  # which also holds for the examples in its manual, whose objects take many lines
_ENQUEUE_ONLY = "collective_cpu"


class _Header(Struct, gc=False):
    id: str
    rank: _Rank
    n_ranks: _Rank
    comm_name: str | None = None


class _Metadata(Struct, gc=False):
    hostname: str = ""
    pid: int = 0


class _Channel(Struct, gc=False):
    kernel_stop_ts: _Microseconds = 0


class _Times(Struct, gc=False):
    kernel_events: list[_Channel] = []


class _Collective(Struct, gc=False, rename=lambda name: "coll" if name == "op" else f"coll_{name}"):
    op: str
    sn: _Count
    msg_size_bytes: _Count
    exec_time_us: _Duration
    timing_source: str = ""
    algo: str = "unknown"
    times: _Times | None = msgspec.field(default=None, name="event_trace_ts")


class _Transfer(Struct, gc=False, rename=lambda name: "p2p" if name == "op" else f"p2p_{name}"):
    op: str
    sn: _Count
    msg_size_bytes: _Count
    exec_time_us: _Duration
    peer: _Rank
    timing_source: str = ""
    algo: str = "unknown"
    times: _Times | None = msgspec.field(default=None, name="event_trace_ts")


class _Stats(Struct, gc=False):
    coll_dropped_since_last_dump: _Count = 0
    p2p_dropped_since_last_dump: _Count = 0


class _Line(Struct, gc=False):
    """From format 4.3 on, a line with no header has that of the line before."""

    header: _Header | None = None
    metadata: _Metadata | None = None
    coll_perf: _Collective | None = None
    p2p_perf: _Transfer | None = None
    dump_stats: _Stats | None = None


_DECODER = msgspec.json.Decoder(_Line)


class Operations(Columns, frozen=True):
    process: Array
    communicator: Array  # a code of the texts, as are `name` and `algorithm`
    rank: Array  # in the communicator, as is `peer`
    ranks: Array
    name: Array
    algorithm: Array
    number: Array  # among the communicator's operations of this name
    bytes: Array
    duration_ns: Array
    end_us: Array  # 0 unless the log is verbose
    peer: Array


class Logs:
    def __init__(self) -> None:
        self.texts = Texts()
        self.processes: dict[tuple[str, int], int] = {}  # by host and pid
        self.descriptions: dict[str, str] = {}  # of communicators
        self.notes: list[Note] = []
        self._numbers = array("q")

    def operations(self) -> Operations:
        return Operations(*np.frombuffer(self._numbers, np.int64).reshape(-1, len(Operations.__annotations__)).T)

    def read(self, file: File) -> None:
        context, damaged, enqueued, lost, is_cut = None, 0, 0, 0, False
        stream = ByteStream(file.path, file.label)
        for text in _records(stream):
            try:
                line, is_cut = _DECODER.decode(text), False
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                # The line may have been another communicator's header.
                context, damaged, is_cut = None, damaged + 1, True
                continue
            if line.header and line.metadata:
                context = self._context(line.header, line.metadata)
            if line.dump_stats:
                lost += line.dump_stats.coll_dropped_since_last_dump + line.dump_stats.p2p_dropped_since_last_dump
            if not (done := line.coll_perf or line.p2p_perf):
                continue
            damaged += context is None
            enqueued += done.timing_source == _ENQUEUE_ONLY
            if context and done.timing_source != _ENQUEUE_ONLY:
                self._add(context, done)
        self.notes += [
            noted(NoteCode.TRUNCATED, f"{PurePath(file.label).name} is cut short.", is_cut or stream.cut_short),
            noted(NoteCode.DROPPED_EVENTS, "Damaged lines of NCCL Inspector's logs were dropped.", damaged - is_cut),
            noted(NoteCode.DROPPED_EVENTS, "Operations of which only the enqueue was timed were dropped.", enqueued),
            noted(NoteCode.DROPPED_EVENTS, "NCCL Inspector lost operations before it could write them.", lost),
        ]

    def _context(self, header: _Header, metadata: _Metadata) -> tuple[int, ...] | None:
        if header.comm_name and header.comm_name != "unknown":
            self.descriptions[header.id] = header.comm_name
        process = self.processes.setdefault((metadata.hostname, metadata.pid), len(self.processes))
        context = (process, self.texts.code(header.id), header.rank, header.n_ranks)
        return context if header.rank < header.n_ranks else None

    def _add(self, context: tuple[int, ...], done: _Collective | _Transfer) -> None:
        end_us = max((channel.kernel_stop_ts for channel in done.times.kernel_events), default=0) if done.times else 0
        algorithm = NONE if done.algo == "unknown" else self.texts.code(done.algo)
        peer = done.peer if isinstance(done, _Transfer) else NONE
        own = (done.sn, done.msg_size_bytes, round(done.exec_time_us * 1000), end_us, peer)
        self._numbers.extend((*context, self.texts.code(done.op), algorithm, *own))


def _records(stream: ByteStream) -> Iterator[bytes]:
    rest = b""
    for block in stream.blocks():
        *whole, last = _RECORD_START.split(rest + block)
        yield from filter(bytes.strip, whole)
        if len(rest := last) > MOST_RECORD_BYTES:
            cause = f"has a line of more than {MOST_RECORD_BYTES >> 20} MB, which is the limit; copy the log again"
            raise InputError(stream.label, cause)
    yield from filter(bytes.strip, [rest])
