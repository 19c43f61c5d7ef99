"""Writes one Perfetto trace of all ranks: a process for each, with its streams, steps and exposed communication.

Slices are drawn on the common clock. Their annotations hold the event table's columns, and the times on the rank's
own clock where those differ, so that reading the trace gives the table back.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as proto

from commscope.base.safe_write import replacing
from commscope.columnar.columns import Labels
from commscope.columnar.groupby import NONE, Array, count_by, first_by, group_ids, order_by, run_starts
from commscope.model import export_metadata
from commscope.model.events import COLUMNS, NUMBER_COLUMNS
from commscope.model.trace import Timeline
from commscope.model.vocabulary import HOST, KINDS, STEP
from commscope.pipeline.align import Aligned, Intervals

EXPOSED_TRACK = "Exposed communication"
_SEQUENCE = 1  # one writer, so one table of interned names
_PACKETS_AT_ONCE = 4096  # bounds the messages held in memory
_BEGIN, _END = proto.TrackEvent.TYPE_SLICE_BEGIN, proto.TrackEvent.TYPE_SLICE_END
_NEEDS_STATE = proto.TracePacket.SEQ_NEEDS_INCREMENTAL_STATE
# Many events agree on these, so each combination is built once.
_SHARED = tuple(name for name in COLUMNS if name not in (*NUMBER_COLUMNS, "name", "kind"))
_OWN = tuple(name for name in NUMBER_COLUMNS if name not in ("start_ns", "duration_ns"))
_EXPOSED, _STEPS, _DEVICE, _THREADS = range(4)  # the order of a rank's tracks


def write_perfetto(aligned: Aligned, path: str) -> None:
    with replacing(path) as scratch, scratch.open("wb") as file:
        writer = _Writer(aligned)
        for batch in writer.batches():
            file.write(batch.SerializeToString())


class _Slices(Struct, frozen=True):
    """Events, then exposed intervals, in the order of their rows."""

    times: Intervals
    section: Array
    stream: Labels

    @staticmethod
    def of(aligned: Aligned) -> _Slices:
        events, extra = aligned.trace.events, len(aligned.exposed)
        section = np.select([events.kind == STEP, events.kind == HOST], [_STEPS, _THREADS], _DEVICE)
        stream = events.stream.gather(np.where(events.kind == STEP, NONE, np.arange(len(events))))
        times = Intervals.concat([aligned.events, aligned.exposed])
        # Perfetto drops what has a negative time.
        lift = max(-int(times.start_ns.min()), 0)
        return _Slices(
            times.replace(start_ns=times.start_ns + lift, end_ns=times.end_ns + lift),
            np.concatenate([section, np.full(extra, _EXPOSED)]),
            Labels.concat([stream, Labels.repeat(None, extra)]),
        )

    def track_name(self, row: int) -> str:
        section, stream = self.section[row], self.stream.at(row)
        if section < _DEVICE:
            return EXPOSED_TRACK if section == _EXPOSED else "Steps"
        if section == _DEVICE:
            return "Device" if stream is None else stream if "stream" in stream.lower() else f"Stream {stream}"
        return "Host" if stream is None else f"Host {stream}"


def lanes_for(is_new_track: Array, starts: Array, ends: Array) -> Array:
    """For spans sorted by track, start and falling end. What nests is in lane 0, and what only overlaps in others."""
    lanes = []
    open_ends: list[int] = []
    side_lanes: list[tuple[int, int]] = []  # when each is free again
    for is_new, start, end in zip(is_new_track.tolist(), starts.tolist(), ends.tolist(), strict=True):
        if is_new:
            open_ends, side_lanes = [], []
        while open_ends and open_ends[-1] <= start:
            open_ends.pop()
        if not open_ends or end <= open_ends[-1]:
            open_ends.append(end)
            lanes.append(0)
            continue
        lane = heapq.heappop(side_lanes)[1] if side_lanes and side_lanes[0][0] <= start else len(side_lanes) + 1
        heapq.heappush(side_lanes, (end, lane))
        lanes.append(lane)
    return np.array(lanes, np.int64)


class _Writer:
    def __init__(self, aligned: Aligned) -> None:
        self._aligned, self._events, self._slices = aligned, aligned.trace.events, _Slices.of(aligned)
        self._batch = proto.Trace()
        self._interned: dict[tuple[str, str], int] = {}
        self._templates: dict[int, Any] = {}
        columns = [self._events.labels(name).codes for name in ("name", "kind", *_SHARED)]
        self._template_of = group_ids(*columns)[0]

    def batches(self) -> Iterator[Any]:
        timelines, times = self._aligned.trace.header.timelines, self._slices.times
        self._describe_run(int(times.start_ns.min()))
        order = order_by(times.timeline)
        parts = np.split(order, np.cumsum(count_by(times.timeline, len(timelines)))[:-1])
        for index, (timeline, rows) in enumerate(zip(timelines, parts, strict=True)):
            has_siblings = timeline.capture > 0 or any(other.capture for other in timelines[index + 1 : index + 2])
            self._describe_process(index, timeline, has_siblings)
            yield from self._timeline(index, rows)
        yield self._batch

    def _packet(self) -> Any:
        return self._batch.packet.add(trusted_packet_sequence_id=_SEQUENCE)

    def _describe_run(self, time_ns: int) -> None:
        packet = self._packet()
        packet.sequence_flags = proto.TracePacket.SEQ_INCREMENTAL_STATE_CLEARED
        packet.track_descriptor.uuid, packet.track_descriptor.name = 1, export_metadata.KEY
        packet = self._packet()
        packet.timestamp = time_ns
        event = packet.track_event
        event.type, event.track_uuid, event.name = proto.TrackEvent.TYPE_INSTANT, 1, "About this run"
        description = export_metadata.encode(self._aligned.trace.header, len(self._events))
        event.debug_annotations.add(name=export_metadata.KEY, string_value=description)

    def _describe_process(self, index: int, timeline: Timeline, has_siblings: bool) -> None:
        track = self._packet().track_descriptor
        track.uuid, track.child_ordering = export_metadata.first_track(index), proto.TrackDescriptor.EXPLICIT
        details = [f"capture {timeline.capture}" if has_siblings else None, timeline.host, timeline.device]
        detail = ", ".join(filter(None, details))
        track.process.pid = index + 1  # 0 is the kernel's idle process
        track.process.process_name = _utf8(f"rank {timeline.rank}" + (f" ({detail})" if detail else ""))

    def _timeline(self, index: int, rows: Array) -> Iterator[Any]:
        slices, times = self._slices, self._slices.times
        section, stream = slices.section[rows], slices.stream.codes[rows]
        order = order_by(section, stream, times.start_ns[rows], -times.end_ns[rows])
        rows, section, stream = rows[order], section[order], stream[order]
        starts, ends = times.start_ns[rows], times.end_ns[rows]
        track, count = group_ids(section, stream, lanes_for(run_starts(section, stream), starts, ends))
        parent = export_metadata.first_track(index)
        for number, row in enumerate(rows[first_by(track, count)].tolist()):
            descriptor = self._packet().track_descriptor
            descriptor.uuid, descriptor.parent_uuid, descriptor.sibling_order_rank = parent + 1 + number, parent, number
            descriptor.name = _utf8(slices.track_name(row))
        # At one instant what ends goes first, then what begins, outermost first. An empty slice ends at once.
        which, is_end = np.tile(np.arange(len(rows)), 2), np.repeat([False, True], len(rows))
        when = np.concatenate([starts, ends])
        edges = order_by(when, ~(is_end & (ends > starts)[which]), which, is_end)
        for first in range(0, len(edges), _PACKETS_AT_ONCE):
            part = edges[first : first + _PACKETS_AT_ONCE]
            begins = self._begins(rows[which[part[~is_end[part]]]])
            uuids = (parent + 1 + track[which[part]]).tolist()
            self._add_edges(when[part].tolist(), uuids, is_end[part].tolist(), begins)
            yield self._batch
            self._batch = proto.Trace()

    def _add_edges(self, times: list[int], tracks: list[int], are_ends: list[bool], begins: Iterator[Any]) -> None:
        add = self._batch.packet.add
        for time_ns, track, is_end in zip(times, tracks, are_ends, strict=True):
            template, numbers, flow = (None, (), NONE) if is_end else next(begins)
            packet = add(timestamp=time_ns, trusted_packet_sequence_id=_SEQUENCE, sequence_flags=_NEEDS_STATE)
            event = packet.track_event
            if template is None:
                event.type = _END
            else:
                event.CopyFrom(template)
            event.track_uuid = track
            for name, value in numbers:
                event.debug_annotations.add(name_iid=name, int_value=value)
            if flow != NONE:
                event.flow_ids.append(flow + 1)

    def _begins(self, rows: Array) -> Iterator[tuple[Any, Sequence[tuple[int, int]], int]]:
        """For each slice: what it shares with others, its own numbers, and its collective."""
        own_rows = rows[rows < len(self._events)]
        events, shown = self._events.take(own_rows), self._slices.times.take(own_rows)
        columns = {name: (getattr(events, name), getattr(events, name) != NONE) for name in _OWN}
        columns["start_ns"] = (events.start_ns, events.start_ns != shown.start_ns)
        columns["duration_ns"] = (events.duration_ns, events.duration_ns != shown.end_ns - shown.start_ns)
        columns[export_metadata.ROW] = (own_rows, np.ones(len(own_rows), bool))
        numbers: list[list[tuple[int, int]]] = [[] for _ in own_rows]
        for name, (values, stated) in columns.items():
            iid = self._intern("debug_annotation_names", name)
            for position, value in zip(np.flatnonzero(stated).tolist(), values[stated].tolist(), strict=True):
                numbers[position].append((iid, value))
        templates = [self._template(row) for row in own_rows.tolist()]
        own = zip(templates, numbers, self._aligned.collective[own_rows].tolist(), strict=True)
        exposed = (proto.TrackEvent(type=_BEGIN, name="exposed", categories=["exposed_comm"]), (), NONE)
        return (next(own) if is_event else exposed for is_event in (rows < len(self._events)).tolist())

    def _template(self, row: int) -> Any:
        key = self._template_of[row]
        if key not in self._templates:
            event = self._templates[key] = proto.TrackEvent(type=_BEGIN)
            event.name_iid = self._intern("event_names", self._events.name.at(row) or "")
            event.category_iids.append(self._intern("event_categories", KINDS[self._events.kind[row]]))
            for name in _SHARED:
                if (value := self._events.labels(name).at(row)) is not None:
                    annotation = event.debug_annotations.add(name_iid=self._intern("debug_annotation_names", name))
                    annotation.string_value_iid = self._intern("debug_annotation_string_values", value)
        return self._templates[key]

    def _intern(self, table: str, text: str) -> int:
        if (table, text) not in self._interned:
            iid = self._interned[table, text] = len(self._interned) + 1
            content = {"str": _utf8(text).encode()} if table.endswith("values") else {"name": _utf8(text)}
            getattr(self._packet().interned_data, table).add(iid=iid, **content)
        return self._interned[table, text]


def _utf8(text: str) -> str:
    """Without the lone surrogates that JSON allows and protobuf does not."""
    return text.encode(errors="replace").decode()
