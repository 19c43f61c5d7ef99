"""The program of an inference server that loads its KV cache from host memory."""

import numpy as np

from . import kernels
from .engine import Engine
from .layout import number_axes
from .spec import Serving

LARGE_COPY_BYTES = 2**23
SMALL_COPY_BYTES = 2**15
SUBMIT_GAP_NS = 1_000_000
PAGEABLE_RATE = 1 / 3  # of the link's, as the driver stages the data through a buffer of its own
TOKEN_IDS_BYTES = 4096
EMBEDDING_NS = 100_000


def serve(spec: Serving) -> Engine:
    # vLLM does not describe its groups.
    axes = number_axes(spec.tp, [("tp", "undefined", np.arange(spec.tp).reshape(1, -1))])
    engine = Engine(spec, axes, stages=1)
    prefill_marker = f"execute_context_1({spec.prompt_tokens})_generation_0(0)"
    decode_marker = f"execute_context_0(0)_generation_{spec.decode_batch}({spec.decode_batch})"
    for step in range(spec.steps):
        prefill = step % (1 + spec.decodes) == 0
        with engine.step(step, prefill_marker if prefill else decode_marker):
            _iteration(spec, engine, prefill)
    return engine


def _iteration(spec: Serving, engine: Engine, prefill: bool) -> None:
    stage = engine.stages[0]
    layer_ns = spec.prefill_layer_ns if prefill else spec.decode_layer_ns
    tokens = spec.prompt_tokens if prefill else spec.decode_batch

    def all_reduce() -> None:
        if spec.tp > 1:
            size_bytes = round(tokens * kernels.TOKEN_BYTES * spec.bytes_scale)
            axis = engine.axes["tp"]
            engine.collective(stage, kernels.CUSTOM_ALL_REDUCE, axis, size_bytes, stream=kernels.COMPUTE_STREAM)

    engine.copy(stage, kernels.PINNED_COPY, TOKEN_IDS_BYTES, kernels.COMPUTE_STREAM)
    engine.compute(stage, kernels.EMBEDDING, EMBEDDING_NS)
    for _ in range(spec.layers):
        if prefill and spec.kv_load != "none":
            _load_kv(spec, engine)
        if spec.kv_load != "hidden":  # a hidden load runs beside the projection, since only attention needs it
            stage.join(kernels.COPY_STREAM)
        engine.compute(stage, kernels.QKV, 0.3 * layer_ns)
        stage.join(kernels.COPY_STREAM)
        engine.compute(stage, kernels.ATTENTION, 0.2 * layer_ns)
        all_reduce()
        engine.compute(stage, kernels.MLP, 0.5 * layer_ns)
        all_reduce()
    stage.synchronize()


def _load_kv(spec: Serving, engine: Engine) -> None:
    stage = engine.stages[0]
    piece_bytes = SMALL_COPY_BYTES if spec.kv_load == "small" else LARGE_COPY_BYTES
    kernel, rate = (kernels.PAGEABLE_COPY, PAGEABLE_RATE) if spec.kv_load == "pageable" else (kernels.PINNED_COPY, 1)
    if spec.kv_load == "slow_submit":
        stage.synchronize()  # a host that had run ahead would hide its own gaps
    for done_bytes in range(0, spec.kv_bytes, piece_bytes):
        if spec.kv_load == "slow_submit":
            stage.hold_host("kv_cache_lookup", stage.host_ns + SUBMIT_GAP_NS)
        engine.copy(stage, kernel, min(piece_bytes, spec.kv_bytes - done_bytes), kernels.COPY_STREAM, rate)
