"""Ray prints one of the lines that differ only in their numbers, and counts the others."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from commscope.parsers.logs.common.cues import Cues
from commscope.parsers.logs.common.lines import LONGEST_LINE, line_start

_CUE = b"x across cluster]"
_FOLD = re.compile(rb"\[repeated (\d{1,9})x across cluster\]")

NOTE = (
    "Ray folded equal lines of several ranks into one, so some ranks' lines are missing."
    " Give the workers' own logs, or set RAY_DEDUP_LOGS=0."
)


class Fold(NamedTuple):
    line: bytes
    hidden: int  # how many lines; Ray's count includes the one that it prints


def folded_lines(cues: Cues) -> dict[int, Fold]:
    """By where each starts in the block."""
    block, folds = cues.block, {}
    for match in _FOLD.finditer(block) if _CUE in cues else ():
        start = line_start(block, match.start())
        rest = block[match.start() : match.start() + LONGEST_LINE].partition(b"\n")[0]
        folds[start] = Fold(block[start : match.start()] + rest, int(match[1]) - 1)
    return folds


class Folds:
    """Whether the lines that one file hides are in the others, as they are in the workers' own logs."""

    def __init__(self) -> None:
        self._writers: dict[Hashable, dict[int, set[int | None]]] = defaultdict(lambda: defaultdict(set))
        self._hidden: Counter[tuple[Hashable, int]] = Counter()

    def add(self, wording: Hashable, file: int, rank: int | None, hidden: int) -> None:
        self._writers[wording][file].add(rank)
        if hidden > 0:
            self._hidden[wording, file] += hidden

    def __bool__(self) -> bool:
        return any(
            hidden > len(set().union(*self._writers[wording].values()) - self._writers[wording][file] - {None})
            for (wording, file), hidden in self._hidden.items()
        )
