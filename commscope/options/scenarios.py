"""The what-if scenarios, and how they are spelled."""

import re
from typing import Literal

from msgspec import Struct

from commscope.base.errors import CommscopeError
from commscope.model.kernels.classify import compile_pattern
from commscope.model.vocabulary import OPS

_FORMS = "level, culprits, hide-comm, rank=3, all_to_all=2x, group:NAME=2x, site:REGEX=2x or host=2x"


class Scenario(Struct, frozen=True):
    kind: Literal["level", "culprits", "hide-comm", "rank", "op", "group", "site", "host", "reference"]
    target: str = ""  # the rank, the operation, the group's name or role, or a pattern of sites' labels
    factor: float = 1.0

    @property
    def needs_peers(self) -> bool:
        return self.kind in ("level", "culprits", "rank")

    @property
    def changes_transfers(self) -> bool:
        return not self.needs_peers and self.kind != "host"

    def __str__(self) -> str:
        faster = f"{self.target}={self.factor:g}x"
        spellings = {"rank": f"rank={self.target}", "op": faster, "host": f"host{faster}"}
        return f"{self.kind}:{faster}" if self.kind in ("group", "site") else spellings.get(self.kind, self.kind)

    def describe(self) -> str:
        faster = f"{self.factor:g} times faster"
        return {
            "level": "stragglers levelled",
            "culprits": "all culprits fixed",
            "hide-comm": "all communication hidden",
            "rank": f"rank {self.target} fixed",
            "op": f"{self.target} {faster}",
            "group": f"group {self.target} {faster}",
            "site": f"sites that match {self.target} {faster}",
            "host": f"the host {faster}",
            "reference": "transfers as fast as the benchmark's",
        }[self.kind]


def parse_scenario(text: str) -> Scenario:
    text = text.strip()
    if text == "level":
        return Scenario("level")
    if text == "culprits":
        return Scenario("culprits")
    if text == "hide-comm":
        return Scenario("hide-comm")
    if match := re.fullmatch(r"rank[=:](\d{1,9})", text):
        return Scenario("rank", str(int(match[1])))
    match = re.fullmatch(r"(group:|site:)?(.+)=(\d{1,9}(?:\.\d+)?)x?", text)
    if match and float(match[3]) > 0:
        if match[1] == "site:":
            return Scenario("site", compile_pattern(match[2], "--what-if").pattern, float(match[3]))
        if match[2] == "host" and not match[1]:
            return Scenario("host", factor=float(match[3]))
        if match[1]:
            return Scenario("group", match[2], float(match[3]))
        if (op := match[2].replace("-", "_")) in OPS:
            return Scenario("op", op, float(match[3]))
    raise CommscopeError(f"--what-if: cannot read {text!r}; write one of {_FORMS}")
