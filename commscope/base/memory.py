"""How much memory there is, and giving freed memory back."""

import ctypes
import re
import sys
from contextlib import suppress
from pathlib import Path

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # glibc's numbers for these settings


def _call_glibc(name: str, *arguments: int) -> None:
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), name, None)):
        function(*arguments)


def reuse_freed_memory() -> None:
    """By default glibc hands a freed array's pages back at once, and faulting them in anew outlasts the sums."""
    _call_glibc("mallopt", _MMAP_THRESHOLD, 32 << 20)
    _call_glibc("mallopt", _TRIM_THRESHOLD, 128 << 20)
    _call_glibc("mallopt", _ARENA_MAX, 1)  # so that threads reuse it too


def release_freed_memory() -> None:
    """glibc keeps what many mid-sized arrays held, where the large ones that replace them cannot reuse it."""
    _call_glibc("malloc_trim", 0)


def available_bytes() -> float:
    """What the machine and this process's container can still give. Infinite where that cannot be told."""
    limits = [float("inf")]
    with suppress(OSError, ValueError):
        limits += [1024 * int(kb) for kb in re.findall(rb"MemAvailable: +(\d+)", Path("/proc/meminfo").read_bytes())]
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_bytes()))
    return min(limits)
