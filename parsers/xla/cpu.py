"""JAX on the CPU. Its devices share one pool of threads, so only an operation's args tell whose it is."""

import re

import numpy as np

from commscope.columnar.groupby import NONE, Array
from commscope.model.codes import NoteCode
from commscope.model.events import Events, for_each_device
from commscope.model.notes import noted
from commscope.model.trace import Header, Timeline, Trace
from commscope.model.vocabulary import ALL_REDUCE, COMM, COMPUTE, HOST, SEND_RECV, operation
from commscope.options.read_options import ReadOptions
from commscope.parsers.common.classify_events import classify
from commscope.parsers.common.json_numbers import small_number
from commscope.parsers.common.nesting import innermost_work
from commscope.parsers.trace_json.spans import Rows, Spans
from commscope.parsers.xla.hlo import COLLECTIVE
from commscope.parsers.xla.host import HOST_PROCESS, with_steps
from commscope.parsers.xla.jax_folder import capped_note

# Under shard_map and pmap, an operation is named after JAX's primitive.
_PRIMITIVES = {"psum": ALL_REDUCE, "pmax": ALL_REDUCE, "pmin": ALL_REDUCE, "ppermute": SEND_RECV}
_CONTROL_FLOW = re.compile(r"(while|cond|conditional|call|closed_call)(\.|$)")  # its body may run on other threads
_CPU_RUN = "A CPU run of JAX: XLA's operations count as compute and communication."
_NO_DEVICES = "JAX's trace has no work on any device. Trace the accelerator too; for a CPU run, use a newer JAX."


def is_xla_cpu(spans: Spans) -> bool:
    on_host = any(name.endswith(HOST_PROCESS) for name in spans.process_names.values())
    return on_host and any("hlo_op" in args for args in spans.args)


def _collective(name: str) -> int:
    if "fusion" in name:
        return NONE
    spelled = name.replace("_", "-")
    return operation(name) if COLLECTIVE.match(spelled) else _PRIMITIVES.get(re.split(r"[-.\d]", spelled)[0], NONE)


def _events(spans: Spans, rows: Rows, **columns: Array | int) -> Events:
    return Events.make(
        len(rows),
        name=spans.labels(rows, lambda site: site.name),
        start_ns=rows.start_ns,
        duration_ns=rows.duration_ns,
        stream=spans.labels(rows, lambda site: str(site.tid)),
        **columns,
    )


def read_xla_cpu(spans: Spans, options: ReadOptions) -> Trace:
    timed = spans.where(lambda site: site.ph == "X")
    timed = timed.take(timed.duration_ns >= 0)
    device = spans.arg_numbers(timed, lambda a: small_number(a.get("device_ordinal")) if "hlo_op" in a else None)
    rows, device = timed.take(device >= 0), device[device >= 0]
    if not len(rows):
        notes = [noted(NoteCode.NO_DEVICE_WORK, _NO_DEVICES), capped_note(spans)]
        return Trace(Header("xla", [Timeline(None, coverage="none")], notes=notes), Events.make(0))
    process = spans.labels(rows, lambda site: repr(site.pid)).codes.astype(np.int64)
    devices, timeline = np.unique((process << 32) + device, return_inverse=True)
    op = spans.numbers(rows, lambda site: _collective(site.name))
    default = spans.numbers(rows, lambda site: HOST if _CONTROL_FLOW.match(site.name) else COMPUTE)
    work = classify(_events(spans, rows, timeline=timeline, op=op), options.classifier, np.where(op < 0, default, COMM))
    annotations = timed.take(spans.arg_numbers(timed, lambda args: "step_num" in args) > 0)
    markers = with_steps(_events(spans, annotations, kind=HOST), spans, annotations, work)
    markers = for_each_device(markers, np.zeros(len(markers), int), np.zeros(len(devices), int))
    timelines = [Timeline(None, device="CPU") for _ in devices]
    return Trace(
        Header("xla", timelines, notes=[noted(NoteCode.CPU_RUN, _CPU_RUN), capped_note(spans)]),
        Events.concat([innermost_work(work), markers]),
    )
