"""Where a request waits between a prefill server and a decode server.

No trace names its requests. One that joins the decode batch is paired with the last prefill to end before it, which is
its own or a later one. So the time between them is a lower bound.
"""

from collections.abc import Mapping

import numpy as np

from commscope.analysis.join.run_tables import RunTables, optional
from commscope.analysis.join.step_batches import step_jobs
from commscope.columnar.groupby import NONE, Array, distinct, gather, max_by, min_by, run_starts
from commscope.model.batches import DECODE, EMPTY, PREFILL, Batch, by_batch
from commscope.model.vocabulary import P2P
from commscope.result.schema import HandOver


def hand_over(run: RunTables, batches: Mapping[int, Batch]) -> HandOver | None:
    """None unless one server only prefills and another only decodes."""
    jobs, table, step_index = step_jobs(run), run.tables.rank_steps, run.by_rank_step.step_index
    servers: dict[int, dict[int, Batch]] = {}
    for index, batch in batches.items():
        if batch.phase != EMPTY:
            servers.setdefault(int(jobs[index]), {})[index] = batch
    prefilling, decoding = (
        [own for own in servers.values() if all(batch.phase == phase for batch in own.values())]
        for phase in (PREFILL, DECODE)
    )
    if not (prefilling and decoding):
        return None
    rows = np.flatnonzero((step_index >= 0) & (table.window_ns > 0))
    ends = max_by(step_index[rows], (table.start_ns + table.window_ns)[rows], run.step_count)
    marks = min_by(step_index[rows], table.marked_ns[rows], run.step_count)
    prefills, decodes = (
        np.intersect1d([index for own in side for index in own], step_index[rows]) for side in (prefilling, decoding)
    )
    if not (len(prefills) and len(decodes)) or not (
        marks[decodes].min() < ends[prefills].max() and marks[prefills].min() < ends[decodes].max()
    ):
        return HandOver(why_unknown="the two captures do not overlap in time")
    joining = np.intersect1d([index for own in decoding for index in _admissions(own)], decodes).astype(int)
    one_clock = len(distinct(run.hosts.codes)) == 1 and bool(run.hosts.codes[0] >= 0)
    return _paired(run, np.sort(ends[prefills]), np.sort(marks[joining]), one_clock)


def _admissions(batches: Mapping[int, Batch]) -> list[int]:
    """The steps in which a request is seen to join. In SGLang's markers, one that leaves meanwhile hides it."""
    steps, before = [], None
    for index, batch in batches.items():
        grew = before is not None and before.decodes is not None and (batch.decodes or 0) > before.decodes
        steps += [index] * bool(batch.prefills if batch.is_whole else grew)
        before = batch
    return steps


def _paired(run: RunTables, prefill_ends: Array, joins: Array, one_clock: bool) -> HandOver:
    kv = run.tables.kv.take(run.tables.kv.direction == P2P)
    join = np.searchsorted(joins, kv.end_ns)
    copy_start, copy_end = (
        fold(join, ns, len(joins) + 1)[:-1] for fold, ns in ((min_by, kv.start_ns), (max_by, kv.end_ns))
    )
    has_copies = copy_start <= copy_end
    prefill = np.searchsorted(prefill_ends, joins, "right") - 1
    # A decode server fetches the cache only once the prefill has ended, so one that ended later is not the request's.
    fetched = np.searchsorted(prefill_ends, copy_start, "right") - 1
    prefill = np.where(has_copies & _are_fetched(run, kv.rank_step), fetched, prefill)
    rows = np.flatnonzero((prefill >= 0) & run_starts(prefill))
    if not len(rows):
        return HandOver(why_unknown="no request is seen to join the decode batch after a prefill")
    began, joined = gather(prefill_ends, prefill[rows]), joins[rows]
    edges = np.stack([began, *(np.clip(ns[rows], began, joined) for ns in (copy_start, copy_end)), joined])
    before, copying, after = np.diff(edges, axis=0).mean(axis=1).tolist() if has_copies[rows].all() else [NONE] * 3
    return HandOver(
        count=len(rows),
        least_ns=round((joined - began).mean()),
        max_ns=int((joined - began).max()),
        before_copy_ns=optional(before),
        copy_ns=optional(copying),
        after_copy_ns=optional(after),
        one_clock=one_clock,
    )


def _are_fetched(run: RunTables, rank_steps: Array) -> bool:
    """Whether the copies of these rank steps all ran on devices that compute no prompt."""
    table = run.tables.rank_steps
    prompts = by_batch(table.marker, lambda batch: batch.computes_a_prompt, bool)
    return not np.isin(table.timeline[rank_steps], table.timeline[prompts]).any()
