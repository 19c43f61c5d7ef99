"""What the library takes for one run among several."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TypeAlias

from msgspec.structs import replace

from commscope.api.analysis import Result
from commscope.api.inputs import Traces, as_paths, is_table
from commscope.comparison.runs import Given, NamedRun
from commscope.options.request import Request
from commscope.pipeline.analyze import analyze_paths

Run: TypeAlias = "Result | Traces"


def given_run(run: Run, name: str, request: Request) -> Given:
    """`name` stands for it if it has no path."""
    if isinstance(run, Result):
        return NamedRun(name, run._analysis.document, saved=True)
    with as_paths(run) as paths:
        if len(paths) == 1 and not is_table(run):
            return os.fspath(paths[0])
        return NamedRun(name, analyze_paths(paths, replace(request, phase=None)).document)


def given_runs(runs: Run | Iterable[Run], name: str, request: Request) -> list[Given]:
    """Each item of a list is a run of its own."""
    if is_table(runs) or isinstance(runs, str | bytes) or not isinstance(runs, Iterable):
        return [given_run(runs, name, request)]
    return [given_run(run, f"{name} {number}", request) for number, run in enumerate(runs, 1)]
