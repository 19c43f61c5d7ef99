"""PyTorch's flight recorder: turning it on, and reading it from any thread.

An entry of a device's recorder borrows the event of its work, and only the backend's watchdog returns it. Work that
never reaches the watchdog leaves a pointer to freed memory, which a dump of the entries follows. A dump without them
reads only counters, and is always safe.
"""

from __future__ import annotations

import contextlib
import json
import os
import pickle
import sys
from collections.abc import Iterable
from typing import Any

from commscope.capture import device_graphs, environment

_ENTRIES = "2000"  # PyTorch's own default, in the releases that have one
_RENAMED_IN = (2, 8)  # from here on it is on by default, and the older variable draws a warning
# The device's recorder comes first. Gloo has one of its own, which numbers its groups apart and borrows no events.
_GLOO = "fr"
_RECORDERS = {"nccl": "torch", "hccl": "torch_npu", _GLOO: "torch"}
_IDS_A_RECORDER = 10**6  # more groups than any job has
_TRUE = ("1", "y", "yes", "t", "true")  # as c10d reads a switch
_unwatched: set[str] = set()


def turn_on() -> None:
    """It takes effect if no process group has been made yet. The job's own settings stand."""
    if _has_watchdog("hccl"):
        os.environ.setdefault("TORCH_HCCL_TRACE_BUFFER_SIZE", _ENTRIES)
    if _has_watchdog("nccl") and () < environment.torch_release() < _RENAMED_IN:
        os.environ.setdefault("TORCH_NCCL_TRACE_BUFFER_SIZE", _ENTRIES)


def _has_watchdog(backend: str) -> bool:
    """In every group so far. A group reads these as it is made, and releases differ in which of the two names wins."""

    def values(name: str) -> list[str]:
        names = (f"{prefix}{backend.upper()}_{name}" for prefix in ("", "TORCH_"))
        return [os.environ[own].strip().lower() for own in names if own in os.environ]

    blocks = any(value in _TRUE for value in values("BLOCKING_WAIT"))
    if blocks or (backend == "hccl" and any(value not in ("1", "2", "3") for value in values("ASYNC_ERROR_HANDLING"))):
        _unwatched.add(backend)
    return backend not in _unwatched


def _read(backend: str, with_entries: bool) -> dict[str, Any]:
    """Empty if this build has no such recorder. torch_npu 7.0, and PyTorch before its JSON dump, have only a pickle."""
    with contextlib.suppress(KeyError, AttributeError, TypeError, RuntimeError, ValueError):
        bindings = sys.modules[_RECORDERS[backend]]._C._distributed_c10d
        if as_json := getattr(bindings, f"_dump_{backend}_trace_json", None):
            return dict(json.loads(as_json(with_entries)))
        # Without stacks, which hold paths, and need the GIL while the recorder is locked.
        return dict(pickle.loads(getattr(bindings, f"_dump_{backend}_trace")(with_entries, False)))
    return {}


def _statuses(backend: str) -> list[dict[str, Any]]:
    return list(_read(backend, False).get("pg_status", {}).values())


def progress() -> list[Any]:
    """It differs whenever this rank has enqueued a call."""
    return [status.get("last_enqueued_collective") for backend in _RECORDERS for status in _statuses(backend)]


def groups() -> dict[str, Any]:
    """As a dump lists them. Gloo's dumps list none."""
    with contextlib.suppress(AttributeError, KeyError, RuntimeError, ValueError):
        listed = environment.distributed().distributed_c10d._get_all_pg_configs()
        return {own["pg_name"]: {"desc": own.get("pg_desc"), "ranks": str(own["ranks"])} for own in listed}
    return {}


def _may_follow_events(backend: str) -> bool:
    """Work that is captured in a graph never reaches the watchdog, and asking after an event spoils a capture."""
    return backend == _GLOO or (_has_watchdog(backend) and not device_graphs.may_have_been_captured())


def has_unlisted_work() -> bool:
    """Whether the counters show a call that has not ended, in a recorder whose entries may not be read."""
    backends = [backend for backend in _RECORDERS if not _may_follow_events(backend) and _has_watchdog(backend)]
    return has_calls_under_way(backends)


def has_calls_under_way(backends: Iterable[str] = _RECORDERS) -> bool:
    """By the counters alone. A device's backend updates them only as its watchdog polls."""
    statuses = (status for backend in backends for status in _statuses(backend))
    return any(int(own["last_enqueued_collective"]) > int(own["last_completed_collective"]) for own in statuses)


def dump(known_groups: dict[str, Any], *, in_trouble: bool) -> dict[str, Any]:
    """All recorders as one dump. Unless the rank is `in_trouble`, the device is not asked about anything."""
    config = dict(known_groups)
    status: dict[str, Any] = {}
    entries: list[dict[str, Any]] = []
    owns = (_read(name, name == _GLOO or (in_trouble and _may_follow_events(name))) for name in _RECORDERS)
    for index, own in enumerate(filter(None, owns)):
        offset, taken = index * _IDS_A_RECORDER, {entry["process_group"][0] for entry in entries}
        config = own.get("pg_config", {}) | config
        status |= {str(int(key) + offset): value for key, value in own.get("pg_status", {}).items()}
        for entry in own.get("entries", ()):
            entry["pg_id"] += offset
            name, *description = entry["process_group"]
            if name in taken:  # one group, with a backend for each kind of tensor
                entry["process_group"] = [f"{name} on the CPU", *description]
                config[f"{name} on the CPU"] = config.get(name, {})
        entries += own.get("entries", ())
    return {"pg_config": config, "pg_status": status, "entries": entries}
