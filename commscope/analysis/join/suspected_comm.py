"""The net under the kernel rules: costly "compute" that is named like a collective, called as one, or ends like one."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from commscope.analysis.join.clocks import SIGMAS, Clocks
from commscope.analysis.join.matching.by_end_time import JITTER_NS
from commscope.analysis.join.run_tables import RunTables
from commscope.analysis.reduce.unknown_kernels import MOST_SAMPLED_RANKS
from commscope.columnar.groupby import (
    Array,
    count_by,
    group_ids,
    max_by,
    median_by,
    min_by,
    order_by,
    run_starts,
    sum_by,
)
from commscope.model.codes import NoteCode
from commscope.model.kernels.classify import Rule, function_name
from commscope.model.kernels.spelling import spelled_like_collective, spelled_like_compute
from commscope.model.notes import Note, noted
from commscope.model.vocabulary import OPS, UNKNOWN_OP
from commscope.result.units import percent, shorten

_COSTLY = 0.01  # of the window, for all suspects together
_MINOR = 0.001  # of the window; a lesser kernel is not worth naming
_NEARLY_ALWAYS = 0.9  # of a kernel's runs
_MOSTLY = 0.75  # of its runs must end with another rank's; the rest may lack a traced partner
_LEAST_LATE_RUNS = 4  # fewer can end together by chance
_LATE_BY_CHANCE = 0.02  # of its common ends; a long and a short run of one kernel may happen to end together
_LATE_SHARE = 0.2  # of the longest run, for a rank to have started late; real compute varies less
_TOGETHER = 10  # the ends lie within 1 in so many of the spread of the starts
_MOST_NAMED = 3  # in a note
_NAME_LENGTH = 80


class Suspect(Struct, frozen=True):
    name: str
    op: int
    share: float  # of the window, in which it ran alone
    signs: Sequence[str]
    is_sure: bool

    @property
    def rule(self) -> Rule:
        return Rule(f"^{re.escape(self.name)}$", "comm", name="inferred", op=OPS[self.op])


def find_suspects(run: RunTables, clocks: Clocks) -> list[Suspect]:
    """Costliest first. It is sure of a call's only kernel, and of one that shows two signs, unless it computes too."""
    totals, window = run.tables.kernels, max(run.window_ns * run.exposed_ranks, 1)
    if run.numbering.world_size == 1:
        return []
    name, count = totals.name.codes, len(totals.name.values)
    share, runs = sum_by(name, totals.alone_ns.astype(float), count) / window, sum_by(name, totals.count, count)
    called, sole = (sum_by(name, column, count) >= _NEARLY_ALWAYS * runs for column in (totals.called, totals.sole))
    called_op, together = max_by(name, totals.op, count), _ends_together(run, clocks)
    suspects = []
    for code in np.flatnonzero(share >= _MINOR).tolist():
        text = totals.name.values[code]
        spelled, computes = spelled_like_collective(text), spelled_like_compute(text)
        tests = {
            "is named like a collective": spelled is not None,
            "is launched by a call to a collective": called[code] and not computes,
            "ends together on several ranks however late each starts": text in together,
        }
        if signs := [sign for sign, holds in tests.items() if holds]:
            op = int(called_op[code]) if called[code] else UNKNOWN_OP
            is_sure = bool(not computes and (sole[code] or len(signs) > 1))
            suspects.append(
                Suspect(text, spelled if op == UNKNOWN_OP and spelled is not None else op, share[code], signs, is_sure)
            )
    suspects.sort(key=lambda suspect: (-suspect.share, suspect.name))
    return suspects if sum(suspect.share for suspect in suspects) >= _COSTLY else []


def _ends_together(run: RunTables, clocks: Clocks) -> set[str]:
    runs = run.tables.kernel_runs
    runs = runs.take(run.by_rank_step.rank_index[runs.rank_step] < MOST_SAMPLED_RANKS)
    rank_index, name, names = run.by_rank_step.rank_index[runs.rank_step], runs.name.codes, len(runs.name.values)
    same, count = group_ids(name, run.by_rank_step.step_index[runs.rank_step], runs.number)
    start = clocks.align(rank_index, runs.start_ns)
    end = start + runs.duration_ns
    if np.any(clocks.island != clocks.island[0]) and np.any(end - min_by(same, end, count)[same] > JITTER_NS):
        # Between clocks that nothing ties, a steady lead says nothing. Only how it varies is left.
        own, series = group_ids(name, clocks.island[rank_index])
        start, end = (t - median_by(own, t - median_by(same, t, count)[same], series)[own] for t in (start, end))
    order = order_by(same, end)
    start, end, same, name, took = (column[order] for column in (start, end, same, name, runs.duration_ns))
    tolerance = JITTER_NS + SIGMAS * int(np.median(clocks.error_ns))
    cluster = np.cumsum(run_starts(same) | (np.diff(end, prepend=0) > tolerance)) - 1
    count = int(cluster.max(initial=-1)) + 1
    starts, ends = (max_by(cluster, times, count) - min_by(cluster, times, count) for times in (start, end))
    is_late = starts > np.maximum(np.maximum(_TOGETHER * ends, JITTER_NS), _LATE_SHARE * max_by(cluster, took, count))
    is_shared, own_name = count_by(cluster, count) > 1, name[run_starts(cluster)]
    shared = sum_by(name, is_shared[cluster], names) >= _MOSTLY * count_by(name, names)
    by_chance = _LATE_BY_CHANCE * count_by(own_name[is_shared], names)
    late = count_by(own_name[is_late], names) >= np.maximum(by_chance, _LEAST_LATE_RUNS)
    return {runs.name.values[code] for code in np.flatnonzero(shared & late).tolist()}


def suspected_ns(run: RunTables, suspects: Sequence[Suspect]) -> Array:
    """By rank step: how much more would be exposed if the suspects were communication."""
    totals, names = run.tables.kernels, {suspect.name for suspect in suspects}
    return sum_by(totals.rank_step, totals.alone_ns * totals.name.test(names.__contains__), len(run.tables.rank_steps))


def _listed(suspects: Sequence[Suspect], flag: str) -> tuple[str, str]:
    """What was seen, and the flags that would settle it."""
    named = {shorten(function_name(suspect.name), _NAME_LENGTH): suspect for suspect in reversed(suspects)}
    first = list(reversed(named.items()))[:_MOST_NAMED]
    seen = "; ".join(f"{name} {' and '.join(suspect.signs)}" for name, suspect in first)
    patterns = (re.escape(name.rpartition("::")[2].rstrip("…")) for name, _ in first)
    return seen + ("; and others" if len(named) > _MOST_NAMED else ""), f"{flag} {shlex.quote('|'.join(patterns))}"


def suspicion_note(suspects: Sequence[Suspect]) -> Note:
    seen, flag = _listed(suspects, "--comm")
    message = (
        f"Up to {percent(sum(suspect.share for suspect in suspects))} of the time may be exposed communication that "
        f"counts as compute: {seen}. If it is, give {flag}; if not, the same with --compute."
    )
    return noted(NoteCode.SUSPECTED_COMM, message, len(suspects))


def inference_note(suspects: Sequence[Suspect]) -> Note:
    seen, flag = _listed(suspects, "--compute")
    message = f"Kernels that no rule knows count as communication: {seen}. To undo that, give {flag}."
    return noted(NoteCode.INFERRED_COMM, message, len(suspects))
