"""Why devices idled and what overlap costs, as means over ranks."""

from typing import Any, cast

import numpy as np
from msgspec.structs import asdict

from commscope.analysis.join.run_tables import RunTables
from commscope.analysis.metrics.basis import Basis
from commscope.columnar.groupby import Array, argmin_by, group_ids, order_by, ordinals, sum_by
from commscope.model.vocabulary import SPAN_KINDS
from commscope.result.schema import IdleSpan, OverlapCost, WhyIdle
from commscope.result.units import shorten

_MOST_SPANS = 20  # of each kind
_MOST_CAUSES = 6  # each explains a twelfth or more on some rank
_NAME_LENGTH = 200  # Python frames and compiled kernels can run to far more
_MOSTLY = 0.5  # of a span's idle time must be on ranks where it is the most specific one


def _weights(run: RunTables, basis: Basis, rank_step: Array) -> Array:
    weights: Array = basis.exposure[run.by_rank_step.step_index[rank_step]] * run.by_rank_step.has_exposure[rank_step]
    return weights


def why_idle(run: RunTables, basis: Basis, idle_ns: int | None) -> WhyIdle | None:
    if idle_ns is None:
        return None
    weights = _weights(run, basis, run.tables.idle.rank_step)
    means = {name: float((column * weights).sum()) for name, column in asdict(run.tables.idle).items()}
    host = min(round(means["host_ns"]), idle_ns)
    queued = min(round(means["queued_ns"]), idle_ns - host)
    spans, causes = _idle_spans(run, basis, host)
    return WhyIdle(
        host_ns=host,
        queued_ns=queued,
        unknown_ns=idle_ns - host - queued,
        gaps=round(means["gaps"], 9),
        stalls=round(means["stalls"], 9),
        stall_ns=min(round(means["stall_ns"]), host),
        spans=spans,
        causes=causes,
    )


def _idle_spans(run: RunTables, basis: Basis, host_ns: int) -> tuple[list[IdleSpan], list[IdleSpan]]:
    spans = run.tables.idle_spans
    spans = spans.take(_weights(run, basis, spans.rank_step) > 0)
    spans = spans.take(order_by(run.tables.rank_steps.timeline[spans.rank_step]))
    ids, count = group_ids(spans.kind, spans.name.codes)
    idle, own, specific = (
        np.rint(sum_by(ids, ns * _weights(run, basis, spans.rank_step), count)).astype(np.int64)
        for ns in (spans.idle_ns, spans.self_ns, spans.idle_ns * spans.specific)
    )
    main = argmin_by(ids, -spans.idle_ns, count)
    alphabet = np.argsort(np.argsort(spans.name.values))[spans.name.codes[main]] if count else idle
    order = order_by(-idle, alphabet)

    def row(index: int) -> IdleSpan:
        return IdleSpan(
            name=shorten(str(spans.name.at(main[index])), _NAME_LENGTH),
            kind=cast(Any, SPAN_KINDS[spans.kind[main[index]]]),
            idle_ns=min(int(idle[index]), host_ns),
            self_ns=min(int(own[index]), host_ns),
            source=spans.source.at(main[index]),
            within=spans.within.at(main[index]),
        )

    listed = order[ordinals(spans.kind[main[order]]) < _MOST_SPANS]
    causes = order[specific[order] > _MOSTLY * idle[order]][:_MOST_CAUSES]
    return [*map(row, listed.tolist())], [*map(row, causes.tolist())]


def overlap_cost(run: RunTables, basis: Basis) -> OverlapCost | None:
    """None if no kernel ran both beside a collective and alone."""
    table = run.tables.overlap
    alone, lost = (round((ns * _weights(run, basis, table.rank_step)).sum()) for ns in (table.alone_ns, table.lost_ns))
    return OverlapCost(alone_ns=alone, lost_ns=max(lost, 0)) if alone else None
