from typing import Any

import click

from commscope.cli import shared

DEFAULT_REPORT = "commscope-diff.html"


@click.command("diff", short_help="Show what changed between two runs.")
@click.argument("base")
@click.argument("new")
@shared.json_option
@click.option("--html", "html_path", metavar="FILE", help=f"Write the page here instead of {DEFAULT_REPORT}.")
@click.option("--no-html", is_flag=True, help="Write no page.")
@shared.phase_option
@shared.reading_options
@shared.scheduler_option
def command(base: str, new: str, json_path: str | None, html_path: str | None, no_html: bool, **options: Any) -> None:
    """Show what changed between two runs, in parts that add up to the change in step time.

    BASE and NEW are each a trace, a folder of one run's traces, or a result saved by `analyze --json`.
    """
    from commscope.base.safe_write import check_outputs
    from commscope.comparison.runs import open_run, unapplied_options
    from commscope.diffing.diff import diff_runs
    from commscope.reports.terminal.diff import print_diff

    html_path = shared.html_destination(html_path, no_html, json_path, DEFAULT_REPORT)
    outputs = (json_path, html_path)
    check_outputs(outputs, (base, new))
    request = shared.make_request(**options)
    with shared.progress_bar() as progress:
        old, now = (open_run(path, request, progress, outputs) for path in (base, new))
    diff = diff_runs(old, now, unapplied_options([old, now], options))
    if json_path:
        shared.emit(json_path, shared.json_text(diff))
    if html_path:
        from commscope.reports.html import render_diff

        shared.emit(html_path, render_diff(diff, old.document, now.document))
    if json_path != "-":
        print_diff(diff, html_path)
