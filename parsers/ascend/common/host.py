"""The host side of an Ascend profile: spans worth keeping as context, and the ranges that launched work."""

import re
from typing import Any

import numpy as np

from commscope.columnar.columns import Columns, Labels
from commscope.columnar.groupby import NONE, Array
from commscope.columnar.intervals import enclosing
from commscope.model.events import LATEST_NS, Events
from commscope.model.host_spans import PYTHON_FRAME
from commscope.model.step_markers import may_mark_steps
from commscope.model.vocabulary import ANNOTATION, CALL, D2D, D2H, H2D, HOST, OPERATOR, PYTHON, SPAN_KINDS

# torch_npu files the job's own ranges among its operators, so only their names and places tell them apart.
_OPERATOR = re.compile(r"::|^(acl|Hccl|npu_|empty_tensor$|\w+_event$)")
_DIRECTIONS = {"hosttodevice": H2D, "devicetohost": D2H, "devicetodevice": D2D}


class HostCalls(Columns, frozen=True):
    name: Labels
    start_ns: Array
    duration_ns: Array
    thread: Labels
    is_operator: Array  # of the framework, as opposed to a Python function or a call into CANN


def _thread_name(number: str) -> str:
    return f"thread {number}"


def copy_direction(text: str) -> int:
    """From `host to device`, `acl_memcpy_device_to_host` and their like."""
    letters = re.sub("[^a-z]", "", text.lower())
    return next((direction for words, direction in _DIRECTIONS.items() if letters.endswith(words)), NONE)


class Launches(Columns, frozen=True):
    """Of each piece of work. The framework's call may only queue it for another thread, which then calls CANN."""

    thread: Labels  # the framework's, or else CANN's
    start_ns: Array  # likewise
    cann_end_ns: Array

    def columns(self) -> dict[str, Any]:
        known = (self.start_ns != NONE) & (self.cann_end_ns >= self.start_ns) & (self.cann_end_ns < LATEST_NS)
        duration_ns = np.where(known, self.cann_end_ns - self.start_ns, NONE)
        return {
            "launch_ns": self.start_ns,
            "launch_duration_ns": duration_ns,
            "thread": self.thread.rename(_thread_name),
        }


class Host:
    def __init__(self, calls: HostCalls) -> None:
        self._calls = calls = calls.replace(name=calls.name.compact())
        is_built_in = calls.name.test(_OPERATOR.search)
        rows = np.flatnonzero(calls.is_operator & ~is_built_in)
        inside = self._around(calls.is_operator & is_built_in, calls.thread.codes[rows], calls.start_ns[rows] + 1)
        self._is_annotation = np.zeros(len(calls), bool)
        self._is_annotation[rows[inside == NONE]] = True

    def _around(self, chosen: Array, threads: Array, times: Array) -> Array:
        """The innermost chosen call around each instant, counted among the chosen."""
        calls = self._calls.take(chosen)
        return enclosing(calls.thread.codes, calls.start_ns, calls.start_ns + calls.duration_ns, threads, times)

    def spans(self) -> Events:
        calls = self._calls
        is_python = calls.name.test(PYTHON_FRAME.search)
        kind = np.select([self._is_annotation, calls.is_operator, is_python], [ANNOTATION, OPERATOR, PYTHON], CALL)
        return Events.make(
            len(calls),
            name=calls.name,
            kind=HOST,
            start_ns=calls.start_ns,
            duration_ns=calls.duration_ns,
            stream=calls.thread.rename(_thread_name),
            rule=Labels(kind.astype(np.int32), SPAN_KINDS),
        )

    def launching_ranges(self, launches: Launches) -> Labels:
        """The innermost annotation around each launch, other than the step's."""
        chosen = self._is_annotation & ~self._calls.name.test(lambda name: may_mark_steps(name, None))
        return self._calls.name[chosen].gather(
            self._around(chosen, self._thread_codes(launches.thread), launches.start_ns)
        )

    def copy_directions(self, launches: Launches) -> Array:
        """Older exports state a copy's direction nowhere but in the name of the operator that launched it."""
        chosen = self._calls.name.test(lambda name: name.startswith("acl_memcpy"))
        found = self._around(chosen, self._thread_codes(launches.thread), launches.start_ns)
        return self._calls.name[chosen].gather(found).compact().map(copy_direction)

    def _thread_codes(self, threads: Labels) -> Array:
        codes = {name: code for code, name in enumerate(self._calls.thread.values)}
        return threads.map(lambda name: codes.get(name, NONE))
