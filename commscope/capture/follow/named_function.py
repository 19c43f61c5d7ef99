"""Takes each call of a function that the user has named for a step.

The function must be wrapped after it is defined and before anything refers to it, perhaps in the very script that
calls it. So the top level of its module is traced, line by line, until it is there.
"""

from __future__ import annotations

import importlib
import inspect
import os
import sys
import threading
import traceback
from types import FrameType, ModuleType
from typing import Any

from commscope.base.errors import CommscopeError
from commscope.capture.follow.follower import Follower, can_switch_profiler
from commscope.capture.guard import wrapped

_SCRIPT = ("__main__", "__mp_main__")  # the second is its name in a spawned worker
_MOST_MODEL_CALLS = 10_000  # of modules, each of which goes through `_call_impl`


class NamedFunction:
    def __init__(self, follower: Follower, name: str) -> None:
        """`name` is `module:function`, or with a dot for the colon. With no module, it is the script's."""
        self._follower, self._name, self._path = follower, name, name.replace(".py:", ":").replace(":", ".")
        self._is_looking = True
        self._model_calls = 0
        self._calls = threading.local()

    def look_for(self) -> None:
        for module in list(sys.modules.values()):
            if type(module) is ModuleType:
                self._look_in(vars(module))
        if not self._is_looking:
            return
        if sys.gettrace():
            raise CommscopeError(f"{self._name} cannot be found while a debugger or a coverage tool traces the job")
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if frame.f_code.co_name == "<module>" and self._rest(frame.f_globals):
                frame.f_trace = self._on_event
        sys.settrace(self._on_call)

    def _on_call(self, frame: FrameType, event: str, value: object) -> Any:
        """Every call comes here, so this is quick."""
        name = frame.f_code.co_name
        if name == "<module>":
            return self._on_event(frame, event, value)
        # Once a model has run for a while, the name is most likely wrong, and tracing would only slow the job.
        self._model_calls += name == "_call_impl"
        if self._model_calls > _MOST_MODEL_CALLS:
            sys.settrace(None)
        return None

    def _on_event(self, frame: FrameType, event: str, value: object) -> Any:
        may_be_here = self._follower.part.run(self._look_in, frame.f_globals)
        if not (self._is_looking and self._follower.part.is_on):
            sys.settrace(None)
        return self._on_event if may_be_here else None

    def _rest(self, names: dict[str, Any]) -> list[str]:
        """The ways to the function from the module with these names, if it could be there."""
        module = str(names.get("__name__"))
        prefixes = [f"{module}."]
        if module in _SCRIPT:
            spec, file = names.get("__spec__"), os.path.basename(str(names.get("__file__")))
            prefixes = ["__main__.", f"{file.removesuffix('.py')}.", f"{getattr(spec, 'name', '')}.", ""]
        return [self._path.removeprefix(prefix) for prefix in prefixes if self._path.startswith(prefix)]

    def _look_in(self, names: dict[str, Any]) -> bool:
        """Whether to go on looking there."""
        ways = self._rest(names) if self._is_looking else []
        for way in ways:
            first, *others = way.split(".")
            owner, found = None, names.get(first)
            for name in others:
                owner, found = found, _member(found, name)
            if self._is_looking and (callable(found) or isinstance(found, classmethod)):
                self._is_looking = False
                if others:
                    setattr(owner, others[-1], self._wrap(found))
                else:
                    names[first] = self._wrap(found)
        return bool(ways) and self._is_looking

    def _wrap(self, found: Any) -> Any:
        if isinstance(found, staticmethod | classmethod):
            return type(found)(self._wrap(found.__func__))
        inner = inspect.unwrap(found)
        is_lazy = inspect.isgeneratorfunction(inner) or inspect.iscoroutinefunction(inner)
        if not inspect.isfunction(found) or is_lazy or inspect.isasyncgenfunction(inner):
            raise CommscopeError(f"{self._name} is not a plain function or method; name one that does a step's work")
        importlib.import_module("torch._dynamo")  # the job may yet compile it, and `wrapped` needs this by then
        return wrapped(found, self._follower.part, before=self._called, always=self._left, after=self._returned)

    def _called(self, *_: object) -> None:
        self._calls.depth = getattr(self._calls, "depth", 0) + 1
        if self._calls.depth == 1 and can_switch_profiler() and self._follower.is_stepping_thread():
            self._follower.begin()

    def _left(self, *_: object) -> None:
        self._calls.depth -= 1

    def _returned(self, *_: object) -> None:
        if not self._calls.depth and can_switch_profiler() and self._follower.is_stepping_thread():
            self._follower.step()


def _member(owner: object, name: str) -> Any:
    """Without running any code of the job's, and of no instance."""
    return inspect.getattr_static(owner, name, None) if issubclass(type(owner), type | ModuleType) else None
