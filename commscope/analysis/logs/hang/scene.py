"""All that one log shows of a stuck job, for the rules that name suspects and for the account."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from commscope.analysis.logs.hang import wait_graph
from commscope.analysis.logs.hang.wait_graph import Blocked, Mismatch
from commscope.analysis.logs.sequences import Sequences
from commscope.model.log_records import Event, LogRecords, Wait
from commscope.model.vocabulary import SYNCHRONISING

_LEAST_LAG = 2  # collectives; a running job can show a rank one short of its peers, even in dumps taken together


@dataclass(frozen=True)
class Scene:
    log: LogRecords
    groups: Mapping[str, Sequences]
    sets: Sequence[Blocked]
    mismatch: Mismatch | None
    timed_out: bool  # by any log of the run
    vanished: Collection[int]  # ranks that left a trace, and no evidence beside their peers'

    def ranks_that(self, *events: Event) -> set[int]:
        return {rank for rank, state in self.log.states.items() if state.event in events}

    @cached_property
    def waiters(self) -> set[int]:
        return {wait.rank for wait in self.log.waits}

    @cached_property
    def roots(self) -> set[int]:
        """Ranks that are awaited and wait for nobody."""
        roots: set[int] = set()
        for blocked in self.sets:
            # A peer that did enqueue the collective only passes the wait on, even if it was killed before it said so.
            absent = set(blocked.absent) - self.waiters
            roots |= absent or {peer for wait in blocked.waits for peer in wait.peers} - self.waiters
        return roots

    @cached_property
    def idle(self) -> set[int]:
        """The roots whose own logs bear that out."""
        return self.roots.intersection(self.log.ranks) - self.log.unsure - self.log.excused - self.ranks_that("aborted")

    @cached_property
    def circle(self) -> list[int]:
        return wait_graph.deadlocked(self.sets)

    @cached_property
    def lagging(self) -> set[int]:
        """Ranks that still hold as pending what most members, or half, have ended: their devices have stopped."""
        least = 1 if self.timed_out or self.log.pending_only else _LEAST_LAG
        found = set()
        for name, group in self.groups.items() if self.log.snapshot else ():
            waits = (wait for wait in self._waits_by_group.get(name, ()) if not wait.on_host)
            late = {w.rank for w in waits if w.op in SYNCHRONISING and w.seq and group.finished - w.seq + 1 >= least}
            found |= late if 2 * len(late) <= len(group.members) else set()
        return found if 2 * len(found) <= len(self.log.ranks) else set()

    @cached_property
    def stopped_short(self) -> set[int]:
        """Ranks that wait only in calls which every member has enqueued, and whose hosts then enqueued the least."""
        found, held = set(), set()
        for blocked in self.sets if self.log.snapshot else ():
            name, ranks = blocked.waits[0].group, {wait.rank for wait in blocked.waits}
            group, members = self.groups.get(name or ""), self.log.groups.get(name or "")
            known = group and members and len(group.reached) == len(members.ranks)
            if blocked.absent or not known or any(wait.peers or wait.on_host for wait in blocked.waits):
                held |= (
                    ranks if blocked.absent or not known else {w.rank for w in blocked.waits if w.peers or w.on_host}
                )
            elif group and 2 * len(group.slowest[1]) <= len(group.members):
                found |= ranks.intersection(group.slowest[1])
        return found - held

    @cached_property
    def earlier(self) -> set[int]:
        """Ranks that timed out before the collective in which most of their group did."""
        return {wait.rank for blocked in self.sets for wait in blocked.earlier}

    @cached_property
    def behind(self) -> set[int]:
        absent = {rank for blocked in self.sets for rank in blocked.absent}
        return absent - self.log.unsure | self.earlier | self.lagging | self.stopped_short

    @cached_property
    def _waits_by_group(self) -> dict[str | None, list[Wait]]:
        by_group: dict[str | None, list[Wait]] = {}
        for wait in self.log.waits:
            by_group.setdefault(wait.group, []).append(wait)
        return by_group

    @cached_property
    def has_failed_calls(self) -> bool:
        return any(wait.failed for wait in self.log.waits)

    @property
    def is_stated(self) -> bool:
        """The log says outright that the job broke down, though not by a timeout."""
        is_cut_off = any(fault.kind in ("unreachable", "link") for fault in self.log.faults)
        return is_cut_off or bool(self.log.stuck) or self.has_failed_calls

    @property
    def is_hang(self) -> bool:
        log = self.log
        if log.states:  # ranks that were told to end in mid-step are no more stuck than those of a running job
            failed = self.ranks_that("raised", "lost_peer", "crashed", "aborted", "frozen")
            lost_one = (self.vanished or self.ranks_that("killed")) and self.ranks_that("terminated")
            stalled = any(state.stalled for state in log.states.values())
            return bool(failed or lost_one or stalled or (self.sets and self.timed_out))
        if self.mismatch or self.is_stated:
            return True
        return bool(self.sets) and (self.timed_out or log.unchanged or self._looks_stalled())

    def _looks_stalled(self) -> bool:
        unnamed = any(wait.op_unnamed for wait in self.log.waits)
        if self.log.running or any(_outran(group, unnamed) for group in self.groups.values()):
            return False
        all_wait = self.waiters | self.idle >= set(self.log.ranks)
        if all_wait and (self.lagging or (self.log.pending_only and self.stopped_short)):
            return True
        return bool(self.idle or self.circle) and not self._ended_elsewhere()

    def _ended_elsewhere(self) -> bool:
        """Whether a collective that is pending in one dump has ended in another, as when a running job is dumped."""
        waits = (wait for wait in self.log.waits if (wait.op in SYNCHRONISING or wait.op_unnamed) and wait.seq)
        return any((group := self.groups.get(w.group or "")) and group.finished >= (w.seq or 0) for w in waits)


def _outran(group: Sequences, unnamed: bool) -> bool:
    """A member has finished a collective that needs all, or may, and that another had not enqueued."""
    return bool(group.reached) and group.finished > group.slowest[0] and (unnamed or group.next_op in SYNCHRONISING)
