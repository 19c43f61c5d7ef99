"""One rank's evidence: a flight recorder dump, with what became of the rank under the key `commscope`."""

from __future__ import annotations

import json
import linecache
import os
import re
import socket
import sys
import threading
from pathlib import Path
from time import monotonic_ns, time_ns
from typing import Any

from commscope.base.redaction import redact
from commscope.base.safe_write import write_text
from commscope.capture import environment, output_folder
from commscope.capture.watch import flight_recorder, stacks
from commscope.capture.watch.pace import Pace

# What a collective raises when a peer is gone or late.
_PEER_ERROR = re.compile(
    r"^Dist(Backend|Network|Store)Error|gloo[/\\]transport|ProcessGroupGloo|NCCL (communicator|error)|monitoredBarrier"
    r"|collective operation timeout|EI000[26]|Application timeout caused pair closure"
)
_COMMUNICATES = re.compile(r"torch[/\\]distributed[/\\](distributed_c10d|_functional_collectives)\.py")
_LONGEST_ERROR = 400  # characters; enough for the size that an allocator failed at
_MOST_THREADS = 64  # a pool's workers all look alike
_MOST_CAUSES = 16  # a chain of exceptions may loop


def write_evidence(folder: str | Path, state: dict[str, Any], dump: dict[str, Any]) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    write_text(output_folder.evidence_path(folder, state["rank"]), json.dumps({"commscope": state, **dump}))


def about(place: environment.Place) -> dict[str, Any]:
    return {"rank": place.rank, "world_size": place.world_size, "host": socket.gethostname()}


def error_text(error: BaseException) -> str:
    """A secret is told by what surrounds it, so the text is cut to its length only afterwards."""
    text = redact(f"{type(error).__name__}: {error}"[: 10 * _LONGEST_ERROR], os.environ)
    return " ".join(text.split())[:_LONGEST_ERROR]


def _comes_from_a_peer(error: BaseException | None) -> bool:
    for _ in range(_MOST_CAUSES):
        if error is None or _PEER_ERROR.search(f"{type(error).__name__}: {error}"):
            break
        error = error.__cause__
    return error is not None


def communicating_call(stack: list[stacks.Frame]) -> str | None:
    """For what no flight recorder holds: gloo's sends and receives, and waits on the store."""
    calls = [frame.function for frame in stack if _COMMUNICATES.search(frame.path)]
    # Python's own waits have frames of their own, so one that has none is a `Work`'s.
    awaits_work = stack and ".wait(" in linecache.getline(stack[-1].path, stack[-1].line)
    return calls[0] if calls else "wait" if awaits_work else None


class Evidence:
    """Any thread may call it. The first sign of an ending stands, since what follows is its consequence."""

    def __init__(self, folder: str, place: environment.Place, pace: Pace) -> None:
        self._folder, self._place, self._pace = folder, place, pace
        self._lock = threading.RLock()
        self._groups = flight_recorder.groups()  # they are gone once the job has cleaned up
        self._stall: tuple[list[Any], dict[str, Any]] | None = None  # the progress and the dump at the last one
        self.event: str | None = None  # of the file on disk
        self.thread = threading.get_ident()
        self.quiet_since_ns = monotonic_ns()  # the last call that the watchdog saw enqueued

    @property
    def quiet_ns(self) -> int:
        return monotonic_ns() - max(self.quiet_since_ns, self._pace.began_ns)

    def note_groups(self) -> None:
        self._groups = self._groups | flight_recorder.groups()

    def stalled(self) -> None:
        self._write("stalled")

    def terminated(self) -> None:
        self._write("terminated")

    def raised(self, error: BaseException) -> None:
        self._write("terminated" if isinstance(error, KeyboardInterrupt) else "raised", error)

    def exited(self, aside: Path | None) -> None:
        """A clean end is no fault. It matters only if peers still waited, which whoever reads `aside` can tell."""
        with self._lock:
            if self.event == "terminated":
                return
            self.withdraw()
            if aside:
                write_evidence(aside, self._state("exited", [], None), self._dump("exited"))

    def withdraw(self) -> None:
        with self._lock:
            if self.event:
                output_folder.evidence_path(self._folder, self._place.rank).unlink(missing_ok=True)
            self.event = self._stall = None

    def _write(self, event: str, error: BaseException | None = None) -> None:
        with self._lock:
            if self.event not in (None, "stalled"):
                return
            stack = stacks.stack_of(sys._current_frames().get(self.thread))
            error = error or self._error_in_flight(stack)
            if error:
                stack = stacks.stack_of_error(error)
                if not isinstance(error, KeyboardInterrupt):
                    event = "lost_peer" if _comes_from_a_peer(error) else "raised"
            state = self._state(event, stack, error if event != "terminated" else None)
            write_evidence(self._folder, state, self._dump(event))
            self.event = event

    def _error_in_flight(self, stack: list[stacks.Frame]) -> BaseException | None:
        """A rank that has raised may yet hang on its way out, most often in the barrier of a `finally`."""
        if uncaught := environment.uncaught_error():
            return uncaught
        handled: Any = sys._current_exceptions().get(self.thread)
        handled = handled[1] if isinstance(handled, tuple) else handled  # a tuple up to Python 3.11
        cleaning_up = any(frame.function in ("barrier", "destroy_process_group") for frame in stack)
        return handled if isinstance(handled, Exception) and cleaning_up else None

    def _dump(self, event: str) -> dict[str, Any]:
        """When a peer dies, gloo retires the call that waited for it. The dump from the stall still shows it."""
        progress = flight_recorder.progress()
        if self._stall and self._stall[0] == progress:
            return self._stall[1]
        self.note_groups()
        dump = flight_recorder.dump(self._groups, in_trouble=event != "exited")
        self._stall = (progress, dump) if event == "stalled" else None
        return dump

    def _state(self, event: str, stack: list[stacks.Frame], error: BaseException | None) -> dict[str, Any]:
        names = {thread.ident: thread.name for thread in threading.enumerate()}
        others = [(ident, top) for ident, top in sys._current_frames().items() if ident != self.thread]
        return {
            **about(self._place),
            "event": event,
            "time_ns": time_ns(),
            "step": self._pace.step,
            "quiet_ns": self.quiet_ns,
            "usual_step_ns": self._pace.usual_ns,
            "limit_ns": self._pace.limit_ns,
            "error": None if error is None else error_text(error),
            "call": communicating_call(stack),
            "has_unlisted_work": event != "exited" and flight_recorder.has_unlisted_work(),
            **stacks.describe(stack),
            "threads": [
                {"name": names.get(ident), "stack": stacks.describe(stacks.stack_of(top))["stack"]}
                for ident, top in others[:_MOST_THREADS]
            ],
            "step_ends_ns": self._pace.step_ends_ns,
        }
