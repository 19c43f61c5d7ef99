"""The whole result."""

from typing import Literal

from msgspec import structs

from commscope.model.notes import Note
from commscope.result.schema.blame import Postmortem, Stragglers, WhatIf
from commscope.result.schema.diagnoses import Copies, Efficiency, Experts, Serving, Topology
from commscope.result.schema.logs import EnqueueSkew, Hang
from commscope.result.schema.phases import OutsideSteps, Phase
from commscope.result.schema.record import Record
from commscope.result.schema.sites import OverlapCost, Site, WhyExposed, WhyIdle
from commscope.result.schema.totals import Clock, GroupOp, Op, Rank, Step, StepTraffic, Summary, Times

SCHEMA_VERSION = 1


class FindingEvidence(Record, frozen=True, kw_only=True):
    """What in the trace shows a finding."""

    name: str
    rank: int | None = None  # None for a mean over ranks
    steps: list[int | None] = []
    ns: int | None = None  # over those steps; with none, over the capture


class Finding(Record, frozen=True, kw_only=True):
    code: str
    message: str
    cost_ns: int | None  # over the capture
    step_cost_ns: int | None = None  # in the mean step of its phase; None if it is of a few steps, or of none
    saving_ns: int | None = None  # over the capture: by a replay, or with none, at most
    phase: str | None = None
    next_step: str = ""
    evidence: list[FindingEvidence] = []
    in_verdict: bool = False  # the verdict names what it is about
    sites: list[str] = []  # the labels of those that it names


class Advice(Record, frozen=True, kw_only=True):
    """A change worth making. `message` is `change`, the saving, `evidence` and `price` in sentences."""

    sites: list[str] = []
    framework: str | None = None
    setting: str | None = None  # its bare name
    message: str
    step_saving_ns: int | None = None  # in the mean step of its phase
    phase: str | None = None
    caveat: str | None = None
    change: str = ""  # what to do, with the setting as one would type it
    evidence: str = ""
    price: str = ""
    basis: Literal["replay", "estimate", "bound"] | None = None  # of the saving
    doubt: str | None = None  # a clause: what an estimate assumes, or what could eat a bound. `caveat` has all of them
    finding: str | None = None  # the code of the finding that it answers


class Unprofiled(Record, frozen=True, kw_only=True):
    """The lengths of the steps that `record` timed around its window, without the profiler."""

    before_ns: list[int] = []
    after_ns: list[int] = []


class RunInfo(Record, frozen=True, kw_only=True):
    world_size: int | None = None
    devices: list[str] = []
    formats: list[str] = []
    inputs: list[str] = []  # the first few file names, without their folders
    input_count: int = 0
    labels: dict[str, str] = {}  # from --label
    recorded_at: str | None = None  # when the capture began, as RFC 3339 in UTC
    unprofiled: Unprofiled | None = None


class Document(Record, frozen=True, kw_only=True):
    schema_version: int = SCHEMA_VERSION
    verdict: str = ""
    run: RunInfo = RunInfo()
    summary: Summary
    phases: list[Phase] = []
    outside_steps: OutsideSteps = OutsideSteps()
    findings: list[Finding] = []
    advice: list[Advice] = []
    why_exposed: WhyExposed | None = None
    why_idle: WhyIdle | None = None
    sites: list[Site] = []
    overlap_cost: OverlapCost | None = None
    stragglers: Stragglers = Stragglers()
    ranks: list[Rank] = []
    steps: list[Step] = []
    ops: list[Op] = []
    groups: list[GroupOp] = []
    traffic: list[StepTraffic] = []
    clocks: list[Clock] = []
    copies: list[Copies] = []
    what_if: list[WhatIf] = []
    postmortems: list[Postmortem] = []
    experts: Experts | None = None
    serving: Serving | None = None
    topology: Topology | None = None
    efficiency: Efficiency = Efficiency()
    enqueue_skew: EnqueueSkew | None = None
    hang: Hang | None = None
    notes: list[Note] = []

    @property
    def lead(self) -> Phase:
        """The first phase. Where no step was timed, the whole run's totals stand for it."""
        times = {name: getattr(self.summary, name) for name in Times.__struct_fields__}
        whole = Phase(**times, duration_ns=self.summary.window_ns, why_exposed=self.why_exposed, why_idle=self.why_idle)
        return next(iter(self.phases), None) or structs.replace(whole, ops=list(self.ops), sites=self.sites)

    def phase_named(self, name: str | None) -> Phase:
        return next((phase for phase in self.phases if phase.phase == name), self.lead)


class Explanation(Postmortem, frozen=True, kw_only=True):
    """What `explain --json` writes."""

    notes: list[Note] = []

    @staticmethod
    def of(document: Document, postmortem: Postmortem) -> "Explanation":
        return Explanation(**structs.asdict(postmortem), notes=document.notes)
