"""Perfetto protobuf traces made of track events: our own exports, and any other program's slices."""

import re
from collections.abc import Sequence

from commscope.options import ReadOptions
from commscope.parsers.sources import File, Source
from commscope.trace import Trace

_PACKET_TAG = 0x0A
_MOST_VARINT_BYTES = 5


def claim(files: Sequence[File]) -> list[Source]:
    """The format has no magic number. XPlane profiles are framed the same way, and are large."""
    return [Source.of(__name__, f) for f in files if _is_packets(f.head) and not f.label.endswith(".xplane.pb")]


def _is_packets(head: bytes) -> bool:
    if not (head[:1] == b"\n" and re.search(rb"[\0-\x08\x10-\x1a]", head)):  # text may begin with a newline too
        return False
    try:
        first = packet_bounds(head, 0)
        if first and first[1] < len(head):
            packet_bounds(head, first[1])
    except ValueError:
        return False
    return True


def packet_bounds(data: bytes | bytearray, offset: int) -> tuple[int, int] | None:
    """Where the packet framed at `offset` lies, perhaps past the data. None if the frame is incomplete."""
    if offset < len(data) and data[offset] != _PACKET_TAG:
        raise ValueError("not a packet")
    length = 0
    for index, byte in enumerate(data[offset + 1 : offset + 1 + _MOST_VARINT_BYTES]):
        length |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return offset + index + 2, offset + index + 2 + length
    if offset + _MOST_VARINT_BYTES < len(data):
        raise ValueError("not a length")
    return None


def read(source: Source, options: ReadOptions) -> Trace:
    from commscope.parsers.perfetto_slices import read_slices

    return read_slices(source.files[0].path, source.label, options)
