"""Joins what several CANN log files say of one process: run and debug logs, and rotated ones."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import product

from commscope.model.vocabulary import POINT_TO_POINT
from commscope.parsers.logs.common.numbering import BETWEEN_RUNS_NS
from commscope.parsers.logs.common.processes import Membership, Process

_WORDS_BEFORE, _WORDS_AFTER = 2, 3  # the most that the tag of a send adds around its communicator's name
_MOST_NAMESAKES = 64  # processes with one pid in one folder that a part is tried against


def join_parts(parts: Sequence[Process], homes: Mapping[Process, Process], quoted: Sequence[Process]) -> list[Process]:
    """`homes` gives a report the part beside it in its file. `quoted` reports come from outside the log folders."""
    joined: dict[Process, Process] = {}
    by_pid: dict[tuple[str, int], list[Process]] = defaultdict(list)
    by_seat: dict[tuple[int, str | None, int], Process] = {}
    for part in sorted(parts, key=lambda part: (part.device is None, part in homes, part.first_ns)):
        namesakes = by_pid[part.place, part.pid]
        seats = [(part.pid, m.name, m.rank) for m in part.memberships if m.name and m.rank is not None]
        # In containers, every host has the same pids. A seat in a communicator also finds logs filed apart.
        candidates = [by_seat[seat] for seat in seats if seat in by_seat] + namesakes[: -_MOST_NAMESAKES - 1 : -1]
        candidates.sort(key=lambda other: (other.first_ns > part.first_ns, -other.first_ns))
        candidates[:0] = [joined[homes[part]]] if homes.get(part) in joined else []
        process = joined[part] = next((other for other in candidates if _may_continue(other, part)), part)
        if process is part:
            namesakes.append(part)
        else:
            _absorb(process, part)
        by_seat.update(dict.fromkeys(seats, process))
    processes = [process for namesakes in by_pid.values() for process in namesakes]
    _add_quoted(processes, quoted)
    sizes = {m.name: m.size for process in processes for m in process.memberships if m.name and m.size}
    for process in processes:
        _resolve_tags(process)
        _place_connections(process, sizes)
    return [process for process in processes if process.memberships or process.timeouts or process.reports]


def _add_quoted(processes: list[Process], quoted: Sequence[Process]) -> None:
    """Each joins the one process that has its seat or its pid, and else stands for a process with no log."""
    holders: dict[object, list[Process]] = defaultdict(list)

    def marks(process: Process) -> list[object]:
        seats = [(member.name, member.rank) for member in process.memberships if member.rank is not None]
        ranks = [] if process.global_rank is None else [("rank", process.global_rank)]
        return [*seats, *ranks, *([process.pid] if process.pid else [])] or [None]

    for process in processes:
        for mark in marks(process):
            holders[mark].append(process)
    for report in quoted:
        known = (holders[mark][0] for mark in marks(report) if len(holders[mark]) == 1)
        if home := next((process for process in known if _may_continue(process, report)), None):
            _absorb(home, report)
            continue
        processes.append(report)
        for mark in marks(report):
            holders[mark].append(report)


def _may_continue(process: Process, part: Process) -> bool:
    pairs = ((process.device, part.device), (process.host, part.host), (process.global_rank, part.global_rank))
    if any(None not in pair and pair[0] != pair[1] for pair in pairs):
        return False
    known = {member.name: member for member in process.memberships if member.name}
    for member in part.memberships:
        if old := known.get(member.name or ""):
            if None not in (old.rank, member.rank) and old.rank != member.rank:
                return False
            quiet_ns = part.first_ns - process.last_ns
            if member.from_start and (quiet_ns > 0 if old.ops else old.from_start and quiet_ns > BETWEEN_RUNS_NS):
                return False  # a restart that got the same pid
    ranks = {member.rank for member in process.memberships}
    return part.stated_rank is None or ranks <= {None} or part.stated_rank in ranks


def _absorb(process: Process, part: Process) -> None:
    process.host, process.address = process.host or part.host, process.address or part.address
    process.global_rank = part.global_rank if process.global_rank is None else process.global_rank
    process.physical = part.physical if process.physical is None else process.physical
    process.stated_rank = part.stated_rank if process.stated_rank is None else process.stated_rank
    process.cut = part.cut if part.last_ns > process.last_ns else process.cut
    process.last_ns = max(process.last_ns, part.last_ns)
    process.file = part.file if part.file and part.timeouts and not process.timeouts else process.file
    process.timeouts += part.timeouts
    process.reports += part.reports
    known = {member.name: member for member in process.memberships}
    for member in part.memberships:
        if member.name in known:
            _extend(known[member.name], member)
        else:
            process.memberships.append(member)


def _extend(member: Membership, later: Membership) -> None:
    """Calls no later than the last one known are copies: the same line can be in two files."""
    skip = bisect_right(later.times_ns, member.times_ns[-1]) if member.ops else 0
    if member.intact is None and later.intact is not None:
        member.intact = len(member.ops) + max(later.intact - skip, 0)
    member.from_start |= later.from_start and not member.ops
    member.ops += later.ops[skip:]
    member.bytes += later.bytes[skip:]
    member.times_ns += later.times_ns[skip:]
    member.size = member.size or later.size
    member.rank = later.rank if member.rank is None else member.rank
    member.algorithms |= later.algorithms


def _resolve_tags(process: Process) -> None:
    """The tag of a send or receive holds the two ranks, beside the communicator's name or in place of it."""
    stated = {member.name: member for member in process.memberships if member.name and member.size}
    only = next(iter(stated.values())) if len(stated) == 1 else None
    kept = []
    for member in process.memberships:
        if member.name not in stated and all(op in POINT_TO_POINT for op in member.ops):
            words = (member.name or "").split("_")
            cuts = product(range(_WORDS_BEFORE + 1), range(len(words), len(words) - _WORDS_AFTER - 1, -1))
            names = ("_".join(words[begin:end]) for begin, end in cuts if begin < end)
            if home := next((stated[name] for name in names if name in stated), only):
                home.ops += member.ops
                home.bytes += member.bytes
                home.times_ns += member.times_ns
                home.algorithms |= member.algorithms
                for timeout in process.timeouts:
                    timeout.group = home.name if timeout.group == member.name else timeout.group
                continue
            if member.ops and all(word.isdigit() for word in words):
                member.name = member.rank = None
        kept.append(member)
    process.memberships = kept


def _place_connections(process: Process, sizes: dict[str, int]) -> None:
    """A timeout while connecting may name no communicator, only the rank's number in it."""
    if process.stated_rank is None and not process.memberships:
        process.stated_rank = next((own.own_rank for own in process.timeouts if own.own_rank is not None), None)
    if process.stated_rank is not None and not process.memberships and len(sizes) == 1:
        [(name, size)] = sizes.items()
        process.memberships.append(Membership(name, size, process.stated_rank))
    fitting = [m.name for m in process.memberships if m.name and process.stated_rank in (None, m.rank)]
    known = {member.name for member in process.memberships if member.name}
    named = [timeout.group for timeout in process.timeouts if timeout.connecting and timeout.group in known]
    for timeout in process.timeouts:
        if timeout.connecting and timeout.group not in known:
            # Links are made at first use, so the newest communicator is likeliest.
            timeout.group = next(iter(named or fitting[-1:]), timeout.group)
