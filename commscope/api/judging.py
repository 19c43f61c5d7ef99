"""`commscope.gate` and `trend`, and what they return."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from commscope.api.inputs import Analyzing
from commscope.api.keys import Key, Rows, Stored
from commscope.api.runs import Run, given_runs
from commscope.base.errors import CommscopeError
from commscope.comparison.runs import Given, open_runs
from commscope.gating import schema as gate_schema
from commscope.gating.limits import read_limits, read_max_regression
from commscope.gating.runs import judge_given
from commscope.model.notes import Note
from commscope.options.config_file import load_config
from commscope.options.request import Request
from commscope.trending import schema as trend_schema
from commscope.trending.trend import trend_of_given

if TYPE_CHECKING:
    from typing_extensions import Unpack

Limit = str | float | None


class Gate(Stored):
    """The gate's verdict, with the keys of `gate --json`. It is true only if the verdict is `pass`."""

    verdict = Key[str]()
    headline = Key[str]()
    runs = Key[list[str]]()
    baselines = Key[list[str]]()
    checks = Rows(gate_schema.Check)
    notes = Rows(Note)
    _record: gate_schema.Report

    def __bool__(self) -> bool:
        return self._record.verdict == "pass"

    def to_markdown(self) -> str:
        from commscope.reports.ci.gate_markdown import render_markdown

        return render_markdown(self._record)

    def to_junit(self) -> str:
        from commscope.reports.ci.junit import render_junit

        return render_junit(self._record)

    def __repr__(self) -> str:
        return f"<commscope.Gate: {self.headline}>"


class Trend(Stored):
    """A history of runs, with the keys of `trend --json`."""

    headline = Key[str]()
    phase = Key[str | None]()
    max_regression = Key[float]()
    runs = Rows(trend_schema.Point)
    changes = Rows(trend_schema.Shift)
    figures = Rows(trend_schema.Figure)
    notes = Rows(Note)
    _record: trend_schema.Trend

    def to_markdown(self) -> str:
        from commscope.reports.trend.markdown import render_markdown

        return render_markdown(self._record)

    def to_html(self) -> str:
        from commscope.reports.trend.html import render_html

        return render_html(self._record)

    def __repr__(self) -> str:
        return f"<commscope.Trend: {self.headline}>"


def gate(
    runs: Run | Iterable[Run],
    *,
    baseline: Run | Iterable[Run] = (),
    max_exposed_fraction: Limit = None,
    max_exposed_ms: Limit = None,
    max_straggler_p99_ms: Limit = None,
    max_tail_ratio: Limit = None,
    max_op_share: Mapping[str, str | float] | None = None,
    max_exposed_copy_ms: Limit = None,
    max_regression: Limit = None,
    min_change_ms: Limit = None,
    **options: Unpack[Analyzing],
) -> Gate:
    """Judge runs, as `commscope gate` does. A failed gate is a verdict; only bad input raises CommscopeError."""
    limits = {
        "max_exposed_fraction": max_exposed_fraction,
        "max_exposed_ms": max_exposed_ms,
        "max_straggler_p99_ms": max_straggler_p99_ms,
        "max_tail_ratio": max_tail_ratio,
        "max_exposed_copy_ms": max_exposed_copy_ms,
        "max_regression": max_regression,
        "min_change_ms": min_change_ms,
    }
    flags = {key: [limit] for key, limit in limits.items() if limit is not None}
    request, table = _request_and_gate_table(options)
    base, new = given_runs(baseline, "baseline", request), _at_least_one(runs, request)
    read = read_limits({**flags, "max_op_share": dict(max_op_share or {})}, table, options.get("config"), bool(base))
    return Gate(judge_given(new, base, read, partial(open_runs, request=request), options))


def trend(runs: Run | Iterable[Run], *, max_regression: Limit = None, **options: Unpack[Analyzing]) -> Trend:
    """Follow runs in order, as `commscope trend` does. Raises CommscopeError on bad input."""
    request, table = _request_and_gate_table(options)
    limit = read_max_regression(max_regression, table, options.get("config"))
    return Trend(trend_of_given(_at_least_one(runs, request), limit, partial(open_runs, request=request), options))


def _at_least_one(runs: Run | Iterable[Run], request: Request) -> list[Given]:
    if not (given := given_runs(runs, "run", request)):
        raise CommscopeError("no run was given; give a Result, a saved result or a run's traces")
    return given


def _request_and_gate_table(options: Mapping[str, Any]) -> tuple[Request, dict[str, Any]]:
    settings = load_config(Path(options["config"]) if options.get("config") else None)
    return Request.of(**{**options, "config": settings}), settings.gate
