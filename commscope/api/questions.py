"""`commscope.explain` and `query`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import msgspec

from commscope.api.inputs import Analyzing, Reading, Traces, as_paths
from commscope.api.keys import Key, Rows, Stored, frame_of_arrow
from commscope.base.errors import CommscopeError
from commscope.model.notes import Note
from commscope.monitoring.opening import is_monitored_run
from commscope.options.request import Request
from commscope.pipeline.analyze import analyze_paths
from commscope.reports.explanation import Explained

if TYPE_CHECKING:
    import pandas as pd
    from typing_extensions import Unpack


class Explanation(Stored):
    """The postmortem of a hang or of one step."""

    hang = Key[dict[str, Any] | None]()
    notes = Rows(Note)

    def __init__(self, explained: Explained) -> None:
        super().__init__(explained.record())
        self._explained = explained

    @property
    def verdict(self) -> str:
        return self._explained.write_up.lead

    @property
    def postmortem(self) -> dict[str, Any] | None:
        """Of the step, with the other keys of `explain --json`. None if no step was timed."""
        found: dict[str, Any] | None = msgspec.to_builtins(self._explained.postmortem)
        return found

    def to_markdown(self) -> str:
        return self._explained.write_up.markdown()

    def to_html(self) -> str:
        return self._explained.html()

    _repr_markdown_ = to_markdown

    def __repr__(self) -> str:
        return f"<commscope.Explanation: {self.verdict}>"


def explain(
    paths: Traces, *, step: int | None = None, at: str | None = None, **options: Unpack[Analyzing]
) -> Explanation | Any:
    """Explain a step, as `commscope explain` does: by default the hang, or else the worst step.

    The folder of a monitored run gives a Moment: that of `step`, of the time `at`, or of the worst incident.
    """
    request = Request.of(explain_step=step, **options)
    with as_paths(paths) as listed:
        if is_monitored_run(listed):
            from commscope.api.history import Moment

            return Moment(os.fspath(listed[0]), request, at)
        if at is not None:
            raise CommscopeError("`at` needs the folder of a monitored run; for a trace, give `step`")
        return Explanation(Explained.of(analyze_paths(listed, request), step, str(listed[0])))


def query(paths: Traces, sql: str, **options: Unpack[Reading]) -> pd.DataFrame:
    """The rows of `commscope query`. The run's notes are in their `attrs["notes"]`."""
    from commscope.sql.database import answered

    with as_paths(paths) as listed, answered(listed, sql, Request.of(**options)) as answer:
        rows = frame_of_arrow(answer.to_arrow())
        rows.attrs["notes"] = msgspec.to_builtins(answer.notes)
        return rows
