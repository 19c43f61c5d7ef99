"""An attempt's incidents, each worded here."""

from __future__ import annotations

from msgspec import structs

from commscope.monitoring.attempt import Attempt
from commscope.monitoring.endings import Ending
from commscope.monitoring.log_blame import blame_stall
from commscope.monitoring.pauses import Pause
from commscope.monitoring.schema import Blame, Incident, Kind
from commscope.monitoring.slowdowns import blame_change
from commscope.monitoring.trace_blame import Documents
from commscope.result.units import duration, wall_clock
from commscope.steplog.changes import Change

_LOGS_NS = 15 * 10**9  # after a step, for every rank's log of it to arrive


class Incidents:
    """`offset` turns the attempt's step numbers into the run's."""

    def __init__(self, attempt: Attempt, documents: Documents) -> None:
        self._attempt, self._documents = attempt, documents
        self._blamed: dict[tuple[object, ...], Blame] = {}  # so that a refresh reads no log again

    def of_stall(self, pause: Pause, offset: int, is_live: bool) -> Incident:
        attempt, first, last = self._attempt, pause.first, pause.last
        logged = attempt.folded("ranks", first, last + 1)
        is_pending = (
            is_live and logged.min() < len(attempt.logs) and attempt.heard_ns - attempt.span_ns(last)[1] < _LOGS_NS
        )
        if (key := (first, last, int(logged.sum()))) not in self._blamed:
            self._blamed[key] = blame_stall(attempt, first, last, pause.cost_ns, pause.usual_ns, pause.routine_ns)
        steps = f"Step {first + offset:,}" if first == last else f"Steps {first + offset:,} to {last + offset:,}"
        what = f"{steps} took {duration(pause.cost_ns)} longer than the usual {duration(pause.usual_ns)}"
        if pause.kind:
            name = "pause that comes on a schedule" if pause.kind == "scheduled" else pause.kind
            what += f", where the {name} used to add {duration(pause.routine_ns)}"
        blame = structs.replace(self._blamed[key], pending=bool(is_pending))
        return self._incident("stall", blame, what, (first, last, last), offset, pause.cost_ns - pause.routine_ns)

    def of_change(self, change: Change, offset: int, is_live: bool) -> Incident:
        attempt = self._attempt
        files = sum(len(attempt.traces(own)) for own in attempt.windows if own.last >= change.first_step)
        key = (change.kind, change.first_step, change.last_step, change.level_ns, len(attempt.logs), files)
        if key not in self._blamed or self._blamed[key].pending:
            self._blamed[key] = blame_change(attempt, change, self._documents, is_live)
        first, last = change.first_step, change.last_step
        last = attempt.count - 1 if last is None and not is_live else last
        about = "about " * (change.kind == "drift")
        when = f"Since {about}step {first + offset:,}"
        when = when if last is None else f"From {about}step {first + offset:,} to {last + offset:,}"
        how = "crept up" if change.kind == "drift" else "rose"
        what = f"{when}, the step {how} from {duration(change.base_ns)} to {duration(change.level_ns)}"
        steps = (first, last, change.noticed_step)
        return self._incident(change.kind, self._blamed[key], what, steps, offset, max(round(change.lost_ns), 0))

    def of_ending(self, ending: Ending, offset: int, is_live: bool) -> Incident:
        step, began_ns = self._attempt.count, self._attempt.stepped_ns
        hangs = ending.kind == "hang"
        number = f"{step + offset:,}" + f" ({step:,} since the restart)" * bool(offset)  # as its evidence counts
        what = f"Step {number} {'has not ended' if is_live else 'did not end'} in {duration(ending.stood_ns)}"
        return self._incident(
            ending.kind,
            ending.blame,
            what if hangs else f"The job failed in step {number}",
            (step, None if is_live else step, step),
            offset,
            ending.stood_ns * hangs,
            (began_ns, None if is_live else began_ns + ending.stood_ns),
        )

    def _incident(
        self,
        kind: Kind,
        blame: Blame,
        what: str,
        steps: tuple[int, int | None, int],
        offset: int,
        lost_ns: int,
        span_ns: tuple[int, int | None] | None = None,
    ) -> Incident:
        attempt, (first, last, noticed) = self._attempt, steps
        began_ns, ended_ns = span_ns or (attempt.span_ns(first)[0], None if last is None else attempt.span_ns(last)[1])
        return Incident(
            **structs.asdict(structs.replace(blame, message=f"{what}. {blame.message}")),
            id=f"{attempt.folder.name}-{kind}-{first}",
            kind=kind,
            first_step=first + offset,
            last_step=None if last is None else last + offset,
            noticed_step=noticed + offset,
            began_at=wall_clock(began_ns, "seconds"),
            ended_at=None if ended_ns is None else wall_clock(ended_ns, "seconds"),
            began_ns=began_ns,
            ended_ns=ended_ns,
            lost_ns=lost_ns,
        )
