"""What each replayed change saves, step by step."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from commscope.analysis.join.run_tables import RunTables
from commscope.analysis.metrics.basis import Basis
from commscope.analysis.whatif.changes import Recipe
from commscope.analysis.whatif.replay import HostLimits, Replayed, SavedByStep
from commscope.columnar.columns import Labels
from commscope.columnar.groupby import Array, group_ids
from commscope.options.scenarios import Scenario


class Savings(Struct, frozen=True):
    """Against the replay with no change. Each is by step and summed over ranks; the last entry is outside the steps."""

    by_change: Mapping[Hashable, Array]
    error: Array | None = None  # how much longer than the recording that replay is
    within: Mapping[Hashable, Hashable] = {}  # a wider change, which holds this one

    @staticmethod
    def of(run: RunTables, recipes: Mapping[Hashable, Recipe], replayed: Replayed | None, in_lockstep: bool) -> Savings:
        if replayed is None:
            return Savings({})
        rows = SavedByStep.concat([replayed.by_step, replayed.leads.lost()])
        saved = np.zeros((run.step_count + 1, len(recipes) + 1))
        np.add.at(saved, rows.step_index, rows.ns)
        by_change = dict(zip(recipes, saved.T[1:] - saved[:, 0], strict=True))
        if replayed.cuts:  # parts that are replayed apart would each spend the hosts' lead anew
            limits = _most_ns(run, replayed.limits, in_lockstep)[1:].clip(min=0)
            for own, most in zip(by_change.values(), limits, strict=True):
                own *= most / own.sum() if own.sum() > most else 1
        return Savings(
            by_change, -saved[:, 0], {key: own.within for key, own in recipes.items() if own.within in recipes}
        )

    def without(self, keys: Collection[Hashable]) -> Savings:
        return replace(self, by_change={key: own for key, own in self.by_change.items() if key not in keys})

    def ns(self, key: Hashable, basis: Basis) -> int | None:
        """None if it was not replayed. A window that starts earlier may end no earlier, which is no loss."""
        if key not in self.by_change:
            return None
        saving = round(float(basis.exposure @ self.by_change[key]))
        if key in self.within:
            # The wider change may use up the host's lead before these steps. In a longer run this one would too.
            saving = min(saving, self.ns(self.within[key], basis) or 0)
        return saving if isinstance(key, Scenario) and key.factor < 1 else max(saving, 0)


def _most_ns(run: RunTables, limits: HostLimits, in_lockstep: bool) -> Array:
    """By change, summed over ranks. Ranks that wait for each other gain no more than the one whose host gains least."""
    timelines, own = run.numbering.timelines, run.by_timeline
    most = np.zeros((len(timelines), limits.ns.shape[1]))
    np.add.at(most, limits.timeline, limits.ns)
    most, jobs = most[own.has_exposure], Labels.of(each.job for each in timelines).codes[own.has_exposure]
    ids, count = group_ids(jobs, own.capture[own.has_exposure]) if in_lockstep else (np.arange(len(most)), len(most))
    least = np.full((count, most.shape[1]), np.inf)
    np.minimum.at(least, ids, most)
    total: Array = least[ids].sum(axis=0)
    return total
