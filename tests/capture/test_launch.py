"""`record` around jobs that need no PyTorch."""

import os
import pty
import signal
import subprocess
import sys
import venv

import pytest

from commscope.capture import launch, no_steps
from commscope.capture.settings import Settings
from tests.command import commscope


def record(folder, script, *options, python=sys.executable, **run):
    return commscope("record", "--out", "traces", *options, "--", python, "-c", script, cwd=folder, **run)


def test_input_output_and_exit_status_pass_through(tmp_path):
    run = record(tmp_path, "import sys; print(input()); print('oops', file=sys.stderr); sys.exit(7)", input="hello")
    assert (run.returncode, run.stdout, run.stderr) == (7, "hello\n", "oops\n")


def test_death_by_a_signal_passes_through(tmp_path):
    assert record(tmp_path, "import os; os.kill(os.getpid(), 15)").returncode == -signal.SIGTERM


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_signals_reach_the_job(tmp_path, number):
    script = f"import signal, time; signal.signal({number:d}, lambda *_: exit(9)); print(flush=True); time.sleep(60)"
    command = [sys.executable, "-m", "commscope", "record", "--out", tmp_path, sys.executable, "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        run.send_signal(number)
        assert run.wait() == 9


@pytest.mark.parametrize("typed", [True, False])
def test_in_a_terminal_an_interrupt_reaches_the_job_once(tmp_path, typed):
    script = """
import os, signal, sys, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
time.sleep(0.3)
print("ready", flush=True)
sys.exit(sum(bool(signal.sigtimedwait([signal.SIGINT], patience_s)) for patience_s in (30, 0.5)))
"""
    keyboard, terminal = pty.openpty()

    def in_that_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.close(os.open(os.ttyname(terminal), os.O_RDWR))

    command = [sys.executable, "-m", "commscope", "record", "--out", tmp_path, sys.executable, "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True, preexec_fn=in_that_terminal) as run:
        run.stdout.readline()
        os.write(keyboard, b"\x03") if typed else run.send_signal(signal.SIGINT)
        assert run.wait() == 1
    os.close(keyboard), os.close(terminal)


def test_a_job_with_no_optimizer_step_is_told_what_to_do(tmp_path):
    run = record(tmp_path, "import sys; print([name for name in sys.modules if name.startswith('commscope')])")
    assert (run.returncode, run.stdout) == (0, "[]\n")
    assert "no process has made a torch.optim optimizer" in run.stderr and "--step-function" in run.stderr


def test_a_job_with_no_optimizer_is_told_so_while_it_still_runs(tmp_path, monkeypatch):
    told = tmp_path / "told"
    monkeypatch.setattr(no_steps, "_PATIENCE_S", 0.2)
    monkeypatch.setattr(no_steps.environment, "say", lambda message: told.exists() or told.write_text(message))
    waits = f"import os, signal, time\nsignal.alarm(60)\nwhile not os.path.exists({str(told)!r}): time.sleep(0.02)"
    settings = Settings.of(tmp_path / "traces", 5, None, None, None, 3)
    assert launch.run_job([sys.executable, "-c", waits], settings, stdout_is_ours=False).status == 0
    assert told.read_text().startswith("nothing is recorded yet") and "--seconds" in told.read_text()


@pytest.mark.parametrize(("signs", "lines"), [([], [1, 0]), (["optimizer"], [0, 1]), (["stepped"], [0, 0])])
def test_a_job_with_an_optimizer_is_given_longer_and_one_that_steps_hears_nothing(tmp_path, capsys, signs, lines):
    for sign in signs:
        (tmp_path / sign).touch()
    own = no_steps.NoSteps(Settings.of(tmp_path, 5, None, None, None, 3), tmp_path)
    assert [own.look(seconds) or capsys.readouterr().err.count("\n") for seconds in (19, 21, 200)] == [0, *lines]


def test_the_settings_reach_a_host_that_gets_only_python_variables_through_a_shell(tmp_path):
    """As DeepSpeed's launcher passes them: in double quotes, unescaped."""
    script = """
import os, subprocess, sys
exports = "".join(f'export {name}="{value}"; ' for name, value in os.environ.items() if name.startswith("PYTHON"))
subprocess.run(f"{exports}{sys.executable} worker.py", shell=True, env={}, check=True)
"""
    (tmp_path / "worker.py").write_text("""
import os
from commscope.capture.settings import SETTINGS_VARIABLE, Settings
print(Settings.decode(os.environ[SETTINGS_VARIABLE]).labels["note"])
""")
    assert record(tmp_path, script, "--label", 'note="a", $b; %n').stdout == '"a", $b; %n\n'


def test_an_unwritable_folder_is_one_warning(tmp_path):
    (tmp_path / "traces").touch()
    run = record(tmp_path, "print('trained')")
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (0, "trained\n", 1)
    assert "cannot be written" in run.stderr


def test_the_jobs_own_sitecustomize_runs_and_ours_leaves_its_path(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("ANSWER = 42")
    script = "import sitecustomize, sys; print(sitecustomize.ANSWER, [p for p in sys.path if p.endswith('boot')])"
    assert record(tmp_path, script, env={**os.environ, "PYTHONPATH": str(tmp_path)}).stdout == "42 []\n"


def test_the_job_needs_neither_commscope_nor_its_dependencies(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    (tmp_path / "torch" / "optim").mkdir(parents=True)
    (tmp_path / "torch" / "optim" / "optimizer.py").write_text("class Optimizer:\n    profile_hook_step = None")
    (tmp_path / "torch" / "__init__.py").write_text("import torch.optim.optimizer")
    script = """
import importlib.util
assert not importlib.util.find_spec("numpy") and importlib.util.find_spec("torch")  # asking is not yet importing
from torch.optim.optimizer import Optimizer
print(Optimizer.profile_hook_step.__module__)
"""
    run = record(tmp_path, script, python=tmp_path / "bare" / "bin" / "python")
    assert run.stdout == "commscope.capture.follow.optimizers\n", run.stderr


def test_only_our_own_earlier_traces_are_moved_and_a_bad_trace_keeps_the_exit_status(tmp_path):
    traces = tmp_path / "traces"
    traces.mkdir()
    for name in ("rank7.steps5-9.pt.trace.json.gz", "notes.txt", "rank0.pt.trace.json.gz"):
        (traces / name).write_text("old")
    run = record(
        tmp_path, "open('traces/rank0.steps5-9.pt.trace.json.gz', 'w').write('?'); print('log')", "--json", "-"
    )
    assert (run.returncode, run.stdout) == (0, "")
    assert "log\n" in run.stderr and "no summary" in run.stderr
    assert [path.name for path in traces.glob(".earlier-*/*")] == ["rank7.steps5-9.pt.trace.json.gz"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--", "./no-such-program"], "cannot be run"),
        (["--ranks", "x", "--", "true"], "--ranks"),
        (["--label", "commit", "--", "true"], "give KEY=VALUE"),
        (["--keep", "2", "--", "true"], "needs --keep-slow"),
        (["--keep-slow", "nan", "--", "true"], "above 1"),
        (["--after", "2", "--", "true"], "needs --seconds"),
        (["--seconds", "2", "--skip", "0", "--", "true"], "counts no steps"),
        (["--seconds", "inf", "--", "true"], "give seconds"),
        (["--step-function", "serve:generate()", "--", "true"], "give MODULE:FUNCTION"),
    ],
)
def test_bad_usage(tmp_path, arguments, cause):
    run = commscope("record", "--out", tmp_path, *arguments)
    assert run.returncode == 2 and cause in run.stderr
