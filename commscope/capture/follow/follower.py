"""The session of one process under `record`. Launchers and data loaders never come to open theirs."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from commscope.capture import device_graphs, environment
from commscope.capture.guard import Part
from commscope.capture.job_facts import JobFacts
from commscope.capture.monitor.session import make_session
from commscope.capture.session import STOPPED, Session
from commscope.capture.settings import HAS_STEPPED, Settings


def can_switch_profiler() -> bool:
    """A profiler cannot be started from inside a backward pass, nor stopped while a graph is captured."""
    return not (environment.is_in_backward_pass() or device_graphs.is_capturing())


class Follower:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.facts = settings, JobFacts()
        self._session: Session | None = None
        self._thread: int | None = None
        self.part = Part(STOPPED, lambda: self._session.abandon() if self._session else None)
        self.forgets_in_forks(self._forget)

    def forgets_in_forks(self, forget: Callable[[], None]) -> None:
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.part.hook(forget))

    def watch(self) -> None:
        """A rank can hang from the moment that it has peers."""
        if environment.distributed() and (place := environment.place()) and place.world_size > 1:
            self._opened().watch()

    def begin(self) -> None:
        """Step 0 is about to begin."""
        if self.settings.skip == 0:
            self._opened().begin()

    def is_stepping_thread(self) -> bool:
        """The first thread to ask is."""
        if self._thread is None:
            self._thread = threading.get_ident()
            self.tell_record(HAS_STEPPED)
        return self._thread == threading.get_ident()

    def step(self) -> None:
        self._opened().step()

    def tell_record(self, sign: str) -> None:
        if self.settings.scratch:
            with contextlib.suppress(OSError):  # it runs on another host
                Path(self.settings.scratch, sign).touch()

    def _forget(self) -> None:
        self._session = self._thread = None

    def _opened(self) -> Session:
        if self._session is None:
            self._session = make_session(self.settings, self.facts, under_record=True)
            environment.at_exit(self.part.hook(self._end))
            self._session.open()
        return self._session

    def _end(self) -> None:
        if self._session:
            self._session.end(environment.uncaught_error() or sys.exc_info()[1])
