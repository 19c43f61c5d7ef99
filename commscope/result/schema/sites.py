"""Where communication is exposed and why, and why devices idle."""

from typing import Literal

from commscope.result.schema.record import Record

ReasonName = Literal["blocking", "outlasted", "host_blocked", "host_busy", "unknown"]


class WhyExposed(Record, frozen=True, kw_only=True):
    blocking_ns: int | None = None
    outlasted_ns: int | None = None
    host_blocked_ns: int | None = None
    host_busy_ns: int | None = None
    unknown_ns: int | None = None


class Site(WhyExposed, frozen=True, kw_only=True):
    """A place in the program that communicates, as means over ranks."""

    label: str
    op: str
    role: str | None = None
    stage: Literal["forward", "backward", "optimizer"] | None = None
    path: list[str] = []
    source: str | None = None
    reason: ReasonName | None = None
    count: float = 0
    bytes: int | None = None
    comm_ns: int | None = None
    exposed_comm_ns: int | None = None
    exposed_wait_ns: int | None = None
    step_exposed_ns: int | None = None  # in the mean step of the first phase
    step_wait_ns: int | None = None  # the part of that which is waiting for peers
    call: int | None = None  # which of the `calls` under its path, from 1, where that tells sites apart
    calls: int | None = None
    is_bucket: bool = False  # of DDP's gradients


class IdleSpan(Record, frozen=True, kw_only=True):
    name: str
    kind: Literal["annotation", "operator", "python", "call"]
    idle_ns: int
    self_ns: int
    source: str | None = None
    within: str | None = None  # the annotation around it


class WhyIdle(Record, frozen=True, kw_only=True):
    host_ns: int
    queued_ns: int
    unknown_ns: int
    gaps: float = 0  # how many times the device waited for the host
    stalls: float = 0  # how many of those took a millisecond or more
    stall_ns: int = 0
    spans: list[IdleSpan] = []
    causes: list[IdleSpan] = []  # those that explain much of `host_ns`, and more closely than any span around them


class OverlapCost(Record, frozen=True, kw_only=True):
    """Kernels beside a collective took `lost_ns` more than the `alone_ns` that the same kernels take alone."""

    alone_ns: int
    lost_ns: int
