"""What shells and CI runners do to a command: closed pipes, full disks, odd names and signals."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys

import pytest

from tests.cli.test_analyze import wait_until
from tests.command import commscope
from tests.conftest import ROOT
from tests.parsers.trace_json.traces import training, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses bash, /dev and /proc")

PASSING, FAILING = ("gate trace.json --max-exposed-fraction " + share for share in ("99%", "1%"))


@pytest.fixture
def bash(tmp_path):
    write(tmp_path, training())

    def run(script):
        script = f'commscope() {{ {shlex.quote(sys.executable)} -m commscope "$@"; }}\n{script}'
        variables = {**os.environ, "PYTHONPATH": str(ROOT)}
        done = subprocess.run(["bash", "-c", script], cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert "Traceback" not in done.stderr and "internal error" not in done.stderr, done.stderr
        return done

    return run


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (PASSING, 0),
        (FAILING, 1),
        (f"{PASSING} --json -", 0),
        (f"{PASSING} --markdown /dev/stdout", 0),
        ("--help", 0),
        ("gate absent.json --max-exposed-ms 1", 2),
    ],
)
def test_a_closed_pipe_leaves_the_status_as_it_is(tmp_path, command, status):
    write(tmp_path, training())
    reader, writer = os.pipe()
    os.close(reader)
    words = [sys.executable, "-m", "commscope", *command.split()]
    assert subprocess.run(words, cwd=tmp_path, stdout=writer, stderr=writer).returncode == status


def test_streams_that_were_never_open(bash):
    assert bash(f"commscope {PASSING} >&- 2>&-").returncode == 0


@pytest.mark.parametrize(
    ("script", "says"),
    [
        (f"commscope {PASSING} >/dev/full", "standard output: cannot be written"),
        (f"commscope {PASSING} --json - >/dev/full", "standard output: cannot be written"),
        (f"commscope {PASSING} --json {'x' * 300}", "too long"),
        (f"ln -s loop loop; commscope {PASSING} --json loop", "loop: cannot be written"),
        (f"commscope {PASSING} --json new/", "is a folder"),
        (f"commscope {PASSING} --json /proc/gate.json", "cannot be written"),
        (f"commscope {PASSING} --config <(false)", "gave nothing"),
        ("mkdir gone; cd gone; rmdir ../gone; commscope analyze $OLDPWD/trace.json --no-html", "has been deleted"),
    ],
)
def test_trouble_gets_one_line_and_status_2(bash, script, says):
    run = bash(script)
    assert (run.returncode, run.stderr.count("\n")) == (2, 1) and says in run.stderr


def test_a_config_from_a_pipe_gives_its_limits_and_its_rules(bash):
    # The run is exposed for less than half of the time, unless every kernel counts as communication.
    config = "<(printf '%s\\n' {} '[gate]' 'max_exposed_fraction = 0.5')"
    assert bash("commscope gate trace.json --config " + config.format("")).returncode == 0
    assert bash("commscope gate trace.json --config " + config.format("'comm = \".\"'")).returncode == 1


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1", "link"])
def test_an_output_to_an_open_file_is_appended(bash, tmp_path, name):
    bash("ln -s /dev/stdout link; echo earlier >log")
    bash(f"commscope {PASSING} --markdown {name} --json /dev/null --junit /dev/null >>log")
    assert (tmp_path / "log").read_text(encoding="utf-8").startswith("earlier\n### commscope gate: pass")


@pytest.mark.parametrize(
    "command", ["analyze trace.json --json", "explain trace.json --markdown", "export trace.json --events"]
)
def test_no_output_replaces_the_config(tmp_path, command):
    write(tmp_path, training())
    config = write(tmp_path, "comm = 'x'", "commscope.toml")
    run = commscope(*command.split(), config.name, cwd=tmp_path)
    assert run.returncode == 2 and "is an input" in run.stderr and config.read_text() == "comm = 'x'"


def test_a_read_only_working_folder_costs_only_the_page(bash):
    run = bash("cd /proc; commscope analyze $OLDPWD/trace.json")
    assert run.returncode == 0 and "exposed" in run.stdout and "no page is written" in run.stderr


def test_names_that_are_not_utf8(tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    folder.mkdir()
    shutil.move(write(tmp_path, training()), folder / os.fsdecode(b"\xff.json"))
    (folder / os.fsdecode(b"\xfe.txt")).write_text("a stray")
    outputs = ("--json", "out.json")
    for command in (
        ("gate", folder, "--max-exposed-ms", "9", "--markdown", "gate.md", "--junit", "gate.xml"),
        ("diff", folder, folder),
        ("names", folder),
        ("analyze", folder),
    ):
        assert commscope(*command, *outputs, cwd=tmp_path).returncode == 0
    assert json.loads((tmp_path / "out.json").read_bytes())["run"]["inputs"] == ["?.json"]


SPILLING_WORKERS = """
import tempfile, time
from commscope import cli
from commscope.pipeline.workers import local, reading
def stuck(batch):
    tempfile.mkstemp(".spill", dir=batch.spill_folder)
    tempfile.mkstemp(".spill")
    time.sleep(60)
local.reduce_batch, reading._LEAST_BYTES_FOR_PROCESSES = stuck, 0
cli.main()
"""


@pytest.mark.parametrize(("name", "kill"), [("SIGHUP", "kill"), ("SIGHUP", "killpg"), ("SIGTERM", "kill")])
def test_a_signal_leaves_no_scratch_file(samples, tmp_path, name, kill):
    number = signal.Signals[name]
    command = [sys.executable, "-c", SPILLING_WORKERS, "analyze", samples / "gloo_4rank", "--jobs", "2", "--no-html"]
    options = {"start_new_session": True, "preexec_fn": lambda: signal.signal(number, signal.SIG_DFL)}
    with subprocess.Popen(command, env={**os.environ, "TMPDIR": str(tmp_path)}, **options) as main:
        wait_until(lambda: len(list(tmp_path.rglob("*.spill"))) == 4)
        getattr(os, kill)(main.pid, number)
    assert main.returncode == 128 + number and list(tmp_path.iterdir()) == []
