"""Copies, experts, links and efficiency."""

from typing import Literal

from commscope.result.schema.record import Record

LEAST_LINK_BYTES = 1_000_000  # less is mostly latency


class Copies(Record, frozen=True, kw_only=True):
    rank: int
    direction: Literal["h2d", "d2h", "d2d"] | None
    count: int
    bytes: int | None
    busy_ns: int
    exposed_ns: int | None
    burst_ns: int | None = None
    median_bytes: int | None = None
    max_bytes: int | None = None
    pinned: int = 0
    pageable: int = 0
    busy_gb_s: float | None = None
    burst_gb_s: float | None = None
    limit: Literal["link", "small_copies", "submission", "pageable"] | None = None


class ExpertPhase(Record, frozen=True, kw_only=True):
    phase: str | None
    comm_ns: int
    exposed_comm_ns: int | None


class Experts(Record, frozen=True, kw_only=True):
    share: float | None
    exposed_share: float | None
    phases: list[ExpertPhase] = []
    imbalance: float | None = None  # the hottest rank's load over its group's mean
    imbalance_basis: Literal["split_sizes", "compute"] | None = None
    hot_ranks: list[int] = []
    imbalance_cost_ns: int | None = None
    hidden_transfers: bool = False
    most_exposed_ns: int | None = None  # all-to-all and fused kernels


class Share(Record, frozen=True, kw_only=True):
    """Communication of one parallel axis or one reach, as means over ranks. None is the unknown remainder."""

    name: str | None
    comm_ns: int
    exposed_comm_ns: int | None
    exposed_wait_ns: int | None  # for `pp`, the pipeline's bubbles
    exposed_transfer_ns: int | None
    busbw_gb_s: float | None = None


class StageLoad(Record, frozen=True, kw_only=True):
    """The recorded ranks of one pipeline stage."""

    ranks: list[int]  # the first few
    size: int
    timed: int  # how many have a known compute
    compute_ns: int  # with fused kernels, as their mean, in the mean step of the first phase
    is_heaviest: bool = False  # or as heavy as that, and clearly heavier than the lightest


class SizeBin(Record, frozen=True, kw_only=True):
    """Sizes within one power of two. Its bytes and its time are medians."""

    bytes: int
    count: int
    transfer_ns: int
    busbw_gb_s: float | None


class BandwidthFit(Record, frozen=True, kw_only=True):
    """transfer = latency + bytes / rate, over collectives of one operation and group size."""

    op: str
    size: int | None
    algorithm: str | None
    reach: str | None
    bins: list[SizeBin]
    largest_bytes: int | None = None
    latency_ns: int | None = None
    peak_busbw_gb_s: float | None = None
    half_rate_bytes: int | None = None  # smaller messages spend most of their time on latency
    too_small: int | None = None


class LinkRate(Record, frozen=True, kw_only=True):
    """Between two ranks, or with both None, over all links of one transport."""

    source: int | None
    target: int | None
    transport: str
    bytes: int
    busy_ns: int
    gb_s: float | None

    @property
    def tells_speed(self) -> bool:
        return self.bytes >= LEAST_LINK_BYTES and self.busy_ns > 0


class SlowPath(Record, frozen=True, kw_only=True):
    name: str
    ranks: list[int]
    factor: float  # how many times slower than the same transfers elsewhere
    cost_ns: int


class ReferenceCurve(Record, frozen=True, kw_only=True):
    """What a benchmark measured."""

    op: str
    name: str
    ranks: int
    sizes: list[int]
    busbw_gb_s: list[float]


class ReferenceGap(Record, frozen=True, kw_only=True):
    """Over the collectives that have all their members, and a size that the benchmark covers."""

    op: str
    busbw_gb_s: float
    reference_gb_s: float
    lost_ns: int  # transfer time over the benchmark's, hidden or not


class Topology(Record, frozen=True, kw_only=True):
    axes: list[Share] = []
    stages: list[StageLoad] = []  # in the order of their ranks
    reach: list[Share] = []
    fits: list[BandwidthFit] = []
    transports: list[LinkRate] = []
    links: list[LinkRate] = []
    compared_links: int | None = None  # how many had enough others of their type and load to be judged
    slow: list[SlowPath] = []
    references: list[ReferenceCurve] = []
    reference_gaps: list[ReferenceGap] = []


class Efficiency(Record, frozen=True, kw_only=True):
    effective_fraction: float | None = None
    lost_ns: int | None = None
    mfu: float | None = None
    mfu_comm_hidden: float | None = None
