"""A monitored run at a path or behind a URL."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from commscope.base.errors import CommscopeError, InputError
from commscope.base.urls import is_url
from commscope.parsers.io.places import entries, is_folder, matches, mirror
from commscope.steplog import layout

if TYPE_CHECKING:
    from commscope.monitoring.run import MonitoredRun
    from commscope.monitoring.schema import Status
    from commscope.options.request import PathLike, Progress, Request


def is_monitored_run(paths: Sequence[PathLike]) -> bool:
    found = any(_is_monitored(os.fspath(path)) for path in paths)
    if found and len(paths) > 1:
        raise CommscopeError("give the folder of a monitored run alone; copy the folders of several hosts into one")
    return found


def _is_monitored(path: str) -> bool:
    if not is_url(path := path.removeprefix("file://")):
        return layout.is_monitored(path)
    given = matches(path)[0]
    attempts = [given, *entries(given)] if given.named and is_folder(given) else []
    return any(
        layout.LOG_NAME.fullmatch(file.path.name)
        for attempt in attempts
        if layout.ATTEMPT_NAME.fullmatch(attempt.path.name) and is_folder(attempt)
        for file in entries(attempt)
    )


@contextmanager
def opened_run(
    path: str, request: Request | None, progress: Progress | None = None
) -> Iterator[tuple[MonitoredRun, Callable[[], Status]]]:
    """The run, and what refreshes it. One behind a URL is copied to this machine, until the end of the block."""
    from commscope.monitoring.run import MonitoredRun

    if not is_url(path := path.removeprefix("file://")):
        run = MonitoredRun(path, request)
        yield run, run.refresh
        return
    if not _is_monitored(path):
        raise InputError(matches(path)[0].label, "holds no step log; give the --out of `commscope monitor`")
    with tempfile.TemporaryDirectory(prefix="commscope-") as scratch:
        run = MonitoredRun(str(mirror(path, Path(scratch), progress)), request)

        def refresh() -> Status:
            if run.attempts:
                mirror(path, Path(scratch))
            return run.refresh()

        yield run, refresh
