"""The library does what the commands do."""

import json

import pandas as pd
import pyarrow as pa
import pytest

import commscope
from tests.command import commscope as run_command
from tests.parsers.kineto.jobs import rank_trace
from tests.parsers.trace_json.traces import write

TIMERS = {
    "rank": [0, 0],
    "name": ["gemm", "nccl"],
    "kind": ["compute", "comm"],
    "start_us": [0, 50],
    "duration_us": [60, 50],
}


def job(folder, **options):
    """An all-reduce is exposed for a tenth of each step."""
    folder.mkdir()
    for rank in range(2):
        write(folder, rank_trace(rank, **options), f"rank{rank}.json")
    return folder


def command_json(*arguments):
    return json.loads(run_command(*arguments, "--json", "-").stdout)


@pytest.mark.parametrize("table", [pa.table(TIMERS), pd.DataFrame(TIMERS), pd.DataFrame(TIMERS).set_index("rank")])
def test_analyze_takes_a_table(table):
    result = commscope.analyze(table)
    assert (result.summary["exposed_comm_ns"], result.collectives["exposed_ns"].tolist()) == (40_000, [40_000])


def test_analyze_takes_what_load_gave(samples):
    tables, whole = commscope.load(samples / "moe_8rank_simulated"), commscope.analyze(samples / "moe_8rank_simulated")
    for given in (tables, tables.events):
        result = commscope.analyze(given)
        assert result.summary == whole.summary and result.groups.equals(whole.groups) and result.run["world_size"] == 8
    assert commscope.analyze(tables.events.to_pandas()).summary["exposed_comm_ns"] == whole.summary["exposed_comm_ns"]


@pytest.mark.parametrize(
    ("given", "says"),
    [
        (pd.DataFrame(TIMERS).drop(columns="start_us"), "^the table: has no column start_ns"),
        (pd.DataFrame({"loss": [1.0]}), "^the table: is not an event table"),
        (pd.DataFrame(TIMERS | {"name": ["gemm", 3]}), "^the table: has no form in Arrow"),
        (7, "of type int"),
        (TIMERS, "of type dict"),
        ([pa.table(TIMERS)], "of type Table"),
    ],
)
def test_what_is_no_run_is_told(given, says):
    with pytest.raises(commscope.CommscopeError, match=says):
        commscope.analyze(given)


def test_gate(tmp_path):
    run = job(tmp_path / "run")
    failed = commscope.gate(run, max_exposed_fraction="9%")
    assert not failed and failed.verdict == "fail" and failed.checks["value"].tolist() == pytest.approx([0.1])
    assert json.loads(failed.to_json()) == command_json("gate", run, "--max-exposed-fraction", "9%")
    assert "<failure" in failed.to_junit() and "10.0%" in failed.to_markdown()
    assert commscope.gate(commscope.analyze(run), max_exposed_fraction=0.11, max_op_share={"all_reduce": "11%"})


def test_the_gate_takes_its_limits_from_a_config_and_counts_a_run_once(tmp_path):
    (tmp_path / "limits.toml").write_text('[gate]\nmax_regression = "5%"\n')
    base, new = (commscope.analyze(job(tmp_path / name)) for name in ("base", "new"))
    report = commscope.gate([new, new], baseline=base, config=tmp_path / "limits.toml")
    assert (len(report.runs), report.baselines, set(report.checks["kind"])) == (1, ["baseline"], {"regression"})
    with pytest.raises(commscope.CommscopeError, match="no run was given"):
        commscope.gate([], max_exposed_ms=1)


def test_explain(samples):
    explanation = commscope.explain(samples / "gloo_4rank", step=5)
    assert (explanation.postmortem["step"], explanation.postmortem["culprit"]["rank"], explanation.hang) == (5, 2, None)
    assert json.loads(explanation.to_json()) == command_json("explain", samples / "gloo_4rank", "--step", 5)
    assert "rank 2" in explanation.to_markdown().lower() and "</html>" in explanation.to_html()


def test_project(samples):
    run = samples / "gloo_4rank"
    found = commscope.project(run, dp=[4, 8], ranks_per_host=8)
    assert found.projections["world_size"].tolist() == [4, 8] and found.recorded["dp"] == 4
    assert json.loads(found.to_json()) == command_json("project", run, "--dp", "4,8", "--ranks-per-host", 8)


def test_trend(tmp_path):
    nights = [job(tmp_path / f"night{night}", start=night * 86_400_000_000) for night in range(3)]
    history = commscope.trend(nights)
    assert history.runs["exposed_comm_ns"].tolist() == [100_000] * 3 and history.changes.empty
    assert json.loads(history.to_json()) == command_json("trend", *nights)
    assert commscope.trend(map(commscope.analyze, nights)).runs["run"].tolist() == ["run 1", "run 2", "run 3"]


def unstated(rank, **options):
    return {"traceEvents": rank_trace(rank, **options)["traceEvents"]}


@pytest.mark.parametrize(("trace", "captures"), [(rank_trace, 1), (rank_trace, 2), (unstated, 1)])
def test_the_ranks_of_one_run_are_no_trend(tmp_path, trace, captures):
    for rank, worker in enumerate("ab"):
        for capture in range(captures):
            write(tmp_path, trace(rank, start=capture * 60_000_000), f"{worker}{capture}.json")
    for given in (tmp_path, sorted(tmp_path.iterdir())):
        with pytest.raises(commscope.CommscopeError, match="the ranks of one run"):
            commscope.trend(given)


def test_one_file_from_each_night_is_a_trend(tmp_path):
    for night in range(2):
        write(tmp_path, unstated(0, start=night * 86_400_000_000), f"night{night}.json")
    assert len(commscope.trend(tmp_path).runs) == 2
