"""The program of an inference server: chunked prefills, speculation, pauses, and a KV cache that moves."""

from collections.abc import Iterator
from dataclasses import dataclass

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
DRAFT_NS = 300_000  # a draft model's pass, which has one all-reduce


@dataclass(frozen=True)
class Iteration:
    request: int
    prompt_tokens: int = 0
    chunk: int = 0
    decodes: int = 0  # requests
    is_first: bool = False  # of its request, on this server
    admits: bool = False  # a decode server takes the request over in it

    @property
    def phase(self) -> str:
        if self.prompt_tokens:
            return "mixed" if self.decodes else "prefill"
        return "decode" if self.decodes else "empty"


def schedule(spec: Serving) -> Iterator[Iteration]:
    for request in range(spec.requests):
        batch = spec.decode_batch * spec.batch_growth**request
        if spec.role == "decode":
            yield Iteration(request, is_first=True)
        for chunk in range(spec.chunks * (spec.role != "decode")):
            beside = batch // spec.batch_growth if spec.mixed and request else 0
            yield Iteration(request, spec.prompt_tokens, chunk, beside, is_first=not chunk)
        for number in range(spec.decodes * (spec.role != "prefill")):
            yield Iteration(request, decodes=batch, admits=spec.role == "decode" and not number)


def serve(spec: Serving) -> Engine:
    # vLLM does not describe its groups.
    axes = number_axes(spec.tp, [("tp", "undefined", np.arange(spec.tp).reshape(1, -1))])
    engine = Engine(spec, axes, stages=1)
    stage = engine.stages[0]
    for step, own in enumerate(schedule(spec)):
        if own.is_first:
            ready_ns = spec.ready_ns[own.request] if spec.ready_ns else 0
            stage.host_ns = np.maximum(stage.host_ns + spec.pause_ns * bool(own.request), ready_ns)
        stage.host_ns = stage.host_ns + spec.admit_ns * own.admits
        # Drafts lie outside the marker, so the marker then wraps only the target model's pass.
        drafts, marker = spec.draft_passes * (own.phase == "decode"), _marker(spec, own)
        with engine.step(step, None if drafts else marker):
            if own.phase == "empty":
                _fetch_kv(spec, engine)
                continue
            before = drafts - 1 if spec.server == "sglang" and drafts > 1 else 0
            _draft(spec, engine, own, "draft", before)
            with stage.annotation(marker if drafts else None):
                _model_pass(spec, engine, own)
            _draft(spec, engine, own, "draft_extend", drafts - before)
            stage.synchronize()
    return engine


def _marker(spec: Serving, own: Iteration) -> str:
    tokens, keys = own.prompt_tokens, own.prompt_tokens * (own.chunk + 1)
    if spec.server == "sglang":
        work = f" c_sqsq={tokens * tokens} c_sqsk={tokens * keys} c_sk={keys}" * spec.detailed
        decode = "VERIFY" if spec.draft_passes else "DECODE"
        return f"step[EXTEND bs=1 toks={tokens}{work}]" if tokens else f"step[{decode} bs={own.decodes}]"
    decodes = own.decodes - own.admits
    generation, (prefills, tokens) = (
        _decode_tokens(spec, own) - own.admits,
        (1, 1) if own.admits else (tokens > 0, tokens),
    )
    if spec.detailed:
        context = f"context_{prefills:d}(sq{tokens}sk{keys}sqsq{tokens * tokens}sqsk{tokens * keys})"
        return f"execute_{tokens + generation}_{context}_generation_{decodes}(sq{generation}sk0sqsq0sqsk0)"
    return f"execute_context_{prefills:d}({tokens})_generation_{decodes}({generation})"


def _decode_tokens(spec: Serving, own: Iteration) -> int:
    return own.decodes * (1 + spec.draft_passes)


def _all_reduce(spec: Serving, engine: Engine, tokens: int) -> None:
    if spec.tp > 1:
        size_bytes, axis = round(tokens * kernels.TOKEN_BYTES * spec.bytes_scale), engine.axes["tp"]
        engine.collective(engine.stages[0], kernels.CUSTOM_ALL_REDUCE, axis, size_bytes, stream=kernels.COMPUTE_STREAM)


def _model_pass(spec: Serving, engine: Engine, own: Iteration) -> None:
    stage, tokens = engine.stages[0], own.prompt_tokens + _decode_tokens(spec, own)
    layer_ns = spec.prefill_layer_ns if own.prompt_tokens else spec.decode_layer_ns
    engine.copy(stage, kernels.PINNED_COPY, TOKEN_IDS_BYTES, kernels.COMPUTE_STREAM)
    engine.compute(stage, kernels.EMBEDDING, EMBEDDING_NS)
    for _ in range(spec.layers):
        if own.prompt_tokens and not own.chunk and spec.kv_load != "none":
            _load_kv(spec, engine)
        if spec.kv_load != "hidden":  # a hidden load runs beside the projection, since only attention needs it
            stage.join(kernels.COPY_STREAM)
        engine.compute(stage, kernels.QKV, 0.3 * layer_ns)
        stage.join(kernels.COPY_STREAM)
        engine.compute(stage, kernels.ATTENTION, 0.2 * layer_ns * (1 + 2 * own.chunk))
        _all_reduce(spec, engine, tokens)
        engine.compute(stage, kernels.MLP, 0.5 * layer_ns)
        _all_reduce(spec, engine, tokens)


def _draft(spec: Serving, engine: Engine, own: Iteration, name: str, passes: int) -> None:
    stage, is_marked = engine.stages[0], spec.server == "sglang" and spec.marks_drafts and passes
    with stage.annotation(name if is_marked else None):
        for _ in range(passes):
            with stage.annotation(f"step[DRAFT bs={own.decodes}]" if is_marked else None):
                engine.compute(stage, kernels.DRAFT, DRAFT_NS)
                _all_reduce(spec, engine, own.decodes)


def _fetch_kv(spec: Serving, engine: Engine) -> None:
    stage = engine.stages[0]
    for _ in range(spec.layers):
        if spec.peer_copies:
            engine.copy(stage, kernels.PEER_COPY, spec.kv_bytes, kernels.COPY_STREAM)
        else:
            stage.host_ns = stage.host_ns + round(spec.kv_bytes / spec.copy_gb_s)
    stage.join(kernels.COPY_STREAM)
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
