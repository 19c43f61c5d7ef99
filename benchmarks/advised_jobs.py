"""The PyTorch jobs of advice_accuracy: python -m benchmarks.advised_jobs JOB STEPS [SETTING=VALUE]...

A sleeping operator stands in for compute, so that the link sets the pace and not the cores.
Rank 0 prints the median step.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from itertools import pairwise
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.nn.parallel import DistributedDataParallel

Step = Callable[[], None]
WIDTH, ROWS, WARM_UP = 256, 32, 4


def _work_for(x: torch.Tensor, seconds: float) -> torch.Tensor:
    time.sleep(seconds)
    return x.clone()


_library = torch.library.Library("aten", "FRAGMENT")
_library.define("work_for(Tensor x, float seconds) -> Tensor")
_library.impl("work_for", _work_for, "CPU")


class _Work(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: torch.Tensor, seconds: float) -> Any:
        context.seconds = seconds
        return torch.ops.aten.work_for(x, seconds)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:
        return torch.ops.aten.work_for(gradient, 2 * context.seconds), None


class Layer(nn.Module):  # type: ignore[misc]
    """Its forward pass takes `ms` for ROWS rows plus `fixed_ms` for any, and its backward pass twice that."""

    def __init__(self, ms: float, width: int, fixed_ms: float = 0) -> None:
        super().__init__()
        self.linear, self.ms, self.fixed_ms = nn.Linear(width, width, bias=False), ms, fixed_ms

    def forward(self, x: torch.Tensor) -> Any:
        return self.linear(_Work.apply(x, (self.ms * len(x) / ROWS + self.fixed_ms) / 1000))


def model_of(layers: int, ms: float, width: int = WIDTH) -> nn.Sequential:
    return nn.Sequential(*(Layer(ms, width) for _ in range(layers)))


def batch(rows: int = ROWS, width: int = WIDTH) -> torch.Tensor:
    return torch.ones(rows, width, requires_grad=True)


def training(model: nn.Module, passes: Step) -> Step:
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)

    def step() -> None:
        passes()
        optimizer.step()
        optimizer.zero_grad()

    return step


def buckets(bucket_cap_mb: float = 25) -> Step:
    model = DistributedDataParallel(model_of(16, 7), bucket_cap_mb=bucket_cap_mb)
    return training(model, lambda: model(batch()).sum().backward())


def blocking(async_op: float = 0) -> Step:
    model, pending = model_of(16, 7), []
    for parameter in model.parameters():
        parameter.register_post_accumulate_grad_hook(
            lambda own: pending.append(dist.all_reduce(own.grad, async_op=bool(async_op)))
        )

    def passes() -> None:
        model(batch()).sum().backward()
        while pending:
            if (handle := pending.pop()) is not None:
                handle.wait()

    return training(model, passes)


def _accumulating(model: DistributedDataParallel, width: int, no_sync: float) -> Step:
    def passes() -> None:
        for remaining in (3, 2, 1, 0):
            with model.no_sync() if no_sync and remaining else nullcontext():
                model(batch(width=width)).sum().backward()

    return training(model, passes)


def accumulation(no_sync: float = 0) -> Step:
    return _accumulating(DistributedDataParallel(model_of(4, 8, 2 * WIDTH), bucket_cap_mb=1), 2 * WIDTH, no_sync)


def deep_accumulation(no_sync: float = 0) -> Step:
    """The profiler's cost for each of its many operators hides that much of every pass's transfer."""
    return _accumulating(DistributedDataParallel(model_of(16, 2), bucket_cap_mb=0.5), WIDTH, no_sync)


def _replicated(model: nn.Module, compresses: float, **options: Any) -> DistributedDataParallel:
    replicated = DistributedDataParallel(model, **options)
    if compresses:
        replicated.register_comm_hook(None, default_hooks.fp16_compress_hook)
    return replicated


def compression(fp16_compress_hook: float = 0) -> Step:
    model = _replicated(model_of(24, 1.5), fp16_compress_hook, bucket_cap_mb=0.25)
    return training(model, lambda: model(batch()).sum().backward())


def large_gradient(bucket_cap_mb: float = 25, fp16_compress_hook: float = 0) -> Step:
    """A trap: its one bucket looks like that of `buckets`, but is nearly all the embedding, whose gradient is last."""
    layers = nn.Sequential(nn.Embedding(12_000, WIDTH // 2), model_of(6, 18, WIDTH // 2))
    model = _replicated(layers, fp16_compress_hook, bucket_cap_mb=bucket_cap_mb)
    return training(model, lambda: model(torch.arange(ROWS)).sum().backward())


def buffers(broadcast_buffers: float = 1) -> Step:
    layers = model_of(8, 12)
    layers.register_buffer("table", torch.ones(3000, WIDTH))
    model = DistributedDataParallel(layers, bucket_cap_mb=0.25, broadcast_buffers=bool(broadcast_buffers))
    return training(model, lambda: model(batch()).sum().backward())


def _sharded(blocks: int, reshard_after_forward: float) -> Any:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    model = nn.Sequential(*(model_of(4, 3) for _ in range(blocks)))
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for module in (*model, model):
        fully_shard(module, mesh=mesh, reshard_after_forward=bool(reshard_after_forward))
    return model


def resharding(reshard_after_forward: float = 1) -> Step:
    model = _sharded(6, reshard_after_forward)
    return training(model, lambda: model(batch()).sum().backward())


def sharded_accumulation(set_requires_gradient_sync: float = 1) -> Step:
    model = _sharded(3, reshard_after_forward=0)

    def passes() -> None:
        for remaining in (2, 1, 0):
            model.set_requires_gradient_sync(bool(set_requires_gradient_sync or not remaining))
            model(batch()).sum().backward()

    return training(model, passes)


def _pipelined(model: nn.Module, n_microbatches: float) -> Step:
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    rank, stages = dist.get_rank(), dist.get_world_size()
    stage = PipelineStage(model, rank, stages, torch.device("cpu"))
    schedule = Schedule1F1B(stage, int(n_microbatches), loss_fn=nn.functional.mse_loss)
    inputs, target = [batch(4 * ROWS)] * (rank == 0), batch(4 * ROWS).detach() if rank == stages - 1 else None
    return training(model, lambda: schedule.step(*inputs, target=target))


def pipeline(n_microbatches: float = 4) -> Step:
    return _pipelined(model_of(1, 50), n_microbatches)


def fixed_cost_pipeline(n_microbatches: float = 4) -> Step:
    """A trap: its trace looks like that of `pipeline`, but a smaller micro-batch is hardly quicker."""
    return _pipelined(Layer(10, WIDTH, fixed_ms=40), n_microbatches)


class _SlowData:
    def __len__(self) -> int:
        return 10_000

    def __getitem__(self, index: int) -> torch.Tensor:
        time.sleep(0.5)
        return batch().detach()


def loader(num_workers: float = 1) -> Step:
    model = DistributedDataParallel(model_of(8, 8), bucket_cap_mb=0.25)
    batches = iter(torch.utils.data.DataLoader(_SlowData(), batch_size=None, num_workers=int(num_workers)))
    return training(model, lambda: model(next(batches).requires_grad_()).sum().backward())


def inline_loader(num_workers: float = 0) -> Step:
    return loader(num_workers)


def tuned() -> Step:
    model = DistributedDataParallel(model_of(16, 12), bucket_cap_mb=0.25)
    return training(model, lambda: model(batch()).sum().backward())


JOBS: tuple[Callable[..., Step], ...] = (
    *(buckets, blocking, accumulation, deep_accumulation, compression, buffers, resharding, sharded_accumulation),
    *(pipeline, loader, inline_loader, large_gradient, fixed_cost_pipeline, tuned),
)

if __name__ == "__main__":
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    settings = {key: float(value) for key, value in (argument.split("=") for argument in sys.argv[3:])}
    one_step: Step = {job.__name__: job for job in JOBS}[sys.argv[1]](**settings)
    times = []
    for _ in range(WARM_UP + int(sys.argv[2]) + 1):
        one_step()
        times.append(time.perf_counter())
    if dist.get_rank() == 0:
        print("step", statistics.median(b - a for a, b in pairwise(times[WARM_UP:])), flush=True)
    dist.barrier()
    os._exit(0)  # gloo's threads can abort the interpreter's teardown
