"""Claims Chrome trace JSON, and hands each file to its dialect."""

import dataclasses
import re
from collections.abc import Sequence

from commscope.notes import Note
from commscope.options import ReadOptions
from commscope.parsers.ascend.lanes import is_ascend
from commscope.parsers.bytestream import ByteStream
from commscope.parsers.chrome.container import read_spans
from commscope.parsers.chrome.jax_folder import place_in_folder, with_copies
from commscope.parsers.chrome.kineto import is_kineto, read_kineto
from commscope.parsers.chrome.plain import read_plain
from commscope.parsers.chrome.scanner import SEPARATORS
from commscope.parsers.chrome.spans import Spans
from commscope.parsers.chrome.xla import is_xla, read_xla
from commscope.parsers.chrome.xla_cpu import is_xla_cpu, read_xla_cpu
from commscope.parsers.sources import HEAD_BYTES, File, Source
from commscope.trace import Trace

_JSON = re.compile(rb'\s*(\{\s*("|\Z)|\[[\s,]*([{\]]|\Z))')
_AFTER_COMMENTS = re.compile(rb'%b(\[%b)?\{\s*"' % (SEPARATORS.pattern, SEPARATORS.pattern))
_NCCL_BACKEND = re.compile(rb'"distributedInfo"\s*:\s*\{\s*"backend"\s*:\s*"nccl"')
_DIALECTS = ((is_xla, read_xla), (is_kineto, read_kineto), (is_xla_cpu, read_xla_cpu))


def claim(files: Sequence[File]) -> list[Source]:
    """Any JSON: a trace's header can be too long to tell more from the first bytes."""
    files = [file for file in files if _JSON.match(file.head) or _is_commented_trace(file.head)]
    return [Source.of(__name__, *same) for same in with_copies(files)]


def _is_commented_trace(head: bytes) -> bool:
    return bool(_AFTER_COMMENTS.match(head)) and (b'"traceEvents"' in head or b'"ph"' in head)


def read(source: Source, options: ReadOptions) -> Trace:
    path = source.files[0].path
    on_gpus = _NCCL_BACKEND.search(next(ByteStream(path, source.label, HEAD_BYTES).blocks(), b""))
    spans, notes = read_spans(
        path, source.label, options.jobs, needs_operators=not on_gpus or bool(options.step_marker)
    )
    if is_ascend(spans):
        from commscope.parsers.ascend.profile import read_lone_timeline

        return read_lone_timeline(source.files[0], spans, notes, options)
    return place_in_folder(read_dialect(spans, notes, options), source)


def read_dialect(spans: Spans, notes: list[Note], options: ReadOptions) -> Trace:
    trace = next((dialect for fits, dialect in _DIALECTS if fits(spans)), read_plain)(spans, options)
    return Trace(dataclasses.replace(trace.header, notes=[*notes, *trace.header.notes]), trace.events)
