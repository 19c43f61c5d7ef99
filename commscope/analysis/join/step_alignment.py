"""Lines the ranks' steps up by time, where their numbers do not say which are the same step.

An idle vLLM rank runs dummy batches that it does not count, and ranks may start counting at different times.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
from msgspec import Struct

from commscope.analysis.join.clocks import Clocks
from commscope.analysis.join.matching.collectives import Matching
from commscope.analysis.join.run_tables import RunTables, StepIndex
from commscope.columnar.groupby import (
    NONE,
    Array,
    count_by,
    distinct,
    first_by,
    gather,
    group_ids,
    max_by,
    min_by,
    ordinals,
)
from commscope.model.vocabulary import BARRIER

_FEW = 0.05  # of the events; so many are unmatched at the edges of any capture
_MOST_REFERENCES = 8  # ranks whose steps are taken to fill the holes in the others'
_MOST_APART = 0.5  # of a step; two clocks that one host keeps are never so far apart


Joined = TypeVar("Joined")


class Fit(Struct, frozen=True):
    """How well the collectives match, with the steps lined up in one way."""

    misfits: int
    events: int
    clocks: Clocks

    @staticmethod
    def of(run: RunTables, matching: Matching) -> Fit:
        return Fit(_misfits(run, matching) if _may_differ(run) else 0, len(matching.match), matching.clocks)

    @staticmethod
    def added(fits: Sequence[Fit]) -> Fit:
        """With the clocks that tie most ranks together, from as near the middle as can be."""
        middle_first = sorted(range(len(fits)), key=lambda index: abs(2 * index + 1 - len(fits)))
        clocks = min((fits[index].clocks for index in middle_first), key=lambda own: len(distinct(own.island)))
        return Fit(sum(fit.misfits for fit in fits), sum(fit.events for fit in fits), clocks)


def with_steps_aligned(run: RunTables, join: Callable[[RunTables], tuple[Joined, Fit]]) -> Joined:
    """By time only if that leaves clearly fewer events unmatched, or matched in a way that cannot be."""
    best, fit = join(run)
    allowed = fit.misfits - _FEW * fit.events
    tried = [run.by_rank_step.step_index]
    for clocks in (None, fit.clocks):
        if allowed <= 0:
            break
        step_index = _steps_by_time(run, clocks)
        if any(np.array_equal(step_index, each) for each in tried):
            continue
        tried.append(step_index)
        joined, fit = join(replace(run, steps=StepIndex.of(run.tables.rank_steps, step_index, True)))
        if fit.misfits < allowed:
            best, allowed = joined, fit.misfits
    return best


def _may_differ(run: RunTables) -> bool:
    return run.step_count > 1 and len({timeline.job for timeline in run.numbering.timelines}) == 1


def _misfits(run: RunTables, matching: Matching) -> int:
    """Events that lack partners, whose partners are in another step, or whose match puts one host on two clocks."""
    rows = np.flatnonzero((matching.match >= 0) & (run.by_comm.step_index >= 0))
    ids, count = group_ids(matching.match[rows])
    step_index = run.by_comm.step_index[rows]
    astray = (min_by(ids, step_index, count) != max_by(ids, step_index, count))[ids]
    members = gather(matching.membership.recorded, matching.group[rows])
    astray |= (count_by(ids, count)[ids] < members) & (run.tables.comms.op[rows] <= BARRIER)
    host, offset, steps = run.hosts.codes, matching.clocks.offset_ns, run.by_rank_step.step_index >= 0
    ids, count = group_ids(host, matching.clocks.island)
    apart = (max_by(ids, offset, count) - min_by(ids, offset, count))[ids] * (host >= 0)
    astray |= (apart > _MOST_APART * np.median(run.tables.rank_steps.window_ns[steps]))[run.by_comm.rank_index[rows]]
    return int(np.count_nonzero(astray) + np.count_nonzero(matching.match < 0))


def _steps_by_time(run: RunTables, clocks: Clocks | None) -> Array:
    """By rank step: the step of the rank with the most steps in which its middle lies. With no clocks, as recorded."""
    table, rows = run.tables.rank_steps, np.flatnonzero(run.by_rank_step.step_index >= 0)
    rank_index, length = run.by_rank_step.rank_index[rows], table.window_ns[rows]
    start = clocks.align(rank_index, table.start_ns[rows]) if clocks else table.start_ns[rows]
    leader = np.full(len(rows), NONE)
    for _ in range(_MOST_REFERENCES):
        if not len(open_ := np.flatnonzero(leader < 0)):
            break
        own = open_[rank_index[open_] == np.argmax(count_by(rank_index[open_], 1))]
        own, middle = own[np.argsort(start[own], kind="stable")], (start + length // 2)[open_]
        found = gather(own, np.searchsorted(start[own], middle, "right") - 1)
        found[(middle > (start + length)[found]) | (ordinals(found, rank_index[open_]) > 0)] = NONE
        leader[open_], leader[own] = found, own
    leader = np.where(leader < 0, np.arange(len(rows)), leader)
    ids, count = group_ids(leader)
    step_index = np.full(len(table), NONE, np.int32)
    step_index[rows] = np.argsort(np.argsort(start[leader[first_by(ids, count)]], kind="stable"))[ids]
    return step_index
