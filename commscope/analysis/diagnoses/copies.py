"""Host copies by rank and direction, and what limits them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from commscope.analysis.join.run_tables import RunTables, ratio
from commscope.analysis.metrics.basis import Basis
from commscope.columnar.groupby import argmin_by, group_ids, max_by, min_by, sum_by
from commscope.model.vocabulary import D2D, DIRECTIONS
from commscope.result.schema import Copies

_MANY_COPIES = 100  # fewer cannot cost much, however small
_LEAST_BUSY_SHARE = 2 / 3  # of a burst; with longer pauses, the host sets the pace
_LEAST_BURST = 3  # copies; one pause shows no pace
_SUBMISSION_NS = 30_000  # the most that one more copy costs a host; it spends a longer pause on something else
_MOSTLY = 0.5  # of the copies, or of their time


def copy_rows(run: RunTables) -> list[Copies]:
    totals = run.tables.copies
    rank_index = run.by_timeline.rank_index[totals.timeline]
    ids, count = group_ids(rank_index, totals.direction)
    main = argmin_by(ids, -totals.count, count)  # of several captures, the one that gives the median
    sized = min_by(ids, totals.bytes, count) >= 0
    summed = ("count", "pinned", "pageable", "busy_ns", "burst_ns", "exposed_ns", "bytes", "large_ns")
    columns = {name: sum_by(ids, getattr(totals, name), count) for name in summed}
    columns["bytes"] = np.where(sized, columns["bytes"], -1)
    columns["exposed_ns"] = np.where(run.by_timeline.has_exposure[totals.timeline[main]], columns["exposed_ns"], -1)
    columns["median_bytes"] = np.where(sized, totals.median_bytes[main], -1)
    columns["max_bytes"] = np.where(sized, max_by(ids, totals.max_bytes, count), -1)
    lists = (column.tolist() for column in (run.ranks[rank_index[main]], totals.direction[main], *columns.values()))
    rows = []
    for rank, direction, *values in zip(*lists, strict=True):
        row: dict[str, Any] = {name: None if value < 0 else value for name, value in zip(columns, values, strict=True)}
        row["direction"] = DIRECTIONS[direction] if 0 <= direction <= D2D else None
        row["busy_gb_s"], row["burst_gb_s"] = ratio(row["bytes"], row["busy_ns"]), ratio(row["bytes"], row["burst_ns"])
        large_ns = row.pop("large_ns")
        rows.append(
            Copies(rank=rank, limit=_limit(row, large_ns) if row["direction"] in ("h2d", "d2h") else None, **row)
        )
    return rows


def _limit(row: dict[str, Any], large_ns: int) -> Any:
    """A gap between the rate while busy and the rate over the burst points at the host, not the link."""
    size, count = row["bytes"], row["count"]
    is_large = large_ns > _MOSTLY * row["busy_ns"]  # small ones may be many, and yet a few large ones take the time
    if size is not None and count >= _MANY_COPIES and not is_large:
        return "small_copies"
    if count >= _LEAST_BURST and row["busy_ns"] < _LEAST_BUSY_SHARE * row["burst_ns"]:
        return "submission"
    if size is None or not is_large:
        return None
    return "pageable" if row["pageable"] > _MOSTLY * count else "link"


def stall_ns(row: Copies) -> int:
    """Exposed time, and where the host sets the pace, the idling between the copies."""
    pauses = (row.burst_ns or 0) - row.busy_ns if row.limit in ("submission", "small_copies") else 0
    most = row.count * _SUBMISSION_NS if row.limit == "small_copies" else pauses
    return (row.exposed_ns or 0) + max(min(pauses, most), 0)


def most_stalled(rows: Sequence[Copies]) -> list[Copies]:
    """The worst rank of each direction between host and device, if any is stalled."""
    by_direction = ([row for row in rows if row.direction == way and stall_ns(row)] for way in ("h2d", "d2h"))
    return [max(own, key=stall_ns) for own in by_direction if own]


def exposed_copies_ns(run: RunTables, basis: Basis, direction: str) -> int:
    """For `h2d` or `d2h`."""
    table, known = run.tables.rank_steps, run.by_rank_step.has_exposure
    exposed = table.exposed_load_ns if direction == "h2d" else table.exposed_store_ns
    return round(basis.of_ranks(run.by_rank_step.step_index, exposed * known))
