"""A monitored run: all of its attempts, as one history."""

from __future__ import annotations

import statistics
from itertools import pairwise
from pathlib import Path
from time import time_ns

from commscope.base.errors import InputError
from commscope.model.codes import NoteCode
from commscope.model.notes import Note, merge_notes, noted
from commscope.monitoring.accounts import Accounts
from commscope.monitoring.attempt import Attempt
from commscope.monitoring.endings import find_ending
from commscope.monitoring.incidents import Incidents
from commscope.monitoring.pauses import Pause, by_schedule, find_pauses
from commscope.monitoring.schema import AttemptRow, Capture, Efficiency, Incident, Schedule, State, Status
from commscope.monitoring.slowdowns import relative
from commscope.monitoring.trace_blame import Documents
from commscope.options.request import Request
from commscope.result.schema import Document
from commscope.result.units import duration, percent, plural, wall_clock
from commscope.steplog import layout

_OVERLAP_NS = 10 * 10**9  # two attempts that both step for longer are no restart; less may be a matter of clocks


class NoLogs(InputError):
    """The job may not have started yet."""


class MonitoredRun:
    def __init__(self, folder: str, request: Request | None = None) -> None:
        self.folder = folder
        self.attempts: list[tuple[Attempt, int]] = []  # each with the run's number for its step 0
        self.hangs: dict[str, Document] = {}  # of the evidence, by incident
        self._documents = Documents(request or Request())
        self._known: dict[Path, tuple[Attempt, Incidents]] = {}

    def refresh(self, now_ns: int | None = None) -> Status:
        """Reads only what is new."""
        self._read()
        now_ns, latest = now_ns or time_ns(), self.attempts[-1][0]
        accounts, earlier, pauses, incidents = Accounts(), dict[int, list[int]](), list[Pause](), list[Incident]()
        for attempt, offset in self.attempts:
            is_live = not (attempt.has_ended or attempt.is_silent(now_ns))
            if not is_live:
                attempt.changes.finish()
            own_pauses = find_pauses(attempt, earlier)
            own = self._incidents(attempt, offset, own_pauses, is_live)
            accounts.add(attempt, own_pauses, own)
            pauses += own_pauses
            incidents += own
        state, efficiency, steps = _state(latest, incidents, now_ns), accounts.efficiency(), self.steps
        stepped = next((attempt for attempt, _ in reversed(self.attempts) if attempt.count), None)
        step_ns = round(latest.changes.usual_ns) or None
        return Status(
            headline=_headline(state, steps, step_ns, efficiency, incidents),
            state=state,
            step=steps - 1 if steps else None,
            step_ended_at=wall_clock(stepped.stepped_ns, "seconds") if stepped else None,
            step_ended_ns=stepped.stepped_ns if stepped else None,
            step_ns=step_ns,
            healthy_step_ns=round(latest.changes.healthy_ns) if step_ns else None,
            efficiency=efficiency,
            incidents=incidents,
            schedules=[
                Schedule(kind=kind, count=len(own), median_ns=statistics.median_low(own), every_steps=every)
                for (kind, every), own in by_schedule(pauses).items()
            ],
            attempts=[_row(attempt, offset) for attempt, offset in self.attempts],
            captures=[capture for attempt, offset in self.attempts for capture in _captures(attempt, offset)],
            labels=latest.header.labels,
            notes=self._notes(),
        )

    @property
    def steps(self) -> int:
        return sum(attempt.count for attempt, _ in self.attempts)

    @property
    def files(self) -> list[str]:
        return [path for attempt, _ in self.attempts for log in attempt.logs.values() for path in log.offsets]

    def _read(self) -> None:
        self.attempts = []
        for folder in layout.attempts_in(self.folder):
            if folder not in self._known:
                self._known[folder] = (attempt := Attempt(folder)), Incidents(attempt, self._documents)
            attempt = self._known[folder][0]
            attempt.refresh()
            if attempt.lead and attempt.lead.header:
                self.attempts.append((attempt, self.steps))
        if not self.attempts:
            refusals = (error for attempt, _ in self._known.values() for error in attempt.refused.values())
            raise next(refusals, NoLogs(self.folder, "holds no step log; give the --out of `commscope monitor`"))
        for attempt, _ in self.attempts:
            attempt.is_superseded = attempt is not self.attempts[-1][0]

    def _incidents(self, attempt: Attempt, offset: int, pauses: list[Pause], is_live: bool) -> list[Incident]:
        worded = self._known[attempt.folder][1]
        found = [worded.of_stall(own, offset, is_live) for own in pauses if own.cost_ns > own.routine_ns]
        found += [worded.of_change(change, offset, is_live) for change in attempt.changes.lasting]
        if ending := find_ending(attempt, self._documents, is_live):
            found.append(worded.of_ending(ending, offset, is_live))
            if ending.document:
                self.hangs[found[-1].id] = ending.document
        return sorted(found, key=lambda incident: incident.first_step)

    def _notes(self) -> list[Note]:
        attempts = [attempt for attempt, _ in self.attempts]
        missing = max(attempt.header.world_size - len(attempt.logs) for attempt in attempts)
        lacking = "Some ranks have no step log here, and cannot be named. Copy the folders of all hosts into one."
        notes = [noted(NoteCode.MISSING_RANKS, lacking, max(missing, 0))]
        for attempt, _ in self._known.values():
            notes += [
                noted(NoteCode.UNREADABLE, f"{Path(path).name} {e.cause}.") for path, e in attempt.refused.items()
            ]
        for attempt in attempts:
            notes.append(noted(NoteCode.DROPPED_EVENTS, "Damaged entries of the logs were left out.", attempt.damaged))
            absent = "Some steps are not in the log: it reached its cap, or could not be written."
            notes.append(noted(NoteCode.TRUNCATED, absent, attempt.count - len(attempt.steps)))
        overlaps = sum(one.stepped_ns - other.header.began_ns > _OVERLAP_NS for one, other in pairwise(attempts))
        mixed = "Several jobs ran here at the same time, and are shown one after another. Give each its own folder."
        return merge_notes([*notes, noted(NoteCode.MIXED_RUNS, mixed, overlaps)])


def _state(latest: Attempt, incidents: list[Incident], now_ns: int) -> State:
    if latest.has_ended:
        return "ended"
    if latest.is_silent(now_ns):
        return "silent"
    if any(own.kind == "hang" and own.last_step is None for own in incidents):
        return "hung"
    return "running" if latest.count else "starting"


def _headline(state: State, steps: int, step_ns: int | None, efficiency: Efficiency, incidents: list[Incident]) -> str:
    taken = plural(steps, "step")
    opening = {
        "starting": f"The job is starting{f' again, after {taken}' * bool(steps)}",
        "running": f"The job is running, and has taken {taken}" + f", lately of {duration(step_ns)}" * bool(step_ns),
        "hung": f"The job hangs, after {taken}",
        "silent": f"The job has gone silent after {taken}: it was killed, or cannot write its log",
        "ended": f"The job has ended, after {taken}",
    }[state]
    if efficiency.effective_fraction is None:
        return f"{opening}. That is too few to know its pace." if steps else f"{opening}."
    lasting = sum(own.last_step is None for own in incidents)
    count = plural(len(incidents), "incident") if incidents else "no incident"
    count += f", of which {lasting:,} still last{'s' * (lasting == 1)}" * bool(lasting)
    return f"{opening}. {percent(efficiency.effective_fraction)} of its time was effective, with {count}."


def _row(attempt: Attempt, offset: int) -> AttemptRow:
    return AttemptRow(
        name=attempt.folder.name,
        first_step=offset,
        steps=attempt.count,
        began_at=wall_clock(attempt.header.began_ns, "seconds"),
        world_size=attempt.header.world_size,
        ranks=len(attempt.logs),
    )


def _captures(attempt: Attempt, offset: int) -> list[Capture]:
    return [
        Capture(
            first_step=window.first + offset,
            last_step=window.last + offset,
            reason=window.reason,
            folder=relative(attempt, attempt.folder / window.folder),
            ranks=ranks,
        )
        for window in attempt.windows
        if (ranks := len(attempt.traces(window)))
    ]
