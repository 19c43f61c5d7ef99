"""PyTorch flight recorder dumps, one a rank."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import PurePath

import numpy as np
from msgspec.structs import replace

from commscope.base.errors import InputError
from commscope.base.processes import run_in_processes
from commscope.model.codes import NoteCode
from commscope.model.log_records import Calls, LogGroup, LogRecords, Wait
from commscope.model.notes import Note, noted
from commscope.model.trace import Trace, compact_ranks, rank_in_name
from commscope.options.read_options import ReadOptions
from commscope.parsers.io.sources import File, Source
from commscope.parsers.logs.common.processes import MOST_RANKS
from commscope.parsers.logs.flight_recorder.content import Config
from commscope.parsers.logs.flight_recorder.dump import Dump, read_dump
from commscope.parsers.logs.records import log_trace

_MOST_DIGITS = 9  # past MOST_RANKS already, and int() refuses thousands of digits
_RANK_AT_END = re.compile(r"(?<!\d)(\d{1,7})(?:\.[A-Za-z]\w*)*\Z")
_FEW_DUMPS = 16  # so many are read before a pool would have started
_WORKING_BYTES = 8 << 20  # to read a dump of the default 2,000 entries
_NO_CALLS = np.zeros(0, np.int64)
_RUN_AHEAD = 1000  # collectives that a job could finish between two ranks' dumps


def read(source: Source, options: ReadOptions) -> Trace:
    notes: list[Note] = []
    listed = _Listed()
    dumps, lost = _read_dumps(source.files, listed, notes, options.jobs)
    groups = _groups(dumps, listed)
    calls = [
        replace(own, rank=rank, size=groups[own.group or ""].size) for rank, dump in dumps.items() for own in dump.calls
    ]
    waits = [_global(wait, rank, groups[wait.group or ""]) for rank, dump in dumps.items() for wait in dump.waits]
    seen = {rank: dump.witnessed for rank, dump in dumps.items() if dump.witnessed}
    waits += [wait for rank, own in seen.items() if not dumps[rank].waits and (wait := own.unrecorded_wait())]
    absent = _absent_members({rank: dump for rank, dump in dumps.items() if _has_a_record(dump)}, groups, calls, waits)
    unsure = frozenset(lost - dumps.keys()) | {own.rank for own in absent if own.reached is None}
    running = any(dump.running for dump in dumps.values())
    records = LogRecords(
        sorted(dumps),
        calls + absent,
        groups,
        waits,
        unsure=unsure,
        snapshot=True,
        running=running,
        pending_only=all(dump.pending_only for dump in dumps.values()),
        excused=frozenset(rank for rank, own in seen.items() if own.was_on_time),
        states={rank: own.state() for rank, own in seen.items()},
    )
    partial = sum((dump.wrapped or dump.pending_only) and _has_a_record(dump) for dump in dumps.values())
    message = "Flight recorder dumps hold only the latest or the unfinished calls, so counts are not the whole run's."
    notes.append(noted(NoteCode.PARTIAL_LOG, message, partial))
    message = "torch_npu's dumps do not name their operations, so members' calls were not compared."
    notes.append(noted(NoteCode.UNKNOWN_OP, message, sum(dump.unnamed for dump in dumps.values())))
    malformed = sum(dump.malformed for dump in dumps.values())
    notes.append(noted(NoteCode.DROPPED_EVENTS, "Left out malformed flight recorder entries.", malformed))
    sizes = [max(ranks) + 1 for ranks in listed.members.values() if ranks] + [own.world_size for own in seen.values()]
    hosts = {rank: own.host for rank, own in seen.items()}
    return log_trace("flight_recorder", records, max(sizes, default=None), hosts, notes)


def _has_a_record(dump: Dump) -> bool:
    """`record` has only stacks, or nothing, of a rank that could run no Python."""
    return bool(dump.calls or dump.enqueued or not dump.witnessed)


class _Listed:
    """The groups that dumps list. Every dump lists the world, so each distinct list is parsed and kept once."""

    def __init__(self) -> None:
        self.members: dict[str, Sequence[int]] = {}
        self.descriptions: dict[str, str | None] = {}
        self._parsed: dict[str, Sequence[int]] = {}

    def add(self, name: str, config: Config) -> str:
        """The group's name in the run: siblings can share a name in the dumps."""
        text = config.ranks if isinstance(config.ranks, str) else str([r for r in config.ranks or () if type(r) is int])
        if text not in self._parsed:
            numbers = dict.fromkeys(int(number[:_MOST_DIGITS]) for number in re.findall(r"\d+", text))
            self._parsed[text] = compact_ranks([number for number in numbers if number < MOST_RANKS])
        ranks = self._parsed[text]
        if ranks and self.members.get(name) and self.members[name] != ranks:
            name = f"{name} ({len(ranks)} ranks from {ranks[0]})"
        self.members[name] = self.members.get(name) or ranks
        self.descriptions[name] = config.desc
        return name


def _rank_of(file: File) -> int | None:
    """A dump does not hold its rank. PyTorch ends the file's name with it."""
    path = PurePath(file.label)
    if (named := rank_in_name(path.name)) is not None:
        return named
    at_end = _RANK_AT_END.search(path.name)
    return int(at_end[1]) if at_end else rank_in_name(path.parent.name)


def _dump_or_error(file: File) -> Dump | InputError:
    try:
        return read_dump(file)
    except InputError as error:
        return error


def _read_dumps(
    files: Sequence[File], listed: _Listed, notes: list[Note], jobs: int
) -> tuple[dict[int, Dump], set[int]]:
    """By rank; and the ranks whose dumps could not be read."""
    dumps: dict[int, Dump] = {}
    errors, lost = [], set()
    # Once it has freed a block so large, glibc keeps one dump's memory for the next, which saves a quarter of the time.
    np.empty(_WORKING_BYTES, np.uint8)
    read = run_in_processes(_dump_or_error, files, jobs if len(files) > _FEW_DUMPS else 1)
    for file, dump in zip(files, read, strict=True):
        rank = dump.witnessed.rank if isinstance(dump, Dump) and dump.witnessed else _rank_of(file)
        if isinstance(dump, Dump) and rank is None and len(files) > 1:
            dump = InputError(file.label, "is a flight recorder dump of no known rank; end its name with the rank")
        if isinstance(dump, InputError):
            errors.append(dump)
            lost |= set() if rank is None else {rank}
            continue
        notes.append(
            noted(NoteCode.RANK_GUESSED, "The dump's name has no rank, so it is shown as rank 0.", rank is None)
        )
        _rename_groups(dump, listed)
        if old := dumps.get(rank or 0):
            notes.append(noted(NoteCode.DUPLICATE_CAPTURE, "Of several dumps of one rank, only the latest was read."))
        dumps[rank or 0] = max(dump, old or dump, key=lambda own: (own.witnessed is not None, own.latest_ns))
    if not dumps:
        raise errors[0]
    notes += [noted(NoteCode.UNREADABLE, f"Left out {PurePath(e.source).name}: it {e.cause}.") for e in errors]
    return dict(sorted(dumps.items())), lost


def _rename_groups(dump: Dump, listed: _Listed) -> None:
    # Gloo files every group under an empty name, each overwriting the last.
    names = {name: listed.add(name, config) for name, config in dump.config.items() if name}
    for name, description in dump.descriptions.items():
        listed.descriptions.setdefault(names.get(name, name), description)
    dump.config, dump.descriptions = {}, {}
    dump.calls = [replace(own, group=names.get(own.group or "", own.group)) for own in dump.calls]
    dump.waits = [replace(own, group=names.get(own.group or "", own.group)) for own in dump.waits]


def _groups(dumps: Mapping[int, Dump], listed: _Listed) -> dict[str, LogGroup]:
    callers: dict[str, list[int]] = defaultdict(list)
    for rank, dump in dumps.items():
        for own in dump.calls:
            callers[own.group or ""].append(rank)
    groups = {}
    for name, description in listed.descriptions.items():
        ranks = listed.members.get(name)
        seen = list(dumps) if description == "default_pg" else callers[name]
        description = None if description in ("", "undefined") else description
        groups[name] = LogGroup(len(ranks) if ranks else None, ranks or compact_ranks(seen), description)
    return groups


def _global(wait: Wait, rank: int, group: LogGroup) -> Wait:
    if group.size is None:
        return replace(wait, rank=rank, peers=wait.peers if group.description == "default_pg" else ())
    return replace(wait, rank=rank, peers=[group.ranks[peer] for peer in wait.peers if peer < group.size])


def _absent_members(
    dumps: Mapping[int, Dump], groups: Mapping[str, LogGroup], calls: Sequence[Calls], waits: Sequence[Wait]
) -> list[Calls]:
    """How far the members got that have no entry in a group where others wait."""
    awaited: dict[str, int] = {}
    for wait in waits:
        if wait.group is not None and wait.seq:
            awaited[wait.group] = min(wait.seq, awaited.get(wait.group, wait.seq))
    present = {(own.group, own.rank) for own in calls}
    rows = []
    for name, seq in awaited.items():
        for rank in groups[name].ranks:
            if rank in dumps and (name, rank) not in present:
                reached, none = _reached(dumps[rank], seq), _NO_CALLS
                rows.append(Calls(rank, name, groups[name].size, none, none, none, none, reached, reached or 0))
    return rows


def _reached(dump: Dump, seq: int) -> int | None:
    """It has not come to collective `seq`, or has finished it and kept no entry."""
    if seq - 1 in dump.enqueued:
        return seq - 1
    if not (dump.wrapped or dump.pending_only):
        return 0
    may_be_past = dump.wrapped or any(seq <= last < seq + _RUN_AHEAD for last in dump.enqueued)
    # With no status either, the recorder was off.
    return None if may_be_past or not (dump.enqueued or dump.calls) else seq - 1
