"""Takes some steps out of a reduction, so that the join need not hold them all."""

from __future__ import annotations

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from commscope.analysis.reduce.tables import OUTSIDE, Nodes, Reduction
from commscope.columnar.groupby import NONE, Array, count_by, gather, max_by, sum_by

# At the join's peak, as measured on the graphs of simulated tables and of real traces repeated over thousands of ranks.
_BYTES_A_NODE, _BYTES_A_LAUNCH, _BYTES_A_PIECE = 320, 100, 30


def join_bytes(nodes: Nodes, of_pieces: Array, rank_steps: int) -> Array:
    """By rank step. `of_pieces` is the rank step of each exposed piece."""
    own = _BYTES_A_NODE + _BYTES_A_LAUNCH * (nodes.host_ns != NONE)
    total: Array = sum_by(nodes.rank_step, own, rank_steps) + _BYTES_A_PIECE * count_by(of_pieces, rank_steps)
    return total


class Sliceable(Struct, frozen=True):
    reduction: Reduction
    home: Array  # by node: the rank step that it is joined with

    @staticmethod
    def of(reduction: Reduction) -> Sliceable:
        """Work goes with its timeline's next collective in a step, since that is where others would feel its delay."""
        nodes, table = reduction.nodes, reduction.rank_steps
        timeline, in_step = table.timeline[nodes.rank_step], table.step[nodes.rank_step] != OUTSIDE
        anchors = np.flatnonzero(nodes.is_comm & in_step)
        following = np.append(anchors, -1)[np.searchsorted(anchors, np.arange(len(nodes)))]
        last = max_by(timeline[in_step], nodes.rank_step[in_step], int(table.timeline.max(initial=0)) + 1)[timeline]
        rest = np.where(in_step | (last < 0), nodes.rank_step, last)
        home = np.where(gather(timeline, following) == timeline, nodes.rank_step[following], rest)
        return Sliceable(reduction, home.astype(np.int32))

    def outline(self) -> Reduction:
        """The totals of every step, with no nodes."""
        return self.reduction.keep_nodes(np.zeros(len(self.home), bool))

    def slice(self, chosen: Array) -> Reduction:
        """The nodes of the chosen rank steps. It keeps the rank steps that those lie in, and what is outside steps.

        It shares no array with the whole, which may be a mapped file.
        """
        own = self.reduction.without_totals().keep_nodes(chosen.take(self.home))
        table = own.rank_steps.take(np.arange(len(chosen)))
        kept = chosen | (table.step == OUTSIDE) | (count_by(own.nodes.rank_step, len(table)) > 0)
        table = table.replace(is_first=table.is_first & chosen, is_last=table.is_last & chosen)
        return replace(own, rank_steps=table).keep_rank_steps(kept)
