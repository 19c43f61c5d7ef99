"""Advice on small jobs whose savings can be worked out on paper. Times are in microseconds."""

import numpy as np
import pytest

from commscope.analysis.reduce import per_source
from commscope.analysis.reduce.tables import OverlapCosts
from commscope.model.host_spans import ACCUMULATE_GRAD, BACKWARD_NODE, DDP_FORWARD
from tests.analysis.advice.jobs import MB, advice_for, best, near, training
from tests.timelines import US, analyze_files


def test_one_bucket_is_split_so_that_only_the_last_gradient_is_exposed():
    document = training(bucket=8)
    assert best(document) == ("bucket_cap_mb", near(7000)) and "bucket_cap_mb=1)" in document.advice[0].change
    assert document.advice[0].framework == "DDP" and document.advice[0].sites == [document.sites[0].label]
    assert document.advice[0].change in document.findings[0].next_step


def test_blocking_hooks_are_made_asynchronous():
    assert best(training(ddp=False, blocks=True)) == ("async_op", near(7000))


def test_reductions_after_the_backward_pass_are_moved_into_it():
    assert best(training(ddp=False, hooked=False)) == ("register_post_accumulate_grad_hook", near(7000))


@pytest.mark.parametrize("ddp", [False, True])
def test_a_link_that_is_always_busy_gets_fewer_bytes_and_nothing_that_is_on_already(ddp):
    # 32 ms of transfers begin 2 ms into a 16 ms pass. Halved, only the last 2 ms are exposed, in place of 18.
    document = training(each=4000, ddp=ddp, dtype="Float")
    assert [advice.setting for advice in document.advice] == ["bf16_compress_hook" if ddp else None]
    assert best(document)[1] == near(16_000)
    assert training(each=4000, ddp=ddp).advice == []


def test_accumulation_reduces_once():
    assert best(training(each=4000, passes=3)) == ("no_sync", near(2 * 18_000))


def test_dropped_calls_no_longer_make_ranks_wait_for_each_other():
    # The ranks take turns to be 6 ms slower, so each waits once a step. Without the first reduction, neither does.
    def one_step(rank):
        for turn in range(2):
            rank.kernel(10_000, DDP_FORWARD)
            rank.kernel(10_000 + 6000 * (rank.rank == turn), BACKWARD_NODE + "MmBackward0")
            length = 5000 + 6000 * (rank.rank != turn)
            rank.collective(length, BACKWARD_NODE + ACCUMULATE_GRAD, bytes=MB, dtype="BFloat16")
        rank.kernel(1000, "Optimizer.step#SGD.step")

    assert best(advice_for(one_step)) == ("no_sync", near(5000 + 6000))


def test_dropped_calls_no_longer_slow_the_kernels_beside_them(monkeypatch):
    # Two of the three passes lose their reductions, so two thirds of the 3 ms that overlap costs a step go too.
    plain = best(training(each=4000, passes=3))[1]
    costs = OverlapCosts(np.arange(2), np.full(2, 60_000 * US), np.full(2, 5 * 3000 * US), *np.zeros((2, 2), int))
    monkeypatch.setattr(per_source, "overlap_costs", lambda *_: costs)
    assert best(training(each=4000, passes=3))[1] - plain == pytest.approx(2000, rel=0.02)


def test_a_tuned_job_needs_nothing():
    assert training(each=300).advice == []


def sharded(rank, marks=()):
    for name in marks:
        rank.stall(name, 4)
    for stage, length in (("pre_forward", 1000), ("pre_backward", 2000)):
        for layer in range(4):
            rank.collective(800, f"FSDP::{stage} (layers.{layer})", op="all_gather", bytes=MB)
            rank.kernel(length)


def test_fsdp2_is_told_to_keep_its_parameters_and_to_prefetch_unless_it_does():
    advice = advice_for(sharded).advice
    assert [(a.setting, a.step_saving_ns / US) for a in advice] == [
        ("reshard_after_forward", near(3200)),
        ("set_modules_to_forward_prefetch", near(2400)),
    ]
    assert "4.19 MB" in advice[0].price
    assert len(advice_for(lambda rank: sharded(rank, ["FSDP::forward_prefetch for layers.1"])).advice) == 1


def test_activations_are_never_told_to_wait_for_the_optimizer():
    def one_step(rank):
        for under in ("forward", BACKWARD_NODE + "LinearBackward0"):
            for _ in range(4):
                rank.kernel(1000, under)
                rank.collective(1000, under, bytes=MB)

    (advice,) = advice_for(one_step).advice
    assert (advice.setting, advice.basis, advice.step_saving_ns / US) == (None, "bound", near(8000))


@pytest.mark.parametrize(
    ("span", "setting"),
    [("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", "num_workers"), ("Python GC", "gc.disable")],
)
def test_a_chore_is_taken_out_of_the_step(span, setting):
    def one_step(rank):
        rank.stall(span, 30_000)
        rank.stall("other work", 5000)
        rank.kernel(2000)

    assert best(advice_for(one_step, host_bound=True)) == (setting, near(30_000))


def test_a_sync_that_costs_the_host_its_lead():
    def one_step(rank):
        rank.stall("prepare", 3000)
        rank.kernel(10_000)
        rank.span("aten::item", rank.device - rank.clock + 6)
        rank.stall("cudaStreamSynchronize", rank.device - rank.clock + 5)

    document = advice_for(one_step, host_bound=True)
    assert ".item()" in document.advice[0].change and best(document)[1] == near(3000)


@pytest.mark.parametrize(
    ("mark", "setting"), [("vllm::moe", "max_cudagraph_capture_size"), ("aten::mm", "reduce-overhead")]
)
def test_eager_launches_want_a_graph(mark, setting):
    def one_step(rank):
        for _ in range(20):
            rank.stall(mark, 196)
            rank.kernel(50)

    document = advice_for(one_step, host_bound=True)
    assert best(document) == (setting, pytest.approx(20 * 150, rel=0.05)) and document.advice[0].basis == "bound"


def test_real_jobs_that_were_tuned_are_not_told_to_do_it_again(corpus):
    assert "async_op" not in [advice.setting for advice in analyze_files(corpus / "testbed/async").advice]
    assert [advice.setting for advice in analyze_files(corpus / "testbed/loader").advice] == ["num_workers"]
