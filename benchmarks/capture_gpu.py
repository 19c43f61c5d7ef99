"""What `record` costs a CUDA job before, in and after its window. Needs a GPU.

    python -m benchmarks.capture_gpu

What a profiler leaves behind lasts as long as the process, so each measurement is a process of its own.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from commscope.capture.settings import STEPS

JOB = Path(__file__).with_name("gpu_job.py")
SKIP = {"launch-bound": 200, "heavy": 20, "graph": 400}  # as many steps follow the window
MODES = {"plain": None, "`record`": {}, "`record`, `TEARDOWN_CUPTI=0`": {"TEARDOWN_CUPTI": "0"}}


def measure(kind: str, variables: dict[str, str] | None, folder: str) -> tuple[list[float], str]:
    """The step before, in and after the window, and the last step of the window, which holds the pause."""
    skip = SKIP[kind]
    command = [sys.executable, str(JOB), kind, f"--steps={2 * skip + STEPS}"]
    if variables is not None:
        command = [sys.executable, "-m", "commscope", "record", "--out", folder, f"--skip={skip}", "--", *command]
    out = subprocess.run(command, env=os.environ | (variables or {}), capture_output=True, text=True, check=True).stdout
    job = json.loads(out.splitlines()[0])
    ms, last = job["steps_ms"], skip + STEPS - 1
    parts = (ms[skip // 2 : skip - 2], ms[skip:last], ms[last + skip // 2 :], [ms[last]])
    return [statistics.median(part) for part in parts], job["loss"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    print("| Job | Run | Before | In the window | After | Pause to write | Losses |\n|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for kind in SKIP:
            runs = [[measure(kind, variables, folder) for variables in MODES.values()] for _ in range(rounds)]
            losses = "same" if len({loss for own in runs for _, loss in own}) == 1 else "differ"
            for mode, own in zip(MODES, zip(*runs, strict=True), strict=True):
                before, inside, after, pause = map(statistics.median, zip(*(ms for ms, _ in own), strict=True))
                change = statistics.median(ms[2] / ms[0] - 1 for ms, _ in own)
                times = f"{before:.2f} ms | {inside:.2f} ms | {after:.2f} ms ({change:+.0%}) | {pause - inside:.0f} ms"
                print(f"| {kind} | {mode} | {times} | {losses} |", flush=True)


if __name__ == "__main__":
    main()
