"""A gloo job that knows nothing of commscope, saves checkpoints and evaluates. Faults are planted from a file.

    torchrun --nproc-per-node 2 -m benchmarks.monitored_job ddp --steps 500

In `ddp` and `grid`, a sleeping operator stands in for compute, so that four ranks on two cores keep a steady pace.
`grid` splits its ranks into pairs for tensor parallelism. `real` is DDP with real compute.
"""

import argparse
import atexit
import gc
import json
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from benchmarks.advised_jobs import ROWS, WIDTH, model_of

LAYERS, LAYER_MS = 4, 5


class Faults:
    """Each is {rank, where, first, last, size}. Rank 0 runs a `command` as its step begins."""

    def __init__(self, path: str | None) -> None:
        self._faults: list[dict[str, Any]] = json.loads(Path(path).read_text()) if path else []
        self.step = 0

    def size(self, where: str) -> float:
        own = (fault for fault in self._faults if fault["where"] == where and fault["rank"] == dist.get_rank())
        return float(sum(fault["size"] for fault in own if fault["first"] <= self.step <= fault["last"]))

    def run_commands(self) -> None:
        if not dist.get_rank():
            for fault in self._faults:
                if command := fault.get("commands", {}).get(str(self.step)):
                    os.posix_spawnp("sh", ["sh", "-c", command], os.environ)


class Data(torch.utils.data.IterableDataset):  # type: ignore[misc]
    def __init__(self, faults: Faults) -> None:
        self._faults = faults

    def __iter__(self) -> Any:
        while True:
            yield read_shard(self._faults.size("loader"))


def read_shard(delay_s: float) -> torch.Tensor:
    time.sleep(delay_s)
    return torch.ones(ROWS, WIDTH)


def upload_metrics(delay_s: float) -> None:
    time.sleep(delay_s)


def tokenize(delay_s: float) -> None:
    until = time.perf_counter() + delay_s
    while time.perf_counter() < until:
        sum(range(1000))


class Garbage:
    def __init__(self, delay_s: float) -> None:
        self.delay_s, self.cycle = delay_s, self

    def __del__(self) -> None:
        tokenize(self.delay_s)


def collect(delay_s: float) -> None:
    if delay_s:
        Garbage(delay_s)
        gc.collect()


def save_checkpoint(model: nn.Module, write_s: float) -> None:
    if not dist.get_rank():
        with tempfile.TemporaryFile() as file:
            torch.save(model.state_dict(), file)
        time.sleep(write_s)
    dist.barrier()


def evaluate(model: nn.Module) -> None:
    model.eval()
    with torch.no_grad():
        for _ in range(15):
            model(torch.ones(ROWS, WIDTH))
    model.train()


def build(kind: str) -> tuple[nn.Module, nn.Module, Any]:
    """The model, as it is called, and the group for tensor parallelism."""
    if kind == "real":
        model = nn.Sequential(nn.Linear(WIDTH, 1024), nn.GELU(), nn.Linear(1024, 512), nn.GELU(), nn.Linear(512, WIDTH))
        return model, DistributedDataParallel(model), None
    model, ranks = model_of(LAYERS, LAYER_MS), range(dist.get_world_size())
    if kind == "ddp":
        return model, DistributedDataParallel(model, bucket_cap_mb=0.5), None
    tensor, _ = dist.new_subgroups_by_enumeration([[*ranks[at : at + 2]] for at in ranks[::2]])
    data, _ = dist.new_subgroups_by_enumeration([[*ranks[at::2]] for at in (0, 1)])
    return model, DistributedDataParallel(model, bucket_cap_mb=0.5, process_group=data), tensor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=("ddp", "grid", "real"))
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--faults")
    parser.add_argument("--save-every", type=int, default=100)
    parser.add_argument("--evaluate-every", type=int, default=250)
    args = parser.parse_args()
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    (model, wrapped, tensor_group), faults = build(args.kind), Faults(args.faults)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    batches = iter(torch.utils.data.DataLoader(Data(faults), batch_size=None))
    gc.freeze()
    for faults.step in range(args.steps):
        faults.run_commands()
        upload_metrics(faults.size("function"))
        collect(faults.size("collector"))
        batch = next(batches).requires_grad_()
        for layer in model.children() if args.kind != "real" else ():
            layer.ms = LAYER_MS * (1 + faults.size("compute"))
        loss = wrapped(batch).square().mean()
        if tensor_group:
            dist.all_reduce(torch.ones(4 * WIDTH, WIDTH), group=tensor_group)
        loss.backward()
        tokenize(faults.size("after_backward"))
        optimizer.step()
        optimizer.zero_grad()
        if (faults.step + 1) % args.save_every == 0:
            save_checkpoint(model, 0.4)
        if (faults.step + 1) % args.evaluate_every == 0:
            evaluate(model)
    dist.barrier()
    atexit._run_exitfuncs()
    os._exit(0)  # gloo's threads can abort the interpreter's teardown


if __name__ == "__main__":
    main()
