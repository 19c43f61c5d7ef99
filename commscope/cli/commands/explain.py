from typing import Any

import click

from commscope.cli import monitored, shared
from commscope.monitoring.opening import is_monitored_run


@click.command("explain", short_help="Write the postmortem of a hang, or of one step.")
@shared.paths_argument
@click.option(
    "--step",
    "explain_step",
    metavar="N",
    type=int,
    help="The step to explain. Default: the hang if there is one, or else the worst step.",
)
@click.option(
    "--at", metavar="TIME", help="Of a monitored run: the time to explain, such as 03:00 (UTC) or 03:00+08:00."
)
@shared.json_option
@click.option("--markdown", metavar="FILE|-", help="Write it as Markdown, for an incident report.")
@click.option("--html", "html_path", metavar="FILE", help="Write it as a self-contained page.")
@shared.phase_option
@shared.reading_options
@shared.scheduler_option
def command(
    paths: tuple[str, ...],
    at: str | None,
    json_path: str | None,
    markdown: str | None,
    html_path: str | None,
    **options: Any,
) -> None:
    """Write up a hang: where the job stuck, who waited for whom, and the suspect.

    With no hang, compare one step with the typical step: what grew, where it began, and what a fix would save.
    For the folder of `commscope monitor`, write up an incident: by default the worst.
    """
    from commscope.pipeline.analyze import analyze_paths
    from commscope.reports.explanation import Explained
    from commscope.reports.json import render_json

    outputs = (json_path, markdown, html_path)
    if outputs.count("-") > 1:
        raise click.UsageError("only one output can go to standard output")
    if is_monitored_run(paths):
        monitored.explain_run(paths[0], at, outputs, options)
        return
    if at is not None:
        raise click.UsageError("--at needs the folder of a monitored run; for a trace, give --step")
    request = shared.make_request(**options)
    with shared.progress_bar() as progress:
        analysis = analyze_paths(paths, request, progress, outputs)
    explained = Explained.of(analysis, options["explain_step"], paths[0])
    if json_path:
        shared.emit(json_path, render_json(explained.record()))
    if markdown:
        shared.emit(markdown, explained.write_up.markdown())
    if html_path:
        shared.emit(html_path, explained.html())
    if "-" not in outputs:
        explained.write_up.print()
