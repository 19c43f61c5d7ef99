from __future__ import annotations

import contextlib
import os
import select
import sys
import time
from typing import TYPE_CHECKING

import click

from commscope.base.safe_write import check_outputs
from commscope.base.urls import is_url
from commscope.cli import shared
from commscope.reports.escaping import plain_text

if TYPE_CHECKING:
    from commscope.monitoring.schema import Status

_EVERY_S = 5.0
_MOST_BUSY = 0.25  # of a core, when a refresh of a large run takes long
_NICENESS = 10  # beside rank 0


@click.command("status", short_help="Tell how a monitored job is doing, and its incidents.")
@click.argument("folder", metavar="DIR")
@click.option("--follow", is_flag=True, help=f"Go on until interrupted, and look for news every {_EVERY_S:g} s.")
@shared.json_option
@click.option("--prometheus", metavar="FILE|-", help="Write metrics in Prometheus's text format.")
@click.option("--on-incident", metavar="COMMAND", help="Run this in a shell for each incident, with its JSON as input.")
@click.option("--for-monitor", is_flag=True, hidden=True, help="Print nothing, and leave when standard input ends.")
def command(
    folder: str, follow: bool, json_path: str | None, prometheus: str | None, on_incident: str | None, for_monitor: bool
) -> None:
    """Tell a monitored job's pace, its effective time and its incidents.

    DIR is the --out of `commscope monitor`, or a URL of it. It may be read while the job runs.
    """
    from commscope.monitoring.alerts import Alerts
    from commscope.monitoring.opening import opened_run
    from commscope.monitoring.run import NoLogs
    from commscope.reports.monitoring.terminal import Screen

    if json_path == prometheus == "-":
        raise click.UsageError("only one of --json and --prometheus can write to standard output")
    if on_incident and is_url(folder) and not follow:
        raise click.UsageError("behind a URL nothing can mark an incident as told, so --on-incident needs --follow")
    check_outputs([json_path, prometheus], [])
    if for_monitor:
        os.nice(_NICENESS)
    request = None if for_monitor else shared.make_request(None)
    with shared.progress_bar("Fetching") as progress:
        run, refresh = click.get_current_context().with_resource(opened_run(folder, request, progress))
    alerts = Alerts(run.folder, on_incident) if on_incident else None
    screen = None if for_monitor or "-" in (json_path, prometheus) else Screen()
    is_last = not follow
    while True:
        began = time.monotonic()
        # A job that is followed from its start has no log at first.
        with contextlib.suppress(*[NoLogs] * (follow and os.path.isdir(folder))):
            status = refresh()
            check_outputs([json_path, prometheus], run.files)
            _write(status, run.folder, json_path, prometheus, follow)
            if screen:
                screen.show(status)
            for trouble in alerts.tell(status) if alerts else ():
                click.echo(f"commscope: warning: {plain_text(trouble)}", err=True)
        if is_last:
            return
        rest_s = max(_EVERY_S, (time.monotonic() - began) * (1 / _MOST_BUSY - 1))
        is_last = bool(select.select([sys.stdin] * for_monitor, [], [], rest_s)[0])


def _write(status: Status, folder: str, json_path: str | None, prometheus: str | None, follow: bool) -> None:
    if json_path:
        text = shared.json_text(status)
        shared.emit(json_path, text.replace("\n", "") + "\n" if follow and json_path == "-" else text)
    if prometheus:
        from commscope.reports.monitoring.prometheus import render_metrics

        shared.emit(prometheus, render_metrics(status, os.path.basename(os.path.abspath(folder)), time.time()))
