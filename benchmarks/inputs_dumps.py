"""Flight recorder dumps as PyTorch itself writes them, with stacks, for a job of any size. Needs PyTorch.

    python -m benchmarks.inputs_dumps RANKS FOLDER

One process fills its ring with the calls of a real model, and every rank gets that dump.
"""

import os
import socket
import struct
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

ENTRIES = 2000  # PyTorch's default
LAYERS = 24
STEPS = 45  # enough to fill the ring


class Layer(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.up, self.down = torch.nn.Linear(16, width), torch.nn.Linear(width, 16)

    def forward(self, x: Any) -> Any:
        dist.all_reduce((hidden := self.up(x)).detach())
        dist.all_gather([torch.empty_like(y := self.down(hidden))], y.detach())
        return y


def recorded_dump() -> bytes:
    os.environ["TORCH_FR_BUFFER_SIZE"] = str(ENTRIES)
    os.environ["GLOO_SOCKET_IFNAME"] = next(name for _, name in socket.if_nameindex() if name in ("lo", "lo0"))
    with tempfile.TemporaryDirectory() as scratch:
        dist.init_process_group("gloo", (Path(scratch) / "rendezvous").as_uri(), world_size=1, rank=0)
        layers = torch.nn.Sequential(*(Layer(16 + 8 * (index % 4)) for index in range(LAYERS)))
        model = torch.nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=0.01)
        for step in range(STEPS):
            model(torch.randn(4 + step % 3, 16)).sum().backward()
        dump: bytes = torch._C._distributed_c10d._dump_fr_trace(includeStackTraces=True)
        dist.destroy_process_group()
    return dump


def _members(ranks: int) -> bytes:
    """As the pickle lists them."""
    text = str(list(range(ranks))).encode()
    return b"X" + struct.pack("<I", len(text)) + text


def main(ranks: int, folder: Path) -> None:
    dump = recorded_dump().replace(_members(1), _members(ranks))
    folder.mkdir()
    for rank in range(ranks):
        (folder / f"trace_{rank}").write_bytes(dump)


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
