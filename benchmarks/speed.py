"""Times the whole `commscope analyze` command beside its yardsticks, and checks its answers.

    python -m benchmarks.speed [--folder DIR] [--repeats N] [--no-peers] [--against CHECKOUT] [ROW...]

It needs the corpus in ../shared, about 10 GB of disk, PyTorch, minio on the PATH, and for the peers, a package index.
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
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.inputs import (
    ASCEND,
    DENSE_SLOW_RANK,
    OTHER_REAL,
    PYTHON_STACKS,
    RECSYS,
    SERVER_STACKS,
    SLOW_RANK,
    Inputs,
)
from benchmarks.inputs_readers import Answer, flight_recorder_dumps, perfetto_export
from benchmarks.s3_server import keep_clients_on_loopback, minio

ROOT = Path(__file__).resolve().parent.parent
PEERS = ("HolisticTraceAnalysis==0.5.0", "pandas<3", "pysimdjson")
JSON_LOAD = (
    "import gzip, json, sys\nfor p in sys.argv[1:]: json.load((gzip.open if p[-3:] == '.gz' else open)(p, 'rb'))"
)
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
UNPICKLE_ALL = (
    "from commscope.parsers.logs.flight_recorder import content; content.load_distinct = lambda _: None;"
    "from commscope.cli import main; main()"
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


@dataclass(frozen=True)
class Work:
    label: str
    command: Sequence[Any]


@dataclass
class Bench:
    inputs: Inputs
    repeats: int
    peers: bool
    against: Path | None
    failures: int = 0

    def once(self, command: Sequence[Any]) -> Cost:
        arguments = [sys.executable, "-c", MEASURE, *map(str, command)]
        return Cost(*map(float, subprocess.check_output(arguments, cwd=self.inputs.folder).split()))

    def paired(self, first: Work, second: Work, repeats: int | None = None) -> tuple[float, Cost, Cost]:
        """The median of the first's time over the second's. They take turns, since a machine's speed drifts."""
        pairs = [(self.once(first.command), self.once(second.command)) for _ in range(repeats or self.repeats)]
        costs = []
        for work, runs in zip((first, second), zip(*pairs, strict=True), strict=True):
            costs.append(cost := Cost(median(run.seconds for run in runs), max(run.peak_mb for run in runs)))
            print(f"  {work.label:44} {cost.seconds:7.2f} s {cost.peak_mb:7,.0f} MB", flush=True)
        return median(one.seconds / other.seconds for one, other in pairs), costs[0], costs[1]

    def analysis(self, path: Path, *flags: str) -> Work:
        size = sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))
        command = [sys.executable, "-m", "commscope", "analyze", path, "--json", self._saved(path), *flags]
        return Work(f"{path.name} ({size / 1e6:,.0f} MB)", [*command, "--html", "report.html"])

    def _saved(self, path: Path) -> Path:
        return self.inputs.folder / f"result-of-{path.name}.json"

    def result(self, path: Path) -> dict[str, Any]:
        """Of its last analysis."""
        result: dict[str, Any] = json.loads(self._saved(path).read_bytes())
        return result

    def check(self, claim: str, holds: bool) -> None:
        self.failures += not holds
        print(f"  {'ok  ' if holds else 'MISS'} {claim}", flush=True)

    def over_json_load(self, path: Path) -> tuple[float, Cost]:
        files = sorted(path.iterdir()) if path.is_dir() else [path]
        ratio, _, cost = self.paired(Work("json.load", [sys.executable, "-c", JSON_LOAD, *files]), self.analysis(path))
        return ratio, cost

    def beside_json_load(self, path: Path, least: int) -> Cost:
        ratio, cost = self.over_json_load(path)
        self.check(f"{ratio:.1f} times faster than json.load (at least {least})", ratio >= least)
        return cost

    def stretched(self, path: Path, source: str, copies: int, least: int) -> Cost:
        cost = self.beside_json_load(path, least)
        self.check_totals(path, source, copies)
        return cost

    def check_totals(self, path: Path, source: str, copies: int) -> None:
        self.once(self.analysis(self.inputs.source(source)).command)
        one, all_ = (self.result(each)["summary"] for each in (self.inputs.source(source), path))
        same = all(all_[key] == copies * one[key] for key in ("compute_ns", "comm_ns", "exposed_comm_ns"))
        self.check(f"totals are exactly {copies} times the source's", same)

    def check_culprit(self, path: Path, rank: int) -> None:
        named = [culprit["rank"] for culprit in self.result(path)["stragglers"]["culprits"]]
        self.check(f"culprits are {named} (planted: {rank})", named == [rank])

    def peer_python(self) -> Path:
        """In an environment of their own, since HolisticTraceAnalysis needs pandas 2."""
        python = self.inputs.folder / "peers/bin/python"
        if not python.exists():
            venv.create(python.parent.parent, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *PEERS], check=True, capture_output=True)
        return python


def one_trace(bench: Bench) -> None:
    plain = bench.inputs.stretched(RECSYS, 8)
    cost = bench.stretched(plain, RECSYS, 8, least=4)
    packed = bench.stretched(bench.inputs.gzipped(plain), RECSYS, 8, least=4)
    bench.check("largest process at most 300 MB", max(cost.peak_mb, packed.peak_mb) <= 300)
    if bench.peers:
        python = bench.peer_python()
        floor = float(subprocess.check_output([python, "-c", SIMDJSON, plain]))
        ratio, *_ = bench.paired(Work("HolisticTraceAnalysis", [python, "-c", HTA, plain]), bench.analysis(plain), 1)
        print(f"       {cost.seconds / floor:.1f} times the {floor:.2f} s of simdjson's parse alone (goal: 3)")
        print(f"       {ratio:.0f} times faster than HolisticTraceAnalysis")


def long_trace(bench: Bench) -> None:
    short, long = (bench.inputs.stretched(RECSYS, copies) for copies in (8, 80))
    ratio, cost, _ = bench.paired(bench.analysis(long), bench.analysis(short))
    bench.check(f"{ratio:.1f} times the time (at most 11), at most 1 GB", ratio <= 11 and cost.peak_mb <= 1000)
    bench.check_totals(long, RECSYS, 80)


def other_shapes(bench: Bench) -> None:
    bench.stretched(bench.inputs.minified(bench.inputs.stretched(RECSYS, 8)), RECSYS, 8, least=3)
    bench.stretched(bench.inputs.stretched(PYTHON_STACKS, 16), PYTHON_STACKS, 16, least=3)
    bench.stretched(bench.inputs.ascend(128), ASCEND, 128, least=3)


def server_stacks(bench: Bench) -> None:
    bench.stretched(bench.inputs.stretched(SERVER_STACKS, 20), SERVER_STACKS, 20, least=4)


def real_traces(bench: Bench) -> None:
    """For the range: it sets no goal."""
    ratios = []
    for source, copies in ({RECSYS: 8, PYTHON_STACKS: 16, SERVER_STACKS: 20} | OTHER_REAL).items():
        ratios.append(bench.over_json_load(bench.inputs.stretched(source, copies))[0])
        print(f"       {ratios[-1]:.1f} times faster than json.load")
    print(f"       from {min(ratios):.1f} to {max(ratios):.1f} times, with a median of {median(ratios):.1f}")


def small_sample(bench: Bench) -> None:
    sample = ROOT / "sample_traces/moe_8rank_simulated"
    ratio, *_ = bench.paired(bench.analysis(sample), Work("import pandas", [sys.executable, "-c", "import pandas"]))
    bench.check(f"{ratio:.1f} times the time of importing pandas (at most 2)", ratio <= 2)
    bench.check("eight ranks", len(bench.result(sample)["ranks"]) == 8)


def many_files(bench: Bench) -> None:
    many, few = (bench.inputs.rank_files(ranks) for ranks in (1024, 102))
    ratio, *_ = bench.paired(bench.analysis(many), bench.analysis(few))
    bench.check(f"{ratio:.1f} times the time of 102 files (at most 11)", ratio <= 11)
    bench.check_culprit(many, 77)


def many_ranks(bench: Bench) -> None:
    many, few = (bench.inputs.event_table(ranks) for ranks in (50_000, 5000))
    ratio, cost, _ = bench.paired(bench.analysis(many), bench.analysis(few))
    holds = ratio <= 12 and cost.peak_mb <= 4000
    bench.check(f"{ratio:.1f} times the time of 5,000 ranks (at most 12), at most 4 GB", holds)
    bench.check_culprit(many, SLOW_RANK)


def dense_steps(bench: Bench) -> None:
    long, short = (bench.inputs.dense(64, steps) for steps in (100, 10))
    ratio, more, less = bench.paired(bench.analysis(long), bench.analysis(short))
    bench.check(f"{ratio:.1f} times the time of 10 steps (at most 11)", ratio <= 11)
    bench.check(f"{more.peak_mb / less.peak_mb:.2f} times the memory (at most 1.5)", more.peak_mb <= 1.5 * less.peak_mb)
    for path in (long, short):
        bench.check_culprit(path, DENSE_SLOW_RANK)


def dense_ranks(bench: Bench) -> None:
    (many, few), events = (bench.inputs.dense(*size) for size in ((8192, 2), (1024, 10))), 8192 * 2 / (1024 * 10)
    ratio, more, less = bench.paired(bench.analysis(many), bench.analysis(few))
    bench.check("1,024 ranks in at most 2 GB", less.peak_mb <= 2000)
    bench.check("8,192 ranks in at most 6 GB", more.peak_mb <= 6000)
    bench.check(f"{ratio / events:.2f} times the time an event of 1,024 ranks (at most 1.2)", ratio / events <= 1.2)
    for path in (many, few):
        bench.check_culprit(path, DENSE_SLOW_RANK)


def dense_json(bench: Bench) -> None:
    bench.beside_json_load(path := bench.inputs.dense_kineto(), least=3)
    bench.check_culprit(path, DENSE_SLOW_RANK)


def readers(bench: Bench) -> None:
    makers: dict[str, Callable[[Path], Answer]] = {
        "export.pftrace": perfetto_export,
        "dumps": partial(flight_recorder_dumps, ranks=128),
        "json-dumps": partial(flight_recorder_dumps, ranks=128, as_json=True),
    }
    for name, make in makers.items():
        answer = make(path := bench.inputs.folder / name)
        now = bench.analysis(path, "--jobs", "1")
        if bench.against:
            before = Work("the older checkout", ["env", f"PYTHONPATH={bench.against.resolve()}", *now.command])
            ratio, *_ = bench.paired(before, now)
            bench.check(f"{ratio:.1f} times faster than the older checkout (at least 5)", ratio >= 5)
        else:
            print(f"  {now.label:44} {bench.once(now.command).seconds:7.2f} s")
        wrong = answer.wrong(bench.result(path))
        bench.check("; ".join(wrong) or "the planted rank is named", not wrong)


def real_dumps(bench: Bench) -> None:
    now = bench.analysis(path := bench.inputs.real_dumps(1000))
    whole = Work("with every entry unpickled", [sys.executable, "-c", UNPICKLE_ALL, *now.command[3:]])
    ratio, *_ = bench.paired(whole, now, 1)
    bench.check(f"{ratio:.1f} times faster for skipping repeated entries (at least 2)", ratio >= 2)
    bench.check("1,000 ranks", len(bench.result(path)["ranks"]) == 1000)


def in_s3(bench: Bench) -> None:
    import s3fs

    paths = (bench.inputs.dense_kineto(), bench.inputs.stretched(RECSYS, 80), bench.inputs.rank_files(1024))
    keep_clients_on_loopback()
    with tempfile.TemporaryDirectory(dir=bench.inputs.folder) as folder, minio("minio", Path(folder)):
        (store := s3fs.S3FileSystem()).mkdir("traces")
        for path in (bench.inputs.source("torch/nanogpt_8rank"), *paths):
            store.put(str(path), url := f"s3://traces/{path.name}", recursive=True, batch_size=4)
            local = bench.analysis(path)
            remote = Work(url, [url if word == path else word for word in local.command])
            ratio, *_ = bench.paired(remote, local)
            on_disk = bench.result(path)
            bench.once(remote.command)
            bench.check("the same result", bench.result(path) == on_disk)
            bench.check(f"{ratio:.2f} times the time on disk (at most 1.5)", ratio <= 1.5)


def queries(bench: Bench) -> None:
    sql = (
        "SELECT rank, (SELECT count(DISTINCT collective) FROM collectives) FROM"
        " (SELECT *, start_ns - lag(start_ns) OVER (PARTITION BY rank, stream ORDER BY start_ns) AS gap FROM events)"
        " WHERE kind = 'compute' AND gap > 0 GROUP BY rank"
        " ORDER BY sum(duration_ns) / median(sum(duration_ns)) OVER (PARTITION BY count(*)) DESC LIMIT 1"
    )
    rows = bench.inputs.folder / "rows.json"
    command = [sys.executable, "-m", "commscope", "query", bench.inputs.fully_dense(), "--sql", sql, "--json", rows]
    cost = bench.once(command)
    bench.check(f"{cost.seconds:.0f} s and {cost.peak_mb:,.0f} MB (at most 2 GB)", cost.peak_mb <= 2000)
    bench.check("the planted rank is found", json.loads(rows.read_bytes())["rows"][0]["rank"] == DENSE_SLOW_RANK)


ROWS: dict[str, Callable[[Bench], None]] = {
    row.__name__: row
    for row in (
        *(one_trace, long_trace, other_shapes, server_stacks, real_traces, small_sample, many_files, many_ranks),
        *(dense_steps, dense_ranks, dense_json, readers, real_dumps, in_s3, queries),
    )
}


def main(argv: Sequence[str]) -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "commscope-benchmarks")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--against", type=Path, help="an older checkout, for the readers to be compared with")
    options = parser.parse_args(argv)
    options.folder.mkdir(parents=True, exist_ok=True)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    bench = Bench(
        Inputs(options.folder.resolve(), ROOT.parent / "shared"), options.repeats, not options.no_peers, options.against
    )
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
