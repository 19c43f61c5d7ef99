"""Finds the steps of a job in the calls of its optimizers."""

from __future__ import annotations

import importlib
import sys
import traceback
from collections.abc import Hashable
from typing import Any

from commscope.capture.follow.follower import Follower, can_switch_profiler
from commscope.capture.guard import Patches, wrapped
from commscope.capture.settings import HAS_OPTIMIZER

_DEEPSPEED, _DEEPSPEED_STEP = "deepspeed.runtime.engine", "_take_model_step"


class Rounds:
    """Turns the calls of several optimizers into steps. A step ends with the last optimizer of a round."""

    def __init__(self) -> None:
        self._closer: Hashable = None
        self._latest: Hashable = None
        self._since_closer: set[Hashable] = set()
        self._order_is_known = False

    def steps_ended_by(self, optimizer: Hashable) -> int:
        previous, self._latest = self._latest, optimizer
        if self._closer is None:  # until others show themselves, the first is taken to be the only one
            self._closer = optimizer
            return 1
        missed = 0
        if optimizer == self._closer and not self._order_is_known:
            self._order_is_known, self._closer = True, previous
            self._since_closer.clear()
        elif optimizer in self._since_closer:  # a whole round without the closer: the job has changed its optimizers
            missed, self._closer, self._order_is_known = 1, previous, True
            self._since_closer.clear()
        if optimizer != self._closer:
            self._since_closer.add(optimizer)
            return missed
        self._since_closer.clear()
        return missed + 1


class Optimizers:
    """PyTorch wraps the `step` of every subclass, to annotate it and run hooks. We wrap that in turn.

    Its hooks would not do: they run inside the annotation, which would then straddle two steps.
    """

    def __init__(self, follower: Follower, *, end_steps: bool) -> None:
        """Unless they `end_steps`, they only tell what the parameters are."""
        self._follower, self._end_steps = follower, end_steps
        self._rounds = Rounds()
        self._engines = Patches(follower.part)
        follower.forgets_in_forks(self._forget)

    def follow(self, base_class: Any) -> None:
        annotate, part = base_class.profile_hook_step, self._follower.part

        def profile_hook_step(step: Any) -> Any:
            annotated = annotate(step)
            return part.run(self._wrap, annotated) or annotated

        base_class.profile_hook_step = staticmethod(profile_hook_step)

    def _forget(self) -> None:
        self._rounds = Rounds()

    def _wrap(self, step: Any) -> Any:
        """An optimizer is being made: the only sign that step 0 is about to begin."""
        importlib.import_module("torch._dynamo")  # as the optimizer is about to; `wrapped` needs it
        self._follower.tell_record(HAS_OPTIMIZER)
        self._follow_deepspeed()
        if self._end_steps:
            self._follower.begin()
        return wrapped(step, self._follower.part, after=lambda optimizer, *_: self._stepped(optimizer, id(step)))

    def _stepped(self, optimizer: object, method: int) -> None:
        self._follower.facts.note_optimizer(optimizer)
        frames = traceback.walk_stack(sys._getframe()) if _DEEPSPEED in sys.modules else ()
        if any(frame.f_code.co_name == _DEEPSPEED_STEP for frame, _ in frames):
            # If DeepSpeed was imported after the optimizer was made, this step of its engine began unwatched.
            if self._follow_deepspeed() and self._end_steps:
                self._follower.step()
        elif can_switch_profiler():
            # An optimizer that calls its base class's step passes here twice, as two optimizers would.
            self._count((id(optimizer), method))

    def _follow_deepspeed(self) -> bool:
        """ZeRO steps its optimizer once for each group of parameters, and then gathers them. So its engine counts."""
        if self._engines:
            return False
        engine = getattr(sys.modules.get(_DEEPSPEED), "DeepSpeedEngine", None)
        self._engines.wrap(engine, _DEEPSPEED_STEP, after=self._engine_stepped)
        return bool(self._engines)

    def _engine_stepped(self, engine: object, *_: object) -> None:
        self._follower.facts.note_engine(engine)
        self._count(id(engine))

    def _count(self, optimizer: Hashable) -> None:
        if self._end_steps and self._follower.is_stepping_thread():
            for _ in range(self._rounds.steps_ended_by(optimizer)):
                self._follower.step()
