"""The limits, from flags and from the config file's `gate` table."""

import difflib
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from commscope.base.errors import CommscopeError
from commscope.model.vocabulary import OPS

_TYPO_LIKENESS = 0.8  # difflib's ratio; the keys share so many words that its default suggests wrong ones
_NS_PER_MS = 1e6
_NUMBER = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*([a-z%]*)\s*", re.ASCII)


@dataclass(frozen=True)
class Limits:
    """Named as the config file's keys are, but times are in nanoseconds."""

    max_exposed_fraction: float | None = None
    max_exposed_ns: float | None = None
    max_straggler_p99_ns: float | None = None
    max_tail_ratio: float | None = None
    max_op_share: dict[str, float] = field(default_factory=dict)
    max_exposed_copy_ns: float | None = None
    max_regression: float | None = None
    min_change_ns: float = 100_000.0


def _number(value: object, unit: str, example: str) -> tuple[float, bool]:
    """The number, and whether `unit` followed it."""
    match = _NUMBER.fullmatch(str(value)) if isinstance(value, str | int | float) else None
    if not match or match[2] not in ("", unit) or not math.isfinite(float(match[1]) * _NS_PER_MS):
        raise ValueError(f"cannot read {value!r:.60}; write a limit such as {example}")
    if float(match[1]) < 0:
        raise ValueError(f"{value} is negative; write a limit such as {example}")
    return abs(float(match[1])), bool(match[2])


def _milliseconds(value: object) -> float:
    return round(_number(value, "ms", "12.5, in milliseconds")[0] * _NS_PER_MS)


def _proportion(value: object) -> float:
    """With no percent sign, only what is below 1 can be taken as a fraction."""
    number, is_percent = _number(value, "%", "15%")
    if not is_percent and number >= 1:
        raise ValueError(f"{value} is ambiguous; write a percentage such as {number:g}%, or a fraction below 1")
    return float(f"{number / 100:.12g}") if is_percent else number


def _share(value: object) -> float:
    share = _proportion(value)
    if share > 1:
        raise ValueError(f"{value} is more than the whole; write a share of at most 100%")
    return share


def _ratio(value: object) -> float:
    ratio = _number(value, "x", "1.05, for a P99 within 5% of the median")[0]
    if ratio < 1:
        raise ValueError(f"{value} is below 1, which no run can meet; write 1.05 for a P99 within 5% of the median")
    return ratio


def _op_shares(value: object) -> dict[str, float]:
    if isinstance(value, dict):
        pairs = list(value.items())
    else:
        items = value if isinstance(value, list | tuple) else [value]
        if not all(isinstance(item, str) and "=" in item for item in items):
            raise ValueError("needs an operation and its share; write all_to_all=30%")
        pairs = [tuple(str(item).split("=", 1)) for item in items]
    shares: dict[str, float] = {}
    for name, share in pairs:
        op = next((op for op in OPS if _letters(op) == _letters(name)), None)
        if op is None:
            raise ValueError(f"{name!r:.60} is not an operation; choose from {', '.join(OPS)}")
        if shares.setdefault(op, _share(share)) != _share(share):
            raise ValueError(f"{op} has two limits; keep one")
    return shares


def _letters(name: str) -> str:
    return re.sub(r"[-_\s]", "", name.lower())


_READERS: dict[str, Callable[[object], Any]] = {
    "max_exposed_fraction": _share,
    "max_exposed_ms": _milliseconds,
    "max_straggler_p99_ms": _milliseconds,
    "max_tail_ratio": _ratio,
    "max_op_share": _op_shares,
    "max_exposed_copy_ms": _milliseconds,
    "max_regression": _proportion,
    "min_change_ms": _milliseconds,
}
KEYS = tuple(_READERS)


def _read(key: str, value: object, where: str) -> Any:
    try:
        return _READERS[key](value)
    except ValueError as error:
        raise CommscopeError(f"{where}: {error}") from None


def _from_config(table: Mapping[str, object], path: object) -> dict[str, Any]:
    values = {}
    for name, value in table.items():
        key = name.replace("-", "_")
        if key not in _READERS:
            close = difflib.get_close_matches(key, KEYS, 1, _TYPO_LIKENESS)
            advice = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(KEYS)}"
            raise CommscopeError(f"{path}: unknown key {name!r} in the gate table; {advice}")
        if key in values:
            raise CommscopeError(f"{path}: gate.{key} is given twice; keep one")
        values[key] = _read(key, value, f"{path}: gate.{name}")
    return values


def read_max_regression(flag: str | float | None, table: Mapping[str, object], config: object) -> float | None:
    values = _from_config(table, config)
    limit: float | None = (
        values.get("max_regression") if flag is None else _read("max_regression", flag, "--max-regression")
    )
    return limit


def read_limits(flags: Mapping[str, Any], table: Mapping[str, object], config: object, has_baseline: bool) -> Limits:
    """`flags` holds each flag's values, by its key. They win over the config file's, which is checked all the same."""
    values = _from_config(table, config)
    for key, given in flags.items():
        flag = f"--{key.replace('_', '-')}"
        if given and key == "max_op_share":
            values[key] = {**values.get(key, {}), **_read(key, given, flag)}
        elif given:
            values[key], *others = (_read(key, value, flag) for value in given)
            if any(other != values[key] for other in others):
                raise CommscopeError(f"{flag}: is given twice, with different limits; keep one")
    has_budget = any(value != {} for key, value in values.items() if key not in ("max_regression", "min_change_ms"))
    if "max_regression" in values and not has_baseline and (flags.get("max_regression") or not has_budget):
        raise CommscopeError("--max-regression needs a run to compare with; add --baseline RUN")
    if not has_budget and "max_regression" not in values:
        example = "--max-regression 5%" if has_baseline else "--max-exposed-fraction 15%"
        raise CommscopeError(f"the gate has no limit to judge by; give one, such as {example}")
    return Limits(**{re.sub("_ms$", "_ns", key): value for key, value in values.items()})
