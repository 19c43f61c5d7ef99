"""Who holds up the others, and the slow steps that nobody can be shown to have caused."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from commscope.analysis.blame.describe import STAGE
from commscope.analysis.detail import examples
from commscope.analysis.diagnoses.experts import HOT_LOAD
from commscope.analysis.findings.claim import Claim
from commscope.analysis.findings.stakes import BALANCED, Blamed, Stakes, Views
from commscope.analysis.metrics.basis import notable_steps
from commscope.analysis.whatif.scenarios import CULPRITS
from commscope.columnar.groupby import Array
from commscope.model.codes import FindingCode, NoteCode
from commscope.model.notes import find_note
from commscope.result.phrases import (
    CLEARLY_MORE,
    cause_phrase,
    culprit_name,
    ranks_phrase,
    saving_phrase,
    sentence,
    steps_phrase,
    with_share,
)
from commscope.result.schema import Culprit, Document, Evidence, FindingEvidence, Postmortem
from commscope.result.units import duration, number_list

_MOST_STRAGGLERS = 3  # more would crowd out the other findings

_ABOUT_AS_MUCH = 0.5  # a saving under this share of a cost needs explaining


def culprits(views: Views) -> Iterator[Claim]:
    """Culprits that take turns, or that have a host or a stage in common, are one problem and one finding."""
    document, costs = views.totals.document, views.totals.costs
    stragglers, culprits = document.stragglers, [own for own in costs.culprits if own.culprit.rule != "hot_expert"]
    if views.totals.is_imbalance:
        if culprits or not (document.experts and (document.experts.imbalance or 0) >= HOT_LOAD):
            yield _imbalance(views)
    elif culprits and (stragglers.pattern == "rotating" or stragglers.shared):
        yield _together(views, culprits[0])
    else:
        yield from (_straggler(views, own) for own in culprits[:_MOST_STRAGGLERS])


def _shown(items: list[Evidence], rank: int | None) -> list[FindingEvidence]:
    return [FindingEvidence(name=item.name, rank=rank, steps=item.step_numbers, ns=item.time_ns) for item in items]


def culprit_evidence(culprit: Culprit) -> list[FindingEvidence]:
    """With nothing to explain it, the others' wait still shows that it is late."""
    late = FindingEvidence(name="time that others waited", rank=culprit.rank, steps=culprit.steps, ns=culprit.cost_ns)
    return _shown(culprit.evidence, culprit.rank) or [late]


def _cost_phrase(stakes: Stakes, ns: int, steps: Array) -> str:
    """A fault of a few steps is told by what it cost in them, and a lasting one by what it costs a step."""
    run = stakes.costs.scenarios.run
    if stakes.step.duration_ns:
        own = np.flatnonzero(stakes.basis.steps)
        hit = int(np.count_nonzero(np.isin(own, steps)))
        mostly = f", mostly in {hit:,} of {len(own):,} steps" * (hit < len(own) and bool(stakes.step.unit))
        return with_share(stakes.step, ns) + mostly
    once = ", once," * (len(steps) == 1 < run.step_count)
    return duration(ns) + once + steps_phrase([*map(run.step_number, steps.tolist())], run.step_count)


def _together(views: Views, blamed: Blamed) -> Claim:
    stragglers, costs = views.totals.document.stragglers, views.totals.costs
    named, takes_turns = costs.scenarios.named, stragglers.pattern == "rotating"
    assert named
    # The critical path may be lost at a rank with no trace, and then holds less than the worst of them costs.
    delays, worst = max(named.delays, blamed.delays, key=lambda own: own.cost_ns.sum()), blamed.culprit
    stakes = views.of(costs.by_step(delays))
    ranks = [int(costs.scenarios.run.ranks[origin]) for origin in named.main_origins if origin >= 0]
    who = ranks_phrase(ranks) if ranks else "several routes"
    who += f", which share {stragglers.shared}," if stragglers.shared else ""
    cost, saving = _cost_phrase(stakes, stakes.cost_ns(delays), named.steps_of(delays)), stakes.saving(CULPRITS)
    beyond = ", counting their other delays too" * ((saving or 0) > CLEARLY_MORE * stakes.cost_ns(delays))
    late = f"the ranks of one pipeline stage ({number_list(ranks, 4)})" if stragglers.shared == STAGE else who
    return Claim(
        FindingCode.STRAGGLER,
        stakes,
        f"{who} {'take turns holding up the others, for' if takes_turns else 'cost'} {cost}",
        stakes.cost_ns(delays),
        culprit_evidence(worst),
        worst.next_step,
        remarks=[
            sentence(f"the worst is {culprit_name(worst)}: {cause_phrase(worst)}"),
            "" if saving is None else f"Fixing them all saves {saving_phrase(saving, worst.caveat)}{beyond}.",
        ],
        saving_ns=saving,
        headline="a different rank is late from step to step" if takes_turns else f"{late} hold up the others",
        run_cost_ns=int(delays.cost_ns.sum()),
        example=_wait_for(stakes, worst),
    )


def _imbalance(views: Views) -> Claim:
    costs, stragglers = views.totals.costs, views.totals.document.stragglers
    named, replayed, run = costs.scenarios.named, bool(stragglers.imbalance_ns), costs.scenarios.run
    assert named
    by_step = costs.savings.by_change[BALANCED] if replayed else costs.by_step(named.delays)
    stakes, remarks = views.of(by_step), []
    cost = (stakes.saving(BALANCED) or 0) if replayed else stakes.delay_ns
    for worst in costs.culprits[:1]:
        if (saving := stakes.saving(worst.key)) is not None:
            fixed = saving_phrase(saving, worst.culprit.caveat)
            remarks.append(f"No one rank is at fault: fixing the worst, {culprit_name(worst.culprit)}, saves {fixed}.")
    even = "give the ranks equal work in each step: pack or sort sequences by length, or balance the tokens"
    return Claim(
        FindingCode.STRAGGLER if stragglers.culprits else FindingCode.IMBALANCE,
        stakes,
        f"load imbalance costs {_cost_phrase(stakes, cost, notable_steps(by_step[:-1]))}: "
        "compute time varies between the ranks, which wait for the slowest",
        cost,
        [stakes.shown("compute beyond the mean rank's", cost)],
        sentence(f"give each rank cores of its own, and {even}" if run.on_cpu else even),
        remarks=remarks,
        saving_ns=cost if replayed else None,
        headline="ranks wait for each other because their compute time is uneven",
        example=stakes.example(examples.waits),
    )


def _straggler(views: Views, blamed: Blamed) -> Claim:
    stakes, culprit, named = (
        views.of(views.totals.costs.by_step(blamed.delays)),
        blamed.culprit,
        views.totals.costs.scenarios.named,
    )
    assert named
    cost, saving = stakes.cost_ns(blamed.delays), stakes.saving(blamed.key)
    fix = (
        ""
        if saving is None
        else f"Fixing it saves {saving_phrase(saving, culprit.caveat)}{_why_unlike(stakes, cost, saving)}."
    )
    return Claim(
        FindingCode.STRAGGLER,
        stakes,
        f"{culprit_name(culprit)} costs {_cost_phrase(stakes, cost, named.steps_of(blamed.delays))}: "
        f"{cause_phrase(culprit)}",
        cost,
        culprit_evidence(culprit),
        culprit.next_step,
        remarks=[fix],
        saving_ns=saving,
        headline=_holds_up(stakes, culprit),
        run_cost_ns=culprit.cost_ns,
        example=_wait_for(stakes, culprit),
    )


def _wait_for(stakes: Stakes, culprit: Culprit) -> examples.Example | None:
    """Where only communication was recorded, no step is drawn to show it in."""
    if culprit.rank is None or stakes.costs.scenarios.run.exposed_ranks:
        return None
    return stakes.example(partial(examples.waits_for, culprit.rank))


def _holds_up(stakes: Stakes, culprit: Culprit) -> str:
    document, name = stakes.document, culprit_name(culprit)
    when = "" if stakes.step.duration_ns else steps_phrase(culprit.steps, len(document.steps))
    if culprit.rule == "beside_copy":
        return f"a copy slows the transfers of {name}{when}"
    if culprit.rank is None and culprit.cause == "unknown":
        return f"the waits{when} lead to {name.rstrip(',')}"
    if find_note(document.notes, NoteCode.UNEXPLAINED_IDLING):
        return f"the waits{when} lead to {name}, which sits idle"
    return f"{name} {'slows the job' if culprit.rank is None else 'holds up the others'}{when}"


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


def slow_steps(totals: Stakes) -> Iterator[Claim]:
    if slow := unexplained(totals.document):
        cost, others = sum(map(excess_ns, slow)), [own.step for own in slow[1:] if own.step is not None]
        yield Claim(
            FindingCode.SLOW_STEP,
            totals,
            slow[0].verdict.removesuffix("."),
            cost,
            [FindingEvidence(name="time beyond a typical step", steps=[own.step], ns=excess_ns(own)) for own in slow],
            f"Run `commscope explain --step {slow[0].step}`.",
            remarks=[f"With step {number_list(others)}, slow steps cost {duration(cost)}."] * bool(others),
            phase=slow[0].phase,
        )
