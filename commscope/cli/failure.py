"""How an error reaches the user: one line, and with `--json -` an object on standard output too."""

import io
import sys
from contextlib import suppress
from itertools import pairwise, takewhile
from typing import NoReturn

import click

from commscope.base.errors import CommscopeError
from commscope.base.urls import without_credentials
from commscope.reports.escaping import plain_text

BAD_INPUT, INTERRUPTED = 2, 130  # as for a usage error, and a shell's SIGINT


def fail(code: str, message: str, status: int = BAD_INPUT) -> NoReturn:
    line = plain_text(without_credentials(message))
    click.echo(f"commscope: {line}", err=True)
    _leave(code, line, status)


def fail_usage(error: click.ClickException) -> NoReturn:
    shown = io.StringIO()
    error.show(shown)
    click.echo(without_credentials(shown.getvalue()), err=True, nl=False)
    _leave("usage", plain_text(without_credentials(error.format_message())), BAD_INPUT)


def _leave(code: str, message: str, status: int) -> NoReturn:
    if _wants_json() and not getattr(sys.stdout.buffer, "is_used", False):
        import json

        with suppress(CommscopeError):  # standard output may be what failed
            click.echo(json.dumps({"error": {"code": code, "message": message}}))
    sys.exit(status)


def _wants_json() -> bool:
    """From the arguments as typed, since the error may be that they cannot be parsed."""
    own = list(takewhile(lambda argument: argument != "--", sys.argv[1:]))
    return "--json=-" in own or ("--json", "-") in pairwise(own)
