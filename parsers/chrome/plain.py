"""Chrome traces from any other tool. Names decide what is work, and each process that has some is a rank."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from commscope.arrays import NONE, Array, count_by, gather, group_ids, sum_by
from commscope.columns import Labels
from commscope.events import Events
from commscope.intervals import Axis, Cover, parents
from commscope.notes import Note, warning
from commscope.options import ReadOptions
from commscope.parsers.chrome import fields
from commscope.parsers.chrome.pairs import ASYNC_THREAD
from commscope.parsers.chrome.scanner import Id
from commscope.parsers.chrome.spans import Site, Spans
from commscope.parsers.kinds import classify
from commscope.trace import Coverage, Header, Timeline, Trace, rank_in_name
from commscope.units import duration, shorten
from commscope.vocabulary import COMM, COMPUTE, COPY, FUSED, HOST

KIND_OF_CATEGORY = {
    **dict.fromkeys(("comm", "communication", "collective", "nccl"), COMM),
    **dict.fromkeys(("compute", "computation"), COMPUTE),
    **dict.fromkeys(("copy", "memcpy"), COPY),
    "fused": FUSED,
}
_NAMES_SHOWN = 5
_DEVICE_THREAD = re.compile(r"(?i)(?:rank|gpu|npu|device|cuda)[ _:=#-]*(\d{1,9})(?!\d)")


def read_plain(spans: Spans, options: ReadOptions) -> Trace:
    rows = spans.where(lambda site: site.ph == "X")
    rows = rows.take(rows.duration_ns >= 0)
    device = _devices_of_threads(spans)
    owners = sorted(
        {(pid, number) for (pid, _), number in device.items()},
        key=lambda owner: (fields.whole_number(owner[0]) or 0, repr(owner[0]), owner[1]),
    )
    numbered = Counter(number for _, number in owners)
    position = {owner: index for index, owner in enumerate(owners)}
    process = spans.numbers(rows, lambda site: position[site.pid, device[site.pid, site.tid]])
    by_args = bool(np.all(rows.rank >= 0))
    events = Events.make(
        len(rows),
        name=spans.labels(rows, lambda site: site.name),
        start_ns=rows.start_ns,
        duration_ns=rows.duration_ns,
        stream=spans.labels(rows, lambda site: None if site.tid == ASYNC_THREAD else str(site.tid)),
        bytes=spans.arg_numbers(rows, lambda args: fields.whole_number(args.get("bytes"))),
    )
    default = spans.numbers(rows, _kind_of_category)
    negative = np.count_nonzero(spans.where(lambda site: site.ph == "X").duration_ns < 0)
    notes = [warning("dropped_events", "Events with a negative length were dropped.", int(negative))]

    def rank_of(owner: int) -> int | None:
        if by_args:
            return owner
        pid, number = owners[owner]
        if number != NONE:  # several hosts each have a GPU 0
            return number if numbered[number] == 1 else None
        return rank_in_name(spans.process_names.get(pid, str(pid)))

    return trace_of_spans("chrome", events, rows.rank if by_args else process, rank_of, default, options, notes)


def _kind_of_category(site: Site) -> int:
    """`cat` is a list, parted by commas."""
    kinds = {KIND_OF_CATEGORY.get(word.strip(), HOST) for word in site.cat.lower().split(",")} - {HOST}
    return kinds.pop() if len(kinds) == 1 else HOST


def _devices_of_threads(spans: Spans) -> dict[tuple[Id, Id], int]:
    """By process and thread. NONE, unless the process draws several devices as threads such as `rank 1` or `GPU 1`."""
    devices: dict[tuple[Id, Id], int] = {}
    of_process: dict[Id, set[int]] = defaultdict(set)
    for thread in {(site.pid, site.tid) for site in spans.sites}:
        match = _DEVICE_THREAD.match(spans.thread_names.get(thread, str(thread[1])))
        devices[thread] = int(match[1]) if match else NONE
        of_process[thread[0]].update([devices[thread]] if match else [])
    return {thread: number if len(of_process[thread[0]]) > 1 else NONE for thread, number in devices.items()}


def trace_of_spans(
    format_name: str,
    events: Events,
    process: Array,
    rank_of: Callable[[int], int | None],
    default: Array | int,
    options: ReadOptions,
    notes: list[Note],
) -> Trace:
    """For any format made of named spans on threads. `events` needs name, times and stream (null if async)."""
    events = classify(events, options.classifier, default, spans=True)
    # A category is the writer's own word, and outranks a guess from the name.
    guessed = events.rule.test(lambda rule: rule.startswith("span-")) & (np.asarray(default) != HOST)
    events = events.replace(kind=np.where(guessed, default, events.kind).astype(np.int8))
    if halves := list(_halves(events.kind, process, rank_of)):
        events, process = _joined(events, process, halves)
        message = "A process that only computes and one that only communicates were taken as one device."
        notes = [*notes, warning("processes_joined", message, len(halves))]
    is_work = events.kind < HOST
    owners = np.unique(process[is_work] if is_work.any() else process[:1])
    # Spans of a process with no work, such as step markers on a host row, serve a lone device.
    kept = np.isin(process, owners) | (len(owners) == 1)
    events = events.replace(timeline=np.searchsorted(owners, process).clip(max=len(owners) - 1)).take(kept)
    unknown = _unknown_leaves(events)
    events = innermost_work(events)
    computes, communicates = (count_by(events.timeline[events.kind == k], len(owners)) > 0 for k in (COMPUTE, COMM))
    # With some names unknown and no communication found, none found does not mean none there.
    sure = computes & (communicates.any() or not len(unknown))
    # Where communication is drawn apart from all compute, there is no telling whose it is.
    sure &= (computes & communicates).any() or not communicates.any()
    coverage: list[Coverage] = [
        "full" if a else "comm" if b else "none" for a, b in zip(sure, communicates, strict=True)
    ]
    timelines = [Timeline(rank_of(owner), coverage=c) for owner, c in zip(owners.tolist(), coverage, strict=True)]
    if len(unknown) or not sure.all():
        notes = [*notes, _unknown_names_note(unknown, bool(sure.all()))]
    return Trace(Header(format_name, timelines, notes=notes), events)


def _halves(kind: Array, process: Array, rank_of: Callable[[int], int | None]) -> Iterable[tuple[int, int]]:
    """Pairs of a process with only compute and one with only communication, where neither has another partner."""
    computing, communicating = (set(np.unique(process[kind == each]).tolist()) for each in (COMPUTE, COMM))
    if not communicating - computing:
        return
    by_rank: dict[int | None, list[int]] = defaultdict(list)
    for owner in sorted(computing | communicating, key=lambda owner: owner in communicating):
        by_rank[rank_of(owner)].append(owner)
    for first, *others in by_rank.values():
        if len(others) == 1 and first not in communicating and others[0] not in computing:
            yield first, others[0]


def _joined(events: Events, process: Array, halves: list[tuple[int, int]]) -> tuple[Events, Array]:
    """The threads of the second half stay apart from those of the first."""
    target = np.arange(process.max() + 1)
    target[[second for _, second in halves]] = [first for first, _ in halves]
    stream = Labels.concat([events.stream, events.stream.rename("comm {}".format)])
    moved = target[process] != process
    return events.replace(stream=stream[np.arange(len(events)) + len(events) * moved]), target[process]


def _parents_on_threads(events: Events) -> Array:
    lane, _ = group_ids(
        events.timeline, np.where(events.stream.codes >= 0, events.stream.codes, -1 - np.arange(len(events)))
    )
    return parents(lane, events.start_ns, events.end_ns)


def _unknown_leaves(events: Events) -> Events:
    """Spans that no rule knows, that hold no other span and lie in no known work."""
    parent = _parents_on_threads(events)
    is_leaf = count_by(parent[parent >= 0], len(events)) == 0
    in_work = gather(events.kind, parent, HOST) < HOST
    return events.take((events.kind == HOST) & (events.rule.codes == NONE) & is_leaf & ~in_work)


def _unknown_names_note(unknown: Events, has_answer: bool) -> Note:
    names = unknown.name.compact()
    totals = sum_by(names.codes, unknown.duration_ns, len(names.values))
    costliest = np.argsort(-totals, kind="stable")[:_NAMES_SHOWN]
    listed = ", ".join(f"{shorten(names.values[i], 60)} ({duration(totals[i])})" for i in costliest)
    lead = "Some spans count as idle" if has_answer else "Exposure is unknown until compute and communication are named"
    example = shlex.quote("^" + re.escape(names.values[costliest[0]][:40])) if len(costliest) else "REGEX"
    unknowns = f" The costliest names that no rule knows: {listed}." if listed else ""
    message = f"{lead}.{unknowns} Name them with --comm or --compute, as in --compute {example}."
    return warning("unknown_names", message, max(len(names.values), 1))


def innermost_work(events: Events) -> Events:
    """A span that holds other work on its thread is context, not work on top of it.

    Compute that holds only communication or copies keeps the time that they leave.
    """
    rows = np.flatnonzero(events.kind < HOST)
    work = events.take(rows)
    parent = _parents_on_threads(work)
    children = np.flatnonzero((parent >= 0) & (work.duration_ns > 0))
    if not len(children):
        return events
    holds_work = count_by(parent[children], len(work)) > 0
    holds_compute = count_by(parent[children[work.kind[children] == COMPUTE]], len(work)) > 0
    split = np.flatnonzero(holds_work & ~holds_compute & (work.kind == COMPUTE))
    kind = events.kind.copy()
    kind[rows[holds_work]] = HOST
    return Events.concat([events.replace(kind=kind), _own_time(work, split, children, parent)])


def _own_time(work: Events, split: Array, children: Array, parent: Array) -> Events:
    children = children[np.isin(parent[children], split)]
    lanes, child_lanes = np.arange(len(split)), np.searchsorted(split, parent[children])
    start, end = work.start_ns, work.end_ns
    axis = Axis.of(lanes, start[split], end[split], len(split))
    whole = Cover.of(axis.place(lanes, start[split]), axis.place(lanes, end[split]))
    left = whole - Cover.of(axis.place(child_lanes, start[children]), axis.place(child_lanes, end[children]))
    lanes = axis.lanes_of(left.starts)
    return work.take(split[lanes]).replace(
        start_ns=left.starts - axis.shift[lanes], duration_ns=left.ends - left.starts
    )
