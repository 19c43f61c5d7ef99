from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from commscope.base.labels import parse_labels
from commscope.base.processes import on_standby, while_waiting
from commscope.base.safe_write import replacing
from commscope.cli import monitored, shared
from commscope.monitoring.opening import is_monitored_run

if TYPE_CHECKING:
    from commscope.result.report_data import Analysis

DEFAULT_REPORT = "commscope-report.html"


@click.command("analyze", short_help="Measure exposed communication, and name who causes it.")
@shared.paths_argument
@shared.json_option
@click.option("--html", "html_path", metavar="FILE", help=f"Write the report here instead of {DEFAULT_REPORT}.")
@click.option("--no-html", is_flag=True, help="Write no report.")
@click.option(
    "--what-if",
    metavar="SCENARIO",
    multiple=True,
    help="Replay with a change: level, culprits, hide-comm, rank=3, all_to_all=2x, group:NAME=2x, site:REGEX=2x "
    "or host=2x.",
)
@click.option(
    "--reference",
    metavar="FILE",
    multiple=True,
    help="Judge bandwidth against this output of nccl-tests, rccl-tests or hccl_test, or a folder of them. If it "
    "does not say what was run, write FILE,op=all_reduce,ranks=8.",
)
@shared.model_option
@click.option("--flops-per-step", metavar="N", type=float, help="The model's FLOPs a step, over all ranks, for MFU.")
@click.option("--peak-tflops", metavar="N", type=float, help="One device's peak TFLOP/s, for MFU.")
@click.option("--label", "labels", metavar="KEY=VALUE", multiple=True, help="Store this in the result. Repeatable.")
@shared.phase_option
@shared.reading_options
@shared.scheduler_option
def command(
    paths: tuple[str, ...], json_path: str | None, html_path: str | None, no_html: bool, **options: Any
) -> None:
    """Measure exposed communication, and name who causes it.

    PATH is a trace, a folder of them, an archive, a glob, or - for standard input. For the folder of
    `commscope monitor`, it tells the whole life of the job.
    """
    html_path = shared.html_destination(html_path, no_html, json_path, DEFAULT_REPORT)
    if is_monitored_run(paths):
        monitored.analyze_run(paths[0], json_path, html_path, options)
    else:
        analyze_and_show(paths, json_path, html_path, **options)


def _load_page_assets() -> None:
    from commscope.reports.html.page import load_assets

    load_assets()


def _write_page(analysis: "Analysis", path: Path) -> None:
    from commscope.reports.html import render_report

    path.write_bytes(render_report(analysis).encode(errors="replace"))


def analyze_and_show(paths: tuple[str, ...], json_path: str | None, html_path: str | None, **options: Any) -> None:
    labels = parse_labels(options.pop("labels", ()))
    request = shared.make_request(**options)
    # The page's libraries take as long to load as the analysis's, so another core loads them.
    with on_standby(_load_page_assets, request.read.jobs if html_path else 1) as beside:
        from msgspec.structs import replace

        from commscope.pipeline.analyze import analyze_paths

        with shared.progress_bar() as progress:
            analysis = replace(analyze_paths(paths, request, progress, outputs=(json_path, html_path)), calls=None)
        analysis.document.run.labels.update(labels)
        if json_path:
            shared.emit(json_path, shared.json_text(analysis.document))
        if html_path:
            load_summary = partial(import_module, "commscope.reports.terminal.summary")
            with replacing(html_path) as scratch, while_waiting(load_summary):
                beside(partial(_write_page, analysis, scratch))
    if json_path != "-":
        from commscope.reports.terminal.summary import print_summary

        print_summary(analysis.document, html_path, [str(scenario) for scenario in request.what_if])
