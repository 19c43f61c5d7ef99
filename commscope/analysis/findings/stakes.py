"""What is at stake in one phase, and whether some time is worth a sentence."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec import Struct

from commscope.analysis.advice.traits import marks_of
from commscope.analysis.blame.critical_path import Cause, Delays
from commscope.analysis.blame.observe import Norms
from commscope.analysis.blame.significance import EXPLAINS
from commscope.analysis.detail.examples import Example, Pieces
from commscope.analysis.diagnoses.experts import Loads
from commscope.analysis.diagnoses.reference import Comparison
from commscope.analysis.diagnoses.serving.batch_waits import BatchWaits
from commscope.analysis.diagnoses.slow_routes import SlowRoute
from commscope.analysis.joined_slice import JoinedSlice
from commscope.analysis.metrics.basis import Basis
from commscope.analysis.whatif.savings import Savings
from commscope.analysis.whatif.scenarios import CULPRITS, FASTER_HOST, Scenarios
from commscope.columnar.groupby import Array, sum_by
from commscope.model.reference import Curve
from commscope.result.phase_names import SERVING
from commscope.result.schema import Culprit, Document, FindingEvidence, Phase

# Shares of a step below which a thing is not worth one.
WORTH_FLAGGING = 0.01  # a fault
WORTH_SAYING = 0.03  # a cost that every job has some of
MUCH = 0.1  # idle time and copies, which are not what commscope was asked about
_UNEVEN = 0.05  # uneven work; kernels that vary by a few percent cost less

SLIVER = 0.25  # of a loss; a fix that saves less is not the one to headline
BALANCED = "balanced"  # the key of what spreading each step's compute evenly would save


class Blamed(Struct, frozen=True):
    culprit: Culprit
    delays: Delays  # all that it is charged with
    key: Hashable  # of its saving


class Costs(Struct, frozen=True):
    """The run's, by step."""

    scenarios: Scenarios
    savings: Savings
    culprits: Sequence[Blamed]
    routes: Sequence[SlowRoute]
    loads: Loads
    batch_waits: BatchWaits
    reference: Comparison | None
    stages: Sequence[int] | None  # of a pipeline, by rank
    norms: Norms | None
    curves: Sequence[Curve]

    def by_step(self, delays: Delays) -> Array:
        return sum_by(delays.step_index, delays.cost_ns, self.scenarios.run.step_count + 1)


@dataclass(frozen=True)
class Stakes:
    """Figures are of the mean step of a phase. Where `step` has no duration, they are totals."""

    document: Document
    costs: Costs
    step: Phase
    basis: Basis
    leads: bool = False

    def total_ns(self, ns: float) -> int:
        return round(ns * max(self.step.steps, 1))

    def matters(self, ns: float | None, share: float) -> bool:
        """A lesser phase must matter to the whole run too. A server's phases each have a target of their own."""
        if not ns or ns < share * (self.step.duration_ns or self.step.comm_ns or 0):
            return False
        return self.leads or self.step.phase in SERVING or matters_to_run(self.document, self.total_ns(ns), share)

    @cached_property
    def marks(self) -> frozenset[str]:
        return marks_of(self.costs.scenarios.run)

    def shown(self, name: str, ns: float, rank: int | None = None) -> FindingEvidence:
        """From its time a step."""
        steps = [row.step for row in self.document.steps if row.phase == self.step.phase and row.weight]
        return FindingEvidence(name=name, rank=rank, steps=steps * bool(self.step.unit), ns=self.total_ns(ns))

    def example(self, pieces: Callable[[JoinedSlice], Pieces]) -> Example:
        return Example(pieces, self.basis.steps > 0)

    def saving(self, key: Hashable) -> int | None:
        return self.costs.savings.ns(key, self.basis)

    def cost_ns(self, delays: Delays) -> int:
        return round(self.basis.of_job(delays.step_index, delays.cost_ns))

    @property
    def delay_ns(self) -> int:
        """What all culprits cost together, with a rank that another masks left out."""
        named = self.costs.scenarios.named
        return self.cost_ns(named.delays) if named else 0

    def host_sets_pace(self, saving_ns: int) -> bool:
        """Whether a faster host would save more than some change that saves little, or is behind most exposure."""
        step = self.step
        waits = step.why_idle.host_ns if step.why_idle else 0
        unlaunched = (step.why_exposed and step.why_exposed.host_busy_ns) or 0
        return max(self.saving(FASTER_HOST) or 0, waits) > saving_ns or 2 * unlaunched > (step.exposed_comm_ns or 0)

    @property
    def joint_saving_ns(self) -> int | None:
        """Over the capture."""
        return self.costs.savings.ns(CULPRITS, Basis.window(self.costs.scenarios.run))

    @property
    def is_imbalance(self) -> bool:
        """Whether work varies over so many ranks that fixing the named ones would leave most of the loss."""
        stragglers = self.document.stragglers
        worst, loss = next(iter(stragglers.culprits), None), stragglers.imbalance_ns or 0
        if worst and (worst.cause != "compute" or worst.rule == "hot_expert" or stragglers.shared):
            return False
        if stragglers.pattern == "rotating" and (named := self.costs.scenarios.named):
            delays = named.delays
            return bool(delays.cost_ns[delays.cause == Cause.COMPUTE].sum() >= EXPLAINS * delays.cost_ns.sum())
        # Many ranks do not fail at once, so of many only the worst few count as faults.
        few = [own.saving_ns for own in stragglers.culprits if own.saving_ns is not None]
        fixed = (len(few) == len(stragglers.culprits) and self.joint_saving_ns) or sum(few)
        return matters_to_run(self.document, loss, _UNEVEN) and fixed < SLIVER * loss


def matters_to_run(document: Document, total_ns: float, share: float) -> bool:
    times = [*(step.steps * (step.duration_ns or 0) for step in document.phases), document.outside_steps.window_ns or 0]
    return total_ns > 0 and total_ns >= share * (sum(times) or document.summary.comm_ns or 0)


class Views(Struct, frozen=True):
    """The ways to tell a cost."""

    phases: Sequence[Stakes]  # the leading one first
    totals: Stakes

    def of(self, by_step: Array) -> Stakes:
        """As a cost of each step of the first phase in which it lasts; or else as the total of the steps it came in."""
        lasting = (own for own in self.phases if not own.step.unit or (own.step.steps > 1 and own.basis.lasts(by_step)))
        return next(lasting, self.totals)
