"""The kinds of device work, under the names that real traces give them."""

from dataclasses import dataclass

COMPUTE_STREAM = 7
COPY_STREAM = 13
AXIS_STREAMS = {"dp": 20, "tp": 24, "pp": 28, "ep": 32, "world": 36}
FIRST_SEND_STREAM = 100  # sends that are left running take one each

TOKEN_BYTES = 8192  # 4,096 BFloat16 values


@dataclass(frozen=True)
class Kernel:
    name: str
    host_op: str  # the operator that launches it
    kind: str = "compute"
    op: str | None = None
    nccl_name: str | None = None  # its "Collective name"; only NCCL kernels have args and an annotation
    blocks_host: bool = False

    @property
    def is_memcpy(self) -> bool:
        return self.name.startswith("Memcpy")


def _gemm(layout: str, tile: str) -> Kernel:
    name = f"sm90_xmma_gemm_bf16bf16_bf16f32_f32_{layout}_n_tilesize{tile}_warpgroupsize2x1x1_execute_kernel__5x_cublas"
    return Kernel(name, "aten::mm")


def _nccl(name: str, host_op: str, op: str, nccl_name: str) -> Kernel:
    return Kernel(f"ncclDevKernel_{name}(ncclDevKernelArgsStorage<4096ul>)", host_op, "comm", op, nccl_name)


def deepep(function: str, between_hosts: bool) -> Kernel:
    if between_hosts and function == "cached_notify_combine":
        function = "cached_notify"
    name = f"void deep_ep::{'internode' if between_hosts else 'intranode'}::{function}<8>(void**, int*, int, int)"
    return Kernel(name, "FusedDispatch" if "dispatch" in function else "FusedCombine", "comm", "all_to_all")


EMBEDDING = Kernel("void at::native::vectorized_gather_kernel<16, long>(char*, char*, long*, int)", "aten::embedding")
QKV = _gemm("tn", "128x128x64")
QKV_BACKWARD = _gemm("nt", "128x128x64")
MLP = _gemm("tn", "128x256x64")
MLP_BACKWARD = _gemm("nt", "128x256x64")
ATTENTION = Kernel("void flash::flash_fwd_kernel<128, true>(flash::Flash_fwd_params)", "FlashAttnFunc")
ATTENTION_BACKWARD = Kernel("void flash::flash_bwd_kernel<128, true>(flash::Flash_bwd_params)", "FlashAttnFuncBackward")
DRAFT = _gemm("tn", "64x64x64")
ROUTER = Kernel("void at::native::sbtopk::gatherTopK<float, unsigned int, 2, false>(float const*)", "aten::topk")
ROUTER_BACKWARD = Kernel("void at::native::_scatter_gather_elementwise_kernel<128, 8>(int)", "aten::scatter_")
EXPERTS = Kernel("void cutlass::device_kernel<GroupedGemmFprop<bfloat16_t>>(Params)", "aten::_grouped_mm")
EXPERTS_BACKWARD = Kernel("void cutlass::device_kernel<GroupedGemmDgrad<bfloat16_t>>(Params)", "aten::_grouped_mm")
GRAD_NORM = Kernel("void at::native::reduce_kernel<512, 1, NormTwoOps<float>>(ReduceOp)", "aten::linalg_vector_norm")
OPTIMIZER = Kernel("void at::native::multi_tensor_apply_kernel<FusedAdamMathFunctor<float>>()", "aten::_fused_adamw_")

PINNED_COPY = Kernel("Memcpy HtoD (Pinned -> Device)", "aten::copy_", "copy")
PEER_COPY = Kernel("Memcpy PtoP (Device -> Device)", "aten::copy_", "comm")
PAGEABLE_COPY = Kernel("Memcpy HtoD (Pageable -> Device)", "aten::copy_", "copy", blocks_host=True)

ALL_REDUCE = _nccl("AllReduce_Sum_bf16_RING_LL", "c10d::allreduce_", "all_reduce", "allreduce")
ALL_TO_ALL = _nccl("SendRecv", "c10d::alltoall_base_", "all_to_all", "all_to_allv")
SEND = _nccl("SendRecv", "c10d::send", "send", "send")
RECV = _nccl("SendRecv", "c10d::recv_", "recv", "recv")
CUSTOM_ALL_REDUCE = Kernel(
    "void vllm::cross_device_reduce_1stage<__nv_bfloat16, 2>(vllm::RankData*, vllm::RankSignals, vllm::Signal*)",
    "_C_custom_ar::all_reduce",
    "comm",
    "all_reduce",
)
