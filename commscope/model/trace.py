"""What a parser returns: events, and what is known of the ranks and groups behind them."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Literal

import msgspec
from msgspec import Struct

from commscope.model.codes import NoteCode
from commscope.model.events import Events
from commscope.model.log_records import LogRecords
from commscope.model.notes import Note, noted

Coverage = Literal["full", "comm", "none"]
"""What device work was recorded: all of it, communication alone, or none. Exposure needs all of it."""

_RANK = re.compile(r"(?i)(?<![a-z])rank([ _:=#-]*)(\d{1,7})(?!\d)")
_JOBS_NAMED = 8  # a note must fit a few lines


class Timeline(Struct, frozen=True):
    """One capture of one device."""

    rank: int | None  # None where the input names none; a free number is then given out
    capture: int = 0
    host: str | None = None
    device: str | None = None
    coverage: Coverage = "full"
    key: str | None = None  # timelines with no rank that share it are captures of one device
    process: str | None = None  # tells the processes of one host apart, where the input does
    job: str | None = None  # where a run holds several jobs that never communicate, such as two servers


class Group(Struct, frozen=True):
    """A process group. Its name is the one in the events' `group` column."""

    name: str
    ranks: Sequence[int] = ()  # global ranks, in group order; empty if unknown
    description: str | None = None  # the framework's own word for it, such as `dp_cp`


class Link(Struct, frozen=True):
    """What one rank moved to another over one type of link, where the input measures that."""

    source: int
    target: int
    transport: str  # HCCS, PCIe, RDMA, SIO
    bytes: int
    busy_ns: int


class Program(Struct, frozen=True):
    """What `record` saw of a job from inside it, which its events may not show."""

    facts: tuple[str, ...] = ()  # such as `torchtitan` for a module that it imported, and `zero_stage=2`
    largest_parameter_bytes: int | None = None

    @staticmethod
    def of_all(programs: "Iterable[Program]") -> "Program":
        own = set(programs)
        largest = max(filter(None, (each.largest_parameter_bytes for each in own)), default=None)
        return Program(tuple(sorted({fact for each in own for fact in each.facts})), largest)


class UnprofiledSteps(Struct, frozen=True):
    """The lengths of the steps around a window, on one rank's host."""

    before_ns: Sequence[int]
    after_ns: Sequence[int]


class Header(Struct, frozen=True):
    """All of a trace but its events. It is small, and leaves the worker as it is."""

    format: str
    timelines: Sequence[Timeline]
    world_size: int | None = None
    groups: Sequence[Group] = ()
    links: Sequence[Link] = ()
    notes: list[Note] = []
    logs: LogRecords | None = None
    merged: bool = False  # a tool joined it from one file for each rank, which may lie beside it
    aside: str | None = None  # what it is, if it is no rank's work: it is then read only when there is nothing else
    labels: Mapping[str, str] = {}
    program: Program = Program()
    unprofiled: UnprofiledSteps | None = None


class Trace(Struct, frozen=True):
    header: Header
    events: Events
    # Host spans may stand here instead. They are most of a trace and fill few columns, so apart they take little room.
    host: Events = msgspec.field(default_factory=lambda: Events.make(0))


def compact_ranks(ranks: Sequence[int]) -> Sequence[int]:
    """As a range where they form one: every rank lists the world, which is quadratic if kept as lists."""
    if len(ranks) > 1 and ranks[1] > ranks[0]:
        stride = ranks[1] - ranks[0]
        candidate = range(ranks[0], ranks[0] + stride * len(ranks), stride)
        if list(candidate) == list(ranks):
            return candidate
    return tuple(ranks)


def groups_of_job(groups: Sequence[Group], job: str, ranks: range) -> list[Group]:
    """A job's groups, once it has been given these ranks. It gets one of them all, so that no two jobs are pooled."""
    groups = (
        groups
        if any(len(group.ranks) == len(ranks) for group in groups)
        else [*groups, Group("all", range(len(ranks)))]
    )
    return [
        Group(group_in_job(group.name, job), _shifted(group.ranks, ranks.start), group.description) for group in groups
    ]


def _shifted(ranks: Sequence[int], offset: int) -> Sequence[int]:
    if isinstance(ranks, range):
        return range(ranks.start + offset, ranks.stop + offset, ranks.step)
    return tuple(rank + offset for rank in ranks)


def group_in_job(name: str, job: str) -> str:
    return f"{name} ({job})"


def jobs_note(ranks: Mapping[str, range], are_replicas: bool = False) -> Note:
    listed = "; ".join(f"{job} is {own[0]}-{own[-1]}" for job, own in islice(ranks.items(), _JOBS_NAMED))
    more = "; and so on" * (len(ranks) > _JOBS_NAMED)
    if are_replicas:
        message = f"The job's replicas each count their ranks from 0, so they were numbered in turn: {listed}{more}."
        return noted(NoteCode.RANK_GUESSED, message, len(ranks))
    message = f"The traces are of separate jobs, so their ranks were numbered in turn: {listed}{more}."
    return noted(NoteCode.SEVERAL_JOBS, f"{message} Means are over all of them; choose one with --ranks.", len(ranks))


def rank_in_name(name: str) -> int | None:
    """The number after the word `rank` in the name of a file, a process or a track."""
    match = _RANK.search(name)
    return int(match[2]) if match else None


def rank_among(names: Iterable[str]) -> Callable[[str], int | None]:
    """`rank_in_name` for one of these names. Beside `rank0` and `rank1`, `rank-1` is minus one: a driver, no rank."""
    spellings = {match.groups() for match in map(_RANK.search, names) if match}
    minus_one = {each for each in spellings if each[1] == "1" and each[0].endswith("-")}
    signed = {(mark, one) for mark, one in minus_one if any(mark[:-1] == other for other, _ in spellings)}
    return lambda name: None if (match := _RANK.search(name)) and match.groups() in signed else rank_in_name(name)
