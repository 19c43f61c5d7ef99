"""What a collective costs: its bytes over the slower of two links, plus a latency for each hop.

Rings, trees and their hops are as in NCCL's src/graph/tuning.cc. gloo has rings alone, and PyTorch's ProcessGroupGloo
does a reduce-scatter as an all-reduce. Rates are GB/s, which is bytes a nanosecond.
"""

from __future__ import annotations

import math
from enum import Enum, auto

import numpy as np
from msgspec import Struct

from commscope.analysis.metrics.flows import bus_factor
from commscope.analysis.projection.layout import Placement
from commscope.columnar.groupby import Array
from commscope.model.vocabulary import (
    ALL_GATHER,
    ALL_REDUCE,
    ALL_TO_ALL,
    BARRIER,
    BROADCAST,
    POINT_TO_POINT,
    REDUCE,
    REDUCE_SCATTER,
    UNKNOWN_OP,
)

# The latencies of the Simple protocol in NCCL's table, its slowest. They only widen the range.
_TREE_HOP_NS, _RING_HOP_NS, _INNER_RING_HOP_NS = 28_000, 14_000, 3400
_USUAL_RATE = 0.75  # of the bytes move no quicker; the slower ones were held up by something other than the link
_WIDE_SPAN = 16  # between a benchmark's smallest and largest size, for it to tell latency from rate
_LATENCY_BOUND = 4  # times what its bytes take; a job's own transfer shows the latency only if it is longer still


class Algorithm(Enum):
    USUAL = auto()  # rings; on devices, an all-reduce has the hops of a tree
    STAGED = auto()  # first within each host and then between hosts, in few hops
    SLOW = auto()  # as usual, but with slow hops, and an all-to-all that takes its peers in turn


class Load(Struct, frozen=True):
    """What one collective asks of the link within a host, and of a host's link to the others."""

    inner_share: float  # of its bytes
    outer_share: float
    inner_hops: float
    outer_hops: float
    least_latency_ns: float = 0

    @staticmethod
    def of(op: int, placed: Placement, on_cpu: bool, algorithm: Algorithm = Algorithm.USUAL) -> Load:
        size, own, hosts = placed.size, placed.per_host, placed.hosts
        op = ALL_REDUCE if op in (BARRIER, UNKNOWN_OP) or (on_cpu and op == REDUCE_SCATTER) else op
        if size == 1:
            return Load(0, 0, 0, 0)
        staged, slow = algorithm is Algorithm.STAGED and not on_cpu, algorithm is Algorithm.SLOW
        inner = outer = _bus_share(op, size)
        if op == ALL_TO_ALL:
            inner, outer = (own - 1) / size, own * (size - own) / size
        elif staged and op in (ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER):
            inner, outer = _bus_share(op, own), _bus_share(op, hosts)
        elif slow and op in (BROADCAST, REDUCE):  # the root sends the whole buffer at each level of a tree
            inner, outer = math.log2(max(own, 2)), math.log2(max(hosts, 2))

        is_tree = staged or op in (BROADCAST, REDUCE) or (op == ALL_REDUCE and not on_cpu)
        if op in POINT_TO_POINT:
            hops = (float(hosts == 1), float(hosts > 1))
        elif op == ALL_TO_ALL and slow:
            hops = (own - 1, size - own)
        elif is_tree or op == ALL_TO_ALL:
            hops = (own - 1, math.log2(hosts))
        else:
            hops = (size - hosts, hosts - 1)
        inner_hops, outer_hops = (count * (2 if op == ALL_REDUCE else 1) for count in hops)
        slowest = (
            (inner_hops * (hosts > 1) + outer_hops) * _TREE_HOP_NS
            if is_tree
            else inner_hops * _INNER_RING_HOP_NS + outer_hops * _RING_HOP_NS
        )
        return Load(inner * (own > 1), outer * placed.sharing * (hosts > 1), inner_hops, outer_hops, slowest * slow)


def _bus_share(op: int, size: int) -> float:
    return float(bus_factor(np.array(op), np.array(size))) if size > 1 else 0


class Link(Struct, frozen=True):
    gb_s: float
    hop_ns: float | None = None  # None if nothing measured it


def time_ns(load: Load, sizes: Array, inner: Link | None, outer: Link | None) -> Array:
    """An unknown link holds nothing up, and a hop of unknown latency takes as long as one on the other link."""
    rates = [share / link.gb_s for share, link in ((load.inner_share, inner), (load.outer_share, outer)) if link]
    known = [link.hop_ns for link in (inner, outer) if link and link.hop_ns is not None] or [0]
    latency = load.inner_hops * known[0] + load.outer_hops * known[-1]
    times: Array = sizes * max(rates, default=0) + max(latency, load.least_latency_ns)
    return times


class Timings(Struct, frozen=True):
    """Of one operation at one placement."""

    load: Load
    bytes: Array
    ns: Array


def fit_link(timings: list[Timings], inner: Link | None, is_benchmark: bool) -> Link:
    """The link that they all cross, or else the one within a host. `inner` is that one, if it is known already."""
    loads, counts = [own.load for own in timings], [len(own.ns) for own in timings]
    shares = np.repeat([load.outer_share or load.inner_share for load in loads], counts)
    moved, took = shares * np.concatenate([own.bytes for own in timings]), np.concatenate([own.ns for own in timings])
    order = np.argsort(moved / took)
    usual = order[np.searchsorted(np.cumsum(moved[order]), _USUAL_RATE * moved.sum())]
    gb_s = float(moved[usual] / took[usual])

    if is_benchmark:
        small = (moved == moved.min()) & (moved.max() >= _WIDE_SPAN * moved.min())
    else:
        small = (took > _LATENCY_BOUND * moved / gb_s) & (_WIDE_SPAN * moved <= moved[usual])
    if not small.any():
        return Link(gb_s)
    inner_hops, hops = (np.repeat([getattr(own, key) for own in loads], counts) for key in ("inner_hops", "outer_hops"))
    latency = took - moved / gb_s
    if inner and inner.hop_ns is not None and hops.all():
        latency = latency - inner_hops * inner.hop_ns
    else:
        hops = hops + inner_hops
    return Link(gb_s, max(float(np.median((latency / hops)[small])), 0))
