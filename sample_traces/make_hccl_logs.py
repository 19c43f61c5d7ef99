"""Writes hccl_logs_simulated/: the plog folders of an invented job, in HCCL's line formats.

Eight ranks on two hosts, TP 4 x DP 2, train for 6 steps. Rank 6 enqueues everything 4 ms late. Rank 3 stops before the
last step's tensor-parallel all-gather, so ranks 0 to 2 time out there, and the other host in the all-reduce after it.
"""

import random
import shutil
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from pathlib import Path

START = datetime(2025, 3, 7, 11, 40)
RANKS, PER_HOST, STEPS = 8, 4, 6
LATE_RANK, LATE_US, STOPPED_RANK = 6, 4000, 3
TIMEOUT_S = 1836
STEP = (  # axis, entry point, its fields up to the type
    ("tp", "AllGather", "sendCount[1048576], dataType[bfloat16]"),
    ("tp", "ReduceScatter", "recvCount[1048576], dataType[bfloat16], op[sum]"),
    ("dp", "AllReduce", "count[8388608], dataType[float32], op[sum]"),
    ("world", "AllReduce", "count[1], dataType[float32], op[sum]"),
)


def seat(axis: str, rank: int) -> tuple[str, int, int]:
    """The communicator's name and size, and the rank's number in it."""
    host, device = divmod(rank, PER_HOST)
    return {
        "world": ("group_name_0", RANKS, rank),
        "tp": (f"group_name_{1 + host}", PER_HOST, device),
        "dp": (f"group_name_{3 + device}", 2, host),
    }[axis]


def line(level: str, rank: int, microseconds: int, source: str, message: str) -> str:
    time, pid = START + timedelta(microseconds=microseconds), 4100 + rank % PER_HOST
    stamp = f"{time:%Y-%m-%d-%H:%M:%S}.{time.microsecond // 1000:03}.{time.microsecond % 1000:03}"
    return f"[{level}] HCCL({pid},python3):{stamp} [{source}] [{pid}]{message}\n"


def run_log(rank: int, jitter: Callable[[], int]) -> Iterator[str]:
    host, device = divmod(rank, PER_HOST)
    for index, axis in enumerate(("world", "tp", "dp")):
        name, size, local = seat(axis, rank)
        root = f"rootinfo: host ip[192.0.2.10] port[60000] nicDeploy[1] identifier[{name}]"
        entry = f"Entry-HcclCommInitRootInfoConfigInner:ranks[{size}], rank[{local}], {root}, deviceLogicId[{device}]"
        yield line("INFO", rank, index * 10**6 + jitter(), "op_base.cc:1292", entry)
        where = f"server[192.0.2.{10 + host}%eth0], logicDevId[{device}], phydevId[{device}]"
        agent = f"[HCCL_TRACE]SetupAgent rankNum[{size}], rank[{local}], rootInfo identifier[{name}], {where}"
        yield line("INFO", rank, index * 10**6 + 300_000 + jitter(), "topoinfo_detect.cc:506", agent)
    for step in range(STEPS - (rank == STOPPED_RANK)):
        for index, (axis, api, fields) in enumerate(STEP):
            name, _, local = seat(axis, rank)
            at = 10**7 + step * 400_000 + index * 50_000 + jitter() + LATE_US * (rank == LATE_RANK)
            entry = (
                f"Entry-Hccl{api}: tag[{api}_{name}], sendBuf[0x12c0c0013000], recvBuf[0x12c0c4013000], {fields}, "
                f"localRank[{local}], streamId[5],comm[0x331c9c{name[-1]}0], deviceLogicId[{device}]"
            )
            yield line("INFO", rank, at, "hccl_opbase_atrace_info.cc:56", entry)


def debug_log(rank: int) -> Iterator[str]:
    if rank < PER_HOST:
        axis, api, index, peer = "tp", "AllGather", 2 * STEPS - 1, (rank - 1) % PER_HOST
    else:
        axis, api, index, peer = "dp", "AllReduce", STEPS, 0
    name, size, local = seat(axis, rank)
    parts = (
        f"base information is streamID:[5], taskID[210], taskType[Notify Wait], tag[{api}_{name}], index[{index}], "
        "AlgType(level 0-1-2):[ring-ring-ring].",
        f"para information is notify id:[0x0000000000000050], stage:[ffffffff], remote rank:[{peer}].",
        f"groupRank information is group:[{name}], rankSize[{size}], rankId[{local}].",
    )
    for offset, part in enumerate(parts):
        message = f"[TaskExecStage][Timeout][Host]Task run failed, {part}"
        yield line("ERROR", rank, (12 + TIMEOUT_S) * 10**6 + 20 * offset, "task_exception_handler.cc:908", message)


def write(folder: Path) -> None:
    draws = random.Random(0)
    for rank in range(RANKS):
        logs = {"run": run_log(rank, lambda: draws.randrange(300))}
        if rank != STOPPED_RANK:
            logs["debug"] = debug_log(rank)
        for kind, lines in logs.items():
            name = f"plog-{4100 + rank % PER_HOST}_{START:%Y%m%d%H%M%S}000.log"
            path = Path(folder, f"host{rank // PER_HOST}", kind, "plog", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes("".join(lines).encode())


if __name__ == "__main__":
    target = Path(__file__).with_name("hccl_logs_simulated")
    shutil.rmtree(target, ignore_errors=True)
    write(target)
