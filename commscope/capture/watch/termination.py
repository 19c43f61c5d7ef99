"""Hearing of SIGTERM while the main thread is stuck, and still dying of it.

Python runs a handler only on the main thread, and only between two bytecodes. But it writes the signal's number to its
wake-up socket at once. From there it goes through the sentinel, which needs no GIL, to the watchdog.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from commscope.base.errors import CommscopeError
from commscope.capture.guard import Part, Patches
from commscope.capture.watch import sentinel

_signal, _getsignal, _set_wakeup_fd = signal.signal, signal.getsignal, signal.set_wakeup_fd  # before they are wrapped


def _python_api(name: str, *arguments: int) -> int:
    """The C functions see a handler that a library has set, and work on any thread."""
    kinds = (ctypes.c_int, ctypes.c_void_p)[: len(arguments)]
    return ctypes.PYFUNCTYPE(ctypes.c_void_p, *kinds)((name, ctypes.pythonapi))(*arguments) or 0


def die() -> None:
    _python_api("PyOS_setsig", signal.SIGTERM, signal.SIG_DFL)
    os.kill(os.getpid(), signal.SIGTERM)


def _start_sentinel(bell: socket.socket, sign: Path | None) -> socket.socket:
    """Not by a fork, which would copy the page tables of the whole job. It is deaf to what a scheduler sends to all."""
    if getattr(sys, "frozen", False):
        raise CommscopeError("a frozen application cannot run a script")
    line, far_end = socket.socketpair()
    with far_end:
        streams = [(os.POSIX_SPAWN_DUP2, far_end.fileno(), 0), (os.POSIX_SPAWN_DUP2, bell.fileno(), 1)]
        silence = (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0)
        command = [sys.executable, "-I", "-S", sentinel.__file__, str(os.getpid()), str(sign or "")]
        child = os.posix_spawn(
            command[0], command, os.environ, file_actions=[*streams, silence], setsigmask=signal.valid_signals()
        )
    with contextlib.suppress(ChildProcessError):  # the job reaps all children itself
        os.waitpid(child, 0)
    line.setblocking(False)
    return line


class Termination:
    """A handler or a wake-up socket of the job's own is left alone, whether it comes before ours or after."""

    def __init__(self) -> None:
        self.part = Part("SIGTERM will leave no evidence", self._stand_down)
        self._bell: socket.socket | None = None
        self._line: socket.socket | None = None  # to the sentinel
        self._last_words: Callable[[], bool] | None = None
        self._native_handler = 0
        self._patches = Patches(self.part)
        self._forking = threading.local()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self.part.hook(self._hold),
                after_in_parent=lambda: self.part.run(self._release, even_if_off=True),
                after_in_child=lambda: self.part.run(self._disown, even_if_off=True),
            )

    def install(self, bell: socket.socket, last_words: Callable[[], bool], sign: Path | None) -> None:
        """`bell` gets the number of each signal, and the file `sign` is made when a fatal SIGTERM comes.

        `last_words` is called on the main thread. The process then dies, unless it answers that it will see to that.
        """
        if threading.current_thread() is not threading.main_thread() or os.name != "posix":
            return
        if (own := signal.set_wakeup_fd(bell.fileno(), warn_on_full_buffer=False)) != -1:
            signal.set_wakeup_fd(own)
            return
        self._bell, self._last_words = bell, last_words
        self._patches.wrap(signal, "set_wakeup_fd", before=self._make_room, even_if_off=True)
        if _python_api("PyOS_getsig", signal.SIGTERM) == signal.SIG_DFL and os.getpid() != 1:
            self._line = _start_sentinel(bell, sign)
            _set_wakeup_fd(self._line.fileno(), warn_on_full_buffer=False)
            _signal(signal.SIGTERM, self._handle)
            self._native_handler = _python_api("PyOS_getsig", signal.SIGTERM)
            self.renew()
            self.report()

    def hide(self) -> None:
        """A job may set its handler only if there is none, or die after it only if there was none. So it sees none."""

        def seen(handler: object) -> object:
            return signal.SIG_DFL if handler == self._handle else None

        if self._line:
            self._patches.wrap(signal, "getsignal", instead=seen)
            self._patches.wrap(signal, "signal", instead=seen, after=lambda *_: self.report())

    def remove(self, bell: socket.socket | None) -> bool:
        """Whether the socket may be closed. Only the main thread can take it back."""
        if bell is self._bell:
            self._stand_down()
        return bell is not self._bell

    @property
    def is_ours(self) -> bool:
        return _getsignal(signal.SIGTERM) == self._handle

    def renew(self) -> None:
        """The handler serves once, so that the sentinel's SIGTERM kills. A launcher's second one should not."""
        if self.is_ours and self._line and (once := getattr(ctypes.PyDLL(None), "sysv_signal", None)):
            once(signal.SIGTERM, ctypes.c_void_p(self._native_handler))

    def report(self) -> None:
        """Tell the sentinel that Python still runs here, and whose the handler is. Without it, we take no signal."""
        if line := self._line:
            word = sentinel.FATAL if self.is_ours else sentinel.NOT_FATAL
            try:
                line.send(bytes([word]), getattr(socket, "MSG_NOSIGNAL", 0))
            except BlockingIOError:
                pass
            except OSError:
                if self._line:
                    raise CommscopeError("the process that stands by for it has gone") from None

    def _handle(self, *_: object) -> None:
        # Unless it is ours, the job's handler is calling the one that it replaced.
        if _getsignal(signal.SIGTERM) == self._handle and not self.part.run(self._hear):
            die()

    def _hear(self) -> bool:
        self.renew()
        self.report()
        return bool(self._last_words and self._last_words())

    def _make_room(self, *_: object) -> None:
        """Python has one wake-up socket. Without it, our handler would keep a stuck rank alive."""
        if threading.current_thread() is threading.main_thread():
            self._stand_down()

    def _stand_down(self) -> None:
        self._last_words = None
        is_ours = _getsignal(signal.SIGTERM) == self._handle
        if threading.current_thread() is not threading.main_thread():
            if is_ours:
                _python_api("PyOS_setsig", signal.SIGTERM, signal.SIG_DFL)
            if self._line:  # Python still writes to it, so it stays open
                with contextlib.suppress(OSError):
                    self._line.send(bytes([sentinel.NOT_FATAL]), getattr(socket, "MSG_NOSIGNAL", 0))
            return
        if is_ours:
            _signal(signal.SIGTERM, signal.SIG_DFL)
        self._patches.undo()
        line, bell, self._line, self._bell = self._line, self._bell, None, None
        if bell and (own := _set_wakeup_fd(-1)) not in (bell.fileno(), (line or bell).fileno()):
            _set_wakeup_fd(own)
        if line:
            line.close()

    # A new fork shares our socket. Were it terminated before it had let go of that, we would take the signal for ours.
    def _hold(self) -> None:
        self._forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]) if self._bell else None

    def _release(self) -> None:
        mask, self._forking.mask = getattr(self._forking, "mask", None), None
        if mask is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _disown(self) -> None:
        try:
            self._stand_down()
        finally:
            self._release()


TERMINATION = Termination()
