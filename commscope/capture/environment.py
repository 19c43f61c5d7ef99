"""What a process knows of the job around it, without importing anything that the job has not."""

from __future__ import annotations

import atexit
import contextlib
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_LAUNCHERS = (("RANK", "WORLD_SIZE"), ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"), ("PMI_RANK", "PMI_SIZE"))
_exit_actions: dict[int, list[Callable[[], object]]] = {}  # by process id


@dataclass(frozen=True)
class Place:
    rank: int
    world_size: int


def distributed() -> Any:
    """`torch.distributed`, while it has a default process group."""
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def place() -> Place | None:
    if group := distributed():
        return Place(group.get_rank(), group.get_world_size())
    for names in _LAUNCHERS:
        with contextlib.suppress(KeyError, ValueError):
            return Place(*(int(os.environ[name]) for name in names))
    return None


def is_first_on_host() -> bool:
    return os.environ.get("LOCAL_RANK", "0") == "0"


def torch_release() -> tuple[int, ...]:
    """Empty until the job has imported PyTorch."""
    return tuple(map(int, re.findall(r"\d+", getattr(sys.modules.get("torch"), "__version__", ""))[:2]))


def uncaught_error() -> BaseException | None:
    """What is ending this process. At an interactive prompt, nothing is."""
    return None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)


def is_in_backward_pass() -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and torch._C._current_graph_task_id() != -1)


def say(message: str) -> None:
    """Not through `warnings` or `logging`, which a job may have turned into errors or silenced."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(f"commscope: {message}\n")
        sys.stderr.flush()


def at_exit(action: Callable[[], object]) -> None:
    """Run `action` as this process ends, after those given before it, and not in its forks. It must not raise."""
    _exit_actions.setdefault(os.getpid(), []).append(action)
    atexit.register(_run_exit_actions)
    # A worker that multiprocessing forked leaves by os._exit, which skips atexit.
    if (util := sys.modules.get("multiprocessing.util")) and sys.modules["multiprocessing"].parent_process():
        util.Finalize(None, _run_exit_actions, exitpriority=0)


def _run_exit_actions() -> None:
    for action in _exit_actions.pop(os.getpid(), ()):
        action()
