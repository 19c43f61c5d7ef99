"""Where things lie in the folder of a monitored run. Each start of the job, an attempt, has a folder inside it."""

from __future__ import annotations

import os
import re
import time
from dataclasses import dataclass
from pathlib import Path

REQUEST = ".capture-request.json"  # which `commscope capture` writes, and rank 0 takes
EXITED = ".exited"  # in an attempt's folder, once `commscope monitor` has seen its job end
# After a window, ranks wait for the one that wrote its trace last: in the first step, or in the second if the host
# runs ahead of its device.
SETTLING_STEPS = 2
MOST_WINDOW_STEPS = 100  # a profiler holds all of its events in the job's memory
LOG_NAME = re.compile(r"rank(\d{1,7})\.(\d{1,9})\.steplog")
ATTEMPT_NAME = re.compile(r"\d{8}-\d{6}\.\d{3}")

HEALTHY, SLOWDOWN, ASKED = "healthy", "slowdown", "asked"  # why a window is recorded


@dataclass(frozen=True)
class Window:
    """Steps that all ranks record."""

    first: int
    steps: int
    reason: str
    request: str | None = None

    @property
    def last(self) -> int:
        return self.first + self.steps - 1

    @property
    def folder(self) -> str:
        return f"steps{self.first}-{self.last}"


def attempt_name(time_ns: int) -> str:
    """In UTC, so that the names are in order of time."""
    seconds, fraction_ns = divmod(time_ns, 10**9)
    return time.strftime("%Y%m%d-%H%M%S", time.gmtime(seconds)) + f".{fraction_ns // 10**6:03}"


def log_name(rank: int, part: int) -> str:
    return f"rank{rank}.{part}.steplog"


def attempts_in(folder: str | os.PathLike[str]) -> list[Path]:
    """Oldest first. The folder of one attempt may be given too."""
    path = Path(folder)
    if ATTEMPT_NAME.fullmatch(path.name) and path.is_dir():
        return [path]
    try:
        return sorted(path / name for name in os.listdir(path) if ATTEMPT_NAME.fullmatch(name))
    except OSError:
        return []


def is_monitored(folder: str) -> bool:
    return any(any(attempt.glob("rank*.steplog")) for attempt in attempts_in(folder))
