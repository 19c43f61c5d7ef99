"""The mean step of one or more runs: its buckets, and its traffic by operation and group."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, median_low

from commscope.comparison.runs import NamedRun
from commscope.model.vocabulary import BUCKETS
from commscope.result.mean_step import mean_figure, mean_times, own_figure
from commscope.result.phase_names import SERVING
from commscope.result.schema import Step, StepTraffic
from commscope.result.sums import total

Flows = dict[tuple[str, str | None], "Flow"]
"""By operation and group."""


@dataclass(frozen=True)
class Mix:
    """How the steps of a phase make up its mean step."""

    phase: str | None
    shares: Sequence[float] = ()  # by kind of step, where the runs have the same kinds. Otherwise each run's own stand
    is_plain: bool = False  # every step counts the same, whatever its kind


@dataclass(frozen=True)
class Flow:
    """Communication in a mean step. The default is none at all."""

    count: float = 0.0
    bytes: float | None = 0.0
    comm_ns: float | None = 0.0
    exposed_ns: float | None = 0.0
    wait_ns: float | None = 0.0
    exposed_wait_ns: float | None = 0.0

    def __add__(self, other: "Flow") -> "Flow":
        return Flow(
            self.count + other.count,
            None if self.bytes is None or other.bytes is None else self.bytes + other.bytes,
            total((self.comm_ns, other.comm_ns)),
            total((self.exposed_ns, other.exposed_ns)),
            total((self.wait_ns, other.wait_ns)),
            total((self.exposed_wait_ns, other.exposed_wait_ns)),
        )

    def __mul__(self, weight: float) -> "Flow":
        return Flow(*(value and value * weight for value in vars(self).values()))


def total_flow(flows: Iterable[Flow]) -> Flow:
    first, *rest = [*flows] or [Flow()]
    return sum(rest, first)


@dataclass(frozen=True)
class MeanStep:
    duration_ns: int | None
    buckets: dict[str, int | None]  # they add up to the duration exactly
    flows: Flows
    label: Callable[[str, str | None], str]  # of an operation in a group


def step_mix(base: Sequence[NamedRun], new: Sequence[NamedRun], phase: str | None) -> Mix:
    """The baseline's. With gradient accumulation, a capture holds one synchronising step more or fewer by chance.

    More than that is a change of the program. A server's steps follow its requests, so there any mix is chance.
    """
    kinds = [run.kinds.get(phase, []) for run in (*base, *new)]
    if len({len(own) for own in kinds}) != 1 or len(kinds[0]) < 2:
        return Mix(phase)
    totals = [sum(kind.recorded for kind in own) for own in kinds]
    for same in zip(*kinds, strict=True) if phase not in SERVING else ():
        counts = [(kind.recorded, steps) for kind, steps in zip(same, totals, strict=True)]
        if max((n - 1) / steps for n, steps in counts) >= min((n + 1) / steps for n, steps in counts):
            return Mix(phase)
    return Mix(phase, [fmean(kind.share for kind in same) for same in zip(*kinds[: len(base)], strict=True)])


def _parts(run: NamedRun, mix: Mix) -> list[tuple[float, list[int]]]:
    """Each share of the mean step, with the steps that stand for it. A run that lacks the phase gives its first."""
    phase = mix.phase if mix.phase in run.kinds else next(iter(run.kinds))
    if mix.is_plain:
        return [(1, run.steady.by_phase[phase])]
    shares = mix.shares or [kind.share for kind in run.kinds[phase]]
    return [(share / sum(shares), kind.indexes) for share, kind in zip(shares, run.kinds[phase], strict=True)]


def step_weights(run: NamedRun, mix: Mix) -> dict[int, float]:
    """By index: each step's share of the mean step."""
    return {index: share / len(indexes) for share, indexes in _parts(run, mix) for index in indexes}


def levelled(run: NamedRun, mix: Mix, figure: Callable[[int], float]) -> list[float]:
    """A figure for each step's index, in order, less the differences between kinds of step: what is left is noise."""
    parts = [(share, indexes, median_low(map(figure, indexes))) for share, indexes in _parts(run, mix)]
    level = sum(share * usual for share, _, usual in parts)
    values = {index: figure(index) + (level - usual) for _, indexes, usual in parts for index in indexes}
    return [values[index] for index in sorted(values)]


def shared_phases(runs: Sequence[NamedRun]) -> list[str | None]:
    """In the first run's order."""
    return [phase for phase in runs[0].steady.by_phase if all(phase in run.steady.by_phase for run in runs)]


def leading_phase(runs: Sequence[NamedRun]) -> str | None:
    return next(iter(shared_phases(runs)), None) if runs else None


def mean_step(runs: Sequence[NamedRun], mix: Mix) -> MeanStep:
    """Runs weigh the same."""
    label, runs = runs[0].flow_label, [run for run in runs if run.steady.by_phase]
    steps: list[Step] = []
    weights: dict[int, float] = {}
    flows: Flows = {}
    for run in runs:
        own = {index: weight / len(runs) for index, weight in step_weights(run, mix).items()}
        weights |= {len(steps) + index: weight for index, weight in own.items()}
        steps += run.document.steps
        for row in run.document.traffic:
            if row.step_index in own:
                key, flow = (row.op, row.group), _flow(row) * own[row.step_index]
                flows[key] = flows[key] + flow if key in flows else flow
    times = mean_times(steps, weights)
    return MeanStep(mean_figure(steps, weights, "duration_ns"), {name: times[name] for name in BUCKETS}, flows, label)


def _flow(row: StepTraffic) -> Flow:
    fields = ("count", "bytes", "comm_ns", "exposed_comm_ns", "wait_ns", "exposed_wait_ns")
    return Flow(*(own_figure(row, field) for field in fields))
