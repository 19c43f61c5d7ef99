"""Gathers the messages of standard error by rank."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import count

from msgspec import Struct

from commscope.model.codes import NoteCode
from commscope.model.notes import Note, noted
from commscope.model.vocabulary import operation
from commscope.parsers.logs.common.cues import Cues
from commscope.parsers.logs.common.lines import quote, text
from commscope.parsers.logs.common.processes import MOST_RANKS, WORLD, Process, Report, Timeout
from commscope.parsers.logs.stderr.checks import Check
from commscope.parsers.logs.stderr.folds import NOTE, Fold, Folds, folded_lines
from commscope.parsers.logs.stderr.wording import Message, messages, names_library

# A victim's collective raises a RuntimeError or one of c10d's, in many wordings. These are nobody's but the rank's own.
_OWN_ERROR = re.compile(rb"(?i)out of memory|CUDA error|^(?![\w.]*(?:Runtime|Dist\w+|Timeout|Connection\w*)Error)")
_AFTER_ALL_TIMES = 1 << 62


@dataclass
class RankLines:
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


class Gathered(Struct, frozen=True):
    """The lines of the latest run."""

    lines: Mapping[int, RankLines]
    has_global_ranks: bool
    shared_names: Collection[str]  # that several groups may go by
    folded: bool
    has_folded_causes: bool  # then every rank may have raised the same


class StandardError:
    def __init__(self) -> None:
        # By the last process to start before the line in its file, the rank, and whether that is known to be global.
        self._ranks: dict[tuple[Process | None, int, bool], RankLines] = defaultdict(RankLines)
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

    def _exception(self, own: RankLines, error: bytes) -> None:
        if not (own.exception or own.timeout):
            is_cause = _OWN_ERROR.search(error) and not self.timed_out_in_file
            own.exception = Report("raised" if is_cause else "error", quote(error), self.next_in_order())

    def _signal(self, own: RankLines, fields: Mapping[str, bytes], group: str | None, newest: Process | None) -> None:
        if group in (WORLD, None):
            own.progress = max(int(fields["enqueued"]), 0), max(int(fields["completed"]), 0)
        if "own" in fields or "origin" in fields:
            (own if "own" in fields else self._ranks[newest, int(fields["origin"]), True]).is_accused_of_timeout = True

    def _wait(self, own: RankLines, message: Message, group: str | None) -> None:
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

    def gathered(self, ranks: Mapping[Process, int], one_run: bool, notes: list[Note]) -> Gathered:
        lines, has_global = self._by_rank(ranks, one_run, notes)
        folded = bool(self._folded_waits or self._folded_causes or self.has_folded_reports)
        notes.append(noted(NoteCode.DROPPED_EVENTS, NOTE, folded or self.has_folded_calls))
        return Gathered(lines, has_global, self._shared_names, folded, bool(self._folded_causes))

    def report_unexplained_signal(self, processes: Iterable[Process]) -> None:
        """A dump signal with no timeout behind it: some rank failed, whose log is not here."""
        if self._first_signal and not any(own.expired for process in processes for own in process.timeouts):
            self.report_stray(self._first_signal)

    def _by_rank(
        self, ranks: Mapping[Process, int], one_run: bool, notes: list[Note]
    ) -> tuple[dict[int, RankLines], bool]:
        """The latest run's, and whether the ranks are known to be global."""
        current = {key: own for key, own in self._ranks.items() if one_run or key[0] in ranks}
        stale = any(own.timeout for key, own in self._ranks.items() if key not in current)
        notes.append(noted(NoteCode.MIXED_RUNS, "Timeouts that may be an earlier run's were left out.", stale))
        # The line that `terminate` prints repeats a timeout with only the rank within the group.
        has_global = any(is_global and (own.timeout or own.is_stuck) for (_, _, is_global), own in current.items())
        lines: dict[int, RankLines] = {}
        for (_, rank, is_global), own in current.items():
            if (is_global or not has_global) and rank < MOST_RANKS:
                lines[rank] = _merged(lines.get(rank), own)
        return lines, has_global


def _merged(first: RankLines | None, later: RankLines) -> RankLines:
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
