"""What the ranks of a monitored job tell each other, through the key-value store that they met by.

No call waits for another rank. The store is not held between calls, or it would outlive the job's process group.
"""

from __future__ import annotations

import contextlib
import json
from dataclasses import asdict
from time import time_ns

from commscope.base.errors import CommscopeError
from commscope.capture.windows.shared_store import default_store
from commscope.steplog.layout import Window, attempt_name

_ATTEMPT = "commscope/attempt"
_MOST_TRIES = 4  # two do, with a store that counts


def join_attempt(rank: int) -> str | None:
    """The name that all ranks have for this start of the job; None if they share no store.

    A launcher's store may outlive a restart. A rank that has been in the attempt that it names knows that to be over.
    """
    if (store := default_store()) is None:
        return None
    over = ""
    for _ in range(_MOST_TRIES):
        name: str = store.compare_set(_ATTEMPT, over, attempt_name(time_ns())).decode()
        if store.add(f"commscope/{name}/joined/{rank}", 1) == 1:
            return name
        over = name
    raise CommscopeError("the ranks cannot agree through their store")


class Orders:
    """The windows to record, in order. Rank 0 gives them, and the others ask."""

    def __init__(self, attempt: str) -> None:
        self._attempt, self._count = attempt, 0

    def give(self, window: Window) -> None:
        with contextlib.suppress(RuntimeError):  # the base of PyTorch's store and network errors
            if (store := default_store()) is not None:
                store.set(self._key, json.dumps(asdict(window)))
                self._count += 1

    def next(self) -> Window | None:
        with contextlib.suppress(RuntimeError):
            if (store := default_store()) is not None and store.check([self._key]):
                window = Window(**json.loads(store.get(self._key)))
                self._count += 1
                return window
        return None

    @property
    def _key(self) -> str:
        return f"commscope/{self._attempt}/window/{self._count}"
