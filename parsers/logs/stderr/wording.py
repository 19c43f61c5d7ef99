"""Finds the messages in a block of text, and who wrote each. What they mean for the job is decided elsewhere.

A message is found wherever it starts, since ranks that share a pipe write into each other's lines.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import Literal

from msgspec import Struct

from commscope.parsers.logs.common.cues import Cues
from commscope.parsers.logs.common.lines import before, line_start

Kind = Literal["timeout", "signal", "stuck", "barrier", "fingerprint", "gloo", "exception", "error"]

CANN_HEADER = rb"\((\d{1,10}),[^)\n]{0,64}\):(\d{4}-\d\d-\d\d[- ]\d\d:\d\d:\d\d)"
"""What follows the module's name on a line of a CANN log."""
CANN_TIMEOUT = rb"EI000(?:(?P<waiting>2)|6)\)?:"
"""The codes of a wait for a peer, and for a connection. The words after them change from release to release."""

_TORCHCOMMS = rb"\[TC\](?:\[rank=(?P<seat>\d{1,6})\])?(?:\[name=(?P<group>[^\]\n]{0,128})\])? "

# Each pattern is tried only on a block that holds its cue.
_UNDERSTOOD: tuple[tuple[Kind, bytes, bytes], ...] = (
    (
        "timeout",
        b"atchdog",
        rb"Watchdog caught collective operation timeout: Work[A-Z]CCL\((?:SeqNum=(?P<seq>\d{1,18}), )?"
        rb"OpType=(?P<op>\w{1,40}),(?: NumelIn=(?P<size>\d{1,18}),)?",
    ),
    ("timeout", b"atchdog", rb"detected by watchdog at work(?:(?: sequence id)?: (?P<seq>\d{1,18}))?"),
    ("timeout", b"CCL work", rb"Timeout at [A-Z]CCL work(?:: (?P<seq>\d{1,18}))?"),
    # The nccl2 backend, and torchcomms, from which it came. Neither names the operation.
    ("timeout", b"Operation timed out", _TORCHCOMMS + rb"(?P<unnamed>Operation timed out)"),
    (
        "timeout",
        b"process due to timeout",
        _TORCHCOMMS + rb"(?P<unnamed>Aborting process due to timeout)(?: on rank (?P<member>\d{1,6}))?",
    ),
    ("timeout", b"collective TIMED OUT", _TORCHCOMMS + rb"(?P<unnamed>Graph monitor: collective TIMED OUT)"),
    ("timeout", b"CCL operation timed out", rb"CCL (?P<unnamed>operation timed out)"),
    (
        "signal",
        b"CCL work",
        rb"Received a (?:global )?(?:dump signal|timeout)[^\n]{0,40}? from {1,2}"
        rb"(?:(?P<own>this local rank)|rank (?P<origin>\d{1,6})|another rank)[^\n]{0,120}?"
        rb"Last enqueued [A-Z]CCL work: (?P<enqueued>-?\d{1,18}), "
        rb"last completed [A-Z]CCL work: (?P<completed>-?\d{1,18})",
    ),
    (
        "stuck",
        b"atchdog",
        rb"atchdog (?:got stuck for \d|(?<=CCL watchdog )hang\.|(?P<recovered>recovered, not terminating))",
    ),
    ("stuck", b"atchdog", rb"detected no heartbeat of its watchdog"),
    ("stuck", b"Heartbeat monitor timed out", rb"Heartbeat monitor timed out"),
    (
        "barrier",
        b"monitoredBarrier",
        rb"Rank(?:s? (?P<absent>\d{1,6}(?:, \d{1,6})*) failed to pass| (?P<seat>\d{1,6}) (?:successfully reached"
        rb"|(?P<expired>timed out) in)) monitoredBarrier",
    ),
    (
        "fingerprint",
        b"mismatch between collectives",
        rb"mismatch between collectives on ranks\. Rank (?P<seat>\d{1,6}) is running (?:inconsistent )?collective: "
        rb"CollectiveFingerPrint\((?P<call>[^\n]{0,4096}?)(?:, but Rank (?P<other>\d{1,6}) |(?=\n)|\Z)",
    ),
    (
        "gloo",
        b"gloo/transport/",
        rb"gloo/transport/[\w/.]{1,64}:\d{1,6}\] (?:(?P<expired>Timed out waiting \d|Application timeout)"
        rb"|[^\n]{0,96}?Connection (?:closed|reset) by peer)",
    ),
)
# The net: marks of an error, whatever its words. Each counts on a line that names a communication library.
_ERRORS: tuple[tuple[Kind, bytes, bytes], ...] = (
    ("exception", b"Error: ", rb"Error: "),
    ("exception", b"Exception: ", rb"Exception: "),
    ("error", b"what():", rb"what\(\):"),
    ("error", b"ERROR", rb"ERROR(?<![^\s\[|:]ERROR)(?=[\]:|]| (?!--))(?!\] ?[A-Z_]{2,16}\(\d)"),
    ("error", b".cpp:", rb"[EF](?<!\w[EF])(?:\d{3,8} [\d:.]{8,20}(?: {1,8}\d{1,10})?)? \w{1,64}\.cpp:\d{1,6}\] "),
    *(("error", code, code + rb"\d\)?:") for code in (b"EI000", b"EI001", b"EJ000")),  # HCCL's, and its socket layer's
    ("error", b"DeepEP timeout", rb"DeepEP timeout"),
)
_LIBRARY = re.compile(
    rb"(?i:(?<![a-z])(?:[nhrx]ccl|gloo|c10d|nvshmem|deepep|torchcomm))|[NHRX]CCL|\b(?:UC[XC]|MPI)[\s_]|\[TC\]"
    rb"|ProcessGroup|TCPStore|Dist\w{0,16}Error|E[IJ]0\d{3}"
)
_READ_ELSEWHERE = re.compile(rb" NCCL (?:INFO|WARN) |\] ?[A-Z_]{2,16}" + CANN_HEADER + b"|" + CANN_TIMEOUT)
_RAISED = re.compile(rb"\[rank\d{1,6}\]: (?=[\w.]{0,64}\Z)")
_GLOBAL_RANK = re.compile(rb".*\[rank(\d{1,6})\]")
_SEAT = re.compile(rb".*Rank (\d{1,6})\]")
_GROUP = re.compile(rb".*\[PG (?:ID \d+ PG (?P<guid>GUID) )?(?P<name>\w{1,64}) ?(?:\([^)]*\))? Rank \d+\]")
_PREFIX_BYTES = 320  # holds a launcher's tag, the time, the source file, the group, and words around a quoted timeout
_REST_BYTES = 1024  # of a line, in which an error names its library


class Message(Struct, frozen=True):
    kind: Kind
    start: int  # in the block
    line_start: int
    fields: dict[str, bytes]  # those that the wording has
    text: bytes  # from PyTorch's prefix on
    rank: int | None  # global
    seat: int | None = None  # the rank within the group
    group: bytes | None = None
    group_is_local: bool = False  # older releases number groups within each process


def global_rank(prefix: bytes) -> int | None:
    """PyTorch puts `[rankN]` before its lines from release 2.2."""
    return int(stated[1]) if (stated := _GLOBAL_RANK.match(prefix)) else None


def messages(cues: Cues) -> list[Message]:
    """In order. A line that is understood is not also given as an error."""
    found = [_understood(kind, match) for kind, match in _matches(cues, _UNDERSTOOD)]
    lines = {message.line_start for message in found}
    for kind, match in _matches(cues, _ERRORS):
        if (message := _error(kind, match)) and message.line_start not in lines:
            lines.add(message.line_start)
            found.append(message)
    return sorted(found, key=lambda message: message.start)


def names_library(message: Message) -> bool:
    """An exception is given whatever raised it, since a rank's own error can be the cause of a hang."""
    return message.kind != "exception" or bool(_LIBRARY.search(message.text))


_compiled = cache(re.compile)


def _matches(cues: Cues, wordings: tuple[tuple[Kind, bytes, bytes], ...]) -> Iterator[tuple[Kind, re.Match[bytes]]]:
    present = {cue for cue in {cue for _, cue, _ in wordings} if cue in cues}
    for kind, cue, pattern in wordings:
        if cue in present:
            yield from ((kind, match) for match in _compiled(pattern).finditer(cues.block))


def _line(match: re.Match[bytes]) -> tuple[int, bytes, bytes]:
    """Where its line starts, what its writer put before it, and the line from there on."""
    block, start = match.string, match.start()
    prefix = before(block, start, _PREFIX_BYTES)
    prefix = prefix[prefix.rfind(b"[rank", 0, stated.end()) :] if (stated := _GLOBAL_RANK.match(prefix)) else prefix
    return line_start(block, start), prefix, block[start : start + _REST_BYTES].partition(b"\n")[0]


def _understood(kind: Kind, match: re.Match[bytes]) -> Message:
    begin, prefix, rest = _line(match)
    fields = {name: value for name, value in match.groupdict().items() if value is not None}
    stated, group = _SEAT.match(prefix), _GROUP.match(prefix)
    digits = fields.get("seat") or fields.get("member") or (stated[1] if stated else None)
    name, is_local = (group["name"], not group["guid"]) if group else (fields.get("group"), False)
    rank, seat = global_rank(prefix), int(digits) if digits else None
    return Message(kind, match.start(), begin, fields, prefix + rest, rank, seat, name, is_local)


def _error(kind: Kind, match: re.Match[bytes]) -> Message | None:
    begin, prefix, rest = _line(match)
    rank, line = global_rank(prefix), prefix + rest
    if _READ_ELSEWHERE.search(line):
        return None
    if kind == "exception" and (raised := _RAISED.match(prefix)):
        return Message(kind, match.start(), begin, {}, line[raised.end() :], rank)
    return Message("error", match.start(), begin, {}, line, rank) if _LIBRARY.search(line) else None
