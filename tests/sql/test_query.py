"""SQL gives the figures of `analyze`. Times are in microseconds."""

import csv
import io
import json
import re

import pytest

import commscope
from commscope.pipeline import slices
from commscope.sql.tables import TABLES
from sample_traces.simulator import Job, SlowDevice, simulate
from tests.command import commscope as run_command
from tests.conftest import ROOT
from tests.timelines import US, comm, compute, event, write_rows

pytest.importorskip("duckdb")

MANUAL = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/query.md").read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture
def run(tmp_path):
    """In step 1 rank 1 computes 40 longer, and in step 2 rank 0 computes 10 longer. A transfer takes 30."""
    rows = []
    for step, start, lengths in ((1, 0, (60, 100)), (2, 130, (70, 60))):
        for rank, length in enumerate(lengths):
            call = {"group": "dp", "seq": step, "bytes": 4096, "annotation": "layer"}
            rows += [compute(start, start + length, rank, name="gemm", step=step, stream="a")]
            rows += [comm(start + length, start + max(lengths) + 30, rank, step=step, stream="b", **call)]
    return write_rows(rows, tmp_path / "run.csv")


def rows_of(path, sql, **options):
    frame = commscope.query(path, sql, **{"jobs": 1, **options})
    return [tuple(row) for row in frame.astype(object).where(frame.notna(), None).values.tolist()]


def test_the_manuals_queries(run):
    late, kernels, steps, sites, sizes = (rows_of(run, sql) for sql in MANUAL)
    assert late == [(1, 1, 0.04), (0, 1, 0.01)]
    assert kernels == [("gemm", 1, 0.16, 0.13)]
    assert steps == [(1, 1, 0.1, 0.08), (2, 0, 0.07, 0.065)]
    assert sites == [("layer, dp all_reduce", 1, 0.05), ("layer, dp all_reduce", 2, 0.035)]
    assert sizes == [("all_reduce", "dp", 4096, 2, 0.03, 0.03)]


def test_facts_by_step(run):
    sql = "SELECT rank, step, compute_ns, exposed_comm_ns, wait_ns FROM rank_steps ORDER BY ALL"
    expected = [(0, 1, 60, 70, 40), (0, 2, 70, 30, 0), (1, 1, 100, 30, 0), (1, 2, 60, 40, 10)]
    assert rows_of(run, sql) == [(rank, step, *(US * time for time in times)) for rank, step, *times in expected]
    assert rows_of(run, "SELECT DISTINCT rank, step FROM events", ranks=1, steps=2) == [(1, 2)]


def test_what_is_unknown_is_null(corpus):
    sql = "SELECT count(*) > 0, count(exposed_comm_ns), count(idle_ns) FROM rank_steps"
    assert rows_of(corpus / "torch/host_only_nccl", sql) == [(True, 0, 0)]


@pytest.mark.parametrize("slice_bytes", [slices.SLICE_BYTES, 100_000])
def test_every_table_adds_up_to_the_simulators_answer(tmp_path, monkeypatch, slice_bytes):
    monkeypatch.setattr(slices, "SLICE_BYTES", slice_bytes)
    job = simulate(Job(tp=2, dp=2, steps=4, faults=(SlowDevice(1, 1.5),)))
    job.write_kineto(tmp_path)
    sums = [
        "sum(exposed_ns) FROM collectives",
        "sum(exposed_comm_ns) * 4 FROM steps",
        "sum(exposed_comm_ns) * 4 FROM sites",
    ]
    sums += [f"sum(exposed_comm_ns) FROM {table}" for table in ("rank_steps", "site_steps", "ranks")]
    members = "SELECT DISTINCT count(*) FROM collectives GROUP BY collective"
    (found,) = rows_of(tmp_path, f"SELECT {', '.join(f'(SELECT {own})' for own in sums)}, ({members})", jobs=2)
    assert found == pytest.approx((*[sum(job.exposed_comm_ns)] * len(sums), 2), abs=100, rel=0)


def test_the_listing_has_each_tables_real_columns(run):
    listed = json.loads(run_command("query", run, "--json", "-").stdout)["tables"]
    found = rows_of(
        run, "SELECT table_name, column_name, data_type FROM information_schema.columns WHERE table_schema = 'main'"
    )
    assert sorted(found) == sorted((own["name"], *column) for own in listed for column in own["columns"].items())
    manual = (ROOT / "docs/query.md").read_text(encoding="utf-8")
    assert [name for name in TABLES if f"`{name}`" not in manual] == []


def test_text_from_a_trace_stays_text(tmp_path):
    name = "=1+1\x1b[2J'); DROP TABLE events; [red]"
    path = write_rows([event("compute", 0, 5, name=name)], tmp_path / "it's.csv")
    outputs = ("--json", tmp_path / "rows.json", "--csv", tmp_path / "rows.csv")
    shown = run_command("query", path, "--sql", "SELECT name, 2::HUGEINT << 64 AS n FROM events", *outputs).stdout
    assert "\x1b" not in shown and "[red]" in shown
    assert json.loads((tmp_path / "rows.json").read_bytes())["rows"] == [{"name": name, "n": 2**65}]
    pivoted = run_command("query", path, "--sql", "PIVOT (SELECT name FROM events) ON name", "--csv", "-").stdout
    assert list(csv.reader(io.StringIO(pivoted))) == [[f"'{name}"], ["1"]]
    assert list(csv.reader(io.StringIO((tmp_path / "rows.csv").read_text())))[1] == [f"'{name}", str(2**65)]


def test_a_long_answer_is_cut_on_the_screen_alone(run):
    sql = "SELECT range AS n FROM range(40000), steps WHERE step = 1 ORDER BY n DESC"
    assert "first 100 rows" in run_command("query", run, "--sql", sql).stdout
    assert run_command("query", run, "--sql", sql, "--csv", "-").stdout.split()[1:] == [*map(str, range(39999, -1, -1))]


@pytest.mark.parametrize(
    ("sql", "says"),
    [
        ("SELECT nmae FROM events", '"name"'),
        ("SELECT name::INT FROM events", "gemm"),
        ("CREATE TABLE mine (n INT)", "gives no table"),
        ("COPY (SELECT 1) TO '{run}'; SELECT 1", "no file or extension"),
        ("FROM read_csv('{run}')", "no file or extension"),
        ("SET enable_external_access = true; SELECT 1", "locked"),
    ],
)
def test_a_bad_query_gets_one_line_and_touches_nothing(run, sql, says):
    before = run.read_bytes()
    with pytest.raises(commscope.CommscopeError, match=says) as raised:
        commscope.query(run, sql.format(run=run))
    assert (raised.value.code, "\n" in str(raised.value), run.read_bytes()) == ("bad_query", False, before)


def test_duckdb_may_download_nothing(run):
    names = ("autoinstall_known_extensions", "autoload_known_extensions", "enable_external_access")
    settings = ", ".join(f"current_setting('{name}')" for name in names)
    assert rows_of(run, f"SELECT {settings} FROM ranks LIMIT 1") == [(False, False, False)]


def test_a_slip_is_told_before_any_trace_is_read():
    with pytest.raises(commscope.CommscopeError, match="evnts"):
        commscope.query("absent", "FROM evnts")


def test_warnings_go_with_the_rows(samples):
    trace, sql = samples / "gloo_4rank/rank0.pt.trace.json.gz", "SELECT rank FROM ranks"
    assert "missing_ranks" in [note["code"] for note in commscope.query(trace, sql).attrs["notes"]]
    run = run_command("query", trace, "--sql", sql, "--csv", "-")
    assert run.stdout == '"rank"\n0\n' and "Warning" in run.stderr
