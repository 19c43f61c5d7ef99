"""Findings about links, experts, copies and message sizes."""

from collections.abc import Iterator

from commscope.analysis.diagnoses.copies import exposed_copies_ns
from commscope.analysis.diagnoses.experts import HOT_LOAD, imbalance_cost_ns
from commscope.analysis.findings.stakes import WORTH_FLAGGING, WORTH_SAYING, Stakes, Views, matters_to_run
from commscope.analysis.join.run_tables import ratio
from commscope.analysis.whatif.scenarios import REFERENCE
from commscope.model.codes import FindingCode
from commscope.result.phrases import NEXT_STEPS, ranks_phrase, sentence, with_share
from commscope.result.schema import Copies, Finding
from commscope.result.units import bandwidth, plural, size

_COPY_DIRECTIONS = {
    "h2d": (FindingCode.EXPOSED_H2D, "host-to-device"),
    "d2h": (FindingCode.EXPOSED_D2H, "device-to-host"),
}
_SUBMISSION_NS = 30_000  # the most that one more copy costs a host; it spends a longer pause on something else
_WIDE_GAP = 1.5  # a collective beside compute is somewhat slower than in a benchmark
_COPY_LIMITS = {
    "link": ("they run back to back, so the link is the limit", "Load earlier, beside compute, or load fewer bytes."),
    "small_copies": ("they are too small to fill the link", "Batch them into copies of a megabyte or more."),
    "submission": ("the host submits them too slowly", "Queue the copies ahead, without waiting for each."),
    "pageable": ("they use pageable memory", "Use pinned memory, so that they can run beside compute."),
}


def slow_links(views: Views) -> Iterator[Finding]:
    document, costs = views.totals.document, views.totals.costs
    slow = [
        path
        for path in (document.topology.slow if document.topology else ())
        if matters_to_run(document, path.cost_ns, WORTH_FLAGGING)
    ]
    if slow:
        worst, more = slow[0], f", and {plural(len(slow) - 1, 'other route')} too" if slow[1:] else ""
        message = (
            f"{worst.name} ({ranks_phrase(worst.ranks)}) is {worst.factor:.1f} times slower than the same transfers"
        )
        # The profiler's own figures for a link are of no step.
        by_step = next((own for path, own in costs.routes if path == worst), None)
        stakes = views.totals if by_step is None else views.of(by_step)
        cost = worst.cost_ns if by_step is None else float(stakes.basis.steps @ by_step)
        message = f"{sentence(f'{message} elsewhere{more}')} Its transfers take {with_share(stakes.step, cost)} longer."
        yield stakes.finding(FindingCode.SLOW_LINK, message, cost, NEXT_STEPS["network"], cost_ns=worst.cost_ns)


def below_reference(stakes: Stakes) -> Iterator[Finding]:
    gaps = stakes.costs.reference.gaps(stakes.basis) if stakes.costs.reference else []
    wide = [gap for gap in gaps if gap.reference_gb_s >= _WIDE_GAP * gap.busbw_gb_s]
    if not wide or not stakes.matters(wide[0].lost_ns, WORTH_FLAGGING):
        return
    worst, saving = wide[0], stakes.saving(REFERENCE)
    message = (
        f"{worst.op} runs at {bandwidth(worst.busbw_gb_s)}, where the benchmark gives "
        f"{bandwidth(worst.reference_gb_s)} at the same sizes and ranks."
    )
    message += "".join(f" {gap.op} is slow too." for gap in wide[1:2])
    if saving is not None:
        bound = "at most " * bool(stakes.costs.reference and stakes.costs.reference.caveat(stakes.costs.scenarios))
        message += f" The benchmark's speed saves {bound + with_share(stakes.step, saving) if saving else 'nothing'}."
    yield stakes.finding(
        FindingCode.BELOW_REFERENCE,
        message,
        worst.lost_ns if saving is None else saving,
        "Rerun the benchmark on this job's own hosts and with its settings, to find the slow link.",
    )


def experts(stakes: Stakes) -> Iterator[Finding]:
    experts, costs = stakes.document.experts, stakes.costs
    if experts and (experts.imbalance or 0) >= HOT_LOAD:
        basis = "what it receives in all-to-all" if experts.imbalance_basis == "split_sizes" else "its expert compute"
        where = (
            f"Hot: {ranks_phrase(experts.hot_ranks)}." if experts.hot_ranks else "The busiest rank changes over time."
        )
        message = f"Load is uneven: by {basis}, the busiest rank has {experts.imbalance:.2f} times the mean. {where}"
        hot = (stakes.cost_ns(own.delays) for own in costs.culprits if own.culprit.rule == "hot_expert")
        cost = max([imbalance_cost_ns(costs.scenarios.by_site, costs.loads, stakes.basis) or 0, *hot])
        message += f" The others wait {with_share(stakes.step, cost)} for that." if cost else ""
        advice = "Rebalance the router, or replicate or move the hot experts."
        yield stakes.finding(FindingCode.EXPERT_IMBALANCE, message, cost, advice)


def _stall_ns(row: Copies) -> int:
    """Exposed time, and where the host sets the pace, the idling between the copies."""
    pauses = (row.burst_ns or 0) - row.busy_ns if row.limit in ("submission", "small_copies") else 0
    most = row.count * _SUBMISSION_NS if row.limit == "small_copies" else pauses
    return (row.exposed_ns or 0) + max(min(pauses, most), 0)


def copy_costs(stakes: Stakes) -> Iterator[tuple[str, Copies, int, int]]:
    """For each direction that matters: its worst rank, its exposed time, and that with the pauses between copies."""
    for direction in _COPY_DIRECTIONS:
        rows = [row for row in stakes.document.copies if row.direction == direction]
        exposed = exposed_copies_ns(stakes.costs.scenarios.run, stakes.basis, direction)
        pauses = ratio(sum(map(_stall_ns, rows)), sum(row.exposed_ns or 0 for row in rows)) or 0
        cost = min(round(exposed * pauses), exposed + (stakes.step.idle_ns or 0))
        if stakes.matters(cost, WORTH_SAYING):
            yield direction, max(rows, key=_stall_ns), exposed, cost


def copies(stakes: Stakes) -> Iterator[Finding]:
    for direction, worst, exposed, cost in copy_costs(stakes):
        code, words = _COPY_DIRECTIONS[direction]
        why, advice = _COPY_LIMITS.get(worst.limit or "", ("", _COPY_LIMITS["link"][1]))
        rates = f" at {bandwidth(worst.busy_gb_s)} while busy and {bandwidth(worst.burst_gb_s)} over a burst"
        message = sentence(
            f"{words} copies are exposed for {with_share(stakes.step, exposed)}" + (f": {why}" if why else "")
        )
        message += f" In all, rank {worst.rank} moves {size(worst.bytes)}{rates}." if worst.bytes else ""
        if stakes.matters(exposed, WORTH_FLAGGING):
            yield stakes.finding(code, message, exposed, advice)
        if worst.limit == "small_copies":
            typical = size(worst.median_bytes)
            message = f"Rank {worst.rank} makes {worst.count:,} {words} copies in all, of typically {typical}."
            message += f" With the pauses to submit them, they cost {with_share(stakes.step, cost)}."
            yield stakes.finding(FindingCode.SMALL_COPIES, message, cost, advice)


def small_collectives(stakes: Stakes) -> Iterator[Finding]:
    """The latency that they pay, in the proportion that their operation is exposed."""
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
        if stakes.matters(cost, WORTH_SAYING):
            message = (
                f"{fit.too_small:,} {fit.op} calls in all are under {size(fit.half_rate_bytes)}, so are mostly latency."
            )
            message += f" That exposes about {with_share(stakes.step, cost)}."
            yield stakes.finding(FindingCode.SMALL_COLLECTIVES, message, cost, "Merge them into fewer, larger calls.")
