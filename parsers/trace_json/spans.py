"""A trace's events as columns. Dialects give them meaning."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple, TypeVar

import numpy as np

from commscope.columnar.columns import Columns, Labels, constant
from commscope.columnar.groupby import NONE, Array
from commscope.parsers.trace_json.scanner import Id

Value = TypeVar("Value")


class Site(NamedTuple):
    """What many events share. It is looked up once an event, and interpreted once a trace."""

    ph: str
    cat: str
    name: str
    pid: Id
    tid: Id


class Rows(Columns, frozen=True):
    site: Array
    start_ns: Array  # times.INVALID where unreadable
    duration_ns: Array
    link: Array  # what ties it to another row: `correlation`, `connection_id`, or the id of a flow or async pair
    rank: Array  # `args.rank`
    seq: Array  # `args.Seq`
    args: Array  # index into Spans.args, or NONE

    @property
    def end_ns(self) -> Array:
        ends: Array = self.start_ns + self.duration_ns
        return ends

    def lean(self) -> "Rows":
        """Most traces have no ranks and no sequence numbers."""
        unused = [name for name in ("rank", "seq") if getattr(self, name).max(initial=NONE) < 0]
        return self.replace(**{name: constant(NONE, len(self), getattr(self, name).dtype) for name in unused})


@dataclass(frozen=True)
class Spans:
    """A whole trace, before any dialect has read it."""

    rows: Rows
    sites: Sequence[Site]
    args: Sequence[dict[str, Any]]  # the distinct combinations of fields.ARGS
    process_names: dict[Id, str] = field(default_factory=dict)
    process_labels: dict[Id, str] = field(default_factory=dict)
    thread_names: dict[tuple[Id, Id], str] = field(default_factory=dict)
    header: dict[str, Any] = field(default_factory=dict)
    dropped: int = 0  # events that were in the file but could not be read

    def where(self, predicate: Callable[[Site], object]) -> Rows:
        chosen = np.array([bool(predicate(site)) for site in self.sites], bool)
        return self.rows.take(np.flatnonzero(chosen.take(self.rows.site) if chosen.any() else chosen))

    def numbers(self, rows: Rows, function: Callable[[Site], int]) -> Array:
        """A number for each row, at one call a site."""
        return _numbers(self.sites, rows.site, function)

    def labels(self, rows: Rows, function: Callable[[Site], str | None]) -> Labels:
        return _labels(self.sites, rows.site, function)

    @cached_property
    def _threads(self) -> Array:
        return Labels.of(repr((site.pid, site.tid)) for site in self.sites).codes

    def threads(self, rows: Rows) -> Array:
        """A number for each row's process and thread, the same for any rows of this trace."""
        return self._threads.take(rows.site)

    def arg_numbers(self, rows: Rows, function: Callable[[dict[str, Any]], int | None]) -> Array:
        """A number from each row's args, at one call a distinct combination."""
        return _numbers([{}, *self.args], rows.args + 1, function)

    def arg_labels(self, rows: Rows, function: Callable[[dict[str, Any]], str | None]) -> Labels:
        return _labels([{}, *self.args], rows.args + 1, function)


def _numbers(values: Sequence[Value], codes: Array, function: Callable[[Value], int | None]) -> Array:
    """The function of the value that each code names. It is not called for the other values."""
    codes, table = codes.astype(np.intp), np.zeros(len(values), np.int64)
    table[codes] = 1
    used = np.flatnonzero(table)
    numbers = [NONE if (number := function(values[code])) is None else number for code in used.tolist()]
    if set(numbers) == {NONE}:
        return constant(NONE, len(codes))
    table[used] = numbers
    return table.take(codes)


def _labels(values: Sequence[Value], codes: Array, function: Callable[[Value], str | None]) -> Labels:
    index: defaultdict[str, int] = defaultdict(count().__next__)
    found = _numbers(values, codes, lambda value: None if (text := function(value)) is None else index[text])
    return Labels(found.astype(np.int32), list(index)) if index else Labels.repeat(None, len(codes))
