"""Who waits for whom. Waits in one collective share one list of the absent, so nothing grows with ranks squared."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

from msgspec import Struct
from msgspec.structs import replace

from commscope.analysis.logs.sequences import Call, Sequences, call_of, odd_ones
from commscope.model.log_records import LogRecords, Wait
from commscope.model.vocabulary import POINT_TO_POINT, RECV, SEND, SYNCHRONISING, UNKNOWN_OP

_RUN_AHEAD = 1024  # collectives that a host can enqueue past one that is stuck
_LAST_CALLS = 8  # with no timeout to go by, logs must end this soon after a mismatch


@dataclass(frozen=True)
class Blocked:
    """Ranks that wait in one place, and the members that had not come to it."""

    waits: list[Wait]
    absent: Sequence[int]
    seq: int | None

    @cached_property
    def earlier(self) -> list[Wait]:
        """Those in a collective before the one that most are in."""
        return [w for w in self.waits if w.group is not None and w.seq is not None and w.seq < (self.seq or 0)]

    @property
    def most_agree(self) -> bool:
        there = {wait.rank for wait in self.waits if wait.seq == self.seq} - {wait.rank for wait in self.earlier}
        return 2 * len(there) > len({wait.rank for wait in self.waits})


class Mismatch(Struct, frozen=True):
    group: str | None
    seq: int | None
    calls: Mapping[int, Call]
    ranks: list[int]
    clear: bool  # the others are a majority
    tags: Mapping[int, str] = {}  # where only they tell the calls apart
    words: Mapping[int, str] = {}  # where the log itself describes each call


def blocked_sets(log: LogRecords, groups: Mapping[str, Sequences], mute: Collection[int]) -> list[Blocked]:
    """`mute` ranks have stopped and left no record of their calls, so whoever waits in their groups awaits them."""
    places: dict[tuple[str | None, int | None, bool, object], list[Wait]] = defaultdict(list)
    for wait in _without_answered_peers(_with_groups(log, groups), log.snapshot):
        collective = not wait.connecting and wait.op not in POINT_TO_POINT
        how = (wait.op, wait.timed_out, *wait.peers) if wait.failed else None  # all that tells such waits apart
        places[wait.group, wait.seq if log.snapshot else None, collective, how].append(wait)
    by_progress: dict[str, list[tuple[int, int]]] = {}
    sets = []
    for (name, seq, collective, _), waits in places.items():
        absent: Sequence[int] = ()
        group = groups.get(name or "") if collective else None
        if group and seq is not None:
            if group.name not in by_progress:
                by_progress[group.name] = sorted((reached, rank) for rank, reached in group.reached.items())
            absent = sorted(rank for _, rank in by_progress[group.name][: bisect_left(by_progress[group.name], (seq,))])
        elif group and not log.snapshot:
            # Hosts run ahead of their devices, so only those furthest behind are sure to be missing.
            least, slowest = group.slowest
            if any(group.reached.get(wait.rank, 0) > least for wait in waits):
                absent, seq = slowest, least + 1
        if collective and name and name in log.absent:
            absent = log.absent[name]
        elif collective and mute and name and name in log.groups:
            absent = sorted({*absent, *(rank for rank in mute if rank in log.groups[name].ranks)})
        stated = Counter(wait.seq for wait in waits if wait.seq is not None).most_common(1)
        sets.append(Blocked(waits, absent, stated[0][0] if stated else seq))
    return sets


def _with_groups(log: LogRecords, groups: Mapping[str, Sequences]) -> list[Wait]:
    """A timeout that names no group is in the rank's only one, or the only one where it is ahead of a member."""
    lacking = {wait.rank for wait in log.waits if wait.group is None}
    own: dict[int, list[Sequences]] = defaultdict(list)
    for calls in log.calls:
        if calls.rank in lacking and calls.group is not None:
            own[calls.rank].append(groups[calls.group])
    waits = []
    for wait in log.waits:
        found = own[wait.rank] if wait.group is None and not (wait.connecting or wait.failed) else []
        if len(found) > 1:
            found = [group for group in found if group.reached.get(wait.rank, 0) > group.slowest[0]]
            found = [group for group in found if wait.op in (group.next_op, UNKNOWN_OP)]
        waits.append(replace(wait, group=found[0].name) if len(found) == 1 else wait)
    return waits


def _without_answered_peers(waits: list[Wait], snapshot: bool) -> list[Wait]:
    """A send whose receive is also posted is in flight: neither end is missing."""
    posted = {(wait.group, wait.op, wait.rank, peer) for wait in waits if snapshot for peer in wait.peers}
    answer = {SEND: RECV, RECV: SEND}
    return [
        replace(wait, peers=[p for p in wait.peers if (wait.group, answer.get(wait.op), p, wait.rank) not in posted])
        for wait in waits
    ]


def deadlocked(sets: Sequence[Blocked]) -> list[int]:
    """Ranks that wait for each other in a circle, if there is one. Each waits for the next."""
    edges: dict[object, list[object]] = {}
    for index, blocked in enumerate(sets):
        edges["set", index] = list(set(blocked.absent) - {wait.rank for wait in blocked.waits})
        for wait in blocked.waits:
            edges.setdefault(wait.rank, []).extend([("set", index), *wait.peers])
    try:
        TopologicalSorter(edges).prepare()
    except CycleError as error:
        ranks = [node for node in error.args[1][:0:-1] if isinstance(node, int)]
        first = ranks.index(min(ranks))
        return ranks[first:] + ranks[:first]
    return []


def mismatch_in_waits(sets: Sequence[Blocked]) -> Mismatch | None:
    for blocked in sets:
        by_seq: dict[int | None, dict[int, Wait]] = defaultdict(dict)
        for wait in blocked.waits:
            if wait.op not in POINT_TO_POINT and (wait.seq is not None or wait.tag):
                by_seq[wait.seq].setdefault(wait.rank, wait)
        for seq, waits in by_seq.items() if (group := blocked.waits[0].group) is not None else ():
            # With no number, a rank that has finished a broadcast or a reduce may simply be in its next call.
            if seq is None and any(wait.has_op and wait.op not in SYNCHRONISING for wait in waits.values()):
                continue
            calls = {rank: call_of(wait.op, wait.size) for rank, wait in waits.items()}
            ranks, clear = odd_ones(calls)
            if ranks:
                return Mismatch(str(group), seq, calls, ranks, clear)
            if tags := _odd_tags(waits):
                return Mismatch(str(group), seq, calls, sorted(tags), True, tags)
    return None


def stated_mismatch(log: LogRecords) -> Mismatch | None:
    if not (stated := log.disagreement):
        return None
    usual, count = Counter(stated.calls.values()).most_common(1)[0]
    odd = [rank for rank, call in stated.calls.items() if call != usual]
    clear = bool(odd) and stated.size is not None and 2 * count > stated.size and not log.folded
    calls = {wait.rank: call_of(wait.op, None) for wait in log.waits if wait.rank in stated.calls}
    return Mismatch(None, None, calls, sorted(odd if clear else stated.calls), clear, words=stated.calls)


def _odd_tags(waits: Mapping[int, Wait]) -> dict[int, str]:
    """The tags that differ from the majority's, if there is one."""
    tags = {rank: wait.tag for rank, wait in waits.items() if wait.tag}
    usual = next((tag for tag, count in Counter(tags.values()).items() if 2 * count > len(tags)), None)
    return {rank: tag for rank, tag in tags.items() if usual and tag != usual}


def mismatch_in_calls(group: Sequences) -> Mismatch | None:
    """The first collective, of those not known to have ended, at which members called different things."""
    open_ = group.disagreements[group.disagreements > group.finished]
    if not len(open_):
        return None
    calls = group.calls_at(int(open_[0]))
    return Mismatch(group.name, int(open_[0]), calls, *odd_ones(calls))


def stopped_the_job(mismatch: Mismatch, group: Sequences, timed_out: bool, snapshot: bool) -> bool:
    """In a text log, a lost line also makes the calls after it differ."""
    seq = mismatch.seq or 0
    after = int(group.seq[-1]) - seq
    if snapshot or timed_out:
        return snapshot or after <= _RUN_AHEAD
    following = set(group.calls_at(seq + 1).values())
    shifted = any(mismatch.calls[rank] in following for rank in mismatch.ranks)
    even = len(set(group.reached.values())) == 1
    return after <= _LAST_CALLS and len(group.reached) == len(group.members) and (even or not shifted)
