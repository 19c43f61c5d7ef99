"""What a text log says of each process, before any has a global rank."""

from array import array
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from commscope.columnar.groupby import NONE
from commscope.model.vocabulary import UNKNOWN_OP

MOST_RANKS = 1 << 20  # a larger rank or size is damage
_MOST_BYTES = 1 << 46  # 70 TB: a larger size is a garbled line, and would overflow a sum


@dataclass(eq=False, slots=True)
class Membership:
    """One process in one communicator, and its calls there: 17 bytes each."""

    name: str | None  # the same in every member's log
    size: int | None = None
    rank: int | None = None  # within the communicator
    from_start: bool = False  # its creation was logged, so its first call was too
    intact: int | None = None  # how many calls come before a damaged line
    ops: "array[int]" = field(default_factory=lambda: array("b"))
    bytes: "array[int]" = field(default_factory=lambda: array("q"))  # one rank's piece, where there are pieces
    times_ns: "array[int]" = field(default_factory=lambda: array("q"))
    algorithms: set[tuple[int, str]] = field(default_factory=set)

    def add(self, op: int, size: int | None, time_ns: int) -> None:
        self.ops.append(op)
        self.bytes.append(size if size is not None and size < _MOST_BYTES else NONE)
        self.times_ns.append(time_ns)

    def mark_damage(self) -> None:
        if self.intact is None:
            self.intact = len(self.ops)


WORLD = "\0world"
"""As a timeout's group: whichever communicator holds the whole job."""


class Peer(Struct, frozen=True):
    """Another rank, in all the ways that a line names it. The first that can be placed counts."""

    address: str | None = None  # of its device
    device: int | None = None  # physical
    host: str | None = None  # of that device; None for the writer's own
    rank: int | None = None  # within the communicator
    global_rank: int | None = None  # where that is known, it comes before them all

    def __str__(self) -> str:
        device = None if self.device is None else f"device {self.device} of {self.host or 'its host'}"
        rank = None if self.rank is None else f"member {self.rank} of the group"
        return " at ".join(filter(None, (rank, self.address or device)))


class Report(Struct, frozen=True):
    """A line about a fault. `lost` and `link` are about `peer`."""

    kind: Literal["lost", "link", "raised", "error"]
    text: str = ""
    at_ns: int = NONE
    peer: Peer = Peer()


@dataclass(slots=True)
class Timeout:
    group: str | None = None
    op: int = UNKNOWN_OP
    seq: int | None = None
    size: int | None = None
    algorithm: str | None = None
    tag: str | None = None
    at_ns: int = NONE
    peers: list[Peer] = field(default_factory=list)
    local: bool = False  # it awaited another stream of its own device
    connecting: bool = False
    creating: bool = False
    unconnected: set[int] = field(default_factory=set)  # members that never came to create the communicator
    own_rank: int | None = None  # within the communicator, by a line that is trusted only if no other tells
    expired: bool = True  # otherwise it was merely pending when another rank timed out
    on_host: bool = False  # these three are as in a Wait
    failed: bool = False
    op_unnamed: bool = False


@dataclass(eq=False, slots=True)
class Process:
    """One device of one process."""

    place: str  # tells hosts apart where the log names none
    pid: int
    device: int | None = None  # as the process numbers them
    physical: int | None = None  # as the host does
    host: str | None = None
    address: str | None = None  # of its device
    stated_rank: int | None = None  # by a line that names no communicator
    global_rank: int | None = None  # by PyTorch's prefix
    first_ns: int = NONE
    last_ns: int = NONE
    file: str | None = None  # the name of its log; best, of the one with its timeout
    cut: bool = False  # its log ends early, with no timeout in it
    memberships: list[Membership] = field(default_factory=list)
    timeouts: list[Timeout] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)

    @property
    def is_stray(self) -> bool:
        """It has logged an error, and nothing that makes it a rank."""
        return bool(self.reports) and not (self.memberships or self.timeouts)

    def widest(self) -> Membership | None:
        """The first of its largest communicators in which its rank is known."""
        placed = (member for member in self.memberships if member.name and member.rank is not None)
        return max(placed, key=lambda member: member.size or 0, default=None)
