"""Reads a Chrome trace file into Spans: on several processes if it is large, and with notes on its damage."""

import re
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from commscope.base.errors import InputError, NotATrace
from commscope.base.labels import JOB_KEY, LABELS_KEY
from commscope.base.processes import run_beside_processes, run_in_processes
from commscope.model.codes import NoteCode
from commscope.model.notes import Note, noted
from commscope.parsers.io.bytestream import ByteStream
from commscope.parsers.io.sources import File
from commscope.parsers.trace_json.collector import Collector, Part, join_parts
from commscope.parsers.trace_json.pairs import complete_spans
from commscope.parsers.trace_json.repair import Broken, Incomplete, TooDeep, repair_value
from commscope.parsers.trace_json.scanner import Scan, Scanner
from commscope.parsers.trace_json.spans import Spans

LEAST_PART_BYTES = 12 << 20  # less is read before a worker has started
LEAST_BYTES_BY_SHAPES = 20 << 20  # less is decoded event by event before Arrow has been imported
_MOST_BYTES_WITH_A_PART_HERE = 512 << 20  # reading more leaves this process's memory in pieces, and its peak higher
_BLOCK_BYTES = 128 << 10  # the allocator hands larger ones back to the system, and each then costs page faults
_INFLATING_SHARE = 0.15  # of the time to read some bytes
_HEADER_KEYS = (
    *("distributedInfo", "baseTimeNanoseconds", "deviceProperties", "host_name", "schemaVersion"),
    *(LABELS_KEY, JOB_KEY),
)
_Header = msgspec.defstruct("Header", [(key, Any, None) for key in _HEADER_KEYS])


def read_spans(file: File, jobs: int = 1) -> tuple[Spans, list[Note]]:
    """Every span comes back as an `X` row with valid times, whatever pairs it was written as."""
    parts, scans = zip(*_scan(file, jobs), strict=True)
    label, first, last = file.label, scans[0], scans[-1]
    header, header_repaired = _read_header(first.before, last.after)
    is_object = first.before.startswith(b"{")
    cut_short = (
        any(scan.cut_short for scan in scans)
        or (bool(first.before) and not last.closed)
        or (is_object and not _ends_whole(last.after, header_repaired))
    )
    repaired = sum(scan.repaired for scan in scans) + sum(part.repaired for part in parts)
    spans, notes = complete_spans(join_parts(parts, header))
    if not np.any(spans.rows.duration_ns >= 0):
        if cut_short:
            raise InputError(label, "is cut short before its first timed event; copy or record it again")
        error = InputError if is_object else NotATrace
        raise error(label, "has no timed events, so it is not a usable trace; record while the job is working")
    name = Path(label).name
    dropped = sum(scan.dropped for scan in scans)
    return replace(spans, dropped=dropped + sum(note.count for note in notes)), [
        noted(NoteCode.REPAIRED, "Invalid JSON was repaired.", repaired + (header_repaired and not cut_short)),
        noted(NoteCode.DROPPED_EVENTS, "Events beyond repair were dropped.", dropped),
        noted(NoteCode.TRUNCATED, f"{name} is cut short: what followed is missing from every figure.", cut_short),
        noted(
            NoteCode.OPEN_ENDED,
            "A file with one event a line does not show whether lines are missing from its end.",
            not (first.before or cut_short),
        ),
        *notes,
    ]


def _scan(file: File, jobs: int) -> list[tuple[Part, Scan]]:
    size = ByteStream(file.content, file.label).estimated_bytes() if file.is_compressed else file.stored_bytes
    count = min(jobs, size // LEAST_PART_BYTES)
    scan_part = partial(_scan_part, file, size >= LEAST_BYTES_BY_SHAPES)
    if count > 1:
        # To reach its part of a compressed file, a worker must inflate all before it, so later parts are shorter.
        shares = (1 - _INFLATING_SHARE * file.is_compressed) ** np.arange(count)
        bounds = pairwise([*(size * (np.cumsum(shares) - shares) / shares.sum()).astype(int).tolist(), None])
        run = run_beside_processes if size <= _MOST_BYTES_WITH_A_PART_HERE else partial(run_in_processes, jobs=count)
        try:
            found = list(run(scan_part, list(bounds)))
        except InputError:  # perhaps only because a part began in the wrong place
            found = []
        # Each part guessed where it begins. The guess was right if the part before it ended there.
        for index, (_, scan) in enumerate(found):
            if scan.end is None:
                return found[: index + 1]
            if scan.end != found[index + 1][1].begin:
                break
    return [scan_part((0, None))]


def _scan_part(file: File, by_shapes: bool, bounds: tuple[Any, Any]) -> tuple[Part, Scan]:
    scanner = Scanner(ByteStream(file.content, file.label, _BLOCK_BYTES), *bounds)
    return Collector().collect(scanner, by_shapes), scanner.scan


def _ends_whole(after: bytes, damaged: bool) -> bool:
    last = after.rpartition(b'"traceName"')[2]  # Kineto's log lines come before it, and may hold any braces
    return not damaged or (last.rstrip().endswith(b"}") and last.count(b"{") < last.count(b"}"))


def _read_header(before: bytes, after: bytes) -> tuple[dict[str, Any], bool]:
    """The top-level keys on both sides of the events, and whether they had to be salvaged one by one."""
    if not before.startswith(b"{"):
        return {}, False
    text = before + after
    try:
        found = msgspec.structs.asdict(msgspec.json.decode(text, type=_Header))
        return {key: value for key, value in found.items() if value is not None}, False
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        header = {}
    for key in _HEADER_KEYS:
        if match := re.search(rb'"%b"\s*:(?=\s*[^,]*[,}]|\s*[\[{])' % key.encode(), text):
            try:
                header[key] = msgspec.json.decode(repair_value(text, match.end())[0])
            except (msgspec.DecodeError, Broken, Incomplete, TooDeep):
                continue
    return header, True
