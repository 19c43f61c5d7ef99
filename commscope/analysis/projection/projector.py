"""One layout's step: the recorded mean step, plus what a replay with that layout's work and transfers adds."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from commscope.analysis.joined_slice import JoinedSlice
from commscope.analysis.metrics.basis import Basis
from commscope.analysis.projection.axes import Axes
from commscope.analysis.projection.layout import Layout
from commscope.analysis.projection.replayer import Outcome, Replayer
from commscope.analysis.projection.schedule import Pipeline
from commscope.analysis.projection.stages import Stages, refuse
from commscope.analysis.projection.transfers import HIGH, LIKELY, LOW, Priced, Transfers
from commscope.analysis.projection.variation import Stretched, Variation
from commscope.analysis.reduce.tables import WaitKind
from commscope.analysis.whatif.replay import Change
from commscope.columnar.groupby import Array
from commscope.model.reference import Curve
from commscope.result.projection import Loss, Projection
from commscope.result.units import duration, percent

_UNDIVIDED_BY_TP = 0.25  # of the compute, at one end of the range: norms, the loss, and smaller matrices' overhead
_UNDIVIDED_BY_PP = 0.1  # of a stage's time, likewise
_MOST_UNEXPLAINED = 0.15  # of the step, between a pipeline's schedule and its recording
_MOST_LOADING = 0.05  # of the step; a pipeline's schedule has no place for a loader
_NOTABLE_EXTRA = 0.05  # of a stage's pass
_LEAST_ERROR = 0.03  # of the step: the profiler's own cost, and the difference between two runs
_LEAST_TP_ERROR = 0.1  # the replay also sees too little of a host that begins to set the pace


class MeanStep(Struct, frozen=True):
    """As recorded."""

    ns: float
    exposed_ns: float
    idle_ns: float
    error: float  # of `ns`, as a share of it
    basis: Basis
    kind_of_step: Array  # NONE for a step of another phase, and in a last entry


class _Steps(Struct, frozen=True):
    """The step as each change is added, and its range."""

    work_ns: float
    transfers_ns: float
    likely_ns: float
    low_ns: float
    high_ns: float
    exposed_ns: float


class Projector:
    def __init__(
        self, joined: JoinedSlice, axes: Axes, step: MeanStep, curves: Sequence[Curve], network_gb_s: float | None
    ) -> None:
        self._job, self._axes, self._step = joined.job, axes, step
        counted = step.basis.steps[joined.job.run.by_comm.step_index[joined.job.collectives.last]] > 0
        self._transfers = Transfers(joined, axes, counted, curves, network_gb_s)
        self.variation = Variation(joined.job, axes, step.kind_of_step)
        self._strict, self._lenient = (Replayer(joined, None, axes, step.basis, own) for own in (False, True))
        self.sources: set[str] = set()  # of the links that were used

    @cached_property
    def stages(self) -> Stages:
        return Stages(self._job, self._axes, self._step.basis.steps)

    @cached_property
    def _cycle_ns(self) -> float:
        """The first stage's mean step. A later stage's first step may lack its wait for the pipeline to drain."""
        run, layout = self._job.run, self._axes.layout
        is_first = layout.stage_of(run.by_rank_step.rank_index) == 0
        ahead = run.tables.rank_steps.window_ns * (is_first * layout.size("pp") - 1)
        return self._step.ns + max(self._step.basis.of_ranks(run.by_rank_step.step_index, ahead), 0)

    def project(self, old: Layout, new: Layout) -> Projection:
        reshapes = (old.size("pp"), old.micro_batches) != (new.size("pp"), new.micro_batches)
        priced, stretched = self._transfers.at(new, with_sends=not reshapes), self.variation.at(new)
        factors, said = self._work_factors(old, new)

        def change(case: int, with_variation: bool = True) -> Change:
            made = self._strict.with_work(factors[case])
            self._strict.add_transfers(made, priced.ns[case] - self._transfers.ns, priced.alone)
            if with_variation:
                self._strict.add_shares(made, self.variation.rows, stretched.work[case], stretched.idling[case])
            return made

        unchanged, *outcomes = self._strict.outcomes(
            [self._strict.with_work(factors[LIKELY]), change(LIKELY, False), change(LIKELY), change(HIGH)]
        )
        outcomes.insert(-1, self._lenient.outcomes([change(LOW)])[1])
        work, transfers, likely, low, high = (self._step.ns + outcome.longer_ns for outcome in outcomes)
        if new.world_size >= old.world_size:  # where the rank with the least work holds the others up, as on a bad link
            likely = max(likely, transfers)
        # The slowest rank's lateness is the others' waiting.
        exposed = self._step.exposed_ns + self._strict.exposed_ns(outcomes[1]) - self._strict.exposed_ns(unchanged)
        high += self._cycle_ns - self._step.ns
        steps = _Steps(work, transfers, likely, low, high, exposed + likely - transfers)
        if reshapes:
            steps = self._reshaped(steps, unchanged, outcomes, new, priced, said)
        self.sources |= priced.sources
        return self._record(old, new, steps, priced, stretched, said)

    def _work_factors(self, old: Layout, new: Layout) -> tuple[Array, list[str]]:
        """(LOW to HIGH, nodes), and what they assume."""
        said, factors = [], np.ones((3, len(self._job.run.tables.nodes)))
        if (divided := old.size("tp") / new.size("tp")) != 1:
            partly = divided + _UNDIVIDED_BY_TP * (1 - divided)
            factors *= np.array([[min(divided, partly)], [divided], [max(divided, partly)]])
            said.append(
                "Tensor-parallel ranks divide all compute and gradients evenly, and their own collectives keep their "
                f"size. The range allows for {_UNDIVIDED_BY_TP:.0%} of the compute not dividing."
            )
        if (shard := old.size("dp") / new.size("dp")) != 1 and self._transfers.is_sharded:
            factors[:, self._strict.after_gradients] *= np.array([[min(shard, 1)], [shard], [max(shard, 1)]])
            said.append(
                "The state is sharded, so the compute after a step's last gradient reduction divides among the "
                "data-parallel ranks. The range allows for it staying as it is."
            )
        return factors, said

    def _reshaped(
        self, steps: _Steps, unchanged: Outcome, outcomes: list[Outcome], new: Layout, priced: Priced, said: list[str]
    ) -> _Steps:
        """From the recorded stages and micro-batches to the new ones."""
        step, count = self._step, new.micro_batches or self.stages.micro_batches
        old_hops = self._transfers.hops(self._axes.layout, priced)[LIKELY]
        hops, recorded = self._transfers.hops(new, priced), self._checked_pipeline(unchanged, old_hops)

        def estimates(outcome: Outcome, hop_ns: Array, with_range: bool = False) -> list[float]:
            """What the schedule leaves unexplained is likely a cost of each pass, but may be one of each step."""
            old = self.stages.pipeline(outcome.starts, outcome.ends, old_hops)
            rest, likely = self._cycle_ns + outcome.longer_ns - old.step_ns(), old.resized(hop_ns, count)
            others = [
                old.resized(hop_ns, count, fixed_share=_UNDIVIDED_BY_PP),
                old.resized(hop_ns, count, ends_divide=True),
                replace(likely, before_ns=likely.before_ns * count / old.micro_batches),
            ]
            times = [own.step_ns() for own in (likely, *others * with_range)]
            return [ns + rest * scale for scale in (likely.slots / old.slots, 1) for ns in times]

        as_before = np.full(new.size("pp") - 1, np.median(old_hops))
        work, transfers, likely = (
            estimates(outcome, own)[0] for outcome, own in zip(outcomes, (as_before, *[hops[LIKELY]] * 2), strict=False)
        )
        low, high = min(estimates(outcomes[3], hops[LOW], True)), max(estimates(outcomes[4], hops[HIGH], True))
        if new.size("pp") > 1 and hops[LIKELY].mean() > as_before[0]:
            sends = 2 * count * len(self._job.run.ranks) * np.count_nonzero(step.basis.steps)
            priced.growth["pipeline send"] += round((hops[LIKELY].mean() - as_before[0]) * sends)

        # The busy time follows the work. The rest is exposed or idle in the proportion that it was.
        rest = max(steps.exposed_ns + step.idle_ns, 1)
        busy = (steps.likely_ns - rest) * recorded.resized(as_before, count).work_ns / max(recorded.work_ns, 1)
        said += _pipeline_assumptions(recorded, new)
        return _Steps(work, transfers, likely, low, high, (likely - busy) * steps.exposed_ns / rest)

    def _checked_pipeline(self, unchanged: Outcome, hop_ns: Array) -> Pipeline:
        run, step = self._job.run, self._step
        waits = run.tables.host_waits.take(run.tables.host_waits.kind == WaitKind.LOADER)
        waited_in = run.by_rank_step.step_index[run.tables.nodes.rank_step[waits.next_node]]
        if step.basis.of_ranks(waited_in, waits.waited_ns) * self._axes.layout.size("pp") > _MOST_LOADING * step.ns:
            refuse("it waits for its data loader, whose pace at another layout is unknown")
        if self._strict.cuts_steps:
            refuse("its steps are too long to replay in one piece")
        recorded = self.stages.pipeline(unchanged.starts, unchanged.ends, hop_ns)
        if abs((played := recorded.step_ns()) - self._cycle_ns) > _MOST_UNEXPLAINED * step.ns:
            refuse(
                f"{recorded.schedule} with its stages' times makes a step of {duration(played)}, but it took "
                f"{duration(self._cycle_ns)}, so something else sets its pace"
            )
        return recorded

    def _record(
        self, old: Layout, new: Layout, steps: _Steps, priced: Priced, stretched: Stretched, said: list[str]
    ) -> Projection:
        error = max(self._step.error, _LEAST_ERROR if old.size("tp") == new.size("tp") else _LEAST_TP_ERROR)
        likely = max(steps.likely_ns, 1)
        low = max(min(steps.low_ns, steps.high_ns, likely) / (1 + error), 1)
        high = max(steps.low_ns, steps.high_ns, likely) * (1 + error)
        ideal = self._step.ns * (new.batches / new.world_size) / (old.batches / old.world_size)
        grown = max(priced.growth, key=priced.growth.__getitem__, default=None)
        most = f", the {grown} most of all" if grown and priced.growth[grown] > 0 else ""
        undivided = "filling and draining the pipeline, and work that its stages do not divide"
        if old.size("tp") != new.size("tp") or old.size("pp") == 1:
            also = "the pipeline's fill and drain, " * (old.size("pp") > 1)
            undivided = f"{also}communication and host time, which do not shrink as the work is divided"
        losses = [
            Loss(
                cause="transfers", ns=round(steps.transfers_ns - steps.work_ns), description=f"longer transfers{most}"
            ),
            Loss(
                cause="slowest_rank", ns=round(likely - steps.transfers_ns), description="waiting for the slowest rank"
            ),
            Loss(cause="undivided", ns=round(steps.work_ns - ideal), description=undivided),
        ]
        if any(ns > 0 for ns in priced.growth.values()):
            said.append(
                "A collective that was hidden is needed by the next work that started after it, and a gradient "
                "reduction by the end of its step. A longer one does not slow the compute beside it."
            )
        return Projection(
            **step_fields(self._axes, new, likely, steps.exposed_ns),
            low_ns=round(low),
            high_ns=round(high),
            efficiency=ideal / likely,
            low_efficiency=ideal / high,
            high_efficiency=ideal / low,
            losses=sorted(losses, key=lambda loss: -loss.ns),
            assumptions=list(dict.fromkeys([*priced.assumptions, *stretched.assumptions, *said])),
        )


def step_fields(axes: Axes, layout: Layout, step_ns: float, exposed_ns: float) -> dict[str, Any]:
    """Those of StepAt."""
    exposed_ns = min(max(exposed_ns, 0), step_ns) * (layout.world_size > 1)
    return {
        "world_size": layout.world_size,
        **{axis: layout.size(axis) for axis in ("dp", "tp", "pp")},
        "ep": layout.size("dp" if axes.ep_is_dp else "ep"),
        "micro_batches": layout.micro_batches,
        "ranks_per_host": layout.ranks_per_host,
        "step_ns": round(step_ns),
        "exposed_comm_ns": round(exposed_ns),
        "exposed_fraction": exposed_ns / step_ns,
    }


def _pipeline_assumptions(recorded: Pipeline, new: Layout) -> list[str]:
    said = [f"The schedule stays {recorded.schedule}, and a micro-batch keeps its size."]
    if new.size("pp") != recorded.stages:
        said.append(
            "The layers divide evenly among the stages; the trace does not show how many there are. The range allows "
            f"for {_UNDIVIDED_BY_PP:.0%} of a stage's time not dividing."
        )
        said += [
            f"The {which} stage takes {duration(ns)} a micro-batch more than the others "
            f"({percent(ns / (own - ns))}). That stays on it whole; the range allows for it dividing."
            for which, ns, own in zip(("first", "last"), recorded.end_extras_ns, recorded.pass_ns[[0, -1]], strict=True)
            if ns > _NOTABLE_EXTRA * own and ns < own
        ]
    return said
