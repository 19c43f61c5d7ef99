"""From the user's paths to sources."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from commscope.errors import CommscopeError, InputError, NotATrace
from commscope.parsers.bytestream import ByteStream
from commscope.parsers.sources import FORMATS, HEAD_BYTES, File, Source, load_format

_NOT_TRACES = (
    (rb"\s*\Z", "is empty; check that the profiler finished writing it"),
    (rb"version https://git-lfs", "is a Git LFS pointer, not the trace; run `git lfs pull`"),
    (rb"(?i)\s*<(!doctype html|html|head|body)", "is an HTML web page, not a trace; download the raw file"),
)


@dataclass(frozen=True)
class Discovery:
    sources: list[Source]
    refused: list[tuple[File, InputError]]  # files that no format can read


def discover(paths: Sequence[str | os.PathLike[str]], scratch: Path) -> Discovery:
    """`scratch` is a folder, kept until the sources are read, for what must be unpacked."""
    files, refused = [], []
    for file in _distinct(file for path in paths for file in _expand(os.fspath(path))):
        try:
            files.append(File(file.path, file.label, file.named, _head(file)))
        except InputError as error:
            refused.append((file, error))
    sources: list[Source] = []
    for module in FORMATS:
        if files:
            claimed = load_format(module).claim(files)
            taken = {file.path for source in claimed for file in source.files}
            files = [file for file in files if file.path not in taken]
            sources += claimed
    refused += [(file, _why_not(file)) for file in files]
    return Discovery(sorted(sources, key=lambda source: _natural(source.label)), refused)


def _natural(text: str) -> list[tuple[int, str]]:
    """Sorts rank2 before rank10."""
    return [(len(part) if index % 2 else 0, part) for index, part in enumerate(re.split(r"(\d+)", text))]


def _expand(text: str) -> Iterator[File]:
    named = os.path.exists(text)
    matches = [text] if named else sorted(glob.glob(os.path.expanduser(text), recursive=True))
    if not matches:
        raise CommscopeError(f"{text}: no such file or folder; check the path")
    for match in matches:
        if os.path.isdir(match):
            yield from _walk(match)
        else:
            yield File(Path(match), match, named)


def _walk(folder: str) -> Iterator[File]:
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        folders[:] = [] if real in seen else sorted(name for name in folders if not name.startswith("."))
        seen.add(real)
        for path in (os.path.join(parent, name) for name in sorted(names) if not name.startswith(".")):
            if os.path.isfile(path) or not os.path.exists(path):  # a broken link may be a lost rank
                yield File(Path(path), path, named=False)


def _distinct(files: Iterator[File]) -> list[File]:
    by_path: dict[str, File] = {}
    for file in files:
        by_path.setdefault(os.path.realpath(file.path), file)
    return list(by_path.values())


def _head(file: File) -> bytes:
    head = b""
    for block in ByteStream(file.path, file.label, HEAD_BYTES).blocks():
        head += block[:HEAD_BYTES]
        if len(head) >= HEAD_BYTES:
            break
    return head[:HEAD_BYTES]


def _why_not(file: File) -> InputError:
    for pattern, cause in _NOT_TRACES:
        if re.match(pattern, file.head):
            # Under a trace's name, it stands for a rank that is lost.
            lost = re.search(r"\.(json|gz|zst|sqlite|db|parquet)$", file.label)
            return (InputError if lost else NotATrace)(file.label, cause)
    return NotATrace(file.label, "is not a trace in any format that commscope recognises; see docs/inputs.md")
