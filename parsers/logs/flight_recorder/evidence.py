"""What `commscope record` adds to a dump: the state of the rank when it stalled, failed or was told to end."""

import re
from typing import Annotated

import msgspec

from commscope.model.log_records import Event, RankState, Wait
from commscope.model.vocabulary import UNKNOWN_OP, operation
from commscope.parsers.common.limits import WHOLE_NUMBER_LIMIT
from commscope.parsers.logs.common.processes import MOST_RANKS

# A rank that was terminated sooner than both after its last progress was doing nothing unusual.
_LEAST_LATE_NS, _LATE_STEPS = 10**9, 3
_FRAME = re.compile(r"(.+)\((\d+)\): (.*)")

Rank = Annotated[int, msgspec.Meta(ge=0, lt=MOST_RANKS)]
Whole = Annotated[int, msgspec.Meta(ge=0, le=WHOLE_NUMBER_LIMIT)]


class Witnessed(msgspec.Struct):
    rank: Rank
    world_size: Rank
    event: Event
    host: str | None = None
    time_ns: Whole = 0
    step: Whole | None = None
    quiet_ns: Whole | None = None
    usual_step_ns: Whole | None = None
    limit_ns: Whole | None = None
    error: str | None = None
    call: str | None = None  # the function of torch.distributed that it was in
    has_unlisted_work: bool = False  # a call has not ended, and the entries were not safe to read
    function: str | None = None
    stack: list[str] = []
    step_ends_ns: list[tuple[Whole, Whole]] = []

    @property
    def op(self) -> int:
        return operation(self.call) if self.call else UNKNOWN_OP

    @property
    def was_on_time(self) -> bool:
        late_ns = max(_LEAST_LATE_NS, _LATE_STEPS * (self.usual_step_ns or 0))
        return self.event == "terminated" and (self.quiet_ns or 0) < min(late_ns, self.limit_ns or late_ns)

    def unrecorded_wait(self) -> Wait | None:
        """For a rank whose dump shows none."""
        is_in_call = self.call or self.has_unlisted_work
        waits = self.event == "lost_peer" or (is_in_call and self.event in ("stalled", "terminated"))
        return Wait(self.rank, op=self.op, timed_out=False, on_host=True) if waits else None

    def state(self) -> RankState:
        overdue = self.quiet_ns is not None and self.limit_ns is not None and self.quiet_ns >= self.limit_ns
        return RankState(
            event=self.event,
            time_ns=self.time_ns,
            step=self.step,
            quiet_ns=self.quiet_ns,
            stalled=self.event == "stalled" or (overdue and self.event != "exited"),
            error=self.error,
            function=self.function and _readable(self.function),
            stack=list(map(_readable, self.stack)),
            step_ends_ns=dict(self.step_ends_ns),
        )


def _readable(frame: str) -> str:
    """`load (data.py:12)`."""
    return f"{parts[3]} ({parts[1]}:{parts[2]})" if (parts := _FRAME.fullmatch(frame)) else frame
