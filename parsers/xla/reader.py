"""Claims XPlane profiles, each with the JSON that JAX made of it."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import PurePath

from msgspec.structs import replace

from commscope.base.errors import InputError
from commscope.model.codes import NoteCode
from commscope.model.notes import noted
from commscope.model.trace import Trace
from commscope.options.read_options import ReadOptions
from commscope.parsers.io.sources import File, Source
from commscope.parsers.xla.jax_folder import COPY_NAME, XPLANE_SUFFIX, host_of, place_in_folder, with_copies

_VARINT = rb"[\x80-\xff]{0,9}[\0-\x7f]"
# The first plane: its length, perhaps its id, and its name.
_XSPACE = re.compile(rb"(?s)\n%b(\x08%b)?\x12.[ -~]{0,100}?(/host:|/device:|Task Environment)" % (_VARINT, _VARINT))


def claim(files: Sequence[File]) -> list[Source]:
    """The JSON is capped and lacks asynchronous collectives, so it is only there to fall back on."""
    profiles = [file for file in files if _XSPACE.match(file.head) or _is_named_one(file)]
    if not profiles:
        return []
    copies = [file for file in files if file.path.name == COPY_NAME]
    as_json = {(f.path.parent, host_of(f.path.name)): f for f in files if ".trace.json" in f.path.name}
    sources = []
    for profile, *copy in with_copies([*profiles, *copies]):
        if profile.path.name != COPY_NAME:
            beside = as_json.get((profile.path.parent, host_of(profile.path.name)))
            others = [beside, *copy] if beside and beside is not profile else copy
            sources.append(Source.of(__name__, profile, *others))
    return sources


def _is_named_one(file: File) -> bool:
    """What is plainly text, such as a Git LFS pointer, is left for discovery to explain."""
    return file.label.endswith(XPLANE_SUFFIX) and re.search(rb"[\0-\x08\x12]", file.head) is not None


def read(source: Source, options: ReadOptions) -> Trace:
    from commscope.parsers.trace_json.container import read_spans
    from commscope.parsers.xla.devices import read_xla
    from commscope.parsers.xla.xplane import read_xplane

    profile, *copies = source.files
    try:
        spans, notes = read_xplane(profile.path, profile.label)
    except InputError as error:
        if not copies:
            raise
        spans, notes = read_spans(copies[0], options.jobs)
        names = [PurePath(file.label).name for file in (copies[0], profile)]
        notes.append(noted(NoteCode.UNREADABLE, "Read {} instead of {}, which {}.".format(*names, error.cause)))
        source = dataclasses.replace(source, files=copies)
    trace = read_xla(spans, options)
    trace = replace(trace, header=replace(trace.header, notes=[*notes, *trace.header.notes]))
    return place_in_folder(trace, source)
