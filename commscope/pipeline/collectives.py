"""The table of collectives, for whoever asks for it long after the analysis."""

import os
from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from commscope.base.errors import CommscopeError
from commscope.base.urls import is_url
from commscope.options.request import PathLike, Request
from commscope.pipeline.analyze import analyze_paths
from commscope.result.calls import Calls
from commscope.result.report_data import Analysis
from commscope.result.schema import Document

_MOST_CALLS_TO_KEEP = 50_000  # the joined tables behind so many take about 20 MB


def calls_for_later(analysis: Analysis, paths: Sequence[PathLike], request: Request) -> Callable[[], Calls] | None:
    """A small job stays in memory. A large one is read again, so that nothing is held for it meanwhile."""
    document = analysis.document
    is_small = sum(op.count for op in document.ops) * len(document.ranks) <= _MOST_CALLS_TO_KEEP
    if is_small and analysis.calls:
        return analysis.calls
    return _SecondReading([path if is_url(str(path)) else os.path.abspath(path) for path in paths], request, document)


def is_read_once(paths: Sequence[PathLike]) -> bool:
    """Whether any is standard input or a pipe."""
    return any(p == "-" or (os.path.exists(p) and not (os.path.isfile(p) or os.path.isdir(p))) for p in paths)


class _SecondReading(Struct, frozen=True):
    paths: Sequence[PathLike]
    request: Request
    first: Document

    def __call__(self) -> Calls:
        why = "the collectives of so large a job are read again from its traces"
        try:
            again = analyze_paths(self.paths, replace(self.request, with_calls=True))
        except CommscopeError as error:
            raise CommscopeError(f"{why}, and that failed: {error}") from None
        if (again.document.ranks, again.document.ops) != (self.first.ranks, self.first.ops):
            raise CommscopeError(f"{self.paths[0]}: has changed, and {why}; analyze it again")
        assert again.calls
        return again.calls()
