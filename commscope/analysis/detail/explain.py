"""Who caused what, what a fix would save, and the evidence: one replay and one detail pass serve all of them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from msgspec.structs import replace

from commscope.analysis.blame.critical_path import Delays
from commscope.analysis.blame.describe import describe_origin
from commscope.analysis.blame.select_culprits import Blame
from commscope.analysis.detail.evidence import (
    Detail,
    EvidenceQuery,
    StepEvents,
    find_evidence,
    query_for,
    transfer_evidence,
)
from commscope.analysis.detail.postmortem import Draft, with_verdict
from commscope.analysis.detail.timelines.draw import draw_timelines
from commscope.analysis.detail.timelines.plan import Plan, plan_timelines
from commscope.analysis.join.run_tables import ratio
from commscope.analysis.metrics.slow_steps import StepTimes
from commscope.analysis.whatif.replay import MakeChange, Saving
from commscope.analysis.whatif.savings import Savings
from commscope.base.processes import in_background
from commscope.options.scenarios import Scenario
from commscope.result.schema import Culprit, Postmortem, WhatIf
from commscope.result.timelines import Timelines

MOST_CULPRITS = 16  # keeps the result small
MOST_EXAMINED = 3  # culprits that get a saving and evidence
_LEAST_NODES_TO_FORK = 5000  # fewer are replayed before a fork would have started


@dataclass(frozen=True)
class Explanations:
    culprits: list[Culprit]
    postmortems: list[Postmortem]
    what_if: list[WhatIf]
    slowdown: float | None
    replay_error: float | None
    imbalance_ns: int | None
    savings: dict[str, Saving]  # of the changes that were asked for too
    timelines: Timelines


@dataclass(frozen=True, eq=False)
class _Examined:
    """One origin, over the whole run or in one step."""

    culprit: Culprit
    delays: Delays
    query: EvidenceQuery | None
    key: str  # of its replay

    def with_evidence(self, what_if: Savings, step_events: StepEvents) -> Culprit:
        assert what_if.blame
        if self.query:
            return replace(self.culprit, evidence=find_evidence(self.query, step_events))
        return replace(self.culprit, evidence=transfer_evidence(what_if.job, what_if.blame, self.delays))


def explain(
    what_if: Savings,
    times: StepTimes,
    drafts: list[Draft],
    scenarios: list[Scenario],
    detail: Detail,
    also: Mapping[str, MakeChange],
    draws: bool,
    jobs: int,
) -> Explanations:
    job, run, blame = what_if.job, what_if.job.run, what_if.blame
    replays = {str(scenario): change for scenario in scenarios if (change := what_if.change_of(scenario))}

    def examine(blame: Blame, delays: Delays, step_index: int | None) -> _Examined:
        culprit, origin = describe_origin(job, blame, delays), int(delays.origin[0])
        key = f"rank={culprit.rank}" if step_index is None and origin >= 0 else f"{origin} in {step_index}"
        if what_if.follows_waits:
            replays[key] = partial(what_if.changes.fixed, blame, [origin], step_index)
        return _Examined(culprit, delays, query_for(job, blame, times, delays, culprit.cause), key)

    attributed = [blame.delays_of(origin) for origin in blame.origins[:MOST_CULPRITS]] if blame else []
    in_run = [examine(blame, delays, None) for delays in attributed[:MOST_EXAMINED] if blame]
    in_steps = [examine(blame, d.delays, int(d.delays.step_index[0])) if blame and d.delays else None for d in drafts]
    if blame and what_if.follows_waits:
        replays["balanced"] = partial(what_if.changes.balanced, blame)
    every = [examined for examined in (*in_run, *in_steps) if examined]

    cores = jobs if len(run.tables.nodes) >= _LEAST_NODES_TO_FORK else 1
    with in_background(partial(what_if.replayed, {**replays, **also}), cores) as replay:
        delays = [examined.delays for examined in (*in_steps[:1], *in_run, *in_steps[1:]) if examined]
        plan = plan_timelines(job, what_if.sites, times, drafts, delays) if draws else Plan()
        queries = [*(examined.query for examined in every), *(draft.query for draft in drafts)]
        wanted = [part for query in queries if query for part in (query.rank_steps, query.references)]
        step_events = StepEvents.of(run, plan.along_with(detail), np.concatenate([np.zeros(0, np.int64), *wanted]))
        evidenced = {examined: examined.with_evidence(what_if, step_events) for examined in every}
        timelines = draw_timelines(job, what_if.sites, plan, step_events.events, evidenced.values())
        results, error_ns = replay()
    savings = {key: saving.window_ns for key, saving in results.items()}

    def with_saving(examined: _Examined) -> Culprit:
        saving = max(savings[examined.key], 0) if examined.key in savings else None
        caveat = None if saving is None else what_if.bound_caveat(None)
        return replace(evidenced[examined], saving_ns=saving, caveat=caveat)

    postmortems = [
        replace(
            d.postmortem,
            culprit=with_saving(examined) if examined else None,
            evidence=find_evidence(d.query, step_events) if d.query else [],
        )
        for d, examined in zip(drafts, in_steps, strict=True)
    ]
    replayed = run.window_ns + (error_ns or 0)
    return Explanations(
        culprits=[
            *map(with_saving, in_run),
            *(describe_origin(job, blame, delays) for delays in attributed[MOST_EXAMINED:] if blame),
        ],
        postmortems=[with_verdict(postmortem, len(run.ranks)) for postmortem in postmortems],
        what_if=[what_if.record(scenario, results.get(str(scenario))) for scenario in scenarios],
        slowdown=ratio(replayed, replayed - max(savings["level"], 0)) if "level" in savings else None,
        replay_error=None if error_ns is None else ratio(abs(error_ns), run.window_ns),
        imbalance_ns=max(savings["balanced"], 0) if "balanced" in savings else None,
        savings=results,
        timelines=timelines,
    )
