"""PyTorch's own checks of a group: `monitored_barrier`, and the fingerprints of TORCH_DISTRIBUTED_DEBUG=DETAIL.

Their messages number ranks within a group that they do not name. Only each writer's prefix ties those to the job's.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from commscope.model.codes import NoteCode
from commscope.model.log_records import Disagreement, Fault
from commscope.model.notes import Note, noted
from commscope.model.vocabulary import BARRIER, UNKNOWN_OP, operation
from commscope.parsers.logs.common.lines import text
from commscope.parsers.logs.common.processes import Peer, Timeout
from commscope.parsers.logs.stderr.wording import Message

# The device is left out, which PyTorch prints as the same default options for every tensor.
_CALL_FIELD = re.compile(rb"(SequenceNumber=\d{1,18}|OpType=\w{1,40}|TensorShape=\[[^=]*\]|TensorDtypes=[\w ]*\w)")
_OP = re.compile(rb"OpType=(\w{1,40})")
_ASSUMPTION = "if the ranks of its group are consecutive"


@dataclass(slots=True)
class Check:
    """What one rank said of the check that it failed in."""

    seat: int
    wait: Timeout
    call: str | None = None  # its fingerprint; None in a barrier
    named: set[int] = field(default_factory=set)  # members that did not come, or whose call differs

    @staticmethod
    def of(message: Message) -> "Check":
        wait = Timeout(op=BARRIER, expired="expired" in message.fields, on_host=True, failed=True)
        call = message.fields.get("call")
        if call is None:
            return Check(0 if "absent" in message.fields else message.seat or 0, wait)
        wait.op = operation(text(op[1])) if (op := _OP.search(call)) else UNKNOWN_OP
        return Check(message.seat or 0, wait, ", ".join(map(text, _CALL_FIELD.findall(call))))

    def add(self, message: Message) -> None:
        """The other member's fingerprint is not read: where the two differ in length, PyTorch prints nonsense."""
        if (self.call is None) == (message.kind == "barrier"):
            listed = message.fields.get("absent") or message.fields.get("other") or b""
            self.named.update(map(int, re.findall(rb"\d+", listed)))


class _Seats:
    """A group numbers its members in the order of their global ranks."""

    def __init__(self, checks: Mapping[int, Check], world_size: int | None, has_subgroups: bool) -> None:
        self._ranks = {check.seat: rank for rank, check in checks.items()}
        self.is_one_group = len(self._ranks) == len(checks)
        offsets = {rank - seat for seat, rank in self._ranks.items()}
        self.offset = offsets.pop() if len(offsets) == 1 and self.is_one_group else None
        self._world_size = world_size
        self.least_size = (world_size or 0) if self.offset == 0 and not has_subgroups else 0
        self._may_assume = len(checks) > 1 or (self.offset == 0 and not has_subgroups)

    def place(self, seat: int) -> tuple[int | None, bool]:
        """The member's global rank, and whether that is certain."""
        if self.is_one_group and seat in self._ranks:
            return self._ranks[seat], True
        if self.offset is None or self.offset < 0 or seat + self.offset >= (self._world_size or seat + self.offset + 1):
            return None, True
        rank = seat + self.offset
        from_below = self.offset == 0 or seat > min(self._ranks)
        from_above = seat < max(self._ranks) or rank + 1 == self._world_size
        is_certain = from_below and from_above
        return (rank, is_certain) if is_certain or self._may_assume else (None, True)


def read_checks(
    checks: Mapping[int, Check], busy: Collection[int], world_size: int | None, has_subgroups: bool, notes: list[Note]
) -> tuple[list[Fault], Disagreement | None]:
    """Also tells each barrier's wait whom it awaited. `busy` ranks waited in another call, so they are no cause."""
    barriers = {rank: check for rank, check in checks.items() if check.call is None}
    seats, faults, assumed = _Seats(barriers, world_size, has_subgroups), [], 0
    for check in barriers.values():
        for seat in sorted(check.named) if check.seat == 0 else [0]:  # the others hear only from the first member
            rank, is_certain = seats.place(seat)
            assumed += not is_certain
            check.wait.peers.append(peer := Peer(rank=seat, global_rank=rank))
            if check.seat == 0 and rank not in busy:
                words = f"{peer if rank is None else f'rank {rank}'} failed to pass a monitored barrier"
                faults.append(Fault("unreachable", rank, words if is_certain else f"{words}, {_ASSUMPTION}"))
    message = f"A monitored barrier numbers ranks within its group. The global ranks given hold {_ASSUMPTION}."
    notes.append(noted(NoteCode.RANK_GUESSED, message, assumed, severity="warning"))
    compared = {rank: check for rank, check in checks.items() if check.call is not None}
    return faults, _disagreement(compared, _Seats(compared, world_size, has_subgroups)) if compared else None


def _disagreement(checks: Mapping[int, Check], seats: _Seats) -> Disagreement:
    """Each member names the first whose call differs from its own, which may have been killed before it could speak."""
    calls = {rank: check.call or "" for rank, check in checks.items()}
    named = {seat for check in checks.values() for seat in check.named}
    for seat in sorted(named):
        rank, is_certain = seats.place(seat)
        if rank is not None and is_certain:
            calls.setdefault(rank, "something else, by its peers' account")
    size = max(named | {check.seat for check in checks.values()}) + 1
    size = max(size, seats.least_size)
    return Disagreement(calls, size if seats.is_one_group else None)
