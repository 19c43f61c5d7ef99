"""Turns what processes say of themselves and of their peers into waits and faults of global ranks."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence

from commscope.columnar.groupby import NONE
from commscope.model.log_records import Fault, Wait
from commscope.parsers.logs.common.processes import Peer, Process, Report, Timeout

_RECOVERED_NS = 60 * 10**9  # a rank that still makes calls this long after a link's error has got over it


class Places:
    def __init__(
        self,
        ranks: Mapping[Process, int],
        seats: Mapping[str, Mapping[int, int]],
        sizes: Mapping[str, int | None],
        world: str | None,
    ) -> None:
        self.ranks, self.sizes, self._seats, self._world = ranks, sizes, seats, world
        self._holders: dict[Hashable, set[int]] = defaultdict(set)
        for process, rank in ranks.items():
            for where in (process.host, process.place) if process.physical is not None else ():
                self._holders[where, process.physical].add(rank)
            if process.address:
                self._holders[process.address].add(rank)

    def rank_of(self, peer: Peer, writer: Process, group: str | None) -> int | None:
        if peer.global_rank is not None:
            return peer.global_rank
        for key in (peer.address, (peer.host or writer.host or writer.place, peer.device)):
            if len(holders := self._holders.get(key, ())) == 1:
                return next(iter(holders))
        if peer.rank is not None and group and group == self._world:
            return peer.rank if peer.rank < (self.sizes.get(group) or peer.rank + 1) else None
        return None if peer.rank is None else self._seats.get(group or "", {}).get(peer.rank)


def waits_of(places: Places) -> list[Wait]:
    return [_wait(places, process, timeout) for process in places.ranks for timeout in process.timeouts]


def _wait(places: Places, process: Process, timeout: Timeout) -> Wait:
    rank = places.ranks[process]
    found = {peer: places.rank_of(peer, process, timeout.group) for peer in timeout.peers}
    return Wait(
        rank,
        timeout.group,
        timeout.op,
        timeout.seq,
        timeout.size,
        peers=sorted({peer for peer in found.values() if peer is not None and peer != rank}),
        timed_out=timeout.expired,
        connecting=timeout.connecting,
        creating=timeout.creating,
        tag=timeout.tag,
        local=timeout.local,
        unplaced=[str(peer) for peer, placed in found.items() if placed is None],
        on_host=timeout.on_host,
        failed=timeout.failed,
        op_unnamed=timeout.op_unnamed,
        at_ns=None if timeout.at_ns == NONE else timeout.at_ns,
    )


def faults_of(places: Places, strays: Sequence[Process]) -> list[Fault]:
    """`strays` are processes of no known rank."""
    times_ns = [timeout.at_ns for process in places.ranks for timeout in process.timeouts if timeout.at_ns != NONE]
    first_timeout_ns = min(times_ns, default=None)
    waiters = {rank for process, rank in places.ranks.items() if process.timeouts}
    reports = [(report, process) for process in (*places.ranks, *strays) for report in process.reports]
    faults = list(_unconnected(places))
    for report, process in sorted(reports, key=lambda pair: pair[0].at_ns):
        rank, peer = places.ranks.get(process), places.rank_of(report.peer, process, None)
        name = str(report.peer) if peer is None else f"rank {peer}"
        # A rank that times out exits, and its peers then lose it.
        if report.kind == "lost" and peer not in waiters:
            faults.append(Fault("unreachable", peer, f"{name} stopped answering HCCL's heartbeat"))
        elif report.kind == "link" and _stopped_by(report, process, first_timeout_ns):
            who = "a rank" if rank is None else f"rank {rank}"
            faults.append(Fault("link", rank, f"{who} got no answer over RoCE from {name or 'a peer'}", peer))
        elif report.kind != "lost":
            faults.append(Fault("raised" if report.kind == "raised" else "error", rank, report.text))
    return list(dict.fromkeys(faults))


def _stopped_by(report: Report, process: Process, first_timeout_ns: int | None) -> bool:
    last_call_ns = max((member.times_ns[-1] for member in process.memberships if member.times_ns), default=NONE)
    is_cause = first_timeout_ns is None or report.at_ns <= first_timeout_ns
    return is_cause and last_call_ns < report.at_ns + _RECOVERED_NS


def _unconnected(places: Places) -> Iterator[Fault]:
    """If most members never reached the one that gathers them, the fault is as likely to be that one's."""
    by_group: dict[str | None, tuple[Process, set[int]]] = {}
    for process in places.ranks:
        for timeout in process.timeouts:
            by_group.setdefault(timeout.group, (process, set()))[1].update(timeout.unconnected)
    for group, (writer, members) in by_group.items():
        are_few = 2 * len(members) <= (places.sizes.get(group or "") or 0)
        for peer in (Peer(rank=member) for member in sorted(members)):
            rank = places.rank_of(peer, writer, group)
            name = str(peer) if rank is None else f"rank {rank}"
            yield Fault("unreachable", rank if are_few else None, f"{name} never connected")
