"""Exports of late 2024, where every task is typed `Other` and HCCL's run on streams of their own."""

import pytest

from tests.command import commscope
from tests.parsers.ascend.exports import Op, Task, analyze, database, kernels, notes, rank_folder, timeline, times_us

TOTALS = "Step,Computing,Communication(Not Overlapped),Communication\n1,{},{},{}\n"
# An all-reduce over [80, 280), hidden over [80, 100) and, by a kernel on a side stream, over [150, 160).
WORK = [
    Op("hcom_allReduce__612_0_1", 80, 200),
    Task("Conv2D12", 0, 100, "Other", stream=1),
    Task("DropOutGenMask25", 150, 10, "Other", stream=2),
]
WORK_US = (110, 200, 170)
WITH_IT, UNTIED = {"connection_id": 0}, {"connection_id": -1}


@pytest.mark.parametrize(
    "parts",
    [
        [Task("REDUCE_ASYNC_V2", 200, 50, "Other", stream=3, args=WITH_IT)],
        [Task("A_TYPE_OF_NEXT_YEAR", 200, 50, "Other", stream=1, args=WITH_IT)],
        [Task("MEMCPY_ASYNC", 80, 50, "Other", stream=3, args=WITH_IT)],
        [Task("Other", at, 60, "Other", stream=11, args=UNTIED) for at in (90, 160, 230)],
        [Task("add_float32", 200, 50, "AI_CORE", stream=3), Op("Reduce_TBE", 200, 50, lane="Plane 0")],
    ],
)
def test_a_task_is_told_by_its_operation_or_its_stream(parts, tmp_path):
    result = analyze(timeline(tmp_path, [*WORK, *parts]))
    assert (times_us(result), result["copies"]) == (WORK_US, [])


def test_a_nameless_task_among_the_kernels_still_computes_and_a_copy_is_a_copy(tmp_path):
    others = [Task("Other", 100, 20, "Other", stream=1, args=UNTIED), Task("MemcopyAsync", 280, 30, "other", stream=1)]
    result = analyze(timeline(tmp_path, [*WORK, *others]))
    assert times_us(result, keys=("compute_ns", "exposed_comm_ns", "exposed_copy_ns")) == (130, 150, 30)


def test_a_vendors_total_that_counts_only_the_tasks_of_an_operation_is_explained(tmp_path):
    folder = rank_folder(tmp_path, 0)
    parts = [Task("MEMCPY_ASYNC", 80, 40, "Other", stream=3), Task("NOTIFY_WAIT", 200, 80, "Other", stream=3)]
    rows = [Task("Conv2D12", 0, 100), Op("hcom_allReduce__612_0_1", 80, 200), *parts]
    database(folder, rows, COMMUNICATION_TASK_INFO=("globalTaskId opId", [(2, 1), (3, 1)]))
    (folder / "step_trace_time.csv").write_text(TOTALS.format(100, 100, 120))
    result = analyze(tmp_path)
    assert (times_us(result), result["copies"]) == ((100, 200, 180), [])
    assert "pauses between the tasks" in notes(result, "info")["vendor_totals"]


def job_with_unknown_tasks(parent, misread):
    """On these ranks a task that the vendor knows as HCCL's passes for a kernel, and hides the all-reduce."""
    for rank in range(2):
        folder = rank_folder(parent, rank)
        rows = [Task("Conv2D12", 0, 100), Op("hcom_allReduce__612_0_1", 100 + 20 * rank, 300 - 20 * rank)]
        kernels(folder, rows + [Task("Mystery", 100, 300, stream=3)] * (rank in misread))
        (folder / "step_trace_time.csv").write_text(TOTALS.format(100, 300 - 20 * rank, 300 - 20 * rank))
    return parent


def test_totals_that_the_vendor_contradicts_are_neither_shown_nor_advised_on(tmp_path):
    result = analyze(job_with_unknown_tasks(tmp_path, {0, 1}))
    assert times_us(result) == (None, 300, None) and result["ranks"][0]["wait_ns"] == 20_000
    assert "%" not in result["verdict"] and not result["advice"]
    assert "The vendor has 300 µs exposed" in notes(result, "warning")["vendor_totals"]


def test_no_budget_passes_while_one_ranks_totals_are_contradicted(tmp_path):
    assert commscope("gate", job_with_unknown_tasks(tmp_path, {0}), "--max-exposed-fraction", "99%").returncode == 3
