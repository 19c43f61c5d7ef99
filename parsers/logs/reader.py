"""Claims logs. A rank's identity spans files, so all files of one format are one source.

Each source names the module that reads it, so a run with no logs imports none of them.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

from commscope.base.errors import InputError
from commscope.parsers.io.bytestream import ByteStream
from commscope.parsers.io.sources import HEAD_BYTES, File, Source, common_folder
from commscope.parsers.logs.common.cues import Cues

_HCCL, _NCCL, _RAS, _FLIGHT = (f"{__package__}.{name}.reader" for name in ("hccl", "nccl", "ras", "flight_recorder"))

_STDERR = "standard error"  # it names neither library, so it goes with the reader of the job's other logs

# Each is searched for only in text that holds its cue.
_MARKS = (
    (_HCCL, b"HCCL(", re.compile(rb"HCCL\(\d+,[^)\n]{0,64}\):\d{4}-\d\d-\d\d[- ]")),
    (_HCCL, b"EI000", re.compile(rb"EI000[26]\)?:")),
    (_NCCL, b" NCCL ", re.compile(rb" NCCL (?:(?<=\] NCCL )INFO|WARN) ")),
    (_HCCL, b"[ERROR]", re.compile(rb"\[ERROR\] ?[A-Z_]{2,16}\(\d+,[^)\n]{0,64}\):\d{4}-\d\d-\d\d[- ]")),
)
# A report is often pasted beside other lines, so a file may have this reader and one of those.
_RAS_MARKS = (
    re.compile(rb"#\d+-\d+ \([0-9a-f]{8,16}\) (?:MISMATCH|INCOMPLETE|ERROR)"),
    re.compile(rb"# +in group +per comm +per node"),
    re.compile(rb'"communicators_count"\s*:'),
)
_LONGEST_MARK = 512  # kept of each block, since a mark may lie across two
_JSON = re.compile(rb'\s*(\{\s*"|\[\s*[{\]])')
_TRACE_KEY = re.compile(rb'"(?:traceEvents|ph|schemaVersion|schema_version)"\s*:')
_DUMP_START = re.compile(
    rb'\s*\{\s*"(?:(?:comm_lib_|nccl_)?version|entries|[hn]ccl_comm_state|pg_config|pg_status)"|\x80[\x02-\x05]'
)
_DUMP_KEY = re.compile(rb'pg_status|pg_config(?!"\s*:\s*\[)|collective_seq_id|profiling_name|[hn]ccl_comm_state')
_EVIDENCE = re.compile(rb'\s*\{\s*"commscope"\s*:\s*\{\s*"rank"')
_BINARY = re.compile(rb"[\x00-\x06\x0e-\x1a]")
_SAMPLE_BYTES, _BINARY_FROM = 2048, 8  # a log may hold a stray control byte; random data has 150 in so many
_QUOTES_LOGS = (".md", ".rst", ".py", ".sh", ".ipynb", ".html", ".cc", ".cpp", ".h")

_SEARCHED_BYTES = 64 << 20  # of a file found in a folder; a named file is searched to its end
_SEARCHED_BYTES_IN_VAIN = 1 << 30  # after which a folder is taken to hold other text, such as a data set


def claim(files: Sequence[File]) -> list[Source]:
    by_reader: dict[str, list[File]] = defaultdict(list)
    in_vain = 0
    for file in files:
        if not file.named and file.label.endswith(_QUOTES_LOGS):
            continue
        readers = _readers_of_head(file.head)
        if readers in ([], [_STDERR]) and _may_be_log(file.head) and (file.named or in_vain < _SEARCHED_BYTES_IN_VAIN):
            found, searched = _search(file)
            readers = found or readers
            in_vain += 0 if readers else searched
        for reader in readers:
            by_reader[reader].append(file)
    if neutral := by_reader.pop(_STDERR, None):
        reader = _HCCL if _HCCL in by_reader and _NCCL not in by_reader else _NCCL
        taken = {file.label for file in (*by_reader[reader], *neutral)}
        by_reader[reader] = [file for file in files if file.label in taken]
    return [Source.of(reader, *own, label=_label(own)) for reader, own in by_reader.items()]


def _label(files: Sequence[File]) -> str:
    """Their common folder, if they are several and have one."""
    return common_folder([file.label for file in files]) or files[0].label


def _readers_of_head(head: bytes) -> list[str]:
    if _JSON.match(head) and _TRACE_KEY.search(head):
        return []
    is_dump = _EVIDENCE.match(head) or (_DUMP_START.match(head) and _DUMP_KEY.search(head))
    return [_FLIGHT] if is_dump else _readers_of_text(head, _is_prose(head))


def _readers_of_text(text: bytes, any_error: bool = True) -> list[str]:
    cues = Cues(text)
    readers = list(islice((reader for reader, cue, mark in _MARKS if cue in cues and mark.search(text)), 1))
    readers = readers or _readers_of_stderr(cues, any_error)
    return readers + [_RAS] * any(mark.search(text) for mark in _RAS_MARKS)


def _readers_of_stderr(cues: Cues, any_error: bool) -> list[str]:
    """Another format's file may quote an error, so it must hold a message that we understand."""
    from commscope.parsers.logs.stderr.wording import messages, names_library

    found = (own for own in messages(cues) if any_error or own.kind not in ("error", "exception"))
    lines = b"".join(own.text for own in found if names_library(own))
    return [_HCCL if b"HCCL" in lines else _NCCL if b"NCCL" in lines else _STDERR] if lines else []


def _is_prose(head: bytes) -> bool:
    """Text that no other format would take."""
    return len(_BINARY.findall(head, 0, _SAMPLE_BYTES)) < _BINARY_FROM and not _JSON.match(head)


def _may_be_log(head: bytes) -> bool:
    return len(head) == HEAD_BYTES and _is_prose(head)


def _search(file: File) -> tuple[list[str], int]:
    """A launcher's log can begin with any amount of other output. Also gives the bytes searched."""
    searched, tail, found = 0, b"", list[str]()
    try:
        for block in ByteStream(file.content, file.label).blocks():
            searched += len(block)
            found = _readers_of_text(tail + block) or found
            if found not in ([], [_STDERR]) or (searched >= _SEARCHED_BYTES and not file.named):
                break
            tail = block[-_LONGEST_MARK:]
    except InputError:
        pass  # discovery reports it as a file that no format took
    return found, searched
