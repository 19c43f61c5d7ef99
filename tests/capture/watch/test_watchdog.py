"""The watchdog leaves the job's signals, forks and exit alone."""

import json
import signal

import pytest

from commscope.capture.watch import black_box, pace
from commscope.capture.watch.stacks import Frame, describe
from tests.parsers.logs.logfiles import analyze

# One process that takes itself for rank 0 of 2. No call here needs its peer.
RANK = """
    import signal
    from torch.testing._internal.distributed.fake_pg import FakeStore
    torch.distributed.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
"""


def event(folder):
    return json.loads((folder / "traces/rank0.evidence.json").read_text())["commscope"]


def test_the_jobs_own_handler_decides_what_sigterm_does_whether_set_before_or_after(jobs):
    script = """
    signal.signal(signal.SIGTERM, lambda *_: print("before"))
    with commscope.profile("traces") as p:
        signal.raise_signal(signal.SIGTERM), time.sleep(0.3), p.step()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with commscope.profile("traces") as p:
        ours = signal.signal(signal.SIGTERM, lambda *given: print("after") or ours(*given))
        signal.raise_signal(signal.SIGTERM), time.sleep(0.3), p.step()
    signal.raise_signal(signal.SIGTERM)
    """
    assert jobs.script(RANK + script).out == "before\nafter\nafter\n"


def test_terminating_a_new_fork_ends_only_the_fork(jobs, tmp_path):
    script = """
    import multiprocessing
    with commscope.profile("traces") as p:
        for _ in range(5):
            child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[60])
            child.start(), child.terminate(), child.join()
            assert child.exitcode == -signal.SIGTERM
    assert (signal.getsignal(signal.SIGTERM), signal.set_wakeup_fd(-1)) == (signal.SIG_DFL, -1)
    import threading
    assert threading.active_count() == 1
    """
    jobs.script(RANK + script)
    assert not list(tmp_path.glob("traces/*"))


def test_sigterm_ends_a_rank_whose_main_thread_never_returns_to_python(jobs, tmp_path):
    script = """
    import threading
    def wait_for_ever():
        torch.futures.Future().wait()
    with commscope.profile("traces") as p:
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGTERM]).start()
        wait_for_ever()
    """
    jobs.script(RANK + script, status=-signal.SIGTERM)
    assert event(tmp_path)["event"] == "terminated"


HOLDS_THE_GIL = """
    import subprocess
    subprocess.Popen(["sh", "-c", f"sleep 0.3; kill {os.getpid()}"])
    sum(range(10**14))
"""


def test_sigterm_ends_a_rank_that_holds_the_gil_and_it_has_not_vanished(jobs, tmp_path):
    wait = "    while not os.path.exists('scratch/rank0.stacks'): time.sleep(0.01)"
    jobs.script(RANK + wait + HOLDS_THE_GIL, status=-signal.SIGTERM, record={})
    black_box.collect(tmp_path / "scratch", str(tmp_path / "traces"), job_failed=True)
    assert event(tmp_path)["event"] == "terminated"


def test_a_rank_sees_no_handler_of_ours_and_with_its_own_may_hold_the_gil_through_sigterm(jobs):
    script = """
    import ctypes, subprocess
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    assert signal.signal(signal.SIGTERM, lambda *_: print("saved")) is signal.SIG_DFL
    subprocess.Popen(["sh", "-c", f"sleep 0.1; kill {os.getpid()}"])
    ctypes.PyDLL(None).system(b"sleep 1.6")
    """
    assert jobs.script(RANK + script, record={}).out == "saved\n"


def test_an_event_loop_that_takes_the_wake_up_socket_gets_sigterm_back_as_it_was(jobs):
    script = """
    import asyncio
    asyncio.new_event_loop().add_signal_handler(signal.SIGUSR1, print)
    """
    jobs.script(RANK + script + HOLDS_THE_GIL, status=-signal.SIGTERM, record={})


def test_the_job_has_no_child_of_ours_to_wait_for(jobs):
    assert "ChildProcessError" in jobs.script(RANK + "    os.wait()", status=1, record={}).err


def test_no_secret_of_an_exception_reaches_the_evidence_or_a_report(jobs, tmp_path):
    script = """
    os.environ.update(SERVICE_TOKEN="made-up-token", HOME="/u/ana")
    raise OSError("GET https://bo:hunter2@store/a?Signature=abc123 with made-up-token into /u/ana/cache failed")
    """
    jobs.script(RANK + script, status=1, record={})
    left = "OSError: GET https://***@store/a?*** with *** into ~/cache failed"
    assert event(tmp_path)["error"] == left
    assert left in analyze(tmp_path / "traces").hang.message


def test_evidence_that_was_written_with_its_secrets_is_stripped_as_it_is_read(tmp_path):
    state = {"rank": 0, "world_size": 2, "event": "raised", "error": "OSError: https://bo:hunter2@store/a in /home/bo"}
    (tmp_path / "rank0.evidence.json").write_text(json.dumps({"commscope": state, "pg_status": {}}))
    assert analyze(tmp_path).hang.stacks[0].error == "OSError: https://***@store/a in ~"


def test_an_error_that_the_job_turns_into_an_exit_is_still_its_cause(jobs, tmp_path):
    script = """
    try:
        torch.optim.SGD(model.parameters(), 0.1).step()
        {}["lr"]
    except KeyError:
        sys.exit(3)
    """
    jobs.script(RANK + script, status=3, record={})
    assert (event(tmp_path)["event"], event(tmp_path)["error"]) == ("raised", "KeyError: 'lr'")


def test_an_exception_that_only_ends_the_loop_leaves_no_evidence(jobs, tmp_path):
    script = """
    import contextlib
    with contextlib.suppress(LookupError), commscope.profile("traces"):
        raise LookupError("early stopping")
    """
    jobs.script(RANK + script)
    assert not list(tmp_path.glob("traces/*"))


def test_a_failure_keeps_the_open_window_even_if_it_was_not_slow(jobs, tmp_path):
    script = """
    with commscope.profile("traces", skip=1, steps=4, keep_slow=1000) as p:
        for step in range(9):
            1 / (7 - step), work(), p.step()
    """
    jobs.script(RANK + script, status=1)
    assert (tmp_path / "traces/rank0.steps5-6.pt.trace.json.gz").exists()


@pytest.mark.parametrize(
    ("steps_s", "limit_s"),
    [([300], 60), ([300, 0.1, 0.1], 5), ([300, 2, 2], 20), ([300, 0.1, 0.1, 8], 16), ([300, 100, 100], 260)],
    ids=["unknown", "least", "ten steps", "past a checkpoint", "most"],
)
def test_the_limit_follows_the_jobs_pace(monkeypatch, steps_s, limit_s):
    now = [0]
    monkeypatch.setattr(pace, "monotonic_ns", lambda: now[0])
    own = pace.Pace(None)
    for seconds in steps_s:
        now[0] += round(seconds * 1e9)
        own.end_step()
    assert own.limit_ns == limit_s * 10**9


def test_the_function_is_the_jobs_innermost_and_no_path_is_absolute():
    stack = [Frame("/home/ana/train.py", 9, "main"), Frame("/opt/env/lib/python3.12/site-packages/a/b.py", 3, "get")]
    assert describe(stack) == {"function": "train.py(9): main", "stack": ["train.py(9): main", "a/b.py(3): get"]}
