"""A DDP job that knows nothing of commscope unless --profile is given, with one fault planted on one rank."""

import argparse
import atexit
import contextlib
import ctypes
import datetime
import os
import signal
import socket
import sys
import time

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("fault")
parser.add_argument("--rank", type=int, default=1)
parser.add_argument("--step", type=int, default=14)
parser.add_argument("--timeout-s", type=float, default=100)
parser.add_argument("--profile", action="store_true")
args = parser.parse_args()

torch.set_num_threads(1)
rank, world_size, port = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "MASTER_PORT"))
timeout = datetime.timedelta(seconds=args.timeout_s)
if "TORCHELASTIC_RUN_ID" in os.environ:
    dist.init_process_group("gloo", timeout=timeout)
else:  # left to itself, the store would listen on every interface
    listener = socket.create_server(("127.0.0.1", port)).detach() if rank == 0 else None
    store = dist.TCPStore("127.0.0.1", port, world_size, rank == 0, master_listen_fd=listener, use_libuv=False)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=world_size, timeout=timeout)


def load_tokenizer():
    time.sleep(100)


if (args.fault, args.rank) == ("tokenizer", rank):
    load_tokenizer()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(32, 32))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)


def load_batch(fault):
    if fault == "stuck":
        open("reached", "w").close()
        time.sleep(100)
    elif fault == "holds_gil":
        open("reached", "w").close()
        ctypes.PyDLL(None).sleep(100)
    elif fault == "pause":
        while not os.path.exists("go_on"):
            time.sleep(0.01)
    elif fault in ("raises", "raises_into_barrier"):
        raise ValueError("the batch is empty")
    elif fault == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    elif fault == "crashes":
        ctypes.string_at(0)
    return torch.randn(16, 32)


def upload(path):
    time.sleep(2)


def save_checkpoint():
    torch.save(model.state_dict(), "model.pt")
    upload("model.pt")


def train(step):
    fault = args.fault if (rank, step) == (args.rank, args.step) else None
    if fault == "checkpoint":
        save_checkpoint()
    if args.fault == "skips_one_of_two":  # every call is alike
        for _ in range(1 if fault else 2):
            dist.all_reduce(torch.ones(1))
        optimizer.step()
        return
    loss = model(load_batch(fault)).square().mean()
    loss.backward()
    dist.all_reduce(loss.detach())
    if args.fault == "skips" and not fault:
        dist.all_gather([torch.zeros(1)] * world_size, torch.ones(1))
    optimizer.step()


profile = contextlib.nullcontext()
if args.profile:
    import commscope

    profile = commscope.profile("traces")
with profile as p:
    try:
        for step in range(20):
            train(step)
            if p:
                p.step()
    finally:
        if args.fault == "raises_into_barrier":
            dist.barrier()
dist.destroy_process_group()

# With DDP, gloo's threads outlive the group, and one that frees a tensor while Python finalises aborts the process.
atexit._run_exitfuncs()
sys.stderr.flush()
os._exit(0)
