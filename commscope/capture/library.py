"""`commscope.profile`: recording from the job's own code."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from commscope.base.errors import CommscopeError
from commscope.capture import environment
from commscope.capture.guard import Part
from commscope.capture.monitor.session import make_session
from commscope.capture.session import STOPPED, Session
from commscope.capture.settings import KEEP, MONITOR_KEEP, SKIP, Settings
from commscope.capture.watch import flight_recorder


def profile(
    out: str | os.PathLike[str],
    *,
    skip: int = SKIP,
    steps: int | None = None,
    ranks: Iterable[int] | None = None,
    keep_slow: float | None = None,
    keep: int | None = None,
    stacks: bool = False,
    labels: Mapping[str, object] | None = None,
    hang_after: float | None = None,
    monitor: bool = False,
    capture_every: float | None = None,
) -> Profile:
    """Record a PyTorch job into the folder `out`, one compressed trace a rank.

        with commscope.profile("traces") as p:
            for batch in batches:
                train(batch)
                p.step()

    After `skip` steps, `steps` steps are recorded (5 by default) on `ranks` (all by default). With `keep_slow=1.3`,
    windows of `steps` steps (10 by default) follow one another to the end of the block, and the `keep` slowest of those
    that hold a step 1.3 times the running median are kept. `stacks` adds Python stacks, which give modules and source
    lines but slow the host. `labels` are stored in every trace, as text.

    To the end of the block, a rank leaves evidence for `commscope explain` if it raises, is terminated, or makes no
    progress for `hang_after` seconds (by default 10 usual steps, and at least 5; 0 for never).

    With `monitor=True`, every step is logged for `commscope status`, as under `commscope monitor`. A window is recorded
    early on, when `commscope capture` asks, and after a lasting change, at most every `capture_every` seconds.

    Bad arguments raise `CommscopeError` here. Any later failure prints one warning, and the job goes on.
    """
    ranges = None if ranks is None else [(rank, rank) for rank in ranks]
    keep = (MONITOR_KEEP if monitor else KEEP) if keep is None else keep
    return Profile(
        Settings.of(
            *(out, skip, steps, ranges, keep_slow, keep),
            stacks=stacks,
            labels=labels,
            hang_after=hang_after,
            monitor=monitor,
            capture_every=capture_every,
        )
    )


class Profile:
    """What `profile` returns. Enter it, step it and leave it on the thread that runs the model."""

    def __init__(self, settings: Settings) -> None:
        self._part = Part(STOPPED, lambda: self._session.abandon() if self._session else None)
        self._session: Session | None = None
        self._entered = False
        self._session = self._part.run(make_session, settings)
        if settings.hang_after != 0:
            self._part.run(flight_recorder.turn_on)

    @property
    def paths(self) -> list[Path]:
        """The traces that this process has written and kept so far."""
        return self._session.shelf.paths if self._session else []

    def __enter__(self) -> Profile:
        if self._entered:
            raise CommscopeError("this profile has been used; call commscope.profile again")
        self._entered = True
        if self._session:
            self._part.run(self._session.open)
            self._part.run(self._session.begin)
        return self

    def step(self) -> None:
        """Call this at the end of every step."""
        if not self._entered:
            self._entered = True
            environment.say(
                "warning: nothing is recorded outside a `with` block; write `with commscope.profile(...) as p:`"
            )
        if self._session:
            self._part.run(self._session.step)

    def __exit__(self, kind: object = None, error: BaseException | None = None, frames: object = None) -> None:
        if self._session:
            self._part.run(self._session.end, error)
