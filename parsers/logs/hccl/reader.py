"""HCCL's lines in CANN logs (plog). Each file is read alone; join_files.py joins the files of one process."""

import re
from collections import defaultdict
from functools import lru_cache
from pathlib import PurePath

from commscope.model.codes import NoteCode
from commscope.model.notes import Note, noted
from commscope.model.trace import Trace
from commscope.model.vocabulary import operation
from commscope.options.read_options import ReadOptions
from commscope.parsers.io.sources import File, Source
from commscope.parsers.logs.common.cues import Cues
from commscope.parsers.logs.common.lines import Lines, before, damaged_note, text, time_ns
from commscope.parsers.logs.common.processes import Membership, Process
from commscope.parsers.logs.hccl.failures import FAILURE, Failures, quoted_reports
from commscope.parsers.logs.hccl.fields import Fields, bytes_of, fields_of, number, split_tag
from commscope.parsers.logs.hccl.join_files import join_parts
from commscope.parsers.logs.records import refusal, text_trace
from commscope.parsers.logs.stderr.ranks import StandardError
from commscope.parsers.logs.stderr.wording import CANN_HEADER

# HCCL's lines, and the errors of CANN's other modules.
_HEADER = re.compile(rb"\] (HCCL|(?<=\[ERROR\] )[A-Z_]{2,16})" + CANN_HEADER + rb"\.(\d{3})\.(\d{3}) ?")
_UNSPACED = re.compile(rb"\](?=[A-Z_]{2,16}\(\d)")  # some releases' level; mended first, so that _HEADER stays fast
_LAUNCHER = re.compile(rb"\[[a-z]*\d{1,6}(?:,\d{1,6})?\]|\s*\d{1,6}: |[A-Za-z][\w.-]*: ")
_KIND = re.compile(
    rb"Entry-H(?:ccl|com)(?P<api>\w{1,64})|hcclCommInitInfo:|SetupAgent (?=rankNum)|RootInfoDetect\] (?=nRanks)"
    rb"|HcclCommInitRootInfo\w{0,16} success|(?P<table>hcom init by \w{1,8}|HcclCommInitClusterInfo\w{0,16}) success"
    rb"| Key Info\](?P<key_info>)"
)
_THREAD = re.compile(rb"\[\d{1,10}\]")
_TABLE_WORLD = b"hccl_world_group"  # the communicator that a rank table makes
_CALL_API = re.compile(
    r"(?i)(AllReduce|AllGather|ReduceScatter|AllTo+All|Broadcast|Reduce|Scatter|Gather|Barrier|BatchSendRecv|Send|Recv"
    r"|Receive)(?P<uneven>VC?(?!2))?(Inner|V2)*"
)
_LOG_FOLDER = re.compile(r"(?:[/\\](?:run|debug|security))?(?:[/\\](?:plog|device-\d+))?\Z")
_NAMED_PID = re.compile(r"(?:(?P<device>device)|plog|plog-parser)-(?P<pid>\d{1,10})[_-]")
_LONGEST_MESSAGE = 2048  # more than CANN writes on a line; it bounds the work on a garbled one
_KIND_BYTES = 256  # a message says what it is right after its source file and thread
_TELLING_BYTES = 64  # a message cut sooner may have been of any kind
_PREFIX_BYTES = 128  # the most that a launcher puts before a line
_LEVEL_BYTES = 8  # a prefix no longer is only the log's own level, such as [ERROR]
_MOST_DAMAGED = 64  # lines of one file whose communicator is sought


def read(source: Source, options: ReadOptions) -> Trace:
    notes: list[Note] = []
    stderr = StandardError()
    files = [_File(file, notes, stderr) for file in source.files]
    parts = [part for file in files for part in file.read()]
    quoted = [] if any(part.timeouts for part in parts) else [report for file in files for report in file.quoted]
    processes = join_parts(parts, {part: home for file in files for part, home in file.homes.items()}, quoted)
    stderr.has_folded_reports = any(file.folds_errors or (file.folds_quoted and quoted) for file in files)
    if not (stderr or any(process.memberships or process.timeouts for process in processes)):
        cause = "is a CANN log with no HCCL communicator, call or timeout in it"
        advice = "give the whole log folder, with run/plog and debug/plog"
        raise refusal(source.label, cause, advice, [*processes, stderr.stray])
    if not any(member.ops for process in processes for member in process.memberships):
        notes.append(noted(NoteCode.NO_CALLS, "The HCCL logs list no calls; set HCCL_ENTRY_LOG_ENABLE=1."))
    return text_trace("hccl_log", processes, notes, stderr)


@lru_cache(maxsize=256)
def _call_of(api: bytes) -> tuple[int, bool] | None:
    """The operation, and whether it states one size. Many entry points are not calls."""
    match = _CALL_API.fullmatch(text(api))
    return (operation(match[1]), not match["uneven"]) if match else None


def _is_cut(line: bytes) -> bool:
    """Of a last line with no newline. One that we would not have read may end anyhow."""
    header = _HEADER.search(line)
    if header is None:  # the framework's error text, as pasted, is no line of a CANN log
        return bool(line) and len(line) < _PREFIX_BYTES and line.startswith(b"[")
    matters = (
        len(line) - header.end() < _TELLING_BYTES
        or b"Entry-" in line
        or _KIND.search(line)
        or b"information is" in line
    )
    return bool(matters) and not line.endswith((b"]", b"].", b"|"))


class _File:
    """Gives a part for each device of each process, and one for each report of a failure, which names no device."""

    def __init__(self, file: File, notes: list[Note], stderr: StandardError) -> None:
        self._notes, self._lines, self._stderr = notes, Lines(file, notes), stderr
        self._folder = _LOG_FOLDER.sub("", str(file.path.absolute().parent), count=1)
        self._name = PurePath(file.label).name
        self._named = _NAMED_PID.match(PurePath(file.path).name)
        self._first_pid: bytes | None = None
        self._parts: dict[tuple[bytes, int, int | None], Process] = {}
        self._devices: dict[tuple[bytes, int], set[int | None]] = defaultdict(set)  # by writer
        self._members: dict[tuple[Process, str | None], Membership] = {}
        self._failures: dict[tuple[bytes, int], Failures] = {}
        self._writer, self._now_ns, self._damaged = (b"", 0), 0, 0
        self.homes: dict[Process, Process] = {}  # of a report: the one part that its writer had in this file
        self.quoted: list[Process] = []  # reports that the framework repeats in its own error text
        self.folds_errors = self.folds_quoted = self._folds_calls = False  # Ray hid some such lines
        self._announced: dict[tuple[object, ...], Fields] = {}  # a communicator's key facts, by writer and thread

    def read(self) -> list[Process]:
        self._stderr.begin_file()
        for block in self._lines.blocks():
            cues = Cues(block)
            if b"]HCCL(" in cues or b"[ERROR]" in cues:
                block = _UNSPACED.sub(b"] ", block)
            whole, headers = block.endswith(b"\n"), list(_HEADER.finditer(block))
            ends = [header.start() for header in headers[1:]] + [len(block)]
            for header, end in zip(headers, ends, strict=False):
                message = block[header.end() : min(end, header.end() + _LONGEST_MESSAGE)].partition(b"\n")[0]
                self._line(block, header, message, whole)
            for printed in self._stderr.messages(cues):
                self._stderr.read(printed, None)
            for line, _ in self._stderr.folded.values():
                self.folds_errors |= b"[ERROR]" in line and b"HCCL(" in line
                self.folds_quoted |= b"EI000" in line
                self._folds_calls |= bool((kind := _KIND.search(line)) and kind["api"] and _call_of(kind["api"]))
            self.quoted += quoted_reports(block, self._folder) if b"EI000" in cues else ()
            if not whole and _is_cut(block.strip()):
                self._lines.mark_cut()
        self._notes.append(damaged_note(self._damaged))
        self._stderr.has_folded_calls |= self._folds_calls
        for member in self._members.values() if self._folds_calls else ():
            member.intact = 0
        reports = []
        for writer, own in self._failures.items():
            self._writer = writer
            reports += own.finish()
        for part in (*self._parts.values(), *reports):
            part.file = self._name
            part.cut = self._lines.cut and not any(own.timed_out for own in self._failures.values())
        return [*self._parts.values(), *reports]

    def _line(self, block: bytes, header: re.Match[bytes], message: bytes, whole: bool) -> None:
        is_error = block.endswith(b"[ERROR", 0, header.start())
        kind = _KIND.search(message, 0, _KIND_BYTES) if header[1] == b"HCCL" else None
        if not (kind or is_error or FAILURE.search(message, 0, _KIND_BYTES)):
            return
        prefix = before(block, header.start(), _PREFIX_BYTES)
        launcher = _LAUNCHER.match(prefix) if len(prefix) > _LEVEL_BYTES else None
        self._writer = launcher[0] if launcher else b"", self._pid(header[2])
        self._now_ns = time_ns(header[3], header[4] + header[5])
        if kind is None:
            if self._writer not in self._failures:
                self._failures[self._writer] = Failures(self._new_report, self._notes)
            self._failures[self._writer].read(header[1], message, self._now_ns, is_error)
            return
        rest = message[kind.end() :]
        fields = fields_of(rest) or fields_of(rest, bare_too=True)
        if kind["api"] and (call := _call_of(kind["api"])):
            self._call(*call, fields, whole)
        elif kind["key_info"] is not None:
            self._key_info((*self._writer, *_THREAD.findall(message, 0, kind.start())), fields)
        elif not kind["api"] or kind["api"].startswith(b"CommInit"):
            self._init({b"identifier": _TABLE_WORLD} | fields if kind["table"] else fields)

    def _pid(self, stated: bytes) -> int:
        """A file is named for the process on the host. Its device's lines, or a container's, state another pid."""
        self._first_pid = self._first_pid or stated
        is_owner = self._named and (stated == self._first_pid or self._named["device"])
        return int(self._named["pid"] if self._named and is_owner else stated)

    def _new_part(self, device: int | None) -> Process:
        launcher, pid = self._writer
        return Process(self._folder + text(launcher), pid, device, first_ns=self._now_ns, last_ns=self._now_ns)

    def _new_report(self) -> Process:
        report, devices = self._new_part(None), self._devices[self._writer]
        if len(devices) == 1:
            self.homes[report] = self._parts[(*self._writer, next(iter(devices)))]
        return report

    def _part(self, fields: Fields) -> Process:
        device = number(fields, b"devicelogicid", b"logicdevid", b"deviceid", b"device")
        key = (*self._writer, device)
        if key not in self._parts:
            self._parts[key] = self._new_part(device)
            self._devices[self._writer].add(device)
        self._parts[key].last_ns = self._now_ns
        return self._parts[key]

    def _member(self, part: Process, name: str | None) -> Membership:
        if (part, name) not in self._members:
            self._members[part, name] = Membership(name)
            part.memberships.append(self._members[part, name])
        return self._members[part, name]

    def _init(self, fields: Fields) -> None:
        rank = number(fields, b"rank", b"rankid", b"userrank")
        size = number(fields, b"ranks", b"totalranks", b"ranknum", b"nranks", b"ranksize")
        if rank is None or size is None or rank >= size or not fields.get(b"identifier"):
            return
        part = self._part(fields)
        member = self._member(part, text(fields[b"identifier"]))
        if member.rank not in (None, rank) or (member.ops and member.from_start):  # logs of several, end to end
            self._parts[self._writer[0], -len(self._parts) - 1, None] = self._parts.pop((*self._writer, part.device))
            part = self._part(fields)
            member = self._member(part, member.name)
        member.rank, member.size, member.from_start = rank, size, member.from_start or not member.ops
        self._locate(part, fields)

    def _key_info(self, thread: tuple[object, ...], fields: Fields) -> None:
        """One line names a communicator, and the thread's next tells its seat and device."""
        if b"identifier" in fields:
            self._announced[thread] = fields
        elif announced := self._announced.pop(thread, None):
            name, rank = text(announced[b"identifier"]), number(fields, b"userrank")
            parts = (self._parts[(*self._writer, device)] for device in self._devices[self._writer])
            seated = (part for part in parts if (own := self._members.get((part, name))) and own.rank == rank)
            if part := next(seated, None):
                self._locate(part, fields)
            else:
                self._init(announced | fields)

    @staticmethod
    def _locate(part: Process, fields: Fields) -> None:
        if server := fields.get(b"server") or fields.get(b"serverid"):
            part.host = text(server).partition("%")[0]
        if (physical := number(fields, b"phydevid", b"devphyid", b"devicephyid")) is not None:
            part.physical = physical
        if fields.get(b"deviceip", b"").strip(b"0."):
            part.address = text(fields[b"deviceip"])

    def _call(self, op: int, sized: bool, fields: Fields, whole_line: bool) -> None:
        name = text(fields[b"group"]) if fields.get(b"group") else split_tag(fields.get(b"tag", b""))[1]
        ended = b"devicelogicid" in fields or b"deviceid" in fields
        if not ended and not whole_line:
            self._lines.mark_cut()
        elif not ended and b"streamid" not in fields:
            self._damaged += 1
            for (part, own), member in self._members.items() if self._damaged <= _MOST_DAMAGED else ():
                if part.pid == self._writer[1] and name in (None, own):
                    member.mark_damage()
        else:
            member = self._member(self._part(fields), name)
            member.add(op, bytes_of(fields) if sized else None, self._now_ns)
            if member.rank is None:
                member.rank = number(fields, b"localrank")
