"""From the processes of a text log to its records, and from any log's records to a trace."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from commscope.base.errors import ErrorsOfNoRank, InputError, NotATrace
from commscope.columnar.groupby import NONE, Array
from commscope.model.codes import NoteCode
from commscope.model.events import Events
from commscope.model.log_records import Calls, LogGroup, LogRecords, Whereabouts
from commscope.model.notes import Note, noted
from commscope.model.trace import Group, Header, Timeline, Trace, compact_ranks
from commscope.model.vocabulary import ALL_GATHER, ALL_TO_ALL, GATHER, OPS, POINT_TO_POINT, REDUCE_SCATTER, SCATTER
from commscope.parsers.common.limits import WHOLE_NUMBER_LIMIT
from commscope.parsers.logs.common.numbering import latest_run, number
from commscope.parsers.logs.common.processes import Membership, Process
from commscope.parsers.logs.common.waits import Places, faults_of, waits_of
from commscope.parsers.logs.stderr.account import attach
from commscope.parsers.logs.stderr.ranks import StandardError

_IN_PIECES = np.isin(range(len(OPS)), (ALL_GATHER, REDUCE_SCATTER, ALL_TO_ALL, GATHER, SCATTER))
_IS_COLLECTIVE = ~np.isin(range(len(OPS)), POINT_TO_POINT)

Members = list[tuple[int, Membership]]


def log_trace(
    name: str, records: LogRecords, world_size: int | None, hosts: Mapping[int, str | None], notes: list[Note]
) -> Trace:
    profiler = "torch_npu.profiler or msprof" if name == "hccl_log" else "torch.profiler or `commscope record`"
    message = f"Logs hold no device durations, so they give no exposure or overlap; for those, record with {profiler}."
    timelines = [Timeline(rank, host=hosts.get(rank), coverage="none") for rank in records.ranks]
    groups = [
        Group(group_name, compact_ranks(group.ranks) if len(group.ranks) == group.size else (), group.description)
        for group_name, group in records.groups.items()
    ]
    header = Header(
        name, timelines, world_size, groups, notes=[*notes, noted(NoteCode.LOGS_ONLY, message)], logs=records
    )
    return Trace(header, Events.make(0))


def text_trace(name: str, processes: Sequence[Process], notes: list[Note], stderr: StandardError) -> Trace:
    strays = [process for process in processes if process.is_stray]
    processes = [process for process in processes if not process.is_stray]
    ranks, world = number(latest_run(processes, notes), notes)
    account = attach(stderr.gathered(ranks, len(ranks) == len(processes), notes), ranks, world, notes)
    stderr.report_unexplained_signal(ranks)
    by_group = _by_group(ranks)
    sizes = {group: max(member.size or 0 for _, member in own) or None for group, own in by_group.items() if group}
    seats = {
        group: {member.rank: rank for rank, member in by_group[group] if member.rank is not None} for group in sizes
    }
    groups = {
        group: LogGroup(size, range(size) if size and group == world else _in_order(by_group[group]))
        for group, size in sizes.items()
    }
    logging = {rank for process, rank in ranks.items() if any(member.ops for member in process.memberships)}
    calls = [row for group, own in by_group.items() for row in _calls(group, sizes.get(group or ""), own, logging)]
    groups = account.groups | groups
    places = Places(ranks, seats, sizes, world)
    algorithms: dict[tuple[str | None, int], set[str]] = defaultdict(set)
    for group, own in by_group.items():
        for op, algorithm in (pair for _, member in own for pair in member.algorithms):
            algorithms[group, op].add(algorithm)
    unsure = frozenset(rank for process, rank in ranks.items() if process.cut)
    records = LogRecords(
        sorted(ranks.values()),
        calls,
        groups,
        waits_of(places),
        dict(algorithms),
        unsure,
        absent=account.absent,
        excused=account.excused,
        faults=[*account.faults, *faults_of(places, [*strays, stderr.stray])],
        stuck=account.stuck,
        folded=account.folded,
        disagreement=account.disagreement,
        whereabouts={rank: Whereabouts(own.physical, own.file) for own, rank in ranks.items() if own.file},
    )
    hosts = {rank: process.host for process, rank in ranks.items()}
    return log_trace(name, records, sizes.get(world or ""), hosts, notes)


def refusal(label: str, cause: str, advice: str, processes: Sequence[Process]) -> InputError:
    """Of a log with no rank in it."""
    if reports := [report for process in processes for report in process.reports if report.text]:
        error = min(reports, key=lambda report: report.at_ns).text
        return ErrorsOfNoRank(label, f"holds an error, but names no rank (its earliest error: {error}); {advice}")
    return NotATrace(label, f"{cause}; {advice}")


def _by_group(ranks: Mapping[Process, int]) -> dict[str | None, Members]:
    by_group: dict[str | None, Members] = defaultdict(list)
    for process, rank in ranks.items():
        for member in process.memberships:
            by_group[member.name].append((rank, member))
    for name, own in list(by_group.items()):
        seats = [member.rank for _, member in own if member.rank is not None]
        if name and len(set(seats)) < len(seats):  # sibling communicators under one name, which must not be pooled
            by_group[None] += by_group.pop(name)
    return by_group


def _in_order(members: Members) -> Sequence[int]:
    return compact_ranks([rank for rank, _ in sorted(members, key=lambda pair: (pair[1].rank or 0, pair[0]))])


def _calls(group: str | None, size: int | None, members: Members, logging: set[int]) -> list[Calls]:
    """No line carries a sequence number, so collectives are numbered by their order in the communicator."""
    ops = [np.frombuffer(member.ops, np.int8) for _, member in members]
    totals = [int(np.count_nonzero(_IS_COLLECTIVE[op])) for op in ops]
    alike = len(set(totals)) == 1  # then logs that lack their start presumably lack the same part
    rows = []
    for (rank, member), op, total in zip(members, ops, totals, strict=True):
        seq = np.cumsum(_IS_COLLECTIVE[op], dtype=np.int32)
        seq[~_IS_COLLECTIVE[op]] = NONE
        if not (group and (member.from_start or alike)):
            seq[:] = NONE
        elif member.intact is not None:
            seq[member.intact :] = NONE
        proven = group and member.from_start and member.intact is None and rank in logging
        own_size = size or member.size
        times = np.frombuffer(member.times_ns, np.int64)
        rows.append(
            Calls(rank, group, own_size, op, _whole(member, op, own_size), times, seq, total if proven else None)
        )
    return rows


def _whole(member: Membership, op: Array, size: int | None) -> Array:
    """Scales one rank's piece to the whole buffer."""
    sizes = np.frombuffer(member.bytes, np.int64)
    pieces = _IN_PIECES[op] & (sizes > 0)
    sizes[pieces] = np.where(sizes[pieces] < WHOLE_NUMBER_LIMIT // size, sizes[pieces] * size, NONE) if size else NONE
    return sizes
