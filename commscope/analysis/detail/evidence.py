"""The detail stage: what a person can check of a culprit, from the events of a few ranks and steps.

Something is given as evidence only if it explains the cost: it took longer than on the peer by half of it or more.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from commscope.analysis.blame.critical_path import Cause, Delays
from commscope.analysis.blame.significance import EXPLAINS
from commscope.analysis.join.run_tables import RunTables
from commscope.analysis.metrics.basis import notable_steps
from commscope.analysis.metrics.slow_steps import StepTimes
from commscope.analysis.reduce.host.activity import launch_returned_ns
from commscope.columnar.columns import Columns
from commscope.columnar.groupby import NONE, Array, count_by, group_ids, lookup, max_by, order_by, sum_by
from commscope.columnar.intervals import Cover, reach_before
from commscope.model.events import Events, rows_touching
from commscope.model.host_spans import GARBAGE_COLLECTION, without_addresses
from commscope.model.vocabulary import ANNOTATION_RULE, COMM, COPY, HOST, STEP
from commscope.result.schema import CauseName, Evidence, EvidenceKind
from commscope.result.units import shorten

Detail = Callable[[Array, Array, Array], Events]
"""Given timelines, and for each a start and an end: their events between those times, with only the DETAIL_COLUMNS."""

MOST_ITEMS = 3  # as many as a reader will check
_MOST_STEPS = 8  # bounds the events that are fetched for one culprit
_NAME_LENGTH = 200  # templated kernel names run to thousands of characters
_MINOR_ITEM = 0.05  # of the cost
_LEAST_RATIO = 1.03  # of a time to its reference; the same kernels differ by less between healthy ranks
_LEAST_PRECISION = 0.3  # of a span, that must be idling; a wrapper around the whole step has less
_ANNOTATION_BONUS = 1.5  # the job's own name for a span says more than a call's


class StepSpans(Columns, frozen=True):
    """Where some rank steps start and end. A timeline's first includes the gap before its first work."""

    timeline: Array
    start_ns: Array
    end_ns: Array

    @staticmethod
    def of(run: RunTables, rank_steps: Array) -> StepSpans:
        own = run.tables.rank_steps.take(rank_steps)
        return StepSpans(own.timeline, own.start_ns - own.lead_ns, own.start_ns + own.window_ns)

    def cut(self, events: Events) -> Events:
        """What ran during each, cut to it."""
        parts = [events.take(slice(0))]
        for at, rows in enumerate(rows_touching(events, self.timeline, self.start_ns + 1, self.end_ns - 1)):
            own = events.take(rows)
            starts = np.maximum(own.start_ns, self.start_ns[at])
            parts.append(own.replace(start_ns=starts, duration_ns=np.minimum(own.end_ns, self.end_ns[at]) - starts))
        return Events.concat(parts)


class EvidenceQuery(Struct, frozen=True):
    """Some steps of one rank, to be compared with as many that are usual."""

    cause: CauseName
    cost_ns: int  # in those steps
    steps: list[int | None]
    rank_steps: StepSpans
    references: StepSpans
    reference: str
    idling: Cover | None = None  # where the device's idling was attributed; by default, anywhere

    def item(self, kind: EvidenceKind, name: str, took: int, usual: int) -> Evidence:
        item = Evidence(kind=kind, name=shorten(name, _NAME_LENGTH), time_ns=int(took))
        item = replace(item, steps=len(self.steps), step_numbers=sorted(self.steps, key=lambda step: step or 0))
        return replace(item, reference_ns=int(usual), reference=self.reference) if len(self.references) else item

    def is_explained_by(self, took: Array | int, usual: Array | int) -> Array:
        return np.asarray((took - usual >= EXPLAINS * self.cost_ns) & (took > _LEAST_RATIO * usual))


def fetch_events(detail: Detail, queries: Sequence[EvidenceQuery]) -> Events:
    spans = [own for query in queries for own in (query.rank_steps, query.references)]
    wanted = StepSpans.concat([StepSpans(*np.zeros((3, 0), np.int64)), *spans])
    events = detail(wanted.timeline, wanted.start_ns, wanted.end_ns)
    return events.replace(name=events.name.compact().rename(without_addresses))


def query_for(run: RunTables, times: StepTimes, delays: Delays, cause: CauseName) -> EvidenceQuery | None:
    """A culprit's costliest steps, beside the same steps of a peer, or else beside its own typical ones."""
    rank_index, step_index = run.by_rank_step.rank_index, run.by_rank_step.step_index
    own = delays.take((delays.cause == Cause[cause.upper()]) & (delays.collective < 0))
    own = own.take(step_index[own.rank_step] >= 0)
    if not len(own) or cause == "unknown":
        return None
    rows, ids = np.unique(own.rank_step, return_inverse=True)
    cost = sum_by(ids, own.cost_ns, len(rows))
    chosen = notable_steps(cost)
    rows = rows[chosen[np.argsort(-cost[chosen], kind="stable")[:_MOST_STEPS]]]
    peer, steps = own.peer[np.argmax(own.cost_ns)], step_index[rows]
    wanted = (np.full(len(rows), peer), steps) if peer >= 0 else (rank_index[rows], times.typical[steps])
    references = np.where(wanted[1] >= 0, lookup((rank_index, step_index), wanted), NONE)
    references[references == rows] = NONE
    rows = rows[references >= 0] if np.any(references >= 0) else rows
    typical = f"step {run.step_number(wanted[1][0])}" if len(rows) == 1 and wanted[1][0] >= 0 else "a typical step"
    return EvidenceQuery(
        cause,
        int(own.cost_ns[np.isin(own.rank_step, rows)].sum()),
        [*map(run.step_number, step_index[rows].tolist())],
        StepSpans.of(run, rows),
        StepSpans.of(run, references[references >= 0]),
        f"rank {run.ranks[peer]}" if peer >= 0 else typical,
        Cover.of(own.start_ns, own.end_ns),
    )


def find_evidence(query: EvidenceQuery, fetched: Events) -> list[Evidence]:
    """The first item explains the cost. If nothing does, there is none."""
    own, usual = query.rank_steps.cut(fetched), query.references.cut(fetched)
    return {"device": _queued_work, "host": _host_spans}.get(query.cause, _longer_work)(query, own, usual)


def _by_name(events: Events, chosen: Array) -> tuple[Array, Array]:
    """Their time and their number."""
    codes, count = events.name.codes[chosen], len(events.name.values)
    return sum_by(codes, events.duration_ns[chosen], count), count_by(codes, count)


def _longer_work(query: EvidenceQuery, own: Events, usual: Events) -> list[Evidence]:
    """Kernels or copies. Where the excess is spread over many, their sum comes first."""
    kind: EvidenceKind = "copy" if query.cause == "copy" else "kernel"
    (took, calls), (usual_ns, usual_calls) = (
        _by_name(events, events.kind == COPY if query.cause == "copy" else events.kind < COMM)
        for events in (own, usual)
    )

    def item(name: str, rows: Array | slice | int) -> Evidence:
        found = query.item(kind, name, took[rows].sum(), usual_ns[rows].sum())
        counts = {"calls": int(calls[rows].sum()), "reference_calls": int(usual_calls[rows].sum())}
        return replace(found, **counts) if found.reference else found

    longer = np.flatnonzero((took - usual_ns > _MINOR_ITEM * query.cost_ns) & (took > _LEAST_RATIO * usual_ns))
    longer = longer[np.argsort((usual_ns - took)[longer], kind="stable")]
    items = [item(own.name.values[name], name) for name in longer[:MOST_ITEMS].tolist()]
    if not query.is_explained_by(took.sum(), usual_ns.sum()) and not query.is_explained_by(took, usual_ns).any():
        return []
    if query.is_explained_by(took[longer[:1]], usual_ns[longer[:1]]).any():
        return items
    return [item("all copies" if kind == "copy" else "all kernels", slice(None)), *items][:MOST_ITEMS]


def is_more_work(query: EvidenceQuery, fetched: Events) -> bool:
    """Whether its kernels take longer for being more, or larger, as opposed to the same ones being slower."""
    if query.cause != "compute" or not len(query.references):
        return False
    own, usual = (spans.cut(fetched) for spans in (query.rank_steps, query.references))
    both = Events.concat([own, usual])
    is_own, is_kernel = (np.arange(len(both)) < len(own))[both.kind < COMM], both.kind < COMM
    same, count = group_ids(both.name.codes[is_kernel], both.grid.codes[is_kernel])
    (took, calls), (usual_ns, usual_calls) = (
        (sum_by(same[rows], both.duration_ns[is_kernel][rows], count), count_by(same[rows], count))
        for rows in (is_own, ~is_own)
    )
    # The kernels that both run show its pace, which would hold for all of its kernels.
    shared = (calls > 0) & (usual_calls > 0)
    pace = (usual_ns * calls / usual_calls.clip(min=1))[shared].sum() / max(took[shared].sum(), 1)
    return bool(shared.any() and (1 - pace) * took.sum() < EXPLAINS * (took.sum() - usual_ns.sum()))


def _queued_work(query: EvidenceQuery, own: Events, usual: Events) -> list[Evidence]:
    """How long the device stood idle with work launched, and the kernel that it kept waiting longest."""

    def waits(events: Events) -> tuple[Events, Array]:
        work = events.take(events.kind < HOST)
        work = work.take(order_by(work.timeline, work.start_ns))
        free = np.maximum(reach_before(work.start_ns, work.end_ns), launch_returned_ns(work))
        return work, np.maximum(work.start_ns - free, 0) * (work.launch_ns != NONE)

    (work, waited), usual_ns = waits(own), int(waits(usual)[1].sum())
    if not query.is_explained_by(int(waited.sum()), usual_ns):
        return []
    return [query.item("queued", str(work.name.at(np.argmax(waited))), waited.sum(), usual_ns)]


def can_hold_back(events: Events) -> Array:
    """The host spans on threads that launch work or mark steps, if those are known. Garbage collection stops all."""
    launching = set(events.thread[events.kind < HOST].compact().values)
    threads = launching | set(events.stream[events.kind == STEP].compact().values)
    chosen = events.stream.test(threads.__contains__) | events.name.test(GARBAGE_COLLECTION.match) | (not launching)
    spans: Array = chosen & (events.kind == HOST)
    return spans


def _host_spans(query: EvidenceQuery, own: Events, usual: Events) -> list[Evidence]:
    """Those that cover the idling and little else, best first."""
    work, chosen, count = own.take(own.kind < HOST), can_hold_back(own), len(own.name.values)
    idle = Cover.of(query.rank_steps.start_ns, query.rank_steps.end_ns) - Cover.of(work.start_ns, work.end_ns)
    if query.idling is not None:
        idle -= idle - query.idling
    spans, took, usual_ns = own.take(chosen), _by_name(own, chosen)[0], _by_name(usual, can_hold_back(usual))[0]
    covered = idle.within(spans.start_ns, spans.end_ns)
    covers = np.minimum(sum_by(spans.name.codes, covered, count), (idle.ends - idle.starts).sum())
    precision = covers / np.maximum(sum_by(spans.name.codes, spans.duration_ns * (covered > 0), count), 1)
    is_annotation = max_by(spans.name.codes, spans.rule.test(ANNOTATION_RULE.__eq__), count) > 0
    score = covers * precision * np.where(is_annotation, _ANNOTATION_BONUS, 1) * (precision >= _LEAST_PRECISION)
    score *= query.is_explained_by(covers, 0) & query.is_explained_by(took, usual_ns)
    # The frames of a sampled stack have the same times, and come from the outside in. The innermost says the most.
    depth = max_by(spans.name.codes, np.arange(len(spans)), count)
    best = np.lexsort((-depth, -score))[: min(np.count_nonzero(score), MOST_ITEMS)]
    return [query.item("host_span", own.name.values[name], took[name], usual_ns[name]) for name in best.tolist()]
