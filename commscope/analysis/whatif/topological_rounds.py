"""Orders the dependency graph into rounds, so that a replay can do each round at once."""

from collections import defaultdict

import numpy as np

from commscope.columnar.groupby import Array, count_by, distinct, order_by, spans_of

Rounds = list[tuple[Array, Array]]
_FEW_VERTICES = 60_000  # such a graph is deep and narrow, and a plain loop is quicker than numpy on each round


class _Index:
    """The rows that hold each key."""

    def __init__(self, keys: Array, rows: Array, count: int) -> None:
        self._rows = rows.astype(np.int32, copy=False)[order_by(keys)]
        self._sizes = count_by(keys, count).astype(np.int32)
        self._begins = np.cumsum(self._sizes, dtype=np.int32) - self._sizes

    def __getitem__(self, keys: Array) -> Array:
        """As indexes of the machine's width, which numpy need not convert on each use."""
        return self._rows[spans_of(self._begins[keys], self._sizes[keys])].astype(np.intp)


def _count_down(waiting: Array, keys: Array) -> Array:
    """The keys that reach zero."""
    np.subtract.at(waiting, keys, waiting.dtype.type(1))
    return distinct(keys[waiting[keys] == 0])


def schedule(targets: Array, sources: Array, collective: Array, held: Array, collectives: int) -> Rounds:
    """Rounds of the vertices that can start, and then of the held members whose collectives those complete."""
    graph = (targets, sources, collective, held, collectives)
    return (len(held) <= _FEW_VERTICES and _one_by_one(*graph)) or _round_by_round(*graph)


def _one_by_one(targets: Array, sources: Array, collective: Array, held: Array, collectives: int) -> Rounds | None:
    """None if timing implied a cycle."""
    followers: list[list[int]] = [[] for _ in held]
    for source, target in zip(sources.tolist(), targets.tolist(), strict=True):
        followers[source].append(target)
    blockers, absent = (
        count_by(targets, len(held)).tolist(),
        count_by(collective[collective >= 0], collectives).tolist(),
    )
    joins, waits = collective.tolist(), held.tolist()
    waiting: dict[int, list[int]] = defaultdict(list)
    ready, rounds, left = [vertex for vertex, count in enumerate(blockers) if not count], [], len(held)
    while ready:
        ended: list[int] = []
        released: list[int] = []
        following = []
        for vertex in ready:
            (waiting[joins[vertex]] if waits[vertex] else ended).append(vertex)
            if joins[vertex] >= 0:
                absent[joins[vertex]] -= 1
                released += [] if absent[joins[vertex]] else waiting.pop(joins[vertex], [])
        for vertex in ended + released:
            for follower in followers[vertex]:
                blockers[follower] -= 1
                if not blockers[follower]:
                    following.append(follower)
        rounds.append((np.array(ready, np.int32), np.array(released, np.int32)))
        ready, left = following, left - len(ended) - len(released)
    return None if left else rounds


def _round_by_round(targets: Array, sources: Array, collective: Array, held: Array, collectives: int) -> Rounds:
    count, held = len(held), held.copy()
    followers, blockers = _Index(sources, targets, count), count_by(targets, count).astype(np.int32)
    members = _Index(collective[held], np.flatnonzero(held), collectives)
    absent = count_by(collective[collective >= 0], collectives)
    started = np.zeros(count, bool)
    ready: Array = np.flatnonzero(blockers == 0)
    rounds, left = [], count
    while left:
        started[ready] = True
        collective_ids = collective[ready]
        joined = collective_ids[collective_ids >= 0]
        released = members[_count_down(absent, joined)] if len(joined) else ready[:0]
        if not len(ready):
            # Timing implied a cycle. Those stuck go on without the members that are still to come.
            released = np.flatnonzero(started & held & (absent[collective] > 0))
            held[~started & np.isin(collective, collective[released])] = False
            absent[collective[released]] = 0
            if not len(released):  # a cycle through no collective: its first node goes regardless
                ready = np.flatnonzero(~started)[:1]
                blockers[ready] = 0
                continue
        ended = np.concatenate([ready[~held[ready]], released])
        rounds.append((ready.astype(np.int32), released.astype(np.int32)))
        ready, left = _count_down(blockers, followers[ended]), left - len(ended)
    return rounds
