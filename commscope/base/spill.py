"""Puts a value full of arrays on disk, and maps it back, so that only the rows that are used take memory."""

from __future__ import annotations

import copy
import mmap
import pickle
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

Part = TypeVar("Part")

_ALIGNMENT = 64  # bytes; numpy is slow on arrays that are not aligned


@dataclass(frozen=True)
class Spilled:
    path: Path
    parts: Sequence[tuple[int, int]]  # where the pickle lies in the file, and then each of its buffers

    @staticmethod
    def of(value: object, folder: Path) -> Spilled:
        """Raises OSError if the disk is full."""
        buffers: list[pickle.PickleBuffer] = []
        pickled, path, parts = pickle.dumps(value, 5, buffer_callback=buffers.append), folder / uuid.uuid4().hex, []
        try:
            with path.open("wb") as file:
                for part in (memoryview(pickled), *(buffer.raw() for buffer in buffers)):
                    start = file.seek(-file.tell() % _ALIGNMENT, 1)
                    parts.append((start, start + file.write(part)))
        except OSError:
            path.unlink(missing_ok=True)
            raise
        return Spilled(path, parts)

    def mapped(self) -> Any:
        """The value. Its arrays are views that keep the file open, and the pages that they touch in memory."""
        with self.path.open("rb") as file:
            whole = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        pickled, *buffers = (whole[start:end] for start, end in self.parts)
        return pickle.loads(pickled, buffers=buffers)

    def read(self, part: Callable[[Any], Part]) -> Part:
        """A copy of that part of the value."""
        return copy.deepcopy(part(self.mapped()))
