"""Compares each transfer with the same one in sibling groups and in other steps."""

from __future__ import annotations

import zlib

import numpy as np
from msgspec import Struct

from commscope.analysis.blame.local_excess import sigmas
from commscope.analysis.blame.untraced import absent_ranks, lacks_a_trace, lone_places
from commscope.analysis.join.matched_job import MatchedJob
from commscope.columnar.columns import Columns
from commscope.columnar.groupby import (
    NONE,
    Array,
    argmin_by,
    count_distinct_by,
    first_by,
    gather,
    group_ids,
    lookup,
    max_by,
    median_by,
    min_by,
    ordinals,
    scramble,
    sum_by,
)
from commscope.columnar.intervals import Axis
from commscope.columnar.merging import Mergeable
from commscope.columnar.samples import Classes, Samples
from commscope.model.batches import batch_of
from commscope.model.vocabulary import ALL_TO_ALL, RECV

_LEAST_SHARE, _MOST_SHARE = 0.25, 1.0  # transfers vary more than kernels do
_MOSTLY = 0.5  # of a route's transfers in a step, by time; one that is slow in fewer only jitters
_ROUTE_BITS = 2**40 - 1  # enough to tell a million routes apart
_LEAST_SAMPLES = 3  # with fewer, the median of transfers that lack members may itself hold a wait
_FEW_ROUTES = 32  # of one class; among more, the slowest healthy route is no quicker than the slowest healthy transfer
_SHARED_SLOWER = 2  # times as long as alone; sharing a link makes no transfer's part of the time that long
_ONE_FAULT = 4  # times the excess, as a share; one link does not slow a route that much more than another
_LEAST_NS = 20_000  # about the latency of a small collective


class Transfers(Columns, frozen=True):
    """By collective."""

    usual_ns: Array  # the median of its peer class
    excess_ns: Array  # over that, where it is more than noise
    beside_copy: Array  # it is slow, and a copy ran beside it, as none did beside those that were not
    has_siblings: Array  # its peer class includes other routes
    route: Array  # its group, or for a send its pair of ranks
    blamed: Array  # the one member that all slow routes through it have in common, or NONE


class _Alike(Columns, frozen=True):
    """Peer classes of transfers."""

    key: Array
    kind: Array  # a key for what is moved, whatever its reach and however many members were recorded
    complete: Array
    low_route: Array
    high_route: Array


class TransferTimes(Mergeable, frozen=True):
    """By peer class. They add up over steps."""

    alike: _Alike
    times: Samples  # tagged by route, where a class has few
    lone: Samples  # by place, of calls whose partners have no trace


class TransferClasses(Struct, frozen=True):
    """By collective, but for the last three."""

    peer_class: Classes
    route: Array
    shared: Array  # with other transfers on its link
    unshared_class: Classes  # that it would be in with the link to itself
    timed: Array  # its length says something of a link, unless it is shared
    untraced: Array
    lone: Array  # the collectives of one member, whose partners have no trace
    lone_place: Classes
    lone_peers_ns: Array

    @staticmethod
    def of(job: MatchedJob) -> tuple[TransferClasses, TransferTimes]:
        collectives, count = job.collectives, len(job.collectives)
        lead = argmin_by(job.waits.collective, job.run.tables.comms.op == RECV, count)
        kinds, route, untraced = _transfer_kinds(job, lead), _routes(job, lead), lacks_a_trace(job)
        kind = kinds.keys[kinds.ids]
        # How long a transfer takes beside others depends on how they fall together.
        shared = sum_by(job.waits.collective, job.links.is_shared, count) > 0
        classes = Classes.of(kind, collectives.hosts, collectives.complete, shared)
        ids, first = classes.ids, first_by(classes.ids, len(classes.keys))
        routes = (fold(ids, route, len(first)) for fold in (min_by, max_by))
        alike = _Alike(classes.keys, kind[first], collectives.complete[first], *routes)
        tag = np.where((count_distinct_by(ids, route, len(first)) <= _FEW_ROUTES)[ids], route, NONE)
        lone = np.flatnonzero(untraced & (collectives.members == 1))
        places, peers = lone_places(job, lead[lone], kind[lone], _LEAST_SHARE)
        # Between processes of one host, gloo's speed is that of whichever cores are free.
        unshared = Classes.of(kind, collectives.hosts, collectives.complete, np.zeros(count, bool))
        timed = ~(job.run.by_comm.on_cpu[lead] & (collectives.hosts == 1))
        lone_times = Samples.of(places, np.zeros(len(lone), np.int8), job.run.tables.comms.duration_ns[lead[lone]])
        times = TransferTimes(alike, Samples.of(classes, tag, collectives.transfer_ns), lone_times)
        return TransferClasses(classes, route, shared, unshared, timed, untraced, lone, places, peers), times


class _Lengths(Columns, frozen=True):
    """By class, in order of key."""

    key: Array
    samples: Array
    low_ns: Array  # the fast side, from which noise is judged
    usual_ns: Array

    @staticmethod
    def of(samples: Samples) -> _Lengths:
        ids, count = group_ids(samples.key)
        low, usual = samples.percentiles(ids, count, 16, 50)
        # With half of the routes slow, the median of all transfers is the slowest of the healthy ones.
        own, routes = group_ids(ids, samples.tag)
        of_routes = median_by(ids[first_by(own, routes)], samples.percentiles(own, routes, 50)[0], count)
        usual = np.minimum(usual, np.maximum(of_routes, low))
        return _Lengths(samples.key[first_by(ids, count)], sum_by(ids, samples.count, count), low, usual)

    def rows(self, classes: Classes) -> Array:
        rows: Array = np.searchsorted(self.key, classes.keys)[classes.ids]
        return rows


class UsualTransfers(Struct, frozen=True):
    """Over the whole run."""

    lengths: _Lengths
    has_siblings: Array  # beside those
    sibling_ns: Array  # of its complete siblings the slowest, as the reach of one that lacks members is unknown
    lone: _Lengths

    @staticmethod
    def of(times: TransferTimes) -> UsualTransfers:
        lengths, alike = _Lengths.of(times.times), times.alike
        ids, (kind, kinds) = np.searchsorted(lengths.key, alike.key), group_ids(alike.kind)
        low, high = min_by(ids, alike.low_route, len(lengths)), max_by(ids, alike.high_route, len(lengths))
        sibling = max_by(kind[alike.complete], lengths.usual_ns[ids[alike.complete]], kinds)[kind]
        return UsualTransfers(lengths, low != high, sibling[first_by(ids, len(lengths))], _Lengths.of(times.lone))


def compare_transfers(job: MatchedJob, classes: TransferClasses, run: UsualTransfers) -> Transfers:
    """A collective that lacks a rank's trace is judged too, where something shows its usual length."""
    rows, took, complete = run.lengths.rows(classes.peer_class), job.collectives.transfer_ns, job.collectives.complete
    own, sibling = run.lengths.take(rows), run.sibling_ns[rows]
    borrowed = classes.untraced & (sibling >= 0)
    low, usual = np.where(borrowed, sibling, own.low_ns), np.where(borrowed, sibling, own.usual_ns)
    judged = complete | borrowed | (classes.untraced & (own.samples >= _LEAST_SAMPLES))

    lone, there, peers = classes.lone, run.lone.take(run.lone.rows(classes.lone_place)), classes.lone_peers_ns
    judged[lone] &= ~job.is_pair[job.collectives.last[lone]]  # most of a send or receive may be a pipeline's bubble
    known = (peers >= 0) | (there.samples >= _LEAST_SAMPLES)
    for column, at_place in ((low, there.low_ns), (usual, there.usual_ns)):
        column[lone[known]] = np.where(peers >= 0, peers, at_place)[known]
    judged[lone[known]] = True

    # Noise is judged from the fast side, which slow links cannot reach.
    usual = np.where(classes.shared, took, usual)
    noise = sigmas(int(run.lengths.samples.sum())) * (usual - low)
    margin = np.clip(noise, _LEAST_SHARE * usual, _MOST_SHARE * usual)
    excess = (took - usual) * ((took - usual > np.maximum(margin, _LEAST_NS)) & judged & classes.timed)
    # How much a shared transfer cost is unknown. But its part of the link's time can show that its route is slow.
    alone, part = np.where(classes.shared, _unshared_ns(classes, run), usual), job.links.fair_ns[job.collectives.last]
    is_slower = classes.shared & classes.timed & (alone > 0) & (part > _SHARED_SLOWER * alone)
    more = np.where(is_slower, part - alone, excess)
    beside_copy = (more > 0) & complete & _beside_copies(job, classes.peer_class.ids, more > 0)
    more = more * (complete & ~beside_copy)
    blamed = np.where(excess > 0, _common_member(job, classes.route, more, alone.clip(min=0)), NONE)
    return Transfers(usual, excess, beside_copy & (excess > 0), run.has_siblings[rows], classes.route, blamed)


def _unshared_ns(classes: TransferClasses, run: UsualTransfers) -> Array:
    """By collective: how long its like usually takes with the link to itself, or NONE."""
    rows = lookup((run.lengths.key,), (classes.unshared_class.keys,))
    return gather(run.lengths.usual_ns, rows[classes.unshared_class.ids])


def _beside_copies(job: MatchedJob, peer_class: Array, slow: Array) -> Array:
    """By collective. A copy may share the transfer's link, so that comes before a fault of the link."""
    run, nodes, comms = job.run, job.run.tables.nodes, job.run.tables.comms
    copies = np.flatnonzero(nodes.copy_ns > _MOSTLY * nodes.duration_ns)
    if not (len(copies) and slow.any()):
        return np.zeros(len(slow), bool)
    timeline, starts = run.tables.rank_steps.timeline[nodes.rank_step[copies]], nodes.start_ns[copies]
    ends, took = starts + nodes.duration_ns[copies], job.collectives.transfer_ns[job.waits.collective]
    axis = Axis.of(timeline, starts, ends, len(run.numbering.timelines))
    spans = (axis.clip(comms.timeline, times) for times in (comms.end_ns - took, comms.end_ns))
    beside = axis.cover(timeline, starts, ends).within(*spans) > _MOSTLY * took
    beside = sum_by(job.waits.collective, beside, len(slow)) > 0
    usual, usual_beside = (sum_by(peer_class, ~slow & own, len(slow))[peer_class] for own in (True, beside))
    found: Array = beside & (usual_beside <= _MOSTLY * usual)
    return found


def _transfer_kinds(job: MatchedJob, lead: Array) -> Classes:
    """The same operation, size and group size. With no size, the same place in the same role's step."""
    run, collectives, comms = job.run, job.collectives, job.run.tables.comms
    signature, unsized = run.tables.nodes.signature[run.tables.places.node], collectives.bytes < 0
    rank_step, place = run.tables.places.rank_step, np.zeros((3, len(lead)), np.int64)
    if unsized.any():
        own, step_index = rank_step[lead], run.by_comm.step_index[lead]
        # Sizes change from step to step in serving and in all-to-all.
        varies = run.tables.rank_steps.marker.test(batch_of)[own]
        varies |= (comms.op[lead] == ALL_TO_ALL) | (step_index < 0)
        step = np.where(step_index >= 0, step_index, -1 - run.steps.row[own]) * varies
        place = np.stack([ordinals(rank_step, signature)[lead], run.by_rank_step.program[own], step]) * unsized
    return Classes.of(
        signature[lead], collectives.size, collectives.bytes, job.roles[lead], comms.algorithm[lead], *place
    )


def _routes(job: MatchedJob, lead: Array) -> Array:
    """Hashes, so that a route has the same number in every slice of a run."""
    rank_index, absent = job.run.by_comm.rank_index, absent_ranks(job, lead)
    group, is_pair = job.matching.group[lead], job.is_pair[lead]
    ends = (fold(job.waits.collective, rank_index, len(lead)) * is_pair for fold in (min_by, max_by))
    names = np.array([zlib.crc32(each.name.encode(errors="replace")) for each in job.matching.membership.groups])
    route = scramble(absent)
    for key in (np.where(group >= 0, names[group], -1 - rank_index[lead]), *ends):
        route = scramble(route + key * (absent < 0))
    hashed: Array = route & _ROUTE_BITS
    return hashed


def _common_member(job: MatchedJob, route: Array, excess_ns: Array, usual_ns: Array) -> Array:
    """A slow route shows only that one of its members has a bad link. Where slow routes cross, that is the one."""
    step_index = job.run.by_comm.step_index[job.collectives.last]
    slow, (own, count) = excess_ns > 0, group_ids(route, step_index)
    share = (sum_by(own, excess_ns, count) / np.maximum(sum_by(own, usual_ns * slow, count), 1))[own]
    mostly = (sum_by(own, usual_ns * slow, count) >= _MOSTLY * sum_by(own, usual_ns, count))[own]
    rows = np.flatnonzero(slow[job.waits.collective])
    collective, rank_index = job.waits.collective[rows], job.run.by_comm.rank_index[rows]
    own, count = group_ids(rank_index, step_index[collective])
    worst = max_by(own, (share * mostly)[collective], count)[own]
    counted = mostly[collective] & (_ONE_FAULT * share[collective] >= worst)
    routes = count_distinct_by(own[counted], route[collective[counted]], count)[own]
    most = routes == max_by(collective, routes, len(route))[collective]
    is_unique = (
        (sum_by(collective, most, len(route)) == 1)[collective] & most & (routes > 1) & (counted | ~mostly[collective])
    )
    blamed = np.full(len(route), NONE, np.int32)
    blamed[collective[is_unique]] = rank_index[is_unique]
    return blamed
