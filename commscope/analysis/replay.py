"""Replays the dependency graph with some durations changed.

It works in shifts from the recorded times, so clock errors do not add up. A node starts when its dependencies have
ended and its gap has passed; a collective ends a transfer after its last member has started.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from commscope.analysis.joined import Joined
from commscope.analysis.reduction import without_loose_ends
from commscope.analysis.run import Run
from commscope.arrays import NONE, Array, count_by, first_by, group_ids, max_by, spans_of

Change = Callable[[], tuple[Array, Array]]
"""By node, what to add to its duration and to the gap before it. Made on demand, since it is large."""

_MOST_CELLS = 8_000_000  # nodes times the scenarios that are replayed at once
_MOST_DEPTH = 4000  # a timeline with more nodes is replayed in independent runs of steps, side by side


class _Index:
    """The rows that hold each key."""

    def __init__(self, keys: Array, rows: Array, count: int) -> None:
        self._rows = rows[np.argsort(keys, kind="stable")].astype(np.int32)
        self.sizes = count_by(keys, count).astype(np.int32)
        self._begins = np.cumsum(self.sizes, dtype=np.int32) - self.sizes

    def __getitem__(self, keys: Array) -> Array:
        rows: Array = self._rows[spans_of(self._begins[keys], self.sizes[keys])]
        return rows


def _count_down(waiting: Array, keys: Array) -> Array:
    """The keys that reach zero."""
    np.subtract.at(waiting, keys, 1)
    done = keys[waiting[keys] == 0]
    return np.unique(done) if len(done) > 1 else done


def _epochs(run: Run, timeline: Array) -> Array | None:
    """By node, the run of steps that it is replayed in; None if the whole capture is replayed as one."""
    depth = int(count_by(timeline, 1).max())
    steps = 1 if run.steps_selected else max(run.slots * _MOST_DEPTH // max(depth, 1), 1)
    if steps >= run.slots:
        return None
    slot = run.segment_slot[run.tables.nodes.segment]
    # Work outside the steps goes with the step before it.
    epochs: Array = slot[np.maximum.accumulate(np.where(slot >= 0, np.arange(len(slot)), 0))].clip(min=0) // steps
    return epochs


class Replay:
    def __init__(self, joined: Joined) -> None:
        run, nodes, waits = joined.run, joined.run.tables.nodes, joined.waits
        self._ends = joined.matching.clocks.align(run.segment_member[nodes.segment], nodes.start_ns + nodes.duration_ns)
        self._ranks = max(run.exposed_ranks, 1)
        timeline = run.tables.segments.timeline[nodes.segment]
        first = first_by(timeline, len(run.identity.timelines))
        self._first = first[(first >= 0) & run.has_exposure]
        self._known = run.segment_known[nodes.segment]
        self._part, self._parts, self._after = timeline, len(run.identity.timelines), nodes.after
        if (epoch := _epochs(run, timeline)) is not None:
            self._part, self._parts = group_ids(timeline, epoch)
            self._after = without_loose_ends(np.where(epoch[nodes.after] == epoch[:, None], nodes.after, NONE))
        node = run.tables.places.node[waits.matched]
        self._meeting, self._meetings = np.full(len(nodes), NONE, np.int32), len(joined.meetings)
        self._early_ns, self._held = np.zeros(len(nodes), np.float32), np.zeros(len(nodes), bool)
        for column, values in (
            (self._meeting, waits.meeting),
            (self._early_ns, waits.early_ns),
            (self._held, waits.held),
        ):
            column[node] = values[waits.matched]
        self._levels = self._schedule()

    def _schedule(self) -> list[tuple[Array, Array]]:
        """Rounds of the nodes that can start, and then of the held members whose meetings they complete."""
        count = len(self._ends)
        waiter, column = np.nonzero(self._after >= 0)
        followers, blockers = _Index(self._after[waiter, column], waiter, count), count_by(waiter, count)
        held = np.flatnonzero(self._held)
        members = _Index(self._meeting[held], held, self._meetings)
        absent = count_by(self._meeting[self._meeting >= 0], self._meetings)
        started = np.zeros(count, bool)
        levels, ready, left = [], np.flatnonzero(blockers == 0), count
        while left:
            started[ready] = True
            meeting = self._meeting[ready]
            released = members[_count_down(absent, meeting[meeting >= 0])]
            if not len(ready):
                # Timing implied a cycle. Those stuck go on without the members that are still to come.
                stuck = np.flatnonzero(started & self._held & (absent[self._meeting] > 0))
                self._held[~started & np.isin(self._meeting, self._meeting[stuck])] = False
                absent[self._meeting[stuck]], released = 0, stuck
            ended = np.concatenate([ready[~self._held[ready]], released])
            levels.append((ready.astype(np.int32), released))
            ready, left = _count_down(blockers, followers[ended]), left - len(ended)
        return levels

    def savings_ns(self, changes: Sequence[Change]) -> list[int]:
        """For each change, how much shorter a window gets, as the mean over ranks."""
        together = max(_MOST_CELLS // max(len(self._ends), 1), 1)
        savings: list[int] = []
        lead = (self._ends - max_by(self._part, self._ends, self._parts)[self._part])[self._known]
        for index in range(0, len(changes), together):
            made = [change() for change in changes[index : index + together]]
            shifts = self._shifts(*(np.stack(columns, axis=1) for columns in zip(*made, strict=True)))
            for shift, (_, later) in zip(shifts.T, made, strict=True):
                last = max_by(self._part[self._known], lead + shift[:-1][self._known], self._parts)
                saved = later[self._first].sum(dtype=float) - last[last > np.iinfo(np.int64).min].sum()
                savings.append(round(saved / self._ranks))
        return savings

    def _shifts(self, longer: Array, later: Array) -> Array:
        """How much later each node ends. The extra last row is what NONE points at."""
        ends = np.zeros((len(self._ends) + 1, longer.shape[1]))
        arrivals = np.full((self._meetings + 1, longer.shape[1]), -np.inf)
        for ready, released in self._levels:
            after = self._after[ready]
            slack = np.where(after >= 0, self._ends[after[:, :1]] - self._ends[after], np.inf)
            slack[:, 0] = 0
            start = (ends[after] - slack[:, :, None]).max(axis=1) + later[ready]
            ends[ready] = start + longer[ready]
            np.maximum.at(arrivals, self._meeting[ready], start - self._early_ns[ready, None])
            ends[released] = arrivals[self._meeting[released]] + longer[released]
        return ends
