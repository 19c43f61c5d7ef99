"""A file's bytes, a block at a time: decompressed, in UTF-8, and as far as they go."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from isal import isal_zlib

from commscope.base.errors import InputError
from commscope.base.text import stream_encoding, to_utf8

if TYPE_CHECKING:
    from commscope.parsers.io.remote import Remote

GZIP, ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
BLOCK_BYTES = 512 << 10  # few calls to the system, and still within the processor's cache
_MAGIC_BYTES = 4  # tell both the compression and the encoding
_SAMPLE_BYTES = 32 * BLOCK_BYTES  # enough to get past a header, which packs unlike the events
_PLAUSIBLE_FACTOR = 4  # a stated length further from the estimate is that of a last member, or of a cut file
_ZSTD_INPUT_BYTES = 1024  # its output cannot be capped, and this much input gives at most 32 MB
_ZSTD_WINDOW_BYTES = 1 << 31  # the most that `zstd --long` uses
_USUAL_EXPANSION = 16  # so that what is read inflates to about a block

# Real traces expand 10 to 50 times. A file is refused only when it is past both limits.
MOST_EXPANSION = 200
EXPANSION_ALLOWANCE_BYTES = 1 << 30  # a repetitive file this small does no harm


class ByteStream:
    """Iterate once for the content. Afterwards it tells whether it `is_compressed`, and if so whether `cut_short`."""

    def __init__(self, path: Path | Remote, label: str | None = None, block_bytes: int = BLOCK_BYTES) -> None:
        self.path, self.label, self._block_bytes = path, label or str(path), block_bytes
        self.cut_short = self.is_compressed = False
        self._stored_bytes = self._unused_bytes = 0  # read from a compressed file, and of those not yet inflated
        self._within_limit = False

    def blocks(self, offset: int = 0) -> Generator[bytes, None, None]:
        """The content as text in UTF-8 with no byte-order mark, from `offset` on."""
        raw = self.raw_blocks()
        first = b""
        while len(first) < _MAGIC_BYTES and (more := next(raw, b"")):
            first += more
        content = chain([first], raw)
        if encoding := stream_encoding(first):
            yield from _skip(to_utf8(content, encoding), offset)
        elif offset and not self.is_compressed:
            yield from self.raw_blocks(offset)
        else:
            yield from _skip(content, offset)

    def head(self) -> bytes:
        """The first `block_bytes` of `blocks`."""
        head = b""
        for block in self.blocks():
            if len(head := head + block[: self._block_bytes]) >= self._block_bytes:
                break
        return head[: self._block_bytes]

    def raw_blocks(self, seek: int = 0) -> Generator[bytes, None, None]:
        """The decompressed content, untouched otherwise. `seek` is for files that are not compressed."""
        try:
            with self.path.open("rb") as file:
                magic = file.read(_MAGIC_BYTES)
                file.seek(seek)
                self.is_compressed = magic.startswith((GZIP, ZSTD))
                if self.is_compressed:
                    yield from self._limited(self._gunzip(file) if magic.startswith(GZIP) else self._unzstd(file), file)
                else:
                    yield from iter(lambda: file.read(self._block_bytes), b"")
        except OSError as error:
            raise InputError(self.label, f"cannot be read ({error.strerror}); check it and its permissions") from None

    def estimated_bytes(self) -> int:
        """About how long a compressed file's content is, from how far its beginning expands."""
        with self.path.open("rb") as file:
            magic, size, content = file.read(_MAGIC_BYTES), file.seek(0, os.SEEK_END), 0
        for block in self.raw_blocks():
            content += len(block)
            if content >= _SAMPLE_BYTES:
                break
        else:
            return content
        estimate = size * content // self._stored_bytes
        if not magic.startswith(GZIP):
            return estimate
        with self.path.open("rb") as file:
            file.seek(-4, os.SEEK_END)
            stated = int.from_bytes(file.read(4), "little")  # exact, but modulo 2**32
        stated += max(round((estimate - stated) / 2**32), 0) * 2**32
        return stated if estimate / _PLAUSIBLE_FACTOR < stated < estimate * _PLAUSIBLE_FACTOR else estimate

    def _limited(self, blocks: Iterator[bytes], file: BinaryIO) -> Iterator[bytes]:
        total = 0
        for block in filter(None, blocks):
            total += len(block)
            self._stored_bytes = max(file.tell() - self._unused_bytes, 1)
            check_expansion(self.label, total, self._stored_bytes)
            if not self._within_limit and total > max(BLOCK_BYTES, MOST_EXPANSION * self._stored_bytes):
                self._inflate_to_nowhere()
            yield block

    def _inflate_to_nowhere(self) -> None:
        """Inflating is far quicker than parsing, so what starts like a bomb meets the limit before it is parsed."""
        trial = ByteStream(self.path, self.label)
        self._within_limit = trial._within_limit = True
        for _ in trial.raw_blocks():
            pass

    def _gunzip(self, file: BinaryIO) -> Iterator[bytes]:
        # isal's file object drops the last block of a stream that is cut short, and gzip's is three times slower.
        data = file.read(2)
        while data.startswith(GZIP):  # members may follow one another
            inflater = isal_zlib.decompressobj(31)
            while not inflater.eof:
                data = data or file.read(max(self._block_bytes // _USUAL_EXPANSION, 1))
                try:
                    block = inflater.decompress(data, self._block_bytes)
                except isal_zlib.error as error:  # type: ignore[misc]  # isal's stub calls it an instance
                    raise InputError(self.label, f"its gzip data is corrupt ({error}); copy it again") from None
                if not (data or block or inflater.eof):
                    self.cut_short = True
                    return
                data = inflater.unconsumed_tail
                self._unused_bytes = len(data)
                yield block
            data = inflater.unused_data + file.read(2)

    def _unzstd(self, file: BinaryIO) -> Iterator[bytes]:
        import zstandard

        # Its file object does not tell a stream that is cut short from a whole one.
        decompressor = zstandard.ZstdDecompressor(max_window_size=_ZSTD_WINDOW_BYTES)
        frame, data = decompressor.decompressobj(), b""
        while data := data or file.read(_ZSTD_INPUT_BYTES):
            if frame.eof:
                frame = decompressor.decompressobj()
            try:
                yield frame.decompress(data)
            except zstandard.ZstdError as error:
                raise InputError(self.label, f"its zstd data is corrupt ({error}); copy it again") from None
            data = frame.unused_data if frame.eof else b""
        self.cut_short = not frame.eof


def check_expansion(label: str, content_bytes: int, stored_bytes: int) -> None:
    if content_bytes > max(EXPANSION_ALLOWANCE_BYTES, MOST_EXPANSION * stored_bytes):
        cause = f"expands more than {MOST_EXPANSION} times, past the limit on decompressed size"
        raise InputError(label, f"{cause}; if it is a real trace, decompress it first")


def _skip(blocks: Iterator[bytes], count: int) -> Iterator[bytes]:
    for block in blocks:
        if count < len(block):
            yield block[count:] if count else block
        count = max(count - len(block), 0)
