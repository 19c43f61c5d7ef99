"""A monitored run as metrics. Labels come from fixed lists, so their number depends on neither ranks nor incidents."""

from collections.abc import Mapping
from typing import get_args

from msgspec import structs
from prometheus_client import CollectorRegistry, Gauge, generate_latest

from commscope.monitoring.schema import Kind, State, Status
from commscope.reports.escaping import plain_text

_NS = 1e9


def render_metrics(status: Status, run: str, now_s: float) -> str:
    """What is unknown is left out."""
    registry, run = CollectorRegistry(), plain_text(run)

    def gauge(name: str, meaning: str, value: float | None, unit: float = 1) -> None:
        if value is not None:
            Gauge(f"commscope_{name}", meaning, ["run"], registry=registry).labels(run).set(value / unit)

    def gauges(name: str, meaning: str, label: str, values: Mapping[str, float | None]) -> None:
        metric = Gauge(f"commscope_{name}", meaning, ["run", label], registry=registry)
        for key, value in values.items():
            if value is not None:
                metric.labels(run, key).set(value)

    kinds = {kind: [own for own in status.incidents if own.kind == kind] for kind in get_args(Kind)}
    latest = {kind: own[-1] for kind, own in kinds.items() if own}
    lost = {key.removesuffix("_ns"): ns / _NS for key, ns in structs.asdict(status.efficiency.lost).items()}
    gauge("refresh_timestamp_seconds", "When these metrics were written.", now_s)
    gauges("state", "1 for the job's state.", "state", {own: own == status.state for own in get_args(State)})
    gauge("step", "The last step that has ended.", status.step)
    gauge("step_timestamp_seconds", "When it ended.", status.step_ended_ns, _NS)
    gauge("step_seconds", "The usual step of late.", status.step_ns, _NS)
    gauge("healthy_step_seconds", "The usual step before any slowdown that still lasts.", status.healthy_step_ns, _NS)
    gauge("effective_ratio", "The effective share of the run's time.", status.efficiency.effective_fraction)
    gauges("lost_seconds", "Time lost over the whole run.", "reason", lost)
    gauges("incidents", "Incidents over the whole run.", "kind", {kind: len(own) for kind, own in kinds.items()})
    lasting = {kind: sum(one.last_step is None for one in own) for kind, own in kinds.items()}
    gauges("lasting_incidents", "Incidents that have not ended.", "kind", lasting)
    ends = {kind: (own.ended_ns / _NS if own.ended_ns else now_s) for kind, own in latest.items()}
    gauges("last_incident_timestamp_seconds", "When the latest incident ended; now, if it lasts.", "kind", ends)
    costs = {kind: own.lost_ns / _NS for kind, own in latest.items()}
    gauges("last_incident_lost_seconds", "What the latest incident cost.", "kind", costs)
    ranks = {kind: own.rank for kind, own in latest.items()}
    gauges("last_incident_rank", "The rank to blame for the latest incident.", "kind", ranks)
    gauge("restarts", "How often the job was started again.", len(status.attempts) - 1)
    gauge("world_size", "The job's ranks.", status.attempts[-1].world_size)
    gauge("logged_ranks", "The ranks that have a step log.", status.attempts[-1].ranks)
    return generate_latest(registry).decode()
