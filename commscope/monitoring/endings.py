"""Whether an attempt hangs or has failed, and what its evidence says."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from commscope.base.redaction import redact
from commscope.monitoring.attempt import Attempt
from commscope.monitoring.rank_log import lines_of
from commscope.monitoring.schema import Blame
from commscope.monitoring.slowdowns import relative
from commscope.monitoring.trace_blame import Documents
from commscope.result.schema import Document, Hang
from commscope.steplog import slots

_LEAST_NS = 60 * 10**9
_TIMES_USUAL, _TIMES_LONGEST = 10, 2
_PAUSE_NS = 600 * 10**9  # for a checkpoint or an evaluation; NCCL aborts the ranks that wait for longer
_START_NS = 1800 * 10**9  # until the pace is known; loading and compiling can take many minutes
_EVIDENCE_NS = 15 * 10**9  # past the limit, for every rank's evidence to arrive


@dataclass(frozen=True)
class Ending:
    kind: Literal["hang", "failure"]
    stood_ns: int  # since the last step
    blame: Blame
    document: Document | None = None  # of the evidence


def find_ending(attempt: Attempt, documents: Documents, is_live: bool) -> Ending | None:
    latest = [log.last for log in attempt.logs.values() if log.last and log.last.step >= attempt.newest_step]
    overdue = [slot for slot in latest if slot.kind == slots.OVERDUE]
    limit_ns = _limit_ns(attempt, any(slot.flags for slot in overdue))
    # A rank that still enqueues calls is at work, though it ends no step.
    quiet_ns = min((1000 * slot.busy_us for slot in overdue), default=0)
    hangs = 0 < limit_ns <= quiet_ns
    if is_live and not hangs:
        return None
    files = sorted(attempt.folder.glob("rank*.evidence.json*"))
    document = documents.of(files)
    stood_ns = round(1000 * max((slot.duration_us for slot in latest if slot.kind != slots.STEP), default=0))
    is_pending = is_live and len(files) < len(attempt.logs) > 1 and quiet_ns < limit_ns + _EVIDENCE_NS
    if document and document.hang:
        kind: Literal["hang", "failure"] = "hang" if hangs or 0 < limit_ns <= stood_ns else "failure"
        blame = _blame(attempt, document.hang, [relative(attempt, path) for path in files], is_pending)
        return Ending(kind, stood_ns, blame, document)
    if hangs:
        return Ending("hang", stood_ns, _blame_alone(attempt, is_pending))
    if attempt.header.world_size == 1 and attempt.lead:
        for line in lines_of(attempt.whole(attempt.lead.rank).text):
            if line.error:
                return Ending("failure", 0, Blame(message=f"It raised {redact(line.error)}", rank=attempt.lead.rank))
    return None


def _limit_ns(attempt: Attempt, is_pausing: bool) -> float:
    """0 for never."""
    if attempt.header.hang_after is not None:
        return 1e9 * attempt.header.hang_after
    if not attempt.changes.usual_ns:
        return _START_NS
    longest_ns = min(_TIMES_LONGEST * max((own.excess_ns for own in attempt.changes.long_steps), default=0), _PAUSE_NS)
    return max(_PAUSE_NS if is_pausing else _LEAST_NS, _TIMES_USUAL * attempt.changes.usual_ns, longest_ns)


def _blame(attempt: Attempt, hang: Hang, files: list[str], is_pending: bool) -> Blame:
    rank = hang.suspects[0] if len(hang.suspects) == 1 else None
    return Blame(
        message=hang.message,
        rank=rank,
        host=attempt.logs[rank].host if rank is not None and rank in attempt.logs else None,
        suspects=hang.suspects if rank is None else [],
        function=hang.function,
        stack=next((own.frames for own in hang.stacks if rank in own.ranks), []),
        evidence=hang.evidence,
        traces=files,
        next_step=hang.next_step,
        pending=is_pending,
    )


def _blame_alone(attempt: Attempt, is_pending: bool) -> Blame:
    if attempt.header.world_size > 1 or attempt.lead is None:
        return Blame(message="No evidence is there to say which rank has stopped.", pending=is_pending)
    if sampled := attempt.sampled(attempt.lead.rank, attempt.count, attempt.count):
        return Blame(message=f"It is in {sampled.function}.", function=sampled.function, stack=sampled.stack)
    return Blame(message="The log does not show what it does.")
