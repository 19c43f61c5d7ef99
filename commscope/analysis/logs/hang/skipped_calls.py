"""A rank that left out a collective, told by what every rank did in the steps before."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from msgspec import Struct

from commscope.analysis.logs.sequences import Call, Sequences, call_of
from commscope.columnar.groupby import Array
from commscope.model.log_records import Calls, RankState

_LONGEST_ROUND = 512  # calls of one group in a step; a flight recorder holds four such rounds
_LEAST_ROUNDS = 3  # that were alike, before a round counts as the job's habit


class Skip(Struct, frozen=True):
    ranks: list[int]
    group: str
    call: Call | None = None
    step: int | None = None


def skipped_at(group: Sequences, seq: int) -> Skip | None:
    """Members that, at `seq`, made the call which usually comes next, while any others made the usual one."""
    skippers, usual = [], None
    for calls in group.members:
        rows = np.flatnonzero((calls.seq > 0) & (calls.seq <= seq))
        if not len(rows) or calls.seq[rows[-1]] != seq:
            continue
        past, made = rows[:-1], _call(calls, rows[-1])
        if not (length := _round_length(calls.op[past], calls.bytes[past])):
            return None
        usual, following = _call(calls, past[-length]), _call(calls, past[-length + (length > 1)])
        if made not in (usual, following):
            return None
        skippers += [calls.rank] * (made != usual)
    return Skip(skippers, group.name, usual) if skippers and 2 * len(skippers) <= _size(group) else None


def _size(group: Sequences) -> int:
    return group.members[0].size or len(group.members)


def _call(calls: Calls, row: int) -> Call:
    return call_of(int(calls.op[row]), int(calls.bytes[row]))


def _round_length(ops: Array, sizes: Array) -> int | None:
    """The period with which the calls have repeated for longest, up to their end."""
    best, longest = None, 0
    for length in range(1, min(len(ops) // _LEAST_ROUNDS, _LONGEST_ROUND) + 1):
        differs = np.flatnonzero((ops[length:] != ops[:-length]) | (sizes[length:] != sizes[:-length]))
        alike = len(ops) - (int(differs[-1]) + 1 if len(differs) else 0)
        if alike >= _LEAST_ROUNDS * length and alike > longest:
            best, longest = length, alike
    return best


def skipped_in_a_step(group: Sequences, states: Mapping[int, RankState]) -> Skip | None:
    """Members that made fewer calls in one step than in the one before, while the others made as many as before.

    Like calls then pair up wrongly with no error, and the job hangs only at its end.
    """
    counts = {own.rank: _calls_by_step(own, states[own.rank]) for own in group.members if own.rank in states}
    steps = sorted(set.intersection(*map(set, counts.values()))) if len(counts) > 1 else []
    first = next((step for step in steps if len({own[step] for own in counts.values()}) > 1), None)
    if first is None or first - 1 not in steps:
        return None
    usual = next(iter(counts.values()))[first - 1]
    totals = Counter(sum(own[step] for step in steps) for own in counts.values())
    fewer = [rank for rank, own in counts.items() if own[first] < usual]
    others_kept_on = sum(own[first] == usual for own in counts.values()) == len(counts) - len(fewer)
    is_skip = others_kept_on and len(totals) > 1 and 2 * len(fewer) <= len(counts)
    return Skip(fewer, group.name, step=first) if is_skip else None


def _calls_by_step(calls: Calls, state: RankState) -> dict[int, int]:
    """Only of steps that the ring holds whole."""
    times_ns, ends = calls.time_ns[calls.seq > 0], state.step_ends_ns
    made = dict(zip(ends, np.searchsorted(times_ns, list(ends.values()), "right").tolist(), strict=True))
    return {step: made[step] - made[step - 1] for step in made if made.get(step - 1)}
