"""MPI's calls in an Nsight Systems export. They are communication, and run on the thread that makes them."""

import re
from pathlib import Path

import numpy as np
from msgspec import Struct

from commscope.columnar.columns import Columns, Labels
from commscope.columnar.groupby import NONE, Array, first_by, gather, group_ids, last_at_or_before
from commscope.columnar.intervals import parents
from commscope.model.codes import NoteCode
from commscope.model.events import Events
from commscope.model.notes import Note, noted
from commscope.model.vocabulary import COMM, RECV, SEND, operation
from commscope.parsers.common.json_numbers import small_numbers
from commscope.parsers.common.limits import WHOLE_NUMBER_LIMIT
from commscope.parsers.io.sqlite import Database
from commscope.parsers.nsys import host

_TABLES = ("MPI_P2P_EVENTS", "MPI_COLLECTIVES_EVENTS", "MPI_START_WAIT_EVENTS", "MPI_OTHER_EVENTS")
_OPERATIONS = (
    "[bsr]?send|m?recv|sendrecv(_replace)?|barrier|bcast|(all)?gatherv?|scatterv?|alltoall[vw]?|(all)?reduce"
    "|reduce_scatter(_block)?"
)
_WHOLE = re.compile(f"(?i)MPI_({_OPERATIONS})")
"""A call that lasts as long as its operation, and so can be matched with those of its peers."""
_COMMUNICATES = re.compile(
    f"(?i)MPI_(i?({_OPERATIONS}|(ex)?scan|m?probe|neighbor_all(gatherv?|toall[vw]?))|(wait|test|start)(all|any|some)?"
    "|r?(put|get|accumulate|get_accumulate)|fetch_and_op|compare_and_swap"
    r"|win_(fence|post|start|complete|wait|sync|(un)?lock\w*|flush\w*))"
)
_ONLY_CALLS = "MPI's non-blocking operations show only their calls and waits, so hidden time is understated."
_THREAD_NAME = 39  # NVTX's event type


class _Calls(Columns, frozen=True):
    name: Labels
    thread: Array
    start_ns: Array
    end_ns: Array
    communicator: Array  # a handle, which means something only in its own process
    remote: Array  # within the communicator
    bytes: Array


class Mpi(Struct, frozen=True):
    events: Events  # `timeline` is not yet filled
    thread: Array  # by event
    ranks: dict[int, int]  # by process
    world_size: int | None

    @property
    def process(self) -> Array:
        process: Array = self.thread >> host.THREAD_BITS
        return process


def is_mpi_call(name: str) -> bool:
    return bool(_COMMUNICATES.fullmatch(name))


def read_mpi(database: Database, ranges: host.HostSpans, label: str, notes: list[Note]) -> Mpi:
    calls, ranks = _calls(database, ranges), _ranks(database)
    process, op = calls.thread >> host.THREAD_BITS, calls.name.map(operation, dtype=np.int8)
    processes = host.numbered(process)
    rank = processes.map(lambda text: ranks.get(int(text), NONE))
    group, size, is_world, world_size = _communicators(database, calls, rank)
    # A call that only starts, polls or awaits an operation has no counterpart, so it gets a group of its own.
    whole, rows = calls.name.test(_WHOLE.fullmatch), np.arange(len(calls))
    alone = processes.rename(lambda text: f"MPI requests of {ranks.get(int(text), f'{Path(label).name} {text}')}")
    notes.append(noted(NoteCode.ASYNC_COLLECTIVES, _ONLY_CALLS, np.count_nonzero(~whole)))
    is_pair, thread = (op == SEND) | (op == RECV), host.thread_names(calls.thread)
    events = Events.make(
        len(calls),
        name=calls.name,
        kind=COMM,
        start_ns=calls.start_ns,
        duration_ns=calls.end_ns - calls.start_ns,
        stream=thread,
        thread=thread,
        launch_ns=calls.start_ns,
        launch_duration_ns=calls.end_ns - calls.start_ns,
        op=op,
        group=alone.gather(np.where(whole, NONE, rows)).otherwise(group).compact(),
        group_size=np.where(whole, size, NONE),
        peer=np.where(is_pair & is_world, small_numbers(calls.remote), NONE),
        bytes=np.where(is_pair & (calls.bytes < WHOLE_NUMBER_LIMIT), np.maximum(calls.bytes, NONE), NONE),
    )
    return Mpi(events, calls.thread, ranks, world_size)


def _calls(database: Database, ranges: host.HostSpans) -> _Calls:
    """Older releases have no tables for MPI, and record its calls as NVTX ranges."""
    columns = ("textId", "globalTid", "start", "end", "commHandle", "remoteRank", "size")
    text, *numbers = map(np.concatenate, zip(*(database.integers(t, *columns) for t in _TABLES), strict=True))
    calls = _Calls(host.strings_of(database, text), *numbers)
    if not len(calls):
        ranges = ranges.take(ranges.name.test(is_mpi_call))
        calls = _Calls(ranges.name, ranges.thread, ranges.start_ns, ranges.end_ns, *np.full((3, len(ranges)), NONE))
    timed = host.has_times(calls.start_ns, calls.end_ns) & (calls.end_ns >= calls.start_ns)
    calls = calls.take(timed & calls.name.test(is_mpi_call))
    # A call has a row for each of its requests or directions, and a program may put its own range around it.
    calls = calls.take(parents(calls.thread, calls.start_ns, calls.end_ns) == NONE)
    return calls.replace(name=calls.name.compact())


def _ranks(database: Database) -> dict[int, int]:
    """Unless two processes have one rank, as those of different jobs do."""
    threads, ranks = database.integers("MPI_RANKS", "globalTid", "rank")
    stated = list(zip(threads.tolist(), small_numbers(ranks).tolist(), strict=True))
    if not stated and {"eventType", "globalTid", "text"} <= database.columns("NVTX_EVENTS"):
        named = database.rows(f"SELECT globalTid, text FROM NVTX_EVENTS WHERE eventType = {_THREAD_NAME}")
        found = ((thread, re.fullmatch(r"MPI Rank (\d{1,7})", str(text))) for thread, text in named)
        stated = [(thread, int(match[1])) for thread, match in found if match and isinstance(thread, int)]
    by_process = {thread >> host.THREAD_BITS: rank for thread, rank in stated if rank >= 0}
    return by_process if len(set(by_process.values())) == len(by_process) else {}


def _communicators(database: Database, calls: _Calls, rank: Array) -> tuple[Labels, Array, Array, int | None]:
    """Each call's group, its size, and whether it numbers ranks as the world does; and the size of the world."""
    columns = ("rank", "commHandle", "timestamp", "groupRoot", "groupRootUid", "size", "localRank")
    owner, handle, made_ns, root, uid, size, local = database.integers("MPI_COMMUNICATORS", *columns)
    size = small_numbers(size)
    # A handle is used again once its communicator is freed.
    key, _ = group_ids(np.concatenate([owner, rank]), np.concatenate([handle, calls.communicator]))
    row = last_at_or_before(key[: len(owner)], made_ns, key[len(owner) :], calls.start_ns)
    row = np.where((gather(root, row) >= 0) & (gather(uid, row) >= 0) & (rank >= 0), row, NONE)
    same, count = group_ids(root, uid)
    first = first_by(same, count)
    names = Labels.of(f"MPI {a}.{b}" for a, b in zip(root[first].tolist(), uid[first].tolist(), strict=True))
    world_size = int(size.max(initial=0))
    is_world = gather((size == world_size) & (local == owner) & (root == 0), row, False)
    return names.gather(gather(same, row)), gather(size, row), is_world, world_size or None
