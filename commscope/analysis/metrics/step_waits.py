"""What matching tells of each rank's steps."""

from __future__ import annotations

import numpy as np
from msgspec.structs import astuple

from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.join.run_tables import RunTables
from commscope.columnar.columns import Columns, lean
from commscope.columnar.groupby import Array, sum_by
from commscope.columnar.intervals import Axis


class StepWaits(Columns, frozen=True):
    row: Array  # of the whole run's rank steps
    matched: Array  # how many of its communication events
    wait_ns: Array  # in at least one call
    exposed_wait_ns: Array
    exposed_transfer_ns: Array
    start_skew_ns: Array
    synchronising: Array  # how many
    synchronising_wait_ns: Array

    @staticmethod
    def of(job: MatchedJob) -> StepWaits:
        tables, waits = job.run.tables, job.waits
        wait, synchronises = waits.wait_ns, job.collectives.synchronises[waits.collective]
        transfer = tables.places.exposed_ns * waits.matched - waits.exposed_wait_ns
        matched, exposed_wait, exposed_transfer, skew, calls = (
            sum_by(tables.places.rank_step, column, len(tables.rank_steps))
            for column in (waits.matched, waits.exposed_wait_ns, transfer, job.start_skew_ns, synchronises)
        )
        waited = _waited_ns(job.run, wait)
        in_collectives = waited if synchronises[wait > 0].all() else _waited_ns(job.run, wait * synchronises)
        return StepWaits(
            job.run.steps.row, matched, waited, exposed_wait, exposed_transfer, skew, calls, in_collectives
        )

    @staticmethod
    def unknown(run: RunTables) -> StepWaits:
        return StepWaits(run.steps.row, *np.zeros((7, len(run.steps.row)), np.int64))

    def beside(self, run: RunTables) -> StepWaits:
        """Added up to one row for each of the run's rank steps."""
        _, *columns = astuple(self)
        return StepWaits(run.steps.row, *(lean(sum_by(self.row, column, len(run.steps.row))) for column in columns))


def _waited_ns(run: RunTables, wait_ns: Array) -> Array:
    """By rank step, from the wait at the start of each communication event. Waits that overlap count once."""
    rows = np.flatnonzero(wait_ns)
    rank_step, starts = run.tables.places.rank_step[rows], run.tables.comms.start_ns[rows]
    ends = starts + wait_ns[rows]
    axis = Axis.of(rank_step, starts, ends, len(run.tables.rank_steps))
    return axis.cover(rank_step, starts, ends).within(axis.begins, axis.ends)
