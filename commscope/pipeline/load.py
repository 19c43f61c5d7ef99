"""A run's events as the analysis took them: a source at a time, or as one Trace for `load`, `export` and `names`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from commscope.analysis.join.rank_numbering import Renaming
from commscope.base.spill import Spilled
from commscope.columnar.groupby import Array
from commscope.columnar.intervals import Axis, Cover
from commscope.model.events import Events
from commscope.model.notes import merge_notes
from commscope.model.trace import Header, Timeline, Trace
from commscope.model.vocabulary import HOST
from commscope.options.request import PathLike, Progress, Request
from commscope.options.selection import Selection
from commscope.pipeline.analyze import joined_run
from commscope.pipeline.workers.tasks import Task, tables_of

if TYPE_CHECKING:
    from commscope.pipeline.joining import JoinedRun

T = TypeVar("T")


class SourceEvents(Struct, frozen=True):
    """Finds the chosen events of one source, in any process."""

    task: Task
    kept: Sequence[Events] | Spilled | None
    places: Array  # of its timelines in the run; negative if left out
    timelines: Sequence[Timeline]  # those that are not, as in the run
    renaming: Renaming

    def trace(self) -> Trace:
        chosen = self.places >= 0
        tables = self.kept.read(list) if isinstance(self.kept, Spilled) else tables_of(self.task, self.kept)
        events = Events.concat([_where(table, chosen[table.timeline]) for table in tables])
        events = _where(events, _in_steps(events, self.task.steps)) if self.task.steps else events
        own = (np.cumsum(chosen, dtype=np.int32) - 1)[events.timeline]
        return Trace(Header("", self.timelines), self.renaming(events).replace(timeline=own))


def each_source(run: JoinedRun, function: Callable[[SourceEvents], T]) -> Iterator[T]:
    """The function's value for each source that has a chosen rank. The run was read `with_events`."""
    numbering = run.whole.run.numbering
    sources = [
        SourceEvents(
            task,
            read.events,
            np.array(places, np.int32),
            [numbering.timelines[place] for place in places if place >= 0],
            numbering.renaming(index),
        )
        for index, ((task, read), places) in enumerate(zip(run.read.sources, numbering.places, strict=True))
        if max(places, default=-1) >= 0
    ]
    is_at_hand = all(source.kept is not None for source in sources)
    return map(function, sources) if is_at_hand else run.workers.map(function, sources)


def whole_trace(run: JoinedRun) -> Trace:
    """Every timeline has its rank and capture, as in the whole run. Only chosen events are held."""
    numbering = run.whole.run.numbering
    events = Events.concat([*each_source(run, _placed)] or [Events.make(0)])
    groups, notes = list(numbering.groups.values()), merge_notes(numbering.notes)
    header = Header(
        "+".join(numbering.formats), numbering.timelines, numbering.world_size, groups, numbering.links, notes
    )
    return Trace(replace(header, program=numbering.program), events)


def load_paths(
    paths: Sequence[PathLike], request: Request, progress: Progress | None = None, outputs: Sequence[str | None] = ()
) -> Trace:
    with joined_run(paths, replace(request, with_events=True), progress, outputs) as run:
        return whole_trace(run)


def _placed(source: SourceEvents) -> Events:
    events = source.trace().events
    return events.replace(timeline=source.places[source.places >= 0][events.timeline])


def _where(events: Events, kept: Array) -> Events:
    return events if kept.all() else events.take(kept)


def _in_steps(events: Events, steps: Selection) -> Array:
    """Their work and markers, and the host spans that ran during those."""
    kept, is_host = steps.holds(events.step), events.kind == HOST
    axis = Axis.of(events.timeline, events.start_ns, events.end_ns, int(events.timeline.max(initial=0)) + 1)
    starts, ends = axis.place(events.timeline, events.start_ns), axis.place(events.timeline, events.end_ns)
    found: Array = kept | (is_host & (Cover.of(starts[kept], ends[kept]).within(starts, ends) > 0))
    return found
