"""Writing files whole or not at all, and never over an input."""

import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from commscope.base.errors import OutputError
from commscope.base.urls import is_url

_DESCRIPTOR = re.compile(r"/(?:dev|proc/self)/fd/(\d{1,9})")
_MOST_LINKS = 40  # as many as Linux follows


def check_outputs(outputs: Iterable[str | Path | None], inputs: Iterable[str | Path]) -> None:
    """Refuse a bad destination before the work starts. None and `-` are not files."""
    targets = [output for output in outputs if output is not None and output != "-"]
    for target in targets:
        _check_writable(target)
    files = [os.path.realpath(target) for target in targets if not _is_stream(target)]
    if len(set(files)) < len(files):
        raise OutputError("two outputs have the same path; give each its own")
    existing = [target for target in targets if os.path.isfile(target)]
    for path in inputs if existing else ():
        for target in existing:
            if os.path.exists(path) and os.path.samefile(target, path):
                raise OutputError(f"{target}: is an input, and inputs are never written to; choose another name")


def _check_writable(target: str | Path) -> None:
    """By trying, since permissions tell nothing of a full disk or a name that is too long."""
    if not target:
        raise OutputError("the name of an output is empty; name a file")
    if is_url(str(target)):
        raise OutputError(f"{target}: is a URL, and those are only read; name a file, and copy it there")
    with _writing(target):
        if os.path.isdir(target) or not os.path.basename(target):
            raise OutputError(f"{target}: is a folder; name a file in an existing folder")
        if not os.path.isdir(os.path.dirname(target) or "."):
            raise OutputError(f"{target}: is in a folder that does not exist; name a file in an existing folder")
        with suppress(FileNotFoundError):
            os.stat(target)
        if not _is_stream(target):
            with _scratch_beside(target) as scratch:
                scratch.touch()


def _descriptor(path: str | Path) -> int | None:
    """Of the open file that /dev/stdout, /dev/fd/3 or a link to one stands for."""
    name = os.path.normpath(path)
    for _ in range(_MOST_LINKS):
        if match := _DESCRIPTOR.fullmatch(name):
            return int(match[1])
        if not os.path.islink(name):
            break
        name = os.path.join(os.path.dirname(name), os.readlink(name))
    return None


def _is_stream(path: str | Path) -> bool:
    """A pipe, a device or a file that the shell has opened. Renaming over it would destroy it."""
    return _descriptor(path) is not None or (os.path.exists(path) and not os.path.isfile(path))


@contextmanager
def _writing(path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(f"{path}: cannot be written ({error.strerror or error}); choose another place") from None


@contextmanager
def _scratch_beside(path: str | Path) -> Iterator[Path]:
    scratch = Path(os.path.realpath(path)).with_name(f".commscope-{uuid.uuid4().hex[:12]}.tmp")
    try:
        yield scratch
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yield a path to write to. It takes the place of `path`, or goes to that stream, only if the block succeeds."""
    with _writing(path):
        if _is_stream(path):
            with tempfile.TemporaryDirectory(prefix="commscope-") as folder:
                yield Path(folder, "output")
                _send(Path(folder, "output"), path)
        else:
            with _scratch_beside(path) as scratch:
                yield scratch
                scratch.replace(os.path.realpath(path))


def _send(source: Path, stream: str | Path) -> None:
    """Opening /dev/stdout anew would empty the log that it is appended to. A reader may leave early, as `head` does."""
    descriptor = _descriptor(stream)
    target = stream if descriptor is None else os.dup(descriptor)
    with suppress(BrokenPipeError), open(target, "wb") as to, source.open("rb") as content:
        shutil.copyfileobj(content, to)


def write_text(path: str | Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(text.encode(errors="replace"))
