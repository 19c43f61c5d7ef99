"""Which ranks are the same stage of a pipeline."""

import numpy as np

from commscope.analysis.join.matched_job import MatchedJob
from commscope.columnar.groupby import Array, count_by, distinct, max_by, min_by, ordinals


def pipeline_stages(job: MatchedJob) -> Array | None:
    """By rank: its place, in the order of ranks, among those that its matched sends and receives link it to.

    None unless every rank is in such a pipeline, and all of those are as long.
    """
    count, rows = len(job.run.ranks), np.flatnonzero(job.is_pair & job.waits.matched & job.roles.test("pp".__eq__))
    if not len(rows):
        return None
    collective, rank_index = job.waits.collective[rows], job.run.by_comm.rank_index[rows].astype(np.int64)
    lowest, highest = (fold(collective, rank_index, len(job.collectives))[collective] for fold in (min_by, max_by))
    low, high = np.divmod(distinct(lowest * count + highest), count)
    pipeline = np.arange(count)  # named for its lowest rank
    while np.any(pipeline[low] != pipeline[high]):
        np.minimum.at(pipeline, high, pipeline[low])
        np.minimum.at(pipeline, low, pipeline[high])
    lengths = count_by(pipeline, count)[pipeline]
    return ordinals(pipeline) if lengths.min() == lengths.max() > 1 else None
