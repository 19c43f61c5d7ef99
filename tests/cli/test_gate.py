import json
import re
import shlex
from xml.etree import ElementTree

import pytest
import yaml

from commscope.cli.commands.gate import command
from commscope.gating.limits import Limits
from commscope.gating.verdict import judge
from commscope.reports.ci.gate_markdown import render_markdown
from commscope.reports.ci.junit import render_junit
from commscope.reports.json import render_json
from commscope.reports.terminal.gate import print_gate
from sample_traces.simulator import Job, simulate
from tests.command import commscope
from tests.comparison.runs import steps_run
from tests.conftest import ROOT
from tests.timelines import analyze_files

REGRESSION = ("--max-regression", "5%")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    (folder / "saved").mkdir()
    for seed, (name, scale) in enumerate({"base": 1, "same": 1, "new": 1.5}.items()):
        simulate(Job(dp=2, seed=seed, bytes_scale=scale)).write_kineto(folder / name)
        target = folder / ("saved" if scale == 1 else "") / f"{name}.json"
        target.write_text(render_json(analyze_files(folder / name)), encoding="utf-8")
    return folder


def test_a_saved_result_gives_the_verdict_of_its_traces(folder):
    runs = [
        commscope("gate", new, "--baseline", base, *REGRESSION, "--json", "-", cwd=folder)
        for new, base in (("new", "base"), ("new.json", "saved/base.json"))
    ]
    first, second = (json.loads(run.stdout) for run in runs)
    assert [run.returncode for run in runs] == [1, 1] and first["verdict"] == "fail"
    assert first["checks"] == second["checks"]


def test_a_folder_of_saved_results_is_several_baselines(folder):
    run = commscope("gate", "same", "--baseline", "saved", *REGRESSION, "--json", "-", cwd=folder)
    assert run.returncode == 0 and len(json.loads(run.stdout)["baselines"]) == 2
    assert "variance is unknown" not in run.stdout


def test_a_baseline_from_a_pipe(folder):
    saved = (folder / "saved" / "base.json").read_text(encoding="utf-8")
    assert commscope("gate", "new.json", "--baseline", "-", *REGRESSION, input=saved, cwd=folder).returncode == 1


def test_every_output_is_written_on_failure(folder, tmp_path):
    outputs = ("--junit", tmp_path / "gate.xml", "--markdown", tmp_path / "gate.md")
    limits = (*REGRESSION, "--max-exposed-fraction", "50%")
    run = commscope("gate", "new.json", "--baseline", "saved/base.json", *limits, *outputs, cwd=folder)
    assert run.returncode == 1 and run.stdout.startswith("FAIL") and "run-to-run variance is unknown" in run.stdout
    assert "grew in bytes (200 MB to 300 MB)" in run.stdout
    assert "grew in bytes" in (tmp_path / "gate.md").read_text(encoding="utf-8")
    suite = ElementTree.parse(tmp_path / "gate.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("3", "1")
    assert "grew in bytes" in suite.find("testcase/failure").text


def test_limits_from_the_config_and_a_truncated_trace(folder, tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.commscope.gate]\nmax_exposed_fraction = "50%"\n')
    assert commscope("gate", folder / "new.json", cwd=tmp_path).returncode == 0
    whole = next((folder / "base").iterdir()).read_bytes()
    (tmp_path / "cut.json.gz").write_bytes(whole[: len(whole) * 9 // 10])
    run = commscope("gate", "cut.json.gz", cwd=tmp_path)
    assert run.returncode == 3 and "truncated" in run.stdout


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((), "no limit"),
        (("--max-exposed-ms", "1", "--json", "new.json"), "is an input"),
        (("--max-exposed-ms", "1", "--baseline", "saved", "--json", "saved/base.json"), "is an input"),
        (("--max-exposed-ms", "1", "--baseline", ""), "empty"),
        (("--max-exposed-ms", "1", "--ranks", "0"), "applies to traces"),
        (("--max-exposed-ms", "1", "--json", "-", "--junit", "-"), "only one"),
    ],
)
def test_usage_errors(folder, args, message):
    run = commscope("gate", "new.json", *args, cwd=folder)
    assert run.returncode == 2 and message in run.stderr
    assert json.loads(run.stdout)["error"]["code"] == "usage" if "-" in args else run.stdout == ""


def test_text_from_a_trace_stays_text(capsys):
    group = "\x1b[31m[red]<b>x</b>|@team\n# y"
    report = judge([steps_run([30] * 3, group=group)], [steps_run([20] * 3, group=group)], Limits(max_regression=0))
    print_gate(report)
    terminal, markdown = capsys.readouterr().out, render_markdown(report)
    assert "[red]<b>x</b>" in terminal and "\x1b" not in terminal + markdown
    assert not any(markup in markdown for markup in ("<b>", "@team", "\n# y"))
    assert "<b>x</b>" in ElementTree.fromstring(render_junit(report)).find(".//failure").text


def test_the_documented_jobs_parse_and_use_real_options():
    page = (ROOT / "docs" / "gate.md").read_text(encoding="utf-8")
    github, gitlab = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", page, re.S))
    scripts = [step.get("run", "") for step in github["jobs"]["gate"]["steps"]] + gitlab["commscope-gate"]["script"]
    assert scripts[-1].endswith("|| exit $?")
    lines = [
        shlex.split(script.removesuffix("|| exit $?")) for script in scripts if script.startswith("commscope gate")
    ]
    assert [command.make_context("gate", line[2:]).params["max_regression"] for line in lines] == [("5%",)] * 2
