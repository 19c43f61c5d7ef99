"""What recording costs a training loop, idle and active. Needs PyTorch, and uses a GPU if there is one.

    python -m benchmarks.capture_overhead

The modes take turns in one process, so that a change in the machine's load falls on all of them.
"""

import argparse
import contextlib
import io
import os
import statistics
import tempfile
import time
import timeit
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch

import commscope
from commscope.capture.follow.job import follow_job
from commscope.capture.settings import SETTINGS_VARIABLE, STEPS, WINDOW_STEPS, Settings

NEVER = 10**9
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def make_step(width: int) -> Callable[[], None]:
    layer = torch.nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0.0, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 4).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.randn(4, 32, width, device=DEVICE)

    def step() -> None:
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        loss.item()

    return step


def timed_ms(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return 1e3 * (time.perf_counter() - began)


def measure(step: Callable[[], None], folder: str, rounds: int) -> dict[str, float]:
    found: dict[str, list[float]] = defaultdict(list)

    def window() -> None:
        for _ in range(WINDOW_STEPS):
            step()
            p.step()

    for _ in range(rounds):
        found["plain"] += [timed_ms(step) for _ in range(WINDOW_STEPS)]
        with commscope.profile(folder, skip=0) as p:
            for _ in range(STEPS):
                found["recording"].append(timed_ms(step))
                pause_ms = timed_ms(p.step)
        found["write"].append(pause_ms)
        found["bytes"].append(p.paths[0].stat().st_size)
        with commscope.profile(folder, skip=0, keep_slow=NEVER) as p:
            windows_ms = [timed_ms(window) for _ in range(2)]
        found["rolling"].append(windows_ms[1] / WINDOW_STEPS)  # the first has no earlier window to free
    return {name: statistics.median(values) for name, values in found.items()}


def idle_us(folder: str) -> tuple[float, float]:
    """Far too small to see in a step's time, so measured around a step that does nothing."""

    def least_us(action: Callable[[], object]) -> float:
        return 1e6 * min(timeit.repeat(action, number=1000, repeat=20)) / 1000

    def empty_optimizer() -> Any:
        return type("Empty", (torch.optim.Optimizer,), {"step": lambda self: None})([torch.ones(1)], {})

    with commscope.profile(folder, skip=NEVER) as p:
        from_code = least_us(p.step)
    plain = least_us(empty_optimizer().step)
    # Rank 1 alone is recorded, so that this process does not say at exit that it recorded nothing.
    os.environ[SETTINGS_VARIABLE] = Settings.of(folder, NEVER, None, [(1, 1)], None, 1).encode()
    follow_job()
    return from_code, least_us(empty_optimizer().step) - plain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    print(f"PyTorch {torch.__version__} on {DEVICE}, load {os.getloadavg()[0]:.1f}, medians of {rounds} rounds\n")
    print("| Width | Plain step | Recorded step | Pause to write | File | Step with `keep_slow`, pauses included |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
        for width in (64, 384):
            step = make_step(width)
            measure(step, folder, 1)  # warm-up
            ms = measure(step, folder, rounds)
            recorded, rolling = (f"{ms[m]:.1f} ms ({ms[m] / ms['plain'] - 1:+.0%})" for m in ("recording", "rolling"))
            size = f"{ms['bytes'] / 1e6:.1f} MB"
            print(f"| {width} | {ms['plain']:.1f} ms | {recorded} | {ms['write']:.0f} ms | {size} | {rolling} |")
        print("\nIdle, a step: {:.1f} µs with commscope.profile, {:.1f} µs under record".format(*idle_us(folder)))


if __name__ == "__main__":
    main()
