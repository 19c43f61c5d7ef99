"""What each scenario would save, and how far that can be trusted."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from commscope.analysis.blame.select_culprits import Blame
from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.join.run_tables import ratio
from commscope.analysis.metrics.sites import Sites
from commscope.analysis.reduce.tables import HostRecord
from commscope.analysis.whatif.changes import Changes
from commscope.analysis.whatif.graph import host_bound
from commscope.analysis.whatif.replay import MakeChange, Saving
from commscope.base.errors import CommscopeError
from commscope.columnar.groupby import Array, distinct
from commscope.model.vocabulary import OPS
from commscope.options.scenarios import Scenario
from commscope.result.schema import WhatIf
from commscope.result.units import number_list, shorten

_MOST_INCOMPLETE = 0.05  # of transfer time; with more in collectives that lack members, a saving is only a bound
_MOST_NAMED = 12  # in a message that lists what the run has
_MOST_RANK_SCENARIOS = 3  # as many culprits as get a finding
_NO_LAUNCHES = "At most: with no launch times, the host is taken to keep up."
_NO_PEERS = "At most: waiting for ranks with no trace counts as transfer here."


@dataclass(frozen=True)
class Savings:
    job: MatchedJob
    blame: Blame | None
    sites: Sites
    refusals: dict[str, str] = field(default_factory=dict)  # by scenario; another slice may have what this one lacks

    @cached_property
    def changes(self) -> Changes:
        return Changes(self.job)

    @property
    def follows_waits(self) -> bool:
        """Whether the graph has the waits by which one rank's fix would reach the others."""
        return bool(self.blame and self.job.mostly_matched and not self.blame.inferred_steps)

    @cached_property
    def knows_host(self) -> bool:
        run = self.job.run
        has_work = run.by_rank_step.has_exposure & (run.tables.rank_steps.window_ns > 0)
        return bool(np.all(run.tables.rank_steps.host_record[has_work] != HostRecord.NONE))

    def replayed(self, changes: Mapping[str, MakeChange]) -> tuple[dict[str, Saving], int | None]:
        """Each saving against the unchanged replay, and how much longer than the recording that one is."""
        if not (changes and self.job.run.exposed_ranks and len(self.job.run.tables.nodes)):
            return {}, None
        unchanged, *savings = self.changes.replay.savings([self.changes.unchanged, *changes.values()])
        net = (saving.beyond(unchanged) for saving in savings)
        return dict(zip(changes, net, strict=True)), -unchanged.window_ns

    def chosen(self, scenario: Scenario) -> Array:
        """The communication events that a scenario speeds up."""
        job, comms = self.job, self.job.run.tables.comms
        if scenario.kind == "op":
            rows: Array = comms.op == OPS.index(scenario.target)
            known = [OPS[op] for op in distinct(comms.op).tolist()]
        elif scenario.kind == "group":
            rows = job.groups.test(scenario.target.__eq__) | job.roles.test(scenario.target.__eq__)
            known = [*job.roles.compact().values, *job.groups.compact().values]
        elif scenario.kind == "site":
            rows = self.sites.labels.test(re.compile(scenario.target).search)
            known = [repr(label) for label in self.sites.labels.values]
        else:
            return np.ones(len(comms), bool)
        if not rows.any():
            listed = shorten(", ".join(known[:_MOST_NAMED]), 120) or "none"
            refusal = f"--what-if: this run has no {scenario.kind} {scenario.target}; it has {listed}"
            if job.run.own_steps is None:
                raise CommscopeError(refusal)
            self.refusals[str(scenario)] = refusal
        return rows

    def change_of(self, scenario: Scenario) -> MakeChange | None:
        """None if the run cannot answer it."""
        ranks, changes = self.job.run.ranks, self.changes
        if scenario.kind == "rank" and int(scenario.target) not in ranks:
            listed = number_list(ranks.tolist())
            raise CommscopeError(f"--what-if: rank {scenario.target} has no trace; choose from {listed}")
        if not self.job.run.exposed_ranks:
            return None
        if scenario.kind == "host":
            return partial(changes.faster_host, scenario.factor) if self.knows_host else None
        if not scenario.needs_peers:
            factor = np.inf if scenario.kind == "hide-comm" else scenario.factor
            return partial(changes.faster, self.chosen(scenario), factor)
        if self.blame is None or not self.follows_waits:
            return None
        if scenario.kind == "level":
            return partial(changes.levelled, self.blame)
        if scenario.kind == "culprits":
            return partial(changes.fixed, self.blame, self.blame.origins)
        return partial(changes.fixed, self.blame, [int(np.searchsorted(ranks, int(scenario.target)))])

    def bound_caveat(self, chosen: Array | None) -> str | None:
        """Why the saving from changing these transfers, or from any other change, is only an upper bound."""
        if chosen is not None:
            transfers, job = self.job.links.transfer_ns * chosen, self.job
            if transfers[~job.collectives.complete[job.waits.collective]].sum() > _MOST_INCOMPLETE * transfers.sum():
                return _NO_PEERS
        return None if self.knows_host else _NO_LAUNCHES

    def within_host_bound(self, saving: Saving) -> int:
        """Parts that are replayed apart would each spend the host's lead anew."""
        return round(min(saving.window_ns, host_bound(self.job.run).ns)) if saving.is_cut else saving.window_ns

    def record(self, scenario: Scenario, saving: Saving | None) -> WhatIf:
        run, saving_ns = self.job.run, None
        if saving is None:
            lacking = "launch times" if scenario.kind == "host" else "most collectives matched across ranks"
            caveat: str | None = f"It needs {lacking if run.exposed_ranks else 'device timings'}."
        else:
            saving_ns = self.within_host_bound(saving) if scenario.changes_transfers else saving.window_ns
            # A window that starts earlier may end no earlier, which is no loss.
            saving_ns = max(saving_ns, 0) if scenario.factor >= 1 else saving_ns
            caveat = self.bound_caveat(self.chosen(scenario) if scenario.changes_transfers else None)
        return WhatIf(
            scenario=str(scenario),
            description=scenario.describe(),
            saving_ns=saving_ns,
            saving_fraction=ratio(saving_ns, run.window_ns),
            caveat=caveat,
        )

    def default_scenarios(self, top_op: str | None) -> Sequence[Scenario]:
        run, blame = self.job.run, self.blame
        host = [Scenario("host", factor=2)] if run.exposed_ranks and self.knows_host else []
        if not (run.exposed_ranks and top_op):
            return host
        origins = blame.origins if blame else []
        ranks = [Scenario("rank", str(run.ranks[origin])) for origin in origins[:_MOST_RANK_SCENARIOS] if origin >= 0]
        ranks += [Scenario("culprits")] if len(origins) > 1 else []
        levelled = [Scenario("level")] if blame else []
        return [*ranks, *levelled, Scenario("op", top_op, 2), Scenario("hide-comm"), *host]
