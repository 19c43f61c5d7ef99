"""HCCL's reports of a failure: tasks and connections that timed out, links that broke, and peers that went silent."""

import re
from collections.abc import Callable, Iterator

from commscope.model.codes import NoteCode
from commscope.model.notes import Note, noted
from commscope.model.vocabulary import UNKNOWN_OP
from commscope.parsers.logs.common.lines import before, quote, text
from commscope.parsers.logs.common.processes import Membership, Peer, Process, Report, Timeout
from commscope.parsers.logs.hccl.fields import Fields, bytes_of, fields_of, number, split_tag
from commscope.parsers.logs.stderr.wording import CANN_TIMEOUT, global_rank

_ROW = rb"\| {1,8}([\w.:%]{3,64})\((\d{1,7})\) {0,8}(?=\|)"
FAILURE = re.compile(
    rb"(?P<task>nformation is|run failed, (?=headOpCounter))"
    rb"|(?P<socket>\[Wait\]\[LinkEstablish\]|wait socket establish timeout)|(?P<row>" + _ROW + rb")"
    rb"|(?P<p2p>connected p2p timeout|\[Wait\]\[P2PConnected\])|(?P<transport>Transport init error)"
    rb"|(?P<slow>Wait timeout for sockets recv|get rasocket timeout|Wait links establish completed failed)"
    rb"|(?P<creation>topo exchange (?:server|agent) get socket timeout|GetRankBasicInfo from rank\["
    rb"|receive (?:msg length )?from fdhandle failed|Failed to connect agent|connectFailedAgentIdList"
    rb"|connected (?:num is|rankinfo)|need connect rankNum)"
    rb"|(?P<given_up>CommInitRootInfo\w{0,16} failed|\]Init failed, return)"
    rb"|(?P<cqe>cqe err(?:or)? status\[)|(?P<lost>Heartbeat Lost Occurred)"
)
_PART = re.compile(rb"\b(?:(?P<context>context )?(?P<part>op|base|para|groupRank|group|opData) \w+ is|run failed, )\Z")
_TASK_HEADING = re.compile(rb"run failed|\[TaskException\]")
_HERALD = re.compile(rb"Task from HCCL run failed|context sequence before|LINK_ERROR_INFO|\] {0,8}[|_]")
_REMOTE_RANK = re.compile(rb"(?i)\b(?:remote|peer)[ _]?(?:user)?rank[ _]?(?:id)?[:=]? ?\[?(\d{1,10}|local|unknown)")
_PEER_END = re.compile(rb"peer end: (\d{1,10})")
_ALGORITHM = re.compile(rb"AlgType[^\[\]]{0,32}\[([\w-]{1,64})\]")
_DEVICE = re.compile(rb"([\w.:]{3,64})/(\d{1,4})\b")
_LOST = re.compile(
    rb"(?:Location\[IP/ID\]:\[|server:|serverId\[)([\w.:*]{3,64})(?:/|\], deviceId\[)(\d{1,4})"
    rb"[^\n]{0,200}?Heartbeat Lost"
)
_QUOTED = re.compile(CANN_TIMEOUT + rb"[^\n]{0,2048}(?:\n(?![^\n]*E[IJ]\d{4})[^\n]{0,512}){0,8}")
_PID = re.compile(rb"PID: (\d{1,10})")
_NO_INDEX = 2**32 - 1  # -1, as HCCL prints it for an index or a rank
_MOST_REPORTS = 64  # of one process in one file; every stream of a stuck device reports
_KIND_BYTES = 256  # a message says what it is right after its source file and thread
_PREFIX_BYTES = 128  # the most that a launcher and an exception's name put before the code


class Failures:
    """One process's error lines in one file. Each report becomes a part, since it does not say whose it is."""

    def __init__(self, new_part: Callable[[], Process], notes: list[Note]) -> None:
        self._new_part, self._notes = new_part, notes
        self.parts: list[Process] = []
        self._task: Process | None = None
        self._link: Process | None = None
        self._creation: Process | None = None
        self._connected: set[int] = set()
        self._connected_count: int | None = None
        self._now_ns = 0
        self._first_error: Report | None = None

    def finish(self) -> list[Process]:
        """An error counts even if it only heralded a report that never came, or one that could not be read."""
        if self._first_error and not self.parts:
            self._report(self._first_error)
        return self.parts

    @property
    def timed_out(self) -> bool:
        return bool(self._task or self._link or self._creation)

    def read(self, module: bytes, message: bytes, now_ns: int, is_error: bool) -> None:
        self._now_ns = now_ns
        kind = FAILURE.search(message, 0, _KIND_BYTES) if module == b"HCCL" else None
        if is_error and self._first_error is None:
            self._first_error = Report("error", f"{text(module)} {quote(message)}", now_ns)
        if kind and kind["task"] and not _is_task_report(message[: kind.end()], is_error):
            kind = None
        if kind is None or (kind["given_up"] and not self._creation):
            # Once a process has failed, it goes on to log every function that the error passes through.
            if is_error and not self.parts and not (module == b"HCCL" and _HERALD.search(message)):
                self._report(Report("error", f"{text(module)} {quote(message)}", now_ns))
        elif kind["task"]:
            self._task_line(message[: kind.end()], message[kind.end() :])
        elif kind["creation"] or kind["given_up"]:
            self._creation_line(message[kind.start() :])
        elif kind["cqe"]:
            self._report(Report("link", f"HCCL {quote(message)}", now_ns, _far_end(message)))
        elif kind["lost"]:
            for report in _lost_peers(message, now_ns):
                self._report(report)
        else:
            self._link_line(kind, message[kind.start() :])

    def _part(self, timeout: Timeout | None = None) -> Process:
        self.parts[_MOST_REPORTS:] = []
        self.parts.append(part := self._new_part())
        if timeout:
            timeout.at_ns = self._now_ns
            part.timeouts.append(timeout)
        return part

    def _report(self, report: Report) -> None:
        self._part().reports.append(report)

    def _task_line(self, heading: bytes, rest: bytes) -> None:
        """One report takes several lines, of which `op` or `base` comes first."""
        kind = _PART.search(heading)
        assert kind
        if self._task is None or kind["part"] == b"op" or (kind["part"] == b"base" and not kind["context"]):
            self._task = self._part(Timeout())
        fields = _own_fields(rest)
        task = (fields.get(b"tasktype") or fields.get(b"type") or b"unknown").lower()
        is_copy = kind["part"] == b"base" and b"wait" not in task and re.search(rb"dma|memcpy|reduce", task)
        if self._task.timeouts and (is_copy or b"[RunFailed]" in heading):
            self._task.timeouts.clear()  # a task that failed is a fault on this rank, not a wait for another
            self._task.reports.append(Report("error", f"HCCL task failed: {quote(rest)}", self._now_ns))
            words = f"An HCCL task of type {text(task)} failed, which is no timeout."
            self._notes.append(noted(NoteCode.TASK_FAILED, words))
        _describe(self._task, fields, rest)

    def _link_line(self, kind: re.Match[bytes], message: bytes) -> None:
        fields = fields_of(message)
        if kind["row"] and re.search(rb"\| *connected *\|", message):
            return
        if self._link is None or kind["socket"]:
            self._link = self._part(Timeout(connecting=True))
        timeout = self._link.timeouts[0]
        if kind["socket"]:
            self._link.stated_rank = number(fields, b"rank")
        elif kind["row"]:
            (address, rank), *own = re.findall(_ROW, message)
            timeout.peers.append(Peer(address=text(address), rank=int(rank)))
            timeout.own_rank = int(own[0][1]) if own else timeout.own_rank
        elif kind["p2p"] and (device := re.search(rb"remote physic id:(\d{1,4})\D", message)):
            timeout.peers.append(Peer(device=int(device[1])))
        elif kind["transport"]:
            at = _DEVICE.match(fields.get(b"remoteipaddr", b""))
            rank = number(fields, b"remoterank", b"dstrank")
            if at or rank is not None:
                timeout.peers.append(Peer(None, int(at[2]), text(at[1]), rank) if at else Peer(rank=rank))
            timeout.own_rank = number(fields, b"rank")
            timeout.op, timeout.group = split_tag(fields.get(b"tag", b""))

    def _creation_line(self, message: bytes) -> None:
        """The member that gathers the others lists those that came, and tells the rest which did not."""
        self._creation = self._creation or self._part(Timeout(connecting=True, creating=True))
        if self._link and not any(own.peers for own in self._link.timeouts):  # it was this wait, seen from the socket
            self._link.timeouts[0].creating = True
        timeout, fields = self._creation.timeouts[0], fields_of(message)
        if listed := re.match(rb"(?:Failed to connect agent|connectFailedAgentIdList)\[([\d, ]*)", message):
            timeout.unconnected.update(map(int, re.findall(rb"(\d{1,7})(?=,|\Z)", listed[1])))
        elif message.startswith(b"connected rankinfo"):
            self._connected.update(map(int, re.findall(rb"\[(\d{1,16})[\]:]", message)))
        elif message.startswith(b"connected num is"):
            self._connected_count = int(count[1]) if (count := re.search(rb"\[(\d{1,7})\]", message)) else None
        size = number(fields, b"ranknum", b"is" if message.startswith(b"need") else b"")
        if size and self._connected and self._connected_count in (None, len(self._connected)):
            timeout.unconnected |= set(range(size)) - self._connected
        if fields.get(b"identifier") and (rank := number(fields, b"rank")) is not None:
            timeout.group = text(fields[b"identifier"])
            self._creation.memberships = [Membership(timeout.group, size, rank)]


def _is_task_report(heading: bytes, is_error: bool) -> bool:
    """The words before the part's name differ by release, and by the engine that ran the task."""
    return bool(_PART.search(heading) and (is_error or _TASK_HEADING.search(heading)))


def _far_end(message: bytes) -> Peer:
    address = re.search(rb"remoteIP\{[^}]*deviceIp\[([^\]]{1,64})\]|(?:remoteIP|\bip):\[([^\]]{1,64})\]", message)
    return Peer(address=text(address[1] or address[2]) if address else None)


def _lost_peers(message: bytes, at_ns: int) -> list[Report]:
    return [
        Report("lost", "", at_ns, Peer(device=int(device), host=text(host))) for host, device in _LOST.findall(message)
    ]


def _own_fields(message: bytes) -> Fields:
    """`remote rank:[2]` must not pass for the writer's `rank`."""
    return fields_of(_REMOTE_RANK.sub(b"", message), bare_too=True)


def _describe(report: Process, fields: Fields, rest: bytes) -> None:
    for timeout in report.timeouts:
        if not fields.get(b"tag", b"0").isdigit() and timeout.op == UNKNOWN_OP:  # an AIV kernel's tag is a counter
            timeout.op, tagged = split_tag(fields[b"tag"])
            timeout.group, timeout.tag = timeout.group or tagged, text(fields[b"tag"])
        if b"algtag" in fields and timeout.op == UNKNOWN_OP:
            timeout.op = split_tag(fields[b"algtag"])[0]
        if fields.get(b"group"):
            timeout.group = text(fields[b"group"])
        if algorithm := _ALGORITHM.search(rest):
            timeout.algorithm = text(algorithm[1])
        # Where EI0002 describes no communicator, its "peer end" can be the number of a device.
        peers = _REMOTE_RANK.findall(rest) + (_PEER_END.findall(rest) if b"ranksize" in fields else [])
        for peer in dict.fromkeys(peer.lower() for peer in peers if peer.lower() != b"unknown"):
            is_local = peer == b"local" or int(peer) == _NO_INDEX
            timeout.local |= is_local
            timeout.peers += [] if is_local else [Peer(rank=int(peer))]
        if timeout.seq is None:  # a device log goes on to list the operations before the stuck one
            timeout.seq = number(fields, b"index", b"opindex", below=_NO_INDEX)
        if timeout.size is None:
            timeout.size = bytes_of(fields)
        rank = number(fields, b"rankid", b"localrank", b"rank" if b"ranksize" in fields else b"")
        if rank is not None or not report.memberships:
            report.memberships = [Membership(None, number(fields, b"ranksize"), rank)]
        member = report.memberships[0]
        member.name = timeout.group
        member.algorithms |= {(timeout.op, timeout.algorithm)} if timeout.algorithm else set()


def quoted_reports(block: bytes, place: str) -> Iterator[Process]:
    """The errors EI0002 and EI0006 are a timeout's report, as the framework prints it."""
    for match in _QUOTED.finditer(block):
        message = match[0].partition(b"Possible Cause")[0]
        pid = _PID.search(message)
        timeout = Timeout(connecting=not match["waiting"])
        report = Process(place, int(pid[1]) if pid else 0, timeouts=[timeout], reports=_lost_peers(message, 0))
        report.global_rank = global_rank(before(block, match.start(), _PREFIX_BYTES))
        if match["waiting"]:
            _describe(report, fields_of(_REMOTE_RANK.sub(b"", message)), message)
        yield report
