"""How often the gate passes, fails and cannot decide, on simulated runs with 1% run noise and 1% step noise.

    python -m benchmarks.gate_accuracy

Every run goes through the real analysis once. A trial then draws distinct runs from those pools.
"""

import argparse
import random
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import msgspec

from commscope.comparison.runs import NamedRun
from commscope.gating.limits import Limits
from commscope.gating.verdict import judge
from commscope.options.request import Request
from commscope.pipeline.analyze import analyze_paths
from sample_traces.simulator import Job, simulate

LIMITS = Limits(max_regression=0.05)
# 5 ms of an 18 ms step is exposed, so the margin binds and not the 0.1 ms floor. With no latency, exposed time is
# inversely proportional to bandwidth, and 15% more of it lengthens the step by only 4%.
JOB = Job(dp=2, steps=10, overlap=False, bucket_bytes=500_000_000, latency_ns=0, run_noise=0.01, step_noise=0.01)
ARMS = {
    "unchanged": JOB,
    "exposed time +15%": replace(JOB, bandwidth_scale=1 / 1.15),
    "step time +15%": replace(JOB, compute_scale=1.21),  # compute is 72% of the step
}
# Baselines, runs and steps.
SETUPS = ((1, 1, 10), (3, 3, 10), (3, 1, 10), (5, 1, 10), (1, 1, 5), (1, 1, 3), (3, 3, 3), (1, 1, 1))


def simulate_run(job: Job, seed: int) -> NamedRun:
    with tempfile.TemporaryDirectory() as scratch:
        table = simulate(replace(job, seed=seed)).write_table(Path(scratch) / "run.parquet")
        return NamedRun(str(seed), analyze_paths([table], Request.of(jobs=1)).document)


def simulate_pools(size: int) -> dict[str, list[NamedRun]]:
    """The unchanged pool is twice the size, since it fills both sides."""
    return {
        name: [simulate_run(job, arm * 10**6 + seed) for seed in range(size * (1 if arm else 2))]
        for arm, (name, job) in enumerate(ARMS.items())
    }


def first_steps(run: NamedRun, steps: int) -> NamedRun:
    return NamedRun(run.name, msgspec.structs.replace(run.document, steps=run.document.steps[:steps]))


def verdict_rates(
    pools: dict[str, list[NamedRun]], arm: str, setup: tuple[int, int, int], trials: int
) -> dict[str, float]:
    baselines, runs, steps = setup
    draw, verdicts = random.Random(0), Counter[str]()
    for _ in range(trials):
        unchanged = draw.sample(pools["unchanged"], baselines + runs)
        new = unchanged[baselines:] if arm == "unchanged" else draw.sample(pools[arm], runs)
        new, base = ([first_steps(run, steps) for run in side] for side in (new, unchanged[:baselines]))
        verdicts[judge(new, base, LIMITS).verdict] += 1
    return {verdict: verdicts[verdict] / trials for verdict in ("pass", "fail", "inconclusive")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pool", type=int, default=150, help="simulated runs of each regression")
    parser.add_argument("--trials", type=int, default=1000)
    args = parser.parse_args()
    pools = simulate_pools(args.pool)
    print("Percent of trials: pass / fail / inconclusive\n")
    print(f"| Baselines | Runs | Steps | {' | '.join(ARMS)} |\n{'|---' * (3 + len(ARMS))}|")
    for setup in SETUPS:
        rates = (verdict_rates(pools, arm, setup, args.trials).values() for arm in ARMS)
        cells = [*map(str, setup), *(" / ".join(f"{100 * rate:.1f}" for rate in own) for own in rates)]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
