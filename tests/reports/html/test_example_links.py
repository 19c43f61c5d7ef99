"""Findings with no site and no culprit lead to a close-up of their cost, in Chromium. Times are in microseconds."""

import re

import pytest

import commscope
from commscope.pipeline import slices
from commscope.reports.html import render_report
from tests.analysis.detail.timelines.jobs import analysis_of
from tests.analysis.serving.test_kv import DECODE, copy
from tests.analysis.serving.test_who_holds_up import PREFILL, data_parallel_rows
from tests.reports.html.test_evidence_links import SYNC, WORK, assert_opens, job
from tests.reports.html.test_exploring import fact, finding, open_timeline
from tests.timelines import US, comm, compute, host


@pytest.fixture(params=["whole", "in slices"])
def any_size(request, monkeypatch):
    if request.param == "in slices":
        monkeypatch.setattr(slices, "SLICE_BYTES", 1)


def assert_waits_for(expect, page, rank):
    expect(fact(open_timeline(page).locator(".details"), "Waiting")).to_contain_text(re.compile(f"for rank {rank};"))


def test_a_slow_link_opens_a_slow_transfer_of_its_own_group(follow, expect, any_size):
    rows = []
    for step, rank in ((step, rank) for step in range(8) for rank in range(16)):
        at, took = 20_000 * step, 4000 if rank // 2 == 5 and step >= 2 else 1000
        own = {"step": step, "group": f"tp{rank // 2}", "seq": step, "bytes": 10**7, "name": "allreduce"}
        rows += [compute(at, at + 15_000, rank, step=step), comm(at + 15_000, at + 15_000 + took, rank, **own)]
    assert_opens(expect, follow(rows, "slow_link"), "allreduce", "1[01]", "[2-7]", "4.00 ms")


def test_bandwidth_below_the_benchmark_opens_a_call_of_that_operation(follow, expect, tmp_path):
    """The longer all-gather has no benchmark, and rank 1 does not wait."""
    rows = job(lambda rank, step: [("compute", 9000 + 10 * (rank == 1), "gemm"), SYNC, WORK, ("comm", 5000, "gather")])
    for row in (row for row in rows if row["kind"] == "comm"):
        row |= {"bytes": 4_000_000, "op": "all_gather" if row["name"] == "gather" else "all_reduce"}
    lines = ["# nThread 1 nGpus 1", "#  size count type redop root time algbw busbw #wrong time algbw busbw #wrong"]
    lines += [f"{mb}000000 {mb * 250000} float sum -1" + f" {mb}00.0 10.00 13.33 0" * 2 for mb in (1, 16)]
    (tmp_path / "bench.log").write_text("\n".join([*lines, "# Avg bus bandwidth : 13\n"]))
    page = follow(rows, "below_reference", reference=f"{tmp_path / 'bench.log'},op=all_reduce,ranks=3")
    assert_opens(expect, page, "allreduce", "1", r"\d", "1.00 ms")


def test_small_collectives_open_a_small_one_and_not_the_longest(follow, expect):
    rows, now = [], 0
    for seq, size in enumerate([1000] * 200 + [100_000, 1_000_000, 10_000_000]):
        own = {"group": "g", "seq": seq, "bytes": size, "step": 3, "name": "allreduce"}
        rows += [comm(now, now + 20 + size / 10_000, rank, **own) for rank in (0, 1)]
        now += 20 + size / 10_000
    rows += [compute(now, now + 10, rank, step=3) for rank in (0, 1)]
    assert_opens(expect, follow(rows, "small_collectives"), "allreduce", "[01]", "3", "20.1 µs")


def test_the_cost_of_overlap_opens_a_kernel_that_was_slowed(follow, expect, any_size):
    """Only on rank 1, in step 2."""
    rows = []
    for step, rank in ((step, rank) for step in range(4) for rank in range(2)):
        at, took = 2000 * step, 130 if (rank, step) == (1, 2) else 100
        rows += [compute(at + 100 * n, at + 100 * n + 100, rank, name="gemm", step=step) for n in range(8)]
        rows += [compute(at + 800 + 130 * n, at + 800 + 130 * n + took, rank, name="gemm", step=step) for n in range(8)]
        rows += [comm(at + 800, at + 2000, rank, step=step, group="dp", seq=step)]
    assert_opens(expect, follow(rows, "overlap_cost"), "gemm", "1", "2", "130 µs")


def test_imbalance_opens_a_wait_for_the_slowest_rank_of_that_step(follow, expect, any_size):
    """In step n, rank n is the slowest."""
    rows = job(lambda rank, step: [("compute", 10_000 + 6000 * (rank == step), "gemm"), SYNC], ranks=8)
    page = follow(rows, "straggler")
    assert_opens(expect, page, "allreduce", r"\d", r"\d", "7.00 ms")
    assert_waits_for(expect, page, re.search(r"in step (\d)", open_timeline(page).locator(".details").inner_text())[1])


def test_uneven_batches_open_a_wait_for_the_rank_that_prefills(follow, expect):
    page = follow(data_parallel_rows(PREFILL, attention_us=7000), "uneven_batches", "mixed")
    assert_opens(expect, page, "comm", "[013]", r"\d", "6.10 ms")
    assert_waits_for(expect, page, 2)


def experts(load):
    """`load(rank, step)` is its experts' work, in times the others'."""
    rows = job(
        lambda rank, step: [
            ("compute", 5000, "attention"),
            ("comm", 200, "dispatch"),
            ("compute", 5000 * load(rank, step), "experts"),
            ("comm", 200, "combine"),
        ],
        ranks=4,
    )
    return [row | {"op": "all_to_all", "phase": row["name"]} if row["kind"] == "comm" else row for row in rows]


def test_a_hot_expert_opens_its_own_kernel(follow, expect):
    page = follow(experts(lambda rank, step: 3 if rank == 1 else 1), "expert_imbalance")
    assert_opens(expect, page, "experts", "1", r"\d", "15.0 ms")


def test_experts_that_are_hot_in_turn_open_a_wait_for_the_busiest(follow, expect):
    page = follow(experts(lambda rank, step: 3 if rank == step % 4 else 1), "expert_imbalance")
    assert_opens(expect, page, "combine", r"\d", r"\d", "10.2 ms")
    step = re.search(r"in step (\d)", open_timeline(page).locator(".details").inner_text())[1]
    assert_waits_for(expect, page, int(step) % 4)


def test_a_burst_of_kv_copies_opens_one_in_its_own_step(follow, expect):
    rows = [compute(1000 * at, 1000 * at + 900, launch=1000 * at + 1, stream="main") for at in range(6)]
    rows += [host(DECODE, 1000 * at, 1000 * at + 10) for at in range(6)]
    rows += [copy(5900, 7900, "p2p", 10**8) | {"launch_ns": 5002 * US, "name": "pull"}]
    assert_opens(expect, follow(rows, "kv_transfer"), "pull", "0", "5", "2.00 ms")


def test_copies_open_their_rank_though_it_is_one_of_many(follow, expect):
    rows = job(lambda rank, step: [("copy", 3000 + 10 * (rank == 37), "h2d"), WORK, SYNC], ranks=40, steps=3)
    assert_opens(expect, follow(rows, "exposed_h2d"), "h2d", "37", r"\d", "3.01 ms")


def test_small_copies_open_one_of_them(follow, expect):
    rows = job(lambda rank, step: [*[("copy", 20 + (rank == 2), "h2d")] * 50, WORK, SYNC])
    rows = [row | {"bytes": 4096} if row["kind"] == "copy" else row for row in rows]
    assert_opens(expect, follow(rows, "small_copies"), "h2d", "2", r"\d", "21.0 µs")


def test_a_hang_opens_the_call_that_never_ended(follow, expect):
    rows = job(lambda rank, step: [WORK, ("comm", 600_000_000 if step == 7 else 1000, "allreduce")])
    rows = [row for row in rows if (row["timeline"], row["step"], row["kind"]) != (1, 7, "comm")]
    assert_opens(expect, follow(rows, "hang", link="The most exposed call"), "allreduce", "[02]", "7", "")


def test_with_no_compute_recorded_a_culprit_opens_a_wait_for_it(show, expect, corpus):
    page = show(commscope.analyze(corpus / "torch/rocm_merged_nccl_only").to_html())
    finding(page, "Rank 3 costs").get_by_role("link", name="A wait in the timeline").click()
    assert_waits_for(expect, page, 3)


def test_exposure_apart_from_a_larger_batch_opens_a_call_that_did_not_wait_for_it(follow, expect):
    rows = data_parallel_rows(PREFILL, attention_us=1500)
    assert_opens(expect, follow(rows, "exposed_comm", "mixed"), "comm", r"\d", r"\d", "100 µs")


def test_exposure_apart_from_a_slow_link_opens_a_call_of_usual_length(show, expect, corpus):
    """The link of rank 3 has a quarter of the rate, so its calls take 350 ms where the others' take under 100."""
    page = show(commscope.analyze(corpus / "testbed/mesh_slow_link").to_html())
    finding(page, "Apart from what the culprits cost").get_by_role("link", name="A call in the timeline").click()
    assert_opens(expect, page, "gloo:all_reduce", "[012]", r"\d", r" \d\d\.\d ms")


def test_a_rank_whose_call_ended_early_is_not_said_to_have_come_last(show, expect, tmp_path):
    """As with gloo: in the second call, rank 1 begins 1 ms before rank 0, and ends 3 ms before it."""
    rows = []
    for step, rank in ((step, rank) for step in range(4) for rank in range(2)):
        at, own = 30_000 * step, {"step": step, "group": "dp", "name": "allreduce"}
        rows += [comm(at + 10 * n, at + 10 * n + 10, rank, seq=10 * step + n, **own) for n in range(9)]
        rows += [compute(at + 90, at + 10_000 - 1000 * rank, rank, step=step)]
        rows += [comm(at + 10_000 - 1000 * rank, at + 20_000 - 3000 * rank, rank, seq=10 * step + 9, **own)]
    page = show(render_report(analysis_of(rows, tmp_path)))
    page.locator("#operations a[href^='#at.']").first.click()
    waiting = fact(open_timeline(page).locator(".details"), "Waiting")
    expect(waiting).to_contain_text("2.00 ms longer than on rank 1, which began earlier")
    waiting.get_by_role("link").click()
    expect(waiting).to_contain_text("none: it is the shortest")
