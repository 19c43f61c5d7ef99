"""A run's events as one Trace, for what needs every one of them: `load`, `export` and `names`."""

import dataclasses
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from commscope.analysis.join.rank_numbering import Window, number_ranks, windows_of
from commscope.base.errors import CommscopeError, InputError
from commscope.base.processes import run_in_processes
from commscope.base.safe_write import check_outputs
from commscope.columnar.groupby import NONE, Array
from commscope.columnar.intervals import Axis, Cover
from commscope.model.events import Events
from commscope.model.notes import merge_notes
from commscope.model.trace import Header, Trace, rank_in_name
from commscope.model.vocabulary import HOST
from commscope.options.request import PathLike, Progress, Request
from commscope.options.selection import NO_SUCH_STEPS, Selection
from commscope.parsers.discover import discover
from commscope.parsers.io.sources import Source
from commscope.parsers.registry import stated_ranks
from commscope.pipeline.read_source import judge_refusals, read_source

_FEW_SOURCES = 16  # so many are read in turn, each on all of the cores


@dataclass(frozen=True)
class _Read:
    """All that numbers a source's ranks, and the events of those that may be chosen."""

    source: Source
    header: Header
    windows: list[Window]
    held: Array  # by timeline: its events are here
    events: Events  # of the chosen steps


def load_paths(
    paths: Sequence[PathLike], request: Request, progress: Progress | None = None, outputs: Sequence[str | None] = ()
) -> Trace:
    """Every timeline of the result has its rank and capture, as in the whole run. Only chosen events are held."""
    with tempfile.TemporaryDirectory(prefix="commscope-") as scratch:
        found = discover(paths, Path(scratch))
        check_outputs(outputs, found.inputs)
        read, refused = _read_chosen_alone(found.sources, request, progress), list(found.refused)
        if not read:
            for source, own in zip(found.sources, _read_each(found.sources, request, progress), strict=True):
                if isinstance(own, InputError):
                    refused.append((source.files[0], own))
                else:
                    read.append(own)
        notes = judge_refusals(refused, bool(read), paths)
        numbering = number_ranks(
            [own.header for own in read], [own.source.label for own in read], [own.windows for own in read]
        ).select(request.ranks)
        parts = []
        for index, own in enumerate(read):
            places = np.array(numbering.places[index], np.int32)
            if np.any(places >= 0):
                events = own.events if own.held[places >= 0].all() else _read(own.source, request, places >= 0).events
                events = numbering.rename_groups(index, events).replace(timeline=places[events.timeline])
                parts.append(_where(events, events.timeline >= 0))
    events = Events.concat(parts or [Events.make(0)])
    if request.steps and not len(events):
        raise CommscopeError(NO_SUCH_STEPS)
    groups, notes = list(numbering.groups.values()), merge_notes([*numbering.notes, *notes])
    header = Header(
        "+".join(numbering.formats), numbering.timelines, numbering.world_size, groups, numbering.links, notes
    )
    return Trace(replace(header, program=numbering.program), events)


def _read_chosen_alone(sources: Sequence[Source], request: Request, progress: Progress | None) -> list[_Read]:
    """Only the sources of the chosen ranks; or none, if the others could change which ranks those are.

    They cannot if each source states ranks that no other does, every chosen rank is among them, and the sources
    that are read hold what they stated.
    """
    if request.ranks is None or len(sources) < 2:
        return []
    stated: list[range] = []
    for source in sources:
        if not (ranks := stated_ranks(source)):
            return []
        stated.append(ranks)
    if any(before.stop > after.start for before, after in pairwise(sorted(stated, key=lambda own: own.start))):
        return []
    wanted = request.ranks.ranges
    shares = [sum(len(range(max(own.start, low), min(own.stop, high + 1))) for low, high in wanted) for own in stated]
    if sum(shares) < sum(high + 1 - low for low, high in wanted):
        return []
    chosen, read = np.flatnonzero(shares).tolist(), []
    for index, own in zip(chosen, _read_each([sources[index] for index in chosen], request, progress), strict=True):
        if isinstance(own, InputError) or own.header.aside or not all(own.windows):
            return []
        found = {timeline.rank for timeline in own.header.timelines}
        if len(found) != len(stated[index]) or found != set(stated[index]):
            return []
        read.append(own)
    return read


def _read_each(sources: Sequence[Source], request: Request, progress: Progress | None) -> Iterator[_Read | InputError]:
    # A worker sends back all that it keeps, which is worth it only if that is a part.
    jobs = request.read.jobs if len(sources) > _FEW_SOURCES and (request.ranks or request.steps) else 1
    if jobs > 1:
        request = dataclasses.replace(request, read=dataclasses.replace(request.read, jobs=1))
    for done, own in enumerate(run_in_processes(partial(_read_or_error, request, len(sources)), sources, jobs), 1):
        if progress:
            progress(done, len(sources))
        yield own


def _read_or_error(request: Request, sources: int, source: Source) -> _Read | InputError:
    try:
        return _read(source, request, None, is_alone=sources == 1)
    except InputError as error:
        return error


def _read(source: Source, request: Request, held: Array | None, is_alone: bool = False) -> _Read:
    """With no `held`, it keeps the ranks that seem chosen. If they are numbered otherwise, it is read again."""
    trace = read_source(source, request.read)
    timelines = trace.header.timelines
    if held is None:
        named = rank_in_name(Path(source.label).name)
        ranks = (named if timeline.rank is None else timeline.rank for timeline in timelines)
        guessed = np.array([NONE if rank is None else rank for rank in ranks], np.int64)
        held = request.ranks.holds(guessed) if request.ranks and not is_alone else np.ones(len(timelines), bool)
    events = Events.concat([_where(table, held[table.timeline]) for table in (trace.events, trace.host)])
    events = _where(events, _in_steps(events, request.steps)) if request.steps else events
    return _Read(
        source, trace.header, windows_of(trace.events, len(timelines)), held, events if len(events) else Events.make(0)
    )


def _where(events: Events, kept: Array) -> Events:
    return events if kept.all() else events.take(kept)


def _in_steps(events: Events, steps: Selection) -> Array:
    """Their work and markers, and the host spans that ran during those."""
    kept, is_host = steps.holds(events.step), events.kind == HOST
    axis = Axis.of(events.timeline, events.start_ns, events.end_ns, int(events.timeline.max(initial=0)) + 1)
    starts, ends = axis.place(events.timeline, events.start_ns), axis.place(events.timeline, events.end_ns)
    found: Array = kept | (is_host & (Cover.of(starts[kept], ends[kept]).within(starts, ends) > 0))
    return found
