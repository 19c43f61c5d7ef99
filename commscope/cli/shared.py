"""Options and output that several commands have in common."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

import click

from commscope.base.errors import CommscopeError
from commscope.base.safe_write import check_outputs, replacing, write_text

if TYPE_CHECKING:
    from msgspec import Struct

    from commscope.options.config_file import Config
    from commscope.options.request import Progress, Request

F = TypeVar("F", bound=Callable[..., Any])

paths_argument = click.argument("paths", nargs=-1, required=True, metavar="PATH...")
json_option = click.option(
    "--json", "json_path", metavar="FILE|-", help="Write the result as JSON. With -, standard output holds only that."
)
phase_option = click.option("--phase", metavar="NAME", help="This phase's steps, such as decode, eval or train.")
scheduler_option = click.option("--scheduler", metavar="ADDRESS", help="Read the traces on this Dask cluster.")

_OUTPUT_OPTIONS = (
    "json_path",
    "html_path",
    "markdown",
    "markdown_path",
    "junit_path",
    "perfetto_path",
    "events_path",
    "csv_path",
)
_READING_OPTIONS = (
    click.option("--steps", metavar="LIST", help="Only these steps, such as 5-9,12 or 5-."),
    click.option("--ranks", metavar="LIST", help="Only these ranks, such as 0-7."),
    click.option("--step-marker", metavar="REGEX", help="The host annotation that marks a step."),
    click.option("--comm", metavar="REGEX", multiple=True, help="Names that are communication. Repeatable."),
    click.option("--compute", metavar="REGEX", multiple=True, help="Names that are compute. Repeatable."),
    click.option("--config", metavar="FILE", help="Instead of the nearest commscope.toml or [tool.commscope]."),
    click.option("--jobs", metavar="N", type=int, help="Processes to use. Default: every usable core."),
)


def reading_options(command: F) -> F:
    """The options that `make_request` takes."""
    for option in reversed(_READING_OPTIONS):
        command = option(command)
    return command


def config_path(given: str | None) -> Path | None:
    """It is an input, so no output of the running command may take its place."""
    from commscope.options.config_file import find_config

    try:
        path = Path(given) if given else find_config(Path.cwd())
    except FileNotFoundError:
        raise CommscopeError("the working folder has been deleted; change to one that exists") from None
    if path:
        check_outputs(map(click.get_current_context().params.get, _OUTPUT_OPTIONS), [path])
    return path


def _request(config: Path | Config | None, options: dict[str, Any]) -> Request:
    # No matrix is large enough for OpenBLAS's threads, and starting them delays numpy's import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from commscope.options.request import Request

    return Request.of(config=config, **options)


def make_request(config: str | None, **options: Any) -> Request:
    return _request(config_path(config), options)


def request_and_gate_table(config: str | None, **options: Any) -> tuple[Request, dict[str, Any], Path | None]:
    """With the config's path. The config is read only once, since it may be a pipe."""
    path = config_path(config)
    from commscope.options.config_file import load_config

    settings = load_config(path)
    return _request(settings, options), settings.gate, path


def html_destination(html_path: str | None, no_html: bool, json_path: str | None, default: str) -> str | None:
    """A page that nobody asked for is not worth the result, so in a read-only folder there is none."""
    if html_path and no_html:
        raise click.UsageError("--html and --no-html contradict each other")
    if html_path == "-":
        raise click.UsageError("--html needs a file")
    if html_path or no_html or json_path == "-":
        return html_path
    try:
        check_outputs([default], [])
    except CommscopeError as error:
        click.echo(f"commscope: warning: no page is written. {error} with --html FILE", err=True)
        return None
    return default


def json_text(record: Struct) -> str:
    """A file's name need not be UTF-8, but JSON must be."""
    import json

    import msgspec

    from commscope.reports.json import render_json

    try:
        return render_json(record)
    except UnicodeEncodeError:
        mended = json.dumps(msgspec.to_builtins(record), ensure_ascii=False).encode(errors="replace")
        return render_json(msgspec.json.decode(mended, type=type(record)))


def emit(destination: str, text: str) -> None:
    """To a file, whole or not at all; or with `-`, to standard output."""
    if destination == "-":
        sys.stdout.buffer.write(text.encode(errors="replace"))
        sys.stdout.buffer.flush()
    else:
        write_text(destination, text)


@contextmanager
def emitting(destination: str) -> Iterator[BinaryIO]:
    """As `emit`, for more than fits in memory. Standard output too gets nothing unless the block succeeds."""
    if destination == "-":
        with tempfile.TemporaryFile() as file:
            yield file
            file.seek(0)
            shutil.copyfileobj(file, sys.stdout.buffer)
    else:
        with replacing(destination) as scratch, scratch.open("wb") as file:
            yield file


@contextmanager
def progress_bar(description: str = "Reading traces") -> Iterator[Progress | None]:
    """On standard error, if that is a terminal. It leaves nothing behind."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = (progress.TextColumn("{task.description}"), progress.BarColumn(), progress.TimeElapsedColumn())
    with progress.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False
    ) as bar:
        task = bar.add_task(description, total=None)

        def update(done: int, total: int) -> None:
            label = f"{description} {done:,}/{total:,}" if done < total else "Analyzing"
            bar.update(task, completed=done, total=total + 1, description=label)

        yield update
