"""Microseconds as JSON writes them, to exact integer nanoseconds."""

from collections.abc import Sequence
from decimal import Decimal, DecimalException

import msgspec
import numpy as np

from commscope.base.text import decode_field
from commscope.columnar.groupby import Array
from commscope.model.events import LATEST_NS

INVALID = np.iinfo(np.int64).min

_INTEGERS = msgspec.json.Decoder(list[int])
_FLOATS = msgspec.json.Decoder(list[float])
FLOAT_HOLDS_NS = 2**43  # below this, a float64 is within half a nanosecond
FLOAT_HOLDS_US = 2**51  # below this, within an eighth of a microsecond


def exact_ns(text: str, unit_ns: int = 1000) -> int:
    """One decimal number in the given unit, or INVALID."""
    try:
        ns = Decimal(text.strip()) * unit_ns
        return round(ns) if abs(ns) < LATEST_NS else INVALID
    except DecimalException:
        return INVALID


def timestamps_ns(numbers: Sequence[msgspec.Raw]) -> Array:
    """From each number's own bytes, quoted or not. What is no number gives INVALID."""
    text = msgspec.json.encode(numbers).replace(b'"', b"")
    try:
        result = _convert(text)
        if result is not None and len(result) == len(numbers):
            return result
    except (msgspec.DecodeError, OverflowError):
        pass
    return np.array([exact_ns(decode_field(bytes(number).strip(b'"'))) for number in numbers], np.int64)


def _convert(text: bytes) -> Array | None:
    if b"." not in text:
        integers = _INTEGERS.decode(text)
        whole = np.fromiter(integers, np.int64, len(integers))
        return whole * 1000 if np.abs(whole.astype(float)).max(initial=0) < LATEST_NS // 1000 else None
    floats = _FLOATS.decode(text)
    us = np.fromiter(floats, np.float64, len(floats))
    largest = np.abs(us).max()
    if largest < FLOAT_HOLDS_NS:
        return _from_floats(us)
    if largest >= FLOAT_HOLDS_US or us.min() < 0 or b"e" in text or b"E" in text:
        return None
    fraction_ns = _fractions_ns(text, len(us))
    ns: Array = np.rint(us - fraction_ns / 1000).astype(np.int64) * 1000 + fraction_ns
    return ns


def _fractions_ns(text: bytes, count: int) -> Array:
    """The digits after each number's point, which a float of epoch microseconds has lost."""
    chars = np.frombuffer(text + b"    ", np.uint8)
    points = np.flatnonzero(chars == ord("."))
    tenths_ns, is_digit = np.zeros(len(points), np.int64), np.ones(len(points), bool)
    for place in range(1, 5):
        digit = chars[points + place] - np.uint8(ord("0"))
        is_digit &= digit < 10
        tenths_ns = tenths_ns * 10 + digit * is_digit
    fractions = np.zeros(count, np.int64)
    fractions[np.searchsorted(np.flatnonzero(chars == ord(",")), points)] = (tenths_ns + 5) // 10
    return fractions


def _from_floats(us: Array) -> Array:
    whole = np.floor(us)
    ns: Array = whole.astype(np.int64) * 1000 + np.rint((us - whole) * 1000).astype(np.int64)
    return ns


def durations_ns(values: Sequence[float | str | None]) -> Array:
    """A duration is small enough for a float. What is missing or no number gives INVALID."""
    try:
        us = np.fromiter(values, np.float64, len(values))
    except ValueError:
        return np.array([exact_ns(str(value)) for value in values], np.int64)
    valid = np.abs(us) < LATEST_NS // 1000
    return np.where(valid, _from_floats(np.where(valid, us, 0)), INVALID)
