"""The traces that this process has written, and which of them a slower window replaces."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from pathlib import Path

# One stall at the edge of two windows makes both slow, by about as much. The first holds its cause, and must stay.
_CLEARLY_SLOWER = 1.2

Faults = Mapping[str, float]
"""What a window shows, by name, each with its weight. One fault may show in many windows, and needs only one."""


def delete_trace(path: Path) -> None:
    """Ascend's is a folder."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


class Shelf:
    def __init__(self, room: int) -> None:
        self._room = room
        self._faults: dict[Path, dict[str, float]] = {}
        self.extra: list[Path] = []  # windows that are kept for another reason than being slow

    @property
    def paths(self) -> list[Path]:
        return [*self._faults, *self.extra]

    def reweigh(self, faults: Faults) -> None:
        for held in self._faults.values():
            held.update({name: weight for name, weight in faults.items() if name in held})

    def wants(self, faults: Faults) -> bool:
        if not (new := self._new(faults)):
            return False
        lightest = min(map(self._weight, self._faults)) if len(self._faults) == self._room else 0
        return max(new.values()) > _CLEARLY_SLOWER * lightest

    def add(self, path: Path, faults: Faults) -> None:
        self._faults[path] = self._new(faults)
        if len(self._faults) > self._room:
            mildest = min(reversed(self._faults), key=self._weight)
            del self._faults[mildest]
            delete_trace(mildest)

    def _new(self, faults: Faults) -> dict[str, float]:
        return {
            name: weight for name, weight in faults.items() if not any(name in own for own in self._faults.values())
        }

    def _weight(self, path: Path) -> float:
        return max(self._faults[path].values())
