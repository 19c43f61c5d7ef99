"""The detail stage: what a person can check of a culprit, from the events of a few ranks and steps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from commscope.analysis.blame.critical_path import Cause, Delays
from commscope.analysis.blame.select_culprits import Blame
from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.join.run_tables import RunTables
from commscope.analysis.metrics.slow_steps import StepTimes
from commscope.analysis.reduce.host.activity import launch_returned_ns
from commscope.columnar.groupby import (
    NONE,
    Array,
    count_distinct_by,
    distinct,
    first_by,
    gather,
    lookup,
    max_by,
    order_by,
    sum_by,
)
from commscope.columnar.intervals import Cover, reach_before
from commscope.model.events import Events, rows_touching
from commscope.model.host_spans import without_addresses
from commscope.model.vocabulary import ANNOTATION_RULE, COMM, COPY, HOST, OPS
from commscope.result.phrases import in_group
from commscope.result.schema import CauseName, Evidence
from commscope.result.units import shorten

Detail = Callable[[Array, Array, Array], Events]
"""Given timelines, and for each a start and an end: their events between those times, with only the DETAIL_COLUMNS."""

_MOST_STEPS = 8  # bounds the events that are fetched for one culprit
_MOST_ITEMS = 3  # as many as a reader will check
_NAME_LENGTH = 200  # templated kernel names run to thousands of characters
_MINOR_STEP = 0.1  # of the costliest step; a lesser one would dilute the evidence
_MINOR_ITEM = 0.05  # likewise, of the largest excess
_LEAST_RATIO = 1.03  # of a time to its reference; the same kernels differ by less between healthy ranks
_LEAST_SPAN_EXCESS = 0.25  # of a span's time; one that is about as long on the peer explains nothing
_LEAST_RECALL = 0.2  # of the idling, that a span must cover
_LEAST_PRECISION = 0.3  # of the span, that must be idling; a wrapper around the whole step has less
_ANNOTATION_BONUS = 1.5  # the job's own name for a span says more than a call's


def rank_step_bounds(run: RunTables, rank_steps: Array) -> tuple[Array, Array]:
    """Where each rank step starts and ends. A timeline's first includes the gap before its first work."""
    table, nodes = run.tables.rank_steps, run.tables.nodes
    first = run.by_rank_step.first_node[rank_steps]
    lead = np.where(gather(nodes.start_ns, first) == table.start_ns[rank_steps], gather(nodes.gap_ns, first, 0), 0)
    return table.start_ns[rank_steps] - lead.clip(min=0), table.start_ns[rank_steps] + table.window_ns[rank_steps]


@dataclass(frozen=True)
class StepEvents:
    """The events of some rank steps."""

    run: RunTables
    events: Events

    @staticmethod
    def of(run: RunTables, detail: Detail, rank_steps: Array) -> StepEvents:
        chosen = run.tables.rank_steps.take(distinct(rank_steps))
        events = detail(chosen.timeline, *rank_step_bounds(run, distinct(rank_steps)))
        return StepEvents(run, events.replace(name=events.name.compact().rename(without_addresses)))

    def during(self, rank_step: int) -> Events:
        """What ran on its timeline during a rank step, cut to it."""
        rank_steps, events = self.run.tables.rank_steps, self.events
        low, high = rank_step_bounds(self.run, np.array([rank_step]))
        events = events.take(rows_touching(events, rank_steps.timeline[[rank_step]], low + 1, high - 1)[0])
        starts = np.maximum(events.start_ns, low)
        return events.replace(start_ns=starts, duration_ns=np.minimum(events.end_ns, high) - starts)

    def during_all(self, rank_steps: Array) -> Events:
        return Events.concat([self.events.take(slice(0)), *map(self.during, rank_steps.tolist())])


@dataclass(frozen=True)
class EvidenceQuery:
    """Some steps of one rank, to be compared with as many that are usual."""

    cause: CauseName
    rank_steps: Array
    references: Array
    reference: str
    idling: Cover | None = None  # where the device's idling was attributed; by default, anywhere


def query_for(
    job: MatchedJob, blame: Blame, times: StepTimes, delays: Delays, cause: CauseName
) -> EvidenceQuery | None:
    """A culprit's costliest steps, beside the same steps of the peer whose same work was nearest the median."""
    run, nodes = job.run, job.run.tables.nodes
    own = delays.take((delays.cause == Cause[cause.upper()]) & (delays.collective < 0))
    own = own.take(run.by_rank_step.step_index[nodes.rank_step[own.node]] >= 0)
    if not len(own) or cause == "unknown":
        return None
    cost = sum_by(nodes.rank_step[own.node], own.cost_ns, len(run.tables.rank_steps))
    rank_steps = np.argsort(-cost, kind="stable")[
        : min(_MOST_STEPS, np.count_nonzero(cost >= _MINOR_STEP * cost.max()))
    ]
    peers = np.flatnonzero(
        blame.peer_excess.peer_class == blame.peer_excess.peer_class[own.node[np.argmax(own.cost_ns)]]
    )
    peers = peers[run.by_rank_step.rank_index[nodes.rank_step[peers]] != own.origin[0]]
    excess = blame.peer_excess.excess_ns[peers]
    peers = peers[excess <= excess.min(initial=np.inf)]
    peers = peers[np.argsort(nodes.duration_ns[peers] + nodes.gap_ns[peers], kind="stable")]
    peer = run.by_rank_step.rank_index[nodes.rank_step[peers[len(peers) // 2]]] if len(peers) else -1
    step_indexes = run.by_rank_step.step_index[rank_steps]
    references = lookup(
        (run.by_rank_step.rank_index, run.by_rank_step.step_index), (np.full(len(step_indexes), peer), step_indexes)
    )
    if np.any(references >= 0):
        rank_steps = rank_steps[references >= 0]
    reference = f"rank {run.ranks[peer]}"
    if not len(peers) and (typical := times.typical[step_indexes[0]]) >= 0:  # it was compared with its own usual steps
        references = lookup(
            (run.by_rank_step.rank_index, run.by_rank_step.step_index),
            (run.by_rank_step.rank_index[rank_steps], times.typical[step_indexes]),
        )
        reference = f"step {run.step_number(typical)}" if len(rank_steps) == 1 else "a typical step"
    starts = nodes.start_ns[own.node]
    idling = Cover.of(starts - nodes.gap_ns[own.node], starts + nodes.duration_ns[own.node])
    return EvidenceQuery(cause, rank_steps, references[references >= 0], reference, idling)


def transfer_evidence(job: MatchedJob, blame: Blame, delays: Delays) -> list[Evidence]:
    """The routes that took longest over the same transfers elsewhere."""
    collective = delays.collective[delays.collective >= 0]
    _, route = np.unique(blame.transfers.route[collective], return_inverse=True)
    count = int(route.max(initial=-1)) + 1
    took, usual = (
        sum_by(route, ns[collective], count) for ns in (job.collectives.transfer_ns, blame.transfers.usual_ns)
    )
    steps = count_distinct_by(route, delays.step_index[delays.collective >= 0], count)
    events = job.collectives.last[collective[first_by(route, count)]]
    op, groups = job.run.tables.comms.op[events], job.groups[events]
    return [
        Evidence(
            kind="transfer",
            name=in_group(OPS[op[index]], groups.at(index)),
            time_ns=int(took[index]),
            reference_ns=int(usual[index]),
            reference="the same transfers elsewhere",
            steps=int(steps[index]),
        )
        for index in np.argsort(usual - took)[:_MOST_ITEMS].tolist()
    ]


def find_evidence(query: EvidenceQuery, step_events: StepEvents) -> list[Evidence]:
    """Only what took clearly longer than it does where it is compared."""
    found = _longest(query, step_events)
    return [item for item in found if item.time_ns > _LEAST_RATIO * (item.reference_ns or 0)]


def _longest(query: EvidenceQuery, step_events: StepEvents) -> list[Evidence]:
    own, usual = step_events.during_all(query.rank_steps), step_events.during_all(query.references)
    if query.cause == "device":
        return [_queued_work(query, own, usual)]
    names = step_events.events.name.values
    if query.cause == "host":
        kinds, best = [HOST], _spans_over_idling(query, step_events, own)
    else:
        kinds, best = [COPY] if query.cause == "copy" else list(range(COMM)), None
    took, reference = (
        sum_by(events.name.codes, events.duration_ns * np.isin(events.kind, kinds), len(names))
        for events in (own, usual)
    )
    excess = took - reference
    if best is not None:
        best = best[excess[best] > _LEAST_SPAN_EXCESS * took[best]]
    else:
        best = np.argsort(-excess, kind="stable")[
            : np.count_nonzero((excess > 0) & (excess >= _MINOR_ITEM * excess.max(initial=0)))
        ]
    compared = len(query.references) > 0
    return [
        Evidence(
            kind="host_span" if query.cause == "host" else "copy" if query.cause == "copy" else "kernel",
            name=shorten(names[name], _NAME_LENGTH),
            time_ns=int(took[name]),
            reference_ns=int(reference[name]) if compared else None,
            reference=query.reference if compared else None,
            steps=len(query.rank_steps),
        )
        for name in best[:_MOST_ITEMS].tolist()
    ]


def _queued_work(query: EvidenceQuery, own: Events, usual: Events) -> Evidence:
    """How long the device stood idle with work launched, and the kernel that it kept waiting longest."""

    def waits(events: Events) -> tuple[Events, Array]:
        work = events.take(events.kind < HOST)
        work = work.take(order_by(work.timeline, work.start_ns))
        free = np.maximum(reach_before(work.start_ns, work.end_ns), launch_returned_ns(work))
        return work, np.maximum(work.start_ns - free, 0) * (work.launch_ns != NONE)

    work, waited = waits(own)
    compared = len(query.references) > 0
    return Evidence(
        kind="queued",
        name=shorten(str(work.name.at(np.argmax(waited))), _NAME_LENGTH),
        time_ns=int(waited.sum()),
        reference_ns=int(waits(usual)[1].sum()) if compared else None,
        reference=query.reference if compared else None,
        steps=len(query.rank_steps),
    )


def _spans_over_idling(query: EvidenceQuery, step_events: StepEvents, own: Events) -> Array:
    """The names of the host spans that cover most of the idling and little else, best first."""
    work = own.take(own.kind < HOST)
    idle = Cover.of(*rank_step_bounds(step_events.run, query.rank_steps)) - Cover.of(work.start_ns, work.end_ns)
    if query.idling is not None:
        idle -= idle - query.idling
    spans, count = own.take(own.kind == HOST), len(own.name.values)
    covered = idle.within(spans.start_ns, spans.end_ns)
    covers = sum_by(spans.name.codes, covered, count)
    recall = np.minimum(covers / max(int((idle.ends - idle.starts).sum()), 1), 1)
    precision = covers / np.maximum(sum_by(spans.name.codes, spans.duration_ns * (covered > 0), count), 1)
    is_annotation = max_by(spans.name.codes, spans.rule.test(ANNOTATION_RULE.__eq__), count) > 0
    score = recall * precision * np.where(is_annotation, _ANNOTATION_BONUS, 1)
    score *= (recall >= _LEAST_RECALL) & (precision >= _LEAST_PRECISION)
    best: Array = np.argsort(-score, kind="stable")[: np.count_nonzero(score)]
    return best
