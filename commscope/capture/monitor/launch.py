"""`monitor`'s side: runs the job as `record` does, and beside rank 0, a process that raises the alerts."""

from __future__ import annotations

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from commscope.capture import environment, launch, output_folder
from commscope.capture.guard import Part
from commscope.capture.no_steps import NoSteps
from commscope.capture.settings import ATTEMPT, HAS_STEPPED, LEADS, Settings
from commscope.capture.watch import black_box
from commscope.steplog import layout

_LAST_ALERTS_S = 90  # once the job has ended; its failure is the alert that matters most


def monitor_job(command: Sequence[str], settings: Settings, on_incident: str | None) -> tuple[int, bool]:
    """The job's exit status, and whether this host should sum the run up."""
    with tempfile.TemporaryDirectory(prefix="commscope-") as name:
        scratch, settings = Path(name), replace(settings, scratch=name)
        (folder := Part("nothing is monitored")).run(output_folder.check_writable, settings.out)
        if not folder.is_on:
            return launch.run(command, None, lambda _: None)[0], False
        no_steps, alerter = NoSteps(settings, scratch), _Alerter(settings.out, on_incident, scratch)

        def meanwhile(elapsed_s: float) -> None:
            no_steps.look(elapsed_s)
            alerter.part.run(alerter.look)

        status, told_to_end = launch.run(command, settings, meanwhile)
        with contextlib.suppress(OSError):
            attempt = Path(settings.out, (scratch / ATTEMPT).read_text())
            black_box.collect(scratch, str(attempt), job_failed=bool(status))
            (attempt / layout.EXITED).touch()
        if not (scratch / HAS_STEPPED).exists():
            no_steps.explain(job_failed=bool(status))
        alerter.part.run(alerter.close, 0 if told_to_end else _LAST_ALERTS_S)
        return status, (scratch / LEADS).exists() and not told_to_end


class _Alerter:
    """Reading logs and traces takes memory and may fail, so the process that stands for the job does none of it."""

    def __init__(self, folder: str, on_incident: str | None, scratch: Path) -> None:
        self.part = Part("no alert is raised")
        self.part.is_on = on_incident is not None
        self._arguments = ["status", folder, "--follow", "--for-monitor", f"--on-incident={on_incident}"]
        self._scratch = scratch
        self._process: subprocess.Popen[bytes] | None = None

    def look(self) -> None:
        if self._process is None and (self._scratch / LEADS).exists():
            command = [sys.executable, "-m", "commscope", *self._arguments]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
        elif self._process and self._process.poll() is not None:
            self.part.is_on = False
            environment.say("warning: no more alerts are raised, and the job goes on: the process for them has ended")

    def close(self, patience_s: float) -> None:
        """When its input ends, it looks once more and leaves."""
        self.look()
        if self._process and self._process.stdin:
            self._process.stdin.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(patience_s)
