"""Orders the dependency graph into rounds, so that a replay can do each round at once."""

import numpy as np

from commscope.arrays import Array, count_by, distinct, spans_of


class _Index:
    """The rows that hold each key."""

    def __init__(self, keys: Array, rows: Array, count: int) -> None:
        self._rows = rows[np.argsort(keys, kind="stable")].astype(np.int32)
        self._sizes = count_by(keys, count).astype(np.int32)
        self._begins = np.cumsum(self._sizes, dtype=np.int32) - self._sizes

    def __getitem__(self, keys: Array) -> Array:
        rows: Array = self._rows[spans_of(self._begins[keys], self._sizes[keys])]
        return rows


def _count_down(waiting: Array, keys: Array) -> Array:
    """The keys that reach zero."""
    np.subtract.at(waiting, keys, 1)
    return distinct(keys[waiting[keys] == 0])


def schedule(after: Array, meeting: Array, held: Array, meetings: int) -> list[tuple[Array, Array]]:
    """Rounds of the nodes that can start, and then of the held members whose meetings those complete."""
    count, held = len(after), held.copy()
    waiter, column = np.nonzero(after >= 0)
    followers, blockers = _Index(after[waiter, column], waiter, count), count_by(waiter, count)
    del waiter, column
    members = _Index(meeting[held], np.flatnonzero(held), meetings)
    absent = count_by(meeting[meeting >= 0], meetings)
    started = np.zeros(count, bool)
    ready: Array = np.flatnonzero(blockers == 0).astype(np.int32)
    rounds, left = [], count
    while left:
        started[ready] = True
        met = meeting[ready]
        released = members[_count_down(absent, met[met >= 0])]
        if not len(ready):
            # Timing implied a cycle. Those stuck go on without the members that are still to come.
            released = np.flatnonzero(started & held & (absent[meeting] > 0))
            held[~started & np.isin(meeting, meeting[released])] = False
            absent[meeting[released]] = 0
            if not len(released):  # a cycle through no meeting: its first node goes regardless
                ready = np.flatnonzero(~started)[:1]
                blockers[ready] = 0
                continue
        ended = np.concatenate([ready[~held[ready]], released])
        rounds.append((ready, released))
        ready, left = _count_down(blockers, followers[ended]), left - len(ended)
    return rounds
