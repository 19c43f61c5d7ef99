"""From the user's paths to sources."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from commscope.base.errors import CommscopeError, InputError, NotATrace
from commscope.parsers.common import benchmark_output
from commscope.parsers.io.bytestream import BLOCK_BYTES, ByteStream
from commscope.parsers.io.places import STDIN, at_once, fetched, is_folder, kept_if_small, matches, walk
from commscope.parsers.io.sources import HEAD_BYTES, File, Source
from commscope.parsers.registry import FORMATS, Format, load_format
from commscope.steplog.layout import LOG_NAME

if TYPE_CHECKING:
    from commscope.parsers.io.archives import Unpacker

MOST_ARCHIVE_DEPTH = 4  # a CI job's zip of a tar of bzip2 files is three deep; an archive may also hold itself
_ZIP_NAMES_BYTES = 4096  # the first members' names lie within these

_NOT_TRACES = (
    (rb"\s*\Z", "is empty; check that the profiler finished writing it"),
    (rb"version https://git-lfs", "is a Git LFS pointer, not the trace; run `git lfs pull`"),
    (rb"(?i)\s*<(!doctype html|html|head|body)", "is an HTML web page, not a trace; download the raw file"),
    (rb"\x1f\x8b|\x28\xb5\x2f\xfd", "is compressed twice; decompress it once, and give what it holds"),
    (rb"7z\xbc\xaf|Rar!|\x04\x22\x4d\x18", "is packed with 7-Zip, RAR or LZ4; unpack it, and give what it holds"),
    (rb"(?s)PK.*\b(xl/|opendocument\.spreadsheet)|\xd0\xcf\x11\xe0", "is a spreadsheet; save it as CSV"),
    (benchmark_output.PATTERN, benchmark_output.NOT_A_TRACE),
)
_PACKINGS = (
    ("zip", re.compile(rb"PK(\x03\x04|\x05\x06)")),
    ("tar", re.compile(rb"(?s).{257}ustar[\0 ]")),
    ("bzip2", re.compile(rb"BZh[1-9]")),
    ("xz", re.compile(rb"\xfd7zXZ\0")),
)
_TRACE_NAME = re.compile(r"(?i)(trace|rank|worker)[^/]*\.(json(\.gz|\.zst)?|sqlite|parquet)$")
_SAVED_RESULT = re.compile(rb'\s*\{\s*"(schema_version|verdict|clocks)"')
_REPORT = re.compile(rb"(?s)<!doctype html>.*?<title>commscope: ")


class Discovery(Struct, frozen=True):
    sources: list[Source]
    refused: list[tuple[File, InputError]]  # files that no format can read
    archives: list[File]
    unread: Sequence[Source] = ()  # of ranks that were not asked for

    @property
    def inputs(self) -> list[Path]:
        """All that must not be written to: traces, read or not, and the archives that held them."""
        lost = (file for file, error in self.refused if file.named or not isinstance(error, NotATrace))
        claimed = (file for source in (*self.sources, *self.unread) for file in source.files)
        return [file.path for file in chain(claimed, self.archives, lost)]


def discover(paths: Sequence[str | os.PathLike[str]], scratch: Path) -> Discovery:
    """`scratch` is a folder, kept until the sources are read, for what must be unpacked."""
    return sort_out(find_files(paths, scratch), scratch)


def find_files(paths: Sequence[str | os.PathLike[str]], scratch: Path) -> list[File]:
    """None has been opened yet, unless it is a pipe."""
    return [_spooled(file, scratch) for file in _distinct(file for path in paths for file in _expand(os.fspath(path)))]


def sort_out(given: Sequence[File], scratch: Path) -> Discovery:
    found, files = Discovery([], [], []), []
    remote = [file for file in given if file.remote]
    begun = dict(at_once(partial(_begun, sum(file.stored_bytes for file in remote), scratch), remote))
    for file in given:
        files += _open(begun.get(file.path, file), scratch, found)
    for module in FORMATS:
        if files:
            files = _offer(load_format(module), files, found)
    found.refused.extend((file, _why_not(file)) for file in files)
    found.sources.sort(key=lambda source: _natural(source.label))
    return found


def _begun(run_bytes: int, scratch: Path, file: File) -> tuple[Path, File]:
    file = kept_if_small(file, run_bytes, scratch)
    with suppress(InputError):  # `_open` meets it again, and tells
        file = _with_head(file)
    return file.path, file


def _with_head(file: File) -> File:
    if file.head:
        return file
    head = (stream := ByteStream(file.content, file.label, HEAD_BYTES)).head()
    return replace(file, head=head, is_compressed=stream.is_compressed)


def _offer(format_: Format, files: list[File], found: Discovery) -> list[File]:
    """Returns the files that the format leaves. One that it refuses on sight does not stop the others."""
    while True:
        try:
            claimed = format_.claim(files)
            break
        except InputError as error:
            culprit = next((file for file in files if error.source in (file.label, str(file.path))), None)
            if culprit is None:
                raise
            found.refused.append((culprit, error))
            files = [file for file in files if file is not culprit]
    found.sources.extend(claimed)
    taken = {file.path for source in claimed for file in source.files}
    return [file for file in files if file.path not in taken]


def _open(file: File, scratch: Path, found: Discovery, unpacker: Unpacker | None = None, depth: int = 0) -> list[File]:
    """The file with its head, or the files in it."""
    try:
        file = _with_head(file)
        packing = _packing(file)
        if packing is None:
            return [file] if _is_foreign(file, found) else []
        if depth == MOST_ARCHIVE_DEPTH:
            raise InputError(file.label, f"lies {depth} archives deep, which is the limit; unpack it yourself")
        from commscope.parsers.io.archives import Unpacker

        file = fetched(file, scratch)
        found.archives.append(file)
        unpacker = unpacker or Unpacker(file, scratch)
        members, errors = unpacker.unpack(file, packing)
    except InputError as error:
        found.refused.append((file, error))
        return []
    found.refused.extend((file, error) for error in errors)
    return [inner for member in members for inner in _open(member, scratch, found, unpacker, depth + 1)]


def _packing(file: File) -> str | None:
    packing = next((name for name, magic in _PACKINGS if magic.match(file.head)), None)
    if packing != "zip" or file.label.lower().endswith(".zip"):
        return packing
    # Checkpoints, wheels and spreadsheets are zip files too, and can be huge.
    is_other_zip = not file.named or re.search(
        rb"/data\.pkl|\bxl/|^.{30}mimetype", file.head[:_ZIP_NAMES_BYTES], re.DOTALL
    )
    return None if is_other_zip else packing


def _is_foreign(file: File, found: Discovery) -> bool:
    """False for what commscope wrote itself, which often lies beside the traces."""
    if _SAVED_RESULT.match(file.head) and re.search(rb'"(verdict|summary|clocks)"', file.head):
        if b'"traceEvents"' in file.head:
            return True
        cause = "is a saved result, not a trace; give the traces, or use it with `commscope gate` or `commscope diff`"
    elif _REPORT.match(file.head):
        # Even by name it is a stray: a shell's * takes in the report of the last run.
        file, cause = replace(file, named=False), "is a commscope report; open it in a browser"
    else:
        return True
    found.refused.append((file, NotATrace(file.label, cause)))
    return False


def _spooled(file: File, scratch: Path) -> File:
    """A pipe can be read once, and by this process only, so it is copied to a file."""
    is_stdin = file.label == STDIN
    if not (is_stdin or file.label.startswith(("/dev/fd/", "/dev/stdin", "/proc/self/")) or file.path.is_fifo()):
        return file
    from commscope.parsers.io.archives import write_scratch

    label = "standard input" if is_stdin else file.label
    try:
        with open(0 if is_stdin else file.path, "rb", closefd=not is_stdin) as stream:
            if stream.isatty():
                raise CommscopeError(f"{label}: is a terminal; pipe a trace into it, or give a path")
            copy = Path(tempfile.mkdtemp(dir=scratch), "piped")
            write_scratch(copy, iter(lambda: stream.read(BLOCK_BYTES), b""), label)
    except OSError as error:
        raise CommscopeError(f"{label}: cannot be read ({error.strerror}); give the trace as a file") from None
    return File(copy, label, named=True)


def _natural(text: str) -> list[tuple[int, str]]:
    """Sorts rank2 before rank10."""
    return [(len(part) if index % 2 else 0, part) for index, part in enumerate(re.split(r"(\d+)", text))]


def _expand(text: str) -> Iterator[File]:
    for match in matches(text):
        for file in walk(match) if is_folder(match) else [match]:
            if LOG_NAME.fullmatch(file.path.name):
                advice = "give its own folder to `analyze`, `explain` or `status`, which list its windows of traces"
                raise InputError(match.label, f"holds a monitored run, which is not one recording; {advice}")
            yield file


def _distinct(files: Iterator[File]) -> list[File]:
    by_path: dict[str, File] = {}
    for file in files:
        by_path.setdefault(os.path.realpath(file.path), file)
    return list(by_path.values())


def _why_not(file: File) -> InputError:
    for pattern, cause in _NOT_TRACES:
        if re.match(pattern, file.head):
            # Under a trace's name, it stands for a rank that is lost.
            lost = re.search(r"\.(json|gz|zst|bz2|xz|zip|tar|tgz|sqlite|db|parquet|pftrace|xplane\.pb)$", file.label)
            return (InputError if lost else NotATrace)(file.label, cause)
    if _TRACE_NAME.search(file.label) and re.search(rb"[\0-\x08]", file.head):
        return InputError(file.label, "is named as a trace but holds bytes of no known format; copy or record it again")
    return NotATrace(file.label, "is not a trace in any format that commscope recognises; see docs/inputs.md")
