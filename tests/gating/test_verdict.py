import pytest

from commscope.comparison.runs import NamedRun
from commscope.gating.limits import Limits
from commscope.gating.verdict import judge
from commscope.model.codes import NoteCode
from commscope.model.notes import noted
from commscope.result.schema import Document, RunInfo, Summary
from tests.comparison.runs import MS, edited, steps_run, with_phases
from tests.timelines import notes_of

TRUNCATED = [noted(NoteCode.TRUNCATED, "It is cut short.")]


def budget(*runs, **limits):
    return judge(runs, [], Limits(**limits))


def regression(base, new, **limits):
    return judge([new], [base], Limits(max_regression=0.05, **limits))


def verdicts(report):
    return [check.verdict for check in report.checks]


@pytest.fixture(scope="module")
def base():
    return steps_run([20] * 5)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        # A step is 70 of compute, 8 more on rank 1, 20 of transfer and 2 of copying. Rank 0 waits for those 8.
        ("max_exposed_fraction", 0.24),
        ("max_exposed_ns", 24 * MS),
        ("max_straggler_p99_ns", 8 * MS),
        ("max_exposed_copy_ns", 2 * MS),
    ],
)
def test_a_budget_holds_up_to_its_limit(name, value):
    run = steps_run([20] * 5, compute=70, late=8, copy=2)
    assert budget(run, **{name: value}).verdict == "pass"
    (check,) = budget(run, **{name: 0.99 * value}).checks
    assert (check.verdict, check.value) == ("fail", value) and check.reasons


def test_the_tail_ratio():
    run = steps_run([20, 20, 30, 20, 20])
    assert [budget(run, max_tail_ratio=limit).verdict for limit in (1.5, 1.49)] == ["pass", "fail"]


def test_an_operations_share_counts_hidden_time_too():
    run = steps_run([20] * 3, hidden=10, op="all_to_all")
    assert verdicts(budget(run, max_op_share={"all_to_all": 0.29, "all_reduce": 0})) == ["fail", "pass"]
    assert budget(run, max_op_share={"all_to_all": 0.3}).verdict == "pass"
    assert budget(steps_run([20] * 3, op="unknown"), max_op_share={"all_to_all": 0.1}).verdict == "inconclusive"


def test_budgets_judge_the_recorded_ranks(base):
    report = budget(edited(base, run=RunInfo(world_size=512)), max_exposed_fraction=0.25)
    assert report.verdict == "pass" and notes_of(report)["missing_ranks"].count == 510


def test_a_budget_over_several_runs(base):
    over = steps_run([40] * 5)
    sides = ([base] * 3, [base, base, over], [base, over], [base, over, over])
    expected = ["pass", "inconclusive", "inconclusive", "fail"]
    assert [budget(*runs, max_exposed_ns=30 * MS).verdict for runs in sides] == expected


def test_what_is_unknown_never_passes(base):
    empty = NamedRun("empty", Document(summary=Summary()))
    every = dict.fromkeys(("max_exposed_fraction", "max_exposed_ns", "max_tail_ratio", "max_exposed_copy_ns"), 1)
    report = regression(base, empty, max_straggler_p99_ns=1, max_op_share={"all_reduce": 1}, **every)
    assert set(verdicts(report)) == {"inconclusive"} and all(check.reasons for check in report.checks)
    assert regression(empty, base).verdict == "inconclusive"


def test_a_job_of_several_ranks_with_no_communication_does_not_pass(base):
    silent = steps_run([0] * 5)
    assert budget(silent, max_exposed_fraction=0.5).verdict == regression(base, silent).verdict == "inconclusive"
    assert regression(silent, base).verdict == "fail"
    assert budget(steps_run([0] * 5, ranks=1), max_exposed_fraction=0.5).verdict == "pass"


@pytest.mark.parametrize(("limit_ms", "expected"), [(19, "fail"), (25, "inconclusive"), (30, "pass")])
def test_fused_kernels_leave_a_budget_open_only_where_they_could_break_it(limit_ms, expected):
    assert budget(steps_run([20] * 5, fused=10), max_exposed_ns=limit_ms * MS).verdict == expected


def test_fused_kernels_in_a_regression(base):
    fused = steps_run([5] * 5, compute=50, fused=45)
    assert verdicts(regression(base, fused)) == verdicts(regression(fused, base)) == ["inconclusive", "pass"]
    assert regression(fused, fused).verdict == "pass"


def test_slower_compute_fails_though_the_exposed_fraction_improves(base):
    exposed, step = regression(base, steps_run([20] * 5, compute=100)).checks
    assert (exposed.verdict, step.verdict, step.change, step.limit) == ("pass", "fail", 20 * MS, 5 * MS)
    assert "compute +20.0 ms" in step.reasons[0] and not step.moved


def test_faster_compute_passes_though_the_exposed_fraction_worsens(base):
    assert regression(base, steps_run([20] * 5, compute=40)).verdict == "pass"


def test_a_failure_names_what_moved(base):
    new = steps_run([24] * 5, bytes=120_000_000)
    report = regression(base, new)
    assert verdicts(report) == ["fail", "pass"] and "run_variance_unknown" in notes_of(report)
    for check in (report.checks[0], *judge([new], [base], Limits(max_exposed_ns=22 * MS)).checks):
        assert [(row.op, row.group, row.reason) for row in check.moved] == [("all_reduce", "dp", "bytes")]


def test_warm_up_and_small_changes_are_ignored(base):
    assert regression(base, steps_run([500, 90, 20, 20, 20, 20])).verdict == "pass"
    small, doubled = steps_run([0.09] * 5), steps_run([0.18] * 5)
    assert regression(small, doubled).verdict == "pass"
    assert regression(small, doubled, min_change_ns=0).verdict == "fail"


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"run": RunInfo(world_size=16, devices=["H100"])}, "world size differs"),
        ({"run": RunInfo(world_size=8, devices=["A100"])}, "device differs"),
        ({"ranks": []}, "set of ranks differs"),
        ({"notes": TRUNCATED}, "truncated"),
        ({"notes": [noted(NoteCode.UNREADABLE, "Left out rank1.json.")]}, "cannot be read"),
    ],
)
def test_a_doubtful_baseline_voids_the_comparison_but_not_a_broken_budget(base, fields, reason):
    new = edited(steps_run([40] * 5), run=RunInfo(world_size=8, devices=["H100"]))
    report = regression(edited(base, **fields), new)
    assert report.verdict == "inconclusive" and reason in report.checks[0].reasons[0]
    assert regression(edited(base, **fields), new, max_exposed_ns=30 * MS).verdict == "fail"


@pytest.mark.parametrize("limit", [0.1, 0.9])
def test_a_truncated_run_neither_passes_nor_fails(base, limit):
    assert budget(edited(base, notes=TRUNCATED), max_exposed_fraction=limit).verdict == "inconclusive"


def test_captures_with_no_steps(base):
    short, long, slow = (steps_run(times, marked=False) for times in ([20] * 3, [20] * 6, [30] * 3))
    outcomes = [regression(short, new).verdict for new in (short, slow, long, base)]
    assert outcomes == ["pass", "fail", "inconclusive", "inconclusive"]


def test_phases_are_judged_apart():
    def server(decode_ms, decodes):
        return with_phases(steps_run([50] * 3 + [decode_ms] * decodes), ["prefill"] * 3 + ["decode"] * decodes)

    assert regression(server(2, 12), server(2, 3)).verdict == "pass"
    failed = [check for check in regression(server(2, 3), server(3, 12)).checks if check.verdict != "pass"]
    assert [(check.name, check.phase, check.change) for check in failed] == [("exposed_comm_regression", "decode", MS)]


def test_what_moved_leaves_out_the_step_that_was_set_aside():
    report = regression(steps_run([20] * 9), steps_run([30] * 5 + [300] + [30] * 3))
    assert "slow_steps_set_aside" in notes_of(report)
    assert [row.change_ns for row in report.checks[0].moved] == [10 * MS]
