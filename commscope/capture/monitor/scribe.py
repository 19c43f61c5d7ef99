"""The thread that does all that may be slow: it writes the log, moves traces into place, and talks to the peers."""

from __future__ import annotations

import contextlib
import shutil
import socket
import threading
from collections import deque
from collections.abc import Callable
from pathlib import Path
from time import monotonic, time_ns

from commscope.capture import environment
from commscope.capture.guard import Part
from commscope.capture.monitor.connections import Connections
from commscope.capture.monitor.log_file import LogFile
from commscope.capture.monitor.peers import Orders
from commscope.capture.monitor.trigger import Trigger
from commscope.capture.settings import Settings
from commscope.capture.windows.kept_traces import delete_trace
from commscope.steplog import layout, slots
from commscope.steplog.layout import Window

_LEAST_POLL_S, _MOST_POLL_S = 0.5, 5.0
_POLLS_A_SECOND = 2000  # of all ranks together, which the store and the file system must answer
_OVERDUE_EVERY_S = 5.0
_MOST_QUEUED = 20_000  # entries, while the file system holds this thread

Entry = slots.Slot | slots.Note


class Scribe:
    """The stepping thread adds to `entries` and `traces`, and reads `window`. None of that can block."""

    def __init__(
        self, settings: Settings, attempt: str, place: environment.Place, overdue: Callable[[], list[Entry]]
    ) -> None:
        self.part = Part("the step log has stopped")
        self.entries: deque[Entry] = deque(maxlen=_MOST_QUEUED)
        self.traces: deque[tuple[Window, Path]] = deque()
        self.window: Window | None = None
        self.folder = Path(settings.out, attempt)
        self._settings, self._rank, self._overdue = settings, place.rank, overdue
        self._poll_s = min(max(place.world_size / _POLLS_A_SECOND, _LEAST_POLL_S), _MOST_POLL_S)
        self._orders, self._ordering = Orders(attempt), Part("no trace can be recorded")
        self._connections, self._counting = Connections(), Part("a slow link cannot be named")
        self._trigger = None if place.rank else Trigger(settings, self._poll_s)
        header = {"rank": place.rank, "world_size": place.world_size, "host": socket.gethostname()}
        self._log = LogFile(
            self.folder, header | {"began_ns": time_ns(), "hang_after": settings.hang_after, "labels": settings.labels}
        )
        self._healthy: Path | None = None
        self._step = 0
        self._written_s = monotonic()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self.part.hook(self._run), name="commscope monitor", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self, patience_s: float) -> None:
        self._closed.set()
        if self._thread.is_alive():
            self._thread.join(patience_s)

    def _run(self) -> None:
        self._log.flush()
        while not self._closed.wait(self._poll_s):
            step = self._step
            self._take_entries()
            # A job that stands still can record nothing, and its store may be what has gone.
            if self._step != step:
                self._ordering.run(self._order)
                self._counting.run(self._count)
            elif monotonic() - self._written_s >= _OVERDUE_EVERY_S:
                self._written_s = monotonic()
                for entry in self._overdue():
                    self._log.add(entry)
            self._log.flush()
            self._move_traces()
        self._take_entries()
        self._counting.run(self._count)
        self._log.flush()
        self._move_traces()

    def _take_entries(self) -> None:
        for _ in range(len(self.entries)):
            self._log.add(entry := self.entries.popleft())
            if isinstance(entry, slots.Slot) and entry.kind == slots.STEP:
                self._step, self._written_s = entry.step + 1, monotonic()
                if self._trigger:
                    self._ordering.run(self._trigger.add, entry)

    def _order(self) -> None:
        if self._trigger is None:
            self.window = self._orders.next() or self.window
        elif window := self._trigger.window(self._step):
            self._orders.give(window)
            self.window = window
            self._log.add({"window": vars(window)})

    def _count(self) -> None:
        if note := self._connections.look(self.window, self._step):
            self._log.add(note)

    def _move_traces(self) -> None:
        while self.traces:
            window, source = self.traces.popleft()
            target = self.folder / window.folder
            try:
                self._move(source, target)
            except OSError as error:
                environment.say(f"warning: a trace of rank {self._rank} is lost: {error.strerror or error}")
            finally:
                shutil.rmtree(source, ignore_errors=True)
            self._healthy = target if window.reason == layout.HEALTHY else self._healthy
            self._make_room()

    def _move(self, source: Path, target: Path) -> None:
        """Each file appears whole."""
        for path in source.glob("[!.]*"):
            target.mkdir(parents=True, exist_ok=True)
            hidden = target / f".{path.name}"
            try:
                shutil.move(path, hidden)
                hidden.rename(target / f"rank{self._rank}{path.name[path.name.rindex('.steps') :]}")
            finally:
                delete_trace(hidden)

    def _make_room(self) -> None:
        """This rank's oldest traces go, those of earlier attempts first."""
        with contextlib.suppress(OSError):
            found = Path(self._settings.out).glob(f"*/steps*/rank{self._rank}.steps*")
            ours = set(layout.attempts_in(self._settings.out))
            own = [path for path in found if path.parents[1] in ours and path.parent != self._healthy]
            for path in sorted(own, key=lambda path: path.stat().st_mtime_ns)[: -self._settings.keep]:
                delete_trace(path)
                with contextlib.suppress(OSError):  # the last rank to leave it succeeds
                    path.parent.rmdir()
