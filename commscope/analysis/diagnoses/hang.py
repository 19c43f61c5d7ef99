"""A trace that ends in a collective far beyond its usual length."""

import numpy as np

from commscope.analysis.blame.untraced import suspects_of
from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.metrics.slow_steps import StepTimes
from commscope.columnar.groupby import NONE, Array, argmin_by, distinct, group_ids, max_by, sum_by
from commscope.model.vocabulary import OPS
from commscope.result.phrases import in_group, ranks_phrase
from commscope.result.schema import Hang, HangWait
from commscope.result.units import duration

_LEAST_NS = 5_000_000_000  # nobody sets a timeout shorter than this
_FAR_BEYOND = 10  # times the longest other call of that operation, and the usual step
_LITTLE_AFTER = 0.001  # of its length; an error handler may still run a few operators
_MOST_LISTED = 64  # keeps the result small
_FEW_SUSPECTS = 0.5  # of the group; if more of it has no trace, that accuses nobody


def find_hang_in_trace(job: MatchedJob, times: StepTimes) -> Hang | None:
    run, comms = job.run, job.run.tables.comms
    if not len(stuck := _stuck(job, times)):
        return None
    first = stuck[np.argmax(comms.duration_ns[stuck])]
    ranks = distinct(run.ranks[run.by_comm.rank_index[stuck]]).tolist()
    absent = sorted({rank for event in stuck[:_MOST_LISTED] for rank in _absent(job, event)} - set(ranks))
    untraced = sorted(set(absent) - set(run.ranks.tolist()))
    suspects = absent if len(untraced) <= _FEW_SUSPECTS * (len(absent) + len(ranks)) else []
    op, group = OPS[comms.op[first]], job.groups.at(first)
    message = f"The job hung: {ranks_phrase(ranks)} stayed in {in_group(op, group)} for "
    message += f"{duration(comms.duration_ns[first])}, until the trace ends."
    if suspects:
        why = "left no trace" if suspects == untraced else "never came to it"
        message += f" Suspect: {ranks_phrase(suspects)}, which {why}."
    else:
        message += " Who held it up is unknown: give every rank's trace, or the flight recorder's dumps."
    waits = [
        HangWait(rank=rank, waits_for=suspects[:_MOST_LISTED], group=group, op=op) for rank in ranks[:_MOST_LISTED]
    ]
    return Hang(suspects=suspects, message=message, op=op, group=group, waits=waits)


def _stuck(job: MatchedJob, times: StepTimes) -> Array:
    """Communication events after which nothing much ran, and which no member came to late."""
    run, comms, nodes, table = job.run, job.run.tables.comms, job.run.tables.nodes, job.run.tables.rank_steps
    rows = np.flatnonzero((comms.duration_ns >= _LEAST_NS) & ~job.is_alone & run.by_timeline.closes[comms.timeline])
    rows = rows[job.collectives.transfer_ns[job.waits.collective[rows]] >= _LEAST_NS]
    if not len(rows):
        return rows
    count, timeline = len(run.numbering.timelines), table.timeline[nodes.rank_step]
    last = argmin_by(comms.timeline[rows], -comms.end_ns[rows], count)
    rows, ended = rows[last[last >= 0]], np.full(count, np.iinfo(np.int64).max)
    ended[comms.timeline[rows]] = comms.end_ns[rows]
    after = sum_by(
        timeline, (nodes.compute_ns + nodes.is_comm * _LEAST_NS) * (nodes.start_ns >= ended[timeline]), count
    )
    rows = rows[after[comms.timeline[rows]] <= _LITTLE_AFTER * comms.duration_ns[rows]]

    same, count = group_ids(comms.timeline, comms.op)
    earlier = comms.end_ns < ended[comms.timeline] - _LEAST_NS // 2
    usual = max_by(same[earlier], comms.duration_ns[earlier], count)[same[rows]].clip(min=NONE)
    # The steps before the one that it ends; or if it lies outside the steps, all of them.
    steps = times.duration_ns[: min(run.by_comm.step_index[rows] % (run.step_count + 1), default=0)]
    usual = np.maximum(usual, np.median(steps[steps > 0]) if steps.any() else NONE)
    stuck: Array = rows[(usual > 0) & (comms.duration_ns[rows] >= _FAR_BEYOND * usual)]
    return stuck


def _absent(job: MatchedJob, event: int) -> list[int]:
    """The members of its group that are not in it."""
    membership, group = job.matching.membership, job.matching.group[event]
    if group == membership.assumed:
        return list(range(job.run.least_world_size))
    return suspects_of(job, job.members_of(job.waits.collective[event]))
