"""Explains a lasting change, by the wait for a core, or else a trace, or else the logs of its first steps."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from msgspec.structs import replace

from commscope.monitoring.attempt import Attempt
from commscope.monitoring.link_blame import blame_link
from commscope.monitoring.log_blame import blame_cores, blame_onset
from commscope.monitoring.pauses import routine_steps
from commscope.monitoring.schema import Blame
from commscope.monitoring.trace_blame import Documents, blame_window
from commscope.result.schema import Document
from commscope.steplog import layout
from commscope.steplog.changes import LEAST_TRACED_LOSS_NS, RUN_STEPS, Change
from commscope.steplog.layout import SETTLING_STEPS, Window

_ORDER_NS = 20 * 10**9  # after which rank 0 is taken to order no window
_TRACE_NS = 60 * 10**9  # after a window, for every rank's file to arrive
_MOST_STEPS = 200  # that tell of the wait for a core


def blame_change(attempt: Attempt, change: Change, documents: Documents, is_live: bool) -> Blame:
    added_ns, last = change.level_ns - change.base_ns, _last(attempt, change)
    inside = [own for own in attempt.windows if change.first_step <= own.first and own.last <= last]
    inside = [own for own in inside if _changes_in(attempt, own)[-1:] == [change]]
    window = next((own for own in inside if attempt.traces(own) and not is_awaited(attempt, own, is_live)), None)
    files = attempt.traces(window) if window else []

    blame = for_cores = _blame_cores(attempt, change, last)
    if blame is None and window and (slow := _document(attempt, window, documents)):
        blame = blame_window(slow, _document(attempt, healthy := _healthy(attempt), documents), added_ns)
        if healthy and (blame.cause == "network" or (blame.cause is None and blame.rank is None)):
            blame = blame_link(attempt, window, healthy, added_ns, blame)
    if blame is None or (blame.rank is None and blame.cause is None and not for_cores):
        onset = blame_onset(attempt, change.first_step, added_ns, change.base_ns) if change.kind == "slowdown" else None
        blame = replace(onset, evidence=onset.evidence + (blame.evidence if blame else [])) if onset else blame
    is_pending = is_live and window is None and _awaits_a_trace(attempt, change)
    if blame is None:
        why = (
            "its trace has no ordinary step that can be read"
            if files
            else f"no trace of it is there{' yet' * is_pending}"
        )
        ask = "Record one now with `commscope capture`." * (change.last_step is None and is_live and not is_pending)
        blame = Blame(message=f"The cause is unknown: {why}.", next_step=ask)
    if any(0 < change.first_step - own.last <= SETTLING_STEPS + 2 for own in attempt.windows):
        blame = replace(blame, evidence=[*blame.evidence, "It began right after a trace, which may have left a cost."])
    return replace(blame, traces=[relative(attempt, path) for path in files], pending=is_pending)


def relative(attempt: Attempt, path: Path) -> str:
    return path.relative_to(attempt.folder.parent).as_posix()


def is_awaited(attempt: Attempt, window: Window, is_live: bool) -> bool:
    """Whether more of its traces may come."""
    if not is_live or len(attempt.traces(window)) >= attempt.header.world_size:
        return False
    return attempt.count <= window.last + 1 or attempt.stepped_ns - attempt.span_ns(window.last + 1)[1] < _TRACE_NS


def _last(attempt: Attempt, change: Change) -> int:
    return attempt.count - 1 if change.last_step is None else change.last_step


def _changes_in(attempt: Attempt, window: Window) -> list[Change]:
    """The one that began last comes last."""
    lasting = (own for own in attempt.changes.lasting if own.first_step <= window.last)
    return sorted((own for own in lasting if window.first <= _last(attempt, own)), key=lambda own: own.first_step)


def _document(attempt: Attempt, window: Window | None, documents: Documents) -> Document | None:
    """Without a checkpoint or an evaluation that fell in the window, nor the step after it."""
    if window is None:
        return None
    paused = {own + after for own in routine_steps(attempt, window.first - 1, window.last) for after in (0, 1)}
    steps = [step for step in range(window.first, window.last + 1) if step not in paused]
    return documents.of(attempt.traces(window), steps if paused else None) if steps else None


def _healthy(attempt: Attempt) -> Window | None:
    windows = sorted(attempt.windows, key=lambda own: own.reason != layout.HEALTHY)
    fit = (own for own in windows if own.reason != layout.SLOWDOWN and not _changes_in(attempt, own))
    return next(filter(attempt.traces, fit), None)


def _blame_cores(attempt: Attempt, change: Change, last: int) -> Blame | None:
    first = change.first_step
    last = min(last, max(first + _MOST_STEPS, change.noticed_step))
    steps = attempt.steps[attempt.row(first) : attempt.row(last) + 1]
    cost_ns = max(
        1000 * float(np.median(steps["duration_us"])) - change.base_ns, (change.level_ns - change.base_ns) / 2
    )
    return blame_cores(attempt, first, last, cost_ns, lasts=True)


def _awaits_a_trace(attempt: Attempt, change: Change) -> bool:
    if any(own.first >= change.first_step and is_awaited(attempt, own, True) for own in attempt.windows):
        return True
    steps_to_order = RUN_STEPS + LEAST_TRACED_LOSS_NS / max(change.level_ns - change.base_ns, 1)
    due = change.noticed_step + round(steps_to_order)
    return change.last_step is None and (
        attempt.count <= due or attempt.stepped_ns - attempt.span_ns(due)[1] < _ORDER_NS
    )
