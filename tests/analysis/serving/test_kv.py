"""KV traffic within a server, and between two."""

import json
from dataclasses import replace

import pytest

from sample_traces.simulator import Serving, simulate_two_servers
from tests.timelines import US, analyze_rows, compute, event, host, notes_of

DECODE = "execute_context_0(0)_generation_8(8)"
PAIR = Serving(requests=3, chunks=2, layers=2, pause_ns=30_000_000, admit_ns=2_000_000, noise=0)
NOTICE_NS = 3_000_000
COPIES_NS = 2 * (5000 + 2**26 / 25)  # of two layers, at 25 GB/s


def copy(start, end, direction, size, stream="side"):
    kind, op = ("comm", "send_recv") if direction == "p2p" else ("copy", None)
    return event(kind, start, end, launch=1, direction=direction, bytes=size, stream=stream, op=op)


def test_each_kind_has_its_bytes_rate_and_exposed_part():
    rows = [host(DECODE, 0, 10), compute(100, 300, launch=2, stream="main"), copy(0, 150, "h2d", 3_000_000)]
    rows += [copy(200, 350, "d2h", 1_500_000), copy(350, 400, "p2p", 5_000_000)]
    rows += [copy(400, 410, "h2d", 4096), copy(410, 500, "h2d", 9_000_000, stream="main")]  # token ids, and an image
    serving = analyze_rows(rows).serving
    assert [(row.kind, row.bytes, row.gb_s, row.exposed_ns // US) for row in serving.kv] == [
        ("load", 3_000_000, 20, 100),
        ("offload", 1_500_000, 10, 50),
        ("peer", 5_000_000, 100, 50),
    ]
    (decode,) = serving.phases
    assert (decode.exposed_kv_ns, decode.exposed_comm_ns, decode.exposed_collective_ns) == (200 * US, 50 * US, 0)


def test_a_training_job_has_no_kv_traffic():
    document = analyze_rows([host("ProfilerStep#1", 0, 10), compute(100, 300, launch=2), copy(0, 90, "p2p", 10**7)])
    assert document.serving is None and [site.role for site in document.sites] == [None]


def test_loads_are_measured_against_the_simulator(serve):
    truth, document = serve(Serving(kv_load="saturated", layers=2))
    (row,) = document.serving.kv
    assert (row.kind, row.bytes) == ("load", 2 * 2 * 2**26)
    assert row.exposed_ns == pytest.approx(truth.exposed_copy_ns.mean(), rel=0.01)  # the rest are token ids
    assert "KV traffic is exposed" in document.verdict and "kv_inferred" in notes_of(document)


def test_a_burst_in_one_step_is_told_for_that_step():
    rows = [compute(1000 * at, 1000 * at + 900, launch=1000 * at + 1, stream="main") for at in range(6)]
    rows += [host(DECODE, 1000 * at, 1000 * at + 10) for at in range(6)]
    document = analyze_rows([*rows, copy(5900, 7900, "p2p", 10**8) | {"launch_ns": 5002 * US}])
    assert [(finding.code, finding.cost_ns) for finding in document.findings if "KV" in finding.message] == [
        ("kv_transfer", 2000 * US)
    ]
    assert "2.00 ms in all, in step 5" in document.verdict and "none of it in collectives" in document.verdict


@pytest.fixture
def two_servers(tmp_path, checked):
    def analyze(job, late_ns=0):
        for name, run in zip(("prefill", "decode"), simulate_two_servers(job, NOTICE_NS), strict=True):
            for path in run.write_kineto(tmp_path / name, gzip=False):
                trace = json.loads(path.read_text())
                trace["baseTimeNanoseconds"] += late_ns * (name == "decode")
                path.write_text(json.dumps(trace))
        return checked(tmp_path)

    return analyze


def test_the_hand_over_is_split_where_the_copies_show(two_servers):
    document = two_servers(PAIR)
    own = document.serving.hand_over
    parts = (own.before_copy_ns, own.copy_ns, own.after_copy_ns)
    assert own.count == 3 and parts == pytest.approx((NOTICE_NS, COPIES_NS, PAIR.admit_ns), abs=10_000)
    assert not own.one_clock and "hand_over_clocks" in notes_of(document)
    # The decode server's first step of a request is marked as a prefill of one token, and is a decode.
    assert [(row.phase, row.iterations) for row in document.serving.phases] == [("prefill", 6), ("decode", 12)]
    assert not any(step.slow for step in document.steps)


def test_a_transfer_that_leaves_no_event_is_not_split(two_servers):
    own = two_servers(replace(PAIR, peer_copies=False)).serving.hand_over
    assert own.least_ns == pytest.approx(NOTICE_NS + COPIES_NS + PAIR.admit_ns, abs=20_000) and own.copy_ns is None


def test_with_prefills_back_to_back_the_hand_over_is_a_lower_bound(two_servers):
    """Later prefills end while a request is still on its way, and no trace tells which was its own."""
    job = replace(PAIR, requests=6, pause_ns=0, peer_copies=False, prefill_layer_ns=1_000_000, decodes=1)
    assert 0 < two_servers(job).serving.hand_over.least_ns < NOTICE_NS + COPIES_NS + PAIR.admit_ns


def test_captures_of_different_times_have_no_hand_over(two_servers):
    own = two_servers(PAIR, late_ns=60 * 10**9).serving.hand_over
    assert own.least_ns is None and "do not overlap" in own.why_unknown
