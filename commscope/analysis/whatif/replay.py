"""Replays the dependency graph with some durations changed.

It works in shifts from the recorded times, so clock errors do not add up. A node starts when its dependencies have
ended, it has been launched and the rest of its gap has passed. A collective ends a transfer after its last member has
started. The host goes on when it has come to its wait and the awaited work has ended.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
from msgspec import Struct

from commscope.analysis.join.run_tables import RunTables
from commscope.analysis.reduce.tables import WaitKind
from commscope.analysis.whatif.graph import Edges, ReplayGraph, host_slack_ns
from commscope.analysis.whatif.step_ends import StepEnds
from commscope.analysis.whatif.topological_rounds import schedule
from commscope.columnar.columns import Columns
from commscope.columnar.groupby import NONE, Array, count_by, first_by, group_ids, order_by, ordinals, sum_by
from commscope.columnar.merging import Mergeable

_MOST_CELLS = 12_000_000  # vertices times the changes that are replayed at once; it bounds the memory
_SPARSE = 0.25  # of the vertices; a change to fewer is quicker to scatter than to gather
_FEW_ROWS = 32  # are assigned before views of them would have been made
_AS_RECORDED = -2  # as a source: unlike NONE, it does not move with a head start


class Change(Struct, frozen=True):
    """What to add, in nanoseconds."""

    longer: Array  # by vertex: to its duration
    later: Array  # by vertex: to the gap before it
    inside: Array  # by vertex: to its waits for the host. Its successors learn of that from their own launches
    host_longer: Array  # by row of the graph's `host_order`: to the host's time since the row before
    freed: Array  # by vertex: it no longer waits for what it depends on, but only for the host
    alone: Array  # by vertex: it no longer waits for the other members of its collective

    @staticmethod
    def none(vertices: int, host_rows: int) -> Change:
        longer, later, inside = np.zeros((3, vertices), np.float32)
        return Change(longer, later, inside, np.zeros(host_rows, np.float32), *np.zeros((2, vertices), bool))


MakeChange = Callable[[], Change]
"""Changes are large, so each is made only when its turn comes."""

_Round = tuple[Array, Array, Array, slice] | None  # targets, sources, slacks, and their rows in order of target


class SavedByStep(Columns, frozen=True):
    step_index: Array
    ns: Array  # (rows, changes), summed over ranks


class Leads(Columns, frozen=True):
    """By part of a timeline that was replayed apart. Each adds its own saving to the lead that it starts with.

    But a batch comes when it came, however early it is asked for. So a part that waits for a data loader has a
    ceiling: the lead that it would end with after an endless head start.
    """

    timeline: Array
    step_index: Array  # its last
    saved_ns: Array  # (rows, changes)
    ceiling_ns: Array

    def lost(self) -> SavedByStep:
        """What the ceilings take back."""
        turn, leads = ordinals(self.timeline), np.zeros((int(self.timeline.max(initial=0)) + 1, self.saved_ns.shape[1]))
        lost = np.zeros_like(self.saved_ns)
        for rows in np.split(order_by(turn), np.cumsum(count_by(turn, 1))[:-1]):
            free = leads[self.timeline[rows]] + self.saved_ns[rows]
            leads[self.timeline[rows]] = np.minimum(free, self.ceiling_ns[rows])
            lost[rows] = leads[self.timeline[rows]] - free
        return SavedByStep(self.step_index, lost)


class HostLimits(Columns, frozen=True):
    """No change ends a timeline sooner than its host can launch the work."""

    timeline: Array
    ns: Array  # (rows, changes): the most that it gains


class Replayed(Mergeable, frozen=True):
    """It adds up over slices."""

    by_step: SavedByStep
    leads: Leads
    limits: HostLimits
    cuts: int  # none if every capture was replayed in one piece


def _put_rows(table: Array, rows: Array, values: Array) -> None:
    """Several times quicker than `table[rows] = values` on rows so short."""
    if len(rows) < _FEW_ROWS:
        table[rows] = values
    else:
        row = np.dtype((np.void, table.strides[0]))
        table.view(row).put(rows, values.view(row))


class Replay:
    """Inside, vertices are renumbered in the order of their rounds, which makes each round a slice.

    The graph is as large again, so it is not kept.
    """

    def __init__(self, run: RunTables, graph: ReplayGraph) -> None:
        nodes, count = run.tables.nodes, len(graph.after)
        self.host_order, self._is_cut, self.vertices = graph.host_order, graph.is_cut, count
        self._collectives = graph.collectives
        every = (Edges(np.arange(count, dtype=np.int32), graph.after, graph.slack_ns), *graph.others, graph.host)
        targets, sources = (
            np.concatenate([getattr(e, end)[e.source >= 0] for e in every], dtype=np.int32)
            for end in ("target", "source")
        )
        rounds = schedule(targets, sources, graph.collective, graph.held, graph.collectives)
        del targets, sources, every
        self._order = np.concatenate([np.zeros(0, np.int32), *(ready for ready, _ in rounds)])
        place = self._place = np.full(count + 1, NONE, np.int32)  # the extra entry keeps NONE as it is
        place[self._order] = np.arange(count)
        self._bounds = np.cumsum([0, *(len(ready) for ready, _ in rounds)])
        self._released = [
            (place[own], graph.collective[own], graph.early_ns[own, None]) if len(own) else None for _, own in rounds
        ]
        del rounds
        members = np.flatnonzero(graph.collective >= 0)
        self._members = self._by_round(members, graph.collective[members], graph.early_ns[members])
        self._after, self._slack = place[graph.after[self._order]], graph.slack_ns[self._order, None]
        self._after[place[graph.batches]] = _AS_RECORDED
        self._others = [self._by_round(e.target, place[e.source], e.slack_ns) for e in graph.others]
        self._host = self._by_round(graph.host.target, place[graph.host.source], graph.host.slack_ns)
        self._host_rows = order_by(place[graph.host.target])

        first = first_by(run.tables.rank_steps.timeline[nodes.rank_step], len(run.numbering.timelines))
        opened = np.flatnonzero((first >= 0) & run.by_timeline.opens)
        self._opened, self._timelines = opened[np.argsort(place[first[opened]])], len(first)
        waits, timeline = run.tables.host_waits, run.tables.rank_steps.timeline[nodes.rank_step]
        self._host_timeline = np.append(timeline, timeline[waits.next_node])[graph.host_order.vertex]
        self._loader_waits = timeline[waits.next_node], waits.waited_ns * (waits.kind == WaitKind.LOADER)
        self._host_slack = host_slack_ns(run)
        self._first, self._ends, self._has_batches = (
            place[first[self._opened]],
            StepEnds.of(run, graph),
            bool(len(graph.batches)),
        )

    def _by_round(self, vertices: Array, keys: Array, ns: Array) -> list[_Round]:
        places = self._place[vertices]
        rows = order_by(places)
        places, keys, ns = places[rows], keys[rows], ns[rows, None]
        bounds = np.searchsorted(places, self._bounds).tolist()
        return [(places[a:b], keys[a:b], ns[a:b], slice(a, b)) if a < b else None for a, b in pairwise(bounds)]

    def savings(self, changes: Sequence[MakeChange | None], has_loader: bool) -> Replayed:
        """A change of None is none here, and comes out as the first. `has_loader` is of the whole run."""
        wanted, ends = [index for index, make in enumerate(changes) if make], self._ends
        together, (step, steps) = max(_MOST_CELLS // max(len(self._order), 1), 1), group_ids(ends.step_index)
        parts = np.arange(len(ends.timeline) if has_loader and self._is_cut else 0)
        by_step, (saved, ceiling) = np.zeros((steps, len(changes))), np.full((2, len(parts), len(changes)), np.inf)
        limits = np.zeros((self._timelines, len(changes)))
        for columns in (wanted[index : index + together] for index in range(0, len(wanted), together)):
            made = [make() for column in columns if (make := changes[column])]
            stacked, inside = self._stacked_changes(made), [change.inside[ends.nodes] for change in made]
            limits[:, columns] = np.column_stack([*map(self._host_limit_ns, made)])
            del made
            shifts, starts = self._shifts(ends.nodes, *stacked)
            ahead = self._shifts(ends.nodes, *stacked, np.inf)[0] if len(parts) and self._has_batches else None
            for at, column in enumerate(columns):
                own = ends.saved(shifts[:, at] + inside[at], starts[:, at])
                by_step[:, column] = sum_by(step, own, steps)
                saved[:, column] = sum_by(ends.part, own, len(ends.timeline))[parts]
                ceiling[:, column] = np.inf if ahead is None else ends.gained_by_part(ahead[:, at])
        column_of = [index if make else 0 for index, make in enumerate(changes)]
        leads = Leads(
            ends.timeline[parts], ends.step_index[ends.last[parts]], saved[:, column_of], ceiling[:, column_of]
        )
        return Replayed(
            SavedByStep(ends.step_index[first_by(step, steps)], by_step[:, column_of]),
            leads,
            HostLimits(np.arange(self._timelines), limits[:, column_of]),
            int(self._is_cut),
        )

    def moved(self, changes: Sequence[Change]) -> tuple[Array, Array]:
        """By vertex and change: how much later it starts, and ends."""
        begins = np.zeros((self.vertices, len(changes)))
        ends = self._shifts(np.arange(self.vertices), *self._stacked_changes(changes), begins=begins)[0]
        return begins[self._place[:-1]], ends

    def _host_limit_ns(self, change: Change) -> Array:
        timeline, waited = self._loader_waits
        freed = np.bincount(timeline, waited * change.freed[self.vertices - len(waited) :], self._timelines)
        limit: Array = self._host_slack + freed - np.bincount(self._host_timeline, change.host_longer, self._timelines)
        return limit

    def _stacked_changes(self, made: Sequence[Change]) -> tuple[Array, Array, Array, Array | None, Array | None]:
        longer, later = (self._stacked([getattr(c, key) for c in made]) for key in ("longer", "later"))
        freed, alone = (
            self._stacked(own) if any(column.any() for column in own) else None
            for own in ([c.freed for c in made], [c.alone for c in made])
        )
        host = np.stack([self._since_last_wait(change.host_longer) for change in made], axis=1)
        return longer, later, host, freed, alone

    def _stacked(self, columns: Sequence[Array]) -> Array:
        stacked = np.zeros((len(self._order), len(columns)), columns[0].dtype)
        for index, column in enumerate(columns):
            if np.count_nonzero(changed := column != 0) > _SPARSE * len(column):
                stacked[:, index] = column[self._order]
            else:
                rows = np.flatnonzero(changed)
                stacked[self._place[rows], index] = column[rows]
        return stacked

    def _since_last_wait(self, host_longer: Array) -> Array:
        total = np.concatenate([[0], np.cumsum(host_longer, dtype=float)])
        since = total[1:] - total[self.host_order.anchor + 1]
        in_rounds: Array = since[self._host_rows]
        return in_rounds

    def _shifts(
        self,
        wanted: Array,
        longer: Array,
        later: Array,
        host: Array,
        freed: Array | None,
        alone: Array | None,
        head_start: float = 0,
        begins: Array | None = None,
    ) -> tuple[Array, Array]:
        """How much later the wanted vertices end, and each timeline's window starts. It fills in `begins`."""
        width = longer.shape[1]
        # Two last rows are for _AS_RECORDED and NONE.
        shifts, arrivals = np.zeros((len(longer) + 2, width)), np.full((self._collectives, width), -np.inf)
        shifts[NONE] = -head_start
        cells, columns, first = arrivals.reshape(-1), np.arange(width), self._first
        starts, firsts = np.zeros((self._timelines, width)), pairwise(np.searchsorted(first, self._bounds).tolist())
        rounds = zip(
            pairwise(self._bounds.tolist()),
            firsts,
            self._host,
            self._members,
            self._released,
            *self._others,
            strict=True,
        )
        for (low, high), (a, b), launches, members, releases, *others in rounds:
            np.subtract(shifts.take(self._after[low:high], axis=0), self._slack[low:high], out=shifts[low:high])
            for places, after, slack, _ in filter(None, others):
                _put_rows(shifts, places, np.maximum(shifts.take(places, axis=0), shifts.take(after, axis=0) - slack))
            if freed is not None:
                shifts[low:high][freed[low:high]] = -np.inf
            if launches:
                places, after, slack, rows = launches
                launched = shifts.take(after, axis=0) + host[rows] - slack
                _put_rows(shifts, places, np.maximum(shifts.take(places, axis=0), launched))
            shifts[low:high] += later[low:high]
            if begins is not None:
                begins[low:high] = shifts[low:high]
            if a < b:
                starts[self._opened[a:b]] = shifts[first[a:b]]
            if members:
                places, joined, early, _ = members
                arrived = shifts.take(places, axis=0) - early
                np.maximum.at(cells, (joined[:, None] * width + columns).ravel(), arrived.ravel())
            shifts[low:high] += longer[low:high]
            if releases:
                released, collective, waited = releases
                ended = arrivals.take(collective, axis=0) + longer.take(released, axis=0)
                if alone is not None:
                    ended = np.where(alone[released], shifts[released] - waited, ended)
                _put_rows(shifts, released, ended)
        return shifts[self._place[wanted]], starts
