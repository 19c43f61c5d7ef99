import click

from commscope.base.safe_write import check_outputs
from commscope.capture.settings import STEPS
from commscope.cli import shared
from commscope.reports.escaping import plain_text
from commscope.steplog.layout import MOST_WINDOW_STEPS

_TIMEOUT_S = 600


@click.command("capture", short_help="Get a trace from a monitored job, now.")
@click.argument("folder", metavar="DIR")
@click.option(
    "--steps",
    metavar="N",
    type=click.IntRange(1, MOST_WINDOW_STEPS),
    default=STEPS,
    help=f"Steps to record. Default: {STEPS}.",
)
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.IntRange(1, 10**6),
    default=_TIMEOUT_S,
    help=f"Wait this long for the traces. Default: {_TIMEOUT_S}.",
)
@shared.json_option
def command(folder: str, steps: int, timeout: int, json_path: str | None) -> None:
    """Have every rank of a running job record the same steps, and print their summary.

    DIR is the --out of `commscope monitor`, as its rank 0 sees it.
    """
    import shlex

    from commscope.cli.commands.analyze import analyze_and_show
    from commscope.monitoring.asking import ask_for_window

    def tell(line: str) -> None:
        click.echo(f"commscope: {plain_text(line)}", err=True)

    check_outputs([json_path], [])
    window = str(ask_for_window(folder, steps, timeout, tell)[0].parent)
    tell(f"recorded; for the full report, run: commscope analyze {shlex.quote(window)}")
    analyze_and_show((window,), json_path, None, config=None)
