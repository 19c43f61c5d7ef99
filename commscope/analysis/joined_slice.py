"""A run is joined a few steps at a time, with all of its ranks. A small run is one such slice."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol, TypeVar

from msgspec import Struct

from commscope.analysis.blame.observe import Blame, Compared, Norms
from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.metrics.sites import Sites
from commscope.columnar.samples import Classes

T = TypeVar("T")


class JoinedSlice(Struct, frozen=True):
    """Its tables by event, kept for the questions that only the whole run can ask."""

    number: int
    job: MatchedJob
    sites: Sites
    calls: Classes  # of its communication events, by site and traits
    compared: Compared | None  # None if there is no peer to compare with

    def blame(self, norms: Norms | None) -> Blame | None:
        return self.compared.judged(self.job, norms) if self.compared and norms else None


class EachSlice(Protocol):
    def __call__(self, function: Callable[[JoinedSlice], T], /) -> list[T]:
        """The function's value for each slice, in the order of their steps. It may run in another process."""
