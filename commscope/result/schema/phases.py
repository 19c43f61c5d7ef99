"""The mean step of each phase, and what lies in no step. Neither holds any start skew."""

from commscope.result.schema.sites import OverlapCost, Site, WhyExposed, WhyIdle
from commscope.result.schema.totals import Times, Traffic


class Phase(Times, frozen=True, kw_only=True):
    """Steps that run the same program. Every figure is of their mean step, or with no markers, of the whole run."""

    phase: str | None = None
    steps: int = 0
    unit: str = ""  # how the text calls its mean step, such as "an eval step". Empty where figures are totals
    duration_ns: int | None = None
    why_exposed: WhyExposed | None = None
    why_idle: WhyIdle | None = None
    overlap_cost: OverlapCost | None = None
    ops: list[Traffic] = []
    sites: list[Site] = []


class OutsideSteps(Times, frozen=True, kw_only=True):
    request_wait_ns: int = 0  # of idle_ns: a server had no request
    most_exposed_op: str | None = None
