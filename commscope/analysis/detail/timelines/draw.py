"""Fills the planned views with their events."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from commscope.analysis.detail.calls import describe_calls
from commscope.analysis.detail.evidence import can_hold_back
from commscope.analysis.detail.timelines.bars import call_bars, host_bars, work_bars
from commscope.analysis.detail.timelines.idle_stacks import IdleView, idle_tree
from commscope.analysis.detail.timelines.plan import Plan, Target
from commscope.analysis.detail.timelines.thinning import (
    CALLS,
    SPANS,
    STRETCHES,
    WORK,
    Focus,
    share_room,
    thin_spans,
    thin_work,
    touching,
)
from commscope.analysis.detail.timelines.windows import Windows
from commscope.analysis.detail.wait_chain import WAITED_SHARE
from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.join.run_tables import optional
from commscope.analysis.metrics.sites import Sites
from commscope.analysis.reduce.buckets import Work
from commscope.analysis.reduce.device_work import without_early_starts
from commscope.analysis.reduce.host.activity import Activity
from commscope.columnar.groupby import NONE, Array, count_by, distinct, lookup, max_by
from commscope.columnar.typical import typical, typical_by
from commscope.model.events import DETAIL_COLUMNS, Events
from commscope.model.vocabulary import COMM, COPY, DIRECTIONS, HOST, STEP
from commscope.result.schema import Culprit
from commscope.result.timelines import (
    EXPOSED_WAIT,
    Arrow,
    Bars,
    ExposedCollective,
    IdleNode,
    Lane,
    Spot,
    Timelines,
    View,
)
from commscope.result.units import shorten

_MOST_ARROWS = 3  # a collective
_FOCUS_WEIGHT = 4  # times the room of another lane, in a step: for a culprit's, and for one with a costly call
_OF_SPANS = ("name", "kind", "start_ns", "duration_ns", "stream", "rule")
_STRETCHES_A_CALL = 3  # a wait, a transfer, and room for compute that cuts them


def draw_timelines(job: MatchedJob, sites: Sites, plan: Plan, events: Events, culprits: Sequence[Culprit]) -> Timelines:
    """`events` holds those of every view."""
    if not plan.views:
        return Timelines()
    named = {(c.rank, item.name) for c in culprits if c.rank is not None for item in c.evidence}
    windows, targets = Windows.concat([view.windows for view in plan.views]), plan.targets
    rows, first = windows.rows_of(events), np.cumsum([0, *(len(view.windows) for view in plan.views)])
    weights = np.where(np.isin(windows.rank_index, plan.origins), _FOCUS_WEIGHT, 1)
    weights[[first[target.view] + target.lane for target in targets if target.is_costly]] = _FOCUS_WEIGHT
    weights[np.repeat([view.role == "close_up" for view in plan.views], np.diff(first))] = 1
    room = share_room(
        _sizes(events, rows, [calls for view in plan.views for calls in view.calls]), weights, plan.share_of_page
    )
    late_hosts = {culprit.rank for culprit in culprits if culprit.rank is not None and culprit.cause == "host"}
    drawing = _Drawing(job, sites, plan, events, targets, sorted(named), sorted(late_hosts))
    views = [
        drawing.view(at, rows[first[at] : first[at + 1]], room[first[at] : first[at + 1]])
        for at in range(len(plan.views))
    ]
    calls = {phase: {label: drawing.spot(target) for label, target in own.items()} for phase, own in plan.sites.items()}
    return Timelines(views, calls, drawing.most_exposed(), plan.examples)


def _sizes(events: Events, rows: Sequence[Array], calls: Sequence[Array]) -> Array:
    sizes = np.zeros((len(rows), SPANS + 1), np.int64)
    kinds = np.array([count_by(events.kind[own], STEP + 1) for own in rows])
    sizes[:, WORK], sizes[:, SPANS] = kinds[:, :HOST].sum(axis=1) - kinds[:, COMM], kinds[:, HOST]
    sizes[:, CALLS] = [len(own) for own in calls]
    sizes[:, STRETCHES] = _STRETCHES_A_CALL * sizes[:, CALLS] + sizes[:, WORK] * (sizes[:, CALLS] > 0)
    return sizes


class _Drawing(Struct, frozen=True):
    job: MatchedJob
    sites: Sites
    plan: Plan
    events: Events
    targets: Sequence[Target]
    named: Sequence[tuple[int, str]]  # ranks, and the names in their evidence
    late_hosts: Sequence[int]  # ranks

    def spot(self, target: Target) -> Spot:
        comms = self.job.run.tables.comms
        start = int(comms.start_ns[target.row] - self.plan.views[target.view].windows.zero_ns[target.lane])
        return Spot(target.view, target.lane, "work", start, start + int(comms.duration_ns[target.row]))

    def most_exposed(self) -> list[ExposedCollective]:
        rows = distinct(np.array([target.row for target in self.plan.most_exposed], np.int64))
        calls = describe_calls(self.job, self.sites, rows)
        return [
            ExposedCollective(
                rank=int(calls.rank[at]),
                site=str(calls.site.at(at)),
                name=str(calls.name.at(at)),
                group=calls.group.at(at),
                duration_ns=int(calls.duration_ns[at]),
                exposed_ns=int(calls.exposed_ns[at]),
                step=optional(calls.step[at]),
                bytes=optional(calls.bytes[at]),
                wait_ns=optional(calls.wait_ns[at]),
                late_rank=optional(calls.late_rank[at]),
                spot=self.spot(target),
            )
            for target in self.plan.most_exposed
            for at in [np.searchsorted(rows, target.row)]
        ]

    def view(self, index: int, rows: Sequence[Array], room: Array) -> View:
        run, planned = self.job.run, self.plan.views[index]
        windows, ranks = planned.windows, run.ranks[planned.windows.rank_index]
        lane, every = np.repeat(np.arange(len(rows), dtype=np.int32), [len(own) for own in rows]), np.concatenate(rows)
        kind, counted = self.events.kind[every], run.by_timeline.has_exposure[windows.timeline]
        on_device, host, markers = (
            taken.replace(timeline=lane[own], name=taken.name.compact())
            for columns, chosen in ((DETAIL_COLUMNS, kind < HOST), (_OF_SPANS, kind == HOST), (_OF_SPANS, kind == STEP))
            for own in [np.flatnonzero(chosen)]
            for taken in [self.events.only(*columns).take(every[own])]
        )
        work = Work.of(without_early_starts(on_device), len(rows))
        communication, calls = call_bars(self.job, self.sites, planned.calls, work)
        device, spans = (
            bars.replace(start_ns=bars.start_ns - windows.zero_ns.take(bars.lane))
            for bars in (Bars.concat([work_bars(work), communication]), host_bars(host))
        )
        idle, own_idle, evidence, copies = [], {}, {}, {}
        if planned.role != "close_up":
            activity, whole = Activity.of(work, host, markers), IdleView(index, windows, ranks, counted)
            idle = idle_tree(whole, work, activity)
            own_idle = {
                rank: idle_tree(replace(whole, counted=counted & (ranks == rank)), work, activity)
                for rank in self.late_hosts
                if rank in ranks[counted]
            }
            evidence = dict(self._evidence(index, rows, device, spans, ranks))
            copies = dict(_copies(index, work, windows, ranks))
        own = [target for target in self.targets if target.view == index]
        costly = [*(self.spot(t) for t in own if t.is_costly), *evidence.values(), *(node.example for node in idle)]
        costly += [spot for spot in self.plan.examples.values() if spot.view == index]
        lesser = [*(self.spot(t) for t in own if not t.is_costly), *copies.values()]
        focus_of = cache(
            partial(
                _focus, device, costly, lesser, [gap for tree in (idle, *own_idle.values()) for gap in _stalls(tree)]
            )
        )
        spans, left_out = thin_spans(spans, room, focus_of)
        bars = Bars.concat([thin_work(device, room, focus_of), spans])
        used = distinct(bars.call[bars.call >= 0])
        bars = bars.replace(call=np.where(bars.call >= 0, np.searchsorted(used, bars.call), NONE))
        return View(
            role=planned.role,
            step_index=planned.step_index,
            lanes=self._lanes(windows, left_out),
            bars=bars.replace(name=bars.name.compact(), track=bars.track.compact()),
            calls=calls.take(used),
            beside=planned.beside,
            arrows=[arrow for collective in planned.chain for arrow in self._arrows(collective, windows)],
            idle=idle,
            evidence=evidence,
            own_idle=own_idle,
            copies=copies,
            key_names=frozenset(_names_around(bars, [*costly, *lesser])),
        )

    def _lanes(self, windows: Windows, left_out: Bars) -> list[Lane]:
        run = self.job.run
        counts, longest = (
            count_by(left_out.lane, len(windows)),
            max_by(left_out.lane, left_out.duration_ns, len(windows)),
        )
        bounds = (
            np.array([windows.start_ns, windows.end_ns, windows.step_start_ns, windows.step_end_ns]) - windows.zero_ns
        )
        return [
            Lane(
                rank=int(run.ranks[windows.rank_index[at]]),
                host=run.hosts.at(windows.rank_index[at]),
                aligned=bool(windows.aligned[at]),
                has_exposure=bool(run.by_timeline.has_exposure[windows.timeline[at]]),
                drawn_ns=(start, end),
                step_ns=(step_start, step_end),
                spans_left_out=int(counts[at]),
                longest_left_out_ns=max(int(longest[at]), 0),
            )
            for at, (start, end, step_start, step_end) in enumerate(bounds.T.tolist())
        ]

    def _evidence(
        self, index: int, rows: Sequence[Array], device: Bars, spans: Bars, ranks: Array
    ) -> Iterator[tuple[tuple[int, str], Spot]]:
        """Of the bars with a name that the evidence gives, perhaps cut short, one typical of their time in the step."""
        windows = self.plan.views[index].windows
        for rank, name in self.named:
            for lane in np.flatnonzero(ranks == rank).tolist():
                events = self.events.take(rows[lane])
                holding = spans.take(np.flatnonzero(spans.lane == lane)[can_hold_back(events)[events.kind == HOST]])
                own = Bars.concat([_named(bars, lane, name) for bars in (device, holding)])
                low, high = (
                    bound[lane] - windows.zero_ns[lane] for bound in (windows.step_start_ns, windows.step_end_ns)
                )
                inside = np.minimum(own.end_ns, high) - np.maximum(own.start_ns, low)
                if (at := typical(inside)) is not None:
                    times = int(own.start_ns[at]), int(own.end_ns[at])
                    yield (rank, name), Spot(index, lane, "work" if own.kind[at] < HOST else "host", *times)

    def _arrows(self, collective: int, windows: Windows) -> list[Arrow]:
        job, run = self.job, self.job.run
        zero_of = dict(zip(windows.rank_index.tolist(), windows.zero_ns.tolist(), strict=True))
        last, events, wait = job.collectives.last[collective], job.members_of(collective), job.waits.wait_ns
        waited = wait[events] >= WAITED_SHARE * job.collectives.delay_ns[collective]
        events, arrows = events[waited & np.isin(run.by_comm.rank_index[events], windows.rank_index)], []
        for event in events[:_MOST_ARROWS].tolist() if run.by_comm.rank_index[last] in zero_of else ():
            since = int(run.tables.comms.start_ns[event]) - zero_of[int(run.by_comm.rank_index[event])]
            late, waiting = run.ranks[run.by_comm.rank_index[[last, event]]].tolist()
            arrows.append(Arrow(late, waiting, since, since + int(wait[event])))
        return arrows


def _copies(index: int, work: Work, windows: Windows, ranks: Array) -> Iterator[tuple[tuple[int, str], Spot]]:
    events = work.events
    in_step = (events.end_ns > windows.step_start_ns[events.timeline]) & (
        events.start_ns < windows.step_end_ns[events.timeline]
    )
    rows = np.flatnonzero((events.kind == COPY) & (events.direction >= 0) & in_step)
    exposed = events.duration_ns[rows] - work.cover(events.kind < COPY).within(work.starts[rows], work.ends[rows])
    cells = events.timeline[rows].astype(np.int64) * len(DIRECTIONS) + events.direction[rows]
    found = typical_by(cells, exposed, len(ranks) * len(DIRECTIONS))
    for row in rows[found[found >= 0]].tolist():
        lane = int(events.timeline[row])
        start = int(events.start_ns[row] - windows.zero_ns[lane])
        spot = Spot(index, lane, "work", start, start + int(events.duration_ns[row]))
        yield (int(ranks[lane]), DIRECTIONS[events.direction[row]]), spot


def _stalls(nodes: Sequence[IdleNode]) -> Iterator[Spot]:
    for node in nodes:
        yield node.example
        yield from _stalls(node.children)


def _named(bars: Bars, lane: int, name: str) -> Bars:
    rows = np.flatnonzero((bars.lane == lane) & (bars.kind < EXPOSED_WAIT))
    return bars.take(rows[bars.name[rows].test(lambda whole: shorten(whole, len(name)) == name)])


def _focus(device: Bars, costly: Sequence[Spot], lesser: Sequence[Spot], stalls: Sequence[Spot], lane: int) -> Focus:
    middles = np.array([(spot.start_ns + spot.end_ns) // 2 for spot in stalls if spot.lane == lane], np.int64)
    main, rest = (_instants(device, lane, spots) for spots in (costly, lesser))
    return Focus(main, np.concatenate([rest, middles]))


def _names_around(bars: Bars, spots: Sequence[Spot]) -> Iterator[str]:
    for lane in {spot.lane for spot in spots}:
        own = bars.take(np.flatnonzero(bars.lane == lane))
        instants = _instants(own, lane, spots)
        yield from touching(own, instants).name.compact().values


def _instants(bars: Bars, lane: int, spots: Sequence[Spot]) -> Array:
    """A spot's edges and middle, its launch, and the kernels before and after it."""
    if not (spots := [spot for spot in spots if spot.lane == lane]):
        return np.zeros(0, np.int64)
    work = bars.take((bars.lane == lane) & (bars.kind < HOST))
    starts, ends = np.array([(spot.start_ns, spot.end_ns) for spot in spots], np.int64).T
    began, ended = (np.sort(times[work.kind < COMM], kind="stable") for times in (work.start_ns, work.end_ns))
    before, after = np.searchsorted(ended, starts, "right") - 1, np.searchsorted(began, ends)
    at_edge = lookup((np.concatenate([starts, ends]),), (work.start_ns,)) != NONE
    launches = (work.start_ns - work.lead_ns)[(work.lead_ns != NONE) & at_edge]
    neighbours = [ended[before[before >= 0]] - 1, began[after[after < len(began)]] + 1]
    return np.concatenate([starts, (starts + ends) // 2, ends, launches[: 2 * len(spots)], *neighbours])
