"""One step beside the typical step: what grew, where it began, and who waited for whom."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from commscope.analysis.blame import Blame
from commscope.analysis.critical_path import Bookings
from commscope.analysis.culprits import describe_origin
from commscope.analysis.evidence import Inquiry
from commscope.analysis.joined import Joined
from commscope.analysis.run import Run
from commscope.analysis.slow_steps import StepTimes, beside_typical
from commscope.analysis.wording import cause_phrase, culprit_name, evidence_phrase, in_group, sentence
from commscope.arrays import Array
from commscope.errors import CommscopeError
from commscope.schema import Cause, Excess, Hop, Postmortem, Step, StepTraffic
from commscope.units import duration, number_list, percent
from commscope.vocabulary import BUCKETS, OPS

_MOST_POSTMORTEMS = 5
_MOST_HOPS = 5
_MOST_ROWS = 5
_CAUSE_OF_BUCKET: dict[str, Cause] = {"compute": "compute", "fused": "compute", "exposed_copy": "copy", "idle": "host"}
_BUCKET_WORDS = {
    "compute": "compute",
    "fused": "fused kernels",
    "exposed_comm": "exposed communication",
    "exposed_copy": "exposed copies",
    "idle": "idle time",
}


@dataclass(frozen=True)
class Draft:
    """A postmortem before the replay and the detail pass."""

    postmortem: Postmortem
    bookings: Bookings | None  # its culprit's, in this step
    meetings: list[int]  # of its chain
    inquiry: Inquiry | None  # if it has no culprit


def choose_steps(steps: list[Step], times: StepTimes, asked: int | None) -> list[int]:
    """The slot asked for, or else the slow ones, worst first; with none slow, the worst."""
    order = np.lexsort((-times.duration_ns, -times.excess_ns, ~times.slow)).tolist()
    order = [slot for slot in order if steps[slot].duration_ns is not None]
    if asked is None:
        return [slot for slot in order if times.slow[slot]][:_MOST_POSTMORTEMS] or order[:1]
    numbers = [step.step for step in steps if step.step is not None]
    if asked not in numbers:
        advice = f"choose from {number_list(set(numbers))}" if numbers else "it has no step markers; see --step-marker"
        raise CommscopeError(f"--step: the run has no step {asked}; {advice}")
    return [slot for slot in order if steps[slot].step == asked][:1]


def draft_postmortem(
    joined: Joined, blame: Blame | None, steps: list[Step], traffic: list[StepTraffic], times: StepTimes, slot: int
) -> Draft:
    step, typical = steps[slot], int(times.typical[slot])
    usual = steps[typical] if typical >= 0 else step
    buckets = [
        Excess(name=name.removesuffix("_ns"), time_ns=getattr(step, name), typical_ns=getattr(usual, name))
        for name in BUCKETS
    ]
    ranks, inquiry = _grown_ranks(joined.run, times, slot, buckets) if typical not in (-1, slot) else ([], None)
    bookings, meetings = None, []
    if blame and slot in blame.step_origins:
        origin, booked = blame.step_origins[slot]
        bookings = blame.bookings.take((blame.bookings.origin == origin) & (blame.bookings.slot == booked))
        meetings = _chain(joined, blame, bookings, slot)
    postmortem = Postmortem(
        step=step.step,
        step_index=slot,
        slow=bool(times.slow[slot]),
        verdict="",
        duration_ns=step.duration_ns or 0,
        typical_step=usual.step if typical >= 0 else None,
        typical_ns=usual.duration_ns if typical >= 0 else None,
        buckets=buckets,
        ops=_op_excesses(traffic, slot, typical if typical >= 0 else slot),
        ranks=ranks,
        culprit=describe_origin(joined, bookings) if bookings else None,
        chain=[_hop(joined, meeting) for meeting in meetings],
    )
    return Draft(postmortem, bookings, meetings, None if bookings or not postmortem.slow else inquiry)


def _op_excesses(traffic: list[StepTraffic], slot: int, typical: int) -> list[Excess]:
    exposed: dict[int, Counter[str]] = {slot: Counter(), typical: Counter()}
    for row in traffic:
        if row.step_index in exposed:
            exposed[row.step_index][in_group(row.op, row.group)] += row.exposed_comm_ns or 0
    rows = [
        Excess(name=n, time_ns=exposed[slot][n], typical_ns=exposed[typical][n])
        for n in exposed[slot] | exposed[typical]
    ]
    return sorted(rows, key=lambda row: (row.typical_ns - row.time_ns, -row.time_ns))[:_MOST_ROWS]


def _grown_ranks(run: Run, times: StepTimes, slot: int, buckets: list[Excess]) -> tuple[list[Excess], Inquiry | None]:
    """Waiting is left out, or the ranks that waited would lead the list."""
    own, usual = beside_typical(run, times, np.flatnonzero(run.segment_slot == slot))
    if not len(own):
        return [], None
    local = run.segment_own_ns
    growth = local[own] - local[usual]
    order = np.argsort(-growth, kind="stable")[: min(_MOST_ROWS, np.count_nonzero(20 * growth > max(growth.max(), 0)))]
    rows = [
        Excess(
            name=f"rank {run.ranks[run.segment_member[own[i]]]}",
            time_ns=int(local[own[i]]),
            typical_ns=int(local[usual[i]]),
        )
        for i in order.tolist()
    ]
    cause = _CAUSE_OF_BUCKET.get(_most_grown(buckets).name)
    if cause is None or not rows:
        return rows, None
    return rows, Inquiry(cause, own[order[:1]], usual[order[:1]], f"step {run.step_number(times.typical[slot])}")


def _most_grown(rows: list[Excess]) -> Excess:
    return max(rows, key=lambda row: row.time_ns - row.typical_ns)


def _chain(joined: Joined, blame: Blame, bookings: Bookings, slot: int) -> list[int]:
    """From the origin onwards, the meetings at which the delay reached ranks that it had not reached before."""
    run, meetings, origin = joined.run, joined.meetings, int(bookings.origin[0])
    rows = np.flatnonzero((run.comm_slot[meetings.last] == slot) & (meetings.members > 1))
    late = run.comm_member[meetings.last[rows]]
    arrival = joined.matching.clocks.align(late, run.tables.comms.start_ns[meetings.last[rows]])
    reached = np.zeros(len(run.ranks), bool)
    reached[origin if origin >= 0 else run.comm_member[joined.members_of(bookings.meeting[0])]] = True
    on_path = np.isin(run.tables.places.node[meetings.last[rows]], blame.path)
    delay = meetings.delay_ns[rows]
    candidates = 50 * delay > bookings.cost_ns.sum()
    chain: list[int] = []
    while len(chain) < _MOST_HOPS and (open_ := np.flatnonzero(candidates & reached[late])).size:
        # The first of the longer waits. A delay that builds up over the step shows only as many short ones.
        open_ = open_[2 * delay[open_] >= delay[open_].max()]
        index = open_[np.lexsort((~on_path[open_], arrival[open_]))[0]]
        same_route = blame.transfers.route[rows] == blame.transfers.route[rows[index]]
        candidates &= ~same_route
        members = run.comm_member[joined.members_of(rows[index])]
        if not reached[members].all():
            reached[members] = True
            chain.append(int(rows[index]))
    return chain


def _hop(joined: Joined, meeting: int) -> Hop:
    run, last, events = joined.run, joined.meetings.last[meeting], joined.members_of(meeting)
    delay = int(joined.meetings.delay_ns[meeting])
    waiting: Array = np.sort(run.ranks[run.comm_member[events[4 * joined.waits.wait_ns[events] >= delay]]])
    return Hop(
        op=OPS[run.tables.comms.op[last]],
        group=joined.groups.at(last),
        late_rank=int(run.ranks[run.comm_member[last]]),
        waiting_ranks=waiting[:16].tolist(),
        waiting=len(waiting),
        delay_ns=delay,
    )


def with_verdict(postmortem: Postmortem, ranks: int) -> Postmortem:
    name = "the run, which has no step markers," if postmortem.step is None else f"step {postmortem.step}"
    took, typical, culprit = (
        f"{name} took {duration(postmortem.duration_ns)}",
        postmortem.typical_ns,
        postmortem.culprit,
    )
    excess = postmortem.duration_ns - (typical or 0)
    if not typical:
        parts = [f"{took}, and there is no like step to compare it with"]
    elif postmortem.slow:
        parts = [f"{took}, {duration(excess)} ({percent(excess / typical)}) more than the typical step"]
    else:
        parts = [f"{took} against a typical {duration(typical)}, so it does not count as slow"]
    if culprit:
        earlier = "" if postmortem.step in culprit.steps else f" at the end of step {culprit.steps[0]}"
        delay = f"held up the others by {duration(culprit.cost_ns)}{earlier}"
        parts.append(f"{culprit_name(culprit)} {delay}: {cause_phrase(culprit)}")
        if culprit.saving_ns:
            parts.append(f"fixing that would save {duration(culprit.saving_ns)}")
    elif postmortem.slow:
        parts += _without_culprit(postmortem, ranks)
    return replace(postmortem, verdict=" ".join(map(sentence, parts)))


def _without_culprit(postmortem: Postmortem, ranks: int) -> list[str]:
    grown = _most_grown(postmortem.buckets)
    what = f"{_BUCKET_WORDS[grown.name]} grew by {duration(grown.time_ns - grown.typical_ns)}"
    if postmortem.evidence:
        what += f" (on {postmortem.ranks[0].name}, {evidence_phrase(postmortem.evidence[0])})"
    elif grown.name == "exposed_comm" and postmortem.ops:
        what += f", most of all in {postmortem.ops[0].name}"
    if ranks > 1:
        return [what, "no one rank can be shown to have held up the others"]
    return [what, "one rank cannot tell a late peer from a slow network"] if grown.name == "exposed_comm" else [what]
