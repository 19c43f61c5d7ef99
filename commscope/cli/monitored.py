"""What `analyze` and `explain` do with the folder of a monitored run."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from commscope.base.labels import parse_labels
from commscope.base.safe_write import check_outputs
from commscope.cli import shared
from commscope.monitoring.opening import opened_run

if TYPE_CHECKING:
    from commscope.monitoring.run import MonitoredRun
    from commscope.monitoring.schema import Incident, Status

_FOR_ITS_TRACES = ("comm", "compute", "config", "jobs", "scheduler")


def analyze_run(folder: str, json_path: str | None, html_path: str | None, options: dict[str, Any]) -> None:
    from commscope.reports.monitoring.terminal import print_status

    labels = parse_labels(options.pop("labels", ()))
    run, status = _read(folder, options, (json_path, html_path))
    status.labels.update(labels)
    if json_path:
        shared.emit(json_path, shared.json_text(status))
    if html_path:
        shared.emit(html_path, _page(run, status, None))
    if json_path != "-":
        print_status(status, html_path)


def explain_run(folder: str, at: str | None, outputs: tuple[str | None, ...], options: dict[str, Any]) -> None:
    from commscope.monitoring import moments
    from commscope.reports.monitoring.write_up import moment_write_up

    (json_path, markdown, html_path), step = outputs, options.pop("explain_step")
    run, status = _read(folder, options, outputs)
    moment = moments.chosen(run, status, at, step)
    write_up = moment_write_up(status, moment, run.hangs)
    if json_path:
        shared.emit(json_path, shared.json_text(moment))
    if markdown:
        shared.emit(markdown, write_up.markdown())
    if html_path:
        shared.emit(html_path, _page(run, status, moment.incident))
    if "-" not in outputs:
        write_up.print()


def _read(folder: str, options: dict[str, Any], outputs: tuple[str | None, ...]) -> tuple[MonitoredRun, Status]:
    for parameter in click.get_current_context().command.params:
        if parameter.name not in _FOR_ITS_TRACES and options.get(parameter.name or "") not in (None, ()):
            raise click.UsageError(f"{parameter.opts[0]} is for a trace; give one of those that `status` lists")
    check_outputs(outputs, [])
    request = shared.make_request(**options)
    with shared.progress_bar("Fetching") as progress:
        run, refresh = click.get_current_context().with_resource(opened_run(folder, request, progress))
        status = refresh()
    check_outputs(outputs, run.files)
    return run, status


def _page(run: MonitoredRun, status: Status, incident: Incident | None) -> str:
    from commscope.monitoring.course import course_of
    from commscope.reports.monitoring.html import render_html

    return render_html(status, course_of(run, status), incident)
