"""The traces that a server adds to a folder, and whether they are all there."""

import gzip
import re
import zlib
from pathlib import Path

_TRACE = re.compile(r"(?!.*\.async_llm\b).*\.trace\.json(\.gz)?$")  # vLLM's front end is no rank
_WORLD_SIZE = re.compile(rb'"distributedInfo"\s*:\s*\{[^{}]*?"world_size"\s*:\s*(\d{1,9})')
_BLOCK_BYTES = 1 << 20

Stamps = dict[Path, tuple[int, int]]


class TraceFolder:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._before = self._stamps()
        self._read: dict[tuple[Path, tuple[int, int]], int | None] = {}

    def _stamps(self) -> Stamps:
        stamps = {}
        for path in sorted(self._path.iterdir()):
            if _TRACE.match(path.name) and path.is_file():
                status = path.stat()
                stamps[path] = status.st_size, status.st_mtime_ns
        return stamps

    def new(self) -> Stamps:
        return {path: stamp for path, stamp in self._stamps().items() if self._before.get(path) != stamp}

    def lacking(self, stamps: Stamps) -> int:
        """How many ranks have no whole file among these. With no file at all, 1."""
        for key in stamps.items() - self._read.keys():
            self._read[key] = _world_size(key[0])
        whole = [size for key in stamps.items() if (size := self._read[key])]
        return max(1, len(stamps), *whole) - len(whole)


def _world_size(path: Path) -> int | None:
    """None while the file is not whole."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            head = tail = file.read(_BLOCK_BYTES)
            while block := file.read(_BLOCK_BYTES):
                tail = tail[-_BLOCK_BYTES:] + block
    except (EOFError, gzip.BadGzipFile, zlib.error):
        return None
    if not tail.rstrip().endswith(b"}"):
        return None
    return max(int(found[1]), 1) if (found := _WORLD_SIZE.search(head)) else 1
