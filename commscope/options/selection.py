"""Which steps or ranks to analyze."""

from __future__ import annotations

import re
from collections.abc import Iterable

import numpy as np
from msgspec import Struct

from commscope.base.errors import CommscopeError
from commscope.columnar.groupby import Array

NO_SUCH_STEPS = "--steps: the traces have none of those steps; run without it to see which they have"

_ENDLESS = 2**62  # above any rank or step


class Selection(Struct, frozen=True):
    ranges: tuple[tuple[int, int], ...]  # both ends included

    @staticmethod
    def parse(chosen: str | int | Iterable[int], option: str) -> Selection:
        """From numbers, or from text such as `3`, `0-7,12` or `5-`."""
        if not isinstance(chosen, str):
            chosen = ",".join(map(str, [chosen] if isinstance(chosen, int) else chosen))
        ranges = []
        for part in chosen.split(","):
            match = re.fullmatch(r"\s*(\d{1,18})\s*(-\s*(\d{1,18})?)?\s*", part)
            if not match or (match[3] and int(match[3]) < int(match[1])):
                raise CommscopeError(
                    f"{option}: cannot read {chosen!r}; write numbers and ranges, such as 0-7,12 or 5-"
                )
            ranges.append((int(match[1]), int(match[3] or (_ENDLESS if match[2] else match[1]))))
        return Selection(tuple(sorted(ranges)))

    def holds(self, numbers: Array) -> Array:
        lows, highs = np.array(self.ranges).T
        latest = np.searchsorted(lows, numbers, "right") - 1
        held: Array = (latest >= 0) & (numbers <= np.maximum.accumulate(highs)[latest])
        return held
