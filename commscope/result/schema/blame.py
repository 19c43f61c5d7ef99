"""Culprits, postmortems, and what a change would save."""

from typing import Literal

from commscope.result.schema.record import Distribution, Record

CauseName = Literal["compute", "host", "copy", "network", "device", "unknown"]
RuleName = Literal[
    "slow_device",
    "masked",
    "most_steps",
    "slow_step",
    "stall",
    "adds_up",
    "hot_expert",
    "late_exit",
    "unmatched_waits",
    "more_work",
    "beside_copy",
]
EvidenceKind = Literal["kernel", "host_span", "copy", "transfer", "queued"]
Pattern = Literal["none", "one_off", "fixed", "rotating"]


class Evidence(Record, frozen=True, kw_only=True):
    """Something that took `time_ns` where `reference_ns` is usual."""

    kind: EvidenceKind
    name: str
    time_ns: int
    reference_ns: int | None = None
    reference: str | None = None  # what it is compared with, in words
    steps: int = 1  # that the times are summed over
    step_numbers: list[int | None] = []
    calls: int | None = None
    reference_calls: int | None = None


class Culprit(Record, frozen=True, kw_only=True):
    rank: int | None  # None where the trace narrows it down only to `suspects`
    cost_ns: int
    cause: CauseName
    second_cause: CauseName | None = None  # if that has a third of the cost or more
    second_share: float | None = None
    rule: RuleName | None = None  # how its excess shows; docs/metrics.md lists them
    host: str | None = None
    group: str | None = None
    suspects: list[int] = []
    steps: list[int | None] = []
    saving_ns: int | None = None
    caveat: str | None = None  # why the saving is only an upper bound
    evidence: list[Evidence] = []  # none if nothing in the trace explains it
    next_step: str = ""


class Tails(Record, frozen=True, kw_only=True):
    delay_ns: Distribution = Distribution()
    tail_ratio: float | None = None
    tail_n: int = 0
    tail_max: float | None = None


class Stragglers(Tails, frozen=True, kw_only=True):
    matched: int = 0
    unmatched: int = 0
    in_steps: Tails | None = None  # without start skew and calls outside the steps, if there are any
    pattern: Pattern | None = None
    slowdown: float | None = None
    replay_error: float | None = None
    imbalance_ns: int | None = None  # what spreading each step's compute evenly over the ranks would save
    culprits: list[Culprit] = []
    shared: str | None = None  # a host or pipeline stage that the culprits have in common

    @property
    def tails(self) -> Tails:
        """Those that are shown and judged."""
        return self.in_steps or self


class WhatIf(Record, frozen=True, kw_only=True):
    scenario: str  # as --what-if spells it
    description: str
    saving_ns: int | None  # over the capture
    saving_fraction: float | None
    step_saving_ns: int | None = None  # in the mean step of the first phase
    steps: list[int | None] = []  # that hold the saving, if those are only a few
    caveat: str | None = None


class Hop(Record, frozen=True, kw_only=True):
    """A link in a chain of waits: `late_rank` arrived last, and the others waited up to `delay_ns`."""

    op: str
    group: str | None
    late_rank: int
    waiting_ranks: list[int]  # the first few
    waiting: int
    delay_ns: int
    before_step_ns: int = 0  # how much of the longest wait passed before that rank's step began


class Excess(Record, frozen=True, kw_only=True):
    """A part of one step beside the same part of the typical step."""

    name: str
    time_ns: int
    typical_ns: int


class Postmortem(Record, frozen=True, kw_only=True):
    step: int | None
    step_index: int
    began_at: str | None = None
    phase: str | None = None
    slow: bool
    verdict: str
    duration_ns: int
    typical_step: int | None = None
    typical_ns: int | None = None
    buckets: list[Excess] = []
    ops: list[Excess] = []  # exposed time
    ranks: list[Excess] = []  # time not spent in exposed communication, the largest excesses
    culprit: Culprit | None = None  # its cost, saving and evidence are this step's alone
    chain: list[Hop] = []  # from the origin onwards
    evidence: list[Evidence] = []  # with no culprit: what grew on the rank that grew most
