"""What to do about a finding, in the tools of the vendor and the framework that the trace shows."""

from commscope.analysis.blame.describe import STAGE
from commscope.result.schema import Culprit

Marks = frozenset[str]

REBALANCE = "Rebalance the router, or replicate or move the hot experts."
_DEVICE_TOOLS = {"nvidia": "nvidia-smi", "amd": "amd-smi", "ascend": "npu-smi"}
_BENCHMARKS = {"nvidia": "nccl-tests", "amd": "rccl-tests", "ascend": "hccl_test"}
_BY_RULE = {
    "more_work": "Spread the work evenly: see why that rank runs more or larger kernels.",
    "hot_expert": REBALANCE,
    "beside_copy": "Move that copy to a time when no collective runs, or cut it into smaller pieces.",
}
_BY_CAUSE = {
    "compute": "Compare its inputs with its peers'. If they are equal, see what else uses that device.",
    "host": "Look at what that host process does meanwhile: data loading, garbage collection, logging, checkpoints.",
    "copy": "Check its PCIe link and NUMA placement, and use pinned memory.",
    "unknown": "Record the device's and the host's activity on every rank.",
}


def _tool(tools: dict[str, str], marks: Marks) -> str | None:
    return next((tool for vendor, tool in tools.items() if vendor in marks), None)


def check_links(marks: Marks) -> str:
    return f"Test those links with {_tool(_BENCHMARKS, marks) or 'a bandwidth test'}, and check their error counters."


def check_sharing(marks: Marks) -> str:
    tool = _tool(_DEVICE_TOOLS, marks)
    sharing = ", and for time slicing, MPS or MIG" * ("nvidia" in marks)
    return f"Check for other processes on that device{f' ({tool})' if tool else ''}{sharing}."


def record_launches(marks: Marks) -> str:
    return "Record the host's launches too" + ", as `commscope record` does" * ("pytorch" in marks)


def launch_less(marks: Marks) -> str:
    means = (
        "CUDA graphs, torch.compile or fused operators" if {"pytorch", "nvidia"} <= marks else "graphs or fused kernels"
    )
    return f"Launch fewer, larger kernels: use {means}."


def spare_the_device(marks: Marks) -> str:
    return "Leave the collectives less of the device" + ", as NCCL_MAX_CTAS does" * ("nvidia" in marks) + "."


def culprit_next_step(culprit: Culprit, shared: str | None, marks: Marks) -> str:
    """A device is suspected only once the same kernels were seen to be slower on it, step after step."""
    if culprit.rule == "more_work" and shared == STAGE:
        return "Give that pipeline stage fewer layers."
    if culprit.rule in _BY_RULE:
        return _BY_RULE[culprit.rule]
    if culprit.rule in ("slow_device", "masked") and culprit.cause == "compute" and culprit.evidence:
        return "If its inputs are no larger than its peers', check that device's clocks, temperature and errors."
    if culprit.cause == "network" or culprit.rule == "late_exit":
        return check_links(marks)
    return check_sharing(marks) if culprit.cause == "device" else _BY_CAUSE[culprit.cause]
