"""Tells which tool wrote a Chrome trace, and reads it as that tool means it."""

from msgspec.structs import replace

from commscope.model.notes import Note
from commscope.model.trace import Trace
from commscope.options.read_options import ReadOptions
from commscope.parsers.chrome.comm_libraries import is_horovod, is_nccl_plugin, read_horovod, read_nccl_plugin
from commscope.parsers.chrome.plain import read_plain
from commscope.parsers.kineto.reader import is_kineto, read_kineto
from commscope.parsers.trace_json.spans import Spans
from commscope.parsers.xla.cpu import is_xla_cpu, read_xla_cpu
from commscope.parsers.xla.devices import is_xla, read_xla

_DIALECTS = (
    (is_xla, read_xla),
    (is_kineto, read_kineto),
    (is_xla_cpu, read_xla_cpu),
    (is_nccl_plugin, read_nccl_plugin),
    (is_horovod, read_horovod),
)


def read_dialect(spans: Spans, notes: list[Note], options: ReadOptions) -> Trace:
    trace = next((dialect for fits, dialect in _DIALECTS if fits(spans)), read_plain)(spans, options)
    return replace(trace, header=replace(trace.header, notes=[*notes, *trace.header.notes]))
