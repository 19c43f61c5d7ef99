"""The one way in which the job calls commscope's code. No failure of ours gets past it, and no compiler sees it."""

from __future__ import annotations

import contextlib
import functools
import os
import signal
import sys
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

from commscope.base.errors import CommscopeError
from commscope.base.redaction import redact
from commscope.capture import environment

Value = TypeVar("Value")
Action = Callable[..., object]
_handler_of = signal.getsignal  # before it is wrapped


def _no_compiler(callback: object = None) -> Any:
    return None


_switch_compiler = _no_compiler  # sets what compiles this thread's frames, and returns what did


class Part:
    """Something that commscope does in the job. Its first failure gives one warning, and turns it off."""

    def __init__(self, loss: str, turn_off: Action | None = None) -> None:
        self._loss, self._turn_off = loss, turn_off
        self.is_on = True

    def run(self, action: Callable[..., Value], *args: Any, even_if_off: bool = False) -> Value | None:
        """None if the part is off, or the action fails."""
        if not (self.is_on or even_if_off):
            return None
        switch = _switch_compiler
        compiler = switch(None)
        try:
            return action(*args)
        except Exception as error:
            if _comes_from_a_signal_handler(error):
                raise
            self._fail(error)
            return None
        finally:
            switch(compiler)

    def hook(self, action: Action) -> Action:
        """For whatever takes a callback."""
        _keep_out_of_the_compiler()
        return functools.partial(self.run, action)

    def _fail(self, error: Exception) -> None:
        was_on, self.is_on = self.is_on, False
        if not was_on:
            return
        who = ""
        with contextlib.suppress(Exception):
            who = f" on rank {place.rank}" if (place := environment.place()) else ""
        with contextlib.suppress(Exception):
            cause = str(error) if isinstance(error, CommscopeError | OSError) else repr(error)
            cause = " ".join(redact(cause, os.environ).split())
            environment.say(f"warning: {self._loss}{who}, and the job goes on: {cause}")
        if self._turn_off:
            self.run(self._turn_off, even_if_off=True)


def _comes_from_a_signal_handler(error: Exception) -> bool:
    """Python runs the job's handlers in the middle of our code too. What they raise is the job's."""
    handlers = [getattr(_handler_of(number), "__code__", None) for number in signal.valid_signals()]
    return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))


def wrapped(
    original: Callable[..., Any],
    part: Part,
    *,
    before: Action | None = None,
    after: Action | None = None,
    always: Action | None = None,
    instead: Action | None = None,
    even_if_off: bool = False,
) -> Callable[..., Any]:
    """`after` follows a return, and `always` an exception too. Each gets the call's positional arguments.
    `instead` gets the result, and may give another.

    Where `torch.compile` traces into the call, it finds only the original, so the job's graphs stay as they were.
    """
    compiler = getattr(sys.modules.get("torch"), "compiler", None)
    older = getattr(sys.modules.get("torch._utils"), "is_compiling", bool)  # up to PyTorch 2.2
    is_traced = getattr(compiler, "is_dynamo_compiling", older)

    def wrapper(*args: Any, **options: Any) -> Any:
        if is_traced():
            return original(*args, **options)
        if before:
            part.run(before, *args, even_if_off=even_if_off)
        try:
            result = original(*args, **options)
        finally:
            if always:
                part.run(always, *args, even_if_off=even_if_off)
        if after:
            part.run(after, *args, even_if_off=even_if_off)
        other = instead and part.run(instead, result)
        return result if other is None else other

    _keep_out_of_the_compiler(wrapper)
    return functools.update_wrapper(wrapper, original)


def _keep_out_of_the_compiler(*functions: Any) -> None:
    """Between two graphs, `torch.compile` would compile any frame that it meets. It must have been imported by now."""
    global _switch_compiler
    if skip := getattr(sys.modules.get("torch._dynamo.eval_frame"), "skip_code", None):
        for function in (Part.run, *functions):
            skip(function.__code__)
        _switch_compiler = sys.modules["torch"]._C._dynamo.eval_frame.set_eval_frame


class Patches:
    """Functions that are wrapped for a while, where PyTorch or Python offers no hook."""

    def __init__(self, part: Part) -> None:
        self._part = part
        self._applied: list[tuple[object, str, Any, Any]] = []

    def __bool__(self) -> bool:
        return bool(self._applied)

    def wrap(self, owner: object, name: str, **actions: Any) -> None:
        """As `wrapped` does. Does nothing if this release has no such function."""
        if original := getattr(owner, name, None):
            wrapper = wrapped(original, self._part, **actions)
            setattr(owner, name, wrapper)
            self._applied.append((owner, name, original, wrapper))

    def undo(self) -> None:
        while self._applied:
            owner, name, original, wrapper = self._applied.pop()
            if getattr(owner, name) is wrapper:  # otherwise someone has wrapped ours, and would be undone with it
                setattr(owner, name, original)
