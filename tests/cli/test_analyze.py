import json
import os
import pty
import signal
import subprocess
import sys
import time

import pytest

import commscope as library
from tests.command import analyze_json, commscope
from tests.parsers.trace_json.traces import host, span, training, write

MOE = "moe_8rank_simulated"


def imported_by(*args, cwd=None):
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "commscope", *map(str, args)],
        capture_output=True,
        text=True,
        cwd=cwd,
    )
    assert run.returncode == 0, run.stderr
    return {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}


def test_help_imports_nothing_heavy():
    assert not imported_by("--help") & {"pandas", "pyarrow", "plotly", "numpy"}


def test_analyze_needs_neither_pandas_nor_plotlys_figures_loaded(samples, tmp_path):
    assert not imported_by("analyze", samples / MOE, cwd=tmp_path) & {"pandas", "plotly.basedatatypes"}
    assert (tmp_path / "commscope-report.html").read_text(encoding="utf-8").rstrip().endswith("</html>")


@pytest.mark.parametrize(
    "sample", [MOE, "gloo_4rank", "kv_offload_simulated", "ascend_simulated", "hccl_logs_simulated"]
)
def test_the_summary_fits_one_screen_and_leads_with_the_answer(samples, tmp_path, sample):
    run = commscope("analyze", samples / sample, "--json", "r.json", cwd=tmp_path, env={**os.environ, "COLUMNS": "80"})
    lines = run.stdout.splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 80 and run.stderr == ""
    assert json.loads((tmp_path / "r.json").read_text(encoding="utf-8"))["verdict"].startswith(lines[0].strip())


def test_json_on_standard_output_is_alone_and_writes_no_report(samples, tmp_path):
    result = analyze_json(samples / MOE, "--steps", "2-3", "--ranks", "4-", cwd=tmp_path)
    assert ([row["step"] for row in result["steps"]], [row["rank"] for row in result["ranks"]]) == (
        [2, 3],
        [4, 5, 6, 7],
    )
    assert list(tmp_path.iterdir()) == []


def test_a_result_may_be_written_into_the_trace_folder_again_and_again(tmp_path):
    write(tmp_path, training())
    for _ in range(2):
        assert commscope("analyze", ".", "--json", "result.json", cwd=tmp_path).returncode == 0


@pytest.mark.parametrize(
    ("args", "says"),
    [
        (["absent.json"], "no such file"),
        (["empty"], "no traces"),
        (["notes.txt"], "not a trace"),
        (["trace.json", "--json", "trace.json"], "is an input"),
        (["trace.json", "--html", "no/where.html"], "does not exist"),
        (["trace.json", "--steps", "99"], "--steps"),
        (["trace.json", "--ranks", "0"], "choose from 3"),
        (["trace.json", "--comm", "("], "regular expression"),
        (["trace.json", "--peak-tflops", "900"], "both"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(tmp_path, args, says):
    (tmp_path / "empty").mkdir()
    write(tmp_path, "hello", "notes.txt")
    trace = write(tmp_path, training()).read_bytes()
    run = commscope("analyze", *args, cwd=tmp_path)
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (2, "", 1) and says in run.stderr
    assert (tmp_path / "trace.json").read_bytes() == trace and len(list(tmp_path.iterdir())) == 3


def test_text_from_a_trace_stays_text(tmp_path):
    name = "\x1b[2J[bold red]<img src=x>|*a* [b](c) @all"
    events = [host(f"ProfilerStep#{n}", 1000 * n + 9000 * (n > 2), 1000 + 9000 * (n == 2)) for n in range(5)]
    events += [span("gemm", 1000 * n + 9000 * (n >= 2), 990) for n in range(5)] + [host(name, 2000, 9000)]
    path = write(tmp_path, events)
    shown = commscope("explain", path).stdout
    assert "[bold red]<img" in shown and "\x1b" not in shown
    markdown = commscope("explain", path, "--markdown", "-").stdout
    assert "\\<img src=x\\>\\|\\*a\\* \\[b\\]" in markdown and "@all" not in markdown


def test_explain_names_the_step_the_rank_and_the_span(samples, tmp_path):
    run = commscope(
        "explain", samples / MOE, "--json", "e.json", "--markdown", "e.md", "--html", "e.html", cwd=tmp_path
    )
    explained = json.loads((tmp_path / "e.json").read_text(encoding="utf-8"))
    assert (explained["step"], explained["culprit"]["rank"], explained["culprit"]["evidence"][0]["name"]) == (
        5,
        2,
        "DataLoader",
    )
    assert sum(row["time_ns"] for row in explained["buckets"]) == pytest.approx(explained["duration_ns"], abs=3)
    assert "DataLoader" in run.stdout and "## Chain of waits" in (tmp_path / "e.md").read_text(encoding="utf-8")
    assert "Step 1 took" in commscope("explain", samples / MOE, "--step", "1").stdout
    assert "choose from 0-7" in commscope("explain", samples / MOE, "--step", "99").stderr


def test_the_progress_bar_shows_on_a_terminal(samples):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "commscope", "analyze", samples / MOE, "--json", "-"]
    run = subprocess.run(command, stdout=subprocess.PIPE, stderr=theirs, env={**os.environ, "TERM": "xterm"})
    assert b"Reading traces" in os.read(ours, 65536) and json.loads(run.stdout)["schema_version"] == 1


STUCK_WORKERS = """
import os, pathlib, sys, time
from commscope import cli
from commscope.pipeline.workers import local, reading
def stuck(batch):
    pathlib.Path(f"{os.getpid()}.pid").touch()
    time.sleep(60)
local.reduce_batch, reading._LEAST_BYTES_FOR_PROCESSES = stuck, 0
cli.main()
"""


def running(pid):
    try:
        with open(f"/proc/{pid}/stat") as file:
            return file.read().rpartition(")")[2].split()[0] != "Z"
    except FileNotFoundError:
        return False


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("victim", "number", "status"),
    [("worker", signal.SIGKILL, 2), ("main", signal.SIGINT, 130), ("main", signal.SIGKILL, -9)],
)
def test_a_killed_worker_or_ctrl_c_leaves_no_process_and_no_file(samples, tmp_path, victim, number, status):
    command = [sys.executable, "-c", STUCK_WORKERS, "analyze", samples / MOE, "--jobs", "2"]
    interruptible = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.default_int_handler)}
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, **interruptible) as main:
        wait_until(lambda: len(list(tmp_path.glob("*.pid"))) == 2)
        workers = [int(path.stem) for path in tmp_path.glob("*.pid")]
        os.kill(workers[0] if victim == "worker" else main.pid, number)
        assert "Traceback" not in main.communicate(timeout=30)[1] and main.returncode == status
    wait_until(lambda: not any(map(running, workers)))
    assert {path.suffix for path in tmp_path.iterdir()} == {".pid"}


def test_the_library_gives_arrow_tables_and_data_frames(tmp_path):
    path = write(tmp_path, training())
    events = library.load(path).events.to_pylist()
    first = next(row for row in events if row["kind"] == "comm")
    assert (first["rank"], first["step"], first["op"], first["start_ns"]) == (
        3,
        0,
        "all_reduce",
        1_700_000_000_000_060_000,
    )
    result = library.analyze(path, what_if="hide-comm")
    assert result.steps["exposed_comm_ns"].tolist() == [60_000] * 4 and result.ranks["wait_ns"].isna().all()
    # The host never waits, and launches a step every 200 µs. So only the last step's exposed time can be saved.
    assert result.what_if["saving_ns"][0] == 60_000 and list(result.copies.columns[:1]) == ["rank"]
    assert json.loads(result.to_json()) == result.to_dict() and result.summary["overlap_fraction"] == 0.4
    with pytest.raises(library.CommscopeError, match="no such file"):
        library.analyze(tmp_path / "absent")
