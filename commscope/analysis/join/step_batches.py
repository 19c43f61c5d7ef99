"""What a server ran in each step, over all of its ranks, and the sizes that follow from that."""

import dataclasses

import numpy as np
from msgspec.structs import replace

from commscope.analysis.join.run_tables import RunTables
from commscope.columnar.columns import Labels
from commscope.columnar.groupby import Array, argmin_by, count_distinct_by, max_by
from commscope.model.batches import DECODE, MIXED, PREFILL, Batch, batch_of, by_batch
from commscope.model.vocabulary import ALL_REDUCE

_PREFILL_FIRST = 2**52  # more than any marker can state
_MOST_BYTES = 2**50  # a larger size comes from a damaged marker


def batch_order(markers: Labels) -> Array:
    """By row: a number that is higher for more work, and highest for a prefill. NONE if there is no batch."""
    return by_batch(markers, lambda batch: batch.size + _PREFILL_FIRST * batch.has_prefill)


def step_jobs(run: RunTables) -> Array:
    """By step: a number for its job."""
    jobs = Labels.of(timeline.job for timeline in run.numbering.timelines).codes[run.tables.rank_steps.timeline]
    return max_by(run.by_rank_step.step_index + 1, jobs, run.step_count + 1)[1:]


def step_batches(run: RunTables) -> list[Batch | None]:
    """By step of a whole run: that of the rank with most work, since the others take as long.

    It is mixed if that rank prefills while another decodes.
    """
    markers, rows = run.tables.rank_steps.marker, np.flatnonzero(run.by_rank_step.step_index >= 0)
    step_index, count = run.by_rank_step.step_index[rows], run.step_count
    if not any(map(batch_of, markers.values)):
        return [None] * count
    largest = markers[rows[argmin_by(step_index, -batch_order(markers)[rows], count)]]
    decodes = max_by(step_index, by_batch(markers, lambda batch: batch.decodes)[rows], count).tolist()
    batches = [
        replace(batch, phase=MIXED, decodes=others) if batch and batch.phase == PREFILL and others > 0 else batch
        for batch, others in zip(map(batch_of, largest.tolist()), decodes, strict=True)
    ]
    # Beside a server that computes prompts, one that never does is a decode server.
    jobs = step_jobs(run).tolist()
    prefilling = {job for job, batch in zip(jobs, batches, strict=True) if batch and batch.computes_a_prompt}
    return [
        _as_decode(batch) if batch and batch.has_prefill and prefilling and job not in prefilling else batch
        for job, batch in zip(jobs, batches, strict=True)
    ]


def _as_decode(batch: Batch) -> Batch:
    return replace(batch, phase=DECODE, decodes=(batch.decodes or 0) + (batch.prefills or 0))


def has_one_batch(run: RunTables) -> Array:
    """By rank step: whether all ranks of its step ran the same batch, as they do without data-parallel attention."""
    step_index, markers = run.by_rank_step.step_index + 1, run.tables.rank_steps.marker
    batches = markers.rename(lambda name: name if batch_of(name) else None)
    if not batches.values:
        return np.ones(len(step_index), bool)
    is_one: Array = (count_distinct_by(step_index, batches.codes, run.step_count + 1) == 1)[step_index]
    return is_one


def with_sizes_from_tokens(run: RunTables) -> tuple[RunTables, int]:
    """And how many calls gained a size. An all-reduce of the model's pass sums one hidden state for each token."""
    comms, places = run.tables.comms, run.tables.places
    if not run.token_bytes:
        return run, 0
    tokens = by_batch(run.tables.rank_steps.marker, lambda batch: batch.tokens) * has_one_batch(run)
    tokens = tokens[places.rank_step]
    rows = (comms.op == ALL_REDUCE) & (comms.bytes < 0) & places.in_pass & (tokens > 0)
    rows &= tokens < _MOST_BYTES // run.token_bytes
    comms = comms.replace(bytes=np.where(rows, tokens * rows * run.token_bytes, comms.bytes))
    return dataclasses.replace(run, tables=replace(run.tables, comms=comms)), int(np.count_nonzero(rows))
