"""A finding before it is worded: what was measured, what may explain it, and what in the trace shows that."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from commscope.analysis.blame.significance import EXPLAINS
from commscope.analysis.detail.examples import Example
from commscope.analysis.findings.stakes import Stakes
from commscope.model.codes import FindingCode
from commscope.result.phrases import sentence
from commscope.result.schema import Finding, FindingEvidence


class Because(Struct, frozen=True):
    """One explanation, and how much of the cost it covers."""

    words: str
    share: float
    next_step: str | None = None  # in place of the claim's own
    evidence: Sequence[FindingEvidence] = ()


class Claim(Struct, frozen=True, eq=False):
    """Its times are of the mean step of its stakes, and its evidence's of the steps that each names."""

    code: FindingCode
    stakes: Stakes
    known: str  # what holds whatever the explanation
    cost_ns: float
    evidence: Sequence[FindingEvidence]
    next_step: str
    because: Sequence[Because] = ()  # rivals, in the order in which they are tried
    remarks: Sequence[str] = ()  # whole sentences
    saving_ns: float | None = None
    sites: Sequence[str] = ()
    headline: str | None = None  # how the verdict may name it
    run_cost_ns: int | None = None  # where it has a cost in other phases too
    phase: str | None = None  # where its stakes are totals
    example: Example | None = None  # where no call of its sites or step of its culprit is sure to show it

    @property
    def explanation(self) -> Because | None:
        """The first that covers half of the cost. With none, the claim is cut back to what is known."""
        return next((own for own in self.because if own.share >= EXPLAINS), None)

    @property
    def gain_ns(self) -> int:
        """Over the capture: what a fix saves, or with no replay, the most that it could."""
        return self.stakes.total_ns(self.cost_ns if self.saving_ns is None else self.saving_ns)

    def worded(self) -> Finding:
        stakes, why = self.stakes, self.explanation
        return Finding(
            code=self.code.value,
            message=" ".join(filter(None, (sentence(self.known + (f": {why.words}" if why else "")), *self.remarks))),
            cost_ns=stakes.total_ns(self.cost_ns) if self.run_cost_ns is None else self.run_cost_ns,
            step_cost_ns=round(self.cost_ns) if stakes.step.duration_ns else None,
            saving_ns=self.gain_ns,
            phase=self.phase or stakes.step.phase,
            next_step=self.next_step if why is None or why.next_step is None else why.next_step,
            evidence=[*(why.evidence if why else ()), *self.evidence],
            sites=[*self.sites],
        )
