"""Results that must not pass, or not fail, whatever their figures say."""

import json

import pytest
from msgspec.structs import replace

from commscope.comparison.runs import NamedRun
from commscope.diffing.diff import diff_runs
from commscope.gating.limits import Limits
from commscope.gating.verdict import judge
from commscope.model.codes import NoteCode
from commscope.model.notes import noted
from commscope.result.schema import Hang
from tests.comparison.runs import MS, edited, steps_run
from tests.gating.test_verdict import budget, regression, verdicts
from tests.timelines import analyze_files, analyze_rows, comm, compute, notes_of

EVERY_BUDGET = {
    "max_exposed_fraction": 0.5,
    "max_exposed_ns": 50 * MS,
    "max_straggler_p99_ns": MS,
    "max_tail_ratio": 2,
    "max_op_share": {"all_reduce": 0.5},
    "max_exposed_copy_ns": MS,
}


@pytest.fixture(scope="module")
def base():
    return steps_run([20] * 5)


@pytest.mark.parametrize("code", ["missing_kernels", "capped_trace", "comm_only", "no_device_work"])
def test_no_check_passes_on_missing_data(base, code):
    lacking = edited(base, notes=[noted(NoteCode(code), "Record again.")])
    assert set(verdicts(regression(base, base, **EVERY_BUDGET))) == {"pass"}
    report = regression(base, lacking, **EVERY_BUDGET)
    assert set(verdicts(report)) == {"inconclusive"} and "Record again." in report.checks[0].reasons[0]
    assert regression(lacking, base).verdict == "inconclusive"
    assert budget(lacking, max_exposed_fraction=0.1).verdict == "fail"
    mild = edited(base, notes=[noted(NoteCode(code), "Of no weight.", severity="info")])
    assert budget(mild, **EVERY_BUDGET).verdict == "pass"


def suspecting(run, ms):
    document = run.document
    return edited(
        run,
        summary=replace(document.summary, suspected_comm_ns=ms and ms * MS * len(document.steps)),
        steps=[replace(step, suspected_comm_ns=ms and ms * MS) for step in document.steps],
        notes=[noted(NoteCode.SUSPECTED_COMM, "Try --comm push_kernel.")],
    )


@pytest.mark.parametrize(("limit_ms", "expected"), [(19, "fail"), (25, "inconclusive"), (31, "pass")])
def test_suspected_kernels_leave_open_only_the_budgets_that_they_could_break(base, limit_ms, expected):
    limits = {"max_exposed_ns": limit_ms * MS, "max_exposed_fraction": limit_ms / 100}
    report = budget(suspecting(base, 10), max_op_share={"all_reduce": limit_ms / 100}, **limits)
    assert verdicts(report) == [expected] * 3
    assert ("--comm push_kernel" in " ".join(report.checks[0].reasons)) == (expected == "inconclusive")


def test_suspected_kernels_in_a_regression(base):
    assert verdicts(regression(base, suspecting(base, 10))) == ["inconclusive", "pass"]
    assert regression(suspecting(base, 10), suspecting(base, 10)).verdict == "pass"
    assert verdicts(regression(suspecting(base, 10), steps_run([30] * 5, compute=70))) == ["inconclusive", "pass"]


def test_suspected_kernels_with_no_figure_could_break_any_limit_on_communication(base):
    assert verdicts(budget(suspecting(base, None), **EVERY_BUDGET)) == ["inconclusive"] * 5 + ["pass"]


def test_a_run_that_hung_is_inconclusive_though_it_breaks_a_budget(base):
    hung = edited(steps_run([20, 20, 12_000]), hang=Hang(suspects=[1], message="Rank 1 never came."))
    report = regression(base, hung, **EVERY_BUDGET)
    assert set(verdicts(report)) == {"inconclusive"} and "Rank 1 never came." in report.checks[0].reasons[0]


def started_late(skew_ms, steps):
    """Steps of 90 ms of compute and 10 of all-reduce. Rank 1's profiler starts so much later than rank 0's."""
    rows = []
    for step in range(steps):
        zero = 1000 * (100 * step + skew_ms)
        for rank in range(2):
            early = 1000 * skew_ms * (step == rank == 0)
            rows.append(compute(zero - early, zero - early + 90_000, rank, step=step))
            rows.append(comm(zero - early + 90_000, zero + 100_000, rank, step=step, group="dp", seq=step))
    return NamedRun("run", analyze_rows(rows, groups={"dp": range(2)}))


@pytest.mark.parametrize("steps", [1, 5])
def test_start_skew_is_left_out(steps):
    even, skewed = started_late(0, steps), started_late(4000, steps)
    report = regression(
        even, skewed, max_exposed_fraction=0.11, max_exposed_ns=11 * MS, max_op_share={"all_reduce": 0.11}
    )
    assert report.verdict == "pass" and [check.value for check in report.checks[:3]] == pytest.approx(
        [0.1, 10 * MS, 0.1]
    )
    assert "Left out as start skew: up to 2.00 s" in notes_of(report)["start_skew"].message
    assert [row.change_ns for row in diff_runs(even, skewed).ops] == [0]


def test_a_p99_leaves_start_skew_out():
    report = judge([started_late(4000, 5)], [], Limits(max_straggler_p99_ns=MS, max_tail_ratio=2))
    assert [(check.verdict, check.value) for check in report.checks] == [("pass", 0), ("pass", 1)]


def test_json_lines_that_are_cut_short_pass_no_budget(tmp_path):
    """Four steps are 10% exposed, and the four after them 60%."""
    events, now = [], 0
    for step, took in enumerate([1000] * 4 + [13_500] * 4):
        marker = {"cat": "user_annotation", "name": f"ProfilerStep#{step}", "ts": now, "dur": 9000 + took, "pid": 9}
        kernels = [("gemm", now, 9000), ("ncclDevKernel_AllReduce", now + 9000, took)]
        events += [marker, *({"cat": "kernel", "name": n, "ts": ts, "dur": dur, "pid": 0} for n, ts, dur in kernels)]
        now += 9000 + took
    lines = [json.dumps({"ph": "X", "tid": 7, **event}) + "\n" for event in events]

    def verdict(text):
        (tmp_path / "trace.jsonl").write_text(text)
        return budget(NamedRun("run", analyze_files(tmp_path / "trace.jsonl")), max_exposed_fraction=0.3).verdict

    assert verdict("".join(lines)) == "fail"
    assert [verdict("".join(lines[:14])), verdict("".join(lines[:13])[:-20])] == ["inconclusive"] * 2
