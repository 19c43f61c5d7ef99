"""Monitor a real 3-rank DDP job that stalls, slows down, hangs and is started again. Needs PyTorch, root and iproute2.

python -m sample_traces.record_monitored [FOLDER]
"""

import argparse
import contextlib
import gzip
import json
import shutil
import tempfile
import time
from pathlib import Path

from benchmarks.hosts import hosts
from benchmarks.monitor_accuracy import MBIT_S, run_job, start_job
from commscope.monitoring.run import MonitoredRun, NoLogs
from commscope.steplog.layout import attempts_in

FAULTS = [
    {"rank": 1, "where": "loader", "first": 150, "last": 150, "size": 4},
    {"rank": 2, "where": "compute", "first": 330, "last": 599, "size": 0.8},
    {"rank": 1, "where": "function", "first": 720, "last": 720, "size": 1000},
]
OPTIONS = ["--steps=3", "--hang-after=15"]


def _hangs(run: MonitoredRun) -> bool:
    with contextlib.suppress(NoLogs):
        return any(own.kind == "hang" and not own.pending for own in run.refresh().incidents)
    return False


def record(folder: Path) -> None:
    for attempt in attempts_in(folder):
        shutil.rmtree(attempt)
    with hosts(3, MBIT_S) as made, tempfile.NamedTemporaryFile("w") as faults:
        print(json.dumps(FAULTS), file=faults, flush=True)
        ranks = start_job(made, folder, OPTIONS, ["ddp", "--steps=1000", f"--faults={faults.name}"])
        run = MonitoredRun(str(folder))
        while not _hangs(run):
            time.sleep(2)
        for rank in ranks:
            rank.terminate()
        for rank in ranks:
            rank.wait()
        run_job(made, folder, [*OPTIONS, "--capture-every=0"], ["ddp", "--steps=300"])
    for path in folder.glob("*/*.evidence.json"):  # to keep the repository small
        path.with_suffix(".json.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))
        path.unlink()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent / "monitored_3rank")
    record(parser.parse_args().folder)
