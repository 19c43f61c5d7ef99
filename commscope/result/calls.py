"""Each rank's calls to collectives, one by one. The stored result holds only their sums."""

from commscope.columnar.columns import Columns, Labels
from commscope.columnar.groupby import Array


class Calls(Columns, frozen=True):
    """The public table of collectives, in the order of its columns. An unknown number is NONE."""

    rank: Array
    step: Array
    site: Labels
    op: Labels
    group: Labels
    bytes: Array
    start_ns: Array  # on the lowest rank's clock, if `aligned`
    duration_ns: Array
    exposed_ns: Array
    wait_ns: Array
    transfer_ns: Array  # the rest of its duration
    reason: Labels  # for most of its exposed time
    late_rank: Array  # that arrived last, if anyone waited
    collective: Array  # a number that the members of one collective share; NONE if it is unmatched
    name: Labels
    aligned: Array
    fused: Array  # it computes too, so its exposure and its transfer are unknown
