"""Which ranks are the same stage of a pipeline."""

import numpy as np

from commscope.analysis.join.matched_job import MatchedJob
from commscope.columnar.groupby import NONE, Array, count_by, distinct, first_by, sum_by
from commscope.model.vocabulary import SEND


def pipeline_stages(job: MatchedJob) -> Array | None:
    """By rank: its place in its pipeline. A stage's first transfer of a step is with the stage before it.

    None unless every rank is in such a chain, and all of those are as long.
    """
    run, count = job.run, len(job.run.ranks)
    rows = np.flatnonzero(job.is_pair & job.waits.matched & job.roles.test("pp".__eq__))
    if not len(rows):
        return None
    collective, rank_index = job.waits.collective[rows], run.by_comm.rank_index[rows].astype(np.int64)
    partner, step_index = (
        sum_by(collective, rank_index, len(job.collectives))[collective] - rank_index,
        run.by_comm.step_index[rows],
    )
    own = np.flatnonzero(step_index + 1 == np.argmax(count_by(step_index + 1, 1)))  # a step that is not cut short
    if len(distinct(rank_index[own])) < count:
        return None
    first, everyone = own[first_by(rank_index[own], count)], np.arange(count)
    before = partner[first]
    if np.any((before < 0) | (before >= count)):
        return None
    # The first two stages name each other. The second is named by the third too, or else it is the one that receives.
    lateness = (2 * count_by(before, count) - (run.tables.comms.op[rows[first]] == SEND)) * count + everyone
    stage = np.where((before[before] == everyone) & (lateness < lateness[before]), 0, NONE)
    while len(following := np.flatnonzero((stage < 0) & (stage[before] >= 0))):
        stage[following] = stage[before[following]] + 1
    sizes = count_by(stage[stage >= 0], 1)
    return stage if stage.min() == 0 and sizes.min() == sizes.max() else None
