"""What leaves a worker of its copies."""

from commscope.columnar.columns import Columns
from commscope.columnar.groupby import Array

SMALL_COPY_BYTES = 256 << 10  # below this, a copy's fixed cost of several microseconds outweighs its bytes


class CopyTotals(Columns, frozen=True):
    timeline: Array
    direction: Array
    count: Array
    bytes: Array  # NONE if any copy's size is unknown
    median_bytes: Array
    max_bytes: Array
    large_ns: Array  # the time of those that are not small
    pinned: Array
    pageable: Array
    busy_ns: Array
    burst_ns: Array
    exposed_ns: Array


class KvCopies(Columns, frozen=True):
    """A server's copies of its KV cache, by direction."""

    rank_step: Array
    direction: Array
    count: Array
    bytes: Array
    unsized: Array  # how many state no size
    busy_ns: Array
    exposed_ns: Array
    start_ns: Array  # of the first
    end_ns: Array  # of the last
