"""What overlap costs: kernels that share the device with a collective may run slower than they do alone."""

import numpy as np

from commscope.analysis.reduce.buckets import Buckets, Work
from commscope.analysis.reduce.tables import OverlapCosts
from commscope.columnar.groupby import Array, count_by, gather, group_ids, order_by, percentiles_by, sum_by
from commscope.columnar.typical import typical_by
from commscope.model.vocabulary import COMPUTE

_LEAST_ALONE = 3  # runs of a kernel with no collective beside it, to know its usual time
_MOST_SPREAD = 1.1  # from their quickest to their slowest, nearly; a wider one shows that the name covers many shapes
_MOST_SLOWDOWN = 2  # a collective takes well under half of a device, so a slower kernel has another shape


def overlap_costs(work: Work, buckets: Buckets, rank_step: Array, chosen: Array) -> OverlapCosts:
    """Kernels are the same if they agree in name and grid, and so do their neighbours on the stream in name."""
    events = work.events
    rows = np.flatnonzero(chosen & (events.kind == COMPUTE))
    shared = buckets.comm.within(work.starts[rows], work.ends[rows])
    if not shared.any():
        return OverlapCosts(*np.zeros((5, 0), np.int64))
    order = order_by(events.timeline[rows], events.stream.codes[rows])
    rows, shared = rows[order], shared[order]
    timeline, name, took = events.timeline[rows], events.name.codes[rows], events.duration_ns[rows]
    same, count = group_ids(timeline, name, events.grid.codes[rows], np.roll(name, 1), np.roll(name, -1))
    alone = shared == 0
    low, usual, high = percentiles_by(same[alone], took[alone], count, 10, 50, 90)
    known = (count_by(same[alone], count) >= _LEAST_ALONE) & (high <= _MOST_SPREAD * low)
    beside = ~alone & known[same] & (took <= _MOST_SLOWDOWN * usual[same]) & (_MOST_SPREAD * took >= low[same])
    own, usual, steps = rank_step[rows[beside]], usual[same[beside]], int(rank_step.max()) + 1
    # It cannot have lost more time than it shared.
    lost = np.minimum(took[beside] - usual, shared[beside])
    typical = gather(rows[beside], typical_by(own, lost, steps))
    times = gather(events.start_ns, typical), gather(events.duration_ns, typical)
    return OverlapCosts(np.arange(steps), sum_by(own, usual, steps), sum_by(own, lost, steps), *times)
