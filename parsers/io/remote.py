"""Files behind a URL. fsspec's back ends hold the credentials and make the retries."""

from __future__ import annotations

import errno
import glob
import io
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, Literal

from commscope.base.errors import CommscopeError, MissingExtra, NotFound, Refused, StoreError
from commscope.base.urls import without_credentials

_BLOCK_BYTES = 64 << 10  # nearly always holds a file's head, so that telling its format takes one request
_STREAMED_BLOCK_BYTES = 16 << 20  # for whoever reads on; a request for so much costs little more than its bytes
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "http": "url", "https": "url"}
_REFUSALS = (401, 403)


@dataclass(frozen=True)
class Remote:
    """A file or a folder. It opens as a Path does, and can be sent to another machine."""

    url: str = field(repr=False)  # it may hold a password
    path: str = field(repr=False)  # as its file system spells it
    size: int | None = None
    is_folder: bool = False
    copy: Path | None = None  # of a file that was fetched whole

    @property
    def label(self) -> str:
        return without_credentials(self.url)

    @property
    def sends_parts(self) -> bool:
        """A web server may not, and what lies inside an archive would have to be inflated up to each part."""
        return not self.url.lower().startswith("http") and "::" not in self.url.partition("://")[0]

    @contextmanager
    def open(self, mode: Literal["rb"]) -> Iterator[BinaryIO]:
        if self.copy:
            with self.copy.open(mode) as file:
                yield file
            return
        with _asking(self.url) as store:
            stored = store.open(self.path, mode, block_size=_BLOCK_BYTES, cache_type="readahead", size=self.size)
        with stored, io.BufferedReader(_Guarded(stored, self.url)) as file:
            yield file

    def fetch(self, to: Path) -> Remote:
        with _asking(self.url) as store:
            to.parent.mkdir(parents=True, exist_ok=True)
            if self.copy:
                shutil.copyfile(self.copy, to)
            else:
                store.get_file(self.path, str(to))
            return replace(self, size=to.stat().st_size, copy=to)

    def modified(self) -> float:
        """As a timestamp, or 0 if its server does not tell."""
        with _asking(self.url) as store, suppress(NotImplementedError):
            return 0 if self.is_folder else float(store.modified(self.path).timestamp())
        return 0

    def inside(self, depth: int | None = None, hidden: bool = False) -> list[Remote]:
        """Of a folder: its files at any depth, or to a depth its files and folders. `hidden` ones begin with a dot."""
        with _asking(self.url) as store:
            listed = store.find(self.path, maxdepth=depth, withdirs=bool(depth), detail=True)
        root = self.path.rstrip("/")
        return [
            self._beside(path, info)
            for path, info in sorted(listed.items(), key=lambda item: _as_walked(item[0]))
            if path != root and not path.endswith("/") and (hidden or "/." not in path.removeprefix(root))
        ]

    def _beside(self, path: str, info: Mapping[str, Any]) -> Remote:
        """Its URL keeps all that leads to the file system: the scheme as given, a host, a user, a chain."""
        before, own, after = self.url.rpartition(self.path.rstrip("/"))
        url = f"{before}{path}{after.lstrip('/')}" if own else f"{self.url.partition('://')[0]}://{path}"
        return Remote(url, path, info.get("size"), info["type"] == "directory")


def _as_walked(path: str) -> tuple[list[str], str]:
    """A folder's files come before its folders, as on disk."""
    *folders, name = path.split("/")
    return folders, name


def locate(url: str) -> tuple[list[Remote], bool]:
    """What the URL names and True, or else what it matches as a glob and False."""
    with _asking(url) as store:
        store.invalidate_cache()  # a notebook may ask again when more ranks have been written
        given = Remote(url, _resolve(url, os.getpid())[1])
        try:
            info = store.info(given.path)
        except FileNotFoundError:
            if not glob.has_magic(given.label):
                raise
            return [given._beside(*match) for match in sorted(store.glob(given.path, detail=True).items())], False
    return [replace(given, size=info.get("size"), is_folder=info["type"] == "directory")], True


class _Guarded(io.RawIOBase):
    """A reader would take the OSError of a broken connection for a bad file."""

    def __init__(self, file: Any, url: str) -> None:
        self._file, self._url, self._read = file, url, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        self._file.seek(offset, whence)
        return int(self._file.tell())

    def readinto(self, buffer: Any, /) -> int:
        if cache := getattr(self._file, "cache", None):
            cache.blocksize = _STREAMED_BLOCK_BYTES if self._read > _BLOCK_BYTES else _BLOCK_BYTES
        with _asking(self._url):
            data = self._file.read(len(buffer))
        self._read += len(data)
        buffer[: len(data)] = data
        return len(data)


@cache
def _resolve(url: str, process: int) -> tuple[Any, str]:
    """A fork must neither use its parent's connections nor close them, so each process's are kept."""
    scheme = url.rpartition("://")[0].rpartition("::")[2]
    try:
        from fsspec.core import url_to_fs

        store, path = url_to_fs(url)
    except ImportError:
        extra = _EXTRAS.get(scheme)
        advice = f"commscope with its [{extra}] extra" if extra else f"fsspec and its back end for {scheme}://"
        raise MissingExtra(f"{url}: needs a package that is not installed; install {advice}") from None
    except ValueError:
        raise CommscopeError(f"{url}: is no URL that fsspec can open; check how it begins") from None
    return store, path


@contextmanager
def _asking(url: str) -> Iterator[Any]:
    try:
        yield _resolve(url, os.getpid())[0]
    except (CommscopeError, MemoryError):
        raise
    except Exception as error:  # each back end has errors of its own
        raise _explained(url, error) from None


def _explained(url: str, error: BaseException) -> CommscopeError:
    """By its type and status alone. A back end's words may quote a key or a signature."""
    chain = [error]
    while chain[-1].__cause__:
        chain.append(chain[-1].__cause__)
    status = next((own for each in chain if isinstance(own := getattr(each, "status", None), int)), None)
    kind = f"HTTP {status}" if status else type(chain[-1]).__name__
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        return StoreError(f"{url}: does not fit in {tempfile.gettempdir()}; set TMPDIR to a folder with more room")
    if isinstance(error, PermissionError) or status in _REFUSALS:
        return Refused(f"{url}: access was refused; check your credentials, and that they may list and read it")
    if any("Credential" in type(each).__name__ for each in chain):
        return Refused(f"{url}: no usable credentials were found; set them up as for the store's own tools")
    is_broken = any(isinstance(each, OSError) and not isinstance(each, FileNotFoundError) for each in chain)
    if status == 404 or (isinstance(error, FileNotFoundError) and not (status or is_broken)):
        return NotFound(f"{url}: no such file or folder; check the URL")
    return StoreError(f"{url}: could not be fetched ({kind}); check the URL, the endpoint and the connection")
