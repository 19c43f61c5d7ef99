"""Jobs that look as if they wanted some advice, and do not; and how sure advice says it is."""

import json

import pytest

from commscope.model.host_spans import ACCUMULATE_GRAD, BACKWARD_NODE, DDP_FORWARD
from tests.analysis.advice.jobs import MB, advice_for, best, near, training
from tests.timelines import US, analyze_files, analyze_rows, comm, compute, event, host

LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


def settings_of(document):
    return [advice.setting for advice in document.advice]


def test_a_gradient_cannot_be_split_or_sent_before_it_is_made():
    # The bucket takes 8 ms. If the last gradient is three quarters of it, 6 ms stay exposed, whatever the cap.
    small, large = [2 * MB // 7] * 7, [6 * MB]
    assert best(training(bucket=8, sizes=small + large)) == ("bucket_cap_mb", near(2000))
    assert training(bucket=8, sizes=[8] * 7 + [8 * MB]).advice == []
    assert best(training(bucket=8, sizes=large + small))[1] > 6000


def test_smaller_buckets_are_sure_only_if_the_gradients_sizes_are_known():
    known, unknown = training(bucket=8, sizes=[MB] * 8), training(bucket=8)
    assert known.advice[0].basis == "replay" and "That saves" in known.findings[0].next_step
    assert unknown.advice[0].basis == "estimate" and "saves" not in unknown.findings[0].next_step
    assert "if no one gradient fills" in unknown.findings[0].next_step


def test_a_gradients_size_is_read_from_its_recorded_shape(tmp_path):
    # Two gradients, 10 ms apart, share a 10 ms all-reduce. Halves would hide 5 ms of it; a large last one nothing.
    def advised(last):
        for rank in range(2):
            events = []

            def span(name, start, length, thread=1, elements=None, events=events):
                args = {"Input Dims": [[elements]], "Input type": ["c10::Half"]} if elements else {}
                category = "cpu_op" if "::" in name else "user_annotation"
                own = {"name": name, "cat": category, "ts": start, "dur": length, "args": args}
                events.append({"ph": "X", "pid": 1, "tid": thread, **own})

            for step in range(4):
                at = step * 32_000
                span(f"ProfilerStep#{step}", at, 32_000)
                span(DDP_FORWARD, at, 1000)
                span("aten::mm", at + 10, 980)
                for start, elements in ((at + 1000, MB - last), (at + 11_000, last)):
                    span(BACKWARD_NODE + "MmBackward0", start, 9960)
                    span("aten::mm", start + 5, 9950)
                    span(BACKWARD_NODE + ACCUMULATE_GRAD, start + 9965, 30)
                    span(ACCUMULATE_GRAD, start + 9966, 4, elements=elements)
                span("c10d::allreduce_", at + 20_975, 10)
                span("gloo:all_reduce", at + 21_000, 10_000, 2, MB)
                span("aten::add_", at + 31_010, 980)
            header = {"distributedInfo": {"backend": "gloo", "rank": rank, "world_size": 2}}
            (tmp_path / f"rank{rank}.json").write_text(json.dumps({**header, "traceEvents": events}))
        return [(advice.setting, advice.basis) for advice in analyze_files(tmp_path).advice]

    assert advised(MB // 2) == [("bucket_cap_mb", "replay")]
    assert advised(MB - 64) == []


@pytest.mark.parametrize("size", [MB, None])
def test_a_backward_pass_inside_the_optimizers_step_does_not_accumulate(size):
    # As Lightning has it: one pass under no_sync, and one that reduces, which the optimizer runs.
    def one_step(rank):
        for is_last in (False, True):
            if is_last:
                rank.span("Optimizer.step#AdamW.step", 16)
            rank.kernel(4000, DDP_FORWARD)
            rank.kernel(8000, BACKWARD_NODE + "MmBackward0")
            if is_last:
                rank.collective(6000, BACKWARD_NODE + ACCUMULATE_GRAD, bytes=size)
                rank.kernel(1000)

    document = advice_for(one_step)
    assert "no_sync" not in settings_of(document) and document.sites[0].stage == "backward"


def test_hsdp_may_skip_only_its_all_reduces():
    def one_step(rank):
        for _ in range(2):
            rank.kernel(4000, "FSDP::pre_forward")
            rank.kernel(8000, BACKWARD_NODE + "MmBackward0")
            rank.collective(1000, BACKWARD_NODE + "RegisterPostBackwardFunctionBackward", op="reduce_scatter", bytes=MB)
            rank.collective(3000, BACKWARD_NODE + "RegisterPostBackwardFunctionBackward", bytes=MB // 2)
        rank.kernel(1000, "Optimizer.step#SGD.step")

    assert [(advice.setting, advice.step_saving_ns / US) for advice in advice_for(one_step).advice] == [
        ("set_requires_gradient_sync", near(4000)),
        ("set_requires_all_reduce", near(3000)),
    ]


def broadcasting(opening, steps=range(5)):
    def one_step(rank):
        rank.span(DDP_FORWARD, 20)
        for name in opening if rank.step in steps else ():
            rank.stall(name, 2)
        if rank.step in steps:
            rank.collective(2000, "c10d::broadcast_", op="broadcast", bytes=MB)
        rank.kernel(8000, "aten::mm")
        rank.clock += 20

    return advice_for(one_step)


def test_only_a_model_with_buffers_is_told_not_to_broadcast_them():
    assert best(broadcasting(["aten::flatten_dense_tensors"])) == ("broadcast_buffers", near(2000))
    assert broadcasting(["aten::empty"], steps=[1]).advice == []  # DDP agrees on its buckets' order, once
    assert broadcasting(["aten::randint"]).advice == []  # the model's own broadcast


def test_a_broadcast_on_a_cpu_is_saved_once_and_for_as_long_as_its_receiver_takes():
    # The root is done in 4 ms and the receiver in 6 ms. Both then compute for 10 ms, and meet in an all-reduce.
    rows = []
    for step in range(4):
        for rank, took in enumerate((4000, 6000)):
            at, own = step * 16_200, {"step": step, "thread": "main"}
            spans = [(DDP_FORWARD, 0, took + 10_020), ("aten::flatten_dense_tensors", 1, 2), ("c10d::broadcast_", 3, 9)]
            spans += [("aten::mm", took + 20, took + 10_020)]
            rows += [host(name, at + start, at + end, rank, stream="main") for name, start, end in spans]
            rows += [event("step", at, at + 16_200, rank, f"ProfilerStep#{step}", step=step, stream="main")]
            rows += [compute(at + 1, at + 2, rank, launch=at + 1, stream="main", **own)]
            rows += [compute(at + took + 20, at + took + 10_020, rank, launch=at + took + 20, stream="main", **own)]
            own |= {"group": "0", "stream": "gloo"}
            rows += [comm(at + 10, at + 10 + took, rank, "broadcast", launch=at + 4, seq=2 * step, **own)]
            rows += [comm(at + took + 10_030, at + 16_190, rank, launch=at + took + 10_025, seq=2 * step + 1, **own)]
    assert best(analyze_rows(rows, groups={"0": [0, 1]})) == ("broadcast_buffers", pytest.approx(6000, rel=0.05))


def syncing(call, under=None, copy=None, stalls=range(5)):
    """The host prepares for 3 ms, which it could do while the device works."""

    def one_step(rank):
        rank.stall("prepare", 3000 if rank.step in stalls else 10)
        rank.kernel(10_000, "aten::mm")
        if copy:
            rank.kernel(100, kind="copy", direction=copy[0], bytes=copy[1])
        rank.sync(call, under)

    return advice_for(one_step, host_bound=True)


@pytest.mark.parametrize(
    ("call", "under", "copy", "named"),
    [
        ("cudaStreamSynchronize", "aten::item", ("d2h", 4), "Take .item() out"),
        ("cudaStreamSynchronize", "aten::nonzero", None, "Take nonzero() out"),
        ("cudaStreamSynchronize", "aten::to", ("h2d", 64), "Take blocking .to(device) out"),
        ("cudaDeviceSynchronize", None, None, "Take synchronize() out"),
        ("cudaFree", "aten::empty", None, "expandable_segments"),
    ],
)
def test_a_wait_is_named_for_what_it_is(call, under, copy, named):
    (advice,) = syncing(call, under, copy).advice
    assert named in advice.change and advice.basis == "estimate"
    assert advice.step_saving_ns / US == pytest.approx(3000 * 4 / 5, rel=0.3)


def test_a_wait_that_is_needed_or_not_understood_is_left_alone():
    assert syncing("cudaDeviceSynchronize", copy=("d2h", 64 * MB)).advice == []  # gradients for a CPU optimizer
    assert syncing("cudaStreamSynchronize").advice == []


def test_syncs_are_not_blamed_for_one_stall():
    assert syncing("cudaStreamSynchronize", "aten::item", stalls=[3]).advice == []


def loading(lengths):
    def one_step(rank):
        rank.kernel(20_000, "aten::mm")
        rank.sync("cudaStreamSynchronize")
        rank.stall(LOADER, lengths[rank.step])
        rank.kernel(100)

    return advice_for(one_step, host_bound=True, steps=len(lengths))


def test_one_stall_of_a_loader_counts_for_no_more_than_the_next_longest():
    assert loading([50, 50, 9000, 50, 50]).advice == []
    assert best(loading([1000, 1000, 9000, 1000, 1000])) == ("num_workers", near(1000))


def test_one_step_cannot_show_that_a_stall_recurs():
    assert "other steps are like this one" in loading([9000]).advice[0].caveat


def test_fsdp2s_copies_go_with_its_gathers():
    def one_step(rank):
        for stage, length in (("pre_forward", 1000), ("pre_backward", 2000)):
            for layer in range(4):
                rank.span(f"FSDP::{stage} (layers.{layer})", 8)
                rank.collective(800, f"FSDP::all_gather (layers.{layer})", op="all_gather", bytes=MB)
                rank.kernel(300, f"FSDP::all_gather_copy_out (layers.{layer})")
                rank.kernel(length)

    assert best(advice_for(one_step)) == ("reshard_after_forward", near(4 * (800 + 300)))


def serving(exchanges):
    """Each name is a 300 us exchange of tokens, or a number for so much compute."""

    def one_step(rank):
        for part in exchanges * 4:
            if isinstance(part, str):
                rank.collective(300, op="all_to_all", name=f"deep_ep::internode_ll::{part}")
            else:
                rank.kernel(part, "sglang::layer")

    return advice_for(one_step)


def test_two_batch_overlap_is_advised_with_its_price_unless_the_halves_take_turns():
    whole = serving([400, "dispatch", 400, "combine"])
    assert settings_of(whole) == ["enable_two_batch_overlap"]
    assert "at most 2.40 ms" in whole.findings[0].next_step and "compute slower" in whole.findings[0].next_step
    assert settings_of(serving([400, "dispatch", "dispatch", 400, "combine", "combine"])) == settings_of(whole)
    assert serving([400, "dispatch", 400, "dispatch", 400, "combine", 400, "combine"]).advice == []


@pytest.mark.parametrize(
    ("kernel", "kind", "is_fused"),
    [
        ("oneshotAllreduceFusionKernel<8, half, true>", "fused", True),
        ("allreduce_fusion_kernel_oneshot_lamport<0, half>", "comm", False),
    ],
)
def test_fusion_is_on_only_if_a_kernel_does_both(kernel, kind, is_fused):
    def one_step(rank):
        rank.kernel(1000, "vllm::attention")
        rank.collective(500)
        rank.kernel(100, kind=kind, name=kernel, op="all_reduce")

    assert ("fuse_allreduce_rms" in settings_of(advice_for(one_step))) != is_fused


def test_fewer_bytes_are_sure_to_help_only_long_transfers():
    def basis(each):
        def one_step(rank):
            rank.kernel(each, DDP_FORWARD)
            rank.kernel(each, BACKWARD_NODE + "MmBackward0")
            rank.collective(each, BACKWARD_NODE + ACCUMULATE_GRAD, bytes=MB, dtype="Float")
            rank.kernel(each)

        return next(advice.basis for advice in advice_for(one_step).advice if advice.setting == "bf16_compress_hook")

    assert (basis(4000), basis(100)) == ("replay", "estimate")


@pytest.mark.parametrize(("busy", "basis"), [(0, "replay"), (2000, "estimate")])
def test_a_saving_is_not_sure_if_the_profiled_host_ran_for_much_of_the_calls(busy, basis):
    def one_step(rank):
        for _ in range(2):
            rank.kernel(1000, DDP_FORWARD)
            rank.kernel(2000, BACKWARD_NODE + "MmBackward0")
            rank.collective(6000, BACKWARD_NODE + ACCUMULATE_GRAD, bytes=MB)
            rank.stall("python", 3000 + busy)
            rank.sync("cudaStreamSynchronize")
        rank.kernel(1000, "Optimizer.step#SGD.step")

    advice = advice_for(one_step, host_bound=True).advice[0]
    assert (advice.setting, advice.basis) == ("no_sync", basis)


def test_dropping_calls_that_ran_beside_compute_of_unknown_pace_is_an_estimate():
    beside, blocking = (training(each=3000, passes=3, blocks=blocks).advice[0] for blocks in (False, True))
    assert (beside.setting, beside.basis, blocking.basis) == ("no_sync", "estimate", "replay")
    assert "do not slow the compute" in beside.doubt


def test_more_micro_batches_say_what_they_assume():
    # Two stages and one micro-batch: each waits 10 ms for the other.
    rows = []
    for step in range(4):
        at, pair = step * 20_200, {"group": "pp", "step": step}
        rows += [compute(at, at + 10_000, 0, step=step), compute(at + 10_100, at + 20_100, 1, step=step)]
        rows += [comm(at + 10_000, at + 10_100, 0, "send", seq=2 * step, **pair)]
        rows += [comm(at, at + 10_100, 1, "recv", seq=2 * step, **pair)]
        rows += [comm(at + 20_100, at + 20_200, 1, "send", seq=2 * step + 1, **pair)]
        rows += [comm(at + 10_100, at + 20_200, 0, "recv", seq=2 * step + 1, **pair)]
    document = analyze_rows(rows)
    assert best(document) == (None, pytest.approx(5000, rel=0.05)) and "torch" not in document.advice[0].message
    said = document.findings[0].next_step
    assert "if half the work takes half the time" in said and "saves" not in said
