"""A real Dask scheduler and three worker processes, on loopback."""

import os
import socket
import subprocess
import sys
import threading

import msgspec
import pytest
from distributed import Client

from commscope.base.errors import CommscopeError
from commscope.options.read_options import ReadOptions
from commscope.parsers.io.sources import File, Source
from commscope.pipeline import analyze, slices
from commscope.pipeline.workers import dask_cluster
from commscope.pipeline.workers.tasks import Batch, Task
from sample_traces.simulator import Job, SlowDevice, simulate
from tests.timelines import analyze_files


def dask(*args, cwd):
    command = [
        sys.executable,
        "-m",
        "dask",
        *args,
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    ]
    return subprocess.Popen(command, cwd=cwd, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


@pytest.fixture(scope="module")
def local_cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dask")
    processes = [dask("scheduler", "--port", "0", "--scheduler-file", "scheduler.json", cwd=folder)]
    processes += [
        dask("worker", "--scheduler-file", "scheduler.json", "--no-nanny", "--nthreads", "1", cwd=folder)
        for _ in range(3)
    ]
    try:
        with Client(scheduler_file=str(folder / "scheduler.json"), timeout=120, set_as_default=False) as client:
            client.wait_for_workers(3, timeout=120)
            yield client, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.mark.parametrize(("task", "slice_bytes"), [("commscope", slices.SLICE_BYTES), ("join", 1_000_000)])
def test_the_result_is_the_local_one_even_when_a_worker_is_killed_at_its_task(
    local_cluster, tmp_path, monkeypatch, task, slice_bytes
):
    client, workers = local_cluster
    monkeypatch.setattr(slices, "SLICE_BYTES", slice_bytes)
    simulate(Job(tp=2, dp=24, steps=6, faults=(SlowDevice(7, 1.5),))).write_kineto(tmp_path)
    pids, killed, done = client.run(os.getpid), [], threading.Event()

    def kill_one():
        while not killed and not done.wait(0.005):
            busy = [pids[worker] for worker, keys in client.processing().items() if task in str(keys)]
            for process in (process for process in workers if process.pid in busy[:1]):
                process.kill()
                killed.append(process)

    killer = threading.Thread(target=kill_one)
    killer.start()
    try:
        document = analyze_files(tmp_path, scheduler=client.scheduler.address)
    finally:
        done.set()
        killer.join()
    assert killed and document.stragglers.culprits[0].rank == 7
    assert ("sliced" in [note.code for note in document.notes]) == (task == "join")
    assert msgspec.to_builtins(document) == msgspec.to_builtins(analyze_files(tmp_path))


def test_a_file_that_the_workers_cannot_see_is_an_error(local_cluster, tmp_path):
    source = Source.of("commscope.parsers.json_reader", File(tmp_path / "elsewhere.json", "elsewhere.json", True))
    with (
        dask_cluster.cluster(local_cluster[0].scheduler.address) as workers,
        pytest.raises(CommscopeError, match="cannot see"),
    ):
        list(workers.reduce([Batch([Task(source, ReadOptions())])]))


def test_an_unreachable_scheduler_is_an_error(samples, monkeypatch):
    monkeypatch.setattr(dask_cluster, "CONNECT_TIMEOUT_S", 0.5)
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        with pytest.raises(CommscopeError, match="no Dask scheduler answers"):
            analyze_files(samples / "gloo_4rank", scheduler=f"tcp://127.0.0.1:{unanswered.getsockname()[1]}")


def test_workers_fetch_what_lies_behind_a_url_for_themselves(local_cluster, s3, samples, monkeypatch):
    """What this process has fetched to tell the formats is spoiled, so only the workers' own copies can serve."""
    url, plan = s3(samples / "gloo_4rank"), analyze.plan_reading

    def spoiled(tasks, *others):
        for task in tasks:
            task.source.files[0].remote.copy.write_bytes(b"")
        return plan(tasks, *others)

    expected = analyze_files(samples / "gloo_4rank")
    monkeypatch.setattr(analyze, "plan_reading", spoiled)
    assert analyze_files(url, scheduler=local_cluster[0].scheduler.address) == expected
