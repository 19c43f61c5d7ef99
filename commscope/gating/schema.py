"""What `gate --json` writes. See docs/command-json.md."""

from typing import Literal

from commscope.comparison.schema import Holdup, Movement
from commscope.model.notes import Note
from commscope.result.schema import Record

GATE_VERSION = 1

Verdict = Literal["pass", "fail", "inconclusive"]
Unit = Literal["ns", "fraction", "ratio"]


class Check(Record, frozen=True, kw_only=True):
    """A budget bounds `value`, and a regression check bounds `change`. All figures are in `unit`."""

    name: str
    kind: Literal["budget", "regression"]
    label: str
    phase: str | None = None
    verdict: Verdict
    unit: Unit
    limit: float | None
    value: float | None = None
    baseline: float | None = None
    change: float | None = None
    change_fraction: float | None = None
    interval: tuple[float, float] | None = None  # of the change; for a budget, from the best run to the worst
    reasons: list[str] = []  # why it is inconclusive, or what is behind a failure
    moved: list[Movement] = []  # by operation and group
    sites: list[Movement] = []
    holdups: list[Holdup] = []
    runs_needed: int | None = None  # of the baseline and of the new code alike, to settle an inconclusive check


class Report(Record, frozen=True, kw_only=True):
    gate_version: int = GATE_VERSION
    verdict: Verdict
    headline: str
    runs: list[str]
    baselines: list[str]
    checks: list[Check]
    notes: list[Note]
