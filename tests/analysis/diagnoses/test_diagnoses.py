"""Each diagnosis with its fault planted, and with it absent."""

from dataclasses import replace

import pytest

from commscope.analysis.diagnoses.topology import _slow_links
from commscope.model.trace import Link
from sample_traces.simulator import HotExpert, Job, Serving, SlowDevice, SlowLink, simulate
from tests.timelines import US, analyze_files, analyze_rows, comm, compute, event, notes_of

MOE = Job(dp=4, ep=4, steps=3)


@pytest.fixture
def analyze(tmp_path):
    def run(job, *faults, **options):
        simulate(replace(job, faults=faults)).write_kineto(tmp_path, gzip=False)
        return analyze_files(tmp_path, **options)

    return run


def codes(document):
    return [finding.code for finding in document.findings]


@pytest.mark.parametrize(("deepep", "basis"), [(False, "split_sizes"), (True, "compute")])
def test_a_hot_expert_is_named(analyze, deepep, basis):
    document = analyze(replace(MOE, deepep=deepep), HotExpert(2, 2))
    experts = document.experts
    assert (experts.hot_ranks, experts.imbalance_basis) == ([2], basis)
    assert experts.imbalance == pytest.approx(2 / 1.25, rel=0.03)
    assert "expert_imbalance" in codes(document)


@pytest.mark.parametrize("deepep", [False, True])
@pytest.mark.parametrize("faults", [(), (SlowDevice(2, 2),)])
def test_even_experts_are_not_accused_even_on_a_slow_device(analyze, deepep, faults):
    document = analyze(replace(MOE, deepep=deepep), *faults)
    assert document.experts.hot_ranks == [] and "expert_imbalance" not in codes(document)


def test_dispatch_combine_and_notify_stand_apart():
    rows = [
        comm(0, 30, op="all_to_all", phase="notify"),
        comm(30, 50, op="all_to_all", phase="dispatch"),
        compute(40, 80),
    ]
    rows += [comm(80, 90, op="all_to_all", phase="combine", algorithm="low_latency"), event("fused", 90, 100)]
    document = analyze_rows(rows)
    experts = document.experts
    assert {p.phase: p.exposed_comm_ns // US for p in experts.phases} == {"notify": 30, "dispatch": 10, "combine": 10}
    assert (experts.share, experts.exposed_share, experts.most_exposed_ns, experts.imbalance) == (
        0.6,
        0.5,
        60 * US,
        None,
    )
    assert {"hidden_transfers", "fused"} <= set(notes_of(document))


def test_sections_are_absent_without_their_traffic():
    document = analyze_rows([compute(0, 10)])
    assert (document.experts, document.serving, document.topology, document.copies) == (None, None, None, [])


@pytest.mark.parametrize(
    ("mode", "limit"),
    [("saturated", "link"), ("small", "small_copies"), ("slow_submit", "submission"), ("pageable", "pageable")],
)
def test_what_limits_a_kv_load(analyze, mode, limit):
    document = analyze(Serving(kv_load=mode, requests=1, decodes=1, layers=2))
    assert {row.limit for row in document.copies if row.direction == "h2d"} == {limit}
    assert codes(document)[0] == "exposed_h2d"
    assert ("small_copies" in codes(document)) == (mode == "small")


def test_a_load_that_compute_hides_is_no_finding(analyze):
    assert "exposed_h2d" not in codes(analyze(Serving(kv_load="hidden", layers=16, requests=1, decodes=1)))


def test_copy_rates_while_busy_and_over_the_burst():
    rows = [event("copy", 400 * i, 400 * i + 100, direction="h2d", bytes=2_000_000, memory="pinned") for i in range(4)]
    (row,) = analyze_rows(rows).copies
    assert (row.count, row.bytes, row.pinned, row.exposed_ns, row.busy_gb_s) == (4, 8_000_000, 4, 400 * US, 20)
    assert (row.burst_gb_s, row.limit) == (pytest.approx(8000 / 1300), "submission")


def test_copies_of_unknown_size_have_no_bandwidth():
    (row,) = analyze_rows([event("copy", 0, 10, direction="d2h")]).copies
    assert (row.bytes, row.busy_gb_s, row.limit) == (None, None, None)


@pytest.mark.parametrize(
    ("prefill", "decode"),
    [
        ("execute_context_1(888)_generation_0(0)", "execute_context_0(0)_generation_8(8)"),
        ("execute_888_context_1(sq888sk9)_generation_0(sq0sk0)", "execute_8_context_0(sq0sk0)_generation_8(sq8sk9)"),
        ("step[EXTEND bs=1 toks=888]", "step[DECODE bs=8]"),
    ],
)
def test_iterations_are_steps_and_a_prefill_is_not_a_slow_decode(prefill, decode):
    rows = [
        event("host", 0, 10, name=prefill),
        event("copy", 0, 3000, direction="h2d", launch=1),
        compute(3000, 9000, launch=2),
    ]
    rows.append(comm(9000, 10_000, launch=3))
    for index in range(1, 5):
        rows += [
            event("host", 10 * index, 10 * index + 10, name=decode),
            compute(9900 + 100 * index, 10_000 + 100 * index, launch=10 * index),
        ]
    document = analyze_rows(rows)
    assert [(step.phase, step.slow) for step in document.steps] == [("prefill", False), *[("decode", False)] * 4]
    (row,) = document.serving.prefills
    assert (row.tokens, row.duration_ns, row.exposed_load_ns, row.exposed_comm_ns) == (
        888,
        10_000 * US,
        3000 * US,
        1000 * US,
    )


def test_axes_and_reach_with_bubbles_apart_from_transfers(analyze):
    job = Job(
        tp=2,
        dp=2,
        pp=2,
        microbatches=2,
        schedule="gpipe",
        overlap=False,
        steps=2,
        ranks_per_host=4,
        noise=0,
        jitter_ns=0,
    )
    document = analyze(job)
    axes = {row.name: row for row in document.topology.axes}
    assert set(axes) == {"tp", "dp", "pp"}
    # Four sends and receives a step between hosts: 10 µs, and 16 MB at 50 GB/s.
    assert axes["pp"].exposed_transfer_ns == pytest.approx(2 * 4 * 330 * US, rel=0.02)
    assert axes["pp"].exposed_wait_ns > 5 * axes["pp"].exposed_transfer_ns and "pipeline_bubble" in codes(document)
    assert {row.name: row.comm_ns for row in document.topology.reach}["between_hosts"] == axes["pp"].comm_ns


def test_a_slow_group_is_named_and_a_group_between_hosts_is_not(analyze):
    job = Job(tp=2, dp=6, steps=3, ranks_per_host=3)
    assert analyze(job).topology.slow == []
    document = analyze(job, SlowLink(0, 4))
    assert [0, 1] in [path.ranks for path in document.topology.slow] and "slow_link" in codes(document)
    assert document.topology.slow[0].factor == pytest.approx(4, rel=0.05)


def test_a_slow_link_is_named_beside_its_like():
    links = [Link(0, target, "HCCS", 10**9, 50_000_000) for target in (1, 2, 3)]
    assert _slow_links([*links, Link(0, 8, "RDMA", 10**9, 200_000_000)]) == []
    (path,) = _slow_links([*links, Link(0, 4, "HCCS", 10**9, 200_000_000)])
    assert (path.ranks, path.factor, path.cost_ns) == ([0, 4], 4, 150_000_000)


def sized_collectives(sizes, slow_size=None):
    """20 µs of latency and 10 GB/s."""
    rows, now = [], 0
    for seq, size in enumerate(sizes):
        took = 20 + size / 10_000 + 500 * (size == slow_size)
        rows += [comm(now, now + took, rank, group="g", seq=seq, bytes=size) for rank in (0, 1)]
        now += took
    return analyze_rows(rows)


def test_the_fit_recovers_latency_and_bandwidth_and_finds_small_calls():
    document = sized_collectives([1000] * 200 + [100_000, 1_000_000, 10_000_000])
    (fit,) = document.topology.fits
    assert (fit.latency_ns, fit.peak_busbw_gb_s, fit.half_rate_bytes) == pytest.approx((20 * US, 10, 200_000), rel=1e-3)
    assert fit.too_small == 201 and "small_collectives" in codes(document)


def test_calls_are_not_called_latency_on_a_line_that_few_of_them_bear_out():
    few = sized_collectives([1000, 1000, 100_000, 1_000_000])
    astray = sized_collectives([1000] * 200 + [10_000] * 5 + [100_000, 1_000_000, 10_000_000], slow_size=10_000)
    for document in (few, astray):
        assert document.topology.fits[0].too_small and "small_collectives" not in codes(document)


def test_one_size_gives_no_fit():
    document = sized_collectives([10_000_000] * 5)
    assert document.topology.fits[0].latency_ns is None and "small_collectives" not in codes(document)


def test_mfu_now_and_with_communication_hidden():
    rows = [
        row
        for s in range(3)
        for row in (compute(1000 * s, 1000 * s + 800, step=s), comm(1000 * s + 800, 1000 * s + 1000, step=s))
    ]
    efficiency = analyze_rows(rows, world_size=10, flops_per_step=4e11, peak_tflops=100).efficiency
    assert (efficiency.mfu, efficiency.mfu_comm_hidden, efficiency.effective_fraction) == pytest.approx((0.4, 0.5, 1))
    assert analyze_rows(rows).efficiency.mfu is None


def test_two_slow_routes_between_the_same_ranks_have_different_names(corpus):
    first, second = analyze_files(corpus / "tables/slow_worker.parquet").topology.slow
    assert first.ranks == second.ranks == [0, 16] and first.name != second.name
