"""Whether the monitor finds planted faults in real gloo jobs, and keeps quiet on healthy ones.

    python -m benchmarks.monitor_accuracy planted    # needs PyTorch, root and iproute2
    python -m benchmarks.monitor_accuracy quiet
    python -m benchmarks.monitor_accuracy loaded

Each rank has a network namespace of its own. Faults fall where they fall, on checkpoints too.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmarks.hosts import DEVICE, Host, hosts
from commscope.monitoring.run import MonitoredRun
from commscope.monitoring.schema import Incident, Status

RANKS, MBIT_S, LASTING_STEPS, WITHIN_STEPS = 4, 1000, 90, 10
STALLS = ("loader", "function", "collector", "after_backward") * 2
SLOW_RANKS = ("compute",) * 4 + ("loader", "function", "function")
LINKS = ("link",) * 5
# One such process for each core is busy and idle by turns.
LOAD = """
import random, time
while True:
    until = time.time() + 4 * random.random()
    while time.time() < until:
        pass
    time.sleep(4 * random.random())
"""
Fault = dict[str, Any]
Process = subprocess.Popen[bytes]


def start_job(made: Sequence[Host], out: Path, options: Sequence[str], job: Sequence[str]) -> list[Process]:
    common = {"MASTER_ADDR": made[0].address, "MASTER_PORT": "29500", "WORLD_SIZE": str(len(made))}
    common |= {"GLOO_SOCKET_IFNAME": DEVICE, "KINETO_LOG_LEVEL": "6", "TORCH_CPP_LOG_LEVEL": "ERROR"}
    command = [sys.executable, "-m", "commscope", "monitor", "--out", str(out), *options, "--"]
    command += [sys.executable, "-m", "benchmarks.monitored_job", *job]
    return [
        subprocess.Popen(host.command(command), env=os.environ | common | {"RANK": str(rank)})
        for rank, host in enumerate(made)
    ]


def run_job(made: Sequence[Host], out: Path, options: Sequence[str], job: Sequence[str]) -> Status:
    if {rank.wait() for rank in start_job(made, out, options, job)} != {0}:
        sys.exit("the job failed")
    return MonitoredRun(str(out)).refresh()


def plan(made: Sequence[Host], chance: random.Random) -> list[Fault]:
    kinds = [*(("stall", own) for own in STALLS), *(("slow rank", own) for own in SLOW_RANKS)]
    kinds += [("slow link", own) for own in LINKS]
    chance.shuffle(kinds)
    faults, step = [], 80
    for kind, where in kinds:
        rank, last = chance.randrange(RANKS), step + (kind != "stall") * (LASTING_STEPS - 1)
        low, high = (0.4, 2) if kind == "stall" else {"compute": (0.4, 1), "link": (100, 250)}.get(where, (0.03, 0.08))
        fault = {"kind": kind, "where": where, "rank": rank, "first": step, "last": last}
        fault["size"] = size = chance.uniform(low, high)
        if where == "link":
            rates = {step: round(size), last + 1: MBIT_S}
            fault["commands"] = {at: "; ".join(made[rank].limits(rate)) for at, rate in rates.items()}
        faults.append(fault)
        step = last + chance.randrange(40, 80)
    return faults


def match(fault: Fault, incidents: Sequence[Incident]) -> Incident | None:
    kind, reach = ("stall", 2) if fault["kind"] == "stall" else ("slowdown", LASTING_STEPS)
    near = (own for own in incidents if own.kind == kind and -WITHIN_STEPS <= own.first_step - fault["first"] <= reach)
    return max(near, key=lambda own: own.lost_ns, default=None)


def score(fault: Fault, found: Incident | None) -> str:
    if found is None:
        return "missed"
    if found.rank not in (None, fault["rank"]) or (found.suspects and fault["rank"] not in found.suspects):
        return "wrong"
    if found.cause and (found.cause == "network") != (fault["where"] == "link"):
        return "found, other cause"
    if found.noticed_step - fault["first"] >= WITHIN_STEPS:
        return "late"
    return "right" if found.rank is not None else "network, no one link" if found.cause == "network" else "no rank"


def planted(folder: Path, seed: int) -> None:
    rows: dict[str, Counter[str]] = {}
    wrongly = 0
    for kind in ("ddp", "grid"):
        with hosts(RANKS, MBIT_S) as made:
            faults = plan(made, random.Random(f"{kind}{seed}"))
            (path := folder / f"{kind}.json").write_text(json.dumps(faults))
            job = [kind, f"--steps={faults[-1]['last'] + 40}", f"--faults={path}"]
            # By default only one slowdown in ten minutes is recorded.
            status = run_job(made, folder / kind, ["--capture-every=1", "--keep=100"], job)
        matched = [match(fault, status.incidents) for fault in faults]
        for fault, found in zip(faults, matched, strict=True):
            rows.setdefault(f"{fault['kind']}, {kind}", Counter())[outcome := score(fault, found)] += 1
            if outcome != "right":
                print(f"{kind} {fault['where']} of rank {fault['rank']} at {fault['first']}:", found and found.message)
        for own in (own for own in status.incidents if own not in matched):
            wrongly += own.rank is not None
            print(f"{kind}, not planted: {own.message}")
    print("\n| Planted | Outcome |\n|---|---|")
    for name, counts in sorted(rows.items()):
        print(f"| {name} | {', '.join(f'{count} {outcome}' for outcome, count in counts.most_common())} |")
    right = sum(counts["right"] for counts in rows.values())
    print(f"\nRight: {right} of {sum(own.total() for own in rows.values())}. Other ranks named: {wrongly}")


def healthy(folder: Path, machine: str, steps: int) -> None:
    with ExitStack() as cleanup:
        for _ in range((os.cpu_count() or 1) * (machine == "loaded")):
            cleanup.callback(subprocess.Popen([sys.executable, "-c", LOAD]).kill)
        made = cleanup.enter_context(hosts(2, 10 * MBIT_S))
        job = ["real", f"--steps={steps}", "--save-every=1000", "--evaluate-every=2500"]
        status = run_job(made, folder / machine, [], job)
    accused = sum(own.rank is not None for own in status.incidents)
    captures = sum(own.reason != "healthy" for own in status.captures)
    print(f"{steps:,} steps in {status.efficiency.wall_ns / 1e9:.0f} s, load {os.getloadavg()[1]:.1f}")
    print(f"Incidents: {len(status.incidents)}. Ranks accused: {accused}. Captures, the healthy one apart: {captures}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("planted", "quiet", "loaded"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--keep", type=Path, help="an empty folder to leave the runs in")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        planted(folder, args.seed) if args.part == "planted" else healthy(folder, args.part, args.steps)


if __name__ == "__main__":
    main()
