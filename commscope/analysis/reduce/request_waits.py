"""The pauses in which a server had no request, going by the batch that ends each."""

import numpy as np

from commscope.analysis.reduce.buckets import Buckets
from commscope.columnar.columns import Labels
from commscope.columnar.groupby import Array, count_by, gather
from commscope.model.batches import EMPTY, PREFILL, by_batch
from commscope.model.iterations import LEAST_REQUEST_WAIT_NS


def request_waits_ns(buckets: Buckets, marker: Labels, timeline: Array, starts: Array, began: Array) -> Array:
    """By rank step, of those in order of timeline and step. The pause runs from its start to when it `began`."""
    rows, paused = np.flatnonzero(_follows_no_request(marker, timeline)), np.zeros(len(starts), np.int64)
    pause = began[rows] - starts[rows]
    # After vLLM's empty batch no chunk of a prompt was due, so there a short pause counts too.
    was_empty = gather(by_batch(marker, lambda batch: batch.is_whole and batch.phase == EMPTY, bool), rows - 1, False)
    paused[rows] = pause * (
        (was_empty | (pause >= LEAST_REQUEST_WAIT_NS)) & (buckets.busy.within(starts[rows], began[rows]) == 0)
    )
    return paused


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
