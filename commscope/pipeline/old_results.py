"""Gives phases to a result that was saved without them, from the steps and the traffic that it does hold."""

from typing import Any

from msgspec.structs import replace

from commscope.analysis.metrics.phases import Signs, phase_rows, with_phases
from commscope.result.mean_step import Weights, own_figure, phase_weights
from commscope.result.schema import Document, OutsideSteps, Phase, Site, StepTraffic, Tails, Traffic, WhyIdle
from commscope.result.site_families import REASONS
from commscope.result.sums import total

_HIDDEN_WAIT = 1.25  # the skew counts exposed time only, and compute may hide a little more of that wait
_TIMES = ("window_ns", "compute_ns", "fused_ns", "exposed_comm_ns", "exposed_copy_ns", "idle_ns", "comm_ns")


def with_phases_added(document: Document) -> Document:
    traffic = _with_skew(document)
    steps = with_phases(document.steps, traffic, [Signs(step.phase) for step in document.steps])
    document = replace(document, steps=steps, traffic=traffic)
    phases = [_explained(document, row) for row in phase_rows(steps)]
    stragglers = replace(document.stragglers, in_steps=_without_skew(document))
    return replace(document, phases=phases, outside_steps=_outside(document), stragglers=stragglers)


def _with_skew(document: Document) -> list[StepTraffic]:
    """A step's start skew lies in the collectives that waited longest."""
    left, rows = [step.start_skew_ns or 0 for step in document.steps], list(document.traffic)
    for at in sorted(range(len(rows)), key=lambda at: -(rows[at].exposed_wait_ns or 0)):
        if 0 <= (index := rows[at].step_index) < len(left) and (
            skew_ns := min(left[index], rows[at].exposed_wait_ns or 0)
        ):
            rows[at], left[index] = replace(rows[at], start_skew_ns=skew_ns), left[index] - skew_ns
    return rows


def _without_skew(document: Document) -> Tails | None:
    """A figure that start skew may have set is unknown. That is a mean over ranks, so the wait is up to their sum."""
    own, skew_ns = document.stragglers, document.summary.start_skew_ns or 0

    def is_skew(delay_ns: int | None) -> bool:
        return bool(skew_ns and delay_ns and skew_ns <= delay_ns <= _HIDDEN_WAIT * skew_ns * len(document.ranks))

    tails = Tails() if is_skew(own.delay_ns.p99) else Tails(delay_ns=own.delay_ns)
    if not (own.tail_ratio == own.tail_max and is_skew(own.delay_ns.max)):
        tails = replace(tails, tail_ratio=own.tail_ratio, tail_n=own.tail_n, tail_max=own.tail_max)
    return tails if is_skew(own.delay_ns.max) else None


def _outside(document: Document) -> OutsideSteps:
    """Where some ranks lack some steps, the steps' means do not add up to the run's."""
    if document.summary.window_ns is None or any(step.ranks != len(document.ranks) for step in document.steps):
        return OutsideSteps()
    skew_ns = (document.summary.start_skew_ns or 0) - sum(step.start_skew_ns or 0 for step in document.steps)
    rest = {
        name: (getattr(document.summary, name) or 0) - sum(getattr(step, name) or 0 for step in document.steps)
        for name in _TIMES
    }
    net: dict[str, Any] = {
        name: max(ns - skew_ns * (name in ("window_ns", "exposed_comm_ns", "comm_ns")), 0) for name, ns in rest.items()
    }
    return OutsideSteps(**net)


def _explained(document: Document, step: Phase) -> Phase:
    """Sites and idle spans were stored for the whole run, so a phase gets its share of each."""
    ops, why = _ops(document, phase_weights(document.steps, step.phase)), document.why_idle
    sites = [site for op in ops for site in _sites([own for own in document.sites if own.op == op.op], op)]
    if why and step.idle_ns is not None:
        why = _scaled_idling(why, step.idle_ns / (document.summary.idle_ns or 1))
    return replace(step, ops=ops, sites=sorted(sites, key=lambda site: -(site.exposed_comm_ns or 0)), why_idle=why)


def _ops(document: Document, weights: Weights) -> list[Traffic]:
    rows, ops = [row for row in document.traffic if row.step_index in weights], []
    for op in dict.fromkeys(row.op for row in rows):
        own = [row for row in rows if row.op == op]
        sums = {
            name: total((value := own_figure(row, name)) and value * weights[row.step_index] for row in own)
            for name in Traffic.__struct_fields__[1:]
        }
        ops.append(Traffic(op=op, count=sums.pop("count"), **{name: ns and round(ns) for name, ns in sums.items()}))
    return ops


def _sites(sites: list[Site], op: Traffic) -> list[Site]:
    calls = op.count / (sum(site.count for site in sites) or 1)
    exposure = (op.exposed_comm_ns or 0) / (sum(site.step_exposed_ns or 0 for site in sites) or 1)

    def scaled(site: Site) -> Site:
        exposed = (site.step_exposed_ns or 0) * exposure
        figures = {name: (getattr(site, name), calls) for name in ("bytes", "comm_ns")}
        figures |= {
            f"{name}_ns": (getattr(site, f"{name}_ns"), exposed / (site.exposed_comm_ns or 1)) for name in REASONS
        }
        figures |= {
            "exposed_comm_ns": (site.step_exposed_ns, exposure),
            "exposed_wait_ns": (site.step_wait_ns, exposure),
        }
        return replace(
            site,
            count=site.count * calls,
            **{name: value and round(value * by) for name, (value, by) in figures.items()},
        )

    return [*map(scaled, sites)]


def _scaled_idling(why: WhyIdle, share: float) -> WhyIdle:
    spans, causes = (
        [replace(span, idle_ns=round(span.idle_ns * share), self_ns=round(span.self_ns * share)) for span in own]
        for own in (why.spans, why.causes)
    )
    times = {name: round(getattr(why, name) * share) for name in ("host_ns", "queued_ns", "unknown_ns", "stall_ns")}
    return replace(why, **times, gaps=why.gaps * share, stalls=why.stalls * share, spans=spans, causes=causes)
