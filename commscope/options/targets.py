"""The layouts that `project` is asked for."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from itertools import product

from msgspec import Struct

from commscope.base.errors import CommscopeError
from commscope.result.units import shorten

Counts = str | int | Iterable[int]

_MOST_LAYOUTS = 100  # each is replayed, and a longer table would not be read
_COUNT = re.compile(r"[1-9][0-9]{0,6}")
_RATE = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([kKMGT]?)(B/s|bit/s|bit|b/s|bps)")
_PREFIXES = {"": 1.0, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}


def flag_of(setting: str) -> str:
    return f"--{setting.replace('_', '-')}"


class Targets(Struct, frozen=True):
    counts: Mapping[str, tuple[int, ...]]  # by dp, tp, pp, ep and micro_batches; only those that were given
    ranks_per_host: int | None = None
    network_gb_s: float | None = None  # of one host's link, in each direction

    @staticmethod
    def of(
        *,
        dp: Counts | None = None,
        tp: Counts | None = None,
        pp: Counts | None = None,
        ep: Counts | None = None,
        micro_batches: Counts | None = None,
        ranks_per_host: int | None = None,
        network: str | None = None,
    ) -> Targets:
        given = {"dp": dp, "tp": tp, "pp": pp, "ep": ep, "micro_batches": micro_batches}
        counts = {name: _counts(name, own) for name, own in given.items() if own is not None}
        if not counts and ranks_per_host is None:
            raise CommscopeError("nothing to project; give --dp, --tp, --pp, --ep, --micro-batches or --ranks-per-host")
        if (layouts := math.prod(map(len, counts.values()))) > _MOST_LAYOUTS:
            raise CommscopeError(f"these lists make {layouts:,} layouts; ask for at most {_MOST_LAYOUTS}")
        per_host = None if ranks_per_host is None else _counts("ranks_per_host", ranks_per_host)[0]
        return Targets(counts, per_host, None if network is None else _gb_s(network))

    def combinations(self) -> list[dict[str, int]]:
        return [dict(zip(self.counts, own, strict=True)) for own in product(*self.counts.values())]


def _counts(setting: str, given: Counts) -> tuple[int, ...]:
    text = str(given) if isinstance(given, str) or not isinstance(given, Iterable) else ",".join(map(str, given))
    words = [word.strip() for word in text.split(",")]
    if not all(map(_COUNT.fullmatch, words)):
        raise CommscopeError(
            f"{flag_of(setting)}: {shorten(text, 40)!r} is not usable; give whole numbers from 1 to 9999999"
        )
    return tuple(dict.fromkeys(map(int, words)))


def _gb_s(text: str) -> float:
    """The unit is needed, and its case counts: 400 Gb/s are 50 GB/s."""
    if not (match := _RATE.fullmatch(text.strip())) or not float(match[1]):
        raise CommscopeError(f"--network: {shorten(text, 40)!r} is no rate; give one such as 400Gbit/s or 50GB/s")
    return float(match[1]) * _PREFIXES[match[2].upper()] / (1e9 if match[3] == "B/s" else 8e9)
