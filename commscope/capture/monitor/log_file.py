"""One rank's step log on disk. It is written on a thread of its own, which a slow file system may hold up."""

from __future__ import annotations

import os
from collections import deque
from pathlib import Path

from commscope.base.redaction import redact
from commscope.capture import environment
from commscope.steplog import layout, slots

_MOST_HELD = 20_000  # entries, while the disk takes none: under 2 MB
_NOTE_BYTES_A_STEP, _NOTE_BYTES_AT_FIRST = 50, 16_000  # with its slot, a step then takes under 100 bytes


class LogFile:
    def __init__(self, folder: Path, header: slots.Note) -> None:
        self._folder, self._header = folder, header
        self._held: deque[bytes] = deque(maxlen=_MOST_HELD)
        self._part = self._size = 0
        self._allowance = _NOTE_BYTES_AT_FIRST
        self._has_warned = False

    def add(self, entry: slots.Slot | slots.Note) -> None:
        packed = slots.pack(entry)
        if isinstance(entry, slots.Slot):
            self._allowance += _NOTE_BYTES_A_STEP * (entry.kind == slots.STEP)
        elif "overdue" in entry or "connections" in entry:
            if "overdue" in entry and len(packed) > self._allowance:
                return
            self._allowance -= len(packed)
        self._held.append(packed)

    def flush(self) -> None:
        """What cannot be written now is tried again the next time."""
        try:
            if self._held or not self._size:
                self._append(b"".join(self._held))
                self._held.clear()
        except OSError as error:
            if not self._has_warned:
                self._has_warned, cause = True, redact(error.strerror or str(error), os.environ)
                who = f"rank {self._header['rank']}"
                environment.say(
                    f"warning: the step log of {who} cannot be written for now, and the job goes on: {cause}"
                )

    def _append(self, content: bytes) -> None:
        if self._size + len(content) > slots.PART_BYTES:
            self._part, self._size = self._part + 1, 0
            self._path(self._part - slots.MOST_PARTS).unlink(missing_ok=True)
        if not self._path(self._part).exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            self._size = 0
        if not self._size:
            content = slots.opening(self._header) + content
        # Opened anew, since NFS shows other hosts what was written only once the file is closed. After a write that
        # failed halfway, the same bytes go to the same place, so a reader never sees a slot change.
        with open(os.open(self._path(self._part), os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
            file.seek(self._size)
            file.write(content)
        self._size += len(content)

    def _path(self, part: int) -> Path:
        return self._folder / layout.log_name(self._header["rank"], part)
