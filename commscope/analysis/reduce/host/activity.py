"""The host's spans beside the work that it launched, with threads numbered alike in both."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from commscope.analysis.reduce.buckets import Work
from commscope.analysis.reduce.tables import HostRecord
from commscope.columnar.columns import Columns, Labels
from commscope.columnar.groupby import NONE, Array, argmin_by, count_by, group_ids, lookup, order_by, run_starts
from commscope.model.events import Events
from commscope.model.host_spans import span_kinds
from commscope.model.vocabulary import CALL, COMM, COPY

_MOSTLY = 0.5  # of a timeline's compute


class Spans(Columns, frozen=True):
    name: Labels
    kind: Array  # index into SPAN_KINDS
    timeline: Array
    thread: Array
    start_ns: Array
    end_ns: Array
    bytes: Array  # of a gradient that it stores


@dataclass(frozen=True)
class Activity:
    """Threads are numbered over all timelines, so two timelines never share one."""

    work: Events
    spans: Spans
    forward_thread: Array  # by span: for a backward node, where its forward operator ran
    forward_ns: Array
    thread: Array  # by work event: the thread that launched it, or NONE
    threads: int
    main_thread: Array  # by timeline: the one that runs the steps, or NONE
    drives: Array  # by thread: it launches compute or communication, so its waits hold the device back
    record: Array  # by timeline: a HostRecord

    @staticmethod
    def of(work: Work, host: Events, markers: Events) -> Activity:
        events, timelines = work.events, len(work.axis.begins)
        tables = ((host, host.stream), (host, host.thread), (events, events.thread), (markers, markers.stream))
        names = Labels.of(name for _, column in tables for name in column.values)
        index = {name: code for code, name in enumerate(names.values)}
        width = len(index) + 1  # the first is for spans that name no thread
        thread, forward, launcher, marked = (
            table.timeline * np.int64(width) + 1 + column.map(index.__getitem__) for table, column in tables
        )
        ids, threads = group_ids(np.concatenate([thread, launcher]))
        keys = np.zeros(threads, np.int64)
        keys[ids] = np.concatenate([thread, launcher])
        thread, launcher = ids[: len(host)].astype(np.int32), ids[len(host) :].astype(np.int32)

        # The thread of the step markers, or else the one with the most spans.
        size = count_by(thread, threads)
        main = argmin_by(keys // width, -(size + len(host) * np.isin(keys, marked) * (size > 0)), timelines)
        launched = events.launch_ns != NONE
        launcher = np.where(events.thread.codes >= 0, launcher, main[events.timeline])
        linked = np.flatnonzero(host.forward_ns != NONE)
        forward_thread = np.full(len(host), NONE, np.int32)
        forward_thread[linked] = lookup((keys,), (forward[linked],))
        spans = Spans(host.name, span_kinds(host), host.timeline, thread, host.start_ns, host.end_ns, host.bytes)
        return Activity(
            work=events,
            spans=spans,
            forward_thread=forward_thread,
            forward_ns=host.forward_ns,
            thread=np.where(launched, launcher, NONE),
            threads=threads,
            main_thread=main,
            drives=count_by(launcher[launched & (events.kind != COPY)], threads) > 0,
            record=_records(events, spans, timelines),
        )

    @cached_property
    def is_handed_on(self) -> Array:
        """By work event: its thread went on before the launch was done, as with a task queue."""
        work, rows = self.work, np.flatnonzero(self.work.launch_duration_ns > 0)
        rows = rows[order_by(self.thread[rows], work.launch_ns[rows])]
        thread, launch = self.thread[rows], work.launch_ns[rows]
        is_new = run_starts(thread, launch)  # one call may launch many kernels
        calls = np.flatnonzero(is_new)
        following = np.append(calls[1:], calls[-1:])[np.cumsum(is_new) - 1]
        gap, handed_on = launch[following] - launch, np.zeros(len(work), bool)
        handed_on[rows] = (thread[following] == thread) & (gap > 0) & (gap < work.launch_duration_ns[rows])
        return handed_on


def _records(work: Events, spans: Spans, timelines: int) -> Array:
    def any_of(timeline: Array) -> Array:
        found: Array = count_by(timeline, timelines) > 0
        return found

    launched, computes = work.launch_ns != NONE, work.kind < COMM
    at_once = count_by(work.timeline[computes & launched & (work.launch_ns == work.start_ns)], timelines)
    inline = at_once > _MOSTLY * count_by(work.timeline[computes], timelines)
    has_launches, has_calls = any_of(work.timeline[launched]), any_of(spans.timeline[spans.kind == CALL])
    choices = [HostRecord.NONE, HostRecord.INLINE, HostRecord.CALLS]
    return np.select([~has_launches, inline, has_calls], choices, HostRecord.LAUNCHES).astype(np.int8)


def launch_returned_ns(work: Events) -> Array:
    """When each launch call returned, or its work started if that was earlier; NONE with no launch."""
    returned = np.minimum(work.launch_ns + np.maximum(work.launch_duration_ns, 0), work.start_ns)
    return np.where(work.launch_ns == NONE, NONE, returned)
