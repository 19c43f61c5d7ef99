"""Tells which program wrote a Perfetto trace, and reads its slices as that program means them."""

import dataclasses
import re
from collections.abc import Callable, Hashable
from pathlib import Path

import numpy as np

from commscope.base.errors import InputError, NotATrace
from commscope.columnar.columns import Labels
from commscope.columnar.groupby import NONE, order_by
from commscope.model import export_metadata
from commscope.model.codes import NoteCode
from commscope.model.events import NUMBER_COLUMNS, TEXT_COLUMNS, WORDS, Events
from commscope.model.notes import Note, noted
from commscope.model.trace import Trace, rank_among
from commscope.model.vocabulary import HOST
from commscope.options.read_options import ReadOptions
from commscope.parsers.chrome.dialects import read_dialect
from commscope.parsers.common.limits import SMALL_NUMBER_LIMIT
from commscope.parsers.common.named_spans import KIND_OF_CATEGORY, trace_of_spans
from commscope.parsers.io.tabular.sheet import BLANK, Sheet
from commscope.parsers.perfetto.packets import Packets
from commscope.parsers.perfetto.pytorch import is_pytorch, pytorch_spans
from commscope.parsers.perfetto.slices import Slices
from commscope.parsers.perfetto.tracks import Track, Tracks
from commscope.parsers.rocprof.advice import JSON_ONLY
from commscope.parsers.span_builder import Timed

_TEXTS = {*TEXT_COLUMNS, *WORDS} - {"name", "kind"}
_DEVICE_NAME = re.compile(r"(?i)(?<![a-z])(?:gpu|npu|tpu|xpu|device)[ _:=#-]*(\d{1,9})(?!\d)")


def read_perfetto(path: Path, label: str, options: ReadOptions) -> Trace:
    packets = Packets(path, label)
    slices = Slices(packets)
    timed, unpaired = slices.paired()
    if not len(timed):
        has_tracks = bool(slices.tracks.described)
        if has_tracks and (packets.cut_short or packets.damaged):
            raise InputError(label, "is a Perfetto trace that is damaged or cut short before any slice; copy it again")
        cause = "is protobuf with no complete Perfetto track events, which are all that commscope reads of that format"
        raise (InputError if has_tracks else NotATrace)(label, f"{cause}; record with the track_event data source")
    cut_short = f"{Path(label).name} is cut short or damaged, and was read that far."
    notes = [
        noted(NoteCode.TRUNCATED, cut_short, packets.cut_short),
        noted(NoteCode.DROPPED_EVENTS, "Perfetto packets that cannot be decoded were dropped.", packets.damaged),
        noted(NoteCode.DROPPED_EVENTS, "Events with no readable time were dropped.", slices.untimed),
        noted(NoteCode.DROPPED_EVENTS, "Begin or end events with no partner were dropped.", unpaired),
    ]
    if slices.description is not None:
        return _own_export(slices, timed, slices.description, label, options, notes)
    if "kernel_dispatch" in timed.category.values and not options.classifier.user_rules:
        raise InputError(label, f"is rocprofv3's Perfetto output, {JSON_ONLY}")
    if is_pytorch(timed):
        spans = dataclasses.replace(pytorch_spans(slices, timed), dropped=sum(note.count for note in notes[1:]))
        del slices, timed
        return read_dialect(spans, notes, options)
    return _plain_trace(slices, timed, options, notes)


def _own_export(
    slices: Slices, timed: Timed, description: str, label: str, options: ReadOptions, notes: list[Note]
) -> Trace:
    from commscope.parsers.table.rows import trace_of_sheet

    facts, arguments = export_metadata.decode(description, label), slices.arguments
    owners = [(key >> export_metadata.TRACK_BITS) - 1 if isinstance(key, int) else NONE for key in slices.tracks.index]
    timeline, position = np.array(owners)[timed.lane], arguments.numbers(export_metadata.ROW, timed.row)
    kept = np.flatnonzero((position >= 0) & (timeline >= 0) & (timeline < len(facts.timelines)))
    kept = kept[order_by(position[kept])]
    timed, timeline = timed.take(kept), timeline[kept]
    texts = {key: arguments.labels(key, timed.row) for key in _TEXTS}
    texts |= {"name": timed.name.compact(), "kind": timed.category.compact()}
    drawn = {"start_ns": timed.start_ns, "duration_ns": timed.duration_ns}  # annotated only where aligning changed them
    numbers = {key: arguments.numbers(key, timed.row, drawn.get(key, BLANK)) for key in NUMBER_COLUMNS}
    for key in ("rank", "capture"):
        numbers[key] = np.array([getattr(each, key) for each in facts.timelines], np.int64)[timeline]
    if len(timed) < facts.rows and not any(note.count for note in notes):
        message = f"{Path(label).name} is cut short: some of the exported events are missing."
        notes.append(noted(NoteCode.TRUNCATED, message))
    if not len(timed):
        raise InputError(label, "is an export that is cut short before its first event; copy it again")
    sheet = Sheet(len(timed), texts, numbers, notes, lambda index: f"slice {index + 1}")
    return trace_of_sheet(sheet, facts, label, options, "perfetto")


def _plain_trace(slices: Slices, timed: Timed, options: ReadOptions, notes: list[Note]) -> Trace:
    tracks = slices.tracks
    named_rank = rank_among([*(track.name for track in tracks.described.values()), *tracks.process_names.values()])
    owners = [_owner(tracks, key, named_rank) for key in tracks.index]
    distinct = {owner: index for index, owner in enumerate(sorted(set(owners)))}
    process = np.array([distinct[owner] for owner in owners])[timed.lane]
    ranks = [None if rank == NONE else rank for rank, *_ in distinct]
    stated = slices.arguments.numbers("rank", timed.row)
    by_annotation = bool(np.all((stated >= 0) & (stated < SMALL_NUMBER_LIMIT)))
    # Tracks may share a name, and only slices of one track nest.
    streams = [f"{tracks.described.get(key, Track()).name or 'track'} #{index}" for key, index in tracks.index.items()]
    events = Events.make(
        len(timed),
        name=timed.name,
        start_ns=timed.start_ns,
        duration_ns=timed.duration_ns,
        stream=Labels(timed.lane.astype(np.int32), streams),
        bytes=np.maximum(slices.arguments.numbers("bytes", timed.row), NONE),
    )
    default = timed.category.map(lambda text: KIND_OF_CATEGORY.get(text.lower(), HOST))

    def rank_of(owner: int) -> int | None:
        return owner if by_annotation else ranks[owner]

    return trace_of_spans("perfetto", events, stated if by_annotation else process, rank_of, default, options, notes)


def _owner(tracks: Tracks, key: Hashable, named_rank: Callable[[str], int | None]) -> tuple[int, tuple[int, int], int]:
    """The rank that a track or those above it name; failing that, their process and any device that they name."""
    process = tracks.process(key)
    names = [*(track.name for track in tracks.lineage(key)), tracks.process_names.get(process, "") if process else ""]
    for name in reversed(names):  # the outermost first: a thread may be named after its peer
        if (rank := named_rank(name)) is not None:
            return rank, (0, 0), NONE
    device = next(filter(None, map(_DEVICE_NAME.search, reversed(names))), None)
    return NONE, process or (0, 0), int(device[1]) if device else NONE
