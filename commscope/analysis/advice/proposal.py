"""What a lever is given, and what it answers."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct

from commscope.analysis.advice.doubts import Assumption, Risk
from commscope.analysis.advice.traits import HostTimes, Trait, marks_of
from commscope.analysis.join.run_tables import RunTables, ratio
from commscope.analysis.joined_slice import EachSlice
from commscope.analysis.metrics.basis import Basis
from commscope.analysis.metrics.flows import SiteFlows
from commscope.analysis.reduce.tables import HostRecord
from commscope.analysis.whatif.changes import Changes
from commscope.analysis.whatif.replay import Change
from commscope.analysis.whatif.scenarios import Scenarios
from commscope.columnar.groupby import Array, distinct
from commscope.model.codes import FindingCode
from commscope.model.frameworks.catalog import Setting
from commscope.model.vocabulary import OPS
from commscope.options.scenarios import Scenario
from commscope.result.phrases import per
from commscope.result.schema import Experts, Phase
from commscope.result.units import duration, size

WORTH_CHANGING = 0.03  # of a step; a smaller saving is lost in the noise of the run that would confirm it
NEARLY_ALL_EXPOSED = 0.7  # of their time; calls that are less exposed are overlapped already


class Proposal(Struct, frozen=True):
    """A lever's claim, before checks.py has seen it. With neither `assumes` nor `risk`, its replay is taken as sure."""

    evidence: str
    finding: FindingCode = FindingCode.EXPOSED_COMM
    calls: Array | None = None  # by row of the flows: those that it changes
    host: HostTimes | None = None  # the waits or the chore that it removes
    change: Callable[[Changes], Change] | None = None
    saving_ns: int | None = None  # a step, where there is no change to replay; with one, the most that it can save
    assumes: Assumption | None = None
    risk: Risk | None = None
    values: Mapping[str, object] = {}  # for the setting's text
    alters_numerics: bool = False
    drops_calls: bool = False  # so the kernels beside them run at their own speed again
    within: Scenario | None = None  # a wider change, whose saving it cannot exceed


@dataclass(frozen=True)
class Situation:
    """One phase of the whole run. Calls are chosen by a mask over the rows of `flows`, and figures are a step."""

    scenarios: Scenarios
    step: Phase
    basis: Basis
    sites: Mapping[str, Mapping[str, Any]]  # by label: the fields of Site that are no figures
    waits: HostTimes
    chores: HostTimes
    experts: Experts | None  # with its cost a step
    each: EachSlice

    @property
    def run(self) -> RunTables:
        return self.scenarios.run

    @property
    def flows(self) -> SiteFlows:
        return self.scenarios.by_site

    @cached_property
    def marks(self) -> frozenset[str]:
        return marks_of(self.run)

    @cached_property
    def on_cpu(self) -> bool:
        return bool(np.any(self.run.tables.rank_steps.host_record == HostRecord.INLINE))

    @cached_property
    def weights(self) -> Array:
        return self.flows.weights(self.basis)[1] * (self.flows.known > 0)

    @property
    def step_ns(self) -> int:
        return self.step.duration_ns or 0

    def a_step(self, values: Array, calls: Array) -> float:
        return float((values * self.weights)[calls].sum())

    def host_step(self, times: HostTimes) -> tuple[float, float]:
        """How many, and how long."""
        return self.basis.of_ranks(times.step_index, times.count), self.basis.of_ranks(times.step_index, times.ns)

    def time(self, ns: float) -> str:
        return duration(ns) + per(self.step)

    def has(self, trait: Trait) -> Array:
        found: Array = self.flows.traits & trait.value == trait.value
        return found

    def at_sites(self, test: Callable[[Mapping[str, Any]], object]) -> Array:
        return self.flows.site.test(lambda label: test(self.sites[label]))

    def keys(self, calls: Array) -> Array:
        """By which a slice finds these calls."""
        return distinct(self.flows.call_class[calls])

    def exposed_ns(self, calls: Array) -> float:
        return self.a_step(self.flows.exposed_ns, calls)

    def moved(self, calls: Array) -> str | None:
        return None if self.flows.unsized[calls].any() else size(round(self.a_step(self.flows.bytes, calls)))

    def slowdown_ns(self, calls: Array) -> int:
        """Their part of what overlap costs a step, by the time that they ran beside compute."""
        hidden, cost = (self.flows.comm_ns - self.flows.exposed_ns).clip(min=0), self.step.overlap_cost
        share = ratio(self.a_step(hidden, calls), self.a_step(hidden, self.weights > 0)) or 0
        return round(share * cost.lost_ns) if cost else 0

    def matters(self, step_ns: float) -> bool:
        return step_ns >= WORTH_CHANGING * self.step_ns > 0

    def is_unhidden(self, calls: Array) -> bool:
        """Whether next to nothing runs beside them. If something does, overlap is on."""
        return self.exposed_ns(calls) >= NEARLY_ALL_EXPOSED * self.a_step(self.flows.comm_ns, calls)

    def stakes(self, ids: Array, calls: Array) -> Array:
        """By group of rows: their exposed time, and a little for each call."""
        return np.bincount(ids, (self.flows.exposed_ns + self.flows.count) * self.weights * calls)

    def op_of(self, calls: Array) -> str:
        op = OPS[int(np.argmax(self.stakes(self.flows.op, calls)))]
        return "collective" if op == "unknown" else op

    def describe(self, calls: Array) -> str:
        """Such as `16 all_reduce calls a step are exposed for 210 ms`."""
        count = max(round(self.a_step(self.flows.count, calls)), 1)
        what = f"{count:,} {self.op_of(calls)} call{'s' * (count > 1)}{per(self.step)} {'are' if count > 1 else 'is'}"
        return f"{what} exposed for {duration(self.exposed_ns(calls))}"

    def select(self, setting: Setting) -> Array:
        def fits(site: Mapping[str, Any]) -> object:
            return (
                (not setting.ops or site["op"] in setting.ops)
                and (not setting.roles or (site["role"] or "none") in setting.roles)
                and setting.stage in (None, site["stage"])
                and re.search(setting.label, site["label"])
            )

        chosen: Array = self.at_sites(fits) & (self.weights > 0)
        return chosen


Lever = Callable[[Situation, Array], Proposal | None]
"""Given the calls that a setting selects. None if there is no need for it."""
