"""What each kind of finding's cost is made of, so that one typical piece of it can be shown."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from msgspec import Struct

from commscope.analysis.blame.observe import Norms
from commscope.analysis.diagnoses.reference import beyond_benchmark_ns
from commscope.analysis.diagnoses.serving.batch_waits import waits_for_batches
from commscope.analysis.join.run_tables import RunTables
from commscope.analysis.joined_slice import JoinedSlice
from commscope.columnar.columns import Columns
from commscope.columnar.groupby import NONE, Array, lookup
from commscope.model.reference import Curve
from commscope.model.vocabulary import ALL_TO_ALL, OPS
from commscope.result.schema import BandwidthFit


class Pieces(Columns, frozen=True):
    """Device work that has a part in some cost. Times are on its rank's own clock."""

    rank_step: Array
    start_ns: Array
    duration_ns: Array
    cost_ns: Array
    call: Array  # its communication event, or NONE for a kernel


class Example(Struct, frozen=True):
    """How to find one."""

    pieces: Callable[[JoinedSlice], Pieces]  # it may run in another process
    in_steps: Array  # whether each step is the finding's, and last whether what lies outside them is


def _calls(joined: JoinedSlice, cost_ns: Array) -> Pieces:
    """From the cost of every communication event."""
    tables, rows = joined.job.run.tables, np.flatnonzero(cost_ns > 0)
    comms, cost = tables.comms, np.ceil(cost_ns[rows]).astype(np.int64)
    return Pieces(tables.places.rank_step[rows], comms.start_ns[rows], comms.duration_ns[rows], cost, rows)


def _late_ranks(joined: JoinedSlice) -> Array:
    job = joined.job
    ranks: Array = job.run.ranks[job.run.by_comm.rank_index[job.collectives.last[job.waits.collective]]]
    return ranks


def _waited_ns(joined: JoinedSlice) -> Array:
    job = joined.job
    waited: Array = np.where(job.run.by_comm.has_exposure, job.waits.exposed_wait_ns, job.waits.wait_ns)
    return waited - job.start_skew_ns


def waits_for(rank: int, joined: JoinedSlice) -> Pieces:
    return _calls(joined, _waited_ns(joined) * (_late_ranks(joined) == rank))


def waits(joined: JoinedSlice) -> Pieces:
    """A pipeline's sends and receives wait by design, and are left out."""
    return _calls(joined, _waited_ns(joined) * ~joined.job.is_pair)


def waits_for_experts(hot_ranks: Sequence[int], joined: JoinedSlice) -> Pieces:
    is_hot = np.isin(_late_ranks(joined), hot_ranks) if hot_ranks else True
    return _calls(joined, _waited_ns(joined) * ((joined.job.run.tables.comms.op == ALL_TO_ALL) & is_hot))


def waits_for_batch(rank: int, joined: JoinedSlice) -> Pieces:
    return _calls(joined, _waited_ns(joined) * (waits_for_batches(joined.job) & (_late_ranks(joined) == rank)))


def slow_transfers(route: int, norms: Norms, joined: JoinedSlice) -> Pieces:
    """On the rank that came last, whose call is all transfer."""
    cost = np.zeros(len(joined.job.run.tables.comms))
    if blame := joined.blame(norms):
        own = blame.transfers
        cost[joined.job.collectives.last] = own.excess_ns * ((own.route == route) & ~own.beside_copy)
    return _calls(joined, cost)


def plain_transfers(labels: Sequence[str], norms: Norms | None, joined: JoinedSlice) -> Pieces:
    """At these sites: calls that neither mostly wait nor are slow, since other findings have those."""
    job, exposed = joined.job, joined.job.run.tables.places.exposed_ns
    moving = (exposed - job.waits.exposed_wait_ns) * job.run.by_comm.has_exposure
    chosen = joined.sites.labels.test(set(labels).__contains__) & (2 * moving >= exposed)
    if blame := joined.blame(norms):
        chosen &= blame.transfers.excess_ns[job.waits.collective] == 0
    return _calls(joined, moving * chosen)


def below_benchmark(op: str, curves: Sequence[Curve], joined: JoinedSlice) -> Pieces:
    job = joined.job
    chosen = (job.run.tables.comms.op == OPS.index(op)) & job.collectives.complete[job.waits.collective]
    return _calls(joined, beyond_benchmark_ns(job, curves) * chosen * _came_last(joined))


def _came_last(joined: JoinedSlice) -> Array:
    last: Array = joined.job.collectives.last[joined.job.waits.collective] == np.arange(len(joined.job.waits))
    return last


def small_calls(fit: BandwidthFit, joined: JoinedSlice) -> Pieces:
    job, collective = joined.job, joined.job.waits.collective
    size, members = job.collectives.bytes[collective], job.collectives.size[collective]
    is_small = (job.run.tables.comms.op == OPS.index(fit.op)) & (size >= 0) & (size < (fit.half_rate_bytes or 0))
    is_small &= job.run.tables.comms.duration_ns <= 2 * (fit.latency_ns or 0)  # so mostly latency
    is_small &= (members == (fit.size or NONE)) & _came_last(joined)
    return _calls(joined, job.run.tables.places.exposed_ns * is_small)


def kv_copies(joined: JoinedSlice) -> Pieces:
    places = joined.job.run.tables.places
    return _calls(joined, places.exposed_ns * places.is_kv)


def slowed_kernels(run: RunTables) -> Callable[[JoinedSlice], Pieces]:
    """`run` is the whole one, since a slice has no totals."""
    own = run.tables.overlap.take(run.tables.overlap.lost_ns > 0)
    pieces = Pieces(own.rank_step, own.typical_start_ns, own.typical_duration_ns, own.lost_ns, np.full(len(own), NONE))
    return partial(_in_slice, pieces, tuple(key[own.rank_step] for key in _rank_step_keys(run)))


def _rank_step_keys(run: RunTables) -> tuple[Array, Array]:
    return run.tables.rank_steps.timeline, run.by_rank_step.step_index


def _in_slice(pieces: Pieces, keys: tuple[Array, ...], joined: JoinedSlice) -> Pieces:
    rank_step = lookup(_rank_step_keys(joined.job.run), keys)
    return pieces.replace(rank_step=rank_step).take(rank_step >= 0)
