"""Faults to plant. Each holds in the given `steps`, which count from 0, or in every step."""

from collections.abc import Collection
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Fault:
    steps: Collection[int] | None = field(default=None, kw_only=True)

    def holds_in(self, step: int) -> bool:
        return self.steps is None or step in self.steps


@dataclass(frozen=True)
class RankFault(Fault):
    rank: int


@dataclass(frozen=True)
class Slowdown(RankFault):
    factor: float


@dataclass(frozen=True)
class SlowDevice(Slowdown):
    """Every compute kernel of the rank takes `factor` times as long."""


@dataclass(frozen=True)
class SlowCopy(Slowdown):
    """Every host-to-device copy of the rank takes `factor` times as long."""


@dataclass(frozen=True)
class SlowLink(Slowdown):
    """Every transfer that the rank takes part in takes `factor` times as long, for all of its members."""


@dataclass(frozen=True)
class HotExpert(Slowdown):
    """The rank's experts get `factor` times the tokens of each peer's. The group's total stays the same."""


@dataclass(frozen=True)
class HostStall(RankFault):
    """The host spends `duration_ns` in an annotated span before it launches the step's first work."""

    duration_ns: int
    span: str = "DataLoader"


@dataclass(frozen=True)
class FasterOp(Fault):
    """Transfers of `op` are `factor` times faster, on one axis ("tp", "dp", "ep", "pp", "world") or on all.

    `op` is "all_reduce", "all_to_all" or "send_recv".
    """

    op: str
    factor: float
    axis: str | None = None

    def __post_init__(self) -> None:
        if self.op not in ("all_reduce", "all_to_all", "send_recv"):
            raise ValueError(f"no simulated job has the operation {self.op!r}: use all_reduce, all_to_all or send_recv")
