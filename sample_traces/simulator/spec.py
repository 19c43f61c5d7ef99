"""What to simulate. Bandwidths are decimal GB/s, which is also bytes per nanosecond."""

from dataclasses import dataclass
from typing import Literal, get_args

from .faults import Fault, HotExpert, RankFault

Schedule = Literal["1f1b", "gpipe", "interleaved"]
Server = Literal["vllm", "sglang"]
KvLoad = Literal["none", "hidden", "saturated", "small", "slow_submit", "pageable"]


@dataclass(frozen=True, kw_only=True)
class Cluster:
    """The hardware, noise and faults that training and serving share."""

    ranks_per_host: int = 8
    seed: int = 0
    faults: tuple[Fault, ...] = ()

    # Standard deviations of factors around 1: one per kernel or transfer, one per step, one per run.
    noise: float = 0.01
    step_noise: float = 0.0
    run_noise: float = 0.0
    jitter_ns: int = 1_000  # a collective's members end up to this far apart
    gap_ns: int = 1_000  # from the end of work on the compute stream to the start of what waits for it

    clock_spread_ns: int = 0  # any two hosts' clocks start at most this far apart
    drift_ppm: float = 0.0  # each host's clock runs at most this much faster or slower than the first host's

    host_op_ns: int = (
        0  # what the host spends on each operator besides the launch; enough of it makes a job launch-bound
    )
    queue_depth: int | None = None  # a launch blocks while so many earlier ones have not ended

    latency_ns: int = 10_000
    intra_host_gb_s: float = 200.0
    inter_host_gb_s: float = 50.0
    copy_latency_ns: int = 5_000
    copy_gb_s: float = 25.0

    # Regressions. The last two apply to communication, not to host copies.
    compute_scale: float = 1.0
    bytes_scale: float = 1.0
    bandwidth_scale: float = 1.0

    def _check_faults(self, ranks: int, steps: int, has_experts: bool) -> None:
        """A fault that silently does nothing would make a test pass for the wrong reason."""
        for fault in self.faults:
            if isinstance(fault, RankFault) and not 0 <= fault.rank < ranks:
                raise ValueError(f"{fault}: the ranks are 0 to {ranks - 1}")
            if any(not 0 <= step < steps for step in fault.steps or ()):
                raise ValueError(f"{fault}: the steps are 0 to {steps - 1}")
            if isinstance(fault, HotExpert) and not has_experts:
                raise ValueError(f"{fault}: needs a job with ep above 1")


@dataclass(frozen=True, kw_only=True)
class Job(Cluster):
    """A Megatron-style training job. A rank's number is (stage * dp + replica) * tp + shard."""

    tp: int = 1
    dp: int = 4
    pp: int = 1
    ep: int = 1  # above 1, every layer is a mixture of experts over `ep` neighbouring replicas
    layers: int = 2  # on each pipeline stage
    microbatches: int = 1
    steps: int = 6

    schedule: Schedule = "1f1b"
    overlap: bool = True  # gradient all-reduces run beside the backward pass
    grad_norm: bool = False  # a world-wide all-reduce before the optimizer
    deepep: bool = False  # DeepEP's notify, dispatch and combine kernels instead of NCCL's all-to-all
    run_ahead: bool = False  # the host leads the device by a step instead of waiting for each step's loss
    item_each_layer: bool = False  # the host reads a value back after each layer's forward pass, as `.item()` does
    batch_ns: int = 0  # a background loader makes a batch so often
    chunks: int = 2  # of the model on each stage, in an interleaved schedule
    shared_kernels: bool = False  # backward runs kernels of the same names as forward

    layer_ns: int = 2_000_000  # forward compute of one layer and microbatch; backward takes twice as long
    optimizer_ns: int = 1_000_000
    input_bytes: int = 2_500_000
    activation_bytes: int = 16_000_000  # a TP all-reduce, or a send between stages
    expert_bytes: int = 32_768_000  # what a rank dispatches in one layer
    bucket_bytes: int = 100_000_000  # one layer's gradients

    @property
    def world_size(self) -> int:
        return self.tp * self.dp * self.pp

    def __post_init__(self) -> None:
        if min(self.tp, self.dp, self.pp, self.ep, self.layers, self.microbatches, self.steps) < 1:
            raise ValueError("tp, dp, pp, ep, layers, microbatches and steps must be at least 1")
        if self.dp % self.ep:
            raise ValueError(f"ep={self.ep} must divide dp={self.dp}")
        if self.schedule == "interleaved" and (self.pp < 2 or self.microbatches % self.pp):
            raise ValueError("an interleaved schedule needs pp above 1, and microbatches a multiple of it")
        if self.schedule not in get_args(Schedule):
            raise ValueError(f"schedule must be one of {get_args(Schedule)}")
        self._check_faults(self.world_size, self.steps, has_experts=self.ep > 1)


@dataclass(frozen=True, kw_only=True)
class Serving(Cluster):
    """A server. Each request is a prefill in `chunks` iterations, and then `decodes` decode iterations."""

    tp: int = 2
    layers: int = 4
    requests: int = 2
    decodes: int = 4
    prompt_tokens: int = 888
    decode_batch: int = 8
    batch_growth: int = 1  # each request's decode batch is so many times the last one's

    server: Server = "vllm"
    chunks: int = 1  # of `prompt_tokens` each. A chunk attends to all before it
    mixed: bool = False  # the last request's batch decodes on beside each later prefill
    detailed: bool = False  # markers state the attention's work
    draft_passes: int = 0  # of speculative decoding, in each decode iteration
    marks_drafts: bool = True  # SGLang's; vLLM never marks them
    pause_ns: int = 0  # with no request, before each but the first

    # One of two servers, which `simulate_two_servers` sets up.
    role: Literal["both", "prefill", "decode"] = "both"
    ready_ns: tuple[int, ...] = ()  # when a decode server may fetch each request's cache
    admit_ns: int = 0  # from the end of that until it schedules the request
    peer_copies: bool = True  # or else the cache comes by RDMA, which leaves no event

    kv_load: KvLoad = "none"
    kv_bytes: int = 2**26  # loaded before each layer of a prefill
    prefill_layer_ns: int = 10_000_000
    decode_layer_ns: int = 400_000

    @property
    def world_size(self) -> int:
        return self.tp

    @property
    def steps(self) -> int:
        """A decode server fetches each cache in an iteration that runs no batch."""
        return self.requests * ((1 if self.role == "decode" else self.chunks) + self.decodes * (self.role != "prefill"))

    def __post_init__(self) -> None:
        if min(self.tp, self.layers, self.requests, self.chunks, self.batch_growth) < 1:
            raise ValueError("tp, layers, requests, chunks and batch_growth must be at least 1")
        if self.server not in get_args(Server):
            raise ValueError(f"server must be one of {get_args(Server)}")
        if self.mixed and (self.pause_ns or self.server != "vllm"):
            raise ValueError("mixed batches need vllm, and requests in flight at all times")
        if self.role == "decode" and (len(self.ready_ns) != self.requests or self.server != "vllm"):
            raise ValueError("a decode server needs vllm, and a time in ready_ns for each request")
        if self.kv_load not in get_args(KvLoad):
            raise ValueError(f"kv_load must be one of {get_args(KvLoad)}")
        self._check_faults(self.world_size, self.steps, has_experts=False)
