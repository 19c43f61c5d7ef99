"""Whether projections come true, on real PyTorch jobs: python -m benchmarks.projection_accuracy FOLDER

Each job is recorded at one layout, and timed at another without the profiler. It needs root. FOLDER keeps the
recordings and the times, and what it holds already is not run again.
"""

import json
import re
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.hosts import hosts, run_ranks

MBIT_S = 50
_MOST_MEDIAN_ERROR, _LEAST_INSIDE, _LEAST_PAIRS = 0.05, 10 / 12, 12
_RECORDED_STEPS, _TIMED_STEPS = 5, 8
_TIMES_AS_MANY = {"uneven": 5}  # its steps differ


@dataclass(frozen=True)
class Run:
    job: str
    ranks: int
    settings: str = ""
    ranks_per_host: int = 1

    def _path(self, folder: Path, suffix: str) -> Path:
        return folder / "-".join([self.job, str(self.ranks), str(self.ranks_per_host), *self.settings.split(), suffix])

    def _run(self, steps: int, record_in: Path | None = None) -> str:
        steps *= _TIMES_AS_MANY.get(self.job, 1)
        job = [sys.executable, "-m", "benchmarks.projected_jobs", self.job, str(steps + 2), *self.settings.split()]
        record = [sys.executable, "-m", "commscope", "record", "--steps", str(steps), "--out"]
        commands = [[*record, f"{record_in}/{rank}", "--", *job] if record_in else job for rank in range(self.ranks)]
        with hosts(self.ranks // self.ranks_per_host, MBIT_S) as made:
            printed = run_ranks([host for host in made for _ in range(self.ranks_per_host)], commands)
        if not re.search(r"^(step|# Avg) ", printed, re.MULTILINE):
            raise SystemExit(f"{self} failed:\n{printed}")
        return printed

    def recording(self, folder: Path) -> Path:
        if not (path := self._path(folder, "traces")).exists():
            self._run(_RECORDED_STEPS, path)
        return path

    def output(self, folder: Path) -> Path:
        if not (path := self._path(folder, "output")).exists():
            path.write_text(self._run(_TIMED_STEPS))
        return path

    def step_ms(self, folder: Path) -> float:
        return 1e3 * float(re.findall(r"^step (\S+)", self.output(folder).read_text(), re.MULTILINE)[0])


_ONE_HOST, _REPLICATED, _HEAD = Run("ddp", 2, ranks_per_host=2), Run("replicated_pipeline", 4), "head_ms=20"
PAIRS = (
    ("DDP, 2 hosts", Run("ddp", 2), "--dp 4", Run("ddp", 4)),
    ("DDP, 2 hosts", Run("ddp", 2), "--dp 8 --ranks-per-host 2", Run("ddp", 8, ranks_per_host=2)),
    ("DDP, 2 ranks on 1 host", _ONE_HOST, "--dp 4 --ranks-per-host 1 --network 50Mbit/s", Run("ddp", 4)),
    ("DDP, 2 ranks on 1 host", _ONE_HOST, "--dp 8 --ranks-per-host 2 --reference FILE", Run("ddp", 8, "", 2)),
    ("FSDP2, 2 hosts", Run("fsdp", 2), "--dp 4", Run("fsdp", 4)),
    ("Uneven batches, 2 hosts", Run("uneven", 2), "--dp 8", Run("uneven", 8)),
    ("Uneven batches, 4 hosts", Run("uneven", 4), "--dp 8", Run("uneven", 8)),
    ("One slow rank of 4", Run("faulty", 4), "--dp 8", Run("faulty", 8)),
    ("Slow loader, 2 hosts", Run("loader", 2, "num_workers=1"), "--dp 4", Run("loader", 4, "num_workers=1")),
    ("Experts, 2 hosts", Run("experts", 2), "--ep 8", Run("experts", 8)),
    ("TP 2", Run("tensor", 2), "--tp 4", Run("tensor", 4, "tp=4")),
    ("DP 2 x TP 2", Run("tensor", 4), "--tp 4", Run("tensor", 8, "tp=4")),
    ("DP 2 x TP 2", Run("tensor", 4), "--dp 4 --ranks-per-host 1", Run("tensor", 8)),
    ("DP 2 x TP 2, on 2 hosts", Run("tensor", 4, "", 2), "--dp 4", Run("tensor", 8, "", 2)),
    ("1F1B, 4 stages, heavy head", Run("pipeline", 4, _HEAD), "--pp 8", Run("pipeline", 8, _HEAD)),
    (
        "1F1B, 4 stages, heavy head",
        Run("pipeline", 4, _HEAD),
        "--micro-batches 16",
        Run("pipeline", 4, f"{_HEAD} micro_batches=16"),
    ),
    (
        "GPipe, 2 stages, 4 micro-batches",
        Run("pipeline", 2, "gpipe=1 micro_batches=4"),
        "--pp 4 --micro-batches 12",
        Run("pipeline", 4, "gpipe=1 micro_batches=12"),
    ),
    ("1F1B, PP 2 x DP 2", _REPLICATED, "--dp 4", Run("replicated_pipeline", 8)),
    ("1F1B, PP 2 x DP 2", _REPLICATED, "--pp 4", Run("replicated_pipeline", 8, "stages=4")),
)


def trial(folder: Path, title: str, recorded: Run, flags: str, again: Run) -> tuple[float, bool]:
    """Prints a row of the table. Gives the error, and whether the truth is inside the range."""
    given = [str(Run("reference", 2).output(folder)) if flag == "FILE" else flag for flag in flags.split()]
    traces, truth = recorded.recording(folder), again.step_ms(folder)
    command = [sys.executable, "-m", "commscope", "project", str(traces), *given, "--json", "-"]
    if (run := subprocess.run(command, capture_output=True, text=True)).returncode:
        print(f"| {title} | `{flags}` | refused: {run.stderr.strip()} |", flush=True)
        return float("inf"), False
    result = json.loads(run.stdout)
    step, low, high = (result["projections"][0][key] / 1e6 for key in ("step_ns", "low_ns", "high_ns"))
    error, inside = step / truth - 1, low <= truth <= high
    times = f"{result['recorded']['step_ns'] / 1e6:,.0f} | {step:,.0f} ({low:,.0f} to {high:,.0f}) | {truth:,.0f}"
    print(f"| {title} | `{flags}` | {times} | {error:+.1%}{'' if inside else ', outside'} |", flush=True)
    return abs(error), inside


if __name__ == "__main__":
    (kept := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    print("| Recording | Flags | Recorded, ms | Projected, ms | Run again, ms | Error |\n|---|---|---|---|---|---|")
    errors, insides = zip(*(trial(kept, *pair) for pair in PAIRS), strict=True)
    median = statistics.median(errors)
    answered = [error for error in errors if error != float("inf")]
    print(f"median error {median:.1%}, with refusals as misses; {len(PAIRS) - len(answered)} refused")
    print(f"of the {len(answered)} answered, {sum(insides)} are inside the range; worst {max(answered):.1%}")
    sys.exit(median > _MOST_MEDIAN_ERROR or sum(insides) < _LEAST_INSIDE * max(len(answered), _LEAST_PAIRS))
