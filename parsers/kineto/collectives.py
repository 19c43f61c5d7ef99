"""What Kineto's args and host ranges say of a collective: operation, group, size and peer."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from commscope.columnar.groupby import NONE, Array, gather
from commscope.model.events import Events
from commscope.model.host_spans import COLLECTIVE_RANGE
from commscope.model.trace import Group, compact_ranks
from commscope.model.vocabulary import ALL_GATHER, ALL_TO_ALL, GATHER, RECV, SEND, UNKNOWN_OP, operation
from commscope.parsers.common.json_numbers import small_number
from commscope.parsers.common.limits import SMALL_NUMBER_LIMIT, WHOLE_NUMBER_LIMIT
from commscope.parsers.trace_json import fields
from commscope.parsers.trace_json.spans import Rows, Spans

Args = dict[str, Any]
Around = Callable[[Rows], Array]
"""Given host ranges, the innermost one around each device event's launch, or NONE."""


def describe_collectives(spans: Spans, rows: Rows, events: Events, around: Around, groups: Sequence[Group]) -> Events:
    """The kernel's own args come first, then the host's record of the call, then the annotation around it."""
    records = spans.where(lambda site: site.name == fields.COLLECTIVE_RECORD and site.cat in fields.OPERATORS)
    has_own = spans.arg_numbers(rows, lambda args: "Collective name" in args or _group_name(args) is not None) > 0
    record = around(records)
    seq = np.where(has_own, rows.seq, gather(records.seq, record))
    rows = rows.replace(args=np.where(has_own, rows.args, gather(records.args, record)))
    ranges = spans.where(lambda site: site.ph == "X" and COLLECTIVE_RANGE.match(site.name))
    in_range = around(ranges)
    annotated_op = gather(spans.numbers(ranges, lambda site: operation(site.name)), in_range)
    op = spans.arg_numbers(rows, _operation)
    size = spans.arg_numbers(rows, _buffer_bytes)
    # The range has the shape of the input, which for an all-gather is one rank's piece.
    group_sizes = {len(group.ranks) for group in groups}
    pieces = np.where(np.isin(annotated_op, (ALL_GATHER, GATHER)), max(group_sizes) if len(group_sizes) == 1 else 0, 1)
    shaped = gather(spans.arg_numbers(ranges, fields.first_input_bytes), in_range) * pieces
    size = np.where((size == NONE) & (shaped > 0), shaped, size)
    custom = spans.where(lambda site: site.cat in fields.OPERATORS and fields.CUSTOM_ALL_REDUCE.match(site.name))
    if len(custom):
        size = np.where(size == NONE, gather(spans.arg_numbers(custom, fields.first_input_bytes), around(custom)), size)
    return events.replace(
        op=np.where(op == UNKNOWN_OP, annotated_op, op),
        group=spans.arg_labels(rows, _group_name),
        group_size=spans.arg_numbers(rows, lambda args: small_number(args.get("Group size"))).astype(np.int32),
        seq=np.where((op < SEND) & (seq < WHOLE_NUMBER_LIMIT), seq, NONE),  # the two ends of a send count apart
        bytes=np.where(size == NONE, events.bytes, size),
        received_bytes=spans.arg_numbers(rows, _received_bytes),
        dtype=spans.arg_labels(rows, _dtype).otherwise(spans.arg_labels(ranges, first_input_type).gather(in_range)),
        peer=spans.arg_numbers(rows, _peer).astype(np.int32),
    )


def _operation(args: Args) -> int:
    return operation(str(args.get("Collective name", "")))


def _dtype(args: Args) -> str | None:
    return str(args["dtype"]) if args.get("dtype") else None


def first_input_type(args: Args) -> str | None:
    types = args.get("Input type")
    return str(types[0]) if isinstance(types, list) and types else None


def _group_name(args: Args) -> str | None:
    name = args.get("Process Group Name", args.get("Process Group ID"))
    return None if name in (None, "") else str(name)


def _buffer_bytes(args: Args) -> int | None:
    sizes = [fields.buffer_bytes(args.get(key), args.get("dtype")) for key in ("In msg nelems", "Out msg nelems")]
    return max((size for size in sizes if size is not None), default=None)


def _received_bytes(args: Args) -> int | None:
    return (
        fields.buffer_bytes(args.get("Out msg nelems"), args.get("dtype")) if _operation(args) == ALL_TO_ALL else None
    )


def _peer(args: Args) -> int | None:
    return small_number(args.get({SEND: "Dst Rank", RECV: "Src Rank"}.get(_operation(args), "")))


def _members(listed: Any, size: Any) -> Sequence[int]:
    """A list, or one written as text. Past 30 items it is cut to 29, `...` and the last, which a stride can fill."""
    if isinstance(listed, list):
        is_ranks = (
            set(map(type, listed)) <= {int}
            and 0 <= min(listed, default=0) <= max(listed, default=0) <= SMALL_NUMBER_LIMIT
        )
        return compact_ranks(listed) if is_ranks else ()
    ranks = [int(number) for number in re.findall(r"\d{1,9}", str(listed or ""))]
    if "..." not in str(listed):
        return compact_ranks(ranks)
    head = compact_ranks(ranks[:-1])
    filled = range(head.start, ranks[-1] + 1, head.step) if isinstance(head, range) else range(0)
    return filled if filled and filled[-1] == ranks[-1] and small_number(size) in (None, len(filled)) else ()


def _description(text: Any) -> str | None:
    return None if text in (None, "", "undefined") else str(text)


def process_groups(spans: Spans, pg_config: Any) -> list[Group]:
    """From the header, and from the kernels for groups that it leaves out."""
    groups: dict[str, Group] = {}
    for entry in pg_config if isinstance(pg_config, list) else ():
        if isinstance(entry, dict) and (name := entry.get("pg_name", entry.get("uid"))) is not None:
            members = _members(entry.get("ranks"), entry.get("pg_size"))
            if entry.get("ranks") == [] and (size := small_number(entry.get("pg_size"))):
                members = range(size)  # how some releases list the default group
            groups[str(name)] = Group(str(name), members, _description(entry.get("pg_desc")))
    for args in spans.args:
        if (name := _group_name(args)) is not None and not (name in groups and groups[name].ranks):
            members = _members(args.get("Process Group Ranks"), args.get("Group size"))
            groups[name] = Group(name, members, _description(args.get("Process Group Description")))
    return list(groups.values())
