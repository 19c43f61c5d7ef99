"""Reads sources, and decides what a file that cannot be read means for the run."""

from collections.abc import Sequence
from pathlib import PurePath

from msgspec.structs import replace

from commscope.base.errors import ErrorsOfNoRank, InputError, NotATrace, NoTraces
from commscope.model.codes import NoteCode
from commscope.model.events import Events
from commscope.model.notes import Note, noted
from commscope.model.step_markers import assign_steps
from commscope.model.trace import Trace
from commscope.model.vocabulary import HOST
from commscope.options.read_options import ReadOptions
from commscope.parsers.io.places import on_disk
from commscope.parsers.io.sources import File, Source
from commscope.parsers.registry import load_format


def read_source(source: Source, options: ReadOptions) -> Trace:
    """With steps assigned, and every host span in `host`."""
    with on_disk(source) as here:
        trace = load_format(source.reader).read(here, options)
    events, notes = assign_steps(trace.events, len(trace.header.timelines), options.step_marker, trace.host)
    header, is_host = replace(trace.header, notes=[*trace.header.notes, *notes]), events.kind == HOST
    if not is_host.any():
        return Trace(header, events, trace.host)
    return Trace(header, events.take(~is_host), Events.concat([events.take(is_host).without_blanks(), trace.host]))


def judge_refusals(refused: Sequence[tuple[File, InputError]], any_read: bool, paths: Sequence[object]) -> list[Note]:
    """With some trace read, a stray is skipped and an unreadable rank is a warning. With none, it is an error."""
    lost = [error for file, error in refused if file.named or not isinstance(error, NotATrace)]
    if not any_read:
        if lost:
            raise lost[0]
        detail = f" ({refused[0][1]})" if len(refused) == 1 else ""
        where = ", ".join(map(str, paths))
        raise NoTraces(f"{where}: no traces found{detail}; give a trace, or the folder that the profiler wrote")
    strays = [PurePath(error.source).name for _, error in refused if error not in lost]
    listed = ", ".join(strays[:3]) + (" and others" if strays[3:] else "")
    return [
        *(noted(_code(error), f"Left out {PurePath(error.source).name}: it {error.cause}.") for error in lost),
        noted(NoteCode.SKIPPED_FILES, f"Skipped files that are not traces: {listed}.", len(strays)),
    ]


def _code(error: InputError) -> NoteCode:
    return NoteCode.UNKNOWN_ERROR if isinstance(error, ErrorsOfNoRank) else NoteCode.UNREADABLE
