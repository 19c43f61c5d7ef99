"""What `commscope.analyze` and `explain` give for a monitored run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from msgspec.structs import asdict, replace

from commscope.api.keys import Key, Rows, Stored
from commscope.base.errors import InputError
from commscope.model.notes import Note
from commscope.monitoring import moments, schema
from commscope.monitoring.course import course_of
from commscope.monitoring.opening import opened_run
from commscope.monitoring.run import MonitoredRun
from commscope.options.request import Request
from commscope.reports.monitoring.write_up import moment_write_up


class History(Stored):
    """The whole life of a job. Every key of `status --json` is an attribute."""

    status_version = Key[int]()
    headline = Key[str]()
    state = Key[str]()
    step = Key[int | None]()
    step_ended_at = Key[str | None]()
    step_ended_ns = Key[int | None]()
    step_ns = Key[int | None]()
    healthy_step_ns = Key[int | None]()
    efficiency = Key[dict[str, Any]]()
    incidents = Rows(schema.Incident)
    schedules = Rows(schema.Schedule)
    attempts = Rows(schema.AttemptRow)
    captures = Rows(schema.Capture)
    labels = Key[dict[str, str]]()
    notes = Rows(Note)

    def __init__(self, path: str, request: Request) -> None:
        with _read(path, request) as (run, self._status):
            self._course = course_of(run, self._status)
        super().__init__(self._status)

    def to_html(self) -> str:
        from commscope.reports.monitoring.html import render_html

        return render_html(self._status, self._course, None)

    def __repr__(self) -> str:
        return f"<commscope.History: {self.headline}>"


class Moment(Stored):
    """The postmortem of one incident, or of a moment that had none."""

    headline = Key[str]()
    step = Key[int | None]()
    incident = Key[dict[str, Any] | None]()
    notes = Rows(Note)

    def __init__(self, path: str, request: Request, at: str | None) -> None:
        with _read(path, replace(request, explain_step=None)) as (run, status):
            moment = moments.chosen(run, status, at, request.explain_step)
        super().__init__(moment)
        self._write_up = moment_write_up(status, moment, run.hangs)

    def to_markdown(self) -> str:
        return self._write_up.markdown()

    _repr_markdown_ = to_markdown

    def __repr__(self) -> str:
        return f"<commscope.Moment: {self.headline}>"


@contextmanager
def _read(path: str, request: Request) -> Iterator[tuple[MonitoredRun, schema.Status]]:
    if any(value for name, value in asdict(request).items() if name not in ("read", "scheduler")):
        raise InputError(path, "is a monitored run, and an option is for a trace; give one of its `captures`")
    with opened_run(path, request) as (run, refresh):
        yield run, refresh()
