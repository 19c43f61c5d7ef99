"""Puts together what was worked out for the parts of a whole."""

from collections.abc import Sequence
from typing import Any, TypeVar, cast

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from commscope.columnar.columns import Columns

T = TypeVar("T")


class Mergeable(Struct, frozen=True):
    """Base of what is merged field by field."""


def merged(parts: Sequence[T]) -> T:
    """Tables, arrays and lists go end to end, and numbers add up.

    Of anything else, and for each key of a dict, the first that is not None stands.
    """
    known: list[Any] = [part for part in parts if part is not None]
    return cast(T, _merged(known) if known[1:] else next(iter(known), None))


def _merged(parts: list[Any]) -> Any:
    first = parts[0]
    if isinstance(first, Columns):
        return type(first).concat(parts)
    if isinstance(first, np.ndarray):
        return np.concatenate(parts)
    if isinstance(first, list):
        return [item for part in parts for item in part]
    if isinstance(first, dict):
        return {key: value for part in reversed(parts) for key, value in part.items()}
    if isinstance(first, int | float):
        return sum(parts)
    if isinstance(first, Mergeable):
        return type(first)(*map(merged, zip(*map(astuple, parts), strict=True)))
    return first
