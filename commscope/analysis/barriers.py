"""Finds barriers that were not recorded.

An idle gap may itself be a wait. If several ranks sit idle before the same collective and all go on just as another
rank gets there, they were waiting for it, and blaming their hosts would name the victims. So was one rank that does
this time after time.
"""

from dataclasses import replace

import numpy as np

from commscope.analysis.joined import Joined
from commscope.analysis.peers import Comparison
from commscope.arrays import count_by, group_ids, last_at_or_before, sum_by

_LEAST_GAP_NS = 1_000_000
_LEAST_REPEATS = 3
_COINCIDENCE = 20  # the peer got there within this fraction of the gap before its end


def with_hidden_barriers(joined: Joined, comparison: Comparison) -> tuple[Joined, int]:
    """The run with each such gap turned into a dependency on the peer, and how many there were."""
    run, nodes, clocks = joined.run, joined.run.tables.nodes, joined.matching.clocks
    idle = np.flatnonzero(
        nodes.is_comm & (nodes.gap_ns > _LEAST_GAP_NS) & (nodes.after[:, 0] >= 0) & (comparison.like >= 0)
    )
    idle = idle[run.segment_known[nodes.segment[idle]]]
    if len(idle) < 2:
        return joined, 0
    peers = np.flatnonzero(np.isin(comparison.like, comparison.like[idle]) & (nodes.after[:, 0] >= 0))
    member, peer_member = (run.segment_member[nodes.segment[rows]] for rows in (idle, peers))
    ready = clocks.align(peer_member, nodes.start_ns[peers] - nodes.gap_ns[peers])
    start = clocks.align(member, nodes.start_ns[idle])
    found = last_at_or_before(comparison.like[peers], ready, comparison.like[idle], start)
    lag = start - ready[found]
    waited = (
        (found >= 0)
        & (_COINCIDENCE * lag < nodes.gap_ns[idle])
        & (clocks.island[member] == clocks.island[peer_member[found]])
    )
    pair, pairs = group_ids(member, peer_member[found])
    steady = count_by(pair[waited], pairs) >= np.maximum(_LEAST_REPEATS, count_by(pair, pairs) / 2)
    waited &= (count_by(found[waited], len(peers))[found] > 1) | (steady[pair] & (member != peer_member[found]))
    if not waited.any():
        return joined, 0
    rows, after, gap = idle[waited], nodes.after.copy(), nodes.gap_ns.copy()
    after[rows] = np.column_stack([after[peers[found[waited]], 0], after[rows, :2]])
    slot = run.segment_slot[nodes.segment[rows]]
    waits = sum_by(slot + 1, gap[rows], run.slots + 1)[1:]
    gap[rows] = lag[waited]
    tables = replace(run.tables, nodes=nodes.replace(after=after, gap_ns=gap))
    return replace(joined, run=replace(run, tables=tables), unrecorded_waits_ns=waits), len(rows)
