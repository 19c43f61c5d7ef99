"""The step logs of a simulated data-parallel job, written from docs/step-log.md alone."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

TIMES = ("duration", "loader", "collector", "checkpoint", "starved", "waiting", "busy")
SLOT = np.dtype(
    [("kind", "u1"), ("flags", "u1"), ("", "V2"), ("step", "<u4"), ("end", "<i8"), *((name, "<f4") for name in TIMES)]
)
STEP, OVERDUE, END, TEXT = 1, 2, 3, 4
TRACED, SAVED, EVALUATED = 1, 2, 4
BEGAN_NS = 1_772_851_800 * 10**9  # 2026-03-07 02:50:00 UTC
_MS = 1000  # microseconds


def text(**line: Any) -> bytes:
    content = json.dumps(line).encode() + b"\n"
    return b"".join(bytes([TEXT]) + content[at : at + 43].ljust(43, b"\0") for at in range(0, len(content), 43))


class Logs:
    """Every rank's step takes as long as the latest rank's. Times are given in milliseconds."""

    def __init__(
        self, ranks: int = 4, steps: int = 300, step_ms: float = 100, noise: float = 0, began_ns: int = BEGAN_NS
    ) -> None:
        self.ranks, self.began_ns, self._usual_ms = ranks, began_ns, step_ms
        self.steps_ms = step_ms * (1 + noise * np.random.default_rng(0).standard_normal(steps))
        self.flags = np.zeros(steps, np.uint8)
        self._late: list[tuple[int | None, slice, float, str | None]] = []
        self.lines: dict[int, bytes] = {}

    def delay(
        self, rank: int | None, first: int, ms: float, last: int | None = None, timer: str | None = None, **note: Any
    ) -> Logs:
        """With no rank, all wait in a collective. `timer` is a column that shows it, and `note` what was sampled."""
        steps = slice(first, (first if last is None else last) + 1)
        self.steps_ms[steps] += ms
        self.flags[steps] |= SAVED * (timer == "checkpoint")
        self._late.append((rank, steps, ms, timer))
        if note and rank is not None:
            seen = {"step": first, "seen_ns": round(0.9e6 * ms), "on_host": True, **note}
            self.lines[rank] = self.lines.get(rank, b"") + text(overdue=seen)
        return self

    @property
    def ended_ns(self) -> int:
        return self.began_ns + round(1e6 * float(self.steps_ms.sum()))

    def write(self, run: Path, ranks: Iterable[int] | None = None, ending: int | None = END, open_s: float = 0) -> Path:
        """Gives the attempt's folder. The last slot is of the kind `ending`, `open_s` after the last step."""
        folder = run / time.strftime("%Y%m%d-%H%M%S.000", time.gmtime(self.began_ns // 10**9))
        folder.mkdir(parents=True, exist_ok=True)
        steps, last = np.zeros(len(self.steps_ms), SLOT), np.zeros(int(ending is not None), SLOT)
        steps["kind"], steps["flags"], steps["step"] = STEP, self.flags, np.arange(len(steps))
        steps["end"], steps["duration"] = (
            self.began_ns + (1e6 * np.cumsum(self.steps_ms)).astype(int),
            _MS * self.steps_ms,
        )
        last["kind"], last["step"], last["end"] = ending or 0, len(steps), self.ended_ns + round(1e9 * open_s)
        last["duration"] = last["busy"] = 1e6 * open_s
        for rank in range(self.ranks) if ranks is None else ranks:
            header = {"rank": rank, "world_size": self.ranks, "host": f"node{rank // 8}", "began_ns": self.began_ns}
            opening = b"commscope step log 1\n".ljust(44, b"\0") + text(header=header) + self.lines.get(rank, b"")
            (folder / f"rank{rank}.0.steplog").write_bytes(opening + self._of(rank, steps).tobytes() + last.tobytes())
        return folder

    def _of(self, rank: int, steps: Any) -> Any:
        own = np.frombuffer(bytearray(steps.tobytes()), SLOT)
        for late, span, ms, timer in self._late:
            # Nothing is seen until the step is overdue.
            own["busy" if late == rank else "waiting"][span] += _MS * max(ms - max(0.2 * self._usual_ms, 30), 0)
            if timer and late == rank:
                own[timer][span] += _MS * ms
        return own
