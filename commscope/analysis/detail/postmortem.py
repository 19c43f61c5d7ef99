"""One step beside the typical step: what grew, and where it began."""

from __future__ import annotations

from collections import Counter

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from commscope.analysis.blame.select_culprits import Named
from commscope.analysis.blame.significance import EXPLAINS
from commscope.analysis.detail.cases import Case
from commscope.analysis.detail.evidence import EvidenceQuery, StepSpans
from commscope.analysis.join.run_tables import RunTables
from commscope.analysis.metrics.slow_steps import StepTimes, beside_typical
from commscope.base.errors import CommscopeError
from commscope.columnar.groupby import Array
from commscope.model.vocabulary import BUCKETS
from commscope.result.mean_step import own_figure
from commscope.result.phase_names import CHECKPOINT
from commscope.result.phrases import CLEARLY_MORE, cause_phrase, culprit_name, evidence_phrase, in_group, sentence
from commscope.result.schema import CauseName, Excess, Postmortem, Step, StepTraffic
from commscope.result.units import duration, number_list, percent

# As many as fit a page.
_MOST_POSTMORTEMS = 5
_MOST_ROWS = 5
_MINOR_GROWTH = 0.05  # of the most that any rank grew; less is noise
_CAUSE_OF_BUCKET: dict[str, CauseName] = {
    "compute": "compute",
    "fused": "compute",
    "exposed_copy": "copy",
    "idle": "host",
}
_BUCKET_WORDS = {
    "compute": "compute",
    "fused": "fused kernels",
    "exposed_comm": "exposed communication",
    "exposed_copy": "exposed copies",
    "idle": "idle time",
}


class Draft(Struct, frozen=True):
    """A postmortem before the replay and the detail pass."""

    postmortem: Postmortem
    case: Case | None  # of its culprit, in this step
    query: EvidenceQuery | None  # if it has no culprit


def choose_steps(run: RunTables, times: StepTimes, asked: int | None, among: Array) -> list[int]:
    """The step asked for; or else among some steps the slow ones, worst first, and with none slow, the worst."""
    timed = run.ranks_by_step(run.by_rank_step.has_exposure)[:-1] > 0
    order = np.lexsort((-times.duration_ns, -times.excess_ns, ~times.slow))
    order = order[(timed & (among | (asked is not None)))[order]].tolist()
    if asked is None:
        return [step_index for step_index in order if times.slow[step_index]][:_MOST_POSTMORTEMS] or order[:1]
    numbers = {number for number in map(run.step_number, range(run.step_count)) if number is not None}
    if asked not in numbers:
        advice = f"choose from {number_list(numbers)}" if numbers else "it has no step markers; see --step-marker"
        raise CommscopeError(f"--step: the run has no step {asked}; {advice}")
    return [step_index for step_index in order if run.step_number(step_index) == asked][:1]


def draft_postmortem(
    run: RunTables,
    named: Named | None,
    steps: list[Step],
    traffic: list[StepTraffic],
    times: StepTimes,
    step_index: int,
) -> Draft:
    step, typical = steps[step_index], int(times.typical[step_index])
    usual = steps[typical] if typical >= 0 else step
    buckets = [
        Excess(name=name.removesuffix("_ns"), time_ns=own_figure(step, name), typical_ns=own_figure(usual, name))
        for name in BUCKETS
    ]
    ranks, query = _grown_ranks(run, times, step_index, buckets) if typical not in (-1, step_index) else ([], None)
    case = None
    if named and step_index in named.step_origins:
        origin, attributed = named.step_origins[step_index]
        own = named.delays.take((named.delays.origin == origin) & (named.delays.step_index == attributed))
        case = Case.of(run, named, own, attributed)
    postmortem = Postmortem(
        step=step.step,
        step_index=step_index,
        began_at=step.began_at,
        phase=step.phase,
        slow=bool(times.slow[step_index]),
        verdict="",
        duration_ns=own_figure(step, "duration_ns") or 0,
        typical_step=usual.step if typical >= 0 else None,
        typical_ns=own_figure(usual, "duration_ns") if typical >= 0 else None,
        buckets=buckets,
        ops=_op_excesses(traffic, step_index, typical if typical >= 0 else step_index),
        ranks=ranks,
    )
    return Draft(postmortem, case, None if case or not postmortem.slow else query)


def _op_excesses(traffic: list[StepTraffic], step_index: int, typical: int) -> list[Excess]:
    exposed: dict[int, Counter[str]] = {step_index: Counter(), typical: Counter()}
    for row in traffic:
        if row.step_index in exposed:
            exposed[row.step_index][in_group(row.op, row.group)] += own_figure(row, "exposed_comm_ns") or 0
    rows = [
        Excess(name=n, time_ns=exposed[step_index][n], typical_ns=exposed[typical][n])
        for n in exposed[step_index] | exposed[typical]
    ]
    return sorted(rows, key=lambda row: (row.typical_ns - row.time_ns, -row.time_ns))[:_MOST_ROWS]


def _grown_ranks(
    run: RunTables, times: StepTimes, step_index: int, buckets: list[Excess]
) -> tuple[list[Excess], EvidenceQuery | None]:
    """Waiting is left out, or the ranks that waited would lead the list."""
    own, usual = beside_typical(run, times, np.flatnonzero(run.by_rank_step.step_index == step_index))
    if not len(own):
        return [], None
    local = run.by_rank_step.own_ns
    growth = local[own] - local[usual]
    order = np.argsort(-growth, kind="stable")[
        : min(_MOST_ROWS, np.count_nonzero(growth > _MINOR_GROWTH * max(growth.max(), 0)))
    ]
    rows = [
        Excess(
            name=f"rank {run.ranks[run.by_rank_step.rank_index[own[i]]]}",
            time_ns=int(local[own[i]]),
            typical_ns=int(local[usual[i]]),
        )
        for i in order.tolist()
    ]
    cause = _CAUSE_OF_BUCKET.get(_most_grown(buckets).name)
    if cause is None or not rows:
        return rows, None
    return rows, EvidenceQuery(
        cause,
        int(growth[order[0]]),
        [run.step_number(step_index)],
        StepSpans.of(run, own[order[:1]]),
        StepSpans.of(run, usual[order[:1]]),
        f"step {run.step_number(times.typical[step_index])}",
    )


def _most_grown(rows: list[Excess]) -> Excess:
    return max(rows, key=lambda row: row.time_ns - row.typical_ns)


def with_verdict(postmortem: Postmortem, ranks: int) -> Postmortem:
    name = "the run, which has no step markers," if postmortem.step is None else f"step {postmortem.step}"
    name += ", which saves a checkpoint," * (postmortem.phase == CHECKPOINT)
    took, typical, culprit = (
        f"{name} took {duration(postmortem.duration_ns)}",
        postmortem.typical_ns,
        postmortem.culprit,
    )
    excess = postmortem.duration_ns - (typical or 0)
    if not typical:
        parts = [f"{took}, and there is no comparable step to compare it with"]
    elif postmortem.slow:
        more = f"{duration(excess)} ({percent(excess / typical)}) more than the typical step"
        parts = [
            f"{took}, {more if excess < typical else f'{duration(excess)} more than the typical {duration(typical)}'}"
        ]
    else:
        parts = [f"{took} against a typical {duration(typical)}, so it does not count as slow"]
    if culprit:
        earlier = "" if postmortem.step in culprit.steps else f" at the end of step {culprit.steps[0]}"
        delay = (
            f"{'delayed it' if culprit.rank is None else 'held up the others'} by {duration(culprit.cost_ns)}{earlier}"
        )
        parts.append(f"{culprit_name(culprit)} {delay}: {cause_phrase(culprit)}")
        if culprit.saving_ns:
            more = ", counting its smaller delays too" * (culprit.saving_ns > CLEARLY_MORE * culprit.cost_ns)
            more += ", since other delays would take its place" * (culprit.saving_ns < EXPLAINS * culprit.cost_ns)
            parts.append(f"fixing that would save {duration(culprit.saving_ns)}{more}")
        longest = max((hop.delay_ns - hop.before_step_ns for hop in postmortem.chain), default=0)
        if culprit.cost_ns < EXPLAINS * longest:
            parts.append(f"ranks wait up to {duration(longest)} in this step, so most of that has other causes")
    elif postmortem.slow:
        parts += _without_culprit(postmortem, ranks)
    return replace(postmortem, verdict=" ".join(map(sentence, parts)))


def _without_culprit(postmortem: Postmortem, ranks: int) -> list[str]:
    grown = _most_grown(postmortem.buckets)
    what = f"{_BUCKET_WORDS[grown.name]} grew by {duration(grown.time_ns - grown.typical_ns)}"
    if postmortem.evidence:
        what += f" (on {postmortem.ranks[0].name}, {evidence_phrase(postmortem.evidence[0])})"
    elif grown.name == "exposed_comm" and postmortem.ops:
        what += f", most of all in {postmortem.ops[0].name}"
    if ranks > 1:
        return [what, "no one rank can be shown to have held up the others"]
    return [what, "one rank cannot tell a late peer from a slow network"] if grown.name == "exposed_comm" else [what]
