"""Reads the marks, the settings and their conditions."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from commscope.model.kernels.classify import parse_toml

_NAME_LENGTH = 200  # what follows in a longer name is template arguments
_SETTING_FILES = ("gradients", "layout", "host", "overlap")  # in the order in which they are tried


class Setting(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """It pulls a lever: a kind of change that commscope can recognise a need for, and put a saving on.

    Of the settings of one lever, the first that fits the run is given. An empty field fits any run.
    """

    lever: str
    change: str  # {names} are filled in by the lever
    price: str
    name: str | None = None
    frameworks: tuple[str, ...] = ()  # the run must show one of these
    vendors: tuple[str, ...] = ()  # and one of these marks
    needs: tuple[str, ...] = ()  # and all of these
    unless: tuple[str, ...] = ()  # and none of these
    on: tuple[str, ...] = ()  # nor of these, which show that it is on already
    conditions: tuple[str, ...] = ()  # in conditions.toml
    assumes: str | None = None  # what its saving takes for granted, beyond its lever's; it follows "if"
    risk: str | None = None  # what could eat a bound, in place of its lever's
    # The calls that it changes.
    ops: tuple[str, ...] = ()
    roles: tuple[str, ...] = ()  # "none" is a group with no known role
    stage: str | None = None
    label: str = ""


class Condition(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """conditions.toml explains the fields."""

    words: str
    met_by: tuple[str, ...] = ()
    broken_by: tuple[str, ...] = ()


class Marks(Struct, frozen=True):
    patterns: dict[str, re.Pattern[str]]
    frameworks: dict[str, list[str]]


def _table(name: str) -> dict[str, Any]:
    return parse_toml((Path(__file__).parent / name).read_text(encoding="utf-8"))


@cache
def marks() -> Marks:
    table = _table("marks.toml")
    return Marks({name: re.compile(pattern) for name, pattern in table["marks"].items()}, table["frameworks"])


@cache
def settings() -> list[Setting]:
    rows = [row for name in _SETTING_FILES for row in _table(f"settings/{name}.toml")["setting"]]
    return msgspec.convert(rows, list[Setting])


@cache
def conditions() -> dict[str, Condition]:
    return msgspec.convert(_table("conditions.toml"), dict[str, Condition])


def marks_in(names: Iterable[str]) -> frozenset[str]:
    heads = {name[:_NAME_LENGTH] for name in names}
    return frozenset(mark for mark, pattern in marks().patterns.items() if any(map(pattern.search, heads)))


def frameworks_with(found: frozenset[str]) -> list[str]:
    return [name for name, needed in marks().frameworks.items() if found.issuperset(needed)]
