"""NCCL_DEBUG=INFO logs, with what PyTorch prints on standard error among them, or that alone."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from heapq import merge

from commscope.base.errors import NotATrace
from commscope.columnar.groupby import NONE
from commscope.model.codes import NoteCode
from commscope.model.notes import Note, noted
from commscope.model.trace import Trace
from commscope.model.vocabulary import operation
from commscope.options.read_options import ReadOptions
from commscope.parsers.common import benchmark_output
from commscope.parsers.io.bytestream import ByteStream
from commscope.parsers.io.sources import HEAD_BYTES, Source
from commscope.parsers.logs.common.cues import Cues
from commscope.parsers.logs.common.lines import Lines, before, damaged_note, quote, text, time_ns
from commscope.parsers.logs.common.processes import MOST_RANKS, Membership, Process, Report
from commscope.parsers.logs.records import refusal, text_trace
from commscope.parsers.logs.stderr.ranks import StandardError
from commscope.parsers.logs.stderr.wording import Message, global_rank

_ELEMENT_BYTES = dict(enumerate((1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1)))  # by ncclDataType_t
_ALGORITHMS = dict(enumerate(("tree", "ring", "collnet_direct", "collnet_chain", "nvls", "nvls_tree", "pat")))

# Messages are found wherever they start: ranks that share a pipe write into each other's lines.
_MESSAGE = re.compile(
    rb"\] NCCL INFO (?:"
    rb"(?P<begin>cudaDriverVersion \d)|"
    rb"(?P<op>\w{1,32}): opCount (?:\w{1,16} sendbuff \S{1,18} recvbuff \S{1,18} (?:acc \S{1,18} )?"
    rb"count (?P<count>\d{1,19}) datatype (?P<type>\d{1,3}) op \d{1,10} root -?\d{1,10} "
    rb"comm (?P<comm>0x[0-9a-f]{1,16}) (?:\[nranks=(?P<size>\d{1,7})\] )?stream)?"
    rb"|(?:(?P<tuned>\w{1,32})(?: \[(?P<path>Copy Engine|Hierarchical CE|Symmetric)\])?: )?\d{1,19} Bytes -> "
    rb"(?:Algo (?P<algo>\w{1,32}) proto|(?(path)\w|cuda))"
    rb"|(?:\[Rank \d{1,7}\] |\w{1,40} ){0,2}comm (?P<new>0x[0-9a-f]{1,16}) rank (?P<rank>\d{1,7}) "
    rb"nranks (?P<ranks>\d{1,7}) (?P<rest>[^\n]{0,200}?)- Init (?:START|COMPLETE))"
)
_ORIGIN = re.compile(rb"(?<![\w.-])([\w.-]+):(\d{1,10}):\d{1,10} \[(\d{1,4})\Z")
_TIME = re.compile(rb"(\d{4}[-/]\d\d[-/]\d\d[ T_-]\d\d:\d\d:\d\d|(?<!\d)[1-3]\d{9})[.,](\d{3,9})\D{0,3}\Z")
_PREFIX_BYTES = 160  # holds a launcher's tag, a time, and the host, pid and device
_TIME_BYTES = 36  # more than _TIME can match
_LONGEST_PARENT = 200  # of a split's name, which would grow without end in a chain of splits
_INIT_FIELD = re.compile(rb"\b(\w+) (-?(?:0x)?[0-9a-f]{1,16})\b")
_WARNING = re.compile(rb" NCCL WARN ([^\n]*)")
_WARNING_ORIGIN = re.compile(rb"(?<![\w.-])([\w.-]+):(\d{1,10}):\d{1,10} \[(\d{1,4})\] \S*(?: \([^()]*\))?\Z")


def read(source: Source, options: ReadOptions) -> Trace:
    notes: list[Note] = []
    log = _Log()
    for file in source.files:
        log.read(Lines(file, notes))
    processes = log.finish()
    has_communicators = any(process.memberships for process in processes)
    if not (log.stderr or has_communicators):
        if re.match(benchmark_output.PATTERN, ByteStream(source.files[0].path, source.label, HEAD_BYTES).head()):
            raise NotATrace(source.label, benchmark_output.NOT_A_TRACE)
        cause = "is an NCCL log with no communicator or call in it"
        advice = "set NCCL_DEBUG=INFO and NCCL_DEBUG_SUBSYS=INIT,COLL,TUNING"
        if not processes and any("NCCL" not in report.text for report in log.stderr.stray.reports):
            advice = "run the job under `commscope record`"
        raise refusal(source.label, cause, advice, [*processes, log.stderr.stray])
    notes.append(damaged_note(log.damaged))
    if not (processes or log.stderr.names_nccl):
        return text_trace("pytorch_log", processes, notes, log.stderr)
    if not any(member.ops for process in processes for member in process.memberships):
        notes.append(noted(NoteCode.NO_CALLS, "The NCCL logs list no calls; set NCCL_DEBUG_SUBSYS=INIT,COLL,TUNING."))
    elif not log.timed:
        settings = 'NCCL_DEBUG_TIMESTAMP_LEVELS=ALL and NCCL_DEBUG_TIMESTAMP_FORMAT="[%F %T.%6f] " (NCCL 2.26 or later)'
        notes.append(noted(NoteCode.NO_TIMESTAMPS, f"Enqueue skew needs times finer than a second; set {settings}."))
    return text_trace("nccl_log", processes, notes, log.stderr)


@lru_cache(maxsize=256)
def _operation(name: bytes) -> int:
    return operation(text(name))


def _start(found: re.Match[bytes] | Message) -> int:
    return found.start if isinstance(found, Message) else found.start()


class _Log:
    def __init__(self) -> None:
        self.damaged, self.timed = 0, False
        self._processes: dict[tuple[bytes, bytes], dict[int, Process]] = {}  # by host and pid, then device
        self._comms: dict[tuple[bytes, bytes, bytes], tuple[Process, Membership]] = {}  # by host, pid and pointer
        self._to_tune: dict[tuple[bytes, bytes, int | None], Membership] = {}  # the last call, of each op and of any
        self._ended: list[Process] = []
        self._splits: Counter[tuple[Process, str, bytes]] = Counter()
        self.stderr = StandardError()
        self._newest: Process | None = None  # in this file
        self._in_file: set[Process] = set()

    def read(self, lines: Lines) -> None:
        self._in_file, self._newest, has_folded_calls = set(), None, False
        self.stderr.begin_file()
        for block in lines.blocks():
            whole = block.endswith(b"\n")
            found = []
            for match in self._in_order(block):
                if isinstance(match, Message):
                    self.stderr.read(match, self._newest)
                elif match.re is _MESSAGE:
                    found.append(self._message(block, match, whole))
                else:
                    self._warning(before(block, match.start(), _PREFIX_BYTES), match)
            has_folded_calls |= any(b": opCount " in fold.line for fold in self.stderr.folded.values())
            if block and not whole and not (found and found[-1]) and (b"NCCL" in block or len(block) < _PREFIX_BYTES):
                lines.mark_cut()
        self.stderr.has_folded_calls |= has_folded_calls
        for process in self._in_file:
            process.cut = lines.cut and not self.stderr.timed_out_in_file
            for member in process.memberships if has_folded_calls else ():
                member.intact = 0

    def _in_order(self, block: bytes) -> Iterable[re.Match[bytes] | Message]:
        cues = Cues(block)
        infos = _MESSAGE.finditer(block) if b"] NCCL INFO " in cues else ()
        warnings = _WARNING.finditer(block) if b" NCCL WARN " in cues else ()
        messages = self.stderr.messages(cues)
        return merge(infos, warnings, messages, key=_start) if messages or warnings else infos

    def _message(self, block: bytes, match: re.Match[bytes], whole_line: bool) -> bool:
        """Whether it could be read."""
        prefix = before(block, match.start(), _PREFIX_BYTES)
        origin = _ORIGIN.search(prefix, prefix.rfind(b" ", 0, prefix.rfind(b" ")) + 1)
        if origin is None:
            self.damaged += 1
            return False
        host, pid, device = origin.groups()
        if match["comm"]:
            stamp = _TIME.search(prefix, max(origin.start() - _TIME_BYTES, 0), origin.start())
            self.timed |= stamp is not None
            self._call(host, pid, int(device), match, time_ns(stamp[1], stamp[2]) if stamp else NONE)
        elif match["new"]:
            self._init(host, pid, int(device), match, prefix)
        elif match["begin"]:  # printed once a process, and containers reuse pids on a restart
            self._ended += self._processes.pop((host, pid), {}).values()
        elif match["op"]:
            self.damaged += whole_line
            for process in self._processes.get((host, pid), {}).values() if whole_line else ():
                for member in process.memberships:
                    member.mark_damage()
            return False
        else:
            self._tuning(host, pid, match)
        return True

    def _process(self, host: bytes, pid: bytes, device: int) -> Process:
        devices = self._processes.setdefault((host, pid), {})
        if device not in devices:
            self._newest = devices[device] = Process("", int(pid), device, host=text(host))
        return devices[device]

    def _init(self, host: bytes, pid: bytes, device: int, match: re.Match[bytes], prefix: bytes) -> None:
        fields = dict(_INIT_FIELD.findall(match["rest"]))
        host, stated_device = self._known_host(host, pid), fields.get(b"cudaDev", b"")
        process = self._process(host, pid, int(stated_device) if stated_device.isdigit() else device)
        self._in_file.add(process)
        rank, size = int(match["rank"]), int(match["ranks"])
        _, known = self._comms.get((host, pid, match["new"]), (None, None))
        if not rank < size < MOST_RANKS or (known and not known.ops and match[0].endswith(b"COMPLETE")):
            return  # announced by its START line
        name = self._name(host, pid, process, fields)
        if b"busId" in fields:
            process.physical = int(fields[b"busId"], 16)
        if (stated := global_rank(prefix)) is not None:
            process.global_rank = stated
        member = Membership(name, size, rank, from_start=True)
        process.memberships.append(member)
        self._comms[host, pid, match["new"]] = process, member

    def _name(self, host: bytes, pid: bytes, process: Process, fields: dict[bytes, bytes]) -> str | None:
        if b"parent" not in fields:
            return text(fields[b"commId"]) if b"commId" in fields else None
        _, parent = self._comms.get((host, pid, fields[b"parent"]), (None, None))
        if parent is None or parent.name is None:
            return None
        color = fields.get(b"color", b"")
        self._splits[process, parent.name, color] += 1
        stated = fields.get(b"childCount") or fields.get(b"splitCount")
        split = text(stated) if stated else self._splits[process, parent.name, color]
        return f"{parent.name[-_LONGEST_PARENT:]}/{split}.{text(color)}"

    def _known_host(self, host: bytes, pid: bytes) -> bytes:
        """Another program's unfinished line can run into the host's name."""
        return next((host[cut:] for cut in range(len(host)) if (host[cut:], pid) in self._processes), host)

    def _call(self, host: bytes, pid: bytes, device: int, match: re.Match[bytes], at_ns: int) -> None:
        name, count, dtype, comm, size = match.group("op", "count", "type", "comm", "size")
        if (host, pid, comm) not in self._comms:
            glued = self._known_host(host, pid)
            host = glued if (glued, pid, comm) in self._comms else host
        if (host, pid, comm) not in self._comms:
            process, member = self._process(host, pid, device), Membership(None, int(size or 0) or None)
            process.memberships.append(member)
            self._comms[host, pid, comm] = process, member
        process, member = self._comms[host, pid, comm]
        self._in_file.add(process)
        op, element = _operation(name), _ELEMENT_BYTES.get(int(dtype))
        member.add(op, element and element * int(count), at_ns)
        if not member.rank:  # only a communicator's rank 0 logs its choice of algorithm
            self._to_tune[host, pid, op] = self._to_tune[host, pid, None] = member

    def _tuning(self, host: bytes, pid: bytes, match: re.Match[bytes]) -> None:
        op, algorithm = _operation(match["tuned"]) if match["tuned"] else None, match["algo"]
        if (member := self._to_tune.get((host, pid, op))) is None or not (algorithm or match["path"]):
            return
        name = text(algorithm or match["path"]).lower().replace(" ", "_")
        name = _ALGORITHMS.get(int(name), name) if name.isdigit() else name
        member.algorithms.add((member.ops[-1] if op is None else op, name))

    def _warning(self, prefix: bytes, match: re.Match[bytes]) -> None:
        if origin := _WARNING_ORIGIN.search(prefix):
            host, pid = self._known_host(origin[1], origin[2]), origin[2]
            devices = list(self._processes.get((host, pid), ()))  # a helper thread may not have set its device
            process = self._process(host, pid, devices[0] if len(devices) == 1 else int(origin[3]))
            if not process.reports:
                process.reports.append(Report("error", "NCCL WARN " + quote(match[1]), self.stderr.next_in_order()))
        else:
            self.stderr.report_stray("NCCL WARN " + quote(match[1]))

    def finish(self) -> list[Process]:
        processes = self._ended + [process for devices in self._processes.values() for process in devices.values()]
        _name_whole_job_communicators([process for process in processes if not process.is_stray])
        for process in processes:
            _drop_copies(process)
        return processes


def _name_whole_job_communicators(processes: list[Process]) -> None:
    """Without a commId (old releases, or no INIT lines), only one that every process must be in can be joined."""
    largest = max((member.size or 0 for process in processes for member in process.memberships), default=0)
    for process in processes if largest >= len(processes) else ():
        unnamed = [member for member in process.memberships if member.name is None and member.size == largest]
        for index, member in enumerate(unnamed):
            member.name = f"world {index}" if index else "world"


def _drop_copies(process: Process) -> None:
    """The same lines may be in two files, such as a rank's own and the launcher's."""
    longest = {member.name: member for member in sorted(process.memberships, key=lambda member: len(member.ops))}
    process.memberships = [m for m in process.memberships if m.name is None or longest[m.name] is m]
