"""The folder that `jax.profiler` writes: plugins/profile/<time>/<host>.xplane.pb, and one or two copies as JSON."""

from collections.abc import Sequence
from pathlib import PurePath

import numpy as np
from msgspec.structs import replace

from commscope.model.codes import NoteCode
from commscope.model.notes import Note, noted
from commscope.model.trace import Trace
from commscope.parsers.io.sources import File, Source
from commscope.parsers.trace_json.spans import Spans

COPY_NAME, JSON_SUFFIX, XPLANE_SUFFIX = "perfetto_trace.json.gz", ".trace.json.gz", ".xplane.pb"
UNCAPPED = "uncapped"  # in the header of Spans that did not come from JSON
CAPS = (1_000_000, 5_000_000)  # the events that the JSON keeps, in older and newer releases
_CAP_SLACK = 0.001  # of a cap: some events may be of a sort that is not read
_CAPPED = (
    "JAX's JSON holds only the first events of this trace, so its end is missing and its last step is partial. "
    "Give the .xplane.pb, which has them all."
)


def capped_note(spans: Spans) -> Note:
    events = np.count_nonzero(np.array([site.ph == "X" for site in spans.sites], bool)[spans.rows.site])
    is_capped = UNCAPPED not in spans.header and any(0 <= cap - events <= _CAP_SLACK * cap for cap in CAPS)
    return noted(NoteCode.CAPPED_TRACE, _CAPPED, is_capped)


def host_of(name: str) -> str:
    return name.removesuffix(".gz").removesuffix(".zst").removesuffix(XPLANE_SUFFIX).removesuffix(".trace.json")


def with_copies(files: Sequence[File]) -> list[list[File]]:
    """Each file alone, but JAX's copy for Perfetto behind its original. Neither states a rank to show it a copy."""
    copies = {file.path.parent: file for file in files if file.path.name == COPY_NAME}
    groups = [[file] for file in files if file.path.name != COPY_NAME]
    for group in groups:
        is_original = group[0].path.name.endswith(JSON_SUFFIX) or XPLANE_SUFFIX in group[0].path.name
        if is_original and (copy := copies.pop(group[0].path.parent, None)):
            group.append(copy)
    return groups + [[copy] for copy in copies.values()]


def place_in_folder(trace: Trace, source: Source) -> Trace:
    """One host's files in several folders of one run are captures of the same devices."""
    path, header = PurePath(source.label), trace.header
    timelines = header.timelines
    if path.parts[-4:-2] == ("plugins", "profile"):
        host_file = path.parents[1] / host_of(path.name)
        timelines = [replace(old, key=f"{host_file} {index}") for index, old in enumerate(timelines)]
    message = "Skipped JAX's JSON where it is a copy of the profile beside it."
    copies = noted(NoteCode.SKIPPED_FILES, message, len(source.files) - 1)
    return replace(trace, header=replace(header, timelines=timelines, notes=[*header.notes, copies]))
