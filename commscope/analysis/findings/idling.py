"""Why the devices idle: the host had not launched their work, or they did not run what it had."""

from collections.abc import Iterator

from commscope.analysis.findings import next_steps
from commscope.analysis.findings.claim import Because, Claim
from commscope.analysis.findings.diagnoses import copy_costs
from commscope.analysis.findings.stakes import MUCH, WORTH_FLAGGING, Stakes
from commscope.analysis.findings.stragglers import excess_ns, unexplained
from commscope.analysis.whatif.scenarios import FASTER_HOST
from commscope.model.codes import FindingCode
from commscope.result.phrases import share_first, span_phrase, with_share
from commscope.result.schema import WhyIdle
from commscope.result.units import duration, plural

_MOSTLY = 0.5  # of the time that the device waited for its host
_ROUND = 0.05  # of a mean count; further from a whole number, it would not fit its time
_MOST_NAMED = 3  # spans; more would not fit the screen


def idle_claims(stakes: Stakes) -> Iterator[Claim]:
    """Only where much is left beside the stalls that other findings account for."""
    step, why, culprits = stakes.step, stakes.step.why_idle, stakes.costs.culprits
    if why is None:
        return
    stalls, has_queue = _other_stalls_ns(stakes), not stakes.costs.scenarios.run.on_cpu
    if stakes.matters(why.host_ns - stalls, MUCH):
        yield _late_host(stakes, why, why.host_ns - stalls)
    if has_queue and stakes.matters(why.queued_ns, MUCH) and all(own.culprit.cause != "device" for own in culprits):
        yield Claim(
            FindingCode.QUEUED_WORK,
            stakes,
            f"the device is idle for {with_share(step, why.queued_ns)} although its next work has been launched",
            why.queued_ns,
            [stakes.shown("idle time after the launch", why.queued_ns)],
            next_steps.check_sharing(stakes.marks),
            remarks=[
                "The trace does not show why: another process may have the device, or work may be missing from it."
            ],
            headline=f"the device is idle with work queued for {share_first(step, why.queued_ns)}",
        )
    if stakes.matters(why.unknown_ns - max(stalls - why.host_ns, 0), MUCH):
        yield Claim(
            FindingCode.IDLE,
            stakes,
            f"the device is idle for {with_share(step, why.unknown_ns)}",
            why.unknown_ns,
            [stakes.shown("idle time before work with no launch event", why.unknown_ns)],
            f"{next_steps.record_launches(stakes.marks)}.",
            remarks=["Why is unknown: its next work has no launch event."],
        )


def _other_stalls_ns(stakes: Stakes) -> float:
    """In slow steps, between copies, and on the hosts of culprits."""
    slow = sum(stakes.basis.steps[own.step_index] * excess_ns(own) for own in unexplained(stakes.document))
    hosts = sum(stakes.cost_ns(own.delays) for own in stakes.costs.culprits if own.culprit.cause == "host")
    copying = sum(stall for *_, exposed, stall in copy_costs(stakes) if stakes.matters(exposed, WORTH_FLAGGING))
    return float(max(slow + copying - (stakes.step.exposed_copy_ns or 0), 0) + hosts / len(stakes.document.ranks))


def _late_host(stakes: Stakes, why: WhyIdle, own_ns: float) -> Claim:
    stalled, named = why.stall_ns > _MOSTLY * why.host_ns, why.causes[:_MOST_NAMED]
    count, ns = (why.stalls, why.stall_ns) if stalled else (why.gaps - why.stalls, why.host_ns - why.stall_ns)
    noun = "stall" if stalled else "launch gap"
    gaps = plural(round(count), noun) if abs(count - round(count)) < _ROUND * count else f"{noun}s"
    spans = ", ".join(f"{span_phrase(span, span is named[0])} for {duration(span.idle_ns)}" for span in named)
    in_spans = Because(
        f"the host is then in {spans}",
        sum(span.idle_ns for span in named) / why.host_ns,
        "Take that work out of the step, or move it to another thread or process." if stalled else None,
        [stakes.shown(span.name, span.idle_ns) for span in named],
    )
    faster = stakes.saving(FASTER_HOST)
    # `record` samples the functions of any long step. Only full stacks hold built-ins and modules too.
    has_stacks = any(
        span.kind == "python" and span.name.startswith(("<built-in ", "nn.Module: ")) for span in why.spans
    )
    return Claim(
        FindingCode.IDLE,
        stakes,
        f"the device waits for its host for {with_share(stakes.step, why.host_ns)}",
        why.host_ns,
        [stakes.shown("idle time before the launch", why.host_ns)],
        "Find what the host does in those stalls, with annotations or a sampling profiler."
        if stalled
        else next_steps.launch_less(stakes.marks),
        because=[in_spans],
        remarks=[
            f"Most of the wait is in {gaps} of about {duration(ns / max(count, 1e-9))}.",
            f"A host twice as fast saves {duration(faster)}." if faster else "",
            "Recording Python stacks slows the host, so check without them." * has_stacks,
        ],
        saving_ns=own_ns,
        headline=f"the device waits for its host for {share_first(stakes.step, why.host_ns)}",
    )
