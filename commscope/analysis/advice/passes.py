"""Gradient reductions by backward pass.

A backward pass makes gradients at a steady pace, and their link takes them in turn. What the link has left when the
pass ends is exposed, so a change is replayed as one transfer of that length, at the pass's last call.
"""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.joined_slice import JoinedSlice
from commscope.analysis.metrics.basis import Basis
from commscope.analysis.reduce.gradient_calls import GradientCalls
from commscope.columnar.groupby import Array, first_by, group_ids, max_by, min_by, run_starts, sum_by

USUAL_GRADIENTS = 16  # in a bucket, where the trace does not count them
_MOSTLY = 0.5  # of a bucket


def call_ns(on_cpu: bool) -> int:
    """What one more call adds to its link."""
    return 500_000 if on_cpu else 30_000


class Passes(Struct, frozen=True):
    """Of one slice, in order of launch."""

    job: MatchedJob
    table: GradientCalls
    series: Array  # those of one backward pass share this
    count: int
    sizes: Array
    transfer_ns: Array

    @staticmethod
    def of(joined: JoinedSlice, calls: Array) -> Passes:
        job, table, comms = joined.job, joined.job.run.tables.gradient_calls, joined.job.run.tables.comms
        table = table.take(joined.calls.among(calls)[table.comm])
        series, count = group_ids(comms.timeline[table.comm], table.backward_pass)
        took, sizes = job.links.transfer_ns[table.comm].astype(float), comms.bytes[table.comm]
        # With partners missing, a call's length holds its wait too. The pass's best rate tells how much does not.
        holds_wait = job.is_unsure[table.comm] & (sizes > 0)
        best = min_by(series[holds_wait], (took / np.maximum(sizes, 1))[holds_wait], count)[series]
        return Passes(job, table, series, count, sizes, np.where(holds_wait, best * sizes, took))

    @property
    def is_last(self) -> Array:
        return np.roll(run_starts(self.series), -1)

    def weights(self, basis: Basis) -> Array:
        """By call."""
        weights: Array = basis.exposure[self.job.run.by_comm.step_index[self.table.comm]]
        return weights

    def so_far(self, values: Array) -> Array:
        """The running sum within each pass."""
        total = np.cumsum(values)
        own: Array = total - (total - values)[first_by(self.series, self.count)][self.series]
        return own

    def since_last(self, values: Array) -> Array:
        steps: Array = values - np.roll(values, 1) * ~run_starts(self.series)
        return steps

    def left_ns(self, ready_ns: Array, transfer_ns: Array, pieces: Array | int = 1) -> Array:
        """By pass: what the link has left at its end, if each call is cut into so many pieces."""
        later = self._later_ns(transfer_ns)
        first_piece = ready_ns - self.since_last(ready_ns) * (1 - 1 / pieces) + transfer_ns
        ends = np.maximum(first_piece, ready_ns + transfer_ns / pieces) + later - self.table.pass_ns
        left: Array = np.maximum(max_by(self.series, ends, self.count), 0)
        return left

    def left_with_cap_ns(self, cap: float) -> Array:
        """With buckets of so many bytes. DDP closes a bucket with the gradient that fills it."""
        table, each_ns = self.table, call_ns(bool(self.job.run.by_comm.on_cpu.any()))
        gradients = np.maximum(self.since_last(table.gradients), 1) if table.gradients.any() else USUAL_GRADIENTS
        pieces = np.maximum(gradients / np.ceil(cap * gradients / self.sizes), 1)
        evenly = self.left_ns(table.progress_ns, self.transfer_ns + (pieces - 1) * each_ns, pieces)
        # A gradient cannot be split, nor sent before it is made.
        made_ns, share = self._binding()
        ends = made_ns + share * self.transfer_ns + self._later_ns(self.transfer_ns) - table.pass_ns
        left: Array = np.maximum(evenly, max_by(self.series, ends * (share > 0), self.count))
        return left

    def _binding(self) -> tuple[Array, Array]:
        """With no shapes, a bucket that could be mostly the job's largest parameter is taken to be closed by it."""
        table, largest = self.table, self.job.run.numbering.program.largest_parameter_bytes or 0
        share = largest / np.maximum(self.sizes, 1)
        may_hold = (table.binding_share < 0) & (share > _MOSTLY) & (share <= 1)
        return np.where(may_hold, table.progress_ns, table.binding_ns), np.where(may_hold, share, table.binding_share)

    def _later_ns(self, transfer_ns: Array) -> Array:
        later: Array = sum_by(self.series, transfer_ns, self.count)[self.series] - self.so_far(transfer_ns)
        return later

    def as_one_transfer(self, left_ns: Array) -> Array:
        """By communication event: the change in its transfer."""
        change = np.zeros(len(self.job.run.tables.comms))
        change[self.table.comm] = left_ns[self.series] * self.is_last - self.transfer_ns
        return change
