"""Bounded summaries of the whole run for the report: the heat map and the delays."""

import numpy as np

from commscope.analysis.blame.select_culprits import Named
from commscope.analysis.join.run_tables import RunTables, optional
from commscope.analysis.metrics.slow_steps import StepTimes
from commscope.analysis.metrics.step_waits import StepWaits
from commscope.columnar.groupby import Array, count_by, distinct, first_by, group_ids, order_by, sum_by
from commscope.result.report_data import Bin, HeatMap, HeatRow

# What a chart or a table can show and stay legible.
_MOST_ROWS = 64
_OUTLIER_ROWS = 12
_MOST_COLUMNS = 120
_DELAY_BINS = 30


def heat_map(run: RunTables, waits: StepWaits, blame: Named | None, times: StepTimes) -> HeatMap | None:
    rank_steps = run.tables.rank_steps
    if not (run.exposed_ranks and run.step_count):
        return None
    step_indexes = np.arange(run.step_count)
    if run.step_count > _MOST_COLUMNS:
        slow = np.argsort(-times.excess_ns)[: min(np.count_nonzero(times.slow), _MOST_COLUMNS // 2)]
        step_indexes = np.union1d(slow, np.linspace(0, run.step_count - 1, _MOST_COLUMNS - len(slow)).astype(int))
    row, rows = _rows(run, blame)
    shown = np.flatnonzero(np.isin(run.by_rank_step.step_index, step_indexes))
    cell = row[run.by_rank_step.rank_index[shown]] * len(step_indexes) + np.searchsorted(
        step_indexes, run.by_rank_step.step_index[shown]
    )

    def means(values: Array, known: Array) -> list[list[int | None]]:
        ranks = sum_by(cell, known[shown], rows * len(step_indexes))
        mean = np.where(ranks > 0, sum_by(cell, (values * known)[shown], len(ranks)) // np.maximum(ranks, 1), -1)
        return [[optional(value) for value in line] for line in mean.reshape(rows, -1).tolist()]

    caused = np.zeros(len(rank_steps), np.int64)
    if blame:
        own = blame.delays.take(blame.delays.origin >= 0)
        cells, count = group_ids(
            np.concatenate([own.origin, run.by_rank_step.rank_index]),
            np.concatenate([own.step_index, run.by_rank_step.step_index]),
        )
        caused = sum_by(cells[: len(own)], own.cost_ns, count)[cells[len(own) :]]
    exposed = means(rank_steps.exposed_comm_ns, run.by_rank_step.has_exposure)
    waited = means(waits.wait_ns, waits.matched > 0)
    delays = means(caused, np.full(len(rank_steps), blame is not None))
    first, last, sizes = first_by(row, rows), len(row) - 1 - first_by(row[::-1], rows), count_by(row, rows)
    lines = [
        HeatRow(
            int(run.ranks[first[i]]),
            int(run.ranks[last[i]]),
            int(sizes[i]),
            run.hosts.at(first[i]) if run.hosts.at(first[i]) == run.hosts.at(last[i]) else None,
            exposed[i],
            waited[i],
            delays[i],
        )
        for i in range(rows)
    ]
    return HeatMap(step_indexes.tolist(), lines)


def _rows(run: RunTables, blame: Named | None) -> tuple[Array, int]:
    """Each member's row. With many ranks, culprits and the least and most exposed keep rows of their own."""
    count = len(run.ranks)
    host, hosts = group_ids(run.hosts.codes)
    place = np.argsort(order_by(first_by(host, hosts)[host]))
    if count <= _MOST_ROWS:
        return place, count
    exposed = np.argsort(sum_by(run.by_rank_step.rank_index, run.tables.rank_steps.exposed_comm_ns, count))
    culprits = [origin for origin in blame.origins if origin >= 0] if blame else []
    own = np.zeros(count, bool)
    own[[*culprits[:_OUTLIER_ROWS], *exposed[:2], *exposed[-2:]]] = True
    per_host = max(count // hosts, 1) if hosts > 1 else 1
    width = -(-count // (_MOST_ROWS - _OUTLIER_ROWS - 4) // per_host) * per_host
    return group_ids(place // width, np.where(own, place + 1, 0))


def delay_bins(delays_ns: Array) -> list[Bin]:
    if not len(delays_ns):
        return []
    high = int(delays_ns.max()) + 1
    low = min(max(int(delays_ns.min()), 1000), high // 2 + 1)
    edges = distinct(np.geomspace(low, high, _DELAY_BINS + 1).round().astype(np.int64))
    edges = np.concatenate([[0], edges]) if delays_ns.min() < edges[0] else edges
    counts = np.histogram(delays_ns, edges)[0]
    return [Bin(*values) for values in zip(edges[:-1].tolist(), edges[1:].tolist(), counts.tolist(), strict=True)]
