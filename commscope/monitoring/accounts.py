"""Where a run's time went. Each instant from its start to its last step, or to the end of a hang, counts once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from commscope.monitoring.attempt import Attempt
from commscope.monitoring.pauses import Pause, excess_ns
from commscope.monitoring.schema import Efficiency, Incident, Losses
from commscope.steplog import slots

_ROUTINE = {"checkpoint": "checkpoints_ns", "evaluation": "evaluations_ns", "scheduled": "scheduled_ns"}


class Accounts:
    def __init__(self) -> None:
        self._lost: Counter[str] = Counter()
        self._wall_ns = self._unlogged_ns = 0
        self._until_ns: int | None = None
        self._knows_pace = False

    def add(self, attempt: Attempt, pauses: Sequence[Pause], incidents: Sequence[Incident]) -> None:
        """In order of time."""
        steps, excess, lost = attempt.steps, excess_ns(attempt), self._lost
        took_ns, starting = 1000 * steps["duration_us"].astype(float), "restarts_ns" if self._until_ns else "start_ns"
        began_ns = attempt.span_ns(attempt.origin)[0] if len(steps) else attempt.header.began_ns
        if self._until_ns:
            down_ns = max(attempt.header.began_ns - self._until_ns, 0)
            lost["restarts_ns"] += down_ns
            dropped_ns = max(began_ns - attempt.header.began_ns, 0) * bool(attempt.origin)
            self._unlogged_ns += dropped_ns
            self._wall_ns += down_ns + dropped_ns
        gaps = np.diff(steps["step"].astype(np.int64)) > 1
        unlogged_ns = round(np.maximum(np.diff(steps["end_ns"]) - took_ns[1:], 0)[gaps].sum())
        hung_ns = sum(own.lost_ns for own in incidents if own.kind == "hang")
        self._unlogged_ns += unlogged_ns
        self._wall_ns += round(took_ns.sum()) + unlogged_ns + hung_ns
        self._until_ns = attempt.stepped_ns + hung_ns

        is_traced, knows_pace = steps["flags"] & slots.TRACED != 0, bool(attempt.usual_ns.any())
        self._knows_pace |= knows_pace
        # An attempt that never found its pace has not got past its start.
        lost[starting] += round((excess if knows_pace else took_ns)[(attempt.usual_ns == 0) & ~is_traced].sum())
        lost["traces_ns"] += round(excess[is_traced].sum())
        for pause in pauses:
            if pause.kind:
                lost[_ROUTINE[pause.kind]] += pause.routine_ns
        for own in incidents:
            lasting = "slowdowns_ns" if own.rank is None else "stragglers_ns"
            lost[lasting if own.kind in ("slowdown", "drift") else "stalls_ns"] += own.lost_ns

    def efficiency(self) -> Efficiency:
        logged_ns = self._wall_ns - self._unlogged_ns
        effective_ns = logged_ns - self._lost.total() if self._knows_pace else None
        return Efficiency(
            wall_ns=self._wall_ns,
            effective_ns=effective_ns,
            effective_fraction=effective_ns / logged_ns if effective_ns is not None and logged_ns else None,
            unlogged_ns=self._unlogged_ns,
            lost=Losses(**self._lost),
        )
