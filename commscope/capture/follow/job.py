"""What `record` puts into a process once it has imported PyTorch."""

from __future__ import annotations

import os
import sys

from commscope.capture import device_graphs
from commscope.capture.follow.follower import Follower
from commscope.capture.follow.named_function import NamedFunction
from commscope.capture.follow.optimizers import Optimizers
from commscope.capture.follow.timed_window import TimedWindow
from commscope.capture.guard import Part, Patches
from commscope.capture.session import STOPPED
from commscope.capture.settings import SETTINGS_VARIABLE, Settings
from commscope.capture.watch import flight_recorder


def follow_job() -> None:
    if SETTINGS_VARIABLE in os.environ:
        Part(STOPPED).run(_follow, os.environ[SETTINGS_VARIABLE])


def _follow(encoded: str) -> None:
    settings = Settings.decode(encoded)
    follower = Follower(settings)
    device_graphs.watch()
    if settings.hang_after != 0:
        # Not `init_process_group`, which a job may hold under a name of its own. It calls these two, first and last.
        c10d, patches = sys.modules.get("torch.distributed.distributed_c10d"), Patches(follower.part)
        patches.wrap(c10d, "_process_group_name", before=lambda *_: flight_recorder.turn_on())
        patches.wrap(c10d, "_update_default_pg", after=lambda *_: follower.watch())
    by_optimizers = settings.seconds is None and settings.step_function is None
    Optimizers(follower, end_steps=by_optimizers).follow(sys.modules["torch.optim.optimizer"].Optimizer)
    if settings.step_function:
        NamedFunction(follower, settings.step_function).look_for()
    elif settings.seconds is not None:
        TimedWindow(follower, settings.after, settings.seconds).install()
