"""Rank 0 decides when all ranks record: once while the job is healthy, after a lasting change, and when asked."""

from __future__ import annotations

import contextlib
import json
import math
import statistics
import sys
import time
from collections import deque
from pathlib import Path

from commscope.capture.profiler import cupti, other_profilers
from commscope.capture.settings import CAPTURE_EVERY_S, Settings
from commscope.steplog import layout
from commscope.steplog.changes import CONTENDS, LEAST_TRACED_LOSS_NS, Change, Changes
from commscope.steplog.layout import SETTLING_STEPS, Window
from commscope.steplog.slots import EVALUATED, SAVED, TRACED, Slot

_HEALTHY_AFTER = 20  # steps
_STARVED_STEPS = 200  # the latest of a change, over which the wait for a core is judged
_POLLS_OF_NOTICE = 2.5  # a rank may just have asked, and be late the next time
_RARE_PAUSE = 4  # windows apart; between pauses that come more often, one might never be ordered
_TIMES_ITS_COST = 100  # between unasked windows, so that they take 1% of the time at most


class Trigger:
    def __init__(self, settings: Settings, poll_s: float) -> None:
        self._settings, self._poll_s = settings, poll_s
        self._changes = Changes()
        self._starved_ns: deque[tuple[int, float]] = deque(maxlen=_STARVED_STEPS)  # with its step
        self._paused = {flag: deque[int](maxlen=2) for flag in (SAVED, EVALUATED)}  # the latest steps with each
        self._answered: Change | None = None
        self._has_healthy = False
        self._free_from = 0  # the step
        self._last_s: float | None = None  # when the latest window after a change was ordered
        self._cost_s = self._latest_ns = 0.0

    def add(self, slot: Slot) -> None:
        is_traced, self._latest_ns = bool(slot.flags & TRACED), 1000 * slot.duration_us
        self._changes.add(slot.step, self._latest_ns, is_traced)
        self._starved_ns.append((slot.step, 1000 * slot.starved_us))
        for flag, steps in self._paused.items():
            if slot.flags & flag:
                steps.append(slot.step)
        self._cost_s += is_traced * max(self._latest_ns - self._changes.usual_ns, 0) / 1e9
        del self._changes.long_steps[:], self._changes.lasting[:]

    def window(self, step: int) -> Window | None:
        if step < self._free_from or not self._latest_ns:
            return None
        pace_ns = min(self._changes.usual_ns or self._latest_ns, self._latest_ns)
        first = step + 2 + math.ceil(_POLLS_OF_NOTICE * self._poll_s * 1e9 / pace_ns)  # a step prepares the profiler
        window = self._asked(first) or self._unasked(step, first)
        if window:
            self._free_from, self._cost_s = window.last + SETTLING_STEPS + 1, 0
        return window

    def _asked(self, first: int) -> Window | None:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, OverflowError):
            path = Path(self._settings.out, layout.REQUEST)
            request = json.loads(path.read_bytes())
            path.unlink()
            if time.time() < request["until"] and 0 < (steps := int(request["steps"])) <= layout.MOST_WINDOW_STEPS:
                return Window(first, steps, layout.ASKED, str(request["id"]))
        return None

    def _unasked(self, step: int, first: int) -> Window | None:
        every_s, unended = self._settings.capture_every, self._changes.unended
        if every_s == 0 or step < _HEALTHY_AFTER or other_profilers.has_been_used():
            return None
        if every_s is None and not leaves_no_cost():
            return None
        if self._meets_a_pause(first):
            return None
        if not unended:
            has_healthy, self._has_healthy = self._has_healthy, True
            return None if has_healthy else Window(first, self._settings.steps, layout.HEALTHY)
        gap_s = max(CAPTURE_EVERY_S, _TIMES_ITS_COST * self._cost_s) if every_s is None else every_s
        is_rationed = self._last_s is not None and time.monotonic() - self._last_s < gap_s
        if is_rationed or unended[-1] is self._answered or unended[-1].lost_ns < LEAST_TRACED_LOSS_NS:
            return None
        if self._lacks_a_core(unended[-1]):
            return None
        self._answered, self._last_s = unended[-1], time.monotonic()
        return Window(first, self._settings.steps, layout.SLOWDOWN)

    def _meets_a_pause(self, first: int) -> bool:
        """Whether a checkpoint or an evaluation is due in a window from there, which would lose two steps to it."""
        steps = self._settings.steps
        return any(
            own[1] - own[0] > _RARE_PAUSE * steps and first - 1 <= 2 * own[1] - own[0] < first + steps
            for own in self._paused.values()
            if len(own) == 2
        )

    def _lacks_a_core(self, change: Change) -> bool:
        """The log tells of that, and a trace of it would only blame whichever rank lost its turn.

        Other work comes and goes, so this is a mean, in which one stall counts as one step at most.
        """
        waits_ns = [min(ns, change.level_ns) for step, ns in self._starved_ns if step >= change.first_step]
        return statistics.fmean(waits_ns or [0]) >= CONTENDS * (change.level_ns - change.base_ns)


def leaves_no_cost() -> bool:
    """Whether the job is known to be as quick after a window as before it."""
    torch, npu = sys.modules.get("torch"), sys.modules.get("torch_npu")
    if torch is None or (npu and npu.npu.is_initialized()):
        return False
    return not torch.cuda.is_initialized() or cupti.may_detach(torch)
