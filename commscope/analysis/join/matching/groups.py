"""Which group each communication event belongs to, as far as the trace says."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from commscope.analysis.join.run_tables import RunTables
from commscope.columnar.columns import Labels
from commscope.columnar.groupby import NONE, Array, count_by, first_by, gather
from commscope.model.trace import Group

ASSUMED = "(all ranks)"
"""The group of events that name none, in a run that lists none."""


class Membership(Struct, frozen=True):
    groups: list[Group]
    group: Array  # by event: index into `groups`, or NONE if its rank is in several and it names none
    sizes: Array  # by group: NONE if the members are not listed
    recorded: Array  # by group: how many listed members have a trace
    # Each rank's candidates, sorted by rank: one group for each distinct set of two or more ranks.
    candidate_rank_index: Array
    candidate_group: Array

    @property
    def assumed(self) -> int:
        return len(self.groups) - 1

    def labels(self, group: Array) -> Labels:
        return Labels(np.where(group == self.assumed, NONE, group), [group.name for group in self.groups])


def recorded_members(run: RunTables, ranks: Sequence[int]) -> Array:
    listed = np.arange(ranks.start, ranks.stop, ranks.step) if isinstance(ranks, range) else np.array(ranks, np.int64)
    members = np.searchsorted(run.ranks, listed).clip(max=len(run.ranks) - 1)
    found: Array = members[run.ranks[members] == listed]
    return found


def resolve_groups(run: RunTables) -> Membership:
    named = run.tables.comms.group
    known = {**{name: Group(name) for name in named.values}, **run.numbering.groups}
    groups = [*(known[name] for name in sorted(known)), Group(ASSUMED)]
    index = {group.name: number for number, group in enumerate(groups[:-1])}
    group = named.map(index.__getitem__, dtype=np.int32)
    sizes = np.array([len(group.ranks) or NONE for group in groups])
    members = [recorded_members(run, group.ranks) if group.ranks else np.zeros(0, np.int64) for group in groups]
    recorded = np.array([len(found) for found in members])

    distinct = {groups[number].ranks: number for number in reversed(range(len(groups))) if sizes[number] > 1}
    chosen = list(distinct.values()) if np.any(group < 0) else []
    rank_index = np.concatenate([members[-1], *(members[number] for number in chosen)])
    order = np.argsort(rank_index, kind="stable")
    rank_index, candidate = rank_index[order], np.repeat(np.array(chosen, np.int32), recorded[chosen])[order]
    choices = count_by(rank_index, len(run.ranks))
    default = np.where(choices > 1, NONE, gather(candidate, first_by(rank_index, len(run.ranks)), len(groups) - 1))
    group = np.where(group >= 0, group, default[run.by_comm.rank_index]).astype(np.int32)
    return Membership(groups, group, sizes, recorded, rank_index, candidate)
