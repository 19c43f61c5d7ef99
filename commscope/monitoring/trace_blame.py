"""What a window recorded during a slowdown says of it, beside the healthy window."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from commscope.base.errors import CommscopeError
from commscope.monitoring.log_blame import EXPLAINS
from commscope.monitoring.schema import Blame
from commscope.options.request import Request
from commscope.options.selection import Selection
from commscope.result.phrases import cause_phrase, culprit_name, in_group, sentence
from commscope.result.schema import Culprit, Document
from commscope.result.units import duration, rank_list

_SAME_BYTES = 1.05  # times those of the healthy window
_TEST_LINKS = "Test the bandwidth of each host's link, and check its error counters."


class Documents:
    """The usual analysis of some files, made once for as long as they stay the same."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._known: dict[Path, tuple[object, Document | None]] = {}

    def of(self, files: Sequence[Path], steps: Sequence[int] | None = None) -> Document | None:
        """None if there are none, or they cannot be read."""
        if not files:
            return None
        from commscope.pipeline.analyze import analyze_paths

        try:
            stamp = steps, [(path, path.stat().st_mtime_ns) for path in files]
            if self._known.get(files[0].parent, (None,))[0] != stamp:
                self._known[files[0].parent] = stamp, None
                request = replace(self._request, steps=Selection.parse(steps, "steps")) if steps else self._request
                self._known[files[0].parent] = stamp, analyze_paths(files, request).document
        except (CommscopeError, OSError):
            return None
        return self._known[files[0].parent][1]


def blame_window(slow: Document, healthy: Document | None, added_ns: float) -> Blame:
    """`added_ns` is what the slowdown adds to a step, by the log. What is named must have grown by half of that."""
    half_ns, step, base = EXPLAINS * added_ns, slow.lead, healthy.lead if healthy else None
    evidence = _comparison(slow, healthy) if healthy else ["No healthy trace is there to compare with."]
    if base and (step.duration_ns or 0) - (base.duration_ns or 0) < half_ns:
        message = "The cause is unknown: the steps in the trace are hardly slower than in the healthy one."
        return Blame(message=message, evidence=evidence)
    grown = [(_step_cost_ns(slow, own) - _same_cost_ns(healthy, own), own) for own in slow.stragglers.culprits]
    grown_ns, culprit = max(grown, key=lambda pair: pair[0], default=(0, None))
    # Slower transfers come before a culprit that nothing explains, but only if they cost more.
    transfers = _blame_transfers(slow, healthy, max(half_ns, grown_ns), evidence) if healthy else None
    if culprit and grown_ns >= half_ns and (culprit.evidence or not transfers):
        return Blame(
            message=sentence(f"{culprit_name(culprit)} is to blame: {cause_phrase(culprit)}"),
            rank=culprit.rank,
            host=culprit.host,
            cause=None if culprit.cause == "unknown" else culprit.cause,
            suspects=culprit.suspects if culprit.rank is None else [],
            function=next((own.name for own in culprit.evidence if own.kind == "host_span"), None),
            evidence=evidence,
            next_step=culprit.next_step,
        )
    shared = _blame_all(slow, healthy, half_ns, evidence) if healthy else None
    return (
        shared
        or transfers
        or Blame(message="The trace does not show which rank is to blame, or why.", evidence=evidence)
    )


def _step_cost_ns(document: Document, culprit: Culprit) -> float:
    """One that is late in few of the steps does not explain a lasting change."""
    steps = max(len(document.steps), 1)
    return culprit.cost_ns / steps * (2 * (len(culprit.steps) or steps) > steps)


def _same_cost_ns(healthy: Document | None, culprit: Culprit) -> float:
    same = [own for own in healthy.stragglers.culprits if own.rank == culprit.rank] if healthy else []
    return sum(_step_cost_ns(healthy, own) for own in same) if healthy else 0


def _blame_all(slow: Document, healthy: Document, half_ns: float, evidence: list[str]) -> Blame | None:
    """What has grown on all ranks alike, which one trace alone cannot show."""

    if (grown_ns := _grown_ns(slow, healthy, "compute_ns")) >= half_ns:
        message = f"No one rank stands out. Compute takes {_more(grown_ns)}, from more work or slower devices."
        return Blame(message=message, cause="compute", evidence=evidence)
    if (grown_ns := _grown_ns(slow, healthy, "exposed_copy_ns")) >= half_ns:
        message = f"No one rank stands out. Exposed copies take {_more(grown_ns)}."
        return Blame(message=message, cause="copy", evidence=evidence)
    now, before = (own.lead.why_idle.host_ns if own.lead.why_idle else None for own in (slow, healthy))
    if now is not None and before is not None and now - before >= half_ns:
        message = f"No one rank stands out. The devices wait for their hosts {duration(now - before)} a step longer."
        return Blame(message=message, cause="host", evidence=evidence)
    return None


def _grown_ns(slow: Document, healthy: Document, name: str) -> float:
    now, before = getattr(slow.lead, name), getattr(healthy.lead, name)
    return 0 if now is None or before is None else float(now - before)


def _more(ns: float) -> str:
    return f"{duration(ns)} a step longer than in the healthy trace"


def _blame_transfers(slow: Document, healthy: Document, half_ns: float, evidence: list[str]) -> Blame | None:
    grown_ns = _grown_ns(slow, healthy, "exposed_transfer_ns")
    sent, sent_before = (sum(op.bytes or 0 for op in own.lead.ops) for own in (slow, healthy))
    # Between processes of one host, gloo's speed is that of whichever cores are free.
    has_links = slow.run.devices or len({rank.host for rank in slow.ranks}) > 1
    waits_ns = _grown_ns(slow, healthy, "exposed_wait_ns")  # a late rank also uncovers transfers that were hidden
    if grown_ns >= max(half_ns, waits_ns) and 0 < sent <= _SAME_BYTES * sent_before and has_links:
        groups = _slower_groups(slow, healthy, half_ns)
        suspects = [] if len({own.group for own in slow.groups}) > 1 else [rank.rank for rank in slow.ranks]
        among = f" among {rank_list(suspects)}" if suspects else ""
        message = (
            f"Transferring the same bytes takes {_more(grown_ns)}{groups}. "
            f"The trace does not show which link{among} is slow."
        )
        return Blame(message=message, cause="network", suspects=suspects, evidence=evidence, next_step=_TEST_LINKS)
    return None


def _slower_groups(slow: Document, healthy: Document, half_ns: float) -> str:
    before = {(own.op, own.group): (own.transfer_ns or 0) / len(healthy.steps) for own in healthy.groups}
    grown = {
        (own.op, own.group): (own.transfer_ns or 0) / len(slow.steps) - before[own.op, own.group]
        for own in slow.groups
        if (own.op, own.group) in before
    }
    most = max(grown, key=grown.__getitem__, default=None)
    return f", most of all {in_group(*most)}" if most and grown[most] >= half_ns else ""


def _comparison(slow: Document, healthy: Document) -> list[str]:
    from commscope.comparison.runs import NamedRun
    from commscope.diffing.diff import diff_runs

    try:
        diff = diff_runs(NamedRun("the healthy trace", healthy), NamedRun("the slow trace", slow))
    except CommscopeError:
        return []
    return [f"Beside the healthy trace: {diff.headline}"]
