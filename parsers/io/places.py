"""The files and folders that a user's path or URL stands for."""

import glob
import os
import re
import tempfile
import uuid
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from commscope.base.errors import NotFound
from commscope.base.urls import USER, is_url
from commscope.parsers.io.sources import File, Source

if TYPE_CHECKING:
    from commscope.parsers.io.remote import Remote

T = TypeVar("T")

STDIN = "-"
_SMALL_BYTES = 256 << 10  # arrives as soon as its head would, so it is fetched once
_SMALL_RUN_BYTES = 32 << 20  # arrives before each worker would have set up a client of its own
_REQUESTS_AT_ONCE = 16  # hide a store's latency, and are within its client's pool of connections


def matches(text: str) -> list[File]:
    """The file or folder of that name, or those that it matches as a glob."""
    text = text.removeprefix("file://")
    if is_url(text):
        from commscope.parsers.io.remote import locate

        remotes, named = locate(text)
        found = [_file_at(remote, named) for remote in remotes]
    else:
        named = text == STDIN or os.path.exists(text)
        names = [text] if named else sorted(glob.glob(os.path.expanduser(text), recursive=True))
        found = [File(Path(name), name, named) for name in names]
    if not found:
        raise NotFound(f"{text}: no such file or folder; check the path")
    return found


def is_folder(file: File) -> bool:
    return file.remote.is_folder if file.remote else file.label != STDIN and os.path.isdir(file.path)


def entries(folder: File) -> list[File]:
    """The files and folders right inside it, by name."""
    if folder.remote:
        return [_file_at(remote, False) for remote in folder.remote.inside(depth=1)]
    names = (os.path.join(folder.label, name) for name in sorted(os.listdir(folder.path)) if not name.startswith("."))
    return [File(Path(name), name, named=False) for name in names]


def walk(folder: File) -> Iterator[File]:
    """Its files at any depth."""
    if folder.remote:
        yield from (_file_at(remote, False) for remote in folder.remote.inside())
        return
    seen = set()
    for parent, folders, names in os.walk(folder.label, followlinks=True):
        real = os.path.realpath(parent)
        folders[:] = [] if real in seen else sorted(name for name in folders if not name.startswith("."))
        seen.add(real)
        for path in (os.path.join(parent, name) for name in sorted(names) if not name.startswith(".")):
            if os.path.isfile(path) or not os.path.exists(path):  # a broken link may be a lost rank
                yield File(Path(path), path, named=False)


def mirror(url: str, scratch: Path, progress: Callable[[int, int], None] | None = None) -> Path:
    """The copy of a folder behind a URL, whose files only grow. Called again, it fetches those that have."""
    folder = matches(url)[0]
    files = [_file_at(remote, False) for remote in folder.remote.inside(hidden=True)] if folder.remote else []

    def is_stale(file: File) -> bool:
        copy = _copy_of(file, scratch)
        return not (file.remote and copy.exists() and copy.stat().st_size == file.remote.size)

    stale, done = [*filter(is_stale, files)], count(1)

    def fetch(file: File) -> None:
        fetched(file, scratch)
        if progress:
            progress(next(done), len(stale))

    at_once(fetch, stale)
    return _copy_of(folder, scratch)


def _copy_of(file: File, folder: Path) -> Path:
    return folder.joinpath(*file.path.parts[1:])


def _file_at(remote: "Remote", named: bool) -> File:
    """Formats go by the names of files and folders, so it gets a path with the same. No key can lead out of that."""
    escaped = re.sub(
        r"[\0\\:%]|(?<![^/])\.(?=\.?(?:/|\Z))|(?<=/)/", lambda match: f"%{ord(match[0]):02X}", remote.label
    )
    # The label lacks the user and the query, and they may be all that tells two files apart.
    hidden = zlib.crc32("".join([*USER.findall(remote.url), remote.url.partition("?")[2]]).encode(errors="replace"))
    return File(Path("/", f"{hidden:x}", *escaped.split("/")), remote.label, named, remote=remote)


def kept_if_small(file: File, run_bytes: int, scratch: Path) -> File:
    """Or if its server does not tell its size, and so cannot send a part of it."""
    if not file.remote or (file.stored_bytes > _SMALL_BYTES and run_bytes > _SMALL_RUN_BYTES):
        return file
    return replace(file, remote=file.remote.fetch(scratch / uuid.uuid4().hex))


def fetched(file: File, folder: Path) -> File:
    """As a file on this machine. One behind a URL is copied into the folder, under its own folders."""
    if not file.remote:
        return file
    path = _copy_of(file, folder)
    file.remote.fetch(path)
    return replace(file, path=path, remote=None)


@contextmanager
def file_on_disk(file: File) -> Iterator[File]:
    """Until the end of the block."""
    with on_disk(Source("", [file], file.label)) as source:
        yield source.files[0]


@contextmanager
def on_disk(source: Source) -> Iterator[Source]:
    """What its reader needs on disk, to seek in or to map, is copied there until the end of the block."""
    if not any(file.remote for file in source.needed):
        yield source
        return
    with tempfile.TemporaryDirectory(prefix="commscope-") as folder:
        copies = dict(at_once(lambda file: (file.path, fetched(file, Path(folder))), source.needed))
        yield replace(source, files=[copies.get(file.path, file) for file in source.files])


def at_once(function: Callable[[File], T], files: Sequence[File]) -> list[T]:
    """The function's values, with many requests under way."""
    if len(files) < 2:
        return [*map(function, files)]
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(function, files))
