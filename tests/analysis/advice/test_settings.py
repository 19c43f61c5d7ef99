"""Which settings a run is offered, going by its marks, and that their words fit the screen."""

import re
import string
from collections import defaultdict

import pytest

from commscope.analysis.advice.advise import LEVERS
from commscope.analysis.advice.checks import fit_of
from commscope.analysis.advice.doubts import Assumption, Risk
from commscope.model.frameworks.catalog import conditions, frameworks_with, marks, marks_in, settings
from commscope.model.host_spans import DDP_FORWARD
from commscope.reports.terminal.summary import paragraph
from commscope.result.advice_phrases import advised_change, advised_saving
from commscope.result.schema import Phase

CUDA, NPU, ATEN = "cudaLaunchKernel", "aclnnMatmul", "aten::mm"
MEGATRON, SGLANG, VLLM = "TENSOR_MODEL_PARALLEL_GROUP", "step[DECODE bs=8]", "vllm::moe"


def offered(lever, *names, op=None):
    """The first setting of a lever that fits a run with these names, and what it says that it needs."""
    for setting in settings():
        if setting.lever == lever and (not op or op in setting.ops) and (fit := fit_of(setting, marks_in(names))):
            return setting.name, fit.needs
    return None


@pytest.mark.parametrize(
    ("lever", "names", "name"),
    [
        ("halve_gradients", [DDP_FORWARD, CUDA], "bf16_compress_hook"),
        ("halve_gradients", [DDP_FORWARD, NPU], "fp16_compress_hook"),
        ("halve_gradients", [MEGATRON, CUDA], "grad_reduce_in_bf16"),
        ("capture_graphs", [ATEN, CUDA], "reduce-overhead"),
        ("capture_graphs", ["saxpy", CUDA], None),
        ("capture_graphs", [ATEN, "device:TPU v5"], None),
        ("capture_graphs", [VLLM, ATEN, NPU], None),
        ("capture_graphs", [MEGATRON, CUDA], "cuda_graph_impl"),
        ("capture_graphs", [MEGATRON, CUDA, "_GroupedLinear"], "cuda_graph_modules"),
        ("overlap_gradients", ["fusion.3", "device:TPU v5"], None),
        ("microbatches", ["fusion.3", "device:TPU v5"], None),
        ("microbatches", [ATEN, "mesh_loss_mesh"], "num_pp_microbatches"),
        ("drop", ["FSDP::all_gather", "mesh_loss_mesh"], "fsdp_reshard_after_forward"),
        ("skip_syncs", ["deepspeed/x.py(1): overlapping_partition_gradients_reduce_epilogue"], "stage"),
    ],
)
def test_a_setting_is_of_the_framework_and_vendor_that_the_run_shows(lever, names, name):
    assert offered(lever, *names)[0] == name


@pytest.mark.parametrize(
    ("lever", "names"),
    [
        ("halve_gradients", ["FSDP::all_gather", "torchtitan/trainer.py(5): train_step"]),
        ("skip_syncs", ["deepspeed/runtime/zero/stage3.py(9): overlapping_partition_gradients_reduce_epilogue"]),
        ("drop", ["deepspeed/runtime/engine.py(3): step"]),
        ("drop_syncs", ["saxpy", CUDA]),
        ("microbatches", ["MPI_Send", CUDA]),
        ("split_batch", [SGLANG, CUDA, "deep_ep::elastic::dispatch_impl"]),
        ("split_batch", [SGLANG, CUDA, "deep_gemm::sm100_fp8_fp4_mega_moe_impl"]),
    ],
)
def test_a_setting_that_would_fail_or_do_nothing_is_withheld(lever, names):
    assert offered(lever, *names) is None


def test_a_condition_is_said_unless_the_trace_shows_that_it_is_met():
    assert offered("balance_experts", VLLM) == ("enable_eplb", ["expert parallelism"])
    assert offered("balance_experts", VLLM, "deep_ep::internode_ll::dispatch") == ("enable_eplb", [])
    assert "recomputation" in offered("hide", MEGATRON, CUDA, op="all_to_all")[1][0]


def test_tensor_parallel_all_reduces_are_overlapped_only_without_expert_parallelism():
    assert offered("split_batch", VLLM, CUDA, op="all_reduce")[0] == "enable_dbo"
    assert offered("split_batch", VLLM, CUDA, "deep_ep::intranode::dispatch", op="all_reduce") is None


@pytest.mark.parametrize(
    ("names", "framework"),
    [
        (["FullyShardedDataParallel.forward"], "FSDP1"),
        (["PP:2SEND_F5"], "torch.distributed.pipelining"),
        ([MEGATRON], "Megatron-Core"),
        (["dp_cp", "format:ascend"], "MindSpeed"),
        (["## start_sparse_data_dist 3 ##", DDP_FORWARD], "torchrec"),
        ([SGLANG], "SGLang"),
        (["execute_context_0(0)_generation_8(8)", "format:ascend"], "vllm-ascend"),
        (["PreBackwardFunctionForModule"], "DeepSpeed"),
        (["mesh_tp"], "DTensor"),
        (["mesh_tp", "mesh_efsdp"], "torchtitan"),
    ],
)
def test_frameworks_are_known_by_their_marks(names, framework):
    assert frameworks_with(marks_in(names))[0] == framework


@pytest.mark.parametrize(
    ("names", "found"),
    [
        ([ATEN, CUDA], {"pytorch", "nvidia"}),
        (["void at::native::vectorized_elementwise_kernel<4>", "hipExtModuleLaunchKernel"], {"pytorch", "amd"}),
        (["format:nsys", "saxpy", "MPI_Allreduce"], {"nvidia", "mpi"}),
        (["device:TPU v4", "fusion.12"], {"tpu"}),
        (["hcom_allReduce__123_0", "Default/network/MatMul-op1"], {"ascend"}),
        (["ncclDevKernel_Generic"], set()),  # RCCL's kernels have these names too
    ],
)
def test_vendors_and_pytorch_are_known_by_their_marks(names, found):
    assert marks_in(names) == found


def test_every_setting_refers_to_what_exists():
    assert {setting.lever for setting in settings()} == set(LEVERS)
    assert {name for setting in settings() for name in setting.conditions} == set(conditions())
    for condition in conditions().values():
        assert {*condition.met_by, *condition.broken_by} <= set(marks().patterns)
    for setting in settings():
        assert set(setting.frameworks) <= set(marks().frameworks)
        assert {*setting.vendors, *setting.needs, *setting.unless, *setting.on} <= set(marks().patterns)
        assert all(re.fullmatch(r"\w+", key or "_") for _, key, _, _ in string.Formatter().parse(setting.change))


DOUBTS = {
    "split_buckets": Assumption.EVEN_GRADIENTS,
    "overlap_gradients": Assumption.STEADY_GRADIENTS,
    "microbatches": Assumption.HALF_THE_TIME,
    "more_workers": Assumption.WORKERS_SCALE,
    "load_in_background": Assumption.WORKERS_SCALE,
    "keep_buffers": Assumption.HOST_IS_SLOW,
    "drop_syncs": Assumption.SYNCS_CAN_GO,
    "keep_memory": Assumption.FRAGMENTED,
    "capture_graphs": Risk.PROFILER,
    "balance_experts": Risk.MOVING_LOAD,
    "hide": Risk.SLOWER_COMPUTE,
    "hide_the_rest": Risk.SLOWER_COMPUTE,
    "split_batch": Risk.SLOWER_HALVES,
    "split_the_rest": Risk.SLOWER_HALVES,
}


@pytest.mark.parametrize("setting", settings(), ids=lambda setting: f"{setting.lever}-{setting.name}")
def test_a_change_its_conditions_and_its_doubt_fit_three_lines_of_a_narrow_terminal(setting):
    values = defaultdict(lambda: "130000", op="reduce_scatter", memory="up to 4.19 GB more memory")
    values["syncs"] = ".item(), nonzero(), synchronize() and blocking .to(device)"
    change = advised_change(setting.change, [conditions()[name].words for name in setting.conditions])
    doubt = DOUBTS.get(setting.lever, Risk.NO_PEERS)
    basis, words = ("bound", setting.risk) if isinstance(doubt, Risk) else ("estimate", None)
    step = Phase(unit="a decode step" if {"vLLM", "SGLang"} & set(setting.frameworks) else "a step")
    said = f"{change.format_map(values)}. {advised_saving(step, 29_300_000, basis, words or doubt.value)}"
    assert len(paragraph(said, 80, "Advice".ljust(12))) <= 3, said
