"""What `diff --json` writes. See docs/command-json.md. Times are for one mean step; unknown is None."""

from typing import Literal

from commscope.model.notes import Note
from commscope.result.schema import Record, RunInfo, Summary

DIFF_VERSION = 1

Reason = Literal["bytes", "calls", "slower", "wait", "duration", "overlap", "presence"]


class Side(Record, frozen=True, kw_only=True):
    """One of the two runs."""

    name: str
    run: RunInfo
    ranks: int
    steps: int  # those compared
    warmup_steps: list[int | None] = []  # those left out
    summary: Summary  # of the whole run, warm-up included


class Change(Record, frozen=True, kw_only=True):
    name: str  # a key, such as "exposed_comm"
    label: str  # the same for people, such as "exposed communication"
    base_ns: int | None
    new_ns: int | None
    change_ns: int | None
    change_fraction: float | None  # of base_ns; None if that is 0
    noise_ns: int | None = None  # in a diff: how large a change the noise between steps could give, either way

    @property
    def is_noise(self) -> bool:
        return self.noise_ns is not None and 0 < abs(self.change_ns or 0) <= self.noise_ns


class Movement(Record, frozen=True, kw_only=True):
    """The exposed time of an operation in a group, or of a site. With `op` None, what no operation accounts for."""

    op: str | None
    group: str | None
    phase: str | None = None
    label: str  # "all_reduce in group dp-0"
    base_ns: int | None
    new_ns: int | None
    change_ns: int | None
    reason: Reason | None = None  # the largest cause of the change, in whichever direction it went
    message: str = ""  # "grew in bytes, from 100 MB to 130 MB a step"
    base_count: float | None = None
    new_count: float | None = None
    base_bytes: int | None = None
    new_bytes: int | None = None
    base_comm_ns: int | None = None
    new_comm_ns: int | None = None


class Holdup(Record, frozen=True, kw_only=True):
    """A culprit or a host stall whose cost changed."""

    kind: Literal["culprit", "host_stall"]
    name: str  # "rank 2 (node-00)", or the span's
    rank: int | None = None
    is_new: bool = False
    base_ns: int | None  # None if the baseline does not say
    new_ns: int
    message: str


class PhaseChange(Record, frozen=True, kw_only=True):
    """One phase's steps. `phase` None is the ordinary ones."""

    phase: str | None
    base_steps: int
    new_steps: int
    step: Change
    exposed_comm: Change


class Measured(Record, frozen=True, kw_only=True):
    """The mean of the steps that ran without the profiler. The interval allows for the noise between steps only."""

    base_steps: int
    new_steps: int
    base_ns: int
    new_ns: int
    change_ns: int
    low_ns: int  # the change's 95% interval
    high_ns: int


class Diff(Record, frozen=True, kw_only=True):
    diff_version: int = DIFF_VERSION
    headline: str  # a sentence or two
    base: Side
    new: Side
    step: Change
    measured: Measured | None = None  # where `record` timed both runs' steps around its window
    parts: list[Change] = []  # compute, fused, exposed_comm, exposed_copy, idle: they add up to `step` exactly
    ops: list[Movement] = []  # they add up to the exposed_comm part exactly; the largest change first
    sites: list[Movement] = []  # the same time by place in the program, where both runs tell it
    holdups: list[Holdup] = []
    phases: list[PhaseChange] = []  # empty unless the steps have phases; the figures above are the first one's
    notes: list[Note] = []  # why the runs may not be alike, and what was left out
