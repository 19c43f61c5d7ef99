"""What happened at one time or in one step of a monitored run."""

from __future__ import annotations

import re
from datetime import datetime, timedelta, timezone

import numpy as np

from commscope.base.errors import CommscopeError
from commscope.monitoring.run import MonitoredRun
from commscope.monitoring.schema import Incident, Moment, Status
from commscope.result.units import duration, wall_clock
from commscope.steplog import slots

_TIME = re.compile(r"(?:(\d{4}-\d\d-\d\d)[T ])?(\d\d?):(\d\d)(?::(\d\d)(?:\.\d+)?)? ?(Z|UTC|[+-]\d\d:\d\d)?")
_FLAGS = {slots.SAVED: "saved a checkpoint", slots.EVALUATED: "evaluated", slots.TRACED: "was slowed by a trace"}


def worst(status: Status) -> Moment:
    """A job's hang or failure comes before any delay, unless it has been started again since."""
    if not status.incidents:
        return Moment(headline=status.headline, notes=status.notes)
    latest = status.attempts[-1].name
    return _of(status, max(status.incidents, key=lambda own: (_is_ending(own) and latest in own.id, own.lost_ns)))


def in_step(run: MonitoredRun, status: Status, step: int) -> Moment:
    found = [own for own in status.incidents if own.first_step <= step and (own.last_step or step) >= step]
    if found and step <= run.steps:
        return _of(status, max(found, key=lambda own: own.first_step))
    for attempt, offset in run.attempts:
        if (
            offset <= step < offset + attempt.count
            and attempt.steps["step"][row := attempt.row(step - offset)] == step - offset
        ):
            usual = f", where {duration(attempt.usual_ns[row])} was usual" * bool(attempt.usual_ns[row])
            flags = int(attempt.folded("flags", step - offset, step - offset)[0])
            done = "".join(f" It {words}." for flag, words in _FLAGS.items() if flags & flag)
            took = f"It took {duration(1000 * float(attempt.steps['duration_us'][row]))}{usual}."
            headline = f"Step {step:,} is in no incident. {took}{done}{_nearest(status, step)}"
            return Moment(headline=headline, step=step, notes=status.notes)
    raise CommscopeError(f"--step: step {step} is not in the log, which has {run.steps:,} steps from 0")


def at_time(run: MonitoredRun, status: Status, text: str) -> Moment:
    """A time stands for its whole minute, or second. With no date, it is the latest such time in the run."""
    first_ns, last_ns = run.attempts[0][0].header.began_ns, max(attempt.heard_ns for attempt, _ in run.attempts)
    start_ns, end_ns = _parse(text, last_ns)
    if end_ns <= first_ns or start_ns > last_ns:
        span = f"from {wall_clock(first_ns, 'seconds')} to {wall_clock(last_ns, 'seconds')}"
        raise CommscopeError(f"--at: {text} is outside the run, {span}; a time is in UTC unless it ends as in +08:00")
    if found := [own for own in status.incidents if own.began_ns < end_ns and (own.ended_ns or last_ns) >= start_ns]:
        return _of(status, max(found, key=lambda own: _lost_between_ns(own, start_ns, end_ns, last_ns)))
    for attempt, offset in run.attempts:
        ends_ns = attempt.steps["end_ns"]
        inside = np.flatnonzero((ends_ns >= start_ns) & (ends_ns - 1000.0 * attempt.steps["duration_us"] < end_ns))
        if len(inside):
            step = int(attempt.steps["step"][inside[attempt.steps["duration_us"][inside].argmax()]])
            return in_step(run, status, offset + step)
    return Moment(headline=f"No step was under way at {wall_clock(start_ns, 'seconds')}.", notes=status.notes)


def _is_ending(incident: Incident) -> bool:
    return incident.kind in ("hang", "failure")


def _of(status: Status, incident: Incident) -> Moment:
    return Moment(headline=incident.message, step=incident.first_step, incident=incident, notes=status.notes)


def _lost_between_ns(incident: Incident, start_ns: int, end_ns: int, last_ns: int) -> tuple[bool, float]:
    ended_ns = incident.ended_ns or last_ns
    share = (min(ended_ns, end_ns) - max(incident.began_ns, start_ns)) / max(ended_ns - incident.began_ns, 1)
    return _is_ending(incident), incident.lost_ns * share


def _nearest(status: Status, step: int) -> str:
    near = min(status.incidents, key=lambda own: abs(own.first_step - step), default=None)
    return f" The nearest is a {near.kind} at step {near.first_step:,}." if near else ""


def _parse(text: str, last_ns: int) -> tuple[int, int]:
    try:
        if not (found := _TIME.fullmatch(text.strip())):
            raise ValueError(text)
        day, hour, minute, second, zone = found.groups()
        clock = f"T{hour:0>2}:{minute}:{second or '00'}{zone if zone and zone[0] in '+-' else '+00:00'}"
        moment = datetime.fromisoformat((day or "1970-01-02") + clock)
    except ValueError:
        advice = "give a time such as 03:00, 03:00:20, 03:00+08:00 or 2026-03-07T03:00"
        raise CommscopeError(f"--at: {text!r} is not usable; {advice}") from None
    if day is None:
        moment += timedelta(days=(datetime.fromtimestamp(last_ns // 10**9, timezone.utc) - moment).days)
    start_ns = int(moment.timestamp()) * 10**9
    return start_ns, start_ns + (1 if second else 60) * 10**9


def chosen(run: MonitoredRun, status: Status, at: str | None, step: int | None) -> Moment:
    """By default, the worst incident."""
    if at is not None and step is not None:
        raise CommscopeError("--at and --step contradict each other")
    if at is not None:
        return at_time(run, status, at)
    return worst(status) if step is None else in_step(run, status, step)
