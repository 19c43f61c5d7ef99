"""The host side of an Nsight Systems export: CUDA calls, NVTX ranges, and what they say of the work they launched."""

import re
from collections.abc import Callable

import numpy as np

from commscope.columnar.columns import Columns, Labels
from commscope.columnar.groupby import NONE, Array, lookup
from commscope.columnar.intervals import enclosing
from commscope.model.events import Events
from commscope.model.host_spans import COLLECTIVE_RANGE
from commscope.model.step_markers import may_mark_steps
from commscope.model.vocabulary import ANNOTATION, CALL, HOST, OPERATOR, SPAN_KINDS, UNKNOWN_OP, operation
from commscope.parsers.common.limits import LATEST_STAMP_NS
from commscope.parsers.io.sqlite import Database

THREAD_BITS = 24  # the low bits of a globalTid; the rest are its process
_EARLIEST_STAMP_NS = -LATEST_STAMP_NS // 2  # work may precede its session; any length must stay below LATEST_NS
_RANGE_TYPES = "59, 60, 70, 71"  # push/pop and start/end, live or imported from text
_SERIAL = re.compile(r", (?:seq|op_id) = \d+.*", re.DOTALL)  # what PyTorch's emit_nvtx adds to each name
_LIBRARY_CALL = re.compile(r"nccl[A-Z]|c10d::|_c10d_functional::")
_OPERATOR = re.compile(r"aten::|autograd::|record_param_comms|nccl[A-Z]|c10d::|_c10d_functional::")


class HostSpans(Columns, frozen=True):
    name: Labels
    thread: Array
    start_ns: Array
    end_ns: Array
    correlation: Array


def has_times(start_ns: Array, end_ns: Array) -> Array:
    """Whether both are there, and leave room for the session's origin to be added."""
    low, high = np.minimum(start_ns, end_ns), np.maximum(start_ns, end_ns)
    usable: Array = (start_ns != NONE) & (end_ns != NONE) & (low > _EARLIEST_STAMP_NS) & (high < LATEST_STAMP_NS)
    return usable


def strings_of(database: Database, ids: Array) -> Labels:
    """The text behind ids of the string table, which is too large to read whole."""
    distinct, codes = np.unique(ids, return_inverse=True)
    query = f"SELECT id, CAST(value AS TEXT) FROM StringIds WHERE id IN ({', '.join(map(str, distinct.tolist()))})"
    found = dict(database.rows(query)) if "StringIds" in database.tables else {}
    return Labels.of(map(found.get, distinct.tolist())).gather(codes)


def read_calls(database: Database) -> HostSpans:
    columns = ("nameId", "globalTid", "start", "end", "correlationId")
    parts = [database.integers(f"CUPTI_ACTIVITY_KIND_{api}", *columns) for api in ("RUNTIME", "DRIVER")]
    name, *numbers = (np.concatenate(column) for column in zip(*parts, strict=True))
    calls = HostSpans(strings_of(database, name).rename(lambda text: re.sub(r"_v\d{4,}$", "", text)), *numbers)
    calls = calls.take(has_times(calls.start_ns, calls.end_ns))
    return calls.take(np.argsort(calls.start_ns, kind="stable"))


def read_ranges(database: Database) -> HostSpans:
    present = database.columns("NVTX_EVENTS")
    # The plus keeps SQLite off any index, so that both queries give their rows in one order.
    where = f"+eventType IN ({_RANGE_TYPES})" if "eventType" in present else "1"
    text_id, *numbers = database.integers("NVTX_EVENTS", "textId", "globalTid", "start", "end", where=where)
    name = strings_of(database, text_id).rename(lambda text: _SERIAL.sub("", text))
    if "text" in present:
        rows = database.connection.execute(f"SELECT CAST(text AS TEXT) FROM NVTX_EVENTS NOT INDEXED WHERE {where}")
        name = Labels.of(text and _SERIAL.sub("", text) for (text,) in rows).otherwise(name)
    ranges = HostSpans(name, numbers[0], numbers[1], numbers[2], np.full(len(name), NONE))
    return ranges.take(
        has_times(ranges.start_ns, ranges.end_ns) & (ranges.end_ns >= ranges.start_ns) & (name.codes >= 0)
    )


def launch_calls(calls: HostSpans, process: Array, correlation: Array) -> Array:
    """The call that launched each piece of work, or NONE. Correlation ids repeat across processes."""
    call = lookup((calls.thread >> THREAD_BITS, calls.correlation), (process, correlation))
    return np.where(correlation > 0, call, NONE)


def thread_names(thread: Array) -> Labels:
    return numbered(np.where(thread == NONE, NONE, thread % (1 << THREAD_BITS)), "thread {}")


def describe_launches(events: Events, thread: Array, ranges: HostSpans) -> Events:
    """The operation and annotation of the events that have a thread, from the ranges around their launches."""
    asked = np.flatnonzero(thread != NONE)

    def innermost(is_wanted: Callable[[str], object]) -> Labels:
        wanted, found = ranges.take(ranges.name.test(is_wanted)), np.full(len(events), NONE)
        found[asked] = enclosing(wanted.thread, wanted.start_ns, wanted.end_ns, thread[asked], events.launch_ns[asked])
        return wanted.name.gather(found)

    def naming(pattern: re.Pattern[str]) -> Labels:
        return innermost(lambda name: pattern.match(name) and operation(name) != UNKNOWN_OP)

    # The framework's word comes first: NCCL runs an all-to-all as sends and receives.
    op = naming(COLLECTIVE_RANGE).otherwise(naming(_LIBRARY_CALL)).compact().map(operation, dtype=np.int8)
    annotation = innermost(lambda n: not (_OPERATOR.match(n) or COLLECTIVE_RANGE.match(n) or may_mark_steps(n, None)))
    return events.replace(op=op, annotation=annotation.compact())


def context(calls: HostSpans, ranges: HostSpans) -> tuple[Events, Array]:
    """Calls and ranges as host spans, and the process of each."""
    kind = np.concatenate(
        [np.full(len(calls), CALL), np.where(ranges.name.test(_OPERATOR.match), OPERATOR, ANNOTATION)]
    )
    spans = HostSpans.concat([calls, ranges])
    kept = (spans.name.codes >= 0) & (spans.end_ns >= spans.start_ns)
    spans = spans.take(kept)
    events = Events.make(
        len(spans),
        name=spans.name.compact(),
        kind=HOST,
        start_ns=spans.start_ns,
        duration_ns=spans.end_ns - spans.start_ns,
        stream=thread_names(spans.thread),
        rule=Labels(kind[kept].astype(np.int32), SPAN_KINDS),
    )
    return events, spans.thread >> THREAD_BITS


def numbered(numbers: Array, form: str = "{}") -> Labels:
    distinct, codes = np.unique(numbers, return_inverse=True)
    return Labels.of(None if number == NONE else form.format(number) for number in distinct.tolist()).gather(codes)
