"""How often `trend` finds the night of a change, in simulated histories with 1% run noise and 1% step noise.

    python -m benchmarks.trend_accuracy

Every run goes through the real analysis once. A history then draws distinct runs from those pools.
"""

import argparse
import random
from collections.abc import Callable, Sequence
from dataclasses import replace

from benchmarks.gate_accuracy import JOB, simulate_run
from commscope.comparison.runs import NamedRun
from commscope.trending.trend import trend_of

NIGHTS = 20
ARMS = {
    "unchanged": JOB,
    "exposed time +10%": replace(JOB, bandwidth_scale=1 / 1.1),
    "step time +10%": replace(JOB, compute_scale=1.14),  # compute is 72% of the step
    "exposed time +5%": replace(JOB, bandwidth_scale=1 / 1.05),
}
DRIFT = 0.005  # of exposed time, each night
Pools = dict[str, list[NamedRun]]


def simulate_pools(size: int, drift_size: int) -> Pools:
    """A drift has a pool for each night."""
    jobs = {name: (job, size) for name, job in ARMS.items()}
    jobs |= {f"drift {n}": (replace(JOB, bandwidth_scale=1 / (1 + n * DRIFT)), drift_size) for n in range(NIGHTS)}
    return {
        name: [simulate_run(job, arm * 10**6 + seed) for seed in range(count)]
        for arm, (name, (job, count)) in enumerate(jobs.items())
    }


def _rate(histories: int, succeeds: Callable[[random.Random], bool]) -> float:
    draw = random.Random(0)
    return sum(succeeds(draw) for _ in range(histories)) / histories


def false_alarms(runs: Sequence[NamedRun], histories: int) -> float:
    return _rate(histories, lambda draw: bool(trend_of(draw.sample(runs, min(NIGHTS, len(runs)))).changes))


def nights_found(pools: Pools, arm: str, histories: int) -> float:
    """The change begins on any night but the first. It counts if that night is named, and no other."""

    def is_found(draw: random.Random) -> bool:
        night = draw.randrange(1, NIGHTS)
        runs = draw.sample(pools["unchanged"], night) + draw.sample(pools[arm], NIGHTS - night)
        return [(change.index, change.kind) for change in trend_of(runs).changes] == [(night, "jump")]

    return _rate(histories, is_found)


def drifts_found(pools: Pools, histories: int) -> float:
    def is_found(draw: random.Random) -> bool:
        runs = [draw.choice(pools[f"drift {night}"]) for night in range(NIGHTS)]
        return [change.kind for change in trend_of(runs).changes] == ["drift"]

    return _rate(histories, is_found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pool", type=int, default=150, help="simulated runs of each kind")
    parser.add_argument("--histories", type=int, default=500)
    args = parser.parse_args()
    pools = simulate_pools(args.pool, args.pool // 10)
    print("| History | Counted | Histories |\n|---|---|---|")
    print(f"| unchanged | any change is reported | {false_alarms(pools['unchanged'], args.histories):.1%} |")
    for arm in [*ARMS][1:]:
        print(f"| {arm} | that night, and no other | {nights_found(pools, arm, args.histories):.1%} |", flush=True)
    print(f"| exposed time +{DRIFT:.1%} a night | one drift | {drifts_found(pools, args.histories):.1%} |")


if __name__ == "__main__":
    main()
