"""Asks a monitored job for a window, through a file that its rank 0 looks for."""

from __future__ import annotations

import json
import time
import uuid
from collections.abc import Callable
from pathlib import Path

from commscope.base.errors import CommscopeError, InputError
from commscope.base.safe_write import write_text
from commscope.monitoring.attempt import Attempt
from commscope.monitoring.slowdowns import is_awaited
from commscope.steplog import layout

_POLL_S = 0.2


def ask_for_window(folder: str, steps: int, timeout_s: float, tell: Callable[[str], None]) -> list[Path]:
    """Waits for the traces."""
    attempt = _running(folder)
    request, name = attempt.folder.parent / layout.REQUEST, uuid.uuid4().hex
    if request.exists() and time.time() < request.stat().st_mtime + timeout_s:
        raise CommscopeError(f"{folder}: another capture has been asked for; wait for it, or delete {request}")
    deadline, window = time.time() + timeout_s, None
    write_text(request, json.dumps({"id": name, "steps": steps, "until": deadline}))
    try:
        while time.time() < deadline and not (window and not is_awaited(attempt, window, not attempt.has_ended)):
            if attempt.has_ended and not window:
                break
            time.sleep(_POLL_S)
            attempt.refresh(only_lead=True)
            if not window and (window := next((own for own in attempt.windows if own.request == name), None)):
                tell(f"recording {steps} steps, {max(window.first - attempt.count, 0)} from now")
    finally:
        if not window:
            request.unlink(missing_ok=True)
    if window and (traces := attempt.traces(window)):
        return traces
    if attempt.has_ended:
        raise CommscopeError(f"{folder}: the job ended before it had recorded anything")
    if window is None:
        advice = "it must be taking steps, and this must be the folder that its rank 0 writes to"
        raise CommscopeError(f"{folder}: the job did not answer in {timeout_s:g} s; {advice}")
    if time.time() >= deadline:
        raise CommscopeError(f"{attempt.folder / window.folder}: has no trace after {timeout_s:g} s; look there later")
    raise CommscopeError(f"{folder}: the job wrote no trace; its own output says why")


def _running(folder: str) -> Attempt:
    if not layout.is_monitored(folder):
        raise InputError(folder, "holds no step log; give the --out of `commscope monitor`")
    attempt = Attempt(layout.attempts_in(folder)[-1])
    attempt.refresh(only_lead=True)
    if not (attempt.lead and attempt.lead.header):
        raise InputError(folder, "has no step log of rank 0; run this on that rank's host")
    if attempt.has_ended or attempt.is_silent(time.time_ns()):
        raise InputError(folder, "its job is not running; `commscope status` lists the traces that it left")
    return attempt
