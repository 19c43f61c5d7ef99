"""How long this process's TCP connections to other hosts took to deliver what they sent, around a window.

Collectives in a ring are equally slow on all ranks, whoever's link is at fault. But Linux counts, for each connection,
the bytes that were acknowledged and the time in which some were still unacknowledged. Reading that sends nothing.
"""

from __future__ import annotations

import ctypes
import hashlib
import os
import socket
import struct
import sys
from typing import Any, NamedTuple

from commscope.steplog.layout import Window
from commscope.steplog.slots import Note

# Of `struct tcp_info` since Linux 4.10: bytes_acked, bytes_received, busy_time and rwnd_limited.
_TCP_INFO = struct.Struct("=120xQQ32xQQ")
_ADDRESS_BYTES = 28  # of `struct sockaddr_in6`
_MAPPED = bytes(10) + b"\xff\xff"  # before an IPv4 address, as an IPv6 socket shows it
_MOST_DESCRIPTORS = 4096  # looking at more would keep the GIL from the job for tens of milliseconds
_MOST_LOGGED = 32  # the busiest; about a kilobyte


class Counters(NamedTuple):
    sent: int
    received: int
    sending_us: int  # less the time that the receiver had no room, which is no fault of the link


class Connections:
    """Read on the scribe's thread: once when a window is ordered, and once when it is over."""

    def __init__(self) -> None:
        self._window: Window | None = None
        self._before: tuple[int, dict[str, Counters]] | None = None

    def look(self, window: Window | None, step: int) -> Note | None:
        """`step` is the one under way."""
        if self._window and self._before and step > self._window.last:
            (began, before), self._before = self._before, None
            if busiest := _busiest(before, read_counters()):
                return {"connections": {"first": self._window.first, "steps": step - began, "sent": busiest}}
        elif window and window is not self._window and step <= window.last:
            self._window, self._before = window, (step, read_counters())
        return None


def _busiest(before: dict[str, Counters], after: dict[str, Counters]) -> dict[str, tuple[int, int]]:
    """Those that only receive are kept too, since they tell whom a peer sends to."""
    grown = {
        name: Counters(*(now - then for now, then in zip(own, before[name], strict=True)))
        for name, own in after.items()
        if name in before
    }
    used = [name for name, own in grown.items() if min(own) >= 0 and own.sent + own.received]
    used.sort(key=lambda name: -grown[name].sent - grown[name].received)
    return {name: (grown[name].sent, grown[name].sending_us) for name in used[:_MOST_LOGGED]}


def read_counters() -> dict[str, Counters]:
    """By a name that both ends have for the connection. It is a hash, so that the log holds no address."""
    if sys.platform != "linux":
        return {}
    try:
        descriptors = os.listdir("/proc/self/fd")
    except OSError:
        return {}
    # A `socket` object would own the job's descriptor, and could change its mode. These calls only read, and are too
    # short to give up the GIL for.
    libc, found = ctypes.PyDLL(None), {}
    for descriptor in map(int, descriptors if len(descriptors) <= _MOST_DESCRIPTORS else ()):
        info = _ask(libc.getsockopt, _TCP_INFO.size, descriptor, socket.IPPROTO_TCP, socket.TCP_INFO)
        if len(info) == _TCP_INFO.size and (name := _name(libc, descriptor)):
            sent, received, busy_us, no_room_us = _TCP_INFO.unpack(info)
            found[name] = Counters(sent, received, busy_us - no_room_us)
    return found


def _name(libc: ctypes.PyDLL, descriptor: int) -> str | None:
    """None unless it joins two addresses."""
    here, there = (_end(_ask(call, _ADDRESS_BYTES, descriptor)) for call in (libc.getsockname, libc.getpeername))
    if not (here and there) or here[0] == there[0]:
        return None
    return hashlib.blake2s(b"".join(min(here, there) + max(here, there)), digest_size=6).hexdigest()


def _end(sockaddr: bytes) -> tuple[bytes, bytes] | None:
    """Its address and its port."""
    family, port = int.from_bytes(sockaddr[:2], sys.byteorder), sockaddr[2:4]
    if family == socket.AF_INET:
        return _MAPPED + sockaddr[4:8], port
    return (sockaddr[8:24], port) if family == socket.AF_INET6 else None


def _ask(call: Any, most: int, *arguments: int) -> bytes:
    """Empty if it fails, as on a descriptor that is no socket, or has just been closed."""
    answer, size = ctypes.create_string_buffer(most), ctypes.c_uint32(most)
    return b"" if call(*arguments, answer, ctypes.byref(size)) else answer.raw[: size.value]
