"""The report's timelines: a few steps of a few ranks, event by event. Times count from the start of their view."""

from __future__ import annotations

from typing import Literal

from commscope.columnar.columns import Columns, Labels
from commscope.columnar.groupby import Array
from commscope.model.vocabulary import HOST, KINDS, SPAN_KINDS
from commscope.result.calls import Calls
from commscope.result.schema import Record

BAR_KINDS = (*KINDS[:HOST], *SPAN_KINDS, "exposed_wait", "exposed_transfer", "exposed_comm")
"""Device work, host spans, and the exposed stretches of communication. Those of an unmatched call are not split."""
EXPOSED_WAIT, EXPOSED_TRANSFER, EXPOSED_UNSPLIT = range(HOST + len(SPAN_KINDS), len(BAR_KINDS))

Role = Literal["explained", "typical", "culprit", "close_up"]
"""Why a view is drawn: its step has a postmortem, is a typical one or shows a culprit; or for one call."""


class Bars(Columns, frozen=True):
    lane: Array
    track: Labels  # its stream or thread
    kind: Array  # index into BAR_KINDS
    name: Labels
    start_ns: Array
    duration_ns: Array
    count: Array  # above 1, it stands for so many short ones, and has the name of the longest
    busy_ns: Array  # their total
    lead_ns: Array  # how long before its start it was launched
    thread: Labels  # that launched it
    bytes: Array
    call: Array  # its row in the view's calls

    @property
    def end_ns(self) -> Array:
        ends: Array = self.start_ns + self.duration_ns
        return ends


class Spot(Record, frozen=True):
    """What a link leads to: a bar of the device or of the host, or a stretch in which the device idled."""

    view: int
    lane: int
    kind: Literal["work", "host", "idle"]
    start_ns: int
    end_ns: int


class Lane(Record, frozen=True, kw_only=True):
    rank: int
    host: str | None = None
    aligned: bool = True  # False if its clock could not be tied to the others'
    has_exposure: bool = True  # False if only its communication was recorded
    drawn_ns: tuple[int, int]
    step_ns: tuple[int, int]  # the part of that which is the view's step on this rank
    spans_left_out: int = 0  # of the host
    longest_left_out_ns: int = 0


class Arrow(Record, frozen=True):
    """`waiting_rank` was held from `since_ns` until `late_rank` arrived, at `until_ns`."""

    late_rank: int
    waiting_rank: int
    since_ns: int
    until_ns: int


class IdleNode(Record, frozen=True, kw_only=True):
    """Idle time under one stack of host spans, as a mean over a view's ranks."""

    name: str
    kind: str  # one of SPAN_KINDS; or above the stacks, `host`, `queued` or `unknown`
    idle_ns: int
    rank: int  # that has the most of it
    rank_share: float
    example: Spot  # a gap that is typical of its time
    children: list[IdleNode] = []


class View(Record, frozen=True, kw_only=True):
    role: Role
    step_index: int | None  # None for a call outside every step
    lanes: list[Lane]
    bars: Bars
    calls: Calls
    beside: int | None = None  # the view of its typical step
    arrows: list[Arrow] = []
    idle: list[IdleNode] = []
    evidence: dict[tuple[int, str], Spot] = {}  # by a culprit's rank and the name in its evidence
    own_idle: dict[int, list[IdleNode]] = {}  # by the rank of a culprit whose host is late: of that rank alone
    copies: dict[tuple[int, str], Spot] = {}  # by rank and direction: one that is typical of their exposed time
    key_names: frozenset[str] = frozenset()  # of the bars at and next to the places that links lead to


class ExposedCollective(Record, frozen=True, kw_only=True):
    rank: int
    step: int | None
    site: str
    name: str
    group: str | None
    bytes: int | None
    duration_ns: int
    exposed_ns: int
    wait_ns: int | None
    late_rank: int | None
    spot: Spot


class Timelines(Record, frozen=True):
    views: list[View] = []
    sites: dict[str | None, dict[str, Spot]] = {}  # by phase and label, the costliest first: a typical exposed call
    most_exposed: list[ExposedCollective] = []
    examples: dict[int, Spot] = {}  # by a finding's place: a call or a kernel that is typical of its cost
