"""A thread that looks at the job from outside: it samples long steps, and writes the evidence of a stall."""

from __future__ import annotations

import contextlib
import signal
import socket
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from time import monotonic_ns
from typing import Any

from commscope.capture import environment
from commscope.capture.guard import Part, Patches
from commscope.capture.settings import Settings
from commscope.capture.watch import flight_recorder
from commscope.capture.watch.black_box import BlackBox, sign_of_sigterm
from commscope.capture.watch.evidence import Evidence
from commscope.capture.watch.overdue import Overdue
from commscope.capture.watch.pace import Pace
from commscope.capture.watch.stacks import Samples
from commscope.capture.watch.termination import TERMINATION, die

_TICK_NS = 250 * 10**6  # each look takes the GIL for some microseconds
_SAMPLE_NS = 10 * 10**6  # twice the interval at which Python hands the GIL over
_LONG_STEP = 1.2  # times the usual; just under the least ratio at which a slow step is worth keeping
_LEAST_OVERDUE_NS = 30 * 10**6  # outside a window; or short steps would wake this thread a hundred times a second
_LOOKS_A_STALL = 50  # a long one is looked at less often
_MOST_SIGNALS = 64  # read at once, a byte each
_MAIN_THREAD_GRACE_S = 2.0  # after SIGTERM; gloo lets go of a rank once its peer has written its own window and died


class Watchdog:
    """All but the loop is called on the stepping thread, through `part`.

    `save_window` is called there too, before SIGTERM ends us.
    """

    def __init__(self, settings: Settings, pace: Pace, under_record: bool, save_window: Callable[[], None]) -> None:
        self._settings, self._under_record, self._save_window = settings, under_record, save_window
        self._scratch = Path(settings.scratch) if settings.scratch else None
        self._pace, self.samples = pace, Samples()
        self.folder = settings.out  # for the evidence
        self.overdue: Overdue | None = None  # with it, every long step is looked at, not only those in a window
        self.part = Part("no evidence of a hang can be written", self.close)
        self._evidence: Evidence | None = None
        self._place: environment.Place | None = None
        self._box: BlackBox | None = None
        self._thread: threading.Thread | None = None
        self._patches = Patches(self.part)
        self._stepping_thread = threading.get_ident()
        self._exit_error: BaseException | None = None
        self._recording = self._paused = self._left = self._closed = False
        self._told_to_end = self._dying = False
        self._announced: set[bool] = set()  # whether it was in step 0: a slow start must not use up the one message
        self._main_thread_knows = threading.Event()
        self._seen: tuple[int, list[Any] | None] = (0, None)  # the step and the calls at the last look
        self._next_write_ns = 0

    def start(self) -> None:
        """It may be called again, for a job that has only now made its process group."""
        self._stepping_thread = threading.get_ident()
        if self._thread is None:
            self._listener, self._bell = socket.socketpair()
            self._bell.setblocking(False)
            thread = threading.Thread(target=self.part.hook(self._run), name="commscope watchdog", daemon=True)
            thread.start()
            self._thread = thread
        place = environment.place() if environment.distributed() else None
        if self._evidence:
            self._evidence.thread = self._stepping_thread
            self._evidence.note_groups()
        elif place and place.world_size > 1 and self._settings.hang_after != 0:
            self._place, self._evidence = place, Evidence(self.folder, place, self._pace)
            sign = self._scratch and sign_of_sigterm(self._scratch, place.rank)
            TERMINATION.part.run(TERMINATION.install, self._bell, self._on_sigterm, sign)
            if self._under_record:
                TERMINATION.part.run(TERMINATION.hide)
            self._patches.wrap(sys, "exit", before=self._note_the_cause)
            self._ring()

    def end_step(self) -> None:
        self._exit_error = None  # the job caught it

    def pause(self) -> None:
        """Until `resume`, commscope itself has the stepping thread."""
        self._paused = True

    def resume(self, is_recording: bool) -> None:
        was_recording, self._recording, self._paused = self._recording, is_recording, False
        if is_recording and not was_recording:
            self._ring()
        if self._dying:
            self._on_sigterm()

    @property
    def has_seen_trouble(self) -> bool:
        evidence = self._evidence
        return bool(evidence and (evidence.event in ("raised", "lost_peer") or self._next_write_ns))

    @property
    def quiet_ns(self) -> int:
        """Since the rank last ended a step, or was seen to enqueue a call."""
        return self._evidence.quiet_ns if self._evidence else monotonic_ns() - self._pace.began_ns

    def leave(self, error: BaseException | None) -> None:
        """The job leaves its loop: by `error`, or under `record` by whatever is ending the process."""
        if isinstance(error, SystemExit):
            error = (self._exit_error or error.__context__ or error) if error.code else None
        error = error or (self._exit_error if self._under_record else None)
        self._left = True
        if self._evidence is None:
            return
        if error is None or isinstance(error, StopIteration | GeneratorExit):
            self._evidence.exited(self._scratch if self._scratch and self._scratch.is_dir() else None)
        elif self._told_to_end:  # its own handler of the signal chose this way out
            self._evidence.terminated()
        else:
            self._evidence.raised(error)

    def close(self) -> None:
        self._closed = True
        if self._evidence and self._evidence.event == "raised" and not self._under_record:
            environment.at_exit(self.part.hook(self._forgive_if_caught))
        else:
            self._patches.undo()
        if self._thread:
            self._ring()
            is_free = TERMINATION.part.run(TERMINATION.remove, self._bell, even_if_off=True)
            if self._thread is not threading.current_thread():
                self._thread.join(_MAIN_THREAD_GRACE_S)
                if is_free:
                    self._bell.close()
                    self._listener.close()

    def disown(self) -> None:
        """In a fork, which has no such thread."""
        self._evidence = self._thread = None
        self._patches.undo()
        if self._box:
            self._box.disown()

    def _forgive_if_caught(self) -> None:
        """Some jobs leave their loop by an exception, and end well."""
        if self._evidence and not (environment.uncaught_error() or self._exit_error):
            self._evidence.withdraw()

    def _note_the_cause(self, status: Any = None) -> None:
        """`torch.multiprocessing` and Hydra catch a worker's exception, and exit."""
        if threading.get_ident() == self._stepping_thread:
            self._exit_error = (sys.exc_info()[1] or SystemExit(status)) if status else None

    def _on_sigterm(self) -> bool:
        """It returns only if a window is half written. The end of the pause then comes back here."""
        if not self._dying:
            self._dying = True
            self._main_thread_knows.set()
            self._note_the_signal()
        if not self._paused:
            try:
                self._paused = True
                self._save_window()
            finally:
                die()
        return True

    def _note_the_signal(self) -> None:
        self._told_to_end = True
        if self._evidence and not self._left:
            self._evidence.terminated()

    def _ring(self) -> None:
        with contextlib.suppress(OSError, AttributeError):
            self._bell.send(b"\0")

    def _run(self) -> None:
        wait_ns = _TICK_NS
        try:
            while not self._closed:
                self._feed_black_box()
                self._listener.settimeout(wait_ns / 1e9)
                with contextlib.suppress(TimeoutError):
                    self._hear(self._listener.recv(_MOST_SIGNALS))
                TERMINATION.part.run(TERMINATION.report)
                wait_ns = self._sample(wait_ns)
                if self._evidence and not self._left:
                    self._look(self._evidence)
        finally:
            if self._box:
                self._box.close()

    def _hear(self, signals: bytes) -> None:
        fatal = signal.SIGTERM in signals and TERMINATION.is_ours
        try:
            if fatal:
                TERMINATION.renew()
                TERMINATION.report()
            if signal.SIGTERM in signals or signal.SIGINT in signals:
                self._note_the_signal()
        finally:
            if fatal and not self._main_thread_knows.wait(_MAIN_THREAD_GRACE_S * (self._recording or self._paused)):
                die()

    def _feed_black_box(self) -> None:
        if self._scratch and self._place and not self._box:
            try:
                self._box = BlackBox(self._scratch, self._place, self._stepping_thread)
            except OSError:  # `record` runs on another host, or outside the job's container
                self._scratch = None
        if self._box:
            self._box.feed(self._pace.limit_ns + _TICK_NS)

    def _sample(self, slept_ns: int) -> int:
        """Gives how long to sleep."""
        usual_ns, is_for_trace = self._pace.usual_ns, self._recording and not self._settings.stacks
        if usual_ns is None or not (is_for_trace or self.overdue):
            return _TICK_NS
        long_ns = max(round(_LONG_STEP * usual_ns), 0 if is_for_trace else usual_ns + _LEAST_OVERDUE_NS)
        step, early_ns = self._pace.step, self._pace.began_ns + long_ns - monotonic_ns()
        if early_ns > 0 or self._paused:
            self.samples.interrupt()
        elif is_for_trace:
            self.samples.take(self._stepping_thread, step)
        elif self.overdue:
            self.overdue.look(self._stepping_thread, step, -early_ns, slept_ns)
        return min(max(early_ns, _SAMPLE_NS, 0 if is_for_trace else -early_ns // _LOOKS_A_STALL), _TICK_NS)

    def _look(self, evidence: Evidence) -> None:
        """A rank that still enqueues calls, as in a long evaluation, has not stalled."""
        step, (seen_step, seen_calls) = self._pace.step, self._seen
        is_late = step == seen_step and (seen_calls is not None or evidence.quiet_ns > self._pace.limit_ns / 2)
        calls = flight_recorder.progress() if is_late else None
        self._seen = step, calls
        if step != seen_step or (seen_calls not in (None, calls) and evidence.event in (None, "stalled")):
            self._next_write_ns = 0
            evidence.quiet_since_ns = monotonic_ns()
            if not (self._dying or self._left):
                evidence.withdraw()
        elif (quiet_ns := evidence.quiet_ns) >= max(self._pace.limit_ns, self._next_write_ns):
            self._next_write_ns = 2 * quiet_ns
            evidence.stalled()
            self._announce(quiet_ns)

    def _announce(self, quiet_ns: int) -> None:
        is_starting = not self._pace.step
        if is_starting not in self._announced and environment.is_first_on_host() and self._place:
            self._announced.add(is_starting)
            advice = f"if the job has hung, run: commscope explain {self._settings.out}"
            environment.say(f"rank {self._place.rank} has made no progress for {quiet_ns / 1e9:.0f} s; {advice}")
