"""How long each stage of a pipeline computes, and which is the heaviest."""

from collections.abc import Sequence

import numpy as np

from commscope.analysis.join.run_tables import RunTables
from commscope.analysis.metrics.basis import Basis
from commscope.columnar.groupby import count_by, sum_by
from commscope.result.schema import StageLoad

_MOST_RANKS = 64  # keeps the result small
_HEAVIER = 1.05  # equal stages differ by less


def stage_loads(run: RunTables, stages: Sequence[int] | None, basis: Basis) -> list[StageLoad]:
    """`stages` is by rank. There are none unless each has a rank whose compute is known in all these steps."""
    steps, weight = run.tables.rank_steps, basis.steps[run.by_rank_step.step_index]
    in_steps = (weight > 0) & (run.by_rank_step.step_index >= 0)
    seen = count_by(run.by_rank_step.rank_index[in_steps & run.by_rank_step.has_exposure], len(run.ranks))
    if stages is None or not seen.any():
        return []
    busy = sum_by(run.by_rank_step.rank_index, (steps.compute_ns + steps.fused_ns) * weight, len(run.ranks))
    stage = np.array(stages)
    members = [np.flatnonzero(stage == own) for own in range(stage.max() + 1)]
    timed = [own[seen[own] == seen.max()] for own in members]
    if not all(map(len, timed)):
        return []
    means = [float(busy[own].mean()) for own in timed]
    # One slow device does not make its stage heavy: all of its ranks must compute longer than the lightest's.
    bar = _HEAVIER * busy[timed[int(np.argmin(means))]].max()
    return [
        StageLoad(
            ranks=run.ranks[own[:_MOST_RANKS]].tolist(),
            size=len(own),
            timed=len(known),
            compute_ns=round(mean),
            is_heaviest=bool(busy[known].min() > bar and _HEAVIER * mean > max(means)),
        )
        for own, known, mean in zip(members, timed, means, strict=True)
    ]
