"""Standard output and error that cannot change a command's exit status by accident."""

import io
import os
import sys
from typing import Any, TextIO

from commscope.base.errors import CommscopeError


class _Guarded(io.BufferedIOBase):
    """After a failed write, the rest goes nowhere. With a `label` that is an error, unless the reader simply left."""

    def __init__(self, stream: TextIO, label: str | None) -> None:
        self._stream, self._label = stream, label
        self.is_used = False

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._stream.fileno()

    def isatty(self) -> bool:
        return self._stream.isatty()

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        self.is_used |= bool(rest)
        try:
            while rest:  # under `python -u` a write may be partial
                rest = rest[self._stream.buffer.write(rest) :]
            self._stream.buffer.flush()
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
            if self._label and not isinstance(error, BrokenPipeError):
                raise CommscopeError(
                    f"{self._label}: cannot be written ({error.strerror}); send it elsewhere"
                ) from None
        return len(data)


def _guarded(stream: TextIO | None, label: str | None) -> TextIO:
    """Python has None for a stream that was closed when it started."""
    stream = stream or io.TextIOWrapper(io.FileIO(os.devnull, "w"), "utf-8")
    buffer: Any = _Guarded(stream, label)
    return io.TextIOWrapper(buffer, stream.encoding, errors="replace", write_through=True)


def guard_standard_streams() -> None:
    """On a closed pipe, click and rich exit with 1, which CI would read as a failed gate."""
    sys.stdout, sys.stderr = _guarded(sys.stdout, "standard output"), _guarded(sys.stderr, None)
