"""Which of a server's copies move its KV cache. No trace says so, so this goes by their stream, size and kernel."""

import numpy as np

from commscope.analysis.reduce.buckets import Buckets, Work
from commscope.analysis.reduce.copy_tables import KvCopies
from commscope.analysis.reduce.tables import RankSteps
from commscope.columnar.groupby import Array, count_by, distinct, first_by, group_ids, max_by, min_by, sum_by
from commscope.columnar.intervals import reach_before
from commscope.model.batches import by_batch
from commscope.model.vocabulary import COMM, COMPUTE, COPY, D2H, H2D, P2P, SEND_RECV

_LEAST_BYTES = 16 << 10  # token ids and the like are smaller; one layer's block of 16 tokens is about this large
_RULES = ("kv-load", "kv-store", "kv-transfer", "lmcache-store")  # of model/kernels/rules.toml


def is_kv_copy(work: Work, rank_steps: RankSteps, call: Array) -> Array:
    """By event. `call` is the host's call to a collective that launched it."""
    events, timelines = work.events, len(work.axis.begins)
    serving = rank_steps.timeline[by_batch(rank_steps.marker, lambda _: True, bool)]
    if not len(serving):
        return np.zeros(len(events), bool)
    stream, streams = group_ids(events.timeline, events.stream.codes)
    is_aside = (count_by(stream[events.kind == COMPUTE], streams) == 0)[stream]
    with_host = (events.kind == COPY) & np.isin(events.direction, (H2D, D2H))
    with_peer = (events.kind == COMM) & (events.direction == P2P) & (events.op == SEND_RECV) & (call < 0)
    found = (with_host | with_peer) & is_aside & (events.bytes >= _LEAST_BYTES)
    found |= (events.kind == COPY) & events.rule.test(_RULES.__contains__)
    copies: Array = found & (count_by(serving, timelines) > 0)[events.timeline]
    return copies


def kv_copies(work: Work, buckets: Buckets, is_kv: Array, rank_step: Array, comms: Array, exposed: Array) -> KvCopies:
    """`exposed` is of the communication events `comms`, which peer copies are among."""
    rows = np.flatnonzero(is_kv)
    if not len(rows):
        return KvCopies(*np.zeros((9, 0), np.int64))
    copies, starts, ends = work.events.take(rows), work.starts[rows], work.ends[rows]
    busy, is_peer, of_peers = np.zeros(len(rows), np.int64), copies.direction == P2P, np.zeros(len(is_kv), np.int64)
    for direction in distinct(copies.direction).tolist():
        own = np.flatnonzero(copies.direction == direction)
        busy[own] = (ends[own] - np.maximum(starts[own], reach_before(starts[own], ends[own]))).clip(min=0)
    of_peers[comms] = exposed
    own_exposed, own = of_peers[rows], np.flatnonzero(~is_peer)
    claims = np.maximum(starts[own], reach_before(starts[own], ends[own]))  # an instant counts once
    own_exposed[own] = buckets.exposed_copy.within(claims, ends[own])
    ids, count = group_ids(rank_step[rows], copies.direction)
    first = first_by(ids, count)
    return KvCopies(
        rank_step=rank_step[rows[first]],
        direction=copies.direction[first],
        count=count_by(ids, count),
        bytes=sum_by(ids, copies.bytes.clip(min=0), count),
        unsized=sum_by(ids, copies.bytes < 0, count),
        busy_ns=sum_by(ids, busy, count),
        exposed_ns=sum_by(ids, own_exposed, count),
        start_ns=min_by(ids, copies.start_ns, count),
        end_ns=max_by(ids, copies.end_ns, count),
    )
