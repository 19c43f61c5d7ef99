"""Real jobs of several processes, with planted faults."""

import json
import os
import re
import socket
import sys

from commscope.base.labels import parse_labels
from tests.capture.jobs import DDP_JOB, LOOPBACK, free_port, names, read, spans, steps
from tests.command import analyze_json, commscope


def results(text):
    return sorted((json.loads(line) for line in text.splitlines() if line.startswith("{")), key=lambda row: row["rank"])


def windows(folder):
    return [name.split(".")[1] for name in names(folder)]


def test_record_names_the_late_rank_of_an_unedited_job_and_leaves_its_loss_alone(jobs, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    job = [*torchrun, f"--master-port={free_port()}", DDP_JOB, "--late", '[[1, null, 0.25, "start"]]']
    run = commscope("record", "--out", "traces", "--", *job, cwd=tmp_path, env={**os.environ, **LOOPBACK})
    assert run.returncode == 0, run.stderr
    assert "rank 1" in run.stdout

    traces = tmp_path / "traces"
    assert names(traces) == ["rank0.steps5-9.pt.trace.json.gz", "rank1.steps5-9.pt.trace.json.gz"]
    trace = read(traces / names(traces)[1])
    assert trace["host_name"] == socket.gethostname()
    assert (trace["distributedInfo"]["rank"], trace["distributedInfo"]["pg_config"][0]["ranks"]) == (1, [0, 1])
    assert all("sampled" in event["args"] for event in trace["traceEvents"] if event.get("cat") == "python_function")
    parameters = 32 * 64 + 64 + 64 + 1
    *earlier, _ = spans(traces / names(traces)[1], "gloo:")  # on a starved machine, the last may be left unfinished
    assert [span["args"]["Input Dims"] for span in earlier] == [[[parameters]]] * 4

    result = analyze_json(traces)
    assert [step["step"] for step in result["steps"]] == [5, 6, 7, 8, 9]
    assert result["stragglers"]["culprits"][0]["rank"] == 1
    assert results(run.stdout) == results("".join(process.out for process in jobs.ddp()))


def test_stacks_lead_a_site_to_the_jobs_own_file_and_labels_are_stored_as_given(jobs, tmp_path):
    jobs.ddp(record={"stacks": True, "labels": parse_labels(["flags=-Dx=1", 'note=C:\\a "b"', "empty="])})
    for path in (tmp_path / "traces").iterdir():
        assert read(path)["commscope_labels"] == {"flags": "-Dx=1", "note": 'C:\\a "b"', "empty": ""}
        assert not re.search(r'"/\w+/', json.dumps(read(path)))
    assert "ddp_job.py:" in analyze_json(tmp_path / "traces")["sites"][0]["source"]


def test_every_rank_keeps_the_one_stall_among_200_steps_with_no_shared_folder_and_no_added_collective(jobs, tmp_path):
    profile = {"out": "host{rank}", "keep_slow": 1.3, "keep": 1}
    profiled = jobs.ddp(ranks=3, steps=200, late=[[2, 137, 2.0, "gc"]], profile=profile)
    for rank in range(3):
        assert names(tmp_path / f"host{rank}") == [f"rank{rank}.steps135-144.pt.trace.json.gz"]
    assert [process.out for process in profiled] == [process.out for process in jobs.ddp(ranks=3, steps=200)]

    stalled = tmp_path / "host2" / "rank2.steps135-144.pt.trace.json.gz"
    assert max(span["dur"] for span in spans(stalled, "Python garbage collection")) >= 2e6
    result = analyze_json(*tmp_path.glob("host*"))
    worst = max(result["steps"], key=lambda step: step["duration_ns"])
    assert (worst["step"], worst["culprit"]) == (137, 2)


def test_stalls_at_the_edges_of_windows_are_kept_by_every_rank(jobs, tmp_path):
    # The first step of one window; the last of another, where rank 0 feels it only in the next; and the job's last.
    late = [[0, 7, 1.5, "start"], [1, 21, 1.5, "end"], [1, 33, 1.5, "start"]]
    profile = {"out": "host{rank}", "skip": 2, "steps": 5, "keep_slow": 6, "keep": 9}
    processes = jobs.ddp(steps=34, step_s=0.1, late=late, profile=profile)
    expected = ["steps17-21", "steps22-26", "steps32-33", "steps7-11"]
    assert windows(tmp_path / "host0") == windows(tmp_path / "host1") == expected
    assert steps(tmp_path / "host0" / "rank0.steps7-11.pt.trace.json.gz") == [7, 8, 9, 10, 11]
    assert not processes[0].warnings and not processes[1].said


def test_a_peer_that_is_slow_to_restart_its_profiler_makes_no_slow_step_and_no_culprit(jobs, tmp_path):
    profile = {"out": "traces", "skip": 2, "steps": 5, "keep_slow": 6, "keep": 9}
    jobs.ddp(steps=17, step_s=0.1, slow_stop_s=1.0, late=[[0, 10, 1.5, "start"]], profile=profile)
    assert windows(tmp_path / "traces") == ["steps7-11"] * 2
    result = analyze_json(tmp_path / "traces")
    assert [step["step"] for step in result["steps"]] == [8, 9, 10, 11]  # 7 waited for rank 1's profiler
    assert result["stragglers"]["culprits"][0]["rank"] == 0
    assert all(culprit["cost_ns"] < 0.5e9 for culprit in result["stragglers"]["culprits"][1:])


def test_routine_checkpoints_take_no_slot_and_no_blame_beside_a_smaller_stall(jobs, tmp_path):
    late = [*([0, step, 1.0, "save"] for step in (5, 12, 20)), [1, 17, 0.6, "start"]]
    jobs.ddp(record={"steps": 7, "keep_slow": 4, "keep": 1}, steps=23, step_s=0.02, late=late)
    assert windows(tmp_path / "traces") == ["steps16-22"] * 2
    result = analyze_json(tmp_path / "traces")
    worst = max(result["steps"], key=lambda step: step["duration_ns"])
    assert (worst["step"], worst["culprit"], result["stragglers"]["culprits"][0]["rank"]) == (17, 1, 1)
    assert all(culprit["cost_ns"] < 0.3e9 for culprit in result["stragglers"]["culprits"][1:])


def test_a_lasting_slowdown_outweighs_a_stall_that_was_slower_than_any_of_its_steps(jobs, tmp_path):
    late = [[0, 5, 0.6, "start"], *([1, step, 0.2, "start"] for step in range(12, 22))]
    jobs.ddp(record={"steps": 5, "keep_slow": 4, "keep": 1}, steps=22, step_s=0.01, late=late)
    assert windows(tmp_path / "traces") in (["steps12-16"] * 2, ["steps17-21"] * 2)
    assert analyze_json(tmp_path / "traces")["stragglers"]["culprits"][0]["rank"] == 1


def test_rank_0_keeps_its_store_up_for_a_peer_that_ends_later(jobs, tmp_path):
    late = [[0, 11, 1.0, "start"], [1, 12, 1.0, "exit"]]
    first, second = jobs.ddp(record={"steps": 6, "keep_slow": 4, "keep": 1}, step_s=0.02, late=late)
    assert windows(tmp_path / "traces") == ["steps8-11"] * 2
    assert (len(first.err.splitlines()), second.err) == (1, "")


def test_a_second_run_of_fewer_ranks_is_not_mixed_with_the_first(jobs, tmp_path):
    jobs.ddp(profile={"out": "traces"})
    first, second = jobs.ddp(profile={"out": "traces", "ranks": [1], "skip": 3, "steps": 2})
    aside, trace = names(tmp_path / "traces")
    assert trace == "rank1.steps3-4.pt.trace.json.gz"
    assert windows(tmp_path / "traces" / aside) == ["steps5-9"] * 2
    assert aside in first.err and "recorded steps 3-4" in second.err
    assert [rank["rank"] for rank in analyze_json(tmp_path / "traces")["ranks"]] == [1]
