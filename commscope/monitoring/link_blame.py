"""Whose link is slow, by how long the ranks' TCP connections took to deliver their bytes, beside the healthy window.

One slow route has two ends. A host is named only if its routes to two others or more are slow, and no other route is.
"""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from commscope.monitoring.attempt import Attempt
from commscope.monitoring.log_blame import EXPLAINS, rank_name
from commscope.monitoring.rank_log import Counted, lines_of
from commscope.monitoring.schema import Blame
from commscope.result.units import duration
from commscope.steplog.layout import Window

_BULK = 0.1  # of the busiest route's bytes; the time of less is that of delayed acknowledgements
_SAME_BYTES = 1.25  # times as many or as few; the counters are not read exactly between two steps
_STANDS_OUT = 1.5  # times the growth of other routes; healthy ones differ by less
_LEAST_US = 50_000  # in a window; the kernel counts in ticks of up to 10 ms


@dataclass
class _Sent:
    """In a step, from one host to another."""

    ranks: set[int]  # at both ends
    size: float = 0
    ns: float = 0
    total_us: int = 0  # in all steps


@dataclass(frozen=True)
class _Route:
    sender: str
    receiver: str
    ranks: set[int]
    ns: float  # a step
    healthy_ns: float  # for as many bytes

    @property
    def factor(self) -> float:
        return self.ns / self.healthy_ns

    @property
    def ends(self) -> set[str]:
        return {self.sender, self.receiver}


def blame_link(attempt: Attempt, slow: Window, healthy: Window, added_ns: float, traced: Blame) -> Blame:
    """What was `traced` stands, unless the counters explain half of `added_ns`."""
    routes = _routes(attempt, slow, healthy)
    worst = max(routes, key=lambda own: own.factor, default=None)
    found = {host: _slow_at(host, routes, added_ns) for host in sorted(worst.ends)} if worst else {}
    host = max(found, key=lambda own: len(found[own]), default="")
    if not (slowed := found.get(host)):
        return traced
    peers = sorted({end for own in slowed for end in own.ends} - {host})
    others = statistics.median(own.factor for own in routes if host not in own.ends)
    took_ns, healthy_ns = _longer_way(host, slowed)
    evidence = [
        f"By the kernel's TCP counters, the same bytes between {host} and {len(peers)} other "
        f"host{'s' * (len(peers) > 1)} took {duration(took_ns)} a step to deliver, against {duration(healthy_ns)} "
        f"while healthy. Between other hosts they took {others:.1f} times as long as then.",
        *traced.evidence,
    ]
    ranks = sorted({rank for own in slowed for rank in own.ranks})
    if len(peers) == 1:
        if traced.rank in ranks:
            return replace(traced, evidence=evidence)
        message = f"The way between {host} and {peers[0]} is slow. The counters do not show at which end."
        return Blame(message=message, cause="network", suspects=ranks, evidence=evidence, next_step=_test("their"))
    ranks = [rank for rank in ranks if attempt.logs[rank].host == host]
    rank = ranks[0] if len(ranks) == 1 else None
    return Blame(
        message=f"The link of {host if rank is None else rank_name(attempt, rank)} is slow: its connections take "
        f"{duration(took_ns - healthy_ns)} a step longer to deliver the same bytes, unlike those between other hosts.",
        rank=rank,
        host=host,
        cause="network",
        suspects=ranks * (rank is None),
        evidence=evidence,
        next_step=_test("its"),
    )


def _test(whose: str) -> str:
    return f"Test {whose} bandwidth, look for other traffic there, and check the error counters."


def _slow_at(host: str, routes: Sequence[_Route], added_ns: float) -> list[_Route]:
    """The host's slow routes. There are none unless they stand out from all the rest, and explain the slowdown."""
    if not (others := [own.factor for own in routes if host not in own.ends]):
        return []
    usual = statistics.median(others)
    halfway = statistics.geometric_mean([usual, max(own.factor for own in routes)])
    least = max(halfway, _STANDS_OUT * max(usual, 1))
    slowed = [own for own in routes if own.factor >= least]
    # A host that is only late is slow to acknowledge too. But what it sends arrives as quickly as ever.
    if any(host not in own.ends for own in slowed) or all(own.sender != host for own in slowed):
        return []
    took_ns, healthy_ns = _longer_way(host, slowed)
    return slowed if took_ns - max(usual, 1) * healthy_ns >= EXPLAINS * added_ns else []


def _longer_way(host: str, routes: Sequence[_Route]) -> tuple[float, float]:
    """Now and while healthy. A link sends and receives at once, so the two do not add up."""
    ways = ([own for own in routes if (own.sender == host) == sends] for sends in (True, False))
    return max((sum(own.ns for own in way), sum(own.healthy_ns for own in way)) for way in ways)


def _routes(attempt: Attempt, slow: Window, healthy: Window) -> list[_Route]:
    """Empty unless all ranks have counted in both windows, since a route that is not known may be slow too."""
    counted: dict[int, dict[int, Counted]] = {slow.first: {}, healthy.first: {}}
    for rank in attempt.logs:
        for line in lines_of(attempt.whole(rank).text):
            if line.connections and line.connections.first in counted:
                counted[line.connections.first][rank] = line.connections
        if any(rank not in own for own in counted.values()):
            return []
    if len(attempt.logs) < attempt.header.world_size:
        return []
    now, before = (_sent(attempt, counted[own.first]) for own in (slow, healthy))
    routes, bulk = [], _BULK * max((own.size for own in now.values()), default=0)
    for ends, own in now.items():
        if own.size > bulk:
            was = before.get(ends)
            if not (was and own.ns and was.total_us >= _LEAST_US):
                return []
            if not was.size / _SAME_BYTES <= own.size <= was.size * _SAME_BYTES:
                return []
            routes.append(_Route(*ends, own.ranks, own.ns, was.ns * own.size / was.size))
    return routes


def _sent(attempt: Attempt, counted: dict[int, Counted]) -> dict[tuple[str, str], _Sent]:
    """By the sending and the receiving host, of the connections that join two of the job's ranks."""
    owners = defaultdict(list)
    for rank, own in counted.items():
        for name in own.sent:
            owners[name].append(rank)
    found: dict[tuple[str, str], _Sent] = {}
    for name, ranks in owners.items():
        for sender, receiver in (ranks, ranks[::-1]) if len(ranks) == 2 else ():
            here, there = attempt.logs[sender].host, attempt.logs[receiver].host
            (size, us), steps = counted[sender].sent[name], counted[sender].steps
            if here and there and here != there and size > _BULK * max(own for own, _ in counted[sender].sent.values()):
                sent = found.setdefault((here, there), _Sent(set()))
                sent.ranks |= {sender, receiver}
                sent.size, sent.ns = sent.size + size / steps, sent.ns + 1000 * us / steps
                sent.total_us += us
    return found
