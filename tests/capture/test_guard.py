"""No failure of ours reaches the job, and nothing of the job's is taken for one."""

import json


def test_whichever_of_our_hooks_raises_the_job_ends_with_the_same_loss(jobs):
    (_, _, loss, _), *runs = map(json.loads, jobs.program("sabotaged_job.py").out.splitlines())
    assert float.fromhex(loss) > 0
    assert [run for run in runs if run[1:3] != [0, loss] or "Traceback" in run[3]] == []
    said = {name: [line for line in err.splitlines() if "planted" in line] for name, _, _, err in runs}
    hooks = (
        *("Optimizers._wrap", "Optimizers._stepped", "Follower.watch", "Follower._end", "NamedFunction._returned"),
        *("TimedWindow._on_time", "Marks._remember", "Marks._save_begins", "Marks._on_collection", "Rivals._beginning"),
        *("Watchdog._run", "Watchdog._note_the_cause", "Termination._hold", "JobFacts.describe", ".Session.step"),
        *("MonitoredSession._join", "MonitoredSession._end_step", "Scribe._run", "Timers.take", "_Timer.begin"),
    )
    assert {hook: [len(said[name]) for name in said if name.endswith(hook)] for hook in hooks} == {
        h: [1] for h in hooks
    }


def test_what_the_jobs_signal_handler_raises_in_the_middle_of_our_work_reaches_the_job(jobs):
    script = """
    import signal
    def preempt(*_):
        raise InterruptedError("preempted")
    signal.signal(signal.SIGUSR1, preempt)
    torch.profiler.profile.export_chrome_trace = lambda *_: signal.raise_signal(signal.SIGUSR1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(9):
        optimizer.step()
    """
    process = jobs.script(script, status=1, record={})
    assert "InterruptedError: preempted" in process.err and not process.warnings
