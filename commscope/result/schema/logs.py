"""What logs tell: enqueue skew, and the account of a hang."""

from commscope.result.schema.record import Distribution, Record


class LateRank(Record, frozen=True, kw_only=True):
    rank: int
    times_last: int


class EnqueueSkew(Record, frozen=True, kw_only=True):
    """From logs: how far apart the hosts enqueued each collective. It says nothing of device time."""

    skew_ns: Distribution
    last_ranks: list[LateRank]


class HangWait(Record, frozen=True, kw_only=True):
    rank: int
    waits_for: list[int]  # empty if the log does not say
    group: str | None = None
    op: str | None = None
    seq: int | None = None


class HangStack(Record, frozen=True, kw_only=True):
    """Ranks that ended alike, in one place. Only `commscope record` and `commscope.profile` leave these."""

    ranks: list[int]
    state: str  # stalled, frozen, raised, lost_peer, crashed, aborted, terminated, killed or exited
    error: str | None = None
    function: str | None = None  # the innermost of the job's own
    frames: list[str] = []  # outermost first


class HangPlace(Record, frozen=True, kw_only=True):
    """Where to find a suspect."""

    rank: int
    device: int | None = None  # as its host numbers them
    log_file: str | None = None


class Hang(Record, frozen=True, kw_only=True):
    suspects: list[int]
    message: str
    op: str | None = None
    group: str | None = None
    seq: int | None = None
    waits: list[HangWait] = []
    behind: list[int] = []
    mismatched: list[int] = []
    evidence: list[str] = []
    step: int | None = None
    function: str | None = None  # that the first suspect was in
    stacks: list[HangStack] = []  # the suspects' first
    next_step: str = ""
    timed_out_at: str | None = None  # the first timeout, as the log gives it: with no zone
    places: list[HangPlace] = []  # of the first few suspects, where a log tells
