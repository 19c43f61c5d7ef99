"""Findings about a server: ranks with larger batches, and KV copies between devices."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from msgspec.structs import replace

from commscope.analysis.detail import examples
from commscope.analysis.diagnoses.serving.kv_traffic import kv_traffic
from commscope.analysis.findings.claim import Because, Claim
from commscope.analysis.findings.stakes import WORTH_FLAGGING, WORTH_SAYING, Stakes, Views, matters_to_run
from commscope.analysis.metrics.basis import Basis
from commscope.analysis.reduce.copy_tables import SMALL_COPY_BYTES, KvCopies
from commscope.columnar.groupby import Array, distinct, sum_by
from commscope.model.codes import FindingCode
from commscope.model.vocabulary import P2P
from commscope.result.phase_names import SERVING
from commscope.result.phrases import ranks_phrase, steps_phrase, with_share
from commscope.result.schema import FindingEvidence, KvTraffic
from commscope.result.units import bandwidth, duration, size

_MOST_RANKS_SHOWN = 3  # as evidence
_KV_COPIES = "KV copies between devices"


def batch_wait_ns(stakes: Stakes) -> int:
    """In the mean step, if it is worth a finding."""
    waits = stakes.costs.batch_waits
    cost = round(stakes.basis.of_job(waits.step_index, waits.cost_ns))
    return cost * stakes.matters(cost, WORTH_SAYING)


def uneven_batches(stakes: Stakes) -> Iterator[Claim]:
    if not (cost := batch_wait_ns(stakes)):
        return
    run, waits = stakes.costs.scenarios.run, stakes.costs.batch_waits
    waits = waits.take((stakes.basis.steps[waits.step_index] > 0) & (waits.cost_ns > 0))
    by_rank = sum_by(waits.rank_index, waits.cost_ns, len(run.ranks))
    late = np.argsort(-by_rank, kind="stable")[: np.count_nonzero(by_rank)].tolist()
    who = ranks_phrase(run.ranks[late].tolist())
    who = f"one of {who}" if late[1:] else who
    prefilling = waits.cost_ns[waits.prefills > 0].sum() / waits.cost_ns.sum()
    evidence = [
        FindingEvidence(
            name="compute beyond that of the ranks that waited",
            rank=int(run.ranks[rank_index]),
            steps=[*map(run.step_number, distinct(own.step_index).tolist())],
            ns=int(own.extra_compute_ns.sum()),
        )
        for rank_index in late[:_MOST_RANKS_SHOWN]
        for own in [waits.take(waits.rank_index == rank_index)]
    ]
    apart = "Run prefills on servers of their own, or in smaller chunks, so that a decode waits less for each."
    claim = Claim(
        FindingCode.UNEVEN_BATCHES,
        stakes,
        f"the ranks that wait longest lose {with_share(stakes.step, cost)} to {who}",
        cost,
        evidence,
        "Spread the requests more evenly over the data-parallel ranks.",
        because=[
            Because("it prefills while they decode", float(prefilling), apart),
            Because("its batch is larger than theirs", 1),
        ],
        example=stakes.example(partial(examples.waits_for_batch, int(run.ranks[late[0]]))),
    )
    what = "prefills while its peers decode" if claim.explanation is claim.because[0] else "has a larger batch"
    yield replace(claim, headline=f"the others wait because {who} {what}")


def _peer_copies(stakes: Stakes) -> tuple[KvCopies, Array]:
    """And each row's step."""
    own, kv = stakes.costs.scenarios.run.by_rank_step, stakes.costs.scenarios.run.tables.kv
    kv = kv.take((kv.direction == P2P) & own.has_exposure[kv.rank_step])
    return kv, own.step_index[kv.rank_step]


def kv_transfer_ns(stakes: Stakes) -> int:
    """Exposed in the mean step."""
    copies, step_index = _peer_copies(stakes)
    return round(stakes.basis.of_ranks(step_index, copies.exposed_ns))


def kv_transfers(views: Views) -> Iterator[Claim]:
    """For each phase that has them in most steps, and as one total for all the others."""
    totals, run = views.totals, views.totals.costs.scenarios.run
    copies, step_index = _peer_copies(totals)
    if not len(copies):
        return
    by_step = sum_by(step_index % (run.step_count + 1), copies.exposed_ns, run.step_count + 1)
    rest = np.ones(len(copies), bool)
    for stakes in views.phases:
        if stakes.step.phase in SERVING and stakes.basis.lasts(by_step):
            own, exposed = stakes.basis.steps[step_index] > 0, kv_transfer_ns(stakes)
            rest &= ~own
            if stakes.matters(exposed, WORTH_FLAGGING):
                traffic, shown = kv_traffic(run, copies.take(own)), stakes.shown(_KV_COPIES, exposed)
                yield _kv_claim(stakes, traffic, exposed, with_share(stakes.step, exposed), shown, by_step)
    copies, step_index = copies.take(rest), step_index[rest]
    # Each step is of its own mean rank, since another server's ranks have no part in it.
    exposed = round(Basis.each_step(run).of_ranks(step_index, copies.exposed_ns))
    if matters_to_run(totals.document, exposed, WORTH_SAYING):
        steps = [*map(run.step_number, distinct(step_index[step_index >= 0]).tolist())]
        when = [steps_phrase(steps, run.step_count), " while no iteration runs" * bool(np.any(step_index < 0))]
        amount = f"{duration(exposed)} in all" + "," * any(when) + " and".join(filter(None, when))
        shown = FindingEvidence(name=_KV_COPIES, steps=steps, ns=exposed)
        by_step = sum_by(step_index, copies.exposed_ns, run.step_count + 1)
        yield _kv_claim(totals, kv_traffic(run, copies), exposed, amount, shown, by_step)


def _kv_claim(
    stakes: Stakes, traffic: KvTraffic, exposed_ns: int, amount: str, shown: FindingEvidence, by_step: Array
) -> Claim:
    each = (traffic.bytes or 0) / traffic.count  # a peer copy with no size is never taken for one
    moved = f"A rank moves {size(traffic.bytes)} at {bandwidth(traffic.gb_s)}, in copies of {size(each)} on average."
    return Claim(
        FindingCode.KV_TRANSFER,
        stakes,
        f"{_KV_COPIES} are exposed for {amount}",
        exposed_ns,
        [shown],
        "Copies so small do not fill a link: use larger KV blocks, or a layout that keeps a block's layers together."
        if each < SMALL_COPY_BYTES
        else "Compare that rate with the link's, and move the cache beside compute, layer by layer.",
        remarks=[moved],
        example=examples.Example(examples.kv_copies, stakes.basis.steps * by_step > 0),
    )
