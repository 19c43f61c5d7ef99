"""Which scenarios a run can answer, and how far each answer can be trusted."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from commscope.analysis.blame.select_culprits import Named
from commscope.analysis.blame.significance import EXPLAINS
from commscope.analysis.join.run_tables import RunTables, ratio
from commscope.analysis.metrics.basis import Basis, notable_steps
from commscope.analysis.metrics.flows import Flows, GroupFlows, SiteFlows
from commscope.analysis.reduce.tables import HostRecord
from commscope.analysis.whatif.changes import Changes, Recipe, is_chosen
from commscope.analysis.whatif.savings import Savings
from commscope.base.errors import CommscopeError
from commscope.columnar.groupby import Array, distinct
from commscope.model.vocabulary import OPS
from commscope.options.scenarios import Scenario
from commscope.result.schema import WhatIf
from commscope.result.units import number_list, shorten

HIDE_COMM, FASTER_HOST, LEVEL, CULPRITS = (
    Scenario("hide-comm"),
    Scenario("host", factor=2),
    Scenario("level"),
    Scenario("culprits"),
)
REFERENCE = Scenario("reference")

_MOST_UNSURE = 0.05  # of transfer time; with more in collectives that lack members, a saving is only a bound
_MOST_NAMED = 12  # in a message that lists what the run has
_MOST_RANK_SCENARIOS = 3  # as many culprits as get a finding
_NEARLY_ALL = 0.9  # of a saving, for it to be told as that of a few steps
_NO_LAUNCHES = "At most: with no launch times, the host is taken to keep up."
_NO_PEERS = "At most: waiting for ranks with no trace counts as transfer here."


def _fixes_ranks(key: Hashable) -> bool:
    return isinstance(key, Scenario) and key.kind in ("rank", "culprits")


@dataclass(frozen=True)
class Scenarios:
    run: RunTables
    by_site: SiteFlows
    by_group: GroupFlows
    named: Named | None
    mostly_matched: bool

    @property
    def follows_waits(self) -> bool:
        """Whether the graph has the waits by which one rank's fix would reach the others."""
        return bool(self.run.exposed_ranks and self.named and self.mostly_matched and not self.named.inferred_steps)

    @cached_property
    def knows_host(self) -> bool:
        has_work = self.run.by_rank_step.has_exposure & (self.run.tables.rank_steps.window_ns > 0)
        return bool(np.all(self.run.tables.rank_steps.host_record[has_work] != HostRecord.NONE))

    def defaults(self, top_op: str | None) -> Sequence[Scenario]:
        run, origins = self.run, self.named.origins if self.named else []
        host = [FASTER_HOST] if run.exposed_ranks and self.knows_host else []
        if not (run.exposed_ranks and top_op):
            return host
        ranks = [Scenario("rank", str(run.ranks[origin])) for origin in origins[:_MOST_RANK_SCENARIOS] if origin >= 0]
        ranks += [CULPRITS] if len(origins) > 1 else []
        return [*ranks, *[LEVEL] * bool(self.named), Scenario("op", top_op, 2), HIDE_COMM, *host]

    def _chosen(self, scenario: Scenario) -> tuple[Flows, Array]:
        flows, names = (
            (self.by_group, self.by_group.group) if scenario.kind == "group" else (self.by_site, self.by_site.site)
        )
        chosen = is_chosen(scenario, flows.op, flows.role, names)
        if not chosen.any() and scenario.target:
            known = {
                "op": [OPS[op] for op in distinct(flows.op).tolist()],
                "group": [*flows.role.compact().values, *names.compact().values],
                "site": [repr(label) for label in names.values],
            }[scenario.kind]
            listed = shorten(", ".join(known[:_MOST_NAMED]), 120) or "none"
            raise CommscopeError(f"--what-if: this run has no {scenario.kind} {scenario.target}; it has {listed}")
        return flows, chosen

    def recipe(self, scenario: Scenario) -> Recipe | None:
        """None if the run cannot answer it."""
        ranks = self.run.ranks
        if scenario.kind == "rank" and int(scenario.target) not in ranks:
            listed = number_list(ranks.tolist())
            raise CommscopeError(f"--what-if: rank {scenario.target} has no trace; choose from {listed}")
        if not self.run.exposed_ranks:
            return None
        if scenario.kind == "host":
            return Recipe(partial(Changes.faster_host, factor=scenario.factor)) if self.knows_host else None
        if scenario.changes_transfers:
            self._chosen(scenario)
            return Recipe(
                partial(Changes.of_scenario, scenario=scenario), within=None if scenario == HIDE_COMM else HIDE_COMM
            )
        if self.named is None or not self.follows_waits:
            return None
        if scenario == LEVEL:
            return Recipe(Changes.levelled)
        origins = self.named.origins if scenario == CULPRITS else [int(np.searchsorted(ranks, int(scenario.target)))]
        return Recipe(partial(Changes.fixed, origins=origins))

    def hides_fixes(self, savings: Savings) -> bool:
        """A wait for a rank with no trace keeps its length in the replay, though it may be the culprits' delay."""
        if not (self.run.lacks_ranks and self.named and self.named.origins):
            return False
        cost, basis = self.named.delays_of(self.named.origins[0]).cost_ns.sum(), Basis.window(self.run)
        saving = max((savings.ns(key, basis) or 0 for key in savings.by_change if _fixes_ranks(key)), default=0)
        return self.named.origins[0] >= 0 and bool(saving < EXPLAINS * cost <= self.by_site.unsure_ns.sum())

    def caveat(self, transfer_ns: float = 0, unsure_ns: float = 0) -> str | None:
        """Why the saving from changing these transfers, or from any other change, is only an upper bound."""
        return _NO_PEERS if unsure_ns > _MOST_UNSURE * transfer_ns else None if self.knows_host else _NO_LAUNCHES

    def caveat_of(self, scenario: Scenario) -> str | None:
        if not scenario.changes_transfers:
            return self.caveat()
        flows, chosen = self._chosen(scenario)
        return self.caveat(flows.link_ns[chosen].sum(), flows.unsure_ns[chosen].sum())

    def row(self, scenario: Scenario, savings: Savings, step: Basis, caveat: str | None) -> WhatIf:
        run, saving_ns = self.run, savings.ns(scenario, Basis.window(self.run))
        steps: list[int] = []
        if saving_ns is None:
            lacking = "launch times" if scenario.kind == "host" else "most collectives matched across ranks"
            caveat = f"It needs {lacking if run.exposed_ranks else 'device timings'}."
        elif saving_ns > 0 and not step.lasts(by_step := savings.by_change[scenario]):
            few = notable_steps(by_step[:-1])
            steps = few.tolist() if _NEARLY_ALL <= by_step[few].sum() / by_step.sum() <= 1 / _NEARLY_ALL else []
        return WhatIf(
            scenario=str(scenario),
            description=scenario.describe(),
            saving_ns=saving_ns,
            saving_fraction=ratio(saving_ns, run.window_ns),
            step_saving_ns=savings.ns(scenario, step),
            steps=[*map(run.step_number, steps)],
            caveat=caveat,
        )
