"""`commscope.compare`, and what it returns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from commscope.api.keys import Stored, frame
from commscope.api.runs import Run, given_run
from commscope.comparison.runs import NamedRun, open_run, unapplied_options
from commscope.comparison.schema import Change, Movement
from commscope.diffing.diff import diff_runs
from commscope.model.notes import Note
from commscope.options.request import Numbers, PathLike, Request

if TYPE_CHECKING:
    import pandas as pd


class Comparison(Stored):
    """Two runs side by side. Its tables are pandas DataFrames with the columns of `diff --json`."""

    def __init__(self, base: NamedRun, new: NamedRun, notes: Sequence[Note] = ()) -> None:
        self._base, self._new, self._diff = base, new, diff_runs(base, new, notes)
        super().__init__(self._diff)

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

    def to_html(self) -> str:
        """The self-contained page."""
        from commscope.reports.html import render_diff

        return render_diff(self._diff, self._base.document, self._new.document)

    def __repr__(self) -> str:
        return f"<commscope.Comparison: {self._diff.headline}>"


def compare(
    base: Run,
    new: Run,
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

    Each is a Result, the path of a saved result, an event table, or the path or paths of one run's traces.
    """
    options: dict[str, Any] = {"steps": steps, "ranks": ranks, "step_marker": step_marker}
    options |= {"comm": comm, "compute": compute}
    request = Request.of(config=config, jobs=jobs, phase=phase, **options)
    runs = [open_run(given_run(run, name, request), request) for run, name in ((base, "base"), (new, "new"))]
    return Comparison(runs[0], runs[1], unapplied_options(runs, options))
