"""The sizes of custom all-reduces, and whether their time is latency."""

import json

import pytest

from commscope.base.errors import CommscopeError
from commscope.options.request import Request
from sample_traces.simulator import Serving, simulate
from tests.timelines import analyze_files, notes_of

QUIET = {"noise": 0, "jitter_ns": 0, "layers": 2}


@pytest.fixture
def config(tmp_path):
    """The simulator's hidden state has 4,096 values of 2 bytes."""
    (tmp_path / "config.json").write_text(json.dumps({"text_config": {"hidden_size": 4096}, "vocab_size": 9}))
    return tmp_path / "config.json"


def calls(document):
    return {row.phase: row.all_reduce for row in document.serving.phases}


def test_sizes_follow_from_the_tokens_and_leave_the_drafts_out(serve, config):
    _, document = serve(Serving(draft_passes=3, **QUIET), model_config=config)
    prefill, decode = calls(document).values()
    assert (prefill.count, prefill.bytes, decode.count, decode.bytes) == (4, 888 * 8192, 4, 32 * 8192)
    assert prefill.algbw_gb_s == pytest.approx(888 * 8192 / (10_000 + 888 * 8192 / 200), rel=1e-3)
    notes = notes_of(document)
    assert (notes["sizes_from_tokens"].count, notes["unknown_sizes"].count) == (2 * 10 * 4, 2 * 8 * 3)


def test_a_reference_then_judges_the_bandwidth(serve, config, tmp_path):
    """The benchmark's link is four times as fast as the server's."""
    head = "#  size  count  type  redop  root  time  algbw  busbw  #wrong  time  algbw  busbw  #wrong\n"
    head += "#  (B)  (elements)  (us)  (GB/s)  (GB/s)  (us)  (GB/s)  (GB/s)\n"
    rows = [f"{2**n} {2**n // 4} float sum -1" + f" {2**n / 200e3:.3f} 200 200 0" * 2 + "\n" for n in range(20, 26)]
    (tmp_path / "bench").mkdir()
    (tmp_path / "bench" / "run.txt").write_text(
        "# nThread 1 nGpus 1 minBytes 1048576 maxBytes 33554432\n" + head + "".join(rows)
    )
    job = Serving(intra_host_gb_s=50, latency_ns=0, prefill_layer_ns=10**6, **QUIET)
    (tmp_path / "bench" / "README").write_text("How we ran it")
    _, document = serve(job, model_config=config, reference=f"{tmp_path}/bench,op=all_reduce,ranks=2")
    assert any("README" in note.message for note in document.notes if note.code == "skipped_files")
    (gap,) = document.topology.reference_gaps
    assert (gap.busbw_gb_s, gap.reference_gb_s) == pytest.approx((50, 200), rel=0.01)


def test_sglang_does_not_state_the_tokens_that_it_verifies(serve, config):
    _, document = serve(Serving(server="sglang", draft_passes=3, **QUIET), model_config=config)
    assert [own.bytes for own in calls(document).values()] == [888 * 8192, None]


def test_recorded_shapes_give_the_size_and_one_rank_a_lower_bound(tmp_path):
    (path,) = simulate(Serving(requests=1, decodes=0, **QUIET)).write_kineto(tmp_path, ranks=[0], gzip=False)
    trace = json.loads(path.read_text())
    for row in (row for row in trace["traceEvents"] if row["name"] == "_C_custom_ar::all_reduce"):
        row.update(name="vllm::all_reduce", args={"Input Dims": [[888, 3000], []], "Input type": ["c10::BFloat16", ""]})
    path.write_text(json.dumps(trace))
    own = calls(analyze_files(path))["prefill"]
    assert (own.bytes, own.includes_wait, own.latency_bound) == (888 * 3000 * 2, True, None)


@pytest.mark.parametrize(("latency_ns", "bound"), [(10_000, True), (100, False)])
def test_a_decode_is_bound_by_latency_if_its_bytes_take_little_of_its_time(serve, latency_ns, bound):
    """8 tokens take 328 ns at 200 GB/s."""
    _, document = serve(Serving(latency_ns=latency_ns, decode_layer_ns=100_000, **QUIET))
    decode = calls(document)["decode"]
    assert decode.latency_bound is bound and decode.bytes_share >= 0.99 * 328 / (328 + latency_ns)
    assert any("bound by latency" in finding.message for finding in document.findings) is bound


def test_with_one_size_nothing_tells_latency_from_bytes(serve):
    _, document = serve(Serving(**QUIET), steps="1-4")
    assert calls(document)["decode"].latency_bound is None


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "cannot be read"), ("{", "not a model's"), ("[]", "not a model's"), ('{"n_embd": 8}', "hidden_size")],
)
def test_a_bad_config_is_refused(tmp_path, content, cause):
    if content:
        (tmp_path / "config.json").write_text(content)
    with pytest.raises(CommscopeError, match=f"config.json: .*{cause}.*--model-config"):
        Request.of(model_config=tmp_path)
