"""The annotations in a window: steps, garbage collections, checkpoints, and the job's own that outlast it."""

from __future__ import annotations

import gc
import sys
import threading
import weakref
from typing import Any

from commscope.capture.guard import Part, Patches
from commscope.capture.profiler.trace_file import STEP_MARKER

GARBAGE_COLLECTION = "Python garbage collection"
CHECKPOINT = "checkpoint save"
# Only in modules that the job has imported. `torch.save` calls `_save`, under whatever name the job holds it.
SAVERS = (
    ("torch.serialization", "_save"),
    ("torch.distributed.checkpoint", "save"),
    ("torch.distributed.checkpoint", "async_save"),
    ("safetensors.torch", "serialize_file"),
)


class Marks:
    def __init__(self, part: Part) -> None:
        import torch

        # Unlike record_function, these bypass the dispatcher. A collection can begin anywhere, even while
        # torch.compile is tracing, and must not end up in the job's graph.
        self._begin = torch.autograd._record_function_with_args_enter
        self._end = torch.autograd._record_function_with_args_exit
        self._thread = threading.get_ident()
        self._step: Any = None
        self._collection: Any = None
        self._checkpoint: Any = None
        self._savers = 0  # one may call another
        self._number = 0
        self._saves: set[int] = set()
        self._annotations: weakref.WeakSet[Any] = weakref.WeakSet()
        self._patches = Patches(part)
        self._collector_hook = part.hook(self._on_collection)

    def install(self) -> None:
        # Also once profiling has failed, since the profiler runs on to the end of the step.
        annotation = sys.modules["torch"].autograd.profiler.record_function
        self._patches.wrap(annotation, "__enter__", before=self._rename, after=self._remember, even_if_off=True)
        for module, name in SAVERS:
            hooks = {"before": self._save_begins, "always": self._save_ends}
            self._patches.wrap(sys.modules.get(module), name, **hooks, even_if_off=True)
        gc.callbacks.append(self._collector_hook)

    def begin_step(self, step: int) -> None:
        self._step, self._number = self._begin(f"{STEP_MARKER}{step}"), step

    def take_saves(self) -> set[int]:
        """The steps that have saved a checkpoint since the last call."""
        saves, self._saves = self._saves, set()
        return saves

    def end_step(self) -> None:
        step, self._step = self._step, None
        if step is not None:
            self._end(step)

    def end_annotations(self) -> None:
        """PyTorch writes to freed memory if an annotation begins under one profiler and ends under the next.

        Ending one twice is harmless, so the job's own `with` still finishes normally.
        """
        for annotation in list(self._annotations):
            annotation.__exit__(None, None, None)
        self._annotations.clear()

    def remove(self) -> None:
        self._patches.undo()
        if self._collector_hook in gc.callbacks:
            gc.callbacks.remove(self._collector_hook)

    def _rename(self, annotation: Any) -> None:
        """A scheduled profiler of the job's marks steps even while it is off. Two sets would hide the true numbers."""
        annotation.name = annotation.name.replace(STEP_MARKER, "the job's own step #")

    def _remember(self, annotation: Any) -> None:
        if threading.get_ident() == self._thread:
            self._annotations.add(annotation)

    def _save_begins(self, *_: object) -> None:
        if threading.get_ident() == self._thread:
            self._savers += 1
            if self._savers == 1 and self._step is not None:
                self._checkpoint = self._begin(CHECKPOINT)
                self._saves.add(self._number)

    def _save_ends(self, *_: object) -> None:
        if threading.get_ident() == self._thread:
            self._savers -= 1
            if not self._savers and self._checkpoint is not None:
                checkpoint, self._checkpoint = self._checkpoint, None
                self._end(checkpoint)

    def _on_collection(self, phase: str, details: dict[str, int]) -> None:
        if phase == "start" and self._step is not None:
            self._collection = self._begin(GARBAGE_COLLECTION)
        elif self._collection is not None:
            collection, self._collection = self._collection, None
            self._end(collection)
