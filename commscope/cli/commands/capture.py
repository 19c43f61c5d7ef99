import shlex
from pathlib import Path
from typing import Any

import click

from commscope.base.errors import CommscopeError
from commscope.base.safe_write import check_outputs
from commscope.capture.settings import STEPS
from commscope.cli import shared
from commscope.cli.commands.analyze import DEFAULT_REPORT, analyze_and_show
from commscope.reports.escaping import plain_text
from commscope.steplog.layout import MOST_WINDOW_STEPS

_SERVER_STEPS = 20  # a server's iterations are short, and of several kinds
_JOB_TIMEOUT_S, _SERVER_TIMEOUT_S, _LONGEST_TIMEOUT_S = 600, 60, 86_400


def _tell(line: str) -> None:
    click.echo(f"commscope: {plain_text(line)}", err=True)


@click.command("capture", short_help="Get a trace from a monitored job, or a vLLM or SGLang server, now.")
@click.argument("target", metavar="DIR|URL")
@click.option(
    "--steps",
    metavar="N",
    type=click.IntRange(1),
    help=f"Steps to record. Default: {STEPS}, or {_SERVER_STEPS} of a server.",
)
@click.option("--out", metavar="DIR", type=click.Path(path_type=Path), help="Where a server's traces go.")
@click.option(
    "--server-dir",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="Where the server writes its traces, if not to --out. For vLLM, its torch_profiler_dir.",
)
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.IntRange(1, _LONGEST_TIMEOUT_S),
    help=f"The longest wait for a job's traces (default: {_JOB_TIMEOUT_S}), "
    f"or that a server's profiler stays on (default: {_SERVER_TIMEOUT_S}).",
)
@shared.model_option
@shared.json_option
def command(
    target: str,
    steps: int | None,
    out: Path | None,
    server_dir: Path | None,
    timeout: int | None,
    json_path: str | None,
    **options: Any,
) -> None:
    """Record some steps of a running job or server on every rank, and print their summary.

    DIR is the --out of `commscope monitor`, as its rank 0 sees it.

    URL is a vLLM or SGLang server's own, as http://HOST:PORT. Put its API key, if it has one, in COMMSCOPE_API_KEY.
    """
    shared.make_request(None, **options)  # so that a bad option is refused before anything is slowed
    check_outputs([json_path], [])
    if out:
        from commscope.capture.server.profile import profile_server

        traces = profile_server(target, steps or _SERVER_STEPS, out, server_dir, timeout or _SERVER_TIMEOUT_S, _tell)
        html_path = None if json_path == "-" else str(out / DEFAULT_REPORT)
        analyze_and_show(tuple(map(str, traces)), json_path, html_path, config=None, **options)
    elif "://" in target or server_dir:
        raise CommscopeError("a server's traces need a folder; give --out DIR")
    else:
        analyze_and_show((_of_job(target, steps or STEPS, timeout),), json_path, None, config=None, **options)


def _of_job(folder: str, steps: int, timeout_s: int | None) -> str:
    """The folder of its traces."""
    from commscope.monitoring.asking import ask_for_window

    if steps > MOST_WINDOW_STEPS:
        raise CommscopeError(f"--steps: a monitored job records at most {MOST_WINDOW_STEPS} at a time")
    window = str(ask_for_window(folder, steps, timeout_s or _JOB_TIMEOUT_S, _tell)[0].parent)
    _tell(f"recorded; for the full report, run: commscope analyze {shlex.quote(window)}")
    return window
