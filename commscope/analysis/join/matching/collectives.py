"""Matches each collective across ranks: by sequence number, else by order, else by which ends coincide.

A match by order must also be possible in time. What cannot be matched is left alone and counted.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product

import numpy as np
from msgspec import Struct

from commscope.analysis.join.clocks import SIGMAS, Clocks, fit_clocks
from commscope.analysis.join.matching.by_end_time import JITTER_NS, TIGHT, VERY_TIGHT, match_by_ends
from commscope.analysis.join.matching.groups import Membership, resolve_groups
from commscope.analysis.join.matching.groups_by_thread import groups_of_threads
from commscope.analysis.join.run_tables import RunTables
from commscope.columnar.groupby import NONE, Array, count_by, distinct, group_ids, max_by, min_by, ordinals, sum_by
from commscope.model.vocabulary import ALL_TO_ALL, BARRIER, OPS, P2P, POINT_TO_POINT, RECV, SEND, SEND_RECV

_CLOCK_TOLERANCE_NS = 50_000  # what aligned clocks may be off beyond their measured error
_MOST_CLOCK_ERROR_NS = 1_000_000  # a larger measured error comes from wrong matches, and must not excuse them
_MOST_GUESSES = 5  # each costs two fits of the clocks
_MOST_CAPTURES_APART = 16  # likewise; later captures share one fit
_MOST_MISFITS = 0.25  # of an operation's collectives; with more, the ranks are not one group
_ENOUGH_MATCHED = 0.5  # of the events; with fewer, other clock offsets are tried
_LEAST_COINCIDENCES = 4  # an offset can make fewer collectives coincide by chance


class Matching(Struct, frozen=True):
    match: Array  # by communication event; NONE if unmatched. The numbers are not dense
    group: Array  # by event: index into membership.groups, or NONE
    membership: Membership
    clocks: Clocks


class _Matcher:
    def __init__(self, run: RunTables) -> None:
        self.run, self.comms, self.membership = run, run.tables.comms, resolve_groups(run)
        self.group, in_doubt = groups_of_threads(run, self.membership)
        self.match = np.full(len(self.comms), NONE, np.int64)
        self.is_pair = np.isin(self.comms.op, POINT_TO_POINT)
        alone = (self.comms.group_size == 1) | ((self.membership.sizes[self.group] == 1) & (self.group >= 0))
        self.eligible = (self.comms.direction != P2P) & ~alone & ~in_doubt & (len(run.ranks) > 1)

    def accept(self, rows: Array, ids: Array, count: int) -> None:
        """Takes these groups of rows as matches, where they have two or more members."""
        shared = count_by(ids, count)[ids] > 1
        self.match[rows[shared]] = ids[shared] + self.match.max(initial=NONE) + 1

    def sameness(self, rows: Array) -> Array:
        """What members of one collective agree on. The ranks of an all-to-all may differ in size."""
        comms = self.comms
        op = np.where(self.is_pair[rows], SEND_RECV, comms.op[rows])
        size = np.where((op == ALL_TO_ALL) | self.is_pair[rows], NONE, comms.bytes[rows])
        return group_ids(op, comms.phase.codes[rows], size)[0]

    def by_sequence(self) -> None:
        rows = np.flatnonzero(self.eligible & (self.comms.seq >= 0) & (self.comms.group.codes >= 0))
        key, _ = group_ids(self.group[rows], self.comms.seq[rows], self.is_pair[rows])
        rank_index, step_index = self.run.by_comm.rank_index[rows], self.run.by_comm.step_index[rows]
        count = group_ids(key, rank_index)[1]
        if count < len(rows):  # the numbers restart: with each step, or else with each capture
            key, _ = group_ids(key, step_index)
            key, _ = group_ids(key, ordinals(key, rank_index))
        count = int(key.max(initial=NONE)) + 1
        op = np.where(self.is_pair[rows], SEND_RECV, self.comms.op[rows])
        agreed = (min_by(key, op, count) == max_by(key, op, count))[key]
        self.accept(rows[agreed], key[agreed], count)
        self.eligible[rows] = False

    def queues(self, groups: Array) -> tuple[Array, Array]:
        """The rows that can be matched by order, and the queue of each: one for each step, group and kind."""
        rows = np.flatnonzero(self.eligible & (groups >= 0))
        op, group, rank = self.comms.op[rows], groups[rows], self.run.ranks[self.run.by_comm.rank_index[rows]]
        rank_sums = np.array([sum(g.ranks) if len(g.ranks) == 2 else NONE for g in self.membership.groups])[group]
        peer = np.where(
            self.comms.peer[rows] >= 0, self.comms.peer[rows], np.where(rank_sums >= 0, rank_sums - rank, NONE)
        )
        is_pair = self.is_pair[rows]
        sender = np.select([op == SEND, op == RECV, is_pair], [rank, peer, np.minimum(rank, peer)], NONE)
        receiver = np.where(is_pair, rank + peer - sender, NONE)
        capture = self.run.by_timeline.capture[self.comms.timeline[rows]]
        step_index = np.where(self.run.by_comm.step_index[rows] >= 0, self.run.by_comm.step_index[rows], -1 - capture)
        queue, _ = group_ids(group, step_index, self.sameness(rows), op == SEND_RECV, sender, receiver)
        usable = ~is_pair | (peer >= 0)
        return rows[usable], queue[usable]

    def by_order(self) -> Array:
        """Only where every member has as many in the queue: one missing event would shift all later ones."""
        rows, queue = self.queues(self.group)
        rank_index, queues = self.run.by_comm.rank_index[rows], int(queue.max(initial=NONE)) + 1
        own, count = group_ids(queue, rank_index)
        length = count_by(own, count)[own]
        even = (min_by(queue, length, queues) == max_by(queue, length, queues))[queue]
        self.accept(rows[even], *group_ids(queue[even], ordinals(own[even])))
        return rows[self.match[rows] >= 0]

    def drop_impossible(self, rows: Array, clocks: Clocks) -> None:
        """Nobody leaves a synchronising collective before all have arrived."""
        rows = rows[self.comms.op[rows] <= BARRIER]
        ids, count = group_ids(self.match[rows])
        rank_index, duration, op = self.run.by_comm.rank_index[rows], self.comms.duration_ns[rows], self.comms.op[rows]
        start = clocks.align(rank_index, self.comms.start_ns[rows])
        first_end = min_by(ids, start + duration, count)
        tolerance = _CLOCK_TOLERANCE_NS + np.minimum(
            SIGMAS * max_by(ids, clocks.error_ns[rank_index], count), _MOST_CLOCK_ERROR_NS
        )
        bad = (max_by(ids, start, count) > first_end + tolerance)[ids]
        # An assumed group may be several siblings. Then it ends about as far apart as it starts.
        assumed = self.group[rows] == self.membership.assumed
        spread = max_by(ids, start + duration, count) - first_end
        arrivals = max_by(ids, start, count) - min_by(ids, start, count)
        loose = spread > np.maximum(
            np.maximum(arrivals // TIGHT, min_by(ids, duration, count) // VERY_TIGHT), JITTER_NS
        )
        bad |= assumed & loose[ids]
        doubtful = sum_by(op[assumed], bad[assumed], len(OPS)) > _MOST_MISFITS * count_by(op[assumed], len(OPS))
        self.match[rows[bad | (assumed & doubtful[op])]] = NONE
        self.eligible &= ~((self.group == self.membership.assumed) & doubtful[self.comms.op])

    def by_ends(self, clocks: Clocks, guesses: Sequence[Array]) -> bool:
        """`guesses` are ways of giving each event a group, from which to propose clock offsets."""
        unmatched = self.eligible & (self.match < 0)
        if not unmatched.any():
            return False
        # A rank that ran a collective outside its steps was left out of the others' match by order.
        ids, count = group_ids(self.match)
        size = np.where(self.match < 0, 0, count_by(ids, count)[ids])
        recorded = np.where(
            self.group == self.membership.assumed, len(self.run.ranks), self.membership.recorded[self.group]
        )
        lacking = self.eligible & ~self.is_pair & (size < recorded) & np.isin(self.group, self.group[unmatched])
        rows = np.flatnonzero(unmatched | lacking)
        sameness = self.sameness(rows)
        found, group, spread = match_by_ends(self.run, self.membership, rows, sameness, clocks)
        if np.any(clocks.island != clocks.island[0]) and np.count_nonzero(found >= 0) < _ENOUGH_MATCHED * len(rows):
            # The clocks may be far apart, with nothing matched yet to tie them. Counting from either end of
            # the queues proposes offsets; one that makes the ends coincide is taken.
            for guess, from_end in product(guesses, (False, True)):
                other = match_by_ends(self.run, self.membership, rows, sameness, self.tentative_clocks(guess, from_end))
                matched, best = np.count_nonzero(other[0] >= 0), np.count_nonzero(found >= 0)
                if (
                    len(distinct(other[0])) >= _LEAST_COINCIDENCES
                    and other[2] < _CLOCK_TOLERANCE_NS
                    and matched >= best
                ):
                    found, group, spread = other if matched > best or other[2] < spread else (found, group, spread)
        ids, count = group_ids(found)
        found = np.where((count_by(ids, count) > max_by(ids, size[rows], count))[ids], found, NONE)
        matched_rows = rows[found >= 0]
        self.accept(matched_rows, *group_ids(found[found >= 0]))
        self.group[matched_rows] = group[found >= 0]
        return bool(len(matched_rows))

    def tentative_clocks(self, group: Array, from_end: bool) -> Clocks:
        rows, queue = self.queues(group)
        loose = np.flatnonzero(self.match[rows] < 0)[:: -1 if from_end else 1]
        rows, queue, kept = rows[loose], queue[loose], self.match.copy()
        self.accept(rows, *group_ids(queue, ordinals(queue, self.run.by_comm.rank_index[rows])))
        tentative, self.match = self.match, kept
        return fit_clocks(self.run, tentative)

    def candidate_guesses(self) -> list[Array]:
        """Events of no known group all in their rank's first candidate, then all in its second, and so on."""
        rank_index, group = self.membership.candidate_rank_index, self.membership.candidate_group
        choice, guesses = ordinals(rank_index), []
        for index in range(min(int(choice.max(initial=NONE)) + 1, _MOST_GUESSES)):
            by_rank = np.full(len(self.run.ranks), NONE, np.int32)
            by_rank[rank_index[choice == index]] = group[choice == index]
            guesses.append(np.where(self.group >= 0, self.group, by_rank[self.run.by_comm.rank_index]))
        return guesses

    def drop_impossible_in_each_capture(self, rows: Array) -> None:
        """Clocks may have been reset between captures."""
        capture = self.run.by_timeline.capture[self.comms.timeline]
        batch = np.minimum(capture, _MOST_CAPTURES_APART)
        for number in distinct(batch[rows]).tolist():
            own = fit_clocks(self.run, np.where(batch == number, self.match, NONE))
            self.drop_impossible(rows[(batch[rows] == number) & (self.match[rows] >= 0)], own)


def match_collectives(run: RunTables) -> Matching:
    matcher = _Matcher(run)
    matcher.by_sequence()
    matcher.drop_impossible_in_each_capture(matcher.by_order())
    clocks = fit_clocks(run, matcher.match)
    if matcher.by_ends(clocks, [matcher.group]):
        clocks = fit_clocks(run, matcher.match)
    if np.any(matcher.group < 0) and matcher.by_ends(clocks, matcher.candidate_guesses()):
        clocks = fit_clocks(run, matcher.match)
    return Matching(matcher.match, matcher.group, matcher.membership, clocks)
