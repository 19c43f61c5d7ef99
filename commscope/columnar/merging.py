"""Puts together what was worked out for the parts of a whole."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeVar, cast

import numpy as np

from commscope.columnar.columns import Columns

T = TypeVar("T")


def merged(parts: Sequence[T]) -> T:
    """Tables, arrays and lists go end to end, numbers add up, and a dataclass is merged field by field.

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
    if dataclasses.is_dataclass(first):
        names = [field.name for field in dataclasses.fields(first)]
        return type(parts[0])(*(merged([getattr(part, name) for part in parts]) for name in names))
    return first
