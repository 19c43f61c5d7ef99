"""Work that a setting would take out of the step. The host's is charged to the device work that it comes before."""

import re

import numpy as np

from commscope.analysis.reduce.buckets import Work
from commscope.analysis.reduce.host.activity import Activity, Spans
from commscope.analysis.reduce.tables import Chore, Chores, HostRecord, Nodes
from commscope.columnar.groupby import (
    NONE,
    Array,
    first_by,
    gather,
    last_at_or_before,
    max_by,
    order_by,
    run_starts,
    sum_by,
)
from commscope.columnar.intervals import Axis, Cover
from commscope.model.host_spans import DDP_FORWARD, GARBAGE_COLLECTION, IN_PROCESS_LOADER
from commscope.model.vocabulary import BROADCAST, OPERATOR

_BUFFER_SYNC = re.compile(
    r"aten::((un)?flatten_dense_tensors|copy_|cat|view|narrow|slice|as_strided|empty\w*)$|c10d::|record_param_comms|\w+:broadcast"
)
_FLATTEN = "aten::flatten_dense_tensors"
_GATHERING, _PRE_BACKWARD = re.compile("FSDP::all_gather"), re.compile("FSDP::(pre_backward|backward_prefetch)")
_BUCKETING = re.compile(r"reducer::(mul_out|copy_bucket_to_grad)$|^c10d::allreduce_$")


def find_chores(work: Work, activity: Activity, nodes: Nodes, node: Array) -> Chores:
    """`node` is each work event's."""
    spans = activity.spans

    def named(pattern: re.Pattern[str]) -> Spans:
        found = spans.take(np.flatnonzero(spans.name.test(pattern.search)))
        return found.take(activity.drives[found.thread])

    found = {
        Chore.LOADING: named(IN_PROCESS_LOADER),
        Chore.GARBAGE: named(GARBAGE_COLLECTION),
        Chore.BUFFER_SYNC: _buffer_syncs(spans),
        Chore.BUCKETING: named(_BUCKETING),
    }
    parts = [_charged(work, activity, nodes, node, own, chore) for chore, own in found.items() if len(own)]
    return Chores.concat([Chores(*np.zeros((3, 0), np.int64)), *parts, *_regathering(work, spans, node)])


def _regathering(work: Work, spans: Spans, node: Array) -> list[Chores]:
    events = work.events
    rows = np.flatnonzero(~work.communicates) if any(map(_PRE_BACKWARD.match, spans.name.values)) else node[:0]
    for pattern in (_GATHERING, _PRE_BACKWARD):
        if not len(rows):
            return []
        own = spans.take(np.flatnonzero(spans.name.test(pattern.match)))
        axis = Axis.of(own.timeline, own.start_ns, own.end_ns, len(work.axis.begins))
        launch = (axis.clip(events.timeline[rows], events.launch_ns[rows] + ns) for ns in (0, 1))
        rows = rows[axis.cover(own.timeline, own.start_ns, own.end_ns).within(*launch) > 0]
    ns = sum_by(node[rows], events.duration_ns[rows], int(node.max()) + 1)
    nodes = np.flatnonzero(ns)
    return [Chores(nodes, np.full(len(nodes), Chore.REGATHERING), ns[nodes])]


def _buffer_syncs(spans: Spans) -> Spans:
    """From the start of DDP's forward to the model's first operator, if tensors are flattened and broadcast between.

    DDP broadcasts its buckets' order there too, once, and a model may broadcast values of its own later.
    """
    forwards = spans.take(np.flatnonzero(spans.name.test(DDP_FORWARD.__eq__)))
    calls = spans.take(np.flatnonzero(spans.name.test("c10d::broadcast_".__eq__)))
    if not len(forwards) or not len(calls):
        return forwards.take(slice(0))

    def next_ns(chosen: Array, times: Array) -> Array:
        own = spans.take(np.flatnonzero(chosen))
        following = last_at_or_before(own.thread, -own.start_ns, forwards.thread, -times)
        return np.minimum(gather(own.start_ns, following, forwards.end_ns), forwards.end_ns)

    flattens = next_ns(spans.name.test(_FLATTEN.__eq__), forwards.start_ns)
    is_other = (spans.kind == OPERATOR) & ~spans.name.test(_BUFFER_SYNC.match)
    forward = last_at_or_before(forwards.thread, forwards.start_ns, calls.thread, calls.start_ns)
    opens = (calls.start_ns > gather(flattens, forward)) & (
        calls.start_ns < gather(next_ns(is_other, flattens), forward)
    )
    last = max_by(forward[opens], calls.end_ns[opens], len(forwards))
    return forwards.replace(end_ns=next_ns(is_other, np.maximum(last, flattens))).take(last > forwards.start_ns)


def _charged(work: Work, activity: Activity, nodes: Nodes, node: Array, spans: Spans, chore: Chore) -> Chores:
    """To each node, what ran since the launch of the one before. In a CPU run, what ran in it and in its gap."""
    first = first_by(node, len(nodes))
    timeline, launch = work.events.timeline[first], work.events.launch_ns[first]
    inline = activity.record[timeline] == HostRecord.INLINE
    rows = np.flatnonzero(np.where(inline, ~nodes.is_comm, nodes.host_ns != NONE))
    rows = rows[order_by(timeline[rows], launch[rows])]
    timeline, inline = timeline[rows], inline[rows]
    end = np.where(inline, (nodes.start_ns + nodes.duration_ns)[rows], launch[rows])
    start = np.where(run_starts(timeline), (nodes.start_ns - nodes.gap_ns)[rows], np.roll(end, 1))
    axis = Axis.of(spans.timeline, spans.start_ns, spans.end_ns, len(work.axis.begins))
    cover = axis.cover(spans.timeline, spans.start_ns, spans.end_ns)
    if chore == Chore.BUFFER_SYNC and inline.any():  # the thread waits for the broadcast, which goes as a call
        calls = work.events.take(work.events.op == BROADCAST)
        cover -= Cover.of(axis.clip(calls.timeline, calls.start_ns), axis.clip(calls.timeline, calls.end_ns))
    ns: Array = cover.within(axis.clip(timeline, start), axis.clip(timeline, end))
    return Chores(rows, np.full(len(rows), chore), ns).take(ns > 0)
