"""The second pass: the events of a few ranks in a few steps, which only the join can choose."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from commscope.base.spill import Spilled
from commscope.columnar.groupby import Array
from commscope.model.events import Events
from commscope.pipeline.workers.tasks import Fetch, Mapper, Task, fetch_events


class SecondPass(Struct, frozen=True):
    places: Sequence[Sequence[int]]  # by source
    sources: Sequence[tuple[Task, Sequence[Events] | Spilled | None]]
    map_: Mapper = map

    def __call__(self, timelines: Array, starts: Array, ends: Array) -> Events:
        homes = {place: (source, index) for source, own in enumerate(self.places) for index, place in enumerate(own)}
        bounds = defaultdict(list)
        for timeline, start, end in zip(timelines.tolist(), starts.tolist(), ends.tolist(), strict=True):
            source, index = homes[timeline]
            bounds[source].append((index, start, end))
        fetches = [Fetch(*self.sources[source], own) for source, own in bounds.items()]
        map_ = map if all(fetch.events is not None for fetch in fetches) else self.map_
        parts = [
            events.replace(timeline=np.array(self.places[source], np.int32).take(events.timeline))
            for source, tables in zip(bounds, map_(fetch_events, fetches), strict=True)
            for events in tables
        ]
        return Events.concat([Events.make(0), *parts])
