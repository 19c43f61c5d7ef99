"""Remake the simulated Ascend profile: python -m sample_traces.make_ascend

The simulator's run is written as torch_npu's text export at Level1 lays it out. No Ascend device made these files.
"""

import gzip
import json
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from .simulator import Job, SlowDevice, simulate
from .simulator.run import Run

JOB = Job(
    tp=2,
    dp=2,
    ep=2,
    layers=2,
    steps=6,
    layer_ns=10_000_000,
    optimizer_ns=3_000_000,
    intra_host_gb_s=20.0,
    faults=(SlowDevice(2, 1.25),),
)
Row = dict[str, Any]

_PYTHON, _HARDWARE, _HCCL = 4000, 4001, 4002
_LAUNCH_LEAD_NS = 20_000
_TYPES = {"all_reduce": "allReduce", "all_to_all": "alltoallv"}
_KERNELS = {  # by a word of the simulator's name
    "flash_fwd": ("aclnnFlashAttentionScore_FlashAttentionScore_FlashAttentionScore", "MIX_AIC"),
    "flash_bwd": ("aclnnFlashAttentionScoreGrad_FlashAttentionScoreGrad_FlashAttentionScoreGrad", "MIX_AIC"),
    "Grouped": ("aclnnGroupedMatmul_GroupedMatmul_GroupedMatmul", "AI_CORE"),
    "gemm": ("aclnnMatmul_MatMulCommon_MatMulV2", "AI_CORE"),
    "TopK": ("aclnnTopk_TopkV2_TopKV2", "MIX_AIV"),
    "Adam": ("aclnnApplyAdamW_ApplyAdamW_ApplyAdamW", "AI_VECTOR_CORE"),
    "Memcpy": ("MEMCPY_ASYNC", "PCIE_DMA_SQE"),
    "": ("aclnnIndexSelect_GatherV2AiCore_GatherV2", "AI_VECTOR_CORE"),
}


def _group_id(name: str) -> str:
    high = low = 0
    for character in name:
        high, low = (29 * high + ord(character)) % 2**32, (131 * low + ord(character)) % 2**32
    return str(high * 2**32 + low)


def _us(ns: int) -> str:
    return f"{ns // 1000}.{ns % 1000:03}"


class _Rank:
    def __init__(self, run: Run, rank: int) -> None:
        self.rank, self.run = rank, run
        self.rows = [row for row in run.table().to_pylist() if row["rank"] == rank and row["kind"] != "host"]
        self.names = {group: f"group_name_{number}" for number, group in enumerate(run.groups, 1)}
        self.own = [group for group, members in run.groups.items() if rank in members]
        self.operations = [row for row in self.rows if row["kind"] == "comm"]
        counts: Counter[str] = Counter()
        for row in self.operations:
            row["id"] = _group_id(self.names[row["group"]])
            row["name"] = f"hcom_{_TYPES[row['op']]}__{row['id'][-3:]}_{counts[row['id']]}_1"
            counts[row["id"]] += 1

    def metadata(self) -> Row:
        groups = {
            self.names[group]: {
                "group_name": group.partition("-")[0].replace("world", "default_group"),
                "group_rank": self.run.groups[group].index(self.rank),
                "global_ranks": self.run.groups[group],
            }
            for group in self.own
        }
        world = {"rank": self.rank, "world_size": self.run.world_size}
        return {"distributed_args": world, "parallel_group_info": groups}

    def timeline(self) -> list[Row]:
        events, threads = [], {(_PYTHON, 1): "Thread 1"}

        def span(pid: int, tid: int, name: str, start_ns: int, duration_ns: int, **more: Any) -> None:
            times = {"ts": _us(start_ns), "dur": duration_ns / 1000}
            events.append({"ph": "X", "name": name, "pid": pid, "tid": tid, **times, **more})

        begin_ns = min(row["start_ns"] for row in self.rows) - _LAUNCH_LEAD_NS
        for step in sorted({row["step"] for row in self.rows}):
            rows = [row for row in self.rows if row["step"] == step]
            end_ns = max(row["start_ns"] + row["duration_ns"] for row in rows)
            span(_PYTHON, 1, f"ProfilerStep#{step}", begin_ns, end_ns - begin_ns, cat="cpu_op")
            for row in rows:
                times, stream = (row["start_ns"], row["duration_ns"]), row["stream"]
                threads[_HARDWARE, stream] = f"Stream {stream}"
                if row["kind"] == "comm":
                    pid, name = _HCCL, row["name"]
                    threads[pid, stream] = f"Group {self.names[row['group']]} Communication"
                    args = {"count": row["bytes"] // 2, "data_type": "BFP16", "alg_type": "MESH-RING"}
                    span(_HARDWARE, stream, "Notify Wait", *times, args={"Task Type": "Notify Wait"})
                else:
                    name, core = next(kernel for word, kernel in _KERNELS.items() if word in row["name"])
                    pid, args = _HARDWARE, {"Task Type": core}
                    if row["kind"] == "copy":
                        args |= {"size(B)": row["bytes"], "operation": "host to device"}
                span(pid, stream, name, *times, args=args)
                flow = {"name": "torch_to_npu", "cat": "async_npu", "id": len(events)}
                launch_ns = max(row["start_ns"] - _LAUNCH_LEAD_NS, begin_ns)
                events.append({"ph": "s", "pid": _PYTHON, "tid": 1, "ts": _us(launch_ns), **flow})
                events.append({"ph": "f", "pid": pid, "tid": stream, "ts": _us(row["start_ns"]), **flow})
            begin_ns = end_ns
        for pid, name in ((_PYTHON, "Python"), (_HARDWARE, "Ascend Hardware"), (_HCCL, "Communication")):
            events.append({"ph": "M", "name": "process_name", "pid": pid, "tid": 0, "args": {"name": name}})
        for (pid, tid), name in threads.items():
            events.append({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": name}})
        return events

    def communication(self) -> Row:
        steps: Row = defaultdict(lambda: {"p2p": {}, "collective": {}})
        for row in self.operations:
            times = {"Start Timestamp(us)": row["start_ns"] / 1000, "Elapse Time(ms)": row["duration_ns"] / 1e6}
            steps[f"step{row['step']}"]["collective"][f"{row['name']}@{row['id']}"] = {"Communication Time Info": times}
        return steps

    def matrix(self) -> Row:
        """Every group has two members, so each operation has one link."""
        steps: Row = defaultdict(lambda: {"p2p": {}, "collective": {}})
        for row in self.operations:
            own = self.run.groups[row["group"]].index(self.rank)
            empty = {"Transport Type": "HCCS", "Transit Size(MB)": 0, "Transit Time(ms)": 0}
            key = f"{_TYPES[row['op']].lower()}-total@{row['id']}"
            link = steps[f"step{row['step']}"]["collective"].setdefault(key, {}).setdefault(f"{own}-{1 - own}", empty)
            link["Transit Size(MB)"] += row["bytes"] / 1e6
            link["Transit Time(ms)"] += row["bytes"] / JOB.intra_host_gb_s / 1e6
        return steps


def make_profile(folder: Path) -> None:
    run = simulate(JOB)
    for rank in range(run.world_size):
        own, root = _Rank(run, rank), folder / f"rank{rank}_ascend_pt"
        output = root / "ASCEND_PROFILER_OUTPUT"
        output.mkdir(parents=True, exist_ok=True)
        info = {"config": {"experimental_config": {"_profiler_level": "Level1"}}, "rank_id": rank}
        (root / f"profiler_info_{rank}.json").write_text(json.dumps(info))
        (root / "profiler_metadata.json").write_text(json.dumps(own.metadata()))
        (output / "trace_view.json.gz").write_bytes(gzip.compress(json.dumps(own.timeline()).encode(), mtime=0))
        (output / "communication.json").write_text(json.dumps(own.communication()))
        (output / "communication_matrix.json").write_text(json.dumps(own.matrix()))


if __name__ == "__main__":
    make_profile(Path(__file__).parent / "ascend_simulated")
