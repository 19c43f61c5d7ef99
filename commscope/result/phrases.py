"""Phrases about steps and culprits that findings, postmortems and reports share."""

from commscope.model.host_spans import BACKWARD_NODE
from commscope.model.kernels.classify import function_name
from commscope.result.schema import Culprit, Document, Evidence, Hop, IdleSpan, Phase, StageLoad
from commscope.result.units import duration, number_list, percent, plural, rank_list, shorten

_MOST_STEPS_LISTED = 3  # more are counted, to keep a sentence short

_SPAN_LENGTH = 60  # a longer name would not fit the screen
_LEAST_OUTSIDE = 0.001  # of the window; less would not show in a share
CLEARLY_MORE = 1.05  # times a cost; a saving above this needs explaining, and a replay is no more exact

NOTHING_TO_CHANGE = "No setting that commscope knows of would make the step noticeably shorter."

_SECOND_CAUSES = {
    "compute": "longer compute",
    "host": "waiting for its host",
    "copy": "copies",
    "network": "slow transfers",
    "device": "launched work that was kept waiting",
}
_RULES = {
    "hot_expert": "its experts are sent more tokens than its peers'",
    "more_work": "it is given more work than its peers",
    "beside_copy": "its transfers are slow while a copy runs beside them",
    "late_exit": "it stays in a collective long after the other members have left",
}
_CAUSES = {
    "compute": "its kernels run longer than its peers'",
    "host": "its device sits idle, waiting for its host",
    "device": "its work is launched in time but kept waiting, as on a shared GPU",
    "copy": "its copies take longer than its peers'",
    "network": "its transfers are slower than the same ones in other groups or steps",
    "unknown": "it arrives late, and its trace does not show why",
}

REASON_PHRASES = {
    "blocking": "nothing runs beside it",
    "outlasted": "the compute beside it ends first",
    "host_blocked": "the host waits for it",
    "host_busy": "the host has not launched the next kernel",
    "unknown": "the trace does not show why",
}


def per(step: Phase) -> str:
    """Such as ` a step`, with its leading space; or nothing, where figures are totals."""
    return step.unit and f" {step.unit}"


def step_share(step: Phase, ns: float) -> str:
    return percent(ns / step.duration_ns if step.duration_ns else None)


def with_share(step: Phase, ns: float) -> str:
    """Such as `10.0 ms a step (5.0%)`."""
    return duration(ns) + per(step) + (f" ({step_share(step, ns)})" if step.duration_ns else "")


def share_first(step: Phase, ns: float) -> str:
    """Such as `5.0% of a step (10.0 ms of 200 ms)`."""
    return f"{step_share(step, ns)} of {step.unit or 'the time'} ({duration(ns)} of {duration(step.duration_ns)})"


def phase_phrase(step: Phase) -> str:
    """Such as `8 eval steps of 6.00 ms`."""
    name, apart, what = step.unit.partition(" ")[2].partition(" with")
    several = name.replace("step", "steps", 1) if "step" in name else f"{name}s"
    return f"{step.steps:,} {name if step.steps == 1 else several} of {duration(step.duration_ns)}{apart}{what}"


def no_step_phrases(document: Document) -> list[str]:
    """The time that belongs to no step, as totals; but for start skew, which has a note."""
    outside, phrases = document.outside_steps, []
    rest = (outside.window_ns or 0) - outside.request_wait_ns
    if document.phases and rest >= _LEAST_OUTSIDE * (document.summary.window_ns or 0) > 0:
        exposed = f", {duration(outside.exposed_comm_ns)} of it exposed" * bool(outside.exposed_comm_ns)
        exposed += f", most in {outside.most_exposed_op}" * bool(exposed and outside.most_exposed_op)
        phrases.append(f"{duration(rest)} outside the marked steps{exposed}")
    return phrases + [f"{duration(outside.request_wait_ns)} waiting for requests"] * bool(outside.request_wait_ns)


def ranks_phrase(ranks: list[int]) -> str:
    """Short enough for a sentence."""
    return rank_list(ranks, most=4)


def in_group(op: str, group: str | None) -> str:
    """`all_reduce in group 4`; or for several that were taken together, `all_reduce in dp groups`."""
    return op if not group else f"{op} in {group}" if "groups" in group.split() else f"{op} in group {group}"


def site_label(where: str, stage: str | None, role: str | None, op: str, size: int | None, which: str | None) -> str:
    """Such as `layers.2, backward dp all_gather`, or `backward all_reduce, gradient bucket 5 of 5`."""
    what = [stage, role, "communication" if op == "unknown" else op, f"in groups of {size}" if size else None]
    return ", ".join(filter(None, (where, " ".join(filter(None, what)), which)))


def short_source(source: str) -> str:
    """The file and the line, with its folder unless that is a user's home."""
    parts = source.split("/")
    return "/".join(parts[-1 if parts[-3:-2] in (["home"], ["Users"]) else -2 :])


def span_phrase(span: IdleSpan, with_source: bool) -> str:
    name = span.name.removeprefix(BACKWARD_NODE).removeprefix("torch::autograd::")
    name = "…" + name[1 - _SPAN_LENGTH :] if span.kind == "python" and len(name) > _SPAN_LENGTH else name
    where = span.source if span.kind != "python" and with_source else None
    return shorten(name, _SPAN_LENGTH) + (f" ({short_source(where)})" if where else "")


def saving_phrase(saving_ns: int, caveat: str | None) -> str:
    return "nothing" if saving_ns <= 0 else f"{'at most ' * bool(caveat)}{duration(saving_ns)}"


def culprit_name(culprit: Culprit) -> str:
    if culprit.rank is not None:
        return f"rank {culprit.rank}" + (f" ({culprit.host})" if culprit.host else "")
    if culprit.rule == "beside_copy":
        return f"group {culprit.group or 'of all ranks'} ({ranks_phrase(culprit.suspects)})"
    if culprit.cause == "network":
        ranks = ranks_phrase(culprit.suspects)
        return f"a link in group {culprit.group} ({ranks})" if culprit.group else f"a link among {ranks}"
    if len(culprit.suspects) == 1:
        return f"rank {culprit.suspects[0]}, which has no trace,"
    return "a rank with no trace" + (f" (one of {number_list(culprit.suspects, 3)})" if culprit.suspects else "")


def evidence_phrase(evidence: Evidence, name_length: int = 48) -> str:
    name = shorten(function_name(evidence.name) if evidence.kind == "kernel" else evidence.name, name_length)
    where = "for" if evidence.kind == "transfer" else "on" if (evidence.reference or "").startswith("rank") else "in"
    took, usual = (duration((ns or 0) / evidence.steps) for ns in (evidence.time_ns, evidence.reference_ns))
    calls, usual_calls = (round((count or 0) / evidence.steps) for count in (evidence.calls, evidence.reference_calls))
    if calls != usual_calls or calls > 1:
        took += f" in {plural(calls, 'call')}"
        usual += f" in {usual_calls:,}" * (0 < usual_calls != calls)
    against = f" against {usual} {where} {evidence.reference}" if evidence.reference else ""
    mean = f", mean of {evidence.steps} steps" * (evidence.steps > 1)
    what = "launched work waited" if evidence.kind == "queued" else f"{name} took"
    return f"{what} {took}{against}{mean}"


def cause_phrase(culprit: Culprit) -> str:
    if culprit.rank is None and culprit.cause == "unknown":
        return "the waits cannot be followed further, so the cause is unknown; it may be the network"
    evidence = f" ({evidence_phrase(culprit.evidence[0])})" if culprit.evidence else ""
    if culprit.cause == "host" and not evidence:
        evidence = ", and no one span explains that"
    second = ""
    if culprit.second_cause:
        second = f"; {culprit.second_share:.0%} of its cost is {_SECOND_CAUSES[culprit.second_cause]} instead"
    return _RULES.get(culprit.rule or "", _CAUSES[culprit.cause]) + evidence + second


def hop_phrase(hop: Hop) -> str:
    where = in_group(hop.op, hop.group)
    more = f" and {hop.waiting - len(hop.waiting_ranks):,} more" if hop.waiting > len(hop.waiting_ranks) else ""
    waiting = ranks_phrase(hop.waiting_ranks) + more
    early = f", {duration(hop.before_step_ns)} of it before the step began"
    early *= hop.before_step_ns > (CLEARLY_MORE - 1) * hop.delay_ns
    return f"Rank {hop.late_rank} reached {where} last; {waiting} waited up to {duration(hop.delay_ns)}{early}."


def steps_phrase(steps: list[int | None], total: int) -> str:
    """With a leading space, or empty for a run of one step."""
    numbers = [step for step in steps if step is not None]
    if total < 2 or not numbers:
        return ""
    if len(numbers) <= _MOST_STEPS_LISTED:
        return f" in step{'s' * (len(numbers) > 1)} {number_list(numbers)}"
    return f" over all {total:,} steps" if len(numbers) == total else f" over {len(numbers):,} of {total:,} steps"


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + "."


def stage_ranks(stage: StageLoad) -> str:
    if stage.size > len(stage.ranks):
        return f"{stage.size:,} ranks from rank {stage.ranks[0]} on"
    return ranks_phrase(stage.ranks)
