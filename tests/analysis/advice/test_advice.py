"""Advice on small jobs whose savings can be worked out on paper. Times are in microseconds."""

import re
import string

import numpy as np
import pytest

from commscope.analysis.advice.advise import LEVERS
from commscope.analysis.reduce import per_source
from commscope.analysis.reduce.tables import OverlapCosts
from commscope.model.frameworks.catalog import frameworks_with, marks, marks_in, settings
from commscope.model.host_spans import ACCUMULATE_GRAD, BACKWARD_NODE, DDP_FORWARD
from tests.timelines import US, analyze_files, analyze_rows, comm, compute, event, host

MB = 1 << 20


class Rank:
    """A host that runs far ahead of its device, unless `host_bound`."""

    def __init__(self, rank, host_bound=False):
        self.rows, self.rank, self.step, self.host_bound = [], rank, 0, host_bound
        self.clock, self.device, self.link = 0, 0 if host_bound else 100_000, 0

    def span(self, name, length=3):
        kind = "annotation" if name.startswith("FSDP") else None
        self.rows.append(host(name, self.clock, self.clock + length, self.rank, rule=kind))

    def stall(self, name, length):
        self.span(name, length)
        self.clock += length

    def _launch(self):
        self.rows.append(host("cudaLaunchKernel", self.clock + 1, self.clock + 2, self.rank))
        self.clock += 4
        return {"launch": self.clock - 3, "step": self.step}

    def kernel(self, length, under=None):
        if under:
            self.span(under)
        launch = self._launch()
        start = max(self.device, self.clock)
        self.device = start + length
        self.rows.append(compute(start, self.device, self.rank, stream="7", **launch))

    def collective(self, length, under=None, blocks=True, **columns):
        if under:
            self.span(under)
        launch = self._launch()
        start = max(self.device, self.link, self.clock)
        self.link = start + length
        self.rows.append(comm(start, self.link, self.rank, **{"stream": "20", "group": "0", **launch, **columns}))
        if blocks:
            self.wait()

    def wait(self):
        self.device = max(self.device, self.link)


def advice_for(one_step, host_bound=False):
    rows = []
    for number in range(2):
        rank = Rank(number, host_bound)
        for rank.step in range(5):
            began = rank.clock
            one_step(rank)
            rank.rows.append(event("step", began, rank.clock, number, f"ProfilerStep#{rank.step}", step=rank.step))
        rows += rank.rows
    return analyze_rows(rows, groups={"0": [0, 1]})


def training(layers=8, each=1000, bucket=1, ddp=True, blocks=False, passes=1, dtype="BFloat16", hooked=True):
    """A layer takes 1 ms forward and 2 ms backward, and its 1 MiB of gradients `each` to reduce."""

    def one_step(rank):
        for _ in range(passes):
            rank.kernel(1000 * layers, DDP_FORWARD if ddp else None)
            for layer in range(1, layers + 1):
                rank.kernel(2000, BACKWARD_NODE + "MmBackward0")
                if layer % bucket or not hooked:
                    rank.stall(BACKWARD_NODE + ACCUMULATE_GRAD, 4)
                else:
                    rank.collective(
                        each * bucket, BACKWARD_NODE + ACCUMULATE_GRAD, blocks, bytes=bucket * MB, dtype=dtype
                    )
            rank.wait()
        for _ in range(0 if hooked else layers):
            rank.collective(each, bytes=MB)
        rank.kernel(1000, "Optimizer.step#SGD.step")

    return advice_for(one_step)


def best(document):
    return document.advice[0].setting, document.advice[0].step_saving_ns / US


def near(value):
    return pytest.approx(value, rel=0.02)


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
    costs = OverlapCosts(np.arange(2), np.full(2, 60_000 * US), np.full(2, 5 * 3000 * US))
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


@pytest.mark.parametrize(
    ("names", "framework"),
    [
        (["FullyShardedDataParallel.forward"], "FSDP1"),
        (["PP:2SEND_F5"], "torch.distributed.pipelining"),
        (["TENSOR_MODEL_PARALLEL_GROUP"], "Megatron-Core"),
        (["dp_cp", "format:ascend"], "MindSpeed"),
        (["## start_sparse_data_dist 3 ##", DDP_FORWARD], "torchrec"),
        (["step[DECODE bs=8]"], "SGLang"),
        (["execute_context_0(0)_generation_8(8)", "format:ascend"], "vllm-ascend"),
        (["PreBackwardFunctionForModule"], "DeepSpeed"),
        (["mesh_tp"], "DTensor"),
    ],
)
def test_frameworks_are_known_by_their_marks(names, framework):
    assert frameworks_with(marks_in(names))[0] == framework


@pytest.mark.parametrize(
    ("names", "found"),
    [
        (["aten::mm", "cudaLaunchKernel"], {"pytorch", "nvidia"}),
        (["void at::native::vectorized_elementwise_kernel<4>", "hipExtModuleLaunchKernel"], {"pytorch", "amd"}),
        (["format:nsys", "saxpy", "MPI_Allreduce"], {"nvidia"}),
        (["device:TPU v4", "fusion.12"], {"tpu"}),
        (["hcom_allReduce__123_0", "Default/network/MatMul-op1"], {"ascend"}),
        (["ncclDevKernel_Generic"], set()),  # RCCL's kernels have these names too
    ],
)
def test_vendors_and_pytorch_are_known_by_their_marks(names, found):
    assert marks_in(names) == found


def test_every_setting_refers_to_what_exists():
    assert {setting.lever for setting in settings()} == set(LEVERS)
    for setting in settings():
        assert set(setting.frameworks) <= set(marks().frameworks) and set(setting.unless) <= set(marks().patterns)
        assert all(re.fullmatch(r"\w+", key or "_") for _, key, _, _ in string.Formatter().parse(setting.change))


def test_real_jobs_that_were_tuned_are_not_told_to_do_it_again(corpus):
    assert "async_op" not in [advice.setting for advice in analyze_files(corpus / "testbed/async").advice]
    assert [advice.setting for advice in analyze_files(corpus / "testbed/loader").advice] == ["num_workers"]
