"""Which rolling windows hold a slow step. Every rank gets the same answer.

A rank reports on a window as it ends, and asks for the verdict one window later. By then the job's own collectives
have made sure that every rank has reported. The ranks agree on one copy of those reports, and each judges that alike.
"""

from __future__ import annotations

import statistics
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from commscope.capture.windows.kept_traces import Faults
from commscope.capture.windows.shared_store import Board, Numbers
from commscope.steplog.layout import SETTLING_STEPS
from commscope.steplog.routine import ALIKE, HISTORY_STEPS, are_alike

_NOTICEABLE = 1.1  # times the median; less is jitter, and not worth a call to the store
_LEAST_LASTING = 3  # steps in a window; the median of fewer is one stall's
_MOST_STALLS = 32  # that are remembered, to tell those that come on a schedule
_SPARE = 1.0  # the weight of a window that may have a slot only while nothing else needs it


@dataclass(frozen=True)
class Verdict:
    slowness: float  # the window's slowest step on any rank, over the median
    faults: Faults  # each weighs 1, and as much more as the usual steps that it has cost
    is_lasting: bool = False
    starts_with_pause: bool = False  # its first step is long, but for no reason of the job's
    checkpoints: Collection[int] = ()  # steps that only a routine save made long
    repeats: Faults = field(default_factory=dict)  # earlier faults that now turn out to repeat a still earlier one


@dataclass
class _Slowdown:
    name: str
    level_ns: int
    weight: float = 1


class SlowSteps:
    """A window goes by the number of its first step."""

    def __init__(self, threshold: float, board: Board) -> None:
        self._threshold, self._board = threshold, board
        self._steps_ns: deque[int] = deque(maxlen=HISTORY_STEPS)
        self._drains_ns: deque[int] = deque(maxlen=HISTORY_STEPS)
        self._pause_ns = 0
        self._best_ns = 0  # the lowest that the median has been, so that a slowdown cannot creep up on it
        self._own: dict[int, Numbers] = {}  # by window
        self._slowdown: _Slowdown | None = None
        self._stalls: deque[tuple[int, float]] = deque(maxlen=_MOST_STALLS)  # each a step and its weight
        self._save_costs_ns: dict[int, int] = {}  # by step; only the latest and the two longest

    @property
    def has_seen_checkpoints(self) -> bool:
        return bool(self._save_costs_ns)

    def begin(self, window: int, pause_ns: int) -> None:
        """`pause_ns` is how long the profiler has just held this rank up."""
        self._pause_ns = pause_ns
        self._board.raise_to(str(window), {"pause": pause_ns})

    def report(self, window: int, steps_ns: Sequence[int], drain_ns: int | None, saves: Collection[int] = ()) -> None:
        """`drain_ns` is how far the device lagged the host at the end. In the steps `saves`, this rank saved."""
        if not steps_ns:
            return
        steps_ns = list(steps_ns)
        if drain_ns is not None:
            # A stall on the device that the host has not felt yet shows only as more lag than usual.
            usual_ns = statistics.median_high(self._drains_ns or [drain_ns])
            steps_ns[-1] += max(drain_ns - usual_ns, 0)
            self._drains_ns.append(drain_ns)
        # Steps are held to those before them, which they have not yet pulled along.
        median_ns = max(statistics.median_low(self._steps_ns or steps_ns), 1)
        if len(self._steps_ns) >= _LEAST_LASTING:
            self._best_ns = min(self._best_ns or median_ns, median_ns)
        self._steps_ns.extend(steps_ns)
        level_ns = statistics.median_low(steps_ns)
        lasts = len(steps_ns) >= _LEAST_LASTING and 0 < self._threshold * self._best_ns <= level_ns
        usual_ns = level_ns if lasts else median_ns
        self._own[window] = {"usual": usual_ns, "best": self._best_ns, "steps": len(steps_ns), "lasts": int(lasts)}
        # What is saved in most steps is part of the step.
        found = {f"saved {step}": 1 for step in saves} if 2 * len(saves) <= len(steps_ns) + 1 else {}
        for index, step_ns in enumerate(steps_ns):
            settles = index < SETTLING_STEPS
            if step_ns >= min(self._threshold, _NOTICEABLE if settles else self._threshold) * usual_ns:
                found[f"step {window + index}"] = step_ns + self._pause_ns * settles
        self._board.raise_to(str(window), found)

    def verdict(self, window: int) -> Verdict | None:
        """None if no step was slow. Ask for each window, in order."""
        own = self._own.pop(window) | {"pause": 0} | self._board.take(str(window))
        if self._board.misses_peers:
            own["pause"] *= 2  # a guess at the longest pause of a peer
        agreed = self._board.agree(f"{window}/agreed", own)
        steps_ns, usual_ns = _by_step(agreed, "step"), agreed["usual"]
        settling = [step for step in steps_ns if step < window + SETTLING_STEPS]
        steps_ns |= {step: steps_ns[step] - agreed["pause"] for step in settling}
        slow_ns = {step: ns for step, ns in steps_ns.items() if ns >= self._threshold * usual_ns}
        only_paused = bool(settling) and not any(step in slow_ns for step in settling)
        checkpoints = self._routine_saves(_by_step(agreed, "saved"), {s: ns - usual_ns for s, ns in slow_ns.items()})
        stalls_ns = {step: ns for step, ns in slow_ns.items() if step not in checkpoints}
        faults, repeats = self._lasting(window, agreed), {}
        median_ns = agreed["best"] if faults else usual_ns
        if stalls_ns:
            step = max(stalls_ns, key=stalls_ns.__getitem__)
            weight = 1 + (stalls_ns[step] - usual_ns) / median_ns
            repeats = self._repeats(step, weight)
            faults[f"step {step}"] = _SPARE if repeats else weight
        slowness = max(stalls_ns.values(), default=usual_ns) / median_ns
        return Verdict(slowness, faults, bool(agreed["lasts"]), only_paused, checkpoints, repeats) if faults else None

    def _routine_saves(self, saves: Collection[int], excess_ns: dict[int, int]) -> list[int]:
        """The slow steps that a save explains. Peers wait in that step or the next. A save that grows is a stall."""
        costs_ns = self._save_costs_ns = self._save_costs_ns | dict.fromkeys(sorted(saves), 0)
        routine = []
        for step in sorted(excess_ns):
            if (save := step if step in costs_ns else step - 1) in costs_ns:
                earlier_ns = [ns for other, ns in costs_ns.items() if other < save]
                if not earlier_ns or excess_ns[step] <= ALIKE * max(earlier_ns):
                    routine.append(step)
                costs_ns[save] = max(costs_ns[save], excess_ns[step])
        kept = {*list(costs_ns)[-1:], *sorted(costs_ns, key=costs_ns.__getitem__)[-2:]}
        self._save_costs_ns = {step: ns for step, ns in costs_ns.items() if step in kept}
        return routine

    def _lasting(self, window: int, agreed: Numbers) -> dict[str, float]:
        """A slowdown is one fault, whose weight grows while it lasts. If it clearly worsens, that is another."""
        if not agreed["lasts"]:
            self._slowdown = None
            return {}
        if not self._slowdown or agreed["usual"] >= ALIKE * self._slowdown.level_ns:
            self._slowdown = _Slowdown(f"from step {window}", agreed["usual"])
        self._slowdown.weight += agreed["steps"] * (agreed["usual"] / agreed["best"] - 1)
        return {self._slowdown.name: self._slowdown.weight}

    def _repeats(self, step: int, weight: float) -> dict[str, float]:
        """Three like stalls at even gaps are on a schedule, as evaluations are. The first stands for the others."""
        like = {other for other, own in self._stalls if are_alike(own - 1, weight - 1)}
        self._stalls.append((step, weight))
        return {f"step {second}": _SPARE for second in like if 2 * second - step in like}


def _by_step(numbers: Numbers, kind: str) -> dict[int, int]:
    return {int(name.split()[1]): value for name, value in numbers.items() if name.startswith(f"{kind} ")}
