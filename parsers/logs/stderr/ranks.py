"""Gathers the messages of standard error by rank, and hands them to the ranks' processes."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from commscope.model.codes import NoteCode
from commscope.model.log_records import Disagreement, Fault, LogGroup
from commscope.model.notes import Note, noted
from commscope.model.vocabulary import POINT_TO_POINT, operation
from commscope.parsers.logs.common.cues import Cues
from commscope.parsers.logs.common.lines import quote, text
from commscope.parsers.logs.common.processes import MOST_RANKS, WORLD, Process, Report, Timeout
from commscope.parsers.logs.stderr.checks import Check, read_checks
from commscope.parsers.logs.stderr.folds import NOTE, Fold, Folds, folded_lines
from commscope.parsers.logs.stderr.wording import Message, messages, names_library

# A victim's collective raises a RuntimeError or one of c10d's, in many wordings. These are nobody's but the rank's own.
_OWN_ERROR = re.compile(rb"(?i)out of memory|CUDA error|^(?![\w.]*(?:Runtime|Dist\w+|Timeout|Connection\w*)Error)")
_PRELUDE = re.compile(r"(?i)dump|time(d )?out|Monitored Barrier")  # errors that lead up to a message that we read
_DEFAULT_GROUP = "default_pg"
_AFTER_ALL_TIMES = 1 << 62


@dataclass
class _Rank:
    timeout: Timeout | None = None  # its first
    seat: int | None = None  # its rank in that timeout's group
    progress: tuple[int, int] | None = None  # the last call enqueued and completed in the default group
    is_accused_of_timeout: bool = False  # by a dump signal
    is_stuck: bool = False  # its watchdog is
    check: Check | None = None
    exception: Report | None = None
    logged: Report | None = None  # its first error that is neither understood nor an exception

    @property
    def has_hung(self) -> bool:
        return bool(self.timeout or self.progress or self.is_stuck)


@dataclass(frozen=True)
class Account:
    groups: dict[str, LogGroup] = field(default_factory=dict)
    absent: dict[str, list[int]] = field(default_factory=dict)
    excused: frozenset[int] = frozenset()
    stuck: frozenset[int] = frozenset()
    folded: bool = False
    faults: Sequence[Fault] = ()
    disagreement: Disagreement | None = None


class StandardError:
    def __init__(self) -> None:
        # By the last process to start before the line in its file, the rank, and whether that is known to be global.
        self._ranks: dict[tuple[Process | None, int, bool], _Rank] = defaultdict(_Rank)
        self._shared_names: set[str] = set()
        self._order = count(_AFTER_ALL_TIMES)
        self._file = 0
        self.folded: dict[int, Fold] = {}  # in the current block, by where each line starts
        self._folded_waits, self._folded_causes = Folds(), Folds()
        self.has_folded_reports = False  # of the library's own, which its reader finds
        self.has_folded_calls = False
        self.stray = Process("", 0)  # holds the first error of no known rank
        self.timed_out_in_file = False
        self.names_nccl = False
        self._names_library, self._first_signal = False, ""

    def __bool__(self) -> bool:
        """Whether some rank had trouble in communication."""
        return self._names_library

    def begin_file(self) -> None:
        self._file += 1
        self.timed_out_in_file = False

    def next_in_order(self) -> int:
        """It stands for the time of a line that has none."""
        return next(self._order)

    def messages(self, cues: Cues) -> list[Message]:
        """To be read in their turn, before the next block's."""
        self.folded = folded_lines(cues)
        return messages(cues)

    def read(self, message: Message, newest: Process | None) -> None:
        rank = message.seat if message.rank is None else message.rank
        if rank is None:
            self.report_stray(quote(message.text))
            return
        self._names_library |= names_library(message)
        self.names_nccl |= b"NCCL" in message.text
        group = self._group(message)
        own = self._ranks[newest, rank, message.rank is not None or group == WORLD]
        hidden = fold.hidden if (fold := self.folded.get(message.line_start)) else 0
        if message.kind == "exception":
            folds = self._folded_causes if _OWN_ERROR.search(message.text) else self._folded_waits
            folds.add(message.kind, self._file, rank, hidden)
            self._exception(own, message.text)
        elif message.kind == "error":
            if not (own.logged or own.exception or own.has_hung):
                own.logged = Report("error", quote(message.text), self.next_in_order())
        elif message.kind == "signal":
            self._first_signal = self._first_signal or quote(message.text)
            self._signal(own, message.fields, group, newest)
        else:
            self._folded_waits.add((message.kind, *message.fields), self._file, rank, hidden)
            self._wait(own, message, group)

    def report_stray(self, words: str) -> None:
        if not self.stray.reports:
            self.stray.reports.append(Report("error", words, self.next_in_order()))

    def _group(self, message: Message) -> str | None:
        if not message.group:
            return None
        name = f"PG {text(message.group)}"
        if message.group_is_local:
            self._shared_names.add(name)
        return WORLD if message.group == b"0" else name

    def _exception(self, own: _Rank, error: bytes) -> None:
        if not (own.exception or own.timeout):
            is_cause = _OWN_ERROR.search(error) and not self.timed_out_in_file
            own.exception = Report("raised" if is_cause else "error", quote(error), self.next_in_order())

    def _signal(self, own: _Rank, fields: Mapping[str, bytes], group: str | None, newest: Process | None) -> None:
        if group in (WORLD, None):
            own.progress = max(int(fields["enqueued"]), 0), max(int(fields["completed"]), 0)
        if "own" in fields or "origin" in fields:
            (own if "own" in fields else self._ranks[newest, int(fields["origin"]), True]).is_accused_of_timeout = True

    def _wait(self, own: _Rank, message: Message, group: str | None) -> None:
        fields = message.fields
        if message.kind == "stuck":
            own.is_stuck = "recovered" not in fields
        elif message.kind == "gloo":  # alone, or as the cause of a barrier's failure
            own.timeout = own.timeout or Timeout(expired=False, on_host=True, failed=True)
            own.timeout.expired |= "expired" in fields
            self.timed_out_in_file |= "expired" in fields
        elif message.kind != "timeout":
            if own.timeout is None:
                own.check = Check.of(message)
                own.timeout = own.check.wait
            if own.check:
                own.check.add(message)
        else:
            self.timed_out_in_file = True
            seq = int(fields["seq"]) if "seq" in fields else None
            if own.timeout is None:
                own.timeout, own.seat = Timeout(seq=seq, op_unnamed="unnamed" in fields), message.seat
            if seq in (None, own.timeout.seq) and not own.timeout.on_host:
                own.timeout.group = own.timeout.group or group
                if "op" in fields:
                    own.timeout.op = operation(text(fields["op"]))
                    own.timeout.size = int(fields["size"]) if "size" in fields else None

    def attach(self, ranks: dict[Process, int], one_run: bool, world: str | None, notes: list[Note]) -> Account:
        """Gives each line to its rank's process, and adds a process for a rank that has none."""
        lines, has_global = self._by_rank(ranks, one_run, notes)
        members = [member for process in ranks for member in process.memberships]
        size = next((member.size for member in members if world and member.name == world), None)
        has_subgroups = any(member.size != size for member in members)
        has_subgroups |= any(own.timeout and own.timeout.group not in (None, WORLD) for own in lines.values())
        are_local = has_subgroups and not has_global
        name = world or _DEFAULT_GROUP
        groups = self._name_groups(lines, size, forget=are_local or any(member.ops for member in members))
        self._hand_over(lines, ranks, name)
        timeouts = [own for process in ranks for own in process.timeouts]
        if self._first_signal and not any(own.expired for own in timeouts):  # some rank failed, whose log is not here
            self.report_stray(self._first_signal)
        if not world and any(own.group == name for own in timeouts):
            groups[name] = LogGroup(None, sorted(ranks.values()), _DEFAULT_GROUP)
        folded = bool(self._folded_waits or self._folded_causes or self.has_folded_reports)
        notes.append(noted(NoteCode.DROPPED_EVENTS, NOTE, folded or self.has_folded_calls))
        everyone = frozenset(range(size or 0)) | frozenset(ranks.values())
        account = Account(groups, stuck=frozenset(rank for rank, own in lines.items() if own.is_stuck), folded=folded)
        if are_local and any(own.timeout or own.is_stuck for own in lines.values()):
            message = "PyTorch's lines number ranks within their groups, so they accuse nobody."
            notes.append(noted(NoteCode.RANK_GUESSED, message, severity="warning"))
            return replace(account, excused=everyone)
        checks = {rank: own.check for rank, own in lines.items() if own.check}
        message = "PyTorch's checks number ranks within their group, which was taken to be the whole job."
        notes.append(noted(NoteCode.RANK_GUESSED, message, bool(checks) and not has_global, severity="warning"))
        busy = {rank for process, rank in ranks.items() if process.timeouts and rank not in checks}
        faults, disagreement = read_checks(checks, busy, size, has_subgroups, notes)
        behind, excused = _progress(lines, name, timeouts)
        # A collective that raises has ended a wait, as a timeout does.
        excused |= {rank for rank, own in lines.items() if own.exception and own.exception.kind == "error"}
        excused |= everyone - _never_came(ranks, timeouts) if folded else frozenset()
        absent = {name: behind} if behind else {}
        return replace(account, absent=absent, excused=excused, faults=faults, disagreement=disagreement)

    def _by_rank(self, ranks: Mapping[Process, int], one_run: bool, notes: list[Note]) -> tuple[dict[int, _Rank], bool]:
        """The latest run's, and whether the ranks are known to be global."""
        current = {key: own for key, own in self._ranks.items() if one_run or key[0] in ranks}
        stale = any(own.timeout for key, own in self._ranks.items() if key not in current)
        notes.append(noted(NoteCode.MIXED_RUNS, "Timeouts that may be an earlier run's were left out.", stale))
        # The line that `terminate` prints repeats a timeout with only the rank within the group.
        has_global = any(is_global and (own.timeout or own.is_stuck) for (_, _, is_global), own in current.items())
        lines: dict[int, _Rank] = {}
        for (_, rank, is_global), own in current.items():
            if (is_global or not has_global) and rank < MOST_RANKS:
                lines[rank] = _merged(lines.get(rank), own)
        return lines, has_global

    def _hand_over(self, lines: Mapping[int, _Rank], ranks: dict[Process, int], world: str) -> None:
        by_rank = {rank: process for process, rank in ranks.items()}
        are_others_hidden = bool(self._folded_causes)  # then every rank may have raised the same
        for rank, own in lines.items():
            process = by_rank.setdefault(rank, Process("", 0))
            ranks[process] = rank
            for report in filter(None, (own.logged, own.exception)):
                if report.kind == "raised" or not (own.has_hung and _PRELUDE.search(report.text)):
                    process.reports.append(replace(report, kind="error") if are_others_hidden else report)
            if not process.timeouts and (timeout := _timeout_of(own)):
                timeout.group = world if timeout.group == WORLD else timeout.group
                process.timeouts.append(timeout)

    def _name_groups(self, lines: Mapping[int, _Rank], size: int | None, forget: bool) -> dict[str, LogGroup]:
        """A group in which most of the job has its global rank is a copy of the default group, as DeepSpeed makes."""
        by_name: dict[str, dict[int, _Rank]] = defaultdict(dict)
        for rank, own in lines.items():
            if own.timeout and own.timeout.group and own.timeout.group != WORLD:
                by_name[own.timeout.group][rank] = own
        groups = {}
        for name, waiters in by_name.items():
            is_world = all(own.seat == rank for rank, own in waiters.items()) and 2 * len(waiters) > (
                size or len(lines)
            )
            if forget or (name in self._shared_names and not is_world):
                for own in waiters.values():
                    assert own.timeout
                    own.timeout.group = None
            elif is_world:
                groups[name] = LogGroup(size, range(size) if size else sorted(lines))
            else:
                groups[name] = LogGroup(None, sorted(waiters))
        return groups


def _merged(first: _Rank | None, later: _Rank) -> _Rank:
    if first is None:
        return later
    return replace(
        first if first.timeout else later,
        progress=first.progress or later.progress,
        is_accused_of_timeout=first.is_accused_of_timeout or later.is_accused_of_timeout,
        is_stuck=first.is_stuck or later.is_stuck,
        exception=first.exception or later.exception,
        logged=first.logged or later.logged,
    )


def _timeout_of(own: _Rank) -> Timeout | None:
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


def _progress(lines: Mapping[int, _Rank], world: str, timeouts: list[Timeout]) -> tuple[list[int], frozenset[int]]:
    """The ranks that stopped just short of the default group's stuck collective, and those not to be accused."""
    seqs = Counter(own.seq for own in timeouts if own.group == world and own.expired and own.op not in POINT_TO_POINT)
    seq = seqs.most_common(1)[0][0] if seqs else None
    if seq is None:
        return [], frozenset()
    told = {rank: own.progress for rank, own in lines.items() if own.progress}
    behind = sorted(rank for rank, progress in told.items() if progress[0] == seq - 1)
    are_few = 2 * len(behind) <= len(lines)  # or else they may all be waiting elsewhere, and not yet have timed out
    return behind, frozenset(told.keys() - set(behind if are_few else ()))
