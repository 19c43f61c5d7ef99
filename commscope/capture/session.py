"""One process's recording: counts steps, runs the windows and the watch, and keeps a failure of one from the other."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

from commscope.base.errors import CommscopeError
from commscope.capture import device_graphs, environment, output_folder
from commscope.capture.guard import Part
from commscope.capture.job_facts import JobFacts
from commscope.capture.profiler.other_profilers import Rivals
from commscope.capture.settings import Settings
from commscope.capture.watch.pace import Pace
from commscope.capture.watch.watchdog import Watchdog
from commscope.capture.windows.aftermath import Aftermath
from commscope.capture.windows.kept_traces import Shelf
from commscope.capture.windows.rolling import Windows

STOPPED = "profiling has stopped"
_open_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


class Session:
    """Call `open`, perhaps `begin`, then `step` and at last `end`. The watch outlasts the windows."""

    def __init__(self, settings: Settings, facts: JobFacts | None = None, *, under_record: bool = False) -> None:
        self._settings, self._facts, self._under_record = settings, facts or JobFacts(), under_record
        self.shelf = Shelf(settings.keep)
        # A hook of this part may fail where no profiler can be stopped. So that waits for the end of the step.
        self._profiling = Part(STOPPED)
        self._rivals = Rivals(self._profiling, self._give_way)
        self._pace = Pace(settings.hang_after, is_patient=settings.monitor)
        self._watchdog = Watchdog(settings, self._pace, under_record, self._save_before_dying)
        self._windows: Windows | None = None
        self._aftermath: Aftermath | None = None
        self._place: environment.Place | None = None
        self._step = self._thread = 0
        self._open = self._watched = self._has_begun = False

    def open(self) -> None:
        self._watched = True
        _open_sessions.add(self)
        self._get_ready()
        self.watch()

    def watch(self) -> None:
        """It may be called again, for a job that has only now made its process group, or steps on another thread."""
        device_graphs.watch()
        if self._watched:
            self._watch(self._watchdog.start)

    def begin(self) -> None:
        """Step 0 begins."""
        has_begun, self._has_begun = self._has_begun, True
        if self._open and not (has_begun or self._step) and self._settings.skip <= 1:
            self._profile(self._begin_step)

    def step(self) -> None:
        if not self._watched:
            return
        self._step += 1
        if self._settings.seconds is None:
            self._pace.end_step()
            self._watch(self._watchdog.end_step)
        if self._step == 1:
            self.watch()
        if self._open and self._step >= self._settings.skip - 1:
            self._profile(self._begin_step)
        elif self._aftermath:
            self._profiling.run(self._aftermath.add, self._pace.latest_ns)

    def end(self, error: BaseException | None) -> None:
        watched, self._watched = self._watched, False
        if not watched:
            return
        self._watch(self._watchdog.leave, error)
        if self._open:
            self._profile(self._finish)
        elif self._aftermath:
            self._profiling.run(self._aftermath.judge)
        self._watch(self._watchdog.close)

    def abandon(self) -> None:
        """Leave nothing running, whatever went wrong."""
        self._watched = self._profiling.is_on = False
        self._profile(self._close)
        self._watch(self._watchdog.close)

    def _get_ready(self) -> None:
        self._open = True
        self._profile(self._clear_the_way)

    def _watch(self, action: Callable[..., None], *args: Any) -> None:
        self._watchdog.part.run(action, *args)

    def _profile(self, action: Callable[[], None]) -> None:
        self._watch(self._watchdog.pause)
        try:
            self._shielded(action)
        finally:
            self._pace.resume()
            self._watch(self._watchdog.resume, self._windows is not None)

    def _shielded(self, action: Callable[[], None]) -> None:
        self._rivals.calls_are_ours, is_whole = True, False
        try:
            self._profiling.run(action)
            is_whole = self._profiling.is_on
        finally:
            if not is_whole:  # also after Ctrl-C, which may have come halfway through anything
                self._profiling.run(self._close, even_if_off=True)
            self._rivals.calls_are_ours = False

    def _save_before_dying(self) -> None:
        # A profiler cannot be stopped from another thread, nor from inside a backward pass.
        if threading.get_ident() == self._thread and self._windows and not environment.is_in_backward_pass():
            self._shielded(self._finish)

    def _clear_the_way(self) -> None:
        self._place = environment.place()
        self._rivals.watch()
        # `record` has cleared the folder, and processes that it starts side by side share it. A restarted job does not.
        is_new_run = not self._under_record or (self._place and self._place.world_size > 1)
        if is_new_run and environment.is_first_on_host():
            output_folder.set_earlier_run_aside(self._settings.out)

    def _begin_step(self) -> None:
        if self._windows is None:
            self._prepare()
        if self._windows and self._step >= self._settings.skip:
            if threading.get_ident() != self._thread:
                raise CommscopeError("PyTorch profiles one thread; call step() on the thread that runs the model")
            self._windows.begin_step(self._step)
            if self._windows.finished:
                self._close()

    def _prepare(self) -> None:
        self._place, self._thread = environment.place(), threading.get_ident()
        if not self._settings.records(self._rank):
            self._close()
            return
        self._rivals.watch()
        self._rivals.check_none_running()
        output_folder.check_writable(self._settings.out)
        if self._speaks and not self._settings.keep_slow:
            self._aftermath = Aftermath(self._pace.steps_ns, self.shelf)
        self._windows = Windows(
            self._settings, self._profiling, self.shelf, self._speaks, self._watchdog.samples, self._facts
        )
        self._windows.prepare(self._step)
        self._rivals.watch()  # PyTorch may have been imported only now

    def _finish(self) -> None:
        if self._windows:
            self._windows.finish(self._watchdog.has_seen_trouble)
        if self._speaks and (reason := self._why_incomplete()):
            environment.say(reason)
        self._close()

    def _why_incomplete(self) -> str | None:
        settings = self._settings
        if not self._step:
            return (
                None if self._under_record else "warning: no step was counted; call p.step() at the end of every step"
            )
        if self._step <= settings.skip:
            return f"warning: nothing was recorded: the job ended after {self._step} steps; skip fewer than that"
        if settings.keep_slow and not self.shelf.paths:
            judged = self._step - settings.skip
            but = ", routine checkpoints apart" if self._windows and self._windows.has_seen_checkpoints else ""
            return f"none of {judged} steps took {settings.keep_slow:g} times the median{but}, so nothing was kept"
        return None

    def _give_way(self) -> None:
        """The job's own profiler goes first: it would fail, and the job with it."""

        def stop() -> None:
            assert self._windows
            self._windows.finish()
            raise CommscopeError("the job started another profiler; turn it off to record with commscope")

        if self._open and self._windows:
            self._profile(stop)

    def _close(self) -> None:
        self._release_windows()
        self._rivals.remove()

    def _release_windows(self) -> None:
        self._open = False
        if self._windows:
            self._windows.release()
            self._windows = None

    def disown(self) -> None:
        """In a fork."""
        is_recording, self._open, self._watched = self._open, False, False
        self._watch(self._watchdog.disown)
        if is_recording and self._windows:
            self._profiling.run(self._windows.disown, even_if_off=True)

    @property
    def _rank(self) -> int:
        return self._place.rank if self._place else 0

    @property
    def _speaks(self) -> bool:
        """What holds for the whole job is said by one rank."""
        return self._rank == self._settings.first_rank


def _disown_in_fork() -> None:
    for opened in _open_sessions:
        opened.disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=Part("a fork may go on recording").hook(_disown_in_fork))
