"""The event table: what every parser fills and every analysis reads."""

from __future__ import annotations

from typing import Annotated, Any, Literal, get_type_hints

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict

from commscope.columnar.columns import Columns, Labels, constant, is_null
from commscope.columnar.groupby import NONE, Array, order_by, spans_of
from commscope.model.vocabulary import DIRECTIONS, KINDS, OPS

LATEST_NS = 2**62
"""Times and durations stay below this in size, so that adding two cannot overflow."""


class Column(Struct, frozen=True):
    """How a column is stored. `type` is Arrow's name for the type of its values."""

    type: Literal["int32", "int64", "string"]
    words: tuple[str, ...] = ()  # if given, it is held as indexes into these, and stored as the words
    required: bool = False  # in a user's table

    @property
    def dtype(self) -> Any:
        """Of the numbers that hold it."""
        return np.int8 if self.words else np.int32 if self.type == "string" else np.dtype(self.type)


_TEXT, _INT32, _INT64 = Column("string"), Column("int32"), Column("int64")


class Events(Columns, frozen=True):
    """One row an event, in any order. An unknown number is NONE.

    This is the one declaration of the event table. Its Arrow schema, and every reader and writer, follow from it.
    A column whose name ends in `_ns` is a time, which a user's table may give in another unit.
    """

    timeline: Array  # index into Trace.timelines; stored as TIMELINE_COLUMNS
    name: Annotated[Labels, Column("string", required=True)]
    kind: Annotated[Array, Column("string", KINDS, required=True)]
    start_ns: Annotated[Array, Column("int64", required=True)]
    duration_ns: Annotated[Array, Column("int64", required=True)]
    step: Annotated[Array, _INT64]
    stream: Annotated[Labels, _TEXT]  # device stream, or host thread
    launch_ns: Annotated[Array, _INT64]  # when the host launched the work
    op: Annotated[Array, Column("string", OPS)]
    group: Annotated[Labels, _TEXT]
    group_size: Annotated[Array, _INT32]
    seq: Annotated[Array, _INT64]  # rows that share group and seq are one collective
    bytes: Annotated[Array, _INT64]  # the whole buffer: all ranks' pieces, where it has pieces
    received_bytes: Annotated[Array, _INT64]  # all-to-all only
    peer: Annotated[Array, _INT32]  # global rank at the other end of a send or receive
    algorithm: Annotated[Labels, _TEXT]
    phase: Annotated[Labels, _TEXT]  # of an all-to-all: dispatch, combine or notify
    annotation: Annotated[Labels, _TEXT]  # the host range or module that launched it
    direction: Annotated[Array, Column("string", DIRECTIONS)]
    memory: Annotated[Labels, _TEXT]  # host side of a copy: pinned or pageable
    rule: Annotated[Labels, _TEXT]  # the rule that gave the kind; null where the format or the default did
    thread: Annotated[Labels, _TEXT]  # the host thread that launched it; for a backward node, that of `forward_ns`
    launch_duration_ns: Annotated[Array, _INT64]  # of the launch call
    after_ns: Annotated[Array, _INT64]  # when the work ended that it was recorded to wait for, on another stream
    forward_ns: Annotated[Array, _INT64]  # of a backward node: when the forward operator that made it began
    grid: Annotated[Labels, _TEXT]  # a kernel's launch grid, which tells its shapes apart
    dtype: Annotated[Labels, _TEXT]  # of a collective's elements, as the profiler spells it

    @staticmethod
    def make(length: int, **given: Any) -> Events:
        """A table from the columns at hand; the rest are unknown. One number or text stands for every row."""
        columns: dict[str, Any] = {}
        unknown = {dtype: constant(NONE, length, dtype) for dtype in set(_DTYPES.values())}
        for name, dtype in _DTYPES.items():
            value = given.pop(name, None)
            if value is None:
                columns[name] = Labels(unknown[dtype], []) if name in TEXT_COLUMNS else unknown[dtype]
            elif name in TEXT_COLUMNS:
                columns[name] = value if isinstance(value, Labels) else Labels.repeat(value, length)
            else:
                columns[name] = constant(value, length, dtype) if isinstance(value, int) else np.asarray(value, dtype)
        return Events(**columns, **given)

    def labels(self, name: str) -> Labels:
        """A column of text or of words, as text."""
        column = getattr(self, name)
        return column if isinstance(column, Labels) else Labels(column, WORDS[name])

    def only(self, *names: str) -> Events:
        """With the other columns unknown, which makes its rows quick to take."""
        return Events.make(len(self), **{name: getattr(self, name) for name in names})

    def without_blanks(self) -> Events:
        """The same table, in which the columns that hold nothing take no memory."""
        codes = {name: column.codes if isinstance(column, Labels) else column for name, column in asdict(self).items()}
        return self.only(*(name for name, column in codes.items() if np.any(column != NONE)))

    def later_by(self, offset_ns: int) -> Events:
        """On a clock that reads so much more."""
        instants = {name: getattr(self, name) for name in INSTANT_COLUMNS if not is_null(getattr(self, name))}
        moved = {name: np.where(times == NONE, NONE, times + offset_ns) for name, times in instants.items()}
        return self.replace(**moved | {"start_ns": self.start_ns + offset_ns})

    @property
    def end_ns(self) -> Array:
        ends: Array = self.start_ns + self.duration_ns
        return ends


COLUMNS: dict[str, Column] = {
    name: hint.__metadata__[0]
    for name, hint in get_type_hints(Events, include_extras=True).items()
    if name != "timeline"
}
TIMELINE_COLUMNS = {"rank": Column("int32", required=True), "capture": _INT32, "host": _TEXT}
STORED_COLUMNS = {"rank": TIMELINE_COLUMNS["rank"], **COLUMNS, **TIMELINE_COLUMNS}
"""The table as users see it, in order."""

_DTYPES = {name: np.dtype(column.dtype) for name, column in {"timeline": _INT32, **COLUMNS}.items()}
WORDS = {name: column.words for name, column in COLUMNS.items() if column.words}
TEXT_COLUMNS = tuple(name for name, column in COLUMNS.items() if column.type == "string" and not column.words)
NUMBER_COLUMNS = tuple(name for name, column in COLUMNS.items() if column.type != "string")
DETAIL_COLUMNS = (  # all that evidence and timelines need
    *("timeline", "name", "kind", "start_ns", "duration_ns", "stream", "rule"),
    *("op", "bytes", "thread", "launch_ns", "launch_duration_ns", "grid", "direction"),
)
TIME_COLUMNS = tuple(name for name in NUMBER_COLUMNS if name.endswith("_ns"))
INSTANT_COLUMNS = tuple(name for name in TIME_COLUMNS if not name.endswith("duration_ns"))


def rows_touching(events: Events, timelines: Array, lows_ns: Array, highs_ns: Array) -> list[Array]:
    """For each stretch of a timeline, the events that touch it."""
    found = {}
    for timeline in set(timelines.tolist()):
        rows = np.flatnonzero(events.timeline == timeline)
        own = slice(rows[0], rows[-1] + 1) if len(rows) and rows[-1] - rows[0] < len(rows) else rows
        starts = events.start_ns[own]
        ends = starts + events.duration_ns[own]
        for at in np.flatnonzero(timelines == timeline).tolist():
            found[at] = rows.compress((starts <= highs_ns[at]) & (ends >= lows_ns[at]))
    return [found[at] for at in range(len(timelines))]


def for_each_device(spans: Events, span_process: Array, timeline_process: Array) -> Events:
    """A process's host spans, once on each of its timelines."""
    if len(timeline_process) == 1 and np.all(span_process == timeline_process[0]):
        return spans.replace(timeline=constant(0, len(spans), np.int32))
    order = order_by(timeline_process).astype(np.int32)
    begins, ends = (np.searchsorted(timeline_process[order], span_process, side) for side in ("left", "right"))
    rows = np.repeat(np.arange(len(spans)), ends - begins)
    return spans.take(rows).replace(timeline=order[spans_of(begins, ends - begins)])
