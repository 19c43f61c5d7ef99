"""Who holds up the others, and the slow steps that nobody can be shown to have caused."""

from collections.abc import Iterator

import numpy as np

from commscope.analysis.diagnoses.experts import HOT_LOAD
from commscope.analysis.findings.stakes import BALANCED, Blamed, Stakes, Views
from commscope.analysis.metrics.basis import notable_steps
from commscope.analysis.whatif.scenarios import CULPRITS
from commscope.columnar.groupby import Array
from commscope.model.codes import FindingCode
from commscope.result.phrases import (
    CLEARLY_MORE,
    NEXT_STEPS,
    cause_phrase,
    culprit_name,
    ranks_phrase,
    saving_phrase,
    sentence,
    steps_phrase,
    with_share,
)
from commscope.result.schema import Document, Finding, Postmortem
from commscope.result.units import duration, number_list

_MOST_STRAGGLERS = 3  # more would crowd out the other findings

_ABOUT_AS_MUCH = 0.5  # a saving under this share of a cost needs explaining


def culprits(views: Views) -> Iterator[Finding]:
    """Culprits that take turns, or that have a host or a stage in common, are one problem and one finding."""
    document, costs = views.totals.document, views.totals.costs
    stragglers, named = document.stragglers, costs.scenarios.named
    culprits = [own for own in costs.culprits if own.culprit.rule != "hot_expert"]
    if views.totals.is_imbalance:
        if culprits or not (document.experts and (document.experts.imbalance or 0) >= HOT_LOAD):
            yield _imbalance(views)
        return
    if not (named and culprits) or (stragglers.pattern != "rotating" and not stragglers.shared):
        yield from (_straggler(views.of(costs.by_step(own.delays)), own) for own in culprits[:_MOST_STRAGGLERS])
        return
    stakes, worst = views.of(costs.by_step(named.delays)), culprits[0].culprit
    ranks = [own.culprit.rank for own in culprits if own.culprit.rank is not None]
    who = (ranks_phrase(ranks) if ranks else "several routes") + (
        f", which share {stragglers.shared}," if stragglers.shared else ""
    )
    verb = "take turns holding up the others, for" if stragglers.pattern == "rotating" else "cost"
    message = sentence(f"{who} {verb} {_cost_phrase(stakes, stakes.delay_ns, costs.by_step(named.delays))}")
    message += " " + sentence(f"the worst is {culprit_name(worst)}: {cause_phrase(worst)}")
    message += f" Fixing them all saves {duration(saving)}." if (saving := stakes.saving(CULPRITS)) else ""
    is_heavy = worst.cause == "compute" and "host" not in (stragglers.shared or "")
    advice = "Give that pipeline stage fewer layers." if is_heavy else NEXT_STEPS[worst.cause]
    yield stakes.finding(FindingCode.STRAGGLER, message, stakes.delay_ns, advice, cost_ns=views.totals.delay_ns)


def _cost_phrase(stakes: Stakes, ns: int, by_step: Array) -> str:
    """A fault of a few steps is told by what it cost in them, and a lasting one by what it costs a step."""
    run, steps = stakes.costs.scenarios.run, notable_steps(by_step[:-1])
    if stakes.step.duration_ns:
        own = np.flatnonzero(stakes.basis.steps)
        hit = int(np.count_nonzero(np.isin(own, steps)))
        return with_share(stakes.step, ns) + f", mostly in {hit:,} of {len(own):,} steps" * (
            hit < len(own) and bool(stakes.step.unit)
        )
    return (
        duration(ns)
        + ", once," * (len(steps) == 1 < run.step_count)
        + steps_phrase([*map(run.step_number, steps.tolist())], run.step_count)
    )


def _imbalance(views: Views) -> Finding:
    costs, stragglers = views.totals.costs, views.totals.document.stragglers
    named, replayed = costs.scenarios.named, bool(stragglers.imbalance_ns)
    assert named
    by_step = costs.savings.by_change[BALANCED] if replayed else costs.by_step(named.delays)
    stakes = views.of(by_step)
    cost = (stakes.saving(BALANCED) or 0) if replayed else stakes.delay_ns
    message = (
        f"Load imbalance costs {_cost_phrase(stakes, cost, by_step)}: "
        "compute varies over many ranks, which wait for the busiest."
    )
    for worst in costs.culprits[:1]:
        if (saving := stakes.saving(worst.key)) is not None:
            fixed = saving_phrase(saving, worst.culprit.caveat)
            message += f" No one rank is at fault: fixing the worst, {culprit_name(worst.culprit)}, saves {fixed}."
    return stakes.finding(
        FindingCode.STRAGGLER if stragglers.culprits else FindingCode.IMBALANCE,
        message,
        cost,
        "Give the ranks equal work in each step: pack or sort sequences by length, or balance the tokens.",
    )


def _straggler(stakes: Stakes, blamed: Blamed) -> Finding:
    culprit, cost = blamed.culprit, stakes.cost_ns(blamed.delays)
    costs = _cost_phrase(stakes, cost, stakes.costs.by_step(blamed.delays))
    message = sentence(f"{culprit_name(culprit)} costs {costs}: {cause_phrase(culprit)}")
    if (saving := stakes.saving(blamed.key)) is not None:
        message += f" Fixing it saves {saving_phrase(saving, culprit.caveat)}{_why_unlike(stakes, cost, saving)}."
    next_step = NEXT_STEPS["network" if culprit.rule == "late_exit" else culprit.cause]
    return stakes.finding(FindingCode.STRAGGLER, message, cost, next_step, cost_ns=culprit.cost_ns)


def _why_unlike(stakes: Stakes, cost_ns: int, saving_ns: int) -> str:
    if saving_ns > CLEARLY_MORE * cost_ns:
        return ", counting its smaller delays too"
    if saving_ns >= _ABOUT_AS_MUCH * cost_ns:
        return ""
    together = stakes.saving(CULPRITS)
    if together and _ABOUT_AS_MUCH * together > saving_ns:
        return f" alone, and fixing all culprits {duration(together)}"
    if stakes.host_sets_pace(saving_ns):
        return ", since the hosts would then set the pace"
    return ", since other delays would take its place"


def unexplained(document: Document) -> list[Postmortem]:
    return [postmortem for postmortem in document.postmortems if postmortem.slow and not postmortem.culprit]


def excess_ns(postmortem: Postmortem) -> int:
    return postmortem.duration_ns - (postmortem.typical_ns or 0)


def slow_steps(totals: Stakes) -> Iterator[Finding]:
    if slow := unexplained(totals.document):
        cost, others = sum(map(excess_ns, slow)), [own.step for own in slow[1:] if own.step is not None]
        message = slow[0].verdict + (
            f" With step {number_list(others)}, slow steps cost {duration(cost)}." if others else ""
        )
        advice = f"Run `commscope explain --step {slow[0].step}`."
        yield totals.finding(FindingCode.SLOW_STEP, message, cost, advice, phase=slow[0].phase)
