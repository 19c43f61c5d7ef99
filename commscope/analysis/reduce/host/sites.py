"""The place in the program that launched each collective. The join adds the kind of group, which makes it a site."""

from __future__ import annotations

import re
from collections import defaultdict

import numpy as np
from msgspec.structs import replace

from commscope.analysis.reduce.buckets import Work
from commscope.analysis.reduce.host.activity import Activity
from commscope.analysis.reduce.host.stacks import distinct_stacks, spans_around, stacks_at
from commscope.analysis.reduce.tables import CallPlace, HostRecord
from commscope.columnar.columns import Labels
from commscope.columnar.groupby import (
    NONE,
    Array,
    count_by,
    first_by,
    gather,
    group_ids,
    last_at_or_before,
    max_by,
    min_by,
    ordinals,
)
from commscope.model.events import Events
from commscope.model.host_spans import BACKWARD_NODE, DDP_FORWARD
from commscope.model.program_places import Place, place_of
from commscope.model.vocabulary import ALL_REDUCE, ALL_TO_ALL, ANNOTATION, SEND

_MOST_CALLS_BY_PLACE = 64  # a step; past that, a place in the step no longer helps to find the call


def call_places(work: Work, activity: Activity, rows: Array, rank_step: Array, in_step: Array) -> Labels:
    """For these communication events, in order of launch: their CallPlace, encoded."""
    comms = work.events.take(rows)
    place, places = _places(comms, activity, activity.thread[rows])
    places = _without_step_numbers(places, place, comms.step)
    has_path = np.array([bool(each.path) for each in places], bool)[place]
    same = Labels.of(repr((each.path, each.stage)) for each in places).codes[place]

    # DDP starts its buckets anew after each forward pass.
    forwards = activity.spans.take(np.flatnonzero(activity.spans.name.test(DDP_FORWARD.__eq__)))
    is_bucket = np.array([each.in_gradient_hook for each in places], bool)[place] & (comms.op == ALL_REDUCE)
    is_bucket &= np.isin(comms.timeline, forwards.timeline)
    forward = last_at_or_before(forwards.timeline, forwards.start_ns, comms.timeline, comms.launch_ns)
    launched = (comms.launch_ns != NONE) | (activity.record == HostRecord.NONE)[comms.timeline]
    in_step = in_step & launched
    series, count = group_ids(
        rank_step, same, launched, comms.op, comms.group.codes, np.where(is_bucket, forward, NONE)
    )
    number, calls = ordinals(series), count_by(series, count)[series]

    # Calls of one size are one site. An exchange of tokens has another size every time.
    size, sizes = group_ids(series, np.where(comms.op == ALL_TO_ALL, NONE, comms.bytes))
    first = min_by(size, number, sizes)[size]
    differ = (max_by(series, first, count)[series] > 0) & in_step
    by_place = is_bucket | (~has_path & in_step & (calls > 1) & (calls <= _MOST_CALLS_BY_PLACE) & (comms.op < SEND))
    is_one = by_place | (count_by(size, sizes)[size] == 1)
    number = np.where(by_place, number, np.where(differ, first, NONE))
    calls = np.where(number >= 0, calls, NONE)

    keys = (place, is_bucket, number, calls, is_one, launched)
    ids, count = group_ids(*keys)
    columns = (column[first_by(ids, count)].tolist() for column in keys)
    return Labels.of(
        CallPlace(
            path=places[index].path or (("gradient hook",) if places[index].in_gradient_hook and not bucket else ()),
            stage=places[index].stage,
            source=places[index].source,
            call=None if call < 0 else call + 1,
            calls=None if call < 0 else total,
            is_bucket=bucket,
            is_one=one or call < 0,
            was_launched=was_launched,
        ).encode()
        for index, bucket, call, total, one, was_launched in zip(*columns, strict=True)
    )[ids]


def _without_step_numbers(places: list[Place], place: Array, step: Array) -> list[Place]:
    """A name that has another number in every step, and each in one step only, holds a step's number."""
    steps_of: dict[str, set[int]] = defaultdict(set)
    once = first_by(*group_ids(place, step))
    for index, number in zip(place[once].tolist(), step[once].tolist(), strict=True):
        for part in places[index].path:
            steps_of[part].add(number)
    variants = defaultdict(list)
    for part, steps in steps_of.items():
        variants[re.sub(r"\d+", "", part)].append(steps)
    counted = {
        stem for stem, seen in variants.items() if all(len(s) == 1 for s in seen) and len(set().union(*seen)) > 1
    }

    def plain(part: str) -> str:
        stem = re.sub(r"\d+", "", part)
        return stem.strip(" _-:=#") if stem in counted else part

    return [replace(each, path=tuple(filter(None, map(plain, each.path)))) for each in places]


def _places(comms: Events, activity: Activity, thread: Array) -> tuple[Array, list[Place]]:
    """Each call's place, as an index into the distinct ones."""
    spans, launch = activity.spans, comms.launch_ns
    call, span = spans_around(spans, thread, launch, launch)
    own, stacks = distinct_stacks(spans, call, span, len(comms))

    is_node = spans.name[span].compact().test(lambda name: name.startswith(BACKWARD_NODE))
    node = max_by(call[is_node], span[is_node], len(comms)).clip(min=NONE)
    made = gather(activity.forward_ns, node)
    forward, forwards = stacks_at(spans, gather(activity.forward_thread, node), made, made)
    main = activity.main_thread[comms.timeline]
    caller, callers = stacks_at(spans, np.where((node >= 0) & (main != thread), main, NONE), launch, launch)

    ids, count = group_ids(own, caller, forward, comms.annotation.codes)
    functions = {name.removeprefix(BACKWARD_NODE) for name in spans.name.values if name.startswith(BACKWARD_NODE)}
    places = []
    for row in first_by(ids, count).tolist():
        # A table with no host spans may still say what launched each call.
        stated = comms.annotation.at(row)
        stack = stacks[own[row]] or ([(stated, ANNOTATION)] if stated else [])
        place = place_of(stack, callers[caller[row]], forwards[forward[row]])
        if place.stage is None and any(f"{name}Backward" in functions for name, _ in stack):
            place = replace(place, stage="forward")
        places.append(place)
    return ids, places
