"""What the projections say together: where efficiency falls off, and which layout of a size is best."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from commscope.result.projection import LEAST_EFFICIENCY, Projection, StepAt, layout_name
from commscope.result.units import duration, percent, plural

_LIMIT = f"{LEAST_EFFICIENCY:.0%}"
_NOTABLE = 0.25  # of the largest loss


def _by_size(rows: Sequence[Projection]) -> dict[int, list[Projection]]:
    """The smallest size first, and in each the most efficient layout."""
    sizes: dict[int, list[Projection]] = {}
    for row in sorted(rows, key=lambda row: (row.world_size, -row.efficiency)):
        sizes.setdefault(row.world_size, []).append(row)
    return sizes


def with_places(rows: Sequence[Projection]) -> list[Projection]:
    sizes = _by_size(rows)
    return [replace(row, place=same.index(row) + 1) if len(same := sizes[row.world_size]) > 1 else row for row in rows]


def rankings(rows: Sequence[Projection]) -> list[str]:
    said = []
    for size, (best, *others) in _by_size(rows).items():
        if others:
            close = others[0].high_efficiency >= best.low_efficiency
            said.append(
                f"On {plural(size, 'rank')}, {layout_name(best)} does the most work a second: "
                f"{percent(best.efficiency)} efficiency, against {percent(others[0].efficiency)} for "
                f"{layout_name(others[0])}."
                + " Their ranges overlap, so the order is not sure."
                * close
            )
    return said


def limit(rows: Sequence[Projection]) -> Projection | None:
    """The best layout of the smallest size at which none is efficient."""
    return next((same[0] for same in _by_size(rows).values() if same[0].efficiency < LEAST_EFFICIENCY), None)


def headline(recorded: StepAt, rows: Sequence[Projection], unit: str) -> str:
    sizes, falls = _by_size(rows), limit(rows)
    last = sizes[max(sizes)][0]
    step = (
        f"On {plural(last.world_size, 'rank')} ({layout_name(last)}), {unit} is projected to take "
        f"{duration(last.step_ns)} ({duration(last.low_ns)} to {duration(last.high_ns)}), against "
        f"{duration(recorded.step_ns)} recorded on {recorded.world_size:,}."
    )
    if not falls:
        worst = min((same[0] for same in sizes.values()), key=lambda row: row.low_efficiency)
        doubt = f", though at {worst.world_size:,} the range reaches down to {percent(worst.low_efficiency)}"
        which = "of the best layout " * (len(rows) > len(sizes))
        return f"{step} Efficiency {which}stays at {_LIMIT} or more{doubt * (worst.low_efficiency < LEAST_EFFICIENCY)}."
    fine = [size for size in sizes if size < falls.world_size] or [recorded.world_size]
    where = f"at {plural(falls.world_size, 'rank')}"
    if fine[-1] < falls.world_size - 1:
        where = f"between {fine[-1]:,} and {plural(falls.world_size, 'rank')}"
    doubt = f" (the range reaches {percent(falls.high_efficiency)})" * (falls.high_efficiency >= LEAST_EFFICIENCY)
    causes = [loss for loss in falls.losses if loss.ns >= _NOTABLE * falls.losses[0].ns]
    why = "; and ".join(f"{duration(loss.ns)} to {loss.description}" for loss in causes)
    return (
        f"{step} Efficiency falls under {_LIMIT} {where}. At {falls.world_size:,} it is "
        f"{percent(falls.efficiency)}{doubt}, and {unit} loses {why}."
    )
