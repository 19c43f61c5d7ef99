"""Judges each run against fixed limits."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Any

from msgspec.structs import replace

from commscope.comparison import comparability
from commscope.comparison.mean_step import Mix, mean_step, step_weights
from commscope.comparison.runs import NamedRun
from commscope.gating.checks import causes, doubts
from commscope.gating.limits import Limits
from commscope.gating.schema import Check, Unit
from commscope.result.mean_step import mean_figure, phase_weights
from commscope.result.schema import Phase
from commscope.result.units import plural

_ORDER = ("exposed_fraction", "exposed_comm", "straggler_p99", "tail_ratio", "op_share", "exposed_copy")
_SKEWED = (
    "The {} of {} is set by calls of no step, such as a first collective that waited for a profiler that started late. "
    "Analyze more steps of its traces."
)


@dataclass(frozen=True)
class _Reading:
    """One run's figure. With a doubt granted, it would be higher by that doubt's amount."""

    value: float
    doubts: Sequence[tuple[float, Sequence[str]]] = ()

    def doubts_over(self, limit: float) -> list[str]:
        """Those that break the limit alone, or failing that, all that break it together."""
        if self.value + sum(more for more, _ in self.doubts) <= limit:
            return []
        alone = [reasons for more, reasons in self.doubts if self.value + more > limit]
        return [reason for reasons in alone or [own for more, own in self.doubts if more] for reason in reasons]


@dataclass(frozen=True)
class _Budget:
    name: str
    label: str
    unit: Unit
    limit: float | None
    read: Callable[[NamedRun], _Reading | str]  # or why the figure is unknown
    explain: Callable[[NamedRun], list[str]]
    of_communication: bool = True
    phase: str | None = None


def _counted_as_compute(run: NamedRun, fused: float, suspected: float) -> list[tuple[float, Sequence[str]]]:
    return [(fused, [doubts.FUSED]), (suspected, doubts.suspected([run]))]


def _shares_counted_as_compute(run: NamedRun, step: Phase, window_ns: int) -> list[tuple[float, Sequence[str]]]:
    weights = phase_weights(run.document.steps, step.phase)
    suspected = (
        mean_figure(run.document.steps, weights, "suspected_comm_ns")
        if weights
        else run.document.summary.suspected_comm_ns
    )
    return _counted_as_compute(run, (step.fused_ns or 0) / window_ns, (suspected or 0) / window_ns)


def _exposed_fraction(run: NamedRun, phase: str | None) -> _Reading | str:
    step = run.document.phase_named(phase)
    if step.exposed_fraction is None or not step.window_ns:
        return comparability.unknown_exposure(run).message
    return _Reading(step.exposed_fraction, _shares_counted_as_compute(run, step, step.window_ns))


def _exposed(run: NamedRun, phase: str | None) -> _Reading | str:
    buckets = mean_step([run], Mix(phase)).buckets
    if (exposed := buckets["exposed_comm_ns"]) is None:
        return comparability.unknown_exposure(run).message
    suspected = mean_figure(run.document.steps, step_weights(run, Mix(phase)), "suspected_comm_ns")
    return _Reading(exposed, _counted_as_compute(run, buckets["fused_ns"] or 0, suspected or 0))


def _exposed_copy(run: NamedRun, phase: str | None) -> _Reading | str:
    exposed = mean_step([run], Mix(phase)).buckets["exposed_copy_ns"]
    return comparability.unknown_exposure(run).message if exposed is None else _Reading(exposed)


def _straggler_p99(run: NamedRun) -> _Reading | str:
    stragglers = run.document.stragglers
    if (p99 := stragglers.tails.delay_ns.p99) is None:
        unmatched = f"No collective of {run.name} was matched across ranks. Record two or more ranks of one group."
        return _SKEWED.format("straggler P99", run.name) if stragglers.delay_ns.n else unmatched
    return _Reading(p99, _unmeasured(run))


def _tail_ratio(run: NamedRun) -> _Reading | str:
    stragglers = run.document.stragglers
    if (ratio := stragglers.tails.tail_ratio) is None:
        too_few = (
            f"{run.name} has no tail ratio, which takes two or more timed collectives of the same operation and size. "
            "Record more steps."
        )
        return _SKEWED.format("tail ratio", run.name) if stragglers.tail_n else too_few
    return _Reading(ratio, _unmeasured(run))


def _unmeasured(run: NamedRun) -> list[tuple[float, Sequence[str]]]:
    """Nothing bounds the delays of collectives that were taken for compute."""
    return [(math.inf, reasons)] if (reasons := doubts.suspected([run])) else []


def _op_share(op: str, run: NamedRun, phase: str | None) -> _Reading | str:
    step = run.document.phase_named(phase)
    if not (window_ns := step.window_ns):
        return comparability.unknown_exposure(run).message
    shares = {row.op: (row.comm_ns or 0) / window_ns for row in step.ops}
    own = shares.pop(op, 0)
    doubt = f"Some collectives in {run.name} are of an unknown operation. If they are {op}, the limit is broken."
    return _Reading(own, [(shares.get("unknown", 0), [doubt]), *_shares_counted_as_compute(run, step, window_ns)])


def _of_phase(limits: Limits, phase: str | None, is_named: bool) -> Iterator[_Budget]:
    def budget(name: str, label: str, unit: Unit, limit: float | None, read: Any, explain: Any) -> _Budget:
        label += f", {phase or 'ordinary steps'}" * is_named
        return _Budget(name, label, unit, limit, partial(read, phase=phase), explain, name != "exposed_copy", phase)

    exposed = partial(causes.most_exposed, phase=phase)
    yield budget(
        "exposed_fraction", "exposed fraction", "fraction", limits.max_exposed_fraction, _exposed_fraction, exposed
    )
    yield budget("exposed_comm", "exposed time a step", "ns", limits.max_exposed_ns, _exposed, exposed)
    for op, limit in limits.max_op_share.items():
        explain = partial(causes.operation, op, phase=phase)
        yield budget(f"op_share:{op}", f"{op} share", "fraction", limit, partial(_op_share, op), explain)
    yield budget(
        "exposed_copy", "exposed copies a step", "ns", limits.max_exposed_copy_ns, _exposed_copy, causes.copies
    )


def budget_checks(runs: Sequence[NamedRun], limits: Limits) -> list[Check]:
    """A limit on a step holds for each phase, in the runs that have it."""
    phases = list(dict.fromkeys(phase for run in runs for phase in run.judged_phases)) or [None]
    is_named = any(run.document.phases[1:] for run in runs) or len(phases) > 1
    budgets = [
        (budget, [run for run in runs if phase in run.steady.by_phase or not run.steady.by_phase])
        for phase in phases
        for budget in _of_phase(limits, phase, is_named)
    ]
    budgets += [
        (
            _Budget(
                "straggler_p99", "straggler P99", "ns", limits.max_straggler_p99_ns, _straggler_p99, causes.stragglers
            ),
            list(runs),
        ),
        (_Budget("tail_ratio", "tail ratio", "ratio", limits.max_tail_ratio, _tail_ratio, causes.tails), list(runs)),
    ]
    budgets.sort(key=lambda pair: _ORDER.index(pair[0].name.partition(":")[0]))
    return [_check(budget, budget.limit, own) for budget, own in budgets if budget.limit is not None]


def _check(budget: _Budget, limit: float, runs: Sequence[NamedRun]) -> Check:
    """It passes if every run is within the limit, and fails if most are surely over it."""
    check = Check(
        name=budget.name,
        kind="budget",
        label=budget.label,
        phase=budget.phase,
        verdict="pass",
        unit=budget.unit,
        limit=limit,
    )
    readings = [(budget.read(run), run) for run in runs]
    known = [(reading, run) for reading, run in readings if isinstance(reading, _Reading)]
    if values := [reading.value for reading, _ in known]:
        check = replace(check, value=median(values), interval=(min(values), max(values)) if values[1:] else None)
    over = [(reading.value, run) for reading, run in known if reading.value > limit and not doubts.either_way([run])]
    if len(over) > len(runs) - len(over):  # most runs
        return replace(check, verdict="fail", reasons=budget.explain(max(over, key=lambda pair: pair[0])[1]))
    reasons = [*doubts.either_way(runs), *(reading for reading, _ in readings if isinstance(reading, str))]
    if over:
        names = ", ".join(run.name for _, run in over)
        reasons.append(f"The runs disagree: {len(over)} of {plural(len(runs), 'run')} went over the limit ({names}).")
    reasons = reasons or doubts.missing_data(runs)
    if not reasons and budget.of_communication:
        reasons += doubts.unseen_communication(runs)
        reasons += [reason for reading, _ in known for reason in reading.doubts_over(limit)]
    return doubts.doubted(check, reasons)
