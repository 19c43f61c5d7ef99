"""From named spans on threads to a trace, for formats that do not say which spans are work."""

import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from commscope.columnar.columns import Labels
from commscope.columnar.groupby import NONE, Array, count_by, gather, sum_by
from commscope.model.codes import NoteCode
from commscope.model.events import Events
from commscope.model.notes import Note, noted
from commscope.model.trace import Coverage, Header, Timeline, Trace
from commscope.model.vocabulary import COMM, COMPUTE, COPY, FUSED, HOST
from commscope.options.read_options import ReadOptions
from commscope.parsers.common.classify_events import classify
from commscope.parsers.common.limits import NAME_CHARACTERS_IN_NOTE
from commscope.parsers.common.nesting import ROUNDING_NS, innermost_work, parents_on_threads
from commscope.result.units import duration, shorten

KIND_OF_CATEGORY = {
    **dict.fromkeys(("comm", "communication", "collective", "nccl"), COMM),
    **dict.fromkeys(("compute", "computation"), COMPUTE),
    **dict.fromkeys(("copy", "memcpy"), COPY),
    "fused": FUSED,
}

_NAMES_SHOWN = 5  # the note must fit a few lines of the summary
_EXAMPLE_CHARACTERS = 40  # of a name, in a pattern for the user to paste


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
        notes = [*notes, noted(NoteCode.PROCESSES_JOINED, message, len(halves))]
    owners, timeline = _timelines(process, events.kind < HOST, rank_of)
    events = events.replace(timeline=timeline).take(timeline >= 0)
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
    timelines = [Timeline(rank_of(owner), coverage=c) for owner, c in zip(owners, coverage, strict=True)]
    if len(unknown) or not sure.all():
        notes = [*notes, _unknown_names_note(unknown, bool(sure.all()))]
    return Trace(Header(format_name, timelines, notes=notes), events)


def _timelines(process: Array, is_work: Array, rank_of: Callable[[int], int | None]) -> tuple[list[int], Array]:
    """The processes that are ranks, and each span's place among them or NONE.

    A process is a rank if it has work, or if it names a rank that no process with work does.
    """
    present, own = np.unique(process, return_inverse=True)
    working = set(np.unique(process[is_work]).tolist())
    named = {rank_of(each): each for each in [*present[::-1].tolist(), *working]}
    named.pop(None, None)
    # Where the devices name no rank, the processes that do may be their hosts.
    are_hosts = bool(working) and working.isdisjoint(named.values()) and len(named) <= len(working)
    owners = sorted(working if are_hosts else working.union(named.values())) or present[:1].tolist()
    place = {owner: index for index, owner in enumerate(owners)}
    # Spans of any other process, such as step markers on a host row, serve the rank that it names, or a lone device.
    otherwise = place[min(working)] if len(working) == 1 else 0 if len(owners) == 1 else NONE
    places = [place.get(each, place.get(named.get(rank_of(each), NONE), otherwise)) for each in present.tolist()]
    return owners, np.array(places, np.int32)[own]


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


def _unknown_leaves(events: Events) -> Events:
    """Spans that no rule knows, that hold no other span and lie in no known work."""
    parent = parents_on_threads(events)
    is_leaf = count_by(parent[parent >= 0], len(events)) == 0
    in_work = gather(events.kind, parent, HOST) < HOST
    unknown = (events.kind == HOST) & (events.rule.codes == NONE) & (events.duration_ns > ROUNDING_NS)
    return events.take(unknown & is_leaf & ~in_work)


def _unknown_names_note(unknown: Events, has_answer: bool) -> Note:
    names = unknown.name.compact()
    totals = sum_by(names.codes, unknown.duration_ns, len(names.values))
    costliest = np.argsort(-totals, kind="stable")[:_NAMES_SHOWN]
    listed = ", ".join(
        f"{shorten(names.values[i], NAME_CHARACTERS_IN_NOTE)} ({duration(totals[i])})" for i in costliest
    )
    lead = "Some spans count as idle" if has_answer else "Exposure is unknown until compute and communication are named"
    example = (
        shlex.quote("^" + re.escape(names.values[costliest[0]][:_EXAMPLE_CHARACTERS])) if len(costliest) else "REGEX"
    )
    unknowns = f" The costliest names that no rule knows: {listed}." if listed else ""
    message = f"{lead}.{unknowns} Name them with --comm or --compute, as in --compute {example}."
    return noted(NoteCode.UNKNOWN_NAMES, message, max(len(names.values), 1))
