"""A session that logs every step, and records a window whenever rank 0 orders one."""

from __future__ import annotations

import contextlib
import os
import tempfile
from dataclasses import replace
from pathlib import Path
from time import monotonic_ns, time_ns

from commscope.base.errors import CommscopeError
from commscope.capture import environment
from commscope.capture.guard import Part
from commscope.capture.job_facts import JobFacts
from commscope.capture.monitor import peers
from commscope.capture.monitor.scribe import Entry, Scribe
from commscope.capture.monitor.timers import Timers
from commscope.capture.session import Session
from commscope.capture.settings import ATTEMPT, LEADS, Settings
from commscope.capture.watch.evidence import error_text
from commscope.capture.watch.overdue import Overdue
from commscope.steplog import layout, slots
from commscope.steplog.changes import LEAST_STALL_NS
from commscope.steplog.layout import SETTLING_STEPS, Window
from commscope.steplog.slots import Slot

_CLOSING_S, _DYING_S = 5.0, 1.0  # that the file system gets for the last steps
_NO_STORE = "the ranks share no store, which takes a process group and PyTorch 2.4"


class MonitoredSession(Session):
    """The stepping thread never touches the output folder. It writes a trace to a local one."""

    def __init__(self, settings: Settings, facts: JobFacts | None = None, *, under_record: bool = False) -> None:
        super().__init__(settings, facts, under_record=under_record)
        self._run = settings  # `_settings` are those of the latest window
        self._logging = Part("the monitor has stopped", self._stop_logging)
        self._overdue = self._watchdog.overdue = Overdue()
        self._timers: Timers | None = None
        self._scribe: Scribe | None = None
        self._window: Window | None = None
        self._began_ns = monotonic_ns()
        self._noted: object = None  # the last function that was noted of a step still under way

    def watch(self) -> None:
        """Until a process has a process group or has taken a step, it is not known which rank it is."""
        if self._scribe is None and self._watched and environment.distributed():
            self._logging.run(self._join)
        if self._scribe:
            super().watch()

    def step(self) -> None:
        if self._watched:
            self._logging.run(self._end_step)
        super().step()

    def end(self, error: BaseException | None) -> None:
        was_watched = self._watched
        super().end(error)
        if was_watched:
            self._logging.run(self._log_the_end, error)
            self._logging.run(self._stop_logging)

    def abandon(self) -> None:
        super().abandon()
        self._logging.run(self._stop_logging)

    def disown(self) -> None:
        super().disown()
        self._scribe = None
        self._logging.run(self._stop_logging)

    def _get_ready(self) -> None:
        self._profiling.run(self._rivals.watch)

    def _join(self) -> None:
        self._place = place = environment.place() or environment.Place(0, 1)
        attempt = peers.join_attempt(place.rank)
        if attempt is None and place.rank:
            self._logging.is_on = False
            return
        if attempt is None and place.world_size > 1:
            environment.say(f"warning: only rank 0 is monitored: {_NO_STORE}")
        attempt = attempt or layout.attempt_name(time_ns())
        self._scribe = scribe = Scribe(self._run, attempt, place, self._tell_overdue)
        self._watchdog.folder = str(scribe.folder)
        scribe.start()
        with contextlib.suppress(OSError):  # `monitor` runs on another host
            for sign in (ATTEMPT, LEADS)[: 1 + (not place.rank)] if self._run.scratch else ():
                Path(self._run.scratch or "", sign).write_text(attempt)

    def _end_step(self) -> None:
        if self._scribe is None:
            self._join()
        if self._scribe is None:
            return
        if self._timers is None:  # only now is the stepping thread known
            self._timers = Timers()
            self._timers.part.run(self._timers.install)
        step, now_ns, seen, window = self._step, monotonic_ns(), self._overdue.of(self._step), self._scribe.window
        flags, times_us = self._timers.part.run(self._timers.take) or (0, (0, 0, 0, 0))
        if window and window.first - 1 <= step <= window.last + SETTLING_STEPS:
            flags |= slots.TRACED
        seen_us = (seen.waiting_ns / 1000, seen.busy_ns / 1000) if seen else (0, 0)
        duration_us, self._began_ns = (now_ns - self._began_ns) / 1000, now_ns
        if seen and 2 * seen.busy_ns >= LEAST_STALL_NS and not flags & slots.TRACED and (note := seen.note()):
            self._scribe.entries.append(note)
        self._scribe.entries.append(Slot(slots.STEP, flags, step, time_ns(), duration_us, *times_us, *seen_us))
        if window and window.first == step + 2 and not self._open:
            self._profiling.run(self._open_window, window)

    def _open_window(self, window: Window) -> None:
        scratch = self._run.scratch if os.path.isdir(self._run.scratch or "") else None
        try:
            folder = tempfile.mkdtemp(prefix="commscope-", dir=scratch)
        except OSError as error:
            raise CommscopeError(f"a trace needs room in TMPDIR ({error.strerror})") from None
        self._settings = replace(self._run, out=folder, skip=window.first, steps=window.steps)
        self._window, self._open = window, True

    def _close(self) -> None:
        """The watch for other profilers goes on to the end."""
        self._release_windows()
        window, self._window = self._window, None
        self.shelf.extra.clear()
        if window and self._scribe:
            self._scribe.traces.append((window, Path(self._settings.out)))

    def _save_before_dying(self) -> None:
        if self._scribe:
            self._scribe.close(_DYING_S)

    def _tell_overdue(self) -> list[Entry]:
        """On the scribe's thread."""
        step, open_ns = self._step, monotonic_ns() - self._began_ns
        seen, flags = self._overdue.of(step), self._timers.flags if self._timers else 0
        if not seen and self._pace.usual_ns:
            return []
        slot = Slot(slots.OVERDUE, flags, step, time_ns(), open_ns / 1000, busy_us=self._watchdog.quiet_ns / 1000)
        note = seen.note() if seen else None
        noted, self._noted = self._noted, note and (step, note["overdue"]["function"])
        return [note, slot] if note and noted != self._noted else [slot]

    def _log_the_end(self, error: BaseException | None) -> None:
        if self._scribe:
            if isinstance(error, Exception) and not isinstance(error, StopIteration):
                self._scribe.entries.append({"error": error_text(error)})
            open_us = (monotonic_ns() - self._began_ns) / 1000
            self._scribe.entries.append(Slot(slots.END, 0, self._step, time_ns(), open_us))

    def _stop_logging(self) -> None:
        self._rivals.remove()
        if self._timers:
            self._timers.part.run(self._timers.remove)
        if self._scribe:
            self._scribe.close(_CLOSING_S)

    @property
    def _speaks(self) -> bool:
        return False


def make_session(settings: Settings, facts: JobFacts | None = None, *, under_record: bool = False) -> Session:
    return (MonitoredSession if settings.monitor else Session)(settings, facts, under_record=under_record)
