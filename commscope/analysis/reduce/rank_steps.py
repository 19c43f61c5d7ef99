"""Cuts each timeline's window into its steps and what lies outside them."""

import numpy as np

from commscope.analysis.reduce.buckets import Buckets, Work
from commscope.analysis.reduce.request_waits import request_waits_ns
from commscope.analysis.reduce.tables import OUTSIDE, RankSteps
from commscope.columnar.columns import lean
from commscope.columnar.groupby import (
    NONE,
    Array,
    count_by,
    first_by,
    gather,
    group_ids,
    max_by,
    min_by,
    order_by,
    run_starts,
    sum_by,
)
from commscope.model.batches import by_batch
from commscope.model.events import Events
from commscope.model.vocabulary import COPY, D2H, H2D

_EARLIEST = np.iinfo(np.int64).min // 4


def launch_order_ns(work: Work, timelines: int) -> Array:
    """When each event was launched. With no launches on a timeline, when it started; with some, NONE if unknown."""
    events = work.events
    has_launches = count_by(events.timeline[events.launch_ns != NONE], timelines) > 0
    return np.where(has_launches[events.timeline], events.launch_ns, events.start_ns)


def cut_rank_steps(
    work: Work, markers: Events, buckets: Buckets, host: Events, host_record: Array, lead_ns: Array
) -> tuple[RankSteps, Array]:
    """The rank steps, and the one that each event belongs to. `lead_ns` is by timeline."""
    events, timelines = work.events, len(host_record)
    everyone = np.arange(timelines)
    stepped = count_by(np.concatenate([events.timeline[events.step >= 0], markers.timeline]), timelines) > 0
    step = np.where(events.step >= 0, events.step, np.where(stepped[events.timeline], OUTSIDE, NONE))
    timeline = np.concatenate([events.timeline, markers.timeline, everyone])
    step = np.concatenate([step, markers.step, np.full(timelines, OUTSIDE)])
    ids, count = group_ids(timeline, step)
    first = first_by(ids, count)
    timeline, step = timeline[first], step[first]
    own, marked = ids[: len(events)], ids[len(events) : len(events) + len(markers)]

    launched = launch_order_ns(work, timelines)
    known = (launched != NONE) | (launched == events.start_ns)
    # Work outside the steps that has no launch is left over from before the capture.
    launched = np.where(known, launched, np.where(step[own] == OUTSIDE, _EARLIEST, events.start_ns))
    has_work = count_by(own, count) > 0
    turn = np.where(has_work, min_by(own, launched, count), min_by(marked, markers.start_ns, count))
    starts, ends = _step_bounds(work, own, timeline, step, turn, launched)

    window_starts = work.axis.begins
    window_ends = np.maximum(max_by(events.timeline, work.ends, timelines), window_starts)
    marker_row = first_by(marked, count)
    marker = markers.name.gather(marker_row).compact()
    is_iteration, marked_ns = by_batch(marker, lambda _: True, bool), gather(markers.start_ns, marker_row)
    began = np.clip(work.axis.place(timeline, np.minimum(marked_ns, turn)), starts, ends)
    paused = request_waits_ns(buckets, work.axis, host, marker, timeline, starts, began)
    starts += paused
    copies = {}
    for name, direction in (("exposed_load_ns", H2D), ("exposed_store_ns", D2H)):
        cover = work.cover((events.kind == COPY) & (events.direction == direction))
        copies[name] = cover - (cover - buckets.exposed_copy)

    def measure(starts: Array, ends: Array) -> dict[str, Array]:
        return buckets.measure(starts, ends) | {name: cover.within(starts, ends) for name, cover in copies.items()}

    times = measure(starts, ends)
    for name, whole in measure(window_starts, window_ends).items():
        times[name][step == OUTSIDE] = whole - sum_by(timeline, times[name], timelines)
    starts[step == OUTSIDE] = window_starts
    rank_steps = RankSteps(
        timeline.astype(np.int32),
        step,
        marker,
        starts - work.axis.shift[timeline],
        **times,
        lead_ns=lead_ns[timeline] * (starts == window_starts[timeline]),
        marked_ns=lean(marked_ns * is_iteration),
        marker_ns=lean(gather(markers.duration_ns, marker_row) * is_iteration),
        request_wait_ns=sum_by(timeline, paused, timelines)[timeline] * (step == OUTSIDE),
        host_record=host_record[timeline],
        **dict.fromkeys(("is_first", "is_last"), np.zeros(count, bool)),
        **dict.fromkeys(("doing", "comms", "join_bytes", "program", "signature"), np.zeros(count, np.int64)),
    )
    order = order_by(timeline, step == OUTSIDE, np.where(step == OUTSIDE, 0, turn))
    rank_steps = rank_steps.take(order)
    busy, edges = np.flatnonzero((has_work & (step != OUTSIDE))[order]), np.zeros((2, count), bool)
    opens = run_starts(rank_steps.timeline[busy])
    edges[0, busy], edges[1, busy] = opens, np.roll(opens, -1)
    return rank_steps.replace(is_first=edges[0], is_last=edges[1]), np.argsort(order).astype(np.int32)[own]


def rank_steps_at(work: Work, rank_steps: RankSteps, placed: Array) -> Array:
    """The rank step that holds each of these instants of the axis."""
    rows = np.flatnonzero((rank_steps.step != OUTSIDE) & (rank_steps.window_ns > 0))
    starts = work.axis.place(rank_steps.timeline[rows], rank_steps.start_ns[rows])
    found = np.searchsorted(starts, placed, "right") - 1
    inside = placed < gather(starts + rank_steps.window_ns[rows], found)
    return np.where(inside, gather(rows, found), np.flatnonzero(rank_steps.step == OUTSIDE)[work.axis.lanes_of(placed)])


def _step_bounds(
    work: Work, own: Array, timeline: Array, step: Array, turn: Array, launched: Array
) -> tuple[Array, Array]:
    """A step runs from the end of all work launched before it to the end of its own. Outside rank steps are empty."""
    steps, loose = np.flatnonzero(step != OUTSIDE), np.flatnonzero(step[own] == OUTSIDE)
    own_start, own_end = min_by(own, work.starts, len(step)), max_by(own, work.ends, len(step)).clip(min=NONE)
    lanes = np.concatenate([timeline[steps], work.events.timeline[loose]])
    order = order_by(lanes, np.concatenate([turn[steps], launched[loose]]))
    reach = np.maximum.accumulate(np.concatenate([[NONE], np.concatenate([own_end[steps], work.ends[loose]])[order]]))
    earlier = np.empty(len(order), np.int64)
    earlier[order] = reach[:-1]
    earlier, begin = earlier[: len(steps)], work.axis.begins[timeline[steps]]
    starts, ends = np.zeros(len(step), np.int64), np.zeros(len(step), np.int64)
    starts[steps] = np.where(earlier >= begin, earlier, np.where(own_end[steps] >= 0, own_start[steps], begin))
    ends[steps] = np.maximum(own_end[steps], starts[steps])
    return starts, ends
