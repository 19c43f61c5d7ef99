import json
import os
import socket

import pytest

from commscope.base.errors import CommscopeError
from commscope.capture.server import profile
from commscope.capture.server.profile import profile_server
from tests.capture.server.stand_in import StandIn
from tests.command import commscope

WHOLE = ["/v1/models", "/start_profile", "/stop_profile"]
KEY = "stand-in-key"


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    monkeypatch.delenv("COMMSCOPE_API_KEY", raising=False)


@pytest.fixture
def capture(tmp_path):
    """Gives the traces, and all that was said."""

    def run(url, timeout_s=30, server_dir=None):
        said = []
        return profile_server(url, 4, tmp_path / "out", server_dir, timeout_s, said.append), " ".join(said)

    return run


@pytest.mark.parametrize("owner", ["vllm", "sglang"])
def test_the_command_analyzes_only_the_new_traces_of_all_ranks(tmp_path, owner):
    (folder := tmp_path / "server").mkdir()
    (folder / "rank0.16.pt.trace.json.gz").write_text("of an earlier profile")
    with StandIn(owner, tmp_path / "scratch", folder, key=KEY) as server:
        flags = ("--steps", 5, "--out", "out", "--json", "result.json", *("--server-dir", folder) * (owner == "vllm"))
        run = commscope("capture", server.url, *flags, cwd=tmp_path, env=os.environ | {"COMMSCOPE_API_KEY": KEY})
    text = (tmp_path / "result.json").read_text()
    result = json.loads(text)
    assert (run.returncode, server.calls, len(result["ranks"]), len(result["steps"])) == (0, WHOLE, 2, 5)
    assert [note for note in result["notes"] if note["severity"] == "warning"] == []
    assert len(list((tmp_path / "out").glob("*.gz"))) == 2
    assert KEY not in run.stdout + run.stderr + text + (tmp_path / "out" / "commscope-report.html").read_text()


def test_a_server_with_too_few_requests_is_stopped_at_the_timeout(tmp_path, capture):
    with StandIn("sglang", tmp_path / "scratch", is_busy=False) as server:
        traces, said = capture(server.url, timeout_s=3)
    assert (len(traces), server.is_profiling) == (2, False) and "no trace came within 3 s" in said


def test_an_interrupt_stops_the_profiler(tmp_path, capture, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    with StandIn("sglang", tmp_path / "scratch", is_busy=False, ranks=(0,)) as server:
        monkeypatch.setattr(profile.time, "sleep", interrupt)
        with pytest.raises(KeyboardInterrupt):
            capture(server.url)
    assert (server.calls, server.is_profiling) == (WHOLE, False)


def test_ranks_of_other_hosts_are_reported(tmp_path, capture):
    with StandIn("sglang", tmp_path / "scratch", ranks=(0,)) as server:
        traces, said = capture(server.url, timeout_s=3)
    assert len(traces) == 1 and "no whole trace came from 1 rank" in said


@pytest.mark.parametrize(
    ("settings", "message", "calls"),
    [
        ({"owner": "vllm"}, "without a profiler.*--profiler-config", WHOLE[:2]),
        ({"ranks": ()}, "wrote no trace here.*another host", WHOLE),
        ({"key": KEY}, "wants a key; set COMMSCOPE_API_KEY", WHOLE[:1]),
        ({"owner": "other"}, "neither vLLM nor SGLang", WHOLE[:1]),
        ({"statuses": {"/v1/models": 307}}, "status 307", WHOLE[:1]),
        ({"statuses": {"/start_profile": 500}}, "status 500", WHOLE[:2]),  # a profile that runs is someone else's
        ({"statuses": {"/stop_profile": 503}, "ranks": (0,)}, "may still be on; stop it with curl", WHOLE),
    ],
)
def test_what_goes_wrong_is_said_plainly(tmp_path, capture, settings, message, calls):
    server = StandIn(**{"owner": "sglang", "scratch": tmp_path / "scratch", **settings})
    with server, pytest.raises(CommscopeError, match=message):
        capture(server.url, timeout_s=3)
    assert server.calls == calls


@pytest.mark.parametrize(("key", "user"), [("wrong-secret", ""), ("wrong-secret\nmore", ""), ("", "me:wrong-secret@")])
def test_no_message_holds_a_key(tmp_path, capture, monkeypatch, key, user):
    monkeypatch.setenv("COMMSCOPE_API_KEY", key)
    with StandIn("sglang", tmp_path, key=KEY) as server, pytest.raises(CommscopeError) as refusal:
        capture(server.url.replace("//", f"//{user}"))
    assert "COMMSCOPE_API_KEY" in str(refusal.value) and "wrong-secret" not in str(refusal.value)


@pytest.mark.parametrize(("listens", "message"), [(True, "no answer in 1 s"), (False, "that the server is up")])
def test_a_server_that_does_not_answer(capture, listens, message):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        with pytest.raises(CommscopeError, match=message):
            capture(f"http://127.0.0.1:{silent.getsockname()[1]}", timeout_s=1)
