"""A window by time, for a job with no step to go by.

A profiler must be started and stopped on the thread that runs the model. So a timer asks Python to run a signal
handler on the main thread, and asks again until that finds the thread at a safe place. No signal is really sent, so no
system call is interrupted.
"""

from __future__ import annotations

import _thread
import os
import re
import signal
import sys
import threading
import time
import traceback
from types import FrameType

from commscope.base.errors import CommscopeError
from commscope.capture.follow.follower import Follower, can_switch_profiler
from commscope.capture.guard import Part, Patches
from commscope.capture.watch.stacks import OURS

_RETRY_S = 0.005  # the interval at which Python hands the GIL over
# Ranks start and stop their profilers at different moments, and peers wait meanwhile. The window must hold neither.
_LEAD_IN_S, _LEAD_OUT_S = 0.1, 0.4
# The parts of PyTorch that are plain Python. Elsewhere it may be compiling, or its C++ may have called back into
# Python, and will then put the thread's profiler back as it was.
_PLAIN = re.compile(r"(nn|distributed|multiprocessing|cuda|npu|amp)/|utils/_contextlib\.py")


class TimedWindow:
    def __init__(self, follower: Follower, after_s: float, length_s: float) -> None:
        self._follower, self._after_s, self._length_s = follower, after_s, length_s
        self._forget()
        follower.forgets_in_forks(self._forget)

    def install(self) -> None:
        """Only a process that makes a model or a process group does the job's work."""
        if not hasattr(signal, "SIGURG") or threading.current_thread() is not threading.main_thread():
            raise CommscopeError("--seconds needs a POSIX system, and PyTorch imported on the main thread")
        if signal.getsignal(signal.SIGURG) != signal.SIG_DFL:
            raise CommscopeError("--seconds needs SIGURG, which the job handles itself; use --step-function")
        self._handler = self._follower.part.hook(self._on_time)
        signal.signal(signal.SIGURG, self._handler)
        patches = Patches(self._follower.part)
        patches.wrap(sys.modules["torch"].nn.Module, "__init__", after=self._count_down)
        patches.wrap(sys.modules.get("torch.distributed.distributed_c10d"), "_update_default_pg", after=self._restart)

    def _forget(self) -> None:
        self._due: float | None = None
        self._has_begun = self._has_ended = False
        self._stretches_s = [_LEAD_IN_S, self._length_s, _LEAD_OUT_S]

    def _count_down(self, *_: object) -> None:
        if self._due is None and not sys.modules["torch"].utils.data.get_worker_info():
            self._due = time.monotonic() + self._after_s
            timer = Part("no window is recorded").hook(self._keep_asking)
            threading.Thread(target=timer, name="commscope timer", daemon=True).start()

    def _restart(self, group: object) -> None:
        """Ranks leave `init_process_group` together, so their windows then coincide."""
        if group is not None and not self._has_begun:
            self._count_down()
            self._due = time.monotonic() + self._after_s

    def _keep_asking(self) -> None:
        while self._due is not None and not self._has_ended and self._follower.part.is_on:
            early_s = self._due - time.monotonic()
            if early_s <= 0:
                if signal.getsignal(signal.SIGURG) is not self._handler:
                    raise CommscopeError("the job has taken SIGURG, which --seconds needs; use --step-function")
                self._follower.part.hook(self._on_time)  # the job may have imported the compiler meanwhile
                _thread.interrupt_main(signal.SIGURG)
            time.sleep(min(max(early_s, _RETRY_S), _LEAD_IN_S))

    def _on_time(self, number: int, frame: FrameType | None) -> None:
        if self._due is None or time.monotonic() < self._due or self._has_ended or not _is_safe(frame):
            return
        if self._has_begun:
            self._follower.step()
        elif self._follower.is_stepping_thread():
            self._has_begun = True
            self._follower.begin()
        if self._stretches_s:
            self._due = time.monotonic() + self._stretches_s.pop(0)
        else:
            self._has_ended = True


def _is_safe(frame: FrameType | None) -> bool:
    if frame is None or not threading.main_thread().is_alive():
        return False
    roots = [module.__path__[0] + os.sep for name in ("torch", "torch_npu") if (module := sys.modules.get(name))]
    for code in (own.f_code for own, _ in traceback.walk_stack(frame)):
        path = code.co_filename
        if path.startswith(OURS) or code.co_name.startswith("__torch_"):
            return False
        if any(path.startswith(root) and not _PLAIN.match(path, len(root)) for root in roots):
            return False
    return can_switch_profiler()
