"""Figures as people read them. None is always "unknown"."""

from collections.abc import Collection, Iterable
from datetime import datetime, timedelta

UNKNOWN = "unknown"
_WALL_CLOCK_S = range(1_262_304_000, 4_102_444_800)  # 2010 to 2100; other clocks count from a boot or a capture


def _scaled(value: float, units: tuple[str, ...]) -> str:
    power = 0
    while abs(value) >= 999.5 and power < len(units) - 1:
        value, power = value / 1000, power + 1
    decimals = 0 if power == 0 or abs(value) >= 99.95 else 1 if abs(value) >= 9.995 else 2
    return f"{value:,.{decimals}f} {units[power]}"


def duration(ns: float | None) -> str:
    return UNKNOWN if ns is None else "0" if ns == 0 else _scaled(ns, ("ns", "µs", "ms", "s"))


def wall_clock(ns: int, precision: str) -> str | None:
    """As RFC 3339 in UTC, to `seconds` or `milliseconds`. None if the time is not of a wall clock."""
    if ns // 10**9 not in _WALL_CLOCK_S:
        return None
    return (datetime(1970, 1, 1) + timedelta(microseconds=ns // 1000)).isoformat(timespec=precision) + "Z"


def size(count: float | None) -> str:
    """In decimal units, as bandwidths are."""
    return UNKNOWN if count is None else _scaled(count, ("B", "kB", "MB", "GB", "TB"))


def bandwidth(gb_per_s: float | None) -> str:
    return (
        UNKNOWN if gb_per_s is None else f"{gb_per_s:,.{0 if gb_per_s >= 99.95 else 1 if gb_per_s >= 1 else 3}f} GB/s"
    )


def percent(fraction: float | None) -> str:
    return UNKNOWN if fraction is None else f"{fraction:.1%}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def number_list(numbers: Iterable[int], most: int = 8) -> str:
    """`0-3, 8, 9`, cut short after `most` runs."""
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and number == runs[-1][-1] + 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    shown = [f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs[:most]]
    return ", ".join(shown) + (f" and {sum(map(len, runs[most:])):,} more" if runs[most:] else "")


def rank_list(ranks: Collection[int], most: int = 8) -> str:
    """`rank 3`, or `ranks 0-3, 8`."""
    return f"rank{'s' * (len(ranks) > 1)} {number_list(ranks, most)}"


def shorten(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
