"""A run behind a URL is the run on disk. The servers are real, and on loopback."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import commscope
from benchmarks.s3_server import free_port
from commscope.base.urls import without_credentials
from commscope.parsers.io import places, sources
from commscope.parsers.io.bytestream import ByteStream
from commscope.parsers.io.remote import Remote
from commscope.parsers.trace_json import container
from tests.command import analyze_json
from tests.command import commscope as run_command
from tests.parsers.kineto.jobs import rank_trace
from tests.parsers.trace_json.traces import write
from tests.pipeline.test_load import merged_under_its_first_rank, no_stated_ranks, two_jobs
from tests.timelines import analyze_files, notes_of
from tests.web_server import web_server

PASSWORD = "hunter2"


@pytest.fixture(params=["small", "large"])
def any_size(request, monkeypatch):
    """A small file is fetched once. Of a large one the head comes first, and the rest when it is read."""
    if request.param == "large":
        treat_as_large(monkeypatch)


def treat_as_large(monkeypatch):
    monkeypatch.setattr(places, "_SMALL_BYTES", 0)
    monkeypatch.setattr(places, "_SMALL_RUN_BYTES", 0)
    monkeypatch.setattr(sources, "LEAST_STREAMED_BYTES", 0)


@pytest.fixture
def job(tmp_path):
    (tmp_path / "job").mkdir()
    for rank in range(4):
        write(tmp_path, rank_trace(rank, 4, slow=2), f"job/rank{rank}.json")
    return tmp_path / "job"


@pytest.fixture
def web(tmp_path):
    pytest.importorskip("aiohttp")
    with web_server(tmp_path) as server:
        yield server


def error_of(*arguments, **options):
    run = run_command(*arguments, "--json", "-", **options)
    assert run.returncode == 2 and run.stderr.count("\n") == 1 and PASSWORD not in run.stdout + run.stderr
    return json.loads(run.stdout)["error"]


@pytest.mark.parametrize("name", ["gloo_4rank", "ascend_simulated", "hccl_logs_simulated"])
def test_a_sample_in_s3_gives_the_result_on_disk(s3, samples, name, any_size):
    assert analyze_files(s3(samples / name)) == analyze_files(samples / name)


@pytest.mark.parametrize("name", ["ascend/ddp_db_level1", "nsys/mpi_saxpy.sqlite.gz", "xplane/jax_rocm_xplane"])
def test_a_real_run_in_s3_gives_the_result_on_disk(s3, corpus, name, any_size):
    assert analyze_files(s3(corpus / name)) == analyze_files(corpus / name)


@pytest.fixture
def long_trace(tmp_path, monkeypatch):
    """Several requests long, in each of two workers' parts."""
    treat_as_large(monkeypatch)
    monkeypatch.setattr(container, "LEAST_PART_BYTES", 1)
    kernel = {"ph": "X", "cat": "kernel", "name": "gemm", "pid": 0, "tid": 7, "dur": 3, "args": {"device": 0}}
    return write(tmp_path, {"traceEvents": [kernel | {"ts": 5 * at} for at in range(30_000)]}, "long.json")


def test_a_long_trace_is_read_in_parts_and_never_copied(s3, long_trace, monkeypatch):
    url = s3(long_trace)
    monkeypatch.delattr(Remote, "fetch")
    document = analyze_files(url, jobs=2)
    assert document.summary.compute_ns == 30_000 * 3000 and document == analyze_files(long_trace)


def test_a_trace_that_goes_while_it_is_streamed_is_not_taken_for_one_cut_short(s3, long_trace):
    url = s3(long_trace)
    stream = ByteStream(places.matches(url)[0].content, url, 1024).blocks()
    next(stream)
    pytest.importorskip("s3fs").S3FileSystem().rm(url)
    with pytest.raises(commscope.CommscopeError, match="no such file"):
        list(stream)


def test_a_long_trace_from_a_web_server_that_sends_no_parts(web, long_trace):
    assert analyze_files(f"{web.url}/long.json", jobs=2).summary.compute_ns == 30_000 * 3000


def test_globs_archives_and_hidden_files(s3, job, any_size):
    shutil.make_archive(job.parent / "job", "gztar", job)
    (job / ".trash").mkdir()
    write(job, rank_trace(9, 10), ".trash/rank9.json")
    url = s3(job.parent)
    for path, ranks in (
        ("job/", [0, 1, 2, 3]),
        ("job/rank[12].*", [1, 2]),
        ("j?b", [0, 1, 2, 3]),
        ("*.gz", [0, 1, 2, 3]),
    ):
        assert [rank.rank for rank in analyze_files(f"{url}/{path}").ranks] == ranks


def test_a_folder_of_more_objects_than_one_listing_holds(s3, job):
    """The hidden ones fill the first page of the listing, and two ranks fall on the second."""
    for number in range(998):
        (job / f".{number}").touch()
    assert [rank["rank"] for rank in analyze_json(s3(job))["ranks"]] == [0, 1, 2, 3]


def test_baselines_and_histories_in_s3(s3, job, tmp_path):
    (tmp_path / "nights").mkdir()
    for night in range(3):
        (tmp_path / f"nights/{night}.json").write_text(commscope.analyze(job).to_json())
    (tmp_path / "nights/trend.json").write_text('{"trend_version": 1}')
    url = s3(tmp_path)
    saved = [f"{url}/nights/{night}.json" for night in range(3)]
    assert commscope.gate(f"{url}/job", baseline=f"{url}/nights", max_regression="5%").baselines == saved
    assert sorted(commscope.trend(f"{url}/nights").runs["run"]) == saved
    assert commscope.open_result(saved[0]).summary["exposed_comm_ns"] == 6 * (3 * 150_000 + 100_000) // 4
    with pytest.raises(commscope.CommscopeError, match="the ranks of one run"):
        commscope.trend(f"{url}/job")


def test_only_the_chosen_ranks_are_fetched_and_none_counts_as_missing(web, job):
    document = analyze_files(f"{web.url}/job/*.json", ranks="1-2")
    assert sorted(path for path in web.asked if "rank" in path) == ["/job/rank1.json", "/job/rank2.json"]
    assert document == analyze_files(job, ranks="1-2") and "missing_ranks" not in notes_of(document)


def names_that_lie(folder):
    for rank in range(4):
        write(folder, rank_trace(rank, 4, slow=1), f"rank{3 - rank}.json")


@pytest.mark.parametrize("make", [names_that_lie, two_jobs, no_stated_ranks, merged_under_its_first_rank])
@pytest.mark.parametrize("ranks", ["1", "1,3"])
def test_names_never_change_which_ranks_are_meant(s3, tmp_path, make, ranks):
    make(tmp_path)
    assert analyze_files(s3(tmp_path), ranks=ranks).ranks == analyze_files(tmp_path, ranks=ranks).ranks


def test_a_connection_that_breaks_stops_the_run_and_loses_no_rank_in_silence(web, job, any_size):
    web.cut.append("rank2")
    with pytest.raises(commscope.CommscopeError, match=r"/job/rank2\.json: could not be fetched") as raised:
        analyze_files(f"{web.url}/job/*.json")
    assert raised.value.code == "fetch_failed"


def test_a_refusal_and_a_wrong_name_in_s3(s3, job):
    url = s3(job)
    refusal = error_of("analyze", url, env=os.environ | {"AWS_SECRET_ACCESS_KEY": PASSWORD})
    assert refusal["code"] == "access_refused" and refusal["message"].startswith(url)
    for absent in (f"{url}/absent", f"{url}/*.absent", "s3://no-such-bucket/run"):
        with pytest.raises(commscope.CommscopeError, match="no such file or folder"):
            analyze_files(absent)


def test_no_credential_reaches_a_result_or_a_message(web, job):
    def secret(url):
        return f"{url.replace('://', f'://ana:{PASSWORD}@')}?signature={PASSWORD}"

    trace = secret(f"{web.url}/job/rank0.json")
    report = commscope.gate(trace, max_exposed_fraction="90%")
    assert report.runs == [f"{web.url}/job/rank0.json"] and PASSWORD not in commscope.analyze(trace).to_html()
    assert error_of("analyze", secret(f"{web.url}/absent"))["code"] == "not_found"
    assert error_of("analyze", secret(f"http://127.0.0.1:{free_port()}/run"))["code"] == "fetch_failed"
    assert PASSWORD not in run_command("diff", "a", "b", trace).stderr


def test_urls_that_differ_only_in_their_query_are_two_files(web, job):
    analyze_files(*(f"{web.url}/job/rank0.json?version={version}" for version in (1, 2)))
    assert {"/job/rank0.json?version=1", "/job/rank0.json?version=2"} <= set(web.asked)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("s3://id:se/cr@et@bucket/run: is empty", "s3://bucket/run: is empty"),
        ("https://host:8443/a@b/run?X-Amz-Signature=1&b=2, and", "https://host:8443/a@b/run, and"),
        ("s3://bucket/rank?.json", "s3://bucket/rank?.json"),
    ],
)
def test_what_a_url_loses_in_a_message(text, shown):
    assert without_credentials(text) == shown


def test_no_key_leads_out_of_the_scratch_folder():
    assert ".." not in places._file_at(Remote("s3://bucket/../../x", "bucket/../../x"), False).path.parts


def test_a_missing_back_end_is_named():
    code = "import sys; sys.modules['s3fs'] = None; from commscope.cli import main; main()"
    run = subprocess.run(
        [sys.executable, "-c", code, "names", "s3://b/run", "--json=-"], capture_output=True, text=True
    )
    assert json.loads(run.stdout)["error"]["code"] == "missing_extra" and "[s3] extra" in run.stderr


def test_a_file_url_is_an_input_like_any_other_and_no_url_is_an_output(job):
    assert "is an input" in run_command("analyze", job.as_uri(), "--no-html", "--json", job / "rank0.json").stderr
    assert error_of("analyze", job, "--html", "s3://bucket/report.html")["code"] == "cannot_write"


def test_a_local_run_loads_no_extra(job):
    code = f"import sys, commscope; commscope.analyze({str(job)!r}); print({{'fsspec', 'duckdb'}} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
