"""What `trend --json` writes. See docs/command-json.md. Times are for one mean step; unknown is None."""

from typing import Literal

from commscope.comparison.schema import Change, Holdup, Movement
from commscope.model.notes import Note
from commscope.result.schema import Record

TREND_VERSION = 1


class Point(Record, frozen=True, kw_only=True):
    """One run."""

    run: str  # its name, as given
    recorded_at: str | None = None
    labels: dict[str, str] = {}
    steps: int = 0  # those compared
    step_ns: int | None = None
    exposed_comm_ns: int | None = None
    straggler_p99_ns: int | None = None


class Shift(Record, frozen=True, kw_only=True):
    """A lasting change of one or more figures."""

    run: str  # where it began
    index: int  # of that run
    kind: Literal["jump", "drift"]
    until: str | None = None  # where a drift ended
    previous: str  # the last run before it
    runs_since: int  # that show it, up to the next change
    figures: list[Change]
    message: str
    cause: str = ""  # the main thing that moved, in a sentence
    reasons: list[str] = []  # what moved, in sentences; the fields below hold the same
    parts: list[Change] = []
    ops: list[Movement] = []
    sites: list[Movement] = []
    holdups: list[Holdup] = []


class Support(Record, frozen=True, kw_only=True):
    """The smallest --max-regression that unchanged code passes 19 times in 20, with so many runs."""

    baselines: int
    runs: int
    limit: float


class Figure(Record, frozen=True, kw_only=True):
    name: str  # with `_ns`, a field of a Point
    label: str
    levels_ns: list[int | None]  # by run: the figure without noise
    outliers: list[str] = []  # runs that stand out alone, and are left out of the noise
    noise: float | None = None  # the standard deviation between runs, as a share of the figure
    step_noise: float | None = None  # what the spread of their steps implies, if the limits rest on that instead
    smallest_limits: list[Support] = []
    runs_needed: int | None = None  # of the baseline and of the new code alike, at `max_regression`


class Trend(Record, frozen=True, kw_only=True):
    trend_version: int = TREND_VERSION
    headline: str
    phase: str | None = None  # that the figures are of
    max_regression: float
    runs: list[Point]
    changes: list[Shift]
    figures: list[Figure]
    notes: list[Note]
