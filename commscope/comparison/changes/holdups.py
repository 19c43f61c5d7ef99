"""Culprits and host stalls that appeared, grew or went away."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from statistics import fmean, median
from typing import TypeVar

from commscope.comparison.runs import NamedRun
from commscope.comparison.schema import Holdup
from commscope.result.phrases import cause_phrase, culprit_name, span_phrase
from commscope.result.schema import Culprit, IdleSpan, Step
from commscope.result.units import duration

Found = TypeVar("Found")
_Costs = dict[Hashable, tuple[float, Found]]
"""What one run shows, each with its time a step."""

_NEW = 5  # times as much as in the other run; a busy machine makes every delay longer, but not by so much
_GREW = 2  # likewise, for one that is in both
_LEAST_SHARE = 0.01  # of the step
_BESIDE_CHANGE = 0.1  # of the larger of the two changes; less is not worth a line
_LIKE_CAPTURE = 2  # times the compared steps' idle time, up to which the whole phase stands for them
_EXPLAINS = 0.3  # of the change in step time, or in idle time for a stall
_MOST_NAMED = 2  # of each kind; more would bury the first


def holdups(
    base: Sequence[NamedRun],
    new: Sequence[NamedRun],
    phase: str | None,
    step_ns: int,
    change_ns: int,
    idle_change_ns: int,
) -> list[Holdup]:
    """Those that help to explain the changes in step time and idle time, in whichever direction these went."""
    least_ns = max(_LEAST_SHARE * step_ns, _BESIDE_CHANGE * max(abs(change_ns), abs(idle_change_ns)))
    culprits = [_culprit(*moved) for moved in _moved(partial(_culprit_costs, phase), base, new, change_ns, least_ns)]
    knows_base, knows_new = (any(run.document.why_idle for run in runs) for runs in (base, new))
    stalls = [
        _stall(*moved, knows_base)
        for moved in _moved(partial(_stall_costs, phase), base, new, idle_change_ns, least_ns)
    ]
    return [*culprits[:_MOST_NAMED], *stalls[: _MOST_NAMED * knows_new]]


def _moved(
    read: Callable[[NamedRun, bool], _Costs[Found]],
    base: Sequence[NamedRun],
    new: Sequence[NamedRun],
    change_ns: int,
    least_ns: float,
) -> Iterator[tuple[Found, int, int]]:
    """With the median run's time before and after, so that what only a few runs show is not named."""
    if abs(change_ns) <= least_ns:
        return
    worse, better = (new, base) if change_ns > 0 else (base, new)
    high, low = [read(run, True) for run in worse], [read(run, False) for run in better]
    rows = []
    for key, (_, found) in {key: value for costs in high for key, value in costs.items()}.items():
        more, less = (round(median(c[key][0] if key in c else 0 for c in side)) for side in (high, low))
        if more >= _GREW * less and more - less >= max(_EXPLAINS * abs(change_ns), least_ns):
            rows.append((found, less, more) if change_ns > 0 else (found, more, less))
    yield from sorted(rows, key=lambda row: -abs(row[2] - row[1]))


def _compared(run: NamedRun, phase: str | None) -> list[Step]:
    indexes = run.steady.by_phase.get(phase) or next(iter(run.steady.by_phase.values()), [])
    return [run.document.steps[index] for index in indexes]


def _culprit_costs(phase: str | None, run: NamedRun, _: bool) -> _Costs[Culprit]:
    """Without those of steps that were not compared, such as the warm-up."""
    own = _compared(run, phase)
    compared = {step.step for step in own}
    costs: _Costs[Culprit] = {}
    for culprit in run.document.stragglers.culprits if compared else ():
        steps = set(culprit.steps) or compared
        cost_ns = culprit.cost_ns * len(steps & compared) / len(steps) / len(own)
        costs.setdefault((culprit.rank, culprit.cause), (cost_ns, culprit))
    return costs


def _stall_costs(phase: str | None, run: NamedRun, is_worse: bool) -> _Costs[IdleSpan]:
    """A stall is named by its most specific span, and then looked up among all of the other run's."""
    mean, own = run.document.phase_named(phase), _compared(run, phase)
    why, idle_ns = mean.why_idle, mean.idle_ns
    if why is None or not idle_ns or not own:
        return {}
    compared_ns = fmean(step.idle_ns or 0 for step in own)

    def a_step(span: IdleSpan) -> float:
        # Spans cover the whole phase. If it idled mostly in its warm-up, only what exceeds that is sure.
        if is_worse and idle_ns > _LIKE_CAPTURE * compared_ns:
            return max(compared_ns - (idle_ns - span.idle_ns) * mean.steps / len(own), 0)
        return span.idle_ns / idle_ns * compared_ns

    return {
        (span.kind, span.name): (a_step(span), span) for span in (why.causes if is_worse else why.spans + why.causes)
    }


def _course(base_ns: int, new_ns: int) -> str:
    if new_ns > base_ns:
        return "new" if new_ns >= _NEW * base_ns else "grew"
    return "gone" if base_ns >= _NEW * new_ns else "shrank"


def _culprit(culprit: Culprit, base_ns: int, new_ns: int) -> Holdup:
    name, course = culprit_name(culprit), _course(base_ns, new_ns)
    message = {
        "new": f"New culprit: {name} costs {duration(new_ns)} a step: {cause_phrase(culprit)}.",
        "gone": f"No longer a culprit: {name} cost {duration(base_ns)} a step (cause: {culprit.cause}).",
    }.get(course, f"The cost of {name} {course} from {duration(base_ns)} to {duration(new_ns)} a step.")
    return Holdup(
        kind="culprit",
        name=name,
        rank=culprit.rank,
        is_new=course == "new",
        base_ns=base_ns,
        new_ns=new_ns,
        message=message,
    )


def _stall(span: IdleSpan, base_ns: int, new_ns: int, knows_base: bool) -> Holdup:
    name, course = span_phrase(span, True), _course(base_ns, new_ns) if knows_base else "unknown"
    waits = f"the device waits for {name} for {duration(new_ns)} a step"
    message = {
        "new": f"New host stall: {waits}, averaged over the ranks.",
        "unknown": f"Host stall: {waits}, averaged over the ranks. The baseline does not say where it idled.",
        "gone": f"No longer a host stall: the device waited for {name} for {duration(base_ns)} a step.",
    }.get(course, f"The host stall in {name} {course} from {duration(base_ns)} to {duration(new_ns)} a step.")
    return Holdup(
        kind="host_stall",
        name=span.name,
        is_new=course == "new",
        base_ns=base_ns if knows_base else None,
        new_ns=new_ns,
        message=message,
    )
