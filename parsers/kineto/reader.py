"""PyTorch profiler (Kineto) traces: CUDA, ROCm and CPU runs, one rank a file or several merged."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from commscope.columnar.groupby import NONE, Array, count_by, distinct, first_by, gather, group_ids, lookup, max_by
from commscope.columnar.intervals import enclosing
from commscope.model.codes import NoteCode
from commscope.model.events import LATEST_NS, Events, for_each_device
from commscope.model.host_spans import COLLECTIVE_RANGE
from commscope.model.notes import Note, noted
from commscope.model.step_markers import may_mark_steps
from commscope.model.trace import Coverage, Group, Header, Timeline, Trace
from commscope.model.vocabulary import COMM, COMPUTE, COPY, D2D, D2H, FUSED, H2D, HOST
from commscope.options.read_options import ReadOptions
from commscope.parsers.common.classify_events import classify
from commscope.parsers.common.clean_events import clean_device_events
from commscope.parsers.common.json_numbers import small_number, whole_number
from commscope.parsers.common.limits import BARELY_USED
from commscope.parsers.kineto.collectives import describe_collectives, process_groups
from commscope.parsers.kineto.gloo import cpu_work
from commscope.parsers.kineto.host import (
    host_spans,
    launching_ranges,
    recorded_waits_ns,
    sourceless_waits,
    thread_names,
)
from commscope.parsers.kineto.host_waits import unseen_beside_device, unseen_on_cpu
from commscope.parsers.kineto.missing_kernels import keep_recorded_steps, lost_launches
from commscope.parsers.kineto.owners import MERGED_PID_STRIDE, Owners, distributed_info
from commscope.parsers.kineto.serving import aside_by_content, with_replicas_apart
from commscope.parsers.trace_json import fields
from commscope.parsers.trace_json.spans import Rows, Spans

_KINETO_CATEGORIES = fields.DEVICE | fields.LAUNCHES | fields.OPERATORS | fields.ANNOTATIONS | fields.PYTHON
_DMA_DIRECTIONS = {"HOST_TO_DEVICE": H2D, "DEVICE_TO_HOST": D2H, "DEVICE_TO_DEVICE": D2D}
_MATMUL = re.compile("aten::(mm|addmm|bmm|matmul|linear|conv)")
_COMM_ONLY = (
    "The trace holds collectives but no compute, as if it had been filtered, so exposure is unknown. "
    "Give the file that the profiler wrote."
)
NO_DEVICE_WORK = (
    "The trace has no device work, so exposure is unknown. Record with "
    "activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA], or with `commscope record`."
)


def is_kineto(spans: Spans) -> bool:
    return any(site.ph == "X" and site.cat in _KINETO_CATEGORIES for site in spans.sites)


class _Work(Struct, frozen=True):
    events: Events  # `timeline` is not yet filled
    owner: Array
    device: Array
    lost: Rows | None = None  # launches that led to no device event; None in a CPU run


def read_kineto(spans: Spans, options: ReadOptions) -> Trace:
    device_rows = spans.where(lambda site: site.ph == "X" and site.cat in fields.DEVICE)
    host_rows = spans.where(lambda site: site.ph == "X" and site.cat in fields.OPERATORS | fields.ANNOTATIONS)
    owners = Owners(spans, device_rows if len(device_rows) else host_rows)
    groups = process_groups(spans, distributed_info(spans).get("pg_config"))
    notes: list[Note] = []
    work, coverage = _work(spans, device_rows, owners, groups, options, notes)

    timeline, count = group_ids(work.owner, work.device)
    first = first_by(timeline, count)
    owner, device = work.owner[first], work.device[first]
    if not count:
        owner = distinct(owners.of(host_rows)) if len(host_rows) else np.zeros(1, int)
        device = np.full(len(owner), NONE)
    context_rows, context = host_spans(spans)
    context = for_each_device(context, owners.of(context_rows), owner)
    del context_rows
    may_mark = context.name.test(lambda name: may_mark_steps(name, options.step_marker))
    events, context = (
        Events.concat([work.events.replace(timeline=timeline), context.take(may_mark)]),
        context.take(~may_mark),
    )
    events, cleaned = clean_device_events(events)
    unusable = np.zeros(len(owner), bool)
    if work.lost is not None and coverage == "full":
        losses = owners.of(work.lost), work.lost.start_ns
        events, unusable, missing = keep_recorded_steps(events, context, owner, *losses, options.step_marker)
        notes += missing
    ranks, events = _name_ranks(spans, owners, owner, events, notes)
    host, is_merged = spans.header.get("host_name"), len(set(owner)) > 1
    host = host if isinstance(host, str) and host and not is_merged else None
    kept = np.flatnonzero([rank != NONE for rank in ranks])
    timelines = [
        Timeline(
            ranks[index],
            host=host,
            device=_device_name(spans, device[index]),
            coverage="none" if unusable[index] else coverage,
            process=owners.process(owner[index]),
        )
        for index in kept
    ]
    events = events.replace(timeline=np.searchsorted(kept, events.timeline).astype(np.int32))
    if len(kept) < len(ranks):
        context = context.take(np.isin(context.timeline, kept))
    context = context.replace(timeline=np.searchsorted(kept, context.timeline).astype(np.int32))
    world_size, aside = small_number(distributed_info(spans).get("world_size")), aside_by_content(spans)
    header = Header("pytorch", timelines, world_size, groups, notes=[*notes, *cleaned], merged=is_merged, aside=aside)
    base = _base_ns(events, spans.header.get("baseTimeNanoseconds"))
    return with_replicas_apart(Trace(header, events.later_by(base), context.later_by(base)), owners.replicas)


def _work(
    spans: Spans, rows: Rows, owners: Owners, groups: Sequence[Group], options: ReadOptions, notes: list[Note]
) -> tuple[_Work, Coverage]:
    backends = {match[1] for site in spans.sites if (match := COLLECTIVE_RANGE.match(site.name))}
    if len(rows):
        work = _device_work(spans, rows, owners, groups, options)
        coverage = _coverage(spans, rows, work, notes)
        notes += sourceless_waits(spans)
        return _check_for_communication(spans, work, owners, groups, backends, options, notes), coverage
    if _is_cpu_run(spans, backends):
        events, owner = cpu_work(spans, owners, groups, options, notes)
        if len(events):
            message = "A CPU run: gloo spans count as communication and aten operators as compute."
            notes += [noted(NoteCode.CPU_RUN, message), unseen_on_cpu(spans, events, owner, owners)]
            return _Work(events, owner, np.full(len(owner), NONE)), "full"
    notes[:] = [noted(NoteCode.NO_DEVICE_WORK, NO_DEVICE_WORK)]
    return _Work(Events.make(0), np.zeros(0, int), np.zeros(0, int)), "none"


def _coverage(spans: Spans, rows: Rows, work: _Work, notes: list[Note]) -> Coverage:
    """A benchmark of collectives has no compute either, but it has their launches and no others."""
    events, is_kernel = work.events, spans.numbers(rows, lambda site: site.cat in fields.KERNELS) > 0
    if np.any(is_kernel & (events.kind <= FUSED)) or not np.any(events.kind == COMM):
        return "full"
    lacks_launches = np.all(events.launch_ns == NONE)
    # A graph that was lost may have held collectives too.
    lost = 0 if work.lost is None else spans.numbers(work.lost, lambda site: "Graph" not in site.name).sum()
    lacks_kernels = lost >= len(events)
    if (lacks_launches and np.any(rows.link >= 0)) or lacks_kernels or any(_MATMUL.match(s.name) for s in spans.sites):
        notes.append(noted(NoteCode.COMM_ONLY, _COMM_ONLY))
        return "comm"
    message = (
        "The trace has no compute kernel, so all communication counts as exposed. That is wrong if it was filtered."
    )
    notes.append(noted(NoteCode.NO_COMPUTE, message, lacks_launches))
    return "full"


def _device_work(spans: Spans, rows: Rows, owners: Owners, groups: Sequence[Group], options: ReadOptions) -> _Work:
    owner = owners.of(rows)
    calls = spans.where(lambda site: site.cat in fields.LAUNCHES)
    calls = calls.take(calls.link >= 0)
    calls = calls.take(np.argsort(calls.start_ns, kind="stable"))
    call = lookup((owners.of(calls), calls.link), (owner, rows.link))
    lost = lost_launches(spans, calls, rows, owners, call[call >= 0])
    launch_ns, thread = gather(calls.start_ns, call), gather(spans.threads(calls), call)
    thread = np.where(thread >= 0, thread + len(spans.sites) * owner, NONE)
    events = Events.make(
        len(rows),
        name=spans.labels(rows, lambda site: site.name),
        start_ns=rows.start_ns,
        duration_ns=rows.duration_ns,
        stream=spans.labels(rows, lambda site: str(site.tid).removeprefix("stream ")),
        launch_ns=launch_ns,
        launch_duration_ns=np.maximum(gather(calls.duration_ns, call), NONE),
        thread=thread_names(spans, calls).gather(call),
        after_ns=recorded_waits_ns(spans, rows, owners),
        grid=spans.arg_labels(rows, lambda args: str(args["grid"]) if "grid" in args else None),
        bytes=spans.arg_numbers(rows, lambda args: whole_number(args.get("bytes", args.get("size")))),
        direction=spans.arg_numbers(rows, lambda args: _DMA_DIRECTIONS.get(str(args.get("direction")))),
        memory=spans.labels(rows, lambda site: _host_memory(site.name) if site.cat in fields.COPIES else None),
    )
    default = spans.numbers(rows, lambda site: COPY if site.cat in fields.COPIES else COMPUTE)
    is_kernel = spans.numbers(rows, lambda site: site.cat in fields.KERNELS).astype(bool)
    default[is_kernel & (spans.arg_numbers(rows, lambda args: "Collective name" in args) > 0)] = COMM
    kind = classify(events, options.classifier, default).kind
    thread = np.where((kind == COMM) | (kind == FUSED), thread, NONE)

    def around(ranges: Rows) -> Array:
        lanes = spans.threads(ranges) + len(spans.sites) * owners.of(ranges)
        found, asked = np.full(len(rows), NONE), thread >= 0
        found[asked] = enclosing(lanes, ranges.start_ns, ranges.end_ns, thread[asked], launch_ns[asked])
        return found

    events = describe_collectives(spans, rows, events, around, groups).replace(
        annotation=launching_ranges(spans, around)
    )
    process = spans.labels(rows, lambda site: repr(site.pid))
    index = spans.arg_numbers(rows, lambda args: small_number(args.get("device")))
    pid = spans.numbers(rows, lambda site: small_number(site.pid) or 0) % MERGED_PID_STRIDE
    # Rows of one process row are one device, even if only some of them state its index.
    stated = max_by(process.codes, index, len(process.values))[process.codes]
    device = np.where(index >= 0, index, np.where(stated >= 0, stated, pid))
    return _Work(classify(events, options.classifier, default), owner, device, lost)


def _host_memory(name: str) -> str | None:
    return "pageable" if "Pageable" in name else "pinned" if "Pinned" in name else None


def _check_for_communication(
    spans: Spans,
    work: _Work,
    owners: Owners,
    groups: Sequence[Group],
    backends: set[str],
    options: ReadOptions,
    notes: list[Note],
) -> _Work:
    """A job of several ranks whose kernels show no communication must not pass for one that has none."""
    if distributed_info(spans).get("world_size") == 1 or not backends:
        return work
    if np.any(work.events.kind == COMM):
        notes += [unseen_beside_device(spans, work.events, work.owner, owners)] if "gloo" in backends else []
        return work
    if backends != {"gloo"}:
        message = "The host called collectives, but no kernel is known as communication. Name them with --comm REGEX."
        notes.append(noted(NoteCode.NO_COMM_KERNELS, message))
        return work
    cpu, owner = cpu_work(spans, owners, groups, options, notes)
    gloo = np.flatnonzero(cpu.kind == COMM)
    device = gather(work.device, lookup((work.owner,), (owner[gloo],)))
    notes.append(
        noted(NoteCode.GLOO_ON_DEVICE, "The job communicates through gloo, so its host spans count as communication.")
    )
    events = Events.concat([work.events, cpu.take(gloo)])
    return _Work(events, np.concatenate([work.owner, owner[gloo]]), np.concatenate([work.device, device]), work.lost)


def _is_cpu_run(spans: Spans, backends: set[str]) -> bool:
    """As opposed to a GPU job that was recorded without its device."""
    if backends - {"gloo"} or any(site.cat in fields.LAUNCHES for site in spans.sites):
        return False
    backend = str(distributed_info(spans).get("backend", ""))
    if backends:
        return "gloo" in backend or "ccl" not in backend
    return not spans.header.get("deviceProperties") and (
        backend == "gloo" or spans.header.get("deviceProperties") == []
    )


def _name_ranks(
    spans: Spans, owners: Owners, owner: Array, events: Events, notes: list[Note]
) -> tuple[list[int | None], Events]:
    """A process's rank goes to its busiest device. NONE marks a device that is left out."""
    header_rank = small_number(distributed_info(spans).get("rank"))
    kernels = count_by(events.timeline[events.kind < COPY], len(owner))
    ranks: list[int | None] = []
    for index, process in enumerate(owner.tolist()):
        siblings = np.flatnonzero(owner == process)
        rank = process if owners.are_ranks else header_rank
        if index != siblings[np.argmax(kernels[siblings])]:
            barely_used = rank is not None and kernels[index] * BARELY_USED < kernels[siblings].max()
            rank = NONE if barely_used else None
        ranks.append(rank)
    left_out = np.array([rank == NONE for rank in ranks])[events.timeline]
    message = "Events on a device that a rank only touched, besides its own, were left out."
    notes.append(noted(NoteCode.OTHER_DEVICE, message, int(np.count_nonzero(left_out & (events.kind < HOST)))))
    return ranks, events.take(~left_out) if left_out.any() else events


def _device_name(spans: Spans, index: int) -> str | None:
    properties = spans.header.get("deviceProperties")
    for device in properties if isinstance(properties, list) else ():
        if isinstance(device, dict) and device.get("id") == index and device.get("name"):
            return str(device["name"])
    return None


def _base_ns(events: Events, stated: Any) -> int:
    base = whole_number(stated) or 0
    # A re-saved file may keep the key although its times already count from the epoch.
    is_added = not len(events) or int(np.median(events.start_ns)) > base or base + events.end_ns.max() >= LATEST_NS
    return 0 if is_added else base
