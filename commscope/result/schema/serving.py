"""A server's iterations, its KV traffic, and the hand-over between two servers. docs/serving.md has the rules."""

from typing import Literal

from commscope.result.schema.record import Record

PhaseName = Literal["prefill", "mixed", "decode"]


class IterationTimes(Record, frozen=True, kw_only=True):
    """On the mean rank."""

    duration_ns: int
    exposed_load_ns: int | None  # all copies from the host
    exposed_comm_ns: int | None
    exposed_collective_ns: int | None = None  # exposed_comm_ns without the KV copies between devices
    exposed_kv_ns: int | None = None  # KV loads, offloads and copies between devices


class PassCalls(Record, frozen=True, kw_only=True):
    """The all-reduces of the model's own pass in one iteration. All but `count` is of the mean call."""

    count: float
    bytes: int | None
    transfer_ns: int
    includes_wait: bool  # since members have no trace. The rate is then a lower bound
    algbw_gb_s: float | None
    bytes_share: float | None  # of `transfer_ns`, that its bytes would take at the rate of the largest iterations
    latency_bound: bool | None


class ServingPhase(IterationTimes, frozen=True, kw_only=True):
    """The mean iteration of one phase."""

    phase: PhaseName
    iterations: int
    tokens: float | None = None
    decodes: float | None = None  # requests
    speculative: bool = False
    kv_iterations: int = 0  # those with exposed KV traffic
    all_reduce: PassCalls | None = None


class Prefill(IterationTimes, frozen=True, kw_only=True):
    step: int | None
    tokens: int | None  # of prompts
    decodes: int | None = None  # requests that decode in the same step
    attention: int | None = None  # new tokens times all tokens, summed over its requests


class BatchSize(IterationTimes, frozen=True, kw_only=True):
    """The mean of a phase's iterations from `low` to `high`: of requests for a decode, and otherwise of tokens."""

    phase: PhaseName
    low: int
    high: int
    iterations: int


class KvTraffic(Record, frozen=True, kw_only=True):
    """Over the capture, as means over the `ranks` that have any."""

    kind: Literal["load", "offload", "peer", "unknown"]
    ranks: int
    count: float
    bytes: int | None
    busy_ns: int
    exposed_ns: int | None
    gb_s: float | None  # while busy


class HandOver(Record, frozen=True, kw_only=True):
    """From the end of a prefill to the request's first step on another server, as means over `count` of them."""

    count: int = 0
    least_ns: int | None = None
    max_ns: int | None = None
    # The parts of `least_ns`, if every one of them shows its copies.
    before_copy_ns: int | None = None
    copy_ns: int | None = None
    after_copy_ns: int | None = None
    one_clock: bool = False
    why_unknown: str | None = None


class Serving(Record, frozen=True, kw_only=True):
    phases: list[ServingPhase]
    prefills: list[Prefill]
    by_size: list[BatchSize] = []
    kv: list[KvTraffic] = []
    hand_over: HandOver | None = None
