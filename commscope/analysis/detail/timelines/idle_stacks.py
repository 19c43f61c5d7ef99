"""The idle time of one view as a tree: why the device idled, and under which stacks its host kept it waiting."""

from __future__ import annotations

import re
from collections import defaultdict

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from commscope.analysis.detail.timelines.windows import Windows
from commscope.analysis.reduce.buckets import Work
from commscope.analysis.reduce.host.activity import Activity, Spans, launch_returned_ns
from commscope.columnar.columns import Labels
from commscope.columnar.groupby import NONE, Array, argmin_by, gather, group_ids, order_by, sum_by
from commscope.columnar.intervals import Axis, Cover, outer_spans
from commscope.columnar.typical import typical, typical_by
from commscope.model.program_places import is_wrapper, without_counters
from commscope.model.vocabulary import ANNOTATION, PYTHON, SPAN_KINDS
from commscope.result.timelines import IdleNode, Spot

_LEAST_SHARE = 0.004  # of the waiting; a smaller stack would be a sliver even after a zoom
_MOST_NODES = 200  # the costliest; they bound the page's size
_LAYER = re.compile(r"(?<=[a-z]\.)\d+\b")  # as in `layers.3`
_DEEPEST = 64  # a recursion could go on for thousands


class IdleView(Struct, frozen=True):
    """The lanes of one view, as timelines numbered from 0."""

    index: int
    windows: Windows
    ranks: Array  # by lane
    counted: Array  # by lane: its compute was recorded

    def node(self, name: str, kind: str, by_lane: Array, lane: int, start_ns: int, end_ns: int) -> IdleNode:
        zero = int(self.windows.zero_ns[lane])
        return IdleNode(
            name=name,
            kind=kind,
            idle_ns=round(int(by_lane.sum()) / int(self.counted.sum())),
            rank=int(self.ranks[by_lane.argmax()]),
            rank_share=float(by_lane.max() / by_lane.sum()),
            example=Spot(self.index, lane, "idle", start_ns - zero, end_ns - zero),
        )


def idle_tree(view: IdleView, work: Work, activity: Activity) -> list[IdleNode]:
    """A node for each reason, by the rule of the result's `why_idle`."""
    events, axis, lanes = work.events, work.axis, np.flatnonzero(view.counted)
    steps = axis.cover(lanes, view.windows.step_start_ns[lanes], view.windows.step_end_ns[lanes])
    idle, rows = steps - Cover.of(work.starts, work.ends), np.flatnonzero(events.duration_ns > 0)
    lane = axis.lanes_of(idle.starts)
    following = np.append(rows, NONE)[np.searchsorted(work.starts[rows], idle.ends)]
    following[gather(events.timeline, following) != lane] = NONE
    starts, ends = idle.starts - axis.shift[lane], idle.ends - axis.shift[lane]
    returned = gather(launch_returned_ns(events), following)
    launch = np.where(returned == NONE, starts, np.clip(returned, starts, ends))
    queued_until = np.where(returned == NONE, starts, ends)
    nodes = []
    for kind, low, high in (
        ("host", starts, launch),
        ("queued", launch, queued_until),
        ("unknown", queued_until, ends),
    ):
        if (at := typical(high - low)) is not None:
            by_lane = sum_by(lane, high - low, len(view.ranks))
            nodes.append(view.node(kind, kind, by_lane, int(lane[at]), int(low[at]), int(high[at])))
    thread = gather(activity.thread, following)
    late = np.flatnonzero((launch > starts) & (thread >= 0))
    if len(late):
        nodes[0] = replace(nodes[0], children=_stacks(view, activity, thread[late], starts[late], launch[late]))
    return nodes


def _stacks(view: IdleView, activity: Activity, thread: Array, starts: Array, ends: Array) -> list[IdleNode]:
    """From the intervals in which each thread kept its device waiting."""
    axis = Axis.of(thread, starts, ends, activity.threads)
    waiting, spans = axis.cover(thread, starts, ends), activity.spans
    low, high = axis.clip(spans.thread, spans.start_ns), axis.clip(spans.thread, spans.end_ns)
    idle = waiting.within(low, high)
    rows = np.flatnonzero(idle)
    rows = rows[~((spans.kind[rows] == PYTHON) & spans.name[rows].compact().test(is_wrapper))]
    rows = rows[order_by(spans.thread[rows], spans.start_ns[rows], -spans.end_ns[rows], spans.kind[rows])]
    spans, low, high, idle = spans.take(rows), low[rows], high[rows], idle[rows]
    names = _plain_names(spans)
    node, outer = _group_stacks(spans, names, idle, _LEAST_SHARE * int((ends - starts).sum()))
    own = np.flatnonzero(node >= 0)
    by_lane = sum_by(node[own] * len(view.ranks) + spans.timeline[own], idle[own], len(outer) * len(view.ranks))
    by_lane = by_lane.reshape(len(outer), len(view.ranks))
    examples = own[typical_by(node[own], idle[own], len(outer))]
    children: dict[int, list[IdleNode]] = defaultdict(list)
    # The least first. A stack never has more than the one around it, which therefore finds its children ready.
    for at in np.argsort(-by_lane.sum(axis=1), kind="stable")[:_MOST_NODES][::-1].tolist():
        row = examples[at]
        inside = slice(np.searchsorted(waiting.ends, low[row], "right"), np.searchsorted(waiting.starts, high[row]))
        first, last = np.maximum(waiting.starts[inside], low[row]), np.minimum(waiting.ends[inside], high[row])
        gap, shift = typical(last - first), axis.shift[spans.thread[row]]
        place = int(spans.timeline[row]), int(first[gap] - shift), int(last[gap] - shift)
        made = view.node(str(names.at(row)), SPAN_KINDS[spans.kind[row]], by_lane[at], *place)
        children[int(outer[at])].append(replace(made, children=children[at][::-1]))
    return children[NONE][::-1]


def _plain_names(spans: Spans) -> Labels:
    """Without what differs from call to call, or from layer to layer."""
    names = spans.name.compact().rename(lambda name: re.sub(r"^(nn\.Module: .*_)\d+$", r"\1*", name))
    annotations = names.gather(np.where(spans.kind == ANNOTATION, np.arange(len(spans)), NONE)).compact()
    return annotations.rename(lambda name: _LAYER.sub("*", without_counters(name))).otherwise(names)


def _group_stacks(spans: Spans, names: Labels, idle: Array, least_ns: float) -> tuple[Array, Array]:
    """Each span's node, or NONE if too little time is under it; and each node's outer one."""
    parent, node = outer_spans(spans.thread, spans.end_ns), np.full(len(spans), NONE)
    outer, level = np.zeros(0, np.int64), np.flatnonzero(parent == NONE)
    for _ in range(_DEEPEST):
        if not len(level):
            break
        around = gather(node, parent[level])
        ids, count = group_ids(around, spans.kind[level], names.codes[level])
        heavy, first = sum_by(ids, idle[level], count) >= least_ns, len(outer)
        node[level] = np.where(heavy, first + np.cumsum(heavy) - 1, NONE)[ids]
        outer = np.concatenate([outer, around[argmin_by(ids, around, count)][heavy]])
        level = np.flatnonzero(gather(node, parent) >= first)
    return node, outer
