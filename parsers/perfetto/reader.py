"""Perfetto protobuf traces: our own exports, PyTorch's profiles, and any other program's slices."""

import re
from collections.abc import Sequence

from commscope.model.trace import Trace
from commscope.options.read_options import ReadOptions
from commscope.parsers.io.bytestream import ByteStream
from commscope.parsers.io.protobuf import field_at
from commscope.parsers.io.sources import HEAD_BYTES, File, Source


def claim(files: Sequence[File]) -> list[Source]:
    """The format has no magic number. XPlane profiles are framed the same way, and are claimed before."""
    return [Source.of(__name__, file) for file in files if _is_packets(file)]


def _is_packets(file: File) -> bool:
    # The head is for text, and a trace whose first packet is empty begins as UTF-16 does.
    head = next(ByteStream(file.content, file.label, HEAD_BYTES).raw_blocks()) if file.head[:1] == b"\n" else b""
    if not (head[:1] == b"\n" and re.search(rb"[\0-\x08\x10-\x1a]", head)):  # text may begin with a newline too
        return False
    try:
        return head[field_at(head, 0)[2]] == head[0]
    except IndexError:  # the first packet goes on past the head
        return True
    except ValueError:
        return False


def read(source: Source, options: ReadOptions) -> Trace:
    from commscope.parsers.perfetto.writers import read_perfetto

    return read_perfetto(source.files[0].path, source.label, options)
