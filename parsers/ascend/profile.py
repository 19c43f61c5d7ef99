"""Reads a rank's profile from the richest of its files that can be read."""

import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from commscope.base.errors import InputError
from commscope.model.codes import NoteCode
from commscope.model.notes import Note, noted
from commscope.model.trace import Trace
from commscope.options.read_options import ReadOptions
from commscope.parsers.ascend.assemble import Extras, assemble
from commscope.parsers.ascend.common.layout import WITH_EVENTS, Profile, Role, device_in_name, slice_number
from commscope.parsers.ascend.common.metadata import left_out, read_metadata
from commscope.parsers.ascend.common.recording import Recording
from commscope.parsers.ascend.exports import summaries
from commscope.parsers.ascend.exports.database import read_database
from commscope.parsers.ascend.exports.lanes import is_ascend
from commscope.parsers.ascend.exports.timeline import load_timeline, read_timeline
from commscope.parsers.chrome.dialects import read_dialect
from commscope.parsers.io.sources import File
from commscope.parsers.trace_json.spans import Spans

T = TypeVar("T")

_SUMMARIES = (Role.OPERATIONS, Role.ANALYSIS)
_NO_EVENTS = "is part of an Ascend profile, but holds no events; give the rank's whole folder"
_NOT_EXPORTED = (
    "holds no exported Ascend timeline, database or kernel table; give the rank's whole folder, "
    "after running torch_npu.profiler.profiler.analyse or `msprof --export=on` on it"
)


class _OtherDialect(Exception):
    """A file that only has the name of an Ascend timeline."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace


def read_lone_timeline(file: File, spans: Spans, notes: list[Note], options: ReadOptions) -> Trace:
    return assemble(read_timeline(spans, notes, options), read_metadata(file.path), Extras(file.path.name), options)


def read_profile(profile: Profile, options: ReadOptions) -> Trace:
    try:
        recording, file, failed = _read_best(profile, options)
    except _OtherDialect as other:
        return other.trace
    notes = [
        noted(
            NoteCode.ASCEND_FALLBACK,
            f"Read {file.path.name} instead of {Path(error.source).name}, which {error.cause}.",
        )
        for error in failed
    ]
    extras = _extras(profile, recording, {file.label, *(error.source for error in failed)}, notes)
    recording = replace(recording, notes=[*recording.notes, *notes])
    return assemble(recording, read_metadata(file.path), extras, options)


def _inputs(profile: Profile) -> list[tuple[Role, list[File]]]:
    """Each file, or set of slices or of iterations, that tells the whole story by itself, the richest first."""
    inputs = []
    for role in WITH_EVENTS:
        files = sorted(profile.having(role), key=_stamp)
        iterations = {re.sub(r"_\d{14}", "", file.path.name): file for file in files if device_in_name(file.path.name)}
        inputs += [(role, list(iterations.values()))] if iterations else []
        files = [file for file in files if not device_in_name(file.path.name)]
        slices = {number: file for file in files if (number := slice_number(file.path.name)) is not None}
        inputs += [(role, [file]) for file in files if slice_number(file.path.name) is None]
        inputs += [(role, [slices[number] for number in sorted(slices)])] if slices else []

    def order(candidate: tuple[Role, list[File]]) -> tuple[int, ...]:
        # Only msprof's exports bear a time stamp. They lack the framework's steps, and the newest replaces the others.
        role, files = candidate
        stamp = max(map(_stamp, files))
        by_iteration = device_in_name(files[0].path.name) is not None
        return role in _SUMMARIES, by_iteration, stamp > 0, role.value, -stamp, len(files[0].path.name)

    return sorted(inputs, key=order)


def _stamp(file: File) -> int:
    match = re.search(r"\d{14}", file.path.name)
    return int(match[0]) if match else 0


def _read_best(profile: Profile, options: ReadOptions) -> tuple[Recording, File, list[InputError]]:
    """An input with flaws is used only if no later one that covers as much is whole."""
    failed: list[InputError] = []
    flawed: tuple[Recording, File] | None = None
    for role, files in _inputs(profile):
        if flawed and _has_events(flawed[0]) and role in _SUMMARIES:
            break
        try:
            recording = _read(profile, role, files, options)
        except InputError as error:
            failed.append(error)
            continue
        if flaw := _flaw(recording):
            flawed = flawed or (recording, files[0])
            failed.append(InputError(files[0].label, flaw))
        else:
            return recording, files[0], failed
    if flawed:
        return *flawed, [error for error in failed if error.source != flawed[1].label]
    if failed:
        raise failed[0]
    if all(file.named for file in profile.files):
        raise InputError(profile.files[0].label, _NO_EVENTS)
    raise InputError(profile.label, _NOT_EXPORTED)


def _has_events(recording: Recording) -> bool:
    return bool(len(recording.tasks) or len(recording.operations))


def _flaw(recording: Recording) -> str | None:
    if recording.is_cut_short:
        return "is cut short"
    return None if _has_events(recording) else "has no device work"


def _read(profile: Profile, role: Role, files: Sequence[File], options: ReadOptions) -> Recording:
    if role == Role.DATABASE:
        return read_database(files[0], options)
    if role == Role.KERNELS:
        from commscope.parsers.ascend.exports.tables import read_kernels  # with pyarrow, which is slow to load

        recording = read_kernels(files)
    elif role == Role.TIMELINE:
        spans, notes = load_timeline(files, options)
        if len(profile.files) == 1 and not is_ascend(spans) and "Python" not in spans.process_names.values():
            raise _OtherDialect(read_dialect(spans, notes, options))
        recording = read_timeline(spans, notes, options)
    else:
        return summaries.read_operations(files[0], role)
    numbers = [number for file in files if (number := slice_number(file.path.name)) is not None]
    missing = max(numbers, default=-1) + 1 - len(set(numbers))
    message = f"Slices of {files[0].path.name} are missing, and so is what they held from every figure."
    recording.notes.append(noted(NoteCode.TRUNCATED, message, missing))
    return recording


def _extras(profile: Profile, recording: Recording, tried: set[str], notes: list[Note]) -> Extras:
    def first(*readers: tuple[Role, Callable[[File], T]]) -> T | None:
        for role, read in readers:
            for file in profile.having(role):
                try:
                    if found := read(file):
                        return found
                except InputError as error:
                    if file.label not in tried:
                        notes.append(left_out(error))
                        tried.add(file.label)
        return None

    ids = totals = moved = None
    operations = recording.operations
    if np.any((operations.bytes <= 0) | operations.name.test(lambda name: "SendRecv" in name)):
        moved = first(*((r, partial(summaries.read_moved_bytes, role=r)) for r in _SUMMARIES))
    if (operations.group.codes < 0).any():
        ids = first(*((r, partial(summaries.read_group_ids, role=r)) for r in _SUMMARIES))
    if recording.coverage == "full" and not recording.totals:
        from commscope.parsers.ascend.exports.tables import read_step_totals

        totals = first((Role.TOTALS, read_step_totals), (Role.ANALYSIS, summaries.read_step_totals))
    transfers = first(
        *((role, partial(summaries.read_transfers, role=role, notes=notes)) for role in (Role.MATRIX, Role.ANALYSIS))
    )
    label = os.path.basename(profile.label)
    return Extras(label, profile.short_groups, ids or (), transfers or (), totals or {}, moved or {})
