"""What a Perfetto trace says of its tracks, and which track each event is on."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
from msgspec import Struct
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import TracePacket, TrackEvent

from commscope.columnar.groupby import Array, first_by, group_ids
from commscope.parsers.io.protobuf import VARINT, Messages
from commscope.parsers.perfetto.sequences import Context, State, decoded, text_of

_MOST_DEPTH = 100  # real tracks nest a few deep, and damaged ones may form a circle
_Legacy = TrackEvent.LegacyEvent
_ASYNC_IDS = (_Legacy.UNSCOPED_ID_FIELD_NUMBER, _Legacy.LOCAL_ID_FIELD_NUMBER, _Legacy.GLOBAL_ID_FIELD_NUMBER)


class Track(Struct, frozen=True):
    name: str = ""
    parent: int = 0
    process: tuple[int, int] | None = None  # machine and pid
    thread: int | None = None


class Tracks:
    def __init__(self) -> None:
        self.described: dict[Hashable, Track] = {}
        self.process_names: dict[tuple[int, int], str] = {}
        self.index: dict[Hashable, int] = {}  # of those that have events

    def read_descriptors(self, batch: Messages) -> None:
        describes = batch.has(TracePacket.TRACK_DESCRIPTOR_FIELD_NUMBER)
        for row in np.flatnonzero(describes | batch.has(TracePacket.PROCESS_DESCRIPTOR_FIELD_NUMBER)).tolist():
            packet = decoded(batch, row)
            self._name_process(packet.process_descriptor, packet.machine_id)
            if packet.HasField("track_descriptor"):
                self._describe(packet.track_descriptor, packet.machine_id)

    def _name_process(self, process: Any, machine: int) -> None:
        if name := process.process_name or next(iter(process.cmdline), ""):
            self.process_names[machine, process.pid] = text_of(name)

    def _describe(self, track: Any, machine: int) -> None:
        owner = track.process if track.HasField("process") else track.thread if track.HasField("thread") else None
        self._name_process(track.process, machine)
        name = text_of(track.name or track.static_name or track.thread.thread_name)
        process, thread = None if owner is None else (machine, owner.pid), track.thread.tid or None
        self.described[track.uuid] = Track(name, track.parent_uuid, process, thread)

    def number(self, key: Hashable) -> int:
        return self.index.setdefault(key, len(self.index))

    def of_events(self, events: Messages, legacy: Messages, is_async: Array, context: Context, rows: Array) -> Array:
        """For those `rows` of the events, by the order in which tracks are first used."""
        field = TrackEvent.TRACK_UUID_FIELD_NUMBER
        keys = [context.state, context.machine, events.has(field, VARINT), events.number(field)]
        keys += [events.number(TrackEvent.TYPE_FIELD_NUMBER) != 0]
        keys += [legacy.number(_Legacy.PID_OVERRIDE_FIELD_NUMBER), legacy.number(_Legacy.TID_OVERRIDE_FIELD_NUMBER)]
        keys += [is_async, *(legacy.number(number) * is_async for number in _ASYNC_IDS)]
        ids, count = group_ids(context.state[rows], *(key[rows] for key in keys[1:] if key.any()))
        first, numbers = first_by(ids, count), np.zeros(count, np.int64)
        order = np.argsort(first)
        distinct = zip(*(key[rows[first[order]]].tolist() for key in keys), strict=True)
        numbers[order] = [self.number(self._key(context.states[state], *rest)) for state, *rest in distinct]
        found: Array = numbers[ids]
        return found

    def _key(
        self,
        state: State,
        machine: int,
        has_uuid: bool,
        stated: int,
        is_typed: bool,
        pid: int,
        tid: int,
        *async_id: int,
    ) -> Hashable:
        uuid = stated % 2**64 if has_uuid else state.default_track
        if is_typed and (uuid is not None or state.thread is None):
            return uuid or 0
        own_pid, own_tid = state.thread or (0, 0)
        pid, tid = pid or own_pid, tid or own_tid
        if uuid and (pid, tid) == (own_pid, own_tid) and not any(async_id):
            return uuid
        key = (uuid, machine, pid, tid, async_id)
        self.described.setdefault(key, Track(f"thread {tid}", uuid or 0, (machine, pid) if pid else None, tid))
        return key

    def lineage(self, key: Hashable) -> Iterator[Track]:
        """A track, and then those above it."""
        for _ in range(_MOST_DEPTH):
            if (track := self.described.get(key)) is None:
                return
            yield track
            key = track.parent

    def process(self, key: Hashable) -> tuple[int, int] | None:
        return next((track.process for track in self.lineage(key) if track.process), None)
