import pytest

from commscope.model.kernels.classify import Classifier, Rule, rule_operation
from commscope.model.vocabulary import OPS, element_bytes, operation, parallel_role

COMMUNICATION = {
    "ncclKernel_AllReduce_RING_LL_Sum_float(ncclDevComm*, unsigned long, ncclWork*)": "all_reduce",
    "ncclDevKernel_ReduceScatter_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)": "reduce_scatter",
    "ncclDevKernel_SendRecv": "send_recv",
    "ncclDevKernel_Reduce_Sum_f32_RING_LL": "reduce",
    "ncclSymkDevKernel_AllGather_LL": "all_gather",
    "_Z21ncclDevKernel_Generic24ncclDevKernelArgsStorageILm4096EE.kd": "unknown",
    "ncclDevKernelDebug_Generic": "unknown",
    "void rcclGenericKernel<2, false>(ncclDevKernelArgsStorage<4096ul>)": "unknown",
    "mscclKernel_Sum_float_Simple_false": "unknown",
    "void mscclpp::executionKernel<float>(int)": "unknown",
    "void mscclpp::collective::allgatherFullmesh2<true>(void*)": "all_gather",
    "void dpsk::ep::internode::dispatch<false, 8>(int4*)": "all_to_all",
    "void dpsk::ep::internode::cached_notify<false>(int)": "all_to_all",
    "void deep_ep::legacy::intranode::cached_notify_combine<8>(void**)": "all_to_all",
    "_ZN7deep_ep12internode_ll7combineILi3ELi10EEEvPv": "all_to_all",
    "void deep_ep::intranode::barrier<8>(int**)": "barrier",
    "void deep_ep::elastic::hybrid_dispatch_impl<true>()": "all_to_all",
    "void deep_ep::elastic::pp_recv_impl<4>()": "recv",
    "void deep_ep::elastic::engram_fetch_wait_impl()": "unknown",
    "nvshmemi_signal_op_kernel": "unknown",
    "void fcollect_on_stream_kernel<char>(int)": "all_gather",
    "void rdxn_on_stream_kernel<float, 1>(int)": "all_reduce",
    "void alltoall_on_stream_kernel<char>(int)": "all_to_all",
    "barrier_on_stream_kernel_threadgroup": "barrier",
    "void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(c10::BFloat16*)": "all_reduce",
    "_ZN12_GLOBAL__N_126multimem_all_gather_kernelILi16EEEvPc": "all_gather",
    "void (anonymous namespace)::two_shot_all_reduce_kernel_inplace<float>()": "all_reduce",
    "void vllm::cross_device_reduce_1stage<__nv_bfloat16, 8>(vllm::RankData*)": "all_reduce",
    "void aiter::cross_device_reduce_2stage<half, 4>()": "all_reduce",
    "void quickreduce::allreduce_prototype_twoshot<A, half>()": "all_reduce",
    "void tensorrt_llm::kernels::twoShotAllReduceKernel<half, 8>()": "all_reduce",
    "void flashinfer::mixed_comm::allgather_kernel<8>()": "all_gather",
    "void tensorrt_llm::kernels::moe_comm::moeA2ACombineKernel<half>()": "all_to_all",
    "ulysses_a2a_kernel": "all_to_all",
    "all_reduce.3": "all_reduce",
    "void userbuffers_fp16_sum_inplace_gpu_rr_rs_oop<8>(int)": "reduce_scatter",
    "void userbuffers_fp16_sum_inplace_gpu_mc_ag<8>(int)": "all_gather",
    "kuserbuffers_pushsendrecv(int*)": "send_recv",
    "Memcpy PtoP (Device -> Device)": "send_recv",
    "AllreduceMediumKernel_load<float>": "all_reduce",
    "Allreduce_small_kernel_scalar<half>": "all_reduce",
    "void (anonymous namespace)::all_reduce_two_shot_kernel<half, 8u, true>(Params)": "all_reduce",
    "void sglang::all_reduce_1shot_push_kernel<half, 4u>(Params)": "all_reduce",
    "void sglang::nvlink_push_kernel<half, false, (sglang::Primitive)1, 8u, true>(Params)": "reduce_scatter",
    "void sglang::nvlink_pull_kernel<half, false, (sglang::Primitive)2, true, 4u>(Params)": "all_gather",
    "void sglang::nvlink_pull_kernel<half, false, (sglang::Primitive)3, true, 4u>(Params)": "all_reduce",
    "void sglang::sp_collective::reduce_scatter_res_kernel<8u>(Params)": "reduce_scatter",
    "void vllm::cross_device_all_gather<half, 8>(vllm::RankData*)": "all_gather",
    "void vllm::cross_device_reduce_scatter<half, 8>(vllm::RankData*)": "reduce_scatter",
    "void vllm::mnnvl_multimem_barrier_kernel<8>()": "barrier",
    "void aiter::allgather_vec<half, 8>()": "all_gather",
    "void aiter::reduce_scatter_cross_device_store<half, 8>()": "all_reduce",
    "c10d::symmetric_memory::barrier_kernel(unsigned int**, int, int, int, unsigned long)": "barrier",
    "c10d::symmetric_memory::wait_signal_kernel(unsigned int**, int)": "unknown",
    "c10d::nvshmem_extension::allToAllV_2d(void*, void*)": "all_to_all",
    "_multimem_all_gather_kernel": "all_gather",
    "ubx_kernel_allreduce_2shot_mc<4>": "all_reduce",
    "ubx_kernel_a2av_token_bf16_mxfp8": "all_to_all",
    "void stream_executor::gpu::RaggedAllToAllKernelImpl<8l>(void const*)": "all_to_all",
    "void stream_executor::gpu::AllReduceKernelImpl<float>(Params)": "all_reduce",
    "stream_executor::gpu::MultiGpuBarrierKernelImpl(long)": "barrier",
    "void ns::allreduce_fusion_kernel_oneshot_lamport<(ns::AllReduceFusionPattern)0, half, 8, false>()": "all_reduce",
    "_ZN2ns36allreduce_fusion_kernel_twoshot_syncILNS_22AllReduceFusionPatternE0E6__halfLi8EEEvv": "all_reduce",
    "void ns::oneshotAllreduceFusionKernel<(unsigned char)8, __nv_bfloat16, false, float4>()": "all_reduce",
    "void ns::oneshotAllreduceFusionKernel<(unsigned char)8, __half, (bool)0, float4>()": "all_reduce",
    "_ZN2ns28oneshotAllreduceFusionKernelILh8E13__nv_bfloat16Lb0E6float4EEvv": "all_reduce",
    "void meta::comms::ddaAllReduceTreeIpc<float, 8, false>(float* const*)": "all_reduce",
    "void meta::comms::ddaAllToAllIpc<half, 8, false>(half* const*)": "all_to_all",
    "void comms::prims::hierarchical_allgather_fused_kernel<8>(Args)": "all_gather",
    "void comms::prims::direct_reduce_scatter_ib_v2_kernel<float>(Args)": "reduce_scatter",
    "comms::prims::ib::send_recv_kernel(Args)": "send_recv",
    "comms::pipes::all_to_allv_ll128_kernel(void*)": "all_to_all",
    "reshardKernelUserWindow(Params, ncclDevComm)": "unknown",
    "directReshardKernelUserWindow(Params, ncclDevComm)": "unknown",
    "twoshot_mc_poison_allreduce_kernel(ncclWindow_vidmem*)": "all_reduce",
    "lsa_simple_alltoall_kernel(ncclWindow_vidmem*)": "all_to_all",
    "c10d::nccl_extension::lsa_put_signal_kernel(void**)": "unknown",
    "void pace::scattergather_kernel_p2p<8>(Args)": "all_to_all",
    "mooncake::enqueueTaskKernel(int, unsigned long)": "unknown",
    "void deep_ep::legacy::internode_ll::clean_low_latency_buffer<256>(int*)": "barrier",
    "void intranode::barrier<8>(int**, int)": "barrier",
    "void allreduce8Read<float>(float*)": "all_reduce",
    "Allgatherv_small_kernel_esimd<half>": "all_gather",
    "Reduce_scatter_small_kernel_scalar<half>": "reduce_scatter",
    "NoCopyKernel_gather_from_remote_and_dist_to_rank_pair<half>": "all_reduce",
    "void mori::collective::OneShotAll2allSdmaKernel<float>(int)": "all_to_all",
    "void mori::collective::ReduceScatterAllGatherFusedKernel<float>(int)": "all_reduce",
    "FusedRingRemoteGatherKernel_u32": "all_gather",
    "void nvshmemi_reduce_kernel<int, (rdxn_ops)4>(int)": "all_reduce",
    "void flashinfer::comm::pcie_ipc::ipc_rsag_push_param_kernel<half>(Params)": "all_reduce",
    "void aiter::ar_ll_gfx1250<half, 4>(int)": "all_reduce",
    "void aiter::rs_gfx1250_split_lastdim<half, 4>(int)": "reduce_scatter",
    "void sglang::nvlink_barrier_kernel<true>(Semaphore*)": "barrier",
    "allreduce_two_shot_multimem_intra_node_kernel": "all_reduce",
}
OTHERS = {
    "void mooncake::elastic::dispatch_deterministic_prologue_impl<1>(long*)": "compute",
    "void mooncake::elastic::dispatch_copy_epilogue_impl<true>(void*)": "compute",
    "void mooncake::elastic::combine_reduce_epilogue_impl<true>(void*)": "compute",
    "void mooncake::reduceKernel<float>(float*)": "compute",
    "nccl_ep::hybridep::sparse_to_dense_prob_kernel(long const*)": "compute",
    "nccl_ep::hybridep::dense_to_sparse_prob_combine_kernel(float const*)": "compute",
    "nccl_ep_jit_ht_local_reduce_kernel": "compute",
    "void comms::prims::link_ep::kernels::getDispatchLayoutKernel<256>(long const*)": "compute",
    "void ncclKernel_AllReduceSparseBlock_Unpack<float>(float*)": "compute",
    "ubx_kernel_combine_push3_phase3_sum(int)": "compute",
    "EpCombineSync_bf16": "compute",
    "void mori::collective::ReduceScatterLocalReduceKernel<float>(float*)": "compute",
    "kernel_flashinfer_mnnvl_moe_alltoall_stage_combine": "compute",
    "void flashinfer::trtllm_allreduce_fusion::allreduce_fusion_kernel_oneshot_lamport<1>()": "fused",
    "moefinalize_allreduce_fusion_kernel_oneshot_lamport": "fused",
    "void oneshotAllreduceFusionKernel<8>()": "fused",
    "void one_shot_all_reduce_norm_kernel<half>()": "fused",
    "aiter::fused_allreduce_rmsnorm": "fused",
    "kernel_fused_ag_gemm": "fused",
    "__amd_rocclr_copyBuffer.kd": "copy",
    "MEMORY_COPY_HOST_TO_DEVICE": "copy",
    "__amd_rocclr_fillBufferAligned.kd": "compute",
    "void at::native::reduce_kernel<512, 1, at::native::ReduceOp<float>>()": "compute",
    "void cublasLt::splitKreduce_kernel<32, 16>()": "compute",
    "void at::native::_scatter_gather_elementwise_kernel<128>()": "compute",
    "void at::native::sbtopk::gatherTopK<float>()": "compute",
    "void cutlass::device_kernel<flash::CollectiveMainloopBwd<ncclKernel_AllReduce>>()": "compute",
    "void deep_ep::layout::get_dispatch_layout<256>(long const*)": "compute",
    "triton_poi_fused_all_reduce_rms_norm_0": "compute",
    "void my_gemm(ncclDevComm*)": "compute",
    "void flashinfer::trtllm_mnnvl_allreduce::rmsNormLamport<half, 1>()": "compute",
    "void flashinfer::trtllm_allreduce_fusion::lamport_initialize_kernel<half>()": "compute",
    "void aiter::local_device_load_rmsnorm<half, 256>()": "compute",
    "void hybrid_ep::scan<256, 8>(bool const*)": "compute",
    "void deep_ep::elastic::dispatch_copy_epilogue_impl<true>()": "compute",
    "void uccl::layout::get_dispatch_layout<256>()": "compute",
    "void tensorrt_llm::kernels::moe_comm::moeA2ASanitizeExpertIdsKernel()": "compute",
    "EpDispatchCopyToStaging_bf16": "compute",
    "void sglang::mega_moe_pre_dispatch_kernel<8>()": "compute",
    "void vllm::reshape_and_cache_flash_kernel<half>()": "compute",
    "void vllm::gather_and_maybe_dequant_cache<half>()": "compute",
    "void lmc::rotary_embedding_kernel_fused<half>()": "compute",
    "void flash::flash_fwd_mla_combine_kernel<half>()": "compute",
    "deepep_permute_triton_kernel": "compute",
    "aclnnMoeInitRoutingV3_MoeInitRoutingV3": "compute",
    "aclnnGroupedMatmulV5_GroupedMatmul_GroupedMatmul": "compute",
    "DispatchLayout": "compute",
    "_Z7my_gemm11ncclKernelX": "compute",
    "dma_request": "copy",
    "event_wait": "host",
}
PHASES = {
    "void dpsk::ep::internode::dispatch_ll<true, 3, 10, 7168>(void*)": "dispatch",
    "void uccl::internode_ll::combine<false, 7168>(void*)": "combine",
    "void uccl::internode::notify_dispatch<false, 2>(int const*)": "notify",
    "void hybrid_ep::dispatch_kernel<unsigned short, 4>(Params)": "dispatch",
    "void hybrid_ep::device_sync_kernel<8>(unsigned int*)": "notify",
    "nccl_ep_jit_ht_combine_kernel": "combine",
    "void (anonymous namespace)::dispatchKernel<10u, true, false>(int*)": "dispatch",
    "void a2a_combine_recv_kernel<16, 8>(int)": "combine",
    "void mori::moe::EpDispatchIntraNodeKernel<hip_bfloat16>(Args)": "dispatch",
    "EpCombineInterNodeV1KernelLowLatency_bf16": "combine",
    "EpCombineSyncBarrier_bf16": "notify",
    "void tensorrt_llm::_v1::kernels::moe_comm::moeA2ACombinePushKernel_Cft<8>()": "combine",
    "aclnnMoeDistributeDispatchV4_MoeDistributeDispatchV2": "dispatch",
    "aclnnMoeLowLatencyCombineV2_MoeLowLatencyCombineV2": "combine",
    "void mooncake::dispatch<true, 8, 4, 7168>(void*)": "dispatch",
    "void mooncake::elastic::hybrid_combine_impl<true>(void*)": "combine",
    "mooncake::wait_phase_ack_kernel(int*, int)": "notify",
    "mooncake::mark_and_wait_phase_ack_kernel(void*)": "notify",
    "void hybrid_ep::rdma_sync_kernel<Info>(int)": "notify",
    "nccl_ep_jit_ll_dispatch_kernel": "dispatch",
    "void comms::prims::link_ep::kernels::ll_dispatch_kernel<true>(void*)": "dispatch",
    "void comms::prims::link_ep::kernels::intranode_combine_kernel<8>(void*)": "combine",
    "void comms::prims::link_ep::kernels::cached_notify_combine_kernel<8>(void**)": "notify",
    "void ubx_kernel_combine_mxfp8_bf16<8>(int)": "combine",
    "ubx_kernel_a2av_wait(int)": "dispatch",
}
FUSED = {
    "void ns::allreduce_fusion_kernel_oneshot_lamport<(ns::AllReduceFusionPattern)1, half, 8, false>()": "all_reduce",
    "void ns::allreduce_fusion_kernel_twoshot_sync<(ns::AllReduceFusionPattern)10, half, 0>()": "all_reduce",
    "void ns::oneshotAllreduceFusionKernel<(unsigned char)8, __nv_bfloat16, true, false>()": "all_reduce",
    "_ZN2ns28oneshotAllreduceFusionKernelILh8E13__nv_bfloat16Lb1ELb0E6float4EEvv": "all_reduce",
    "void aiter::allreduce_fusion_kernel_1stage<half, 8>()": "all_reduce",
    "void sglang::all_reduce_rmsnorm_2shot_push_kernel<half>()": "all_reduce",
    "void vllm::tensorrt_llm::minimax_reduce_rms_kernel_lamport<half, 4>()": "all_reduce",
    "kernel_fused_ag_gemm": "all_gather",
    "kernel_fused_gemm_allreduce": "all_reduce",
    "void cutlass::device_kernel<GemmUniversal<cutlass::gemm::PersistentAsyncInputScheduler>>()": "unknown",
    "void deep_gemm::sm100_fp8_fp4_mega_moe_impl<128u>()": "all_to_all",
    "DispatchFFNCombineBF16": "all_to_all",
    "DispatchGmmCombineDecode": "all_to_all",
    "MoeDistributeCombineAddRmsNorm": "all_to_all",
    "AlltoAllAllGatherBatchMatMul": "all_gather",
    "aclnnGroupedMatMulAlltoAllv_GroupedMatMulAlltoAllv": "all_to_all",
    "InplaceMatmulAllReduceAddRmsNorm": "all_reduce",
    "MatmulReduceScatterV2": "reduce_scatter",
}
KV_COPIES = {
    "void lmc::load_and_reshape_multi_layer_kernel<long, false>(long*, long**)": "h2d",
    "void lmc::load_and_reshape_multi_layer_kernel<long, true, (EngineKVFormat)1>(long*, long**)": "d2h",
    "_ZN3lmc35load_and_reshape_multi_layer_kernelIlLb1EL14EngineKVFormat0EEEvPT_": "d2h",
    "void sglang::hicache_transfer_per_layer<2048l, 4u>(Params)": None,
    "void transfer_kernel_impl<get_global_offset_lf, false>(void const*)": None,
    "_swap_blocks_kernel": None,
}


@pytest.mark.parametrize(("name", "phase"), PHASES.items())
def test_kernels_of_expert_libraries(name, phase):
    rule = Classifier().rule(name)
    assert (rule.kind, rule.op, rule.phase) == ("comm", "all_to_all", phase)


@pytest.mark.parametrize(("name", "op"), FUSED.items())
def test_fused_kernels_have_their_operation(name, op):
    rule = Classifier().rule(name)
    assert (rule.kind, OPS[rule_operation(rule, name)]) == ("fused", op)


@pytest.mark.parametrize(("name", "direction"), KV_COPIES.items())
def test_kv_transfer_kernels_are_copies(name, direction):
    rule = Classifier().rule(name)
    assert (rule.kind, rule.direction) == ("copy", direction)


@pytest.mark.parametrize(("name", "op"), COMMUNICATION.items())
def test_communication_kernels(name, op):
    rule = Classifier().rule(name)
    assert (rule.kind, OPS[rule_operation(rule, name)]) == ("comm", op)


@pytest.mark.parametrize(("name", "kind"), OTHERS.items())
def test_fused_kernels_copies_and_lookalikes(name, kind):
    rule = Classifier().rule(name)
    assert (rule.kind if rule else "compute") == kind


def test_a_users_rule_comes_first_and_sees_the_whole_name():
    classifier = Classifier((Rule("<Prefetch>", "compute", "mine"),))
    assert classifier.rule("ncclDevKernel_AllGather<Prefetch>").name == "mine"


@pytest.mark.parametrize(
    ("spelling", "op"),
    [
        ("_allgather_base", "all_gather"),
        ("nccl:_reduce_scatter_base", "reduce_scatter"),
        ("allreduce_coalesced", "all_reduce"),
        ("all_to_allv", "all_to_all"),
        ("hcom_batchSendRecv_", "send_recv"),
        ("nccl:recv 0<-1", "recv"),
        ("wait", "unknown"),
    ],
)
def test_spellings_of_operations(spelling, op):
    assert OPS[operation(spelling)] == op


def test_element_sizes():
    sizes = {"Float": 4, "c10::BFloat16": 2, "Float8_e4m3fn": 1, "long int": 8, "BFP16": 2, "Byte": 1, "Tensor": None}
    assert {name: element_bytes(name) for name in sizes} == sizes


def test_roles_of_groups():
    roles = {
        "EXPERT_DATA_PARALLEL_GROUP": "dp",
        "EXPERT_MODEL_PARALLEL_GROUP": "ep",
        "EXPERT_TENSOR_PARALLEL_GROUP": "tp",
        "EXPERT_TENSOR_AND_MODEL_PARALLEL_GROUP": "ep",
        "EXPERT_TENSOR_MODEL_PIPELINE_PARALLEL_GROUP": "ep",
        "TENSOR_MODEL_PARALLEL_GROUP": "tp",
        "DATA_PARALLEL_GROUP_WITH_CP": "dp",
        "HIERARCHICAL_CONTEXT_PARALLEL_GROUP_L0": "cp",
        "PIPELINE_MODEL_PARALLEL_GROUP": "pp",
        "POSITION_EMBEDDING_GROUP": "pp",
        "MODEL_PARALLEL_GROUP": None,
        "embd": "pp",
        "dp_modulo_exp": "dp",
        "tp_exp": "ep",
        "moe_tp:device": "tp",
        "moe_ep:device": "ep",
        "moe_dp:cpu": "dp",
        "attention_tp:device": "tp",
        "dcp:device": "cp",
        "world:device": None,
        "mesh_tp": "tp",
        "mesh_dp_shard_in_ep": "dp",
        "mesh_efsdp": "dp",
        "mesh_replicate": "dp",
        "mesh_dim_0": None,
        "default_pg": None,
    }
    assert {name: parallel_role(name) for name in roles} == roles
