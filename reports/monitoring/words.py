"""A monitored run in words, the same for every output."""

from msgspec import structs

from commscope.monitoring.schema import Capture, Incident, Schedule, Status
from commscope.result.units import UNKNOWN, duration, percent, plural, rank_list

LOSSES = {
    "stalls_ns": "stalls and hangs",
    "stragglers_ns": "stragglers",
    "slowdowns_ns": "other slowdowns",
    "checkpoints_ns": "checkpoints",
    "evaluations_ns": "evaluations",
    "scheduled_ns": "other routine pauses",
    "restarts_ns": "restarts",
    "start_ns": "starting",
    "traces_ns": "recording traces",
}
_REASONS = {"healthy": "healthy", "slowdown": "after a slowdown", "asked": "asked for"}
_MINUTE_NS, _HOUR_NS = 60 * 10**9, 3600 * 10**9
_LEAST_UNITS = 3  # fewer minutes read better as seconds


def length(ns: float | None) -> str:
    """Runs last for days."""
    for unit_ns, unit in ((_HOUR_NS, "h"), (_MINUTE_NS, "min")):
        if ns is not None and ns >= _LEAST_UNITS * unit_ns:
            return f"{ns / unit_ns:,.1f} {unit}"
    return duration(ns)


def clock(at: str | None) -> str:
    return at.replace("T", " ").replace("Z", " UTC") if at else UNKNOWN


def time_rows(status: Status) -> list[tuple[str, str, int, float]]:
    """Each with its key, label, time and share: the effective time, and then the losses, largest first."""
    efficiency = status.efficiency
    if efficiency.effective_ns is None:
        return []
    lost = sorted(structs.asdict(efficiency.lost).items(), key=lambda row: -row[1])
    rows = [("effective_ns", "effective", efficiency.effective_ns), *((key, LOSSES[key], ns) for key, ns in lost if ns)]
    return [(*row, row[2] / max(efficiency.wall_ns - efficiency.unlogged_ns, 1)) for row in rows]


def time_table(status: Status) -> list[list[str]]:
    rows = [[label, length(ns), percent(share)] for _, label, ns, share in time_rows(status)]
    return [["time", "", ""], *rows] if rows else []


def costliest(status: Status, most: int) -> list[Incident]:
    """In order of time. One that lasts, and a failure, count as the costliest."""
    ranked = sorted(status.incidents, key=lambda own: (own.last_step is None, own.kind == "failure", own.lost_ns))
    return sorted(ranked[-most:], key=lambda own: own.first_step)


def incident_title(incident: Incident) -> str:
    cost = f", {length(incident.lost_ns)} lost{' so far' * (incident.last_step is None)}" * bool(incident.lost_ns)
    return f"{clock(incident.began_at)}, {incident.kind}{cost}"


def who(incident: Incident) -> str:
    if incident.rank is None:
        return f"one of {rank_list(incident.suspects)}" if incident.suspects else UNKNOWN
    return f"rank {incident.rank}" + (f" ({incident.host})" if incident.host else "")


def facts(incident: Incident) -> list[tuple[str, str]]:
    ended = "It still lasts" if incident.last_step is None else clock(incident.ended_at)
    rows = {
        "Began": f"{clock(incident.began_at)}, in step {incident.first_step:,}",
        "Ended": None if incident.kind == "failure" else ended,
        "Time lost": length(incident.lost_ns) if incident.lost_ns else None,
        "Rank": who(incident),
        "Cause": None if incident.kind in ("hang", "failure") else incident.cause or UNKNOWN,
        "Function": incident.function,
    }
    return [(name, value) for name, value in rows.items() if value]


def files(incident: Incident) -> str | None:
    if not incident.traces:
        return None
    folder, what = incident.traces[0].rpartition("/")[0], "evidence" if "evidence" in incident.traces[0] else "traces"
    return f"The {what} of {plural(len(incident.traces), 'rank')}: {folder} in the run's folder."


def schedule_phrase(schedule: Schedule) -> str:
    if schedule.every_steps:
        return f"{schedule.count:,} pauses of {length(schedule.median_ns)}, one every {schedule.every_steps:,} steps"
    return f"{plural(schedule.count, schedule.kind)}, typically of {length(schedule.median_ns)}"


def capture_phrase(capture: Capture) -> str:
    return f"{capture.folder} ({_REASONS[capture.reason]}, {plural(capture.ranks, 'rank')})"


def run_facts(status: Status) -> list[str]:
    latest, restarts = status.attempts[-1], len(status.attempts) - 1
    return [
        plural(latest.world_size, "rank"),
        f"began {clock(status.attempts[0].began_at)}",
        *[f"last step {clock(status.step_ended_at)}"] * bool(status.step_ended_at),
        *[plural(restarts, "restart")] * bool(restarts),
    ]
