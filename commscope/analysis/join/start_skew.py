"""Profilers that start at different times make the early ranks seem to wait in their first collective."""

import numpy as np

from commscope.analysis.join.run_tables import RunTables
from commscope.analysis.join.wait_split import Collectives, Waits
from commscope.columnar.groupby import Array, first_by, max_by, min_by, percentile

_LEAST_SKEW_NS = 1_000_000  # less is not worth a warning
_HEAD_START_SHARE = 0.8  # of the longest first wait must be the other profiler's late start
_LENGTHENS = 0.25  # of the wait; the typical step may hold some of it too
_UNUSUAL_WAIT = 3  # times the median delay; a rank that is always so late is a straggler


def start_skews_ns(run: RunTables, collectives: Collectives, waits: Waits, typical_ns: Array) -> Array:
    """By communication event: its exposed wait, if the late rank's capture simply began that much later.

    `typical_ns` is by step: the length of a like one, or 0.
    """
    comms, nodes, timelines = run.tables.comms, run.tables.nodes, len(run.numbering.timelines)
    rows = np.flatnonzero(collectives.synchronises[waits.collective])
    first = first_by(comms.timeline[rows], timelines)
    first = rows[first[first >= 0]]
    first = first[run.tables.places.is_early[first]]
    began = min_by(run.tables.rank_steps.timeline[nodes.rank_step], nodes.start_ns - nodes.gap_ns, timelines)
    collective, wait = waits.collective[first], waits.wait_ns[first]
    last = collectives.last[collective]
    lead, their_lead = (comms.start_ns[events] - began[comms.timeline[events]] for events in (first, last))
    skewed = (wait > _LEAST_SKEW_NS) & (wait + lead - their_lead >= _HEAD_START_SHARE * wait)
    # A wait that leaves its step no longer than usual is one that every step has.
    steps = run.tables.rank_steps.take(run.tables.places.rank_step[first])
    usual = np.append(typical_ns, 0)[run.by_comm.step_index[first]]
    skewed &= (usual == 0) | (steps.window_ns + steps.lead_ns - usual >= _LENGTHENS * waits.exposed_wait_ns[first])
    skews = np.zeros(len(comms), np.int64)
    if skewed.any():
        others = collectives.synchronises.copy()
        others[collective] = False
        skewed &= wait >= _UNUSUAL_WAIT * (percentile(collectives.delay_ns[others], 50) if others.any() else 0)
        # If one member shows that the last rank began late, the others waited for the same reason.
        rows = first[max_by(collective, skewed, len(collectives))[collective] > 0]
        skews[rows] = waits.exposed_wait_ns[rows]
    return skews
