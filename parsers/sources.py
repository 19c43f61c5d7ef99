"""What discovery finds, and what a format must offer to read it."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

if TYPE_CHECKING:
    from commscope.options import ReadOptions
    from commscope.trace import Trace

HEAD_BYTES = 16 << 10

# Each is offered the files that those before it left, and is imported only if some are left.
FORMATS = (
    "commscope.parsers.ascend.reader",
    "commscope.parsers.nsys",
    "commscope.parsers.table",
    "commscope.parsers.logs.reader",
    "commscope.parsers.chrome.reader",
    "commscope.parsers.perfetto",
)


@dataclass(frozen=True)
class File:
    path: Path
    label: str  # how the user would name it; differs from the path inside an archive
    named: bool  # given as an argument, as opposed to found in a folder or archive
    head: bytes = field(default=b"", repr=False)  # the first HEAD_BYTES, decompressed, and in UTF-8 if text


@dataclass(frozen=True)
class Source:
    """Files that are read together, by one worker. It may hold one rank or thousands."""

    reader: str  # the module of its Format
    files: Sequence[File]  # every file that it claims, read or not
    label: str

    @staticmethod
    def of(reader: str, *files: File, label: str | None = None) -> Source:
        return Source(reader, [replace(file, head=b"") for file in files], label or files[0].label)

    def absolute(self) -> Source:
        """For a worker with another working folder."""
        return replace(self, files=[replace(file, path=file.path.absolute()) for file in self.files])


class Format(Protocol):
    def claim(self, files: Sequence[File]) -> list[Source]:
        """The sources that this format makes of some of these files, told by content."""

    def read(self, source: Source, options: ReadOptions) -> Trace:
        """Raises InputError if it cannot, and NotATrace if the files turn out to be something else."""


def load_format(module: str) -> Format:
    return cast(Format, importlib.import_module(module))
