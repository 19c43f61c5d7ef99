"""The groups and pairs of ranks whose transfers are slow beside the same ones elsewhere."""

from __future__ import annotations

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from commscope.analysis.blame.transfer_excess import Transfers
from commscope.analysis.join.matched_job import MatchedJob
from commscope.columnar.columns import Columns
from commscope.columnar.groupby import Array, first_by, group_ids, sum_by
from commscope.columnar.merging import Mergeable
from commscope.result.schema import SlowPath

# These keep the result small.
MOST_SLOW = 16
_MOST_RANKS = 64

_MOSTLY = 0.5  # of a route's transfers, by time; a route that is slow less often had a passing fault


class _Times(Columns, frozen=True):
    route: Array
    step_index: Array
    took_ns: Array
    usual_ns: Array
    slow_ns: Array  # the usual time of those that were slow
    excess_ns: Array

    def slowest(self) -> _Times:
        """The sums of the routes that are slow in most of their transfers, the costliest first."""
        ids, count = group_ids(self.route)
        figures = (sum_by(ids, own, count) for own in (self.took_ns, self.usual_ns, self.slow_ns, self.excess_ns))
        sums = _Times(self.route[first_by(ids, count)], np.zeros(count, int), *figures)
        sums = sums.take((sums.slow_ns > _MOSTLY * sums.usual_ns) & (sums.excess_ns > 0))
        return sums.take(np.argsort(-sums.excess_ns, kind="stable")[:MOST_SLOW])


class SlowRoute(Struct, frozen=True):
    id: int
    path: SlowPath
    by_step: Array  # its cost


class Routes(Mergeable, frozen=True):
    """They add up over steps. With members missing a long transfer might be a wait, and is left out."""

    times: _Times
    paths: dict[int, SlowPath]  # by route, with no figures: those that are slow in some slice

    @staticmethod
    def of(job: MatchedJob, transfers: Transfers) -> Routes:
        rows = np.flatnonzero(transfers.has_siblings & job.collectives.complete & ~transfers.beside_copy)
        own, step_index = transfers.take(rows), job.run.by_comm.step_index[job.collectives.last[rows]]
        ids, count = group_ids(own.route, step_index)
        columns = (job.collectives.transfer_ns[rows], own.usual_ns, own.usual_ns * (own.excess_ns > 0), own.excess_ns)
        first = first_by(ids, count)
        times = _Times(own.route[first], step_index[first], *(sum_by(ids, column, count) for column in columns))
        return Routes(
            times, {route: _path(job, rows[np.argmax(own.route == route)]) for route in times.slowest().route.tolist()}
        )

    def slow(self, steps: int) -> list[SlowRoute]:
        found, slowest = [], self.times.slowest()
        for at, route in enumerate(slowest.route.tolist()):
            if path := self.paths.get(route):
                own, factor = self.times.take(self.times.route == route), slowest.took_ns[at] / slowest.usual_ns[at]
                path = replace(path, factor=float(factor), cost_ns=int(slowest.excess_ns[at]))
                found.append(SlowRoute(route, path, sum_by(own.step_index, own.excess_ns, steps + 1)))
        return found


def _path(job: MatchedJob, collective: int) -> SlowPath:
    events = job.members_of(collective)
    ranks, group = np.sort(job.run.ranks[job.run.by_comm.rank_index[events]]).tolist(), job.groups.at(events[0])
    name = f"group {group or 'of all ranks'}"
    if job.is_pair[events[0]]:  # a pair may have a group for each direction
        name = f"link {ranks[0]}-{ranks[-1]}" + (f" in group {group}" if group else "")
    return SlowPath(name=name, ranks=ranks[:_MOST_RANKS], factor=1, cost_ns=0)
