"""An iteration is the scheduler's: its drafts are in it, and the wait for a request is not."""

from dataclasses import replace

import numpy as np
import pytest

from sample_traces.simulator import HostStall, Serving, simulate
from tests.command import commscope
from tests.timelines import US, analyze_files, analyze_rows, comm, compute, host

PAUSE_NS = 200_000_000
DECODE = "execute_context_0(0)_generation_8(8)"


def durations(document):
    return [step.duration_ns for step in document.steps]


@pytest.mark.parametrize(("server", "marks_drafts"), [("vllm", False), ("sglang", True), ("sglang", False)])
def test_an_iteration_holds_its_draft_passes(serve, server, marks_drafts):
    job = Serving(server=server, marks_drafts=marks_drafts, draft_passes=3, requests=1, decodes=6, noise=0, jitter_ns=0)
    truth, document = serve(job)
    assert [step.phase for step in document.steps] == truth.phases
    assert document.outside_steps.window_ns == 0 and document.serving.phases[-1].speculative
    # Unmarked drafts cannot be told from the end of the iteration before, so there only the inner ones are exact.
    known = slice(1, -1) if server == "sglang" and not marks_drafts else slice(None)
    assert durations(document)[known] == pytest.approx(truth.step_ns.mean(axis=0)[known], abs=2)


def test_a_draft_pass_that_is_marked_like_the_targets_is_no_step():
    rows = []
    for at in (0, 100, 200):
        rows += [host("draft", at, at + 10), host("step[DECODE bs=4]", at + 1, at + 9)]
        rows += [host("step[TARGET_VERIFY bs=4]", at + 10, at + 20)]
        rows += [compute(at + 5, at + 35, launch=at + 2), compute(at + 35, at + 105, launch=at + 11)]
    assert durations(analyze_rows(rows)) == [100 * US] * 3


def test_the_draft_models_prefill_belongs_to_the_prefill():
    names = ("step[EXTEND bs=1 toks=64]", "step[DRAFT bs=1]", "step[DRAFT bs=1]", "step[VERIFY bs=1]")
    rows = [host(name, 10 * at, 10 * at + 9) for at, name in enumerate(names)]
    rows += [compute(100 * at + 50, 100 * at + 150, launch=10 * at + 1) for at in range(4)]
    assert durations(analyze_rows(rows)) == [200 * US, 200 * US]


def test_sglang_loads_a_batchs_cache_before_its_marker():
    rows = [host("step[DECODE bs=1]", 0, 10), compute(5, 100, launch=1), compute(100, 110, launch=12)]
    rows += [compute(120, 500, launch=115), host("step[EXTEND bs=1 toks=64]", 116, 130), compute(500, 900, launch=117)]
    assert durations(analyze_rows(rows)) == [105 * US, 790 * US]


def test_an_idle_ranks_dummy_batch_is_no_part_of_the_iteration_before_it():
    rows = []
    for at in range(0, 600, 100):
        rows += [host(DECODE, at, at + 10)] * (at != 300)
        rows += [compute(at + 5, at + 95, launch=at + 1), comm(at + 95, at + 105, launch=at + 2, op="all_to_all")]
    document = analyze_rows(rows)
    assert (durations(document), document.outside_steps.window_ns) == ([100 * US] * 5, 100 * US)


@pytest.mark.parametrize("server", ["vllm", "sglang"])
def test_waiting_for_requests_is_in_no_step(serve, server):
    job = Serving(server=server, requests=4, decode_batch=1, pause_ns=PAUSE_NS, draft_passes=2)
    _, document = serve(job)
    busy = simulate(replace(job, pause_ns=0))
    assert document.outside_steps.request_wait_ns == pytest.approx(3 * PAUSE_NS, abs=100)
    assert durations(document) == pytest.approx(busy.step_ns.mean(axis=0), abs=5000)
    assert document.efficiency.lost_ns == 0


@pytest.mark.parametrize(
    ("names", "turns", "waited_us"),
    [
        (["scheduler.recv_requests"], 20, 50_000),
        (["scheduler.idle"], 1, 50_000),
        (["scheduler.recv_requests", "request_receiver.py(124): recv_requests"], 2, 0),
    ],
)
def test_a_decode_server_waits_for_requests_if_its_scheduler_turns_with_no_batch(names, turns, waited_us):
    rows = [host(name, 5000 + 2000 * turn, 5100 + 2000 * turn) for turn in range(turns) for name in names]
    for at in (0, 1000, 2000, 53_000, 54_000, 55_000):
        rows += [host("step[DECODE bs=1]", at, at + 10), compute(at, at + 1000, launch=at)]
    document = analyze_rows(rows)
    assert document.outside_steps.request_wait_ns == waited_us * US
    assert any(step.slow for step in document.steps) == (not waited_us)


def test_a_pause_with_older_requests_in_flight_stays_in_its_step(serve):
    """SGLang's next decode has 8 requests, of which the prefill brought one."""
    _, document = serve(Serving(server="sglang", requests=4, decode_batch=8, pause_ns=PAUSE_NS))
    assert document.outside_steps.request_wait_ns == 0


@pytest.mark.parametrize("detailed", [False, True])
def test_a_later_chunk_is_not_slow_but_a_stalled_one_is(serve, detailed):
    stall = HostStall(1, 9_000_000, steps=(9,))
    job = Serving(requests=4, chunks=3, decodes=1, detailed=detailed, prefill_layer_ns=4_000_000, faults=(stall,))
    truth, document = serve(job)
    assert truth.step_ns[0, 2] > 1.5 * truth.step_ns[0, 0]
    assert [step.step for step in document.steps if step.slow] == [9]
    assert document.efficiency.lost_ns == pytest.approx(stall.duration_ns, rel=0.1)
    assert [row.attention for row in document.serving.prefills[:2]] == (
        [888**2, 2 * 888**2] if detailed else [None] * 2
    )


def test_mixed_batches_are_a_phase_of_their_own(serve):
    truth, document = serve(Serving(requests=3, mixed=True))
    assert [step.phase for step in document.steps] == truth.phases
    rows = [(row.phase, row.iterations, row.tokens, row.decodes) for row in document.serving.phases]
    assert rows == [("prefill", 1, 888, 0), ("mixed", 2, 896, 8), ("decode", 12, 8, 8)]
    assert all(unit in document.verdict for unit in ("of a prefill", "of a mixed step", "of a decode step"))


def test_exposure_by_batch_size(serve):
    """Each of 8 all-reduces takes 10 µs, and 8,192 bytes a request at 200 GB/s. A large batch is no slow step."""
    _, document = serve(Serving(requests=3, decode_batch=4, batch_growth=16, noise=0, jitter_ns=0))
    rows = [row for row in document.serving.by_size if row.phase == "decode"]
    assert [(row.low, row.high, row.iterations) for row in rows] == [(4, 4, 4), (64, 64, 4), (1024, 1024, 4)]
    expected = 8 * (10_000 + np.array([4, 64, 1024]) * 8192 / 200)
    assert [row.exposed_comm_ns for row in rows] == pytest.approx(expected, abs=10)
    assert not any(step.slow for step in document.steps)


def test_an_export_keeps_the_iterations(tmp_path):
    simulate(
        Serving(server="sglang", draft_passes=3, decode_batch=1, pause_ns=PAUSE_NS, kv_load="saturated")
    ).write_kineto(tmp_path / "traces")
    assert commscope("export", tmp_path / "traces", "--events", tmp_path / "events.parquet").returncode == 0
    direct, exported = (analyze_files(tmp_path / name) for name in ("traces", "events.parquet"))
    assert (exported.steps, exported.serving) == (direct.steps, direct.serving)


def test_the_gate_judges_each_phase_and_doubts_another_batch_size(tmp_path):
    job = Serving(requests=6, decodes=6, layers=2, draft_passes=2)
    slower = replace(job, seed=1, latency_ns=60_000)
    for name, own in (("base", job), ("slower", slower), ("busier", replace(slower, decode_batch=64))):
        simulate(own).write_kineto(tmp_path / name)
    gate = ("--baseline", tmp_path / "base", "--max-regression", "5%", "--phase", "decode", "--jobs", "1")
    assert commscope("gate", tmp_path / "slower", *gate).returncode == 1
    busier = commscope("gate", tmp_path / "busier", *gate)
    assert busier.returncode == 3 and "has 8 requests" in " ".join(busier.stdout.split())


def test_markers_with_no_device_work_give_no_figures():
    document = analyze_rows([host("step[DECODE bs=1]", 0, 10), host("step[EXTEND bs=1 toks=9]", 20, 30)])
    assert document.serving is None and len(document.steps) == 2
