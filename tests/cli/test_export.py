import os
import shutil

import pandas as pd
import pytest

import commscope as library
from tests.command import analyze_json, commscope


def test_both_exports_at_once(samples, tmp_path):
    run = commscope("export", samples / "gloo_4rank", "--events", "e.parquet", "--perfetto", "t.pftrace", cwd=tmp_path)
    assert run.returncode == 0 and "4 ranks" in run.stdout
    assert sorted(os.listdir(tmp_path)) == ["e.parquet", "t.pftrace"]
    source = analyze_json(samples / "gloo_4rank")
    assert (
        analyze_json(tmp_path / "e.parquet")["ranks"]
        == analyze_json(tmp_path / "t.pftrace")["ranks"]
        == source["ranks"]
    )


def test_it_needs_a_destination_that_is_no_input(samples, tmp_path):
    trace = shutil.copy(samples / "gloo_4rank/rank0.pt.trace.json.gz", tmp_path)
    for options, message in (((), "--perfetto FILE or --events FILE"), (("--events", trace), "is an input")):
        run = commscope("export", trace, *options)
        assert run.returncode == 2 and message in run.stderr


def test_an_input_archive_is_not_overwritten(samples, tmp_path):
    archive = shutil.make_archive(tmp_path / "run", "zip", samples / "gloo_4rank")
    run = commscope("export", archive, "--events", archive)
    assert run.returncode == 2 and "is an input" in run.stderr


@pytest.mark.parametrize("name", ["calls.parquet", "calls.csv", "calls.csv.gz"])
def test_the_file_of_collectives_is_the_librarys_table(samples, tmp_path, name):
    run = commscope("export", samples / "gloo_4rank", "--collectives", name, "--events", "e.parquet", cwd=tmp_path)
    assert run.returncode == 0 and f"Wrote 72 calls of 4 ranks to {name}" in run.stdout
    written = (pd.read_csv if "csv" in name else pd.read_parquet)(tmp_path / name, dtype_backend="numpy_nullable")
    expected = library.analyze(samples / "gloo_4rank").collectives
    assert written.to_csv() == expected.to_csv()


def test_a_name_in_the_csv_of_collectives_is_no_formula(tmp_path):
    (tmp_path / "run.csv").write_text("rank,name,kind,start_us,duration_us\n0,=1+1,comm,0,5\n0,k,compute,5,5\n")
    assert commscope("export", "run.csv", "--collectives", "calls.csv", cwd=tmp_path).returncode == 0
    assert pd.read_csv(tmp_path / "calls.csv")["name"].tolist() == ["'=1+1"]


def test_collectives_need_timed_calls_and_overwrite_no_config(samples, tmp_path):
    (tmp_path / "commscope.toml").write_text("")
    for arguments, message in (
        ((samples / "hccl_logs_simulated", "--collectives", "calls.csv"), "has no timed collectives"),
        ((samples / "gloo_4rank", "--collectives", "commscope.toml"), "is an input"),
    ):
        run = commscope("export", *arguments, cwd=tmp_path)
        assert run.returncode == 2 and message in run.stderr
    assert os.listdir(tmp_path) == ["commscope.toml"]
