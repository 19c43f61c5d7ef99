"""What the lines of standard error add to the ranks' processes, and whom they accuse or excuse."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from commscope.model.codes import NoteCode
from commscope.model.log_records import Disagreement, Fault, LogGroup
from commscope.model.notes import Note, noted
from commscope.model.vocabulary import POINT_TO_POINT
from commscope.parsers.logs.common.processes import WORLD, Process, Timeout
from commscope.parsers.logs.stderr.checks import read_checks
from commscope.parsers.logs.stderr.ranks import Gathered, RankLines

_PRELUDE = re.compile(r"(?i)dump|time(d )?out|Monitored Barrier")  # errors that lead up to a message that we read
_DEFAULT_GROUP = "default_pg"


class Account(Struct, frozen=True):
    groups: dict[str, LogGroup] = {}
    absent: dict[str, list[int]] = {}
    excused: frozenset[int] = frozenset()
    stuck: frozenset[int] = frozenset()
    folded: bool = False
    faults: Sequence[Fault] = ()
    disagreement: Disagreement | None = None


def attach(gathered: Gathered, ranks: dict[Process, int], world: str | None, notes: list[Note]) -> Account:
    """Gives each line to its rank's process, and adds a process for a rank that has none."""
    job = _Job.of(gathered, ranks, world)
    groups = _name_groups(gathered, job)
    _hand_over(gathered, ranks, job.world)
    if not world and any(own.group == job.world for own in _timeouts(ranks)):
        groups[job.world] = LogGroup(None, sorted(ranks.values()), _DEFAULT_GROUP)
    stuck = frozenset(rank for rank, own in gathered.lines.items() if own.is_stuck)
    account = Account(groups, stuck=stuck, folded=gathered.folded)
    if job.ranks_are_local and any(own.timeout or own.is_stuck for own in gathered.lines.values()):
        message = "PyTorch's lines number ranks within their groups, so they accuse nobody."
        notes.append(noted(NoteCode.RANK_GUESSED, message, severity="warning"))
        return replace(account, excused=job.everyone(ranks))
    faults, disagreement = _checked(gathered, job, ranks, notes)
    behind, ahead = _progress(gathered.lines, job.world, _timeouts(ranks))
    absent, excused = {job.world: behind} if behind else {}, ahead | _may_have_waited(gathered, job, ranks)
    return replace(account, absent=absent, excused=excused, faults=faults, disagreement=disagreement)


class _Job(Struct, frozen=True):
    """As the library's own logs and the lines show it, before the lines are handed over."""

    world: str  # the default group's name
    size: int | None
    has_subgroups: bool
    ranks_are_local: bool  # the lines number ranks within their groups
    has_calls: bool  # the library logged them, under names of its own for the groups

    @staticmethod
    def of(gathered: Gathered, ranks: Mapping[Process, int], world: str | None) -> "_Job":
        members = [member for process in ranks for member in process.memberships]
        size = next((member.size for member in members if world and member.name == world), None)
        has_subgroups = any(member.size != size for member in members) or any(
            own.timeout and own.timeout.group not in (None, WORLD) for own in gathered.lines.values()
        )
        are_local, has_calls = has_subgroups and not gathered.has_global_ranks, any(member.ops for member in members)
        return _Job(world or _DEFAULT_GROUP, size, has_subgroups, are_local, has_calls)

    def everyone(self, ranks: Mapping[Process, int]) -> frozenset[int]:
        return frozenset(range(self.size or 0)) | frozenset(ranks.values())


def _timeouts(ranks: Mapping[Process, int]) -> list[Timeout]:
    return [own for process in ranks for own in process.timeouts]


def _name_groups(gathered: Gathered, job: _Job) -> dict[str, LogGroup]:
    """A group in which most of the job has its global rank is a copy of the default group, as DeepSpeed makes."""
    lines, size = gathered.lines, job.size
    by_name: dict[str, dict[int, RankLines]] = defaultdict(dict)
    for rank, own in lines.items():
        if own.timeout and own.timeout.group and own.timeout.group != WORLD:
            by_name[own.timeout.group][rank] = own
    groups = {}
    for name, waiters in by_name.items():
        is_world = all(own.seat == rank for rank, own in waiters.items()) and 2 * len(waiters) > (size or len(lines))
        if job.ranks_are_local or job.has_calls or (name in gathered.shared_names and not is_world):
            for own in waiters.values():
                assert own.timeout
                own.timeout.group = None
        elif is_world:
            groups[name] = LogGroup(size, range(size) if size else sorted(lines))
        else:
            groups[name] = LogGroup(None, sorted(waiters))
    return groups


def _hand_over(gathered: Gathered, ranks: dict[Process, int], world: str) -> None:
    by_rank = {rank: process for process, rank in ranks.items()}
    for rank, own in gathered.lines.items():
        process = by_rank.setdefault(rank, Process("", 0))
        ranks[process] = rank
        for report in filter(None, (own.logged, own.exception)):
            if report.kind == "raised" or not (own.has_hung and _PRELUDE.search(report.text)):
                process.reports.append(replace(report, kind="error") if gathered.has_folded_causes else report)
        if not process.timeouts and (timeout := _timeout_of(own)):
            timeout.group = world if timeout.group == WORLD else timeout.group
            process.timeouts.append(timeout)


def _checked(
    gathered: Gathered, job: _Job, ranks: Mapping[Process, int], notes: list[Note]
) -> tuple[Sequence[Fault], Disagreement | None]:
    checks = {rank: own.check for rank, own in gathered.lines.items() if own.check}
    message = "PyTorch's checks number ranks within their group, which was taken to be the whole job."
    is_guess = bool(checks) and not gathered.has_global_ranks
    notes.append(noted(NoteCode.RANK_GUESSED, message, is_guess, severity="warning"))
    busy = {rank for process, rank in ranks.items() if process.timeouts and rank not in checks}
    return read_checks(checks, busy, job.size, job.has_subgroups, notes)


def _may_have_waited(gathered: Gathered, job: _Job, ranks: Mapping[Process, int]) -> frozenset[int]:
    """A collective that raises has ended a wait, as a timeout does. A folded line may be any rank's timeout."""
    raised = frozenset(rank for rank, own in gathered.lines.items() if own.exception and own.exception.kind == "error")
    return raised | (job.everyone(ranks) - _never_came(ranks, _timeouts(ranks))) if gathered.folded else raised


def _timeout_of(own: RankLines) -> Timeout | None:
    """A dump signal tells only of the default group, whichever group timed out."""
    if own.timeout:
        return own.timeout
    if own.progress and own.progress[0] > own.progress[1]:
        return Timeout(WORLD, seq=own.progress[1] + 1, expired=own.is_accused_of_timeout)
    return Timeout() if own.is_accused_of_timeout else None


def _never_came(ranks: Mapping[Process, int], timeouts: list[Timeout]) -> set[int]:
    """Ranks whose own calls show that no folded timeout is theirs: they have one communicator, and stopped short."""
    seq = min((own.seq or 0 for own in timeouts), default=0)
    only = {rank: process.memberships[0] for process, rank in ranks.items() if len(process.memberships) == 1}
    return {rank for rank, own in only.items() if own.from_start and own.intact is None and 0 < len(own.ops) < seq}


def _progress(lines: Mapping[int, RankLines], world: str, timeouts: list[Timeout]) -> tuple[list[int], frozenset[int]]:
    """The ranks that stopped just short of the default group's stuck collective, and those not to be accused."""
    seqs = Counter(own.seq for own in timeouts if own.group == world and own.expired and own.op not in POINT_TO_POINT)
    seq = seqs.most_common(1)[0][0] if seqs else None
    if seq is None:
        return [], frozenset()
    told = {rank: own.progress for rank, own in lines.items() if own.progress}
    behind = sorted(rank for rank, progress in told.items() if progress[0] == seq - 1)
    are_few = 2 * len(behind) <= len(lines)  # or else they may all be waiting elsewhere, and not yet have timed out
    return behind, frozenset(told.keys() - set(behind if are_few else ()))
