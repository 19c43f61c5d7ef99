"""Getting CUDA's tracer out of the process once the last window has been recorded.

Kineto leaves CUPTI attached, and every launch then stays slower. With TEARDOWN_CUPTI=1 it starts a thread as it stops,
which arms a callback, and the next CUDA call on any thread detaches. A profiler that starts meanwhile may crash, and
PyTorch itself turns the switch off beside CUDA graphs before CUDA 12.6.
"""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Iterator
from typing import Any

from commscope.capture import device_graphs

_SWITCH = "TEARDOWN_CUPTI"
_OLDEST_CUDA = (12, 6)  # before it, a job that captured a graph later and then profiled itself could crash
_CALLS, _CALL_EVERY_S = 10, 0.01  # nothing shows when the callback is armed, which takes a flush of empty buffers


def may_detach(torch: Any) -> bool:
    """The job's own choice stands. ROCm's tracer has no such switch."""
    release = tuple(map(int, re.findall(r"\d+", torch.version.cuda or "")[:2]))
    return release >= _OLDEST_CUDA and _SWITCH not in os.environ and not device_graphs.may_have_been_captured()


@contextlib.contextmanager
def detaching(torch: Any) -> Iterator[None]:
    """Around the profiler's stop. The call that detaches is ours, so it does not fall into the job's work or exit."""
    os.environ[_SWITCH] = "1"
    try:
        yield
        for _ in range(_CALLS):
            time.sleep(_CALL_EVERY_S)
            torch.cuda.synchronize()
    finally:
        os.environ.pop(_SWITCH, None)
