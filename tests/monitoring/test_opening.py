"""A monitored run behind a URL, and in the library."""

import json
import shutil

import pytest

import commscope
from commscope.monitoring.opening import opened_run
from commscope.monitoring.schema import Moment, Status
from commscope.parsers.io.remote import Remote
from tests.command import commscope as run_command


@pytest.fixture
def run(samples):
    return samples / "monitored_3rank"


def printed(*arguments):
    done = run_command(*arguments, "--json", "-")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("command", ["status", "analyze", "explain"])
def test_a_run_in_s3_is_the_run_on_disk(s3, run, command):
    assert printed(command, s3(run) + "/") == printed(command, run)


def test_the_library_gives_what_the_commands_print(run):
    history, moment = commscope.analyze(run), commscope.explain(run, step=720)
    assert history.to_dict().keys() == printed("status", run).keys()
    assert json.loads(history.to_json()) == printed("status", run) and history.headline in history.to_html()
    assert json.loads(moment.to_json()) == printed("explain", run, "--step", "720")
    assert moment.incident["kind"] == "hang" and "upload_metrics" in moment.to_markdown()  # as it was planted
    for given, record in ((history, Status), (moment, Moment)):
        assert all(hasattr(given, name) for name in record.__struct_fields__)


def test_an_option_for_a_trace_is_refused(run):
    with pytest.raises(commscope.CommscopeError, match="is for a trace"):
        commscope.analyze(run, steps="1-3")


def test_its_windows_and_evidence_are_not_mixed_into_one_recording(run):
    with pytest.raises(commscope.CommscopeError, match="holds a monitored run"):
        commscope.load(run)


def test_a_refresh_fetches_only_what_has_changed(run, tmp_path, monkeypatch):
    pytest.importorskip("fsspec")
    copy, fetched, fetch = shutil.copytree(run, tmp_path / "run"), [], Remote.fetch
    last = max(path for path in copy.iterdir() if path.is_dir())
    logs = {path: path.read_bytes() for path in last.glob("*.steplog")}
    for path, whole in logs.items():
        path.write_bytes(whole[: len(whole) // 2])
    with opened_run(f"local://{copy}", None) as (_, refresh):
        before = refresh()
        for path, whole in logs.items():
            path.write_bytes(whole)
        monkeypatch.setattr(Remote, "fetch", lambda remote, to: fetched.append(to.name) or fetch(remote, to))
        assert before.step < refresh().step == commscope.analyze(run).step
    assert sorted(fetched) == sorted(path.name for path in logs)
