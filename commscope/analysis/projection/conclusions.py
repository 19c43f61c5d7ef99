"""What the projections say together: where efficiency falls off, and which layout of a size is best."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import dropwhile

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
                f"{layout_name(others[0])}." + " Their ranges overlap, so the order is not sure." * close
            )
    return said


def limit(rows: Sequence[Projection]) -> Projection | None:
    """The best layout of the first size at which none is efficient. If a larger size is again, size is not to blame."""
    rest = list(dropwhile(_is_efficient, (same[0] for same in _by_size(rows).values())))
    return rest[0] if rest and not any(map(_is_efficient, rest)) else None


def _is_efficient(row: Projection) -> bool:
    return row.efficiency >= LEAST_EFFICIENCY


def headline(recorded: StepAt, rows: Sequence[Projection], unit: str) -> str:
    sizes, falls = _by_size(rows), limit(rows)
    last = sizes[max(sizes)][0]
    said = (
        f"On {plural(last.world_size, 'rank')} ({layout_name(last)}), {unit} is projected to take "
        f"{duration(last.step_ns)} ({duration(last.low_ns)} to {duration(last.high_ns)}), against "
        f"{duration(recorded.step_ns)} recorded on {recorded.world_size:,}."
    )
    if not falls:
        under = len(rows) - sum(map(_is_efficient, rows))
        others = f" {under} of the {len(rows)} layouts {'are' if under > 1 else 'is'} under {_LIMIT}." * bool(under)
        return f"{said} Efficiency there is {_efficiency(last, unit)}.{others}"
    smaller = max((size for size in (recorded.world_size, *sizes) if size < falls.world_size), default=None)
    where = f"between {smaller:,} and" if smaller and smaller < falls.world_size - 1 else "at"
    verb = "falls" if falls.high_efficiency < LEAST_EFFICIENCY else "may fall"
    return (
        f"{said} Efficiency {verb} under {_LIMIT} {where} {plural(falls.world_size, 'rank')}. "
        f"With {layout_name(falls)} it is {_efficiency(falls, unit)}."
    )


def _efficiency(row: Projection, unit: str) -> str:
    """With its causes, if it is low."""
    causes = [loss for loss in row.losses if loss.ns >= _NOTABLE * row.losses[0].ns]
    why = "; and ".join(f"{duration(loss.ns)} to {loss.description}" for loss in causes)
    figures = f"{percent(row.efficiency)} ({row.low_efficiency:.0%} to {row.high_efficiency:.0%})"
    return figures if _is_efficient(row) else f"{figures}, and {unit} loses {why}"
