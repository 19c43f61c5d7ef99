"""Which of a run's steps stand for its steady state."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from commscope.result.mean_step import own_figure
from commscope.result.phase_names import PARTIAL
from commscope.result.schema import Step

_SHORT_RUN_STEPS = 3  # a common profiler schedule, and too few to give up a first step that is like the others
_WARM_WITHIN = 0.05  # of the first step; warm-up costs more, and jitter less
_OUTLYING_Z = 3.5  # the customary limit for a z-score from the median
_MAD_TO_SIGMA = 1.4826  # for normal noise
_LEAST_SETTLED = 2  # steps in the second half, for it to show a usual range
_LEAST_EXCESS = 0.1  # of the median; a z-score alone flags pure noise in short runs


@dataclass(frozen=True)
class SteadySteps:
    """Indexes into the result's `steps`."""

    by_phase: dict[str | None, list[int]]
    warmup: list[int]
    partial: list[int]  # empty, cut off by the end of the capture, or missing on some ranks

    @property
    def indexes(self) -> list[int]:
        return [index for indexes in self.by_phase.values() for index in indexes]


def usual_range(values: Sequence[float], least_excess: float = 0.0) -> tuple[float, float]:
    """What lies outside it is an outlier."""
    middle = median(values)
    spread = _OUTLYING_Z * _MAD_TO_SIGMA * median(abs(value - middle) for value in values)
    reach = max(spread, _LEAST_EXCESS * middle, least_excess)
    return middle - reach, middle + reach


def steady_steps(steps: Sequence[Step]) -> SteadySteps:
    """Every phase keeps at least one step."""
    timed = [index for index, step in enumerate(steps) if None not in (step.duration_ns, step.exposed_comm_ns)]
    most_ranks = max((steps[index].ranks for index in timed if steps[index].duration_ns), default=0)
    phases: dict[str | None, list[int]] = defaultdict(list)
    for index in timed:
        if steps[index].duration_ns and steps[index].ranks == most_ranks and steps[index].phase != PARTIAL:
            phases[steps[index].phase].append(index)
    kept, warmup = {}, []
    for phase, indexes in phases.items():
        durations = [own_figure(steps[index], "duration_ns") for index in indexes]
        is_short = len(indexes) == _SHORT_RUN_STEPS
        count = 0 if is_short and _starts_warm([steps[index] for index in indexes]) else _warmup_count(durations)
        kept[phase] = indexes[count:]
        warmup += indexes[:count]
    partial = set(timed).difference(warmup, *kept.values())
    return SteadySteps(kept, sorted(warmup), sorted(partial))


def _starts_warm(steps: Sequence[Step]) -> bool:
    figures = ([own_figure(step, field) for step in steps] for field in ("duration_ns", "exposed_comm_ns"))
    return all(abs(first - median(rest)) <= _WARM_WITHIN * first for first, *rest in figures)


def _warmup_count(durations: Sequence[int]) -> int:
    """The first step, which pays for starting the profiler, and those after it that are slower than any later one."""
    half = len(durations) // 2
    if half < _LEAST_SETTLED:
        return half
    settled = max(usual_range(durations[half:])[1], sorted(durations[half:])[-2])
    return next((count for count in range(1, half) if durations[count] <= settled), half)
