"""Where a run came from: its labels, when it was recorded, and the steps around it."""

from collections.abc import Iterable, Mapping

from commscope.analysis.join.rank_numbering import Window
from commscope.model.trace import UnprofiledSteps
from commscope.result.schema import Unprofiled
from commscope.result.units import wall_clock

_MOST_VALUES = 4  # of a label that differs between ranks


def recorded_at(windows: Iterable[Window]) -> str | None:
    """When the first work began, to the second. None if no rank's clock is a wall clock."""
    return min(filter(None, (wall_clock(window[0], "seconds") for window in windows if window)), default=None)


def unprofiled(sources: Iterable[UnprofiledSteps | None]) -> Unprofiled | None:
    """One rank times a job's steps. Several such records are of several jobs, and no one of them is the run's."""
    found = [steps for steps in sources if steps]
    return Unprofiled(before_ns=[*found[0].before_ns], after_ns=[*found[0].after_ns]) if len(found) == 1 else None


def merged_labels(sources: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """Where the traces disagree, their values are listed."""
    values: dict[str, set[str]] = {}
    for labels in sources:
        for key, value in labels.items():
            values.setdefault(key, set()).add(value)
    return {
        key: ", ".join(sorted(own)[:_MOST_VALUES] + ["…"] * (len(own) > _MOST_VALUES)) for key, own in values.items()
    }
