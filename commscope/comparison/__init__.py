"""Two runs side by side. The library's names load on first use, so the commands need not import the whole library."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from commscope.comparison.api import Comparison, compare

__all__ = ["Comparison", "compare"]


def __getattr__(name: str) -> Any:
    if name in __all__:
        from commscope.comparison import api

        return getattr(api, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
