"""What the job is, which its trace often cannot show: frameworks, DeepSpeed's settings, and the parameters' sizes."""

from __future__ import annotations

import contextlib
import platform
import sys
import weakref
from collections import Counter
from typing import Any

_FRAMEWORKS = (
    *("torch", "torch_npu", "deepspeed", "megatron.core", "mindspeed", "transformer_engine", "torchtitan", "torchrec"),
    *("transformers", "accelerate", "lightning", "pytorch_lightning", "vllm", "vllm_ascend", "sglang"),
)
# By the names in DeepSpeed's config file, each with the engine's method that gives the value in force.
_DEEPSPEED = {
    "zero_stage": "zero_optimization_stage",
    "overlap_comm": "zero_overlap_comm",
    "reduce_bucket_size": "zero_reduce_bucket_size",
    "allgather_bucket_size": "zero_allgather_bucket_size",
    "stage3_prefetch_bucket_size": "zero_prefetch_bucket_size",
    "stage3_param_persistence_threshold": "zero_param_persistence_threshold",
    "gradient_accumulation_steps": "gradient_accumulation_steps",
}
_MOST_SIZES = 64  # a model repeats a few; the header must stay within the bytes that tell a file's format


class JobFacts:
    """It holds nothing of the job's alive."""

    def __init__(self) -> None:
        self._optimizers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._engine: weakref.ref[Any] | None = None

    def note_optimizer(self, optimizer: object) -> None:
        self._optimizers[id(optimizer)] = optimizer

    def note_engine(self, engine: object) -> None:
        self._engine = weakref.ref(engine)

    def describe(self) -> dict[str, Any]:
        loaded = {name: _version(name) for name in _FRAMEWORKS if sys.modules.get(name)}
        facts: dict[str, Any] = {"python": platform.python_version(), "frameworks": loaded}
        engine = self._engine() if self._engine else None
        if engine is not None:
            found = {key: method() for key, name in _DEEPSPEED.items() if (method := getattr(engine, name, None))}
            # Its stage is an enumeration of integers.
            facts["deepspeed"] = {key: v if isinstance(v, bool | None) else int(v) for key, v in found.items()}
            # ZeRO gives its optimizer flat shards, so the model is asked.
            tensors = [own for own in engine.parameters() if own.requires_grad]
        else:
            groups = [group for optimizer in self._optimizers.values() for group in optimizer.param_groups]
            tensors = list({id(own): own for group in groups for own in group["params"]}.values())
        return facts | ({"parameters": _sizes(tensors)} if tensors else {})


def _version(name: str) -> str | None:
    if version := getattr(sys.modules[name], "__version__", None):
        return str(version)
    from importlib import metadata

    with contextlib.suppress(metadata.PackageNotFoundError):
        return metadata.version(name)
    return None


def _sizes(tensors: list[Any]) -> dict[str, Any]:
    """ZeRO 3 empties a parameter between uses, and keeps its whole size beside it."""
    counts = Counter((getattr(own, "ds_numel", None) or own.numel(), own.element_size()) for own in tensors)
    largest = sorted(counts, key=lambda size: (-size[0] * size[1] * counts[size], size))[:_MOST_SIZES]
    return {
        "tensors": len(tensors),
        "elements": sum(elements * count for (elements, _), count in counts.items()),
        "bytes": sum(elements * width * count for (elements, width), count in counts.items()),
        "sizes": [{"elements": n, "bytes": n * width, "tensors": counts[n, width]} for n, width in largest],
    }
