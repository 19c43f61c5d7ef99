import os
import subprocess
import sys

import pytest

from tests.parsers.logs.logfiles import analyze, codes, hccl_init, nccl_init, waits, write
from tests.parsers.logs.stderr.test_watchdog_lines import hang_of, inits, timeouts


def absent(rank, who):
    return f"[rank{rank}]: RuntimeError: [Rank 0]: {who} failed to pass monitoredBarrier in 60000 ms\n"


def reached(rank, seat=None):
    return f"[rank{rank}]: RuntimeError: Rank {rank if seat is None else seat} successfully reached monitoredBarrier\n"


def differs(rank, length, other, seat=None):
    call = f"CollectiveFingerPrint(SequenceNumber=1, OpType=ALLREDUCE, TensorShape=[{length}], TensorDtypes=Float)"
    return (
        f"[rank{rank}]: RuntimeError: Detected mismatch between collectives on ranks. "
        f"Rank {rank if seat is None else seat} is running collective: {call}, "
        f"but Rank {other} is running collective: CollectiveFingerPrint(SequenceNumber=0OpType=REDUCE).\n"
    )


@pytest.mark.parametrize(
    ("lines", "suspects", "assumed"),
    [
        ([absent(0, "Ranks 1, 2"), reached(3)], [1, 2], False),
        ([absent(0, "Rank 2")], [2], True),
        ([inits(3), absent(0, "Rank 2"), reached(1)], [2], False),
        ([absent(4, "Rank 1"), reached(6, 2)], [5], False),
        ([absent(0, "Rank 1"), reached(4, 2)], [], False),
        ([absent(0, "Rank 1"), reached(4, 2), reached(2, 1)], [2], False),
        ([absent(4, "Rank 1")], [], False),
        ([absent(0, "Rank 1"), absent(1, "Rank 1")], [], False),
        ([inits(4), nccl_init(0, 2, 0, "0xb0", "commId 0x9"), absent(0, "Rank 1")], [], False),
        ([inits(3), reached(1), reached(2)], [0], False),
    ],
    ids=[
        *("between two members", "rank 0 alone", "the job's last rank", "a later group", "every second rank"),
        *("it came late", "a group of unknown ranks", "two groups", "a job with subgroups", "rank 0 is missing"),
    ],
)
def test_a_monitored_barrier_counts_within_its_group(tmp_path, lines, suspects, assumed):
    result = analyze(write(tmp_path / "a.log", *lines))
    assert (result.hang.suspects, result.hang.op) == (suspects, "barrier")
    assert ("rank_guessed" in codes(result), "consecutive" in result.verdict) == (assumed, assumed)


def test_a_barrier_from_before_pytorch_prefixed_its_lines(tmp_path):
    result = analyze(write(tmp_path / "a.log", absent(0, "Rank 1")[9:], reached(2)[9:]))
    assert result.hang.suspects == [1] and "rank_guessed" in codes(result)


def test_a_rank_that_missed_the_barrier_because_it_waited_elsewhere(tmp_path):
    assert 2 not in hang_of(tmp_path, inits(4), timeouts([2]), absent(0, "Rank 2"), reached(1), reached(3)).suspects


def test_a_barriers_lines_join_the_hccl_logs_beside_them(tmp_path):
    write(tmp_path / "plog.log", *(hccl_init(rank, rank, 3) for rank in range(3)))
    write(tmp_path / "stderr.log", absent(0, "Rank 1"), reached(2))
    result = analyze(tmp_path)
    assert (result.run.formats, result.hang.suspects, waits(result)) == (["hccl_log"], [1], {0: [1], 2: [0]})


@pytest.mark.parametrize(
    ("lines", "suspects"),
    [
        ([differs(0, 8, 2), differs(1, 8, 2), differs(3, 8, 2)], [2]),
        ([differs(0, 8, 1), differs(1, 9, 0)], []),
        ([differs(0, 8, 2)], []),
        ([inits(8), differs(0, 8, 2), differs(1, 8, 2), differs(2, 9, 0)], []),
        ([differs(r, 8 + r % 3 // 2, 2 * (r % 3 < 2), seat=r % 3) for r in range(6)], []),
    ],
    ids=["the odd one was killed", "a pair", "one line", "a majority of the paste", "two groups"],
)
def test_fingerprints_need_a_majority_of_their_group(tmp_path, lines, suspects):
    hang = hang_of(tmp_path, *lines)
    assert (hang.suspects, hang.op) == (suspects, "all_reduce") and "REDUCE." not in " ".join(hang.evidence)


def test_the_first_wording_of_a_mismatch_names_no_other_rank(tmp_path):
    line = "RuntimeError: Detected mismatch between collectives on ranks. Rank {} is running inconsistent collective: "
    calls = (f"{line.format(r)}CollectiveFingerPrint(OpType=ALLREDUCE, TensorShape=[{8 + r % 2}]\n" for r in range(3))
    assert hang_of(tmp_path, *calls).suspects == [1]


JOB = """
import datetime, os, sys, time, torch, torch.distributed as dist

def meet(rank, fault, place, waits=True):
    open(f"{fault}/.{place}{rank}", "w").close()
    while waits and not all(os.path.exists(f"{fault}/.{place}{other}") for other in range(4)):
        time.sleep(0.01)

def run(rank, fault):
    os.dup2(os.open(f"{fault}/stderr.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    dist.set_debug_level(dist.DebugLevel.DETAIL if fault in ("shape", "call") else dist.DebugLevel.OFF)
    dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/{fault}/.store", rank=rank, world_size=4)
    group = dist.new_group([1, 2, 3])
    dist.barrier()
    meet(rank, fault, "start")
    if fault == "shape" and rank:
        dist.all_reduce(torch.ones(9 if rank == 2 else 8), group=group)
    elif fault == "call":
        dist.barrier() if rank == 2 else dist.all_reduce(torch.ones(8))
    elif fault == "barrier" and rank in (1, 3):
        dist.monitored_barrier(group, datetime.timedelta(seconds=3))
    elif fault == "exit" and rank != 2:
        dist.all_reduce(torch.ones(8))

for fault in sys.argv[1:]:
    os.mkdir(fault)
    for rank in range(4):
        if not os.fork():
            try:
                run(rank, fault)
            except RuntimeError:
                sys.excepthook(*sys.exc_info())
            if fault == "exit":
                with open(f"exit/trace_{rank}", "wb") as file:
                    file.write(torch._C._distributed_c10d._dump_fr_trace())
            # Only these exits make the peers fail. A barrier whose absent member has gone already names nobody.
            meet(rank, fault, "end", waits=fault != "exit" and (fault, rank) != ("barrier", 1))
            os._exit(0)
    for _ in range(4):
        os.wait()
"""


def test_real_gloo_jobs_with_a_fault_planted_in_rank_2(torch, tmp_path):
    faults = {"shape": "all_reduce", "call": "all_reduce", "barrier": "barrier", "exit": "all_reduce"}
    settings = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "TORCH_FR_BUFFER_SIZE": "100"}
    subprocess.run([sys.executable, "-c", JOB, *faults], cwd=tmp_path, env=os.environ | settings, timeout=120)
    hangs = {fault: analyze(tmp_path / fault).hang for fault in faults}
    assert {fault: (hang.suspects, hang.op) for fault, hang in hangs.items()} == {
        fault: ([2], op) for fault, op in faults.items()
    }
    assert analyze(tmp_path / "exit/stderr.log").hang.suspects == []  # only the dumps tell who was missing
