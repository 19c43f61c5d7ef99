"""The times of the job, its ranks and its steps, and its communication by operation and group."""

from commscope.result.schema.record import Record


class Times(Record, frozen=True, kw_only=True):
    window_ns: int | None = None
    compute_ns: int | None = None
    fused_ns: int | None = None
    exposed_comm_ns: int | None = None
    exposed_copy_ns: int | None = None
    idle_ns: int | None = None
    comm_ns: int | None = None
    exposed_fraction: float | None = None
    overlap_fraction: float | None = None
    # Parts of exposed_comm_ns. What they leave is in collectives that were not matched.
    exposed_wait_ns: int | None = None
    exposed_transfer_ns: int | None = None


class Summary(Times, frozen=True, kw_only=True):
    step_ns: int | None = None  # the median step
    start_skew_ns: int | None = None  # of exposed_wait_ns: what comes from profilers starting at different times
    suspected_comm_ns: int | None = None  # how much more is exposed if the suspected kernels are communication


class Rank(Times, frozen=True, kw_only=True):
    rank: int
    host: str | None = None
    captures: int = 1
    wait_ns: int | None = None
    delay_caused_ns: int | None = None


class Step(Times, frozen=True, kw_only=True):
    step: int | None
    duration_ns: int | None = None
    ranks: int = 0
    began_at: str | None = None  # on the lowest rank that has it, as RFC 3339 in UTC
    phase: str | None = None
    kind: int = 0  # tells apart a phase's steps that differ by design. The fewest calls come first
    weight: float = 0  # its share of its phase's mean step
    slow: bool = False
    culprit: int | None = None
    start_skew_ns: int | None = None
    suspected_comm_ns: int | None = None


class Traffic(Record, frozen=True, kw_only=True):
    """Some communication, as means over ranks."""

    op: str
    count: float
    bytes: int | None = None
    comm_ns: int | None = None
    exposed_comm_ns: int | None = None
    exposed_wait_ns: int | None = None
    exposed_transfer_ns: int | None = None
    wait_ns: int | None = None
    transfer_ns: int | None = None


class Op(Traffic, frozen=True, kw_only=True):
    algbw_gb_s: float | None = None
    busbw_gb_s: float | None = None
    reference_gb_s: float | None = None  # with --reference: the benchmark's bus bandwidth at the same sizes


class GroupOp(Op, frozen=True, kw_only=True):
    """One operation in one group, as means over the group's recorded ranks."""

    group: str | None
    role: str | None = None
    size: int | None = None
    algorithms: list[str] = []


class StepTraffic(Traffic, frozen=True, kw_only=True):
    """One operation in one group in one step, as means over all ranks, so that rows add up to the step's figures."""

    step_index: int  # into `steps`
    group: str | None
    start_skew_ns: int = 0  # of its waits


class Clock(Record, frozen=True, kw_only=True):
    rank: int
    offset_ns: int | None
    error_ns: int | None
    drift_ppm: float | None = None
