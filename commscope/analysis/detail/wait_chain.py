"""Who waited for whom in one step, from the origin of a delay onwards."""

import numpy as np

from commscope.analysis.blame.critical_path import Delays
from commscope.analysis.blame.observe import Blame
from commscope.analysis.join.matched_job import MatchedJob
from commscope.columnar.groupby import Array, sum_by
from commscope.model.vocabulary import OPS
from commscope.result.schema import Hop

# As many as fit a page.
_MOST_HOPS = 5
_MOST_WAITING_RANKS = 16

_MINOR_HOP = 0.02  # of the culprit's cost; a shorter wait does not carry it
_LONG_HOP = 0.5  # of the longest wait that could come next
WAITED_SHARE = 0.25  # of a collective's delay, for a member to be said to have waited


def wait_chain(job: MatchedJob, blame: Blame, delays: Delays, step_index: int) -> list[int]:
    """The collectives at which the delay reached ranks that it had not reached before."""
    run, collectives, origin = job.run, job.collectives, int(delays.origin[0])
    rows = np.flatnonzero((run.by_comm.step_index[collectives.last] == step_index) & (collectives.members > 1))
    late = run.by_comm.rank_index[collectives.last[rows]]
    arrival = job.matching.clocks.align(late, run.tables.comms.start_ns[collectives.last[rows]])
    reached = np.zeros(len(run.ranks), bool)
    reached[origin if origin >= 0 else run.by_comm.rank_index[job.members_of(delays.collective[0])]] = True
    on_path = np.isin(run.tables.places.node[collectives.last[rows]], blame.path)
    skewed = sum_by(job.waits.collective, job.start_skew_ns, len(collectives))[rows] > 0
    delay = collectives.delay_ns[rows] * ~skewed
    candidates = delay > _MINOR_HOP * delays.cost_ns.sum()
    chain: list[int] = []
    while len(chain) < _MOST_HOPS and (open_ := np.flatnonzero(candidates & reached[late])).size:
        # The first of the longer waits. A delay that builds up over the step shows only as many short ones.
        open_ = open_[delay[open_] >= _LONG_HOP * delay[open_].max()]
        index = open_[np.lexsort((~on_path[open_], arrival[open_]))[0]]
        same_route = blame.transfers.route[rows] == blame.transfers.route[rows[index]]
        candidates &= ~same_route
        members = run.by_comm.rank_index[job.members_of(rows[index])]
        if not reached[members].all():
            reached[members] = True
            chain.append(int(rows[index]))
    return chain


def describe_hop(job: MatchedJob, collective: int) -> Hop:
    run, last, events = job.run, job.collectives.last[collective], job.members_of(collective)
    delay = int(job.collectives.delay_ns[collective])
    waiting: Array = np.sort(
        run.ranks[run.by_comm.rank_index[events[job.waits.wait_ns[events] >= WAITED_SHARE * delay]]]
    )
    longest = events[np.argmax(job.waits.wait_ns[events])]
    began = run.tables.rank_steps.start_ns[run.tables.places.rank_step[longest]]
    return Hop(
        op=OPS[run.tables.comms.op[last]],
        group=job.groups.at(last),
        late_rank=int(run.ranks[run.by_comm.rank_index[last]]),
        waiting_ranks=waiting[:_MOST_WAITING_RANKS].tolist(),
        waiting=len(waiting),
        delay_ns=delay,
        before_step_ns=int(np.clip(began - run.tables.comms.start_ns[longest], 0, delay)),
    )
