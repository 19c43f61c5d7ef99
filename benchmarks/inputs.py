"""The inputs of the speed benchmark, made once into a folder."""

import gzip
import json
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from sample_traces.simulator import Job, SlowDevice, simulate

SLOW_RANK, DENSE_SLOW_RANK = 4321, 13
RECSYS = "torch/recsys_1of8/control.json.gz"
PYTHON_STACKS = "torch/rocm_ddp_resnet/resnet_act_checkpoint.json.gz"
SERVER_STACKS = "torch/vllm_b200_symm_mem/eager_trace.json.gz"
# The other jobs' traces of 3 MB or more, each with the copies that make about 280 MB.
OTHER_REAL = {
    "torch/ddp_collective_args/nccl_data.json.gz": 29,
    "torch/kineto_2021_no_comm/worker0.1623143089861.pt.trace.json.gz": 8,
    "torch/lightllm_decode_overlap/rank4.pt.trace.json.gz": 78,
    "torch/mtia_inference/mtia_inference_rank_0.json.gz": 58,
    "torch/nanogpt_hook_after/modded-nanogpt-hook-gpu-rank-00-chrome-trace.json.gz": 28,
    "torch/rocm_merged_all/merged_all_events.json.gz": 2,
}
ASCEND = "ascend/ddp_text_level1/rank0_ascend_pt/ASCEND_PROFILER_OUTPUT/trace_view.json"


@dataclass(frozen=True)
class Inputs:
    folder: Path
    shared: Path  # holds corpus/ and tools/

    def _once(self, name: str, make: Callable[[Path], object]) -> Path:
        path, scratch = self.folder / name, self.folder / f"unfinished-{name}"
        if not path.exists():
            make(scratch)
            scratch.rename(path)
        return path

    def source(self, name: str) -> Path:
        return self.shared / "corpus" / name

    def stretched(self, source: str, copies: int) -> Path:
        command = [sys.executable, self.shared / "tools/stretch_trace", self.source(source), str(copies)]
        name = f"{Path(source).parent.name}-{copies}.json"
        return self._once(name, lambda path: subprocess.run([*map(str, command), path], check=True))

    def gzipped(self, plain: Path) -> Path:
        def make(path: Path) -> None:
            with plain.open("rb") as source, gzip.open(path, "wb", compresslevel=6) as target:
                shutil.copyfileobj(source, target)

        return self._once(f"{plain.name}.gz", make)

    def minified(self, plain: Path) -> Path:
        def make(path: Path) -> None:
            path.write_text(json.dumps(json.loads(plain.read_bytes()), separators=(",", ":")))

        return self._once(f"minified-{plain.name}", make)

    def ascend(self, copies: int) -> Path:
        """A real timeline end to end, each copy a second later, with its own ids and step number."""
        strides = {b"ts": 10**6, b"id": 10**9, b"connection_id": 10**6, b"ProfilerStep": 1}
        numbers = re.compile(rb'("(ts|id|connection_id)": ?"?|(ProfilerStep)#)(\d+)')
        body = self.source(ASCEND).read_bytes().strip()[1:-1]

        def shifted(copy: int) -> bytes:
            return numbers.sub(lambda m: m[1] + b"%d" % (int(m[4]) + copy * strides[m[2] or m[3]]), body)

        return self._once(
            f"ascend-{copies}.json", lambda p: p.write_bytes(b"[%b]" % b",".join(map(shifted, range(copies))))
        )

    def real_dumps(self, ranks: int) -> Path:
        command = [sys.executable, "-m", "benchmarks.inputs_dumps", str(ranks)]
        return self._once(f"real-dumps-{ranks}", lambda path: subprocess.run([*command, path], check=True))

    def rank_files(self, ranks: int) -> Path:
        job = Job(tp=2, dp=ranks // 2, layers=8, steps=6, faults=(SlowDevice(77, 1.3),))
        return self._once(f"ranks-{ranks}", lambda path: simulate(job).write_kineto(path))

    def event_table(self, ranks: int) -> Path:
        """About 200 events a rank."""
        job = Job(
            tp=8, dp=ranks // 8, layers=2, steps=10, clock_spread_ns=50_000_000, faults=(SlowDevice(SLOW_RANK, 1.2),)
        )
        return self._once(f"table-{ranks}.parquet", lambda path: simulate(job).write_table(path))

    def _dense_job(self, name: str, flags: str) -> Path:
        command = [sys.executable, self.shared / "tools/dense_job", *f"{flags} --slow-rank {DENSE_SLOW_RANK}".split()]
        return self._once(name, lambda path: subprocess.run([*map(str, command), path], check=True))

    def dense(self, ranks: int, steps: int) -> Path:
        """A table for each rank, with about 1,060 communication events and 2,000 kernels a step."""
        flags = f"--tp 8 --pp 4 --dp {ranks // 32} --kernels 2 --steps {steps}"
        return self._dense_job(f"dense-{ranks}x{steps}", flags)

    def fully_dense(self) -> Path:
        """A table for each of 1,024 ranks, with 3 steps of 20,700 kernels."""
        return self._dense_job("fully-dense", "--tp 8 --pp 4 --dp 32")

    def dense_kineto(self) -> Path:
        """16 ranks and 3 steps, with as many communication events and 20,700 kernels a step."""
        return self._dense_job("dense-kineto", "--format kineto")
