"""What runs beside each source, here or on another machine: the reduction, and the second look at its events."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from commscope.analysis.join.rank_numbering import Window, windows_of
from commscope.analysis.reduce.per_source import reduce_events, reduce_in_batches
from commscope.analysis.reduce.slicing import Sliceable
from commscope.analysis.reduce.tables import Reduction
from commscope.base.errors import CommscopeError, InputError, MissingExtra, StoreError
from commscope.base.spill import Spilled
from commscope.columnar.groupby import Array
from commscope.model.events import DETAIL_COLUMNS, Events, rows_touching
from commscope.model.trace import Header, Trace
from commscope.options.read_options import ReadOptions
from commscope.options.selection import Selection
from commscope.parsers.io.sources import Source
from commscope.pipeline.read_source import read_source

Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterator[Any]]
"""`map`, here or elsewhere."""

_LEAST_BYTES_TO_SPILL = 100_000  # a smaller file is quicker to read again
_MOST_EVENTS_TO_KEEP = 2_000_000  # about 200 MB


class Task(Struct, frozen=True):
    source: Source
    options: ReadOptions
    steps: Selection | None = None
    all_columns: bool = False  # of the events that are kept, and not only what evidence needs
    keep: bool = False  # hold the events in memory, for a source that is reduced in this process
    spill_folder: Path | None = None


class Batch(Struct, frozen=True):
    """Small sources are reduced together, since a reduction takes as long to set up as to run on 30,000 events."""

    tasks: Sequence[Task]
    spill_folder: Path | None = None
    most_join_bytes: float = np.inf  # if the join needs more for it, its reduction waits on disk


class Read(Struct, frozen=True):
    header: Header
    windows: list[Window]
    events: Sequence[Events] | Spilled | None  # for the second pass: in memory, spilled, or to be read again


class ReducedBatch(Struct, frozen=True):
    sources: Sequence[Read | InputError]
    stored: Any  # the Reduction of all that were read, or what finds it. Their timelines follow one another
    timelines: Array  # of its rank steps
    join_bytes: int


def reduce_batch(batch: Batch) -> ReducedBatch:
    """An error is returned, not raised: one unreadable rank leaves the others' result."""
    sources, parts = _reduce_together(batch.tasks)
    reduction = Reduction.concat(parts or [reduce_events(Events.make(0), 0)])
    stored: Reduction | Spilled = reduction
    join_bytes = int(reduction.rank_steps.join_bytes.sum())
    if batch.spill_folder and join_bytes > batch.most_join_bytes:
        with suppress(OSError):  # the join says so, if it needs the disk
            stored = Spilled.of(Sliceable.of(reduction), batch.spill_folder)
    return ReducedBatch(sources, stored, reduction.rank_steps.timeline, join_bytes)


def _reduce_together(tasks: Sequence[Task]) -> tuple[list[Read | InputError], list[Reduction]]:
    traces = [_read(task) for task in tasks]
    read = [trace for trace in traces if isinstance(trace, Trace)]
    try:
        parts = _reduce_traces(read, tasks[0]) if read else []
    except CommscopeError as error:
        if len(tasks) == 1:
            return [InputError(tasks[0].source.label, str(error))], []
        sources, parts = list[Read | InputError](), []
        for (source,), own in map(_reduce_together, ([task] for task in tasks)):
            first = sum(len(each.header.timelines) for each in sources if isinstance(each, Read))
            parts += [
                part.move_timelines(range(first, first + len(source.header.timelines)))
                for part in own
                if isinstance(source, Read)
            ]
            sources.append(source)
        return sources, parts
    return [
        _kept(trace, task) if isinstance(trace, Trace) else trace for trace, task in zip(traces, tasks, strict=True)
    ], parts


def _read(task: Task) -> Trace | InputError:
    try:
        return read_source(task.source, task.options)
    except InputError as error:
        return error
    except (StoreError, MissingExtra):
        raise
    except CommscopeError as error:
        return InputError(task.source.label, str(error))


def _reduce_traces(traces: Sequence[Trace], task: Task) -> list[Reduction]:
    firsts = np.cumsum([0, *(len(trace.header.timelines) for trace in traces)]).tolist()

    def in_a_row(tables: Sequence[Events]) -> Events:
        own = zip(tables, firsts, strict=False)
        return Events.concat([t.replace(timeline=t.timeline + first) for t, first in own]) if tables[1:] else tables[0]

    events, host = in_a_row([trace.events for trace in traces]), in_a_row([trace.host for trace in traces])
    return reduce_in_batches(events, host, firsts[-1], task.steps, task.options.jobs)


def _kept(trace: Trace, task: Task) -> Read:
    header = replace(trace.header, notes=[note for note in trace.header.notes if note.count])
    tables = (trace.events, trace.host) if task.all_columns else _detailed((trace.events, trace.host))
    kept = tables if task.keep and sum(map(len, tables)) <= _MOST_EVENTS_TO_KEEP else _spill(tables, task)
    return Read(header, windows_of(trace.events, len(header.timelines)), kept)


def _spill(tables: Sequence[Events], task: Task) -> Spilled | None:
    if task.spill_folder and task.source.stored_bytes >= _LEAST_BYTES_TO_SPILL:
        with suppress(OSError):  # a full disk costs only the time to read the source again
            return Spilled.of(tables, task.spill_folder)
    return None


class Fetch(Struct, frozen=True):
    """Some timelines of one source, each between two times."""

    task: Task
    events: Sequence[Events] | Spilled | None
    bounds: Sequence[tuple[int, int, int]]  # timeline, from, to


def tables_of(task: Task, kept: Sequence[Events] | Spilled | None) -> Sequence[Events]:
    """A source's work and its host spans, from wherever they are."""
    if kept is None:
        trace = read_source(task.source, task.options)
        return trace.events, trace.host
    tables: Sequence[Events] = kept.mapped() if isinstance(kept, Spilled) else kept
    return tables


def fetch_events(fetch: Fetch) -> list[Events]:
    return [_within(table, fetch.bounds) for table in _detailed(tables_of(fetch.task, fetch.events))]


def _within(events: Events, bounds: Sequence[tuple[int, int, int]]) -> Events:
    wanted = np.zeros(len(events), bool)
    for rows in rows_touching(events, *np.array(bounds).T):
        wanted[rows] = True
    return events.take(wanted)


def _detailed(tables: Sequence[Events]) -> Sequence[Events]:
    return [table.only(*DETAIL_COLUMNS) for table in tables]
