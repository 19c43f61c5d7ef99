import json
import os
import re
import shutil
import subprocess
import sys

import plotly.graph_objects as go
import pytest
from msgspec.structs import replace

from commscope.comparison.runs import NamedRun
from commscope.model.codes import NoteCode
from commscope.model.notes import noted
from commscope.reports.json import render_json
from commscope.reports.trend.html import render_html
from commscope.reports.trend.markdown import render_markdown
from commscope.reports.trend.terminal import print_trend
from commscope.result.schema import Document, RunInfo, Summary
from commscope.trending.trend import trend_of
from sample_traces.simulator import Job, simulate
from tests.command import commscope
from tests.comparison.runs import MS, edited, steps_run
from tests.conftest import ROOT
from tests.reports.html.test_pages import charts
from tests.timelines import analyze_files, notes_of

WOBBLE = [0, 0.2, -0.2, 0.1, -0.1, 0.2, -0.2, 0, 0.1, -0.1, 0.2, -0.2]


def night(index, exposed_ms, **options):
    info = RunInfo(labels={"commit": f"c{index}", "pool": "a"}, recorded_at=f"2026-03-{index + 1:02}T02:00:00Z")
    run = steps_run([exposed_ms + WOBBLE[index]] * 4, **options)
    return NamedRun(f"night{index}", replace(run.document, run=info))


@pytest.fixture(scope="module")
def nights():
    """From night 7 on, 30% more bytes."""
    return [night(n, 20) if n < 7 else night(n, 26, bytes=130_000_000) for n in range(12)]


@pytest.fixture
def folder(nights, tmp_path):
    """Neither the names nor the files' times are in the order of recording."""
    (tmp_path / "history").mkdir()
    for index, run in reversed(list(enumerate(nights))):
        (tmp_path / "history" / f"{index * 5 % 12}.json").write_text(render_json(run.document), encoding="utf-8")
    return tmp_path


def trend_json(*args, cwd):
    run = commscope("trend", *args, "--json", "-", cwd=cwd)
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


def test_the_night_of_a_change_and_what_moved(nights):
    (change,) = trend_of(nights).changes
    assert (change.run, change.previous, change.kind, change.runs_since) == ("night7", "night6", "jump", 5)
    assert [(row.name, row.change_ns / MS) for row in change.figures] == [
        ("step", pytest.approx(6, abs=0.01)),
        ("exposed_comm", pytest.approx(6, abs=0.01)),
    ]
    assert "(commit c7, after c6)" in change.message and "grew in bytes (100 MB to 130 MB)" in change.reasons[1]


def test_the_noise_leaves_the_change_out(nights):
    # The wobble's standard deviation is 0.165 ms.
    step, exposed, _ = trend_of(nights, 0.01).figures
    assert (step.noise, exposed.noise) == pytest.approx((0.165 / 102, 0.165 / 22), rel=0.1)
    assert step.runs_needed == 1 < exposed.runs_needed
    assert exposed.smallest_limits[0].limit > 0.01 > step.smallest_limits[0].limit


def test_a_new_straggler():
    (change,) = trend_of([night(n, 20, late=0.1 if n < 6 else 8) for n in range(12)]).changes
    assert change.run == "night6" and change.figures[-1].name == "straggler_p99"
    assert [(row.rank, row.is_new) for row in change.holdups] == [(1, True)]


def test_a_drift_is_not_blamed_on_the_jump_that_follows_it():
    runs = [night(n, 20, compute=80 + 2 * n) for n in range(11)] + [night(11, 60, compute=102)]
    drift, jump = trend_of(runs).changes
    assert (drift.kind, drift.ops, jump.run) == ("drift", [], "night11") and "compute +" in drift.reasons[0]
    assert "Only the last run" in jump.reasons[0]


def test_runs_that_cannot_be_used_leave_a_gap(nights):
    cut = edited(nights[11], notes=[noted(NoteCode.TRUNCATED, "It is cut short.")])
    trend = trend_of([*nights[:3], cut, NamedRun("logs", Document(summary=Summary())), *nights[3:]])
    assert [point.step_ns for point in trend.runs[3:5]] == [None, None]
    assert [(change.run, change.index) for change in trend.changes] == [("night7", 9)]
    assert {"truncated", "unknown_exposure"} <= notes_of(trend).keys()


@pytest.mark.parametrize("count", [0, 1, 3])
def test_with_too_few_runs_it_is_unknown(nights, count):
    trend = trend_of([*nights[:count], *[NamedRun("logs", Document(summary=Summary()))] * 2])
    assert "unknown" in trend.headline and "unknown" in render_markdown(trend) and "unknown" in render_html(trend)


def test_a_folder_goes_by_time_and_arguments_as_given(folder):
    trend = trend_json("history", cwd=folder)
    assert [point["labels"]["commit"] for point in trend["runs"]] == [f"c{n}" for n in range(12)]
    assert [change["run"] for change in trend["changes"]] == ["history/11.json"] and trend["notes"] == []
    backwards = [point["run"] for point in reversed(trend["runs"])]
    (change,) = trend_json(*backwards, cwd=folder)["changes"]
    assert change["run"] == "history/6.json" and "fell" in change["message"]


def test_results_with_no_time_go_by_their_files(nights, tmp_path):
    for name, seconds in (("a", 3000), ("b", 1000), ("c", 2000)):
        (tmp_path / name).write_text(render_json(edited(nights[0], run=RunInfo()).document), encoding="utf-8")
        os.utime(tmp_path / name, (seconds, seconds))
    trend = trend_json(".", cwd=tmp_path)
    assert [point["run"] for point in trend["runs"]] == ["./b", "./c", "./a"] and trend["notes"][0][
        "code"
    ] == "run_order"


def test_its_own_outputs_and_a_damaged_night_do_not_cost_the_history(folder):
    history = folder / "history"
    (history / "cut.json").write_bytes((history / "0.json").read_bytes()[:900])
    for _ in range(2):
        run = commscope("trend", ".", "--json", "trend.json", "--markdown", "trend.md", cwd=history)
        assert (
            run.returncode == 0 and run.stdout.startswith("1 change in 12 runs") and "Left out ./cut.json" in run.stdout
        )
    assert "grew in bytes" in (history / "commscope-trend.html").read_text(encoding="utf-8")


def test_folders_of_traces(tmp_path):
    for seed in range(2):
        simulate(Job(dp=2, steps=3, seed=seed)).write_kineto(tmp_path / "all" / f"night{seed}")
    shutil.copy(next((tmp_path / "all" / "night0").iterdir()), tmp_path / "lone.json.gz")
    whole, named = trend_json("all", cwd=tmp_path), trend_json("all/night0", "all/night1", cwd=tmp_path)
    assert len(whole["runs"]) == 2 and whole["runs"] == named["runs"]
    for path, says in (("all/night0", "the ranks of one run"), ("lone.json.gz", "holds 1 run")):
        run = commscope("trend", path, cwd=tmp_path)
        assert run.returncode == 2 and says in run.stderr


@pytest.mark.parametrize(
    ("args", "says"),
    [
        (("--json", "history/0.json"), "is an input"),
        (("--json", "-", "--markdown", "-"), "only one"),
        (("--max-regression", "5"), "ambiguous"),
        (("--ranks", "0"), "applies to traces"),
    ],
)
def test_usage_errors(folder, args, says):
    run = commscope("trend", "history", *args, cwd=folder)
    assert run.returncode == 2 and says in run.stderr
    assert json.loads(run.stdout)["error"]["code"] == "usage" if "-" in args else run.stdout == ""


def test_labels_stay_text_and_plotly_accepts_the_charts(nights, capsys):
    label = {"commit": "\x1b[31m<b>x</b>|@team\n# y"}
    trend = trend_of([*nights[:7], edited(nights[7], run=RunInfo(labels=label)), *nights[8:]])
    print_trend(trend, None)
    terminal, markdown, html = capsys.readouterr().out, render_markdown(trend), render_html(trend)
    assert "<b>x</b>" in terminal and "\x1b" not in terminal + markdown
    assert not any(markup in markdown for markup in ("<b>", "@team", "\n# y")) and "<b>x</b>" not in html
    assert [len(go.Figure({"data": spec["data"], "layout": spec["layout"]}).data) for spec in charts(html)] == [2] * 3


@pytest.mark.skipif(not shutil.which("sh"), reason="needs a shell")
def test_the_documented_nightly_job_keeps_only_good_nights_as_baselines(nights, tmp_path):
    (script,) = re.findall(r"```sh\n(set -eu.*?)```", (ROOT / "docs/gate.md").read_text(encoding="utf-8"), re.S)
    stand_ins = (
        f'git() {{ echo 1a2b3c; }}\ncommscope() {{ [ "$1" = record ] || "{sys.executable}" -m commscope "$@"; }}\n'
    )
    good = tmp_path / "history" / "good"
    good.mkdir(parents=True)
    simulate(Job(dp=2, steps=4)).write_kineto(tmp_path / "first")
    for day in range(1, 6):
        (good / f"2020-01-0{day}.json").write_text(render_json(analyze_files(tmp_path / "first")), encoding="utf-8")
    for seed, scale, status in ((1, 1, 0), (2, 1.5, 1)):
        simulate(Job(dp=2, steps=4, seed=seed, bytes_scale=scale)).write_kineto(tmp_path / "traces")
        dated = f"date() {{ echo 2021-01-0{seed}; }}\n"
        variables = {**os.environ, "HISTORY": "history", "PYTHONPATH": str(ROOT)}
        run = subprocess.run(["sh", "-c", dated + stand_ins + script], cwd=tmp_path, env=variables, capture_output=True)
        assert run.returncode == status, run.stderr
        assert sorted(path.stem for path in good.iterdir()) == [
            *(f"2020-01-0{day}" for day in range(2, 6)),
            "2021-01-01",
        ]
    assert "commit=1a2b3c" in (tmp_path / "trend.md").read_text(encoding="utf-8")


def test_long_names_and_labels_keep_what_tells_them_apart(nights, capsys):
    def renamed(at, run):
        labels = {"pool": "a", "user": "ci", "build": f"nightly-regression-{at:02}-linux-x86"}
        document = replace(run.document, run=replace(run.document.run, labels=labels))
        return NamedRun(f"/data/results/llama-70b-nightly-regression-{at:02}.json", document)

    trend = trend_of([renamed(at, run) for at, run in enumerate(nights)])
    assert trend.changes[0].run == "/data/results/llama-70b-nightly-regression-07.json"
    assert "What moved most: all_reduce in group dp grew in bytes (100 MB to 130 MB)" in trend.headline
    print_trend(trend, None)
    text = capsys.readouterr().out
    assert "/data" not in text and len(set(re.findall(r"build=\S+", text))) == 12
    assert len(set(charts(render_html(trend))[0]["ticks"])) == 12


def test_runs_that_agree_exactly_need_no_more_runs_however_their_steps_differ():
    run = steps_run([20, 5, 35, 12, 28])
    step = trend_of([NamedRun(f"night{at}", run.document) for at in range(8)]).figures[0]
    assert (step.runs_needed, step.step_noise) == (1, None)
