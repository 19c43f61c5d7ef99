"""Cuts Chrome trace JSON into pieces of whole events, and decodes them. It knows no event's meaning.

A piece starts at a known event and ends at what looks like the seam between two. If the guess is wrong, or the piece
is damaged, it fails to decode and is retried smaller, down to one event, which is then repaired.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import msgspec

from commscope.base.errors import InputError, NotATrace
from commscope.parsers.io.bytestream import ByteStream
from commscope.parsers.trace_json.repair import MOST_NESTING, Broken, Incomplete, TooDeep, repair_value

PIECE_BYTES = 64 << 10  # small enough for the decoded events to stay in the processor's cache
BLOCK_BYTES = 6 << 20  # offered to a shortcut at once
MOST_EVENT_BYTES = 64 << 20  # bounds the memory spent on a string that never ends
MOST_DROPPED_EVENTS = 100_000  # each costs a slow attempt at repair, and such a file is no trace
_LOOKAHEAD_BYTES = 4096  # more than the patterns that tell where a string or an event ends can span
_HEADER_BYTES = 256 << 10  # holds the properties of a host's devices and the list of its groups
_RETRY_DIVISOR = 8  # three retries narrow a piece down to its damaged event
_FEW_EVENTS_BYTES = 2048  # a piece this small is retried as one event

_SEAM = re.compile(rb'\}\s*,?\s*(?=\{\s*")')
SEPARATORS = re.compile(rb"[\s,]*(?:(?://|#)[^\n]*(?:\n[\s,]*|\Z)){0,1000}")  # with any comment lines
_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[')
_LAYOUT = re.compile(_EVENTS_KEY.pattern + rb'|"ph"\s*:')
_ARRAY_OF_OBJECTS = re.compile(rb'(?:(:)|\})\s*\[(?=\s*\{\s*")')
_JUNK = re.compile(rb'[^"{}]{1,1024}(?=\{\s*")')  # between events, so it need not cost the next one
_NEXT_ARRAY = re.compile(rb'\][\s,]*\[\s*\{\s*"')

Id = int | str | float | None


class RawEvent(msgspec.Struct, gc=False):
    """`ts` stays text because a float cannot hold it, and `args` because most are never wanted."""

    ph: str = ""
    cat: str | int | tuple[str, ...] | None = None
    name: Id = None
    pid: Id = None
    tid: Id = None
    ts: msgspec.Raw = msgspec.Raw(b"null")
    dur: float | str | None = None
    id: Id = None
    id2: msgspec.Raw = msgspec.Raw(b"")
    args: msgspec.Raw = msgspec.Raw(b"{}")


_MANY = msgspec.json.Decoder(list[RawEvent])
_ONE = msgspec.json.Decoder(RawEvent)
_REFUSED = (msgspec.DecodeError, UnicodeDecodeError)

Shortcut = Callable[[memoryview], bool]
"""Is offered a block of events before they are decoded, and says whether it took them."""


def decode_each(texts: Iterable[bytes]) -> list[RawEvent] | None:
    """None unless each is one valid event, with no more than separators after it."""
    try:
        return [_ONE.decode(text.rstrip(b", \t\r\n")) for text in texts]
    except _REFUSED:
        return None


@dataclass
class Scan:
    """What scanning a part of the file found, besides events. Positions are in the whole content."""

    begin: int = 0
    end: int | None = None  # None if the part ran to the end of the events
    before: bytes = b""  # the text around the array of events
    after: bytes = b""
    closed: bool = False  # the array's `]` was seen
    cut_short: bool = False
    repaired: int = 0
    dropped: int = 0


class Scanner:
    """The events from the first seam at or after `begin` to the first at or after `end`."""

    def __init__(self, stream: ByteStream, begin: int = 0, end: int | None = None, piece_bytes: int = PIECE_BYTES):
        self.scan = Scan()
        self._stream, self._blocks = stream, stream.blocks(begin)
        self._text, self._offset, self._at = b"", begin, 0  # `_text` starts at `_offset`; `_at` is within it
        self._end, self._piece_bytes = end, piece_bytes
        self._exhausted = False

    def pieces(self, shortcut: Shortcut | None = None) -> Iterator[list[RawEvent]]:
        try:
            if self._offset:
                self._at = self._seam(0)[1]
            else:
                self._find_events()
            self.scan.begin = self._offset + self._at
            yield from self._pieces(shortcut)
        except (RecursionError, TooDeep):
            raise self._past_limit(f"nests more than {MOST_NESTING} levels deep") from None
        self.scan.cut_short |= self._stream.cut_short

    def _past_limit(self, what: str) -> InputError:
        return InputError(self._stream.label, f"{what}, which is past the limit; check that it is a trace")

    def _read(self, ahead: int) -> None:
        """Have `ahead` bytes from the current position at hand, if the file has them."""
        size = len(self._text) - self._at
        if size >= ahead or self._exhausted:
            return
        parts = [self._text[self._at :]]
        while size < ahead and (block := next(self._blocks, b"")):
            parts.append(block)
            size += len(block)
        self._exhausted = size < ahead
        self._text, self._offset, self._at = b"".join(parts), self._offset + self._at, 0

    def _read_more(self) -> bool:
        held = len(self._text) - self._at
        if held > MOST_EVENT_BYTES + self._piece_bytes:
            raise self._past_limit(f"has an event or header larger than {MOST_EVENT_BYTES >> 20} MiB")
        if self._exhausted:
            return False
        self._read(min(2 * held, MOST_EVENT_BYTES + self._piece_bytes) + 1)
        return True

    def _search(self, pattern: re.Pattern[bytes], skip: int = 0) -> re.Match[bytes] | None:
        self._read(skip + _LOOKAHEAD_BYTES)
        while not (match := pattern.search(self._text, self._at + skip)) and self._read_more():
            pass
        return match

    def _seam(self, skip: int) -> tuple[int, int]:
        """Where an event seems to end, `skip` or more bytes on, and where the next begins."""
        match = self._search(_SEAM, skip)
        return (match.start() + 1, match.end()) if match else (len(self._text), len(self._text))

    def _next_byte(self) -> bytes:
        while True:
            gap = SEPARATORS.match(self._text, self._at)
            end = gap.end() if gap else self._at
            if end < len(self._text) or not self._read_more():
                self._at = end
                return self._text[end : end + 1]

    def _find_events(self) -> None:
        """Step past what precedes the events: nothing (one event a line), `[`, or an object's first keys."""
        if self._next_byte() == b"[":
            self.scan.before, self._at = b"[", self._at + 1
        elif not (key := self._search(_LAYOUT)):
            whole = self._text.rstrip().endswith(b"}") and not self._stream.cut_short
            if whole:
                raise NotATrace(self._stream.label, "is JSON but not a trace: it has no traceEvents; give a trace")
            raise InputError(self._stream.label, "is cut short before its first event; copy or record it again")
        elif key[0].endswith(b"["):
            self.scan.before, self._at = self._text[self._at : key.end()], key.end()
        else:
            self._find_array(self._text[self._at : key.start()])

    def _find_array(self, before_phase: bytes) -> None:
        """A "ph" came first. It may be in the header, or in an array under another key or after a line of header."""
        self._read(_HEADER_BYTES)
        if key := _EVENTS_KEY.search(self._text, self._at, self._at + _HEADER_BYTES):
            self.scan.before, self._at = self._text[self._at : key.end()], key.end()
            return
        before_phase = before_phase[:_LOOKAHEAD_BYTES]
        for array in reversed(list(_ARRAY_OF_OBJECTS.finditer(before_phase + b'"'))):
            if before_phase.count(b"[", array.end()) == before_phase.count(b"]", array.end()):
                self.scan.before, self._at = before_phase[: array.end()] if array[1] else b"[", self._at + array.end()
                return

    def _pieces(self, shortcut: Shortcut | None) -> Iterator[list[RawEvent]]:
        size, refused_until, refusals = self._piece_bytes, 0, 0
        while True:
            past_end = self._end is not None and self._offset + self._at > self._end
            first = self._next_byte()
            if not first or (first == b"]" and self._close()):
                return
            position = self._offset + self._at
            if past_end:
                self.scan.end = position
                return
            if shortcut and position >= refused_until:
                if self._offer(shortcut):
                    refusals = 0
                    continue
                # Damage is often all through a file, so each refusal in a row doubles the pause.
                refused_until, refusals = position + (BLOCK_BYTES << refusals), refusals + 1
            cut = self._cut(size)[0]
            events = self._decode(cut)
            if events is not None:
                self._at, size = cut, min(2 * size + 1, self._piece_bytes)
                yield events
            elif size:
                size = size // _RETRY_DIVISOR if size > _FEW_EVENTS_BYTES else 0
            else:
                yield self._repair_one()
                if self.scan.dropped > MOST_DROPPED_EVENTS:
                    raise self._past_limit(f"has more than {MOST_DROPPED_EVENTS:,} events beyond repair")

    def _cut(self, size: int) -> tuple[int, int]:
        """The seam after the piece that is about so long, or shorter if the part ends first."""
        return self._seam(size if self._end is None else min(size, max(self._end - self._offset - self._at, 0)))

    def _offer(self, shortcut: Shortcut) -> bool:
        """Each event comes with the separators after it. The file's last are never offered: what follows is none."""
        self._read(BLOCK_BYTES + self._piece_bytes)
        size = min(BLOCK_BYTES, len(self._text) - self._at - self._piece_bytes)
        cut, end = self._cut(size) if size > 0 else (self._at, self._at)
        if taken := self._at < end <= self._at + 2 * BLOCK_BYTES and shortcut(memoryview(self._text)[self._at : end]):
            self._at = cut
        return taken

    def _decode(self, cut: int) -> list[RawEvent] | None:
        piece = memoryview(self._text)[self._at : cut]
        try:
            return _MANY.decode(b"".join((b"[", piece, b"]")))
        except _REFUSED:
            pass
        try:
            return _ONE.decode_lines(bytes(piece))
        except _REFUSED:
            return None

    def _repair_one(self) -> list[RawEvent]:
        while True:
            try:
                if self._text[self._at] != ord("{"):
                    raise Broken
                repaired, end = repair_value(self._text, self._at)
                if end + _LOOKAHEAD_BYTES > len(self._text) and self._read_more():
                    continue  # a string's end is told by what follows it
                break
            except Incomplete:
                if not self._read_more():
                    self.scan.cut_short, self._at = True, len(self._text)
                    return []
            except Broken:
                self.scan.dropped += 1
                junk = _JUNK.match(self._text, self._at)
                self._at = junk.end() if junk else self._seam(0)[1]
                return []
        events = self._decode(end)
        self._at = end
        if events is None:
            try:
                events = [_ONE.decode(repaired)]
                self.scan.repaired += 1
            except _REFUSED:
                self.scan.dropped += 1
        return events or []

    def _close(self) -> bool:
        """At a `]`: keep what follows if it ends the events. After damage it may not, and events go on."""
        more = self._search(_LAYOUT)
        if more and (more[0].endswith(b"[") or _NEXT_ARRAY.match(self._text, self._at)):
            raise InputError(self._stream.label, "holds several traces end to end; give each as its own file")
        if not more:
            self.scan.closed, self.scan.after = True, self._text[self._at :]
        return not more
