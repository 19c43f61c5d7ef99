"""The device work of an Nsight Systems export. Each device of each process is a rank."""

import re

import numpy as np

from commscope.base.errors import InputError, NotATrace
from commscope.columnar.columns import Columns, Labels
from commscope.columnar.groupby import NONE, Array, count_by, first_by, gather, group_ids, max_by, sum_by
from commscope.model.codes import NoteCode
from commscope.model.events import Events, for_each_device
from commscope.model.notes import Note, noted
from commscope.model.trace import Header, Timeline, Trace
from commscope.model.vocabulary import COMM, COMPUTE, COPY, FUSED, HOST
from commscope.options.read_options import ReadOptions
from commscope.parsers.common.classify_events import classify
from commscope.parsers.common.clean_events import clean_device_events
from commscope.parsers.common.limits import BARELY_USED, LATEST_STAMP_NS, SMALL_NUMBER_LIMIT
from commscope.parsers.io.sqlite import Database
from commscope.parsers.nsys import host
from commscope.parsers.nsys.mpi import Mpi, is_mpi_call, read_mpi
from commscope.parsers.nsys.payloads import with_payloads

_ACTIVITY = "CUPTI_ACTIVITY_KIND_"
_GRAPH = "CUDA graph"
# By copyKind, in the spelling that the classifier knows. 11 to 13 are migrations of unified memory.
_WAYS = ("HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH", "PtoP", "HtoD", "DtoH", "DtoD")
_COPIES = dict(enumerate(_WAYS, 1))
_HOST_MEMORY = {0: "pageable", 1: "pinned"}
_RANK_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_ONLY_MPI = (
    "Processes call MPI but have no CUDA work, so their compute and exposure are unknown. "
    "If they use a GPU, record with --trace=cuda,nvtx,mpi."
)
_MOST_KINDS = 1000  # CUPTI's kinds of copy and of memory number under 20; a larger one is damage
_MOST_TIME_IN_GRAPHS = 0.01  # of a device's work, for its exposure to count as known


class _Work(Columns, frozen=True):
    name: Labels
    kind: Array
    memory: Labels
    start_ns: Array
    end_ns: Array
    device: Array
    stream: Array
    correlation: Array
    global_pid: Array
    bytes: Array


def read_export(database: Database, label: str, options: ReadOptions) -> Trace:
    if not any(re.match("CUPTI_|StringIds$|NVTX_EVENTS$", table) for table in database.tables):
        raise NotATrace(label, "is a SQLite database, but no export of Nsight Systems or of the Ascend profiler")
    work = _device_work(database)
    timed = host.has_times(work.start_ns, work.end_ns)
    notes = [
        noted(NoteCode.DROPPED_EVENTS, "Events with no readable time were dropped.", int(np.count_nonzero(~timed)))
    ]
    ranges = host.read_ranges(database)
    mpi = read_mpi(database, ranges, label, notes)
    if not timed.any() and not len(mpi.events):
        raise InputError(label, "has no CUDA kernels or copies; record again with `nsys profile --trace=cuda,nvtx`")
    ranges = ranges.take(~ranges.name.test(is_mpi_call)) if len(mpi.events) else ranges
    events, device, process = _events(database, work.take(timed), ranges, mpi, options, notes)
    events, cleaned = clean_device_events(events)
    opaque, on_host = _mostly_graphs(events, len(device), notes), ~np.isin(process, work.global_pid >> host.THREAD_BITS)
    notes.append(noted(NoteCode.COMM_ONLY, _ONLY_MPI, on_host.sum()))
    ranks, world_size = _ranks(database, process.tolist(), mpi)
    machine = next(iter(_setting(database, "TARGET_INFO_SYSTEM_ENV", "Hostname")), None)
    timelines = [
        Timeline(rank, 0, machine, _device_name(database, index), "none" if hidden else "comm" if bare else "full")
        for rank, index, hidden, bare in zip(ranks, device.tolist(), opaque, on_host, strict=True)
    ]
    return Trace(Header("nsys", timelines, world_size, notes=[*notes, *cleaned]), _since_epoch(database, events))


def _device_work(database: Database) -> _Work:
    def read(table: str, kind: int, name: Labels | str, memory: Labels | None = None) -> _Work:
        columns = ("start", "end", "deviceId", "streamId", "correlationId", "globalPid", "bytes")
        numbers = database.integers(_ACTIVITY + table, *columns)
        count = len(numbers[0])
        name = Labels.repeat(name, count) if isinstance(name, str) else name.otherwise(Labels.repeat(table, count))
        return _Work(name, np.full(count, kind), memory or Labels.repeat(None, count), *numbers)

    full, short = database.integers(_ACTIVITY + "KERNEL", "demangledName", "shortName")
    names = host.strings_of(database, full).otherwise(host.strings_of(database, short))
    parts = [
        read("KERNEL", COMPUTE, names),
        read("MEMCPY", COPY, *_describe_copies(database)),
        read("MEMSET", COMPUTE, "Memset"),
        read("GRAPH_TRACE", FUSED, _GRAPH),
    ]
    return _Work.concat(parts)


def _describe_copies(database: Database) -> tuple[Labels, Labels]:
    columns = database.integers(_ACTIVITY + "MEMCPY", "copyKind", "srcKind", "dstKind")
    sort, count = group_ids(*(column.clip(NONE, _MOST_KINDS) for column in columns))
    names, memories = [], []
    for kind, source, target in zip(*(column[first_by(sort, count)].tolist() for column in columns), strict=True):
        way = _COPIES.get(kind, "")
        memory = _HOST_MEMORY.get(source if way.startswith("H") else target if way.endswith("H") else NONE)
        names.append(" ".join(filter(None, ("Memcpy", way, memory and f"({memory.title()})"))))
        memories.append(memory)
    return Labels.of(names).gather(sort), Labels.of(memories).gather(sort)


def _events(
    database: Database, work: _Work, ranges: host.HostSpans, mpi: Mpi, options: ReadOptions, notes: list[Note]
) -> tuple[Events, Array, Array]:
    """Work and host spans, and the device and the process of each timeline."""
    calls = host.read_calls(database)
    owner = work.global_pid >> host.THREAD_BITS
    call = host.launch_calls(calls, owner, work.correlation)
    thread = gather(calls.thread, call)
    events = Events.make(
        len(work),
        name=work.name,
        start_ns=work.start_ns,
        duration_ns=work.end_ns - work.start_ns,
        stream=host.numbered(work.stream),
        launch_ns=gather(calls.start_ns, call),
        launch_duration_ns=np.maximum(gather(calls.end_ns - calls.start_ns, call), NONE),
        thread=host.thread_names(thread),
        bytes=np.maximum(work.bytes, NONE),
        memory=work.memory,
    )
    is_comm = classify(events, options.classifier, work.kind).kind == COMM
    caller = np.where(is_comm, thread, NONE)
    events = with_payloads(host.describe_launches(events, caller, ranges), caller, work.device, database, notes)
    events = classify(events, options.classifier, work.kind)

    device = work.device.clip(NONE, SMALL_NUMBER_LIMIT)
    used = _is_used(device, owner, is_comm)
    message = "Events on a device that a process only touched, besides its own, were left out."
    notes.append(noted(NoteCode.OTHER_DEVICE, message, int(np.count_nonzero(~used))))
    device, owner = device[used], owner[used]
    timeline, count = group_ids(device, owner)
    first = first_by(timeline, count)
    on_host = np.setdiff1d(mpi.process, owner[first])  # ranks that only call MPI
    device, owner = np.append(device[first], np.full(len(on_host), NONE)), np.append(owner[first], on_host)
    parts = [events.take(used).replace(timeline=timeline), for_each_device(*host.context(calls, ranges), owner)]
    if len(mpi.events):
        annotation = host.describe_launches(mpi.events, mpi.thread, ranges).annotation
        called = classify(mpi.events.replace(annotation=annotation), options.classifier, COMM)
        parts.append(for_each_device(called, mpi.process, owner))
    events = Events.concat(parts)
    return events.replace(timeline=events.timeline.astype(np.int32)), device, owner


def _is_used(device: Array, process: Array, is_comm: Array) -> Array:
    """Many a process opens device 0 by accident. That is no rank."""
    pair, count = group_ids(device, process)
    first, events = first_by(pair, count), count_by(pair, count)
    busiest = np.zeros(count, np.int64)
    for key in (device[first], process[first]):
        same, groups = group_ids(key)
        busiest = np.maximum(busiest, max_by(same, events, groups)[same])
    used: Array = ((events * BARELY_USED >= busiest) | (count_by(pair[is_comm], count) > 0))[pair]
    return used


def _mostly_graphs(events: Events, timelines: int, notes: list[Note]) -> Array:
    """By default nsys records a graph as one block, which may hold any amount of communication."""
    is_graph, is_work = events.name.test(_GRAPH.__eq__) & (events.kind == FUSED), events.kind < HOST
    in_graphs, total = (sum_by(events.timeline, events.duration_ns * rows, timelines) for rows in (is_graph, is_work))
    message = "CUDA graphs were recorded whole, which hides their communication. Record with --cuda-graph-trace=node."
    notes.append(noted(NoteCode.OPAQUE_GRAPHS, message, int(np.count_nonzero(is_graph))))
    opaque: Array = in_graphs > _MOST_TIME_IN_GRAPHS * total
    return opaque


def _setting(database: Database, table: str, name_pattern: str) -> list[str]:
    if not {"name", "value"} <= database.columns(table):
        return []
    rows = database.rows(f"SELECT CAST(value AS TEXT) FROM {table} WHERE name LIKE ?", (name_pattern,))
    return [value for (value,) in rows if value]


def _ranks(database: Database, processes: list[int], mpi: Mpi) -> tuple[list[int | None], int | None]:
    """Of each timeline, and the world's size. MPI's numbers serve only where each process has one device."""
    rank, world_size = _rank_in_environment(database) if len(processes) == 1 else (None, None)
    if rank is None and len(set(processes)) == len(processes) and set(processes) <= set(mpi.ranks):
        return [mpi.ranks[process] for process in processes], mpi.world_size
    return [rank] * len(processes), world_size


def _rank_in_environment(database: Database) -> tuple[int | None, int | None]:
    """Where nsys ran once for each rank, it kept what the launcher told that rank."""
    settings = _setting(database, "META_DATA_CAPTURE", "%ENVIRONMENT_VARIABLE")
    matches = (re.fullmatch(r'(\w+)="?(\d{1,9})"?', setting) for setting in settings)
    numbers = {match[1]: int(match[2]) for match in matches if match}
    for rank, size in _RANK_VARIABLES:
        if rank in numbers and numbers.get(size, 0) > max(numbers[rank], 1):
            return numbers[rank], numbers[size]
    return None, None


def _device_name(database: Database, index: int) -> str | None:
    if not {"id", "name"} <= database.columns("TARGET_INFO_GPU"):
        return None
    rows = database.rows("SELECT CAST(name AS TEXT) FROM TARGET_INFO_GPU WHERE id = ?", (index,))
    return (rows[0][0] or None) if rows else None


def _since_epoch(database: Database, events: Events) -> Events:
    """Each file counts from the start of its own session, so files of one host share a clock only after this."""
    (origins,) = database.integers("TARGET_INFO_SESSION_START_TIME", "utcEpochNs")
    origin = int(origins[0]) if len(origins) else 0
    # An export with --ts-normalize counts from the epoch already: its times are nearer the origin than zero.
    if not 0 < origin < LATEST_STAMP_NS or not len(events) or np.median(events.start_ns) > origin // 2:
        return events
    return events.later_by(origin)
