"""Measures exposed communication: time that an accelerator spends communicating with no compute to hide it.

The names in `__all__` are the whole public library. They load on first use, so importing this costs nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from commscope.api import Result, Tables, analyze, load
    from commscope.capture import Profile, profile
    from commscope.comparison import Comparison, compare
    from commscope.errors import CommscopeError

__version__ = "0.1.0"
__all__ = ["CommscopeError", "Comparison", "Profile", "Result", "Tables", "analyze", "compare", "load", "profile"]

_HOMES = {
    "api": ("Result", "Tables", "analyze", "load"),
    "capture": ("Profile", "profile"),
    "comparison": ("Comparison", "compare"),
    "errors": ("CommscopeError",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"commscope.{module}"), name)
    raise AttributeError(f"module 'commscope' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
