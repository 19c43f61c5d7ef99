"""Reports of NCCL's RAS subsystem. They number ranks within each communicator, and name their processes."""

from collections.abc import Callable

import msgspec

from commscope.base.errors import InputError, NotATrace
from commscope.base.text import decode_field
from commscope.model.codes import NoteCode
from commscope.model.log_records import Fault, LogGroup, LogRecords, Wait
from commscope.model.notes import Note, noted
from commscope.model.trace import Trace
from commscope.options.read_options import ReadOptions
from commscope.parsers.io.quoting import library_detail
from commscope.parsers.io.sources import File, Source
from commscope.parsers.logs.common.lines import Lines
from commscope.parsers.logs.ras.report import Communicator, Report, json_reports, text_reports
from commscope.parsers.logs.records import log_trace

_MOST_BYTES = 64 << 20  # it is read whole; the JSON of 10,000 GPUs in a few communicators each has about half of this


def read(source: Source, options: ReadOptions) -> Trace:
    notes: list[Note] = []
    reports = [report for file in source.files for report in _reports(file, notes)]
    if not reports:
        raise NotATrace(source.label, "is a RAS report with no communicator in it; give all that `ncclras -v` prints")
    report = reports[-1]
    place = _numbering(report, notes)
    faults, waits, absent, groups, excused = [], [], {}, {}, set[int]()
    for name, own in report.communicators.items():
        faults += _faults(name, own, place)
        if behind := own.behind():
            op, members = behind
            placed = [place(own, member) for member in members]
            late = {rank for rank in placed if rank is not None}
            size = own.size or own.members.get(op, 0)
            ranks = [
                rank for member in range(size) if member not in own.missing and (rank := place(own, member)) is not None
            ]
            groups[name], absent[name] = LogGroup(size, ranks), sorted(late)
            waits += [Wait(rank, name, op, timed_out=False) for rank in ranks if members and rank not in late]
            # Most members cannot be told from a few that launched too much.
            excused |= late if 2 * len(members) > size else set()
    excused |= _maybe_waiting(report, place, absent)
    # A rank that is only slow has launched more by the next report.
    compared = len(reports) > 1 and any(own.behind() for own in report.communicators.values())
    unchanged = compared and _counts(reports[-2]) == _counts(report)
    named = {fault.rank for fault in faults if fault.rank is not None} | {wait.rank for wait in waits}
    records = LogRecords(
        range(report.world_size) if report.world_size else sorted(named.union(*absent.values())),
        [],
        groups,
        waits,
        running=not unchanged,
        unchanged=unchanged,
        absent=absent,
        excused=frozenset(excused),
        faults=list(dict.fromkeys(faults)),
    )
    message = "One RAS report can differ from rank to rank in a running job. Give two, taken some seconds apart."
    notes.append(noted(NoteCode.UNEVEN_LOGS, message, bool(absent) and len(reports) == 1))
    if not records.ranks:
        raise NotATrace(source.label, "is a RAS report that names no rank; give all that `ncclras -v` prints")
    return log_trace("nccl_ras", records, report.world_size, {}, notes)


def _reports(file: File, notes: list[Note]) -> list[Report]:
    data = bytearray()
    for block in Lines(file, notes).blocks():
        data += block
        del data[:-_MOST_BYTES]
    text = decode_field(data)
    try:
        return json_reports(text) if '"communicators_count"' in text else text_reports(text)
    except msgspec.DecodeError as error:
        cause = f"is a RAS report that is cut short or damaged ({library_detail(error)})"
        raise InputError(file.label, f"{cause}; give only what `ncclras -f json` prints") from None


def _counts(report: Report) -> dict[str, object]:
    return {name: own.launched for name, own in report.communicators.items() if own.behind()}


Place = Callable[[Communicator, int], int | None]
"""The global rank of a communicator's member."""


def _numbering(report: Report, notes: list[Note]) -> Place:
    """A communicator of every GPU numbers them as the job does. Others are tied to it by process."""

    def is_world(own: Communicator) -> bool:
        return own.size == report.world_size if own.size and report.world_size else own.is_first

    worlds = [own for own in report.communicators.values() if is_world(own)]
    ranks = {device: member for own in worlds for member, device in own.devices.items()}
    message = "The RAS report lacks its summary, so its first communicator was taken to hold the whole job."
    notes.append(noted(NoteCode.RANK_GUESSED, message, any(own.size is None for own in worlds), severity="warning"))
    return lambda own, member: member if is_world(own) else ranks.get(own.devices.get(member))


def _faults(name: str, own: Communicator, place: Place) -> list[Fault]:
    faults = []
    for member in sorted(own.missing):
        rank = place(own, member)
        who = f"member {member} of communicator {name}" if rank is None else f"rank {rank}"
        faults.append(Fault("unreachable", rank, f"{who} does not answer NCCL's RAS"))
    return faults + [Fault("error", place(own, member), f"RAS: {text}") for member, text in own.errors.items()]


def _maybe_waiting(report: Report, place: Place, absent: dict[str, list[int]]) -> set[int]:
    """Where a stuck communicator's members are not all known, a rank that is behind elsewhere may be waiting in it."""
    vague = [
        name
        for name, own in report.communicators.items()
        if name in absent and any(place(own, member) is None for member in range(own.size or 1))
    ]
    sure = {rank for name in vague for rank in absent[name]}
    return {rank for ranks in absent.values() for rank in ranks} - sure if vague else set()
