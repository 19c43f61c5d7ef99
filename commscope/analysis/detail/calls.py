"""Single calls to collectives: all that the timelines and the table of collectives take from the join."""

import numpy as np

from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.joined_slice import JoinedSlice
from commscope.analysis.metrics.sites import Sites
from commscope.analysis.reduce.tables import ExposedPieces, Reason
from commscope.columnar.columns import Columns, Labels
from commscope.columnar.groupby import NONE, Array, argmin_by, distinct, sum_by
from commscope.model.vocabulary import OPS
from commscope.result.calls import Calls
from commscope.result.site_families import REASONS

_SLIVER = 0.005  # of the most exposed call; one with less is not among the most exposed, however few there are


class Stretches(Columns, frozen=True):
    """Exposed time, cut where a call turns from waiting to transfer."""

    call: Array
    offset_ns: Array  # from the call's start
    duration_ns: Array
    waits: Array


def count_collectives(joined: JoinedSlice) -> int:
    return len(joined.job.collectives)


def every_call(joined: JoinedSlice, first_collective: int) -> Calls:
    calls = describe_calls(joined.job, joined.sites, np.arange(len(joined.job.run.tables.comms)))
    return calls.replace(collective=np.where(calls.collective < 0, NONE, calls.collective + first_collective))


def describe_calls(job: MatchedJob, sites: Sites, rows: Array) -> Calls:
    """`rows` are communication events, sorted and distinct."""
    run, comms, waits, clocks = job.run, job.run.tables.comms.take(rows), job.waits.take(rows), job.matching.clocks
    rank_index, fused = run.by_comm.rank_index[rows], job.is_fused[rows]
    known = run.by_comm.has_exposure[rows] & ~fused
    exposed = run.tables.places.exposed_ns[rows]
    reason = np.where(known & (exposed > 0), main_reasons(job, rows), NONE)
    last = run.by_comm.rank_index[job.collectives.last[waits.collective]]
    return Calls(
        rank=run.ranks[rank_index],
        step=np.append(run.steps.numbers, NONE)[run.by_comm.step_index[rows]],
        site=sites.labels[rows],
        op=Labels(comms.op, OPS),
        group=job.groups[rows],
        bytes=comms.bytes,
        start_ns=clocks.align(rank_index, comms.start_ns),
        duration_ns=comms.duration_ns,
        exposed_ns=np.where(known, exposed, NONE),
        wait_ns=np.where(waits.matched, waits.wait_ns, NONE),
        transfer_ns=np.where(waits.matched & ~fused, comms.duration_ns - waits.wait_ns, NONE),
        reason=Labels(reason.astype(np.int32), REASONS),
        late_rank=np.where(job.collectives.delay_ns[waits.collective] > 0, run.ranks[last], NONE),
        collective=np.where(waits.matched, waits.collective, NONE),
        name=comms.name,
        aligned=clocks.island[rank_index] == clocks.island[:1],
        fused=fused,
    )


def main_reasons(job: MatchedJob, rows: Array) -> Array:
    """For these communication events, in any order: the Reason for most of the exposed time of each."""
    own = distinct(rows)
    pieces = _pieces_of(job, own)
    cells = sum_by(pieces.comm * len(Reason) + pieces.reason, pieces.duration_ns, len(own) * len(Reason))
    reasons: Array = cells.reshape(-1, len(Reason)).argmax(axis=1)[np.searchsorted(own, rows)]
    return reasons


def _pieces_of(job: MatchedJob, rows: Array) -> ExposedPieces:
    """With `comm` as an index into `rows`."""
    pieces, wanted = job.run.tables.pieces, np.zeros(len(job.run.tables.comms), bool)
    wanted[rows] = True
    pieces = pieces.take(np.flatnonzero(wanted[pieces.comm]))
    return pieces.replace(comm=np.searchsorted(rows, pieces.comm))


def exposed_stretches(job: MatchedJob, rows: Array) -> Stretches:
    """A call waits at its start. A send that stays open after its transfer waits at its end too."""
    pieces, waits = _pieces_of(job, rows), job.waits.take(rows)
    call, low, high = pieces.comm, pieces.offset_ns, pieces.offset_ns + pieces.duration_ns
    arrived = np.clip(waits.wait_ns[call], low, high)
    stays_open = waits.exposed_wait_ns > sum_by(call, arrived - low, len(rows))
    done = waits.wait_ns + job.collectives.transfer_ns[waits.collective]
    done = np.where(stays_open[call], np.clip(done[call], arrived, high), high)
    stretches = Stretches.concat(
        [
            Stretches(call, start, end - start, np.full(len(call), waiting))
            for start, end, waiting in ((low, arrived, True), (arrived, done, False), (done, high, True))
        ]
    )
    return stretches.take(stretches.duration_ns > 0)


def own_exposed_ns(job: MatchedJob) -> Array:
    """By communication event: its exposed time, without what comes from profilers starting at different times."""
    exposed: Array = (job.run.tables.places.exposed_ns - job.start_skew_ns) * job.run.by_comm.has_exposure
    return exposed


def most_exposed_calls(job: MatchedJob, exposed_ns: Array, most: int) -> Array:
    """Communication events, the worst first. Of each collective, only the member with the most exposed time."""
    worst = argmin_by(job.waits.collective, -exposed_ns, len(job.collectives))
    worst = worst[exposed_ns[worst] > _SLIVER * exposed_ns.max(initial=0)]
    rows: Array = worst[np.argsort(-exposed_ns[worst], kind="stable")[:most]]
    return rows
