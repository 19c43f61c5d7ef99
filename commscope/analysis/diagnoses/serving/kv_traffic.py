"""A server's KV loads, offloads and copies between devices."""

from typing import Any

import numpy as np

from commscope.analysis.join.run_tables import RunTables, ratio
from commscope.analysis.reduce.copy_tables import KvCopies
from commscope.columnar.groupby import NONE, distinct
from commscope.model.vocabulary import D2H, H2D, P2P
from commscope.result.schema import KvTraffic

_KINDS: dict[int, Any] = {H2D: "load", D2H: "offload", P2P: "peer", NONE: "unknown"}


def kv_rows(run: RunTables) -> list[KvTraffic]:
    kv = run.tables.kv
    return [kv_traffic(run, own) for direction in _KINDS if len(own := kv.take(kv.direction == direction))]


def kv_traffic(run: RunTables, copies: KvCopies) -> KvTraffic:
    """Of some rows of one direction."""
    ranks = len(distinct(run.by_rank_step.rank_index[copies.rank_step]))
    size, busy = None if copies.unsized.any() else float(copies.bytes.sum(dtype=float)), int(copies.busy_ns.sum())
    is_known = np.all(run.by_rank_step.has_exposure[copies.rank_step])
    return KvTraffic(
        kind=_KINDS[int(copies.direction[0])],
        ranks=ranks,
        count=int(copies.count.sum()) / ranks,
        bytes=None if size is None else round(size / ranks),
        busy_ns=round(busy / ranks),
        exposed_ns=round(int(copies.exposed_ns.sum()) / ranks) if is_known else None,
        gb_s=ratio(size, busy),
    )
