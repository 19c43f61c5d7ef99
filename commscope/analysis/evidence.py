"""The detail stage: what a person can check of a culprit, from the events of a few ranks and steps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from commscope.analysis.blame import Blame
from commscope.analysis.critical_path import CAUSES, Bookings
from commscope.analysis.joined import Joined
from commscope.analysis.run import Run
from commscope.analysis.slow_steps import StepTimes
from commscope.analysis.wording import in_group
from commscope.arrays import Array, distinct, first_by, gather, lookup, max_by, sum_by
from commscope.events import Events
from commscope.intervals import Cover
from commscope.schema import Cause, Evidence
from commscope.units import shorten
from commscope.vocabulary import ANNOTATION_RULE, COMM, COPY, HOST, OPS

Detail = Callable[[Array, Array, Array], Events]
"""Given timelines, and for each a start and an end: their events between those times."""

_MOST_STEPS = 8
_MOST_ITEMS = 3
_NAME_LENGTH = 200


def segment_bounds(run: Run, segments: Array) -> tuple[Array, Array]:
    """Where each segment starts and ends. A timeline's first includes the gap before its first work."""
    table, nodes = run.tables.segments, run.tables.nodes
    first = run.segment_first_node[segments]
    lead = np.where(gather(nodes.start_ns, first) == table.start_ns[segments], gather(nodes.gap_ns, first, 0), 0)
    return table.start_ns[segments] - lead.clip(min=0), table.start_ns[segments] + table.window_ns[segments]


@dataclass(frozen=True)
class Closeup:
    """The events of some segments."""

    run: Run
    events: Events

    @staticmethod
    def of(run: Run, detail: Detail, segments: Array) -> Closeup:
        chosen = run.tables.segments.take(distinct(segments))
        return Closeup(run, detail(chosen.timeline, *segment_bounds(run, distinct(segments))))

    def during(self, segment: int) -> Events:
        """What ran on its timeline during a segment, cut to it."""
        segments, events = self.run.tables.segments, self.events
        low, high = (bound[0] for bound in segment_bounds(self.run, np.array([segment])))
        events = events.take(
            (events.timeline == segments.timeline[segment]) & (events.start_ns < high) & (events.end_ns > low)
        )
        starts = np.maximum(events.start_ns, low)
        return events.replace(start_ns=starts, duration_ns=np.minimum(events.end_ns, high) - starts)

    def during_all(self, segments: Array) -> Events:
        return Events.concat([self.events.take(slice(0)), *map(self.during, segments.tolist())])


@dataclass(frozen=True)
class Inquiry:
    """Some steps of one rank, to be compared with as many that are usual."""

    cause: Cause
    segments: Array
    references: Array
    reference: str
    stretches: Cover | None = None  # where the device's idling was booked; by default, anywhere


def inquire_about(joined: Joined, blame: Blame, times: StepTimes, bookings: Bookings, cause: Cause) -> Inquiry | None:
    """A culprit's costliest steps, beside the same steps of the peer whose like work was nearest the median."""
    run, nodes = joined.run, joined.run.tables.nodes
    own = bookings.take((bookings.cause == CAUSES.index(cause)) & (bookings.meeting < 0))
    own = own.take(run.segment_slot[nodes.segment[own.node]] >= 0)
    if not len(own) or cause == "unknown":
        return None
    cost = sum_by(nodes.segment[own.node], own.cost_ns, len(run.tables.segments))
    segments = np.argsort(-cost, kind="stable")[: min(_MOST_STEPS, np.count_nonzero(10 * cost >= cost.max()))]
    peers = np.flatnonzero(blame.comparison.like == blame.comparison.like[own.node[np.argmax(own.cost_ns)]])
    peers = peers[run.segment_member[nodes.segment[peers]] != own.origin[0]]
    excess = blame.comparison.excess_ns[peers]
    peers = peers[excess <= excess.min(initial=np.inf)]
    peers = peers[np.argsort(nodes.duration_ns[peers] + nodes.gap_ns[peers], kind="stable")]
    peer = run.segment_member[nodes.segment[peers[len(peers) // 2]]] if len(peers) else -1
    slots = run.segment_slot[segments]
    references = lookup((run.segment_member, run.segment_slot), (np.full(len(slots), peer), slots))
    if np.any(references >= 0):
        segments = segments[references >= 0]
    reference = f"rank {run.ranks[peer]}"
    if not len(peers) and (typical := times.typical[slots[0]]) >= 0:  # it was compared with its own usual steps
        references = lookup(
            (run.segment_member, run.segment_slot), (run.segment_member[segments], times.typical[slots])
        )
        reference = f"step {run.step_number(typical)}" if len(segments) == 1 else "as many typical steps"
    starts = nodes.start_ns[own.node]
    stretches = Cover.of(starts - nodes.gap_ns[own.node], starts + nodes.duration_ns[own.node])
    return Inquiry(cause, segments, references[references >= 0], reference, stretches)


def transfer_evidence(joined: Joined, blame: Blame, bookings: Bookings) -> list[Evidence]:
    """The routes that took longest over their like."""
    meeting = bookings.meeting[bookings.meeting >= 0]
    _, route = np.unique(blame.transfers.route[meeting], return_inverse=True)
    count = int(route.max(initial=-1)) + 1
    took, usual = (sum_by(route, ns[meeting], count) for ns in (joined.meetings.transfer_ns, blame.transfers.usual_ns))
    events = joined.meetings.last[meeting[first_by(route, count)]]
    op, groups = joined.run.tables.comms.op[events], joined.groups[events]
    return [
        Evidence(
            kind="transfer",
            name=in_group(OPS[op[index]], groups.at(index)),
            time_ns=int(took[index]),
            reference_ns=int(usual[index]),
            reference="like transfers",
        )
        for index in np.argsort(usual - took)[:_MOST_ITEMS].tolist()
    ]


def answer(inquiry: Inquiry, closeup: Closeup) -> list[Evidence]:
    own, usual = closeup.during_all(inquiry.segments), closeup.during_all(inquiry.references)
    names = closeup.events.name.values
    if inquiry.cause == "host":
        kinds, best = [HOST], _spans_over_idling(inquiry, closeup, own)
    else:
        kinds, best = [COPY] if inquiry.cause == "copy" else list(range(COMM)), None
    took, reference = (
        sum_by(events.name.codes, events.duration_ns * np.isin(events.kind, kinds), len(names))
        for events in (own, usual)
    )
    excess = took - reference
    if best is not None:
        best = best[4 * excess[best] > took[best]]  # a span that is as long on the peer explains nothing
    else:
        best = np.argsort(-excess, kind="stable")[
            : np.count_nonzero((excess > 0) & (20 * excess >= excess.max(initial=0)))
        ]
    compared = len(inquiry.references) > 0
    return [
        Evidence(
            kind="host_span" if inquiry.cause == "host" else "copy" if inquiry.cause == "copy" else "kernel",
            name=shorten(names[name], _NAME_LENGTH),
            time_ns=int(took[name]),
            reference_ns=int(reference[name]) if compared else None,
            reference=inquiry.reference if compared else None,
        )
        for name in best[:_MOST_ITEMS].tolist()
    ]


def _spans_over_idling(inquiry: Inquiry, closeup: Closeup, own: Events) -> Array:
    """The names of the host spans that cover most of the idling and little else, best first."""
    work = own.take(own.kind < HOST)
    idle = Cover.of(*segment_bounds(closeup.run, inquiry.segments)) - Cover.of(work.start_ns, work.end_ns)
    if inquiry.stretches is not None:
        idle -= idle - inquiry.stretches
    spans, count = own.take(own.kind == HOST), len(own.name.values)
    covered = idle.within(spans.start_ns, spans.end_ns)
    covers = sum_by(spans.name.codes, covered, count)
    recall = np.minimum(covers / max(int((idle.ends - idle.starts).sum()), 1), 1)
    precision = covers / np.maximum(sum_by(spans.name.codes, spans.duration_ns * (covered > 0), count), 1)
    is_annotation = max_by(spans.name.codes, spans.rule.test(ANNOTATION_RULE.__eq__), count) > 0
    score = recall * precision * np.where(is_annotation, 1.5, 1) * ((recall >= 0.2) & (precision >= 0.3))
    best: Array = np.argsort(-score, kind="stable")[: np.count_nonzero(score)]
    return best
