"""Opens a result saved by `analyze --json`."""

import re
from typing import Any

import msgspec

from commscope.base.errors import InputError
from commscope.base.text import decode
from commscope.base.version import __version__
from commscope.parsers.io.bytestream import ByteStream
from commscope.parsers.io.places import file_on_disk
from commscope.parsers.io.sources import File
from commscope.pipeline.old_results import with_phases_added
from commscope.result.schema import SCHEMA_VERSION, Document

_HEAD_BYTES = 1 << 16  # holds the first keys, in whatever order they were written
_SAVE_AGAIN = "save it again with `commscope analyze --json`"


class _Version(msgspec.Struct):
    schema_version: Any = msgspec.UNSET


def open_result(file: File) -> Document | None:
    """None if the file is of another sort, such as a trace. It may be compressed, or in UTF-16 from PowerShell."""
    label = file.label
    head = ByteStream(file.content, label, _HEAD_BYTES).head()
    if not re.match(rb"\s*(\{|<{7} )", head) or b'"traceEvents"' in head:
        return None
    if other := re.search(rb'"(gate|diff)_version"\s*:', head):
        raise InputError(label, f"is the output of `{decode(other[1])}`; give a result of `commscope analyze --json`")
    # A formatter that sorts keys can push the version past the head, behind `clocks`.
    if not re.search(rb'"schema_version"\s*:|\A\s*\{\s*"clocks"\s*:', head):
        return None
    with file_on_disk(file) as here:
        content = b"".join(ByteStream(here.path, label).blocks())
    if b'"traceEvents"' in content:
        return None
    return _parse(decode(content), label)


def _parse(text: str, label: str) -> Document | None:
    try:
        version = msgspec.json.decode(text, type=_Version).schema_version
        if version is msgspec.UNSET:
            return None
        if isinstance(version, int | float) and version > SCHEMA_VERSION:
            raise InputError(
                label,
                f"is a result of version {version}, from a newer commscope; this one ({__version__}) reads version "
                f"{SCHEMA_VERSION}, so upgrade it",
            )
        if version != SCHEMA_VERSION:
            raise InputError(label, f"has the schema_version {version!r:.40}, which no commscope wrote; {_SAVE_AGAIN}")
        document = msgspec.json.decode(text, type=Document, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        if re.search(r"(?m)^<{7} ", text):
            raise InputError(label, f"holds a merge conflict; keep one side, or {_SAVE_AGAIN}") from None
        raise InputError(label, f"is a damaged result ({error}); {_SAVE_AGAIN}") from None
    return document if document.phases else with_phases_added(document)
