"""Measures exposed communication: time that an accelerator spends communicating with no compute to hide it.

The names in `__all__` are the whole public library. They load on first use, so importing this costs nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

from commscope.base.version import __version__ as __version__

if TYPE_CHECKING:
    from commscope.api.analysis import Result, analyze, load, open_result
    from commscope.api.comparison import Comparison, compare
    from commscope.api.history import History, Moment
    from commscope.api.inputs import Tables
    from commscope.api.judging import Gate, Trend, gate, trend
    from commscope.api.projecting import Projections, project
    from commscope.api.questions import Explanation, explain, query
    from commscope.base.errors import CommscopeError
    from commscope.capture import Profile, profile

__all__ = [
    "CommscopeError",
    "Comparison",
    "Explanation",
    "Gate",
    "History",
    "Moment",
    "Profile",
    "Projections",
    "Result",
    "Tables",
    "Trend",
    "analyze",
    "compare",
    "explain",
    "gate",
    "load",
    "open_result",
    "profile",
    "project",
    "query",
    "trend",
]

_HOMES = {
    "api.analysis": ("Result", "analyze", "load", "open_result"),
    "api.history": ("History", "Moment"),
    "api.inputs": ("Tables",),
    "api.judging": ("Gate", "Trend", "gate", "trend"),
    "api.projecting": ("Projections", "project"),
    "api.questions": ("Explanation", "explain", "query"),
    "capture": ("Profile", "profile"),
    "api.comparison": ("Comparison", "compare"),
    "base.errors": ("CommscopeError",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"commscope.{module}"), name)
    raise AttributeError(f"module 'commscope' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
