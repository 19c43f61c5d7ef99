"""CUDA graphs, and their like on Ascend. Several things are safe only in a process that has captured none."""

from __future__ import annotations

import contextlib
import gc
import sys
from typing import Any

from commscope.capture.guard import Part, Patches

# The module of a device, and where its class of graphs is.
_KINDS = (
    ("torch.cuda", "torch.cuda", "CUDAGraph"),
    ("torch.cuda", "torch.accelerator", "Graph"),
    ("torch_npu.npu", "torch_npu.npu", "NPUGraph"),
)
_FROZEN_BY_PYTHON = 10_000  # some releases start with a few hundred objects frozen; a job that freezes has far more
_part = Part("graphs are taken to be in use")
_patches = Patches(_part)
_watched: set[type] = set()
_captured = False


def watch() -> None:
    """It may be called again, for a library that the job has only now imported."""
    _part.run(_watch)


def may_have_been_captured() -> bool:
    watch()
    return _captured or not _part.is_on


def is_capturing() -> bool:
    """On this thread's stream."""
    for name in ("torch.cuda", "torch_npu.npu"):
        device: Any = sys.modules.get(name)
        # torch_npu's `transfer_to_npu` replaces only some functions of `torch.cuda`, and the others raise.
        with contextlib.suppress(AttributeError, RuntimeError, AssertionError):
            if device.is_initialized() and device.is_current_stream_capturing():
                return True
    return False


def _watch() -> None:
    for device, module, name in _KINDS:
        kind = getattr(sys.modules.get(module), name, None)
        if kind is None or kind in _watched:
            continue
        _watched.add(kind)
        _patches.wrap(kind, "capture_begin", before=_note_capture)
        # We may have come late. A frozen collector hides its objects, graphs among them.
        if sys.modules[device].is_initialized() and (
            gc.get_freeze_count() > _FROZEN_BY_PYTHON or any(type(own) is kind for own in gc.get_referrers(kind))
        ):
            _note_capture()


def _note_capture(*_: object) -> None:
    global _captured
    _captured = True
