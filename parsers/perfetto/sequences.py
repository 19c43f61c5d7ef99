"""The state that each writer's packets build up: interned names, defaults and clocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from google.protobuf.message import DecodeError
from msgspec import Struct
from msgspec.structs import replace
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import InternedData, TracePacket

from commscope.base.text import decode_field
from commscope.columnar.groupby import (
    NONE,
    Array,
    distinct,
    first_by,
    gather,
    group_ids,
    last_at_or_before,
    order_by,
    sum_by,
)
from commscope.model.events import LATEST_NS
from commscope.parsers.io.protobuf import VARINT, Messages
from commscope.parsers.span_builder import Texts

UNTIMED = np.iinfo(np.int64).min
NAMES, CATEGORIES, ARGUMENT_NAMES, STRINGS, GPU_NAMES = _TABLES = (
    InternedData.EVENT_NAMES_FIELD_NUMBER,
    InternedData.EVENT_CATEGORIES_FIELD_NUMBER,
    InternedData.DEBUG_ANNOTATION_NAMES_FIELD_NUMBER,
    InternedData.DEBUG_ANNOTATION_STRING_VALUES_FIELD_NUMBER,
    InternedData.GPU_SPECIFICATIONS_FIELD_NUMBER,
)
_IID, _TEXT = 1, 2  # the fields of an entry, in each of those tables
_BOOTTIME = 6  # the clock of a packet that names none
_SEQUENCE_CLOCKS = range(64, 128)
_STATING = (
    TracePacket.TRACE_PACKET_DEFAULTS_FIELD_NUMBER,
    TracePacket.CLOCK_SNAPSHOT_FIELD_NUMBER,
    TracePacket.THREAD_DESCRIPTOR_FIELD_NUMBER,
)


def text_of(value: str | bytes) -> str:
    """protobuf hands over a string that is not UTF-8 as bytes."""
    return value if isinstance(value, str) else decode_field(value)


def decoded(batch: Messages, row: int) -> Any:
    """One of the few packets that describe the rest. If it is damaged, it is marked so and comes back empty."""
    try:
        return TracePacket.FromString(batch.content(row))
    except DecodeError:
        batch.broken[row] = True
        return TracePacket()


@dataclass(eq=False)
class Clock:
    offset_ns: int = 0  # add it to reach the trace's clock
    unit_ns: int = 1
    reading: int | None = None  # of an incremental clock, whose time stamps are differences


class State(Struct, frozen=True):
    """What one writer has said since it last cleared its state."""

    interned: dict[tuple[int, int], int] = {}  # codes of texts, by table and id
    clocks: dict[int, Clock] = {}
    default_clock: int = _BOOTTIME
    default_track: int | None = None
    thread: tuple[int, int] | None = None  # pid and tid, where old writers name no track
    legacy_clock: Clock = msgspec.field(default_factory=lambda: Clock(0, 1000, 0))
    is_whole: bool = True  # no packet has been lost


class Context(Struct, frozen=True):
    """Of each packet in a batch."""

    states: list[State]
    state: Array
    machine: Array
    time_ns: Array  # UNTIMED if it has none, or needs state that was lost

    def take(self, rows: Array) -> "Context":
        return Context(self.states, self.state[rows], self.machine[rows], self.time_ns[rows])

    def interned(self, table: int, iids: Array) -> Array:
        """Codes of texts, or NONE."""
        ids, count = group_ids(self.state, iids)
        first = first_by(ids, count)
        keys = zip(self.state[first].tolist(), iids[first].tolist(), strict=True)
        return np.array([self.states[state].interned.get((table, iid), NONE) for state, iid in keys], np.int64)[ids]


class Sequences:
    def __init__(self, texts: Texts) -> None:
        self._texts = texts
        self._latest: dict[int, State] = {}  # by sequence
        self._shared_clocks: dict[tuple[int, int], Clock] = {}  # by machine and id

    def follow(self, batch: Messages) -> Context:
        """Call it once for each batch, in order."""
        sequence = batch.number(TracePacket.TRUSTED_PACKET_SEQUENCE_ID_FIELD_NUMBER) & 0xFFFFFFFF
        flags = batch.number(TracePacket.SEQUENCE_FLAGS_FIELD_NUMBER)
        changes = np.logical_or.reduce([batch.has(number) for number in _STATING])
        changes |= flags & TracePacket.SEQ_INCREMENTAL_STATE_CLEARED != 0
        changes |= batch.number(TracePacket.INCREMENTAL_STATE_CLEARED_FIELD_NUMBER) != 0
        changes |= batch.number(TracePacket.PREVIOUS_PACKET_DROPPED_FIELD_NUMBER) != 0
        rows, known = np.flatnonzero(changes), distinct(sequence)
        states = [self._latest.setdefault(key, State()) for key in known.tolist()]
        states += [self._change(int(sequence[row]), decoded(batch, row)) for row in rows.tolist()]
        begun = (np.concatenate([known, sequence[rows]]), np.concatenate([np.full(len(known), NONE), rows]))
        state = last_at_or_before(*begun, sequence, np.arange(len(batch)))
        self._intern(batch, states, state)
        machine = batch.number(TracePacket.MACHINE_ID_FIELD_NUMBER)
        time_ns = self._times_ns(batch, states, state, machine)
        is_lost = ~np.array([each.is_whole for each in states], bool)[state]
        time_ns[is_lost & (flags & TracePacket.SEQ_NEEDS_INCREMENTAL_STATE != 0)] = UNTIMED
        return Context(states, state, machine, time_ns)

    def _change(self, sequence: int, packet: Any) -> State:
        state = self._latest[sequence]
        if packet.sequence_flags & TracePacket.SEQ_INCREMENTAL_STATE_CLEARED or packet.incremental_state_cleared:
            state = State(clocks=state.clocks, thread=state.thread)
        elif packet.previous_packet_dropped and not packet.first_packet_on_sequence:
            state = replace(state, is_whole=False)
        if packet.HasField("trace_packet_defaults"):
            defaults = packet.trace_packet_defaults
            clock, track = defaults.timestamp_clock_id, defaults.track_event_defaults.track_uuid
            state = replace(state, default_clock=clock or _BOOTTIME, default_track=track or None)
        if packet.HasField("clock_snapshot"):
            state = replace(state, clocks=state.clocks | self._snapshot(packet))
        elif packet.HasField("thread_descriptor"):
            thread = packet.thread_descriptor
            state = replace(
                state, thread=(thread.pid, thread.tid), legacy_clock=Clock(0, 1000, thread.reference_timestamp_us)
            )
        self._latest[sequence] = state
        return state

    def _snapshot(self, packet: Any) -> dict[int, Clock]:
        """The sequence's own clocks. A shared one keeps its first offset, so that no slice that spans two is bent."""
        clocks = {clock.clock_id: clock for clock in packet.clock_snapshot.clocks}
        readings = {key: clock.timestamp * (clock.unit_multiplier_ns or 1) for key, clock in clocks.items()}
        shared = [key for key in clocks if key not in _SEQUENCE_CLOCKS]
        known = {key: clock for key in shared if (clock := self._shared_clocks.get((packet.machine_id, key)))}
        anchor = next(iter(known or ([_BOOTTIME] if _BOOTTIME in clocks else shared or clocks)), None)
        if anchor is None:
            return {}
        now_ns, own = readings[anchor] + (known[anchor].offset_ns if known else 0), {}
        for key, stated in clocks.items():
            reading = stated.timestamp if stated.is_incremental else None
            clock = Clock(now_ns - readings[key], stated.unit_multiplier_ns or 1, reading)
            if key in _SEQUENCE_CLOCKS:
                own[key] = clock
            else:
                self._shared_clocks.setdefault((packet.machine_id, key), clock)
        return own

    def _intern(self, batch: Messages, states: list[State], state: Array) -> None:
        packet, data = batch.children(TracePacket.INTERNED_DATA_FIELD_NUMBER)
        batch.broken[packet[data.broken]] = True
        for table in _TABLES if len(data) else ():
            holder, entries = data.children(table)
            columns = (state[packet[holder]], entries.number(_IID), self._texts.codes(entries.text(_TEXT)))
            for index, iid, code in zip(*(column.tolist() for column in columns), strict=True):
                states[index].interned[table, iid] = code

    def _times_ns(self, batch: Messages, states: list[State], state: Array, machine: Array) -> Array:
        rows = np.flatnonzero(batch.has(TracePacket.TIMESTAMP_FIELD_NUMBER, VARINT))
        keys = (state[rows], machine[rows], batch.number(TracePacket.TIMESTAMP_CLOCK_ID_FIELD_NUMBER)[rows])
        ids, count = group_ids(*keys)
        first = first_by(ids, count)
        clocks = [self._clock(states[s], m, c) for s, m, c in zip(*(key[first].tolist() for key in keys), strict=True)]
        stamps, time_ns = batch.number(TracePacket.TIMESTAMP_FIELD_NUMBER)[rows], np.full(len(batch), UNTIMED)
        time_ns[rows] = np.where(stamps >= 0, read_clocks(clocks, ids, stamps), UNTIMED)
        return time_ns

    def _clock(self, state: State, machine: int, stated: int) -> Clock | None:
        key = stated or state.default_clock
        if key in _SEQUENCE_CLOCKS:
            return state.clocks.get(key)
        return self._shared_clocks.setdefault((machine, key), Clock())


def read_clocks(clocks: Sequence[Clock | None], which: Array, stamps: Array) -> Array:
    """In nanoseconds, or UNTIMED. The stamps are in the order written, and advance the incremental clocks."""

    def is_usable(clock: Clock | None) -> bool:
        return clock is not None and max(abs(clock.offset_ns), clock.unit_ns, abs(clock.reading or 0)) < LATEST_NS

    usable = {clock: None for clock in clocks if clock and is_usable(clock)}
    index = {clock: number for number, clock in enumerate(usable)}
    which = np.array([index.get(clock, NONE) if clock else NONE for clock in clocks], np.int64)[which]
    stated = [(clock.offset_ns, clock.unit_ns, clock.reading or 0, clock.reading is not None) for clock in usable]
    offset, unit, reading, counts_on = (
        gather(column, which, 0) for column in np.array(stated, np.int64).reshape(-1, 4).T
    )
    rows = np.flatnonzero(counts_on)
    rows, stamps = rows[order_by(which[rows])], stamps.copy()
    advances = sum_by(which[rows], stamps[rows], len(usable))
    stamps[rows] = reading[rows] + np.cumsum(stamps[rows]) - (np.cumsum(advances) - advances)[which[rows]]
    for clock, advance in zip(usable, advances.tolist(), strict=True):
        clock.reading = None if clock.reading is None else clock.reading + advance
    in_range = (which >= 0) & (np.abs(stamps.astype(float) * unit + offset) < LATEST_NS)
    return np.where(in_range, stamps * unit + offset, UNTIMED)
