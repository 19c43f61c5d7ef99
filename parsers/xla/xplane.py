"""An XPlane profile, as the Spans that its JSON would give if that held everything.

A plane is a device or the host, a line is a stream or a thread, and stats are args. Names are kept once for each plane.
"""

import re
from pathlib import Path

import numpy as np
from msgspec import Struct

from commscope.base.errors import InputError
from commscope.base.text import decode_field
from commscope.columnar.columns import Labels
from commscope.columnar.groupby import NONE, Array, gather, lookup
from commscope.model.codes import NoteCode
from commscope.model.notes import Note, noted
from commscope.parsers.common.limits import LATEST_STAMP_NS
from commscope.parsers.io.bytestream import ByteStream
from commscope.parsers.io.protobuf import LENGTH, VARINT, Messages, Records, in_batches
from commscope.parsers.io.slices import distinct_slices
from commscope.parsers.span_builder import NUMBER, TEXT, Arguments, Texts, Timed, build_spans
from commscope.parsers.trace_json.scanner import Id
from commscope.parsers.trace_json.spans import Spans
from commscope.parsers.xla import hlo
from commscope.parsers.xla.devices import DEVICE, LINES
from commscope.parsers.xla.host import HOST_PROCESS
from commscope.parsers.xla.jax_folder import UNCAPPED

MOST_PLANE_BYTES = 2 << 30  # protobuf's own limit on a whole file

# The numbers of the fields, as xplane.proto has them.
_ID, _NAME = 1, 2  # of a plane, a line and metadata. In an event or a stat, the id is that of its metadata
_PLANES, _ERRORS, _WARNINGS, _HOSTS = 1, 2, 3, 4
_LINES, _EVENT_METADATA, _STAT_METADATA, _PLANE_STATS = 3, 4, 5, 6
_LINE_TIME_NS, _EVENTS, _LINE_DISPLAY_NAME = 3, 4, 11
_OFFSET_PS, _DURATION_PS, _STATS, _OCCURRENCES = 2, 3, 4, 5
_DISPLAY_NAME, _METADATA_STATS = 4, 5
_UNSIGNED, _SIGNED, _STRING, _REFERENCE = 3, 4, 5, 7
_MAP_KEY, _MAP_VALUE = 1, 2

_START = "profile_start_time"
_STATS_READ = (
    *("correlation_id", "hlo_category", "hlo_op", "step_num", "device_ordinal", _START),
    *("name", "tf_op", "kernel_details", "memcpy_details"),
)
_DAMAGED = "is an XPlane profile that is damaged or cut short; copy or record it again"


def read_xplane(path: Path, label: str) -> tuple[Spans, list[Note]]:
    stream, space = ByteStream(path, label), _Space(label)
    if not re.search(rb"/host:|/device:|Task Environment", stream.head()):
        raise InputError(label, "is not an XPlane profile, or is empty; give the one that the profiler wrote")
    too_long = InputError(
        label, f"has a plane of more than {MOST_PLANE_BYTES >> 20} MB, which is the limit; record less"
    )
    records = Records(stream.raw_blocks(), (_PLANES, _ERRORS, _WARNINGS, _HOSTS), MOST_PLANE_BYTES, too_long)
    for batch in records:
        space.read(batch)
    if records.cut_short or stream.cut_short:
        raise InputError(label, _DAMAGED)
    return space.spans()


class _Names(Struct, frozen=True):
    """A plane's stat metadata."""

    ids: Array
    codes: Array

    def of(self, ids: Array) -> Array:
        return gather(self.codes, lookup((self.ids,), (ids,)))


class _Plane(Struct, frozen=True):
    name: str
    stat_names: _Names
    metadata_ids: Array
    event_names: Labels  # by row of the metadata, as are the stats in `shared`
    shared: Arguments


class _Space:
    def __init__(self, label: str) -> None:
        self._label, self._texts = label, Texts()
        self._arguments = Arguments(self._texts)
        self._parts: list[Timed] = []
        self._lanes: list[tuple[Id, Id]] = []
        self._thread_names: dict[tuple[Id, Id], str] = {}
        self._hosts: set[str] = set()
        self._rows = self._untimed = self._origin_ns = 0
        self._planes: dict[Id, str] = {}

    def _whole(self, messages: Messages) -> Messages:
        if messages.broken.any():
            raise InputError(self._label, _DAMAGED)
        return messages

    def read(self, batch: Messages) -> None:
        _, begins, ends = batch.all_of(_HOSTS, LENGTH)
        self._hosts |= {decode_field(name) for name in distinct_slices(batch.data, begins, ends)[1]}
        for begin, end in zip(*batch.all_of(_PLANES, LENGTH)[1:], strict=True):
            self._read_plane(self._whole(Messages(batch.data, np.array([begin]), np.array([end]))))

    def _map(self, plane: Messages, field: int) -> tuple[Array, Messages]:
        entries = self._whole(plane.children(field)[1])
        return entries.number(_MAP_KEY), self._whole(entries.child(_MAP_VALUE))

    def _read_plane(self, plane: Messages) -> None:
        name = self._planes[len(self._planes)] = plane.text(_NAME).at(0) or ""
        ids, stat_metadata = self._map(plane, _STAT_METADATA)
        names, own = _Names(ids, self._texts.codes(stat_metadata.text(_NAME))), Arguments(self._texts)
        self._read_stats(plane, _PLANE_STATS, np.zeros(1, int), names, own)
        self._origin_ns = int(own.numbers(_START, np.zeros(1, int), self._origin_ns)[0])
        if not (name.endswith(HOST_PROCESS) or DEVICE.search(name)):
            return
        ids, metadata = self._map(plane, _EVENT_METADATA)
        long_names, shared = metadata.text(_NAME), Arguments(self._texts)
        event_names = metadata.text(_DISPLAY_NAME).rename(lambda text: text or None)
        event_names = event_names.otherwise(long_names).rename(hlo.short_name)
        rows = np.arange(len(ids))
        shared.add_labels("hlo_op", rows, long_names.rename(hlo.opcode))
        shared.add_numbers("bytes", rows, long_names.map(hlo.buffer_bytes))
        shared.add_numbers("Group size", rows, long_names.map(hlo.group_size))
        self._read_stats(metadata, _METADATA_STATS, rows, names, shared)
        for begin, end in zip(*plane.all_of(_LINES, LENGTH)[1:], strict=True):
            self._read_line(plane.data, int(begin), int(end), _Plane(name, names, ids, event_names, shared))

    def _read_stats(self, holders: Messages, field: int, rows: Array, names: _Names, into: Arguments) -> None:
        holder, stats = holders.children(field, rows >= 0)
        name = names.of(self._whole(stats).number(_ID))
        wanted = np.flatnonzero(self._texts.among(name, _STATS_READ))
        referred = np.where(stats.has(_REFERENCE, VARINT)[wanted], names.of(stats.number(_REFERENCE)[wanted]), NONE)
        text = np.maximum(referred, self._texts.codes(stats.text(_STRING, wanted)))
        number = stats.number(_SIGNED, stats.number(_UNSIGNED, NONE))[wanted]
        forms = np.select([text >= 0, number >= 0], [TEXT, NUMBER], NONE)
        into.add_named(name[wanted], rows[holder[wanted]], forms, np.maximum(text, number))

    def _read_line(self, data: bytes, begin: int, end: int, plane: _Plane) -> None:
        name, origin_ns, parts = "", 0, []
        for line in in_batches(data, begin, end):
            name = line.text(_LINE_DISPLAY_NAME).at(0) or name or line.text(_NAME).at(0) or ""
            origin_ns, begin = int(line.number(_LINE_TIME_NS, origin_ns)[0]), int(line.ends[0])
            if plane.name.endswith(HOST_PROCESS) or name.startswith(LINES):
                parts.append(self._read_events(self._whole(line.children(_EVENTS)[1]), plane))
        if begin != end or not 0 <= origin_ns < LATEST_STAMP_NS:
            raise InputError(self._label, _DAMAGED)
        self._parts += [part.replace(start_ns=part.start_ns + origin_ns) for part in parts]
        self._lanes.append((len(self._planes) - 1, len(self._lanes)))
        self._thread_names[self._lanes[-1]] = name

    def _read_events(self, events: Messages, plane: _Plane) -> Timed:
        metadata = lookup((plane.metadata_ids,), (events.number(_ID),))
        offset_ps, duration_ps = events.number(_OFFSET_PS), events.number(_DURATION_PS)
        timed = (metadata >= 0) & (offset_ps > -LATEST_STAMP_NS) & (offset_ps < LATEST_STAMP_NS)
        timed &= (duration_ps >= 0) & (duration_ps < LATEST_STAMP_NS)
        self._untimed += int(np.count_nonzero(~timed))
        kept = np.flatnonzero(timed & ~events.has(_OCCURRENCES, VARINT))  # those are totals, with no time
        rows = np.full(len(events), NONE)
        rows[kept] = self._rows + np.arange(len(kept))
        self._rows += len(kept)
        for name in (*_STATS_READ, "bytes", "Group size"):
            forms, values = plane.shared.column(name, metadata[kept])
            self._arguments.add(name, rows[kept][forms >= 0], forms[forms >= 0], values[forms >= 0])
        self._read_stats(events, _STATS, rows, plane.stat_names, self._arguments)
        start_ns, end_ns = ((ps[kept] + 500) // 1000 for ps in (offset_ps, offset_ps + duration_ps))
        lane, unknown = np.full(len(kept), len(self._lanes)), np.full(len(kept), NONE)
        names = (Labels.repeat(None, len(kept)), plane.event_names[metadata[kept]])
        return Timed(rows[kept], lane, *names, start_ns, end_ns - start_ns, unknown)

    def spans(self) -> tuple[Spans, list[Note]]:
        if not self._rows:
            raise InputError(self._label, "is an XPlane profile with no events; record while the job is working")
        timed, arguments = Timed.concat(self._parts), self._arguments
        scope = arguments.labels("name", timed.row).otherwise(arguments.labels("tf_op", timed.row))
        arguments.add_labels("name", timed.row, scope)
        arguments.add_labels("grid", timed.row, arguments.labels("kernel_details", timed.row).rename(_grid))
        arguments.add_numbers("bytes", timed.row, arguments.labels("memcpy_details", timed.row).map(_size))
        # Newer releases count from the start of the profile, and older ones from 1970.
        origin_ns = self._origin_ns if timed.start_ns.max() < self._origin_ns < LATEST_STAMP_NS else 0
        timed = timed.replace(start_ns=timed.start_ns + origin_ns, link=arguments.numbers("correlation_id", timed.row))
        header = {UNCAPPED: True, "host_name": min(self._hosts) if len(self._hosts) == 1 else None}
        described = {"process_names": self._planes, "thread_names": self._thread_names, "header": header}
        notes = [noted(NoteCode.DROPPED_EVENTS, "Events with no readable time were dropped.", self._untimed)]
        # A file that is cut between two planes looks whole, but profilers write the host's after the devices'.
        has_host = self._hosts or any(name.endswith(HOST_PROCESS) for name in self._planes.values())
        message = f"{Path(self._label).name} has nothing of the host, so it may be cut short and lack devices too."
        notes.append(noted(NoteCode.TRUNCATED, message, not has_host))
        return build_spans(timed, self._lanes, arguments, **described), notes


def _grid(details: str) -> str | None:
    match = re.search(r"\bgrid:(\S+)", details)
    return match[1] if match else None


def _size(details: str) -> int:
    match = re.search(r"\b(?:size|num_bytes):(\d{1,15})\b", details)
    return int(match[1]) if match else NONE
