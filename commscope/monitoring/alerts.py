"""Runs the user's command once for each incident."""

from __future__ import annotations

import contextlib
import hashlib
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec

from commscope.monitoring.schema import Incident, Status
from commscope.steplog import layout

_PATIENCE_S = 60  # for one run of the command; later incidents wait for it


class Alerts:
    """A mark in the run's folder keeps another process, or a later one, from telling the same command again."""

    def __init__(self, folder: str, command: str) -> None:
        self._folder, self._command = folder, command
        self._name = hashlib.sha256(os.fsencode(command)).hexdigest()[:12]
        self._told: set[str] = set()

    def tell(self, status: Status) -> Iterator[str]:
        """Gives what went wrong. An incident waits while more of its evidence is on its way."""
        for incident in status.incidents:
            if not incident.pending and incident.id not in self._told:
                self._told.add(incident.id)
                mark = layout.attempts_in(self._folder)[0].parent / ".alerts" / f"{self._name}-{incident.id}"
                if _claim(mark) and (trouble := self._run(incident)):
                    with contextlib.suppress(OSError):  # a later process may try again
                        mark.unlink()
                    yield f"the command for --on-incident {trouble}"

    def _run(self, incident: Incident) -> str | None:
        text = msgspec.json.encode(incident) + b"\n"
        try:
            done = subprocess.run(self._command, shell=True, input=text, stdout=sys.stderr, timeout=_PATIENCE_S)
        except subprocess.TimeoutExpired:
            return f"did not end in {_PATIENCE_S} s"
        return f"ended with status {done.returncode}" if done.returncode else None


def _claim(mark: Path) -> bool:
    try:
        mark.parent.mkdir(exist_ok=True)
        mark.touch(exist_ok=False)
    except OSError:  # in a folder that is not ours, better twice than never
        return not mark.exists()
    return True
