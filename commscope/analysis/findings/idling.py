"""What the device waited for while it idled."""

from collections.abc import Iterator

from commscope.analysis.findings.diagnoses import copy_costs
from commscope.analysis.findings.stakes import MUCH, WORTH_FLAGGING, Stakes
from commscope.analysis.findings.stragglers import excess_ns, unexplained
from commscope.analysis.whatif.scenarios import FASTER_HOST
from commscope.model.codes import FindingCode, NoteCode
from commscope.model.notes import find_note
from commscope.result.phrases import NEXT_STEPS, span_phrase, with_share
from commscope.result.schema import Finding, WhyIdle
from commscope.result.units import duration, plural

_MOSTLY = 0.5  # of the time that the device waited for its host
_MOST_NAMED = 3  # spans; more would not fit the screen


def idle_findings(stakes: Stakes) -> Iterator[Finding]:
    """Only where much is left beside the stalls that other findings account for."""
    document, step, why = stakes.document, stakes.step, stakes.step.why_idle
    if why is None:
        return
    culprits, stalls = stakes.costs.culprits, _other_stalls_ns(stakes)
    if stakes.matters(why.host_ns - stalls, MUCH):
        yield _late_host(stakes, why)
    has_queue = not find_note(document.notes, NoteCode.CPU_RUN)
    if has_queue and stakes.matters(why.queued_ns, MUCH) and all(own.culprit.cause != "device" for own in culprits):
        yield stakes.finding(
            FindingCode.QUEUED_WORK,
            f"The device is idle for {with_share(step, why.queued_ns)} although its next work has been launched. "
            "The host is not late: another process has the device, or the trace lacks the work that ran then.",
            why.queued_ns,
            NEXT_STEPS["device"],
        )
    if stakes.matters(why.unknown_ns - max(stalls - why.host_ns, 0), MUCH):
        yield stakes.finding(
            FindingCode.IDLE,
            f"The device is idle for {with_share(step, why.unknown_ns)}. "
            "Why is unknown: its next work has no launch event.",
            why.unknown_ns,
            "Record the host's launches too, as `commscope record` does.",
        )


def _other_stalls_ns(stakes: Stakes) -> float:
    """In slow steps, between copies, and on the hosts of culprits."""
    slow = sum(stakes.basis.steps[own.step_index] * excess_ns(own) for own in unexplained(stakes.document))
    hosts = sum(stakes.cost_ns(own.delays) for own in stakes.costs.culprits if own.culprit.cause == "host")
    copying = sum(stall for *_, exposed, stall in copy_costs(stakes) if stakes.matters(exposed, WORTH_FLAGGING))
    return float(max(slow + copying - (stakes.step.exposed_copy_ns or 0), 0) + hosts / len(stakes.document.ranks))


def _late_host(stakes: Stakes, why: WhyIdle) -> Finding:
    stalled = why.stall_ns > _MOSTLY * why.host_ns
    count, ns = (why.stalls, why.stall_ns) if stalled else (why.gaps - why.stalls, why.host_ns - why.stall_ns)
    noun = "stall" if stalled else "launch gap"
    gaps = plural(round(count), noun) if count >= 1 else f"occasional {noun}s"
    message = f"The device waits for its host for {with_share(stakes.step, why.host_ns)}, mostly in {gaps} of about "
    message += f"{duration(ns / max(count, 1e-9))}."
    if named := why.causes[:_MOST_NAMED]:
        spans = (f"{span_phrase(span, span is named[0])} for {duration(span.idle_ns)}" for span in named)
        message += f" The host is then in {', '.join(spans)}."
    elif not why.spans:
        message += " No host span shows what it does then."
    if faster := stakes.saving(FASTER_HOST):
        message += f" A host twice as fast saves {duration(faster)}."
    if any(span.kind == "python" for span in why.spans):
        message += " Recording Python stacks slows the host, so check without them."
    advice = (
        "Take that work out of the step, or move it to another thread or process."
        if stalled
        else "Launch fewer, larger kernels: use CUDA graphs, torch.compile or fused operators."
    )
    return stakes.finding(FindingCode.IDLE, message, why.host_ns, advice)
