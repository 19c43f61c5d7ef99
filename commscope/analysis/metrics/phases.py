"""Which steps run the same program, and how each counts in its phase's mean step. docs/metrics.md lists the phases."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby, pairwise
from statistics import fmean

from msgspec import Struct
from msgspec.structs import replace

from commscope.model.batches import EMPTY
from commscope.result.mean_step import mean_times, own_figure, phase_weights
from commscope.result.phase_names import PARTIAL, SERVING, choose_phase, step_unit
from commscope.result.schema import Phase, Step, StepTraffic

_MOST_KINDS = 3  # of step that recur; with more, the calls follow the data and not a schedule
_APART = 1.25  # times as long; a step that is closer to the ordinary one does not distort their mean
_CUT_OFF = 0.5  # of the shortest other step; a last step shorter still was ended by the profiler
_CUT_IN = 0.95  # likewise for a first step, if it lacks a stall before its first kernel that the others have
_LEAST_STEPS = 3  # to tell which are the ordinary ones
_LONGEST_CYCLE = 256  # steps
_MARKED = {*SERVING, EMPTY}


class Signs(Struct, frozen=True):
    """What a trace shows of a step, beyond its times and its calls."""

    name: str | None = None  # of its phase, by its marker or its host spans
    design: int = 0  # steps that run other kernels by design have other numbers
    optimizes: bool = False
    lead_ns: int = 0  # how long it ran before the window began


class _Seen(Struct, frozen=True):
    signs: Signs
    duration_ns: int
    compute_ns: int
    calls: Counter[str]  # by operation, on the mean rank

    @property
    def kind(self) -> tuple[int, int]:
        return round(self.calls.total()), self.signs.design


_Steps = dict[int, _Seen]
"""By index, in order."""


def with_phases(steps: Sequence[Step], traffic: Sequence[StepTraffic], signs: Sequence[Signs]) -> list[Step]:
    """With each one's phase, kind and weight."""
    calls: dict[int, Counter[str]] = defaultdict(Counter)
    for row in traffic:
        calls[row.step_index][row.op] += row.count  # type: ignore[assignment]  # a Counter holds any number
    timed = {
        index: _Seen(signs[index], duration, step.compute_ns or 0, calls[index])
        for index, step in enumerate(steps)
        if (duration := own_figure(step, "duration_ns"))
    }
    rows = [
        replace(step, phase=own.name if own.name in _MARKED else None) for step, own in zip(steps, signs, strict=True)
    ]
    is_marked = any(step.step is not None for step in steps)
    for name, own in (_phases(timed, len(steps)) if is_marked else {None: timed}).items():
        kinds = _kinds(own)
        cycle = None if name in SERVING or not is_marked else _cycle(kinds)
        for number, same in enumerate(kinds):
            share = cycle[number] if cycle else len(same) / len(own)
            for index in same:
                rows[index] = replace(rows[index], phase=name, kind=number, weight=share / len(same))
    return rows


def _phases(timed: _Steps, count: int) -> dict[str | None, _Steps]:
    names = {index: seen.signs.name for index, seen in timed.items()}
    if len(set(names.values())) == 1 and not set(names.values()) & _MARKED:
        names = dict.fromkeys(names)  # what every step does sets none apart
    unnamed = {index: timed[index] for index, name in names.items() if name is None}
    for index in _cut_short(unnamed, count):
        names[index] = PARTIAL
        del unnamed[index]
    kinds = _kinds(unnamed)
    if len(kinds) > 1 and len(unnamed) >= _LEAST_STEPS:
        ordinary = _ordinary(kinds, unnamed)
        for same in kinds:
            if same[0] not in ordinary:
                own = [timed[index] for index in same]
                names.update(dict.fromkeys(same, _what_sets_apart(own, [*ordinary.values()])))
    if set(names.values()) & set(SERVING):
        names = {index: name or "other" for index, name in names.items()}
    phases: dict[str | None, _Steps] = defaultdict(dict)
    for index, name in names.items():
        phases[name][index] = timed[index]
    return phases


def _cut_short(steps: _Steps, count: int) -> list[int]:
    """The window runs from the first work to the last, and may hold only a part of the first and the last step."""
    if len(steps) < _LEAST_STEPS:
        return []
    cut = []
    if count - 1 in steps and steps[count - 1].duration_ns < _CUT_OFF * _shortest(steps, [count - 1]):
        cut.append(count - 1)
    if (first := steps.get(0)) and first.duration_ns < _CUT_IN * _shortest(steps, [0, *cut]) <= (
        first.duration_ns + first.signs.lead_ns
    ):
        cut.append(0)
    return cut


def _shortest(steps: _Steps, but: Sequence[int]) -> int:
    return min(seen.duration_ns for index, seen in steps.items() if index not in but)


def _kinds(steps: _Steps) -> list[list[int]]:
    """Steps that differ by design, as with gradient accumulation or dummy batches. The fewest calls come first."""
    by_kind = defaultdict(list)
    for index, seen in steps.items():
        by_kind[seen.kind].append(index)
    lone = sum(len(same) == 1 for same in by_kind.values())
    if len(by_kind) - lone > _MOST_KINDS or lone > max(len(steps) - lone, 2):
        return [list(steps)]
    return [same for _, same in sorted(by_kind.items())]


def _in_order(kinds: Sequence[Sequence[int]]) -> list[int]:
    """Each step's kind."""
    return [number for _, number in sorted((index, number) for number, same in enumerate(kinds) for index in same)]


def _cycle(kinds: Sequence[Sequence[int]]) -> list[float] | None:
    """Each kind's share, if those that recur take turns. One that comes once stands in for any, and keeps its share."""
    order = _in_order(kinds)
    turns = Counter(number for number, _ in groupby(order))
    recurs = [len(same) > 1 for same in kinds]
    if sum(recurs) < 2 or any(turns[number] < 2 for number, own in enumerate(recurs) if own):
        return None
    for period in range(2, min(len(order) - 1, _LONGEST_CYCLE + 1)):
        places = [{number for number in order[start::period] if recurs[number]} for start in range(period)]
        if all(len(place) == 1 for place in places):
            counts, rest = Counter(place.pop() for place in places), 1 - recurs.count(False) / len(order)
            return [rest * counts[number] / period if own else 1 / len(order) for number, own in enumerate(recurs)]
    return None


def _ordinary(kinds: Sequence[Sequence[int]], steps: _Steps) -> _Steps:
    """Those of a cycle; or else of the kinds that come in a row, the one that computes most, as training does."""
    if _cycle(kinds):
        return {index: steps[index] for same in kinds if len(same) > 1 for index in same}
    in_a_row = {number for number, following in pairwise(_in_order(kinds)) if number == following}
    compute = {at: fmean(steps[index].compute_ns for index in kinds[at]) for at in in_a_row or range(len(kinds))}
    heavy = [at for at in compute if not in_a_row or _APART * compute[at] >= max(compute.values())]
    return {index: steps[index] for index in kinds[max(heavy, key=lambda at: (len(kinds[at]), at))]}


def _what_sets_apart(own: Sequence[_Seen], ordinary: Sequence[_Seen]) -> str | None:
    """None if they belong with the ordinary steps: they take about as long, or they end an accumulation."""
    ratio = fmean(seen.duration_ns for seen in own) / fmean(seen.duration_ns for seen in ordinary)
    optimizes, calls = ([any(map(read, side)) for side in (own, ordinary)] for read in (_optimizes, _calls))
    if 1 / _APART < ratio < _APART or optimizes == [True, False] or calls == [True, False]:
        return None
    ops = sorted({op for seen in (*own, *ordinary) for op in seen.calls})
    counts = {op: [fmean(seen.calls[op] for seen in side) for side in (own, ordinary)] for op in ops}
    op = max(ops, key=lambda op: abs(counts[op][0] - counts[op][1]), default=None)
    if op is None or round(counts[op][0]) == round(counts[op][1]):
        return f"with {'more' if ratio > 1 else 'less'} compute"
    now, usual = counts[op]
    how = "without" if not now else "with" if not usual else "with more" if now > usual else "with fewer"
    return f"{how} {'collectives' if op == 'unknown' else f'{op} calls'}"


def _optimizes(seen: _Seen) -> bool:
    return seen.signs.optimizes


def _calls(seen: _Seen) -> bool:
    return bool(seen.calls)


def phase_rows(steps: Sequence[Step], first: str | None = None, signs: Sequence[Signs] = ()) -> list[Phase]:
    """With their times alone. The one that `first` names leads, or else the one with most time."""
    names = list(dict.fromkeys(step.phase for step in steps if step.weight))
    is_marked, rows = any(step.step is not None for step in steps), []
    for name in names:
        weights = phase_weights(steps, name)
        times = mean_times(steps, weights)
        optimizes = bool(signs) and all(signs[index].optimizes for index in weights)
        count, unit = (len(weights), step_unit(name, names, optimizes)) if is_marked else (1, "")
        rows.append(Phase(phase=name, steps=count, unit=unit, duration_ns=times["window_ns"], **times))
    rows.sort(key=lambda row: -row.steps * (row.duration_ns or 0))
    if first is not None:
        chosen = choose_phase(first, [row.phase for row in rows])
        rows.sort(key=lambda row: row.phase != chosen)
    return rows
