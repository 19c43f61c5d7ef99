"""Real jobs under the monitor."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from commscope.capture.monitor import peers
from commscope.monitoring.asking import ask_for_window
from commscope.monitoring.run import MonitoredRun, NoLogs
from tests.capture.jobs import FAULTY_JOB, LOOPBACK, free_port, steps
from tests.command import commscope

MONITOR = {"monitor": True, "steps": 3}


def status_of(folder):
    return MonitoredRun(str(folder)).refresh()


def reached(folder, step):
    try:
        return (status_of(folder).step or 0) >= step
    except NoLogs:
        return False


def test_a_stall_is_named_from_the_log_and_a_slowdown_from_a_trace_and_the_job_is_the_same(jobs, tmp_path):
    late = [[1, 80, 1.5, "end"], *([0, step, 0.25, "start"] for step in range(95, 125))]
    watched = jobs.ddp(record=MONITOR, steps=125, step_s=0.05, late=late)
    assert [own.out for own in watched] == [own.out for own in jobs.ddp(steps=125)]  # losses, and collectives
    status = status_of(tmp_path / "traces")
    stall, slowdown = sorted(status.incidents, key=lambda own: own.lost_ns)[-2:]
    assert (stall.kind, stall.first_step, stall.rank, stall.cause) == ("stall", 81, 1, "host")
    assert stall.function.endswith(": stall") and stall.lost_ns > 1.3e9
    assert (slowdown.kind, slowdown.rank, slowdown.cause, len(slowdown.traces)) == ("slowdown", 0, "host", 2)
    assert [(own.reason, own.ranks) for own in status.captures] == [("healthy", 2), ("slowdown", 2)]


def test_every_rank_records_the_same_steps_when_asked_and_the_oldest_traces_go(jobs, tmp_path):
    out, options = tmp_path / "traces", {**MONITOR, "capture_every": 0, "keep": 1}
    with ThreadPoolExecutor() as pool:
        running = pool.submit(jobs.ddp, record=options, status=None, steps=9999, step_s=0.05)
        try:
            jobs.wait_until(lambda: reached(out, 3))
            for count in (2, 4):
                first, second = map(steps, traces := ask_for_window(str(out), count, 60, print))
                assert first == second and len(first) == count
            jobs.wait_until(lambda: sorted(out.glob("*/steps*/*")) == traces)
        finally:
            jobs.signal(signal.SIGKILL, 0, 1)
        running.result()
    assert status_of(out).step >= first[-1]  # the log has survived


def test_a_hang_is_an_incident_with_its_rank_and_function_while_it_lasts(jobs, tmp_path):
    found = []

    def look():
        try:
            jobs.wait_until(lambda: reached(tmp_path / "traces", 13) and settled())
        finally:
            jobs.signal(signal.SIGKILL, 0, 1)

    def settled():
        time.sleep(0.2)
        found[:] = [own for own in status_of(tmp_path / "traces").incidents if own.kind == "hang" and not own.pending]
        return found

    jobs.faulty("stuck", record={**MONITOR, "hang_after": 2}, meanwhile=look)
    assert [(own.first_step, own.last_step, own.rank) for own in found] == [(14, None, 1)]
    assert "load_batch" in found[0].function


def test_a_job_that_is_started_again_is_one_history_and_its_failures_raise_alerts(torch, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    job = [*torchrun, f"--master-port={free_port()}", FAULTY_JOB, "raises"]
    monitor = [
        sys.executable,
        "-m",
        "commscope",
        "monitor",
        "--out",
        "run",
        "--on-incident",
        "cat >> heard",
        "--",
        *job,
    ]
    for _ in range(2):
        assert subprocess.run(monitor, cwd=tmp_path, env=os.environ | LOOPBACK, capture_output=True).returncode == 1
    heard = [own for own in map(json.loads, (tmp_path / "heard").read_text().splitlines()) if own["kind"] == "failure"]
    assert [(own["first_step"], own["rank"]) for own in heard] == [(14, 1), (28, 1)]
    assert "the batch is empty" in commscope("explain", tmp_path / "run", "--markdown", "-").stdout


def test_ranks_that_meet_again_in_the_same_store_begin_a_new_attempt(monkeypatch):
    class Store(dict):
        def compare_set(self, key, expected, value):
            self[key] = value if self.get(key, "") == expected else self[key]
            return self[key].encode()

        def add(self, key, count):
            self[key] = self.get(key, 0) + count
            return self[key]

    store, clock = Store(), iter(range(0, 10**12, 10**9))
    monkeypatch.setattr(peers, "default_store", lambda: store)
    monkeypatch.setattr(peers, "time_ns", lambda: next(clock))
    one, two, three, four = map(peers.join_attempt, (0, 1, 1, 0))
    assert one == two < three == four


def test_a_file_system_that_never_answers_holds_up_no_step(jobs, tmp_path):
    script = """
    import pathlib, threading
    import commscope.capture.monitor.session as session
    session._CLOSING_S = 0.1
    def stall(event, arguments):
        if any("shared" in str(own) for own in arguments[:1]) and event.startswith(("open", "os.")):
            threading.Event().wait()
    sys.addaudithook(stall)
    with commscope.profile("shared", monitor=True) as p:
        for step in range(30_000):
            p.step()
    print("ended")
    """
    assert jobs.script(script).out == "ended\n" and not (tmp_path / "shared").exists()


def test_a_loop_with_no_optimizer_is_monitored_from_code_and_its_error_is_stripped(jobs, tmp_path):
    script = """
    class Slow(torch.utils.data.Dataset):
        __len__ = lambda self: 60
        __getitem__ = lambda self, index: time.sleep(1.5 * (index == 30)) or index
    with commscope.profile("run", monitor=True, capture_every=0) as p:
        for index in torch.utils.data.DataLoader(Slow()):
            if index == 40:
                model.eval(), time.sleep(0.5)
            p.step()
        raise OSError("https://ana:hunter2@example.org/x")
    """
    jobs.script(script, status=1)
    status = status_of(tmp_path / "run")
    found = {own.first_step: own.message for own in status.incidents}
    assert "data loader" in found[30] and 40 not in found and "OSError" in found[60]
    assert b"hunter2" not in b"".join(path.read_bytes() for path in tmp_path.glob("run/*/*"))


def test_collections_are_timed_and_what_a_signal_handler_raises_after_one_reaches_the_job(jobs, tmp_path):
    script = """
    import signal
    signal.signal(signal.SIGALRM, lambda *_: sys.exit(9))
    many = [[] for _ in range(10**6)]
    with commscope.profile("run", monitor=True) as p:
        p.step(), gc.collect(), p.step()
        signal.setitimer(signal.ITIMER_REAL, 0.002)
        gc.collect(), time.sleep(1)
    """
    jobs.script(script, status=9)
    (run := MonitoredRun(str(tmp_path / "run"))).refresh()
    step = run.attempts[0][0].steps[1]
    assert 1000 < step["collector_us"] <= step["duration_us"]


def test_an_unwritable_folder_is_one_warning(tmp_path):
    (tmp_path / "file").touch()
    command = [sys.executable, "-m", "commscope", "monitor", "--out", tmp_path / "file/run", "--", "sh", "-c", "exit 7"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, len(done.stderr.splitlines())) == (7, 1)
