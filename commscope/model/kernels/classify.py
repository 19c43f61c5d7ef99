"""The one classifier: from a kernel's name to its kind and operation. Built-in rules are in rules.toml."""

import re
import sys
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from commscope.base.errors import CommscopeError
from commscope.model.vocabulary import OPS, UNKNOWN_OP, operation

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


class Rule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A user's pattern is searched in the whole name; a built-in one in the qualified function name."""

    pattern: str
    kind: Literal["compute", "comm", "copy", "fused", "host"]
    name: str = ""
    op: str | None = None
    phase: Literal["dispatch", "combine", "notify"] | None = None
    direction: Literal["h2d", "d2h", "d2d", "p2p"] | None = None
    algorithm: str | None = None

    def __post_init__(self) -> None:
        if self.op is not None and self.op not in OPS:
            raise ValueError(f"op must be one of {', '.join(OPS)}")


class _BuiltInRule(Rule, frozen=True):
    spans: bool = False
    arguments: str = ""  # also searched, in the whole name


def parse_toml(text: str) -> dict[str, Any]:
    """Raises ValueError on text that is not TOML."""
    table: dict[str, Any] = tomllib.loads(text)
    return table


def compile_pattern(pattern: str, origin: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise CommscopeError(f"{origin}: {pattern!r} is not a regular expression ({error}); escape ( [ * + ?") from None


@cache
def _built_in(spans: bool) -> list[tuple[re.Pattern[str], _BuiltInRule]]:
    table = parse_toml(Path(__file__).with_name("rules.toml").read_text(encoding="utf-8"))
    rules = (rule for rule in msgspec.convert(table["rule"], list[_BuiltInRule]) if spans or not rule.spans)
    return [(re.compile(rule.pattern, re.IGNORECASE if rule.spans else 0), rule) for rule in rules]


def _demangle(name: str) -> str:
    """The leading length-prefixed parts of an Itanium-mangled name."""
    parts: list[str] = []
    is_nested, rest = name.startswith("_ZN"), name.removeprefix("_Z").removeprefix("N")
    while (is_nested or not parts) and (length := re.match(r"L?(\d{1,4})", rest)):
        end = length.end() + int(length[1])
        parts.append(rest[length.end() : end])
        rest = rest[end:]
    return "::".join(part for part in parts if not part.startswith("_GLOBAL__N")) or name


def function_name(name: str) -> str:
    """`void ns::(anonymous namespace)::f<T>(int)` gives `ns::f`."""
    if name.startswith("_Z"):
        return _demangle(name)
    name = name.replace("(anonymous namespace)::", "").replace("<unnamed>::", "")
    head = re.split("[<(]", name.removeprefix("void "), maxsplit=1)[0].strip()
    return head.removesuffix(".kd").removesuffix(" [clone") or name


@lru_cache(maxsize=4096)
def _built_in_rule(name: str, spans: bool) -> Rule | None:
    function = function_name(name)
    fitting = (rule for pattern, rule in _built_in(spans) if pattern.search(function))
    return next((rule for rule in fitting if re.search(rule.arguments, name)), None)


class Classifier(Struct, frozen=True):
    user_rules: Sequence[Rule] = ()

    def user_rule(self, name: str) -> Rule | None:
        return next((rule for rule in self.user_rules if re.search(rule.pattern, name)), None)

    def rule(self, name: str, spans: bool = False) -> Rule | None:
        """The first rule that matches, the user's first. `spans` adds the looser rules for plain Chrome traces."""
        return self.user_rule(name) or _built_in_rule(name, spans)


def rule_operation(rule: Rule | None, name: str) -> int:
    """The operation of a communication or fused kernel, going by its name alone, and then by its namespace."""
    if rule and rule.op:
        return OPS.index(rule.op)
    function = function_name(name)
    own = operation(function.rpartition("::")[2])
    return operation(function) if own == UNKNOWN_OP else own
