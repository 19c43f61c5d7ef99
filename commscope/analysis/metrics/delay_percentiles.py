"""The straggler delay's distribution, and the tail ratio."""

from __future__ import annotations

import numpy as np

from commscope.analysis.join.matched_job import MatchedJob
from commscope.columnar.columns import Labels
from commscope.columnar.groupby import NONE, Array, group_ids, nearest_rank, ordinals, percentile, sum_by
from commscope.columnar.merging import Mergeable
from commscope.columnar.samples import Classes, Samples
from commscope.model.batches import work_class
from commscope.result.schema import Distribution, Tails

_LEAST_STEPS_FOR_PLACES = 3  # for a median at each place in the step


def distribution(values: Array) -> Distribution:
    if not len(values):
        return Distribution()
    return Distribution(n=len(values), p50=percentile(values, 50), p99=percentile(values, 99), max=int(values.max()))


class Lengths(Mergeable, frozen=True):
    """What is of no step, by start skew or by its place, is kept apart."""

    delays_ns: Array  # of the synchronising collectives
    stray_delays_ns: Array
    durations: Samples  # by operation and size, tagged 1 if stray

    @staticmethod
    def of(job: MatchedJob) -> Lengths:
        collectives, rows = job.collectives, ~job.is_pair
        is_stray = sum_by(job.waits.collective, job.start_skew_ns, len(collectives)) > 0
        is_stray |= job.run.by_comm.step_index[collectives.last] < 0
        tags = is_stray[job.waits.collective[rows]].astype(np.int8)
        return Lengths(
            collectives.delay_ns[collectives.synchronises & ~is_stray],
            collectives.delay_ns[collectives.synchronises & is_stray],
            Samples.of(_like_calls(job, rows), tags, job.run.tables.comms.duration_ns[rows]),
        )

    def whole(self) -> Tails:
        return _tails(np.append(self.delays_ns, self.stray_delays_ns), self.durations)

    def in_steps(self) -> Tails | None:
        """None if that is all of them, or none."""
        return _tails(self.delays_ns, self.durations.take(self.durations.tag == 0)) if self._is_mixed else None

    @property
    def shown_delays_ns(self) -> Array:
        return self.delays_ns if self._is_mixed else np.append(self.delays_ns, self.stray_delays_ns)

    @property
    def _is_mixed(self) -> bool:
        return bool(self.durations.tag.any() and not self.durations.tag.all())


def _like_calls(job: MatchedJob, rows: Array) -> Classes:
    run, comms = job.run, job.run.tables.comms
    size = np.where(comms.group_size >= 0, comms.group_size, job.collectives.size[job.waits.collective])
    keys: list[Array | Labels] = [comms.op[rows], size[rows], comms.bytes[rows], comms.phase[rows]]
    # With no size recorded, the same place among a comparable step's collectives stands in for it.
    by_place = (comms.bytes[rows] < 0) & (run.step_count >= _LEAST_STEPS_FOR_PLACES)
    place, rank_step = np.full(len(by_place), NONE), run.tables.places.rank_step[rows]
    if by_place.any():
        place[by_place] = ordinals(rank_step, comms.op[rows])[by_place]
    phase = run.tables.rank_steps.marker.rename(work_class)
    return Classes.of(*keys, place, phase.gather(np.where(by_place, rank_step, NONE)))


def _tails(delays_ns: Array, durations: Samples) -> Tails:
    """Each call's duration is set over the median for its operation and size; none is, if no two are alike."""
    ids, count = group_ids(durations.key)
    median = durations.percentiles(ids, count, 50)[0][ids]
    rows = np.flatnonzero((median > 0) & (count < durations.count.sum()))
    if not len(rows):
        return Tails(delay_ns=distribution(delays_ns))
    ratios = durations.value[rows] / median[rows]
    order = np.argsort(ratios)
    reached = np.cumsum(durations.count[rows[order]])
    p99 = ratios[order[np.searchsorted(reached, nearest_rank(reached[-1], 99), "right")]]
    return Tails(
        delay_ns=distribution(delays_ns), tail_ratio=float(p99), tail_n=int(reached[-1]), tail_max=float(ratios.max())
    )
