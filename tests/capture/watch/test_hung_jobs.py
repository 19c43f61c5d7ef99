"""Real gloo jobs with a fault planted in step 14, long after the recorded steps."""

import json
import os
import re
import signal
import subprocess
import sys
from signal import SIGKILL, SIGTERM

import pytest

from tests.capture.jobs import FAULTY_JOB, LOOPBACK, free_port, names, spans, steps
from tests.command import commscope
from tests.parsers.logs.logfiles import analyze, waits

EVIDENCE = [f"traces/rank{rank}.evidence.json" for rank in range(3)]


def statuses(processes):
    return [process.status for process in processes]


def test_a_rank_stuck_in_a_function_is_named_with_it_while_the_job_hangs_and_after(jobs, tmp_path):
    seen = []

    def look_then_terminate():
        jobs.wait_for("reached", *EVIDENCE)
        seen.append(analyze(tmp_path / "traces"))
        jobs.signal(SIGTERM, 0, 2, 1)

    assert statuses(jobs.faulty("stuck", ranks=3, meanwhile=look_then_terminate)) == [-SIGTERM] * 3
    for result in (*seen, analyze(tmp_path / "traces")):
        hang = result.hang
        assert (hang.suspects, hang.op, hang.step, waits(result)) == ([1], "all_reduce", 14, {0: [1], 2: [1]})
        assert hang.function.startswith("load_batch (faulty_job.py:") and hang.function in hang.message
        assert ("may yet go on" in hang.message) == (result in seen)

    markdown = commscope("explain", tmp_path / "traces", "--markdown", "-").stdout
    assert markdown.startswith("# Postmortem of a hung") and "| 0, 2 | 1 | all_reduce" in markdown
    assert "## Stack of rank 1, innermost first\n\n- load_batch" in markdown
    assert not re.search(r'"/\w+/', (tmp_path / EVIDENCE[1]).read_text())


def terminate_once_stalled(jobs):
    jobs.wait_for(*EVIDENCE[:2])
    jobs.signal(SIGTERM, 0, 1)


def test_a_hang_before_the_optimizer_is_made_is_named(jobs, tmp_path):
    jobs.faulty("tokenizer", record={"hang_after": 1}, meanwhile=lambda: terminate_once_stalled(jobs))
    hang = analyze(tmp_path / "traces").hang
    assert (hang.suspects, hang.op, hang.step) == ([1], "all_gather", 0) and "load_tokenizer" in hang.function


def test_a_rank_that_skips_a_collective_is_named_with_no_majority_to_go_by(jobs, tmp_path):
    jobs.faulty("skips", meanwhile=lambda: terminate_once_stalled(jobs))
    hang = analyze(tmp_path / "traces").hang
    assert hang.suspects == [1] and "skipped the all_gather" in hang.message


def test_a_skip_among_like_calls_hangs_only_at_the_end_and_is_traced_to_its_step(jobs, tmp_path):
    jobs.faulty("skips_one_of_two", "--rank=0")
    hang = analyze(tmp_path / "traces").hang
    assert hang.suspects == [0] and "skipped a collective of group 0 in step 14" in hang.message


def test_a_rank_that_raises_is_named_and_its_victim_is_not(jobs, tmp_path):
    assert statuses(jobs.faulty("raises")) == [1, 1]
    hang = analyze(tmp_path / "traces").hang
    assert hang.suspects == [1] and "ValueError: the batch is empty" in hang.message and "load_batch" in hang.function
    assert [(stack.ranks, stack.state) for stack in hang.stacks] == [([1], "raised"), ([0], "lost_peer")]


def test_a_rank_that_raises_and_then_hangs_in_its_clean_up_is_named(jobs, tmp_path):
    jobs.faulty("raises_into_barrier", meanwhile=lambda: terminate_once_stalled(jobs))
    hang = analyze(tmp_path / "traces").hang
    assert hang.suspects == [1] and "ValueError" in hang.message


def test_a_rank_killed_under_torchrun_is_named_in_the_summary(torch, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    job = [*torchrun, f"--master-port={free_port()}", FAULTY_JOB, "killed"]
    record = [sys.executable, "-m", "commscope", "record", "--out", "traces", "--"]
    run = subprocess.run([*record, *job], cwd=tmp_path, env=os.environ | LOOPBACK, capture_output=True, text=True)
    assert run.returncode == 1 and "Rank 1 vanished" in " ".join(run.stdout.split())
    explained = json.loads(commscope("explain", tmp_path / "traces", "--json", "-").stdout)
    assert explained["hang"]["suspects"] == [1]


def test_with_profile_a_killed_rank_is_named_by_its_trace_having_no_evidence_beside_it(jobs, tmp_path):
    assert statuses(jobs.faulty("killed", "--profile")) == [1, -SIGKILL]
    result = analyze(tmp_path / "traces")
    assert (result.hang.suspects, waits(result)) == ([1], {0: [1]})


def test_a_crash_in_native_code_is_named_with_its_function(jobs, tmp_path):
    assert statuses(jobs.faulty("crashes")) == [1, -signal.SIGSEGV]
    hang = analyze(tmp_path / "traces").hang
    assert hang.suspects == [1] and "Segmentation fault" in hang.message and "load_batch" in hang.function


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's timers")
def test_a_rank_that_never_lets_go_of_the_gil_is_named_with_its_function(jobs, tmp_path):
    def kill():
        jobs.wait_for("reached", EVIDENCE[0])
        jobs.wait_until(lambda: "load_batch" in (tmp_path / "scratch/rank1.stacks").read_text())
        jobs.signal(SIGKILL, 1)

    jobs.faulty("holds_gil", record={"hang_after": 1}, meanwhile=kill)
    hang = analyze(tmp_path / "traces").hang
    assert hang.suspects == [1] and "load_batch" in hang.function and "GIL" in hang.message


def test_sigterm_saves_the_open_window_and_a_job_that_was_on_time_has_not_hung(jobs, tmp_path):
    def terminate():
        jobs.wait_for("reached")
        jobs.signal(SIGTERM, 0, 1)

    processes = jobs.faulty("stuck", "--step=8", record={"hang_after": 90}, meanwhile=terminate)
    assert statuses(processes) == [-SIGTERM] * 2
    assert steps(tmp_path / "traces/rank1.steps5-7.pt.trace.json.gz") == [5, 6, 7]
    evidence = [json.loads((tmp_path / name).read_text()) for name in EVIDENCE[:2]]
    assert [own["commscope"]["event"] for own in evidence] == ["terminated"] * 2
    assert analyze(*(tmp_path / name for name in EVIDENCE[:2])).hang is None


def test_a_stall_that_passes_leaves_no_evidence(jobs, tmp_path):
    def let_it_go_on():
        jobs.wait_for(*EVIDENCE[:2])
        (tmp_path / "go_on").touch()

    assert statuses(jobs.faulty("pause", "--step=3", record={"hang_after": 0.5}, meanwhile=let_it_go_on)) == [0, 0]
    left = [name for name in names(tmp_path / "traces") if not name.endswith(".unprofiled.json")]
    assert left == [f"rank{rank}.steps5-9.pt.trace.json.gz" for rank in range(2)]


def test_a_slow_checkpoint_is_marked_and_its_function_is_named(jobs, tmp_path):
    jobs.faulty("checkpoint", "--step=7")
    trace = tmp_path / "traces/rank1.steps5-9.pt.trace.json.gz"
    (mark,), step = spans(trace, "checkpoint save"), spans(trace, "ProfilerStep#7")[0]
    upload = next(span for span in spans(trace, "faulty_job.py(") if span["name"].endswith(": upload"))
    assert mark["tid"] == upload["tid"] == step["tid"]
    assert step["ts"] < mark["ts"] < upload["ts"] < upload["ts"] + upload["dur"] < step["ts"] + step["dur"]
    postmortem = analyze(tmp_path / "traces").postmortems[0]
    assert (postmortem.step, postmortem.culprit.rank) == (7, 1)
    assert any(item.name.endswith(": save_checkpoint") for item in postmortem.culprit.evidence)
