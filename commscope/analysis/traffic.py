"""Communication summed by operation, by group and by step, with its bandwidth."""

from typing import Any

import numpy as np

from commscope.analysis.joined import Joined
from commscope.analysis.run import optional
from commscope.arrays import NONE, Array, count_by, count_distinct_by, distinct, first_by, group_ids, max_by, sum_by
from commscope.columns import Labels
from commscope.schema import GroupOp, Op, StepTraffic
from commscope.vocabulary import ALL_REDUCE, ALL_TO_ALL, BARRIER, GATHER, OPS, SCATTER, UNKNOWN_OP

_MOST_GROUPS_BY_NAME = 32  # in `traffic`, which has a row for every step


def bus_factor(op: Array, size: Array) -> Array:
    """From algorithm bandwidth to bus bandwidth, as nccl-tests has it. NaN where the group's size is unknown."""
    share = np.where(size > 1, (size - 1) / np.maximum(size, 1), np.nan)
    spread = (op <= ALL_TO_ALL) | (op == GATHER) | (op == SCATTER)
    return np.select([op == ALL_REDUCE, spread, (op == BARRIER) | (op == UNKNOWN_OP)], [2 * share, share, np.nan], 1.0)


def rated_meetings(joined: Joined) -> Array:
    """Those with a size and a transfer time. An unmatched event's duration includes an unknown wait."""
    meetings = joined.meetings
    rated: Array = (meetings.members > 1) & (meetings.bytes > 0) & (meetings.transfer_ns > 0)
    return rated


def bandwidths(joined: Joined, ids: Array, count: int) -> list[dict[str, Any]]:
    """For groups of communication events: all their bytes over all their transfer time, in decimal GB/s."""
    rated = rated_meetings(joined)[joined.waits.meeting] & (ids >= 0)
    meeting, ids = joined.waits.meeting[rated], ids[rated]
    size = joined.meetings.bytes[meeting].astype(float)
    factor = bus_factor(joined.run.tables.comms.op[rated], joined.meetings.size[meeting])
    time = sum_by(ids, joined.meetings.transfer_ns[meeting].astype(float), count)
    time[time == 0] = np.nan
    rates = ((sum_by(ids, moved, count) / time).tolist() for moved in (size, size * factor))
    return [
        {"algbw_gb_s": None if plain != plain else plain, "busbw_gb_s": None if bus != bus else bus}
        for plain, bus in zip(*rates, strict=True)
    ]


def mean_traffic(
    joined: Joined, ids: Array, count: int, ranks: Array | int, exposed_ranks: Array | int
) -> list[dict[str, Any]]:
    """The fields of Traffic, but for `op`, for groups of communication events. An id of NONE is in no group."""
    run, comms, waits = joined.run, joined.run.tables.comms, joined.waits
    ids = np.where(ids < 0, count, ids)

    def total(values: Array) -> Array:
        return sum_by(ids, values, count + 1)[:count]

    def mean(values: Array, over: Array | int, known: Array) -> Array:
        return np.where(known, np.rint(total(values) / np.maximum(over, 1)).astype(np.int64), NONE)

    events = count_by(ids, count + 1)[:count]
    exposed, wait = run.tables.places.exposed_ns * run.comm_known, waits.wait_ns
    exposed_wait = waits.exposed_wait_ns * run.comm_known
    has_matches, has_split = total(waits.matched) > 0, total(waits.matched & run.comm_known) > 0
    columns = {
        "bytes": mean(comms.bytes.astype(float), ranks, total(comms.bytes < 0) == 0),
        "comm_ns": mean(comms.duration_ns, ranks, events > 0),
        "exposed_comm_ns": mean(exposed, exposed_ranks, total(run.comm_known) > 0),
        "exposed_wait_ns": mean(exposed_wait, exposed_ranks, has_split),
        "exposed_transfer_ns": mean(exposed * waits.matched - exposed_wait, exposed_ranks, has_split),
        "wait_ns": mean(wait, ranks, has_matches),
        "transfer_ns": mean((comms.duration_ns - wait) * waits.matched, ranks, has_matches),
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [
        {
            "count": int(calls) if calls.is_integer() else calls,
            **{k: None if v < 0 else v for k, v in zip(columns, row, strict=True)},
        }
        for calls, row in zip((events / np.maximum(ranks, 1)).tolist(), rows, strict=True)
    ]


def op_rows(joined: Joined) -> list[Op]:
    """Here `comm_ns` and `exposed_comm_ns` are unions: operations that run at once each count the shared time."""
    run, totals, op = joined.run, joined.run.tables.ops, joined.run.tables.comms.op.astype(np.int64)
    traffic, rates = (
        mean_traffic(joined, op, len(OPS), run.comm_ranks, run.exposed_ranks),
        bandwidths(joined, op, len(OPS)),
    )
    comm = sum_by(totals.op, totals.comm_ns, len(OPS))
    exposed = sum_by(totals.op, totals.exposed_ns * run.has_exposure[totals.timeline], len(OPS))
    rows = []
    for index in distinct(totals.op).tolist():
        traffic[index]["comm_ns"] = round(int(comm[index]) / max(run.comm_ranks, 1))
        if traffic[index]["exposed_comm_ns"] is not None:
            traffic[index]["exposed_comm_ns"] = round(int(exposed[index]) / run.exposed_ranks)
        rows.append(Op(op=OPS[index], **traffic[index], **rates[index]))
    return sorted(rows, key=_most_exposed_first)


def _most_exposed_first(row: Op) -> tuple[int, int]:
    return -(row.exposed_comm_ns or 0), -(row.comm_ns or 0)


def _group_sizes(joined: Joined) -> Array:
    """By communication event. A send is a meeting of two, whatever its group's size."""
    listed = np.where(joined.matching.group >= 0, joined.matching.membership.sizes[joined.matching.group], NONE)
    return np.where(listed >= 0, listed, joined.meetings.size[joined.waits.meeting])


def group_rows(joined: Joined) -> list[GroupOp]:
    run, comms = joined.run, joined.run.tables.comms
    ids, count = group_ids(joined.groups.codes, comms.op)
    first, ranks = first_by(ids, count), count_distinct_by(ids, run.comm_member, count)
    known = run.comm_known
    exposed_ranks = ranks if known.all() else count_distinct_by(ids[known], run.comm_member[known], count)
    algorithms: list[list[str]] = [[] for _ in range(count)]
    named = np.flatnonzero(comms.algorithm.codes >= 0)
    for row in named[first_by(*group_ids(ids[named], comms.algorithm.codes[named]))]:
        algorithms[ids[row]].append(str(comms.algorithm.at(row)))
    sizes = max_by(ids, _group_sizes(joined), count)
    traffic, rates = mean_traffic(joined, ids, count, ranks, exposed_ranks), bandwidths(joined, ids, count)
    rows = [
        GroupOp(
            op=OPS[comms.op[row]],
            group=joined.groups.at(row),
            role=joined.roles.at(row),
            size=optional(sizes[index]),
            algorithms=sorted(algorithms[index]),
            **traffic[index],
            **rates[index],
        )
        for index, row in enumerate(first.tolist())
    ]
    return sorted(rows, key=lambda row: (*_most_exposed_first(row), row.group or "", row.op))


def _traffic_groups(joined: Joined) -> Labels:
    """Groups by name; or if they are many, by role or size, which also stay the same from run to run."""
    groups = joined.groups.compact()
    if len(groups.values) <= _MOST_GROUPS_BY_NAME:
        return groups
    size = _group_sizes(joined)
    ids, count = group_ids(size)
    by_size = Labels.of(f"groups of {n}" if n > 0 else None for n in size[first_by(ids, count)].tolist())[ids]
    return joined.roles.rename(lambda role: f"{role} groups").otherwise(by_size)


def step_traffic(joined: Joined) -> list[StepTraffic]:
    run, op, groups = joined.run, joined.run.tables.comms.op, _traffic_groups(joined)
    ids, count = group_ids(run.comm_slot, op, groups.codes)
    first = first_by(ids, count)
    slot, segments = run.comm_slot[first], run.tables.segments
    ranks, exposed_ranks = (
        count_by(run.segment_slot[chosen & (run.segment_slot >= 0)], run.slots + 1)[slot]
        for chosen in (run.has_comm[segments.timeline], run.segment_known)
    )
    rows = [
        StepTraffic(step_index=int(run.comm_slot[row]), op=OPS[op[row]], group=groups.at(row), **traffic)
        for row, traffic in zip(first.tolist(), mean_traffic(joined, ids, count, ranks, exposed_ranks), strict=True)
        if run.comm_slot[row] >= 0
    ]
    return sorted(rows, key=lambda row: (row.step_index, row.op, row.group or ""))
