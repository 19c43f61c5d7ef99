"""From a recording and what is known about it to a trace."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct

from commscope.columnar.columns import Labels
from commscope.columnar.groupby import NONE, Array, count_by
from commscope.model.codes import NoteCode
from commscope.model.events import Events
from commscope.model.notes import Note, noted
from commscope.model.trace import Header, Timeline, Trace
from commscope.model.vocabulary import COMM, HOST
from commscope.options.read_options import ReadOptions
from commscope.parsers.ascend.common.metadata import Metadata
from commscope.parsers.ascend.common.operations import Groups, sized_by_transit
from commscope.parsers.ascend.common.recording import Recording, Totals
from commscope.parsers.ascend.common.work import classify_operations, classify_tasks
from commscope.parsers.ascend.exports.summaries import Transfer
from commscope.parsers.ascend.links import global_links
from commscope.parsers.ascend.totals import compare_totals
from commscope.parsers.common.clean_events import clean_device_events
from commscope.parsers.common.limits import BARELY_USED

_HCCL_TASK = re.compile(r"AicpuKernel$|^(SDMA|UBDMA|REDUCE_ASYNC\w*|RDMA_\w*SEND)$")
_ONLY_COMMUNICATION = (
    "Ranks have only a summary of their communication, so they are left out of the compute and the exposure. "
    "Add their trace_view.json, kernel_details.csv or profiler database."
)
_NO_DEVICE_WORK = (
    "The profile has no device work, so exposure is unknown. "
    "Record with activities=[ProfilerActivity.CPU, ProfilerActivity.NPU]."
)
_NO_OPERATIONS = (
    "The profile shows signs of HCCL but lists none of its operations, so communication is missing from every figure. "
    "Export it again, or record at Level1."
)


class Extras(Struct, frozen=True):
    """What the rank's other files add."""

    label: str
    short_groups: bool = False
    group_ids: Sequence[tuple[str, str]] = ()
    transfers: Sequence[Transfer] = ()
    totals: Mapping[int, Totals] = {}
    moved_bytes: Mapping[tuple[str, str], int] = {}  # by operation and group id


def assemble(recording: Recording, metadata: Metadata, extras: Extras, options: ReadOptions) -> Trace:
    notes = [*recording.notes, *metadata.notes]
    devices, operations, tasks, types = _number_devices(recording, metadata, notes)
    ranks = _ranks(devices, recording, metadata, np.concatenate([operations.timeline, tasks.timeline]))

    groups = Groups([*recording.groups, *metadata.groups], extras.short_groups)
    operations = classify_operations(operations, options.classifier)
    operations = operations.replace(group=groups.name(operations, extras.group_ids, notes))
    tasks = classify_tasks(tasks, types, operations, options.classifier)
    has_signs = tasks.name.test(_HCCL_TASK.search).any()
    # Operations have no stream until this is done: those of one group may well overlap.
    work = Events.concat([operations.replace(stream=Labels.repeat(None, len(operations))), tasks])
    work, cleaned = clean_device_events(work.take(work.kind < HOST))
    notes += cleaned
    rank = np.array([NONE if rank is None else rank for rank in ranks])[work.timeline]
    is_comm = work.kind == COMM
    comm = groups.describe(work.take(is_comm), rank[is_comm])
    if extras.moved_bytes and len(ranks) == 1:
        comm = sized_by_transit(
            comm, {(name, groups.spell(id_)): n for (name, id_), n in extras.moved_bytes.items()}, notes
        )
    work = Events.concat([comm, work.take(~is_comm)])

    host = recording.host_spans
    events = Events.concat([work, *(host.replace(timeline=np.full(len(host), n, np.int32)) for n in range(len(ranks)))])
    coverage = recording.coverage if len(work) else "none"
    notes += [
        noted(NoteCode.COMM_ONLY, _ONLY_COMMUNICATION, coverage == "comm"),
        noted(NoteCode.NO_DEVICE_WORK, _NO_DEVICE_WORK, coverage == "none"),
        noted(NoteCode.NO_COMM_KERNELS, _NO_OPERATIONS, bool(has_signs) and not len(operations) and not is_comm.any()),
    ]
    compared = _compare(events, recording, extras, devices, ranks, notes) if coverage == "full" else {}
    notes += [note for found in compared.values() for note in found]
    # Which tasks compute is what differs between releases. The operations stand, and so do the waits in them.
    doubted = {device for device, found in compared.items() if any(note.severity == "warning" for note in found)}
    links = global_links(extras.transfers, groups.by_id, ranks[0] if len(ranks) == 1 else None, notes)
    machine = recording.host or metadata.host
    timelines = [
        Timeline(rank, 0, machine, recording.device_names.get(device), "comm" if device in doubted else coverage)
        for device, rank in zip(devices, ranks, strict=True)
    ]
    world_size = metadata.world_size or recording.world_size
    return Trace(Header("ascend", timelines, world_size, list(groups.by_id.values()), links, notes), events)


def _number_devices(
    recording: Recording, metadata: Metadata, notes: list[Note]
) -> tuple[list[int], Events, Events, Labels]:
    """The ids of the devices that are ranks, and their operations and tasks with `timeline` as an index into those."""
    operations, tasks = recording.operations, recording.tasks
    ids, counts = np.unique(np.concatenate([operations.timeline, tasks.timeline]), return_counts=True)
    ids, counts = ids[ids >= 0], counts[ids >= 0]
    if len(ids) < 2:
        zeros = [np.zeros(len(events), np.int32) for events in (operations, tasks)]
        devices = ids.tolist() or [NONE]
        return devices, operations.replace(timeline=zeros[0]), tasks.replace(timeline=zeros[1]), recording.task_types
    if metadata.rank is not None or recording.ranks:
        ids = ids[(counts * BARELY_USED >= counts.max()) | np.isin(ids, [*recording.ranks, *metadata.device_ranks])]
    both = np.concatenate([operations.timeline, tasks.timeline])
    touched = int(np.sum((both >= 0) & ~np.isin(both, ids)))
    notes.append(
        noted(
            NoteCode.OTHER_DEVICE,
            "Events on a device that a rank only touched, besides its own, were left out.",
            touched,
        )
    )
    notes.append(
        noted(NoteCode.DROPPED_EVENTS, "Events that name none of several devices were dropped.", int(np.sum(both < 0)))
    )

    def placed(events: Events) -> Events:
        events = events.take(np.isin(events.timeline, ids))
        return events.replace(timeline=np.searchsorted(ids, events.timeline).astype(np.int32))

    return ids.tolist(), placed(operations), placed(tasks), recording.task_types[np.isin(tasks.timeline, ids)]


def _ranks(devices: list[int], recording: Recording, metadata: Metadata, timelines: Array) -> list[int | None]:
    """A device's id is not its rank. The rank of a process goes to its busiest device."""
    stated = {**metadata.device_ranks, **recording.ranks}
    ranks = [stated.get(device) for device in devices]
    own = next(iter(stated.values())) if len(stated) == 1 and metadata.rank is None else metadata.rank
    busiest = int(np.argmax(count_by(timelines, len(devices))))
    if ranks[busiest] is None and own not in ranks:
        ranks[busiest] = own
    return ranks


def _compare(
    events: Events, recording: Recording, extras: Extras, devices: list[int], ranks: list[int | None], notes: list[Note]
) -> dict[int, list[Note]]:
    """By device."""
    was_damaged = any(
        note.count and note.code in (NoteCode.TRUNCATED, NoteCode.DROPPED_EVENTS, NoteCode.CLIPPED_EVENTS)
        for note in notes
    )
    totals, parts, found = recording.totals or extras.totals, recording.sub_tasks, {}
    for index, (device, rank) in enumerate(zip(devices, ranks, strict=True)):
        vendor = next(iter(totals.values())) if len(devices) == len(totals) == 1 else totals.get(device)
        if vendor:
            own = events.take(events.timeline == index) if len(devices) > 1 else events
            own = own.replace(timeline=np.zeros(len(own), np.int32))
            who = extras.label if rank is None else f"rank {rank}"
            found[device] = compare_totals(own, parts.take(parts.timeline == device), vendor, who, was_damaged)
    return found
