"""What a rank does in a step that is overdue: whether it waits for its peers, and if not, in which function it is."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field

from commscope.capture.watch import flight_recorder, stacks
from commscope.capture.watch.evidence import communicating_call
from commscope.steplog.slots import Note

_LATE_LOOK_NS = 30 * 10**6  # past the time that was slept; after a longer gap, no function can claim it
_MOST_FRAMES = 6  # the innermost
_MOST_FUNCTIONS = 256


@dataclass
class Seen:
    step: int
    waiting_ns: int = 0
    busy_ns: int = 0
    until_ns: int = 0  # how overdue the step was at the last look
    was_waiting: bool | None = None
    function: tuple[str, str] | None = None  # at the last look
    functions: dict[tuple[str, str], tuple[int, list[stacks.Frame]]] = field(default_factory=dict)

    def note(self) -> Note | None:
        """The function that took longest."""
        seen_ns, stack = max(self.functions.copy().values(), default=(0, []))
        if not seen_ns:
            return None
        told = stacks.describe(stack)
        place = {"function": told["function"], "stack": told["stack"][-_MOST_FRAMES:]}
        return {"overdue": {"step": self.step, "seen_ns": seen_ns, "on_host": stacks.is_on_host(stack), **place}}


class Overdue:
    """The watchdog looks, and other threads read what it has seen."""

    def __init__(self) -> None:
        self._seen = Seen(-1)

    def of(self, step: int) -> Seen | None:
        seen = self._seen
        return seen if seen.step == step else None

    def look(self, thread: int, step: int, overdue_ns: int, slept_ns: int) -> None:
        """The time between two looks counts only if they agree."""
        stack = stacks.stack_of(sys._current_frames().get(thread))
        # The counters alone mislead: two of gloo's calls may end out of order, and then one seems never to have ended.
        may_wait = not stacks.is_on_host(stack) and flight_recorder.has_calls_under_way()
        is_waiting = may_wait or bool(communicating_call(stack))
        seen = self._seen = self.of(step) or Seen(step)
        gap_ns, is_on_time = max(overdue_ns - seen.until_ns, 0), overdue_ns - seen.until_ns < slept_ns + _LATE_LOOK_NS
        own = None if is_waiting else stacks.innermost_own(stack)
        function = own and (own.path, own.function)
        if is_waiting:
            seen.waiting_ns += gap_ns * bool(seen.was_waiting or (seen.was_waiting is None and is_on_time))
        elif not seen.was_waiting:
            seen.busy_ns += gap_ns
            if function and function == seen.function and is_on_time and len(seen.functions) < _MOST_FUNCTIONS:
                seen.functions[function] = seen.functions.get(function, (0,))[0] + gap_ns, stack
        seen.until_ns, seen.was_waiting, seen.function = overdue_ns, is_waiting, function
