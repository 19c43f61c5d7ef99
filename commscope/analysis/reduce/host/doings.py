"""Tells the steps that evaluate the model, save a checkpoint or step the optimizer."""

import re

import numpy as np

from commscope.analysis.reduce.buckets import Work
from commscope.analysis.reduce.host.activity import Spans
from commscope.analysis.reduce.rank_steps import launch_order_ns
from commscope.analysis.reduce.tables import OUTSIDE, Doing, RankSteps
from commscope.columnar.groupby import Array, sum_by
from commscope.columnar.intervals import Axis
from commscope.model.host_spans import CHECKPOINT_SAVE, EVALUATION, OPTIMIZER_STEP
from commscope.model.vocabulary import COMM

_MUCH = 0.2  # of a step; what takes less does not set it apart


def doings(work: Work, spans: Spans, rank_steps: RankSteps, rank_step: Array) -> Array:
    """By rank step. Work counts where it was launched, since the device lags the host."""
    events, timelines, count = work.events, len(work.axis.begins), len(rank_steps)
    found = np.zeros(count, np.int8)

    def covered_ns(pattern: re.Pattern[str], timeline: Array, starts: Array, ends: Array) -> Array | int:
        own = spans.take(np.flatnonzero(spans.name.test(pattern.search)))
        if not len(own):
            return 0
        axis = Axis.of(own.timeline, own.start_ns, own.end_ns, timelines)
        cover = axis.cover(own.timeline, own.start_ns, own.end_ns)
        return cover.within(axis.clip(timeline, starts), axis.clip(timeline, ends))

    if not len(spans) or np.count_nonzero(rank_steps.step != OUTSIDE) <= timelines:
        return found
    launch, compute = launch_order_ns(work, timelines), events.duration_ns * (events.kind < COMM)
    for doing, pattern, share in ((Doing.EVALUATION, EVALUATION, _MUCH), (Doing.OPTIMIZER, OPTIMIZER_STEP, 0)):
        inside = sum_by(rank_step, compute * covered_ns(pattern, events.timeline, launch, launch + 1), count)
        found[inside > share * rank_steps.compute_ns] |= doing.value
    ends = rank_steps.start_ns + rank_steps.window_ns
    saving = covered_ns(CHECKPOINT_SAVE, rank_steps.timeline, rank_steps.start_ns, ends)
    found[saving > _MUCH * rank_steps.window_ns] |= Doing.CHECKPOINT.value
    return found
