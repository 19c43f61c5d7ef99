"""The PyTorch jobs of projection_accuracy: python -m benchmarks.projected_jobs JOB STEPS [SETTING=VALUE]...

Compute is an operator that sleeps, as in advised_jobs. Rank 0 prints the mean step.
"""

import os
import random
import socket
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.nn.parallel import DistributedDataParallel

from benchmarks.advised_jobs import ROWS, WIDTH, Layer, Step, batch, loader, model_of, training

WARM_UP = 2


def ddp() -> Step:
    model = DistributedDataParallel(model_of(8, 25, 384), bucket_cap_mb=0.5)
    return training(model, lambda: model(batch(width=384)).sum().backward())


def fsdp() -> Step:
    """Its optimizer takes 400 ms for the whole model, and each rank steps its own shard."""
    from torch.distributed.fsdp import fully_shard

    model, mesh = model_of(4, 50, 384), init_device_mesh("cpu", (dist.get_world_size(),))
    for module in (*model, model):
        fully_shard(module, mesh=mesh)

    def passes() -> None:
        model(batch(width=384)).sum().backward()
        torch.ops.aten.work_for(batch().detach(), 0.4 / dist.get_world_size())

    return training(model, passes)


def uneven(spread: float = 0.25, slow_rank: float = -1) -> Step:
    """Each rank's batch takes a log-normal time in each step, as with sequences of different lengths."""
    layers, draws = model_of(2, 0), random.Random()
    model = DistributedDataParallel(layers, bucket_cap_mb=0.25)

    def passes() -> None:
        ms = 100 * draws.lognormvariate(0, spread) * (1.5 if dist.get_rank() == slow_rank else 1)
        for layer in layers:
            layer.ms = ms
        model(batch()).sum().backward()

    return training(model, passes)


def faulty() -> Step:
    return uneven(spread=0.03, slow_rank=1)


class _Around(torch.autograd.Function):  # type: ignore[misc]
    """Makes the same call in the forward and in the backward pass."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor, call: Callable[[], None]) -> Any:
        context.call = call
        call()
        return x.clone()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:
        context.call()
        return gradient, None


class _Calling(nn.Module):  # type: ignore[misc]
    def __init__(self, call: Callable[[], None]) -> None:
        super().__init__()
        self.call = call

    def forward(self, x: torch.Tensor) -> Any:
        return _Around.apply(x, self.call)


def experts() -> Step:
    tokens, routed = torch.ones(2, 96 * 1024)
    exchange = _Calling(lambda: dist.all_to_all_single(routed, tokens))
    model = nn.Sequential(*(part for _ in range(2) for part in (exchange, Layer(100, WIDTH), exchange)))
    return training(model, lambda: model(batch()).sum().backward())


def tensor(tp: float = 2) -> Step:
    """Each rank holds its part of every layer's weights and work. The ranks left over are data-parallel."""
    parts = int(tp)
    mesh = init_device_mesh("cpu", (dist.get_world_size() // parts, parts), mesh_dim_names=("dp", "tp"))
    activations = torch.zeros(64 * 1024)
    summing = _Calling(lambda: dist.all_reduce(activations, group=mesh.get_group("tp")))
    shards = [
        (Layer(160 / parts, 64), nn.Linear(64, 4096 // parts), nn.Linear(4096 // parts, 64), summing) for _ in range(3)
    ]
    model = nn.Sequential(*(module for shard in shards for module in shard))
    if mesh["dp"].size() > 1:
        model = DistributedDataParallel(model, process_group=mesh.get_group("dp"))
    return training(model, lambda: model(batch(width=64)).sum().backward())


def pipeline(micro_batches: float = 8, gpipe: float = 0, head_ms: float = 0) -> Step:
    """Eight layers, and on the last stage a head that more stages do not divide."""
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe

    rank, stages, count = dist.get_rank(), dist.get_world_size(), int(micro_batches)
    model = model_of(8 // stages, 25)
    if head_ms and rank == stages - 1:
        model.append(Layer(head_ms, WIDTH))
    stage = PipelineStage(model, rank, stages, torch.device("cpu"))
    schedule = (ScheduleGPipe if gpipe else Schedule1F1B)(stage, count, loss_fn=nn.functional.mse_loss)
    inputs, target = [batch(count * ROWS)] * (rank == 0), batch(count * ROWS).detach() if rank == stages - 1 else None
    return training(model, lambda: schedule.step(*inputs, target=target))


def replicated_pipeline(stages: float = 2) -> Step:
    """Four layers and six micro-batches. Each stage all-reduces its gradients after its last backward pass."""
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    count = int(stages)
    mesh = init_device_mesh("cpu", (count, dist.get_world_size() // count), mesh_dim_names=("pp", "dp"))
    index, model = mesh.get_local_rank("pp"), model_of(4 // count, 30, 384)
    stage = PipelineStage(model, index, count, torch.device("cpu"), group=mesh.get_group("pp"))
    schedule, rows = Schedule1F1B(stage, 6, loss_fn=nn.functional.mse_loss), batch(6 * ROWS, 384)

    def passes() -> None:
        schedule.step(*[rows] * (index == 0), target=rows.detach() if index == count - 1 else None)
        for parameter in model.parameters():
            dist.all_reduce(parameter.grad, group=mesh.get_group("dp"))

    return training(model, passes)


def print_reference() -> None:
    """Times all-reduces, and prints them as nccl-tests does."""
    ranks, names = dist.get_world_size(), [""] * dist.get_world_size()
    dist.all_gather_object(names, socket.gethostname())
    lines = ["# Collective test starting: all_reduce_perf"]
    lines += [f"#  Rank {at} Group 0 Pid 1 on {name} device 0 [0x00] CPU" for at, name in enumerate(names)]
    lines += ["# size count type redop root time algbw busbw #wrong time algbw busbw #wrong"]
    for size in (4**power for power in range(5, 12)):
        buffer, times = torch.zeros(size // 4), []
        for _ in range(5):
            began = time.perf_counter()
            dist.all_reduce(buffer)
            times.append(time.perf_counter() - began)
        rate = size / (took := statistics.median(times)) / 1e9
        figures = f"{took * 1e6:.1f} {rate:.2f} {rate * 2 * (ranks - 1) / ranks:.2f} 0"
        lines.append(f"{size} {size // 4} float sum -1 {figures} {figures}")
    if dist.get_rank() == 0:
        print(*lines, "# Out of bounds values : 0 OK", "# Avg bus bandwidth : 0", sep="\n", flush=True)


def print_mean_step(one_step: Step, steps: int) -> None:
    times = []
    for _ in range(WARM_UP + steps + 1):
        one_step()
        times.append(time.perf_counter())
    if dist.get_rank() == 0:
        print("step", (times[-1] - times[WARM_UP]) / steps, flush=True)


JOBS: tuple[Callable[..., Step], ...] = (
    ddp,
    fsdp,
    uneven,
    faulty,
    experts,
    tensor,
    pipeline,
    replicated_pipeline,
    loader,
)

if __name__ == "__main__":
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    settings = {key: float(value) for key, value in (argument.split("=") for argument in sys.argv[3:])}
    if sys.argv[1] == "reference":
        print_reference()
    else:
        print_mean_step({job.__name__: job for job in JOBS}[sys.argv[1]](**settings), int(sys.argv[2]))
    dist.barrier()
    os._exit(0)  # gloo's threads can abort the interpreter's teardown
