"""What `project --json` writes. See docs/command-json.md. Times are for one mean step."""

from typing import Literal

from commscope.model.notes import Note
from commscope.result.schema import Record

PROJECTION_VERSION = 1
LEAST_EFFICIENCY = 0.8  # under it, a size is reported as the limit

Cause = Literal["transfers", "slowest_rank", "undivided"]


class StepAt(Record, frozen=True, kw_only=True):
    """The step at one layout."""

    world_size: int
    dp: int
    tp: int
    pp: int
    ep: int
    micro_batches: int | None  # None with no pipeline, or with one that could not be read
    ranks_per_host: int | None
    step_ns: int
    exposed_comm_ns: int
    exposed_fraction: float


class Loss(Record, frozen=True, kw_only=True):
    """A part of what a step takes over one at the recording's efficiency. It is negative where the layout gains."""

    cause: Cause
    ns: int
    description: str


class Projection(StepAt, frozen=True, kw_only=True):
    low_ns: int
    high_ns: int
    efficiency: float
    low_efficiency: float
    high_efficiency: float
    place: int | None = None  # by efficiency among the layouts of its size, from 1; None if it is the only one
    losses: list[Loss]  # the largest first
    assumptions: list[str]


class Projections(Record, frozen=True, kw_only=True):
    projection_version: int = PROJECTION_VERSION
    headline: str
    phase: str | None
    steps: int  # that the recorded mean is over
    recorded: StepAt
    projections: list[Projection]
    limit_world_size: int | None  # from which on no layout reaches LEAST_EFFICIENCY, while each smaller size does
    rankings: list[str]  # a sentence for each size that has several layouts
    notes: list[Note]


def layout_name(row: StepAt) -> str:
    """`dp 4, tp 2`."""
    axes = [f"{axis} {size:,}" for axis in ("dp", "tp", "pp", "ep") if (size := getattr(row, axis)) > 1]
    batches = [f"{row.micro_batches:,} micro-batch{'es' * (row.micro_batches > 1)}"] if row.micro_batches else []
    return ", ".join(axes + batches) or "one rank"
