"""What `status --json` and `analyze --json` write of a monitored run. See docs/command-json.md."""

from typing import Literal

from commscope.model.notes import Note
from commscope.result.schema import Record
from commscope.result.schema.blame import CauseName

STATUS_VERSION = 1

Kind = Literal["stall", "slowdown", "drift", "hang", "failure"]
State = Literal["starting", "running", "hung", "silent", "ended"]


class Blame(Record, frozen=True, kw_only=True):
    """As much as is known of why time was lost."""

    message: str
    rank: int | None = None
    host: str | None = None
    cause: CauseName | None = None
    suspects: list[int] = []  # where it is narrowed down only to several ranks
    function: str | None = None
    stack: list[str] = []  # outermost first
    evidence: list[str] = []
    traces: list[str] = []  # relative to the run's folder
    next_step: str = ""
    pending: bool = False  # logs or a trace are on their way, and may yet name a rank or a cause


class Incident(Blame, frozen=True, kw_only=True):
    id: str
    kind: Kind
    first_step: int
    last_step: int | None  # None while it lasts
    noticed_step: int
    began_at: str | None
    ended_at: str | None
    began_ns: int
    ended_ns: int | None
    lost_ns: int


class Schedule(Record, frozen=True, kw_only=True):
    """Pauses that are no incidents."""

    kind: Literal["checkpoint", "evaluation", "scheduled"]
    count: int
    median_ns: int
    every_steps: int | None = None


class Losses(Record, frozen=True, kw_only=True):
    stalls_ns: int = 0  # and hangs
    stragglers_ns: int = 0  # slowdowns with a rank to blame
    slowdowns_ns: int = 0  # the others
    checkpoints_ns: int = 0
    evaluations_ns: int = 0
    scheduled_ns: int = 0
    restarts_ns: int = 0
    start_ns: int = 0
    traces_ns: int = 0


class Efficiency(Record, frozen=True, kw_only=True):
    """`effective_ns`, `unlogged_ns` and the losses add up to `wall_ns`."""

    wall_ns: int = 0
    effective_ns: int | None = None
    effective_fraction: float | None = None
    unlogged_ns: int = 0
    lost: Losses = Losses()


class AttemptRow(Record, frozen=True, kw_only=True):
    name: str
    first_step: int  # the run's number for the attempt's step 0
    steps: int
    began_at: str | None
    world_size: int
    ranks: int  # that have a log


class Capture(Record, frozen=True, kw_only=True):
    first_step: int
    last_step: int
    reason: str
    folder: str  # relative to the run's
    ranks: int  # that have a trace there


class Status(Record, frozen=True, kw_only=True):
    status_version: int = STATUS_VERSION
    headline: str
    state: State
    step: int | None  # the last that has ended
    step_ended_at: str | None
    step_ended_ns: int | None
    step_ns: int | None  # the usual step of late
    healthy_step_ns: int | None
    efficiency: Efficiency
    incidents: list[Incident] = []  # in order of time
    schedules: list[Schedule] = []
    attempts: list[AttemptRow] = []
    captures: list[Capture] = []
    labels: dict[str, str] = {}
    notes: list[Note] = []


class Moment(Record, frozen=True, kw_only=True):
    """What `explain --json` writes."""

    headline: str
    step: int | None = None
    incident: Incident | None = None
    notes: list[Note] = []


class HeatMap(Record, frozen=True, kw_only=True):
    """By row and column, as means over a column's steps. A row of several ranks has the largest of their values."""

    rows: list[tuple[int, int]]  # the first and the last rank
    caused_ns: list[list[int | None]]
    host_ns: list[list[int | None]]  # in the loader, the collector and checkpoints
    starved_ns: list[list[int | None]]


class Course(Record, frozen=True, kw_only=True):
    """The run over the clock, in columns of equal length, for the page. It is private, and never saved."""

    edges_ns: list[int]
    steps: list[tuple[int, int] | None]  # the first and the last that a column touches
    median_ns: list[int | None]
    longest_ns: list[int | None]
    heat: HeatMap | None
