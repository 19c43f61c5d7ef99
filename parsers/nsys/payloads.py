"""Groups and sizes, from the payloads that NCCL puts on the NVTX range of each call."""

import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from commscope.columnar.columns import Labels
from commscope.columnar.groupby import NONE, Array, count_by, count_distinct_by, gather
from commscope.columnar.intervals import enclosing
from commscope.model.codes import NoteCode
from commscope.model.events import Events
from commscope.model.notes import Note, noted
from commscope.model.vocabulary import ALL_TO_ALL, RECV, SEND, SEND_RECV, UNKNOWN_OP, operation
from commscope.parsers.common.limits import LATEST_STAMP_NS, SMALL_NUMBER_LIMIT
from commscope.parsers.io.sqlite import Database
from commscope.parsers.library_calls import COUNTED_PER_RANK

# Of a blob: the schema, and the size of the payload that follows. Its first field is not the domain of the tables.
_HEADER = struct.Struct("<8xQQ8x")
_ENTRIES = {"NCCL communicator ID": "<Q", "Message size [bytes]": "<Q", "No. of ranks": "<i"}
_COMMUNICATOR, _BYTES, _RANKS = _ENTRIES
_MOST_BYTES = 10**15  # far above any buffer, and small enough to add up
_SCHEMAS = "NVTX_PAYLOAD_SCHEMA_ENTRIES"
_NO_BLOBS = "NCCL recorded its groups and sizes, but the export lacks them; export it again with --include-blobs=true."
_UNREAD_BLOBS = "NCCL's groups and sizes are unknown: the export has its payloads, but no schema that fits them."


class _Call(NamedTuple):
    name: str
    thread: int
    start_ns: int
    end_ns: int
    payload: dict[str, int]
    has_blob: bool


class _Launch(NamedTuple):
    """A range in which NCCL launches kernels, and what the calls that it serves add up to."""

    communicator: int
    op: int
    ranks: int
    bytes: int
    received_bytes: int


def with_payloads(events: Events, thread: Array, device: Array, database: Database, notes: list[Note]) -> Events:
    """For the events that have a thread, which is that of their launch."""
    offsets = _offsets(database)
    calls = list(_calls(database, offsets)) if offsets else []
    if not any(call.payload for call in calls):
        message = _UNREAD_BLOBS if any(call.has_blob for call in calls) else _NO_BLOBS
        notes.append(noted(NoteCode.UNKNOWN_SIZES, message, bool(offsets) and bool(np.any(thread != NONE))))
        return events
    ranks = {
        call.payload.get(_COMMUNICATOR, 0): call.payload[_RANKS]
        for call in calls
        if call.payload.get(_COMMUNICATOR) and 0 < call.payload.get(_RANKS, 0) < SMALL_NUMBER_LIMIT
    }
    served = list(_launching_ranges(calls))
    launches = [_added_up(own, ranks) for _, own in served]
    lanes, starts, ends = np.array([call[1:4] for call, _ in served], np.int64).reshape(-1, 3).T
    asked, found = np.flatnonzero(thread != NONE), np.full(len(events), NONE)
    found[asked] = enclosing(lanes, starts, ends, thread[asked], events.launch_ns[asked])
    # One thread may call for each of its devices. Where one device got several kernels, their shares are unknown.
    kernels, inside = count_by(found[found >= 0], len(served)), found >= 0
    shares = np.where(kernels == count_distinct_by(found[inside], device[inside], len(served)), kernels, 0)
    op, size, sent, received = np.array([each[1:] for each in launches], np.int64).reshape(-1, 4).T
    sent, received = (
        np.where((total > 0) & (shares > 0), total // np.maximum(shares, 1), NONE) for total in (sent, received)
    )
    names = Labels.of(f"{each.communicator:#x}" if each.communicator else None for each in launches)
    op = np.where((events.op >= 0) & (events.op != UNKNOWN_OP), events.op, gather(op, found)).astype(np.int8)
    return events.replace(
        op=op,
        group=names.gather(found),
        group_size=gather(size, found).astype(np.int32),
        bytes=gather(sent, found, events.bytes),
        received_bytes=np.where(op == ALL_TO_ALL, gather(received, found), NONE),
    )


def _offsets(database: Database) -> dict[tuple[int, int], dict[str, int]]:
    """Of the entries that are read, by domain and schema. Releases of NCCL lay them out differently."""
    offsets: defaultdict[tuple[int, int], dict[str, int]] = defaultdict(dict)
    if {"domainId", "schemaId", "name", "offset"} <= database.columns(_SCHEMAS):
        for domain, schema, name, offset in database.rows(f'SELECT domainId, schemaId, name, "offset" FROM {_SCHEMAS}'):
            if name in _ENTRIES and isinstance(offset or 0, int) and (offset or 0) >= 0:
                offsets[domain, schema][name] = offset or 0
    return dict(offsets)


def _calls(database: Database, offsets: dict[tuple[int, int], dict[str, int]]) -> Iterator[_Call]:
    """NCCL's ranges, in order on each thread."""
    needed = {"binaryData", "domainId", "text", "textId", "globalTid", "start", "end"}
    if not (needed <= database.columns("NVTX_EVENTS") and {"id", "value"} <= database.columns("StringIds")):
        return
    name = "CAST(coalesce(e.text, s.value) AS TEXT)"
    query = f"""SELECT {name}, e.globalTid, e.start, e."end", e.domainId, CAST(e.binaryData AS BLOB)
        FROM NVTX_EVENTS e LEFT JOIN StringIds s ON s.id = e.textId
        WHERE {name} GLOB 'nccl[A-Z]*' ORDER BY e.globalTid, e.start"""
    for text, thread, start_ns, end_ns, domain, blob in database.connection.execute(query):
        if all(type(n) is int for n in (thread, start_ns, end_ns)) and 0 <= start_ns <= end_ns < LATEST_STAMP_NS:
            yield _Call(text, thread, start_ns, end_ns, _payload(blob or b"", domain, offsets), bool(blob))


def _payload(blob: bytes, domain: int, offsets: dict[tuple[int, int], dict[str, int]]) -> dict[str, int]:
    blob = bytes.fromhex(blob.decode()) if re.fullmatch(rb"([0-9A-Fa-f]{2})+", blob) else blob
    if len(blob) < _HEADER.size:
        return {}
    schema, size = _HEADER.unpack_from(blob)
    payload = blob[_HEADER.size : _HEADER.size + size]
    return {
        name: struct.unpack_from(_ENTRIES[name], payload, offset)[0]
        for name, offset in offsets.get((domain, schema), {}).items()
        if offset + struct.calcsize(_ENTRIES[name]) <= len(payload)
    }


def _launching_ranges(calls: list[_Call]) -> Iterator[tuple[_Call, list[_Call]]]:
    """Each with the calls that it launches. Calls in a group wait for its outermost `ncclGroupEnd`."""
    thread, depth = None, 0
    waiting: list[_Call] = []
    for call in calls:
        if call.thread != thread:
            thread, depth, waiting = call.thread, 0, []
        if call.name == "ncclGroupStart":
            depth += 1
        elif call.name == "ncclGroupEnd":
            depth = max(depth - 1, 0)
        elif _BYTES in call.payload:
            waiting.append(call)
        if waiting and not depth:
            yield call, waiting
            waiting = []


def _added_up(calls: list[_Call], ranks_of: dict[int, int]) -> _Launch:
    communicators = {call.payload.get(_COMMUNICATOR, 0) for call in calls}
    communicator = communicators.pop() if len(communicators) == 1 else 0
    sizes: defaultdict[int, int] = defaultdict(int)
    for call in calls:
        sizes[operation(call.name)] += call.payload[_BYTES]
    ranks = ranks_of.get(communicator, NONE)
    if set(sizes) == {SEND, RECV}:
        op, sent, received = SEND_RECV, sizes[SEND], sizes[RECV]
    elif len(sizes) == 1:
        ((op, size),) = sizes.items()
        sent = received = size * (max(ranks, 0) if op in COUNTED_PER_RANK else 1)
    else:
        op, sent, received = NONE, NONE, NONE
    return _Launch(communicator, op, ranks, *(size if size < _MOST_BYTES else NONE for size in (sent, received)))
