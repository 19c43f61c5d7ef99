"""Chooses what the timelines show, before any event is fetched: steps, ranks, and the calls that links lead to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec import Struct

from commscope.analysis.blame.critical_path import Delays
from commscope.analysis.detail.calls import main_reasons, most_exposed_calls, own_exposed_ns
from commscope.analysis.detail.evidence import Detail
from commscope.analysis.detail.timelines.windows import Windows, call_windows, step_windows
from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.metrics.sites import MOST_SITES, Sites
from commscope.analysis.metrics.slow_steps import StepTimes
from commscope.analysis.reduce.tables import Reason
from commscope.columnar.groupby import NONE, Array, argmin_by, distinct, gather, sum_by
from commscope.columnar.typical import typical_by
from commscope.model.events import Events
from commscope.result.timelines import Role, Spot

_MOST_LANES = 12  # as many ranks as fit a screen
_MOST_ORIGINS = 4  # of delays, among those
_MOST_EXPOSED = 12  # collectives; each may need a view of its own
_MOST_TYPICAL = 2  # steps: a server has a typical prefill and a typical decode
_MOST_PHASES = 4  # that get a step drawn, and links to their calls
_COSTLIEST_SITES = 6  # get full detail, and a view of their own if no step that is drawn has a typical call
_COSTLIEST_OTHERS = 2  # likewise, in a lesser phase
_LIKE = 2  # times a typical call's cost, either way, for another to stand for it

PhaseSteps = Mapping[str | None, Array]
"""By phase, the leading one first: whether each step is of it, and last whether what lies outside them is."""


class PlannedView(Struct, frozen=True):
    role: Role
    step_index: int | None
    windows: Windows
    calls: list[Array]  # by lane: its communication events
    beside: int | None = None
    chain: Sequence[int] = ()  # of collectives


class Target(Struct, frozen=True):
    """A communication event that a link leads to."""

    view: int
    lane: int
    row: int
    is_costly: bool


@dataclass
class Plan:
    views: list[PlannedView] = field(default_factory=list)
    origins: list[int] = field(default_factory=list)
    sites: dict[str | None, dict[str, Target]] = field(default_factory=dict)  # as in Timelines
    most_exposed: list[Target] = field(default_factory=list)
    examples: dict[int, Spot] = field(default_factory=dict)  # as in Timelines
    share_of_page: float = 1

    def add_close_up(self, job: MatchedJob, step_index: int, windows: Windows) -> int:
        calls = windows.rows_of(job.run.tables.comms)
        self.views.append(PlannedView("close_up", None if step_index == NONE else step_index, windows, calls))
        return len(self.views) - 1

    @property
    def targets(self) -> list[Target]:
        return [*(target for own in self.sites.values() for target in own.values()), *self.most_exposed]

    def along_with(self, detail: Detail) -> Detail:
        """Fetches the views' events too, so that no trace is opened twice."""

        def fetch(timelines: Array, starts: Array, ends: Array) -> Events:
            own = [(view.windows.timeline, view.windows.start_ns, view.windows.end_ns) for view in self.views]
            return detail(*(np.concatenate(column) for column in zip((timelines, starts, ends), *own, strict=True)))

        return fetch


def plan_timelines(
    job: MatchedJob,
    sites: Sites,
    times: StepTimes,
    phases: PhaseSteps,
    is_here: Array,
    chains: Mapping[int, list[int]],
    culprits: Sequence[Delays],
    named: Sequence[int],
) -> Plan:
    """`chains` has the collectives of each explained step's chain of waits, and `is_here` the steps that can be drawn.

    `culprits` has the delays of each in the steps that are named for it, the most telling first. `named` are
    other ranks that findings may name.
    """
    plan = Plan(origins=[int(delays.origin[0]) for delays in culprits if delays.origin[0] >= 0][:_MOST_ORIGINS])
    ranks = _choose_ranks(
        job, [*plan.origins, *named], [collective for chain in chains.values() for collective in chain]
    )
    phases = dict(list(phases.items())[:_MOST_PHASES])
    roles = _choose_steps(np.append(is_here, False), times, phases, list(chains), culprits)
    windows = {step: own for step in roles if len(own := step_windows(job, ranks, step))}
    steps = list(windows)
    calls = iter(Windows.concat([*windows.values()]).rows_of(job.run.tables.comms) if windows else ())
    for step, own in windows.items():
        typical = int(times.typical[step])
        beside = steps.index(typical) if typical in steps and typical != step else None
        own_calls = [next(calls) for _ in range(len(own))]
        plan.views.append(PlannedView(roles[step], step, own, own_calls, beside, chains.get(step, ())))
    exposed = own_exposed_ns(job)
    for place, (phase, is_own) in enumerate(phases.items()):
        plan.sites[phase] = _site_targets(
            job, plan, sites, is_own, exposed, _COSTLIEST_OTHERS if place else _COSTLIEST_SITES
        )
    plan.most_exposed = [_target(job, plan, row) for row in most_exposed_calls(job, exposed, _MOST_EXPOSED).tolist()]
    return plan


def _choose_ranks(job: MatchedJob, named: list[int], collectives: list[int]) -> Array:
    """Those that are named, the ranks in the chains of waits, and then ranks from all over the job."""
    run, wanted = job.run, list(named)
    for collective in collectives:
        events = job.members_of(collective)
        longest = events[np.argmax(job.waits.wait_ns[events])]
        wanted += run.by_comm.rank_index[[job.collectives.last[collective], longest]].tolist()
    timed = distinct(run.by_timeline.rank_index[run.by_timeline.has_comm])
    wanted += timed[np.linspace(0, len(timed) - 1, min(len(timed), _MOST_LANES)).round().astype(int)].tolist()
    return np.array(list(dict.fromkeys(wanted))[:_MOST_LANES], np.int64)


def _choose_steps(
    is_here: Array, times: StepTimes, phases: PhaseSteps, explained: Sequence[int], culprits: Sequence[Delays]
) -> dict[int, Role]:
    roles: dict[int, Role] = dict.fromkeys(explained, "explained")
    if not roles:
        return roles
    commonest = int(np.bincount(times.typical + 1).argmax()) - 1
    typical = [step for step in dict.fromkeys([*times.typical[list(roles)].tolist(), commonest]) if is_here[step]]
    for step in typical[:_MOST_TYPICAL]:
        roles.setdefault(step, "typical")
    for is_own in phases.values():
        usual = times.typical[is_own[:-1] & ~times.slow]
        usual = usual[is_here[usual] & is_own[usual]]
        usual = usual if len(usual) else np.flatnonzero((is_here & is_own)[:-1] & ~times.slow)  # too few to compare
        if len(usual) and not any(is_own[step] and not times.slow[step] for step in roles):
            roles.setdefault(int(np.bincount(usual).argmax()), "typical")
    for delays in culprits:
        own = delays.take(is_here[delays.step_index])
        if len(own) and not np.isin(own.step_index, list(roles)).any():
            roles[int(sum_by(own.step_index, own.cost_ns, len(times.typical)).argmax())] = "culprit"
    return roles


def _site_targets(
    job: MatchedJob, plan: Plan, sites: Sites, is_own: Array, cost_ns: Array, costliest: int
) -> dict[str, Target]:
    """By site, a call typical of its cost in the steps `is_own`. Best, one that is drawn, with its usual reason."""
    site, count, step_index = sites.labels.codes, len(sites.labels.values), job.run.by_comm.step_index
    cost = cost_ns * is_own[step_index]
    total, typical = sum_by(site, cost, count), typical_by(site, cost, count)
    views = [(at, view) for at, view in enumerate(plan.views) if view.role != "close_up"]
    places = [(at, lane) for at, view in views for lane in range(len(view.calls))]
    own = [
        rows[(step_index[rows] == view.step_index) & is_own[step_index[rows]]]
        for _, view in views
        for rows in view.calls
    ]
    rows, place = np.concatenate([typical[:0], *own]), np.repeat(np.arange(len(own)), [len(each) for each in own])
    reason, usual = main_reasons(job, rows), gather(cost, typical, 0)[site[rows]]
    by_reason = sum_by(site[rows] * len(Reason) + reason, cost[rows], count * len(Reason)).reshape(-1, len(Reason))
    exposed = job.run.tables.places.exposed_ns[rows] * (usual > 0)  # more than `cost`, where that leaves out start skew
    is_like = (exposed <= _LIKE * usual) & (usual <= _LIKE * cost[rows])
    is_odd = (reason != by_reason.argmax(axis=1)[site[rows]]) + 2 * ~is_like
    unlike = np.abs(exposed - usual)
    nearest, targets = argmin_by(site[rows], unlike + is_odd * float(unlike.max(initial=0) + 1), count), {}
    for position, code in enumerate(np.argsort(-total, kind="stable")[:MOST_SITES].tolist()):
        is_costly, at = bool(position < costliest and total[code] > 0), nearest[code]
        if at != NONE and is_like[at]:
            targets[sites.labels.values[code]] = Target(*places[int(place[at])], int(rows[at]), is_costly)
        elif is_costly:
            targets[sites.labels.values[code]] = _target(job, plan, int(typical[code]))
    return targets


def _target(job: MatchedJob, plan: Plan, row: int) -> Target:
    """In a view that shows the whole of this communication event. If there is none, one is added."""
    comms, step_index = job.run.tables.comms, int(job.run.by_comm.step_index[row])
    start, end = comms.start_ns[row], comms.start_ns[row] + comms.duration_ns[row]
    for at, view in enumerate(plan.views):
        own = view.windows
        lanes = np.flatnonzero((own.timeline == comms.timeline[row]) & (own.start_ns <= start) & (end <= own.end_ns))
        if len(lanes) and view.step_index == (None if step_index == NONE else step_index):
            return Target(at, int(lanes[0]), row, True)
    return Target(plan.add_close_up(job, step_index, call_windows(job, row)), 0, row, True)
