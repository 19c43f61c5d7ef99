"""Communication by operation, by group and by step, with its bandwidth."""

from typing import Any

import numpy as np

from commscope.analysis.join.run_tables import RunTables, optional
from commscope.analysis.metrics.basis import Basis
from commscope.analysis.metrics.flows import Flows, GroupFlows
from commscope.columnar.columns import Labels
from commscope.columnar.groupby import NONE, Array, distinct, first_by, group_ids, max_by, sum_by
from commscope.model.vocabulary import OPS
from commscope.result.schema import GroupOp, Op, StepTraffic, Traffic

_MOST_GROUPS_BY_NAME = 32  # in `traffic`, which has a row for every step


def bandwidths(flows: Flows, ids: Array, count: int) -> list[dict[str, Any]]:
    """For groups of rows: all their bytes over all their transfer time, in decimal GB/s."""
    time = np.bincount(ids, flows.rated_ns, count).astype(float)
    time[time == 0] = np.nan
    rates = ((np.bincount(ids, moved, count) / time).tolist() for moved in (flows.rated_bytes, flows.bus_bytes))
    return [
        {"algbw_gb_s": None if plain != plain else plain, "busbw_gb_s": None if bus != bus else bus}
        for plain, bus in zip(*rates, strict=True)
    ]


def mean_traffic(
    flows: Flows, basis: Basis, ids: Array, count: int, ranks: Array | int = 1, exposed_ranks: Array | int = 1
) -> list[dict[str, Any]]:
    """The fields of Traffic, but for `op`, for groups of rows. Each group may be divided by ranks of its own."""
    by_comm, by_exposure = flows.weights(basis)
    by_comm, by_exposure = (
        weights / (np.maximum(over, 1) if isinstance(over, int) else over.clip(min=1)[ids])
        for weights, over in ((by_comm, ranks), (by_exposure, exposed_ranks))
    )

    def total(values: Array, weights: Array = by_comm) -> Array:
        return np.bincount(ids, values * weights, count)

    def mean(values: Array, weights: Array, known: Array) -> Array:
        return np.where(known, np.rint(total(values, weights)).astype(np.int64), NONE)

    calls, has_matches, has_split = total(flows.count).round(9), total(flows.matched) > 0, total(flows.split) > 0
    columns = {
        "bytes": mean(flows.bytes, by_comm, total(flows.unsized) == 0),
        "comm_ns": mean(flows.comm_ns, by_comm, calls > 0),
        "exposed_comm_ns": mean(flows.exposed_ns, by_exposure, total(flows.known) > 0),
        "exposed_wait_ns": mean(flows.exposed_wait_ns, by_exposure, has_split),
        "exposed_transfer_ns": mean(flows.exposed_transfer_ns, by_exposure, has_split),
        "wait_ns": mean(flows.wait_ns, by_comm, has_matches),
        "transfer_ns": mean(flows.transfer_ns, by_comm, has_matches),
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [
        {
            "count": int(own) if float(own).is_integer() else own,
            **{name: None if value < 0 else value for name, value in zip(columns, row, strict=True)},
        }
        for own, row in zip(calls.tolist(), rows, strict=True)
    ]


def step_ops(run: RunTables, flows: Flows, basis: Basis) -> list[Traffic]:
    """An exposed instant counts once, so those add up. Calls that run at once share their time as in the whole run."""
    unions, sums = (
        sum_by(run.tables.ops.op, run.tables.ops.comm_ns, len(OPS)),
        sum_by(flows.op, flows.comm_ns, len(OPS)),
    )
    traffic, shares = mean_traffic(flows, basis, flows.op, len(OPS)), np.minimum(unions / sums.clip(min=1), 1).tolist()
    rows = (
        Traffic(op=op, **row | {"comm_ns": max(round(row["comm_ns"] * share), row["exposed_comm_ns"] or 0)})
        for op, row, share in zip(OPS, traffic, shares, strict=True)
        if row["count"]
    )
    return sorted(rows, key=most_exposed_first)


def op_rows(run: RunTables, flows: Flows) -> list[Op]:
    """Here `comm_ns` and `exposed_comm_ns` are unions: operations that run at once each count the shared time."""
    totals = run.tables.ops
    traffic, rates = mean_traffic(flows, Basis.window(run), flows.op, len(OPS)), bandwidths(flows, flows.op, len(OPS))
    comm = sum_by(totals.op, totals.comm_ns, len(OPS))
    exposed = sum_by(totals.op, totals.exposed_ns * run.by_timeline.has_exposure[totals.timeline], len(OPS))
    rows = []
    for index in distinct(totals.op).tolist():
        traffic[index]["comm_ns"] = round(int(comm[index]) / max(run.comm_ranks, 1))
        if traffic[index]["exposed_comm_ns"] is not None:
            traffic[index]["exposed_comm_ns"] = round(int(exposed[index]) / run.exposed_ranks)
        rows.append(Op(op=OPS[index], **traffic[index], **rates[index]))
    return sorted(rows, key=most_exposed_first)


def most_exposed_first(row: Traffic) -> tuple[int, int]:
    return -(row.exposed_comm_ns or 0), -(row.comm_ns or 0)


def group_rows(run: RunTables, flows: GroupFlows) -> list[GroupOp]:
    ids, count = group_ids(flows.group.codes, flows.op)
    sizes, ranks, exposed_ranks = (max_by(ids, own, count) for own in (flows.size, flows.ranks, flows.exposed_ranks))
    algorithms: list[list[str]] = [[] for _ in range(count)]
    named = np.flatnonzero(flows.algorithm.codes >= 0)
    for row in named[first_by(*group_ids(ids[named], flows.algorithm.codes[named]))]:
        algorithms[ids[row]].append(str(flows.algorithm.at(row)))
    traffic, rates = (
        mean_traffic(flows, Basis.sums(run), ids, count, ranks, exposed_ranks),
        bandwidths(flows, ids, count),
    )
    rows = [
        GroupOp(
            op=OPS[flows.op[row]],
            group=flows.group.at(row),
            role=flows.role.at(row),
            size=optional(sizes[index]),
            algorithms=sorted(algorithms[index]),
            **traffic[index],
            **rates[index],
        )
        for index, row in enumerate(first_by(ids, count).tolist())
    ]
    return sorted(rows, key=lambda row: (*most_exposed_first(row), row.group or "", row.op))


def _traffic_groups(flows: GroupFlows) -> Labels:
    """Groups by name; or if they are many, by role or size, which also stay the same from run to run."""
    groups = flows.group.compact()
    if len(groups.values) <= _MOST_GROUPS_BY_NAME:
        return groups
    ids, count = group_ids(flows.size)
    by_size = Labels.of(f"groups of {n}" if n > 0 else None for n in flows.size[first_by(ids, count)].tolist())[ids]
    return flows.role.rename(lambda role: f"{role} groups").otherwise(by_size)


def step_traffic(flows: GroupFlows, each_step: Basis) -> list[StepTraffic]:
    groups = _traffic_groups(flows)
    ids, count = group_ids(flows.step_index, flows.op, groups.codes)
    skews = np.bincount(ids, flows.exposed_ns * flows.is_skew * flows.weights(each_step)[1], count).tolist()
    figures = zip(first_by(ids, count).tolist(), mean_traffic(flows, each_step, ids, count), skews, strict=True)
    rows = [
        StepTraffic(step_index=step, op=OPS[flows.op[row]], group=groups.at(row), start_skew_ns=round(skew), **traffic)
        for row, traffic, skew in figures
        if (step := int(flows.step_index[row])) >= 0
    ]
    return sorted(rows, key=lambda row: (row.step_index, row.op, row.group or ""))
