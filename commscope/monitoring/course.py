"""The run over the clock, in columns that a page can draw."""

from __future__ import annotations

import numpy as np

from commscope.columnar.groupby import Array
from commscope.monitoring.run import MonitoredRun
from commscope.monitoring.schema import Course, HeatMap, Status

_MOST_COLUMNS, _MOST_ROWS = 240, 48


def course_of(run: MonitoredRun, status: Status) -> Course | None:
    """It reads every log again."""
    timed = [(attempt, offset) for attempt, offset in run.attempts if len(attempt.steps)]
    if not timed:
        return None
    numbers = np.concatenate([attempt.steps["step"].astype(np.int64) + offset for attempt, offset in timed])
    took_ns = np.concatenate([1000 * attempt.steps["duration_us"].astype(float) for attempt, _ in timed])
    # A wall clock may be set back.
    ends_ns = np.maximum.accumulate(np.concatenate([attempt.steps["end_ns"] for attempt, _ in timed]))
    starts_ns = np.maximum(ends_ns - took_ns.astype(np.int64), np.append(0, ends_ns[:-1]))
    hangs = (own.began_ns + own.lost_ns for own in status.incidents if own.kind == "hang")
    count, origin_ns = min(_MOST_COLUMNS, len(numbers)), int(starts_ns[0])
    length_ns = max(int(ends_ns[-1]), origin_ns + count, *hangs) - origin_ns
    edges_ns = [origin_ns + length_ns * at // count for at in range(count + 1)]
    low, high = np.searchsorted(ends_ns, edges_ns[:-1], "right"), np.searchsorted(starts_ns, edges_ns[1:])
    spans = [slice(start, stop) if start < stop else None for start, stop in zip(low, high, strict=True)]
    steps = [(int(numbers[own][0]), int(numbers[own][-1])) if own else None for own in spans]
    return Course(
        edges_ns=edges_ns,
        steps=steps,
        median_ns=[round(np.median(took_ns[own])) if own else None for own in spans],
        longest_ns=[round(took_ns[own].max()) if own else None for own in spans],
        heat=_heat(run, status, steps),
    )


def _heat(run: MonitoredRun, status: Status, steps: list[tuple[int, int] | None]) -> HeatMap | None:
    ranks = sorted({rank for attempt, _ in run.attempts for rank in attempt.logs})
    if len(ranks) < 2:
        return None
    rows = [own.tolist() for own in np.array_split(ranks, min(len(ranks), _MOST_ROWS))]
    row_of = {rank: at for at, own in enumerate(rows) for rank in own}
    first, last = np.array([own or (0, -1) for own in steps]).T
    host, starved = np.full((2, len(rows), len(steps)), np.nan)
    for attempt, offset in run.attempts:
        for rank, log in attempt.logs.items():
            own = log.read_all().steps
            numbers = own["step"].astype(np.int64) + offset
            low, high = np.searchsorted(numbers, first), np.searchsorted(numbers, last, "right")
            host_us = own["loader_us"] + own["collector_us"] + own["checkpoint_us"]
            for table, times_us in ((host, host_us), (starved, own["starved_us"])):
                sums = np.append(0, np.cumsum(times_us, dtype=float))
                means_ns = 1000 * (sums[high] - sums[low]) / np.where(high > low, high - low, np.nan)
                table[row_of[rank]] = np.fmax(table[row_of[rank]], means_ns)
    caused = 0 * host
    for incident in status.incidents:
        if incident.rank in row_of and incident.rank is not None and incident.kind not in ("hang", "failure"):
            end = run.steps - 1 if incident.last_step is None else incident.last_step
            shared = np.maximum(np.minimum(last, end) - np.maximum(first, incident.first_step) + 1, 0)
            step_ns = incident.lost_ns / max(end - incident.first_step + 1, 1)
            caused[row_of[incident.rank]] += step_ns * shared / np.maximum(last - first + 1, 1)
    return HeatMap(
        rows=[(own[0], own[-1]) for own in rows],
        caused_ns=_cells(caused),
        host_ns=_cells(host),
        starved_ns=_cells(starved),
    )


def _cells(table: Array) -> list[list[int | None]]:
    return [[None if np.isnan(value) else round(value) for value in row] for row in table.tolist()]
