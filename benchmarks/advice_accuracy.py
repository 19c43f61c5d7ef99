"""Whether the advice is right, on real PyTorch jobs: python -m benchmarks.advice_accuracy [JOB]...

Each job is recorded, the first advice is applied, and both versions are timed without the profiler. It needs root.
"""

import re
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.hosts import Host, hosts, run_ranks
from commscope.options.request import Request
from commscope.pipeline.analyze import analyze_paths
from commscope.result.schema import Advice

JOBS = (
    "buckets blocking accumulation deep_accumulation compression buffers resharding sharded_accumulation "
    "pipeline loader inline_loader large_gradient fixed_cost_pipeline tuned"
)
MBIT_S, TIMED_STEPS, RECORDED_STEPS = 200, 15, 8
_MOST_ERROR, _MOST_MEDIAN_ERROR = 0.25, 0.1  # of advice that is stated as sure


def run(
    on: Sequence[Host],
    job: str,
    settings: Sequence[str] = (),
    record_in: Path | None = None,
    steps: int = RECORDED_STEPS,
) -> float:
    """The median step in seconds."""
    command = [sys.executable, "-m", "benchmarks.advised_jobs", job, str(TIMED_STEPS), *settings]
    record = [sys.executable, "-m", "commscope", "record", "--steps", str(steps), "--out"]
    commands = [[*record, str(record_in / host.name), "--", *command] if record_in else command for host in on]
    printed = run_ranks(on, commands)
    if not (step := re.search(r"^step (\S+)", printed, re.MULTILINE)):
        raise SystemExit(f"{job} failed:\n{printed}")
    return float(step[1])


def applied(advice: Advice) -> str:
    """The setting as the advice spells it, as an argument of the job."""
    if stated := re.search(rf"{advice.setting}[=(]([\d.]*\d|True|False)\b", advice.change):
        return f"{advice.setting}={ {'True': '1', 'False': '0'}.get(stated[1], stated[1]) }"
    factor = re.search(r"(\d+) times as many", advice.change)  # of the job's one worker
    return f"{advice.setting}={factor[1] if factor else 1}"


def trial(job: str) -> tuple[str | None, float] | None:
    """Prints a row of the table, and gives the advice's basis and its error. None if there was no advice."""
    with hosts(4 if "pipeline" in job else 2, MBIT_S) as on, tempfile.TemporaryDirectory() as folder:
        run(on, job, record_in=Path(folder))
        advice, before = analyze_paths([folder], Request.of()).document.advice, run(on, job)
        if not advice:
            print(f"| {job} | nothing | | {before * 1e3:.0f} ms | | | |", flush=True)
            return None
        setting, predicted = applied(advice[0]), (advice[0].step_saving_ns or 0) / 1e9
        saved = before - run(on, job, [setting])
    error = predicted / saved - 1 if saved > 0 else float("inf")
    times = " | ".join(f"{seconds * 1e3:.0f} ms" for seconds in (before, predicted, saved))
    missed = f"{error:+.0%}" if saved > 0 else "a loss"
    print(f"| {job} | `{setting}` | {advice[0].basis} | {times} | {missed} |", flush=True)
    return advice[0].basis, abs(error)


if __name__ == "__main__":
    print("| Job | First advice | Basis | Step | Predicted saving | Measured | Error |\n|---|---|---|---|---|---|---|")
    results = {job: trial(job) for job in sys.argv[1:] or JOBS.split()}
    errors = [error for basis, error in filter(None, results.values()) if basis == "replay"] or [0]
    print(f"stated as sure: median error {statistics.median(errors):.0%}, worst {max(errors):.0%}")
    advised_rightly = all((result is None) == (job == "tuned") for job, result in results.items())
    sys.exit(not (advised_rightly and max(errors) <= _MOST_ERROR and statistics.median(errors) <= _MOST_MEDIAN_ERROR))
