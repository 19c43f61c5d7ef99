"""What the monitor costs a job, and what `status` costs on the logs of a large one.

python -m benchmarks.monitor_cost job      # needs PyTorch
python -m benchmarks.monitor_cost status   # needs 5 GB of disk
"""

import argparse
import contextlib
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from commscope.monitoring.run import MonitoredRun
from sample_traces.simulator.step_logs import SLOT, Logs

BLOCK_STEPS, SETTLING_STEPS = 20, 3
SHAPES = ((10_000, 10_000), (50_000, 1_000))  # ranks and steps


def _block(step: Callable[[], None], folder: str | None, steps: int) -> tuple[float, float]:
    """The mean step, and the process's CPU time outside the stepping thread, in seconds."""
    import commscope

    with commscope.profile(folder, monitor=True, capture_every=0) if folder else contextlib.nullcontext() as p:
        for at in range(SETTLING_STEPS + steps):
            if at == SETTLING_STEPS:
                began, others = time.perf_counter(), time.process_time() - time.thread_time()
            step()
            if p:
                p.step()
        return (time.perf_counter() - began) / steps, (time.process_time() - time.thread_time() - others) / steps


def job(folder: str, pairs: int) -> None:
    """With and without the monitor by turns in one process, so that the machine's moods fall on both."""
    import torch
    import torch.distributed as dist
    import torch.testing._internal.distributed.fake_pg  # peers that do nothing, so that only our cost shows

    from benchmarks.capture_overhead import make_step

    torch.set_num_threads(1)
    dist.init_process_group("fake", rank=0, world_size=2, store=dist.HashStore())
    batches, train = iter(torch.utils.data.DataLoader(range(10**9), batch_size=None)), make_step(384)

    def step() -> None:
        next(batches)
        train()

    ratios, plain, threads = [], [], []
    for _ in range(pairs):
        timed = {out: _block(step, out, BLOCK_STEPS) for out in random.sample([None, folder], 2)}
        ratios.append(timed[folder][0] / timed[None][0] - 1)
        plain.append(timed[None][0])
        threads.append(timed[folder][1] - timed[None][1])
    # The 95% interval of a median, from the order of the pairs.
    ratios, reach = sorted(ratios), round(0.98 * pairs**0.5)
    low, high = ratios[max(pairs // 2 - reach, 0)], ratios[min(pairs // 2 + reach, pairs - 1)]
    print(f"A step of {1e3 * statistics.median(plain):.0f} ms, {pairs} pairs, load {os.getloadavg()[0]:.1f}")
    print(f"With the monitor: {statistics.median(ratios):+.2%} (95%: {low:+.2%} to {high:+.2%})")
    empty = [min(_block(lambda: next(batches), out, 2000)[0] for _ in range(5)) for out in (folder, None)]
    own_us, others_us = 1e6 * (empty[0] - empty[1]), 1e6 * statistics.median(threads)
    print(f"A step: {own_us:.0f} µs on its thread, {others_us:.0f} µs on others")


def status(folder: Path, ranks: int, steps: int) -> None:
    logs, chance = Logs(ranks, steps, noise=0.01), random.Random(0)
    for step in range(99, steps, 100):
        logs.delay(0, step, 2000, timer="checkpoint")
    planted = {step + chance.randrange(80): chance.randrange(ranks) for step in range(110, steps - 100, 200)}
    for step, rank in planted.items():
        logs.delay(rank, step, 1000, timer="loader")
    attempt = logs.write(folder, ending=None)
    os.sync()
    for path in attempt.iterdir():  # so that the logs are read from the disk
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    began, out = time.perf_counter(), folder / "status.json"
    usage = os.wait4(subprocess.Popen([sys.executable, "-m", "commscope", "status", folder, "--json", out]).pid, 0)[2]
    took_s = time.perf_counter() - began
    right = sum(planted.get(own["first_step"]) == own["rank"] for own in json.loads(out.read_bytes())["incidents"])

    (run := MonitoredRun(str(folder))).refresh()
    before = run.attempts[0][0].bytes_read
    Logs(ranks, steps + 50).write(folder / "more", ranks=[0], ending=None)
    more = next(folder.glob("more/*/*")).read_bytes()[-50 * SLOT.itemsize :]
    for path in attempt.iterdir():
        with path.open("ab") as file:
            file.write(more)
    began = time.perf_counter()
    run.refresh()
    refresh = f"{time.perf_counter() - began:.1f} s, {(run.attempts[0][0].bytes_read - before) / 1e6:.0f} MB"
    first = f"{before / 1e9:.1f} GB | {took_s:.0f} s | {usage.ru_maxrss / 1e3:.0f} MB"
    print(f"| {ranks:,} | {steps:,} | {first} | {right} of {len(planted)} | {refresh} |", file=sys.stderr, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("job", "status"))
    parser.add_argument("--pairs", type=int, default=60)
    args = parser.parse_args()
    if args.part == "job":
        with tempfile.TemporaryDirectory() as folder:
            job(folder, args.pairs)
        return
    print("| Ranks | Steps | Logs | Time | Memory | Stalls named | Refresh after 50 steps |", file=sys.stderr)
    for ranks, steps in SHAPES:
        with tempfile.TemporaryDirectory() as folder:
            status(Path(folder), ranks, steps)


if __name__ == "__main__":
    main()
