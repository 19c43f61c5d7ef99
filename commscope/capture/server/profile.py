"""Starts a server's profiler, stops it whatever happens, and collects every rank's trace."""

import json
import shutil
import time
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import Any

from commscope.base.errors import CommscopeError
from commscope.capture.server.endpoint import Endpoint, Refused
from commscope.capture.server.trace_folder import TraceFolder
from commscope.result.units import plural

_VLLM, _SGLANG = "vllm", "sglang"
_POLL_S = 0.2
_WRITING = 10  # times the timeout, for the call that stops the profiler; it returns once the traces are written
_MOST_QUIET_S = 20  # after that, for a shared file system to show them
_PROFILING_IS_OFF = (
    "this vLLM server was started without a profiler; start it with "
    """--profiler-config '{"profiler": "torch", "torch_profiler_dir": "/absolute/folder"}'"""
)


def profile_server(
    url: str, steps: int, out: Path, server_dir: Path | None, timeout_s: float, say: Callable[[str], None]
) -> list[Path]:
    """The new traces, in `out`. The server writes to `server_dir`, or with none, to `out`."""
    endpoint = Endpoint.of(url)
    if server_dir and not server_dir.is_dir():
        raise CommscopeError(f"{server_dir}: is not a folder; give --server-dir the one that the server writes to")
    kind, source = _kind(endpoint, timeout_s), (server_dir or out).absolute()
    out.mkdir(parents=True, exist_ok=True)
    folder, may_run = TraceFolder(source), True
    try:
        try:
            endpoint.call("POST", "/start_profile", timeout_s, _settings(kind, steps, source))
        except Refused as error:
            may_run = error.status in (HTTPStatus.BAD_GATEWAY, HTTPStatus.GATEWAY_TIMEOUT)  # or else it is another's
            if kind == _VLLM and error.status == HTTPStatus.NOT_FOUND:
                raise CommscopeError(f"{endpoint.url}: {_PROFILING_IS_OFF}") from None
            raise
        say(f"profiling {plural(steps, 'iteration')} of {endpoint.url}; it must have requests to serve")
        deadline = time.monotonic() + timeout_s
        while not (has_ended := bool(folder.new())) and time.monotonic() < deadline:
            time.sleep(_POLL_S)
    finally:
        if may_run:
            say("stopping the profiler; the server may need minutes to write its traces")
            _stop(endpoint, kind, _WRITING * timeout_s)
    traces, lacking = _wait_for_all(folder, min(timeout_s, _MOST_QUIET_S))
    if not traces:
        raise CommscopeError(f"{source}: the server wrote no trace here; {_where_else(kind, source)}")
    if not has_ended:
        say(f"warning: no trace came within {timeout_s:g} s, so the capture may hold more or fewer than {steps} steps")
    if lacking:
        say(f"warning: no whole trace came from {plural(lacking, 'rank')}; copy those of other hosts to {out}")
    return traces if source.samefile(out) else [Path(shutil.copy(trace, out)) for trace in traces]


def _kind(endpoint: Endpoint, timeout_s: float) -> str:
    try:
        owner = json.loads(endpoint.call("GET", "/v1/models", timeout_s))["data"][0]["owned_by"]
    except (ValueError, LookupError, TypeError, RecursionError):
        owner = None
    if owner not in (_VLLM, _SGLANG):
        raise CommscopeError(f"{endpoint.url}: is neither vLLM nor SGLang; give a server's own address, not a router's")
    return str(owner)


def _settings(kind: str, steps: int, folder: Path) -> dict[str, Any]:
    if kind == _VLLM:
        return {"max_iterations": steps}
    return {
        "output_dir": str(folder),
        "num_steps": steps,
        "activities": ["CPU", "GPU"],
        "with_stack": False,  # stacks slow the host, which would hide what is exposed
        "detailed_annotations": True,
    }


def _stop(endpoint: Endpoint, kind: str, timeout_s: float) -> None:
    try:
        endpoint.call("POST", "/stop_profile", timeout_s)
    except CommscopeError as error:
        # SGLang takes it for an error if its profile has ended by itself.
        if not (kind == _SGLANG and isinstance(error, Refused) and error.status == HTTPStatus.INTERNAL_SERVER_ERROR):
            by_hand = f"curl -X POST {endpoint.url}/stop_profile"
            raise CommscopeError(f"{error}. Its profiler may still be on; stop it with {by_hand}") from None


def _wait_for_all(folder: TraceFolder, quiet_s: float) -> tuple[list[Path], int]:
    """And how many ranks are lacking. It waits for as long as some file still grows."""
    seen, changed = folder.new(), time.monotonic()
    while True:
        time.sleep(_POLL_S)
        if (now := folder.new()) != seen:
            seen, changed = now, time.monotonic()
        elif not (lacking := folder.lacking(seen)) or time.monotonic() > changed + quiet_s:
            return list(seen), lacking


def _where_else(kind: str, folder: Path) -> str:
    if kind == _VLLM:
        return (
            "vLLM writes to the torch_profiler_dir that it was started with, so give that as --server-dir. If it is on "
            "another host, copy the traces from there and run commscope analyze"
        )
    return (
        f"if it runs on another host or in a container, copy the traces from {folder} there and run commscope analyze"
    )
