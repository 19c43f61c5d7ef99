"""Gathers decoded events into columns."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress, count
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from commscope.columnar.groupby import NONE, Array, gather
from commscope.parsers.common.json_numbers import whole_number, whole_numbers
from commscope.parsers.common.limits import SMALL_NUMBER_LIMIT, WHOLE_NUMBER_LIMIT
from commscope.parsers.trace_json import fields
from commscope.parsers.trace_json.repair import Broken, Incomplete, repair_value
from commscope.parsers.trace_json.scanner import Id, RawEvent, Scanner
from commscope.parsers.trace_json.spans import Rows, Site, Spans
from commscope.parsers.trace_json.times import durations_ns, timestamps_ns

_BATCH_EVENTS = 2048  # enough to spread numpy's cost for each call, and few enough to stay in the cache
_ZERO = msgspec.Raw(b"0")


@dataclass
class Part:
    """The columns of one part of a file."""

    rows: list[Rows]
    sites: list[Site]
    args: list[bytes]
    repaired: int


class Collector:
    def __init__(self) -> None:
        self._site_ids: defaultdict[tuple[Any, ...], int] = defaultdict(count().__next__)
        self._arg_ids: defaultdict[bytes, int] = defaultdict(count().__next__)
        self._sites: list[Site] = []
        self._needs = bytearray()  # fields.need() of each site
        self._repaired = 0
        self._batches: list[Rows] = []
        self._waiting: list[RawEvent] = []

    def collect(self, scanner: Scanner, by_shapes: bool = False) -> Part:
        shortcut = None
        if by_shapes:
            from commscope.parsers.trace_json.shapes.known import KnownShapes

            shortcut = partial(self._add_block, KnownShapes(self._convert_unless_damaged).rows)
        for piece in scanner.pieces(shortcut):
            self._waiting += _without_noise(piece)
            if len(self._waiting) >= _BATCH_EVENTS:
                self._flush()
        self._flush()
        batches, self._batches = self._batches, []
        return Part([Rows.concat(batches)], self._sites, list(self._arg_ids), self._repaired)

    def _flush(self) -> None:
        self._batches.append(self._convert(self._waiting)[0])
        self._waiting = []

    def _add_block(self, rows_of: Callable[[memoryview], Rows | None], block: memoryview) -> bool:
        if self._waiting:
            self._flush()
        if (rows := rows_of(block)) is not None:
            self._batches.append(rows)
        return rows is not None

    def _convert_unless_damaged(self, events: list[RawEvent]) -> tuple[Rows, Array] | None:
        """Repairs are counted by event, which a shape is not."""
        kept, repaired = {id(event) for event in _without_noise(events)}, self._repaired
        chosen = np.flatnonzero([id(event) in kept for event in events])
        rows, needed = self._convert([events[index] for index in chosen.tolist()])
        is_damaged, self._repaired = self._repaired > repaired, repaired
        return None if is_damaged else (rows, chosen[needed])

    def _convert(self, events: list[RawEvent]) -> tuple[Rows, Array]:
        """The rows of the events that are needed, and which those are."""
        ids = self._site_ids
        site = np.fromiter([ids[e.ph, e.cat, e.name, e.pid, e.tid] for e in events], np.int32, len(events))
        self._learn_sites()
        need = np.frombuffer(self._needs, np.uint8)[site]
        if not (needed := need > 0).all():
            events, site, need = list(compress(events, need.tobytes())), site[needed], need[needed]
        times = [e.ts for e in events]
        for row in np.flatnonzero(need == fields.METADATA).tolist():
            times[row] = _ZERO

        counters = {name: np.full(len(site), NONE) for name in fields.COUNTERS}
        args, described = np.full(len(site), NONE, np.int32), need >= fields.ARGS
        self._read_args(events, need == fields.LINK, fields.LINKS, counters)
        if wanted := self._read_args(events, described, fields.WANTED, counters):
            combinations = fields.ENCODER.encode_lines(wanted).split(b"\n")
            args[described] = np.fromiter(map(self._arg_ids.__getitem__, combinations), np.int32, len(wanted))
        link = np.where(counters["connection_id"] == NONE, counters["correlation"], counters["connection_id"])
        paired = (need == fields.PAIR_ID) | (need == fields.ARGS_AND_PAIR_ID)
        if paired.any():
            link[paired] = [
                e.id if type(e.id) is int and 0 <= e.id < WHOLE_NUMBER_LIMIT else fields.pair_id(e.id, e.id2)
                for e in compress(events, paired.tobytes())
            ]
        rank, seq = np.minimum(counters["rank"], SMALL_NUMBER_LIMIT).astype(np.int32), counters["Seq"]
        rows = Rows(site, timestamps_ns(times), durations_ns([e.dur for e in events]), link, rank, seq, args)
        return rows.lean(), needed

    def _learn_sites(self) -> None:
        fresh = len(self._site_ids) - len(self._sites)
        newest = reversed(self._site_ids)
        for ph, cat, name, pid, tid in reversed([next(newest) for _ in range(fresh)]):
            category = ",".join(cat) if isinstance(cat, tuple) else str(cat or "")
            self._sites.append(Site(ph, category, "" if name is None else str(name), _unquoted(pid), _unquoted(tid)))
            self._needs.append(fields.need(*self._sites[-1][:3]))

    def _read_args(
        self, events: list[RawEvent], chosen: Array, decoder: msgspec.json.Decoder[Any], counters: dict[str, Array]
    ) -> list[Any]:
        """The args of the chosen events, less their counters, which go to those columns."""
        if not chosen.any():
            return []
        texts = [e.args for e in compress(events, chosen.tobytes())]
        text = fields.ENCODER.encode(texts)
        try:
            decoded: list[Any] = decoder.decode(text)
        except (msgspec.DecodeError, UnicodeDecodeError):
            decoded = [self._decode_odd_args(bytes(own), decoder) for own in texts]
        for name, column in counters.items():
            if name.encode() in text:
                column[chosen] = whole_numbers(list(map(attrgetter(name), decoded)))
                if decoder is fields.WANTED:
                    for own in decoded:
                        setattr(own, name, NONE)
        return decoded

    def _decode_odd_args(self, text: bytes, decoder: msgspec.json.Decoder[Any]) -> Any:
        if not text.startswith(b"{"):
            text = b"{}"
        try:
            return decoder.decode(b"[%b]" % text)[0]
        except (msgspec.DecodeError, UnicodeDecodeError):
            self._repaired += 1
        try:
            return decoder.decode(b"[%b]" % repair_value(text)[0])[0]
        except (msgspec.DecodeError, Broken, Incomplete):
            return decoder.decode(b"[{}]")[0]


def _without_noise(events: list[RawEvent]) -> list[RawEvent]:
    noise = fields.NOISE_CATEGORIES
    return [e for e in events if e.cat not in noise and e.ph != "C"]


def _unquoted(identity: Id) -> Id:
    """Some writers give one process as 7 here and "7" there."""
    number = whole_number(identity) if isinstance(identity, str) else None
    return number if str(number) == identity else identity


def join_parts(parts: Sequence[Part], header: dict[str, Any]) -> Spans:
    """Empties the parts as it goes, since they are most of the memory in use."""
    sites: defaultdict[Site, int] = defaultdict(count().__next__)
    args: defaultdict[bytes, int] = defaultdict(count().__next__)
    tables = []
    for part in parts:
        rows = part.rows.pop()
        site_ids = np.array([sites[site] for site in part.sites], np.int32)
        arg_ids = np.array([args[text] for text in part.args], np.int32)
        tables.append(rows.replace(site=site_ids[rows.site], args=gather(arg_ids, rows.args)))
    spans = Spans(Rows.concat(tables), list(sites), [msgspec.json.decode(text) for text in args], header=header)
    metadata = spans.where(lambda site: site.ph == "M")
    for site_id, arg_id in dict.fromkeys(zip(metadata.site.tolist(), metadata.args.tolist(), strict=True)):
        site, values = spans.sites[site_id], spans.args[arg_id]
        if site.name == "process_labels":
            spans.process_labels[site.pid] = str(values.get("labels", ""))
        elif site.name == "process_name":
            spans.process_names[site.pid] = str(values.get("name", ""))
        else:
            spans.thread_names[site.pid, site.tid] = str(values.get("name", ""))
    return spans
