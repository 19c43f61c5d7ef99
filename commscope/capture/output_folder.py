"""The output folder: what traces are called, and what becomes of an earlier run's."""

from __future__ import annotations

import contextlib
import os
import re
import socket
import tempfile
import time
from pathlib import Path

from commscope.base.errors import CommscopeError
from commscope.base.labels import KINETO_SUFFIX, STEPS_SUFFIX
from commscope.capture import environment

ASCEND_SUFFIX, ASCEND_RAW_SUFFIX = ".ascend_pt.tar.gz", ".raw_ascend_pt"
_SUFFIXES = "|".join(map(re.escape, (KINETO_SUFFIX, STEPS_SUFFIX, ASCEND_SUFFIX, ASCEND_RAW_SUFFIX)))
_OUR_NAME = re.compile(rf"(rank\d+|.+\.pid\d+)\.steps\d+-\d+({_SUFFIXES})|rank\d+\.evidence\.json")


def trace_stem(place: environment.Place | None, first: int, last: int) -> str:
    """Processes that are not ranks of one job, such as serving replicas, must not share a name."""
    owner = f"rank{place.rank}" if place and place.world_size > 1 else f"{socket.gethostname()}.pid{os.getpid()}"
    return f"{owner}.steps{first}-{last}"


def evidence_path(folder: str | Path, rank: int) -> Path:
    return Path(folder, f"rank{rank}.evidence.json")


def traces_in(folder: str) -> list[Path]:
    """And the times of the steps around them, and the evidence of a hang."""
    try:
        return sorted(Path(folder, name) for name in os.listdir(folder) if _OUR_NAME.fullmatch(name))
    except OSError:
        return []


def scratch_in(folder: str) -> Path:
    """Hidden, so that `analyze` passes over whatever a killed job leaves in it."""
    return Path(tempfile.mkdtemp(prefix=".commscope-", dir=folder))


def check_writable(folder: str) -> None:
    try:
        os.makedirs(folder, exist_ok=True)
        scratch_in(folder).rmdir()
    except OSError as error:
        raise CommscopeError(f"{folder} cannot be written ({error.strerror or error})") from None


def set_earlier_run_aside(folder: str) -> None:
    """Left in place, its traces would be read as further captures of this run. Nothing is deleted."""
    times = {}
    for path in traces_in(folder):
        with contextlib.suppress(FileNotFoundError):  # another host of this job is doing the same
            times[path] = path.stat().st_mtime_ns
    if not times:
        return
    seconds, fraction_ns = divmod(max(times.values()), 10**9)
    aside = Path(folder, time.strftime(".earlier-%Y%m%d-%H%M%S", time.localtime(seconds)) + f".{fraction_ns:09}"[:4])
    aside.mkdir(exist_ok=True)
    for path in times:
        with contextlib.suppress(FileNotFoundError):
            path.rename(aside / path.name)
    environment.say(f"moved the traces of an earlier run to {aside}")
