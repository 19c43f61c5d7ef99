"""`record`'s side: runs the job as if nothing stood between it and whoever started us."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from commscope.base.errors import CommscopeError
from commscope.capture import environment, output_folder
from commscope.capture.no_steps import NoSteps
from commscope.capture.settings import SETTINGS_VARIABLE, Settings
from commscope.capture.watch import black_box

_FORWARDED = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU")
_FROM_KEYBOARD = ("SIGINT", "SIGQUIT")
_ENDING = ("SIGINT", "SIGTERM", "SIGHUP", "SIGKILL")  # they dump no core
_SENT_BY_KERNEL = 0x80  # SI_KERNEL
_POLL_S = 0.1  # the job's exit is seen this soon, which nobody notices
_ECHO_S = 0.1  # a scheduler may have signalled the rank too, and a second SIGTERM at once would cost its evidence


@dataclass(frozen=True)
class Outcome:
    status: int  # negative for a signal
    traces: list[Path]
    told_to_end: bool  # by a scheduler, which will not wait for a summary


def run_job(command: Sequence[str], settings: Settings, *, stdout_is_ours: bool) -> Outcome:
    with tempfile.TemporaryDirectory(prefix="commscope-") as scratch:
        settings = replace(settings, scratch=scratch)
        if not _clear_folder(settings.out):
            return Outcome(run(command, None, lambda _: None, stdout_is_ours)[0], [], False)
        no_steps = NoSteps(settings, Path(scratch))
        status, told_to_end = run(command, settings, no_steps.look, stdout_is_ours)
        black_box.collect(Path(scratch), settings.out, job_failed=bool(status))
        traces = output_folder.traces_in(settings.out)
        if not traces:
            no_steps.explain(job_failed=bool(status))
    return Outcome(status, traces, told_to_end)


def exit_like(status: int) -> None:
    """A shell or scheduler tells death by a signal from an exit status."""
    if status < 0 and -status in _signals(_ENDING):
        with contextlib.suppress(OSError):
            sys.stdout.flush()
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status if status >= 0 else 128 - status)


def _clear_folder(folder: str) -> bool:
    try:
        output_folder.check_writable(folder)
        output_folder.set_earlier_run_aside(folder)
    except (CommscopeError, OSError) as error:
        environment.say(f"warning: the job runs without profiling: {error}")
        return False
    return True


def _environment(settings: Settings) -> dict[str, str]:
    search_path = filter(None, (str(Path(__file__).parent / "boot"), os.environ.get("PYTHONPATH")))
    return {**os.environ, SETTINGS_VARIABLE: settings.encode(), "PYTHONPATH": os.pathsep.join(search_path)}


def run(
    command: Sequence[str], settings: Settings | None, meanwhile: Callable[[float], None], stdout_is_ours: bool = False
) -> tuple[int, bool]:
    """The job's status, and whether it was told to end. `meanwhile` gets the seconds since the start, now and then."""
    variables = _environment(settings) if settings else None
    children: list[subprocess.Popen[bytes]] = []
    with _forwarding(children) as received:
        try:
            stdout = sys.stderr if stdout_is_ours else None
            children.append(subprocess.Popen(command, env=variables, stdout=stdout, close_fds=False))
        except OSError as error:
            advice = "give the command as you would type it, such as: -- python train.py"
            raise CommscopeError(f"{command[0]}: cannot be run ({error.strerror}); {advice}") from None
        for number in list(received):  # these came while it was starting
            children[0].send_signal(number)
        return _wait(children[0], meanwhile), any(number.name in ("SIGTERM", "SIGHUP") for number in received)


def _wait(child: subprocess.Popen[bytes], meanwhile: Callable[[float], None]) -> int:
    """Where the system tells who sent a signal, an interrupt from `kill` is forwarded even in a terminal."""
    began = time.monotonic()
    while child.poll() is None:
        meanwhile(time.monotonic() - began)
        if not hasattr(signal, "sigtimedwait"):
            time.sleep(_POLL_S)
            continue
        sent = signal.sigtimedwait(_heeded(_FROM_KEYBOARD), _POLL_S)
        # When another signal interrupts it at the last moment, Python gives what was on its stack.
        if sent and sent.si_signo in _signals(_FROM_KEYBOARD) and sent.si_code != _SENT_BY_KERNEL:
            child.send_signal(sent.si_signo)
    return child.wait()


@contextlib.contextmanager
def _forwarding(children: list[subprocess.Popen[bytes]]) -> Iterator[list[signal.Signals]]:
    received: list[signal.Signals] = []

    def forward(number: int, _: object) -> None:
        received.append(signal.Signals(number))
        if number == signal.SIGTERM:
            time.sleep(_ECHO_S)
        # The terminal has sent Ctrl-C to the job as well, and a second would cut its clean-up short.
        if children and not (number in _signals(_FROM_KEYBOARD) and _is_in_foreground()):
            children[0].send_signal(number)

    before = {number: signal.signal(number, forward) for number in _heeded(_FORWARDED)}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _signals(names: Sequence[str]) -> list[int]:
    return [getattr(signal, name) for name in names if hasattr(signal, name)]


def _heeded(names: Sequence[str]) -> list[int]:
    """What nohup made us ignore, the job inherits only while we leave it alone."""
    return [number for number in _signals(names) if signal.getsignal(number) != signal.SIG_IGN]


def _is_in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
