from typing import Any

import click

from commscope.cli import shared

DEFAULT_REPORT = "commscope-trend.html"


@click.command("trend", short_help="Follow many runs: their noise, and where a figure changed.")
@click.argument("runs", nargs=-1, required=True, metavar="RUN...")
@click.option(
    "--max-regression",
    metavar="SHARE",
    help="The gate's limit, to tell how many runs it needs. Default: the config's, or 5%.",
)
@shared.json_option
@click.option("--markdown", "markdown_path", metavar="FILE|-", help="Write a job summary.")
@click.option("--html", "html_path", metavar="FILE", help=f"Write the page here instead of {DEFAULT_REPORT}.")
@click.option("--no-html", is_flag=True, help="Write no page.")
@shared.phase_option
@shared.reading_options
@shared.scheduler_option
def command(
    runs: tuple[str, ...],
    max_regression: str | None,
    json_path: str | None,
    markdown_path: str | None,
    html_path: str | None,
    no_html: bool,
    **options: Any,
) -> None:
    """Follow step time, exposed time and straggler P99 over many runs, and find where each changed.

    Each RUN is a result saved by `analyze --json`, a trace, or a folder of one run's traces; they are taken in the
    order given. One folder of such runs is taken in the order of recording.
    """
    if json_path == markdown_path == "-":
        raise click.UsageError("only one of --json and --markdown can write to standard output")
    on_stdout = "-" if "-" in (json_path, markdown_path) else None
    html_path = shared.html_destination(html_path, no_html, on_stdout, DEFAULT_REPORT)
    request, table, config = shared.request_and_gate_table(**options)

    from commscope.base.safe_write import check_outputs
    from commscope.comparison.runs import open_runs
    from commscope.gating.limits import read_max_regression
    from commscope.reports.trend.markdown import render_markdown
    from commscope.reports.trend.terminal import print_trend
    from commscope.trending.trend import trend_of_given

    limit, outputs = read_max_regression(max_regression, table, config), (json_path, markdown_path, html_path)
    check_outputs(outputs, runs)
    with shared.progress_bar() as progress:
        trend = trend_of_given(runs, limit, lambda path: open_runs(path, request, progress, outputs), options, outputs)
    if json_path:
        shared.emit(json_path, shared.json_text(trend))
    if markdown_path:
        shared.emit(markdown_path, render_markdown(trend))
    if html_path:
        from commscope.reports.trend.html import render_html

        shared.emit(html_path, render_html(trend))
    if not on_stdout:
        print_trend(trend, html_path)
