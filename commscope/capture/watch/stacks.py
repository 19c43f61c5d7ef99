"""Python stacks as evidence, and as spans that a trace can hold. No path in them is absolute."""

from __future__ import annotations

import linecache
import os
import re
import sys
import traceback
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from time import time_ns
from types import CodeType, FrameType
from typing import Any, NamedTuple

from commscope.capture.watch import termination

_LIBRARY = re.compile(r".*[/\\](?:(?:site|dist)-packages|lib(?:64)?[/\\]python3\.\d+t?)[/\\]|(?=<frozen )")
_STANDARD = re.compile(r"lib(?:64)?[/\\]python3\.\d+t?[/\\](?!(?:site|dist)-packages|copy\.py)|^<frozen ")
_PYTORCH = re.compile(r"[/\\]torch[/\\]")
_HOST_CALL = re.compile(r"^\s*(?:\w+ = |return )?(?:time\.sleep|os\.\w+|gc\.collect)\([^()]*\)\s*(?:#.*)?$")
OURS = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_MOST_FRAMES = 64  # the innermost; a runaway recursion must not flood the evidence
_MOST_SPANS = 20_000  # a few megabytes; the oldest belong to windows that are long decided


class Frame(NamedTuple):
    path: str
    line: int
    function: str

    def __str__(self) -> str:
        """As the profiler names a Python frame."""
        return f"{_short_path(self.path)}({self.line}): {self.function}"


def _short_path(path: str) -> str:
    if library := _LIBRARY.match(path):
        return path[library.end() :]
    roots = [root for root in sys.path if isinstance(root, str) and root and path.startswith(root + os.sep)]
    return path[len(max(roots, key=len)) + 1 :] if roots else os.path.basename(path)


def _frames(walk: Iterable[tuple[FrameType, int]]) -> list[Frame]:
    return [Frame(frame.f_code.co_filename, line or 0, frame.f_code.co_name) for frame, line in walk]


def stack_of(frame: FrameType | None) -> list[Frame]:
    """Outermost first, and only as far as where our handler of SIGTERM broke in."""
    stack = _frames(traceback.walk_stack(frame))[::-1] if frame else []
    return list(takewhile(lambda own: own.path != termination.__file__, stack))


def stack_of_error(error: BaseException) -> list[Frame]:
    return _frames(traceback.walk_tb(error.__traceback__))


def _without_ours(stack: Sequence[Frame]) -> list[Frame]:
    return [frame for frame in stack if not frame.path.startswith(OURS)]


def innermost_own(stack: Sequence[Frame]) -> Frame | None:
    """Of the job's own functions, or else the innermost of all."""
    stack = _without_ours(stack)
    own = [frame for frame in stack if not _LIBRARY.match(frame.path)] or stack
    return own[-1] if own else None


def is_on_host(stack: Sequence[Frame]) -> bool:
    """Whether it is sure that the thread is neither in an operator nor waiting for its device."""
    if not (stack := _without_ours(stack)):
        return False
    path, line, _ = stack[-1]
    if _STANDARD.search(path) or _HOST_CALL.search(linecache.getline(path, line)):
        return True
    torch, npu = sys.modules.get("torch"), sys.modules.get("torch_npu")
    has_device = (torch and torch.cuda.is_initialized()) or npu
    return not (has_device or _PYTORCH.search(path))


def describe(stack: Sequence[Frame]) -> dict[str, Any]:
    own = innermost_own(stack)
    return {"function": own and str(own), "stack": list(map(str, _without_ours(stack)[-_MOST_FRAMES:]))}


@dataclass
class Span:
    name: str
    start_ns: int
    end_ns: int


class Samples:
    """A frame that is in consecutive samples becomes a span from the first of them to the last."""

    def __init__(self) -> None:
        self._spans: deque[Span] = deque(maxlen=_MOST_SPANS)
        self._open: list[tuple[tuple[int, CodeType], Span]] = []  # frames are not kept, or their tensors would be
        self._step = -1

    def take(self, thread: int, step: int) -> None:
        frame, now_ns = sys._current_frames().get(thread), time_ns()
        calls = [(id(own), own.f_code) for own, _ in traceback.walk_stack(frame)][::-1] if frame else []
        calls = [call for call in calls if not call[1].co_filename.startswith(OURS)]
        kept = []
        for call, (known, span) in zip(calls, self._open if step == self._step else (), strict=False):
            if call != known:
                break
            if span.end_ns == span.start_ns:
                self._spans.append(span)
            span.end_ns = now_ns
            kept.append((call, span))
        for call in calls[len(kept) :]:
            name = str(Frame(call[1].co_filename, call[1].co_firstlineno, call[1].co_name))
            kept.append((call, Span(name, now_ns, now_ns)))
        self._open, self._step = kept, step

    def interrupt(self) -> None:
        """The next sample does not continue the last."""
        self._step = -1

    def between(self, start_ns: int, end_ns: int) -> list[Span]:
        return [span for span in self._spans.copy() if start_ns <= span.start_ns < span.end_ns <= end_ns]
