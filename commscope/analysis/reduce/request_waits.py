"""The pauses in which a server had no request, going by the batch that ends each, or by its scheduler's loop."""

import re

import numpy as np

from commscope.analysis.reduce.buckets import Buckets
from commscope.columnar.columns import Labels
from commscope.columnar.groupby import Array, count_by, distinct, gather
from commscope.columnar.intervals import Axis
from commscope.model.batches import EMPTY, PREFILL, by_batch
from commscope.model.events import Events
from commscope.model.iterations import LEAST_REQUEST_WAIT_NS

# SGLang marks each turn of its scheduler's loop, and each that has no batch. With stacks, they are Python frames too.
_TURN = re.compile(r"^scheduler\.recv_requests$|\.py\(\d+\): recv_requests$")
_IDLE_TURN = re.compile(r"^scheduler\.idle$|scheduler\.py\(\d+\): on_idle$")
_LEAST_TURNS = 3  # a stall touches two, so more ran no batch


def request_waits_ns(
    buckets: Buckets, axis: Axis, host: Events, marker: Labels, timeline: Array, starts: Array, began: Array
) -> Array:
    """By rank step, of those in order of timeline and step. The pause runs from its start to when it `began`."""
    rows, paused = np.flatnonzero(by_batch(marker, lambda _: True, bool)), np.zeros(len(starts), np.int64)
    if not len(rows):
        return paused
    low, high = starts[rows], began[rows]
    has_none = _follows_no_request(marker, timeline)[rows] | (_begun_within(axis, host, _IDLE_TURN, low, high) > 0)
    has_none |= _begun_within(axis, host, _TURN, low, high) >= _LEAST_TURNS
    # After vLLM's empty batch no chunk of a prompt was due, so there a short pause counts too.
    was_empty = gather(by_batch(marker, lambda batch: batch.is_whole and batch.phase == EMPTY, bool), rows - 1, False)
    is_long = was_empty | (high - low >= LEAST_REQUEST_WAIT_NS)
    paused[rows] = (high - low) * (has_none & is_long & (buckets.busy.within(low, high) == 0))
    return paused


def _begun_within(axis: Axis, host: Events, name: re.Pattern[str], low: Array, high: Array) -> Array:
    """A turn may be both an annotation and a frame, and then counts once."""
    spans, counts = host.take(host.name.test(name.search)), np.zeros(len(low), np.int64)
    for code in distinct(spans.name.codes).tolist():
        own = spans.take(spans.name.codes == code)
        begins = np.sort(axis.clip(own.timeline, own.start_ns))
        counts = np.maximum(counts, np.searchsorted(begins, high) - np.searchsorted(begins, low))
    return counts


def _follows_no_request(marker: Labels, timeline: Array) -> Array:
    """vLLM lists all running requests. SGLang's prefill leaves them out, so its next decode must have no older one."""
    is_clear = by_batch(marker, lambda batch: batch.phase == EMPTY or (batch.is_whole and batch.decodes == 0), bool)
    rows = np.flatnonzero(by_batch(marker, lambda batch: batch.phase == PREFILL and not batch.is_whole, bool))
    if len(rows):
        decoding = np.flatnonzero(by_batch(marker, lambda batch: batch.decodes != 0, bool))
        following = np.append(decoding, -1)[np.searchsorted(decoding, rows)]
        prefills, decodes = (by_batch(marker, read) for read in (lambda own: own.prefills, lambda own: own.decodes))
        admitted = np.cumsum(prefills.clip(min=0))
        is_new = (decodes[following] >= 0) & (
            decodes[following] <= admitted[following] - admitted[rows] + prefills[rows]
        )
        never_decodes = (count_by(timeline[decoding], int(timeline.max()) + 1) == 0)[timeline[rows]]
        is_clear[rows] = never_decodes | ((gather(timeline, following) == timeline[rows]) & is_new)
    return is_clear
