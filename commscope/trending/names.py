"""Names of runs and values of labels, cut to what tells them apart."""

from collections.abc import Sequence
from itertools import takewhile
from pathlib import PurePath

from commscope.result.units import shorten

_LEAD_IN = 3  # characters that are kept before the first one that differs


def without_shared_folders(paths: Sequence[str]) -> list[str]:
    parts = [PurePath(path).parts for path in paths]
    folders = zip(*(path[:-1] for path in parts), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, folders)))
    return [str(PurePath(*own[shared:])) if shared else path for path, own in zip(paths, parts, strict=True)]


def _shared_start(one: Sequence[str], other: Sequence[str]) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))))


def told_apart(texts: Sequence[str], most: int) -> list[str]:
    """Each in `most` characters. One whose start is another's too is cut before the place where they part."""
    ordered = sorted(set(texts))
    cut = {}
    for at, text in enumerate(ordered):
        neighbours = (other for other in ordered[max(at - 1, 0) : at + 2] if other != text)
        shared = max((_shared_start(text, other) for other in neighbours), default=0)
        start = min(shared - _LEAD_IN, len(text) - most + 1) if len(text) > most and shared >= most - 1 else 0
        cut[text] = shorten(f"…{text[start:]}" if start > 0 else text, most)
    return [cut[text] for text in texts]
