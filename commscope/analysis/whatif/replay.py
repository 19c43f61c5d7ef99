"""Replays the dependency graph with some durations changed.

It works in shifts from the recorded times, so clock errors do not add up. A node starts when its dependencies have
ended, it has been launched and the rest of its gap has passed. A collective ends a transfer after its last member has
started. The host goes on when it has come to its wait and the awaited work has ended.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from commscope.analysis.join.run_tables import RunTables
from commscope.analysis.whatif.graph import Edges, ReplayGraph
from commscope.analysis.whatif.leads import final_ceilings
from commscope.analysis.whatif.step_ends import StepEnds
from commscope.analysis.whatif.topological_rounds import schedule
from commscope.columnar.groupby import NONE, Array, distinct, first_by, group_ids, max_by, order_by, sum_by

_MOST_CELLS = 8_000_000  # vertices times the changes that are replayed at once; it bounds the memory
_SPARSE = 0.25  # of the vertices; a change to fewer is quicker to scatter than to gather
_AS_RECORDED = -2  # as a source: unlike NONE, it does not move with a head start


@dataclass(frozen=True)
class Change:
    """What to add, in nanoseconds."""

    longer: Array  # by vertex: to its duration
    later: Array  # by vertex: to the gap before it
    host_longer: Array  # by row of the graph's `host_order`: to the host's time since the row before
    freed: Array  # by vertex: it no longer waits for what it depends on, but only for the host
    alone: Array  # by vertex: it no longer waits for the other members of its collective

    @staticmethod
    def none(vertices: int, host_rows: int) -> Change:
        longer, later = np.zeros((2, vertices), np.float32)
        return Change(longer, later, np.zeros(host_rows, np.float32), *np.zeros((2, vertices), bool))


MakeChange = Callable[[], Change]
"""Changes are large, so each is made only when its turn comes."""

_Round = tuple[Array, Array, Array, slice] | None  # targets, sources, slacks, and their rows in order of target


@dataclass(frozen=True)
class Saving:
    """Means over ranks."""

    window_ns: int
    step_ns: int
    is_cut: bool  # some timeline was replayed in parts
    ceiling_ns: float = np.inf  # of `window_ns`, with whatever earlier slices of the run saved

    def beyond(self, other: Saving) -> Saving:
        window_ns, step_ns = self.window_ns - other.window_ns, self.step_ns - other.step_ns
        return Saving(window_ns, step_ns, self.is_cut, self.ceiling_ns - other.window_ns)


class Replay:
    """Inside, vertices are renumbered in the order of their rounds, which makes each round a slice.

    The graph is as large again, so it is not kept.
    """

    def __init__(self, run: RunTables, graph: ReplayGraph) -> None:
        nodes, count = run.tables.nodes, len(graph.after)
        self.host_order, self._is_cut, self.vertices = graph.host_order, graph.is_cut, count
        self._collectives, self._parts, self._ranks = graph.collectives, len(graph.finish), max(run.exposed_ranks, 1)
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
        self._released = [(place[own], graph.collective[own], graph.early_ns[own, None]) for _, own in rounds]
        del rounds
        members = np.flatnonzero(graph.collective >= 0)
        self._members = self._by_round(members, graph.collective[members], graph.early_ns[members])
        self._after, self._slack = place[graph.after[self._order]], graph.slack_ns[self._order, None]
        self._after[place[graph.batches]] = _AS_RECORDED
        self._others = [self._by_round(e.target, place[e.source], e.slack_ns) for e in graph.others]
        self._host = self._by_round(graph.host.target, place[graph.host.source], graph.host.slack_ns)
        self._host_rows = order_by(place[graph.host.target])

        first = first_by(run.tables.rank_steps.timeline[nodes.rank_step], len(run.numbering.timelines))
        self._first = first[(first >= 0) & run.by_timeline.has_exposure & (run.own_steps is None or run.own_steps[0])]
        # A part can end only with a node that no later node of its own is sure to wait for.
        after, part, ends = graph.after[: len(nodes)], graph.part, graph.end_ns
        is_last = run.by_rank_step.has_exposure[nodes.rank_step]
        is_last[
            after[(after >= 0) & (part[after] == part) & (ends[after] <= ends) & (graph.slack_ns[: len(nodes)] == 0)]
        ] = False
        rows = np.flatnonzero(is_last)
        finish, finishes = graph.finish[part[rows]], len(graph.finish)
        self._last = place[rows], finish, ends[rows] - max_by(finish, ends[rows], finishes)[finish]
        parts = distinct(part[rows])
        self._finishes = graph.finish[parts]
        self._timelines: tuple[Array, int] | None = None  # of the parts, if a data loader may set them a ceiling
        if len(graph.batches) and (graph.is_cut or run.own_steps is not None):
            timeline = run.tables.rank_steps.timeline[nodes.rank_step[rows]]
            self._timelines = group_ids(max_by(part[rows], timeline, finishes)[parts])
        self._steps = StepEnds.of(run, graph, place)

    def _by_round(self, vertices: Array, keys: Array, ns: Array) -> list[_Round]:
        places = self._place[vertices]
        rows = order_by(places)
        places, keys, ns = places[rows], keys[rows], ns[rows, None]
        bounds = np.searchsorted(places, self._bounds).tolist()
        return [(places[a:b], keys[a:b], ns[a:b], slice(a, b)) if a < b else None for a, b in pairwise(bounds)]

    def savings(self, changes: Sequence[MakeChange]) -> list[Saving]:
        together = max(_MOST_CELLS // max(len(self._order), 1), 1)
        savings: list[Saving] = []
        for index in range(0, len(changes), together):
            made = [make() for make in changes[index : index + together]]
            longer, later = (self._stacked([getattr(c, key) for c in made]) for key in ("longer", "later"))
            freed, alone = (
                self._stacked(own) if any(column.any() for column in own) else None
                for own in ([c.freed for c in made], [c.alone for c in made])
            )
            host = np.stack([self._since_last_wait(change.host_longer) for change in made], axis=1)
            del made
            ends, starts = self._shifts(longer, later, host, freed, alone)
            ahead = self._shifts(longer, later, host, freed, alone, np.inf)[0] if self._timelines else None
            savings += (
                self._saving(ends[:, column], start, None if ahead is None else ahead[:, column])
                for column, start in enumerate(starts.sum(axis=0))
            )
        return savings

    def _saving(self, shifts: Array, start_ns: float, after_head_start: Array | None) -> Saving:
        saved, ceiling = self._saved_by_part(shifts), np.inf
        if self._timelines and after_head_start is not None:
            timeline, count = self._timelines
            ceilings = final_ceilings(timeline, saved, self._saved_by_part(after_head_start), count)
            saved, ceiling = np.minimum(sum_by(timeline, saved, count), ceilings), start_ns + ceilings.sum()
        total = start_ns + saved.sum()
        step_ns = self._steps.saving_ns(shifts, total, ceiling)
        return Saving(round(total / self._ranks), step_ns, self._is_cut, ceiling / self._ranks)

    def _saved_by_part(self, shifts: Array) -> Array:
        places, finish, lead = self._last
        return -max_by(finish, lead + shifts[places], self._parts)[self._finishes]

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
        self, longer: Array, later: Array, host: Array, freed: Array | None, alone: Array | None, head_start: float = 0
    ) -> tuple[Array, Array]:
        """How much later each vertex ends, and each window starts. Two last rows are for _AS_RECORDED and NONE."""
        width = longer.shape[1]
        shifts, arrivals = np.zeros((len(longer) + 2, width)), np.full((self._collectives, width), -np.inf)
        shifts[NONE] = -head_start
        cells, columns, first = arrivals.reshape(-1), np.arange(width), np.sort(self._place[self._first])
        starts, firsts = np.zeros((len(first), width)), pairwise(np.searchsorted(first, self._bounds).tolist())
        rounds = zip(
            pairwise(self._bounds.tolist()),
            firsts,
            self._host,
            self._members,
            self._released,
            *self._others,
            strict=True,
        )
        for (low, high), (a, b), launches, members, (released, collective, waited), *others in rounds:
            shifts[low:high] = shifts.take(self._after[low:high], axis=0) - self._slack[low:high]
            for places, after, slack, _ in filter(None, others):
                shifts[places] = np.maximum(shifts.take(places, axis=0), shifts.take(after, axis=0) - slack)
            if freed is not None:
                shifts[low:high][freed[low:high]] = -np.inf
            if launches:
                places, after, slack, rows = launches
                launched = shifts.take(after, axis=0) + host[rows] - slack
                shifts[places] = np.maximum(shifts.take(places, axis=0), launched)
            shifts[low:high] += later[low:high]
            if a < b:
                starts[a:b] = shifts[first[a:b]]
            if members:
                places, joined, early, _ = members
                arrived = shifts.take(places, axis=0) - early
                np.maximum.at(cells, (joined[:, None] * width + columns).ravel(), arrived.ravel())
            shifts[low:high] += longer[low:high]
            if len(released):
                ended = arrivals.take(collective, axis=0) + longer.take(released, axis=0)
                if alone is not None:
                    ended = np.where(alone[released], shifts[released] - waited, ended)
                shifts[released] = ended
        return shifts, starts
