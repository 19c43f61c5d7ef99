from pathlib import Path
from typing import Any

import click

from commscope.cli import shared
from commscope.cli.commands.analyze import DEFAULT_REPORT, analyze_and_show

_LONGEST_TIMEOUT_S = 86_400


@click.command("capture", short_help="Profile a running vLLM or SGLang server, and analyze it.")
@click.argument("url")
@click.option("--steps", metavar="N", type=click.IntRange(1), default=20, help="Iterations to record. Default: 20.")
@click.option("--out", metavar="DIR", required=True, type=click.Path(path_type=Path), help="Where the traces go.")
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
    default=60,
    help="The longest that the profiler stays on. Default: 60.",
)
@shared.model_option
@shared.json_option
def command(
    url: str, steps: int, out: Path, server_dir: Path | None, timeout: int, json_path: str | None, **options: Any
) -> None:
    """Profile a running vLLM or SGLang server through its own endpoints, and analyze the traces.

    URL is the server's own, as http://HOST:PORT. Put its API key, if it has one, in COMMSCOPE_API_KEY.
    """
    from commscope.capture.server.profile import profile_server

    shared.make_request(None, **options)  # so that a bad option is refused before the server is slowed
    traces = profile_server(
        url, steps, out, server_dir, timeout, lambda said: click.echo(f"commscope: {said}", err=True)
    )
    html_path = None if json_path == "-" else str(out / DEFAULT_REPORT)
    analyze_and_show(tuple(map(str, traces)), json_path, html_path, config=None, **options)
