"""The logs of one start of the job, folded into a few columns by step. Memory does not grow with the ranks' steps."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np

from commscope.base.errors import InputError
from commscope.columnar.groupby import Array
from commscope.monitoring.rank_log import SLOT, Header, Piece, RankLog, Sampled, lines_of
from commscope.steplog import layout, slots
from commscope.steplog.changes import Changes

_MOST_STEPS = 2 * slots.MOST_PARTS * slots.PART_BYTES // slots.SLOT_BYTES  # a step further ahead is damage
_SILENCE_NS = 60 * 10**9  # past two usual steps; a rank writes every few seconds, and clocks may differ

# Over all ranks. A rank's own time is its step without its waits, in a collective or for a core.
_FOLDED = {
    "ranks": np.int32,
    "flags": np.uint8,
    "own_us": np.float32,  # the longest
    "own_rank": np.int32,
    "next_us": np.float32,  # the second longest
    "starved_us": np.float32,  # the longest
    "starved_rank": np.int32,
}


class Attempt:
    """The lowest rank is the lead. Any rank's delay reaches it through the collectives, so it has the job's pace."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.is_superseded = False
        self._start_anew()

    def _start_anew(self) -> None:
        self.logs: dict[int, RankLog] = {}
        self.lead: RankLog | None = None
        self.steps: Array = np.zeros(0, SLOT)  # the lead's
        self.usual_ns: Array = np.zeros(0)  # beside those; 0 until it is known
        self.changes = Changes()
        self.windows: list[layout.Window] = []
        self.refused: dict[str, InputError] = {}
        self.damaged = self.bytes_read = self.newest_step = 0
        self.has_exited = False
        self._folded = {name: np.zeros(0, kind) for name, kind in _FOLDED.items()}
        self._whole: tuple[RankLog, Piece] | None = None

    def refresh(self, *, only_lead: bool = False) -> None:
        """Reads what is new."""
        self.has_exited, self._whole = (self.folder / layout.EXITED).exists(), None
        found = self._listed()
        if self.lead and any(rank < self.lead.rank and rank not in self.logs for rank, *_ in found):
            self._start_anew()
        for rank, _, path, size in found:
            if path in self.refused or (only_lead and rank):
                continue
            log = self.logs.get(rank) or RankLog(rank)
            try:
                self._read(log, path, size)
            except InputError as error:
                self.refused[path] = error

    def _listed(self) -> list[tuple[int, int, str, int]]:
        found = []
        try:
            with os.scandir(self.folder) as entries:
                for entry in entries:
                    if (name := layout.LOG_NAME.fullmatch(entry.name)) and (size := _size(entry)):
                        found.append((int(name[1]), int(name[2]), entry.path, size))
        except (FileNotFoundError, NotADirectoryError):
            return []
        return sorted(own for own in found if own[2] not in self.refused)

    def _read(self, log: RankLog, path: str, size: int) -> None:
        offset = log.offsets.get(path, 0)
        if not (new := log.read_new(path, size)):
            return
        piece, lines = new
        self.logs[log.rank], self.lead = log, self.lead or log
        self.damaged += piece.damaged
        self.bytes_read += log.offsets[path] - offset
        ordered = (line.window for line in lines if line.window)
        self.windows += [layout.Window(own.first, own.steps, own.reason, own.request) for own in ordered]
        if log is self.lead:
            self._follow(piece.steps)
        self._fold(log.rank, piece.steps)

    def _follow(self, steps: Array) -> None:
        if not len(steps):
            return
        numbers = steps["step"].astype(np.int64)
        numbers[numbers - (self.count or numbers.min()) > _MOST_STEPS] = -1
        before = np.maximum.accumulate(np.append(self.steps["step"][-1:] if len(self.steps) else -1, numbers))[:-1]
        self.damaged += int((numbers <= before).sum())
        steps, usual_ns = steps[numbers > before], []
        for step, took_us, flags in zip(
            *(steps[name].tolist() for name in ("step", "duration_us", "flags")), strict=True
        ):
            usual_ns.append(self.changes.usual_ns)
            self.changes.add(step, 1000 * took_us, bool(flags & slots.TRACED))
        self.steps, self.usual_ns = np.concatenate([self.steps, steps]), np.append(self.usual_ns, usual_ns)

    def _fold(self, rank: int, steps: Array) -> None:
        index = steps["step"].astype(np.int64) - self.origin
        if not (is_near := (index >= 0) & (index <= self.count - self.origin + _MOST_STEPS)).all():
            steps, index = steps[is_near], index[is_near]
        if not len(index):
            return
        last = int(index.max())
        self.newest_step, folded = max(self.newest_step, last + self.origin), self._reaching(last)
        at: slice | Array = slice(index[0], last + 1) if (np.diff(index) == 1).all() else index
        starved_us = steps["starved_us"].copy()
        own_us = np.maximum(steps["duration_us"] - steps["waiting_us"], steps["loader_us"]) - starved_us
        folded["ranks"][at] += 1
        folded["flags"][at] |= steps["flags"]
        folded["next_us"][at] = np.maximum(folded["next_us"][at], np.minimum(folded["own_us"][at], own_us))
        for name, values in (("own", own_us), ("starved", starved_us)):
            larger = np.flatnonzero(values > folded[f"{name}_us"][at])
            folded[f"{name}_us"][index[larger]], folded[f"{name}_rank"][index[larger]] = values[larger], rank

    def _reaching(self, index: int) -> dict[str, Array]:
        if (lack := index + 1 - len(self._folded["ranks"])) > 0:
            self._folded = {name: np.pad(column, (0, lack + index // 8)) for name, column in self._folded.items()}
        return self._folded

    def folded(self, name: str, first: int, last: int) -> Array:
        """Of those steps, both included. Those before the lead's first are left out."""
        return self._reaching(last - self.origin)[name][max(first - self.origin, 0) : max(last - self.origin + 1, 0)]

    def whole(self, rank: int) -> Piece:
        """One rank's log, read again."""
        if self._whole is None or self._whole[0] is not self.logs[rank]:
            self._whole = self.logs[rank], self.logs[rank].read_all()
        return self._whole[1]

    def sampled(self, rank: int, first: int, last: int) -> Sampled | None:
        found = (line.overdue for line in lines_of(self.whole(rank).text) if line.overdue)
        return max((own for own in found if first <= own.step <= last), key=lambda own: own.seen_ns, default=None)

    def row(self, step: int) -> int:
        """In `steps`, of that step or the next that the lead has logged."""
        return min(int(np.searchsorted(self.steps["step"], step)), len(self.steps) - 1)

    def span_ns(self, step: int) -> tuple[int, int]:
        own = self.steps[self.row(step)]
        return int(own["end_ns"]) - round(1000 * float(own["duration_us"])), int(own["end_ns"])

    def traces(self, window: layout.Window) -> list[Path]:
        return sorted((self.folder / window.folder).glob("rank*"))

    @property
    def origin(self) -> int:
        return int(self.steps["step"][0]) if len(self.steps) else 0

    @property
    def count(self) -> int:
        """How many steps have ended."""
        return int(self.steps["step"][-1]) + 1 if len(self.steps) else 0

    @property
    def header(self) -> Header:
        assert self.lead and self.lead.header
        return self.lead.header

    @property
    def stepped_ns(self) -> int:
        """When the last step ended."""
        return int(self.steps["end_ns"][-1]) if len(self.steps) else self.header.began_ns

    @property
    def heard_ns(self) -> int:
        return max([self.stepped_ns, *(log.last.end_ns for log in self.logs.values() if log.last)])

    @property
    def has_ended(self) -> bool:
        ends = (log.last is not None and log.last.kind == slots.END for log in self.logs.values())
        return self.is_superseded or self.has_exited or all(ends)

    def is_silent(self, now_ns: int) -> bool:
        longest_ns = 1000 * float(self.steps["duration_us"][-3:].max(initial=0))
        return now_ns - self.heard_ns > _SILENCE_NS + 2 * (self.changes.usual_ns or longest_ns)


def _size(entry: os.DirEntry[str]) -> int:
    try:
        return entry.stat().st_size if entry.is_file() else 0
    except OSError:
        return 0
