"""What the device waited for while it idled."""

from collections.abc import Iterator, Sequence

from commscope.analysis.findings.stakes import MUCH, matters
from commscope.model.codes import FindingCode, NoteCode
from commscope.model.host_spans import BACKWARD_NODE
from commscope.model.notes import find_note
from commscope.result.per_step import PerStep
from commscope.result.phrases import NEXT_STEPS, short_source
from commscope.result.schema import Document, Finding, IdleSpan, WhyIdle
from commscope.result.units import duration, plural, shorten

_MOSTLY = 0.5  # of the time that the device waited for its host
_MOST_NAMED = 3  # spans; more would not fit the screen
_NAME_LENGTH = 60  # likewise
_STALLS = (FindingCode.SLOW_STEP, FindingCode.EXPOSED_H2D, FindingCode.EXPOSED_D2H)


def idle_findings(document: Document, found: Sequence[Finding]) -> Iterator[Finding]:
    """Less the stalls that the findings so far account for."""
    why, pace, ranks = document.why_idle, PerStep.of(document, "idle_ns"), len(document.ranks)
    if why is None:
        return
    culprits = document.stragglers.culprits
    stalls = sum(finding.cost_ns or 0 for finding in found if finding.code in _STALLS)
    stalls = max(stalls - (document.summary.exposed_copy_ns or 0), 0)
    stalls += sum(c.cost_ns for c in culprits if c.cause == "host") // ranks
    if matters(document, why.host_ns - stalls, MUCH):
        yield _late_host(document, why, why.host_ns - stalls)
    has_queue = not find_note(document.notes, NoteCode.CPU_RUN)
    if has_queue and matters(document, why.queued_ns, MUCH) and all(c.cause != "device" for c in culprits):
        yield Finding(
            code=FindingCode.QUEUED_WORK.value,
            message=f"The device is idle for {pace.share(why.queued_ns)} although its next work has been launched. "
            "The host is not late: another process has the device, or the trace lacks the work that ran then.",
            cost_ns=why.queued_ns,
            next_step=NEXT_STEPS["device"],
        )
    if matters(document, unknown := why.unknown_ns - max(stalls - why.host_ns, 0), MUCH):
        yield Finding(
            code=FindingCode.IDLE.value,
            message=f"The device is idle for {pace.share(unknown)}. Why is unknown: its next work has no launch event.",
            cost_ns=unknown,
            next_step="Record the host's launches too, as `commscope record` does.",
        )


def _late_host(document: Document, why: WhyIdle, cost: int) -> Finding:
    pace = PerStep.of(document, "idle_ns")
    stalled = why.stall_ns > _MOSTLY * why.host_ns
    count, ns = (why.stalls, why.stall_ns) if stalled else (why.gaps - why.stalls, why.host_ns - why.stall_ns)
    gaps = plural(max(round(count / (pace.steps or 1)), 1), "stall" if stalled else "launch gap")
    message = f"The device waits for its host for {pace.share(why.host_ns)}, mostly in {gaps} of about "
    message += f"{duration(ns / max(count, 1e-9))}."
    if named := why.causes[:_MOST_NAMED]:
        spans = (f"{span_phrase(span, span is named[0])} for {pace.bare(span.idle_ns)}" for span in named)
        message += f" The host is then in {', '.join(spans)}."
    elif not why.spans:
        message += " No host span shows what it does then."
    if faster := next((row.saving_ns for row in document.what_if if row.scenario == "host=2x"), None):
        message += f" A host twice as fast saves {pace.bare(faster)}."
    # `record` samples the functions of any long step. Only full stacks hold built-ins and modules too.
    if any(span.kind == "python" and span.name.startswith(("<built-in ", "nn.Module: ")) for span in why.spans):
        message += " Recording Python stacks slows the host, so check without them."
    advice = (
        "Take that work out of the step, or move it to another thread or process."
        if stalled
        else "Launch fewer, larger kernels: use CUDA graphs, torch.compile or fused operators."
    )
    return Finding(code=FindingCode.IDLE.value, message=message, cost_ns=cost, next_step=advice)


def span_phrase(span: IdleSpan, with_source: bool) -> str:
    name = span.name.removeprefix(BACKWARD_NODE).removeprefix("torch::autograd::")
    name = "…" + name[1 - _NAME_LENGTH :] if span.kind == "python" and len(name) > _NAME_LENGTH else name
    where = span.source if span.kind != "python" and with_source else None
    return shorten(name, _NAME_LENGTH) + (f" ({short_source(where)})" if where else "")
