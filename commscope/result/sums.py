"""Adds up figures that may be unknown."""

from collections.abc import Iterable
from typing import Any


def total(values: Iterable[Any]) -> Any:
    """None if none is known."""
    known = [value for value in values if value is not None]
    return sum(known) if known else None
