"""The event table: what every parser fills and every analysis reads."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from commscope.arrays import NONE, Array, order_by, spans_of
from commscope.columns import Columns, Labels, constant
from commscope.vocabulary import DIRECTIONS, KINDS, OPS

LATEST_NS = 2**62
"""Times and durations stay below this in size, so that adding two cannot overflow."""

# Columns held as indexes into fixed words, and stored as the words.
WORDS = {"kind": KINDS, "op": OPS, "direction": DIRECTIONS}
_NARROW = {"timeline": np.int32, "group_size": np.int32, "peer": np.int32, **dict.fromkeys(WORDS, np.int8)}


@dataclass(frozen=True)
class Events(Columns):
    """One row an event, in any order. An unknown number is NONE."""

    timeline: Array  # index into Trace.timelines
    name: Labels
    kind: Array  # index into KINDS
    start_ns: Array
    duration_ns: Array
    step: Array
    stream: Labels  # device stream, or host thread
    launch_ns: Array  # when the host launched the work
    op: Array  # index into OPS
    group: Labels
    group_size: Array
    seq: Array  # rows that share group and seq are one collective
    bytes: Array  # the whole buffer: for all-gather, reduce-scatter and all-to-all, all ranks' pieces together
    received_bytes: Array  # all-to-all only
    peer: Array  # global rank at the other end of a send or receive
    algorithm: Labels
    phase: Labels  # of an all-to-all: dispatch, combine or notify
    annotation: Labels  # the host range or module that launched it
    direction: Array  # index into DIRECTIONS
    memory: Labels  # host side of a copy: pinned or pageable
    rule: Labels  # the rule that gave the kind; null where the format or the default did

    @staticmethod
    def make(length: int, **given: Any) -> Events:
        """A table from the columns at hand; the rest are unknown. One number or text stands for every row."""
        columns: dict[str, Any] = {}
        for field in dataclasses.fields(Events):
            value = given.pop(field.name, None)
            if field.name in TEXT_COLUMNS:
                columns[field.name] = value if isinstance(value, Labels) else Labels.repeat(value, length)
                continue
            dtype = _NARROW.get(field.name, np.int64)
            if value is None or isinstance(value, int):
                columns[field.name] = constant(NONE if value is None else value, length, dtype)
            else:
                columns[field.name] = np.asarray(value, dtype)
        return Events(**columns, **given)

    @property
    def end_ns(self) -> Array:
        ends: Array = self.start_ns + self.duration_ns
        return ends


TEXT_COLUMNS = frozenset(field.name for field in dataclasses.fields(Events) if field.type == "Labels")


def for_each_device(spans: Events, span_process: Array, timeline_process: Array) -> Events:
    """A process's host spans, once on each of its timelines."""
    order = order_by(timeline_process)
    begins, ends = (np.searchsorted(timeline_process[order], span_process, side) for side in ("left", "right"))
    rows = np.repeat(np.arange(len(spans)), ends - begins)
    return spans.take(rows).replace(timeline=order[spans_of(begins, ends - begins)])
