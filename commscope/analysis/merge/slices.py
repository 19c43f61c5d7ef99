"""From the slices' results to the run's. Slow steps and culprits are chosen anew, over all of the steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace as changed
from functools import partial

import numpy as np
from msgspec.structs import replace

from commscope.analysis.assemble import Context, SliceResult
from commscope.analysis.blame.describe import with_delays
from commscope.analysis.blame.select_culprits import Named, Observations, name_culprits
from commscope.analysis.detail.explain import MOST_CULPRITS, MOST_EXAMINED
from commscope.analysis.detail.postmortem import choose_steps, op_excesses, with_verdict
from commscope.analysis.join.run_tables import RunTables, ratio
from commscope.analysis.merge.traffic import merge_traffic
from commscope.analysis.metrics.delay_percentiles import Tails
from commscope.analysis.metrics.slow_steps import StepWaits, time_steps
from commscope.analysis.whatif.graph import HostBound
from commscope.analysis.whatif.leads import final_ceilings
from commscope.base.errors import CommscopeError
from commscope.model.codes import NoteCode
from commscope.model.notes import noted
from commscope.options.scenarios import parse_scenario
from commscope.result.calls import Calls
from commscope.result.schema import Culprit, Document, Postmortem, WhatIf
from commscope.result.sums import added, grouped, total


def merge_slices(results: Sequence[SliceResult], outline: RunTables, context: Context) -> SliceResult:
    """`results` are in the order of their steps."""
    if refusals := set.intersection(*(set(result.refusals) for result in results)):
        raise CommscopeError(results[0].refusals[min(refusals)])
    waits = StepWaits.added([result.waits for result in results])
    times = time_steps(outline, waits)
    typical, *others = typical_first(results, context)
    document = merge_traffic([result.document for result in (typical, *others)])

    seen = [result.observations for result in results if result.observations]
    named = name_culprits(Observations.merged(seen), times, len(outline.ranks)) if seen else None
    culprits = _culprits(outline, named, results) if named else []
    what_if = _what_if(outline, context, results, culprits, named)
    level = next((row.saving_ns for row in what_if if row.scenario == "level"), None)
    parts = [result.document.stragglers for result in results]
    error = total(part.replay_error for part in parts)
    stragglers = replace(
        added(parts, ("matched", "unmatched", "imbalance_ns")),
        pattern=named.pattern if named else None,
        culprits=culprits,
        replay_error=error,
        slowdown=None if level is None else ratio(outline.window_ns, outline.window_ns - level),
        shared=next((p.shared for p in parts if {c.rank for c in p.culprits} == {c.rank for c in culprits}), None),
    )
    document = replace(document, stragglers=stragglers, what_if=what_if, hang=results[-1].document.hang)
    drafts = {p.step_index: (p, result) for result in results for p in result.document.postmortems}
    chosen = [index for index in choose_steps(outline, times, context.request.explain_step) if index in drafts]
    postmortems = [
        _postmortem(outline, document, named, *drafts[i], bool(times.slow[i])) for i in chosen or list(drafts)[:1]
    ]
    drawn = (drafts[postmortem.step_index][1].timelines for postmortem in postmortems)
    message = (
        f"The run was joined in {len(results):,} slices of steps, to save memory. Advice, clocks and bandwidth fits "
        "are from the slice of the typical step."
    )
    return changed(
        typical,
        document=replace(document, postmortems=postmortems),
        named=named,
        times=times,
        waits=waits,
        tails=Tails.merged([result.tails for result in results]),
        notes=[*(note for result in results for note in result.notes), noted(NoteCode.SLICED, message)],
        timelines=next((own for own in drawn if own.views), typical.timelines),
        calls=partial(_calls, results) if context.request.with_calls else None,
    )


def typical_first(results: Sequence[SliceResult], context: Context) -> list[SliceResult]:
    typical_step = context.typical_step
    return sorted(results, key=lambda result: not result.own_steps[typical_step])


def _within_ceilings(saving_ns: float | None, scenario: str, results: Sequence[SliceResult]) -> int | None:
    own = [result.savings[scenario] for result in results if scenario in result.savings]
    saved, ceilings = np.array([(each.window_ns, each.ceiling_ns) for each in own], float).reshape(-1, 2).T
    (ceiling,) = final_ceilings(np.zeros(len(own), int), saved, ceilings, 1)
    return None if saving_ns is None else round(min(saving_ns, max(ceiling, 0)))


def _calls(results: Sequence[SliceResult]) -> Calls:
    parts, first = [], 0
    for calls in (result.calls() for result in results if result.calls):
        parts.append(
            calls.replace(collective=np.where(calls.collective < 0, calls.collective, calls.collective + first))
        )
        first += int(calls.collective.max(initial=-1)) + 1
    return Calls.concat(parts)


def _culprits(run: RunTables, named: Named, results: Sequence[SliceResult]) -> list[Culprit]:
    """Each is described by the slice in which it cost most, and saves what the slices that replayed its fix say."""
    found: list[Culprit] = []
    for origin in named.origins[:MOST_CULPRITS]:
        local = [result.culprits[origin] for result in results if origin in result.culprits]
        if local:
            worst = max(local, key=lambda culprit: (bool(culprit.evidence), culprit.cost_ns))
        elif origin >= 0:
            worst = Culprit(rank=int(run.ranks[origin]), cost_ns=0, cause="unknown", host=run.hosts.at(origin))
        else:
            continue
        culprit = with_delays(worst, run, named, named.delays_of(origin))
        replayed = [each for each in local if each.saving_ns is not None]
        share = ratio(total(each.saving_ns for each in replayed), total(each.cost_ns for each in replayed))
        saving = None if share is None or len(found) >= MOST_EXAMINED else share * culprit.cost_ns
        found.append(
            replace(
                culprit,
                rule=worst.rule if worst.rule == "hot_expert" else culprit.rule,
                saving_ns=_within_ceilings(saving, f"rank={culprit.rank}", results),
            )
        )
    return found


def _what_if(
    run: RunTables, context: Context, results: Sequence[SliceResult], culprits: Sequence[Culprit], named: Named | None
) -> list[WhatIf]:
    asked = {str(scenario): scenario for scenario in context.request.what_if}
    savings = {f"rank={c.rank}": c.saving_ns for c in culprits[:MOST_EXAMINED] if c.rank is not None}
    bound = HostBound(sum(result.host_bound.waited_ns for result in results), results[-1].host_bound.lag_ns)
    rows = []
    for same in grouped(
        (result.document.what_if for result in typical_first(results, context)), lambda row: row.scenario
    ):
        scenario, saving = same[0].scenario, total(row.saving_ns for row in same)
        meant = asked.get(scenario) or parse_scenario(scenario)
        if meant.kind == "rank" and scenario not in asked:
            if scenario not in savings:
                continue
            saving = savings[scenario]
        elif meant.kind == "culprits":
            if len(culprits) < 2 and scenario not in asked:
                continue
            saving = total(_joint_saving_ns(result, named) for result in results)
        elif any(row.saving_ns is None for row in same):
            same, saving = [row for row in same if row.saving_ns is None], None
        elif meant.changes_transfers:
            saving = round(min(saving, bound.ns))
        saving = _within_ceilings(saving, scenario, results)
        rows.append(replace(same[0], saving_ns=saving, saving_fraction=ratio(saving, run.window_ns)))
    first = dict.fromkeys([*asked, *savings, "culprits"])
    order = {scenario: place for place, scenario in enumerate(first)}
    return sorted(rows, key=lambda row: order.get(row.scenario, len(order)))


def _joint_saving_ns(result: SliceResult, named: Named | None) -> int | None:
    own = [culprit for origin, culprit in result.culprits.items() if named and origin in named.rules]
    joint = next((row.saving_ns for row in result.document.what_if if row.scenario == "culprits"), None)
    saving: int | None = joint if len(own) > 1 else total(culprit.saving_ns for culprit in own)
    return saving


def _postmortem(
    run: RunTables, document: Document, named: Named | None, draft: Postmortem, result: SliceResult, slow: bool
) -> Postmortem:
    """A slice cannot know which of its delays come in every step, so its culprit stands only if the run's agrees."""
    index, typical = draft.step_index, int(result.times.typical[draft.step_index])
    origin, attributed = named.step_origins.get(index, (None, index)) if named else (None, index)
    if named is None or origin is None:
        draft = replace(draft, culprit=None, chain=[])
    elif not (result.named and result.named.step_origins.get(index) == (origin, attributed)):
        delays = named.delays.take((named.delays.origin == origin) & (named.delays.step_index == attributed))
        known = result.culprits.get(origin)
        draft = replace(draft, culprit=known and with_delays(known, run, named, delays), chain=[])
    ops = op_excesses(document.traffic, index, typical if typical >= 0 else index)
    return with_verdict(replace(draft, slow=slow, ops=ops), len(run.ranks))
