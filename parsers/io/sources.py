"""What discovery finds: files, and the sources that formats make of them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from commscope.parsers.io.remote import Remote

HEAD_BYTES = 16 << 10  # enough to tell any format, and little enough to hold for 50,000 files
LEAST_STREAMED_BYTES = 16 << 20  # less arrives sooner in one request than in parts


@dataclass(frozen=True)
class File:
    path: Path
    label: str  # how the user would name it; differs from the path inside an archive
    named: bool  # given as an argument, as opposed to found in a folder or archive
    head: bytes = field(default=b"", repr=False)  # the first HEAD_BYTES, decompressed, and in UTF-8 if text
    remote: Remote | None = None  # behind a URL, `path` only tells its names. See `Source.needed`
    is_compressed: bool = False  # known with the head

    @property
    def content(self) -> Path | Remote:
        """What opens it, wherever it is."""
        return self.remote or self.path

    @property
    def stored_bytes(self) -> int:
        return self.remote.size or 0 if self.remote else self.path.stat().st_size

    @property
    def address(self) -> str:
        """What finds it again. Unlike the label, it may hold a password."""
        return self.remote.url if self.remote else self.label

    def for_another_machine(self) -> File:
        return replace(self, path=self.path.absolute(), remote=self.remote and replace(self.remote, copy=None))


@dataclass(frozen=True)
class Source:
    """Files that are read together, by one worker. It may hold one rank or thousands."""

    reader: str  # the module of its Format
    files: Sequence[File]  # every file that it claims, read or not
    label: str

    @classmethod
    def of(cls, reader: str, *files: File, label: str | None = None) -> Source:
        return cls(reader, [replace(file, head=b"") for file in files], label or files[0].label)

    @property
    def needed(self) -> Sequence[File]:
        """What must be on disk for it to be read."""
        return self.files

    @property
    def stored_bytes(self) -> int:
        return sum(file.stored_bytes for file in self.files)

    def for_another_machine(self) -> Source:
        """Which has another working folder, and fetches for itself."""
        return replace(self, files=[file.for_another_machine() for file in self.files])


class Streamed(Source):
    """Its reader takes the first file's `content` in parts, and no more than the head of any other."""

    @property
    def needed(self) -> Sequence[File]:
        """To reach its part of a compressed file, each worker would fetch all that comes before."""
        file = self.files[0]
        if not file.remote or file.remote.copy:
            return []
        is_streamed = file.remote.sends_parts and not file.is_compressed and file.stored_bytes >= LEAST_STREAMED_BYTES
        return [] if is_streamed else [file]


def common_folder(labels: Sequence[str]) -> str:
    """Empty if they have none."""
    scheme = "".join(labels[0].rpartition("://")[:2])  # whose two slashes would become one
    try:
        common = os.path.commonpath([label.removeprefix(scheme) for label in labels])
    except ValueError:  # some paths are absolute and some are not
        return ""
    return common and scheme + common
