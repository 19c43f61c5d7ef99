"""CPU runs: gloo's spans are communication, and the outermost operators that do not wait for it are compute."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from commscope.columnar.columns import Labels
from commscope.columnar.groupby import NONE, Array, count_by, first_by, gather, group_ids, lookup, ordinals
from commscope.columnar.intervals import parents
from commscope.model.codes import NoteCode
from commscope.model.events import Events
from commscope.model.notes import Note, noted
from commscope.model.trace import Group
from commscope.model.vocabulary import (
    ALL_GATHER,
    ALL_REDUCE,
    COMM,
    COMPUTE,
    HOST,
    KINDS,
    RECV,
    REDUCE_SCATTER,
    SEND,
    UNKNOWN_OP,
    element_bytes,
    operation,
    parallel_role,
)
from commscope.options.read_options import ReadOptions
from commscope.parsers.common.classify_events import classify
from commscope.parsers.common.json_numbers import small_number
from commscope.parsers.kineto.collectives import first_input_type
from commscope.parsers.kineto.host import thread_names
from commscope.parsers.kineto.host_waits import holds_a_wait
from commscope.parsers.kineto.owners import Owners
from commscope.parsers.trace_json import fields
from commscope.parsers.trace_json.spans import Rows, Site, Spans

_PEER_ARGUMENT = 2  # of c10d::send and c10d::recv_: the tensors, the group, and then the peer's rank in it


def cpu_work(
    spans: Spans, owners: Owners, groups: Sequence[Group], options: ReadOptions, notes: list[Note]
) -> tuple[Events, Array]:
    """The work, with `timeline` not yet filled, and its owners."""

    def default_kind(site: Site) -> int:
        return COMM if site.name.startswith("gloo:") else COMPUTE if site.name.startswith("aten::") else HOST

    rule, categories = options.classifier.user_rule, fields.OPERATORS | fields.ANNOTATIONS
    rows = spans.where(lambda s: s.ph == "X" and s.cat in categories and (default_kind(s) < HOST or rule(s.name)))
    kind = spans.numbers(rows, lambda s: KINDS.index(own.kind) if (own := rule(s.name)) else default_kind(s))
    waits = (kind == COMPUTE) & holds_a_wait(spans, rows, kind == COMM, owners, notes)
    rows = rows.take(~waits) if waits.any() else rows
    # Operators call operators, and gloo calls some too: only the outermost is work. But the span of a send or a
    # receive stays open on the caller's thread until it is waited for, and holds whatever that thread does meanwhile.
    is_pair = spans.numbers(rows, lambda site: site.name.startswith(("gloo:send", "gloo:recv"))) > 0
    lanes = np.where(is_pair, -1 - np.arange(len(rows)), spans.threads(rows))
    kept = np.flatnonzero(parents(lanes, rows.start_ns, rows.end_ns) == NONE)
    kept = kept[np.argsort(rows.start_ns[kept], kind="stable")]
    rows, is_pair = rows.take(kept), is_pair[kept]
    events = Events.make(
        len(rows),
        name=spans.labels(rows, lambda site: site.name),
        start_ns=rows.start_ns,
        duration_ns=rows.duration_ns,
        stream=spans.labels(rows, lambda site: str(site.tid)).gather(np.where(is_pair, NONE, np.arange(len(rows)))),
        bytes=spans.arg_numbers(rows, fields.first_input_bytes),
    )
    events = classify(events, options.classifier, spans.numbers(rows, default_kind))
    events, measured = _with_calls(spans, rows, events, owners, groups), _measured(spans, rows, notes)
    return events.take(measured), owners.of(rows)[measured]


def _with_calls(spans: Spans, rows: Rows, events: Events, owners: Owners, groups: Sequence[Group]) -> Events:
    """The `c10d::` call behind a span has its launch time, its true operation, its whole buffer and its peer."""
    calls = spans.where(lambda site: site.name.startswith(fields.C10D) and operation(site.name) != UNKNOWN_OP)
    calls = calls.take(np.argsort(calls.start_ns, kind="stable"))
    called = spans.numbers(calls, lambda site: operation(site.name))
    # gloo runs a reduce-scatter as an all-reduce, and its threads take their work in the order that it was called for.
    run_as = called if np.any(events.op == REDUCE_SCATTER) else np.where(called == REDUCE_SCATTER, ALL_REDUCE, called)
    theirs, own = (owners.of(calls), run_as), (owners.of(rows), events.op)
    call = lookup((*theirs, ordinals(*theirs)), (*own, ordinals(*own)))
    series, count = group_ids(*own)
    misfits = (call < 0) | (gather(calls.start_ns, call) > events.start_ns)
    call[(count_by(series[misfits], count) > 0)[series]] = NONE

    op = gather(called, call, events.op).astype(np.int8)
    element = spans.arg_numbers(rows, lambda args: element_bytes(first_input_type(args) or ""))
    whole = gather(spans.arg_numbers(calls, _first_tensor_elements), call) * np.maximum(element, 0)
    stated = gather(spans.arg_numbers(calls, _peer_in_group), call)
    rank = np.array([owners.rank(owner) for owner in range(own[0].max(initial=0) + 1)])[own[0]]
    return events.replace(
        op=op,
        dtype=spans.arg_labels(rows, first_input_type).gather(
            np.where(events.kind == COMM, np.arange(len(rows)), NONE)
        ),
        launch_ns=gather(calls.start_ns, call, events.start_ns),
        thread=thread_names(spans, calls).gather(call).otherwise(thread_names(spans, rows)),
        bytes=np.where((op == ALL_GATHER) & (whole > 0), np.maximum(whole, events.bytes), events.bytes),
        **_peers(rank, np.where((op == SEND) | (op == RECV), stated, NONE), groups),
    )


def _item(listed: Any, index: int) -> Any:
    return listed[index] if isinstance(listed, list) and index < len(listed) else None


def _first_tensor_elements(args: dict[str, Any]) -> int | None:
    shape = _item(args.get("Input Dims"), 0)
    is_shape = isinstance(shape, list) and shape and all(type(length) is int for length in shape)
    return small_number(math.prod(shape)) if is_shape else None


def _peer_in_group(args: dict[str, Any]) -> int | None:
    is_named = _item(args.get("Concrete Inputs"), _PEER_ARGUMENT + 1) is not None  # a receive from anyone has no peer
    return small_number(_item(args.get("Concrete Inputs"), _PEER_ARGUMENT)) if is_named else None


def _peers(rank: Array, stated: Array, groups: Sequence[Group]) -> dict[str, Any]:
    """The call names no group. A pipeline's is meant if the rank has one; otherwise all of its groups must agree."""
    ids, count = group_ids(rank, stated)
    first = first_by(ids, count)
    peers, names = [], []
    for own, index in zip(rank[first].tolist(), stated[first].tolist(), strict=True):
        fitting = [g for g in groups if own in g.ranks and 0 <= index < len(g.ranks) and g.ranks[index] != own]
        piped = [group for group in fitting if parallel_role(group.description or "") == "pp"]
        # The group of a pipeline's two ends lies along it too, but carries no sends.
        fitting = [group for group in piped if "emb" not in str(group.description).lower()] or fitting
        found = {group.ranks[index] for group in fitting}
        peers.append(found.pop() if len(found) == 1 else NONE)
        names.append(fitting[0].name if len(fitting) == 1 else None)
    return {"peer": np.array(peers, np.int32)[ids], "group": Labels.of(names)[ids]}


def _measured(spans: Spans, rows: Rows, notes: list[Note]) -> Array:
    """gloo may end its last span after the profiler stops. Kineto ends it at the stop; older ones, at its start."""
    is_gloo = spans.numbers(rows, lambda site: site.name.startswith("gloo:")) > 0
    unfinished = is_gloo & (spans.arg_numbers(rows, lambda args: args.get("finished") is False) > 0)
    measured: Array = ~is_gloo | (rows.duration_ns != 0)
    notes += [
        noted(
            NoteCode.UNFINISHED_SPAN, "Collectives still open when the profiler stopped end there.", unfinished.sum()
        ),
        noted(NoteCode.DROPPED_EVENTS, "Collectives whose end was not recorded were dropped.", (~measured).sum()),
    ]
    return measured
