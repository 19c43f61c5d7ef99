"""Findings about links, experts, copies and message sizes."""

from collections.abc import Iterator
from functools import partial

from commscope.analysis.detail import examples
from commscope.analysis.diagnoses.copies import exposed_copies_ns, most_stalled, stall_ns
from commscope.analysis.diagnoses.experts import HOT_LOAD, imbalance_cost_ns
from commscope.analysis.diagnoses.topology import shows_latency
from commscope.analysis.findings import next_steps
from commscope.analysis.findings.claim import Because, Claim
from commscope.analysis.findings.stakes import WORTH_FLAGGING, WORTH_SAYING, Stakes, Views, matters_to_run
from commscope.analysis.findings.stragglers import culprit_evidence
from commscope.analysis.join.run_tables import ratio
from commscope.analysis.whatif.scenarios import HIDE_COMM, REFERENCE
from commscope.model.codes import FindingCode
from commscope.result.phase_names import SERVING
from commscope.result.phrases import culprit_name, ranks_phrase, share_first, with_share
from commscope.result.schema import Copies, FindingEvidence
from commscope.result.units import bandwidth, plural, size

_COPY_DIRECTIONS = {
    "h2d": (FindingCode.EXPOSED_H2D, "host-to-device"),
    "d2h": (FindingCode.EXPOSED_D2H, "device-to-host"),
}
_WIDE_GAP = 1.5  # a collective beside compute is somewhat slower than in a benchmark
_COPY_LIMITS = {
    "link": ("they run back to back, so the link is the limit", "Load earlier, beside compute, or load fewer bytes."),
    "small_copies": ("they are too small to fill the link", "Batch them into copies of a megabyte or more."),
    "submission": ("the host submits them too slowly", "Queue the copies ahead, without waiting for each."),
    "pageable": ("they use pageable memory", "Use pinned memory, so that they can run beside compute."),
}


def slow_links(views: Views) -> Iterator[Claim]:
    document, costs = views.totals.document, views.totals.costs
    slow = [
        path
        for path in (document.topology.slow if document.topology else ())
        if matters_to_run(document, path.cost_ns, WORTH_FLAGGING)
    ]
    if slow:
        worst, more = slow[0], f", and {plural(len(slow) - 1, 'other route')} too" if slow[1:] else ""
        # The profiler's own figures for a link are of no step.
        stakes, cost, example = views.totals, float(worst.cost_ns), None
        if (route := next((own for own in costs.routes if own.path == worst), None)) and costs.norms:
            stakes = views.of(route.by_step)
            cost = float(stakes.basis.steps @ route.by_step)
            example = stakes.example(partial(examples.slow_transfers, route.id, costs.norms))
        yield Claim(
            FindingCode.SLOW_LINK,
            stakes,
            f"{worst.name} ({ranks_phrase(worst.ranks)}) is {worst.factor:.1f} times slower than the same transfers "
            f"elsewhere{more}",
            cost,
            [FindingEvidence(name=f"extra time of transfers in {worst.name}", ns=worst.cost_ns)],
            next_steps.check_links(stakes.marks),
            remarks=[f"Its transfers take {with_share(stakes.step, cost)} longer."],
            run_cost_ns=worst.cost_ns,
            example=example,
        )


def below_reference(stakes: Stakes) -> Iterator[Claim]:
    gaps = stakes.costs.reference.gaps(stakes.basis) if stakes.costs.reference else []
    wide = [gap for gap in gaps if gap.reference_gb_s >= _WIDE_GAP * gap.busbw_gb_s]
    if not wide or not stakes.matters(wide[0].lost_ns, WORTH_FLAGGING):
        return
    worst, saving = wide[0], stakes.saving(REFERENCE)
    remarks = [f"{gap.op} is slow too." for gap in wide[1:2]]
    if saving is not None:
        bound = "at most " * bool(stakes.costs.reference and stakes.costs.reference.caveat(stakes.costs.scenarios))
        remarks.append(
            f"The benchmark's speed saves {bound + with_share(stakes.step, saving) if saving else 'nothing'}."
        )
    yield Claim(
        FindingCode.BELOW_REFERENCE,
        stakes,
        f"the {worst.op} calls run at {bandwidth(worst.busbw_gb_s)}, where the benchmark gives "
        f"{bandwidth(worst.reference_gb_s)} at the same sizes and ranks",
        worst.lost_ns if saving is None else saving,
        [stakes.shown(f"{gap.op} beyond the benchmark's time", gap.lost_ns) for gap in wide],
        "Rerun the benchmark on this job's own hosts and with its settings, to find the slow link.",
        remarks=remarks,
        saving_ns=saving,
        example=stakes.example(partial(examples.below_benchmark, worst.op, stakes.costs.curves)),
    )


def experts(stakes: Stakes) -> Iterator[Claim]:
    experts, costs = stakes.document.experts, stakes.costs
    if experts and (experts.imbalance or 0) >= HOT_LOAD:
        basis = "what it receives in all-to-all" if experts.imbalance_basis == "split_sizes" else "its expert compute"
        where = (
            f"Hot: {ranks_phrase(experts.hot_ranks)}." if experts.hot_ranks else "The busiest rank changes over time."
        )
        hot = [own for own in costs.culprits if own.culprit.rule == "hot_expert"]
        cost = imbalance_cost_ns(costs.scenarios.by_site, costs.loads, stakes.basis) or 0
        cost = max([cost, *(stakes.cost_ns(own.delays) for own in hot)])
        yield Claim(
            FindingCode.EXPERT_IMBALANCE,
            stakes,
            f"load is uneven: by {basis}, the busiest rank of an exchange has {experts.imbalance:.2f} times the mean",
            cost,
            [
                *(item for own in hot[:1] for item in culprit_evidence(own.culprit)),
                stakes.shown("waiting for the busiest rank", cost),
            ],
            next_steps.REBALANCE,
            remarks=[where, f"The others wait {with_share(stakes.step, cost)} for that." if cost else ""],
            headline=f"the others wait for the hot experts of {culprit_name(hot[0].culprit)}"
            if hot
            else "ranks wait for each other, partly because their experts' load is uneven" * stakes.is_imbalance,
            example=None if hot else stakes.example(partial(examples.waits_for_experts, experts.hot_ranks)),
        )


def copy_costs(stakes: Stakes) -> Iterator[tuple[str, Copies, int, int]]:
    """For each direction that matters: its worst rank, its exposed time, and that with the pauses between copies."""
    for direction in _COPY_DIRECTIONS:
        rows = [row for row in stakes.document.copies if row.direction == direction]
        exposed = exposed_copies_ns(stakes.costs.scenarios.run, stakes.basis, direction)
        pauses = ratio(sum(map(stall_ns, rows)), sum(row.exposed_ns or 0 for row in rows)) or 0
        cost = min(round(exposed * pauses), exposed + (stakes.step.idle_ns or 0))
        if stakes.matters(cost, WORTH_SAYING):
            yield direction, most_stalled(rows)[0], exposed, cost


def copies(stakes: Stakes) -> Iterator[Claim]:
    for direction, worst, exposed, cost in copy_costs(stakes):
        code, words = _COPY_DIRECTIONS[direction]
        why, advice = _COPY_LIMITS.get(worst.limit or "", ("", _COPY_LIMITS["link"][1]))
        rates = f" at {bandwidth(worst.busy_gb_s)} while busy and {bandwidth(worst.burst_gb_s)} over a burst"
        evidence = [FindingEvidence(name=f"{words} copies", rank=worst.rank, ns=worst.busy_ns)]
        if stakes.matters(exposed, WORTH_FLAGGING):
            yield Claim(
                code,
                stakes,
                f"{words} copies are exposed for {with_share(stakes.step, exposed)}",
                exposed,
                evidence,
                _COPY_LIMITS["link"][1],
                because=[Because(why, bool(why), advice)],
                remarks=[f"In all, rank {worst.rank} moves {size(worst.bytes)}{rates}." if worst.bytes else ""],
                headline=f"copies are exposed for {share_first(stakes.step, stakes.step.exposed_copy_ns or 0)}",
            )
        if worst.limit == "small_copies":
            yield Claim(
                FindingCode.SMALL_COPIES,
                stakes,
                f"rank {worst.rank} makes {worst.count:,} {words} copies in all, "
                f"of typically {size(worst.median_bytes)}",
                cost,
                evidence,
                advice,
                remarks=[f"With the pauses to submit them, they cost {with_share(stakes.step, cost)}."],
            )


def small_collectives(stakes: Stakes) -> Iterator[Claim]:
    """The latency that they pay, in the proportion that their operation is exposed. A server cannot merge them."""
    if stakes.step.phase in SERVING:
        return
    document = stakes.document
    exposed, whole = (
        {op.op: op.exposed_comm_ns or 0 for op in stakes.step.ops},
        {op.op: op.comm_ns for op in document.ops},
    )
    for fit in document.topology.fits if document.topology else ():
        members = min(fit.size or 1, len(document.ranks)) / len(document.ranks)
        cost = round(
            (fit.too_small or 0)
            * (fit.latency_ns or 0)
            * members
            * (ratio(exposed.get(fit.op), whole.get(fit.op)) or 0)
        )
        if stakes.matters(cost, WORTH_SAYING) and shows_latency(fit):
            yield Claim(
                FindingCode.SMALL_COLLECTIVES,
                stakes,
                f"{fit.too_small:,} {fit.op} calls in all are under {size(fit.half_rate_bytes)}, so are mostly latency",
                cost,
                [stakes.shown(f"latency of small {fit.op} calls", cost)],
                "Merge them into fewer, larger calls.",
                saving_ns=(hidden := stakes.saving(HIDE_COMM)) and min(hidden, cost),
                remarks=[f"That exposes about {with_share(stakes.step, cost)}."],
                example=stakes.example(partial(examples.small_calls, fit)),
            )
