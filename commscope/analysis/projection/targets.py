"""From the flags to layouts, refusing those that the recording cannot answer."""

from __future__ import annotations

from msgspec.structs import replace

from commscope.analysis.projection.axes import Axes
from commscope.analysis.projection.layout import AXIS_WORDS, Layout
from commscope.base.errors import CommscopeError
from commscope.options.targets import Targets, flag_of
from commscope.result.units import plural

_MOST_STAGES = 128  # a schedule is played pass by pass, and hardly a model has more layers


def check_axes(axes: Axes, targets: Targets) -> None:
    """An axis that the run lacks has no traffic to scale."""
    layout = axes.layout
    has = ", ".join(f"{axis} {layout.size(axis)}" for axis in ("dp", "tp", "pp", "ep") if layout.size(axis) > 1)
    for setting, counts in targets.counts.items():
        axis = "pp" if setting == "micro_batches" else "dp" if setting == "ep" and axes.ep_is_dp else setting
        if not axes.along(axis).any() and (counts != (layout.size(axis),) or setting == "micro_batches"):
            raise CommscopeError(
                f"{flag_of(setting)}: this run ({has or 'no axis'}) shows no {AXIS_WORDS[axis]} communication, so "
                f"what that costs is unknown; record it with {axis} of at least 2"
            )
    if max(targets.counts.get("pp", (1,))) > _MOST_STAGES:
        raise CommscopeError(f"--pp: at most {_MOST_STAGES} stages can be projected")


def with_hosts(axes: Axes, targets: Targets) -> Axes:
    """Where the trace names no hosts, its ranks are taken to have been placed as the new ones are."""
    if axes.layout.ranks_per_host or not targets.ranks_per_host:
        return axes
    said = (
        "The trace does not name its hosts. It is taken to have had "
        f"{plural(min(targets.ranks_per_host, axes.layout.world_size), 'rank')} on each."
    )
    layout = replace(axes.layout, ranks_per_host=targets.ranks_per_host)
    return replace(axes, layout=layout, guesses=[*axes.guesses, said])


def target_layout(axes: Axes, old: Layout, counts: dict[str, int], ranks_per_host: int | None) -> Layout | str:
    """Or why there is no such layout."""
    if axes.ep_is_dp and "ep" in counts:
        if counts.get("dp", counts["ep"]) != counts["ep"]:
            return "one group carries both the gradients and the all-to-alls, so dp and ep must be equal"
        counts = counts | {"dp": counts["ep"]}
    new = replace(old.changed(counts), ranks_per_host=ranks_per_host or old.ranks_per_host)
    if new.inner_ep and new.size("dp") % new.inner_ep:
        return f"this run's experts are spread over its data-parallel ranks, so ep must divide dp ({new.size('dp')})"
    if not ranks_per_host and (new.grid, new.inner_ep) != (old.grid, old.inner_ep):
        if not old.ranks_per_host:
            raise CommscopeError("the trace does not name its hosts; give --ranks-per-host")
        if old.ranks_per_host == old.world_size < new.world_size:
            raise CommscopeError(
                f"the recording is of one host, and does not show whether that holds more than {old.world_size} ranks; "
                "give --ranks-per-host"
            )
    return new


def layout_doubts(axes: Axes, old: Layout, new: Layout) -> list[str]:
    """Assumptions that the range does not allow for, and that may make a projection quite wrong."""
    unseen = (
        "No two recorded ranks hold the same experts, so the reduction of the experts' gradients was not seen. It is "
        "left out, of the range too: with more replicas than ep, the step is longer by what is exposed of it."
    )
    return [*axes.doubts, *[unseen] * (new.size("edp") > 1 == old.size("edp"))]


def layout_assumptions(axes: Axes, old: Layout, new: Layout) -> list[str]:
    said = list(axes.guesses)
    if old.size("dp") != new.size("dp") or old.size("ep") != new.size("ep"):
        said.append("Each rank keeps its batch, and its host and data loader keep their pace.")
    if old.size("ep") != new.size("ep") or (axes.ep_is_dp and old.size("dp") != new.size("dp")):
        said.append("The all-to-alls span the new group, and each rank's buffer keeps its size.")
    if new.world_size > new.host_ranks and len(new.grid) > 1 and new.grid != old.grid:
        said.append(f"Consecutive ranks fill a host, and are numbered in the recorded order: {', '.join(new.grid)}.")
    return [*said, "Memory is not modelled: a layout may not fit."]
