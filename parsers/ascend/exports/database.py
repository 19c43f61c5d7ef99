"""The SQLite export: ascend_pytorch_profiler_N.db, ascend_mindspore_profiler_N.db and msprof_*.db."""

from typing import Any

import msgspec
import numpy as np

from commscope.base.errors import InputError
from commscope.columnar.columns import Labels
from commscope.columnar.groupby import NONE, Array, gather, lookup
from commscope.model.codes import NoteCode
from commscope.model.events import LATEST_NS, Events
from commscope.model.notes import noted
from commscope.model.vocabulary import COMPUTE, COPY, D2D, D2H, H2D, HOST, element_bytes
from commscope.options.read_options import ReadOptions
from commscope.parsers.ascend.common.host import Host, HostCalls, Launches
from commscope.parsers.ascend.common.metadata import parallel_groups, world_size
from commscope.parsers.ascend.common.operations import group_id, stated_text
from commscope.parsers.ascend.common.recording import Recording, Totals
from commscope.parsers.common.json_numbers import small_number, small_numbers
from commscope.parsers.common.limits import LATEST_STAMP_NS, WHOLE_NUMBER_LIMIT
from commscope.parsers.io.sources import File
from commscope.parsers.io.sqlite import Database, open_database

_TIMED = " AND ".join(f"{time} GLOB '[0-9]*' AND {time} + 0 < {LATEST_STAMP_NS}" for time in ("startNs", "endNs"))
_NEEDED = {
    "STRING_IDS": ("id", "value"),
    "TASK": ("startNs", "endNs", "globalTaskId", "taskType"),
    "COMPUTE_TASK_INFO": ("globalTaskId", "name"),
    "COMMUNICATION_OP": ("opName", "startNs", "endNs"),
}
_COPY_DIRECTIONS = {1: H2D, 2: D2H, 3: D2D}
_OPERATOR, _QUEUE = 50001, 50002  # ENUM_API_TYPE
_LOW_HALF = 2**32 - 1  # of globalTid: the thread, below the process
_NO_CONNECTION = 2**32 - 1  # in exports of 2024
_MOST_ELEMENTS = 2**56  # times the widest element, it still fits an int64
_PARTIAL = "is only part of an export: {}; export it again, and wait for that to finish"


def read_database(file: File, options: ReadOptions) -> Recording:
    with open_database(file.path, file.label) as database:
        _check(database, file.label)
        export = _Export(database)
        tasks, types, sub_tasks = export.tasks()
        if not len(database.integers("COMPUTE_TASK_INFO", "globalTaskId")[0]) and export.has_kernels():
            raise InputError(file.label, _PARTIAL.format("table COMPUTE_TASK_INFO is missing or empty"))
        groups = parallel_groups(export.metadata("parallel_group_info"))
        ranks, devices = database.integers("RANK_DEVICE_MAP", "rankId", "deviceId")
        dropped = sum(export.untimed(table) for table in ("TASK", "COMMUNICATION_OP"))
        return Recording(
            operations=export.operations(),
            tasks=tasks,
            task_types=types,
            sub_tasks=sub_tasks,
            host_spans=export.host.spans(),
            totals=export.vendor_totals(),
            ranks={d: r for d, r in zip(devices.tolist(), ranks.tolist(), strict=True) if small_number(r) is not None},
            device_names=export.texts("NPU_INFO", "id", "name"),
            host=next(iter(export.texts("HOST_INFO", "hostUid", "hostName").values()), None),
            world_size=world_size(export.metadata("distributed_args"), groups),
            groups=groups,
            notes=[noted(NoteCode.DROPPED_EVENTS, "Events with no readable time were dropped.", dropped)],
        )


def _check(database: Database, label: str) -> None:
    def has_rows(table: str) -> bool:
        return table in database.tables and bool(database.rows(f"SELECT 1 FROM {table} LIMIT 1"))

    if not database.tables & {*_NEEDED, "PYTORCH_API"} or not database.tables & {"STRING_IDS", "COMPUTE_TASK_INFO"}:
        raise InputError(label, "is a database, but not an Ascend profile; give the one that the profiler exported")
    for table, columns in _NEEDED.items():
        if table in database.tables and (missing := sorted(set(columns) - database.columns(table))):
            raise InputError(label, _PARTIAL.format(f"table {table} has no column {missing[0]}"))
    for present, needed in (
        ("COMPUTE_TASK_INFO", "TASK"),
        ("COMMUNICATION_TASK_INFO", "COMMUNICATION_OP"),
        ("TASK", "STRING_IDS"),
    ):
        if has_rows(present) and not has_rows(needed):
            raise InputError(label, _PARTIAL.format(f"table {needed} is missing or empty"))


class _Export:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._strings = self.texts("STRING_IDS", "id", "value")
        columns = ("startNs", "endNs", "deviceId", "globalTaskId", "connectionId", "streamId", "taskType")
        self._task = dict(zip(columns, self._timed("TASK", *columns), strict=True))
        columns_of_calls = ("startNs", "endNs", "name", "globalTid", "connectionId", "type")
        self._framework = database.integers("PYTORCH_API", *columns_of_calls)
        self._cann = database.integers("CANN_API", *columns_of_calls)
        self.host = Host(self._host_calls())

    def _timed(self, table: str, *columns: str) -> list[Array]:
        return self._database.integers(table, *columns, where=_TIMED)

    def untimed(self, table: str) -> int:
        if table not in self._database.tables:
            return 0
        return int(self._database.rows(f"SELECT count(*) FROM {table} WHERE ({_TIMED}) IS NOT 1")[0][0])

    def texts(self, table: str, key: str, text: str) -> dict[Any, str]:
        if not {key, text} <= self._database.columns(table):
            return {}
        return dict(self._database.rows(f"SELECT {key}, CAST({text} AS TEXT) FROM {table} WHERE {text} IS NOT NULL"))

    def metadata(self, name: str) -> Any:
        try:
            return msgspec.json.decode(self.texts("META_DATA", "name", "value").get(name, "null"))
        except (msgspec.DecodeError, RecursionError):
            return None

    def _labels(self, ids: Array, strings: dict[Any, str] | None = None) -> Labels:
        used, index = np.unique(ids, return_inverse=True)
        return Labels.of(map((self._strings if strings is None else strings).get, used.tolist()))[index]

    def _host_calls(self) -> HostCalls:
        start, end, name, thread, _, kind = (np.concatenate(p) for p in zip(self._framework, self._cann, strict=True))
        calls = HostCalls(self._labels(name), start, end - start, _numbered(thread & _LOW_HALF), kind == _OPERATOR)
        calls = calls.take((kind != _QUEUE) & _is_span(start, end) & (calls.name.codes >= 0))
        if calls.name.compact().test(lambda text: text.startswith("ProfilerStep#")).any():
            return calls
        step, start, end = self._database.integers("STEP_TIME", "id", "startNs", "endNs")
        names, thread_name = _numbered(step).rename("ProfilerStep#{}".format), Labels.repeat("steps", len(step))
        steps = HostCalls(names, start, end - start, thread_name, np.ones(len(step), bool))
        return HostCalls.concat([calls, steps.take(_is_span(start, end) & (step >= 0))])

    def _launches(self, connection: Array) -> Launches:
        start, _, _, thread, link, kind = self._framework
        link_ids, connections = self._database.integers("CONNECTION_IDS", "id", "connectionId")
        caller = lookup((np.where(kind == _QUEUE, NONE, link),), (link_ids,))
        linked = (caller >= 0) & (link_ids >= 0)
        call = gather(caller[linked], lookup((connections[linked],), (connection,)))
        cann_start, cann_end, _, cann_thread, cann_connection, _ = self._cann
        cann = lookup((cann_connection,), (connection,))
        launch_ns = gather(start, call, gather(cann_start, cann))
        known = (connection >= 0) & (launch_ns < LATEST_NS)
        threads = _numbered(thread & _LOW_HALF).gather(call).otherwise(_numbered(cann_thread & _LOW_HALF).gather(cann))
        return Launches(threads, np.where(known, launch_ns, NONE), gather(cann_end, cann))

    def has_kernels(self) -> bool:
        types = self._labels(self._task["taskType"])
        is_part_of_operation = np.isin(self._task["connectionId"], self._timed("COMMUNICATION_OP", "connectionId")[0])
        return bool(
            np.any(types.test(lambda name: name.startswith(("KERNEL_", "AI_", "MIX_"))) & ~is_part_of_operation)
        )

    def tasks(self) -> tuple[Events, Labels, Events]:
        """The tasks and their types, and apart from those the parts of operations.

        A task is a kernel only if COMPUTE_TASK_INFO lists it: one that wraps an operation is typed alike.
        """
        task = self._task

        def joined(table: str, *columns: str) -> list[Array]:
            ids, *values = self._database.integers(table, "globalTaskId", *columns)
            row = np.where(task["globalTaskId"] >= 0, lookup((ids,), (task["globalTaskId"],)), NONE)
            return [row >= 0, *(gather(column, row) for column in values)]

        is_kernel, name, core = joined("COMPUTE_TASK_INFO", "name", "taskType")
        _, launcher = joined("COMMUNICATION_SCHEDULE_TASK_INFO", "name")
        _, size, operation = joined("MEMCPY_INFO", "size", "memcpyOperation")
        types = self._labels(np.where(is_kernel, core, task["taskType"]))
        names = self._labels(np.where(is_kernel, name, launcher)).otherwise(types)
        is_copy = names.test(lambda text: text.startswith("MEMCPY"))
        is_fill = names.test(lambda text: text.startswith("MEMSET"))
        events = Events.make(
            len(is_kernel),
            timeline=small_numbers(task["deviceId"]),
            name=names.otherwise(Labels.repeat("unnamed", len(is_kernel))),
            kind=np.select([is_kernel | is_fill, is_copy], [COMPUTE, COPY], HOST),
            start_ns=task["startNs"],
            duration_ns=task["endNs"] - task["startNs"],
            stream=_numbered(task["streamId"]),
            **self._launches(task["connectionId"]).columns(),
            bytes=np.where(size < WHOLE_NUMBER_LIMIT, np.maximum(size, NONE), NONE),
            direction=np.select([operation == code for code in _COPY_DIRECTIONS], [*_COPY_DIRECTIONS.values()], NONE),
        )
        (is_listed,), (launched,) = joined("COMMUNICATION_TASK_INFO"), self._timed("COMMUNICATION_OP", "connectionId")
        is_launched = np.isin(task["connectionId"], launched[(launched >= 0) & (launched != _NO_CONNECTION)])
        own = is_kernel | ~(is_listed | is_launched)
        return events.take(own), types[own], events.only("timeline", "start_ns", "duration_ns").take(is_listed)

    def operations(self) -> Events:
        name, start, end, group, connection, count, dtype, algorithm, device, size = self._timed(
            "COMMUNICATION_OP",
            *("opName", "startNs", "endNs", "groupName", "connectionId"),
            *("count", "dataType", "algType", "deviceId", "rankSize"),
        )
        task = np.where(connection >= 0, lookup((self._task["connectionId"],), (connection,)), NONE)
        types = self._labels(dtype, self.texts("ENUM_HCCL_DATA_TYPE", "id", "name"))
        element = types.map(lambda text: element_bytes(text) or NONE)
        launches = self._launches(connection)
        return Events.make(
            len(name),
            timeline=small_numbers(np.where(device >= 0, device, gather(self._task["deviceId"], task))),
            name=self._labels(name).otherwise(Labels.repeat("unnamed", len(name))),
            start_ns=start,
            duration_ns=end - start,
            **launches.columns(),
            group=self._labels(group).rename(stated_text).rename(group_id),
            group_size=np.where(size > 0, small_numbers(size), NONE),
            bytes=np.where((element > 0) & (count >= 0) & (count < _MOST_ELEMENTS), count * element, NONE),
            algorithm=self._labels(algorithm).rename(stated_text),
            annotation=self.host.launching_ranges(launches),
        )

    def vendor_totals(self) -> dict[int, Totals]:
        device, start, end, kind = self._database.integers("OVERLAP_ANALYSIS", "deviceId", "startNs", "endNs", "type")
        return {
            number: Totals(*(int((end - start)[(device == number) & (kind == code)].sum()) for code in range(3)))
            for number in np.unique(device).tolist()
        }


def _is_span(start: Array, end: Array) -> Array:
    return (start >= 0) & (end >= start) & (end < LATEST_STAMP_NS)


def _numbered(numbers: Array) -> Labels:
    used, index = np.unique(numbers, return_inverse=True)
    return Labels.of(str(number) if number >= 0 else None for number in used.tolist())[index]
