"""Numbers that the ranks of a job share, through the key-value store that they met by.

No call waits for another rank, and none touches the job's communicators or needs a shared folder.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import time
from typing import Any

from commscope.capture import environment
from commscope.capture.guard import Part

_LINGER_S = 10.0  # peers finish within moments; one that has died must not hold the job for long
_POLL_S = 0.05  # little load on the store, and little delay at exit
_OLDEST_TORCH = (2, 4)  # before it, compare_set builds its answer without the GIL and crashes the process
_boards = itertools.count()

Numbers = dict[str, int]


def default_store() -> Any:
    """None for a rank with no peers, or none that it can reach this way."""
    place, group = environment.place(), environment.distributed()
    usable = group and place and place.world_size > 1 and environment.torch_release() >= _OLDEST_TORCH
    return group.distributed_c10d._get_default_store() if usable else None


class Board:
    def __init__(self) -> None:
        place = environment.place()
        self._has_peers = bool(place and place.world_size > 1)
        # torchrun's store outlives a restart of the workers.
        self._prefix = f"commscope/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{next(_boards)}/"
        self._own: dict[str, Numbers] = {}
        self._store = default_store()
        self._ask("add", "present", 1)
        launcher_hosts_store = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
        if self._store is not None and place and place.rank == 0 and not launcher_hosts_store:
            environment.at_exit(Part("peers may keep other windows").hook(self._linger))

    @property
    def misses_peers(self) -> bool:
        return self._has_peers and self._store is None

    def raise_to(self, key: str, numbers: Numbers) -> None:
        """For each name, the key holds the largest number that any rank has given."""
        self._own[key] = _largest(self._own.get(key, {}), numbers)
        seen, held = "", Numbers()
        while (wanted := _largest(held, numbers)) != held:
            if (answer := self._ask("compare_set", key, seen, json.dumps(wanted))) is None:
                return
            seen = answer.decode()
            held = json.loads(seen)

    def take(self, key: str) -> Numbers:
        """The largest so far."""
        return _largest(self._own.pop(key, {}), self.agree(key, {}))

    def agree(self, key: str, proposal: Numbers) -> Numbers:
        """The first proposal of any rank, which all ranks get."""
        answer = self._ask("compare_set", key, "", json.dumps(proposal))
        return proposal if answer is None else Numbers(json.loads(answer))

    def leave(self) -> None:
        self._ask("add", "present", -1)

    def _ask(self, method: str, key: str, *args: Any) -> Any:
        if self._store is not None:
            with contextlib.suppress(RuntimeError):  # the base of PyTorch's store and network errors
                return getattr(self._store, method)(self._prefix + key, *args)
            self._store = None
        return None

    def _linger(self) -> None:
        """Rank 0 often hosts the store. Its peers still need that for their last windows."""
        if environment.uncaught_error():  # then they are stuck until we go
            return
        deadline = time.monotonic() + _LINGER_S
        while self._ask("add", "present", 0) and time.monotonic() < deadline:
            time.sleep(_POLL_S)


def _largest(some: Numbers, others: Numbers) -> Numbers:
    return some | {name: max(value, some.get(name, value)) for name, value in others.items()}
