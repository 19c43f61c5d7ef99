"""From a Perfetto trace's packets to slices: track events paired up, and the work on a GPU's queues."""

import re
from functools import lru_cache

import numpy as np
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import GpuRenderStageEvent, TracePacket, TrackEvent

from commscope.columnar.columns import Columns
from commscope.columnar.groupby import NONE, Array, first_by, group_ids, order_by
from commscope.model import export_metadata
from commscope.model.events import COLUMNS, LATEST_NS
from commscope.parsers.io.protobuf import FIXED64, VARINT, Messages
from commscope.parsers.perfetto.annotations import read_annotations
from commscope.parsers.perfetto.packets import Packets
from commscope.parsers.perfetto.sequences import (
    CATEGORIES,
    GPU_NAMES,
    NAMES,
    UNTIMED,
    Clock,
    Context,
    Sequences,
    read_clocks,
)
from commscope.parsers.perfetto.tracks import Track, Tracks
from commscope.parsers.span_builder import NUMBER, SPAN_ARGS, TEXT, Arguments, Texts, Timed
from commscope.parsers.trace_json import fields

COPY_ARGS = ("copy kind", "src kind", "dst kind")
_WANTED = frozenset({*COLUMNS, *SPAN_ARGS, *COPY_ARGS, *fields.COUNTERS, export_metadata.ROW})
_BEGIN, _END, _WHOLE = b"BEX"
_LOWER_CASE = 0x20  # the bit that makes a legacy phase asynchronous
_Legacy = TrackEvent.LegacyEvent
# The stages under which PyTorch files a GPU's work. Older releases of the protobuf classes lack their name's field.
_CATEGORY_OF_STAGE = {"Kernel": "kernel", "Memcpy": "gpu_memcpy", "Memset": "gpu_memset"}
_STAGE_NAME_IID = 20
_CORRELATION_ID = 52
_KEY, _VALUE = 1, 2  # of a stage's extra data


class _Begins(Columns, frozen=True):
    track: Array
    name: Array
    category: Array
    start_ns: Array
    duration_ns: Array  # NONE until an end is found
    link: Array
    position: Array  # in the file, which orders begins and ends of one instant


class Slices:
    """Each begin is a row, in the order of the file."""

    def __init__(self, packets: Packets) -> None:
        self.texts, self.tracks = Texts(), Tracks()
        self.arguments = Arguments(self.texts)
        self.description: str | None = None  # of the run, in our own export
        self.untimed = 0
        empty = np.zeros(0, np.int64)
        self._begins, self._ends = [_Begins(*[empty] * 7)], [(empty, empty, empty)]
        self._flows = [(empty, empty)]
        self._rows = self._position = 0
        sequences = Sequences(self.texts)
        for batch in packets:
            context = sequences.follow(batch)
            self.tracks.read_descriptors(batch)
            self._read_track_events(batch, context)
            self._read_gpu_stages(batch, context)
            packets.damaged += int(batch.broken.sum())
            self._position += len(batch)

    def flows(self) -> tuple[Array, Array]:
        """Each row with each flow that passes through it."""
        rows, flows = map(np.concatenate, zip(*self._flows, strict=True))
        return rows, flows

    def _add(self, begins: _Begins) -> Array:
        self._begins.append(begins)
        self._rows += len(begins)
        return np.arange(self._rows - len(begins), self._rows)

    def _read_track_events(self, batch: Messages, context: Context) -> None:
        packet = np.flatnonzero(batch.has(TracePacket.TRACK_EVENT_FIELD_NUMBER) & ~batch.broken)
        events, context = batch.child(TracePacket.TRACK_EVENT_FIELD_NUMBER, packet), context.take(packet)
        legacy, kind = events.child(TrackEvent.LEGACY_EVENT_FIELD_NUMBER), events.number(TrackEvent.TYPE_FIELD_NUMBER)
        name, category = self._names(events, legacy, context)
        wants_args = self._wants_args(name, category)
        holder, annotations = events.children(TrackEvent.DEBUG_ANNOTATIONS_FIELD_NUMBER, wants_args)
        broken = events.broken | legacy.broken
        broken[holder[annotations.broken]] = True
        batch.broken[packet[broken]] = True
        typed = [kind == TrackEvent.TYPE_SLICE_BEGIN, kind == TrackEvent.TYPE_SLICE_END, kind == 0]
        phase = np.select(typed, [_BEGIN, _END, legacy.number(_Legacy.PHASE_FIELD_NUMBER) & 0x7F])
        is_async, phase = phase & _LOWER_CASE != 0, np.where(broken, 0, phase & ~_LOWER_CASE)
        time_ns = _legacy_times_ns(events, context)
        duration_us = legacy.number(_Legacy.DURATION_US_FIELD_NUMBER) * (phase == _WHOLE)
        timed = (time_ns != UNTIMED) & (duration_us >= 0) & (duration_us < LATEST_NS // 1000)
        is_slice = (phase == _BEGIN) | (phase == _END) | (phase == _WHOLE)
        self.untimed += int(np.count_nonzero(is_slice & ~timed))
        edges, track = np.flatnonzero(is_slice & timed), np.full(len(events), NONE)
        track[edges] = self.tracks.of_events(events, legacy, is_async, context, edges)
        begins, ends, position = edges[phase[edges] != _END], edges[phase[edges] == _END], self._position + packet
        self._ends.append((track[ends], time_ns[ends], position[ends]))
        stated_ns = np.where(phase == _WHOLE, duration_us * 1000, NONE)
        others = (track, name, category, time_ns, stated_ns, events.number(_CORRELATION_ID, NONE), position)
        row = np.full(len(events), NONE)
        row[begins] = self._add(_Begins(*others).take(begins))
        for field in (TrackEvent.FLOW_IDS_FIELD_NUMBER, TrackEvent.TERMINATING_FLOW_IDS_FIELD_NUMBER):
            event, flow, _ = events.all_of(field, FIXED64)
            self._flows.append((row[event][row[event] >= 0], flow[row[event] >= 0]))
        wanted = _WANTED if self.description else _WANTED | {export_metadata.KEY}
        names, forms, values = read_annotations(annotations, context.take(holder), self.texts, wanted)
        self.arguments.add_named(names, row[holder], np.where(row[holder] >= 0, forms, NONE), values)
        described = values[(names == self.texts.code(export_metadata.KEY)) & (forms == TEXT) & ~is_slice[holder]]
        self.description = self.texts.values[described[0]] if len(described) else self.description

    def _names(self, events: Messages, legacy: Messages, context: Context) -> tuple[Array, Array]:
        """And the first of their categories. Each is either written out or interned."""
        name_iid = events.number(TrackEvent.NAME_IID_FIELD_NUMBER, legacy.number(_Legacy.NAME_IID_FIELD_NUMBER))
        category_iid = events.first_number(TrackEvent.CATEGORY_IIDS_FIELD_NUMBER)
        found = []
        for field, table, iids in (
            (TrackEvent.NAME_FIELD_NUMBER, NAMES, name_iid),
            (TrackEvent.CATEGORIES_FIELD_NUMBER, CATEGORIES, category_iid),
        ):
            codes = self.texts.codes(events.text(field, first=True))
            codes = np.where(codes >= 0, codes, context.interned(table, iids)) if iids.any() else codes
            found.append(np.where(codes >= 0, codes, self.texts.code("")))
        return found[0], found[1]

    def _wants_args(self, name: Array, category: Array) -> Array:
        """Most of a PyTorch profile is the annotations of operators, of which few are read."""
        wanted = ~self.texts.among(category, fields.OPERATORS | fields.PYTHON)
        operators = np.flatnonzero(~wanted)
        wanted[operators] = self.texts.labels(name[operators]).test(_operator_has_args)
        return wanted

    def _read_gpu_stages(self, batch: Messages, context: Context) -> None:
        field = TracePacket.GPU_RENDER_STAGE_EVENT_FIELD_NUMBER
        packet = np.flatnonzero(batch.has(field) & ~batch.broken)
        if not len(packet):
            return
        stages, context = batch.child(field, packet), context.take(packet)
        batch.broken[packet[stages.broken]] = True
        stage = context.interned(GPU_NAMES, stages.number(GpuRenderStageEvent.STAGE_IID_FIELD_NUMBER))
        category = self.texts.codes(self.texts.labels(stage).rename(_CATEGORY_OF_STAGE.get))
        duration_ns = stages.number(GpuRenderStageEvent.DURATION_FIELD_NUMBER)
        is_work = (category >= 0) & ~stages.broken
        kept = is_work & (context.time_ns != UNTIMED) & (duration_ns >= 0) & (duration_ns < LATEST_NS)
        self.untimed += int(np.count_nonzero(is_work & ~kept))
        name = context.interned(NAMES, stages.number(_STAGE_NAME_IID))
        queue = context.interned(GPU_NAMES, stages.number(GpuRenderStageEvent.HW_QUEUE_IID_FIELD_NUMBER))
        track = self._queue_tracks(context.machine, stages.number(GpuRenderStageEvent.GPU_ID_FIELD_NUMBER), queue)
        columns = (track, np.where(name >= 0, name, stage), category, context.time_ns, duration_ns)
        begins = _Begins(*columns, np.full(len(packet), NONE), self._position + packet)
        row = np.full(len(packet), NONE)
        row[kept] = self._add(begins.take(kept))
        holder, extras = stages.children(GpuRenderStageEvent.EXTRA_DATA_FIELD_NUMBER, kept)
        names = self.texts.codes(extras.text(_KEY))
        wanted = np.flatnonzero(self.texts.among(names, _WANTED))
        texts = extras.text(_VALUE, wanted)
        numbers = texts.map(lambda text: int(text) if re.fullmatch("[0-9]{1,18}", text) else NONE)
        codes = self.texts.codes(texts.gather(np.where(numbers < 0, np.arange(len(texts)), NONE)).compact())
        forms = np.select([numbers >= 0, codes >= 0], [NUMBER, TEXT], NONE)
        self.arguments.add_named(names[wanted], row[holder[wanted]], forms, np.maximum(numbers, codes))

    def _queue_tracks(self, *keys: Array) -> Array:
        ids, count = group_ids(*keys)
        numbers = []
        for machine, gpu, queue in zip(*(key[first_by(ids, count)].tolist() for key in keys), strict=True):
            name = self.texts.values[queue] if queue >= 0 else "queue"
            self.tracks.described["queue", machine, gpu, queue] = Track(name, 0, (machine, gpu))
            numbers.append(self.tracks.number(("queue", machine, gpu, queue)))
        return np.array(numbers)[ids]

    def paired(self) -> tuple[Timed, int]:
        """An end closes the latest open begin of its track. Also returns how many of either found no partner."""
        begins = _Begins.concat(self._begins)
        open_rows = np.flatnonzero(begins.duration_ns == NONE)
        opening = (begins.track[open_rows], begins.start_ns[open_rows], begins.position[open_rows])
        track, time_ns, position = map(np.concatenate, zip(opening, *self._ends, strict=True))
        edges = np.argsort(position, kind="stable")
        edges = edges[order_by(track[edges], time_ns[edges])]
        opens = edges < len(open_rows)
        level = np.cumsum(np.where(opens, 1, -1)) + ~opens
        order = order_by(track[edges], level)
        edges, opens, level = edges[order], opens[order], level[order]
        closed = opens[:-1] & ~opens[1:] & (level[:-1] == level[1:]) & (track[edges[:-1]] == track[edges[1:]])
        first, last = edges[:-1][closed], edges[1:][closed]
        duration_ns = begins.duration_ns.copy()
        duration_ns[open_rows[first]] = time_ns[last] - time_ns[first]
        row = np.flatnonzero((duration_ns >= 0) & (duration_ns < LATEST_NS))
        kept = begins if len(row) == len(begins) else begins.take(row)
        names = (self.texts.labels(kept.category), self.texts.labels(kept.name))
        return Timed(row, kept.track, *names, kept.start_ns, duration_ns[row], kept.link), len(edges) - 2 * len(first)


@lru_cache(maxsize=4096)
def _operator_has_args(name: str) -> bool:
    return fields.need("X", "cpu_op", name) >= fields.LINK


def _legacy_times_ns(events: Messages, context: Context) -> Array:
    """Old writers stamp the event, in microseconds, and not its packet."""
    time_ns = context.time_ns.copy()
    for field, clocks in (
        (TrackEvent.TIMESTAMP_DELTA_US_FIELD_NUMBER, [state.legacy_clock for state in context.states]),
        (TrackEvent.TIMESTAMP_ABSOLUTE_US_FIELD_NUMBER, [Clock(0, 1000)] * len(context.states)),
    ):
        if len(rows := np.flatnonzero(events.has(field, VARINT))):
            time_ns[rows] = read_clocks(clocks, context.state[rows], events.number(field)[rows])
    return time_ns
