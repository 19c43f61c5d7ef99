"""An origin to look into, over the whole run or in one step."""

from __future__ import annotations

from functools import partial

import numpy as np
from msgspec import Struct

from commscope.analysis.blame.critical_path import Delays
from commscope.analysis.blame.describe import describe_origin
from commscope.analysis.blame.select_culprits import Named
from commscope.analysis.join.run_tables import RunTables
from commscope.analysis.whatif.changes import Changes, Recipe
from commscope.options.scenarios import Scenario
from commscope.result.schema import Culprit


class Case(Struct, frozen=True, eq=False):
    culprit: Culprit  # without its place, its evidence and its saving
    every_delay: Delays
    delays: Delays  # those of the slice in which it cost most, where it is looked into
    step_index: int | None

    @staticmethod
    def of(run: RunTables, named: Named, delays: Delays, step_index: int | None = None) -> Case:
        home = np.argmax(np.bincount(delays.slice, delays.cost_ns))
        return Case(describe_origin(run, named, delays), delays, delays.take(delays.slice == home), step_index)

    @property
    def slice(self) -> int:
        return int(self.delays.slice[0])

    @property
    def key(self) -> Case | Scenario:
        """Of its saving. Fixing a rank in every step is a scenario too."""
        is_scenario = self.step_index is None and self.culprit.rank is not None
        return Scenario("rank", str(self.culprit.rank)) if is_scenario else self

    @property
    def fix(self) -> Recipe:
        change = partial(Changes.fixed, origins=[int(self.delays.origin[0])], step_index=self.step_index)
        return Recipe(change, None if self.step_index is None else self.slice)
