"""`commscope.compare`, and what it returns."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import msgspec

from commscope.api.analysis import Result, frame, path_list
from commscope.comparison.diff import diff_runs
from commscope.comparison.runs import NamedRun, open_run, unapplied_options
from commscope.comparison.schema import Change, Movement
from commscope.model.notes import Note
from commscope.options.request import Numbers, PathLike, Request
from commscope.pipeline.analyze import analyze_paths
from commscope.reports.json import render_json

if TYPE_CHECKING:
    import pandas as pd


class Comparison:
    """Two runs side by side. Its tables are pandas DataFrames with the columns of `diff --json`."""

    def __init__(self, base: NamedRun, new: NamedRun, notes: Sequence[Note] = ()) -> None:
        self._base, self._new, self._diff = base, new, diff_runs(base, new, notes)

    @property
    def step(self) -> dict[str, Any]:
        """The mean step of each run, and its change."""
        return dict(msgspec.to_builtins(self._diff.step))

    @property
    def parts(self) -> pd.DataFrame:
        """The buckets, whose changes add up to the step's."""
        return frame(self._diff.parts, Change)

    @property
    def ops(self) -> pd.DataFrame:
        """Operations by group, whose changes add up to that of exposed communication."""
        return frame(self._diff.ops, Movement)

    @property
    def sites(self) -> pd.DataFrame:
        """The same time by place in the program. Empty unless both runs have sites."""
        return frame(self._diff.sites, Movement)

    @property
    def notes(self) -> pd.DataFrame:
        return frame(self._diff.notes, Note)

    def to_dict(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self._diff))

    def to_json(self) -> str:
        """What `diff --json` writes."""
        return render_json(self._diff)

    def to_html(self) -> str:
        """The self-contained page."""
        from commscope.reports.html import render_diff

        return render_diff(self._diff, self._base.document, self._new.document)

    def __repr__(self) -> str:
        return f"<commscope.Comparison: {self._diff.headline}>"


def compare(
    base: Result | PathLike | Sequence[PathLike],
    new: Result | PathLike | Sequence[PathLike],
    *,
    steps: Numbers | None = None,
    ranks: Numbers | None = None,
    phase: str | None = None,
    step_marker: str | None = None,
    comm: str | Sequence[str] = (),
    compute: str | Sequence[str] = (),
    config: PathLike | None = None,
    jobs: int | None = None,
) -> Comparison:
    """Compare two runs, as `commscope diff` does with the same options. Raises CommscopeError on bad input.

    Each is a Result, the path of a saved result, or the path or paths of one run's traces.
    """
    options: dict[str, Any] = {"steps": steps, "ranks": ranks, "step_marker": step_marker}
    options |= {"comm": comm, "compute": compute}
    request = Request.of(config=config, jobs=jobs, **options)
    runs = [replace(_named(run, name, request), only=phase) for run, name in ((base, "base"), (new, "new"))]
    return Comparison(runs[0], runs[1], unapplied_options(runs, options))


def _named(run: Result | PathLike | Sequence[PathLike], name: str, request: Request) -> NamedRun:
    if isinstance(run, Result):
        return NamedRun(name, run._analysis.document, saved=True)
    paths = path_list(run)
    if len(paths) == 1:
        return open_run(os.fspath(paths[0]), request)
    return NamedRun(name, analyze_paths(paths, request).document)
