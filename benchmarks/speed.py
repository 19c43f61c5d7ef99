"""Times the whole `commscope analyze` command beside its yardsticks, and checks its answers.

    python -m benchmarks.speed [--folder DIR] [--repeats N] [--no-peers] [ROW...]

It needs the corpus in ../shared, about 4 GB of disk, and for the peers, a package index.
"""

import argparse
import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.inputs import ASCEND, PYTHON_STACKS, RECSYS, SLOW_RANK, Inputs

ROOT = Path(__file__).resolve().parent.parent
PEERS = ("HolisticTraceAnalysis==0.5.0", "pandas<3", "pysimdjson")
JSON_LOAD = "import gzip, json, sys; p = sys.argv[1]; json.load((gzip.open if p.endswith('.gz') else open)(p, 'rb'))"
# The parse alone: the file is in memory, and the parser's buffers are warm.
SIMDJSON = (
    "import simdjson, sys, timeit; text = open(sys.argv[1], 'rb').read(); parser = simdjson.Parser();"
    "print(min(timeit.repeat(lambda: parser.parse(text) and None, number=1, repeat=4)))"
)
HTA = (
    "import io, sys; sys.stderr = io.StringIO(); from hta.trace_analysis import TraceAnalysis as T;"
    "t = T(trace_files={3: sys.argv[1]});"
    "t.get_comm_comp_overlap(visualize=False); t.get_temporal_breakdown(visualize=False)"
)
# A forked child's peak memory starts from its parent's, so a small process in between does the measuring.
MEASURE = (
    "import resource, subprocess, sys, time; t = time.perf_counter();"
    "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(time.perf_counter() - t, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)"
)


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mb: float  # of the largest process


@dataclass
class Bench:
    inputs: Inputs
    repeats: int
    peers: bool
    failures: int = 0

    def measure(self, label: str, *command: Any, repeats: int | None = None) -> Cost:
        """The fastest of several runs, each a fresh process."""
        arguments = [sys.executable, "-c", MEASURE, *map(str, command)]
        runs = [
            subprocess.check_output(arguments, cwd=self.inputs.folder).split() for _ in range(repeats or self.repeats)
        ]
        cost = Cost(min(float(run[0]) for run in runs), max(float(run[1]) for run in runs))
        print(f"  {label:44} {cost.seconds:7.2f} s {cost.peak_mb:7,.0f} MB", flush=True)
        return cost

    def analyze(self, path: Path) -> tuple[Cost, dict[str, Any]]:
        size = sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))
        cost = self.measure(f"{path.name} ({size / 1e6:,.0f} MB)", sys.executable, "-m", "commscope", "analyze", path)
        return cost, result_of(path)

    def check(self, claim: str, holds: bool) -> None:
        self.failures += not holds
        print(f"  {'ok  ' if holds else 'MISS'} {claim}", flush=True)

    def beside_json_load(self, path: Path, source: str, copies: int, least: int) -> Cost:
        cost, result = self.analyze(path)
        ratio = self.measure("json.load", sys.executable, "-c", JSON_LOAD, path).seconds / cost.seconds
        self.check(f"{ratio:.1f} times faster than json.load (at least {least})", ratio >= least)
        self.check_totals(result, source, copies)
        return cost

    def check_totals(self, result: dict[str, Any], source: str, copies: int) -> None:
        one = result_of(self.inputs.source(source))["summary"]
        same = all(result["summary"][key] == copies * one[key] for key in ("compute_ns", "comm_ns", "exposed_comm_ns"))
        self.check(f"totals are exactly {copies} times the source's", same)

    def check_culprit(self, result: dict[str, Any], rank: int) -> None:
        named = [culprit["rank"] for culprit in result["stragglers"]["culprits"]]
        self.check(f"culprits are {named} (planted: {rank})", named == [rank])

    def peer_python(self) -> Path:
        """In an environment of their own, since HolisticTraceAnalysis needs pandas 2."""
        python = self.inputs.folder / "peers/bin/python"
        if not python.exists():
            venv.create(python.parent.parent, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *PEERS], check=True, capture_output=True)
        return python


def result_of(path: Path) -> dict[str, Any]:
    result: dict[str, Any] = json.loads(
        subprocess.check_output([sys.executable, "-m", "commscope", "analyze", path, "--json", "-"])
    )
    return result


def one_trace(bench: Bench) -> None:
    plain = bench.inputs.stretched(RECSYS, 8)
    cost = bench.beside_json_load(plain, RECSYS, 8, least=4)
    packed = bench.beside_json_load(bench.inputs.gzipped(plain), RECSYS, 8, least=4)
    bench.check("largest process at most 300 MB", max(cost.peak_mb, packed.peak_mb) <= 300)
    if bench.peers:
        python = bench.peer_python()
        floor = float(subprocess.check_output([python, "-c", SIMDJSON, plain]))
        peer = bench.measure("HolisticTraceAnalysis", python, "-c", HTA, plain, repeats=1)
        print(f"       {cost.seconds / floor:.1f} times the {floor:.2f} s of simdjson's parse alone (goal: 3)")
        print(f"       {peer.seconds / cost.seconds:.0f} times faster than HolisticTraceAnalysis")
    large, result = bench.analyze(bench.inputs.stretched(RECSYS, 80))
    ratio = large.seconds / cost.seconds
    bench.check(
        f"ten times the trace: {ratio:.1f} times the time (at most 11), at most 1 GB",
        ratio <= 11 and large.peak_mb <= 1000,
    )
    bench.check_totals(result, RECSYS, 80)


def other_shapes(bench: Bench) -> None:
    bench.beside_json_load(bench.inputs.minified(bench.inputs.stretched(RECSYS, 8)), RECSYS, 8, least=3)
    bench.beside_json_load(bench.inputs.stretched(PYTHON_STACKS, 16), PYTHON_STACKS, 16, least=3)
    bench.beside_json_load(bench.inputs.ascend(128), ASCEND, 128, least=3)


def small_sample(bench: Bench) -> None:
    cost, result = bench.analyze(ROOT / "sample_traces/moe_8rank_simulated")
    ratio = cost.seconds / bench.measure("import pandas", sys.executable, "-c", "import pandas").seconds
    bench.check(f"{ratio:.1f} times the time of importing pandas (at most 2)", ratio <= 2)
    bench.check("eight ranks", len(result["ranks"]) == 8)


def many_files(bench: Bench) -> None:
    (few, _), (many, result) = (bench.analyze(bench.inputs.rank_files(ranks)) for ranks in (102, 1024))
    bench.check(
        f"{many.seconds / few.seconds:.1f} times the time of 102 files (at most 11)", many.seconds <= 11 * few.seconds
    )
    bench.check_culprit(result, 77)


def many_ranks(bench: Bench) -> None:
    (few, _), (many, result) = (bench.analyze(bench.inputs.event_table(ranks)) for ranks in (5000, 50_000))
    ratio = many.seconds / few.seconds
    bench.check(
        f"{ratio:.1f} times the time of 5,000 ranks (at most 12), at most 4 GB", ratio <= 12 and many.peak_mb <= 4000
    )
    bench.check_culprit(result, SLOW_RANK)


ROWS: dict[str, Callable[[Bench], None]] = {
    f.__name__: f for f in (one_trace, other_shapes, small_sample, many_files, many_ranks)
}


def main(argv: Sequence[str]) -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "commscope-benchmarks")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args(argv)
    options.folder.mkdir(parents=True, exist_ok=True)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    bench = Bench(Inputs(options.folder.resolve(), ROOT.parent / "shared"), options.repeats, not options.no_peers)
    for folder in ("commscope", "parsers", "reports"):  # as pip does on installing
        compileall.compile_dir(ROOT / folder, quiet=1)
    began = time.monotonic()
    for name in options.rows or ROWS:
        print(name)
        ROWS[name](bench)
    print(f"{bench.failures} missed, in {time.monotonic() - began:.0f} s")
    return not bench.failures


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
