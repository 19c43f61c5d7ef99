"""Communication summed by step, once by site and once by group. Start skew has rows of its own."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.metrics.basis import Basis
from commscope.analysis.reduce.tables import Reason
from commscope.columnar.columns import Columns, Labels
from commscope.columnar.groupby import NONE, Array, count_distinct_by, first_by, group_ids, max_by, sum_by
from commscope.columnar.samples import Classes
from commscope.model.vocabulary import ALL_REDUCE, ALL_TO_ALL, BARRIER, GATHER, SCATTER, UNKNOWN_OP

_REACHES = ["within_host", "between_hosts"]
_HOLDING_SKEW = ("comm_ns", "wait_ns", "exposed_ns", "exposed_wait_ns")


class Flows(Columns, frozen=True):
    """Sums over ranks. Fused kernels are no traffic, and are in none."""

    step_index: Array
    is_skew: Array
    op: Array
    role: Labels
    count: Array
    bytes: Array
    unsized: Array  # how many calls state no size
    comm_ns: Array
    matched: Array  # how many calls
    wait_ns: Array
    transfer_ns: Array
    known: Array  # how many calls are on ranks whose exposure is known
    split: Array  # and matched too
    exposed_ns: Array
    exposed_wait_ns: Array
    exposed_transfer_ns: Array
    rated_bytes: Array  # of the collectives that have a size and a transfer time
    bus_bytes: Array
    rated_ns: Array
    link_ns: Array  # for which the calls had their link
    unsure_ns: Array  # the part of that in collectives that lack members

    def weights(self, basis: Basis) -> tuple[Array, Array]:
        """By row: for its communication, and for its exposure."""
        counted = ~self.is_skew | basis.with_skew
        return basis.comm[self.step_index] * counted, basis.exposure[self.step_index] * counted


class SiteFlows(Flows, frozen=True):
    site: Labels
    traits: Array
    call_class: Array  # a key for the site and the traits
    reach: Labels
    exchange: Labels  # of an all-to-all: dispatch, combine or notify
    reasons_ns: Array  # (rows, reasons)


class GroupFlows(Flows, frozen=True):
    group: Labels
    algorithm: Labels
    size: Array
    ranks: Array  # that call this operation in this group
    exposed_ranks: Array


def bus_factor(op: Array, size: Array) -> Array:
    """From algorithm bandwidth to bus bandwidth, as nccl-tests has it. NaN where the group's size is unknown."""
    share = np.where(size > 1, (size - 1) / np.maximum(size, 1), np.nan)
    spread = (op <= ALL_TO_ALL) | (op == GATHER) | (op == SCATTER)
    return np.select([op == ALL_REDUCE, spread, (op == BARRIER) | (op == UNKNOWN_OP)], [2 * share, share, np.nan], 1.0)


def rated_collectives(job: MatchedJob) -> Array:
    """Those with a size and a transfer time. An unmatched event's duration includes an unknown wait."""
    collectives = job.collectives
    rated: Array = (collectives.members > 1) & (collectives.bytes > 0) & (collectives.transfer_ns > 0)
    rated &= ~job.is_fused[collectives.last]
    return rated


def reaches(job: MatchedJob) -> Labels:
    """By collective."""
    return Labels(np.maximum(job.collectives.hosts - 1, NONE), _REACHES)


def sum_flows(
    job: MatchedJob, sites: Labels, traits: Array, classes: Classes, exchange: Labels
) -> tuple[SiteFlows, GroupFlows]:
    """The other arguments are by communication event."""
    run, comms, reach = job.run, job.run.tables.comms, reaches(job)[job.waits.collective]
    common = (run.by_comm.step_index, comms.op, job.roles.codes, job.is_fused)
    by_site, site_rows = group_ids(*common, classes.ids, reach.codes, exchange.codes)
    by_group, group_rows = group_ids(*common, job.groups.codes, comms.algorithm.codes)
    of_site: dict[str, Any] = {}
    of_group: dict[str, Any] = {}
    for name, values in _figures(job):
        of_site[name], of_group[name] = (
            np.bincount(by_site, values, site_rows),
            np.bincount(by_group, values, group_rows),
        )

    def table(sums: dict[str, Any], ids: Array, count: int, keys: dict[str, Any]) -> dict[str, Any]:
        """With each row's start skew moved to a row after the others."""
        first, skew = first_by(ids, count), np.bincount(ids, job.start_skew_ns * run.by_comm.has_exposure, count)
        own = np.flatnonzero(~job.is_fused[first])
        skewed = own[skew[own] > 0]
        rows, is_skew = np.append(own, skewed), np.arange(len(own) + len(skewed)) >= len(own)
        keys = {"step_index": run.by_comm.step_index, "op": comms.op, "role": job.roles, **keys}
        columns = {name: column[first[rows]] for name, column in keys.items()} | {"is_skew": is_skew}
        for name, column in sums.items():
            part = skew[rows] * (name in _HOLDING_SKEW)
            columns[name] = np.where(is_skew, part, column[rows] - part)
        return columns | {"rows": rows}

    keys = {"site": sites, "traits": traits, "call_class": classes.ids, "reach": reach, "exchange": exchange}
    site_columns = table(of_site, by_site, site_rows, keys)
    site_columns["call_class"] = classes.keys[site_columns["call_class"]]
    reasons = _reasons_ns(job, by_site, site_rows)[site_columns["is_skew"].astype(int), site_columns.pop("rows")]

    pair, pairs = group_ids(job.groups.codes, comms.op)
    known, rank_index = run.by_comm.has_exposure, run.by_comm.rank_index
    ranks = count_distinct_by(pair, rank_index, pairs)
    group_columns = table(of_group, by_group, group_rows, {"group": job.groups, "algorithm": comms.algorithm, "": pair})
    own = group_columns.pop("")
    return SiteFlows(**site_columns, reasons_ns=reasons), GroupFlows(
        size=max_by(by_group, _group_sizes(job), group_rows)[group_columns.pop("rows")],
        ranks=ranks[own],
        exposed_ranks=(ranks if known.all() else count_distinct_by(pair[known], rank_index[known], pairs))[own],
        **group_columns,
    )


def _figures(job: MatchedJob) -> Iterator[tuple[str, Array]]:
    """By communication event, one at a time, since together they would take much memory."""
    run, comms, waits, collectives = job.run, job.run.tables.comms, job.waits, job.collectives
    known, wait, rated = run.by_comm.has_exposure, waits.wait_ns, rated_collectives(job)
    exposed, exposed_wait = run.tables.places.exposed_ns * known, waits.exposed_wait_ns * known
    bus_bytes = np.where(rated, collectives.bytes * bus_factor(comms.op[collectives.last], collectives.size), 0)
    yield "count", np.ones(len(comms))
    yield "bytes", comms.bytes.clip(min=0)
    yield "unsized", comms.bytes < 0
    yield "comm_ns", comms.duration_ns
    yield "matched", waits.matched
    yield "wait_ns", wait
    yield "transfer_ns", (comms.duration_ns - wait) * waits.matched
    yield "known", known
    yield "split", waits.matched & known
    yield "exposed_ns", exposed
    yield "exposed_wait_ns", exposed_wait
    yield "exposed_transfer_ns", exposed * waits.matched - exposed_wait
    yield "rated_bytes", (collectives.bytes * rated)[waits.collective]
    yield "bus_bytes", bus_bytes[waits.collective]
    yield "rated_ns", (collectives.transfer_ns * rated)[waits.collective]
    yield "link_ns", job.links.transfer_ns
    yield "unsure_ns", job.links.transfer_ns * job.is_unsure


def _reasons_ns(job: MatchedJob, ids: Array, count: int) -> Array:
    """(2, count, reasons): the exposed time that is no start skew, and then that which is."""
    pieces, exposed = job.run.tables.pieces, job.run.tables.places.exposed_ns
    cell, lengths = ids[pieces.comm] * len(Reason) + pieces.reason, pieces.duration_ns.astype(float)
    lengths *= job.run.by_comm.has_exposure[pieces.comm]
    rows = np.flatnonzero(job.start_skew_ns[pieces.comm])
    skew = lengths[rows] * job.start_skew_ns[pieces.comm[rows]] / exposed[pieces.comm[rows]]
    whole, skewed = sum_by(cell, lengths, count * len(Reason)), sum_by(cell[rows], skew, count * len(Reason))
    return np.stack([whole - skewed, skewed]).reshape(2, count, len(Reason))


def _group_sizes(job: MatchedJob) -> Array:
    """By communication event. A send is a collective of two, whatever its group's size."""
    listed = np.where(job.matching.group >= 0, job.matching.membership.sizes[job.matching.group], NONE)
    return np.where(listed >= 0, listed, job.collectives.size[job.waits.collective])
