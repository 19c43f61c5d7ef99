"""A CUDA job that knows nothing of commscope. Rank 0 prints the time of each step, and the bits of the last loss.

Under torchrun it is a DDP job. Its ranks may share one GPU: each then tells NCCL that it is a host of its own.
"""

import argparse
import json
import os
import time

import torch
import torch.distributed as dist

# Width, batch and sequence length. The small model waits for its launches, and the large one for its kernels.
SIZES = {"launch-bound": (128, 4, 32), "heavy": (2048, 16, 512), "graph": (128, 4, 32)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=SIZES)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--layers", type=int, default=4)
    args = parser.parse_args()
    rank = int(os.environ.get("RANK", 0))
    torch.manual_seed(0)
    width, rows, length = SIZES[args.kind]
    layer = torch.nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0.0, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, args.layers).to("cuda", torch.bfloat16)
    batch = torch.randn(rows, length, width, device="cuda", dtype=torch.bfloat16)
    if args.kind == "graph":
        model = torch.cuda.make_graphed_callables(model, (batch,))
    if "RANK" in os.environ:
        os.environ["NCCL_HOSTID"] = f"host{rank}"
        dist.init_process_group("nccl", device_id=torch.device("cuda", 0))
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    steps_ms = []
    for _ in range(args.steps):
        began = time.perf_counter()
        optimizer.zero_grad()
        loss = (model(batch) - batch).square().mean()
        loss.backward()
        optimizer.step()
        value = loss.item()
        steps_ms.append(1e3 * (time.perf_counter() - began))
    if rank == 0:
        print(json.dumps({"steps_ms": steps_ms, "loss": value.hex()}), flush=True)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
