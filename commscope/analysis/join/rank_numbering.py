"""Gives the timelines and groups of all sources their identity in the run: rank, capture and group name."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import compress, count
from pathlib import PurePath

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from commscope.analysis.join.sources.captures import captures_of_rank, without_asides, without_merged_copies
from commscope.analysis.join.sources.entries import Entry
from commscope.analysis.join.sources.entries import Window as Window
from commscope.analysis.join.sources.several_jobs import find_jobs, groups_between
from commscope.base.errors import CommscopeError
from commscope.columnar.groupby import max_by, min_by
from commscope.model.codes import NoteCode
from commscope.model.events import Events
from commscope.model.notes import Note, noted
from commscope.model.trace import (
    Group,
    Header,
    Link,
    Program,
    Timeline,
    group_in_job,
    groups_of_job,
    jobs_note,
    rank_in_name,
)
from commscope.model.vocabulary import HOST
from commscope.options.selection import Selection
from commscope.result.units import number_list


class Renaming(Struct, frozen=True):
    """Gives one source's groups their names in the run. Peers too, where its job was given other ranks than its own."""

    groups: dict[str, str]
    job: tuple[str, range] | None

    def __call__(self, events: Events) -> Events:
        if self.job:
            job, ranks = self.job
            peer = np.where(events.peer >= 0, events.peer + ranks.start, events.peer)
            events = events.replace(peer=peer, group=events.group.rename(lambda name: group_in_job(name, job)))
        names = self.groups
        return events.replace(group=events.group.rename(lambda name: names.get(name, name))) if names else events


class RankNumbering(Struct, frozen=True):
    timelines: list[Timeline]  # sorted by rank and capture; every rank is a number
    places: list[list[int]]  # for each source, the index above of each of its timelines; -1 for one that was left out
    group_names: list[dict[str, str]]  # for each source, the groups that it must rename
    groups: dict[str, Group]
    links: list[Link]
    world_size: int | None
    formats: list[str]
    notes: list[Note]
    traced_ranks: frozenset[int]  # every rank with a trace, selected or not
    jobs: dict[int, tuple[str, range]]  # by source, if there are several jobs: its job, and the ranks that it was given
    program: Program

    def renaming(self, source: int) -> Renaming:
        return Renaming(self.group_names[source], self.jobs.get(source))

    def select(self, ranks: Selection | None) -> "RankNumbering":
        if ranks is None:
            return self
        kept = ranks.holds(np.array([timeline.rank for timeline in self.timelines]))
        if not kept.any():
            raise CommscopeError(f"--ranks: none of those has a trace; choose from {number_list(self.traced_ranks)}")
        place = [*np.where(kept, np.cumsum(kept) - 1, -1).tolist(), -1]
        places = [[place[index] for index in indexes] for indexes in self.places]
        return replace(self, timelines=list(compress(self.timelines, kept)), places=places)


def windows_of(events: Events, timelines: int) -> list[Window]:
    work = events.kind < HOST
    timeline = events.timeline[work]
    starts, ends = min_by(timeline, events.start_ns[work], timelines), max_by(timeline, events.end_ns[work], timelines)
    return [(start, end) if start <= end else None for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]


def number_ranks(
    headers: Sequence[Header], labels: Sequence[str], windows: Sequence[Sequence[Window]]
) -> RankNumbering:
    notes: list[Note] = []
    entries = _entries(headers, labels, windows)
    entries = without_merged_copies(without_asides(entries, notes), notes)
    left_out = {source for source, header in enumerate(headers) if header.timelines} - {e.source for e in entries}
    jobs, between = _separate_jobs(entries, notes)
    timelines: list[Timeline] = []
    places = [[-1] * len(header.timelines) for header in headers]
    for rank, own in sorted(_by_rank(entries, notes).items()):
        for capture, entry in enumerate(captures_of_rank(own, notes) if len(own) > 1 else own):
            places[entry.source][entry.index] = len(timelines)
            old = entry.timeline
            job = jobs[entry.source][0] if entry.source in jobs and not (old.job or between) else old.job
            timelines.append(Timeline(rank, capture, old.host, old.device, old.coverage, job=job))
    headers = [
        Header(header.format, ())
        if source in left_out
        else _in_job(header, *jobs[source], between)
        if source in jobs
        else header
        for source, header in enumerate(headers)
    ]
    counted = [max(own, default=0) >= 0 for own in places]
    # What a trace lacks does not matter if another has it.
    notes[:0] = [
        note
        for header, counts in zip(headers, counted, strict=True)
        for note in header.notes
        if counts or note.code not in (NoteCode.NO_DEVICE_WORK, NoteCode.COMM_ONLY)
    ]
    worlds = sorted({header.world_size for header in headers if header.world_size})
    if jobs:
        worlds = [max(ranks.stop for _, ranks in jobs.values())]
    elif len(worlds) > 1:
        message = f"The traces state different world sizes ({number_list(worlds)}), so they may be of different runs."
        notes.append(noted(NoteCode.MIXED_RUNS, message))
    groups, renames = _groups(headers)
    groups |= between
    for source, (job, _) in jobs.items():
        renames[source] |= {group_in_job(name, job): name for name in between}
    return RankNumbering(
        timelines,
        places,
        renames,
        groups,
        links=[link for header in compress(headers, counted) for link in header.links],
        world_size=max(worlds, default=None),
        formats=sorted({header.format for header in headers}),
        notes=notes,
        traced_ranks=frozenset(timeline.rank for timeline in timelines if timeline.rank is not None),
        jobs=jobs,
        program=Program.of_all(header.program for header in headers),
    )


def _entries(headers: Sequence[Header], labels: Sequence[str], windows: Sequence[Sequence[Window]]) -> list[Entry]:
    entries = []
    for source, (header, path) in enumerate(zip(headers, map(PurePath, labels), strict=True)):
        named = rank_in_name("/".join(path.parts[-2:][::-1])) if len(header.timelines) == 1 else None
        entries += [
            Entry(source, index, old, windows[source][index], header, path, named if old.rank is None else old.rank)
            for index, old in enumerate(header.timelines)
        ]
    return entries


def _separate_jobs(entries: list[Entry], notes: list[Note]) -> tuple[dict[int, tuple[str, range]], dict[str, Group]]:
    """Gives each job ranks of its own. Returns each source's job and those ranks, and the groups between jobs."""
    jobs = find_jobs([entry for entry in entries if entry.rank is not None and entry.header.logs is None])
    if len(jobs) == 1:
        return {}, {}
    ranks, first = {}, 0
    for job, own in jobs.items():
        size = max(max(entry.header.world_size or 0, (entry.rank or 0) + 1) for entry in own)
        for entry in own:
            entry.rank = first + (entry.rank or 0)
        ranks[job], first = range(first, first + size), first + size
    between = groups_between(jobs, ranks)
    notes.append(jobs_note(ranks, are_replicas=bool(between)))
    return {entry.source: (job, ranks[job]) for job, own in jobs.items() for entry in own}, between


def _in_job(header: Header, job: str, ranks: range, between: dict[str, Group]) -> Header:
    groups = groups_of_job([group for group in header.groups if group.name not in between], job, ranks)
    links = [replace(k, source=k.source + ranks.start, target=k.target + ranks.start) for k in header.links]
    return replace(header, groups=groups, links=links)


def _by_rank(entries: list[Entry], notes: list[Note]) -> dict[int, list[Entry]]:
    by_rank: dict[int, list[Entry]] = defaultdict(list)
    unnamed: list[Entry] = []
    for entry in entries:
        (unnamed if entry.rank is None else by_rank[entry.rank]).append(entry)
    guessed = sum(entry.timeline.rank is None for entry in entries) - len(unnamed)
    notes.append(noted(NoteCode.RANK_GUESSED, "Ranks were taken from file names.", guessed))
    free = (rank for rank in count() if rank not in by_rank)
    given: dict[object, int] = defaultdict(free.__next__)
    for number, entry in enumerate(unnamed):
        entry.rank = given[entry.timeline.key or number]
        by_rank[entry.rank].append(entry)
    if len(entries) > 1:
        notes.append(noted(NoteCode.RANK_GUESSED, "Devices with no stated rank were numbered in order.", len(given)))
    return by_rank


def _groups(headers: Sequence[Header]) -> tuple[dict[str, Group], list[dict[str, str]]]:
    """Sibling groups can share a name. Those are told apart by their members."""
    distinct = {(group.name, group.ranks) for header in headers for group in header.groups if group.ranks}
    variants = Counter(name for name, _ in distinct)
    groups: dict[str, Group] = {}
    renames: list[dict[str, str]] = []
    for header in headers:
        renames.append({})
        for group in header.groups:
            if variants[group.name] > 1 and group.ranks:
                renames[-1][group.name] = name = f"{group.name} ({len(group.ranks)} ranks from {min(group.ranks)})"
                group = replace(group, name=name)
            known = groups.get(group.name, group)
            groups[group.name] = Group(group.name, known.ranks or group.ranks, known.description or group.description)
    return groups, renames
