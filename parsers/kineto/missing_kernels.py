"""Finds where the device's work was not recorded, which would otherwise pass for idle time."""

import re

import numpy as np
from msgspec import Struct

from commscope.columnar.groupby import (
    NONE,
    Array,
    count_by,
    distinct,
    first_by,
    gather,
    group_ids,
    last_at_or_before,
    lookup,
    max_by,
    min_by,
    sum_by,
)
from commscope.model.codes import NoteCode
from commscope.model.events import Events
from commscope.model.notes import Note, noted
from commscope.model.step_markers import assign_steps
from commscope.model.vocabulary import CALL, HOST, OPERATOR, SPAN_KINDS, STEP
from commscope.parsers.kineto.owners import Owners
from commscope.parsers.trace_json import fields
from commscope.parsers.trace_json.spans import Rows, Spans

_KERNEL_LAUNCH = re.compile("Launch(?!Host)")

# A profiler starts and stops recording the device a little apart from the host: by 7% of a step, or 2% of the
# trace, in a real ROCm trace. Past either of these shares, more was lost than that.
_MOST_EDGE_OF_STEP, _MOST_EDGE_OF_TRACE = 0.25, 0.1
_MOST_HOLES = 0.05  # of a step; a stray record that was lost cannot change an answer by more
_MANY_LOST, _MANY_LOST_SHARE = 10, 0.25  # of a step's launches; these count even if other streams stayed busy
_ALWAYS = 0.9  # an operator that launches work this often is expected to
_SAME_PROGRAM = 0.5  # of such operators must go on being called, or the job may just have turned to the CPU
_WHOLE_STEP = 0.5  # of the usual marker's length; the one that is open when a profiler stops is far shorter
_LEAST_SHORT_STEPS = 2  # at the end of a trace; a single step may truly launch nothing

_UNUSABLE = (
    "The host launched work that the trace does not show on the device, in every step, so the rank's times are unknown."
)
_LEFT_OUT = "Some steps lack work that the host launched on the device. They were left out, with any beyond them."
_REMEDY = (
    "Record fewer steps, since a full profiler buffer stops device records. If graphs show no kernels, "
    "as on some ROCm releases, record with graphs off."
)


def lost_launches(spans: Spans, calls: Rows, work: Rows, owners: Owners, answered: Array) -> Rows:
    """The launches among `calls` that led to no device event. `answered` lists calls that are known to have."""
    asked = spans.numbers(calls, lambda site: bool(_KERNEL_LAUNCH.search(site.name))) > 0
    asked[answered] = False
    lost = calls.take(asked)
    if len(lost) <= spans.dropped:  # those were recorded, and have a warning of their own
        return lost.take(slice(0))
    lost = lost.take(lookup((owners.of(work), work.link), (owners.of(lost), lost.link)) < 0)
    # A runtime call and the driver call inside it make one kernel.
    done = calls.take(answered)
    beside = last_at_or_before(spans.threads(done), done.start_ns, spans.threads(lost), lost.end_ns - 1)
    lost = lost.take(gather(done.end_ns, beside, lost.start_ns) <= lost.start_ns)
    # While a graph is captured, launches are only written down.
    edges = spans.where(lambda site: site.cat in fields.LAUNCHES and fields.CAPTURE_EDGE.search(site.name))
    begins = spans.numbers(edges, lambda site: "Begin" in site.name)
    return lost.take(
        gather(begins, last_at_or_before(owners.of(edges), edges.start_ns, owners.of(lost), lost.start_ns)) < 1
    )


def keep_recorded_steps(
    events: Events, host: Events, owner: Array, lost_owner: Array, lost_ns: Array, marker: re.Pattern[str] | None
) -> tuple[Events, Array, list[Note]]:
    """Keeps each process's longest run of whole steps, and tells by timeline which have none.

    `events` has the work and what may mark steps, `host` the other spans, and `owner` each timeline's process.
    """
    unusable, is_work = np.zeros(len(owner), bool), events.kind < HOST
    spans = np.flatnonzero(~is_work)
    marked, _ = assign_steps(events.take(spans), len(owner), marker)
    kept, left_out = np.ones(len(events), bool), 0
    for process in distinct(np.append(lost_owner, owner[_outlasts_work(events, host, marked, len(owner))])).tolist():
        own, first = (owner == process)[events.timeline], np.argmax(owner == process)
        if not np.any(own & is_work):
            continue
        markers = marked.take((marked.timeline == first) & (marked.kind == STEP))
        markers = markers.take(np.argsort(markers.start_ns, kind="stable"))
        record = _Record(events.take(own & is_work), host.take(host.timeline == first), markers)
        whole = record.whole_steps(lost_ns[lost_owner == process])
        if not whole.any():
            unusable[owner == process] = True
        elif not whole.all():
            run = _longest_run(whole)
            kept[own] = run[record.step_at(_launched_ns(events)[own])]
            left_out += int(np.count_nonzero(~run))
    if left_out:
        # Steps that are only counted keep the numbers that they have on the other ranks.
        kind, step = events.kind.copy(), events.step.copy()
        kind[spans], step[spans] = marked.kind, marked.step
        events = events.replace(kind=kind, step=step).take(kept)
    counts = {_UNUSABLE: unusable.sum(), _LEFT_OUT: left_out}
    return events, unusable, [noted(NoteCode.MISSING_KERNELS, f"{text} {_REMEDY}", n) for text, n in counts.items()]


def _launched_ns(events: Events) -> Array:
    return np.where(events.launch_ns != NONE, events.launch_ns, events.start_ns)


def _edge_ns(length_ns: Array | int, steps: Array | int) -> Array:
    most: Array = length_ns * np.minimum(_MOST_EDGE_OF_STEP / np.maximum(steps, 1), _MOST_EDGE_OF_TRACE)
    return most


def _outlasts_work(events: Events, host: Events, marked: Events, timelines: int) -> Array:
    """By timeline: whether the host's record reaches well beyond the device's. It spares most traces a closer look."""
    is_work = events.kind < HOST
    timeline = events.timeline[is_work]
    begin = min_by(timeline, _launched_ns(events)[is_work], timelines).astype(float)
    end = max_by(timeline, events.end_ns[is_work], timelines).astype(float)
    edge = _edge_ns(end - begin, count_by(marked.timeline[marked.kind == STEP], timelines))
    last = np.maximum(
        max_by(host.timeline, host.start_ns, timelines), max_by(marked.timeline, marked.end_ns, timelines)
    )
    outlasts: Array = (last - end > edge) | (begin - min_by(host.timeline, host.start_ns, timelines) > edge)
    return outlasts


def _longest_run(whole: Array) -> Array:
    run = np.cumsum(~whole)
    longest: Array = whole & (run == np.argmax(np.bincount(run[whole])))
    return longest


class _Record(Struct, frozen=True):
    """Of one process. With no markers, it is one step."""

    work: Events
    host: Events
    markers: Events  # in order

    def step_at(self, times_ns: Array) -> Array:
        """What is launched between two markers goes with the first."""
        return np.maximum(np.searchsorted(self.markers.start_ns, times_ns, "right") - 1, 0)

    def whole_steps(self, lost_ns: Array) -> Array:
        work, steps = self.work, max(len(self.markers), 1)
        horizon_ns = int(np.concatenate([work.end_ns, lost_ns, self.host.start_ns, self.markers.end_ns]).max())
        lost_ns, hole, hole_ns, at_edge = self._holes(np.sort(lost_ns), horizon_ns)
        step, length_ns = self.step_at(lost_ns), horizon_ns - int(lost_ns.min(initial=work.start_ns.min()))
        edge_ns = _edge_ns(length_ns, steps)

        recorded = count_by(self.step_at(_launched_ns(work)), steps)
        first = first_by(*group_ids(step, hole))
        inner = first[~at_edge[first]]
        lost = count_by(step[~at_edge], steps)
        broken = self._stop_short(recorded)
        broken |= sum_by(step[inner], hole_ns[inner], steps) > _MOST_HOLES * length_ns / steps
        broken |= (lost >= _MANY_LOST) & (lost > _MANY_LOST_SHARE * (lost + recorded))
        broken[step[at_edge & (hole_ns > edge_ns)]] = True
        broken[self.step_at(self._silent_operators_ns(edge_ns))] = True
        broken[step] |= broken.any()  # once the recording is known to be faulty, no loss is harmless
        return ~broken

    def _holes(self, lost_ns: Array, horizon_ns: int) -> tuple[Array, Array, Array, Array]:
        """Lost work would have run after all that was launched before it, and before all that was launched later.

        For each loss: its time, a number for that hole, the hole's length, and whether it lies at an end of the trace.
        """
        has_launch = self.work.launch_ns != NONE
        launched = self.work.take(has_launch)
        launched = launched.take(np.argsort(launched.launch_ns, kind="stable"))
        hole = np.searchsorted(launched.launch_ns, lost_ns)
        end = np.append(np.minimum.accumulate(launched.start_ns[::-1])[::-1], horizon_ns)[hole]
        earlier_end = gather(np.maximum.accumulate(launched.end_ns), hole - 1, lost_ns)
        # Some releases record a graph's kernels, but do not tie them to its launch.
        loose_ns = np.sort(self.work.start_ns[~has_launch])
        real = np.searchsorted(loose_ns, lost_ns) == np.searchsorted(loose_ns, end, "right")
        lost_ns, hole, length = lost_ns[real], hole[real], (end - np.maximum(earlier_end, lost_ns)).clip(0)[real]
        return lost_ns, hole, max_by(hole, length, len(launched) + 1)[hole], (hole == 0) | (hole == len(launched))

    def _silent_operators_ns(self, edge_ns: Array) -> Array:
        """When operators ran that always launch work, if that goes on well beyond the first or last recorded call.

        Calls share a buffer with the kernels, so when it is full they stop too. Operators are recorded apart.
        """
        host = self.host
        calls_ns = np.sort(host.start_ns[host.rule.test(SPAN_KINDS[CALL].__eq__)])
        if not len(calls_ns):
            return calls_ns
        is_operator = host.rule.test(SPAN_KINDS[OPERATOR].__eq__)
        name, start, end = (column[is_operator] for column in (host.name.codes, host.start_ns, host.end_ns))
        outside, names = (end < calls_ns[0]) | (start > calls_ns[-1]), len(host.name.values)
        launches = np.searchsorted(calls_ns, start) < np.searchsorted(calls_ns, end, "right")
        launching = count_by(name[launches], names)
        launching[launching < _ALWAYS * count_by(name[~outside], names)] = 0
        silent = outside & (launching > 0)[name]
        goes_on = launching[count_by(name[silent], names) > 0].sum() > _SAME_PROGRAM * launching.sum()
        early, late = silent & (end < calls_ns[0]), silent & (start > calls_ns[-1])
        early &= np.any(calls_ns[0] - start[early] > edge_ns)
        late &= np.any(start[late] - calls_ns[-1] > edge_ns)
        silent_ns: Array = start[(early | late) & goes_on]
        return silent_ns

    def _stop_short(self, recorded: Array) -> Array:
        """By step: whether it is among the last, which take as long as ever but have little or no work."""
        short = np.zeros(len(recorded), bool)
        last = np.flatnonzero(recorded)[-1]
        if last + 1 < len(recorded):
            length_ns = self.markers.duration_ns
            short[last + 1 :] = length_ns[last + 1 :] > _WHOLE_STEP * np.median(length_ns[recorded > 0])
            short[last] = short.any() and last > 0 and recorded[last] < recorded[:last].min()
        stopped: Array = np.logical_or.accumulate(short) & (short.sum() >= _LEAST_SHORT_STEPS)
        return stopped
