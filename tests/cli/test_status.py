"""The commands that read a monitored run."""

import json
import subprocess
import sys

import pytest

from sample_traces.simulator.step_logs import Logs
from tests.command import analyze_json, commscope


@pytest.fixture
def run(tmp_path):
    """From 02:50:00, with steps of 1 s. Stalls at 02:55:00 and 03:00:25."""
    Logs(steps=900, step_ms=1000).delay(1, 300, 5000, timer="loader").delay(2, 620, 3000).write(tmp_path / "run")
    return tmp_path / "run"


def test_status_and_analyze_give_the_same_incidents(run):
    status = json.loads(commscope("status", run, "--json", "-").stdout)
    assert [(own["first_step"], own["lost_ns"]) for own in status["incidents"]] == [(300, 5e9), (620, 3e9)]
    assert analyze_json(run) == status


@pytest.mark.parametrize(
    ("arguments", "rank"),
    [
        ([], 1),
        (["--at", "03:00"], 2),
        (["--at", "11:00+08:00"], 2),
        (["--at", "2026-03-07T02:55:03Z"], 1),
        (["--at", "03:00:05"], None),
        (["--step", "620"], 2),
        (["--step", "0"], None),
    ],
)
def test_explain_finds_the_incident_of_a_time_or_a_step(run, arguments, rank):
    moment = json.loads(commscope("explain", run, *arguments, "--json", "-").stdout)
    assert (moment["incident"] or {}).get("rank") == rank and ("no incident" in moment["headline"]) == (rank is None)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("status .", "holds no step log"),
        ("status absent --follow", "holds no step log"),
        ("status run --json run/20260307-025000.000/rank0.0.steplog", "is an input"),
        ("capture run", "not running"),
        ("capture .", "holds no step log"),
        ("explain run --at 25:00", "is not usable"),
        ("explain run --at 12:00", "outside the run"),
        ("explain run --step 5000", "not in the log"),
        ("explain . --at 03:00", "needs the folder of a monitored run"),
        ("analyze run --ranks 0", "--ranks is for a trace"),
        ("analyze run run", "alone"),
    ],
)
def test_bad_usage(run, arguments, cause):
    done = commscope(*arguments.split(), cwd=run.parent)
    assert done.returncode == 2 and cause in done.stderr


def test_a_command_hears_of_each_incident_once_and_again_only_if_it_failed(run):
    for _ in range(2):
        failing = commscope("status", run, "--on-incident", "exit 3")
        commscope("status", run, "--on-incident", "cat >> heard", cwd=run.parent)
        assert failing.stderr.count("ended with status 3") == 2
    assert [json.loads(line)["rank"] for line in (run.parent / "heard").read_text().splitlines()] == [1, 2]


def test_following_waits_for_a_job_that_has_no_log_yet(tmp_path):
    command = [sys.executable, "-m", "commscope", "status", tmp_path, "--follow", "--for-monitor", "--json", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as following:
        Logs().write(tmp_path)
        assert json.loads(following.communicate()[0].splitlines()[-1])["step"] == 299


def test_text_from_a_log_stays_text(tmp_path):
    Logs().delay(1, 90, 800, function="\x1b[2J<b>f</b> [x](y) /home/ana/a.py").write(tmp_path)
    assert "\x1b" not in commscope("status", tmp_path).stdout
    markdown = commscope("explain", tmp_path, "--markdown", "-").stdout
    assert r"\<b\>f" in markdown and "[x](y)" not in markdown and "ana" not in markdown
