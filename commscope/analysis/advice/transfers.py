"""Levers on any calls: drop them, start them earlier, halve their bytes, or hide them."""

from functools import partial

import numpy as np
from msgspec.structs import replace

from commscope.analysis.advice.doubts import Assumption, Risk
from commscope.analysis.advice.passes import call_ns
from commscope.analysis.advice.proposal import Proposal, Situation
from commscope.analysis.advice.traits import Trait
from commscope.analysis.diagnoses.experts import exchanges
from commscope.analysis.joined_slice import JoinedSlice
from commscope.analysis.metrics.basis import Basis
from commscope.analysis.reduce.tables import Chore, Reason
from commscope.analysis.whatif.changes import Changes
from commscope.analysis.whatif.replay import Change
from commscope.analysis.whatif.scenarios import HIDE_COMM
from commscope.columnar.columns import Labels
from commscope.columnar.groupby import Array, run_starts, sum_by
from commscope.model.codes import FindingCode
from commscope.model.vocabulary import POINT_TO_POINT, RECV, SEND
from commscope.result.units import duration

_MOSTLY = 0.5  # of a site's time
_BYTES_DECIDE = 10  # times what any call costs; a shorter transfer may be mostly latency
_OFTEN = 0.2  # of the gaps between exchanges of tokens, and of the compute in them


def drop(situation: Situation, calls: Array) -> Proposal | None:
    copying = situation.host_step(situation.chores.of_kind(Chore.REGATHERING))[1]
    if not situation.matters(situation.exposed_ns(calls) + copying):
        return None
    copies, moved = f" Their copies take {duration(copying)}." * bool(copying), situation.moved(calls)
    return Proposal(
        f"{situation.describe(calls)}, to gather again what the forward pass had gathered.{copies}",
        calls=calls,
        change=partial(_not_gathered, situation.keys(calls)),
        drops_calls=True,
        values={"memory": f"up to {moved} more memory" if moved else "memory for the whole model"},
    )


def _not_gathered(calls: Array, changes: Changes) -> Change:
    change, chores = changes.without_calls(calls), changes.job.run.tables.chores
    copies = chores.take(chores.kind == Chore.REGATHERING)
    change.longer[copies.node] -= copies.ns
    return change


def prefetch(situation: Situation, calls: Array) -> Proposal | None:
    """Each call can then hide behind the compute since the one before. A CPU run has no stream to run it on."""
    if situation.on_cpu or not (situation.matters(situation.exposed_ns(calls)) and situation.is_unhidden(calls)):
        return None
    return Proposal(
        f"{situation.describe(calls)}: each begins only when its layer needs it.",
        calls=calls,
        change=partial(_prefetched, situation.keys(calls)),
    )


def _prefetched(calls: Array, changes: Changes) -> Change:
    tables = changes.job.run.tables
    rows, change = np.flatnonzero(changes.joined.calls.among(calls)), np.zeros(len(tables.comms))
    done = np.cumsum(tables.nodes.compute_ns)[tables.places.node[rows]]
    change[rows] = -np.diff(done, prepend=0).clip(min=0) * ~run_starts(tables.places.rank_step[rows])
    return changes.longer_transfers(change)


def halve(situation: Situation, calls: Array) -> Proposal | None:
    """Only what is known to be 32-bit floats."""
    calls = calls & situation.has(Trait.FLOAT)
    if not situation.matters(situation.exposed_ns(calls) / 2):
        return None
    flows = situation.flows
    each_ns = situation.a_step(flows.link_ns, calls) / situation.a_step(flows.count, calls)
    return Proposal(
        f"{situation.describe(calls)}, moving {situation.moved(calls) or 'data'} in 32-bit floats.",
        calls=calls,
        change=partial(Changes.faster, calls=situation.keys(calls), factor=2),
        assumes=Assumption.BYTES_DECIDE if each_ns < _BYTES_DECIDE * call_ns(situation.on_cpu) else None,
        alters_numerics=True,
        within=HIDE_COMM,
    )


def hide(situation: Situation, calls: Array) -> Proposal | None:
    if not (situation.matters(situation.exposed_ns(calls)) and situation.is_unhidden(calls)):
        return None
    return Proposal(
        f"{situation.describe(calls)}, with next to nothing beside them.",
        calls=calls,
        change=partial(Changes.faster, calls=situation.keys(calls), factor=np.inf),
        saving_ns=situation.step.compute_ns,  # which is all that they could hide behind
        risk=Risk.SLOWER_COMPUTE,
        within=HIDE_COMM,
    )


def split_batch(situation: Situation, calls: Array) -> Proposal | None:
    if not (proposal := hide(situation, calls)):
        return None
    gaps, repeats, compute_ns, between_ns = np.sum(situation.each(partial(_exchange_gaps, situation.basis)), axis=0)
    is_split = repeats > _OFTEN * gaps and between_ns > _OFTEN * compute_ns
    return None if is_split else replace(proposal, risk=Risk.SLOWER_HALVES)


def _exchange_gaps(basis: Basis, joined: JoinedSlice) -> Array:
    """The gaps between exchanges of tokens, and those between two of a kind; then the compute in each sort.

    One batch goes from dispatch to combine. Where halves take turns, compute lies between two dispatches too.
    """
    tables, exchange = joined.job.run.tables, exchanges(joined.job)
    rows = np.flatnonzero(exchange.test(("dispatch", "combine").__contains__))
    stage = Labels.of(site["stage"] for site in joined.sites.facts).codes[joined.sites.labels.codes[rows]]
    weights = basis.exposure[joined.job.run.by_comm.step_index[rows]] * ~run_starts(
        tables.places.rank_step[rows], stage
    )
    compute_ns = np.diff(np.cumsum(tables.nodes.compute_ns)[tables.places.node[rows]], prepend=0).clip(min=0)
    repeats = weights * ~run_starts(exchange.codes[rows])
    return np.array([weights.sum(), repeats.sum(), weights @ compute_ns, repeats @ compute_ns])


def hide_the_rest(situation: Situation, calls: Array) -> Proposal | None:
    return hide(situation, _most_blocking(situation, calls))


def split_the_rest(situation: Situation, calls: Array) -> Proposal | None:
    return split_batch(situation, _most_blocking(situation, calls))


def _most_blocking(situation: Situation, calls: Array) -> Array:
    """Those of the operation that blocks most."""
    flows, site = situation.flows, situation.flows.site.codes
    blocked = (
        flows.reasons_ns[:, [Reason.BLOCKING, Reason.HOST_BLOCKED, Reason.UNKNOWN]].sum(axis=1) * situation.weights
    )
    calls = calls & ~situation.has(Trait.GRADIENT)
    calls &= (np.bincount(site, blocked) > _MOSTLY * np.bincount(site, flows.comm_ns * situation.weights))[site]
    chosen: Array = calls & (flows.op == np.argmax(np.bincount(flows.op[calls], blocked[calls], 1)))
    return chosen


def _by_stage(calls: Array, basis: Basis, joined: JoinedSlice) -> Array:
    """By rank, in its mean step: these calls' number, their exposed time, and how many are sends."""
    job, run, rows = joined.job, joined.job.run, np.flatnonzero(joined.calls.among(calls))
    own, weights = (
        run.by_comm.rank_index[rows],
        basis.steps[run.by_comm.step_index[rows]] * run.by_comm.has_exposure[rows],
    )
    figures = (1, (run.tables.places.exposed_ns - job.start_skew_ns)[rows], run.tables.comms.op[rows] == SEND)
    return np.stack([sum_by(own, weights * figure, len(run.ranks)) for figure in figures])


def microbatches(situation: Situation, calls: Array) -> Proposal | None:
    """A pipeline fills and drains for as long as one micro-batch takes to pass its stages, so that time halves."""
    flows = situation.flows
    calls = calls & np.isin(flows.op, POINT_TO_POINT) & flows.role.test("pp".__eq__)
    if not situation.matters(situation.exposed_ns(calls)) or situation.run.lacks_ranks:
        return None
    # What the busiest stage waits is the bubble. What the others wait beyond that is imbalance, which stays.
    by_rank = np.sum(situation.each(partial(_by_stage, situation.keys(calls), situation.basis)), axis=0)
    if np.count_nonzero(by_rank[0]) <= 1:
        return None
    _, bubble, sends = by_rank[:, by_rank[0] > 0].min(axis=1).round(9)
    is_counted = sends >= 1 and "megatron" not in situation.marks and np.all(np.isin(flows.op[calls], (SEND, RECV)))
    each = f", with {sends:.0f} micro-batches" if is_counted else ""
    return Proposal(
        f"Even the busiest stage waits {situation.time(bubble)} for the others{each}.",
        FindingCode.PIPELINE_BUBBLE,
        calls=calls,
        saving_ns=round(bubble / 2 - (situation.step.idle_ns or 0) * situation.on_cpu),
        assumes=Assumption.HALF_THE_TIME,
        values={"doubled": f"{2 * sends:.0f}" if is_counted else "2 * n"},
    )


def balance_experts(situation: Situation, calls: Array) -> Proposal | None:
    experts = situation.experts
    if not experts or not experts.hot_ranks or not experts.imbalance_cost_ns:
        return None
    return Proposal(
        f"The busiest rank's experts get {experts.imbalance:.2f} times the mean load.",
        FindingCode.EXPERT_IMBALANCE,
        saving_ns=experts.imbalance_cost_ns,
        risk=Risk.MOVING_LOAD,
    )
