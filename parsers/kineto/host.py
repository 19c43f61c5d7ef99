"""The host side of a PyTorch timeline: its spans, and how they are tied to each other and to the device's work."""

import numpy as np

from commscope.columnar.columns import Labels, constant
from commscope.columnar.groupby import NONE, Array, gather, group_ids, last_at_or_before, lookup, max_by
from commscope.columnar.intervals import enclosing
from commscope.model.codes import NoteCode
from commscope.model.events import Events
from commscope.model.host_spans import ACCUMULATE_GRAD, BACKWARD_NODE, COLLECTIVE_RANGE
from commscope.model.notes import Note, noted
from commscope.model.step_markers import may_mark_steps
from commscope.model.vocabulary import ANNOTATION, CALL, HOST, OPERATOR, PYTHON, SPAN_KINDS
from commscope.parsers.common.json_numbers import whole_number
from commscope.parsers.kineto.collectives import Around
from commscope.parsers.kineto.owners import Owners
from commscope.parsers.trace_json import fields
from commscope.parsers.trace_json.spans import Rows, Site, Spans

_KIND_OF_CATEGORY = {
    **dict.fromkeys(fields.ANNOTATIONS, ANNOTATION),
    **dict.fromkeys(fields.OPERATORS, OPERATOR),
    **dict.fromkeys(fields.PYTHON, PYTHON),
    **dict.fromkeys(fields.LAUNCHES, CALL),
}


def thread_names(spans: Spans, rows: Rows) -> Labels:
    return spans.labels(rows, lambda site: f"thread {site.tid}")


def host_spans(spans: Spans) -> tuple[Rows, Events]:
    """With `timeline` not yet filled."""
    rows = spans.where(lambda site: site.ph == "X" and site.cat in _KIND_OF_CATEGORY)
    rows = rows if np.all(rows.duration_ns >= 0) else rows.take(rows.duration_ns >= 0)
    return rows, Events.make(
        len(rows),
        name=spans.labels(rows, lambda site: site.name),
        kind=HOST,
        start_ns=rows.start_ns,
        duration_ns=rows.duration_ns,
        stream=thread_names(spans, rows),
        rule=spans.labels(rows, lambda site: SPAN_KINDS[_KIND_OF_CATEGORY[site.cat]]),
        bytes=_gradient_bytes(spans, rows),
        **_forward_operators(spans, rows),
    )


def _gradient_bytes(spans: Spans, rows: Rows) -> Array:
    at = np.flatnonzero(spans.numbers(rows, lambda site: site.name == ACCUMULATE_GRAD))
    sizes = spans.arg_numbers(rows.take(at), fields.first_input_bytes)
    if np.all(sizes == NONE):
        return constant(NONE, len(rows))
    found = np.full(len(rows), NONE)
    found[at] = sizes
    return found


def _forward_operators(spans: Spans, rows: Rows) -> dict[str, Array | Labels]:
    """A flow leads from each forward operator into the backward node that it made."""
    starts = spans.where(lambda site: site.ph == "s" and site.cat == fields.FORWARD_FLOW)
    ends = spans.where(lambda site: site.ph == "f" and site.cat == fields.FORWARD_FLOW)
    if not len(ends):
        return {}
    at = np.flatnonzero(spans.numbers(rows, lambda site: site.name.startswith(BACKWARD_NODE)))
    nodes = rows.take(at)
    node = enclosing(spans.threads(nodes), nodes.start_ns, nodes.end_ns, spans.threads(ends), ends.start_ns)
    processes = Labels.of(repr(site.pid) for site in spans.sites).codes
    start = lookup((processes[starts.site], starts.link), (processes[ends.site], ends.link))
    forward = np.full(len(rows), NONE, np.int32)
    forward[at[node[node >= 0]]] = start[node >= 0]
    return {"forward_ns": gather(starts.start_ns, forward), "thread": thread_names(spans, starts).gather(forward)}


def recorded_waits_ns(spans: Spans, rows: Rows, owners: Owners) -> Array | None:
    """By device event: when the work ended that its stream was told to wait for. Of several, the last.

    Calls are numbered in order. So a wait holds back the first work launched on its stream after it, until the last
    work launched on the other stream before the event was recorded.
    """
    waits = spans.where(lambda site: site.cat == fields.SYNC and site.name == fields.STREAM_WAIT)
    if not len(waits):
        return None

    def numbers(of: Rows, key: str) -> Array:
        return spans.arg_numbers(of, lambda args: whole_number(args.get(key)))

    sides = ((rows, "stream"), (waits, "stream"), (waits, "wait_on_stream"))
    keys = [(owners.of(of), numbers(of, "device"), numbers(of, key)) for of, key in sides]
    stream, _ = group_ids(*map(np.concatenate, zip(*keys, strict=True)))
    own, waiting, awaited = np.split(stream, [len(rows), len(rows) + len(waits)])
    record = numbers(waits, "wait_on_cuda_event_record_corr_id")
    producer = last_at_or_before(own, rows.link, awaited, record)
    consumer = last_at_or_before(own[::-1], -rows.link[::-1], waiting, -waits.link)
    found = (producer >= 0) & (consumer >= 0) & (record >= 0)
    return max_by(len(rows) - 1 - consumer[found], rows.end_ns[producer[found]], len(rows)).clip(min=NONE)


def sourceless_waits(spans: Spans) -> list[Note]:
    """From CUDA 12.9, Kineto does not record the events that streams wait for, and writes -1 for each one's stream."""
    waits = spans.where(lambda site: site.cat == fields.SYNC and site.name == fields.STREAM_WAIT)
    if not len(waits) or np.any(spans.arg_numbers(waits, lambda args: whole_number(args.get("wait_on_stream"))) >= 0):
        return []
    message = (
        "The trace's waits between streams do not name the stream waited for, as happens from CUDA 12.9. "
        "Which work waited for which is inferred from timing."
    )
    return [noted(NoteCode.UNKNOWN_STREAM_WAITS, message, len(waits))]


def launching_ranges(spans: Spans, around: Around) -> Labels:
    """The innermost annotation or module around each launch, other than the collective's own and the step's."""

    def is_telling(site: Site) -> bool:
        if site.ph != "X" or COLLECTIVE_RANGE.match(site.name) or may_mark_steps(site.name, None):
            return False
        return site.cat in fields.ANNOTATIONS or site.name.startswith(("nn.Module: ", BACKWARD_NODE))

    ranges = spans.where(is_telling)
    return spans.labels(ranges, lambda site: site.name.removeprefix(BACKWARD_NODE)).gather(around(ranges))
