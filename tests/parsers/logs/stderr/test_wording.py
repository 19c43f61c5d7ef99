"""Hangs in other words than the watchdog's timeout, and errors in words that we do not know."""

import json
import shutil

import pytest

from commscope.base.errors import CommscopeError
from tests.command import commscope
from tests.parsers.logs.logfiles import analyze, codes, hccl_init, nccl, plog, waits, watchdog, write
from tests.parsers.logs.stderr.test_watchdog_lines import DEFAULT, hang_of, inits, signal, timeouts


def logged(rank, source, words, level="E"):
    return f"[rank{rank}]:[{level}307 11:10:00.091834500 {source}.cpp:130] {words}\n"


def nccl2(rank, words="Operation timed out after 600010 ms", name="0", seat=None):
    return logged(rank, "WorkNCCL", f"[TC][rank={rank if seat is None else seat}][name={name}] {words}")


def stuck(rank, words="ProcessGroupNCCL's watchdog got stuck for 480 seconds without making progress"):
    return logged(rank, "ProcessGroupNCCL", f"[{DEFAULT} Rank {rank}] {words}")


@pytest.mark.parametrize(
    "words", ["Operation timed out after 600010 ms", "Aborting process due to timeout - collective operation timed out"]
)
def test_nccl2_names_no_call_so_its_suspect_comes_with_a_doubt(tmp_path, words):
    hang = hang_of(tmp_path, inits(4), *(nccl2(rank, words) for rank in (0, 1, 3)))
    assert (hang.suspects, hang.op) == ([2], None) and "do not name the call" in hang.message


def test_nccl2_in_a_subgroup_accuses_no_outsider(tmp_path):
    result = analyze(write(tmp_path / "a.log", inits(4), *(nccl2(r, name="5", seat=r - 1) for r in (1, 2, 3))))
    assert (result.hang.suspects, result.hang.group, list(waits(result))) == ([], "PG 5", [1, 2, 3])


@pytest.mark.parametrize(
    "line",
    [
        nccl2(1),
        "E0307 11:10:00.091834 4101 TorchCommNCCLUtils.cpp:9] [TC] Aborting process due to timeout on rank 1 - x\n",
        "[rank1]: torch.distributed.DistBackendError: Watchdog caught collective operation timeout: "
        "NCCL operation timed out\n",
        watchdog(1).replace("NCCL", "XCCL"),
        "[rank1]: RuntimeError: [../third_party/gloo/gloo/transport/tcp/unbound_buffer.cc:81] Timed out waiting 9ms\n",
    ],
)
@pytest.mark.parametrize("steps", [0, 4000], ids=["alone", "after much else"])
def test_one_timeout_is_a_hang(tmp_path, line, steps):
    result = analyze(write(tmp_path / "a.log", "step 1 loss 2.5\n" * steps, line).parent)
    assert result.verdict.startswith("Timed out") and (waits(result), result.hang.suspects) == ({1: []}, [])


@pytest.mark.parametrize(
    "words",
    [
        "ProcessGroupNCCL's watchdog got stuck for 480 seconds",
        "Heartbeat monitor timed out! Process will be terminated after dumping debug info.",
        "Terminating the process after attempting to dump debug info, due to ProcessGroupNCCL watchdog hang.",
    ],
)
def test_a_stuck_watchdog_is_a_hang_but_no_timeout_in_a_call(tmp_path, words):
    hang = hang_of(tmp_path, *(stuck(rank, words) for rank in (0, 1, 3)))
    assert (hang.suspects, hang.waits) == ([], []) and "watchdog got stuck on ranks 0, 1, 3" in hang.message


def test_the_one_rank_whose_watchdog_got_stuck_while_the_others_timed_out(tmp_path):
    result = analyze(write(tmp_path / "a.log", inits(4), timeouts([0, 1, 3]), stuck(2), stuck(2, "preparing to dump")))
    assert result.hang.suspects == [2] and "unknown_error" not in codes(result)


def test_a_watchdog_that_recovered(tmp_path):
    recovered = logged(0, "HeartbeatMonitor", "Watchdog recovered, not terminating the process.", "I")
    assert hang_of(tmp_path, inits(2), stuck(0), recovered) is None


def test_lines_around_a_dump_signal_are_no_errors_of_their_own(tmp_path):
    lines = stuck(3, "Observed flight recorder dump signal"), signal(3, 2, 2), stuck(3, "preparing to dump")
    result = analyze(write(tmp_path / "a.log", inits(4), timeouts(range(3)), *lines))
    assert result.hang.suspects == [3] and "unknown_error" not in codes(result)


def test_a_dump_signal_from_a_rank_whose_log_is_missing_is_no_healthy_job(tmp_path):
    result = analyze(write(tmp_path / "a.log", inits(4), signal(3, 2, 2, "another rank")))
    assert result.hang is None and "may have failed" in result.verdict


NOVEL = [
    logged(1, "ProcessGroupNCCL", "novel"),
    logged(1, "socket", "[c10d] novel", "F"),
    nccl2(1, "novel"),
    "[E ProcessGroupGloo.cpp:137] novel\n",
    "[rank1]: torch.distributed.DistNetworkError: novel\n",
    "RuntimeError: DeepEP error: novel\n",
    "DeepEP timeout for novel receivers, rank 1\n",
    "  what():  [enforce fail at /third_party/gloo/gloo/transport/tcp/pair.cc:456] novel\n",
    "ERROR 03-07 11:10:00 [worker.py:12] NCCL is novel\n",
    "EI0005: novel arguments\n",
    "NCCL version 2 NCCL WARN novel\n",
    nccl(1, "novel").replace("NCCL INFO", "misc/socket.cc:49 (socketWait) NCCL WARN"),
    plog(1, "Task from HCCL run failed. novel", level="ERROR"),
    plog(1, "novel Heartbeat Lost Occurred", level="ERROR"),
    "[ERROR] HCCL pid=1 a novel header\n",
]


@pytest.mark.parametrize("line", NOVEL)
def test_an_error_that_we_do_not_understand_leads_the_verdict(tmp_path, line):
    start = hccl_init(0, 0, 2) + hccl_init(1, 1, 2) if "HCCL" in line else inits(2)
    result = analyze(write(tmp_path / "a.log", start, line))
    [note] = [note for note in result.notes if note.code == "unknown_error"]
    assert result.hang is None and "may have failed" in result.verdict and "novel" in note.message


@pytest.mark.parametrize("line", NOVEL)
def test_alone_such_an_error_is_still_quoted(tmp_path, line):
    try:
        said = " ".join(note.message for note in analyze(write(tmp_path / "a.log", line).parent).notes)
    except CommscopeError as error:
        said = str(error)
    assert "novel" in said


@pytest.mark.parametrize("line", [NOVEL[0], NOVEL[3], NOVEL[12]], ids=["of a rank", "of none", "of HCCL"])
def test_beside_traces_it_keeps_a_gate_from_passing(tmp_path, samples, line):
    run = shutil.copytree(samples / "gloo_4rank", tmp_path / "run")
    gate = ["gate", str(run), "--max-exposed-fraction", "100%", "--json", "-"]
    write(run / "stderr.log", line)
    said = commscope(*gate, cwd=tmp_path).stdout
    assert json.loads(said)["verdict"] == "inconclusive" and "has an error in its logs" in said
    assert "may have failed" in analyze(run).verdict


@pytest.mark.parametrize(
    "line",
    [
        logged(1, "ProcessGroupNCCL", "WARNING: destroy_process_group() was not called", "W"),
        logged(1, "ProcessGroupNCCL", "TORCH_NCCL_ASYNC_ERROR_HANDLING: 3, TIMEOUT(ms): 600000", "I"),
        logged(1, "kineto_shim", "something else"),
        nccl(1, "NET/Plugin: dlopen Error: libnccl-net.so not found"),
        "train.py --log-level ERROR --backend nccl\n",
        "Namespace(log_level='ERROR', backend='gloo')\n",
        "ERROR: could not upload the metrics\n",
    ],
)
def test_what_is_no_error_of_a_communication_library(tmp_path, line):
    result = analyze(write(tmp_path / "a.log", inits(2), line))
    assert result.hang is None and "unknown_error" not in codes(result)
