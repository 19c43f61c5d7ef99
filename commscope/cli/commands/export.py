from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click
from msgspec.structs import replace

from commscope.base.errors import CommscopeError
from commscope.base.safe_write import check_outputs
from commscope.cli import shared

if TYPE_CHECKING:
    from commscope.model.trace import Trace
    from commscope.result.calls import Calls


@click.command("export", short_help="Write one Perfetto trace of all ranks, or a table.")
@shared.paths_argument
@click.option("--perfetto", "perfetto_path", metavar="FILE", help="One trace on aligned clocks, for ui.perfetto.dev.")
@click.option("--events", "events_path", metavar="FILE", help="The event table: Parquet, or CSV if FILE ends in .csv.")
@click.option(
    "--collectives", "collectives_path", metavar="FILE", help="A row for each rank's call to a collective, likewise."
)
@shared.reading_options
def command(
    paths: tuple[str, ...],
    perfetto_path: str | None,
    events_path: str | None,
    collectives_path: str | None,
    **options: Any,
) -> None:
    """Write one Perfetto trace of all ranks, the event table, or the table of collectives.

    Analyzing either of the first two gives the same figures as the traces that it came from.
    """
    outputs = (perfetto_path, events_path, collectives_path)
    if not any(outputs):
        raise click.UsageError("say what to write: --collectives FILE, --perfetto FILE or --events FILE")
    if "-" in outputs:
        raise click.UsageError("--perfetto, --events and --collectives need a file")
    from commscope.pipeline.analyze import joined_run
    from commscope.pipeline.load import whole_trace
    from commscope.reports.terminal.console import make_console, text
    from commscope.reports.terminal.names import print_warnings

    check_outputs(outputs, filter(None, [shared.config_path(options["config"])]))
    request = shared.make_request(**options)
    request = replace(request, with_calls=True, with_events=bool(perfetto_path or events_path))
    with shared.progress_bar() as progress, joined_run(paths, request, progress, outputs) as run:
        analysis = run.analysis() if collectives_path else None
        trace = whole_trace(run) if request.with_events else None
    del run
    lines: list[str] = []
    notes = analysis.document.notes if analysis else trace.header.notes if trace else []
    if collectives_path and analysis and analysis.calls:
        lines.append(_write_collectives(paths, analysis.calls(), collectives_path))
    if trace:
        lines += _write_events(paths, trace, perfetto_path, events_path)
    for line in lines:
        make_console().print(text(line), soft_wrap=True)
    print_warnings(notes)


def _nothing_to_export(paths: tuple[str, ...], what: str) -> CommscopeError:
    return CommscopeError(f"{', '.join(paths)}: has no timed {what} to export; `commscope analyze` tells what it has")


def _write_collectives(paths: tuple[str, ...], calls: Calls, path: str) -> str:
    from commscope.columnar.groupby import distinct
    from commscope.reports.export.collectives import write_collectives
    from commscope.result.units import plural

    if not len(calls):
        raise _nothing_to_export(paths, "collectives")
    write_collectives(calls, path)
    return f"Wrote {plural(len(calls), 'call')} of {plural(len(distinct(calls.rank)), 'rank')} to {path}"


def _write_events(
    paths: tuple[str, ...], trace: Trace, perfetto_path: str | None, events_path: str | None
) -> list[str]:
    from commscope.result.units import number_list, plural

    if not len(trace.events):
        raise _nothing_to_export(paths, "events")
    ranks = {timeline.rank for timeline in trace.header.timelines}
    wrote = f"Wrote {plural(len(trace.events), 'event')} of {plural(len(ranks), 'rank')} to"
    lines = []
    if events_path:
        from commscope.reports.export.events import write_event_table

        write_event_table(trace, events_path)
        lines.append(f"{wrote} {events_path}")
    if perfetto_path:
        from commscope.pipeline.align import align
        from commscope.reports.export.perfetto import write_perfetto

        aligned = align(trace)
        write_perfetto(aligned, perfetto_path)
        lines.append(f"{wrote} {perfetto_path}; open it at https://ui.perfetto.dev")
        if aligned.unaligned_ranks:
            listed = number_list(aligned.unaligned_ranks)
            lines.append(f"Not aligned, since no matched collective ties their clocks to the first rank's: {listed}.")
    return lines
