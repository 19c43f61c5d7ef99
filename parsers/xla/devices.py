"""JAX and XLA traces. The same time is drawn on several rows of a device, and only some of them are work."""

import re
from typing import Any

import numpy as np

from commscope.columnar.columns import Labels
from commscope.columnar.groupby import NONE, Array, count_by, gather, lookup
from commscope.columnar.intervals import Cover
from commscope.model.codes import NoteCode
from commscope.model.events import Events, for_each_device
from commscope.model.notes import Note, noted
from commscope.model.step_markers import may_mark_steps
from commscope.model.trace import Header, Timeline, Trace
from commscope.model.vocabulary import COMM, COMPUTE, STEP, operation
from commscope.options.read_options import ReadOptions
from commscope.parsers.common.classify_events import classify
from commscope.parsers.common.clean_events import clean_device_events
from commscope.parsers.common.json_numbers import small_number, whole_number
from commscope.parsers.common.limits import BARELY_USED
from commscope.parsers.common.nesting import ROUNDING_NS, innermost_work
from commscope.parsers.trace_json.scanner import Id
from commscope.parsers.trace_json.spans import Rows, Site, Spans
from commscope.parsers.xla.cpu import read_xla_cpu
from commscope.parsers.xla.hlo import COLLECTIVE, HALF, hlo_kind
from commscope.parsers.xla.host import HOST_PROCESS, host_name, host_spans, scopes, thread_names, with_steps
from commscope.parsers.xla.jax_folder import capped_note

DEVICE = re.compile(r"/device:(TPU|GPU):(\d{1,9})(?!.*SparseCore)")
OPS_LINE, ASYNC_LINE, STEPS_LINE, STREAM_LINE = LINES = ("XLA Ops", "Async XLA Ops", "Steps", "Stream #")
_ONLY_HALVES = (
    "Asynchronous TPU collectives show only their start and their wait, so hidden time is understated. "
    "The .xplane.pb has them whole."
)
_UNTIL_WAITED = (
    "Asynchronous TPU collectives count from their start to the end of their wait, which may overstate them."
)


def is_xla(spans: Spans) -> bool:
    return any(DEVICE.search(name) for name in spans.process_names.values())


class _Devices:
    """Those that did work. A process draws every device that it can see."""

    def __init__(self, spans: Spans, notes: list[Note]) -> None:
        self._spans = spans
        self._found = {pid: match for pid, name in spans.process_names.items() if (match := DEVICE.search(name))}
        self.pids = sorted(self._found, key=lambda pid: (self.job(pid), int(self._found[pid][2])))
        self._index = {pid: number for number, pid in enumerate(self.pids)}
        rows = self.work()
        events = count_by(self.timeline(rows), len(self.pids))
        communicates = count_by(self.timeline(rows)[_hlo(spans, rows).map(hlo_kind) == COMM], len(self.pids)) > 0
        used = (events > 0) & ((events * BARELY_USED >= events.max(initial=0)) | communicates)
        message = "Events on a device that the job only touched were left out."
        notes.append(noted(NoteCode.OTHER_DEVICE, message, int(events[~used].sum())))
        self.pids = [pid for pid, is_used in zip(self.pids, used, strict=True) if is_used]
        self._index = {pid: number for number, pid in enumerate(self.pids)}

    def job(self, pid: Id) -> str:
        """Where several hosts share a file, what stands before the names of one's processes."""
        return re.split("/(?:device|host):", self._spans.process_names.get(pid, ""))[0]

    def model(self, pid: Id) -> str:
        return self._found[pid][1]

    def line(self, site: Site) -> str:
        is_own = site.ph == "X" and site.pid in self._index
        return self._spans.thread_names.get((site.pid, site.tid), "") if is_own else ""

    def work(self) -> Rows:
        def is_work(site: Site) -> bool:
            line = self.line(site)
            return bool(line) and line.startswith(OPS_LINE if self.model(site.pid) == "TPU" else STREAM_LINE)

        return self._spans.where(is_work)

    def timeline(self, rows: Rows) -> Array:
        return self._spans.numbers(rows, lambda site: self._index[site.pid])


def _hlo(spans: Spans, rows: Rows) -> Labels:
    """What sort of operation each row is. A category such as `async-start` leaves that to the name."""

    def stated(args: dict[str, Any]) -> str | None:
        text = args.get("hlo_category", args.get("hlo_op"))
        return None if text is None or str(text).startswith("async-") else str(text)

    names = spans.labels(rows, lambda site: site.name)
    wrappers = names.rename(lambda name: name if name.startswith("async-collective") else None)
    return wrappers.otherwise(spans.arg_labels(rows, stated)).otherwise(names)


def _text(args: dict[str, Any], key: str) -> str | None:
    return str(args[key]) if args.get(key) else None


def _work(spans: Spans, rows: Rows, devices: _Devices, options: ReadOptions) -> Events:
    hlo = _hlo(spans, rows)
    kind, on_tpu = hlo.map(hlo_kind), spans.numbers(rows, lambda site: devices.model(site.pid) == "TPU") > 0
    work = Events.make(
        len(rows),
        timeline=devices.timeline(rows),
        name=spans.labels(rows, lambda site: site.name),
        start_ns=rows.start_ns,
        duration_ns=rows.duration_ns,
        stream=spans.labels(rows, devices.line),
        op=np.where(kind == COMM, hlo.map(operation), NONE),
        bytes=spans.arg_numbers(rows, lambda args: whole_number(args.get("bytes"))),
        group_size=spans.arg_numbers(rows, lambda args: small_number(args.get("Group size"))),
        grid=spans.arg_labels(rows, lambda args: _text(args, "grid")),
    )
    # On a GPU an operation's helper kernels carry its name too, so only the kernel's own name counts.
    work = classify(work, options.classifier, np.where(on_tpu, kind, COMPUTE))
    scope = spans.arg_labels(rows, lambda args: (_text(args, "name") or "").removesuffix(":") or None)
    return work.replace(annotation=scope.gather(np.where(work.kind == COMM, np.arange(len(rows)), NONE)).compact())


def _tpu_work(spans: Spans, work: Events, devices: _Devices, options: ReadOptions, notes: list[Note]) -> Events:
    """An asynchronous collective is drawn whole on a row of its own, and its two halves among the other operations."""
    whole = _work(spans, spans.where(lambda site: devices.line(site).startswith(ASYNC_LINE)), devices, options)
    whole = whole.take(whole.kind == COMM)
    negative = sum(np.count_nonzero(events.duration_ns < 0) for events in (work, whole))
    notes.append(noted(NoteCode.DROPPED_EVENTS, "Operations with a negative length were dropped.", negative))
    work, whole = innermost_work(work.take(work.duration_ns >= 0)), whole.take(whole.duration_ns >= 0)
    is_half = (work.kind == COMM) & work.name.test(HALF.search)
    repeats = np.zeros(len(work), bool)
    for timeline in np.unique(whole.timeline).tolist():
        own, halves = whole.take(whole.timeline == timeline), is_half & (work.timeline == timeline)
        covered_ns = Cover.of(own.start_ns, own.end_ns).within(work.start_ns[halves], work.end_ns[halves])
        repeats[halves] = covered_ns + ROUNDING_NS >= work.duration_ns[halves]
    alone = is_half & ~repeats & work.name.test(lambda name: COLLECTIVE.match(name) and "-start" in name)
    notes.append(noted(NoteCode.ASYNC_COLLECTIVES, _ONLY_HALVES, 0 if len(whole) else int(alone.sum())))
    notes.append(noted(NoteCode.ASYNC_COLLECTIVES, _UNTIL_WAITED, len(whole)))
    return Events.concat([work.take(~repeats), whole])


def read_xla(spans: Spans, options: ReadOptions) -> Trace:
    notes = [capped_note(spans)]
    devices = _Devices(spans, notes)
    if not devices.pids:
        return read_xla_cpu(spans, options)
    jobs = Labels.of([*map(devices.job, devices.pids), *(devices.job(site.pid) for site in spans.sites)]).codes
    job_of_device, job_of_site = np.split(jobs, [len(devices.pids)])
    names = spans.process_names
    on_host = spans.where(lambda site: site.ph == "X" and names.get(site.pid, "").endswith(HOST_PROCESS))
    on_host = on_host.take(on_host.duration_ns >= 0)
    rows = devices.work()
    work, markers = _work(spans, rows, devices, options), _device_steps(spans, devices)
    host = host_spans(spans, on_host)
    if devices.model(devices.pids[0]) == "TPU":
        work = _tpu_work(spans, work, devices, options, notes)
    else:
        launched = _with_launches(work, spans, rows, on_host, job_of_site)
        annotated = with_steps(
            host, spans, on_host, work.take(slice(0 if np.any(launched.launch_ns != NONE) else None))
        )
        # Steps that are drawn in the device's time hold work by its start, and not by its launch.
        if np.any(annotated.kind == STEP) or not len(markers):
            work, host, markers = launched, annotated, Events.make(0)
        work, cleaned = clean_device_events(work)
        notes += cleaned
    marks = (host.kind == STEP) | host.name.test(lambda name: may_mark_steps(name, options.step_marker))
    explains = ~marks & bool(np.any(work.launch_ns != NONE))  # without launches, host spans explain nothing
    marking, context = (
        for_each_device(host.take(chosen), job_of_site[on_host.site[chosen]], job_of_device)
        for chosen in (marks, explains)
    )
    timelines = [Timeline(None, host=host_name(spans), device=devices.model(pid)) for pid in devices.pids]
    return Trace(
        Header("xla", timelines, notes=notes),
        Events.concat([work, markers, marking]),
        Events.concat([context, scopes(work)]),
    )


def _with_launches(work: Events, spans: Spans, rows: Rows, on_host: Rows, job_of_site: Array) -> Events:
    calls = on_host.take(on_host.link >= 0)
    call = lookup((job_of_site[calls.site], calls.link), (job_of_site[rows.site], rows.link))
    return work.replace(
        launch_ns=gather(calls.start_ns, call),
        launch_duration_ns=gather(calls.duration_ns, call),
        thread=thread_names(spans, calls).gather(call),
    )


def _device_steps(spans: Spans, devices: _Devices) -> Events:
    steps = spans.where(lambda site: devices.line(site) == STEPS_LINE)
    return Events.make(
        len(steps),
        timeline=devices.timeline(steps),
        name=spans.labels(steps, lambda site: site.name),
        kind=STEP,
        start_ns=steps.start_ns,
        duration_ns=steps.duration_ns,
        step=spans.arg_numbers(steps, lambda args: whole_number(args.get("step_num"))),
    )
