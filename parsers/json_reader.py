"""Claims Chrome trace JSON, and hands each file to its dialect."""

import dataclasses
import re
from collections.abc import Sequence

from msgspec.structs import replace

from commscope.base.labels import LABELS_KEY, STEPS_SUFFIX
from commscope.model.trace import Trace
from commscope.options.read_options import ReadOptions
from commscope.parsers.ascend.exports.lanes import is_ascend
from commscope.parsers.chrome.dialects import read_dialect
from commscope.parsers.io.bytestream import ByteStream
from commscope.parsers.io.sources import HEAD_BYTES, File, Source, Streamed
from commscope.parsers.kineto.recorded import is_step_times, step_times_of, with_record
from commscope.parsers.kineto.serving import aside_by_name
from commscope.parsers.trace_json.container import read_spans
from commscope.parsers.trace_json.scanner import SEPARATORS
from commscope.parsers.xla.jax_folder import place_in_folder, with_copies

_JSON = re.compile(rb'\s*(\{\s*("|\Z)|\[[\s,]*([{\]]|\Z))')
_HEADER_RANK = re.compile(rb'"distributedInfo"\s*:\s*\{[^{}]*?"rank"\s*:\s*(\d{1,7})\s*[,}]')
_AFTER_COMMENTS = re.compile(rb'%b(\[%b)?\{\s*"' % (SEPARATORS.pattern, SEPARATORS.pattern))


def claim(files: Sequence[File]) -> list[Source]:
    """Any JSON: a trace's header can be too long to tell more from the first bytes."""
    times = [file for file in files if is_step_times(file)]
    files = [file for file in files if file not in times and (_JSON.match(file.head) or _is_commented_trace(file.head))]
    return [Streamed.of(__name__, *same, *step_times_of(same[0], times)) for same in with_copies(files)]


def _is_commented_trace(head: bytes) -> bool:
    return bool(_AFTER_COMMENTS.match(head)) and (b'"traceEvents"' in head or b'"ph"' in head)


def stated_ranks(source: Source) -> range | None:
    """The rank in PyTorch's header, if that comes before the events."""
    head = ByteStream(source.files[0].content, source.label, HEAD_BYTES).head()
    stated = _HEADER_RANK.search(head.partition(b'"traceEvents"')[0])
    return range(int(stated[1]), int(stated[1]) + 1) if stated else None


def read(source: Source, options: ReadOptions) -> Trace:
    spans, notes = read_spans(source.files[0], options.jobs)
    if is_ascend(spans):
        from commscope.parsers.ascend.profile import read_lone_timeline

        return read_lone_timeline(source.files[0], spans, notes, options)
    trace = read_dialect(spans, notes, options)
    header = replace(trace.header, aside=trace.header.aside or aside_by_name(source.label))
    if isinstance(labels := spans.header.get(LABELS_KEY), dict):
        header = replace(header, labels={key: str(value) for key, value in labels.items()})
    times = [file for file in source.files[1:] if file.path.name.endswith(STEPS_SUFFIX)]
    source = dataclasses.replace(source, files=[file for file in source.files if file not in times])
    return place_in_folder(replace(trace, header=with_record(header, spans.header, times)), source)
