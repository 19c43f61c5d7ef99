"""The one test by which excess time makes its origin a culprit. docs/metrics.md outlines it."""

from __future__ import annotations

import numpy as np

from commscope.analysis.blame.critical_path import Cause
from commscope.analysis.blame.excess_table import LEAST_SHARE, ExcessTable
from commscope.analysis.metrics.slow_steps import LEAST_COMPARABLE_STEPS, StepTimes
from commscope.columnar.groupby import Array, sum_by

EXPLAINS = 0.5  # of a cost, for something to be given as its cause
# What does not recur may be chance, so it counts for less; and less again on hosts and networks, which jitter more.
_PASSING_WEIGHT, _JITTER_WEIGHT = 0.4, 0.5
_MINOR = 0.1  # of the worst of those that are tested together; a lesser one would only distract
# Any host is late by a millisecond now and then. With no steps to compare, that is a fault only if it is much of one.
_JITTER_NS, _PLAIN_SHARE = 1_000_000, 0.2


def significant(table: ExcessTable, lasts: Array, steps: StepTimes, on_cpu: bool) -> tuple[Array, Array]:
    """By row: whether it is part of an excess that is significant over the run, and of one that is in a slow step.

    Origins that last are tested together, since equal ones take turns on the critical path. So are those that pass.
    """
    usual, is_short = steps.usual_ns, np.count_nonzero(steps.usual_ns) < LEAST_COMPARABLE_STEPS
    weight = np.where(table.cause < Cause.HOST, 1, _JITTER_WEIGHT) * (1 if is_short else _PASSING_WEIGHT)
    cost, in_step = table.cost_ns * np.where(lasts, 1, weight), table.total_by(table.origin, table.step_index)
    over_run = np.zeros(len(table), bool)
    for rows, size in ((lasts, table.total_by(table.origin)), (~lasts, in_step / usual[table.step_index].clip(min=1))):
        if _holds(sum_by(table.step_index, cost * rows, len(usual)), usual, steps.judged):
            over_run |= rows & (size >= _MINOR * size[rows].max(initial=0))
    if is_short:
        own = table.replace(cost_ns=cost).total_by(table.origin)
        over_run &= (own >= LEAST_SHARE * usual.sum()) & (
            in_step >= min(_JITTER_NS, _PLAIN_SHARE * usual.max(initial=0))
        )
    # A transfer on the CPU needs a core, so one that is slow once shows no more than that a host was busy.
    is_fault = ~(lasts & over_run) & ~(on_cpu & (table.cause == Cause.NETWORK))
    return over_run, is_fault & _explains_a_slow_step(table, in_step, steps)


def _holds(cost_by_step: Array, usual_ns: Array, judged: Array) -> bool:
    """Whether it takes enough of the time, even without its worst step. One step is tested as a slow step instead."""
    kept = np.ones(len(usual_ns), bool)
    if judged.any():
        kept[np.argmax(np.where(judged, cost_by_step, -1))] = False
    return bool(cost_by_step[kept].sum() >= LEAST_SHARE * usual_ns[kept].sum())


def _explains_a_slow_step(table: ExcessTable, in_step: Array, steps: StepTimes) -> Array:
    """Ranks outside a step's last collective feel its delay only in the next step."""
    extra = np.where(steps.slow, steps.excess_ns, np.inf)
    following = np.where(steps.slow, np.inf, np.append(extra[1:], np.inf))
    explains: Array = in_step >= EXPLAINS * np.minimum(extra, following)[table.step_index]
    return explains
