from typing import Any

import click

from commscope.cli import shared


@click.command("explain", short_help="Write the postmortem of a hang, or of one step.")
@shared.paths_argument
@click.option(
    "--step",
    "explain_step",
    metavar="N",
    type=int,
    help="The step to explain. Default: the hang if there is one, or else the worst step.",
)
@shared.json_option
@click.option("--markdown", metavar="FILE|-", help="Write it as Markdown, for an incident report.")
@click.option("--html", "html_path", metavar="FILE", help="Write it as a self-contained page.")
@shared.phase_option
@shared.reading_options
@shared.scheduler_option
def command(
    paths: tuple[str, ...], json_path: str | None, markdown: str | None, html_path: str | None, **options: Any
) -> None:
    """Write up a hang: where the job stuck, who waited for whom, and the suspect.

    With no hang, compare one step with the typical step: what grew, where it began, and what a fix would save.
    """
    from commscope.pipeline.analyze import analyze_paths
    from commscope.reports.explanation import Explained
    from commscope.reports.json import render_json

    outputs = (json_path, markdown, html_path)
    if outputs.count("-") > 1:
        raise click.UsageError("only one output can go to standard output")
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
