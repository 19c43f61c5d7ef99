"""What logs hold, whatever their format: calls without durations, waits, and groups. Ranks are global."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from commscope.base.redaction import redact
from commscope.columnar.groupby import Array
from commscope.model.vocabulary import UNKNOWN_OP

_LONGEST_ERROR = 2000  # characters; `record` writes far fewer


class Calls(Struct, frozen=True):
    """What one rank enqueued in one group, in order. An unknown number is NONE."""

    rank: int
    group: str | None  # None where the log does not say which ranks share the communicator
    size: int | None
    op: Array
    bytes: Array  # the whole buffer, as in the event table
    time_ns: Array  # on the host's clock
    seq: Array  # rises from 1; NONE for a send or receive, and wherever calls before it may be lost
    reached: int | None  # the last collective that it enqueued (0 for none), if the log proves it
    finished: int = 0  # the last collective known to have ended
    on_host: bool = False  # as on gloo, where a call that failed looks like one that ended


class LogGroup(Struct, frozen=True):
    size: int | None
    ranks: Sequence[int]  # the members that are known, in group order
    description: str | None = None


class Wait(Struct, frozen=True):
    """A rank that was blocked in communication when its log ended."""

    rank: int
    group: str | None = None
    op: int = UNKNOWN_OP
    seq: int | None = None  # as the log numbers it
    size: int | None = None  # in any unit, to compare with the other members'
    peers: Sequence[int] = ()  # whom the log says it awaited
    timed_out: bool = True  # otherwise merely pending, as work also is in a healthy job
    connecting: bool = False
    creating: bool = False  # the communicator itself, which needs every member
    tag: str | None = None  # HCCL's name for the call, which members share
    local: bool = False  # it awaited another stream of its own device
    unplaced: Sequence[str] = ()  # awaited peers whose global rank is unknown, in words
    on_host: bool = False  # as on gloo, where a call that failed looks like one that ended
    failed: bool = False  # the call ended in an error, whether or not it timed out
    op_unnamed: bool = False  # the format never names the operation, so that says nothing of the call
    at_ns: int | None = None  # when the log reported it, by the log's own clock and zone

    @property
    def has_op(self) -> bool:
        return self.op != UNKNOWN_OP


@dataclass(frozen=True, slots=True)
class Fault:
    """What a log states outright."""

    # Others could not reach the rank; its link to `peer` failed; it raised; an error that we do not understand.
    kind: Literal["unreachable", "link", "raised", "error"]
    rank: int | None
    text: str  # a whole clause for the first two kinds, and the log's own words for the others
    peer: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", redact(self.text))


class Disagreement(Struct, frozen=True):
    """The members of a group compared their calls before making them, and found that they differ."""

    calls: Mapping[int, str]  # by rank, in words
    size: int | None  # the least that the group can have; None if the ranks may be of several groups


class Whereabouts(Struct, frozen=True):
    """Of a rank, as far as its log tells."""

    device: int | None = None  # as its host numbers them
    file: str | None = None  # the name of its log; best, of the one that tells of the failure


Event = Literal["stalled", "frozen", "raised", "lost_peer", "crashed", "aborted", "terminated", "killed", "exited"]


@dataclass(frozen=True, slots=True)
class RankState:
    """What became of a rank, as `commscope record` or `commscope.profile` saw it."""

    event: Event
    time_ns: int = 0
    step: int | None = None
    quiet_ns: int | None = None  # since its last progress
    stalled: bool = False  # for longer than the job's limit, whatever came of it then
    error: str | None = None
    function: str | None = None  # the innermost of the job's own
    stack: Sequence[str] = ()  # outermost first
    step_ends_ns: Mapping[int, int] = field(default_factory=dict)  # on the clock of its calls

    def __post_init__(self) -> None:
        """Older evidence holds an exception's text as it was."""
        object.__setattr__(self, "error", self.error and redact(self.error[:_LONGEST_ERROR]))


class LogRecords(Struct, frozen=True):
    ranks: Sequence[int]  # those that have a log
    calls: Sequence[Calls]
    groups: Mapping[str, LogGroup]
    waits: Sequence[Wait] = ()
    algorithms: Mapping[tuple[str | None, int], set[str]] = {}  # by group and operation
    unsure: frozenset[int] = frozenset()  # ranks whose log has lost the part that would clear them
    snapshot: bool = False  # it tells which calls have ended, and numbers waits as it numbers calls
    running: bool = False  # the job may have been making progress when the snapshot was taken
    pending_only: bool = False  # the snapshot holds no finished call, as when an abort handler takes it
    unchanged: bool = False  # two snapshots are the same, so the job had stopped
    absent: Mapping[str, Sequence[int]] = {}  # members said not to have come to the stuck call
    excused: frozenset[int] = frozenset()  # ranks that the log gives a reason not to accuse for being silent or behind
    faults: Sequence[Fault] = ()  # the earliest first
    states: Mapping[int, RankState] = {}
    stuck: frozenset[int] = frozenset()  # ranks whose watchdog stopped, and so could report no timeout
    folded: bool = False  # the launcher printed one rank's failure for several ranks'
    disagreement: Disagreement | None = None
    whereabouts: Mapping[int, Whereabouts] = {}
