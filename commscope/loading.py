"""All of a run's events as one Trace, for what needs every one of them: `load`, `export` and `names`."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from commscope.errors import CommscopeError, InputError
from commscope.events import Events
from commscope.identity import identify, windows_of
from commscope.notes import merge_notes
from commscope.output import check_outputs
from commscope.parsers.discover import discover
from commscope.reading import judge_refusals, read_source
from commscope.request import PathLike, Progress, Request
from commscope.selection import NO_SUCH_STEPS
from commscope.trace import Header, Trace


def load_paths(
    paths: Sequence[PathLike], request: Request, progress: Progress | None = None, outputs: Sequence[str | None] = ()
) -> Trace:
    """Every timeline of the result has its rank and capture."""
    traces, labels = [], []
    with tempfile.TemporaryDirectory(prefix="commscope-") as scratch:
        found = discover(paths, Path(scratch))
        check_outputs(outputs, found.inputs)
        refused = list(found.refused)
        for done, source in enumerate(found.sources, 1):
            try:
                traces.append(read_source(source, request.read))
                labels.append(source.label)
            except InputError as error:
                refused.append((source.files[0], error))
            if progress:
                progress(done, len(found.sources))
    notes = judge_refusals(refused, bool(traces), paths)
    windows = [windows_of(trace.events, len(trace.header.timelines)) for trace in traces]
    identity = identify([trace.header for trace in traces], labels, windows).select(request.ranks)
    parts = []
    for index, trace in enumerate(traces):
        timeline = np.array(identity.places[index], np.int32)[trace.events.timeline]
        events = identity.rename_groups(index, trace.events).replace(timeline=timeline)
        kept = (timeline >= 0) & (request.steps.holds(events.step) if request.steps else True)
        parts.append(events if kept.all() else events.take(kept))
    events = Events.concat(parts)
    if request.steps and not len(events):
        raise CommscopeError(NO_SUCH_STEPS)
    groups, notes = list(identity.groups.values()), merge_notes([*identity.notes, *notes])
    header = Header("+".join(identity.formats), identity.timelines, identity.world_size, groups, identity.links, notes)
    return Trace(header, events)
