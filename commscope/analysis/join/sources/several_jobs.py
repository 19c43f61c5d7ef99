"""Tells apart jobs that ran side by side and each count their ranks from 0, such as prefill and decode servers."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations, count, islice

from msgspec.structs import replace

from commscope.analysis.join.sources.entries import Entry, overlap
from commscope.model.trace import Group

_SERVER_ROLE = re.compile("prefill|decode")
_REPLICA = re.compile(r"(?i)(?<![a-z])dp[-_]?\d+")
_RANK_TAG = re.compile(r"(?i)[-_.]*(?<![a-z])(?:tp|dp|rank|worker)[-_]?\d")


def find_jobs(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """By a name for each. The entries all have ranks. Where nothing sorts them into jobs, they stay one."""
    by_rank = defaultdict(list)
    for entry in entries:
        by_rank[entry.rank].append(entry)
    rivals = [
        pair for same in by_rank.values() if len(same) > 1 for pair in combinations(same, 2) if _are_rivals(*pair)
    ]
    if not rivals:
        return {"": list(entries)}
    splits = [_split(entries, mark) for mark in _marks(entries) if any(mark(a) != mark(b) for a, b in rivals)]
    # A mark that splits further than needed, such as the host of a job on several, would cut a job in two.
    parts = min((split for split in splits if len(split) > 1), key=len, default=None)
    if parts is None:
        return {"": list(entries)}
    return {f"{name} {inner}".strip(): job for name, part in parts.items() for inner, job in find_jobs(part).items()}


def groups_between(jobs: Mapping[str, Sequence[Entry]], ranks: Mapping[str, range]) -> dict[str, Group]:
    """Those that several name, and that reach beyond each. They make the jobs replicas of one, as in torchft.

    The entries have their new ranks. A member with no trace gets a number past them all.
    """
    members: dict[Group, dict[int, str]] = defaultdict(dict)
    for job, entries in jobs.items():
        for entry in entries:
            for group in entry.header.groups:
                if len(entry.header.timelines) == 1 and max(group.ranks, default=0) >= len(ranks[job]):
                    members[group][entry.rank or 0] = job
    spare = count(max(own.stop for own in ranks.values()))
    return {
        group.name: replace(group, ranks=(*sorted(own), *islice(spare, max(len(group.ranks) - len(own), 0))))
        for group, own in members.items()
        if len(set(own.values())) > 1
    }


def _are_rivals(first: Entry, second: Entry) -> bool:
    """Two timelines of one rank number that cannot be captures of one job, before and after a restart."""
    one, other = first.timeline, second.timeline
    known = [pair for pair in ((one.host, other.host), (one.process, other.process)) if all(pair)]
    if first.source == second.source or first.header.format != second.header.format or all(a == b for a, b in known):
        return False
    return overlap(first.window, second.window) or {_role(first), _role(second)} == {"prefill", "decode"}


def _role(entry: Entry) -> str:
    """Not from the end of the file's name, where SGLang puts the stage that it profiled."""
    texts = (_prefix(entry), *reversed(entry.path.parent.parts[-2:]), entry.timeline.host or "")
    named = (set(_SERVER_ROLE.findall(text.lower())) for text in texts)
    return next((str(roles.pop()) for roles in named if len(roles) == 1), "")


def _prefix(entry: Entry) -> str:
    """SGLang's files begin with the id of the profile, and vLLM's with a prefix of the user's."""
    return _RANK_TAG.split(entry.path.name)[0]


def _marks(entries: Sequence[Entry]) -> list[Callable[[Entry], str]]:
    """What the files of one job may have in common, the most telling first."""

    def folder(depth: int) -> Callable[[Entry], str]:
        return lambda entry: "".join(entry.path.parent.parts[depth : depth + 1])

    return [
        *map(folder, range(max(len(entry.path.parent.parts) for entry in entries))),
        _role,
        lambda entry: "".join(_REPLICA.findall(entry.path.name)),
        lambda entry: entry.timeline.host or "",
        _prefix,
        lambda entry: f"world of {entry.header.world_size}",
    ]


def _split(entries: Sequence[Entry], mark: Callable[[Entry], str]) -> dict[str, list[Entry]]:
    """A source goes whole to one job."""
    parts: dict[str, list[Entry]] = defaultdict(list)
    names: dict[int, str] = {}
    for entry in entries:
        parts[names.setdefault(entry.source, mark(entry) or "other")].append(entry)
    return parts
