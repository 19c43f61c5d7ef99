"""How often the gate passes, fails and cannot decide on repeated runs of a real job. Needs PyTorch.

    python -m benchmarks.gate_real_runs [--load 2] [--keep FOLDER]

It records `repeated_job` with `commscope record`, unchanged and with each planted regression, and gates all pairings.
"""

import argparse
import itertools
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from benchmarks.trend_accuracy import false_alarms
from commscope.comparison.runs import NamedRun, open_runs
from commscope.gating.limits import Limits
from commscope.gating.verdict import judge
from commscope.options.request import Request
from commscope.result.units import percent
from commscope.trending.trend import trend_of

LIMITS = Limits(max_regression=0.05)
COMPUTE = ("sleeping", "real")
ARMS = {"unchanged": (), "20% more bytes": ("--more-bytes", "0.2"), "a rank 50 ms late": ("--late-s", "0.05")}
SETUPS = ((1, 1), (3, 1), (5, 1), (3, 3))  # baselines, runs
RUNS_PER_REGRESSED_RUN = 4  # false failures are the rarer event, so most runs are unchanged
MOST_TRIALS = 240  # all pairings of single runs, and a seeded sample where there are more
BURST_S = (0.05, 4.0)  # from less than a step to more than a capture


def spin_in_bursts(seed: int) -> None:
    """A neighbour on the machine: busy half of the time."""
    draw = random.Random(seed)
    while True:
        end = time.monotonic() + draw.uniform(*BURST_S)
        while time.monotonic() < end:
            pass
        time.sleep(draw.uniform(*BURST_S))


@contextmanager
def load(processes: int) -> Iterator[None]:
    neighbours = [multiprocessing.Process(target=spin_in_bursts, args=(n,), daemon=True) for n in range(processes)]
    for neighbour in neighbours:
        neighbour.start()
    try:
        yield
    finally:
        for neighbour in neighbours:
            neighbour.kill()


def record_runs(folder: Path, runs: int) -> None:
    """The arms take turns, so that a change in the machine falls on all of them. Results that exist are kept."""
    for index, compute, (arm, flags) in itertools.product(range(runs), COMPUTE, ARMS.items()):
        result = folder / compute / arm / f"{index:03}.json"
        if result.exists() or (flags and index % RUNS_PER_REGRESSED_RUN):
            continue
        result.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as traces:
            record = ["record", "--out", traces, "--steps", "10", "--json", str(result), "--", sys.executable]
            job = ["-m", "benchmarks.repeated_job", compute, *flags]
            subprocess.run([sys.executable, "-m", "commscope", *record, *job], check=True, capture_output=True)


def pairings(
    unchanged: Sequence[NamedRun], pool: Sequence[NamedRun], baselines: int, runs: int
) -> list[tuple[Sequence[NamedRun], Sequence[NamedRun]]]:
    sides = itertools.product(itertools.combinations(unchanged, baselines), itertools.combinations(pool, runs))
    every = [(base, new) for base, new in sides if not {run.name for run in base} & {run.name for run in new}]
    return random.Random(0).sample(every, min(len(every), MOST_TRIALS))


def print_rates(folder: Path) -> None:
    remarks = []
    print(f"| Compute | Baselines | Runs | {' | '.join(ARMS)} |\n{'|---' * (3 + len(ARMS))}|")
    for compute in COMPUTE:
        pools = {arm: open_runs(str(folder / compute / arm), Request()) for arm in ARMS}
        for setup in SETUPS:
            cells = [compute, *map(str, setup)]
            for pool in pools.values():
                trials = pairings(pools["unchanged"], pool, *setup)
                counts = Counter(judge(new, base, LIMITS).verdict for base, new in trials)
                rates = (counts[verdict] / max(len(trials), 1) for verdict in ("pass", "fail", "inconclusive"))
                cells.append(" / ".join(f"{100 * rate:.1f}" for rate in rates))
            print(f"| {' | '.join(cells)} |", flush=True)
        step, exposed, _ = (percent(figure.noise) for figure in trend_of(pools["unchanged"]).figures)
        remarks.append(
            f"{compute}: `trend` gives noise of {step} in step time and {exposed} in exposed time, and finds a change "
            f"in {false_alarms(pools['unchanged'], MOST_TRIALS):.1%} of shuffled histories of the unchanged runs."
        )
    print("", *remarks, sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=20, help="unchanged runs of each job")
    parser.add_argument("--load", type=int, default=0, help="processes that spin in bursts meanwhile")
    parser.add_argument("--keep", type=Path, help="a folder for the results; those already in it are judged again")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        before = os.getloadavg()[0]
        with load(args.load):
            record_runs(args.keep or Path(scratch), args.runs)
        print(f"Load average: {before:.1f} before, {os.getloadavg()[0]:.1f} after")
        print("Percent of pairings: pass / fail / inconclusive\n")
        print_rates(args.keep or Path(scratch))


if __name__ == "__main__":
    main()
