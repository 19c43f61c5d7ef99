"""A small DDP job that knows nothing of commscope, unless --profile is given. Each rank prints its losses' bits."""

import argparse
import atexit
import contextlib
import gc
import json
import os
import socket
import sys
import time

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=12)
parser.add_argument("--step-s", type=float, default=0.0)
parser.add_argument("--late", type=json.loads, default=[], help="[[rank, step or null, seconds, where], ...]")
parser.add_argument("--profile", type=json.loads, help="the arguments of commscope.profile")
parser.add_argument("--slow-stop-s", type=float, default=0.0, help="how much longer rank 1 takes to stop a profiler")
args = parser.parse_args()

torch.set_num_threads(1)
torch.manual_seed(0)
rank, world_size, port = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "MASTER_PORT"))
if "TORCHELASTIC_RUN_ID" in os.environ:
    dist.init_process_group("gloo")
else:  # left to itself, the store would listen on every interface
    listener = socket.create_server(("127.0.0.1", port)).detach() if rank == 0 else None
    store = dist.TCPStore("127.0.0.1", port, world_size, rank == 0, master_listen_fd=listener, use_libuv=False)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=world_size)
    del store
layers = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.Dropout(0.1), torch.nn.Linear(64, 1))
model = torch.nn.parallel.DistributedDataParallel(layers)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
torch.manual_seed(rank)
gc.collect()
gc.freeze()  # a full collection of PyTorch's own objects would be a stall that nobody planted


class SlowToCollect:
    def __init__(self, seconds):
        self.seconds, self.cycle = seconds, self

    def __del__(self):
        time.sleep(self.seconds)


def stall(step, where):
    for late_rank, late_step, seconds, late_where in args.late:
        if late_rank == rank and late_step in (None, step) and late_where == where:
            if where == "gc":
                SlowToCollect(seconds)
                gc.collect()
            else:
                if where == "save":
                    torch.save(model.state_dict(), "model.pt")
                time.sleep(seconds)


if args.slow_stop_s and rank == 1:
    stop = torch.autograd.profiler._disable_profiler
    torch.autograd.profiler._disable_profiler = lambda: time.sleep(args.slow_stop_s) or stop()

profile = contextlib.nullcontext()
if args.profile:
    import commscope

    profile = commscope.profile(**{**args.profile, "out": args.profile["out"].format(rank=rank)})

losses = []
with profile as p:
    for step in range(args.steps):
        time.sleep(args.step_s)
        batch = torch.randn(16, 32)
        stall(step, "start")
        stall(step, "gc")
        stall(step, "save")
        loss = (model(batch) - batch.sum(1, keepdim=True)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        stall(step, "end")
        optimizer.step()
        losses.append(loss.item().hex())
        if p:
            p.step()
collectives = dist.group.WORLD._get_sequence_number_for_group()
os.write(1, (json.dumps({"rank": rank, "losses": losses, "collectives": collectives}) + "\n").encode())
dist.destroy_process_group()
stall(args.steps, "exit")

# With DDP, gloo's threads outlive the group, and one that frees a tensor while Python finalises aborts the process.
# So do what an exit does before that, and leave.
atexit._run_exitfuncs()
sys.stderr.flush()
os._exit(0)
