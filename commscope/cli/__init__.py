"""The command line. Exit status: 0 done or passed, 1 gate failed, 2 bad usage or input, 3 gate inconclusive."""

import atexit
import functools
import gc
import importlib
import logging
import os
import pkgutil
import sys

import click

from commscope.base.errors import CommscopeError
from commscope.base.memory import reuse_freed_memory
from commscope.base.processes import unwind_on_signals
from commscope.base.standard_streams import guard_standard_streams
from commscope.base.version import __version__
from commscope.cli import commands
from commscope.cli.failure import INTERRUPTED, fail, fail_usage

# The work makes few cycles, and by default the collector spends a tenth of a short run looking for them.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except OSError as error:  # here, since on a broken pipe click would exit with 1
            where = f"{error.filename}: " if error.filename else ""
            raise CommscopeError(f"{where}{error.strerror or error}; check the paths and the free space") from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="commscope")
def cli() -> None:
    """Find the time that accelerators spend communicating with no compute to hide it, and who causes it.

    Start with: commscope analyze TRACE_OR_FOLDER
    """


def main() -> None:
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    if sys.platform == "linux":  # once, or each fork would search all that is loaded, and copy its pages to do so
        os.register_at_fork(before=functools.cache(gc.freeze))
    reuse_freed_memory()
    guard_standard_streams()
    unwind_on_signals()
    logging.lastResort = logging.NullHandler()  # a store's client logs its retries, with tracebacks and URLs
    try:
        sys.exit(cli.main(prog_name="commscope", standalone_mode=False))
    except click.ClickException as error:
        fail_usage(error)
    except (click.Abort, KeyboardInterrupt):
        fail("interrupted", "interrupted", INTERRUPTED)
    except CommscopeError as error:
        fail(error.code, str(error))
    except MemoryError:
        fail("out_of_memory", "out of memory; give --ranks or --steps to take less, or record fewer steps in one file")
    except SystemExit:
        raise
    except BaseException as error:
        # Left alone, Python would exit with 1, and CI would read a bug as a failed gate.
        if sys.flags.dev_mode:
            sys.excepthook(type(error), error, error.__traceback__)
        advice = "please report it with the output of `python -X dev -m commscope ...`"
        fail("internal", f"internal error ({error!r}); {advice}")
