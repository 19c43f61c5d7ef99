"""Finds barriers that were not recorded.

An idle gap may itself be a wait. If several ranks sit idle before the same collective and all go on just as another
rank gets there, they were waiting for it, and blaming their hosts would name the victims. So was one rank that does
this time after time.
"""

import dataclasses

import numpy as np
from msgspec.structs import replace

from commscope.analysis.blame.local_excess import PeerExcess
from commscope.analysis.join.matched_job import HiddenWaits, MatchedJob
from commscope.columnar.groupby import count_by, group_ids, last_at_or_before

_LEAST_GAP_NS = 1_000_000  # shorter gaps are ordinary launch latency
_LEAST_REPEATS = 3  # for one rank alone to count as waiting; fewer may be chance
_STEADY_SHARE = 0.5  # and it must do so in this many of its gaps
_COINCIDENCE = 20  # the peer got there within this fraction of the gap before its end


def with_hidden_barriers(job: MatchedJob, peer_excess: PeerExcess) -> tuple[MatchedJob, int]:
    """The run with each such gap turned into a dependency on the peer, and how many there were."""
    run, nodes, clocks = job.run, job.run.tables.nodes, job.matching.clocks
    idle = np.flatnonzero(
        nodes.is_comm & (nodes.gap_ns > _LEAST_GAP_NS) & (nodes.after[:, 0] >= 0) & (peer_excess.peer_class >= 0)
    )
    idle = idle[run.by_rank_step.has_exposure[nodes.rank_step[idle]]]
    if len(idle) < 2:
        return job, 0
    peers = np.flatnonzero(np.isin(peer_excess.peer_class, peer_excess.peer_class[idle]) & (nodes.after[:, 0] >= 0))
    rank_index, peer_index = (run.by_rank_step.rank_index[nodes.rank_step[rows]] for rows in (idle, peers))
    ready = clocks.align(peer_index, nodes.start_ns[peers] - nodes.gap_ns[peers])
    start = clocks.align(rank_index, nodes.start_ns[idle])
    found = last_at_or_before(peer_excess.peer_class[peers], ready, peer_excess.peer_class[idle], start)
    lag = start - ready[found]
    waited = (
        (found >= 0)
        & (_COINCIDENCE * lag < nodes.gap_ns[idle])
        & (clocks.island[rank_index] == clocks.island[peer_index[found]])
    )
    pair, pairs = group_ids(rank_index, peer_index[found])
    steady = count_by(pair[waited], pairs) >= np.maximum(_LEAST_REPEATS, _STEADY_SHARE * count_by(pair, pairs))
    waited &= (count_by(found[waited], len(peers))[found] > 1) | (steady[pair] & (rank_index != peer_index[found]))
    if not waited.any():
        return job, 0
    rows, after, gap = idle[waited], nodes.after.copy(), nodes.gap_ns.copy()
    after[rows] = np.column_stack([after[peers[found[waited]], 0], after[rows, :2]])
    hidden, late = HiddenWaits(rows, gap[rows]), nodes.late_ns.copy()
    gap[rows], late[rows] = lag[waited], 0
    tables = replace(run.tables, nodes=nodes.replace(after=after, gap_ns=gap, late_ns=late))
    return dataclasses.replace(job, run=dataclasses.replace(run, tables=tables), hidden_waits=hidden), len(rows)
