"""Evidence from a rank that can run no Python: it has crashed, was killed, or never lets go of the GIL.

Under `record`, each rank keeps a file open in `record`'s scratch folder, where `faulthandler` can write its stacks.
When the job has ended, `record` turns those files into evidence.
"""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import json
import re
import shutil
import signal
import struct
import sys
import threading
from pathlib import Path
from typing import Any

from commscope.base.errors import CommscopeError
from commscope.capture import environment, output_folder
from commscope.capture.watch import stacks
from commscope.capture.watch.evidence import about, write_evidence

_SIGEV_THREAD_ID, _CLOCK_MONOTONIC = 4, 1  # Linux's
_FATAL = re.compile(r"^Fatal Python error: (.*)", re.MULTILINE)
_THREAD = re.compile(r"^(Current t|T)hread (0x[0-9a-f]+).*\n((?:  .*\n)*)", re.MULTILINE)
_FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')


def sign_of_sigterm(scratch: Path, rank: int) -> Path:
    """A rank may die of it before it has written anything."""
    return scratch / f"rank{rank}.terminated"


class BlackBox:
    """Made, fed and closed by the watchdog's thread, which is the one that its timer signals."""

    def __init__(self, scratch: Path, place: environment.Place, stepping_thread: int) -> None:
        output_folder.evidence_path(scratch, place.rank).unlink(missing_ok=True)  # from before a restart
        sign_of_sigterm(scratch, place.rank).unlink(missing_ok=True)
        self._file = (scratch / f"rank{place.rank}.stacks").open("ab", buffering=0)
        self._file.truncate(0)
        self._header_bytes = self._file.write(json.dumps([about(place), stepping_thread]).encode() + b"\n")
        self._catches_crashes = not faulthandler.is_enabled()
        if self._catches_crashes:
            faulthandler.enable(self._file)
        self._timer: ctypes.c_void_p | None = None
        with contextlib.suppress(OSError, AttributeError):
            self._make_timer()

    def _make_timer(self) -> None:
        # Not faulthandler.dump_traceback_later: a process has only one of those, and a fork hangs on it at exit.
        if sys.platform != "linux" or signal.getsignal(number := signal.SIGRTMAX - 3) != signal.SIG_DFL:
            return
        self._library, timer = ctypes.CDLL("librt.so.1"), ctypes.c_void_p()
        event = struct.pack("Piii", 0, number, _SIGEV_THREAD_ID, threading.get_native_id()).ljust(64, b"\0")
        if self._library.timer_create(_CLOCK_MONOTONIC, event, ctypes.byref(timer)) == 0:
            faulthandler.register(number, self._file)
            self._timer = timer

    def feed(self, patience_ns: int) -> None:
        """Unless this is called again within that time, the stacks are written."""
        if self._timer is not None:
            self._library.timer_settime(self._timer, 0, struct.pack("4l", 0, 0, *divmod(patience_ns, 10**9)), None)
        if self._file.tell() > self._header_bytes:  # the GIL was let go after all
            self._file.seek(self._file.truncate(self._header_bytes))

    def close(self) -> None:
        """The file stays open for as long as `faulthandler` holds it."""
        if self._timer is not None:
            self._library.timer_delete(self._timer)
            self._timer = None

    def disown(self) -> None:
        """In a fork, whose crash is not this rank's. It inherits no timer."""
        if self._catches_crashes:
            faulthandler.disable()
            self._catches_crashes = False


def collect(scratch: Path, folder: str, job_failed: bool) -> None:
    """Leaves in `folder` the evidence of every rank of a job that went wrong, and none of one that did not."""
    with contextlib.suppress(OSError, CommscopeError):
        boxes = [box for path in scratch.glob("rank*.stacks") if (box := _read(path))]
        targets = [output_folder.evidence_path(folder, state["rank"]) for state in boxes]
        for target in targets if not job_failed else ():
            if target.exists() and json.loads(target.read_bytes())["commscope"]["event"] == "stalled":
                target.unlink()  # it came through, and left by os._exit
        if not (job_failed or any(target.exists() for target in targets)):
            return
        for state, target in zip(boxes, targets, strict=True):
            if (exited := scratch / target.name).exists():
                shutil.copyfile(exited, target)
            elif not target.exists():
                write_evidence(folder, state, {"pg_status": {}})


def _read(path: Path) -> dict[str, Any] | None:
    header, whole, text = path.read_text(errors="replace").partition("\n")
    if not whole:
        return None
    state, stepping_thread = json.loads(header)
    fatal, threads = _FATAL.search(text), _THREAD.findall(text)
    frames = next((lines for _, ident, lines in reversed(threads) if int(ident, 16) == stepping_thread), "")
    stack = [stacks.Frame(file, int(line), name) for file, line, name in reversed(_FRAME.findall(frames))]
    silent = "terminated" if sign_of_sigterm(path.parent, state["rank"]).exists() else "killed"
    event = "crashed" if fatal else "frozen" if threads else silent
    if fatal and fatal[1] == "Aborted" and not any(current != "T" for current, _, _ in threads):
        event = "aborted"  # on a library's thread, which is what gloo and NCCL do to the victims of a fault too
    return {**state, "event": event, "error": fatal and fatal[1], **stacks.describe(stack)}
