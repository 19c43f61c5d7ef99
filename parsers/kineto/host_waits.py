"""Where a host thread waits for its peers. That time is no compute, whatever operator it is spent in."""

import re
import shlex
from enum import IntEnum, auto
from functools import lru_cache

import numpy as np

from commscope.columnar.groupby import Array, count_by, gather, group_ids, last_at_or_before, sum_by
from commscope.columnar.intervals import Axis, Cover, enclosing
from commscope.model.codes import NoteCode
from commscope.model.events import Events
from commscope.model.kernels.spelling import spelled_like_collective
from commscope.model.notes import Note, noted
from commscope.model.vocabulary import BARRIER, COMM, UNKNOWN_OP, operation
from commscope.parsers.common.limits import NAME_CHARACTERS_IN_NOTE
from commscope.parsers.kineto.owners import Owners
from commscope.parsers.trace_json import fields
from commscope.parsers.trace_json.spans import Rows, Site, Spans
from commscope.result.units import shorten

_C10D = re.compile(r"_?c10d(_functional\w*)?::")
_OTHER_OPERATOR = re.compile(r"(?!aten::)\w+::\w+")
_LEAST_WAIT_NS = 1_000_000  # Python's dispatch, or a wait for work that is done already, takes far less
_MOST_WAKE_NS = 2_000_000  # a thread that waits for gloo may need a turn on a core to go on
_MOST_CHANCE = 0.001  # that an operator goes on just after these collectives end, if it did not wait for them
_COSTLY = 0.02  # of the window
_INFERRED = (
    "Operators stood still until a collective ended, with no recorded wait. Only the operators inside them count as "
    "compute."
)


class _Role(IntEnum):
    PLAIN = 0
    WAIT = auto()
    CALL = auto()  # to a collective of torch.distributed
    OTHER_COLLECTIVE = auto()  # an operator with a transport of its own, such as an all-reduce through shared memory


@lru_cache(maxsize=4096)
def _role(name: str) -> _Role:
    if _C10D.match(name):
        return _Role.WAIT if "wait" in name else _Role.PLAIN if operation(name) == UNKNOWN_OP else _Role.CALL
    is_collective = _OTHER_OPERATOR.fullmatch(name) and spelled_like_collective(name) not in (None, UNKNOWN_OP)
    return _Role.OTHER_COLLECTIVE if is_collective else _Role.PLAIN


def _is_host_span(site: Site) -> bool:
    return site.ph == "X" and (site.cat in fields.OPERATORS or site.cat in fields.ANNOTATIONS)


def _with_roles(spans: Spans) -> Rows:
    return spans.where(lambda site: _role(site.name) and _is_host_span(site))


def _holds(spans: Spans, rows: Rows, threads: Array, times: Array) -> Array:
    """Which rows hold one of these instants on their own thread."""
    if not len(times):
        return np.zeros(len(rows), bool)
    last = last_at_or_before(threads, times, spans.threads(rows), rows.end_ns - 1)
    holds: Array = (last >= 0) & (times[last] >= rows.start_ns)
    return holds


def holds_a_wait(spans: Spans, operators: Rows, is_comm: Array, owners: Owners, notes: list[Note]) -> Array:
    """Which of these operators communicate or wait, as those of a tensor subclass such as DTensor do."""
    comm = operators.take(is_comm)
    calls = Rows.concat([_with_roles(spans), comm])
    waiting = _holds(spans, operators, spans.threads(calls), calls.start_ns + 1)
    # `Work.wait()` leaves no span.
    long = operators.take(~waiting & ~is_comm & (operators.duration_ns >= _LEAST_WAIT_NS))
    threads, times = _unrecorded_waits(spans, long, comm, owners)
    notes.append(noted(NoteCode.INFERRED_WAITS, _INFERRED, len(times)))
    return waiting | _holds(spans, operators, threads, times)


def _unrecorded_waits(spans: Spans, operators: Rows, comm: Rows, owners: Owners) -> tuple[Array, Array]:
    """An instant in each, and its thread: an operator calls nothing for long, and goes on once a collective ends."""
    found = enclosing(owners.of(operators), operators.start_ns, operators.end_ns, owners.of(comm), comm.end_ns)
    holder, comm = operators.take(found[found >= 0]), comm.take(found >= 0)
    thread, ended = spans.threads(holder), comm.end_ns
    if not len(holder):
        return thread, ended
    inner = spans.where(_is_host_span)
    inner = inner.take(Cover.of(holder.start_ns, holder.end_ns).within(inner.start_ns, inner.start_ns + 1) > 0)
    lanes, times = np.tile(spans.threads(inner), 2), np.concatenate([inner.start_ns, inner.end_ns])
    before, after = last_at_or_before(lanes, times, thread, ended), last_at_or_before(lanes, -times, thread, -ended)
    still, wake = ended - times[before], times[after] - ended
    # An operator that computes ends with that. One that waited has its work still to call.
    could = (after < len(inner)) & (times[after] < holder.end_ns) & (still + wake >= _LEAST_WAIT_NS)
    did = could & (wake < np.minimum(still, _MOST_WAKE_NS)) & (comm.start_ns < ended - still // 2)
    same, count = group_ids(holder.site)
    chance = sum_by(same[did], np.log((wake[did] + 1) / (still + wake)[did]), count)
    mostly = 2 * count_by(same[did], count) > count_by(same[could], count)
    sure = did & (mostly & (chance < np.log(_MOST_CHANCE)))[same]
    return thread[sure], ended[sure]


def unseen_on_cpu(spans: Spans, work: Events, owner: Array, owners: Owners) -> Note:
    """Waits and collectives of a CPU run that no recorded transfer accounts for."""
    rows = _with_roles(spans)
    role = spans.numbers(rows, lambda site: _role(site.name))
    calls = rows.take(role == _Role.CALL)
    rows = rows.take((role == _Role.OTHER_COLLECTIVE) | ((role == _Role.WAIT) & (rows.duration_ns >= _LEAST_WAIT_NS)))
    rows = rows.take(~_holds(spans, rows, spans.threads(calls), calls.start_ns))
    comm = work.kind == COMM
    running = last_at_or_before(owner[comm], -work.end_ns[comm], owners.of(rows), -rows.start_ns - 1)
    rows = rows.take(gather(work.start_ns[comm], running, rows.end_ns) >= rows.end_ns)
    name = _costly_name(spans, rows, work, owner, owners)
    message = (
        f"The host spends time in {name}, for which no transfer was recorded, so that counts as idle. "
        f"If it is communication, give --comm {shlex.quote(re.escape(name.rstrip('…')))}."
    )
    return noted(NoteCode.UNSEEN_WAITS, message, len(rows) * bool(name))


def unseen_beside_device(spans: Spans, work: Events, owner: Array, owners: Owners) -> Note:
    """gloo's collectives in a job whose kernels communicate too. A broadcast is left out: servers idle in one."""
    rows = spans.where(lambda s: _is_host_span(s) and s.name.startswith("gloo:") and operation(s.name) <= BARRIER)
    name = _costly_name(spans, rows, work, owner, owners)
    message = f"The device stands still during the host's {name}. That counts as idle, not as exposed communication."
    return noted(NoteCode.UNSEEN_WAITS, message, len(rows) * bool(name))


def _costly_name(spans: Spans, rows: Rows, work: Events, owner: Array, owners: Owners) -> str:
    """If no work runs beside these rows for a good part of the window, the name with the most such time."""
    rows = rows.take(np.isin(owners.of(rows), owner)) if len(rows) else rows
    if not len(rows):
        return ""
    lanes, count = group_ids(np.concatenate([owner, owners.of(rows)]))
    own, lanes = lanes[: len(work)], lanes[len(work) :]
    axis = Axis.of(own, work.start_ns, work.end_ns, count)
    alone = axis.cover(lanes, rows.start_ns, rows.end_ns) - axis.cover(own, work.start_ns, work.end_ns)
    if (alone.ends - alone.starts).sum() <= _COSTLY * (axis.ends - axis.begins).sum():
        return ""
    names = spans.labels(rows, lambda site: site.name)
    alone_ns = alone.within(axis.clip(lanes, rows.start_ns), axis.clip(lanes, rows.end_ns))
    costliest = int(np.argmax(sum_by(names.codes, alone_ns, len(names.values))))
    return shorten(names.values[costliest], NAME_CHARACTERS_IN_NOTE)
