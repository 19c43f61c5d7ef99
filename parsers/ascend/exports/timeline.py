"""trace_view.json and msprof_*.json."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from commscope.base.errors import InputError, NotATrace
from commscope.columnar.columns import Labels
from commscope.columnar.groupby import NONE, Array, distinct, gather, group_ids, lookup, max_by, sum_by
from commscope.columnar.intervals import enclosing
from commscope.model.codes import NoteCode
from commscope.model.events import Events
from commscope.model.notes import Note, noted
from commscope.model.step_markers import may_mark_steps
from commscope.model.vocabulary import COMPUTE
from commscope.options.read_options import ReadOptions
from commscope.parsers.ascend.common.host import Host, HostCalls, Launches, copy_direction
from commscope.parsers.ascend.common.operations import group_id, stated_text
from commscope.parsers.ascend.common.recording import Recording, Totals
from commscope.parsers.ascend.common.work import is_nameless
from commscope.parsers.ascend.exports.lanes import Lane, Lanes
from commscope.parsers.common.json_numbers import small_number, whole_number
from commscope.parsers.io.bytestream import ByteStream
from commscope.parsers.io.sources import File
from commscope.parsers.trace_json import fields
from commscope.parsers.trace_json.collector import Collector, join_parts
from commscope.parsers.trace_json.container import read_spans
from commscope.parsers.trace_json.scanner import Scanner
from commscope.parsers.trace_json.spans import Rows, Site, Spans

_VENDOR_LANES = ("Computing", "Communication", "Communication(Not Overlapped)")


def load_timeline(slices: Sequence[File], options: ReadOptions) -> tuple[Spans, list[Note]]:
    parts, notes = [], []
    for file in slices:
        try:
            spans, own_notes = read_spans(file, options.jobs)
        except NotATrace as error:
            if len(slices) == 1 or "no timed events" not in error.cause:
                raise InputError(error.source, error.cause) from None
            # A slice may hold only counters, flows, or the names of the other slices' lanes.
            spans, own_notes = join_parts([Collector().collect(Scanner(ByteStream(file.path), 0, None))], {}), []
        parts.append(spans)
        notes += own_notes
    return (parts[0] if len(parts) == 1 else _join(parts)), notes


def _join(parts: Sequence[Spans]) -> Spans:
    sites: list[Site] = []
    args: list[dict[str, Any]] = []
    tables = []
    for part in parts:
        rows = part.rows
        tables.append(
            rows.replace(site=rows.site + len(sites), args=np.where(rows.args < 0, NONE, rows.args + len(args)))
        )
        sites += part.sites
        args += part.args
    joined = Spans(Rows.concat(tables), sites, args)
    for part in parts:
        joined.process_names.update(part.process_names)
        joined.process_labels.update(part.process_labels)
        joined.thread_names.update(part.thread_names)
    return joined


def read_timeline(spans: Spans, notes: list[Note], options: ReadOptions) -> Recording:
    timeline = _Timeline(spans)
    operations = timeline.rows(Lane.OPERATIONS)
    tasks, types = timeline.task_rows(operations)
    return Recording(
        operations=timeline.operations(operations),
        tasks=timeline.tasks(tasks),
        task_types=types,
        host_spans=timeline.host.spans(),
        totals=timeline.vendor_totals(),
        notes=[*notes, timeline.missing_iterations()],
    )


def _iteration_number(name: str) -> int:
    number = small_number(name.removeprefix("Iteration "))
    return NONE if number is None else number


class _Timeline:
    def __init__(self, spans: Spans) -> None:
        self._spans, self._lanes = spans, Lanes(spans)
        self._lane = self._lanes.of_site[spans.rows.site]
        self._names = Labels.of(site.name for site in spans.sites)
        self._tids = Labels.of(str(site.tid) for site in spans.sites)
        self._threads = Labels.of(repr((site.pid, site.tid)) for site in spans.sites).codes
        self._flow_starts = spans.where(lambda site: site.ph == "s")
        self._flow_ends = spans.where(lambda site: site.ph == "f")
        calls = Rows.concat([self.rows(Lane.FRAMEWORK), self.rows(Lane.CANN)])
        is_operator = spans.numbers(calls, lambda site: site.cat in fields.OPERATORS) > 0
        self.host = Host(
            HostCalls(self._names[calls.site], calls.start_ns, calls.duration_ns, self._tids[calls.site], is_operator)
        )

    def rows(self, lane: Lane) -> Rows:
        return self._spans.rows.take(np.flatnonzero(self._lane == lane))

    def task_rows(self, operations: Rows) -> tuple[Rows, Labels]:
        """With their types, and without the parts of operations, whose names and types differ between releases.

        A part is drawn again on a plane of its operation, or else has no kernel's name and was launched with it.
        """
        tasks, inner = self.rows(Lane.TASKS), self.rows(Lane.SUB_TASKS)
        types = self._spans.arg_labels(tasks, lambda args: stated_text(args.get("Task Type")))
        nameless = is_nameless(self._names[tasks.site].compact(), types)
        twin = lookup((self._devices(inner), inner.start_ns), (self._devices(tasks), tasks.start_ns))
        is_part = (twin >= 0) & (nameless | (gather(inner.duration_ns, twin) == tasks.duration_ns))
        is_part |= nameless & np.isin(tasks.link, operations.link[operations.link >= 0])
        return tasks.take(~is_part), types[~is_part]

    def _devices(self, rows: Rows) -> Array:
        return self._spans.numbers(rows, self._lanes.device)

    def _steps(self, rows: Rows) -> Array | None:
        """A graph's iterations, which are in the device's time. The framework's own markers come first."""
        iterations = self.rows(Lane.ITERATIONS)
        if not len(iterations) or any(may_mark_steps(name, None) for name in self._names.values):
            return None
        # Each model counts from 1, and one that only initialises the weights is short.
        device, (model, models) = self._devices(iterations), group_ids(self._threads[iterations.site])
        times, (device_ids, devices) = sum_by(model, iterations.duration_ns, models)[model], group_ids(device)
        chosen = times == max_by(device_ids, times, devices)[device_ids]
        main = iterations.take(chosen)
        number = self._names[main.site].compact().map(_iteration_number)
        found = enclosing(device[chosen], main.start_ns, main.end_ns, self._devices(rows), rows.start_ns)
        return gather(number, found)

    def missing_iterations(self) -> Note:
        """Each is exported on request, to a file of its own."""
        iterations = self.rows(Lane.ITERATIONS)
        numbers = distinct(self._names[iterations.site].compact().map(_iteration_number))
        missing = numbers[-1] - numbers[0] + 1 - len(numbers) if len(numbers) and numbers[0] >= 0 else 0
        message = "Iterations between those exported are missing, and their time shows as idle. Export all of them."
        return noted(NoteCode.MISSING_KERNELS, message, missing)

    def _launches(self, rows: Rows) -> Launches:
        starts, ends = self._flow_starts, self._flow_ends
        end = lookup((self._threads[ends.site], ends.start_ns), (self._threads[rows.site], rows.start_ns))
        start = np.where(end >= 0, lookup((starts.link,), (gather(ends.link, end),)), NONE)
        calls = self.rows(Lane.CANN)
        calls = calls.take(calls.link >= 0)
        call = lookup((calls.link,), (rows.link,))
        launch_ns = gather(starts.start_ns, start, gather(calls.start_ns, call))
        thread = self._tids[starts.site].gather(start).otherwise(self._tids[calls.site].gather(call))
        return Launches(thread, launch_ns, gather(calls.end_ns, call))

    def _events(self, rows: Rows, launches: Launches) -> Events:
        return Events.make(
            len(rows),
            timeline=self._devices(rows),
            step=self._steps(rows),
            name=self._names[rows.site].compact(),
            start_ns=rows.start_ns,
            duration_ns=rows.duration_ns,
            **launches.columns(),
        )

    def operations(self, rows: Rows) -> Events:
        spans, launches = self._spans, self._launches(rows)
        return self._events(rows, launches).replace(
            group=spans.labels(rows, self._lanes.communicator).rename(group_id),
            group_size=spans.arg_numbers(rows, lambda args: small_number(args.get("rank_size")) or None),
            bytes=spans.arg_numbers(rows, lambda args: fields.buffer_bytes(args.get("count"), args.get("data_type"))),
            algorithm=spans.arg_labels(rows, lambda args: stated_text(args.get("alg_type"))),
            annotation=self.host.launching_ranges(launches),
        )

    def tasks(self, rows: Rows) -> Events:
        spans, launches = self._spans, self._launches(rows)
        events = self._events(rows, launches)
        direction = spans.arg_numbers(rows, lambda args: copy_direction(str(args.get("operation"))))
        return events.replace(
            kind=np.full(len(rows), COMPUTE, np.int8),
            stream=spans.labels(rows, self._stream),
            bytes=spans.arg_numbers(rows, lambda args: whole_number(args.get("size(B)"))),
            direction=np.where(direction >= 0, direction, self.host.copy_directions(launches)),
        )

    def _stream(self, site: Site) -> str:
        return self._spans.thread_names.get((site.pid, site.tid), str(site.tid)).removeprefix("Stream ")

    def vendor_totals(self) -> dict[int, Totals]:
        rows = self.rows(Lane.VENDOR_TOTALS)
        device, names = self._devices(rows), self._names[rows.site].compact()
        lanes = [names.test(name.__eq__) for name in _VENDOR_LANES]
        totals = {
            number: Totals(*(int(rows.duration_ns[lane & (device == number)].sum()) for lane in lanes))
            for number in np.unique(device).tolist()
        }
        # All work is compute or exposed, so with neither the vendor's rows were lost.
        return {number: own for number, own in totals.items() if own.compute_ns or own.exposed_comm_ns}
