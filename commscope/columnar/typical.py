"""Which of many things is an example of their cost."""

import numpy as np

from commscope.columnar.groupby import NONE, Array, gather, order_by, sum_by


def typical_by(ids: Array, cost_ns: Array, count: int) -> Array:
    """For each group, the row that has half of the group's cost in rows no cheaper; NONE if it has no cost.

    The mean or the median row would be one of the many cheap ones, and the costliest may be a freak.
    """
    rows = np.flatnonzero(cost_ns > 0)
    rows = rows[order_by(ids[rows], cost_ns[rows])]
    totals = sum_by(ids[rows], cost_ns[rows], count)
    places = np.searchsorted(np.cumsum(cost_ns[rows]), np.cumsum(totals) - totals + totals // 2, "right")
    return gather(rows, np.where(totals > 0, places, NONE))


def typical(cost_ns: Array) -> int | None:
    """Of one group."""
    order = cost_ns.argsort(kind="stable")
    totals = cost_ns[order].clip(min=0).cumsum()
    return int(order[totals.searchsorted(totals[-1] // 2, "right")]) if len(totals) and totals[-1] else None
