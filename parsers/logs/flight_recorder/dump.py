"""One flight recorder dump, reduced to its calls and its unfinished work.

A dump does not say when it was taken, and its file's time changes with every copy. Only the times inside it count.
"""

import re
from dataclasses import dataclass, field

import numpy as np

from commscope.columnar.columns import Labels
from commscope.columnar.groupby import NONE, Array, order_by
from commscope.model.log_records import Calls, Wait
from commscope.model.vocabulary import POINT_TO_POINT, UNKNOWN_OP
from commscope.parsers.io.sources import File
from commscope.parsers.logs.flight_recorder.content import Config, Status, load_content
from commscope.parsers.logs.flight_recorder.entries import Entries, Entry
from commscope.parsers.logs.flight_recorder.evidence import Witnessed

_PEER = re.compile(r"\d(?:->|<-)(\d{1,7})\Z")


@dataclass
class Dump:
    """Its calls and waits have rank NONE and the dump's own group names, and peers count within the group."""

    config: dict[str, Config]
    enqueued: frozenset[int]  # the last number in each group, under keys that only entries can tie to names
    malformed: int
    witnessed: Witnessed | None
    calls: list[Calls] = field(default_factory=list)
    waits: list[Wait] = field(default_factory=list)
    descriptions: dict[str, str] = field(default_factory=dict)
    latest_ns: int = 0
    wrapped: bool = False  # the ring has overwritten entries
    pending_only: bool = False  # finished work was not dumped
    running: bool = False
    unnamed: bool = False  # some entries do not name their operation


def read_dump(file: File) -> Dump:
    content, entries, malformed = load_content(file)
    status = {str(key): value for key, value in (content.pg_status or {}).items()}
    config = {str(name): value for name, value in (content.pg_config or {}).items()}
    enqueued = frozenset(own.last_enqueued_collective for own in status.values())
    dump = Dump(config, enqueued, malformed, content.commscope, pending_only=not entries.completed.any())
    if not len(entries):
        return dump
    times = entries.time_created_ns, entries.time_discovered_started_ns, entries.time_discovered_completed_ns
    dump.latest_ns = max(int(own.max(initial=0)) for own in times)
    dump.wrapped = not dump.pending_only and bool(entries.record_id[0] > 0)
    dump.running = bool(entries.just_completed.any())
    heads = []
    for name, rows in _by_group(entries):
        own = entries.take(rows)
        first, last = own.entry(0), own.entry(-1)
        dump.descriptions[name] = "".join(first.process_group[1:2])
        unnamed = not own.like[np.argmin(own.coalesced)].profiling_name
        dump.unnamed |= unnamed
        # torch_npu's status counts calls that have no entry, and leaves out sends that have one.
        pending = _pending(own, Status() if unnamed else status.get(str(first.pg_id), Status()))
        if rows[-1] == len(entries) - 1 and last.stateless and not pending and _failed(dump.witnessed):
            pending = [last]
        dump.calls.append(_calls(name, own, pending))
        heads += [(name, entry) for entry in _heads(pending)]
    for name, entry in sorted(heads, key=lambda head: head[1].record_id or 0):
        dump.waits.append(_wait(name, entry, dump))
    # Gloo's entries show no sign of life, so a pending one may have begun a moment ago.
    dump.running |= any(entry.stateless and not entry.retired for _, entry in heads)
    return dump


def _by_group(entries: Entries) -> list[tuple[str, Array]]:
    """Each group's name and rows, in order of their first."""
    group = entries.group
    if np.any(group.codes < 0):
        group = group.otherwise(Labels.of(str(None if number < 0 else number) for number in entries.pg_id.tolist()))
    order = order_by(group.codes)
    parts = np.split(order, np.flatnonzero(np.diff(group.codes[order])) + 1)
    return [(group.values[group.codes[rows[0]]], rows) for rows in sorted(parts, key=lambda rows: rows[0])]


def _pending(entries: Entries, status: Status) -> list[Entry]:
    """One group's unfinished entries. Those in a coalesced batch are never updated, so their state is not enough."""
    enqueued, completed = status.last_enqueued_collective, status.last_completed_collective
    if enqueued == completed != NONE and not np.any(entries.retired & ~entries.completed):
        return []
    seq, pairwise = entries.seq, entries.pairwise
    done = completed if seq[-1] == enqueued > completed else 0  # the status numbers collectives or sends, as came last
    is_pending = ~entries.completed & ~((pairwise == pairwise[-1]) & (seq > 0) & (seq <= done))
    runs_past = entries.completed & ~entries.stateless & (~pairwise | (entries.op == UNKNOWN_OP))
    is_pending[: np.flatnonzero(runs_past).max(initial=0)] = False  # the group's stream has run past them
    return [entries.entry(row) for row in np.flatnonzero(is_pending).tolist()]


def _heads(pending: list[Entry]) -> list[Entry]:
    """The first collective, and the first send or receive for each peer. The rest queue behind those."""
    first: dict[str | None, Entry] = {}
    for entry in pending:
        first.setdefault(entry.profiling_name if entry.pairwise else None, entry)
    return [entry for entry in first.values() if not entry.coalesced] or list(first.values())


def _failed(seen: Witnessed | None) -> bool:
    """Gloo retires a call that has failed as it does any other."""
    return seen is not None and seen.event == "lost_peer" and seen.op not in POINT_TO_POINT


def _wait(group: str, entry: Entry, dump: Dump) -> Wait:
    """A receive can be posted long before its send, so later entries do not prove that it timed out."""
    now_ns = max(0 if entry.pairwise else dump.latest_ns, dump.witnessed.time_ns if dump.witnessed else 0)
    overdue = 0 < (entry.timeout_ms or 0) * 10**6 <= now_ns - (entry.time_created_ns or now_ns)
    peer = _PEER.search(entry.profiling_name)
    return Wait(
        NONE,
        group,
        entry.op,
        None if entry.pairwise else entry.seq,
        entry.bytes,
        peers=[int(peer[1])] if peer else [],
        timed_out=(bool(entry.retired) or overdue) and not entry.stateless,
        on_host=entry.stateless,
        op_unnamed=not entry.profiling_name,
    )


def _calls(group: str, entries: Entries, pending: list[Entry]) -> Calls:
    seq, pairwise = entries.seq, entries.pairwise
    closes_batch = np.append(False, entries.coalesced[1:] & ((seq[1:] == seq[:-1]) | pairwise[:-1]))
    rows = np.flatnonzero(~closes_batch)
    highest = np.maximum.accumulate(np.append(0, np.where(pairwise, 0, seq)[rows]))
    numbers, times = np.where(np.diff(highest) > 0, highest[1:], NONE), entries.time_created_ns[rows]
    reached = int(entries.collective_seq_id[entries.op != UNKNOWN_OP].max(initial=highest[-1]))
    finished = min((entry.seq - 1 for entry in pending if not entry.pairwise), default=reached)
    times[times == 0] = NONE
    on_host = bool(entries.stateless[-1])
    return Calls(NONE, group, None, entries.op[rows], entries.bytes[rows], times, numbers, reached, finished, on_host)
