from typing import Any

import click

from commscope.cli import shared

DEFAULT_REPORT = "commscope-projection.html"
_TARGET_OPTIONS = ("dp", "tp", "pp", "ep", "micro_batches", "ranks_per_host", "network")


@click.command("project", short_help="Project the step to another scale or layout.")
@shared.paths_argument
@click.option("--dp", metavar="LIST", help="Data-parallel sizes, such as 8,64,512. Each rank keeps its batch.")
@click.option("--tp", metavar="LIST", help="Tensor-parallel sizes, which divide the same model.")
@click.option("--pp", metavar="LIST", help="Numbers of pipeline stages, which divide the same model.")
@click.option("--ep", metavar="LIST", help="Expert-parallel sizes. Each rank keeps its batch.")
@click.option("--micro-batches", metavar="LIST", help="A pipeline's micro-batches a step, each of the recorded size.")
@click.option("--ranks-per-host", metavar="N", type=int, help="Default: as recorded.")
@click.option(
    "--network",
    metavar="RATE",
    help="The rate of all of one host's network cards, such as 400Gbit/s or 50GB/s, if nothing measured it.",
)
@click.option(
    "--reference",
    metavar="FILE|DIR",
    multiple=True,
    help="Output of nccl-tests, rccl-tests or hccl_test, for links that the recording did not use. If it does not say "
    "what was run, write FILE,op=all_reduce,ranks=16,hosts=2.",
)
@shared.json_option
@click.option("--html", "html_path", metavar="FILE", help=f"Write the page here instead of {DEFAULT_REPORT}.")
@click.option("--no-html", is_flag=True, help="Write no page.")
@shared.phase_option
@shared.reading_options
@shared.scheduler_option
def command(
    paths: tuple[str, ...], json_path: str | None, html_path: str | None, no_html: bool, **options: Any
) -> None:
    """Project the step to another scale or layout, with a range and its assumptions.

    PATH holds the traces of all ranks of one run. What is not given stays as recorded, and lists are combined in
    every way. Memory is not modelled.
    """
    html_path = shared.html_destination(html_path, no_html, json_path, DEFAULT_REPORT)
    asked = {name: options.pop(name) for name in _TARGET_OPTIONS}
    request = shared.make_request(**options)

    from commscope.options.targets import Targets
    from commscope.pipeline.project import project_paths
    from commscope.reports.projection.terminal import print_projections

    targets = Targets.of(**asked)
    with shared.progress_bar() as progress:
        result = project_paths(paths, targets, request, progress, outputs=(json_path, html_path))
    if json_path:
        shared.emit(json_path, shared.json_text(result))
    if html_path:
        from commscope.reports.projection.html import render_html

        shared.emit(html_path, render_html(result))
    if json_path != "-":
        print_projections(result, html_path)
